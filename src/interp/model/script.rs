//! What two runs that are compared must agree on, and that an optimized function no longer shows.
//!
//! A pass may leave anything in a dead slot, so no observer may look at one. Which slots are dead
//! is known only to the run of the original, which *leads* and writes it down. The other *follows*.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::ir::{
    Const, Func, Function, HeapClass, HostOp, Layout, Module, Op, Repr, Slot, SlotInfo, SlotSet,
    Storage, Type,
};

/// Something that looks at slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Observer {
    Operation(HostOp),
    /// A function without a body.
    Unknown(Func),
    /// The effect that ends the epoch, which must not inherit what a droppable operation found dead.
    Effect,
    /// The choice of formats for the slots that an operation writes.
    Writes,
    Collector,
    /// The exits with this innermost token.
    Exit(u64),
    Caller,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Seen {
    Not,
    /// Dead on at least one visit.
    Dead,
    Holding(Repr),
}

/// What the original's code says of the inputs and the host that would exercise it.
#[derive(Debug, Default)]
pub(in crate::interp) struct Facts {
    pub(super) slots: SlotInfo,
    /// The type that a parameter is first guarded to have.
    pub(super) param_guards: Vec<Option<Type>>,
    /// The type that a slot is first read or guarded as.
    pub(super) slot_types: Vec<Option<Type>>,
    /// The layouts of what it asks `is_frozen`. Freezing others would only make its stores undefined.
    pub(super) freezable: Vec<Layout>,
    pub(super) raw_places: Vec<(u64, Storage, HeapClass)>,
    pub(super) keeps_alive: bool,
}

impl Facts {
    pub(in crate::interp) fn of(module: &Module, root: &Function) -> Self {
        let params = root.params(root.entry());
        let mut facts = Self {
            slots: root.slots().clone(),
            param_guards: vec![None; params.len()],
            slot_types: vec![None; root.slots().count()],

            ..Self::default()
        };
        let mut mixed = SlotSet::new();
        for inst in root.all_insts() {
            match root.op(inst) {
                Op::GuardType(ty) => {
                    if let Some(at) = params.iter().position(|&it| it == root.args(inst)[0]) {
                        facts.param_guards[at].get_or_insert(ty);
                    }
                }
                Op::GetStack(slot, ty) | Op::GuardStack(slot, ty) => {
                    let first = facts.slot_types[slot.index()].get_or_insert(ty);
                    if first.repr() != ty.repr() {
                        mixed.insert(slot);
                    }
                }
                _ => {}
            }
        }
        for slot in mixed.below(root.slots().count()) {
            if root.slots().format().is_none() && root.slots().initialized().contains(slot) {
                facts.slot_types[slot.index()] = type_read_on_entry(root, slot);
            }
        }
        module.funcs().filter_map(|func| module.body(func)).for_each(|body| facts.scan(body));
        facts
    }

    fn scan(&mut self, function: &Function) {
        for inst in function.all_insts() {
            match function.op(inst) {
                Op::IsFrozen => {
                    self.freezable.extend(function.type_of(function.args(inst)[0]).layout())
                }
                Op::KeepAlive => self.keeps_alive = true,
                Op::LoadRaw(storage, class) | Op::StoreRaw(storage, class) => {
                    if let Some(Const::Ptr(address)) = function.as_const(function.args(inst)[0]) {
                        self.raw_places.push((address, storage, class));
                    }
                }
                _ => {}
            }
        }
    }
}

/// The type of a read that no store to the slot comes before, on some path from the entry.
fn type_read_on_entry(function: &Function, slot: Slot) -> Option<Type> {
    let mut seen = vec![false; function.block_bound()];
    let mut work = vec![function.entry()];
    while let Some(block) = work.pop() {
        match function.insts(block).map(|inst| function.op(inst)).find(|op| op.slot() == Some(slot))
        {
            Some(Op::GetStack(_, ty) | Op::GuardStack(_, ty)) => return Some(ty),
            Some(_) => {}
            None => {
                let targets = function.edges(block).iter().map(|&edge| function.target(edge));
                work.extend(targets.filter(|it| !std::mem::replace(&mut seen[it.index()], true)));
            }
        }
    }
    None
}

/// The format in which a function first reads a slot.
pub(super) fn format_read(function: &Function, slot: Slot) -> Option<Repr> {
    function.all_insts().find_map(|inst| match function.op(inst) {
        Op::GetStack(read, ty) | Op::GuardStack(read, ty) if read == slot => Some(ty.repr()),
        _ => None,
    })
}

#[derive(Clone, Debug, Default)]
pub(in crate::interp) struct Script {
    pub(super) facts: Arc<Facts>,
    /// By the number of effects so far, and the observer.
    pub(super) slots: FxHashMap<(u64, Observer), SmallVec<[Seen; 16]>>,
    /// An observer found a slot dead that it had looked at before, so the leader must run again.
    pub(in crate::interp) stale: bool,
}

impl Script {
    pub(in crate::interp) fn new(facts: Arc<Facts>) -> Self {
        Self { facts, ..Self::default() }
    }
}
