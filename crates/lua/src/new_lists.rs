//! Follows the latest tables that profiled code has made, and tells their constructors how long they get.
//!
//! A virtual table has a fixed number of elements, so the front end reserves room for a list that will
//! grow. That pays only for a short list that nothing but indexing, appending and iteration ever uses.

use crate::bytecode::{Op, Pc};
use crate::function::Functions;
use crate::language::Function;
use crate::library::{Builtin, Library};
use crate::profile::{Cases, SMALL_KEY_LIMIT, Seen};
use crate::source::FunctionId;
use crate::vm::{Frame, Table, Value};

/// The `greatest_key` of a site whose tables are not short lists, or cannot stay virtual.
const IRREGULAR: u8 = u8::MAX;

#[derive(Default)]
pub(crate) struct NewLists {
    /// The address of each table, and its constructor. One may have been freed, which only skews the profile.
    recent: [Option<(usize, FunctionId, Pc)>; 8],
    next: usize,
}

/// The key of a store, if it is a small positive integer and leaves no hole.
pub(crate) fn list_key(table: Table, key: Value, value: Value) -> u8 {
    let leaves_no_hole = |&key: &i64| key == 1 || !table.get(Value::integer(key - 1)).is_nil();
    let small = key.as_integer().filter(|key| (1..=SMALL_KEY_LIMIT.into()).contains(key));
    small.filter(|key| !value.is_nil() && leaves_no_hole(key)).map_or(IRREGULAR, |key| key as u8)
}

impl NewLists {
    /// The running frame is about to execute the instruction at `pc`.
    pub(crate) fn follow(
        &mut self,
        frame: Frame,
        library: &Library,
        functions: &Functions,
        function: &Function,
        pc: Pc,
    ) {
        self.note_new_table(frame, function, pc);
        let widen = |list: Value, change: &dyn Fn(Table, FunctionId, &mut Seen)| {
            let Some(table) = list.as_table() else { return };
            let made = self.recent.iter().flatten().find(|it| it.0 == table.address());
            if let Some((home, pc)) = made.and_then(|it| Some((functions.get(it.1)?, it.2))) {
                home.widen(pc, |site| change(table, home.id(), site));
            }
        };
        let note_key = |list, key: &dyn Fn(Table) -> u8| {
            widen(list, &|table, _, site| site.greatest_key = site.greatest_key.max(key(table)));
        };
        let give_up = |list| note_key(list, &|_| IRREGULAR);
        match function.code()[pc].op {
            Op::Set { object, key, value } => {
                let (key, value) = (key.read(frame), value.read(frame));
                note_key(object.read(frame), &|table| list_key(table, key, value));
                [key, value].into_iter().for_each(give_up);
            }
            Op::Get { object, key, .. } => {
                let is_absent = |table: Table| table.get(key.read(frame)).is_nil();
                note_key(object.read(frame), &|table| if is_absent(table) { IRREGULAR } else { 0 });
            }
            Op::SetUpvalue { source, .. } => give_up(frame.register(source)),
            Op::Return { first, count: Some(count) } => {
                for register in first..first + count {
                    widen(frame.register(register), &|_, home, site| {
                        if home == function.id() {
                            site.cases |= Cases::RETURNS_TABLE;
                        }
                    });
                }
            }
            Op::Call { function: first, arguments: Some(count), .. }
            | Op::TailCall { function: first, arguments: Some(count) } => {
                let (callee, argument) = (frame.register(first), |at| frame.register(first + at));
                match (library.builtin(callee), count) {
                    (Some(Builtin::Insert), 2) => {
                        note_key(argument(1), &|it| list_key(it, it.next_key(), argument(2)));
                        give_up(argument(2));
                    }
                    (
                        Some(Builtin::Ipairs | Builtin::Pairs | Builtin::Type | Builtin::Assert),
                        _,
                    ) => {}
                    _ if callee.as_proto().is_some() => {}
                    _ => (1..=count).map(argument).for_each(give_up),
                }
            }
            _ => {}
        }
    }

    /// A constructor takes two words, and its table is in its register by the instruction after them.
    fn note_new_table(&mut self, frame: Frame, function: &Function, pc: Pc) {
        let Some(made_at) = pc.checked_sub(2) else { return };
        let Op::NewTable { target, hash_size, .. } = function.code()[made_at].op else { return };
        let address = frame.register(target).bits() as usize;
        self.recent.iter_mut().for_each(|entry| _ = entry.take_if(|it| it.0 == address));
        if hash_size == 0 && function.record(made_at).greatest_key != IRREGULAR {
            self.next = (self.next + 1) % self.recent.len();
            self.recent[self.next] = Some((address, function.id(), made_at));
        }
    }
}
