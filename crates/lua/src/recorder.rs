//! Looks at an instruction that the interpreter is about to execute, and widens its site.

use unheap::dataflow::{Flat, Lattice};

use crate::bytecode::{Count, Instruction, Op, Operand, Pc, Register, Relation};
use crate::function::Functions;
use crate::language::Function;
use crate::library::{Builtin, Library, Name};
use crate::profile::{CHAIN_LIMIT, Callee, Cases, SMALL_KEY_LIMIT, Seen};
use crate::vm::{Frame, Table, Thread, Value, raw, tag};

pub(crate) struct Recorder<'a> {
    pub(crate) thread: Thread,
    pub(crate) library: &'a Library,
    pub(crate) functions: &'a mut Functions,
}

impl Recorder<'_> {
    pub(crate) fn record(&mut self, function: &Function, pc: Pc) {
        let frame = self.thread.frame();
        // The result of a load or a call is in its register by the time of the next instruction.
        if let Some(target) = pc.checked_sub(1).and_then(|pc| loaded(function.code()[pc].op)) {
            function.widen(pc - 1, |site| site.result = site.result | frame.register(target).tag());
        }
        self.visit(function, pc);
    }

    fn visit(&mut self, function: &Function, pc: Pc) {
        let op = function.code()[pc].op;
        function.observe(pc, |site| {
            let had_metatable = site.metatable.value().is_some();
            self.observe(op, site);
            if meets_closable(self.thread, function.code()[pc]) {
                site.cases |= Cases::OTHER;
            }
            if let Some(&metatable) = site.metatable.value().filter(|_| !had_metatable) {
                self.functions.watch(metatable, (function.id(), pc));
            }
        });
        // The interpreter never dispatches these: they run as part of this one.
        match op {
            Op::IteratePrepare { call, .. } => self.visit(function, call),
            Op::IterateCall { .. } | Op::TailCall { .. } => function.observe(pc + 1, |_| {}),
            _ => {}
        }
    }

    fn observe(&mut self, op: Op, site: &mut Seen) {
        let frame = self.thread.frame();
        let registers = |first: Register| [first, first + 1, first + 2].map(Operand::Register);
        match op {
            Op::Get { object, key, .. } | Op::GetMethod { object, key, .. } => {
                let [object, key] = operands(frame, site, [object, key]);
                self.lookup(object, key, site);
            }
            Op::Set { object, key, value } => {
                let [object, key] = operands(frame, site, [object, key]);
                self.store(object, key, read(frame, value), site);
            }
            Op::Arithmetic { written, .. } => {
                let [left, right] = operands(frame, site, [written.left, written.right]);
                self.operator(written.operator.into(), left, right, site);
            }
            Op::Compare { relation, left, right, .. } => {
                let [left, right] = operands(frame, site, [left, right]);
                match relation {
                    Relation::Equal => self.equality(left, right, site),
                    Relation::Less => self.operator(Name::Less, left, right, site),
                    Relation::LessOrEqual => self.operator(Name::LessOrEqual, left, right, site),
                }
            }
            Op::Length { source, .. } => {
                let [value] = operands(frame, site, [Operand::Register(source)]);
                self.length(value, site);
            }
            Op::ForPrepare { base, .. } | Op::ForLoop { base, .. } => {
                _ = operands(frame, site, registers(base));
            }
            Op::Call { function, arguments, .. } | Op::TailCall { function, arguments } => {
                let count = self.count(function + 1, arguments, site);
                self.call(function, count, site);
            }
            Op::Concat { first, count } => {
                let has_text =
                    |at| (tag::strings() | tag::numbers()).contains(frame.register(at).tag());
                if !(first..first + count).all(has_text) {
                    site.cases |= Cases::OTHER;
                }
            }
            Op::IterateCall { base, .. } => self.call(base, 2, site),
            Op::Return { first, count } => _ = self.count(first, count, site),
            Op::SetList { table, count, .. } => _ = self.count(table + 1, count, site),
            Op::Vararg { count: None, .. } => site.note_count(frame.vararg_count()),
            _ => {}
        }
    }

    fn count(&self, first: Register, count: Count, site: &mut Seen) -> usize {
        count.unwrap_or_else(|| {
            let count = self.thread.top() - (first + 1);
            site.note_count(count);
            count
        })
    }

    fn handler(&self, metatable: Option<Table>, event: Name) -> Value {
        metatable.map_or(Value::NIL, |metatable| metatable.get(self.library.string(event)))
    }

    fn lookup(&mut self, mut object: Value, key: Value, site: &mut Seen) {
        for level in 0..CHAIN_LIMIT {
            let metatable = match object.as_table() {
                Some(table) if table.get(key).is_nil() => table.metatable(),
                Some(table) => {
                    note_index(table, key, site);
                    site.chain[level] |= Cases::PRESENT;
                    return;
                }
                None if level == 0 && object.as_bytes().is_some() => {
                    self.thread.type_metatable(raw::LUA_TSTRING)
                }
                None => break,
            };
            site.cases |= Cases::OUTSIDE_ARRAY;
            if level == 0 {
                note_metatable(object, metatable, site);
            }
            let handler = self.handler(metatable, Name::Index);
            site.chain[level] |= match handler.tag() {
                tag::NIL if object.as_table().is_none() => break,
                tag::NIL if metatable.is_none() => Cases::NO_METATABLE,
                tag::NIL => Cases::NO_HANDLER,
                tag::TABLE => Cases::HANDLER_TABLE,
                tag::LUA_FUNCTION => Cases::HANDLER_FUNCTION,
                _ => break,
            };
            match handler.tag() {
                tag::TABLE => object = handler,
                tag::LUA_FUNCTION => return self.note_callee(handler, site),
                _ => return,
            }
        }
        site.cases |= Cases::OTHER;
    }

    fn store(&mut self, object: Value, key: Value, value: Value, site: &mut Seen) {
        let Some(table) = object.as_table() else { return site.cases |= Cases::OTHER };
        note_index(table, key, site);
        site.cases |= if value.is_nil() { Cases::STORES_NIL } else { Cases::STORES_VALUE };
        if key.tag() == tag::SHORT_STRING && table.array_size() > 0 {
            site.cases |= Cases::HAS_ARRAY;
        }
        let makes_hole =
            |key: i64| value.is_nil() || key > 1 && table.get(Value::integer(key - 1)).is_nil();
        let small = key
            .as_integer()
            .filter(|&key| (1..=SMALL_KEY_LIMIT.into()).contains(&key) && !makes_hole(key));
        site.greatest_key = site.greatest_key.max(small.map_or(u8::MAX, |key| key as u8));
        if !self.handler(table.metatable(), Name::NewIndex).is_nil() {
            site.cases |= Cases::GUARDED_TABLE;
        }
        site.cases |= if table.get(key).is_nil() { Cases::ABSENT } else { Cases::PRESENT };
        site.chain[0] |= plain_case(object);
    }

    fn operator(&mut self, event: Name, left: Value, right: Value, site: &mut Seen) {
        let is_number = |value: Value| tag::numbers().contains(value.tag());
        let case = match (left.tag(), right.tag()) {
            (tag::INTEGER, tag::INTEGER) => Cases::INTEGERS,
            _ if is_number(left) && is_number(right) => Cases::FLOATS,
            (tag::TABLE, _) => self.metamethod(left, event, Cases::LEFT_HANDLER, site),
            (_, tag::TABLE) if is_number(left) => {
                self.metamethod(right, event, Cases::RIGHT_HANDLER, site)
            }
            _ => Cases::OTHER,
        };
        site.cases |= case;
    }

    fn equality(&mut self, left: Value, right: Value, site: &mut Seen) {
        let has_handler = |value: Value| {
            !self.handler(value.as_table().and_then(Table::metatable), Name::Equal).is_nil()
        };
        site.chain[0] |= plain_case(left);
        site.chain[1] |= plain_case(right);
        match (left.tag(), right.tag()) {
            (tag::TABLE, tag::TABLE) if has_handler(left) || has_handler(right) => {
                self.operator(Name::Equal, left, right, site);
            }
            (tag::INTEGER | tag::FLOAT, tag::INTEGER | tag::FLOAT) => {
                self.operator(Name::Equal, left, right, site);
            }
            _ => {}
        }
    }

    fn length(&mut self, value: Value, site: &mut Seen) {
        let Some(table) = value.as_table() else { return };
        let case = if self.handler(table.metatable(), Name::Length).is_nil() {
            plain_case(value)
        } else {
            self.metamethod(value, Name::Length, Cases::LEFT_HANDLER, site)
        };
        site.cases |= case;
        if !table.has_border_at_limit() {
            site.cases |= Cases::BORDER_ELSEWHERE;
        }
        if !table.is_full() {
            site.cases |= Cases::OUTSIDE_ARRAY;
        }
    }

    /// Returns `case` if the table has a Lua function for the event.
    fn metamethod(&mut self, table: Value, event: Name, case: Cases, site: &mut Seen) -> Cases {
        let metatable = table.as_table().and_then(Table::metatable);
        let handler = self.handler(metatable, event);
        if handler.tag() != tag::LUA_FUNCTION {
            return Cases::OTHER;
        }
        note_metatable(table, metatable, site);
        self.note_callee(handler, site);
        case
    }

    fn call(&mut self, function: Register, count: usize, site: &mut Seen) {
        let frame = self.thread.frame();
        for (seen, register) in site.operands.iter_mut().zip(function..=function + count) {
            *seen = *seen | frame.register(register).tag();
        }
        if count > 0 {
            site.chain[0] |= plain_case(frame.register(function + 1));
        }
        let callee = frame.register(function);
        site.calls_others |= callee != frame.slot(0);
        match self.handler(callee.as_table().and_then(Table::metatable), Name::Call).as_proto() {
            Some(proto) => {
                site.callees.add(self.functions.warm(proto).map(|it| Callee::Callable(it.id())))
            }
            None => self.note_callee(callee, site),
        }
        match (self.library.builtin(callee), count) {
            (Some(Builtin::SetMetatable), 2..) => {
                let metatable = frame.register(function + 2).as_table();
                note_metatable(frame.register(function + 1), metatable, site);
            }
            (Some(Builtin::Byte | Builtin::Sub), 2..) => {
                let [first, last] =
                    [2, count.min(3)].map(|at| frame.register(function + at).as_integer());
                let length = frame.register(function + 1).as_bytes().map_or(0, <[u8]>::len) as i64;
                let is_one_byte = count > 2
                    && first == last
                    && first.is_some_and(|at| (1..=length).contains(&at));
                site.cases |= if is_one_byte { Cases::ONE_BYTE } else { Cases::OTHER_RANGE };
                if first.is_some_and(|at| at < 0) {
                    site.cases |= Cases::FROM_END;
                }
            }
            (Some(Builtin::Select), 1..)
                if frame.register(function + 1).as_integer().is_some_and(|at| at < 0) =>
            {
                site.cases |= Cases::FROM_END;
            }
            (Some(Builtin::Unpack), 3) => {
                let [first, last] = [2, 3].map(|at| frame.register(function + at).as_integer());
                let size = frame.register(function + 1).as_table().map_or(0, Table::array_size);
                match first.zip(last) {
                    Some((first @ 1.., last)) if (first - 1..=size.into()).contains(&last) => {
                        site.note_count((last - first + 1) as usize);
                    }
                    _ => site.cases |= Cases::OUTSIDE_ARRAY,
                }
            }
            (Some(Builtin::Unpack), 1) => {
                let list = frame.register(function + 1).as_table();
                list.inspect(|list| site.note_count(list.array_size() as usize));
                if list.is_some_and(|list| !list.has_border_at_limit()) {
                    site.cases |= Cases::BORDER_ELSEWHERE;
                }
                if list.is_none_or(|list| !list.is_full()) {
                    site.cases |= Cases::OUTSIDE_ARRAY;
                }
            }
            _ => {}
        }
    }

    fn note_callee(&mut self, callee: Value, site: &mut Seen) {
        // Meeting a function starts its own recording, which inlining will need. A site that has met
        // too many inlines none.
        if site.callees.has_others() {
            return;
        }
        let function =
            callee.as_proto().and_then(|proto| Some(Callee::Lua(self.functions.warm(proto)?.id())));
        site.callees.add(function.or(self.library.builtin(callee).map(Callee::Builtin)));
    }
}

/// Whether the instruction is about to mark a variable that has something to close, or to close one.
fn meets_closable(thread: Thread, instruction: Instruction) -> bool {
    match (instruction.marked_to_close(), instruction.op) {
        (Some(register), _) => !tag::falsy().contains(thread.frame().register(register).tag()),
        (_, Op::Close { first }) => thread.has_variable_to_close(first + 1),
        (_, Op::Return { .. }) => thread.has_variable_to_close(1),
        _ => false,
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

fn operands<const N: usize>(frame: Frame, site: &mut Seen, all: [Operand; N]) -> [Value; N] {
    let values = all.map(|operand| read(frame, operand));
    for (seen, value) in site.operands.iter_mut().zip(values) {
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

fn note_index(table: Table, key: Value, site: &mut Seen) {
    if !key.as_integer().is_some_and(|index| (1..=table.array_size().into()).contains(&index)) {
        site.cases |= Cases::OUTSIDE_ARRAY;
    }
}

fn note_metatable(object: Value, metatable: Option<Table>, site: &mut Seen) {
    let seen = metatable.map_or(Flat::TOP, Flat::exactly);
    site.metatable.join(&seen);
    let previous = std::mem::replace(&mut site.last_object.0, object.bits() as usize);
    if previous != 0 && previous != site.last_object.0 {
        site.cases |= Cases::SHARED_METATABLE;
    }
}

/// Makes up a profile for a function that has not run: everything is reached, on tables and numbers.
pub(crate) fn guess(function: &Function) {
    for (pc, instruction) in function.code().iter().enumerate() {
        function.observe(pc, |site| match instruction.op {
            Op::Get { .. } | Op::GetMethod { .. } | Op::Set { .. } | Op::Length { .. } => {
                site.operands[..2].copy_from_slice(&[tag::TABLE.into(), tag::strings()]);
                site.cases = Cases::ABSENT;
                site.chain[0] = Cases::PRESENT | Cases::NO_METATABLE;
            }
            Op::TailCall { .. } => site.operands[0] = tag::functions(),
            _ => {
                (site.operands, site.cases) = ([tag::numbers(); 4], Cases::INTEGERS | Cases::FLOATS)
            }
        });
    }
}
