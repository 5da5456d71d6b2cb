//! What the front end tells the lowering about a unit's accesses to tables, which the IR does not say.

use rustc_hash::FxHashMap;
use unheap::ir::{Field, Function, Inst, Origin};

use crate::vm::{Absence, Position};

/// The default promises nothing.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Access {
    /// Where the profile has always found the key. It widens if code exits for finding it elsewhere.
    pub(crate) position: Option<Position>,
    /// How the table has always lacked the key, and widens likewise.
    pub(crate) absence: Option<Absence>,
    /// The profile has always found the element below `alimit`, and widens likewise.
    pub(crate) is_within_limit: bool,
    /// A guard has shown that the table has the key, so a store adds none.
    pub(crate) is_replacement: bool,
    /// The table often has no place for the key, so finding that, or adding it, should be no rare call.
    pub(crate) misses_often: bool,
    /// The store has never had an object as its value.
    pub(crate) stores_plain_values: bool,
    /// `#` has met a table with a hash part, for which it has no fast path.
    pub(crate) has_hash_part: bool,
}

/// By the bytecode that they come from, and their field, of which a host operation has none.
#[derive(Default)]
pub(crate) struct Accesses(FxHashMap<(Origin, Option<Field>), Access>);

impl Accesses {
    pub(crate) fn add(&mut self, origin: Origin, field: Option<Field>, access: Access) {
        let known = self.0.entry((origin, field)).or_insert(access);
        if *known != access {
            *known = Access::default();
        }
    }

    /// Adds to what is known of a load, once no other of its bytecode will follow.
    pub(crate) fn set_absence(&mut self, origin: Origin, field: Field, absence: Option<Absence>) {
        self.0.entry((origin, Some(field))).or_default().absence = absence;
    }

    pub(crate) fn of(&self, function: &Function, inst: Inst) -> Access {
        let key = function.origin(inst).map(|origin| (origin, function.op(inst).field()));
        key.and_then(|key| self.0.get(&key)).copied().unwrap_or_default()
    }
}
