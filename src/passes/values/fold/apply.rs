//! Carries folds out, and keeps at most one `rely` for each value.

mod host;

use smallvec::SmallVec;

use super::{Fold, Folded, Term, fold, guard_may_be_behind, result_type};
use crate::ir::{
    Editor, Inst, NewInst, Op, Position, SideTable, StateRule, Type, UnaryOp, Value, ValueDef,
};
use crate::passes::{Context, Outcome, Remark};

/// What became of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// It is still there, perhaps in a simpler form.
    Kept,
    Removed,
    /// It never lets control pass, so the rest of its block is gone too.
    EndedBlock,
    /// The host has put other instructions in its place, of which this is the first.
    Expanded(Inst),
}

impl Fate {
    /// The next instruction for a sweep to visit, after `inst` has had this fate.
    #[inline]
    pub(crate) fn next(self, editor: &Editor<'_>, inst: Inst) -> Option<Inst> {
        match self {
            Fate::Kept | Fate::Removed => editor.next_inst(inst),
            Fate::EndedBlock => None,
            Fate::Expanded(first) => Some(first),
        }
    }
}

/// Folds the instructions of one sweep, which must meet definitions before their uses.
#[derive(Debug, Default)]
pub(crate) struct Folder {
    /// The one `rely` of each value. It is in the block that defines the value, so it stays even if the
    /// code that needed it is removed.
    relies: SideTable<Value, Option<Inst>>,
    /// Instructions from this index up were made during the sweep. They are not offered to the host's
    /// hook, which might otherwise expand its own output for ever.
    first_new: usize,
}

impl Term {
    pub(crate) fn value(self, editor: &mut Editor<'_>) -> Value {
        match self {
            Term::Value(value) => editor.resolve(value),
            Term::Const(constant) => editor.constant(constant),
        }
    }
}

impl Folder {
    pub(crate) fn clear(&mut self, editor: &Editor<'_>) {
        self.relies.reset(editor.value_bound());
        self.first_new = editor.inst_bound();
    }

    /// Folds an instruction, whose arguments are resolved, as far as it goes.
    #[inline]
    pub(crate) fn fold(
        &mut self,
        editor: &mut Editor<'_>,
        context: &mut Context,
        inst: Inst,
    ) -> Fate {
        while let Some(Folded { fold, relies }) =
            fold(editor, editor.module(), editor.op(inst), editor.args(inst))
        {
            // The handler of a check expects to be entered by an exception edge.
            if (fold == Fold::Fails && editor.handler(inst).is_some()) || !context.decide() {
                return Fate::Kept;
            }
            if let Some((value, needed)) = relies {
                self.rely(editor, value, needed);
            }
            match apply(editor, context, inst, fold) {
                Fate::Kept => {}
                gone => return gone,
            }
        }
        match editor.op(inst) {
            Op::Rely(needed) => return self.gather_rely(editor, context, inst, needed),
            Op::Host(..) if inst.index() < self.first_new => {
                return host::offer(editor, context, self, inst);
            }
            Op::Branch | Op::Switch => simplify_branch(editor, context, inst),
            Op::Box(_) | Op::BoxPair(_) | Op::Unbox(_) | Op::Select => {
                narrow_result(editor, context, inst)
            }
            Op::GuardType(_) | Op::GuardValue | Op::Assume(_) => {
                narrow_result(editor, context, inst)
            }
            _ => {}
        }
        Fate::Kept
    }

    /// Records that the function depends on a value having `needed`, a supertype of its type.
    pub(crate) fn rely(&mut self, editor: &mut Editor<'_>, value: Value, needed: Type) {
        let value = editor.resolve(value);
        if !guard_may_be_behind(editor, editor.module(), value, needed)
            || self.strengthen(editor, value, needed)
        {
            return;
        }
        if let Some(position) = after_definition(editor, value) {
            let rely = editor.insert(position, NewInst::new(Op::Rely(needed), &[value]));
            self.relies[value] = Some(rely);
        }
    }

    /// Adds to the `rely` that a value has, and says whether it has one.
    fn strengthen(&mut self, editor: &mut Editor<'_>, value: Value, needed: Type) -> bool {
        let placed = self.relies[value].filter(|&rely| editor.block_of(rely).is_some());
        let Some((rely, Op::Rely(before))) = placed.map(|rely| (rely, editor.op(rely))) else {
            return false;
        };
        if !editor.module().is_subtype(before, needed) {
            editor.rewrite(rely, Op::Rely(editor.module().meet(before, needed)), &[value]);
        }
        true
    }

    fn gather_rely(
        &mut self,
        editor: &mut Editor<'_>,
        context: &mut Context,
        inst: Inst,
        needed: Type,
    ) -> Fate {
        let value = editor.args(inst)[0];
        // A `rely` on more than the value's own type is true only at its place, so it cannot move.
        if !editor.module().is_subtype(editor.type_of(value), needed) {
            return Fate::Kept;
        }
        let is_first = editor.block_of(inst) == editor.defining_block(value)
            && *self.relies[value].get_or_insert(inst) == inst;
        if is_first || !context.decide() {
            return Fate::Kept;
        }
        self.rely(editor, value, needed);
        editor.remove(inst);
        Fate::Removed
    }
}

fn after_definition(editor: &Editor<'_>, value: Value) -> Option<Position> {
    let block = editor.defining_block(value)?;
    Some(match editor.def(value) {
        ValueDef::Result(inst, _) if editor.block_of(inst) == Some(block) => Position::After(inst),
        _ => Position::Start(block),
    })
}

/// Makes a fold that has been decided on.
pub(crate) fn apply(
    editor: &mut Editor<'_>,
    context: &mut Context,
    inst: Inst,
    fold: Fold,
) -> Fate {
    let op = editor.op(inst);
    let mut remark = |code, what: &str| {
        context
            .remark(|| Remark::new(Outcome::Done, code, inst, format!("`{}` {what}", op.name())));
    };
    if op.is_guard() && matches!(fold, Fold::To(_) | Fold::Nothing) {
        remark("guard_passes", "cannot fail, so its test is gone");
    }
    match fold {
        Fold::To(term) => {
            let value = term.value(editor);
            editor.fold(inst, &[value]);
        }
        Fold::Nothing => editor.fold(inst, &[]),
        Fold::Fails => {
            remark("guard_fails", "always fails, so the code after it is gone");
            end_block_at(editor, inst);
            return Fate::EndedBlock;
        }
        Fold::Takes(index) => {
            remark("branch_known", "always goes the same way");
            let edges = editor.edges(editor.block_of(inst).expect("it is being folded"));
            editor.take_edge(edges[index.min(edges.len() - 1)]);
            return Fate::Kept;
        }
        Fold::Becomes(simpler, first, second) => {
            let mut args = SmallVec::<[Value; 2]>::from_slice(&[editor.resolve(first)]);
            args.extend(second.map(|term| term.value(editor)));
            if op.is_guard() && simpler.state_rule() == StateRule::Never {
                remark("guard_passes", "cannot fail, so its test is gone");
                editor.remove_handler(inst);
                editor.set_state(inst, None);
            }
            editor.rewrite(inst, simpler, &args);
            return Fate::Kept;
        }
    }
    Fate::Removed
}

/// Replaces a guard or check that always fails, and all after it, with what it does on failing.
fn end_block_at(editor: &mut Editor<'_>, failing: Inst) {
    let block = editor.block_of(failing).expect("it is being folded");
    let state = editor.state_of(failing);
    while let Some(last) = editor.last_inst(block).filter(|_| editor.block_of(failing).is_some()) {
        editor.remove(last);
    }
    let ending = NewInst::new(if state.is_some() { Op::Exit } else { Op::Trap }, &[]);
    editor.insert(Position::End(block), ending.with_state(state).made_from(editor, failing));
}

/// Turns a branch whose edges are all the same into a jump, and removes a `not` from its condition.
fn simplify_branch(editor: &mut Editor<'_>, context: &mut Context, inst: Inst) {
    let edges = editor.edges(editor.block_of(inst).expect("it is being folded"));
    let way = |&edge| (editor.target(edge), editor.edge_args(edge));
    if edges[1..].iter().all(|edge| way(edge) == way(&edges[0])) {
        if context.decide() {
            editor.take_edge(edges[0]);
        }
        return;
    }
    let negation = editor.defining_inst(editor.args(inst)[0]).filter(|&definition| {
        editor.op(inst) == Op::Branch && editor.op(definition) == Op::Unary(UnaryOp::Not)
    });
    if let Some(negation) = negation.filter(|_| context.decide()) {
        editor.invert_branch(inst, editor.args(negation)[0]);
    }
}

/// Passes what is known of the arguments on to the result's type.
fn narrow_result(editor: &mut Editor<'_>, context: &mut Context, inst: Inst) {
    let Some(result) = editor.result(inst).filter(|&result| editor.repr(result).is_managed())
    else {
        return;
    };
    let (module, claimed) = (editor.module(), editor.type_of(result));
    let arg_type = |position: usize| editor.type_of(editor.args(inst)[position]);
    let derived = result_type(module, editor.op(inst), arg_type);
    let narrower = derived.filter(|&derived| !module.is_subtype(claimed, derived));
    if let Some(derived) = narrower.filter(|_| context.decide()) {
        editor.set_type(result, module.meet(claimed, derived));
    }
}
