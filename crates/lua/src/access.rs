//! What the front end tells the lowering about a unit's accesses to tables, which the IR does not say.

use rustc_hash::FxHashMap;
use unheap::ir::{Field, Function, Inst, Origin};

use crate::vm::{Absence, Position};

/// What is known of one access. The default is that nothing is.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Access {
    /// The node in which the profile has always found the key. Code may exit if it is elsewhere.
    pub(crate) position: Option<Position>,
    /// The collision chain in which the profile has always missed the key. Code may exit if that differs.
    pub(crate) absence: Option<Absence>,
    /// The profile has always found the element below `alimit`. Code may exit if it is not.
    pub(crate) is_within_limit: bool,
    /// A guard has shown that the table has the key, so a store adds none.
    pub(crate) is_replacement: bool,
    /// The table often lacks the key, so that case must not be compiled as a rare one.
    pub(crate) misses_often: bool,
    /// The store has never had an object as its value.
    pub(crate) stores_plain_values: bool,
    /// `#` has met a table with a hash part, for which it has no fast path.
    pub(crate) has_hash_part: bool,
}

/// A unit's accesses, by the bytecode that each comes from and its field. A host operation has no field.
#[derive(Default)]
pub(crate) struct Accesses(FxHashMap<(Origin, Option<Field>), Access>);

impl Accesses {
    pub(crate) fn add(&mut self, origin: Origin, field: Option<Field>, access: Access) {
        let known = self.0.entry((origin, field)).or_insert(access);
        if *known != access {
            *known = Access::default();
        }
    }

    /// Sets the [`absence`](Access::absence) of a load. Call it after the last `add` for the same bytecode.
    pub(crate) fn set_absence(&mut self, origin: Origin, field: Field, absence: Option<Absence>) {
        self.0.entry((origin, Some(field))).or_default().absence = absence;
    }

    pub(crate) fn of(&self, function: &Function, inst: Inst) -> Access {
        let key = function.origin(inst).map(|origin| (origin, function.op(inst).field()));
        key.and_then(|key| self.0.get(&key)).copied().unwrap_or_default()
    }
}
