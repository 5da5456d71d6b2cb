//! The rules of how a block ends, which the builder checks too.

use crate::ir::error::ensure;
use crate::ir::{Block, Edge, Error, Function, Op, Place};

impl Function {
    /// Whether a block has a terminator, or edges that make its last instruction one.
    #[inline]
    pub(in crate::ir) fn is_finished(&self, block: Block) -> bool {
        self.last_inst(block).is_some_and(|last| {
            let op = self.op(last);
            op.is_terminator() || (op.accepts_handler() && !self.edges(block).is_empty())
        })
    }

    pub(in crate::ir) fn check_ending(&self, block: Block) -> Result<(), Error> {
        let Some(last) = self.last_inst(block).filter(|_| self.is_finished(block)) else {
            return Err(
                Error::new("the block is unfinished: it has no terminator").at(Place::Block(block))
            );
        };
        let count = self.edges(block).len();
        let (fits, wanted) = match self.op(last) {
            Op::Jump => (count == 1, "one edge"),
            Op::Switch => (count > 0, "at least one edge"),
            op if op == Op::Branch || op.accepts_handler() => (count == 2, "two edges"),
            _ => (count == 0, "no edges"),
        };
        if !fits {
            let message = format!("`{}` takes {wanted}, not {count}", self.op(last).name());
            return Err(Error::new(message).at(Place::Inst(last)));
        }
        self.edges(block).iter().try_for_each(|&edge| {
            self.check_edge_args(edge).map_err(|error| error.at(Place::Edge(edge)))
        })
    }

    fn check_edge_args(&self, edge: Edge) -> Result<(), Error> {
        let target = self.target(edge);
        ensure!(self.has_block(target), "the edge enters {target}, which has been removed");
        let (params, args) = (self.params(target), self.edge_args(edge));
        ensure!(
            params.len() == args.len(),
            "{} takes {} arguments, not {}",
            self.block_label(target),
            params.len(),
            args.len()
        );
        for (position, (&param, &arg)) in params.iter().zip(args).enumerate() {
            let (wanted, found) = (self.repr(param), self.repr(arg));
            ensure!(
                wanted == found,
                "argument {} for {} must be {wanted}, not {found}",
                position + 1,
                self.block_label(target)
            );
        }
        Ok(())
    }

    pub(super) fn block_label(&self, block: Block) -> String {
        self.block_name(block).map_or_else(|| block.to_string(), |name| format!("`{name}`"))
    }
}
