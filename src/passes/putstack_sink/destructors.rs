//! The stores that decide when a watched object dies, and so stay where they are.
//!
//! A slot owns its value, so a store matters if the new value or the old one may reach a watched
//! object. A slot is *clean* where every path shows that its value cannot. A store of a clean value
//! over a clean one may be put off: memory holds a clean value meanwhile too, so no destructor can
//! tell.

use rustc_hash::FxHashMap;

use super::ControlFlow;
use super::cells::{Cells, Group, Numbering};
use crate::dataflow::{Analysis, Direction, Lattice, Solution};
use crate::ir::{Block, Editor, EntitySet, Function, Inst, Module, Op, Slot, Type, Value};
use crate::passes::{Context, Outcome, Remark};

/// The `put_stack`s that must stay, or `None` if the budget does not let it find them.
pub(super) fn fixed_stores(
    editor: &Editor<'_>,
    context: &mut Context,
    control: ControlFlow<'_>,
    numbering: &Numbering,
) -> Option<EntitySet<Inst>> {
    let (function, module, mut fixed) = (&**editor, editor.module(), EntitySet::new());
    if !module.has_watched_layouts() {
        return Some(fixed);
    }
    let (tested, mut solution) = (tested_slots(function), Solution::default());
    for group in numbering.groups() {
        let problem = Problem { function, module, group, tested: &tested };
        let order = control.dominators.order();
        solution
            .compute_while(control.cfg, order, &problem, |steps| context.work(steps))
            .then_some(())?;
        for &block in control.blocks() {
            let mut state = *solution.inflow(block);
            for inst in function.insts(block) {
                let before = state;
                problem.transfer(inst, &mut state);
                if let Op::PutStack(slot) = function.op(inst)
                    && !((before.0 | state.0) & group.of_slot(slot)).is_empty()
                {
                    fixed.insert(inst);
                    let message = "this store may decide when a destructor runs, so it stays";
                    context.remark(|| Remark::new(Outcome::Missed, "destructors", inst, message));
                }
            }
        }
    }
    Some(fixed)
}

/// Each guard or `assume` on a value that a slot still holds, with that slot.
fn tested_slots(function: &Function) -> FxHashMap<Inst, Slot> {
    let mut tested = FxHashMap::default();
    // A loaded value is still in its slot until the next store to that slot, the next call, or the
    // end of the block. Each of those advances `now`, so the walk must be in program order, and not
    // in the order in which the instructions were made.
    let mut loads = FxHashMap::<Value, (Slot, usize)>::default();
    let (mut stored_at, mut called_at, mut now) = (FxHashMap::<Slot, usize>::default(), 0, 0);
    for inst in function.insts_by_block() {
        match function.op(inst) {
            Op::GetStack(slot, _) => {
                loads.extend(function.result(inst).map(|it| (it, (slot, now))))
            }
            Op::GuardType(_) | Op::Assume(_) => {
                let is_current = |(slot, time): &&(Slot, usize)| {
                    *time >= called_at && stored_at.get(slot).is_none_or(|stored| time >= stored)
                };
                let load = loads.get(&function.args(inst)[0]).filter(is_current);
                tested.extend(load.map(|load| (inst, load.0)));
            }
            Op::PutStack(slot) => {
                now += 1;
                stored_at.insert(slot, now);
            }
            op if op.is_call() || function.next_inst(inst).is_none() => {
                now += 1;
                called_at = now;
            }
            _ => {}
        }
    }
    tested
}

/// The cells of the slots that are not clean.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Unclean(Cells);

impl Lattice for Unclean {
    fn join(&mut self, other: &Self) -> bool {
        let joined = Self(self.0 | other.0);
        std::mem::replace(self, joined) != joined
    }
}

struct Problem<'a> {
    function: &'a Function,
    module: &'a Module,
    group: Group<'a>,
    tested: &'a FxHashMap<Inst, Slot>,
}

impl Analysis for Problem<'_> {
    type Node = Block;
    type Step = Inst;
    type State = Unclean;

    const DIRECTION: Direction = Direction::Forward;

    fn bottom(&self) -> Unclean {
        Unclean::default()
    }

    /// Even a dead slot may own something.
    fn boundary(&self, _: Block, state: &mut Unclean) {
        state.0 = Cells::ALL;
    }

    fn steps(&self, block: Block) -> impl DoubleEndedIterator<Item = Inst> {
        Vec::from_iter(self.function.insts(block)).into_iter()
    }

    fn transfer(&self, inst: Inst, Unclean(unclean): &mut Unclean) {
        let Self { function, module, group, .. } = *self;
        let mut learn =
            |slot, ty: Type| *unclean &= !group.of_slot(slot).when(!module.may_reach_watched(ty));
        match function.op(inst) {
            Op::GetStack(slot, ty) | Op::GuardStack(slot, ty) => learn(slot, ty),
            Op::GuardType(ty) | Op::Assume(ty) => {
                self.tested.get(&inst).into_iter().for_each(|&it| learn(it, ty))
            }
            Op::PutStack(slot) => {
                let (cells, ty) = (group.of_slot(slot), function.type_of(function.args(inst)[0]));
                *unclean = *unclean & !cells | cells.when(module.may_reach_watched(ty));
            }
            op if op.is_call() => {
                let slots = function.slot_access(inst, module);
                *unclean |= group.of_set(slots.may_write()) | group.of_set(slots.writes());
            }
            _ => {}
        }
    }
}
