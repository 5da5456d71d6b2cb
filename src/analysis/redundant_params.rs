//! Removes the block parameters that only ever hold one value.

use super::Cfg;
use super::value_flow::ValueFlow;
use crate::ir::{Block, Editor, Value};
use crate::tables::Frugal;

/// The memory of [`remove`](Self::remove), kept for reuse.
#[derive(Debug, Default)]
pub(crate) struct RedundantParams {
    flow: ValueFlow,
    /// The parameters that may be redundant, by block and position.
    open: Vec<(Block, u32)>,
}

impl RedundantParams {
    /// Replaces and removes every redundant parameter, and says how many there were. `cfg` must be
    /// current but for edges split by [`Editor::position_on`], and all its blocks reachable.
    pub(crate) fn remove(&mut self, editor: &mut Editor<'_>, cfg: &Cfg) -> usize {
        let params = editor.blocks().skip(1).flat_map(|block| editor.params(block));
        self.flow.reset(editor.value_bound(), params.map(|param| param.index()));
        for block in (1..editor.block_bound()).map(Block::from_index) {
            let count = if editor.has_block(block) { editor.params(block).len() } else { 0 };
            for position in 0..count {
                let param = editor.params(block)[position];
                if !self.flow.settle(param.index(), inputs(editor, cfg, block, position)) {
                    self.open.add((block, position as u32));
                }
            }
        }
        if self.open.is_empty() {
            return 0;
        }
        for (block, position) in self.open.drain(..) {
            let param = editor.params(block)[position as usize];
            inputs(editor, cfg, block, position as usize)
                .for_each(|input| self.flow.feed(input, param.index()));
        }
        let mut removed = 0;
        for (param, source) in self.flow.redundant() {
            editor.replace(Value::from_index(param), Value::from_index(source));
            removed += 1;
        }
        if removed > 0 {
            editor.remove_params(|param| self.flow.is_redundant(param.index()));
        }
        removed
    }
}

/// The indexes of what the edges pass to one parameter.
fn inputs(
    editor: &mut Editor<'_>,
    cfg: &Cfg,
    block: Block,
    position: usize,
) -> impl Iterator<Item = usize> {
    cfg.incoming(block)
        .iter()
        .map(move |&edge| editor.resolve(editor.edge_args(edge)[position]).index())
}
