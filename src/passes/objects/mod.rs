//! The engine behind `escape`, `scalar_replace` and `materialize`. `docs/object-engine.md` carries one
//! example through all of it.
//!
//! It works in two phases. The [`solver`] *sweeps* the blocks in reverse postorder, and follows only
//! the structure of objects: which are virtual, what shape each has, and which fields link to other
//! objects. It changes nothing, and writes a [`plan`]. The [`rewrite`] then carries the plan out. There
//! each field is a variable of one SSA repair, so a store of a number costs the sweep nothing at a
//! join, and a field gets a block parameter only where it is read and differs.
//!
//! The sweep is optimistic. It guesses that loops change no structure, and that an object which a join
//! renames is dead under its old name. When a guess proves wrong, the solver records a
//! [lesson](lessons) and sweeps again. So the engine needs no liveness analysis, and most functions
//! are swept once or twice.
//!
//! | Part | Job |
//! |---|---|
//! | [`heap`] | the abstract heap: records, shapes and the persistent table |
//! | [`roster`], [`components`] | the objects of the function, and the work that each group of them may cause |
//! | [`bulk`], [`selects`] | edits that come first, and leave the sweep only simpler instructions |
//! | [`sparse`], [`keys`] | which elements of long arrays are followed |
//! | [`locks`] | the locks that are held on virtual objects |
//! | [`policy`], [`cost`] | what the host allows, and what pays at run time |
//! | [`planner`] | the current point of a sweep, and making objects real |
//! | [`transfer`] | what one instruction does to the heap |
//! | [`join`] | what heaps become where paths meet |
//! | [`solver`], [`lessons`] | the order of visits, what is retried, and when to fall back |
//! | [`plan`] | the result, which prints and checks itself |
//! | [`rewrite`] | carries out a plan, and decides nothing |
//! | [`fates`](mod@fates), [`obstacles`] | what became of each allocation, and what another round could change |

mod bulk;
mod components;
mod cost;
mod fates;
mod heap;
mod join;
mod keys;
mod lessons;
mod locks;
mod obstacles;
mod plan;
mod planner;
mod policy;
mod reason;
mod rewrite;
mod roster;
mod search;
mod selects;
mod solver;
mod sparse;
#[cfg(test)]
mod testing;
mod transfer;

pub(super) use fates::{Cause, Remains};
pub(super) use policy::{Goal, Policy};
pub use reason::EscapeReason;
pub(super) use search::{PlainUses, Through, allocations_behind};

use super::{Context, Outcome, Remark};
use crate::ir::{Editor, EntitySet, Inst, Topic};
use fates::{Fate, fates};
use plan::{Inventory, Plan};
use solver::Solver;

/// The fate of each allocation, with nothing changed. There are none if the budget runs out.
pub(super) fn analyze(editor: &Editor<'_>, context: &mut Context, policy: Policy) -> Vec<Fate> {
    if !editor.has_any(Topic::New) {
        return Vec::new();
    }
    let finish =
        |editor: &mut &Editor<'_>,
         _: &mut Context,
         plan: &mut Plan<'_>,
         inventory: &mut Inventory| { Some(fates(editor, plan, &inventory.roster)) };
    with_plan(&mut { editor }, context, Policy { wants_fates: true, ..policy }, &[], finish)
        .unwrap_or_default()
}

/// What `scalar_replace` would leave of each allocation. It edits and burns fuel, so ask on a copy.
pub(super) fn forecast(editor: &mut Editor<'_>, context: &mut Context) -> Vec<(Inst, Remains)> {
    let policy = Policy::new(Goal::Replace);
    bulk::split_short_ranges(editor, context, policy);
    let fates = analyze(editor, context, policy);
    fates.iter().map(|fate| (fate.site, fate.remains(editor))).collect()
}

/// Plans, remarks and rewrites. Says whether every allocation got its chance, with neither the fuel
/// nor the budget running out.
pub(super) fn transform(editor: &mut Editor<'_>, context: &mut Context, policy: Policy) -> bool {
    transform_observed(editor, context, policy, &[], |_| {})
}

/// Like [`transform`], but it leaves the `spared` allocations as they are. Returns those of `sites`
/// that are still allocated on some path.
pub(super) fn remove_all(
    editor: &mut Editor<'_>,
    context: &mut Context,
    policy: Policy,
    sites: &[Inst],
    spared: &[Inst],
) -> Vec<Inst> {
    let mut removed = EntitySet::new();
    let is_done = transform_observed(
        editor,
        context,
        Policy { wants_fates: true, ..policy },
        spared,
        |fates| {
            removed.clear();
            removed.extend(fates.iter().filter(|it| it.is_removed()).map(|it| it.site));
        },
    );
    sites.iter().copied().filter(|&site| !is_done || !removed.contains(site)).collect()
}

/// Shows `observe` the fates of each plan that it tries to carry out, if the policy wants them.
fn transform_observed(
    mut editor: &mut Editor<'_>,
    context: &mut Context,
    policy: Policy,
    spared: &[Inst],
    mut observe: impl FnMut(&[Fate]),
) -> bool {
    if !editor.has_any(Topic::New) {
        return true;
    }
    if policy.goal == Goal::Replace {
        bulk::split_short_ranges(editor, context, policy);
        selects::branch_on_objects(editor, context);
    }
    let outcome =
        with_plan(&mut editor, context, policy, spared, |editor, context, plan, inventory| {
            let is_priced = rewrite::may_be_costly(editor, context, inventory);
            context.tentatively(editor, is_priced, |editor, context, interrupt| {
                if policy.wants_fates {
                    observe(&fates(editor, plan, &inventory.roster));
                }
                if context.wants_remarks() {
                    fates(editor, plan, &inventory.roster)
                        .into_iter()
                        .flat_map(|fate| fate.remarks(policy.goal))
                        .for_each(|remark| context.remark(|| remark));
                }
                obstacles::note_kept(editor, context, policy, &inventory.roster);
                rewrite::carry_out(editor, context, interrupt, plan, inventory, policy, is_priced)?;
                Some(!inventory.roster.ran_out_of_fuel())
            })
        });
    outcome.unwrap_or_else(|| {
        let message = "the budget ran out or the run was cancelled, so every allocation stays";
        context.remark(|| Remark::new(Outcome::Missed, "gave_up", None, message));
        false
    })
}

/// Sweeps until a plan is settled, and hands that to `finish`. If `finish` abandons some component
/// and returns `None`, it plans again without that. `None` if the solver gives up.
fn with_plan<'f, E: std::ops::Deref<Target = Editor<'f>>, R>(
    editor: &mut E,
    context: &mut Context,
    policy: Policy,
    spared: &[Inst],
    mut finish: impl FnMut(&mut E, &mut Context, &mut Plan<'_>, &mut Inventory) -> Option<R>,
) -> Option<R> {
    context.with_scratch(|(inventory, idle): &mut (Inventory, Plan<'static>), context| {
        context.with_arena(|arena, context| {
            let mut solver = Solver::new(editor, context, policy, inventory);
            for &site in spared {
                let object = inventory.roster.born_at(site).expect("every `new` has an object");
                inventory.roster.keep(object, EscapeReason::Other);
            }
            loop {
                arena.reset();
                let (mut plan, mut result) = (idle.recycle(), None);
                if solver.step(editor, context, inventory, arena, &mut plan) {
                    solver.return_memory(context);
                    context.end_phase(editor);
                    let print = || plan::print(editor, &plan, inventory, solver.sweeps());
                    if cfg!(debug_assertions)
                        && let Err(fault) = plan::check(editor, editor.module(), &plan, policy)
                    {
                        panic!("the plan is wrong: {fault}\n{}", print());
                    }
                    context.show_plan(print);
                    result = finish(editor, context, &mut plan, inventory);
                }
                *idle = plan.recycle();
                if result.is_some() || !solver.prepare_next(context, inventory) {
                    solver.return_memory(context);
                    return result;
                }
            }
        })
    })
}
