//! The host operations in machine code: inline where they are a few loads, and otherwise one call.

use std::mem::offset_of;

use unheap::ir::Type;
use unheap_cranelift::clif::condcodes::IntCC;
use unheap_cranelift::clif::{self, InstBuilder, types};
use unheap_cranelift::{Emitter, Error, Held, Word};

use super::arrays::border;
use super::barriers::{forget_absent_handlers, is_entry_watched};
use super::frames::{c_depth, vararg_count};
use super::host::LuaHost;
use super::layout::{
    Place, VALUE_SIZE, address, array_limit, as_arguments, call_for_value, is_clear, load_byte,
    load_pointer, rarely, value_at,
};
use super::numbers;
use super::places::Key;
use super::tables::exit_unless_stored;
use crate::declarations::Operation;
use crate::leaves::Leaf;
use crate::library::FLOAT_FUNCTIONS;
use crate::record::Subject;
use crate::stats;
use crate::vm::{raw, tag};

/// A value for a vararg that does not exist.
static NIL: raw::TValue = raw::TValue { bits: 0, tt: 0 };

fn constant(argument: Held) -> Result<usize, Error> {
    let known = argument.word().known().map(|known| known as usize);
    known.ok_or_else(|| Error::new("this argument must be a constant"))
}

fn subject<'a>(emit: &'a Emitter<'_>) -> Result<Subject<'a>, Error> {
    let subject = emit.inst().and_then(|inst| Subject::of(emit.function(), inst));
    subject.ok_or_else(|| Error::new("this operation must have a table in its frame state"))
}

fn global_state(emit: &mut Emitter<'_>) -> clif::Value {
    load_pointer(emit, emit.context(), offset_of!(raw::State, global))
}

fn type_metatable(emit: &mut Emitter<'_>, basic_type: usize) -> clif::Value {
    let global = global_state(emit);
    load_pointer(emit, global, offset_of!(raw::Global, mt) + basic_type * size_of::<usize>())
}

/// The result of a `Set` or a `SetIndex`. It is constant if a failed store has gone to the guard's exit itself.
fn is_stored(emit: &mut Emitter<'_>) -> Held {
    let word = match emit.exit_of_next_guard() {
        Some(_) => Word::truth(true),
        None => is_clear(emit, address!(static raw::uh_store_failed)).into(),
    };
    Held::single(Type::BOOL, word)
}

fn charge(emit: &mut Emitter<'_>, bytes: Word) {
    let (place, bytes) = (emit.value(address!(static raw::uh_credit)), emit.value(bytes));
    let credit = emit.load(types::I64, place, 0);
    let credit = emit.ins().isub(credit, bytes);
    emit.store(credit, place, 0);
    let is_overdrawn = emit.compare_with(IntCC::SignedLessThan, credit.into(), 0);
    rarely(emit, is_overdrawn, |emit| {
        emit.call_rarely(address!(raw::uh_settle), [emit.context().into()]);
    });
}

fn string_length(emit: &mut Emitter<'_>, string: Held) -> clif::Value {
    let address = string.words()[1];
    let address = emit.cast(address, types::I64);
    let short = load_byte(emit, address, offset_of!(raw::TString, shrlen));
    let short = emit.ins().uextend(types::I64, short);
    if !emit.module().possible_tags(string.ty()).contains(tag::LONG_STRING) {
        return short;
    }
    let long = load_pointer(emit, address, offset_of!(raw::TString, lnglen));
    let is_long = emit.compare_with(IntCC::Equal, short.into(), 0xFF);
    emit.ins().select(is_long, long, short)
}

/// An element of an array of strings in the VM.
fn string_at(emit: &mut Emitter<'_>, array: Word, index: Word) -> clif::Value {
    let (array, index) = (emit.value(array), emit.value_as(index, types::I64));
    let offset = emit.ins().ishl_imm_u(index, i64::from(size_of::<usize>().ilog2()));
    let place = emit.ins().iadd(array, offset);
    load_pointer(emit, place, 0)
}

/// The value as a key, if its type is one that code searches for inline.
fn inline_key(emit: &mut Emitter<'_>, key: Held) -> Option<Key> {
    let payload = emit.cast(key.words()[1], types::I64);
    match emit.module().possible_tags(key.ty()).single()? {
        tag::INTEGER => Some(Key::integer(emit, payload)),
        tag::SHORT_STRING => Some(Key::name(emit, payload)),
        tag::TABLE => Some(Key::Table(payload)),
        _ => None,
    }
}

fn is_true(emit: &mut Emitter<'_>, function: Word, arguments: &[Word]) -> clif::Value {
    let [result] = emit.call(function, arguments, [types::I32]);
    emit.compare_with(IntCC::NotEqual, result.into(), 0)
}

impl LuaHost<'_> {
    pub(super) fn operation(
        &mut self,
        emit: &mut Emitter<'_>,
        operation: Operation,
        arguments: &[Held],
        results: &mut Vec<Held>,
    ) -> Result<(), Error> {
        let (state, word) = (Word::from(emit.context()), |at: usize| arguments[at].word());
        match operation {
            Operation::Count => _ = emit.call_rarely(address!(stats::uh_count_compiled), [word(0)]),
            Operation::Charge => charge(emit, word(0)),
            Operation::MakeReal | Operation::Results => {}
            Operation::Call | Operation::LightCall => {
                let step = &self.unit.steps[constant(arguments[0])?].raw;
                let is_light = operation == Operation::LightCall;
                let count = arguments.get(2).filter(|_| is_light).map(|it| it.word());
                let status = self.call_directly(emit, step, (word(1), count), is_light);
                results.push(Held::single(Type::I32, status));
            }
            Operation::WantsRecord => {
                results.push(Held::single(Type::BOOL, self.wants_record(emit)))
            }
            Operation::IsRecord => {
                let record = &self.unit.records[constant(arguments[0])?];
                let matches = record.matches(&self.unit.declarations, &subject(emit)?);
                results.push(Held::single(Type::BOOL, Word::truth(matches)));
            }
            Operation::IsHeld => {
                results.push(Held::single(Type::BOOL, Word::truth(subject(emit)?.is_held())));
            }
            Operation::MoveOpenValues => self.move_open_values(emit, word(0), word(1)),
            Operation::MoveFrame => self.move_frame(emit, word(0), word(1)),
            Operation::CopyVarargs => self.copy_varargs(emit, word(0)),
            Operation::Vararg => results.push(self.vararg(emit, word(0))),
            Operation::Arithmetic => {
                let operands = [arguments[1], arguments[2]];
                results.push(numbers::arithmetic(emit, constant(arguments[0])?, operands));
            }
            Operation::GetIndex => {
                let key = Key::integer(emit, word(1));
                results.push(self.tables.get(emit, word(0), key));
            }
            Operation::SetIndex => {
                let key = Key::integer(emit, word(1));
                self.set_entry(emit, word(0), key, arguments[2]);
                results.push(is_stored(emit));
            }
            Operation::IsEntryWatched => {
                results
                    .push(Held::single(Type::BOOL, is_entry_watched(emit, word(0), arguments[1])));
            }
            Operation::Get => results.push(self.get(emit, word(0), arguments[1])),
            Operation::Set => {
                self.set(emit, word(0), arguments[1], arguments[2]);
                results.push(is_stored(emit));
            }
            Operation::Inherit => {
                let arguments = [state, word(0), word(1)];
                results.push(call_for_value(emit, address!(raw::uh_inherit), &arguments));
            }
            Operation::Next => {
                let (pair, [bits, code]) =
                    (emit.shared_scratch(&mut self.scratch, 4), as_arguments(emit, arguments[1]));
                let has_key =
                    is_true(emit, address!(raw::uh_next), &[word(0), bits, code, pair.into()]);
                results.push(Held::single(Type::BOOL, has_key));
                results.extend(
                    [0, VALUE_SIZE]
                        .map(|offset| Place { base: pair, offset }.read(emit, Type::ANY)),
                );
            }
            Operation::Substring => {
                let [string, _] = as_arguments(emit, arguments[0]);
                results.push(call_for_value(
                    emit,
                    address!(raw::uh_substring),
                    &[state, string, word(1), word(2)],
                ));
            }
            Operation::Leaf | Operation::ListLeaf => {
                let leaf = Leaf::from_index(constant(arguments[0])?);
                results.push(self.call_leaf(emit, leaf, &arguments[1..]));
            }
            Operation::LeafResult => {
                let base = emit.value(address!(static raw::uh_results));
                let offset = constant(arguments[0])? * VALUE_SIZE;
                results.push(Place { base, offset }.read(emit, Type::ANY));
            }
            Operation::PushResults => {
                emit.call(address!(raw::uh_push_results), &[state, word(0)], []);
            }
            // The back end gives the word the result type that the operation declares.
            _ => results.push(Held::single(Type::I64, self.compute(emit, operation, arguments)?)),
        }
        Ok(())
    }

    /// An operation whose result is one word.
    fn compute(
        &mut self,
        emit: &mut Emitter<'_>,
        operation: Operation,
        arguments: &[Held],
    ) -> Result<clif::Value, Error> {
        let (state, word) = (Word::from(emit.context()), |at: usize| arguments[at].word());
        let float = |emit: &mut Emitter<'_>, function, arguments: &[Word]| {
            emit.call(function, arguments, [types::F64])[0]
        };
        Ok(match operation {
            Operation::Step => self.step(emit, &self.unit.steps[constant(arguments[0])?].raw),
            Operation::TailCall => {
                self.tail_call(emit, &self.unit.steps[constant(arguments[0])?].raw, word(1))
            }
            Operation::HasRoom => self.has_room(emit, word(0), word(1)),
            Operation::Poll => is_clear(emit, address!(static raw::uh_interrupt)),
            Operation::IsStored => is_clear(emit, address!(static raw::uh_store_failed)),
            Operation::Top => {
                let (top, origin) =
                    (load_pointer(emit, state, offset_of!(raw::State, top)), self.origin(emit));
                let bytes = emit.ins().isub(top, origin);
                emit.ins().sshr_imm_u(bytes, i64::from(VALUE_SIZE.ilog2()))
            }
            Operation::NothingToClose => {
                let (origin, slot) = (self.origin(emit), emit.value(word(0)));
                let first = value_at(emit, origin, slot);
                let highest = load_pointer(emit, state, offset_of!(raw::State, tbclist));
                emit.ins().icmp(IntCC::UnsignedLessThan, highest, first)
            }
            Operation::FindCell => {
                emit.call(address!(raw::uh_find_cell), &[state, word(0)], [types::I64])[0]
            }
            Operation::Arguments => emit.transfer(),
            Operation::CDepth => c_depth(emit),
            Operation::VarargCount => vararg_count(emit),
            Operation::InheritsNothing => {
                is_true(emit, address!(raw::uh_inherits_nothing), &[state, word(0), word(1)])
            }
            Operation::Border => {
                border(emit, word(0), address!(raw::uh_border), self.tables.access(emit))
            }
            Operation::PeekBorder => {
                border(emit, word(0), address!(raw::uh_peek_border), self.tables.access(emit))
            }
            Operation::ToFloat => self.tables.floats.of(emit, arguments[0]),
            Operation::ArrayLimit => array_limit(emit, word(0)),
            Operation::RawEqual => {
                let both = [as_arguments(emit, arguments[0]), as_arguments(emit, arguments[1])];
                is_true(emit, address!(raw::uh_raw_equal), both.as_flattened())
            }
            Operation::StringMetatable => type_metatable(emit, raw::LUA_TSTRING),
            Operation::NumberMetatable => type_metatable(emit, raw::LUA_TNUMBER),
            Operation::StringLength => string_length(emit, arguments[0]),
            Operation::StringByte => {
                let [string, offset] =
                    [arguments[0].words()[1], word(1)].map(|it| emit.value_as(it, types::I64));
                let place = emit.ins().iadd(string, offset);
                load_byte(emit, place.into(), offset_of!(raw::TString, contents))
            }
            Operation::Character => string_at(emit, address!(static raw::uh_characters), word(0)),
            Operation::TypeName => {
                let code = emit.value(word(0));
                let basic_type = emit.ins().band_imm_u(code, 0xF);
                string_at(emit, address!(static raw::uh_type_names), basic_type.into())
            }
            Operation::ClosureCode => load_pointer(emit, word(0), offset_of!(raw::CClosure, f)),
            Operation::Random => float(emit, address!(raw::uh_random), &[state, word(0)]),
            Operation::FloatModulo => numbers::modulo(emit, word(0), word(1)),
            Operation::Power => float(emit, address!(raw::uh_power), &[word(0), word(1)]),
            Operation::FloatFunction => {
                let function = FLOAT_FUNCTIONS[constant(arguments[0])?].1;
                float(emit, Word::wide(function as usize as u64), &[word(1)])
            }
            _ => return Err(Error::new(format_args!("{operation:?} has no machine code"))),
        })
    }

    fn call_leaf(&mut self, emit: &mut Emitter<'_>, leaf: Leaf, arguments: &[Held]) -> Held {
        let words = arguments.len() * VALUE_SIZE / size_of::<u64>();
        let base = emit.shared_scratch(&mut self.scratch, words);
        for (position, &argument) in arguments.iter().enumerate() {
            Place { base, offset: position * VALUE_SIZE }.write(emit, argument);
        }
        let passed = [emit.context().into(), base.into(), Word::wide(arguments.len() as u64)];
        call_for_value(emit, Word::wide(leaf.code() as usize as u64), &passed)
    }

    /// The varargs lie right below the frame's function.
    fn vararg(&mut self, emit: &mut Emitter<'_>, index: Word) -> Held {
        let (origin, count, index) = (self.origin(emit), vararg_count(emit), emit.value(index));
        let distance = emit.ins().isub(index, count);
        let (place, nil) = (value_at(emit, origin, distance), emit.value(address!(static NIL)));
        let exists = emit.ins().icmp(IntCC::UnsignedLessThan, index, count);
        Place::at(emit.ins().select(exists, place, nil)).read(emit, Type::ANY)
    }

    fn get(&mut self, emit: &mut Emitter<'_>, table: Word, key: Held) -> Held {
        if let Some(key) = inline_key(emit, key) {
            return self.tables.get(emit, table, key);
        }
        let [bits, code] = as_arguments(emit, key);
        call_for_value(emit, address!(raw::uh_get), &[table, bits, code])
    }

    fn set(&mut self, emit: &mut Emitter<'_>, table: Word, key: Held, value: Held) {
        if let Some(key) = inline_key(emit, key) {
            self.set_entry(emit, table, key, value);
            if matches!(key, Key::Name(..)) {
                forget_absent_handlers(emit, table);
            }
            return;
        }
        let arguments =
            [[emit.context().into(), table], as_arguments(emit, key), as_arguments(emit, value)];
        emit.call(address!(raw::uh_set), arguments.as_flattened(), []);
        exit_unless_stored(emit);
    }
}
