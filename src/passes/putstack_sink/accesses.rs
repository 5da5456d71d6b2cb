//! What each instruction does to the cells of a group.

use std::ops::Range;

use super::ControlFlow;
use super::cells::{Cells, GROUP_SIZE, Group, Numbering};
use crate::dataflow::Graph;
use crate::ir::{
    Block, CollectorSlots, Editor, EntitySet, Frame, Function, Inst, Module, NewInst, Op, Position,
    Repr, SideTable, Slot, State, Store, TagSet, Type, Value, entity,
};
use crate::tables::Frugal;

entity! {
    /// One of [`Accesses::operations`].
    pub(super) struct OperationId "operation"
}

/// An instruction that may matter to some group. A cell is given by its number in the function.
#[derive(Clone, Copy)]
enum Point {
    Put(u32, Value),
    Get(u32, Value),
    /// A guard has proved the type of what the cell holds.
    Refine(u32, Value),
    Kill(Slot),
    Exit(State),
    Operation,
}

/// What an instruction does to the current group. A single cell is given by its position in the
/// group.
#[derive(Clone, Copy)]
pub(super) enum Access {
    Put {
        cell: u8,
        value: Value,
        is_reference: bool,
    },
    Get {
        cell: u8,
        result: Value,
    },
    Refine {
        cell: u8,
        refined: Value,
    },
    Kill(Slot),
    /// Its frame state takes these cells from their slots, or from pending stores.
    Exit(Cells),
    Operation(OperationId),
}

/// An instruction that reads or writes slots in memory.
#[derive(Clone, Copy, Default)]
pub(super) struct Operation {
    pub(super) reads: Cells,
    /// The cells that a collector looks at, which matters only if they hold a reference.
    pub(super) scans: Cells,
    /// The cells that an exit through its frame state takes from the slots.
    pub(super) recovers: Cells,
    pub(super) may_write: Cells,
    pub(super) writes: Cells,
    /// The cells that a callee in the module may write, which may kill its slots or use any format.
    pub(super) foreign: Cells,
}

#[derive(Default)]
pub(super) struct Accesses {
    points: Vec<(Inst, Point)>,
    /// By place in reverse postorder: where the block's points end.
    point_ends: Vec<usize>,
    /// The entries that the points' frame states have already, counted once for each point.
    pub(super) existing_pending: usize,
    existing_bindings: usize,
    /// The cells live in a frame and in its parents, once known.
    frame_live: SideTable<Frame, Option<Cells>>,
    frame_stack: Vec<Frame>,
    pub(super) list: Vec<(Inst, Access)>,
    /// Each block's part of `list`.
    spans: SideTable<Block, Range<usize>>,
    pub(super) operations: Store<OperationId, Operation>,
    /// By position: how many instructions store or load the cell.
    pub(super) mentions: Vec<usize>,
    /// The cells that are stored anywhere, and those that may be given a reference.
    pub(super) puts: Cells,
    reference_puts: Cells,
    /// By position: the cells of the same slot, that one included.
    slot_cells: Vec<Cells>,
    /// The cells of the slots that have several.
    shared: Cells,
    /// The cells in the declared format of slots, which is that of anything the host has stored.
    pub(super) native: Cells,
    pub(super) initialized: Cells,
    /// The cells that some `get_stack` claims a type of.
    pub(super) typed: Cells,
    /// The cells whose slot an operation or a collector looks at, dead or not.
    pub(super) seen_in_memory: Cells,
    /// The cells of the slots that may ever hold a reference.
    pub(super) may_refer: Cells,
}

/// The tags of the values that a collector follows.
pub(super) fn reference_tags(module: &Module) -> TagSet {
    let declared = module.possible_tags(Type::ANY).iter();
    module.object_tags()
        | declared.filter(|&tag| module.tag(tag).is_allocated()).collect::<TagSet>()
}

impl Accesses {
    /// Lists what may concern a tracked slot, turning each `guard_stack` into a load and a guard. A
    /// `fixed` store is an operation that writes its slot.
    pub(super) fn find_points(
        &mut self,
        editor: &mut Editor<'_>,
        control: ControlFlow<'_>,
        numbering: &Numbering,
        fixed: &EntitySet<Inst>,
    ) {
        self.points.clear();
        self.point_ends.clear();
        (self.existing_pending, self.existing_bindings) = (0, 0);
        for &block in control.blocks() {
            let mut next = editor.first_inst(block);
            while let Some(inst) = next {
                next = editor.next_inst(inst);
                if let Some(state) = editor.state_of(inst).map(|state| editor.state(state)) {
                    self.existing_pending += state.pending().len();
                    self.existing_bindings += state.bindings().len();
                }
                let point = match editor.op(inst) {
                    Op::PutStack(_) if fixed.contains(inst) => Some(Point::Operation),
                    Op::PutStack(slot) if numbering.is_tracked(slot) => {
                        let value = editor.args(inst)[0];
                        Some(Point::Put(numbering.cell(slot, editor.repr(value)), value))
                    }
                    Op::GetStack(slot, ty) if numbering.is_tracked(slot) => editor
                        .result(inst)
                        .map(|result| Point::Get(numbering.cell(slot, ty.repr()), result)),
                    Op::GuardStack(slot, ty) if numbering.is_tracked(slot) => {
                        self.split_guard(editor, inst, slot, ty, numbering.cell(slot, ty.repr()));
                        None
                    }
                    Op::KillStack(slot) if numbering.is_tracked(slot) => Some(Point::Kill(slot)),
                    Op::Return | Op::Throw => Some(Point::Operation),
                    op if op.is_call() => Some(Point::Operation),
                    _ => editor.state_of(inst).map(Point::Exit),
                };
                if let Some(point) = point {
                    self.points.add((inst, point));
                }
            }
            self.point_ends.add(self.points.len());
        }
    }

    fn split_guard(&mut self, editor: &mut Editor<'_>, old: Inst, slot: Slot, ty: Type, cell: u32) {
        let state = editor.state_of(old);
        let load = NewInst::new(Op::GetStack(slot, ty.repr().into()), &[]).made_from(editor, old);
        let load = editor.insert(Position::Before(old), load);
        let loaded = [editor.result(load).expect("a load has a result")];
        let guard =
            NewInst::new(Op::GuardType(ty), &loaded).with_state(state).made_from(editor, old);
        let guard = editor.insert(Position::Before(old), guard);
        editor.remove(old);
        self.points.add((load, Point::Get(cell, loaded[0])));
        self.points.extend(state.map(|state| (guard, Point::Exit(state))));
        self.points
            .extend(editor.result(guard).map(|refined| (guard, Point::Refine(cell, refined))));
    }

    /// The steps of work that describing and sweeping one group take.
    pub(super) fn steps_per_group(&self) -> usize {
        self.points.len() + self.point_ends.len() + self.existing_pending + self.existing_bindings
    }

    /// Replaces the accesses with those of `group`.
    pub(super) fn describe(
        &mut self,
        editor: &Editor<'_>,
        control: ControlFlow<'_>,
        group: Group<'_>,
    ) {
        self.slot_cells.clear();
        self.slot_cells.extend(group.cells().iter().map(|cell| group.of_slot(cell.0)));
        let shared = self.slot_cells.iter().filter(|cells| cells.len() > 1);
        self.shared = shared.fold(Cells::NONE, |all, &cells| all | cells);
        self.native = group.in_format(editor.slots().format());
        self.initialized = group.of_set(editor.slots().initialized());
        self.list_accesses(editor, control, group);

        let may_find_references = editor.slots().format().is_none_or(Repr::is_managed);
        self.seen_in_memory = Cells::NONE;
        self.may_refer =
            self.whole_slots(self.reference_puts) | self.initialized.when(may_find_references);
        for operation in self.operations.iter() {
            self.seen_in_memory |= operation.reads | operation.scans;
            self.may_refer |= operation.foreign
                | (operation.may_write | operation.writes).when(may_find_references);
        }
    }

    #[inline]
    pub(super) fn of_block(&self, block: Block) -> &[(Inst, Access)] {
        &self.list[self.spans[block].clone()]
    }

    /// The cells of the slot that has this one.
    #[inline]
    pub(super) fn slot_of(&self, cell: impl Into<usize>) -> Cells {
        self.slot_cells[cell.into()]
    }

    /// These cells and the others of their slots.
    #[inline]
    pub(super) fn whole_slots(&self, cells: Cells) -> Cells {
        (cells & self.shared).members().fold(cells, |all, cell| all | self.slot_cells[cell])
    }

    fn list_accesses(&mut self, editor: &Editor<'_>, control: ControlFlow<'_>, group: Group<'_>) {
        const _: () = assert!(GROUP_SIZE <= 1 << u8::BITS);
        let module = editor.module();
        let references = (module.collector_slots() == CollectorSlots::References)
            .then(|| reference_tags(module));
        let live_out = group.of_set(editor.slots().live_out());
        let position = |cell| group.position(cell).map(|position| position as u8);
        self.list.clear();
        self.operations.clear();
        [self.puts, self.reference_puts, self.typed] = [Cells::NONE; 3];
        self.mentions.clear();
        self.mentions.resize(group.cells().len(), 0);
        self.spans.reset(control.cfg.node_count());
        self.frame_live.reset(editor.frame_bound());
        let mut start = 0;
        for (place, &block) in control.blocks().iter().enumerate() {
            let first = self.list.len();
            for index in start..self.point_ends[place] {
                let (inst, point) = self.points[index];
                let access = match point {
                    Point::Put(cell, value) => position(cell).map(|cell| {
                        let is_reference = references.is_some_and(|tags| {
                            let ty = editor.type_of(value);
                            ty.repr() == Repr::Ref || !(module.possible_tags(ty) & tags).is_empty()
                        });
                        self.puts |= Cells::one(cell);
                        self.reference_puts |= Cells::one(cell).when(is_reference);
                        self.mentions[usize::from(cell)] += 1;
                        Access::Put { cell, value, is_reference }
                    }),
                    Point::Get(cell, result) => position(cell).map(|cell| {
                        let ty = editor.type_of(result);
                        self.typed |= Cells::one(cell).when(ty != ty.repr().into());
                        self.mentions[usize::from(cell)] += 1;
                        Access::Get { cell, result }
                    }),
                    Point::Refine(cell, refined) => {
                        position(cell).map(|cell| Access::Refine { cell, refined })
                    }
                    Point::Kill(slot) => {
                        (!group.of_slot(slot).is_empty()).then_some(Access::Kill(slot))
                    }
                    Point::Exit(state) => Some(self.recovered(editor, group, state))
                        .filter(|live| !live.is_empty())
                        .map(Access::Exit),
                    Point::Operation => {
                        let operation = self.operation(editor, group, inst, live_out);
                        let Operation { reads, scans, recovers, writes, .. } = operation;
                        (!(reads | scans | recovers | writes).is_empty())
                            .then(|| Access::Operation(self.operations.add(operation)))
                    }
                };
                if let Some(access) = access {
                    self.list.add((inst, access));
                }
            }
            self.spans[block] = first..self.list.len();
            start = self.point_ends[place];
        }
    }

    fn operation(
        &mut self,
        editor: &Editor<'_>,
        group: Group<'_>,
        inst: Inst,
        live_out: Cells,
    ) -> Operation {
        let op = editor.op(inst);
        if let Op::PutStack(slot) = op {
            let cells = group.of_slot(slot);
            return match editor.slots().format() == Some(editor.repr(editor.args(inst)[0])) {
                true => Operation { writes: cells, ..Operation::default() },
                false => Operation {
                    reads: cells,
                    may_write: cells,
                    foreign: cells,
                    ..Operation::default()
                },
            };
        }
        if !op.is_call() {
            return Operation { reads: live_out, ..Operation::default() };
        }
        let module = editor.module();
        let (effects, slots) = (editor.effects(inst, module), editor.slot_access(inst, module));
        let (may_write, writes) = (group.of_set(slots.may_write()), group.of_set(slots.writes()));
        let mut operation = Operation {
            reads: group.of_set(slots.reads()) | may_write,
            scans: Cells::NONE,
            recovers: editor
                .state_of(inst)
                .map_or(Cells::NONE, |state| self.recovered(editor, group, state))
                & !writes,
            may_write,
            writes,
            foreign: may_write.when(!matches!(op, Op::Host(..))),
        };
        if (effects.may_throw() && editor.handler(inst).is_none()) || editor.is_tail_call(inst) {
            operation.reads |= live_out & !writes;
        }
        if effects.may_collect() {
            match module.collector_slots() {
                CollectorSlots::None => {}
                CollectorSlots::References => operation.scans = group.all(),
                CollectorSlots::All => operation.reads = group.all(),
            }
        }
        operation
    }

    /// The cells that an exit through `state` takes from the slots.
    #[inline]
    fn recovered(&mut self, function: &Function, group: Group<'_>, state: State) -> Cells {
        let mut live = Cells::NONE;
        for frame in function.frames(state) {
            match self.frame_live[frame] {
                Some(known) => {
                    live = known;
                    break;
                }
                None => self.frame_stack.push(frame),
            }
        }
        while let Some(frame) = self.frame_stack.pop() {
            live |= group.of_set(function.frame(frame).live());
            self.frame_live[frame] = Some(live);
        }
        function
            .state(state)
            .pending()
            .iter()
            .fold(live, |live, store| live & !group.of_slot(store.0))
    }

    /// The cells that each frame state takes from the slots.
    pub(super) fn recovered_cells(&self) -> impl Iterator<Item = Cells> {
        let exits = self.list.iter().filter_map(|entry| match entry.1 {
            Access::Exit(live) => Some(live),
            _ => None,
        });
        exits.chain(self.operations.iter().map(|operation| operation.recovers))
    }

    /// Makes every frame state read these cells from memory, so that none is pending in it.
    pub(super) fn flush_before_exits(&mut self, cells: Cells) {
        for operation in self.operations.iter_mut() {
            operation.reads |= operation.recovers & cells;
            operation.recovers &= !cells;
            self.seen_in_memory |= operation.reads;
        }
        for (_, access) in &mut self.list {
            if let Access::Exit(live) = *access {
                let (reads, recovers) = (live & cells, live & !cells);
                self.seen_in_memory |= reads;
                let operation = Operation { reads, recovers, ..Operation::default() };
                *access = Access::Operation(self.operations.add(operation));
            }
        }
    }
}
