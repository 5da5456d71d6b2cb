//! What guards and branches have shown in any block so far, those whose scope has closed included.
//!
//! [`Facts`](super::Facts) holds what is true at the current point. This answers for the end of another
//! block, so that a guard after a merge can ask each way in.

use super::ranges::{Orders, Range};
use super::table::Table;
use crate::ir::{Block, Const, Function, Module, SideTable, Store, Type, Value, entity};

/// How many of a value's lessons are looked at, latest first.
const LONGEST_SEARCH: usize = 16;

/// Something that is true of a value.
#[derive(Clone, Copy, Debug)]
pub(super) enum Claim {
    /// It compares with this root in one of these ways.
    Order(Orders, Value),
    Type(Type),
}

entity!(struct LessonId "lesson");

/// A claim that holds from some point of a block on.
#[derive(Debug)]
struct Lesson {
    claim: Claim,
    block: Block,
    older: Option<LessonId>,
}

#[derive(Debug, Default)]
pub(super) struct History {
    latest: SideTable<Value, Option<LessonId>>,
    lessons: Store<LessonId, Lesson>,
    /// The current block, unless what it learns need not be kept.
    block: Option<Block>,
}

impl History {
    pub(super) fn clear(&mut self) {
        self.latest.clear();
        self.lessons.clear();
    }

    /// Files what follows under this block, or nowhere.
    pub(super) fn enter(&mut self, block: Option<Block>) {
        self.block = block;
    }

    #[inline]
    pub(super) fn record(&mut self, root: Value, claim: Claim) {
        if let Some(block) = self.block {
            let latest = &mut self.latest[root];
            *latest = Some(self.lessons.add(Lesson { claim, block, older: *latest }));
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
        let chain = std::iter::successors(self.latest[root], |&id| self.lessons[id].older);
        let lessons = chain.take(LONGEST_SEARCH).map(|id| &self.lessons[id]);
        let mut known =
            lessons.filter(|it| scopes.dominates(it.block, block)).map(|it| it.claim).chain(taught);
        let (wanted, other) = match wanted {
            Claim::Order(wanted, other) => (wanted, other),
            Claim::Type(wanted) => {
                return known
                    .any(|it| matches!(it, Claim::Type(ty) if module.is_subtype(ty, wanted)));
            }
        };
        let range_of = |value| {
            let constant = function.as_const(value).and_then(Const::as_int);
            constant.map_or(Range::whole(function.repr(value)), Range::only)
        };
        let is_int = function.repr(root).is_int();
        let (mut orders, mut range) = (Orders::ANY, range_of(root));
        for claim in known {
            let Claim::Order(learned, compared) = claim else { continue };
            if compared == other {
                orders = orders & learned;
            }
            if is_int {
                range = range.given(learned, range_of(compared));
            }
        }
        if is_int {
            orders = orders & range.orders(range_of(other));
        }
        !orders.has(!wanted)
    }
}
