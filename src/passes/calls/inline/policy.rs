//! What a policy is asked, and what it may know.

use std::fmt;

use super::allocations::Allocations;
use super::callee::Callee;
use crate::analysis::{Summaries, Summary};
use crate::ir::{ArgUse, Const, Editor, Func, Function, Inst, Module, Op};

/// A call costs about this many instructions, besides one for each argument.
const CALL_COST: usize = 6;
/// The most instructions of a recursive function whose time goes mostly to its calls.
const SMALL_RECURSION: usize = 24;

/// Decides which calls are worth inlining. Any `Fn(&CallSite) -> bool` is one.
pub trait InlinePolicy: Send + Sync {
    /// Whether to inline this call, if it can be and the budgets allow. It may be asked again in a
    /// later round.
    fn should_inline(&self, site: &CallSite<'_>) -> bool;
}

impl<F: Fn(&CallSite<'_>) -> bool + Send + Sync> InlinePolicy for F {
    fn should_inline(&self, site: &CallSite<'_>) -> bool {
        self(site)
    }
}

/// A direct call of a function that has a body.
pub struct CallSite<'a> {
    pub(super) editor: &'a Editor<'a>,
    pub(super) call: Inst,
    pub(super) callee: &'a Callee<'a>,
    pub(super) summaries: &'a Summaries,
    pub(super) allocations: &'a Allocations,
    pub(super) frequency: f32,
    pub(super) depth: usize,
}

impl CallSite<'_> {
    /// The declarations.
    pub fn module(&self) -> &Module {
        self.editor.module()
    }

    /// The function that holds the call.
    pub fn caller(&self) -> &Function {
        self.editor
    }

    /// The call.
    pub fn inst(&self) -> Inst {
        self.call
    }

    /// The function that it calls.
    pub fn callee(&self) -> Func {
        self.callee.func
    }

    /// What the call does.
    pub fn summary(&self) -> &Summary {
        self.summaries.of_call(self.callee(), self.editor.state_of(self.call))
    }

    /// About how many instructions would take its place.
    pub fn size(&self) -> usize {
        self.callee.size()
    }

    /// How often it runs for each run of the caller.
    pub fn frequency(&self) -> f32 {
        self.frequency
    }

    /// How many inlined calls it lies in.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// Whether the callee has no effects, and its results are pure functions of its arguments.
    pub fn is_pure(&self) -> bool {
        !self.summary().has_effects() && !self.summary().returns_temporal()
    }

    /// Whether the copy of a [pure](Self::is_pure) callee would cost about as little as the call, once
    /// it has folded on the constants and types of the arguments, or would tell the caller more of a
    /// result's type.
    pub fn folds(&self) -> bool {
        let limit = CALL_COST + self.editor.args(self.call).len();
        self.callee.narrows_result(self.editor, self.call)
            || self.callee.folds_to(limit, self.editor, self.call)
    }

    /// Whether a small function calls itself here, and elsewhere too. Most calls of such a function are
    /// leaves that return at once, and inlining it once removes about half of all calls.
    pub fn halves_recursion(&self) -> bool {
        let editor = self.editor;
        let recurs = |&inst: &Inst| {
            matches!(editor.op(inst), Op::Call(func, _) if func == self.callee())
                && !editor.is_tail_call(inst)
        };
        editor.inst_count() <= SMALL_RECURSION
            && self.module().func(self.callee()).name() == editor.name()
            && recurs(&self.call)
            && editor.all_insts().filter(recurs).count() > 1
            && !editor.all_insts().any(|inst| matches!(editor.op(inst), Op::New(_)))
    }

    /// Whether inlining may let an allocation go: the callee's result, if the caller does not leak
    /// it, or an argument that neither function leaks on its usual paths.
    pub fn frees_allocation(&self) -> bool {
        let (editor, args) = (self.editor, self.editor.args(self.call));
        let may_go = |value| self.allocations.may_go(value, self.frequency);
        // What the callee passes to code that it is given may stop leaking once that code is known.
        let gives_code = self.summary().calls_given_code()
            || args.iter().any(|&arg| matches!(editor.as_const(arg), Some(Const::Func(_))));
        let is_spared = |position| {
            gives_code
                || self.summary().param(position).own() != ArgUse::CAPTURED
                || self.summaries.of_usual_paths(self.module(), self.callee()).param(position).own()
                    != ArgUse::CAPTURED
        };
        editor.results(self.call).any(may_go)
            || args.iter().enumerate().any(|(position, &arg)| may_go(arg) && is_spared(position))
    }
}

impl fmt::Debug for CallSite<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("CallSite").field("inst", &self.call).finish_non_exhaustive()
    }
}
