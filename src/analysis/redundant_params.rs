//! Removes the block parameters that only ever hold one value.

use super::Cfg;
use super::value_flow::ValueFlow;
use crate::ir::{Block, Editor, Value};

/// The memory of [`remove`](Self::remove), kept for reuse.
#[derive(Debug, Default)]
pub(crate) struct RedundantParams {
    flow: ValueFlow,
}

impl RedundantParams {
    /// Replaces and removes every redundant parameter, and says how many there were. `cfg` must be
    /// current but for edges split by [`Editor::position_on`], and all its blocks reachable.
    pub(crate) fn remove(&mut self, editor: &mut Editor<'_>, cfg: &Cfg) -> usize {
        let params = editor.blocks().skip(1).flat_map(|block| editor.params(block));
        if !self.flow.reset(editor.value_bound(), params.map(|param| param.index())) {
            return 0;
        }
        for block in (1..editor.block_bound()).map(Block::from_index) {
            let count = if editor.has_block(block) { editor.params(block).len() } else { 0 };
            for position in 0..count {
                for &edge in cfg.incoming(block) {
                    let arg = editor.resolve(editor.edge_args(edge)[position]);
                    self.flow.feed(arg.index(), editor.params(block)[position].index());
                }
            }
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
