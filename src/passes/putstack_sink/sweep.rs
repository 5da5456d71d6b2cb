//! Goes forward through the blocks, deciding where each store goes.
//!
//! Each cell has two SSA variables: its *contents*, and what *memory* holds of it. A store is
//! planned wherever a pending cell must be flushed, and made only if the two turn out to differ.

use super::accesses::{Access, Operation};
use super::cells::{Cells, Group};
use super::deferral::Deferral;
use super::limits::{Limits, report};
use super::rewrite::{Cause, Plan, Store};
use super::{ControlFlow, Facts};
use crate::analysis::{SsaRepair, Variable};
use crate::dataflow::{Graph, Lattice};
use crate::ir::{Block, Inst, SideTable};
use crate::passes::Context;
use crate::tables::Frugal;

/// What the sweep of one group reads.
#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub(super) control: ControlFlow<'a>,
    pub(super) group: Group<'a>,
    pub(super) facts: &'a Facts,
}

/// The state of the cells at a point, as the sweep has decided it. It is the same on every path there.
#[derive(Clone, Copy, Default)]
struct PathState {
    /// The contents variable is valid.
    known: Cells,
    /// Known, and memory may be out of date.
    pending: Cells,
    /// The memory variable is valid.
    mirrored: Cells,
    /// The slot's contents may be a reference. This set and the next two hold whole slots.
    refers: Cells,
    /// The slot in memory may hold a reference.
    memory_refers: Cells,
    /// The slot in memory may hold a value, as opposed to being dead.
    occupied: Cells,
}

impl PathState {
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

    /// Notes that other code may write these slots, those in `may_refer` perhaps with a reference.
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
    state: PathState,
}

#[derive(Default)]
pub(super) struct Scratch {
    ends: SideTable<Block, PathState>,
    joins: Vec<(Block, Start)>,
    /// By position: the variable of the cell's contents, and that of its memory.
    variables: Vec<[Variable; 2]>,
}

struct Sweep<'a, 'b> {
    ssa: &'a mut SsaRepair,
    plan: &'a mut Plan,
    limits: &'a mut Limits<'b>,
    inputs: Inputs<'a>,
    variables: &'a [[Variable; 2]],
    /// The cells left pending at a collection because their type has no reference.
    unscanned: Cells,
    /// The cells of the slots that would need too many stores. Their plan is incomplete.
    too_many_stores: Cells,
}

impl Scratch {
    /// Adds one group to `plan`, without changing the function.
    pub(super) fn plan(
        &mut self,
        context: &mut Context,
        ssa: &mut SsaRepair,
        plan: &mut Plan,
        limits: &mut Limits<'_>,
        inputs: Inputs<'_>,
    ) {
        let Inputs { control, group, facts } = inputs;
        plan.group_count += 1;
        limits.start_group(&facts.accesses);
        self.variables.clear();
        self.variables
            .extend(group.cells().iter().map(|cell| [cell.1; 2].map(|it| ssa.add_variable(it))));
        self.ends.reset(control.cfg.node_count());
        self.joins.clear();
        let (variables, none) = (&self.variables, Cells::NONE);
        let mut sweep =
            Sweep { ssa, plan, limits, inputs, variables, unscanned: none, too_many_stores: none };
        for &block in control.blocks() {
            let mut sources = control.cfg.predecessors(block);
            let state = match (sources.next(), sources.next()) {
                (None, _) => {
                    let mut state = PathState::default();
                    state.expose(facts.accesses.initialized, facts.accesses.may_refer);
                    state
                }
                (Some(source), None) => self.ends[source],
                _ => {
                    let start = inputs.start_of_join(block, &self.ends);
                    self.joins.add((block, start));
                    start.state
                }
            };
            self.ends[block] = sweep.cross_block(block, state);
        }
        for (block, start) in &self.joins {
            sweep.match_edges(*block, start, &self.ends);
        }
        sweep.retire_puts();
        sweep.place_merges(context);
    }
}

impl Inputs<'_> {
    /// Picks the state in which a block with several edges starts.
    fn start_of_join(&self, block: Block, ends: &SideTable<Block, PathState>) -> Start {
        let ControlFlow { cfg, dominators, loops } = self.control;
        let Facts { accesses, effects, flow } = self.facts;
        let (future, past) = (flow.future(effects, block), flow.past(block));
        let arrivals = || {
            let forward = cfg
                .predecessors(block)
                .filter(|&source| !dominators.order().is_retreating(source, block));
            forward.map(|source| ends[source])
        };
        let (mut arriving, mut known) = (Deferral::UNREACHED, Cells::ALL);
        for arrival in arrivals() {
            arriving.join(&Deferral::on_one_path(arrival.pending));
            known &= arrival.known;
        }
        // If a cell is pending after the join, a path on which it was flushed stores it a second
        // time. That is accepted if no reader comes before the loop ends.
        let free = !future.read_in_loop;
        let mut pending = arriving.never_flushed() | arriving.maybe_pending() & free;
        let header_of = loops.headed_by(block).map(|found| (found, &effects.loops[found]));
        if let Some((_, effect)) = header_of {
            let touched = &effect.touched;
            // A store before the loop saves a load on each trip, but must not land in an outer loop
            // that has no use for it.
            let untouched = !(touched.puts | touched.reads | touched.clobbers);
            let passes_through = pending & (untouched | effect.unread_outside);
            // Storing at the reader beats storing on the way back, unless every iteration reads.
            let stays_pending =
                past.deferral.never_flushed() & (arriving.never_flushed() | !effect.always_read);
            let costs_nothing = past.deferral.maybe_pending() & free;
            pending = passes_through | touched.puts & (costs_nothing | stays_pending);
            known = past.known;
        }
        pending &= future.live & past.loadable;

        let known = known & future.live & past.loadable | pending;
        let mut start = Start {
            live: future.live,
            state: PathState { known, pending, mirrored: Cells::ALL, ..PathState::default() },
        };
        for mut arrival in arrivals() {
            let (stored, loaded) = arrival.to_match(&start);
            start.state.mirrored &= arrival.mirrored | stored | loaded;
            arrival.store(accesses.whole_slots(stored));
            start.state.refers |= arrival.refers;
            start.state.memory_refers |= arrival.memory_refers;
            start.state.occupied |= arrival.occupied;
        }
        if let Some((found, effect)) = header_of {
            let (state, touched) = (&mut start.state, &effect.touched);
            if loops.is_irreducible(found) {
                state.mirrored = Cells::NONE;
                state.expose(Cells::ALL, accesses.may_refer);
            } else {
                state.mirrored &= !touched.clobbers;
                let changed = accesses.whole_slots(pending | touched.puts) | touched.clobbers;
                let referring =
                    accesses.whole_slots(touched.reference_puts) | touched.clobbers | state.refers;
                state.expose(changed, referring & accesses.may_refer);
            }
        }
        start
    }
}

impl Sweep<'_, '_> {
    fn cross_block(&mut self, block: Block, mut state: PathState) -> PathState {
        let Inputs { group, facts: Facts { accesses, .. }, .. } = self.inputs;
        // The cells pending at the block's last exit, unless any contents have changed since.
        let mut last_exit = Cells::NONE;
        for &(inst, access) in accesses.of_block(block) {
            match access {
                Access::Put { cell, value, is_reference } => {
                    let bit = Cells::one(cell);
                    let slot = accesses.slot_of(cell);
                    state.forget(slot & !bit);
                    state.known |= bit;
                    state.pending |= bit;
                    state.refers = state.refers & !slot | slot.when(is_reference);
                    self.ssa.define(self.variables[cell as usize][0], block, value);
                    last_exit = Cells::NONE;
                }
                Access::Get { cell, result } => {
                    let (bit, [contents, memory]) =
                        (Cells::one(cell), self.variables[cell as usize]);
                    if state.known.contains(cell) {
                        let node = self.ssa.read(contents, block);
                        self.plan.forward(inst, result, node);
                    } else {
                        state.known |= bit;
                        state.mirrored |= bit;
                        self.ssa.define(contents, block, result);
                        self.ssa.define(memory, block, result);
                    }
                    // Only a run that is undefined finds another format, but the IR must stay valid.
                    let others = accesses.slot_of(cell) & !bit;
                    state.known &= !others;
                    state.pending &= !others;
                }
                // Only a typed `get_stack` needs the refined value. Otherwise it just adds parameters.
                Access::Refine { cell, refined } if accesses.typed.contains(cell) => {
                    self.ssa.define(self.variables[cell as usize][0], block, refined);
                    last_exit = Cells::NONE;
                }
                Access::Refine { .. } => {}
                Access::Kill(slot) => {
                    let cells = group.of_slot(slot);
                    let is_seen = !(state.occupied & accesses.seen_in_memory & cells).is_empty();
                    if is_seen {
                        state.occupied &= !cells;
                        state.memory_refers &= !cells;
                    } else {
                        self.plan.drop_kill(inst);
                    }
                    state.forget(cells);
                }
                Access::Exit(live) => {
                    self.put_off(block, inst, live & state.pending, &mut last_exit)
                }
                Access::Operation(operation) => {
                    let Operation { reads, scans, recovers, may_write, writes, .. } =
                        accesses.operations[operation];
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
    fn flush(&mut self, block: Block, reader: Inst, cells: Cells, state: &mut PathState) {
        let Inputs { group, facts, .. } = self.inputs;
        let cells = cells & state.pending;
        for cell in self.afford_stores(cells).members() {
            let [contents, memory] = self.variables[cell];
            let value = self.ssa.read(contents, block);
            let in_memory = state.mirrored.contains(cell).then(|| self.ssa.read(memory, block));
            self.ssa.define_as(memory, block, value);
            let slot = group.cells()[cell].0;
            self.plan.store(Store { slot, value, in_memory, cause: Cause::Reader(reader) });
        }
        state.store(facts.accesses.whole_slots(cells));
        state.pending &= !cells;
        state.mirrored |= cells;
    }

    /// Counts a store or a load of each of these cells, and returns those that are within limits.
    #[inline]
    fn afford_stores(&mut self, cells: Cells) -> Cells {
        for cell in (cells & !self.too_many_stores).members() {
            if !self.limits.take_store(cell) {
                self.too_many_stores |= self.inputs.facts.accesses.slot_of(cell);
            }
        }
        cells & !self.too_many_stores
    }

    /// Leaves these cells to the frame state of `inst`.
    #[inline]
    fn put_off(&mut self, block: Block, inst: Inst, cells: Cells, last_exit: &mut Cells) {
        if cells.is_empty() {
            return;
        }
        if std::mem::replace(last_exit, cells) == cells {
            return self.plan.put_off_as_before(inst);
        }
        let slots = self.inputs.group.cells();
        let stores = cells
            .members()
            .map(|cell| (slots[cell].0, self.ssa.read(self.variables[cell][0], block)));
        self.plan.put_off(inst, stores);
    }

    /// Stores and loads on each edge into `block`, so that it arrives in the state that was picked.
    fn match_edges(&mut self, block: Block, start: &Start, ends: &SideTable<Block, PathState>) {
        let Inputs { control: ControlFlow { cfg, .. }, group, facts } = self.inputs;
        for (source, &edge) in cfg.predecessors(block).zip(cfg.incoming(block)) {
            let arrival = ends[source];
            let (stored, loaded) = arrival.to_match(start);
            for cell in self.afford_stores(stored).members() {
                let [contents, memory] = self.variables[cell];
                let value = self.ssa.read_on_edge(contents, edge, source);
                let in_memory = (arrival.mirrored.contains(cell))
                    .then(|| self.ssa.read_on_edge(memory, edge, source));
                self.ssa.define_on_edge(memory, edge, block, value);
                let is_loadable = facts.flow.past(block).loadable.contains(cell);
                let cause = if is_loadable { Cause::Join(edge) } else { Cause::Conflict(edge) };
                self.plan.store(Store { slot: group.cells()[cell].0, value, in_memory, cause });
            }
            for cell in self.afford_stores(loaded).members() {
                let ((slot, format), value) = (group.cells()[cell], self.ssa.opaque());
                self.plan.load(edge, slot, format, value);
                for variable in self.variables[cell] {
                    self.ssa.define_on_edge(variable, edge, block, value);
                }
            }
        }
    }

    /// Drops the original stores. If one stayed pending across a collection only because its type
    /// has no references, a `rely` keeps that type from being relaxed.
    fn retire_puts(&mut self) {
        let accesses = &self.inputs.facts.accesses;
        let unscanned = accesses.whole_slots(self.unscanned);
        for &(inst, access) in &accesses.list {
            if let Access::Put { cell, value, is_reference } = access {
                let relies = unscanned.contains(cell) && !is_reference;
                self.plan.retire_put(inst, relies.then_some(value));
            }
        }
    }

    /// Places each slot's merges, and withdraws from the plan the slots that are past a limit.
    fn place_merges(&mut self, context: &mut Context) {
        let Inputs { group, facts: Facts { accesses, .. }, .. } = self.inputs;
        let (mut too_many_merges, mut may_work, mut first) = (Cells::NONE, true, 0);
        for slot in group.cells().chunk_by(|left, right| left.0 == right.0) {
            let cells = first..first + slot.len();
            let variables = self.variables[cells.clone()].as_flattened();
            let is_promoted = if !may_work || self.too_many_stores.contains(first) {
                self.ssa.abandon(variables);
                false
            } else {
                let mentions = accesses.mentions[cells].iter().sum();
                let placement = self.limits.merges.place(self.ssa, variables, mentions);
                too_many_merges |= Cells::one(first).when(placement.is_hard);
                may_work = context.work(placement.steps);
                !placement.is_hard
            };
            if !is_promoted {
                self.plan.withdraw(slot[0].0);
            }
            first += slot.len();
        }
        let why = "left in memory, since sinking would make too many stores";
        report(context, group, self.too_many_stores, "too_many_stores", why);
        let why = "left in memory, since block parameters would need too many arguments";
        report(context, group, too_many_merges, "too_many_merges", why);
    }
}
