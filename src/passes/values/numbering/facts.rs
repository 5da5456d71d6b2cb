//! What is known of values at the point that the walk has come to.
//!
//! A guard's result is its argument under a narrower type. The *root* of a value is the first of such
//! a chain of refinements, and all facts are kept under roots.

use super::history::{Claim, History};
use super::ranges::{Orders, Range};
use crate::ir::{
    BinaryOp, Cond, Conversion, Editor, FieldRole, Function, Inst, Op, Repr, SideTable, Storage,
    Store, Type, UnaryOp, Value, entity,
};
use crate::passes::values::fold::other_tags;

/// How deep a condition is taken apart.
const DEEPEST_CONDITION: u32 = 4;
/// How many of a value's comparisons are looked at, latest first.
const LONGEST_SEARCH: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(super) struct Fact {
    /// The most precise equal value: a constant, or the one with the narrowest type.
    pub(super) best: Value,
    /// What tests have shown. Unlike the type of `best`, no relaxed guard can change it.
    pub(super) tested: Type,
    pub(super) range: Range,
}

entity!(struct FactId "fact");
entity!(struct RelationId "relation");

#[derive(Clone, Copy, Debug, Default)]
struct Entry {
    /// The value's root, unless it is its own.
    root: Option<Value>,
    /// For a root, its latest fact and its latest relation.
    fact: Option<FactId>,
    relation: Option<RelationId>,
}

/// How one root may compare with another. Each comparison is recorded under both roots.
#[derive(Clone, Copy, Debug)]
struct Relation {
    pair: [Value; 2],
    orders: Orders,
    /// The previous relation of the pair's first value.
    older: Option<RelationId>,
}

/// How much had been learned at some point.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark(u32, u32);

#[derive(Debug, Default)]
pub(in crate::passes) struct Facts {
    entries: SideTable<Value, Entry>,
    /// Each fact with its root, and the fact that it hides.
    facts: Store<FactId, (Fact, Value, Option<FactId>)>,
    relations: Store<RelationId, Relation>,
    pub(super) history: History,
}

impl Facts {
    pub(super) fn clear(&mut self, values: usize) {
        self.forget_all();
        self.entries.reset(values);
        self.history.clear();
    }

    /// Keeps only what holds everywhere: which values refine which.
    pub(super) fn forget_all(&mut self) {
        self.forget_since(Mark(0, 0));
    }

    pub(super) fn mark(&self) -> Mark {
        Mark(self.facts.len() as u32, self.relations.len() as u32)
    }

    #[inline]
    pub(super) fn forget_since(&mut self, mark: Mark) {
        for &(_, root, hidden) in self.facts.split_at(mark.0 as usize).1.iter().rev() {
            self.entries[root].fact = hidden;
        }
        for relation in self.relations.split_at(mark.1 as usize).1.iter().rev() {
            self.entries[relation.pair[0]].relation = relation.older;
        }
        self.facts.truncate(mark.0 as usize);
        self.relations.truncate(mark.1 as usize);
    }

    #[inline]
    pub(in crate::passes) fn root(&self, value: Value) -> Value {
        self.entries[value].root.unwrap_or(value)
    }

    #[inline]
    pub(super) fn learned(&self, value: Value) -> Option<&Fact> {
        self.entries[self.root(value)].fact.map(|fact| &self.facts[fact].0)
    }

    /// The [most precise](Fact::best) equal value, provided that its type is a subtype of this one's.
    #[inline]
    pub(super) fn best(&self, editor: &Editor<'_>, value: Value) -> Value {
        let keeps_type = |&best: &Value| {
            best != value && editor.module().is_subtype(editor.type_of(best), editor.type_of(value))
        };
        self.learned(value).map(|fact| fact.best).filter(keeps_type).unwrap_or(value)
    }

    /// The constant that a value is known to be, or else its root.
    #[inline]
    pub(in crate::passes) fn identity(&self, function: &Function, value: Value) -> Value {
        let best = self.learned(value).map(|fact| fact.best);
        best.filter(|&best| function.as_const(best).is_some()).unwrap_or_else(|| self.root(value))
    }

    fn get(&self, function: &Function, value: Value) -> Fact {
        self.learned(value).copied().unwrap_or_else(|| Fact {
            best: value,
            tested: function.repr(value).into(),
            range: Range::declared(function, value),
        })
    }

    pub(super) fn range(&self, function: &Function, value: Value) -> Range {
        self.get(function, value).range
    }

    fn set(&mut self, value: Value, fact: Fact) {
        let root = self.root(value);
        let latest = &mut self.entries[root].fact;
        *latest = Some(self.facts.add((fact, root, *latest)));
    }

    /// Learns that `refined`, which is being defined, is `value` under another type.
    pub(super) fn learn_refinement(&mut self, editor: &Editor<'_>, value: Value, refined: Value) {
        self.entries[refined].root = Some(self.root(value));
        let fact = self.get(editor, value);
        let says_more =
            !editor.module().is_subtype(editor.type_of(fact.best), editor.type_of(refined));
        if says_more && editor.as_const(fact.best).is_none() {
            self.set(value, Fact { best: refined, ..fact });
        }
    }

    /// Learns that two values have the same bits.
    pub(super) fn learn_same(&mut self, function: &Function, value: Value, other: Value) {
        if let (None, Some(constant)) = (function.as_const(value), function.as_const(other)) {
            let fact = self.get(function, value);
            let range = constant.as_int().map_or(fact.range, Range::only);
            self.set(value, Fact { best: other, range, ..fact });
        }
        if !function.repr(value).is_float() {
            self.history.record(self.root(value), Claim::Order(Orders::EQUAL, self.root(other)));
        }
    }

    pub(super) fn learn_range(&mut self, function: &Function, value: Value, range: Range) {
        let fact = self.get(function, value);
        let range = range.meet(fact.range);
        // An empty range means that this code never runs, so it is not worth recording.
        if range != fact.range && range.low <= range.high {
            self.set(value, Fact { range, ..fact });
        }
    }

    fn learn_type(&mut self, editor: &Editor<'_>, value: Value, ty: Type) {
        let fact = self.get(editor, value);
        self.history.record(self.root(value), Claim::Type(ty));
        self.set(value, Fact { tested: editor.module().meet(fact.tested, ty), ..fact });
    }

    /// Learns that a condition is true, or false.
    pub(super) fn learn_condition(
        &mut self,
        editor: &mut Editor<'_>,
        condition: Value,
        holds: bool,
    ) {
        self.learn_parts(editor, condition, holds, DEEPEST_CONDITION);
    }

    fn learn_parts(&mut self, editor: &mut Editor<'_>, condition: Value, holds: bool, depth: u32) {
        let outcome = editor.constant(holds);
        self.learn_same(editor, condition, outcome);
        let Some(inst) = editor.defining_inst(condition).filter(|_| depth > 0) else { return };
        let module = editor.module();
        match (editor.op(inst), editor.args(inst), holds) {
            (Op::Unary(UnaryOp::Not), &[inner], _) => {
                self.learn_parts(editor, inner, !holds, depth - 1)
            }
            (Op::Binary(BinaryOp::And), &[left, right], true)
            | (Op::Binary(BinaryOp::Or), &[left, right], false) => {
                self.learn_parts(editor, left, holds, depth - 1);
                self.learn_parts(editor, right, holds, depth - 1);
            }
            (Op::IsType(ty), &[value], true) => self.learn_type(editor, value, ty),
            (Op::IsType(ty), &[value], false) if ty.layout().is_none() => {
                self.learn_type(editor, value, other_tags(module, ty));
            }
            (Op::HasLayout(layout), &[object], true) => {
                self.learn_type(editor, object, module.layout_type(layout));
            }
            (Op::Compare(cond), &[left, right], _) => {
                self.learn_order(editor, cond, [left, right], holds)
            }
            _ => {}
        }
    }

    pub(super) fn learn_order(
        &mut self,
        function: &Function,
        cond: Cond,
        pair: [Value; 2],
        holds: bool,
    ) {
        let [left, right] = pair;
        let orders = if holds { Orders::of(cond) } else { !Orders::of(cond) };
        let orders = orders & self.orders(function, pair);
        let repr = function.repr(left);
        if repr.is_int() {
            let (lefts, rights) = (self.range(function, left), self.range(function, right));
            self.learn_range(function, left, lefts.given(orders, rights));
            self.learn_range(function, right, rights.given(orders.swapped(), lefts));
        }
        // Equal floats may differ in their bits: 0.0 and -0.0.
        if orders == Orders::EQUAL && !repr.is_float() {
            self.learn_same(function, left, right);
        }
        let [left, right] = pair.map(|value| self.root(value));
        for (pair, orders) in [([left, right], orders), ([right, left], orders.swapped())] {
            let latest = &mut self.entries[pair[0]].relation;
            *latest = Some(self.relations.add(Relation { pair, orders, older: *latest }));
            self.history.record(pair[0], Claim::Order(orders, pair[1]));
        }
    }

    /// What the latest relations of one root say of another.
    fn related(&self, root: Value, other: Value) -> Option<Orders> {
        let chain =
            std::iter::successors(self.entries[root].relation, |&id| self.relations[id].older);
        let chain = chain.map(|id| &self.relations[id]);
        chain.take(LONGEST_SEARCH).find(|it| it.pair[1] == other).map(|it| it.orders)
    }

    fn orders(&self, function: &Function, pair: [Value; 2]) -> Orders {
        let [left, right] = pair.map(|value| self.root(value));
        let learned = (self.related(left, right))
            .or_else(|| self.related(right, left).map(Orders::swapped))
            .unwrap_or(Orders::ANY);
        if !function.repr(pair[0]).is_int() {
            return learned;
        }
        learned & self.range(function, pair[0]).orders(self.range(function, pair[1]))
    }

    /// Like [`orders`](Self::orders), but it also knows that two `bool`s with the same
    /// [identity](Self::identity) are equal.
    pub(super) fn orders_of_identities(&self, function: &Function, pair: [Value; 2]) -> Orders {
        let [left, right] = pair.map(|value| self.identity(function, value));
        let is_same = left == right && function.repr(left) == Repr::Bool;
        if is_same { Orders::EQUAL } else { self.orders(function, pair) }
    }

    /// Whether a comparison is known to hold, or known not to.
    pub(super) fn compare(
        &self,
        function: &Function,
        cond: Cond,
        pair: [Value; 2],
    ) -> Option<bool> {
        let (possible, wanted) = (self.orders(function, pair), Orders::of(cond));
        let (may_hold, may_fail) = (possible.has(wanted), possible.has(!wanted));
        (may_hold != may_fail).then_some(may_hold)
    }

    /// The range of an integer operator's result, if it can neither overflow nor divide by zero.
    pub(super) fn exact(
        &self,
        function: &Function,
        operator: BinaryOp,
        args: &[Value],
    ) -> Option<Range> {
        let (left, right) = (self.range(function, args[0]), self.range(function, args[1]));
        left.exact(operator, right, function.repr(args[0]))
    }

    /// Whether an operator cannot fail on unsigned operands: they and its exact result are not negative.
    pub(super) fn is_exact_unsigned(
        &self,
        function: &Function,
        operator: BinaryOp,
        args: &[Value],
    ) -> bool {
        args.iter().all(|&arg| self.range(function, arg).low >= 0)
            && self.exact(function, operator, args).is_some_and(|result| result.low >= 0)
    }

    /// Learns the range of an instruction's integer result.
    pub(super) fn learn_result(&mut self, editor: &Editor<'_>, inst: Inst, result: Value) {
        let args = editor.args(inst);
        let range = match editor.op(inst) {
            Op::Binary(operator) | Op::Checked(operator) => self.exact(editor, operator, args),
            Op::Unary(UnaryOp::LeadingZeros | UnaryOp::TrailingZeros | UnaryOp::CountOnes) => {
                Some(Range::up_to(if editor.repr(result) == Repr::I32 { 32 } else { 64 }))
            }
            Op::Select => Some(self.range(editor, args[1]).join(self.range(editor, args[2]))),
            Op::Convert(conversion, _) => match (conversion, editor.repr(args[0])) {
                (Conversion::Signed, Repr::I32) => Some(self.range(editor, args[0])),
                (Conversion::Unsigned, Repr::I32) => Some(Range::up_to(u32::MAX.into())),
                (_, Repr::Bool) => Some(Range::up_to(1)),
                _ => None,
            },
            Op::Load(field) | Op::LoadElement(field) => match editor.module().field(field) {
                decl if decl.role() == FieldRole::Length => Some(Range::up_to(i64::MAX)),
                decl => range_of(decl.storage()),
            },
            Op::LoadRaw(storage, _) => range_of(storage),
            _ => None,
        };
        if let Some(range) = range {
            self.learn_range(editor, result, range);
        }
    }
}

fn range_of(storage: Storage) -> Option<Range> {
    match storage {
        Storage::U8 => Some(Range::up_to(u8::MAX.into())),
        Storage::U16 => Some(Range::up_to(u16::MAX.into())),
        _ => None,
    }
}
