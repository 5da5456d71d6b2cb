//! Looks at an instruction that the interpreter is about to execute, and widens its site.

use unheap::dataflow::{Flat, Lattice};

use crate::bytecode::{Count, Instruction, Op, Operand, Pc, Register, Relation};
use crate::facts;
use crate::function::Functions;
use crate::language::Function;
use crate::library::{Builtin, Library, Name};
use crate::new_lists::{NewLists, list_key};
use crate::profile::{CHAIN_LIMIT, Callee, Cases, LONG_LOOP, Seen};
use crate::source::FunctionId;
use crate::vm::{Frame, Position, Proto, Table, Thread, Value, raw, tag};

pub(crate) struct Recorder<'a> {
    pub(crate) thread: Thread,
    pub(crate) library: &'a Library,
    pub(crate) functions: &'a mut Functions,
    pub(crate) new_lists: &'a mut NewLists,
}

impl Recorder<'_> {
    pub(crate) fn record(&mut self, function: &Function, pc: Pc) {
        let frame = self.thread.frame();
        // The result of a load or a call is in its register by the time of the next instruction.
        if let Some(target) = pc.checked_sub(1).and_then(|pc| loaded(function.code()[pc].op)) {
            function.widen(pc - 1, |site| site.result = site.result | frame.register(target).tag());
        }
        self.new_lists.follow(frame, self.library, self.functions, function, pc);
        self.visit(function, pc);
    }

    fn visit(&mut self, function: &Function, pc: Pc) {
        let op = function.code()[pc].op;
        function.observe(pc, |site| {
            let named = site.named_objects();
            self.observe(op, site);
            if meets_closable(self.thread, function.code()[pc]) {
                site.cases |= Cases::OTHER;
            }
            for (object, _) in site.named_objects().into_iter().zip(named).filter(|it| it.0 != it.1)
            {
                object.inspect(|&object| self.functions.note_named(object, (function.id(), pc)));
            }
        });
        if let Some(is_taken) = is_taken(self.thread.frame(), op) {
            function.note_branch(pc, is_taken);
        }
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
            Op::Move { source, .. } => note_closure(frame, source, site),
            Op::Get { object, key, .. } | Op::GetMethod { object, key, .. } => {
                note_closure(frame, object, site);
                let name = key.as_name();
                let [object, key] = operands(frame, site, [object, key]);
                let found = self.lookup(object, as_key(key, site), site);
                if let Some(name) = name.filter(|_| tag::functions().contains(found.tag())) {
                    facts::claim_key(name);
                }
            }
            Op::Set { object, key, value } => {
                note_closure(frame, object, site);
                let name = key.as_name();
                let ([object, key], value) =
                    (operands(frame, site, [object, key]), value.read(frame));
                self.store(object, as_key(key, site), value, site);
                match object.as_table().zip(name).map(|(table, name)| table.get(name)) {
                    Some(old) if old.is_nil() => {}
                    Some(old) if old == value => site.cases |= Cases::KEEPS_VALUE,
                    Some(_) => self.functions.facts.note_overwritten(key),
                    None => {}
                }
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
                let [left] = operands(frame, site, [Operand::Register(first)]);
                if count == 2 && left.tag() == tag::TABLE {
                    let case = self.metamethod(left, Name::Concat, Cases::LEFT_HANDLER, site);
                    site.cases |= case;
                } else if !(first..first + count).all(has_text) {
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

    /// The number of values from register `first`. One that the bytecode does not state is profiled.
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

    /// Gives the value that a table along the chain has, or else nil.
    fn lookup(&mut self, mut object: Value, key: Value, site: &mut Seen) -> Value {
        if site.last_receiver.advance(object.bits() as usize) {
            site.cases |= Cases::SEVERAL_RECEIVERS;
        }
        for level in 0..CHAIN_LIMIT {
            let metatable = match object.as_table().map(|table| (table, table.get(key))) {
                Some((table, found)) if found.is_nil() => {
                    note_empty_node(table, key, site);
                    if level == 0 && site.absence != Flat::TOP {
                        site.absence.join(&table.absence(key).map_or(Flat::TOP, Flat::exactly));
                    }
                    table.metatable()
                }
                Some((table, found)) => {
                    note_index(table, key, site);
                    note_position(table, key, &mut site.position);
                    site.chain[level] |= Cases::PRESENT;
                    return found;
                }
                None if level == 0 && object.as_bytes().is_some() => {
                    self.thread.type_metatable(raw::LUA_TSTRING)
                }
                None => break,
            };
            site.cases |= Cases::OUTSIDE_ARRAY;
            let handler = self.handler(metatable, Name::Index);
            if level == 0 {
                note_metatable(object, metatable, site);
                if !site.classes.has_others() {
                    site.classes.add(handler.as_table());
                }
            }
            if let Some(metatable) = metatable.filter(|_| !handler.is_nil()) {
                let event = self.library.string(Name::Index);
                note_position(metatable, event, &mut site.handler_position);
            }
            site.chain[level] |= match handler.tag() {
                tag::NIL if object.as_table().is_none() => break,
                tag::NIL if metatable.is_none() => Cases::NO_METATABLE,
                tag::NIL => Cases::NO_HANDLER,
                tag::TABLE => Cases::HANDLER_TABLE,
                tag::LUA_FUNCTION => Cases::HANDLER_FUNCTION,
                _ => break,
            };
            if handler.tag() == tag::LUA_FUNCTION {
                self.note_callee(handler, site);
            }
            if handler.tag() != tag::TABLE {
                return Value::NIL;
            }
            object = handler;
        }
        site.cases |= Cases::OTHER;
        Value::NIL
    }

    fn store(&mut self, object: Value, key: Value, value: Value, site: &mut Seen) {
        let Some(table) = object.as_table() else { return site.cases |= Cases::OTHER };
        note_index(table, key, site);
        let handler = self.handler(table.metatable(), Name::NewIndex);
        if handler.tag() == tag::LUA_FUNCTION && table.get(key).is_nil() {
            site.cases |= Cases::LEFT_HANDLER | Cases::OUTSIDE_ARRAY;
            site.position = Flat::TOP;
            note_metatable(object, table.metatable(), site);
            return self.note_callee(handler, site);
        }
        site.cases |= if value.is_nil() { Cases::STORES_NIL } else { Cases::STORES_VALUE };
        if tag::collectable().contains(value.tag()) {
            site.cases |= Cases::STORES_OBJECT;
        }
        if key.tag() == tag::SHORT_STRING && table.array_size() > 0 {
            site.cases |= Cases::HAS_ARRAY;
        }
        site.greatest_key = site.greatest_key.max(list_key(table, key, value));
        if !handler.is_nil() {
            site.cases |= Cases::GUARDED_TABLE;
        }
        if table.get(key).is_nil() {
            site.cases |= Cases::ABSENT;
            note_empty_node(table, key, site);
        } else {
            site.cases |= Cases::PRESENT;
            note_position(table, key, &mut site.position);
        }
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
        if table.has_hash_part() {
            site.cases |= Cases::HAS_HASH;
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
        let callee = frame.register(function);
        site.operands[0] = site.operands[0] | callee.tag();
        site.calls_others |= callee != frame.slot(0);
        let protector = self.library.builtin(callee).filter(|it| it.is_protector() && count > 0);
        let protected =
            protector.and_then(|it| Some((it, frame.register(function + 1).as_proto()?)));
        let handler = self.handler(callee.as_table().and_then(Table::metatable), Name::Call);
        match (protected, handler.as_proto()) {
            (Some((protector, proto)), _) => {
                self.note_function(proto, |id| Callee::Protected(protector, id), site);
            }
            (_, Some(proto)) => self.note_function(proto, Callee::Callable, site),
            _ => self.note_callee(callee, site),
        }
        if let Some(builtin) = self.library.builtin(callee) {
            site.builtins.add(builtin);
            self.builtin(builtin, function, count, site);
        } else {
            site.calls_unknown |= callee.tag() != tag::LUA_FUNCTION;
        }
    }

    fn builtin(&self, builtin: Builtin, function: Register, count: usize, site: &mut Seen) {
        let frame = self.thread.frame();
        for (seen, register) in site.operands.iter_mut().zip(function..=function + count) {
            *seen = *seen | frame.register(register).tag();
        }
        if count > 0 {
            site.chain[0] |= plain_case(frame.register(function + 1));
        }
        match (builtin, count) {
            (Builtin::Insert, 2) => {
                if let Some(list) = frame.register(function + 1).as_table() {
                    let key = list_key(list, list.next_key(), frame.register(function + 2));
                    site.greatest_key = site.greatest_key.max(key);
                    if list.has_hash_part() {
                        site.cases |= Cases::HAS_HASH;
                    }
                }
            }
            (Builtin::SetMetatable, 2..) => {
                let metatable = frame.register(function + 2).as_table();
                note_metatable(frame.register(function + 1), metatable, site);
            }
            (Builtin::Byte | Builtin::Sub, 2..) => {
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
            (Builtin::Select, 1..)
                if frame.register(function + 1).as_integer().is_some_and(|at| at < 0) =>
            {
                site.cases |= Cases::FROM_END;
            }
            (Builtin::Unpack, 3) => {
                let [first, last] = [2, 3].map(|at| frame.register(function + at).as_integer());
                let size = frame.register(function + 1).as_table().map_or(0, Table::array_size);
                match first.zip(last) {
                    Some((first @ 1.., last)) if (first - 1..=size.into()).contains(&last) => {
                        site.note_count((last - first + 1) as usize);
                    }
                    _ => site.cases |= Cases::OUTSIDE_ARRAY,
                }
            }
            (Builtin::Unpack, 1) => {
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
        match callee.as_proto() {
            Some(proto) => self.note_function(proto, Callee::Lua, site),
            None => site.callees.add(self.library.builtin(callee).map(Callee::Builtin)),
        }
    }

    /// Adds a callee, and starts its own profile, which inlining will need. A site that has too many
    /// callees inlines none of them, so it leaves further ones cold.
    fn note_function(
        &mut self,
        proto: Proto,
        kind: impl Fn(FunctionId) -> Callee,
        site: &mut Seen,
    ) {
        if !site.callees.has_others() {
            site.callees.add(self.functions.warm(proto).map(|it| kind(it.id())));
        }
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

fn operands<const N: usize>(frame: Frame, site: &mut Seen, all: [Operand; N]) -> [Value; N] {
    let values = all.map(|operand| operand.read(frame));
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

/// A table takes a whole float for the integer that it equals.
fn as_key(key: Value, site: &mut Seen) -> Value {
    if key.tag() != tag::FLOAT {
        return key;
    }
    let float = f64::from_bits(key.bits());
    if float.fract() == 0.0 && float.abs() < -(i64::MIN as f64) {
        return Value::integer(float as i64);
    }
    site.cases |= Cases::FRACTIONAL_KEY;
    key
}

/// How the instruction counts as a branch; see [`Site`](crate::profile::Site).
fn is_taken(frame: Frame, op: Op) -> Option<bool> {
    match op {
        Op::Arithmetic { written, .. } => Some(
            [written.left, written.right].iter().all(|&it| it.read(frame).tag() == tag::INTEGER),
        ),
        Op::ForPrepare { base, .. } => {
            let [start, limit, step] = [0, 1, 2].map(|at| frame.register(base + at).as_integer());
            Some(limit?.checked_sub(start?)?.checked_div(step?)? >= LONG_LOOP)
        }
        Op::Get { object, key, .. } | Op::GetMethod { object, key, .. }
            if key.as_name().is_some() =>
        {
            Some(object.read(frame).as_table()?.position(key.read(frame)).is_none())
        }
        Op::Set { object, key, .. } => {
            let (table, key) = (object.read(frame).as_table()?, key.read(frame));
            let is_element =
                key.as_integer().is_some_and(|it| (1..=table.array_size().into()).contains(&it));
            Some(!is_element && table.position(key).is_none() && table.get(key).is_nil())
        }
        _ => None,
    }
}

fn note_index(table: Table, key: Value, site: &mut Seen) {
    let is_within = |size: u32| key.as_integer().is_some_and(|it| (1..=size.into()).contains(&it));
    if !is_within(table.array_limit()) {
        site.cases |= Cases::BEYOND_LIMIT;
        if !is_within(table.array_size()) {
            site.cases |= Cases::OUTSIDE_ARRAY;
        }
    }
}

/// A key that is set to nil keeps its node until a rehash or a collection, as a list's `next` does.
fn note_empty_node(table: Table, key: Value, site: &mut Seen) {
    if site.position != Flat::TOP && table.position(key).is_some() {
        note_position(table, key, &mut site.position);
    }
}

/// Notes where the table has the key's node, which must exist.
fn note_position(table: Table, key: Value, seen: &mut Flat<Position>) {
    match (table.position(key), seen.value()) {
        (Some(found), Some(known)) if found.node == known.node => {
            *seen =
                Flat::exactly(Position { log_size: found.log_size.min(known.log_size), ..found })
        }
        (found, _) => _ = seen.join(&found.map_or(Flat::TOP, Flat::exactly)),
    }
}

fn note_closure(frame: Frame, operand: Operand, site: &mut Seen) {
    if let (Operand::Upvalue(_), Some(closure)) = (operand, frame.slot(0).as_closure()) {
        let is_alone = closure.proto().hook().closures.get() <= 1;
        site.closure.join(&if is_alone { Flat::exactly(closure) } else { Flat::TOP });
    }
}

fn note_metatable(object: Value, metatable: Option<Table>, site: &mut Seen) {
    site.metatable.join(&metatable.map_or(Flat::TOP, Flat::exactly));
    if site.last_object.advance(object.bits() as usize) {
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
            Op::Call { .. } | Op::TailCall { .. } | Op::IterateCall { .. } => {
                (site.operands[0], site.calls_unknown) = (tag::functions(), true);
            }
            _ => {
                (site.operands, site.cases) = ([tag::numbers(); 4], Cases::INTEGERS | Cases::FLOATS)
            }
        });
    }
}
