//! Checks a plan against its function, without looking at the sweep that made it. Debug builds run
//! this before every rewrite, so that a fault shows as a broken rule and not as wrong code.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Change, Cut, Held, Move, Plan, Point, Step};
use crate::ir::{Block, Edge, EntitySet, Function, Inst, Module, Repr, Value};
use crate::passes::objects::heap::{Link, Object, Status};
use crate::passes::objects::policy::Policy;

macro_rules! require {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(format!($($message)*));
        }
    };
}

/// The first rule that the plan breaks.
pub(in crate::passes::objects) fn check(
    function: &Function,
    module: &Module,
    plan: &Plan<'_>,
    policy: Policy,
) -> Result<(), String> {
    let mut steps = FxHashMap::<Point, Vec<Step<'_>>>::default();
    for &(point, step) in &plan.steps {
        check_step(module, step, policy).map_err(|fault| format!("at {point:?}, {fault}"))?;
        if let Step::Move(moves) = step {
            let is_boxed = |link: &Link| link.part.decl(module).ty().repr() == Repr::Any;
            let links_box = moves.iter().any(|one| one.record.links.iter().any(is_boxed));
            require!(
                plan.has_boxes || !links_box,
                "at {point:?}, an `any` holds an object, yet none is kept boxed"
            );
        }
        steps.entry(point).or_default().push(step);
    }
    let at = |point| steps.get(&point).map_or(&[][..], Vec::as_slice);
    let (mut taken, mut exits, mut undefined) =
        (FxHashMap::default(), EntitySet::new(), EntitySet::new());
    for &cut in &plan.cuts {
        match cut {
            Cut::Take(edge) => _ = taken.insert(function.source(edge), edge),
            Cut::Exit(inst) => _ = exits.insert(inst),
            Cut::Unreachable(inst) => _ = undefined.insert(inst),
        }
    }

    // Every value that is an object goes, so all code that can still run must do without it.
    let (mut pending, mut seen) = (vec![function.entry()], EntitySet::<Block>::new());
    'blocks: while let Some(block) = pending.pop() {
        for inst in function.insts(block) {
            if undefined.contains(inst) {
                continue 'blocks;
            }
            check_inst(function, plan, inst, at(Point::Before(inst)), exits.contains(inst))?;
            if exits.contains(inst) {
                continue 'blocks;
            }
        }
        for &edge in taken.get(&block).map_or(function.edges(block), std::slice::from_ref) {
            check_edge(function, plan, edge, at(Point::On(edge, block)))?;
            pending.extend(Some(function.target(edge)).filter(|&target| seen.insert(target)));
        }
    }
    Ok(())
}

/// The rules that hold within one step.
fn check_step(module: &Module, step: Step<'_>, policy: Policy) -> Result<(), String> {
    match step {
        Step::Materialize(changes) => check_changes(module, changes),
        Step::Describe(held)
            if !policy.allows_recipes() && held.iter().any(|held| held.record.is_virtual()) =>
        {
            Err("a frame state would need a recipe".to_owned())
        }
        Step::Describe(held) | Step::KeepAlive(held) => check_held(held),
        Step::Move(moves) => check_moves(moves),
        _ => Ok(()),
    }
}

fn check_changes(module: &Module, changes: &[Change<'_>]) -> Result<(), String> {
    let allocated = changes.iter().filter(|change| change.before.is_virtual());
    let mut later: FxHashSet<Object> = allocated.map(|change| change.object).collect();
    for &Change { object, before, after, aliases } in changes {
        require!(
            matches!(after.status, Status::Private | Status::Leaked),
            "{object:?} is materialized but not real"
        );
        require!(
            !before.is_conditional() || after.status == Status::Leaked,
            "{object:?} may have leaked, yet becomes private"
        );
        for link in before.links.iter().filter(|link| link.part.decl(module).is_required()) {
            require!(
                !later.contains(&link.object),
                "{object:?} is allocated before {:?}, which its `new` takes",
                link.object
            );
        }
        require!(
            aliases.is_empty() || after.status == Status::Leaked,
            "{object:?} has aliases, yet becomes private"
        );
        require!(later.remove(&object) || !before.is_virtual(), "{object:?} is allocated twice");
    }
    Ok(())
}

fn check_held(held: &[Held<'_>]) -> Result<(), String> {
    let objects: FxHashSet<Object> = held.iter().map(|held| held.object).collect();
    for &Held { object, record, .. } in held {
        for link in record.links {
            require!(!link.deferred, "{object:?} is held with a store still deferred");
            require!(
                !record.is_virtual() || objects.contains(&link.object),
                "{object:?} is held without its child {:?}",
                link.object
            );
        }
    }
    Ok(())
}

fn check_moves(moves: &[Move<'_>]) -> Result<(), String> {
    let mut targets = FxHashSet::default();
    for &Move { target, record, source, .. } in moves {
        require!(targets.insert(target), "{target:?} is set twice");
        let fits = source
            .alternatives()
            .shapes
            .iter()
            .all(|shape| record.form.shapes.iter().any(|other| other == shape));
        require!(fits, "{target:?} lacks a shape that its input may have");
        require!(
            source.alternatives().real.is_none() || record.form.real.is_some(),
            "{target:?} cannot be real, but its input may be"
        );
    }
    Ok(())
}

fn is_passed_real(steps: &[Step<'_>], position: usize, object: Object) -> bool {
    steps.iter().any(|step| match *step {
        Step::UseReal { position: at, object: passed }
        | Step::OnlyIfReal { position: at, object: passed } => (at, passed) == (position, object),
        _ => false,
    })
}

fn check_inst(
    function: &Function,
    plan: &Plan<'_>,
    inst: Inst,
    steps: &[Step<'_>],
    becomes_exit: bool,
) -> Result<(), String> {
    let object_of = |value: Value| plan.symbols[value].object();
    let removes = |step: &Step<'_>| {
        matches!(
            step,
            Step::Create(..)
                | Step::Remove
                | Step::WriteRange(_)
                | Step::Answer(_)
                | Step::KeepAlive(_)
                | Step::LoadChild { .. }
        )
    };
    let rewrites = |step: &Step<'_>| matches!(step, Step::Access { .. } | Step::Compare { .. });
    if let Some(position) = steps.iter().position(removes) {
        require!(position + 1 == steps.len(), "{inst} has a step after its removal");
        return Ok(());
    }
    if !becomes_exit && !steps.iter().any(rewrites) {
        for (position, &arg) in function.args(inst).iter().enumerate() {
            require!(
                object_of(arg).is_none_or(|object| is_passed_real(steps, position, object)),
                "{inst} still uses the object {arg}"
            );
        }
        require!(
            function.results(inst).all(|result| object_of(result).is_none()),
            "{inst} stays, but its result is an object"
        );
    }
    if let Some(state) = function.state_of(inst) {
        let described = steps
            .iter()
            .filter_map(|step| if let Step::Describe(held) = step { Some(*held) } else { None });
        let described: FxHashSet<Object> = described.flatten().map(|held| held.object).collect();
        let mut missing = None;
        function.for_each_operand(state, |operand| {
            missing = missing.or(operand.value().filter(|&value| {
                object_of(value).is_some_and(|object| !described.contains(&object))
            }));
        });
        require!(
            missing.is_none(),
            "the state of {inst} holds {missing:?}, which is not described"
        );
    }
    Ok(())
}

fn check_edge(
    function: &Function,
    plan: &Plan<'_>,
    edge: Edge,
    steps: &[Step<'_>],
) -> Result<(), String> {
    let passed_real: FxHashSet<usize> = steps
        .iter()
        .filter_map(
            |step| if let Step::UseReal { position, .. } = step { Some(*position) } else { None },
        )
        .collect();
    let params = function.params(function.target(edge));
    for (position, (&arg, &param)) in function.edge_args(edge).iter().zip(params).enumerate() {
        let is_lost =
            plan.symbols[arg].object().is_some() && plan.symbols[param].object().is_none();
        require!(
            !is_lost || passed_real.contains(&position),
            "{edge} still passes the object {arg}"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::passes::objects::policy::Goal;
    use crate::passes::objects::testing::{apply_block, steps_of};

    /// What the check says of a right plan after `damage`.
    fn verdict(goal: Goal, damage: impl FnOnce(&mut Vec<(Point, Step<'_>)>)) -> Result<(), String> {
        let body = "%a = new Cell\n%b = new Cell\nstore Cell.next %a, %b\nguard %c before 1(%a)\nstore_global kept %a\nreturn";
        let mut verdict = None;
        steps_of(Goal::Replace, body, |planner, lessons| {
            apply_block(planner, lessons, planner.function.entry());
            damage(&mut planner.plan.steps);
            verdict =
                Some(check(planner.function, planner.module, &planner.plan, Policy::new(goal)));
        });
        verdict.unwrap()
    }

    #[test]
    fn each_kind_of_damage_is_found() {
        assert_eq!(verdict(Goal::Replace, |_| {}), Ok(()));
        let fails = |goal, damage: fn(&mut Vec<(Point, Step<'_>)>), expected: &str| {
            let fault = verdict(goal, damage).unwrap_err();
            assert!(fault.contains(expected), "{fault}");
        };
        fails(Goal::Sink, |_| {}, "would need a recipe");
        fails(Goal::Replace, |steps| _ = steps.remove(0), "its result is an object");
        fails(Goal::Replace, |steps| steps.insert(1, steps[0]), "a step after its removal");
        fails(Goal::Replace, |steps| _ = steps.remove(3), "which is not described");
        fails(Goal::Replace, |steps| _ = steps.pop(), "still uses the object");
        let drop_child: fn(&mut Vec<(Point, Step<'_>)>) = |steps| {
            let Step::Describe(held) = &mut steps[3].1 else { panic!() };
            *held = &held[..1];
        };
        fails(Goal::Replace, drop_child, "without its child");
    }
}
