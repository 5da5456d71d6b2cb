//! The analyses that a sweep consults. Many functions need none of them, so each is fetched on first use.

use std::sync::Arc;

use crate::analysis::{Frequencies, Loops, Summaries};
use crate::ir::{Block, Editor};
use crate::passes::Context;
use crate::passes::objects::keys::KeyFinder;
use crate::passes::objects::search::PlainUses;

pub(in crate::passes::objects) struct Analyses<'s> {
    editor: &'s Editor<'s>,
    pub(in crate::passes::objects) context: &'s mut Context,
    frequencies: Option<Arc<Frequencies>>,
    loops: Option<Arc<Loops<Block>>>,
    summaries: Option<Arc<Summaries>>,
}

impl<'s> Analyses<'s> {
    pub(super) fn new(editor: &'s Editor<'s>, context: &'s mut Context) -> Self {
        Self { editor, context, frequencies: None, loops: None, summaries: None }
    }

    pub(in crate::passes::objects) fn frequencies(&mut self) -> &Frequencies {
        self.frequencies.get_or_insert_with(|| self.context.frequencies(self.editor))
    }

    pub(in crate::passes::objects) fn summaries(&mut self) -> Arc<Summaries> {
        self.summaries.get_or_insert_with(|| self.context.summaries(self.editor)).clone()
    }

    pub(in crate::passes::objects) fn plain_uses(&mut self) -> Arc<PlainUses> {
        self.context.analysis(self.editor)
    }

    pub(in crate::passes::objects) fn with_key_finder<R>(
        &mut self,
        ask: impl FnOnce(KeyFinder<'_>) -> R,
    ) -> R {
        let (uses, dominators) = (self.plain_uses(), self.context.dominators(self.editor));
        let (function, module) = (&**self.editor, self.editor.module());
        let cfg = self.context.cfg(self.editor);
        ask(KeyFinder {
            function,
            module,
            cfg: &cfg,
            dominators: &dominators,
            positions: &uses.positions,
        })
    }

    /// The headers of the loops around the loop that `header` heads, innermost first.
    pub(in crate::passes::objects) fn enclosing_headers(
        &mut self,
        header: Block,
    ) -> impl Iterator<Item = Block> + use<> {
        let loops = self.loops.get_or_insert_with(|| self.context.loops(self.editor)).clone();
        let mut current = loops.headed_by(header);
        std::iter::from_fn(move || {
            current = loops.parent(current?);
            current.map(|outer| loops.header(outer))
        })
    }
}
