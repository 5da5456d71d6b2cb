//! Looks at an instruction that the interpreter is about to execute, and widens its site.

use std::rc::Rc;

use unheap::dataflow::{Flat, Lattice};

use crate::bytecode::{Count, Op, Operand, Pc, Register, Relation};
use crate::function::{Function, Functions};
use crate::library::{Builtin, Library, Name};
use crate::profile::{CHAIN_LIMIT, Callee, Cases, Record, SMALL_KEY_LIMIT};
use crate::vm::{Frame, Table, Thread, Value, raw, tag};

pub(crate) struct Recorder<'a> {
    pub(crate) thread: Thread,
    pub(crate) library: &'a Library,
    pub(crate) functions: &'a mut Functions,
    /// How many compilations have started.
    pub(crate) clock: u64,
}

impl Recorder<'_> {
    pub(crate) fn record(&mut self, function: &Rc<Function>, pc: Pc) {
        let frame = self.thread.frame();
        // The result of a load or a call is in its register by the time of the next instruction.
        if let Some(target) = pc.checked_sub(1).and_then(|pc| loaded(function.code()[pc].op)) {
            self.update(function, pc - 1, |_, record| {
                record.site.result = record.site.result | frame.register(target).tag();
            });
        }
        self.visit(function, pc);
        // The interpreter runs these two instructions as part of the one before.
        if let Op::IteratePrepare { call, .. } = function.code()[pc].op {
            self.visit(function, call);
        }
    }

    fn visit(&mut self, function: &Function, pc: Pc) {
        self.update(function, pc, |recorder, record| {
            record.count = record.count.saturating_add(1);
            recorder.observe(function.code()[pc].op, record);
        });
    }

    fn update(&mut self, function: &Function, pc: Pc, change: impl FnOnce(&mut Self, &mut Record)) {
        let record = &mut function.profile_mut()[pc];
        let (before, was_unseen) = (record.site, record.count == 0);
        change(self, record);
        if was_unseen || record.site != before {
            record.widened_at = self.clock;
        }
        if let (None, Some(&metatable)) = (before.metatable.value(), record.site.metatable.value())
        {
            self.functions.watch(metatable, (function.id(), pc));
        }
    }

    fn observe(&mut self, op: Op, record: &mut Record) {
        let frame = self.thread.frame();
        let registers = |first: Register| [first, first + 1, first + 2].map(Operand::Register);
        match op {
            Op::Get { object, key, .. } | Op::GetMethod { object, key, .. } => {
                let [object, key] = operands(frame, record, [object, key]);
                self.lookup(object, key, record);
            }
            Op::Set { object, key, value } => {
                let [object, key] = operands(frame, record, [object, key]);
                self.store(object, key, read(frame, value), record);
            }
            Op::Arithmetic { written, .. } => {
                let [left, right] = operands(frame, record, [written.left, written.right]);
                self.operator(written.operator.into(), left, right, record);
            }
            Op::Compare { relation, left, right, .. } => {
                let [left, right] = operands(frame, record, [left, right]);
                match relation {
                    Relation::Equal => self.equality(left, right, record),
                    Relation::Less => self.operator(Name::Less, left, right, record),
                    Relation::LessOrEqual => self.operator(Name::LessOrEqual, left, right, record),
                }
            }
            Op::Length { source, .. } => {
                let [value] = operands(frame, record, [Operand::Register(source)]);
                self.length(value, record);
            }
            Op::ForPrepare { base, .. } | Op::ForLoop { base, .. } => {
                _ = operands(frame, record, registers(base));
            }
            Op::Call { function, arguments, .. } | Op::TailCall { function, arguments } => {
                let count = self.count(function + 1, arguments, record);
                self.call(function, count, record);
            }
            Op::IterateCall { base, .. } => self.call(base, 2, record),
            Op::Return { first, count } => _ = self.count(first, count, record),
            Op::SetList { table, count, .. } => _ = self.count(table + 1, count, record),
            Op::Vararg { count: None, .. } => record.site.note_count(frame.vararg_count()),
            _ => {}
        }
    }

    fn count(&self, first: Register, count: Count, record: &mut Record) -> usize {
        count.unwrap_or_else(|| {
            let count = self.thread.top() - (first + 1);
            record.site.note_count(count);
            count
        })
    }

    fn handler(&self, metatable: Option<Table>, event: Name) -> Value {
        metatable.map_or(Value::NIL, |metatable| metatable.get(self.library.string(event)))
    }

    fn lookup(&mut self, mut object: Value, key: Value, record: &mut Record) {
        for level in 0..CHAIN_LIMIT {
            let metatable = match object.as_table() {
                Some(table) if table.get(key).is_nil() => table.metatable(),
                Some(table) => {
                    note_index(table, key, record);
                    record.site.chain[level] |= Cases::PRESENT;
                    return;
                }
                None if level == 0 && object.as_bytes().is_some() => {
                    self.thread.type_metatable(raw::LUA_TSTRING)
                }
                None => break,
            };
            record.site.cases |= Cases::OUTSIDE_ARRAY;
            if level == 0 {
                note_metatable(object, metatable, record);
            }
            let handler = self.handler(metatable, Name::Index);
            record.site.chain[level] |= match handler.tag() {
                tag::NIL if object.as_table().is_none() => break,
                tag::NIL if metatable.is_none() => Cases::NO_METATABLE,
                tag::NIL => Cases::NO_HANDLER,
                tag::TABLE => Cases::HANDLER_TABLE,
                tag::LUA_FUNCTION => Cases::HANDLER_FUNCTION,
                _ => break,
            };
            match handler.tag() {
                tag::TABLE => object = handler,
                tag::LUA_FUNCTION => return self.note_callee(handler, record),
                _ => return,
            }
        }
        record.site.cases |= Cases::OTHER;
    }

    fn store(&mut self, object: Value, key: Value, value: Value, record: &mut Record) {
        let Some(table) = object.as_table() else { return record.site.cases |= Cases::OTHER };
        note_index(table, key, record);
        record.site.cases |= if value.is_nil() { Cases::STORES_NIL } else { Cases::STORES_VALUE };
        if key.tag() == tag::SHORT_STRING && table.array_size() > 0 {
            record.site.cases |= Cases::HAS_ARRAY;
        }
        let makes_hole =
            |key: i64| value.is_nil() || key > 1 && table.get(Value::integer(key - 1)).is_nil();
        let small = key
            .as_integer()
            .filter(|&key| (1..=SMALL_KEY_LIMIT.into()).contains(&key) && !makes_hole(key));
        record.site.greatest_key =
            record.site.greatest_key.max(small.map_or(u8::MAX, |key| key as u8));
        if !self.handler(table.metatable(), Name::NewIndex).is_nil() {
            record.site.cases |= Cases::GUARDED_TABLE;
        }
        record.site.cases |= if table.get(key).is_nil() { Cases::ABSENT } else { Cases::PRESENT };
        record.site.chain[0] |= plain_case(object);
    }

    fn operator(&mut self, event: Name, left: Value, right: Value, record: &mut Record) {
        let is_number = |value: Value| tag::numbers().contains(value.tag());
        let case = match (left.tag(), right.tag()) {
            (tag::INTEGER, tag::INTEGER) => Cases::INTEGERS,
            _ if is_number(left) && is_number(right) => Cases::FLOATS,
            (tag::TABLE, _) => self.metamethod(left, event, Cases::LEFT_HANDLER, record),
            (_, tag::TABLE) if is_number(left) => {
                self.metamethod(right, event, Cases::RIGHT_HANDLER, record)
            }
            _ => Cases::OTHER,
        };
        record.site.cases |= case;
    }

    fn equality(&mut self, left: Value, right: Value, record: &mut Record) {
        let has_handler = |value: Value| {
            !self.handler(value.as_table().and_then(Table::metatable), Name::Equal).is_nil()
        };
        record.site.chain[0] |= plain_case(left);
        record.site.chain[1] |= plain_case(right);
        match (left.tag(), right.tag()) {
            (tag::TABLE, tag::TABLE) if has_handler(left) || has_handler(right) => {
                self.operator(Name::Equal, left, right, record);
            }
            (tag::INTEGER | tag::FLOAT, tag::INTEGER | tag::FLOAT) => {
                self.operator(Name::Equal, left, right, record);
            }
            _ => {}
        }
    }

    fn length(&mut self, value: Value, record: &mut Record) {
        let Some(table) = value.as_table() else { return };
        let case = if self.handler(table.metatable(), Name::Length).is_nil() {
            plain_case(value)
        } else {
            self.metamethod(value, Name::Length, Cases::LEFT_HANDLER, record)
        };
        record.site.cases |= case;
        if !table.has_border_at_limit() {
            record.site.cases |= Cases::BORDER_ELSEWHERE;
        }
        if !table.is_full() {
            record.site.cases |= Cases::OUTSIDE_ARRAY;
        }
    }

    /// Returns `case` if the table has a Lua function for the event.
    fn metamethod(&mut self, table: Value, event: Name, case: Cases, record: &mut Record) -> Cases {
        let metatable = table.as_table().and_then(Table::metatable);
        let handler = self.handler(metatable, event);
        if handler.tag() != tag::LUA_FUNCTION {
            return Cases::OTHER;
        }
        note_metatable(table, metatable, record);
        self.note_callee(handler, record);
        case
    }

    fn call(&mut self, function: Register, count: usize, record: &mut Record) {
        let frame = self.thread.frame();
        for (seen, register) in record.site.operands.iter_mut().zip(function..=function + count) {
            *seen = *seen | frame.register(register).tag();
        }
        if count > 0 {
            record.site.chain[0] |= plain_case(frame.register(function + 1));
        }
        let callee = frame.register(function);
        match self.handler(callee.as_table().and_then(Table::metatable), Name::Call).as_proto() {
            Some(proto) => record
                .site
                .callees
                .add(self.functions.of(proto).map(|it| Callee::Callable(it.id()))),
            None => self.note_callee(callee, record),
        }
        match (self.library.builtin(callee), count) {
            (Some(Builtin::SetMetatable), 2..) => {
                let metatable = frame.register(function + 2).as_table();
                note_metatable(frame.register(function + 1), metatable, record);
            }
            (Some(Builtin::Unpack), 1) => {
                let list = frame.register(function + 1).as_table();
                list.inspect(|list| record.site.note_count(list.array_size() as usize));
                if list.is_some_and(|list| !list.has_border_at_limit()) {
                    record.site.cases |= Cases::BORDER_ELSEWHERE;
                }
                if list.is_none_or(|list| !list.is_full()) {
                    record.site.cases |= Cases::OUTSIDE_ARRAY;
                }
            }
            _ => {}
        }
    }

    fn note_callee(&mut self, callee: Value, record: &mut Record) {
        // Meeting a function starts its own recording, which inlining will need.
        let function =
            callee.as_proto().and_then(|proto| Some(Callee::Lua(self.functions.of(proto)?.id())));
        record.site.callees.add(function.or(self.library.builtin(callee).map(Callee::Builtin)));
    }
}

/// The target register of a load or a call, whose result type only the profile can tell.
fn loaded(op: Op) -> Option<Register> {
    match op {
        Op::Move { target, source: Operand::Upvalue(_) } => Some(target),
        Op::Get { target, .. } | Op::GetMethod { target, .. } => Some(target),
        Op::Call { function, results: Some(1..), .. } => Some(function),
        _ => None,
    }
}

fn read(frame: Frame, operand: Operand) -> Value {
    match operand {
        Operand::Register(register) => frame.register(register),
        Operand::Upvalue(index) => frame.upvalue(index),
        Operand::Constant(value) => value,
    }
}

fn operands<const N: usize>(frame: Frame, record: &mut Record, all: [Operand; N]) -> [Value; N] {
    let values = all.map(|operand| read(frame, operand));
    for (seen, value) in record.site.operands.iter_mut().zip(values) {
        *seen = *seen | value.tag();
    }
    values
}

/// For a table without some metamethod: whether it lacks a metatable, or only the handler.
fn plain_case(value: Value) -> Cases {
    match value.as_table().map(Table::metatable) {
        Some(Some(_)) => Cases::NO_HANDLER,
        Some(None) => Cases::NO_METATABLE,
        None => Cases::default(),
    }
}

fn note_index(table: Table, key: Value, record: &mut Record) {
    if !key.as_integer().is_some_and(|index| (1..=table.array_size().into()).contains(&index)) {
        record.site.cases |= Cases::OUTSIDE_ARRAY;
    }
}

fn note_metatable(object: Value, metatable: Option<Table>, record: &mut Record) {
    let seen = metatable.map_or(Flat::TOP, Flat::exactly);
    record.site.metatable.join(&seen);
    let previous = std::mem::replace(&mut record.last_object, object.bits() as usize);
    if previous != 0 && previous != record.last_object {
        record.site.cases |= Cases::SHARED_METATABLE;
    }
}

/// Makes up a profile for a function that has not run: everything is reached, on tables and numbers.
pub(crate) fn guess(function: &Function) {
    for (record, instruction) in function.profile_mut().iter_mut().zip(function.code()) {
        let site = &mut record.site;
        record.count = 1;
        match instruction.op {
            Op::Get { .. } | Op::GetMethod { .. } | Op::Set { .. } | Op::Length { .. } => {
                site.operands[..2].copy_from_slice(&[tag::TABLE.into(), tag::strings()]);
                site.cases = Cases::ABSENT;
                site.chain[0] = Cases::PRESENT | Cases::NO_METATABLE;
            }
            Op::TailCall { .. } => site.operands[0] = tag::functions(),
            _ => {
                (site.operands, site.cases) = ([tag::numbers(); 4], Cases::INTEGERS | Cases::FLOATS)
            }
        }
    }
}
