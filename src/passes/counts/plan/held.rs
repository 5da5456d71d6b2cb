//! The references that a function holds at one point, and the code that releases them on unwinding.
//!
//! That code is a chain of steps, newest reference first. Chains share their tails, so where
//! lifetimes nest, each reference costs one step however many calls it is held across.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::ir::{SideTable, Value};

/// Releasing an old owner invalidates the cleanup steps and list entries of all newer ones. At most
/// this many are rebuilt for one release.
const MAX_REDONE: usize = 32;

/// The index of the first [`CleanupStep`] of a chain.
pub(in crate::passes::counts) type Cleanup = usize;

/// Releases a value, and goes on to an earlier step or else throws.
pub(in crate::passes::counts) type CleanupStep = (Value, Option<Cleanup>);

pub(super) struct Held {
    /// The place of each value in the order of definition, from 1. The scoped ones come first.
    ranks: SideTable<Value, u32>,
    first_unscoped: u32,
    owners: BTreeMap<u32, Value>,
    /// For some of the oldest owners, the chain that starts with each.
    chains: Vec<(u32, Cleanup)>,
    steps: Vec<CleanupStep>,
    known_steps: FxHashMap<CleanupStep, Cleanup>,
    /// The ranks of some of the oldest owners, which are in the pool of lists from `list_start` on.
    listed: Vec<u32>,
    list_start: usize,
}

impl Held {
    pub(super) fn new(in_order: &[Value], is_scoped: impl Fn(Value) -> bool) -> Self {
        let (scoped, others): (Vec<Value>, Vec<Value>) =
            in_order.iter().partition(|&&it| is_scoped(it));
        let (mut ranks, first_unscoped) = (SideTable::new(), scoped.len() as u32 + 1);
        scoped.into_iter().chain(others).zip(1..).for_each(|(value, rank)| ranks[value] = rank);
        let (owners, chains, steps, known_steps, listed) = Default::default();
        Self { ranks, first_unscoped, owners, chains, steps, known_steps, listed, list_start: 0 }
    }

    pub(super) fn clear_unscoped(&mut self) {
        self.owners.split_off(&self.first_unscoped);
        self.note_change(self.first_unscoped);
    }

    pub(super) fn insert(&mut self, owner: Value) {
        self.owners.insert(self.ranks[owner], owner);
        self.note_change(self.ranks[owner]);
    }

    /// Says whether it was held.
    pub(super) fn remove(&mut self, owner: Value) -> bool {
        let rank = self.ranks[owner];
        self.owners.remove(&rank).inspect(|_| self.note_change(rank)).is_some()
    }

    fn note_change(&mut self, rank: u32) {
        self.chains.truncate(self.chains.partition_point(|chain| chain.0 < rank));
        self.listed.truncate(self.listed.partition_point(|&listed| listed < rank));
    }

    /// Whether an owner lies under more than [`MAX_REDONE`] newer ones in the chains or lists.
    /// Releasing each such owner at once could take quadratic time.
    pub(super) fn is_buried(&self, owner: Value) -> bool {
        let rank = self.ranks[owner];
        let deep = |length: usize| length.checked_sub(MAX_REDONE);
        deep(self.chains.len()).is_some_and(|at| self.chains[at].0 > rank)
            || deep(self.listed.len()).is_some_and(|at| self.listed[at] > rank)
    }

    pub(super) fn contains(&self, owner: Value) -> bool {
        self.owners.contains_key(&self.ranks[owner])
    }

    pub(super) fn is_empty(&self) -> bool {
        self.owners.is_empty()
    }

    /// The scoped owners and then the others, each oldest first.
    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = Value> {
        self.owners.values().copied()
    }

    /// Oldest first.
    pub(super) fn unscoped(&self) -> impl DoubleEndedIterator<Item = Value> {
        self.owners.range(self.first_unscoped..).map(|entry| *entry.1)
    }

    /// Where the owners are in `pool`, to which they are added if they are not there yet.
    pub(super) fn list(&mut self, pool: &mut Vec<Value>) -> Range<usize> {
        let mut missing =
            self.owners.range(self.listed.last().map_or(0, |rank| rank + 1)..).peekable();
        let known = self.list_start..self.list_start + self.listed.len();
        if missing.peek().is_some() && known.end != pool.len() {
            self.list_start = pool.len();
            pool.extend_from_within(known);
        }
        for (&rank, &owner) in missing {
            self.listed.push(rank);
            pool.push(owner);
        }
        self.list_start..self.list_start + self.listed.len()
    }

    /// The chain that releases them all, unless there is none to release.
    pub(super) fn cleanup(&mut self) -> Option<Cleanup> {
        let covered = self.chains.last().map_or(0, |chain| chain.0);
        for (&rank, &owner) in self.owners.range(covered + 1..) {
            let step = (owner, self.chains.last().map(|chain| chain.1));
            let chain = *self.known_steps.entry(step).or_insert_with(|| {
                self.steps.push(step);
                self.steps.len() - 1
            });
            self.chains.push((rank, chain));
        }
        self.chains.last().map(|chain| chain.1)
    }

    pub(super) fn into_cleanups(self) -> Vec<CleanupStep> {
        self.steps
    }
}
