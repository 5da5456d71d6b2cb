//! What guards and branches have shown in any block so far, those whose scope has closed included.
//!
//! [`Facts`](super::Facts) holds what is true at the current point. The history answers for the end
//! of any block that the walk has left, so that a guard after a merge can ask about each incoming
//! edge.

use super::ranges::{Orders, Range};
use super::table::Table;
use crate::ir::{Block, Function, Module, SideTable, Store, Type, Value, entity};

/// How many of a value's findings are looked at, latest first.
const LONGEST_SEARCH: usize = 16;

/// Something that is true of a value.
#[derive(Clone, Copy, Debug)]
pub(super) enum Claim {
    /// It compares with this root in one of these ways.
    Order(Orders, Value),
    Type(Type),
}

entity!(struct FindingId "finding");

/// A claim that holds from some point of a block on.
#[derive(Debug)]
struct Finding {
    claim: Claim,
    block: Block,
    older: Option<FindingId>,
}

#[derive(Debug, Default)]
pub(super) struct History {
    latest: SideTable<Value, Option<FindingId>>,
    findings: Store<FindingId, Finding>,
    /// The current block, unless what it learns need not be kept.
    block: Option<Block>,
}

impl History {
    pub(super) fn clear(&mut self) {
        self.latest.clear();
        self.findings.clear();
    }

    /// Sets the block under which claims are recorded from now on. With `None` they are dropped.
    pub(super) fn enter(&mut self, block: Option<Block>) {
        self.block = block;
    }

    #[inline]
    pub(super) fn record(&mut self, root: Value, claim: Claim) {
        if let Some(block) = self.block {
            let latest = &mut self.latest[root];
            *latest = Some(self.findings.add(Finding { claim, block, older: *latest }));
        }
    }

    /// Whether a claim about a root is known to hold at the end of a block that the walk has left, given
    /// what the edge out of it has `taught`.
    pub(super) fn shows(
        &self,
        (module, function): (&Module, &Function),
        scopes: &Table,
        (root, wanted): (Value, Claim),
        block: Block,
        taught: Option<Claim>,
    ) -> bool {
        let chain = std::iter::successors(self.latest[root], |&id| self.findings[id].older);
        let findings = chain.take(LONGEST_SEARCH).map(|id| &self.findings[id]);
        let mut known = findings
            .filter(|it| scopes.dominates(it.block, block))
            .map(|it| it.claim)
            .chain(taught);
        let (wanted, other) = match wanted {
            Claim::Order(wanted, other) => (wanted, other),
            Claim::Type(wanted) => {
                return known
                    .any(|it| matches!(it, Claim::Type(ty) if module.is_subtype(ty, wanted)));
            }
        };
        let range_of = |value| Range::declared(function, value);
        let is_int = function.repr(root).is_int();
        let (mut orders, mut range) = (Orders::ANY, range_of(root));
        for claim in known {
            let Claim::Order(learned, compared) = claim else { continue };
            if compared == other {
                orders &= learned;
            }
            if is_int {
                range = range.given(learned, range_of(compared));
            }
        }
        if is_int {
            orders &= range.orders(range_of(other));
        }
        !orders.has(!wanted)
    }
}
