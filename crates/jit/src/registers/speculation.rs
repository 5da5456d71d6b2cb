//! Frame states, guards, and bets on the profile.

use std::ops::Deref;
use std::rc::Rc;

use unheap::ir::{
    self, Builder, Cond, Conversion, FrameData, NewInst, Op, Repr, Resume, State, Tag, TagSet,
    Type, Value,
};

use super::{Bytecode, Input, Position, Translator};
use crate::{Few, Reason, Site};

/// A [site](crate::Language::Site) that knows the tags of its instruction's operands.
pub trait SeenTags {
    /// Those of the operand at a position of [`Usage::reads`](super::Usage::reads). None, if it has noted none.
    fn seen_tags(&self, position: usize) -> TagSet;
}

impl<Callee> SeenTags for Site<Callee> {
    fn seen_tags(&self, position: usize) -> TagSet {
        self.operands.get(position).copied().unwrap_or_default()
    }
}

/// What one operand of an instruction has been.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Operand<Shape> {
    /// Its tags.
    pub tags: TagSet,
    /// What the host has made of it beyond its tag, such as which function it is.
    pub shape: Few<Shape, 1>,
}

/// A site for instructions with any number of operands. It dereferences to those.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operands<Shape>(Vec<Operand<Shape>>);

impl<Shape> Default for Operands<Shape> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<Shape> Deref for Operands<Shape> {
    type Target = [Operand<Shape>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<Shape: PartialEq> Operands<Shape> {
    /// Adds a tag and a shape to each operand, from the first on. `None` is a shape that has no name.
    pub fn note(&mut self, seen: impl IntoIterator<Item = (Tag, Option<Shape>)>) {
        for (position, (tag, shape)) in seen.into_iter().enumerate() {
            if position == self.0.len() {
                self.0.push(Operand { tags: TagSet::EMPTY, shape: Few::default() });
            }
            let operand = &mut self.0[position];
            operand.tags = operand.tags | tag;
            operand.shape.add(shape);
        }
    }

    /// The shape of an operand that has had just one.
    pub fn shape(&self, position: usize) -> Option<&Shape> {
        self.0.get(position)?.shape.single()
    }
}

/// A shape for a value that is made of parts, as a chain of iterators is: the kinds of it and of them, in
/// preorder. `open` gives the kind and the parts of one value. There is none if that fails, or past `most` kinds.
pub fn shape_of<V, Kind>(
    value: V,
    most: usize,
    open: impl Fn(&V) -> Option<(Kind, Vec<V>)>,
) -> Option<Rc<[Kind]>> {
    let (mut kinds, mut next, mut work) = (Vec::new(), Some(value), Vec::new());
    while let Some(value) = next {
        let (kind, parts) = open(&value).filter(|_| kinds.len() < most)?;
        kinds.push(kind);
        work.extend(parts.into_iter().rev());
        next = work.pop();
    }
    Some(kinds.into())
}

impl<Shape> SeenTags for Operands<Shape> {
    fn seen_tags(&self, position: usize) -> TagSet {
        self.0.get(position).map_or(TagSet::EMPTY, |operand| operand.tags)
    }
}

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
        // The type has often chosen the code that follows, though no instruction there needs it.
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

    /// `eq` or `ne` of the first two operands, if one is expected to be null or both to have the tag of `bool`s.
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

    /// Whether an operand counts as true, where only null and the `false` of this tag do not.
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
