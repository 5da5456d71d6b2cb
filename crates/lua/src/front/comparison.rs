//! Comparisons and truth tests.

use unheap::ir::{BinaryOp, Cond, SlotSet, TagSet, UnaryOp, Value};

use super::Translator;
use super::activation::Top;
use crate::bytecode::{Operand, Pc, Register, Relation, Targets};
use crate::declarations::Operation;
use crate::library::Name;
use crate::profile::{Cases, Site};
use crate::vm::{raw, tag};

/// A float holds every integer up to this size exactly.
const EXACT_INTEGERS: i64 = 1 << 53;

impl Translator<'_> {
    pub(super) fn test(&mut self, source: Register, targets: Targets) {
        let value = self.get(source);
        self.branch_on_truth(value, targets, true);
    }

    fn branch_on_truth(&mut self, value: Value, targets: Targets, may_repeat: bool) {
        let is_falsy = self.is(value, tag::falsy());
        self.branch(is_falsy, [targets.if_false, targets.if_true], may_repeat);
    }

    pub(super) fn test_set(&mut self, target: Register, source: Register, when: bool, jump: Pc) {
        let (value, next) = (self.get(source), self.frame.next());
        let copies = self.is(value, if when { tag::all() - tag::falsy() } else { tag::falsy() });
        let otherwise = self.fork(copies);
        self.set(target, value);
        self.go_to(jump);
        self.builder.switch_to(otherwise);
        self.go_to(next);
    }

    pub(super) fn comparison(
        &mut self,
        relation: Relation,
        left: Operand,
        right: Operand,
        targets: Targets,
    ) {
        let (site, sides) = (self.site(), [targets.if_true, targets.if_false]);
        let values = [self.operand(left), self.operand(right)];
        if let (Relation::Equal, Operand::Constant(_)) = (relation, right) {
            let equal = self.equals_constant(values, &site);
            return self.branch(equal, sides, true);
        }
        let seen = site.operands[0] | site.operands[1];
        if relation != Relation::Equal && seen.is_subset(tag::strings()) && !site.is_generic() {
            return self.compare_strings(relation, values, sides);
        }
        let has_handlers = site.cases.has(Cases::LEFT_HANDLER | Cases::OTHER);
        if relation == Relation::Equal && !has_handlers && !seen.is_subset(tag::numbers()) {
            return match self.equals_without_handlers(values, &site) {
                Some(equal) => self.branch(equal, sides, true),
                None => self.compare_in_vm(sides),
            };
        }
        let is_mixed = relation == Relation::Equal && has_handlers && seen != tag::TABLE.into();
        let Some(mut cases) = self.operator_cases(&site).filter(|_| !is_mixed) else {
            return self.compare_in_vm(sides);
        };

        let (cond, event) = match relation {
            Relation::Equal => (Cond::Eq, Name::Equal),
            Relation::Less => (Cond::Lt, Name::Less),
            Relation::LessOrEqual => (Cond::Le, Name::LessOrEqual),
        };
        if let Some(is_last) = cases.take(Cases::INTEGERS) {
            let (left, right, rest) = self.integers_case(values[0], values[1], is_last);
            let holds = self.builder.compare(cond, left, right);
            self.branch(holds, sides, true);
            self.next_case(rest);
        }
        if let Some(is_last) = cases.take(Cases::FLOATS) {
            let rest = self.numbers_case(values[0], values[1], is_last);
            let left = self.exact_float(values[0], site.operands[0]);
            let right = self.exact_float(values[1], site.operands[1]);
            let holds = self.builder.compare(cond, left, right);
            self.branch(holds, sides, true);
            self.next_case(rest);
        }
        if relation == Relation::Equal && !cases.is_empty() {
            let [left, right] = values.map(|value| self.unbox(value, tag::TABLE));
            let is_same = self.builder.compare(Cond::Eq, left, right);
            let different = self.fork(is_same);
            self.go_to(targets.if_true);
            self.builder.switch_to(different);
        }
        self.handler_cases(cases, event, values, |this, result| {
            this.branch_on_truth(result, targets, false);
        });
    }

    fn compare_in_vm(&mut self, sides: [Pc; 2]) {
        let status = self.step_instruction(SlotSet::new(), Top::Unused);
        let holds = self.compare_with(Cond::Ne, status, raw::status::FALSE);
        self.branch(holds, sides, false);
    }

    /// A number as the float that equals it.
    pub(super) fn exact_float(&mut self, value: Value, seen: TagSet) -> Value {
        let float = self.float(value, seen);
        if seen.contains(tag::INTEGER) {
            let size = self.builder.unary(UnaryOp::Abs, float);
            let is_exact = self.compare_with(Cond::Lt, size, EXACT_INTEGERS as f64);
            let is_float = self.is(value, tag::FLOAT);
            let is_exact = self.builder.binary(BinaryOp::Or, is_exact, is_float);
            self.guard(is_exact);
        }
        float
    }

    /// A constant has no metamethod, so this never needs the VM.
    fn equals_constant(&mut self, [value, constant]: [Value; 2], site: &Site) -> Value {
        let kind = self.builder.function().type_of(constant).tags();
        let seen = site.operands[0];
        match kind.single() {
            Some(tag::NIL | tag::FALSE | tag::TRUE) => self.is(value, kind),
            Some(tag::SHORT_STRING) => self.builder.compare(Cond::Eq, value, constant),
            Some(number @ (tag::INTEGER | tag::FLOAT)) if !site.is_generic() && seen == kind => {
                let [value, constant] = [value, constant].map(|side| self.unbox(side, number));
                self.builder.compare(Cond::Eq, value, constant)
            }
            Some(tag::INTEGER) if !site.is_generic() && !seen.contains(tag::FLOAT) => {
                self.require(value, tag::all() - tag::FLOAT);
                self.builder.compare(Cond::Eq, value, constant)
            }
            Some(tag::INTEGER) if !site.is_generic() && seen.is_subset(tag::numbers()) => {
                let value = self.exact_float(value, seen);
                let constant = self.exact_float(constant, kind);
                self.builder.compare(Cond::Eq, value, constant)
            }
            _ => self.host_value(Operation::RawEqual, &[value, constant]),
        }
    }

    fn equals_without_handlers(&mut self, [left, right]: [Value; 2], site: &Site) -> Option<Value> {
        if site.is_generic() {
            return None;
        }
        let (lefts, rights) = (site.operands[0], site.operands[1]);
        let with_handlers = TagSet::of(tag::TABLE) | tag::USERDATA;
        // Such a value equals only itself, whatever the other is.
        let simple = tag::all() - with_handlers - tag::numbers() - tag::LONG_STRING;
        for (value, seen) in [(left, lefts), (right, rights)] {
            if seen.is_subset(simple) {
                self.require(value, simple);
                return Some(self.builder.compare(Cond::Eq, left, right));
            }
            if (seen & with_handlers).is_empty() {
                self.require(value, tag::all() - with_handlers);
                return Some(self.host_value(Operation::RawEqual, &[left, right]));
            }
        }
        if (lefts & rights).contains(tag::USERDATA) {
            return None;
        }

        let is_same = if lefts.is_subset(simple | tag::TABLE) {
            self.require(left, simple | tag::TABLE);
            self.builder.compare(Cond::Eq, left, right)
        } else {
            let side = if lefts.contains(tag::USERDATA) { right } else { left };
            self.require(side, tag::all() - tag::USERDATA);
            self.host_value(Operation::RawEqual, &[left, right])
        };
        let [left_is_table, right_is_table] = [left, right].map(|value| self.is(value, tag::TABLE));
        let are_tables = self.builder.binary(BinaryOp::And, left_is_table, right_is_table);
        let differ = self.builder.unary(UnaryOp::Not, is_same);
        let may_call = self.builder.binary(BinaryOp::And, are_tables, differ);
        let check = |this: &mut Self| {
            for (value, seen) in [left, right].into_iter().zip(site.chain) {
                let table = this.unbox(value, tag::TABLE);
                this.require_no_handler(table, Name::Equal, seen);
            }
            is_same
        };
        self.either(may_call, check, |_| is_same);
        Some(is_same)
    }
}
