//! The edits that the sweeps plan, made once the values are known.

use std::ops::Range;

use super::ControlFlow;
use super::accesses::reference_tags;
use crate::analysis::{Cfg, Reaching, SsaRepair};
use crate::ir::{
    Edge, Editor, EntitySet, Function, Inst, MAX_REFINEMENTS, NewInst, Op, Operand, Position,
    Recipe, Repr, Slot, StateData, Type, Value, Virtual,
};
use crate::passes::manager::{Interrupt, counted};
use crate::passes::{Context, Outcome, Remark};
use crate::tables::Frugal;

/// Why and where a store is made.
#[derive(Clone, Copy)]
pub(super) enum Cause {
    Reader(Inst),
    /// The edge's target starts with the slot flushed, for a reader further on.
    Join(Edge),
    /// On another edge to its target the slot may be dead, or have another format.
    Conflict(Edge),
}

#[derive(Clone, Copy)]
pub(super) struct Store {
    pub(super) slot: Slot,
    pub(super) value: Reaching,
    /// What the slot already holds, if that is known.
    pub(super) in_memory: Option<Reaching>,
    pub(super) cause: Cause,
}

/// An instruction with a frame state, and the range of [`Plan::put_off`] that one group adds to it.
type Exit = (Inst, Range<u32>);

#[derive(Default)]
pub(super) struct Plan {
    pub(super) group_count: usize,
    forwarded: Vec<(Inst, Value, Reaching)>,
    stores: Vec<Store>,
    /// New loads on edges, each with the opaque node that stands for its result.
    loads: Vec<(Edge, Slot, Repr, Reaching)>,
    exits: Vec<Exit>,
    put_off: Vec<(Slot, Reaching)>,
    /// The original stores, each with its value if the plan relies on that being no reference.
    puts: Vec<(Inst, Option<Value>)>,
    kills: Vec<Inst>,
    withdrawn: EntitySet<Slot>,
    pending: Vec<(Slot, Operand)>,
    bindings: Vec<(Virtual, Recipe)>,
}

impl Plan {
    pub(super) fn clear(&mut self) {
        self.group_count = 0;
        self.forwarded.clear();
        self.stores.clear();
        self.exits.clear();
        self.put_off.clear();
        self.puts.clear();
        self.kills.clear();
        self.loads.clear();
        self.withdrawn.clear();
    }

    pub(super) fn forward(&mut self, load: Inst, result: Value, value: Reaching) {
        self.forwarded.add((load, result, value));
    }

    pub(super) fn store(&mut self, store: Store) {
        self.stores.add(store);
    }

    pub(super) fn load(&mut self, edge: Edge, slot: Slot, format: Repr, result: Reaching) {
        self.loads.add((edge, slot, format, result));
    }

    pub(super) fn put_off(&mut self, exit: Inst, stores: impl Iterator<Item = (Slot, Reaching)>) {
        let start = self.put_off.len() as u32;
        stores.for_each(|store| _ = self.put_off.add(store));
        self.exits.add((exit, start..self.put_off.len() as u32));
    }

    /// Gives `exit` the same pending stores as the previous exit.
    pub(super) fn put_off_as_before(&mut self, exit: Inst) {
        if let Some(last) = self.exits.last() {
            self.exits.add((exit, last.1.clone()));
        }
    }

    pub(super) fn retire_put(&mut self, put: Inst, relied_on: Option<Value>) {
        self.puts.add((put, relied_on));
    }

    pub(super) fn drop_kill(&mut self, kill: Inst) {
        self.kills.push(kill);
    }

    /// Cancels all that is planned for a slot, which leaves it in memory.
    pub(super) fn withdraw(&mut self, slot: Slot) {
        self.withdrawn.insert(slot);
    }

    /// Returns `None` if it is interrupted, and the function is then not valid.
    pub(super) fn apply(
        &mut self,
        editor: &mut Editor<'_>,
        context: &mut Context,
        ssa: &mut SsaRepair,
        control: ControlFlow<'_>,
        interrupt: &Interrupt,
    ) -> Option<()> {
        interrupt.check()?;
        let ControlFlow { cfg, dominators, .. } = control;
        // The limits have bounded this work, and it cannot stop halfway, so it is only counted.
        let _ = context.work(self.put_off.len() + self.stores.len() + self.loads.len());
        self.forget_withdrawn(editor);
        for &(edge, slot, format, node) in &self.loads {
            interrupt.check()?;
            let position = editor.position_on(edge);
            let load =
                editor.insert(position, NewInst::new(Op::GetStack(slot, format.into()), &[]));
            ssa.reveal(node, editor.result(load).expect("a load has a result"));
        }
        self.forwarded.iter().for_each(|&(_, result, node)| ssa.will_replace(result, node));
        ssa.solve_while(editor.module(), editor, cfg, dominators, || interrupt.check())?;

        for &(load, result, node) in &self.forwarded {
            interrupt.check()?;
            let value = ssa.value(editor, cfg, node);
            editor.replace(result, value);
            editor.remove(load);
        }
        self.extend_states(editor, ssa, cfg, interrupt)?;
        let mut made = 0;
        for store in &self.stores {
            interrupt.check()?;
            if store.in_memory.is_none_or(|old| {
                unrefined(editor, ssa, old) != unrefined(editor, ssa, store.value)
            }) {
                let value = ssa.value(editor, cfg, store.value);
                store.make(editor, context, value);
                made += 1;
            }
        }
        self.remove_puts(editor);
        self.kills.iter().for_each(|&kill| editor.remove(kill));
        if self.puts.len() + self.forwarded.len() > 0 {
            context.remark(|| {
                let puts = counted(self.puts.len(), "store");
                let loads = counted(self.forwarded.len(), "load");
                let message = format!("{puts} became {made}, with {loads} forwarded");
                Remark::new(Outcome::Done, "stores_sunk", None, message)
            });
        }
        Some(())
    }

    fn forget_withdrawn(&mut self, function: &Function) {
        if self.withdrawn.is_empty() {
            return;
        }
        let is_kept = |slot| !self.withdrawn.contains(slot);
        let has_kept_slot = |inst| function.op(inst).slot().is_some_and(is_kept);
        self.forwarded.retain(|load| has_kept_slot(load.0));
        self.puts.retain(|put| has_kept_slot(put.0));
        self.kills.retain(|&kill| has_kept_slot(kill));
        self.loads.retain(|load| is_kept(load.1));
        self.stores.retain(|store| is_kept(store.slot));

        let mut kept_before = vec![0];
        for store in &self.put_off {
            kept_before.push(kept_before[kept_before.len() - 1] + u32::from(is_kept(store.0)));
        }
        self.put_off.retain(|store| is_kept(store.0));
        self.exits.retain_mut(|(_, range)| {
            *range = kept_before[range.start as usize]..kept_before[range.end as usize];
            range.start < range.end
        });
    }

    fn extend_states(
        &mut self,
        editor: &mut Editor<'_>,
        ssa: &mut SsaRepair,
        cfg: &Cfg,
        interrupt: &Interrupt,
    ) -> Option<()> {
        if self.group_count > 1 {
            self.exits.sort_unstable_by_key(|exit| (exit.0, exit.1.start));
        }
        // Guards of one bytecode share a state, and should still do so.
        let mut last: Option<(_, &[Exit], _)> = None;
        for parts in self.exits.chunk_by(|left, right| left.0 == right.0) {
            interrupt.check()?;
            let exit = parts[0].0;
            let old = editor.state_of(exit).expect("only a frame state takes pending stores");
            if let Some((last_old, last_parts, new)) = last
                && last_old == old
                && last_parts.iter().map(|part| &part.1).eq(parts.iter().map(|part| &part.1))
            {
                editor.set_state(exit, new);
                continue;
            }
            let data = editor.state(old);
            let frame = data.frame();
            data.pending().clone_into(&mut self.pending);
            data.bindings().clone_into(&mut self.bindings);
            for (_, range) in parts {
                let stores = self.put_off[range.start as usize..range.end as usize].iter();
                self.pending.extend(
                    stores
                        .map(|&(slot, node)| (slot, Operand::Value(ssa.value(editor, cfg, node)))),
                );
            }
            let data =
                StateData::new(frame).with_pending(&self.pending).with_bindings(&self.bindings);
            let new = editor.add_checked_state(data);
            editor.set_state(exit, new);
            last = Some((old, parts, new));
        }
        Some(())
    }

    fn remove_puts(&self, editor: &mut Editor<'_>) {
        for &(put, relied_on) in &self.puts {
            let may_widen = |&value: &Value| {
                editor.repr(value) == Repr::Any
                    && editor.as_const(value).is_none()
                    && !editor
                        .defining_inst(value)
                        .is_some_and(|inst| matches!(editor.op(inst), Op::Box(_) | Op::BoxPair(_)))
            };
            match relied_on.filter(may_widen) {
                Some(value) => {
                    let no_reference = Type::any(
                        editor.module().possible_tags(Type::ANY) - reference_tags(editor.module()),
                    );
                    editor.rewrite(put, Op::Rely(no_reference), &[value]);
                }
                None => editor.remove(put),
            }
        }
    }
}

impl Store {
    fn make(&self, editor: &mut Editor<'_>, context: &mut Context, value: Value) {
        let (position, reader) = match self.cause {
            Cause::Reader(reader) => (Position::Before(reader), Some(reader)),
            Cause::Join(edge) | Cause::Conflict(edge) => (editor.position_on(edge), None),
        };
        let slot = self.slot;
        let store = editor
            .insert(position, NewInst::new(Op::PutStack(slot), &[value]).made_from(editor, reader));
        context.remark(|| {
            let missed = |code, why: &str| {
                Remark::new(Outcome::Missed, code, store, format!("{slot} is stored {why}"))
            };
            match self.cause {
                Cause::Reader(reader) => {
                    missed("store_for_reader", "because an instruction reads it").blaming([reader])
                }
                Cause::Join(_) => missed(
                    "store_before_join",
                    "on an edge, because a store after the join could run more often",
                ),
                Cause::Conflict(_) => missed(
                    "store_before_conflict",
                    "on an edge, because on another edge it may be dead or have a different format",
                ),
            }
        });
    }
}

/// What `node` is, through the guards that only narrow its type.
fn unrefined(function: &Function, ssa: &mut SsaRepair, node: Reaching) -> Reaching {
    let mut node = ssa.find(node);
    for _ in 0..MAX_REFINEMENTS {
        let Some(refined) = ssa.existing_value(node).and_then(|value| function.refined_from(value))
        else {
            break;
        };
        let refined = ssa.known(refined);
        node = ssa.find(refined);
    }
    node
}
