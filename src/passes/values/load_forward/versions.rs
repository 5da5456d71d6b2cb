//! The versions of memory: one for each write, each merge of different ones, and each loop.

use std::ops::Range;

use super::lanes::Lanes;
use super::query::Query;
use crate::analysis::{Loop, Loops};
use crate::ir::{Block, Edge, Editor, HeapClass, Inst, SideTable, Store, Value};
use crate::passes::values::numbering::{Key, Version};
use crate::tables::{Frugal, refill};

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
struct VersionData {
    cause: Cause,
    lanes: u64,
    /// Where its entries start in `Versions::earlier`. They give the version that each of its lanes
    /// had before.
    earlier: u32,
}

/// A version's number is above those of all the versions that lead to it.
#[derive(Debug, Default)]
pub(super) struct Versions {
    pub(super) lanes: Lanes,
    versions: Store<Version, VersionData>,
    earlier: Vec<Version>,
    /// The version of each lane, at the point that the walk has come to.
    current: Vec<Version>,
    /// Where `current` is in `saved`, unless it has changed since.
    current_at: Option<usize>,
    saved: Vec<Version>,
    /// Where the versions at the end of each block start in `saved`.
    at_end: SideTable<Block, u32>,
    /// The writes in loops with their lanes, so that each loop has a run of them.
    pub(super) writes: Vec<(Inst, u64)>,
    /// Each block's run of `writes`.
    runs: SideTable<Block, [u32; 2]>,
    /// The lanes that each loop may change.
    written: SideTable<Loop, u64>,
    /// The first version that began after each object was allocated.
    births: SideTable<Value, Option<Version>>,
}

impl Versions {
    pub(super) fn prepare(&mut self, editor: &Editor<'_>, loops: &Loops<Block>) {
        let module = editor.module();
        self.lanes.clear();
        self.writes.clear();
        self.runs.reset(editor.block_bound());
        for &block in loops.nested_order() {
            let (start, is_in_loop) = (self.writes.len() as u32, loops.innermost(block).is_some());
            for inst in editor.insts(block).filter(|&inst| !editor.op(inst).is_pure()) {
                let effects = editor.effects(inst, module);
                let stored = effects.writes().first().filter(|_| !editor.op(inst).is_call());
                if let Some(class) =
                    self.lanes.class_read(module, editor.op(inst), &effects).or(stored.copied())
                {
                    self.lanes.assign(module, class);
                }
                if is_in_loop && !effects.writes().is_empty() {
                    self.writes.add((inst, 0));
                }
            }
            self.runs[block] = [start, self.writes.len() as u32];
        }
        self.written.reset(loops.len());
        for (inst, lanes) in &mut self.writes {
            *lanes = self.lanes.changed_by(
                module,
                editor.op(*inst),
                editor.effects(*inst, module).writes(),
            );
            if let Some(within) = editor.block_of(*inst).and_then(|block| loops.innermost(block)) {
                self.written[within] |= *lanes;
            }
        }
        for inner in loops.iter().rev() {
            if let Some(outer) = loops.parent(inner) {
                let lanes = self.written[inner];
                self.written[outer] |= lanes;
            }
        }
        self.versions.clear();
        let first = self.versions.add(VersionData { cause: Cause::Unknown, lanes: 0, earlier: 0 });
        self.earlier.clear();
        refill(&mut self.current, self.lanes.count(), first);
        self.current_at = None;
        self.saved.clear();
        self.at_end.reset(editor.block_bound());
        self.births.clear();
    }

    fn begin(&mut self, cause: Cause, lanes: u64) {
        if lanes == 0 {
            return;
        }
        let is_followed = matches!(cause, Cause::Write(_) | Cause::Loop(..));
        let number =
            self.versions.add(VersionData { cause, lanes, earlier: self.earlier.len() as u32 });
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
        let start_of = |edge| self.at_end[editor.source(edge)] as usize;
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
                let run = self.runs[block][0]..self.runs[*last][1];
                self.begin(Cause::Unknown, differing);
                self.begin(Cause::Loop(block, run), self.written[own]);
            }
        }
    }

    pub(super) fn leave(&mut self, block: Block) {
        let start = *self.current_at.get_or_insert_with(|| {
            self.saved.make_room(self.current.len());
            self.saved.extend_from_slice(&self.current);
            self.saved.len() - self.current.len()
        });
        self.at_end[block] = start as u32;
    }

    pub(super) fn write(&mut self, editor: &Editor<'_>, inst: Inst) {
        let writes = editor.effects(inst, editor.module()).writes();
        let cause = if writes == [HeapClass::ALL] && editor.op(inst).is_call() {
            Cause::Unknown
        } else {
            Cause::Write(inst)
        };
        let lanes = self.lanes.changed_by(editor.module(), editor.op(inst), writes);
        self.begin(cause, lanes);
    }

    pub(super) fn allocate(&mut self, object: Value) {
        self.births[object] = Some(self.versions.next_key());
    }

    /// Whether a version began before an object was allocated, so that it holds no write to the object.
    pub(super) fn is_older_than(&self, version: Version, object: Value) -> bool {
        self.births[object].is_some_and(|birth| version < birth)
    }

    /// A read of a class at the point that the walk has come to. `None` if the function did not
    /// touch the class until the host's hook made it do so.
    pub(super) fn query(&self, key: Key, class: HeapClass) -> Option<Query> {
        let lane = self.lanes.lane(class);
        let version = *self.current.get(lane)?;
        Some(Query { read: key, version, class, lane, param_type: None })
    }

    pub(super) fn cause(&self, version: Version) -> Cause {
        self.versions[version].cause.clone()
    }

    /// The version of a lane before a write or a loop.
    pub(super) fn before(&self, version: Version, lane: usize) -> Version {
        let version = &self.versions[version];
        let rank = (version.lanes & ((1 << lane) - 1)).count_ones();
        self.earlier[(version.earlier + rank) as usize]
    }

    pub(super) fn at_end(&self, block: Block, lane: usize) -> Version {
        self.saved[self.at_end[block] as usize + lane]
    }
}
