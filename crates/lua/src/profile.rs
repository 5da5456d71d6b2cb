//! What the interpreter has seen at each instruction. A profile only ever widens.

use unheap::dataflow::Flat;
use unheap::ir::TagSet;
use unheap_jit::{Few, Record};

use crate::library::Builtin;
use crate::source::FunctionId;
use crate::vm::{Absence, Closure, Object, Position, Table, tag};

/// The longest chain of `__index` tables that is followed in line.
pub(crate) const CHAIN_LIMIT: usize = 5;
/// The most elements that are reserved for a table that is filled after its constructor.
pub(crate) const SMALL_KEY_LIMIT: u8 = 32;

/// The trips from which a numeric `for` counts as long.
pub(crate) const LONG_LOOP: i64 = 32;

/// Things that have happened at an instruction, as a set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cases(u32);

impl Cases {
    /// Something for which the front end has no fast path.
    pub(crate) const OTHER: Cases = Cases(1);

    // At one table of a lookup, or at the table of a store.
    pub(crate) const PRESENT: Cases = Cases(1 << 1);
    pub(crate) const NO_METATABLE: Cases = Cases(1 << 2);
    pub(crate) const NO_HANDLER: Cases = Cases(1 << 3);
    pub(crate) const HANDLER_TABLE: Cases = Cases(1 << 4);
    pub(crate) const HANDLER_FUNCTION: Cases = Cases(1 << 5);
    pub(crate) const ABSENT: Cases = Cases(0b1111 << 2);

    /// An integer key outside the array part, or a length that is not its size.
    pub(crate) const OUTSIDE_ARRAY: Cases = Cases(1 << 6);
    /// A store to a table whose metatable has `__newindex`.
    pub(crate) const GUARDED_TABLE: Cases = Cases(1 << 7);
    /// The one metatable so far serves several objects, so it is likely to last.
    pub(crate) const SHARED_METATABLE: Cases = Cases(1 << 8);

    // At an operator.
    pub(crate) const INTEGERS: Cases = Cases(1 << 9);
    /// Two numbers, at least one of them a float.
    pub(crate) const FLOATS: Cases = Cases(1 << 10);
    /// The left operand's metamethod was a Lua function. At a store, that is `__newindex`.
    pub(crate) const LEFT_HANDLER: Cases = Cases(1 << 11);
    /// A number on the left, and the metamethod of a table on the right.
    pub(crate) const RIGHT_HANDLER: Cases = Cases(1 << 12);

    // At a store.
    pub(crate) const STORES_NIL: Cases = Cases(1 << 13);
    pub(crate) const STORES_VALUE: Cases = Cases(1 << 14);
    pub(crate) const STORES_OBJECT: Cases = Cases(1 << 15);
    /// A string key, in a table with an array part.
    pub(crate) const HAS_ARRAY: Cases = Cases(1 << 16);

    /// At `#`: the border was not at the table's `alimit`.
    pub(crate) const BORDER_ELSEWHERE: Cases = Cases(1 << 17);

    /// An integer key past the table's `alimit`.
    pub(crate) const BEYOND_LIMIT: Cases = Cases(1 << 18);
    /// A lookup has started in more than one object.
    pub(crate) const SEVERAL_RECEIVERS: Cases = Cases(1 << 19);
    /// A store of the value that was there.
    pub(crate) const KEEPS_VALUE: Cases = Cases(1 << 20);

    /// A key that is a float, and equals no integer.
    pub(crate) const FRACTIONAL_KEY: Cases = Cases(1 << 21);
    /// At a constructor: its function has returned the table.
    pub(crate) const RETURNS_TABLE: Cases = Cases(1 << 22);

    /// At `#`: the table had a hash part.
    pub(crate) const HAS_HASH: Cases = Cases(1 << 23);

    /// At a call: a table that was to go as its parts could not.
    pub(crate) const WHOLE_ARGUMENTS: Cases = Cases(1 << 24);

    // At a call of `select`, `string.byte` or `string.sub`.
    pub(crate) const FROM_END: Cases = Cases(1 << 25);
    /// The range was one byte within the string, counted from its start.
    pub(crate) const ONE_BYTE: Cases = Cases(1 << 26);
    pub(crate) const OTHER_RANGE: Cases = Cases(1 << 27);

    /// Whether any of `cases` has happened.
    pub(crate) fn has(self, cases: Cases) -> bool {
        self.0 & cases.0 != 0
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Removes `case`. Returns `None` if the set lacked it, and otherwise whether the set is now empty.
    pub(crate) fn take(&mut self, case: Cases) -> Option<bool> {
        let had = self.has(case);
        self.0 &= !case.0;
        had.then_some(self.is_empty())
    }

    pub(crate) fn only(self, cases: Cases) -> Cases {
        Cases(self.0 & cases.0)
    }
}

impl std::ops::BitOr for Cases {
    type Output = Cases;
    fn bitor(self, other: Cases) -> Cases {
        Cases(self.0 | other.0)
    }
}

impl std::ops::BitOrAssign for Cases {
    fn bitor_assign(&mut self, other: Cases) {
        self.0 |= other.0;
    }
}

/// Numbers of values, as a set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts(u32);

impl Counts {
    /// All numbers from this one up share a bit, and no code is specialized for them.
    const LARGE: usize = 17;
    /// The most numbers that get a path each.
    const FEW: u32 = 4;

    pub(crate) fn has_large(self) -> bool {
        self.0 >> Self::LARGE != 0
    }

    pub(crate) fn single(self) -> Option<usize> {
        self.few().filter(|_| self.0.is_power_of_two())?.next()
    }

    /// All of them, if they are few and small.
    pub(crate) fn few(self) -> Option<impl DoubleEndedIterator<Item = usize>> {
        let all = (0..Self::LARGE).filter(move |count| self.0 >> count & 1 == 1);
        (!self.has_large() && self.0.count_ones() <= Self::FEW).then_some(all)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Callee {
    Lua(FunctionId),
    /// A table, and the Lua function that is its `__call`.
    Callable(FunctionId),
    /// `pcall` or `xpcall`, and the Lua function that it was given.
    Protected(Builtin, FunctionId),
    Builtin(Builtin),
}

/// What one instruction has seen, with what the kit has counted. An access to a table counts as a taken
/// branch when its key has no place there, arithmetic when it has two integers, and the start of a `for`
/// when that is long.
pub(crate) type Site = Record<Seen>;

/// What one instruction has seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Seen {
    /// In the order of the instruction's operands. A call has its callee, then the arguments of builtins.
    pub(crate) operands: [TagSet; 4],
    /// Of a load, or the first of a call.
    pub(crate) result: TagSet,
    pub(crate) cases: Cases,
    /// What a lookup found at each table along the `__index` chain. Other instructions note here
    /// whether the tables that they work on had metatables.
    pub(crate) chain: [Cases; CHAIN_LIMIT],
    /// The metatable that a lookup or an operator used, or that a call set, while it lives.
    pub(crate) metatable: Flat<Table>,
    /// The tables that were the `__index` of a lookup's first metatable, while they all live.
    pub(crate) classes: Few<Table>,
    /// The closure whose upvalue it read, while it lives.
    pub(crate) closure: Flat<Closure>,
    /// Where a string key was found, with the smallest hash part that had it there.
    pub(crate) position: Flat<Position>,
    /// The same for `__index` in the metatables.
    pub(crate) handler_position: Flat<Position>,
    /// How the first table of a lookup has lacked a string key.
    pub(crate) absence: Flat<Absence>,
    pub(crate) callees: Few<Callee>,
    /// The builtins among them, also those that came when there were too many.
    pub(crate) builtins: Few<Builtin, 2>,
    /// Whether a call has had a callee that is neither a Lua function nor a builtin.
    pub(crate) calls_unknown: bool,
    /// Whether a call has had any callee but the closure that made it.
    pub(crate) calls_others: bool,
    /// The greatest key of a store, while all have been small positive integers and none has made a
    /// hole; else `u8::MAX`. At a constructor, the same of the stores to its tables; see `new_lists.rs`.
    pub(crate) greatest_key: u8,
    /// How many values there were where the bytecode does not say, or `table.unpack` gave.
    pub(crate) open_counts: Counts,
    /// The last object whose metatable was noted.
    pub(crate) last_object: LastObject,
    /// The last table in which a lookup started.
    pub(crate) last_receiver: LastObject,
}

/// The address of an object that may have been freed. Any two compare as equal, so that noting another
/// object does not count as a widening of the site.
#[derive(Clone, Copy, Debug, Eq)]
pub(crate) struct LastObject(pub(crate) usize);

impl LastObject {
    /// Notes another object, and gives whether it differs from the last.
    pub(crate) fn advance(&mut self, address: usize) -> bool {
        let previous = std::mem::replace(&mut self.0, address);
        previous != 0 && previous != address
    }
}

impl PartialEq for LastObject {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Default for Seen {
    fn default() -> Self {
        Self {
            operands: [TagSet::EMPTY; 4],
            result: TagSet::EMPTY,
            cases: Cases(0),
            chain: [Cases(0); CHAIN_LIMIT],
            metatable: Flat::BOTTOM,
            classes: Few::default(),
            closure: Flat::BOTTOM,
            position: Flat::BOTTOM,
            handler_position: Flat::BOTTOM,
            absence: Flat::BOTTOM,
            callees: Few::default(),
            builtins: Few::default(),
            calls_unknown: false,
            calls_others: false,
            greatest_key: 0,
            open_counts: Counts::default(),
            last_object: LastObject(0),
            last_receiver: LastObject(0),
        }
    }
}

impl Seen {
    pub(crate) fn note_count(&mut self, count: usize) {
        self.open_counts.0 |= 1 << count.min(Counts::LARGE);
    }

    /// Whether every key has been a number that equals an integer.
    pub(crate) fn has_whole_keys(&self) -> bool {
        let seen = self.operands[1];
        !seen.is_empty() && seen.is_subset(tag::numbers()) && !self.cases.has(Cases::FRACTIONAL_KEY)
    }

    /// The one metatable that this site has seen, if several objects share it.
    pub(crate) fn stable_metatable(&self) -> Option<Table> {
        self.metatable.value().copied().filter(|_| self.cases.has(Cases::SHARED_METATABLE))
    }

    /// The objects that it names, and must [forget](Self::forget) when they are freed.
    pub(crate) fn named_objects(&self) -> [Option<Object>; 6] {
        let mut classes = self.classes.iter().map(|class| class.object());
        std::array::from_fn(|position| match position {
            0 => self.metatable.value().map(|table| table.object()),
            1 => self.closure.value().map(|closure| closure.object()),
            _ => classes.next(),
        })
    }

    pub(crate) fn forget(&mut self, address: usize) {
        match self.named_objects().map(|named| named.is_some_and(|it| it.address() == address)) {
            [_, true, ..] => self.closure = Flat::TOP,
            [is_metatable, _, classes @ ..] => {
                if is_metatable {
                    self.metatable = Flat::TOP;
                }
                if classes.contains(&true) {
                    self.classes = Few::default();
                    self.classes.add(None);
                }
            }
        }
    }
}
