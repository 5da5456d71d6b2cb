//! The edits that the sweeps plan, made once the values are known.

use std::ops::Range;

use super::accesses::reference_tags;
use crate::analysis::{Cfg, Reaching, SsaRepair};
use crate::ir::{
    Edge, Editor, Function, Inst, NewInst, Op, Operand, Position, Recipe, Repr, Slot, StateData,
    Type, Value, Virtual,
};
use crate::passes::manager::counted;
use crate::passes::{Context, Outcome, Remark};
use crate::tables::Frugal;

use crate::ir::MAX_REFINEMENTS;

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

/// An instruction with a frame state, once for each group, and its range of [`Plan::put_off`].
type Exit = (Inst, Range<u32>);

#[derive(Default)]
pub(super) struct Plan {
    pub(super) group_count: usize,
    forwarded: Vec<(Inst, Value, Reaching)>,
    stores: Vec<Store>,
    exits: Vec<Exit>,
    put_off: Vec<(Slot, Reaching)>,
    /// With the value, if the plan relies on its being no reference.
    puts: Vec<(Inst, Option<Value>)>,
    dropped: Vec<Inst>,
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
        self.dropped.clear();
    }

    pub(super) fn forward(&mut self, load: Inst, result: Value, value: Reaching) {
        self.forwarded.add((load, result, value));
    }

    pub(super) fn store(&mut self, store: Store) {
        self.stores.add(store);
    }

    pub(super) fn put_off(&mut self, exit: Inst, stores: impl Iterator<Item = (Slot, Reaching)>) {
        let start = self.put_off.len() as u32;
        stores.for_each(|store| _ = self.put_off.add(store));
        self.exits.add((exit, start..self.put_off.len() as u32));
    }

    /// Gives `exit` the pending stores of the one before.
    pub(super) fn put_off_as_before(&mut self, exit: Inst) {
        if let Some(last) = self.exits.last() {
            self.exits.add((exit, last.1.clone()));
        }
    }

    pub(super) fn retire_put(&mut self, put: Inst, relied_on: Option<Value>) {
        self.puts.add((put, relied_on));
    }

    pub(super) fn drop_inst(&mut self, inst: Inst) {
        self.dropped.push(inst);
    }

    pub(super) fn apply(
        &mut self,
        editor: &mut Editor<'_>,
        context: &mut Context,
        ssa: &mut SsaRepair,
        cfg: &Cfg,
    ) {
        for &(load, result, node) in &self.forwarded {
            let value = ssa.value(editor, cfg, node);
            editor.replace(result, value);
            editor.remove(load);
        }
        self.extend_states(editor, ssa, cfg);
        let mut made = 0;
        for store in &self.stores {
            if store.in_memory.is_none_or(|old| {
                unrefined(editor, ssa, old) != unrefined(editor, ssa, store.value)
            }) {
                let value = ssa.value(editor, cfg, store.value);
                store.make(editor, context, value);
                made += 1;
            }
        }
        self.remove_puts(editor);
        self.dropped.iter().for_each(|&inst| editor.remove(inst));
        let _ = context.work(self.put_off.len());
        if self.puts.len() + self.forwarded.len() > 0 {
            context.remark(|| {
                let (puts, loads) = (self.puts.len(), self.forwarded.len());
                Remark::new(
                    Outcome::Done,
                    "stores_sunk",
                    None,
                    format!(
                        "{} became {made}, with {} forwarded",
                        counted(puts, "store"),
                        counted(loads, "load")
                    ),
                )
            });
        }
    }

    fn extend_states(&mut self, editor: &mut Editor<'_>, ssa: &mut SsaRepair, cfg: &Cfg) {
        if self.group_count > 1 {
            self.exits.sort_unstable_by_key(|exit| (exit.0, exit.1.start));
        }
        // Guards of one bytecode share a state, and should still do so.
        let mut last: Option<(_, &[Exit], _)> = None;
        for parts in self.exits.chunk_by(|left, right| left.0 == right.0) {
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
            let new = editor.add_state(
                StateData::new(frame).with_pending(&self.pending).with_bindings(&self.bindings),
            );
            editor.set_state(exit, new);
            last = Some((old, parts, new));
        }
    }

    fn remove_puts(&self, editor: &mut Editor<'_>) {
        for &(put, relied_on) in &self.puts {
            let may_widen = |&value: &Value| {
                editor.repr(value) == Repr::Any
                    && editor.as_const(value).is_none()
                    && !editor
                        .defining_inst(value)
                        .is_some_and(|inst| matches!(editor.op(inst), Op::Box(_)))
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
        let (position, origin) = match self.cause {
            Cause::Reader(reader) => (Position::Before(reader), editor.origin(reader)),
            Cause::Join(edge) | Cause::Conflict(edge) => (editor.position_on(edge), None),
        };
        let slot = self.slot;
        let store =
            editor.insert(position, NewInst::new(Op::PutStack(slot), &[value]).with_origin(origin));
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
