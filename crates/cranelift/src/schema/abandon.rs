//! Counts, placed so that a function leaks nothing when it is abandoned.
//!
//! `insert_counts` tells what a function holds only at its frame states, and a trap or a panic has
//! none. So first each call, check and `trap` without a state gets an empty one. Abandoning the calls
//! in progress is then an exit like any other, whose empty frames are dropped. A `new` can have no
//! state, so it gives null if its constructor panics, and a guard follows it.

use unheap::ir::{
    Cond, Const, Editor, FrameData, Function, Inst, Module, NewInst, Op, Operand, Position, Resume,
    SlotSet, State, StateData, Value, verify,
};
use unheap::passes::{Dce, InsertCounts, Optimizer, Pipeline};

use crate::Error;

/// The token of the empty frames that this module adds. One that resumes after its instruction
/// belongs to a call, and one that resumes before it to a trap.
pub(super) const ADDED_TOKEN: u64 = u64::MAX;

/// Verifies a function, and in a module that counts gives it the states and the counts.
pub(super) fn with_counts(module: &Module, mut function: Function) -> Result<Function, Error> {
    verify(module, &function).map_err(Error::new)?;
    let states = function.all_insts().filter_map(|inst| function.state_of(inst));
    let mut frames = states.flat_map(|state| function.frames(state));
    if frames.any(|frame| function.frame(frame).token() == ADDED_TOKEN) {
        return Err(Error::new("the token `u64::MAX` is reserved").within(&function));
    }
    drop(frames);
    if !module.counts_references() {
        return Ok(function);
    }
    let stateless = Vec::from_iter(function.all_insts().filter(|&it| needs_state(&function, it)));
    if !stateless.is_empty() || !function.is_counted() {
        add_states(module, &mut function, &stateless).map_err(Error::new)?;
        // Any other pass makes the optimizer erase the counts that the function came with.
        let counting = Pipeline::empty().then(Dce::new()).then(InsertCounts::new());
        Optimizer::default().run(&counting, module, &mut function).map_err(Error::new)?;
    }
    Ok(function)
}

fn needs_state(function: &Function, inst: Inst) -> bool {
    let op = function.op(inst);
    let may_trap =
        op == Op::Trap || op.is_guard() && op != Op::Profile && function.handler(inst).is_none();
    let may_be_abandoned = op.is_call() && !function.is_tail_call(inst) || matches!(op, Op::New(_));
    function.state_of(inst).is_none() && (may_be_abandoned || may_trap)
}

fn add_states(
    module: &Module,
    function: &mut Function,
    stateless: &[Inst],
) -> Result<(), unheap::ir::Error> {
    let mut editor = Editor::new(function, module);
    let [before, after] =
        [Resume::Before, Resume::after(None, None)].map(|it| add_state(&mut editor, it, &[]));
    for &inst in stateless {
        match (editor.op(inst), editor.result(inst)) {
            (Op::New(_), Some(object)) => guard_against_null(&mut editor, inst, object),
            (Op::Trap, _) => {
                editor.rewrite(inst, Op::Exit, &[]);
                editor.set_state(inst, before);
            }
            (op, _) => editor.set_state(inst, if op.is_call() { after } else { before }),
        }
    }
    editor.finish()
}

fn add_state(editor: &mut Editor<'_>, resume: Resume, values: &[Operand]) -> State {
    let no_slots = SlotSet::new();
    let frame = FrameData::new(ADDED_TOKEN).with_resume(resume).with_live(&no_slots);
    let frame = editor.add_frame(frame.with_values(values));
    editor.add_state(StateData::new(frame))
}

/// The guard's frame holds the object, so that no release of it comes before the guard.
fn guard_against_null(editor: &mut Editor<'_>, new: Inst, object: Value) {
    let state = add_state(editor, Resume::Before, &[object.into()]);
    let args = [object, editor.constant(Const::Null)];
    let test = editor.insert(Position::After(new), NewInst::new(Op::Compare(Cond::Ne), &args));
    let is_made = Vec::from_iter(editor.results(test));
    editor.insert(Position::After(test), NewInst::new(Op::Guard(true), &is_made).with_state(state));
}
