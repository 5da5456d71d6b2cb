//! Frame states, guards, and bets on the profile.

use std::rc::Rc;

use unheap::ir::{
    self, Builder, Cond, Conversion, FrameData, NewInst, Op, Repr, Resume, State, Tag, TagSet,
    Type, Value,
};

use super::{Bytecode, Input, Position, SeenTags, Translator};
use crate::Reason;

/// Frame states.
impl<L: Bytecode> Translator<'_, L> {
    /// The state for a guard, which resumes before the current instruction and blames it.
    pub fn state(&mut self) -> State {
        let state = self.frame.state.unwrap_or_else(|| self.exit_state(Reason::Speculation));
        *self.frame.state.insert(state)
    }

    /// The state for a call or an operation that may leave while the current instruction is under way.
    /// It counts as an [effect](Self::note_effect).
    pub fn call_state(&mut self) -> State {
        self.note_effect(None);
        self.with_frame(None, |builder, frame| builder.state(frame))
    }

    pub(super) fn exit_state(&mut self, reason: Reason) -> State {
        let token = self.compilation.add_exit(reason, &self.frame.function, self.frame.pc);
        self.with_frame(Some(token), |builder, frame| builder.state(frame))
    }

    /// A frame for the current instruction: that of an exit with this token, or else of a call.
    pub(super) fn with_frame<R>(
        &mut self,
        exit: Option<u64>,
        use_frame: impl FnOnce(&mut Builder<'_>, FrameData<'_>) -> R,
    ) -> R {
        let (prototype, pc, held) = match &self.restart {
            Some(restart) => (restart.function.source(), restart.pc, &restart.registers),
            None => (self.frame.function.source(), self.frame.pc, &self.frame.registers),
        };
        let (registers, resume): (Vec<_>, _) = match exit {
            Some(_) => (L::flow(prototype).live(pc).collect(), Resume::Before),
            None => (L::flow(prototype).live_across(pc).collect(), Resume::after(None, None)),
        };
        let values = Vec::from_iter(registers.iter().map(|&at| ir::Operand::from(held[at])));
        let frame = FrameData::new(self.map.positions.len() as u64).with_values(&values);
        let prototype = Rc::clone(prototype);
        self.map.positions.push(Rc::new(Position { prototype, pc, registers, exit }));
        use_frame(&mut self.ir, frame.with_resume(resume))
    }
}

/// Guards, and bets on the tags of operands.
impl<L: Bytecode> Translator<'_, L> {
    /// Exits unless a comparison holds.
    pub fn guard(&mut self, cond: Cond, left: Value, right: impl Input) {
        let (holds, state) = (self.compare(cond, left, right), self.state());
        self.ir.guard(holds, state);
    }

    /// Exits unless a value has a type, and gives it with that type.
    pub fn require(&mut self, value: Value, ty: Type) -> Value {
        if self.ir.module().is_subtype(self.ir.function().type_of(value), ty) {
            return value;
        }
        let state = self.state();
        let guarded = self.ir.guard_type(value, ty, state);
        // The host may choose the following code by this type. `rely` keeps `guard_relax` from weakening it.
        self.ir.emit(NewInst::new(Op::Rely(ty), &[guarded]));
        guarded
    }

    /// The tags that a value's type allows.
    pub fn certain_tags(&self, value: Value) -> TagSet {
        self.ir.module().possible_tags(self.ir.function().type_of(value))
    }

    /// The tags to expect of an operand: those that both its type and the profile allow. Once the
    /// instruction is [generic](crate::Record::is_generic), all.
    pub fn tags(&self, position: usize) -> TagSet {
        let certain = self.certain_tags(self.operand(position));
        match self.record().seen_tags(position) & certain {
            _ if self.record().is_generic() => TagSet::ALL,
            seen if seen.is_empty() => certain,
            seen => seen,
        }
    }

    /// Whether an operand is expected to have one of these tags.
    pub fn expects(&self, position: usize, tags: impl Into<TagSet>) -> bool {
        self.tags(position).is_subset(tags.into())
    }

    /// Guards an operand to have one of these tags, whatever is expected.
    pub fn typed(&mut self, position: usize, tags: impl Into<TagSet>) -> Value {
        self.require(self.operand(position), Type::any(tags))
    }

    /// The payload of an operand, which it guards to have this tag.
    pub fn payload(&mut self, position: usize, tag: Tag) -> Value {
        let value = self.typed(position, tag);
        self.ir.unbox(tag, value)
    }

    /// If an operand is expected to have one of these tags, guards it to have one that is expected.
    pub fn bet(&mut self, position: usize, tags: impl Into<TagSet>) -> Option<Value> {
        self.expects(position, tags).then(|| self.typed(position, self.tags(position)))
    }

    /// If all these operands are expected to have one of these tags, bets on each.
    pub fn bet_all(&mut self, positions: &[usize], tags: impl Into<TagSet>) -> Option<Vec<Value>> {
        let tags = tags.into();
        let is_expected = positions.iter().all(|&position| self.expects(position, tags));
        is_expected
            .then(|| positions.iter().filter_map(|&position| self.bet(position, tags)).collect())
    }

    /// If an operand is expected to have this tag, its [payload](Self::payload).
    pub fn bet_payload(&mut self, position: usize, tag: Tag) -> Option<Value> {
        self.expects(position, tag).then(|| self.payload(position, tag))
    }

    /// An `i64` as an `i32`. It exits unless that fits.
    pub fn narrow(&mut self, number: Value) -> Value {
        self.guard(Cond::Ge, number, i64::from(i32::MIN));
        self.guard(Cond::Le, number, i64::from(i32::MAX));
        self.ir.convert(Conversion::Signed, number, Repr::I32)
    }

    /// `eq` or `ne` of the first two operands, if one is expected to be null, or both to have the tag `boolean`.
    pub fn compare_plainly(&mut self, cond: Cond, boolean: Tag) -> Option<Value> {
        matches!(cond, Cond::Eq | Cond::Ne).then_some(())?;
        if self.bet_all(&[0, 1], boolean).is_some() {
            let [left, right] = [0, 1].map(|position| self.payload(position, boolean));
            return Some(self.compare(cond, left, right));
        }
        let null = (0..2).find(|&position| self.bet(position, Tag::NULL).is_some())?;
        let wanted = if cond == Cond::Eq { Tag::NULL.into() } else { Type::ANY.tags() - Tag::NULL };
        Some(self.ir.is_type(self.operand(1 - null), Type::any(wanted)))
    }

    /// Whether an operand is truthy. Only null, and `false` under the tag `boolean`, are not.
    pub fn truth(&mut self, position: usize, boolean: Tag) -> Value {
        self.bet_payload(position, boolean).unwrap_or_else(|| {
            let value = self.operand(position);
            let is_boolean = self.ir.is_type(value, Type::any(boolean));
            self.choose(is_boolean, |this, is_boolean| match is_boolean {
                true => this.ir.unbox(boolean, value),
                false => this.ir.is_type(value, Type::any(Type::ANY.tags() - Tag::NULL)),
            })
        })
    }
}
