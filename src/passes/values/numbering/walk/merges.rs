//! Removes a guard that every way into an earlier merge has made.
//!
//! The search goes back from the guard through the merges that dominate it. At each it restates the
//! guard's claim for every incoming edge, with the edge's arguments for the parameters, and asks the
//! [history](super::super::history) of that edge. Values never change, so a claim that holds on every
//! edge holds at the guard.

use super::{Heap, Walk};
use crate::ir::{Block, Cond, Edge, Inst, NewInst, Op, Position, Repr, Value, ValueDef};
use crate::passes::values::numbering::history::Claim;
use crate::passes::values::numbering::ranges::Orders;
use crate::passes::values::numbering::{Key, Known};
use crate::passes::{Outcome, Remark};

/// The edges that one search may ask.
const MAX_EDGES: usize = 16;
/// How many of the merges that dominate a point are tried, nearest first.
const MAX_MERGES: usize = 3;
/// How many instructions deep a value is restated for an edge.
const DEEPEST_RESTATEMENT: u32 = 2;

/// What must hold for a guard to pass.
#[derive(Clone, Copy)]
enum Question {
    /// A claim about a root.
    Holds(Value, Claim),
    /// This checked arithmetic has been done.
    WasChecked(Key),
}

#[derive(Default)]
struct Search {
    edges_asked: usize,
    /// Whether the claim holds on some edge.
    has_hit: bool,
}

impl<H: Heap> Walk<'_, '_, H> {
    /// Removes a guard that every path into a dominating merge has made, and says whether it did. A
    /// type guard becomes an `assume` and checked arithmetic becomes plain, neither of which counts
    /// as removed.
    pub(super) fn drop_if_made_on_every_path(&mut self, guard: Inst, merge: Block) -> bool {
        let Some(question) = self.question_of(guard) else { return false };
        let mut search = Search::default();
        let holds = self.holds_after(question, Some(merge), &mut search);
        _ = self.context.work(search.edges_asked);
        if !holds && search.has_hit {
            let message = "only some of the paths to this guard have made it, so it stays";
            self.context
                .remark(|| Remark::new(Outcome::Missed, "made_on_some_paths", guard, message));
        }
        if !holds || !self.context.decide() {
            return false;
        }
        let message = "every path to this guard has made it, so it is gone";
        self.context.remark(|| Remark::new(Outcome::Done, "made_on_every_path", guard, message));
        let editor = &mut *self.editor;
        match (editor.op(guard), editor.args(guard)) {
            (Op::GuardType(ty), &[value]) => {
                // This keeps `guard_relax` from weakening the guards on the paths.
                editor.insert(Position::Before(guard), NewInst::new(Op::Rely(ty), &[value]));
                editor.set_state(guard, None);
                editor.rewrite(guard, Op::Assume(ty), &[value]);
                return false;
            }
            (Op::Checked(operator) | Op::CheckedUnsigned(operator), &[left, right]) => {
                editor.set_state(guard, None);
                editor.rewrite(guard, Op::Binary(operator), &[left, right]);
                return false;
            }
            (Op::GuardValue, &[_, expected]) => editor.fold(guard, &[expected]),
            _ => editor.fold(guard, &[]),
        }
        true
    }

    fn question_of(&mut self, guard: Inst) -> Option<Question> {
        if let Op::Checked(_) | Op::CheckedUnsigned(_) = self.editor.op(guard) {
            let key = self.numbering.key(self.editor, guard);
            return key.filter(|_| self.editor.handler(guard).is_none()).map(Question::WasChecked);
        }
        let (editor, facts) = (&mut *self.editor, &self.numbering.facts);
        let (orders, [left, right]) = match (editor.op(guard), editor.args(guard)) {
            (Op::GuardType(ty), &[value]) => {
                return Some(Question::Holds(facts.root(value), Claim::Type(ty)));
            }
            (Op::CheckBounds, &[index, length]) => (Orders::of(Cond::ULt), [index, length]),
            (Op::GuardValue, &[value, expected]) => {
                let result = editor.type_of(editor.result(guard)?);
                let can_stand_in = editor.module().is_subtype(editor.type_of(expected), result);
                (can_stand_in && editor.repr(value) != Repr::Any && !editor.repr(value).is_float())
                    .then_some((Orders::EQUAL, [value, expected]))?
            }
            (Op::Guard(holds), &[condition]) => {
                match editor.defining_inst(condition).map(|it| (editor.op(it), editor.args(it))) {
                    Some((Op::Compare(cond), &[left, right])) => {
                        (if holds { Orders::of(cond) } else { !Orders::of(cond) }, [left, right])
                    }
                    _ => (Orders::EQUAL, [condition, editor.constant(holds)]),
                }
            }
            _ => return None,
        };
        Some(Question::Holds(facts.root(left), Claim::Order(orders, facts.root(right))))
    }

    /// Whether the claim holds on every edge into this merge, or into one that dominates it.
    fn holds_after(
        &self,
        question: Question,
        mut next: Option<Block>,
        search: &mut Search,
    ) -> bool {
        for _ in 0..MAX_MERGES {
            let Some(merge) = next.filter(|_| search.edges_asked < MAX_EDGES) else { break };
            let incoming = self.cfg.incoming(merge);
            let mut live = incoming.iter().filter(|&&edge| self.numbering.is_live(edge));
            if incoming.len() <= MAX_EDGES
                && live.all(|&edge| self.holds_on(question, edge, search))
            {
                return true;
            }
            next = self.numbering.merges[merge].outer;
        }
        false
    }

    fn holds_on(&self, question: Question, edge: Edge, search: &mut Search) -> bool {
        search.edges_asked += 1;
        let source = self.editor.source(edge);
        let answer = match question {
            Question::Holds(root, claim) => self.ask_claim(root, claim, edge),
            Question::WasChecked(key) => {
                self.restated_key(key, edge, DEEPEST_RESTATEMENT).map(|key| {
                    (Question::WasChecked(key), self.numbering.table.get(&key, source).is_some())
                })
            }
        };
        let Some((question, is_shown)) = answer else { return false };
        search.has_hit |= is_shown;
        is_shown || self.holds_after(question, self.numbering.merges[source].nearest, search)
    }

    /// A claim as it reads on an edge, and whether it is known there.
    fn ask_claim(&self, root: Value, claim: Claim, edge: Edge) -> Option<(Question, bool)> {
        let restate = |value| self.restated(value, edge, DEEPEST_RESTATEMENT);
        let mut question = match claim {
            // A `rely` here could not keep the guards on another value from being relaxed.
            // Parameters get their types from the edges.
            Claim::Type(_) if restate(root) == Some(root) => (root, claim),
            Claim::Type(_) => return None,
            Claim::Order(orders, other) => (restate(root)?, Claim::Order(orders, restate(other)?)),
        };
        if let (left, Claim::Order(orders, right)) = question
            && self.editor.as_const(left).is_some()
        {
            question = (right, Claim::Order(orders.swapped(), left));
        }
        let (source, numbering) = (self.editor.source(edge), &*self.numbering);
        let code = (self.editor.module(), &**self.editor);
        // Values never change, so what is known of an edge's argument at the guard was true on the
        // edge too.
        let is_known_here = matches!(question, (left, Claim::Order(orders, right))
            if !numbering.facts.orders_of_identities(code.1, [left, right]).has(!orders));
        let taught = self.taught_by_branch(edge, question.0);
        let is_shown = is_known_here
            || numbering.facts.history.shows(code, &numbering.table, question, source, taught);
        Some((Question::Holds(question.0, question.1), is_shown))
    }

    /// What taking an edge out of a branch tells of a root. No block has learnt that, if the edge enters a merge.
    fn taught_by_branch(&self, edge: Edge, root: Value) -> Option<Claim> {
        let (editor, source) = (&*self.editor, self.editor.source(edge));
        let branch = editor.last_inst(source).filter(|&last| editor.op(last) == Op::Branch)?;
        let test = editor.defining_inst(editor.args(branch)[0])?;
        let (Op::Compare(cond), &[left, right]) = (editor.op(test), editor.args(test)) else {
            return None;
        };
        let orders =
            if editor.edges(source)[0] == edge { Orders::of(cond) } else { !Orders::of(cond) };
        match [left, right].map(|side| self.numbering.facts.root(side)) {
            [left, right] if left == root => Some(Claim::Order(orders, right)),
            [left, right] if right == root => Some(Claim::Order(orders.swapped(), left)),
            _ => None,
        }
    }

    /// The same computation, on the values that its arguments have on an edge.
    fn restated_key(&self, mut key: Key, edge: Edge, depth: u32) -> Option<Key> {
        for arg in key.args.iter_mut().flatten() {
            *arg = self.restated(*arg, edge, depth)?;
        }
        Some(key.ordered(self.editor))
    }

    /// The root that has, on an edge, what this root will have after it.
    fn restated(&self, root: Value, edge: Edge, depth: u32) -> Option<Value> {
        let (editor, numbering) = (&*self.editor, &*self.numbering);
        let (merge, root_of) = (editor.target(edge), |value| numbering.facts.root(value));
        if numbering.defined_at(editor, root) < numbering.entered_at(merge) {
            return Some(root);
        }
        match editor.def(root) {
            ValueDef::Param(block, position) if block == merge => {
                Some(root_of(editor.edge_args(edge)[position]))
            }
            // Only what reads no mutable memory is in the table without a version.
            ValueDef::Result(inst, _) if depth > 0 => {
                let key = self.restated_key(numbering.key(editor, inst)?, edge, depth - 1)?;
                match numbering.table.get(&key, editor.source(edge))? {
                    Known::Value(value) => Some(root_of(value)),
                    Known::ResultsOf(_) => None,
                }
            }
            _ => None,
        }
    }
}
