//! The versions of memory: one for each write, each merge of different ones, and each loop.

use std::ops::Range;

use super::lanes::{Lanes, class_read};
use super::search::Query;
use crate::analysis::Loops;
use crate::ir::{Block, Edge, Editor, HeapClass, Inst, Value};
use crate::passes::values::gvn::Key;
use crate::tables::{Frugal, lengthen, refill};

/// What began a version.
#[derive(Clone, Debug)]
pub(super) enum Cause {
    /// The function's entry, or a place past which nothing is followed.
    Unknown,
    Write(Inst),
    Merge(Block),
    /// A header, and the loop's run of [`Versions::writes`].
    Loop(Block, Range<u32>),
}

#[derive(Debug)]
struct Version {
    cause: Cause,
    lanes: u64,
    /// Where the versions that it follows, one for each of its lanes, start in `earlier`.
    earlier: u32,
}

/// A version's number is above those of all the versions that lead to it.
#[derive(Debug, Default)]
pub(super) struct Versions {
    lanes: Lanes,
    versions: Vec<Version>,
    earlier: Vec<u32>,
    /// By lane, at the point that the walk has come to.
    current: Vec<u32>,
    /// Where `current` is in `saved`, unless it has changed since.
    current_at: Option<usize>,
    saved: Vec<u32>,
    /// By block: where the versions at its end start in `saved`.
    at_end: Vec<u32>,
    /// The writes in loops with their lanes, so that each loop has a run of them.
    pub(super) writes: Vec<(Inst, u64)>,
    /// By block in a loop: its run of `writes`.
    runs: Vec<[u32; 2]>,
    /// By loop.
    written: Vec<u64>,
    /// By value: the number of versions when that object was allocated, or zero.
    births: Vec<u32>,
}

impl Versions {
    pub(super) fn prepare(&mut self, editor: &Editor<'_>, loops: &Loops<Block>) {
        let module = editor.module();
        self.lanes.clear();
        self.writes.clear();
        refill(&mut self.runs, editor.block_bound(), [0; 2]);
        for &block in loops.nested_order() {
            let (start, is_in_loop) = (self.writes.len() as u32, loops.innermost(block).is_some());
            for inst in editor.insts(block) {
                let effects = editor.effects(inst, module);
                let stored = effects.writes().first().filter(|_| !editor.op(inst).is_call());
                if let Some(class) = class_read(module, &effects).or(stored.copied()) {
                    self.lanes.assign(module, class);
                }
                if is_in_loop && !effects.writes().is_empty() {
                    self.writes.add((inst, 0));
                }
            }
            self.runs[block.index()] = [start, self.writes.len() as u32];
        }
        refill(&mut self.written, loops.len(), 0);
        for (inst, lanes) in &mut self.writes {
            *lanes = self.lanes.changed_by(module, editor.effects(*inst, module).writes());
            if let Some(within) = editor.block_of(*inst).and_then(|block| loops.innermost(block)) {
                self.written[within.index()] |= *lanes;
            }
        }
        for inner in loops.iter().rev() {
            if let Some(outer) = loops.parent(inner) {
                self.written[outer.index()] |= self.written[inner.index()];
            }
        }
        self.versions.clear();
        self.versions.add(Version { cause: Cause::Unknown, lanes: 0, earlier: 0 });
        self.earlier.clear();
        refill(&mut self.current, self.lanes.count(), 0);
        self.current_at = None;
        self.saved.clear();
        refill(&mut self.at_end, editor.block_bound(), 0);
        self.births.clear();
    }

    fn begin(&mut self, cause: Cause, lanes: u64) {
        if lanes == 0 {
            return;
        }
        let (number, is_followed) =
            (self.versions.len() as u32, matches!(cause, Cause::Write(_) | Cause::Loop(..)));
        self.versions.add(Version { cause, lanes, earlier: self.earlier.len() as u32 });
        self.current_at = None;
        let mut left = lanes;
        while let Some(current) = self.current.get_mut(left.trailing_zeros() as usize) {
            if is_followed {
                self.earlier.add(*current);
            }
            *current = number;
            left &= left - 1;
        }
    }

    pub(super) fn enter(
        &mut self,
        editor: &Editor<'_>,
        loops: &Loops<Block>,
        block: Block,
        ways_in: &[Edge],
    ) {
        let start_of = |edge| self.at_end[editor.source(edge).index()] as usize;
        let (count, mut differing) = (self.current.len(), 0);
        if let Some((&first, others)) = ways_in.split_first() {
            let start = start_of(first);
            if self.current_at.replace(start) != Some(start) {
                self.current.copy_from_slice(&self.saved[start..][..count]);
            }
            for other in others.iter().map(|&edge| start_of(edge)).filter(|&other| other != start) {
                for (lane, current) in self.current.iter().enumerate() {
                    differing |= u64::from(*current != self.saved[other + lane]) << lane;
                }
            }
        }
        match loops.headed_by(block) {
            None => self.begin(Cause::Merge(block), differing),
            // A side entry may bring any write with it.
            Some(own) if loops.is_irreducible(own) => self.begin(Cause::Unknown, u64::MAX),
            Some(own) => {
                let last = loops.nodes(own).last().unwrap_or(&block);
                let run = self.runs[block.index()][0]..self.runs[last.index()][1];
                self.begin(Cause::Unknown, differing);
                self.begin(Cause::Loop(block, run), self.written[own.index()]);
            }
        }
    }

    pub(super) fn leave(&mut self, block: Block) {
        let start = *self.current_at.get_or_insert_with(|| {
            self.saved.make_room(self.current.len());
            self.saved.extend_from_slice(&self.current);
            self.saved.len() - self.current.len()
        });
        self.at_end[block.index()] = start as u32;
    }

    pub(super) fn write(&mut self, editor: &Editor<'_>, inst: Inst) {
        let writes = editor.effects(inst, editor.module()).writes();
        let cause = if writes == [HeapClass::ALL] && editor.op(inst).is_call() {
            Cause::Unknown
        } else {
            Cause::Write(inst)
        };
        self.begin(cause, self.lanes.changed_by(editor.module(), writes));
    }

    pub(super) fn allocate(&mut self, object: Value) {
        lengthen(&mut self.births, object.index() + 1, 0);
        self.births[object.index()] = self.versions.len() as u32;
    }

    /// Whether an object was allocated during this version, or after it.
    pub(super) fn is_older_than(&self, version: u32, object: Value) -> bool {
        self.births.get(object.index()).is_some_and(|&birth| version < birth)
    }

    /// A read of a class at the point that the walk has come to. `None` if the function did not
    /// touch the class until the host's hook made it do so.
    pub(super) fn query(&self, key: Key, class: HeapClass) -> Option<Query> {
        let lane = self.lanes.lane(class);
        let version = *self.current.get(lane)?;
        Some(Query { key: Key { version, ..key }, class, lane, param_type: None })
    }

    pub(super) fn cause(&self, version: u32) -> Cause {
        self.versions[version as usize].cause.clone()
    }

    /// The version of a lane before a write or a loop.
    pub(super) fn before(&self, version: u32, lane: usize) -> u32 {
        let version = &self.versions[version as usize];
        let rank = (version.lanes & ((1 << lane) - 1)).count_ones();
        self.earlier[(version.earlier + rank) as usize]
    }

    pub(super) fn at_end(&self, block: Block, lane: usize) -> u32 {
        self.saved[self.at_end[block.index()] as usize + lane]
    }
}
