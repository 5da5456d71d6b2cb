//! Each instruction's code, and that of lists, tuples, maps and strings.

use koto_bytecode::Instruction::{self, *};
use koto_runtime::hook::RegisterSlice;
use koto_runtime::prelude::*;
use unheap::ir::{
    ArrayPart, BinaryOp as Binary, Cond, Const, Conversion, Repr, TagSet, Type, Value,
};
use unheap_jit::Reason;

use super::Front;
use crate::objects::Kind;
use crate::run::append;
use crate::values::*;
use crate::world::{MISSING, is_in_scope};

impl Front<'_> {
    /// Gives `None` to have the instruction be a step. It has then had no effect but for guards.
    pub(super) fn instruction(&mut self, instruction: &Instruction) -> Option<()> {
        let (prototype, facts) = (self.frame.prototype.clone(), self.facts().clone());
        let constants = &prototype.chunk.constants;
        let operands: Vec<_> = facts.reads.iter().map(|&at| self.frame.registers[at]).collect();
        let result = match *instruction {
            Copy { .. } => operands[0],
            SetNull { .. } | TryStart { .. } => self.constant(KValue::Null)?,
            SetBool { value, .. } => self.boxed(BOOL, value),
            SetNumber { value, .. } => self.boxed(INT, value),
            LoadInt { constant, .. } => self.boxed(INT, constants.get_i64(constant)),
            LoadFloat { constant, .. } => self.boxed(FLOAT, constants.get_f64(constant)),
            LoadString { constant, .. } => {
                self.constant(KValue::Str(constants.get_string_slice(constant).into()))?
            }
            MakeTempTuple { start, count, .. } => {
                self.constant(KValue::TemporaryTuple(RegisterSlice { start, count }))?
            }
            LoadNonLocal { constant, .. } => {
                let sources = prototype.scope.get()?.iter().flat_map(|scope| scope.sources());
                self.name(
                    constants.get_str(constant),
                    sources.chain([self.world.prelude.clone().into()]),
                )?
            }

            _ if let Some(result) = self.object_operator(instruction) => result,
            Add { .. } | AddAssign { .. } => self.arithmetic(Binary::Add).or_else(|| {
                let joins = matches!(instruction, Add { .. })
                    && self.expects(0, STRING)
                    && self.expects(1, STRING);
                let parts = joins.then(|| [0, 1].map(|at| self.typed(at, STRING)))?;
                Some(self.concatenate(&parts))
            })?,
            Subtract { .. } | SubtractAssign { .. } => self.arithmetic(Binary::Sub)?,
            Multiply { .. } | MultiplyAssign { .. } => self.arithmetic(Binary::Mul)?,
            Divide { .. } | DivideAssign { .. } => self.arithmetic(Binary::Div)?,
            Remainder { .. } | RemainderAssign { .. } => self.arithmetic(Binary::Rem)?,
            Power { .. } | PowerAssign { .. } => self.power()?,
            Negate { .. } => self.number_function("negate", &[0])?,
            Less { .. } => self.comparison(Cond::Lt)?,
            LessOrEqual { .. } => self.comparison(Cond::Le)?,
            Greater { .. } => self.comparison(Cond::Gt)?,
            GreaterOrEqual { .. } => self.comparison(Cond::Ge)?,
            Equal { .. } => self.comparison(Cond::Eq)?,
            NotEqual { .. } => self.comparison(Cond::Ne)?,
            Not { .. } => {
                let (is_true, no) = (self.truth(), self.ir.constant(false));
                let is_false = self.ir.compare(Cond::Eq, is_true, no);
                self.ir.boxed(BOOL, is_false)
            }
            Range { .. } | RangeInclusive { .. } => {
                (self.expects(0, INT) && self.expects(1, INT)).then_some(())?;
                let [start, end] = [0, 1].map(|at| {
                    let bound = self.payload(at, INT);
                    self.guard(Cond::Ge, bound, i64::from(i32::MIN));
                    self.guard(Cond::Le, bound, i64::from(i32::MAX));
                    self.ir.convert(Conversion::Signed, bound, Repr::I32)
                });
                let inclusive = self.ir.constant(matches!(instruction, RangeInclusive { .. }));
                self.new_object(&Kind::Range, &[start, end, inclusive])
            }

            SequenceToList { .. } => {
                let length = self.ir.constant(operands.len() as i64);
                let list = self.new_object(&Kind::List, &[length]);
                let (object, array) = self.array(list, &Kind::List);
                for (index, &element) in operands.iter().enumerate() {
                    let index = self.ir.constant(index as i64);
                    self.ir.store_element(object, array.elements(), index, element);
                }
                list
            }
            SequenceToTuple { .. } => self.new_tuple(&operands),
            TempTupleToTuple { .. } => self.temporary().map(|values| self.new_tuple(&values))?,
            StringPush { format_options: None, .. }
                if self.expects(0, tags([STRING, INT, FLOAT, BOOL, NULL])) =>
            {
                self.typed(0, self.tags(0))
            }
            StringFinish { .. } => self.concatenate(&operands),
            MakeMap { .. } => self.new_object(&Kind::Map, &[]),
            Function { size, .. } => {
                let (function, _) = self.world.locate(
                    &prototype.chunk,
                    prototype.instructions[self.frame.pc].2 - u32::from(size),
                );
                let made = function.source().prototype.clone();
                let inherits = made.signature.flags.non_local_access();
                let scope = prototype.own_scope().filter(|_| inherits);
                if inherits != scope.is_some() || !is_in_scope(&made, &scope) {
                    self.exit(Reason::Unsupported);
                    return Some(());
                }
                self.new_object(&Kind::Function(made), &[])
            }

            Size { .. } => self.size(0).map(|size| self.ir.boxed(INT, size))?,
            Index { .. } if self.expects(1, INT) => {
                let (sequence, index) = (self.sequence(0)?, self.payload(1, INT));
                self.element(sequence, index)
            }
            TempIndex { index, .. } => match self.temporary() {
                Some(values) => *values.get(usize::try_from(index).ok()?)?,
                None => {
                    let (sequence, mut position) =
                        (self.sequence(0)?, self.ir.constant(i64::from(index)));
                    if index < 0 {
                        let length = self.ir.load(sequence.0, sequence.1.length());
                        position = self.ir.binary(Binary::Add, length, position);
                    }
                    self.element(sequence, position)
                }
            },
            Access { key, .. } => self.access(constants.get_string_slice(key).into())?,
            MakeIterator { .. } if self.temporary().is_some() => self.operand(0),
            MakeIterator { .. } => self.iterator(0)?,
            _ => return self.statement(instruction, &operands),
        };
        self.define(result)
    }

    /// The instructions that write no register, or several, or that jump.
    fn statement(&mut self, instruction: &Instruction, operands: &[Value]) -> Option<()> {
        let (prototype, facts) = (self.frame.prototype.clone(), self.facts().clone());
        match *instruction {
            SequenceStart { .. } | StringStart { .. } | TryEnd => {}
            SequencePush { .. } | SequencePushN { .. } => {
                facts
                    .writes
                    .iter()
                    .zip(operands)
                    .for_each(|(&at, &part)| self.frame.registers[at] = part);
            }
            Jump { .. } | JumpBack { .. } => self.go_to(facts.successors[0]),
            JumpIfTrue { .. } | JumpIfFalse { .. } | JumpIfNull { .. } => {
                let condition = match instruction {
                    JumpIfNull { .. } => self.ir.is_type(operands[0], Type::any(NULL)),
                    _ => self.truth(),
                };
                self.when(condition, !matches!(instruction, JumpIfFalse { .. }), |this| {
                    this.go_to(facts.successors[0])
                });
            }
            Return { .. } => {
                let edge = self.leave_block(vec![operands[0]]);
                self.frame.returns.extend(edge);
            }
            Yield { .. } | ImportAll { .. } => self.exit(Reason::Unsupported),
            Call { packed_arg_count: 0, arg_count, .. } => self.call(1, arg_count)?,
            CallInstance { packed_arg_count: 0, arg_count, .. } => self.call(2, arg_count)?,
            IterNext { temporary_output, jump_offset, .. } => {
                self.next(temporary_output, jump_offset > 0)?
            }
            CheckSizeEqual { size, .. } => {
                self.size(0).map(|it| self.guard(Cond::Eq, it, size as i64))?
            }
            CheckSizeMin { size, .. } => {
                self.size(0).map(|it| self.guard(Cond::Ge, it, size as i64))?
            }
            AssertType { type_string, allow_null, .. } => {
                let named = match prototype.chunk.constants.get_str(type_string) {
                    "Number" => tags([INT, FLOAT]),
                    name => [("Bool", BOOL), ("String", STRING), ("List", LIST), ("Tuple", TUPLE)]
                        .iter()
                        .find(|it| it.0 == name)?
                        .1
                        .into(),
                };
                let named = if allow_null { named | NULL } else { named };
                self.expects(0, named).then(|| self.typed(0, named))?;
            }
            Capture { target, .. } => {
                let kind = self.certain_kind(operands[0])?;
                let (function, captures) = self.object(operands[0], &kind);
                self.note_effect(Some(operands[0]));
                self.ir.store(function, *captures.get(usize::from(target))?, operands[1]);
            }
            IndexMut { .. } if self.expects(0, LIST) && self.expects(1, INT) => {
                let ((list, array), index) = (self.sequence(0)?, self.payload(1, INT));
                self.check_index((list, array), index);
                self.note_effect(Some(operands[0]));
                self.ir.store_element(list, array.elements(), index, operands[2]);
            }
            MapInsert { .. } if self.expects(0, MAP) => {
                let KValue::Str(key) = self.known.get(&operands[1])?.clone() else { return None };
                let (map, fields) = self.object(operands[0], &Kind::Map);
                // The interpreter must see a change to a map that is borrowed, or that code relies on.
                for (&field, usual) in fields.iter().zip([0_i64, 1]) {
                    let count = self.ir.load(map, field);
                    self.guard(Cond::Eq, count, usual);
                }
                let field = self.unit.declarations.key(self.ir.module_mut(), key);
                self.note_effect(Some(operands[0]));
                self.ir.add_field(map, field, operands[2]);
            }
            _ => return None,
        }
        Some(())
    }

    /// Whether the first operand counts as true.
    fn truth(&mut self) -> Value {
        if self.expects(0, BOOL) {
            return self.payload(0, BOOL);
        }
        let value = self.operand(0);
        let is_bool = self.ir.is_type(value, Type::any(BOOL));
        self.choose(is_bool, |this, is_bool| match is_bool {
            true => [this.ir.unbox(BOOL, value)],
            false => [this.ir.is_type(value, Type::any(Type::ANY.tags() - NULL))],
        })[0]
    }

    /// The constant that a name has for as long as none of these maps changes.
    fn name(&mut self, name: &str, maps: impl IntoIterator<Item = KValue>) -> Option<Value> {
        let found = self.world.look_up(name, maps)?;
        self.compilation.depend_on(&self.world.names);
        self.constant(found)
    }

    fn access(&mut self, key: KString) -> Option<Value> {
        let found = self.frame.record.get(1).map_or(TagSet::ALL, |it| it.tags);
        if self.expects(0, MAP) && !found.contains(MISSING) {
            let (map, _) = self.object(self.operand(0), &Kind::Map);
            let field = self.unit.declarations.key(self.ir.module_mut(), key);
            let value = self.ir.load(map, field);
            // A key that is absent loads as null.
            if found.contains(NULL) {
                let is_present = self.ir.has_field(map, field);
                self.guard(Cond::Eq, is_present, true);
                return Some(value);
            }
            return Some(self.require(value, Type::any(found)));
        }
        let owners = [
            (tags([INT, FLOAT]), "number"),
            (LIST.into(), "list"),
            (tags([TUPLE, LONG_SLICE]), "tuple"),
            (tags([RANGE, WIDE_RANGE]), "range"),
            (STRING.into(), "string"),
            (if found == MISSING.into() { MAP.into() } else { TagSet::EMPTY }, "map"),
            (ITERATOR.into(), "iterator"),
        ];
        let (owner, module) = owners.into_iter().find(|it| self.expects(0, it.0))?;
        let modules = [module, "iterator"].map(|name| self.world.modules.get(name));
        let count = if module == "number" { 1 } else { 2 };
        let method = self.name(&key, modules.into_iter().flatten().take(count))?;
        let receiver = self.typed(0, self.tags(0) & owner);
        // A map has the module's functions only if it has neither the key nor a metamap.
        if module == "map" {
            let (map, fields) = self.object(receiver, &Kind::Map);
            let field = self.unit.declarations.key(self.ir.module_mut(), key);
            let (is_present, meta) = (self.ir.has_field(map, field), self.ir.load(map, fields[2]));
            self.guard(Cond::Eq, is_present, false);
            self.guard(Cond::Eq, meta, 0_i64);
        }
        Some(method)
    }

    fn concatenate(&mut self, parts: &[Value]) -> Value {
        let join = |_: &mut KotoVm, parts: &[KValue]| {
            let size =
                parts.iter().map(|part| if let KValue::Str(it) = part { it.len() } else { 8 });
            let mut text = String::with_capacity(size.sum());
            parts.iter().for_each(|part| append(&mut text, part));
            text.into()
        };
        self.routine(join, parts, Some(STRING.into()))
    }

    pub(super) fn new_tuple(&mut self, elements: &[Value]) -> Value {
        let length = self.ir.constant(elements.len() as i64);
        self.new_object(&Kind::Tuple, &[&[length], elements].concat())
    }

    /// The elements of the first operand, if it is a temporary tuple.
    pub(super) fn temporary(&mut self) -> Option<Vec<Value>> {
        let (start, count) = match self.known.get(&self.operand(0)) {
            Some(KValue::TemporaryTuple(it)) => (it.start, it.count),
            _ => {
                let register = self.facts().reads[0];
                let &(_, start, count) =
                    self.facts().temporaries.iter().find(|it| it.0 == register)?;
                let named = self.expects(0, TEMPORARY).then(|| self.payload(0, TEMPORARY))?;
                self.guard(Cond::Eq, named, Const::I32(i32::from_le_bytes([start, count, 0, 0])));
                let known = KValue::TemporaryTuple(RegisterSlice { start, count });
                self.frame.registers[register] = self.constant(known)?;
                (start, count)
            }
        };
        Some(self.frame.registers.get(start.into()..)?.get(..count.into())?.to_vec())
    }

    /// Guards a value to be a list that nothing has borrowed, or a tuple.
    pub(super) fn array(&mut self, value: Value, kind: &Kind) -> (Value, ArrayPart) {
        let ((object, fields), layout) = (self.object(value, kind), self.layout(kind));
        for field in fields {
            let borrows = self.ir.load(object, field);
            self.guard(Cond::Eq, borrows, 0_i64);
        }
        (object, self.ir.module().array(layout).expect("it has elements"))
    }

    pub(super) fn sequence(&mut self, position: usize) -> Option<(Value, ArrayPart)> {
        let kind =
            [Kind::List, Kind::Tuple].into_iter().find(|it| self.expects(position, it.tag()))?;
        Some(self.array(self.operand(position), &kind))
    }

    pub(super) fn size(&mut self, position: usize) -> Option<Value> {
        if let Some(values) = (position == 0).then(|| self.temporary()).flatten() {
            return Some(self.ir.constant(values.len() as i64));
        }
        self.sequence(position).map(|(object, array)| self.ir.load(object, array.length()))
    }

    pub(super) fn check_index(&mut self, (object, array): (Value, ArrayPart), index: Value) {
        let (length, state) = (self.ir.load(object, array.length()), self.guard_state());
        self.ir.check_bounds(index, length, Some(state));
    }

    pub(super) fn element(&mut self, sequence: (Value, ArrayPart), index: Value) -> Value {
        self.check_index(sequence, index);
        self.ir.load_element(sequence.0, sequence.1.elements(), index)
    }
}
