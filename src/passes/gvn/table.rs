//! The computations met so far, and the tree of scopes that says where each is available.

use rustc_hash::FxHashMap;

use crate::dataflow::{ABSENT, refill};
use crate::ir::{Block, Inst, Op, Value};

/// How many occurrences of one computation a lookup tries, latest first.
const LONGEST_SEARCH: usize = 8;

/// A computation. Equal keys give equal results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::passes) struct Key {
    pub(in crate::passes) op: Op,
    pub(in crate::passes) args: [Option<Value>; 4],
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
    known: Known,
    block: Block,
    older: u32,
}

/// The tree of scopes is the dominator tree of the edges that the walk has not folded away.
#[derive(Debug, Default)]
pub(in crate::passes) struct Table {
    latest: FxHashMap<Key, u32>,
    entries: Vec<Entry>,
    /// By block: when its scope opened and when it closed, each [`ABSENT`] until then.
    scopes: Vec<[u32; 2]>,
    clock: u32,
}

impl Table {
    pub(super) fn clear(&mut self, blocks: usize, insts: usize) {
        // Clearing costs the capacity, which a small function should not pay for a large one.
        if self.latest.capacity() > 64 * insts.max(256) {
            self.latest = FxHashMap::default();
        }
        self.latest.clear();
        self.entries.clear();
        refill(&mut self.scopes, blocks, [ABSENT; 2]);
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
        let latest = self.entries.get(*self.latest.get(key)? as usize);
        let chain = std::iter::successors(latest, |entry| self.entries.get(entry.older as usize));
        let mut recent = chain.take(LONGEST_SEARCH);
        recent.find(|entry| self.dominates(entry.block, block)).map(|entry| entry.known)
    }

    #[inline]
    pub(in crate::passes) fn insert(&mut self, key: Key, block: Block, known: Known) {
        let older = self.latest.insert(key, self.entries.len() as u32).unwrap_or(ABSENT);
        self.entries.push(Entry { known, block, older });
    }
}
