//! Weakens each type guard to what its uses rely on, so that fewer inputs leave compiled code.
//!
//! ```text
//! a = guard_type x, int                a = guard_type x, int | float | nil
//! b = guard_type y, Circle      =>     b = guard_type y, Shape
//! c = guard_type z, string
//! needs_uncounted(a)                   needs_uncounted(a)
//! store Shape.name, b, c               store Shape.name, b, z
//! ```
//!
//! Each use *demands* a type of its operand, an upper bound. Demands travel backward through
//! copies, block parameters, slots, `assume` and other guards, and meet by intersection. A guard is
//! removed if what is known before it already meets its demand. Otherwise it tests the widest type
//! that does, among those that the host can test. Types then flow forward again and stay within the
//! demands, so no operation receives a value outside what it relies on.
//!
//! A guard also stays as strong as the later guards that it makes redundant (`repeats`).
//!
//! Both directions are problems on the sparse solver (`demands`, `reflow`), over a graph of values and
//! versions of slots (`graph`, `slots`). A demand or a type changes at most once per tag and per level
//! of layouts, so the pass is linear. A function with no `guard_type` or `guard_stack` costs nothing.

mod demands;
mod graph;
mod query;
mod reflow;
mod repeats;
mod slots;
mod testable;
mod uses;

pub use query::{GuardFate, TypeDemands};

use super::{Context, Outcome, Pass, Remark};
use crate::analysis::SsaRepair;
use crate::ir::{Editor, EntitySet, Inst, Module, Op, Topic, Type, Value};
use crate::passes::manager::{Configurable, Setting, counted};

use demands::Demands;
use graph::{Guard, Source, TypeGraph};
use reflow::Widened;
use repeats::Repeats;
use slots::SlotLinks;
use testable::Types;

/// The pass `guard_relax`: weakens or removes `guard_type` and `guard_stack`.
///
/// [`TypeDemands`] tells what it would do, without doing it.
#[derive(Clone, Debug, Default)]
pub struct GuardRelax {
    exact_tags: bool,
}

impl GuardRelax {
    /// The pass, free to use all of the module's categories.
    pub fn new() -> Self {
        Self::default()
    }

    /// With exact tags, a guard goes altogether or keeps its tags, and only its layout may relax. A
    /// profiling tier wants that: the guards that stay still tell the tag.
    pub fn with_exact_tags(self, exact_tags: bool) -> Self {
        Self { exact_tags }
    }
}

impl Configurable for GuardRelax {
    fn settings_mut(&mut self) -> Vec<(&'static str, Setting<'_>)> {
        vec![("exact_tags", Setting::Flag(&mut self.exact_tags))]
    }
}

impl Pass for GuardRelax {
    fn name(&self) -> &'static str {
        "guard_relax"
    }

    fn description(&self) -> &'static str {
        "weakens type guards to what their uses rely on"
    }

    fn settings(&self) -> String {
        self.changed_settings()
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        let editor = &mut *editor.batch();
        if !editor.has_any(Topic::TypeGuard) || !context.work(editor.inst_count()) {
            return;
        }
        let types = Types::new(editor.module(), self.exact_tags);
        context.with_scratch(|scratch: &mut Scratch, context| {
            if !scratch.solve_demands(editor, context, types)
                || !scratch.keep_repeated(editor, context, types)
            {
                return;
            }
            let Scratch { graph, demands, widened, .. } = scratch;
            // A guard that keeps its type is always safe, so fuel may run out anywhere.
            let mut unfueled = EntitySet::new();
            for guard in graph.guards.iter_mut().filter(|guard| guard.changes()) {
                if !context.decide() {
                    guard.relaxed = Some(guard.tested);
                    unfueled.insert(guard.inst);
                }
            }
            if !widened.after_relaxing(types, graph, demands, |steps| context.work(steps)) {
                return;
            }
            for guard in graph.guards.iter().filter(|guard| !unfueled.contains(guard.inst)) {
                context.remark(|| report(editor, types, guard));
            }
            retype_values(editor, types, widened.values(graph));
            for guard in graph.guards.iter().filter(|guard| guard.changes()) {
                rewrite_guard(editor, types, guard.inst, guard.relaxed);
            }
        });
    }
}

#[derive(Default)]
struct Scratch {
    graph: TypeGraph,
    slots: SlotLinks,
    demands: Demands,
    repeats: Repeats,
    widened: Widened,
}

impl Scratch {
    /// Tightens the guards that make later ones redundant, and says whether the budget lasted.
    fn keep_repeated(
        &mut self,
        editor: &Editor<'_>,
        context: &mut Context,
        types: Types<'_>,
    ) -> bool {
        if !Repeats::are_possible(&self.graph) {
            return true;
        }
        let (cfg, dominators, frequencies) =
            (context.cfg(editor), context.dominators(editor), context.frequencies(editor));
        let source = Source { types, function: editor, cfg: &cfg };
        let uses = self.repeats.demands(source, &self.graph, &dominators, &frequencies);
        self.demands.tighten(types, &mut self.graph, uses, |steps| context.work(steps))
    }

    /// Finds each guard's widest type, and says whether the budget lasted.
    fn solve_demands(
        &mut self,
        editor: &Editor<'_>,
        context: &mut Context,
        types: Types<'_>,
    ) -> bool {
        let Self { graph, slots, demands, .. } = self;
        let cfg = context.cfg(editor);
        let source = Source { types, function: editor, cfg: &cfg };
        demands.prepare(source, graph);
        // Linking the slots costs more than all the rest, and most demands never reach one.
        if !graph.has_typed_slots {
            let is_solved = demands.solve(source, graph, |steps| context.work(steps));
            if !is_solved || !demands.hold_an_unlinked_load(graph) {
                return is_solved;
            }
        }
        let dominators = context.dominators(editor);
        let is_linked = context.with_scratch(|ssa: &mut SsaRepair, context| {
            slots.add_to(graph, source, &dominators, ssa, |steps| context.work(steps))
        });
        if is_linked && let Some(first) = slots.hard.iter().next() {
            context.remark(|| {
                let count = counted(slots.hard.len(), "slot");
                let message = format!(
                    "following types through {count}, from {first} up, would take too long; \
                     the guards on their values stay"
                );
                Remark::new(Outcome::Missed, "hard_slots", None, message)
            });
        }
        is_linked && demands.solve(source, graph, |steps| context.work(steps))
    }
}

fn retype_values(
    editor: &mut Editor<'_>,
    types: Types<'_>,
    widened: impl Iterator<Item = (Value, Type)>,
) {
    for (value, ty) in widened {
        let ty = types.in_repr(ty, editor.repr(value));
        editor.set_type(value, ty);
        if let Some(inst) = editor.defining_inst(value)
            && let Op::GetStack(slot, _) = editor.op(inst)
        {
            editor.rewrite(inst, Op::GetStack(slot, ty), &[]);
        }
    }
}

fn rewrite_guard(editor: &mut Editor<'_>, types: Types<'_>, inst: Inst, relaxed: Option<Type>) {
    let operand = editor.args(inst).first().copied();
    match (editor.op(inst), relaxed) {
        (_, None) => editor.fold(inst, operand.as_slice()),
        (Op::GuardStack(slot, old), Some(ty)) => {
            editor.rewrite(inst, Op::GuardStack(slot, types.in_repr(ty, old.repr())), &[])
        }
        (Op::GuardType(old), Some(ty)) => {
            editor.rewrite(inst, Op::GuardType(types.in_repr(ty, old.repr())), operand.as_slice())
        }
        _ => unreachable!("only type guards are relaxed"),
    }
}

fn report(editor: &Editor<'_>, types: Types<'_>, guard: &Guard) -> Remark {
    let fate = GuardFate::new(editor, types, guard);
    let old = accepted(types.module, fate.old_type());
    let (outcome, code, message) = match fate.new_type() {
        None => (Outcome::Done, "guard_removed", format!("nothing needs this test for {old}")),
        Some(new) if guard.changes() => {
            let new = accepted(types.module, new);
            (Outcome::Done, "guard_relaxed", format!("it now accepts {new}, not just {old}"))
        }
        Some(_) => (
            Outcome::Missed,
            "guard_held",
            format!("no test wider than {old} is enough for its uses"),
        ),
    };
    Remark::new(outcome, code, guard.inst, message).blaming(fate.blame())
}

/// The names of the tags and the layout that a guard for this type lets through.
fn accepted(module: &Module, ty: Type) -> String {
    let layout = ty.layout().map(|layout| module.layout(layout));
    let name = |tag| match layout.filter(|layout| layout.tag() == tag) {
        Some(layout) => layout.name(),
        None => module.tag(tag).name(),
    };
    let names: Vec<_> = module.possible_tags(ty).iter().map(name).collect();
    if names.is_empty() { "an empty type".to_owned() } else { format!("`{}`", names.join(" | ")) }
}
