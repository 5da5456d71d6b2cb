//! Gives block parameters the constants and types that reach them. `propagate` and `unbox` use this.

use super::estimate::{Estimate, Estimates};
use super::fold::{Folder, deciding_type, test_type};
use crate::dataflow::ValueSolution;
use crate::ir::{Editor, Op, Type, Value, ValueDef};
use crate::passes::manager::counted;
use crate::passes::{Context, Outcome, Remark};

#[derive(Default)]
struct Scratch {
    solution: ValueSolution<Estimate>,
    /// The parameters whose estimate says more than their type.
    findings: Vec<(Value, Estimate)>,
    /// The operand of each type test that the estimates decide, and the type that decides it.
    relied_on: Vec<(Value, Type)>,
}

/// What the parameters have gained.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Narrowed {
    Nothing,
    /// Narrower types, which decide no branch.
    Types,
    /// A parameter or a condition has become a constant.
    Constants,
}

/// Solves [`Estimates`] and applies them to the parameters.
pub(super) fn narrow_params(editor: &mut Editor<'_>, context: &mut Context) -> Narrowed {
    if editor.blocks().skip(1).all(|block| editor.params(block).is_empty()) {
        return Narrowed::Nothing;
    }
    context.with_scratch(|scratch: &mut Scratch, context| {
        let analysis = Estimates { module: editor.module(), function: editor };
        // Each finding may rest on the others, so they are one decision.
        if !scratch.solution.solve_forward(editor, &analysis, |steps| context.work(steps))
            || !scratch.collect_findings(analysis)
            || !context.decide()
        {
            return Narrowed::Nothing;
        }
        scratch.apply(editor, context);
        context.remark(|| {
            let count = counted(scratch.findings.len(), "parameter");
            let message = format!("found a constant or a narrower type for {count}");
            Remark::new(Outcome::Done, "params_narrowed", None, message)
        });
        match scratch.solution.iter().any(|found| matches!(found.1, Estimate::Const(_))) {
            true => Narrowed::Constants,
            false => Narrowed::Types,
        }
    })
}

impl Scratch {
    /// Lists the parameters whose estimate says more than their type, and says whether there are
    /// any.
    fn collect_findings(&mut self, analysis: Estimates<'_>) -> bool {
        let function = analysis.function;
        self.findings.clear();
        for (value, &estimate) in self.solution.iter() {
            if let ValueDef::Param(..) = function.def(value) {
                self.findings.extend(analysis.beyond_type(value, estimate).map(|it| (value, it)));
            }
        }
        !self.findings.is_empty()
    }

    fn apply(&mut self, editor: &mut Editor<'_>, context: &mut Context) {
        self.collect_decided_tests(editor);
        for &(param, estimate) in &self.findings {
            match estimate {
                Estimate::Const(constant) => {
                    let value = editor.constant(constant);
                    editor.replace(param, value);
                }
                Estimate::Typed(ty) => editor.set_type(param, ty),
            }
        }
        // The findings may rest on type tests, and the sweep that folds those may be cut short.
        context.with_scratch(|folder: &mut Folder, _| {
            folder.clear(editor);
            self.relied_on.iter().for_each(|&(operand, ty)| folder.rely(editor, operand, ty));
        });
        editor.remove_params(|param| matches!(self.solution.get(param), Some(Estimate::Const(_))));
    }

    fn collect_decided_tests(&mut self, editor: &Editor<'_>) {
        let module = editor.module();
        let decided = self.solution.iter().filter_map(|(result, estimate)| {
            let Estimate::Const(_) = estimate else { return None };
            let test = editor.defining_inst(result)?;
            let Op::IsType(tested) = editor.op(test) else { return None };
            let operand = editor.args(test)[0];
            let known = self.solution.get(operand).copied();
            let known = known.unwrap_or_else(|| Estimate::declared(editor, operand)).ty(module);
            let has = test_type(module, known, tested)?;
            Some((operand, deciding_type(module, known, tested, has)))
        });
        self.relied_on.clear();
        self.relied_on.extend(decided);
    }
}
