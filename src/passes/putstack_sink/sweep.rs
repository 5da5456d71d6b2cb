//! Goes forward through the blocks, deciding where each store goes.
//!
//! Each cell has two SSA variables: its *contents*, and what *memory* holds of it. A store is
//! planned wherever a pending cell must be flushed, and made only if the two turn out to differ.

use super::Shape;
use super::accesses::{Access, Accesses, Operation};
use super::cells::{Cells, Group, members};
use super::flow::Flow;
use super::rewrite::{Cause, Plan, Store};
use crate::analysis::{Reaching, SsaRepair, Variable};
use crate::dataflow::Graph;
use crate::ir::{Block, Editor, Inst, NewInst, Op};
use crate::tables::{Frugal, refill};

/// What is known of a group before the sweep.
#[derive(Clone, Copy)]
pub(super) struct Facts<'a> {
    pub(super) shape: Shape<'a>,
    pub(super) group: Group<'a>,
    pub(super) accesses: &'a Accesses,
    pub(super) flow: &'a Flow,
}

/// The state of the cells at a point.
#[derive(Clone, Copy, Default)]
struct Deferral {
    /// The contents variable is valid.
    known: Cells,
    /// Known, and memory may be out of date.
    pending: Cells,
    /// The memory variable is valid.
    mirrored: Cells,
    /// The slot's contents may be a reference, and the slot in memory may hold one. Like the next,
    /// these are of whole slots.
    refers: Cells,
    memory_refers: Cells,
    /// The slot in memory may be other than dead.
    occupied: Cells,
}

impl Deferral {
    #[inline]
    fn forget(&mut self, cells: Cells) {
        self.known &= !cells;
        self.pending &= !cells;
        self.mirrored &= !cells;
    }

    /// Notes that the slots with these cells are stored.
    #[inline]
    fn store(&mut self, slots: Cells) {
        self.occupied |= slots;
        self.memory_refers = self.memory_refers & !slots | self.refers & slots;
    }

    /// Notes that these slots may be written by somebody else, and which of them with a reference.
    fn expose(&mut self, slots: Cells, may_refer: Cells) {
        self.occupied |= slots;
        self.refers |= slots & may_refer;
        self.memory_refers |= slots & may_refer;
    }

    /// The cells that an edge from here stores, and those that it loads, to match `start`.
    #[inline]
    fn to_match(self, start: &Start) -> (Cells, Cells) {
        (self.pending & start.live & !start.state.pending, start.state.known & !self.known)
    }
}

#[derive(Clone, Copy, Default)]
struct Start {
    live: Cells,
    state: Deferral,
}

#[derive(Default)]
pub(super) struct Scratch {
    /// By block.
    ends: Vec<Deferral>,
    joins: Vec<(Block, Start)>,
    /// By position: the contents and the memory.
    variables: Vec<(Variable, Variable)>,
}

struct Sweep<'a, 'b> {
    editor: &'a mut Editor<'b>,
    ssa: &'a mut SsaRepair,
    plan: &'a mut Plan,
    facts: Facts<'a>,
    variables: &'a [(Variable, Variable)],
    /// The cells left pending at a collection because their type has no reference.
    unscanned: Cells,
}

impl Scratch {
    pub(super) fn plan(
        &mut self,
        editor: &mut Editor<'_>,
        ssa: &mut SsaRepair,
        plan: &mut Plan,
        facts: Facts<'_>,
    ) {
        plan.group_count += 1;
        self.variables.clear();
        self.variables.extend(
            facts
                .group
                .cells()
                .iter()
                .map(|cell| (ssa.add_variable(cell.1), ssa.add_variable(cell.1))),
        );
        refill(&mut self.ends, facts.shape.cfg.node_count(), Deferral::default());
        self.joins.clear();
        let mut sweep =
            Sweep { editor, ssa, plan, facts, variables: &self.variables, unscanned: 0 };
        for &block in facts.shape.blocks() {
            let state = match facts.shape.cfg.incoming(block).len() {
                0 => {
                    let mut state = Deferral::default();
                    state.expose(facts.accesses.initialized, facts.accesses.may_refer);
                    state
                }
                1 => facts
                    .shape
                    .cfg
                    .predecessors(block)
                    .map(|source| self.ends[source.index()])
                    .next()
                    .unwrap_or_default(),
                _ => {
                    let start = facts.start_of_join(block, &self.ends);
                    self.joins.add((block, start));
                    start.state
                }
            };
            self.ends[block.index()] = sweep.cross_block(block, state);
        }
        for (block, start) in &self.joins {
            sweep.match_edges(*block, start, &self.ends);
        }
        sweep.retire_puts();
    }
}

impl Facts<'_> {
    /// Picks the state in which a block with several edges starts.
    fn start_of_join(&self, block: Block, ends: &[Deferral]) -> Start {
        let Shape { cfg, dominators, loops } = self.shape;
        let (future, past) =
            (self.flow.future(self.shape, self.accesses, block), self.flow.past(block));
        let arrivals = || {
            let forward = cfg
                .predecessors(block)
                .filter(|&source| !dominators.order().is_retreating(source, block));
            forward.map(|source| ends[source.index()])
        };
        let (mut always, mut sometimes, mut known) = (Cells::MAX, 0, Cells::MAX);
        for arrival in arrivals() {
            always &= arrival.pending;
            sometimes |= arrival.pending;
            known &= arrival.known;
        }
        // A flushed path gains a store by turning pending, unless no reader comes before the loop ends.
        let free = !future.read_in_loop;
        let mut pending = always | sometimes & free;
        let header_of =
            loops.headed_by(block).map(|found| (found, &self.accesses.loops[found.index()]));
        if let Some((_, summary)) = header_of {
            let touched = &summary.touched;
            // A store before the loop saves a load on each trip, but must not land in an outer loop
            // that has no use for it.
            let untouched = !(touched.puts | touched.reads | touched.clobbers);
            let passes_through = pending & (untouched | summary.unread_outside);
            // Storing at the reader beats storing on the way back, unless every iteration reads.
            let stays_dirty = past.always_dirty & (always | !summary.always_read);
            pending = passes_through | touched.puts & (past.maybe_dirty & free | stays_dirty);
            known = past.known;
        }
        pending &= future.live & past.loadable;

        let known = known & future.live & past.loadable | pending;
        let mut start = Start {
            live: future.live,
            state: Deferral { known, pending, mirrored: Cells::MAX, ..Deferral::default() },
        };
        for mut arrival in arrivals() {
            let (stored, loaded) = arrival.to_match(&start);
            start.state.mirrored &= arrival.mirrored | stored | loaded;
            arrival.store(self.accesses.whole_slots(stored));
            start.state.refers |= arrival.refers;
            start.state.memory_refers |= arrival.memory_refers;
            start.state.occupied |= arrival.occupied;
        }
        if let Some((found, summary)) = header_of {
            let (state, touched) = (&mut start.state, &summary.touched);
            if loops.is_irreducible(found) {
                state.mirrored = 0;
                state.expose(Cells::MAX, self.accesses.may_refer);
            } else {
                state.mirrored &= !touched.clobbers;
                let changed = self.accesses.whole_slots(pending | touched.puts) | touched.clobbers;
                let referring = self.accesses.whole_slots(touched.reference_puts)
                    | touched.clobbers
                    | state.refers;
                state.expose(changed, referring & self.accesses.may_refer);
            }
        }
        start
    }
}

impl Sweep<'_, '_> {
    fn cross_block(&mut self, block: Block, mut state: Deferral) -> Deferral {
        let Facts { accesses, group, .. } = self.facts;
        // What the last exit holds pending, while the contents are still the same.
        let mut last_exit = 0;
        for &(inst, access) in &accesses.list[accesses.blocks[block.index()].accesses.clone()] {
            match access {
                Access::Put { cell, value, is_reference } => {
                    let bit = 1 << cell;
                    let slot = accesses.slot_cells[cell as usize];
                    state.forget(slot & !bit);
                    state.known |= bit;
                    state.pending |= bit;
                    state.refers = state.refers & !slot | if is_reference { slot } else { 0 };
                    self.ssa.define(self.variables[cell as usize].0, block, value);
                    last_exit = 0;
                }
                Access::Get { cell, result } => {
                    let (bit, (contents, memory)) = (1 << cell, self.variables[cell as usize]);
                    if state.known & bit != 0 {
                        let node = self.ssa.read(contents, block);
                        self.ssa.will_replace(result, node);
                        self.plan.forward(inst, result, node);
                    } else {
                        state.known |= bit;
                        state.mirrored |= bit;
                        self.ssa.define(contents, block, result);
                        self.ssa.define(memory, block, result);
                    }
                    // Only a run that is undefined finds another format, but the IR must stay valid.
                    let others = accesses.slot_cells[cell as usize] & !bit;
                    state.known &= !others;
                    state.pending &= !others;
                }
                // Only for a typed `get_stack`: otherwise it would just add block parameters.
                Access::Refine { cell, refined } if accesses.typed & 1 << cell != 0 => {
                    self.ssa.define(self.variables[cell as usize].0, block, refined);
                    last_exit = 0;
                }
                Access::Refine { .. } => {}
                Access::Kill(slot) => {
                    let cells = group.of_slot(slot);
                    let is_seen = state.occupied & accesses.seen_in_memory & cells != 0;
                    if is_seen {
                        state.occupied &= !cells;
                        state.memory_refers &= !cells;
                    } else {
                        self.plan.drop_inst(inst);
                    }
                    state.forget(cells);
                }
                Access::Exit(live) => {
                    self.put_off(block, inst, live & state.pending, &mut last_exit)
                }
                Access::Operation(index) => {
                    let Operation { reads, scans, recovers, may_write, writes, .. } =
                        accesses.operations[index as usize];
                    // A reference that memory still holds must not outlive the store that ends it.
                    let scanned = scans & (state.refers | state.memory_refers);
                    self.flush(block, inst, reads | scanned, &mut state);
                    self.unscanned |= scans & state.pending;
                    self.put_off(block, inst, recovers & state.pending, &mut last_exit);
                    state.forget(may_write | writes);
                    state.expose(may_write | writes, accesses.may_refer);
                }
            }
        }
        state
    }

    /// Plans the stores that `reader` needs of these cells.
    fn flush(&mut self, block: Block, reader: Inst, cells: Cells, state: &mut Deferral) {
        let cells = cells & state.pending;
        for cell in members(cells) {
            let (contents, memory) = self.variables[cell];
            let value = self.ssa.read(contents, block);
            let in_memory = (state.mirrored & 1 << cell != 0).then(|| self.ssa.read(memory, block));
            self.ssa.define_as(memory, block, value);
            self.plan_store(cell, value, in_memory, Cause::Reader(reader));
            state.store(self.facts.accesses.slot_cells[cell]);
        }
        state.pending &= !cells;
        state.mirrored |= cells;
    }

    fn plan_store(
        &mut self,
        cell: usize,
        value: Reaching,
        in_memory: Option<Reaching>,
        cause: Cause,
    ) {
        self.plan.store(Store { slot: self.facts.group.cells()[cell].0, value, in_memory, cause });
    }

    /// Leaves these cells to the frame state of `inst`.
    #[inline]
    fn put_off(&mut self, block: Block, inst: Inst, cells: Cells, last_exit: &mut Cells) {
        if cells == 0 {
            return;
        }
        if std::mem::replace(last_exit, cells) == cells {
            return self.plan.put_off_as_before(inst);
        }
        let slots = self.facts.group.cells();
        let stores = members(cells)
            .map(|cell| (slots[cell].0, self.ssa.read(self.variables[cell].0, block)));
        self.plan.put_off(inst, stores);
    }

    /// Stores and loads on each edge into `block`, so that it arrives in the state that was picked.
    fn match_edges(&mut self, block: Block, start: &Start, ends: &[Deferral]) {
        let cfg = self.facts.shape.cfg;
        for (source, &edge) in cfg.predecessors(block).zip(cfg.incoming(block)) {
            let arrival = ends[source.index()];
            let (stored, loaded) = arrival.to_match(start);
            for cell in members(stored) {
                let (contents, memory) = self.variables[cell];
                let value = self.ssa.read_on_edge(contents, edge, source);
                let in_memory = (arrival.mirrored & 1 << cell != 0)
                    .then(|| self.ssa.read_on_edge(memory, edge, source));
                self.ssa.define_on_edge(memory, edge, block, value);
                let is_loadable = self.facts.flow.past(block).loadable & 1 << cell != 0;
                self.plan_store(
                    cell,
                    value,
                    in_memory,
                    if is_loadable { Cause::Join(edge) } else { Cause::Conflict(edge) },
                );
            }
            for cell in members(loaded) {
                let (slot, repr) = self.facts.group.cells()[cell];
                let position = self.editor.position_on(edge);
                let load = self
                    .editor
                    .insert(position, NewInst::new(Op::GetStack(slot, repr.into()), &[]));
                let node = self.ssa.known(self.editor.result(load).expect("a load has a result"));
                for variable in <[Variable; 2]>::from(self.variables[cell]) {
                    self.ssa.define_on_edge(variable, edge, block, node);
                }
            }
        }
    }

    /// Drops the original stores. One whose type kept it from a collector leaves a `rely` behind.
    fn retire_puts(&mut self) {
        let unscanned = self.facts.accesses.whole_slots(self.unscanned);
        for &(inst, access) in &self.facts.accesses.list {
            if let Access::Put { cell, value, is_reference } = access {
                let relies = unscanned & 1 << cell != 0 && !is_reference;
                self.plan.retire_put(inst, relies.then_some(value));
            }
        }
    }
}
