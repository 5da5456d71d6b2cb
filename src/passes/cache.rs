//! Analyses that are computed on demand and kept until an edit makes them stale.

use std::any::Any;
use std::sync::Arc;

use super::Context;
use super::context::is_large;
use crate::analysis::{Cfg, Dominators, Frequencies, Loops, Summaries, mentioned_funcs};
use crate::dataflow::Order;
use crate::ir::{Block, Editor, Function};

/// An analysis of one function that a [`Context`] caches. A host may write its own.
pub trait Cached: Any + Default + Send + Sync {
    /// Whether it depends only on the blocks, the edges and the frequencies. Otherwise every edit
    /// makes it stale.
    const ONLY_CONTROL_FLOW: bool = false;

    /// Replaces `self`, which is a default or a stale result, with the analysis of the function.
    fn refresh(&mut self, editor: &Editor<'_>, context: &mut Context);
}

struct Entry {
    result: Arc<dyn Any + Send + Sync>,
    /// The function's version when it was computed.
    version: Option<u64>,
    only_control_flow: bool,
}

fn version_of(function: &Function, only_control_flow: bool) -> Option<u64> {
    Some(if only_control_flow { function.cfg_version() } else { function.version() })
}

#[derive(Default)]
pub(super) struct Cache(Vec<Entry>);

impl Cache {
    /// Forgets every result and keeps the memory, for another function.
    pub(super) fn invalidate(&mut self) {
        self.0.iter_mut().for_each(|entry| entry.version = None);
    }

    pub(super) fn drop_stale(&mut self, function: &Function) {
        self.0.retain(|entry| entry.version == version_of(function, entry.only_control_flow));
    }
}

/// Analyses. Each is a snapshot, which stays readable while the pass edits on.
impl Context {
    /// An analysis of the function as it is now.
    pub fn analysis<T: Cached>(&mut self, editor: &Editor<'_>) -> Arc<T> {
        let version = version_of(editor, T::ONLY_CONTROL_FLOW);
        let entries = &mut self.cache.0;
        let position = entries.iter().position(|entry| entry.result.is::<T>());
        let typed =
            |result: Arc<dyn Any + Send + Sync>| result.downcast::<T>().expect("found by its type");
        let mut result = match position {
            Some(position) if entries[position].version == version => {
                return typed(entries[position].result.clone());
            }
            Some(position) => typed(entries.swap_remove(position).result),
            None => Arc::default(),
        };
        if Arc::get_mut(&mut result).is_none() {
            // The pass still holds the stale snapshot.
            result = Arc::default();
        }
        Arc::get_mut(&mut result).expect("it is not shared").refresh(editor, self);
        self.cache.0.push(Entry {
            result: result.clone(),
            version,
            only_control_flow: T::ONLY_CONTROL_FLOW,
        });
        result
    }

    /// The control-flow graph.
    pub fn cfg(&mut self, editor: &Editor<'_>) -> Arc<Cfg> {
        self.analysis(editor)
    }

    /// The reverse postorder, for a pass that needs no dominators.
    pub fn order(&mut self, editor: &Editor<'_>) -> Arc<Order<Block>> {
        self.analysis(editor)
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
    pub fn summaries(&mut self, editor: &Editor<'_>) -> Arc<Summaries> {
        if !self.summaries.covers_callees(editor) {
            Arc::make_mut(&mut self.summaries).compute_until(
                editor.module(),
                mentioned_funcs(editor),
                || self.options.is_cancelled(),
            );
        }
        self.summaries.clone()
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
