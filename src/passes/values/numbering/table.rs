//! The computations met so far, and the tree of scopes that says where each is available.
//!
//! A computation is filed under its newest argument. Most values have few uses, soon after their
//! definition, so a lookup stays in the cache however large the function is. Only the computations
//! past the first few of a value are hashed.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::ir::{Block, Function, Inst, Op, SideTable, Store, Value, entity};
use crate::tables::wipe;

/// How many computations are filed under one value.
const MAX_FILED: u8 = 4;
/// How many hashed occurrences of one computation a lookup tries, latest first.
const LONGEST_SEARCH: usize = 8;

entity! {
    /// A state of mutable memory, as the model of the heap tells them apart.
    pub(in crate::passes) struct Version "version"
}

entity!(struct EntryId "entry");

/// A computation. Equal keys give equal results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::passes) struct Key {
    pub(in crate::passes) args: [Option<Value>; 4],
    pub(in crate::passes) op: Op,
    /// The state of the memory that it reads, if it reads any.
    pub(in crate::passes) version: Option<Version>,
}

impl Key {
    /// `None` if there are too many arguments.
    #[inline]
    pub(in crate::passes) fn new(op: Op, args: impl Iterator<Item = Value>) -> Option<Self> {
        let mut key = Self { op, args: [None; 4], version: None };
        for (position, arg) in args.enumerate() {
            *key.args.get_mut(position)? = Some(arg);
        }
        Some(key)
    }

    /// The same computation, with the older argument first if the operation allows that.
    #[inline]
    pub(super) fn ordered(mut self, function: &Function) -> Self {
        let [Some(first), Some(second), ..] = self.args else { return self };
        if first > second {
            match &mut self.op {
                Op::Binary(operator) | Op::Checked(operator) | Op::CheckedUnsigned(operator)
                    if operator.commutes(function.repr(first)) => {}
                Op::Compare(cond) => *cond = cond.swapped(),
                _ => return self,
            }
            self.args.swap(0, 1);
        }
        self
    }

    #[inline]
    fn newest_arg(&self) -> Option<Value> {
        self.args.into_iter().max().flatten()
    }

    fn digest(&self) -> u32 {
        FxBuildHasher.hash_one(self) as u32
    }
}

/// Where a computation's results are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::passes) enum Known {
    Value(Value),
    /// For an instruction that has no result, or several.
    ResultsOf(Inst),
}

#[derive(Debug)]
struct Entry {
    key: Key,
    known: Known,
    block: Block,
    older: Option<EntryId>,
}

/// The tree of scopes is the dominator tree of the edges that the walk has not folded away.
#[derive(Debug, Default)]
pub(in crate::passes) struct Table {
    /// The latest entry that is filed under each value, and how many are.
    filed: SideTable<Value, (Option<EntryId>, u8)>,
    /// The latest of the other entries with each digest.
    hashed: FxHashMap<u32, Option<EntryId>>,
    entries: Store<EntryId, Entry>,
    scopes: SideTable<Block, Scope>,
    /// How many scopes have been opened.
    clock: u32,
}

/// When a block's scope opened and closed. It holds the scopes that opened in between.
#[derive(Clone, Copy, Debug)]
struct Scope {
    opened: u32,
    closed: u32,
}

/// The time of what has not happened yet, which is later than any other.
const NOT_YET: u32 = u32::MAX;

impl Default for Scope {
    fn default() -> Self {
        Self { opened: NOT_YET, closed: NOT_YET }
    }
}

impl Table {
    pub(super) fn clear(&mut self, function: &Function) {
        wipe(&mut self.hashed);
        self.filed.reset(function.value_bound());
        self.entries.clear();
        self.scopes.reset(function.block_bound());
        self.clock = 0;
    }

    pub(super) fn open(&mut self, block: Block) {
        self.scopes[block].opened = self.clock;
        self.clock += 1;
    }

    pub(super) fn close(&mut self, block: Block) {
        self.scopes[block].closed = self.clock;
    }

    /// When the walk came to a block, if it has.
    #[inline]
    pub(in crate::passes) fn opened(&self, block: Block) -> Option<u32> {
        Some(self.scopes[block].opened).filter(|&time| time != NOT_YET)
    }

    /// Whether the walk came to this block last.
    pub(in crate::passes) fn is_innermost(&self, block: Block) -> bool {
        self.opened(block) == self.clock.checked_sub(1)
    }

    #[inline]
    pub(in crate::passes) fn dominates(&self, dominator: Block, block: Block) -> bool {
        let Scope { opened, closed } = self.scopes[dominator];
        (opened..closed).contains(&self.scopes[block].opened)
    }

    /// The results of an equal computation that is available in `block`, as far as the walk has
    /// seen that block.
    #[inline]
    pub(in crate::passes) fn get(&self, key: &Key, block: Block) -> Option<Known> {
        let search = |mut next: Option<EntryId>| {
            for _ in 0..LONGEST_SEARCH {
                let entry = &self.entries[next?];
                if entry.key == *key && self.dominates(entry.block, block) {
                    return Some(entry.known);
                }
                next = entry.older;
            }
            None
        };
        match key.newest_arg().map(|value| self.filed[value]) {
            Some((latest, count)) if count < MAX_FILED => search(latest),
            filed => {
                let hashed = self.hashed.get(&key.digest()).and_then(|&latest| search(latest));
                hashed.or_else(|| search(filed?.0))
            }
        }
    }

    #[inline]
    pub(in crate::passes) fn insert(&mut self, key: Key, block: Block, known: Known) {
        let latest = match key.newest_arg().map(|value| &mut self.filed[value]) {
            Some((latest, count)) if *count < MAX_FILED => {
                *count += 1;
                latest
            }
            _ => self.hashed.entry(key.digest()).or_default(),
        };
        *latest = Some(self.entries.add(Entry { key, known, block, older: *latest }));
    }
}
