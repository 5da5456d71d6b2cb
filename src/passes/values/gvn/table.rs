//! The computations met so far, and the tree of scopes that says where each is available.
//!
//! A computation is filed under its newest argument. Most values have few uses, soon after their
//! definition, so a lookup stays in the cache however large the function is. Only the computations
//! past the first few of a value are hashed.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::ir::{Block, Function, Inst, Op, Value};
use crate::tables::{ABSENT, Frugal, refill, wipe};

/// How many computations are filed under one value.
const MOST_FILED: u8 = 4;
/// How many hashed occurrences of one computation a lookup tries, latest first.
const LONGEST_SEARCH: usize = 8;

/// A computation. Equal keys give equal results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::passes) struct Key {
    pub(in crate::passes) args: [Option<Value>; 4],
    pub(in crate::passes) op: Op,
    /// The state of the memory that it reads; zero if it reads none.
    pub(in crate::passes) version: u32,
}

impl Key {
    /// `None` if there are too many arguments.
    #[inline]
    pub(in crate::passes) fn new(op: Op, args: impl Iterator<Item = Value>) -> Option<Self> {
        let mut key = Self { op, args: [None; 4], version: 0 };
        for (position, arg) in args.enumerate() {
            *key.args.get_mut(position)? = Some(arg);
        }
        Some(key)
    }

    #[inline]
    fn newest_arg(&self) -> Option<usize> {
        self.args.into_iter().max().flatten().map(Value::index)
    }

    fn digest(&self) -> u32 {
        FxBuildHasher.hash_one(self) as u32
    }
}

/// Where a computation's results are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::passes) enum Known {
    Value(Value),
    /// For one with no result, or several.
    ResultsOf(Inst),
}

#[derive(Debug)]
struct Entry {
    key: Key,
    known: Known,
    block: Block,
    older: u32,
}

/// The tree of scopes is the dominator tree of the edges that the walk has not folded away.
#[derive(Debug, Default)]
pub(in crate::passes) struct Table {
    /// By value: the latest entry filed under it, and how many are.
    filed: Vec<(u32, u8)>,
    /// By digest: the latest of the other entries.
    hashed: FxHashMap<u32, u32>,
    entries: Vec<Entry>,
    /// By block: when its scope opened and when it closed, each [`ABSENT`] until then.
    scopes: Vec<[u32; 2]>,
    clock: u32,
}

impl Table {
    pub(super) fn clear(&mut self, function: &Function) {
        wipe(&mut self.hashed);
        refill(&mut self.filed, function.value_bound(), (ABSENT, 0));
        self.entries.clear();
        refill(&mut self.scopes, function.block_bound(), [ABSENT; 2]);
        self.clock = 0;
    }

    pub(super) fn open(&mut self, block: Block) {
        self.scopes[block.index()][0] = self.clock;
        self.clock += 1;
    }

    pub(super) fn close(&mut self, block: Block) {
        self.scopes[block.index()][1] = self.clock;
    }

    /// When the walk came to a block, if it has.
    #[inline]
    pub(in crate::passes) fn opened(&self, block: Block) -> Option<u32> {
        Some(self.scopes[block.index()][0]).filter(|&time| time != ABSENT)
    }

    /// Whether the walk came to this block last.
    pub(in crate::passes) fn is_innermost(&self, block: Block) -> bool {
        self.opened(block) == self.clock.checked_sub(1)
    }

    #[inline]
    pub(in crate::passes) fn dominates(&self, dominator: Block, block: Block) -> bool {
        let [start, end] = self.scopes[dominator.index()];
        (start..end).contains(&self.scopes[block.index()][0])
    }

    /// The results of a computation that dominates what the walk has seen of `block`.
    #[inline]
    pub(in crate::passes) fn get(&self, key: &Key, block: Block) -> Option<Known> {
        let search = |latest: u32| {
            let older = |entry: &&Entry| self.entries.get(entry.older as usize);
            let chain = std::iter::successors(self.entries.get(latest as usize), older);
            let is_match = |entry: &&Entry| entry.key == *key && self.dominates(entry.block, block);
            chain.take(LONGEST_SEARCH).find(is_match).map(|entry| entry.known)
        };
        let filed = key.newest_arg().and_then(|value| self.filed.get(value));
        match filed {
            Some(&(latest, count)) if count < MOST_FILED => search(latest),
            _ => {
                let hashed = self.hashed.get(&key.digest()).and_then(|&latest| search(latest));
                hashed.or_else(|| search(filed?.0))
            }
        }
    }

    #[inline]
    pub(in crate::passes) fn insert(&mut self, key: Key, block: Block, known: Known) {
        let latest = match key.newest_arg().and_then(|value| self.filed.get_mut(value)) {
            Some((latest, count)) if *count < MOST_FILED => {
                *count += 1;
                latest
            }
            _ => self.hashed.entry(key.digest()).or_insert(ABSENT),
        };
        let older = std::mem::replace(latest, self.entries.len() as u32);

        self.entries.add(Entry { key, known, block, older });
    }
}
