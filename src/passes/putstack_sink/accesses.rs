//! What each instruction does to the cells of a group.

use super::Shape;
use super::cells::{Cells, GROUP_SIZE, Group, Numbering, members};
use super::summaries::{BlockSummary, LoopSummary, Touched};
use crate::dataflow::Graph;
use crate::ir::{
    CollectorSlots, Editor, Frame, Function, Inst, Module, NewInst, Op, Position, Repr, Slot,
    State, TagSet, Type, Value,
};
use crate::passes::{Context, Outcome, Remark};
use crate::tables::{Frugal, refill};

/// How many pending stores the frame states may hold: so many, and so many more per instruction.
/// They are lists, so a thousand slots at each of a million exits would not fit in memory.
const PENDING_ALLOWED: (usize, usize) = (1 << 21, 8);

/// An instruction that may matter to some group. Cells are by number.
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

/// What an instruction does to the group. Single cells are by position.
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
    /// An index into [`Accesses::operations`].
    Operation(u32),
}

/// An instruction that goes to the slots in memory.
#[derive(Clone, Copy, Default)]
pub(super) struct Operation {
    pub(super) reads: Cells,
    /// Read only if they hold a reference.
    pub(super) scans: Cells,
    /// Taken by its frame state.
    pub(super) recovers: Cells,
    pub(super) may_write: Cells,
    pub(super) writes: Cells,
    /// Written by a callee of ours, which may kill its slots or use any format.
    pub(super) foreign: Cells,
}

#[derive(Default)]
pub(super) struct Accesses {
    points: Vec<(Inst, Point)>,
    /// By place in reverse postorder: where the block's points end.
    point_ends: Vec<usize>,
    pending_allowed: usize,
    /// By frame: the cells live in it and in its parents.
    frame_live: Vec<Option<Cells>>,
    frame_stack: Vec<Frame>,
    pub(super) list: Vec<(Inst, Access)>,
    pub(super) operations: Vec<Operation>,
    pub(super) blocks: Vec<BlockSummary>,
    pub(super) loops: Vec<LoopSummary>,
    pub(super) anywhere: Touched,
    /// By position: the cells of the same slot, that one included.
    pub(super) slot_cells: Vec<Cells>,
    /// The cells of the slots that have several.
    shared: Cells,
    /// The cells in the format of what the function has not stored itself.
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
    /// Lists what may concern a tracked slot, turning each `guard_stack` into a load and a guard.
    pub(super) fn find_points(
        &mut self,
        editor: &mut Editor<'_>,
        shape: Shape<'_>,
        numbering: &Numbering,
    ) {
        self.points.clear();
        self.point_ends.clear();
        self.pending_allowed = PENDING_ALLOWED.0 + PENDING_ALLOWED.1 * editor.inst_count();
        for &block in shape.blocks() {
            let mut next = editor.first_inst(block);
            while let Some(inst) = next {
                next = editor.next_inst(inst);
                let point = match editor.op(inst) {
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
        let (state, origin) = (editor.state_of(old), editor.origin(old));
        let load = NewInst::new(Op::GetStack(slot, ty.repr().into()), &[]).with_origin(origin);
        let load = editor.insert(Position::Before(old), load);
        let loaded = [editor.result(load).expect("a load has a result")];
        let guard = NewInst::new(Op::GuardType(ty), &loaded).with_state(state).with_origin(origin);
        let guard = editor.insert(Position::Before(old), guard);
        editor.remove(old);
        self.points.add((load, Point::Get(cell, loaded[0])));
        self.points.extend(state.map(|state| (guard, Point::Exit(state))));
        self.points
            .extend(editor.result(guard).map(|refined| (guard, Point::Refine(cell, refined))));
    }

    /// The steps of work that a group takes.
    pub(super) fn cost(&self) -> usize {
        self.points.len() + self.point_ends.len()
    }

    /// Replaces the accesses and summaries with those of `group`.
    pub(super) fn describe(
        &mut self,
        editor: &Editor<'_>,
        context: &mut Context,
        shape: Shape<'_>,
        group: Group<'_>,
    ) {
        self.slot_cells.clear();
        self.slot_cells.extend(group.cells().iter().map(|cell| group.of_slot(cell.0)));
        self.shared = self
            .slot_cells
            .iter()
            .filter(|cells| !cells.is_power_of_two())
            .fold(0, |all, cells| all | cells);
        self.native = group.in_format(editor.slots().format());
        self.initialized = group.of_set(editor.slots().initialized());
        self.list_accesses(editor, shape, group);
        self.bound_pending(context, group);
        self.seen_in_memory = self
            .operations
            .iter()
            .fold(0, |seen, operation| seen | operation.reads | operation.scans);
        self.may_refer = self.whole_slots(self.anywhere.reference_puts);
        let may_find_references = editor.slots().format().is_none_or(Repr::is_managed);
        for operation in &self.operations {
            self.may_refer |= if may_find_references {
                operation.may_write | operation.writes
            } else {
                operation.foreign
            };
        }
        self.may_refer |= if may_find_references { self.initialized } else { 0 };
        self.summarize(shape, group);
    }

    /// These cells and the others of their slots.
    #[inline]
    pub(super) fn whole_slots(&self, cells: Cells) -> Cells {
        members(cells & self.shared).fold(cells, |all, cell| all | self.slot_cells[cell])
    }

    /// The cells that a load would surely find in their format on entry.
    pub(super) fn loadable_on_entry(&self) -> Cells {
        self.initialized & self.native
    }

    fn list_accesses(&mut self, editor: &Editor<'_>, shape: Shape<'_>, group: Group<'_>) {
        const _: () = assert!(GROUP_SIZE <= 1 << u8::BITS);
        let module = editor.module();
        let references = (module.collector_slots() == CollectorSlots::References)
            .then(|| reference_tags(module));
        let live_out = group.of_set(editor.slots().live_out());
        let position = |cell| group.position(cell).map(|position| position as u8);
        self.list.clear();
        self.operations.clear();
        (self.anywhere, self.typed) = (Touched::default(), 0);
        refill(&mut self.blocks, shape.cfg.node_count(), BlockSummary::default());
        refill(&mut self.frame_live, editor.frame_bound(), None);
        let mut start = 0;
        for (place, &block) in shape.blocks().iter().enumerate() {
            let first = self.list.len();
            for index in start..self.point_ends[place] {
                let (inst, point) = self.points[index];
                let access = match point {
                    Point::Put(cell, value) => position(cell).map(|cell| {
                        let is_reference = references.is_some_and(|tags| {
                            let ty = editor.type_of(value);
                            ty.repr() == Repr::Ref || !(module.possible_tags(ty) & tags).is_empty()
                        });
                        self.anywhere.puts |= 1 << cell;
                        self.anywhere.reference_puts |= Cells::from(is_reference) << cell;
                        Access::Put { cell, value, is_reference }
                    }),
                    Point::Get(cell, result) => position(cell).map(|cell| {
                        let ty = editor.type_of(result);
                        self.typed |= Cells::from(ty != ty.repr().into()) << cell;
                        Access::Get { cell, result }
                    }),
                    Point::Refine(cell, refined) => {
                        position(cell).map(|cell| Access::Refine { cell, refined })
                    }
                    Point::Kill(slot) => (group.of_slot(slot) != 0).then_some(Access::Kill(slot)),
                    Point::Exit(state) => Some(self.recovered(editor, group, state))
                        .filter(|&live| live != 0)
                        .map(Access::Exit),
                    Point::Operation => {
                        let operation = self.operation(editor, group, inst, live_out);
                        let Operation { reads, scans, recovers, writes, .. } = operation;
                        (reads | scans | recovers | writes != 0)
                            .then(|| self.add_operation(operation))
                    }
                };
                if let Some(access) = access {
                    self.list.add((inst, access));
                }
            }
            self.blocks[block.index()].accesses = first..self.list.len();
            start = self.point_ends[place];
        }
    }

    fn add_operation(&mut self, operation: Operation) -> Access {
        self.operations.add(operation);
        Access::Operation(self.operations.len() as u32 - 1)
    }

    fn operation(
        &mut self,
        editor: &Editor<'_>,
        group: Group<'_>,
        inst: Inst,
        live_out: Cells,
    ) -> Operation {
        let op = editor.op(inst);
        if !op.is_call() {
            return Operation { reads: live_out, ..Operation::default() };
        }
        let module = editor.module();
        let (effects, slots) = (editor.effects(inst, module), editor.slot_access(inst, module));
        let (may_write, writes) = (group.of_set(slots.may_write()), group.of_set(slots.writes()));
        let mut operation = Operation {
            reads: group.of_set(slots.reads()) | may_write,
            scans: 0,
            recovers: editor.state_of(inst).map_or(0, |state| self.recovered(editor, group, state))
                & !writes,
            may_write,
            writes,
            foreign: if matches!(op, Op::Host(..)) { 0 } else { may_write },
        };
        if effects.may_throw() && editor.handler(inst).is_none() {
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
        let mut live = 0;
        for frame in function.frames(state) {
            match self.frame_live[frame.index()] {
                Some(known) => {
                    live = known;
                    break;
                }
                None => self.frame_stack.push(frame),
            }
        }
        while let Some(frame) = self.frame_stack.pop() {
            live |= group.of_set(function.frame(frame).live());
            self.frame_live[frame.index()] = Some(live);
        }
        function
            .state(state)
            .pending()
            .iter()
            .fold(live, |live, store| live & !group.of_slot(store.0))
    }

    /// Past the allowance, frame states read the group's slots from memory, as they did before.
    fn bound_pending(&mut self, context: &mut Context, group: Group<'_>) {
        if self.list.len() * group.cells().len() <= self.pending_allowed / 64 {
            return;
        }
        let exits = self
            .list
            .iter()
            .filter_map(|entry| if let Access::Exit(live) = entry.1 { Some(live) } else { None });
        let recovered = exits.chain(self.operations.iter().map(|operation| operation.recovers));
        let wanted: usize =
            recovered.map(|live| (live & self.anywhere.puts).count_ones() as usize).sum();
        if let Some(left) = self.pending_allowed.checked_sub(wanted) {
            self.pending_allowed = left;
            return;
        }
        for operation in &mut self.operations {
            operation.reads |= std::mem::take(&mut operation.recovers);
        }
        for index in 0..self.list.len() {
            if let Access::Exit(reads) = self.list[index].1 {
                self.list[index].1 =
                    self.add_operation(Operation { reads, ..Operation::default() });
            }
        }
        context.remark(|| {
            let (first, last) = (group.cells()[0].0, group.cells()[group.cells().len() - 1].0);
            let message = format!(
                "frame states would grow too large, so {first} to {last} are stored before exits"
            );
            Remark::new(Outcome::Missed, "too_many_pending", None, message)
        });
    }
}
