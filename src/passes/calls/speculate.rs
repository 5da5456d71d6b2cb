//! Gives an indirect call a direct one for each callee that is likely, so that those can be inlined.
//!
//! ```text
//! profile @f, 0.8                    code = load c.code
//! r = call_closure c.code(c)   =>    branch code == @f, usual, other
//!                                  usual: r = call @f(c)
//!                                  other: r = call_closure c.code(c)
//! ```
//!
//! A profile is never taken as proof: the code is always tested. Where the profile has a frame state and
//! covers nearly all calls, the last test is a guard, and no indirect call is left.

use smallvec::SmallVec;

use super::direct_calls::is_indirect;
use super::seams::{append_call, cut_out, fork};
use super::webs::renamed;
use crate::analysis::Cfg;
use crate::ir::{
    Cond, Const, Editor, Func, Inst, NewInst, Op, Position, State, Topic, Type, Value, ValueDef,
};
use crate::passes::{Context, Outcome, Remark};

/// A callee with a smaller share of the calls is not worth a test.
const SMALLEST_SHARE: f64 = 0.25;
/// The last test becomes a guard only if the callees have this share of the calls together, since
/// every other call then exits.
const GUARDED_SHARE: f64 = 0.99;
/// The most callees that one call is tested for.
const MAX_CALLEES: usize = 3;
/// How many names of a closure are looked at in a search for its `new`s.
const MAX_NAMES: usize = 16;
/// The share of a call's runs that is assumed to go to closures from outside the function. It is
/// low so that a closure made before a loop can stay virtual, although the other call in the loop
/// would keep it.
const UNKNOWN_SHARE: f64 = 1.0 / 1024.0;

/// The callees to test for, likeliest first, with their shares of the calls.
type Callees = SmallVec<[(Func, f64); MAX_CALLEES]>;

/// Removes every `profile`, and speculates where one is worth it.
pub(super) fn follow_profiles(editor: &mut Editor<'_>, context: &mut Context) {
    if !editor.has_any(Topic::Profile) {
        return;
    }
    let (order, frequencies) = (context.order(editor), context.frequencies(editor));
    for &block in order.reverse_postorder() {
        // Last first, so that splitting a block at each of its calls moves an instruction only once.
        let profiles = editor.insts_rev(block).filter(|&inst| editor.op(inst) == Op::Profile);
        for profile in profiles.collect::<Vec<_>>() {
            if !context.work(editor.args(profile).len() + 4 * MAX_CALLEES) || !context.decide() {
                break;
            }
            follow(editor, context, profile, frequencies.block(block));
        }
    }
    editor.apply_replacements();
    context.prune(editor);
}

fn follow(editor: &mut Editor<'_>, context: &mut Context, profile: Inst, frequency: f32) {
    let call = editor.next_inst(profile).expect("a terminator follows");
    let is_open =
        is_indirect(editor.op(call)) && editor.known_callee(call, editor.module()).is_none();
    let (callees, state) =
        (is_open.then(|| likely(editor, profile, call)), editor.state_of(profile));
    editor.remove(profile);
    let Some(callees) = callees else { return };
    if callees.is_empty() {
        let message = "no function of its signature has a quarter of the calls in its profile";
        return context.remark(|| Remark::new(Outcome::Missed, "no_likely_callee", call, message));
    }
    let exit = state.filter(|_| callees.iter().map(|it| it.1).sum::<f64>() >= GUARDED_SHARE);
    let (code, other) = match exit {
        Some(_) => ("callee_guarded", "exits"),
        None => ("callee_tested", "is called as before"),
    };
    context.remark(|| {
        let names = names(editor, &callees);
        let message = format!("by its profile it calls {names} directly; any other callee {other}");
        Remark::new(Outcome::Done, code, call, message)
    });
    dispatch(editor, call, &callees, exit, frequency);
}

fn likely(editor: &Editor<'_>, profile: Inst, call: Inst) -> Callees {
    let mut callees = Callees::new();
    for pair in editor.args(profile).chunks(2) {
        if let [Some(Const::Func(func)), Some(Const::F64(share))] =
            [pair[0], pair[1]].map(|arg| editor.as_const(arg))
            && f64::from_bits(share) >= SMALLEST_SHARE
            && editor.fits(call, func, editor.module())
            && callees.iter().all(|known| known.0 != func)
        {
            callees.push((func, f64::from_bits(share)));
            callees.sort_by(|left, right| right.1.total_cmp(&left.1));
            callees.truncate(MAX_CALLEES);
        }
    }
    callees
}

/// Speculates without a profile, on the closures that the function makes and merges with others.
/// `calls` are in reverse postorder, and only callees that `is_wanted` are tested for. Says whether
/// anything changed.
pub(super) fn guess_from_merges(
    editor: &mut Editor<'_>,
    context: &mut Context,
    calls: &[Inst],
    is_wanted: impl Fn(Func) -> bool,
) -> bool {
    let (cfg, frequencies) = (context.cfg(editor), context.frequencies(editor));
    let frequency = |inst| frequencies.inst(editor, inst);
    let mut guesses = Vec::new();
    for &call in calls.iter().rev().take_while(|_| context.work(MAX_NAMES)) {
        let mut callees = Callees::new();
        // A call that runs much less often than the `new` does not stop its removal. The fallback
        // call of an earlier guess is one.
        let sites = closures_made(editor, &cfg, call).into_iter();
        for site in sites.filter(|&site| 4.0 * frequency(call) >= frequency(site)) {
            let code = editor.code_of_new(site, editor.module()).filter(|&code| {
                is_wanted(code)
                    && editor.fits(call, code, editor.module())
                    && callees.iter().all(|known| known.0 != code)
            });
            callees.extend(code.filter(|_| callees.len() < MAX_CALLEES).map(|code| (code, 0.0)));
        }
        let share = (1.0 - UNKNOWN_SHARE) / callees.len() as f64;
        callees.iter_mut().for_each(|callee| callee.1 = share);
        guesses.extend((!callees.is_empty()).then(|| (call, callees, frequency(call))));
    }
    guesses.retain(|_| context.decide());
    for (call, callees, frequency) in &guesses {
        context.remark(|| {
            let names = names(editor, callees);
            let message = format!("its closure may be one made here, so it calls {names} directly");
            Remark::new(Outcome::Done, "callee_guessed", *call, message)
        });
        dispatch(editor, *call, callees, None, *frequency);
    }
    editor.apply_replacements();
    context.prune(editor);
    !guesses.is_empty()
}

/// Some of the `new`s whose objects reach a `call_closure` through merges.
fn closures_made(editor: &Editor<'_>, cfg: &Cfg, call: Inst) -> SmallVec<[Inst; 4]> {
    let (mut sites, mut names) = (SmallVec::new(), SmallVec::<[Value; MAX_NAMES]>::new());
    names.extend(matches!(editor.op(call), Op::CallClosure(..)).then(|| editor.args(call)[0]));
    let mut next = 0;
    while let Some(&name) = names.get(next) {
        next += 1;
        let mut add = |input: Value| {
            if names.len() < MAX_NAMES && !names.contains(&input) {
                names.push(input);
            }
        };
        match editor.def(name) {
            ValueDef::Result(inst, _) if matches!(editor.op(inst), Op::New(_)) => sites.push(inst),
            ValueDef::Result(inst, _) => renamed(editor, inst).iter().copied().for_each(add),
            ValueDef::Param(block, position) => {
                let edges = cfg.incoming(block).iter().take(MAX_NAMES);
                edges.for_each(|&edge| add(editor.edge_args(edge)[position]));
            }
            ValueDef::Const(_) => {}
        }
    }
    sites
}

fn names(editor: &Editor<'_>, callees: &Callees) -> String {
    let name = |&(func, _): &(Func, f64)| format!("`{}`", editor.module().func(func).name());
    callees.iter().map(name).collect::<Vec<_>>().join(" or ")
}

/// Replaces a call with a test and a direct call for each callee. With an `exit` the last test is a guard.
fn dispatch(
    editor: &mut Editor<'_>,
    call: Inst,
    callees: &Callees,
    exit: Option<State>,
    frequency: f32,
) {
    let (op, state) = (editor.op(call), editor.state_of(call));
    let base = op.callee_base().expect("it is a call");
    let args = editor.args(call).to_vec();
    let direct_args = editor.callee_args(call).to_vec();
    let types: Vec<Type> = editor.results(call).map(|result| editor.type_of(result)).collect();
    let code = match op {
        Op::CallClosure(field, _) => {
            let load = NewInst::new(Op::Load(field), &args[..1]).made_from(editor, call);
            editor.insert_value(Position::Before(call), load)
        }
        _ => args[0],
    };
    let mut block = editor.block_of(call).expect("the call is placed");
    let is_tail_call = editor.is_tail_call(call);
    let (after, handler) = cut_out(editor, call);
    let finish = |editor: &mut Editor<'_>, block, op, args: &[Value]| {
        let new =
            NewInst::new(op, args).with_results(&types).with_state(state).made_from(editor, call);
        let (call, block) = append_call(editor, block, new, handler);
        let results: Vec<Value> = editor.results(call).collect();
        if is_tail_call {
            editor.set_tail_call(call, true);
            editor.insert(
                Position::End(block),
                NewInst::new(Op::Return, &results).made_from(editor, call),
            );
        } else {
            editor.add_jump(block, after, &results);
        }
    };
    let mut rest = 1.0;
    for (position, &(callee, share)) in callees.iter().enumerate() {
        let pair = [code, editor.constant(callee)];
        if exit.is_some() && position + 1 == callees.len() {
            let guard =
                NewInst::new(Op::GuardValue, &pair).with_state(exit).made_from(editor, call);
            editor.insert(Position::End(block), guard);
            return finish(editor, block, Op::Call(callee, base), &direct_args);
        }
        let test = NewInst::new(Op::Compare(Cond::Eq), &pair).made_from(editor, call);
        let is_callee = editor.insert_value(Position::End(block), test);
        let [direct, other] = fork(editor, block, is_callee);
        rest = UNKNOWN_SHARE.max(rest - share);
        editor.set_frequency(direct, Some(frequency * share as f32));
        editor.set_frequency(other, Some(frequency * rest as f32));
        finish(editor, direct, Op::Call(callee, base), &direct_args);
        block = other;
    }
    finish(editor, block, op, &args);
}
