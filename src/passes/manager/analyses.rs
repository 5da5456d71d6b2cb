//! Analyses that are computed on demand and kept until an edit makes them stale.

use std::any::Any;
use std::sync::Arc;

use super::cache::Stamp;
use super::context::{Context, is_large};
use super::remark::{Outcome, Remark};
use crate::analysis::{
    Cfg, Dominators, Frequencies, Loops, Summaries, WorkLimit, mentioned_funcs,
    remove_unreachable_blocks,
};
use crate::dataflow::Order;
use crate::ir::{Block, Editor, Func};

/// An analysis of one function that a [`Context`] caches. A host may write its own.
pub trait Cached: Any + Default + Send + Sync {
    /// Whether it depends only on the blocks, their terminators, the edges and the frequencies.
    /// Otherwise every edit makes it stale.
    const ONLY_CONTROL_FLOW: bool = false;

    /// Replaces `self`, which is a default or a stale result, with the analysis of the function.
    fn refresh(&mut self, editor: &Editor<'_>, context: &mut Context);
}

/// Analyses. Each is a snapshot, which stays readable while the pass edits on.
impl Context {
    /// An analysis of the function as it is now.
    pub fn analysis<T: Cached>(&mut self, editor: &Editor<'_>) -> Arc<T> {
        debug_assert!(
            T::ONLY_CONTROL_FLOW || !editor.has_stale_uses(),
            "apply the replacements first"
        );
        self.cache.get(editor).unwrap_or_else(|| {
            let mut result = self.cache.take_memory::<T>();
            Arc::get_mut(&mut result).expect("it is not shared").refresh(editor, self);
            self.cache.insert(result.clone(), Stamp::new(editor, T::ONLY_CONTROL_FLOW));
            result
        })
    }

    /// The control-flow graph.
    pub fn cfg(&mut self, editor: &Editor<'_>) -> Arc<Cfg> {
        self.analysis(editor)
    }

    /// The reverse postorder, for a pass that needs no dominators.
    pub fn order(&mut self, editor: &Editor<'_>) -> Arc<Order<Block>> {
        self.analysis(editor)
    }

    /// Removes the unreachable blocks, and gives the order of the others.
    pub(crate) fn prune(&mut self, editor: &mut Editor<'_>) -> Arc<Order<Block>> {
        let order = self.order(editor);
        remove_unreachable_blocks(editor, &order);
        order
    }

    /// The dominators.
    pub fn dominators(&mut self, editor: &Editor<'_>) -> Arc<Dominators<Block>> {
        self.analysis(editor)
    }

    /// The loops.
    pub fn loops(&mut self, editor: &Editor<'_>) -> Arc<Loops<Block>> {
        self.analysis(editor)
    }

    /// The summaries of every function that this one calls or takes the identity of. It scans the
    /// function, so ask once.
    ///
    /// Those that are missing are computed, for at most half of the work that the pass has left. A
    /// callee that this does not cover counts as unknown code. While a whole module is optimized each
    /// summary serves all callers, so there the callee's own budget pays for it.
    pub fn summaries(&mut self, editor: &Editor<'_>) -> Arc<Summaries> {
        if !self.summaries.covers_callees(editor) {
            let per_inst = self.module_growth.map_or(0, |_| self.budget_per_inst());
            let limit = WorkLimit { steps: self.work_left() / 2, per_inst };
            let summaries = Arc::make_mut(&mut self.summaries);
            let provisional = summaries.provisional_count();
            let callees = mentioned_funcs(editor);
            let steps = summaries
                .compute_within(editor.module(), callees, limit, || self.options.is_cancelled());
            self.work += steps as u64;
            self.budget = self.budget.saturating_add(if per_inst > 0 { steps as u64 } else { 0 });
            if self.summaries.provisional_count() > provisional {
                let message = "the budget does not cover the callees' summaries, so some count as unknown code";
                self.remark(|| Remark::new(Outcome::Missed, "summaries_too_costly", None, message));
            }
        }
        self.summaries.clone()
    }

    /// Drops the summary of a function that has changed.
    pub(in crate::passes) fn forget_summary(&mut self, func: Func) {
        Arc::make_mut(&mut self.summaries).forget(func);
    }

    /// The frequencies of blocks and edges.
    pub fn frequencies(&mut self, editor: &Editor<'_>) -> Arc<Frequencies> {
        self.analysis(editor)
    }
}

macro_rules! control_flow_analyses {
    ($($analysis:ty: |$editor:ident, $context:pat_param| ($($input:expr),*) $(, $shed:ident)?;)*) => {$(
        impl Cached for $analysis {
            const ONLY_CONTROL_FLOW: bool = true;

            fn refresh(&mut self, $editor: &Editor<'_>, $context: &mut Context) {
                self.compute($($input),*);
                $(if is_large($editor) {
                    self.$shed();
                })?
            }
        }
    )*};
}

control_flow_analyses! {
    Cfg: |editor, _| (editor);
    Order<Block>: |editor, context| (&*context.cfg(editor));
    Dominators<Block>: |editor, context| (&*context.cfg(editor)), shed_scratch;
    Loops<Block>: |editor, context| (&*context.cfg(editor), &context.order(editor)), shed_scratch;
    Frequencies: |editor, context| (editor, &context.cfg(editor), &context.dominators(editor), &context.loops(editor));
}
