//! The walk's step: fold an instruction, look it up, and learn from it if it stays.

use super::{Heap, Walk};
use crate::ir::{Cond, Const, Inst, NewInst, Op, Position};
use crate::passes::values::fold::{Fate, Fold, apply, test_type};
use crate::passes::values::numbering::history::Claim;
use crate::passes::values::numbering::state::Reuse;

impl<H: Heap> Walk<'_, '_, H> {
    #[inline]
    pub(super) fn inst(&mut self, inst: Inst) -> Fate {
        self.editor.resolve_args(inst);
        self.improve_args(inst);
        let mut fate = self.folder.fold(self.editor, self.context, inst);
        if fate == Fate::Kept
            && let Some(fold) = self.implied(inst)
            && self.context.decide()
        {
            fate = apply(self.editor, self.context, inst, fold);
        }
        if fate != Fate::Kept {
            return fate;
        }
        let op = self.editor.op(inst);
        if let Op::Rely(_) | Op::Jump = op {
            return Fate::Kept;
        }
        if op.is_guard() {
            if self.merge.is_some_and(|merge| self.drop_if_made_on_every_path(inst, merge)) {
                return Fate::Removed;
            }
            self.guards += 1;
        }
        if self.number(inst, op) {
            return Fate::Removed;
        }
        self.learn(inst);
        Fate::Kept
    }

    /// Gives an instruction constants for its arguments, and refined values if it folds on types.
    #[inline]
    fn improve_args(&mut self, inst: Inst) {
        for position in 0..self.editor.args(inst).len() {
            let arg = self.editor.args(inst)[position];
            if self.numbering.facts.learned(arg).is_none() {
                continue;
            }
            let best = self.numbering.facts.best(self.editor, arg);
            let wants_types = match self.editor.op(inst) {
                Op::GuardType(_) | Op::IsType(_) | Op::HasLayout(_) | Op::Assume(_) => true,
                Op::Unbox(_) | Op::Box(_) | Op::Rely(_) | Op::Select => true,
                Op::UnboxSecond(_) => true,
                Op::BoxPair(_) => position == 0,
                Op::Host(..) => self.context.host_fold().is_some(),
                _ => false,
            };
            let is_better = best != arg && (wants_types || self.editor.as_const(best).is_some());
            if is_better && self.context.decide() {
                self.editor.set_arg(inst, position, best);
            }
            if wants_types {
                self.assume_tested(inst, position);
            }
        }
    }

    /// If earlier type tests have decided what this guard or test asks, gives it an `assume` of its
    /// argument, so that it folds.
    fn assume_tested(&mut self, inst: Inst, position: usize) {
        let (editor, facts) = (&mut *self.editor, &mut self.numbering.facts);
        let (module, arg) = (editor.module(), editor.args(inst)[position]);
        let Some(tested) = facts.learned(arg).map(|fact| fact.tested) else { return };
        let decides = |known, asked| test_type(module, known, asked).is_some();
        let asked = match editor.op(inst) {
            Op::IsType(asked) if decides(tested, asked) => return,
            Op::IsType(asked) | Op::GuardType(asked) => asked,
            Op::HasLayout(layout) => module.layout_type(layout),
            _ => return,
        };
        let own = editor.type_of(arg);
        if !decides(own, asked) && decides(module.meet(own, tested), asked) && self.context.decide()
        {
            let new = NewInst::new(Op::Assume(tested), std::slice::from_ref(&arg));
            let refined = editor.insert_value(Position::Before(inst), new.made_from(editor, inst));
            facts.learn_refinement(editor, arg, refined);
            editor.set_arg(inst, position, refined);
        }
    }

    /// The fold that follows from what has been learned.
    #[inline]
    fn implied(&self, inst: Inst) -> Option<Fold> {
        let (editor, facts) = (&*self.editor, &self.numbering.facts);
        let truth = |holds| Fold::To(Const::Bool(holds).into());
        match (editor.op(inst), editor.args(inst)) {
            (Op::IsType(asked), &[value]) => {
                test_type(editor.module(), facts.learned(value)?.tested, asked).map(truth)
            }
            (Op::Compare(cond), &[left, right]) => {
                facts.compare(editor, cond, [left, right]).map(truth)
            }
            (Op::CheckBounds, &[index, length]) => {
                facts.compare(editor, Cond::ULt, [index, length])?.then_some(Fold::Nothing)
            }
            (Op::Checked(operator), args @ &[left, right]) => {
                facts.exact(editor, operator, args)?;
                Some(Fold::Becomes(Op::Binary(operator), left, Some(right.into())))
            }
            (Op::CheckedUnsigned(operator), args @ &[left, right]) => facts
                .is_exact_unsigned(editor, operator, args)
                .then(|| Fold::Becomes(Op::Binary(operator), left, Some(right.into()))),
            _ => None,
        }
    }

    /// Looks an instruction up among those that dominate it, and says whether that removed it.
    #[inline]
    fn number(&mut self, inst: Inst, op: Op) -> bool {
        let (editor, numbering) = (&mut *self.editor, &mut *self.numbering);
        let is_numbered = match op {
            // The facts that these establish also decide weaker checks.
            Op::Guard(_) | Op::GuardType(_) | Op::Assume(_) | Op::CheckBounds => false,
            _ if op.is_pure() => true,
            _ => {
                let effects = editor.effects(inst, editor.module());
                effects.is_repeatable() && effects.reads().is_empty()
            }
        };
        if !is_numbered {
            return self.heap.visit(editor, self.context, numbering, inst);
        }
        let (Some(key), Some(block)) = (numbering.key(editor, inst), editor.block_of(inst)) else {
            return false;
        };
        match numbering.table.get(&key, block) {
            Some(known) if numbering.reuse(editor, self.context, inst, known, Reuse::Repeated) => {
                return true;
            }
            Some(_) => {}
            None => numbering.record(editor, key, inst),
        }
        op.is_guard() && self.heap.visit(editor, self.context, numbering, inst)
    }

    #[inline]
    fn learn(&mut self, inst: Inst) {
        let (editor, facts) = (&mut *self.editor, &mut self.numbering.facts);
        match (editor.op(inst), editor.args(inst), editor.result(inst)) {
            (Op::Guard(holds), &[condition], _) => facts.learn_condition(editor, condition, holds),
            (Op::CheckBounds, &[index, length], _) if editor.handler(inst).is_none() => {
                facts.learn_order(editor, Cond::ULt, [index, length], true);
            }
            (Op::GuardType(ty) | Op::Assume(ty), &[value], Some(refined)) => {
                facts.history.record(facts.root(value), Claim::Type(ty));
                facts.learn_refinement(editor, value, refined);
                if let Some(block) =
                    editor.block_of(inst).filter(|_| H::ADDS_PARAMS && editor.block_bound() > 1)
                {
                    self.numbering.record_refinement(value, refined, block);
                }
            }
            (Op::GuardValue, &[value, expected], Some(refined)) => {
                facts.learn_refinement(editor, value, refined);
                facts.learn_same(editor, value, expected);
                // Frame states then hold the constant, and keep no register for it.
                let best = facts.best(editor, refined);
                if editor.as_const(best).is_some() && self.context.decide() {
                    editor.replace(refined, best);
                }
            }
            (_, _, Some(result)) if editor.repr(result).is_int() => {
                facts.learn_result(editor, inst, result)
            }
            _ => {}
        }
    }
}
