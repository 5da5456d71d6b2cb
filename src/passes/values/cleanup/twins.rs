//! Merges the parameters of a block that are given the same argument on every edge.

use crate::analysis::Cfg;
use crate::dataflow::Order;
use crate::ir::{Block, Editor, Value};

#[derive(Debug, Default)]
pub(super) struct Twins {
    positions: Vec<usize>,
    /// One block's arguments, parameter by parameter.
    args: Vec<Value>,
    merged: Vec<Value>,
}

impl Twins {
    /// Says whether it merged any parameters.
    pub(super) fn merge(
        &mut self,
        editor: &mut Editor<'_>,
        cfg: &Cfg,
        order: &Order<Block>,
    ) -> bool {
        self.merged.clear();
        for &block in &order.reverse_postorder()[1..] {
            let (count, incoming) = (editor.params(block).len(), cfg.incoming(block));
            if count < 2 {
                continue;
            }
            self.args.clear();
            for position in 0..count {
                self.args.extend(
                    incoming.iter().map(|&edge| editor.resolve(editor.edge_args(edge)[position])),
                );
            }
            let args_of =
                |position: usize| &self.args[position * incoming.len()..][..incoming.len()];
            self.positions.clear();
            self.positions.extend(0..count);
            self.positions.sort_unstable_by_key(|&position| (args_of(position), position));
            for twins in self.positions.chunk_by(|&left, &right| args_of(left) == args_of(right)) {
                let kept = editor.params(block)[twins[0]];
                for &position in &twins[1..] {
                    let twin = editor.params(block)[position];
                    editor.set_type(
                        kept,
                        editor.module().meet(editor.type_of(kept), editor.type_of(twin)),
                    );
                    editor.replace(twin, kept);
                    self.merged.push(twin);
                }
            }
        }
        self.merged.sort_unstable();
        if !self.merged.is_empty() {
            editor.remove_params(|param| self.merged.binary_search(&param).is_ok());
        }
        !self.merged.is_empty()
    }
}
