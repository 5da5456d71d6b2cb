//! The depth-first search tree of an [`Order`], on which dominators and loops are computed.

use crate::dataflow::{Node, Order};
use crate::ir::entity;

entity! {
    /// A reachable node, by its place in the preorder of the search. Ancestors have lower numbers.
    pub(super) struct Number "n"
}

#[derive(Clone, Copy)]
pub(super) struct SearchTree<'a, N: Node>(pub(super) &'a Order<N>);

impl<N: Node> SearchTree<'_, N> {
    pub(super) fn numbers(self) -> impl DoubleEndedIterator<Item = Number> + ExactSizeIterator {
        (0..self.0.reverse_postorder().len()).map(Number::from_index)
    }

    /// The number of a node, which must be reachable.
    #[inline]
    pub(super) fn number(self, node: N) -> Number {
        Number::from_index(self.0.number(node).expect("the node is reachable"))
    }

    #[inline]
    pub(super) fn node(self, number: Number) -> N {
        self.0.searched(number.index()).0
    }

    /// The entry is its own parent.
    #[inline]
    pub(super) fn parent(self, number: Number) -> Number {
        self.0.searched(number.index()).1.map_or(number, Number::from_index)
    }
}
