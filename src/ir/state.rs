//! Frame states: what an exit hands back to the host's interpreter.
//!
//! A [`State`] is a chain of [`Frame`]s, which the host writes, plus what the passes have put off:
//! stores to slots that are still pending, and a [`Recipe`] for each [`Virtual`] name. Frames and
//! recipes refer to virtual values by name and only the state binds the names, so an object that
//! changes between two exits costs one new recipe, and the frames and other recipes are shared.
//!
//! All three are immutable: to change what an instruction holds, make another and set it.

mod lists;

pub(crate) use lists::{EntryList, StateEntry};

use std::sync::LazyLock;

use smallvec::SmallVec;

use super::list::Span;
use super::{Field, Frame, HostOp, Layout, Recipe, Slot, SlotSet, State, Tag, Value, Virtual};
use crate::tables::Frugal;

/// A value as a frame state holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operand {
    /// A value. Holding it is no escape: a pass may turn it into a recipe.
    Value(Value),
    /// A value that the host cannot recover, or may look at without an exit. What it reaches is
    /// leaked here. Only a frame holds one.
    Pinned(Value),
    /// A value that the state's recipe for this name rebuilds.
    Virtual(Virtual),
}

impl Operand {
    /// Its value, unless it is virtual.
    #[inline]
    pub const fn value(self) -> Option<Value> {
        match self {
            Operand::Value(value) | Operand::Pinned(value) => Some(value),
            Operand::Virtual(_) => None,
        }
    }

    /// The same kind of operand, with `change` applied to its value.
    #[inline]
    pub fn map(self, change: impl FnOnce(Value) -> Value) -> Self {
        match self {
            Operand::Value(value) => Operand::Value(change(value)),
            Operand::Pinned(value) => Operand::Pinned(change(value)),
            Operand::Virtual(_) => self,
        }
    }
}

impl From<Value> for Operand {
    fn from(value: Value) -> Self {
        Operand::Value(value)
    }
}

/// Where a frame goes on, relative to its token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Resume {
    /// The interpreter executes the token's instruction. Guards, checks and exits resume so.
    Before,
    /// The token's instruction is a call in progress. Calls and all parent frames resume so.
    #[non_exhaustive]
    After {
        /// The first of the slots that take the results. Without one they follow the frame's values.
        results: Option<Slot>,
        /// The token at which an exception resumes. Without one it unwinds the frame.
        handler: Option<u64>,
    },
    /// No frame of the interpreter's. Its values go to the [`RecipeData::Handed`] recipes of the call
    /// that is in progress in the caller. It stands outside all other frames of its state.
    Handover,
}

impl Resume {
    /// [`Resume::After`], with these fields.
    pub const fn after(results: Option<Slot>, handler: Option<u64>) -> Self {
        Self::After { results, handler }
    }
}

/// The contents of a [`Frame`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameData<'a> {
    token: u64,
    resume: Resume,
    parent: Option<Frame>,
    base: Slot,
    values: &'a [Operand],
    live: &'a SlotSet,
}

static NO_SLOTS: LazyLock<SlotSet> = LazyLock::new(SlotSet::new);

impl<'a> FrameData<'a> {
    /// An outermost frame that resumes before `token`, whose meaning is the host's.
    pub fn new(token: u64) -> Self {
        let base = Slot::from_index(0);
        Self { token, resume: Resume::Before, parent: None, base, values: &[], live: &NO_SLOTS }
    }

    /// Sets where it goes on.
    pub fn with_resume(self, resume: Resume) -> Self {
        Self { resume, ..self }
    }

    /// Sets the frame that this one is inlined into.
    pub fn with_parent(self, parent: Option<Frame>) -> Self {
        Self { parent, ..self }
    }

    /// Sets the slot at which an inlined frame starts. It is handed to the host, and shifts nothing.
    pub fn with_base(self, base: Slot) -> Self {
        Self { base, ..self }
    }

    /// Sets the values that the frame holds outside slots.
    pub fn with_values(self, values: &'a [Operand]) -> Self {
        Self { values, ..self }
    }

    /// Sets the slots that the interpreter may read after it resumes, as the function numbers them.
    pub fn with_live(self, live: &'a SlotSet) -> Self {
        Self { live, ..self }
    }

    /// The host's name for the place to resume.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// Where it goes on.
    pub fn resume(&self) -> Resume {
        self.resume
    }

    /// The frame that this one is inlined into.
    pub fn parent(&self) -> Option<Frame> {
        self.parent
    }

    /// The slot at which it starts.
    pub fn base(&self) -> Slot {
        self.base
    }

    /// The values that it holds outside slots.
    pub fn values(&self) -> &'a [Operand] {
        self.values
    }

    /// The slots that the interpreter may read after it resumes.
    pub fn live(&self) -> &'a SlotSet {
        self.live
    }
}

/// The contents of a [`State`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StateData<'a> {
    frame: Frame,
    pending: &'a [(Slot, Operand)],
    bindings: &'a [(Virtual, Recipe)],
}

impl<'a> StateData<'a> {
    /// A state with this innermost frame, and nothing put off.
    pub fn new(frame: Frame) -> Self {
        Self { frame, pending: &[], bindings: &[] }
    }

    /// Sets the stores that an exit must make, at most one a slot, to the slots of any frame.
    pub fn with_pending(self, pending: &'a [(Slot, Operand)]) -> Self {
        Self { pending, ..self }
    }

    /// Binds, once each, the names that the frames, the pending stores and these recipes use.
    pub fn with_bindings(self, bindings: &'a [(Virtual, Recipe)]) -> Self {
        Self { bindings, ..self }
    }

    /// The innermost frame.
    pub fn frame(&self) -> Frame {
        self.frame
    }

    /// The stores that an exit must make.
    pub fn pending(&self) -> &'a [(Slot, Operand)] {
        self.pending
    }

    /// The recipe of each name. An exit builds each name at most once, and only if it is reached or is a lock.
    pub fn bindings(&self) -> &'a [(Virtual, Recipe)] {
        self.bindings
    }
}

/// The contents of a [`Recipe`]. Every cycle of recipes passes through a mutable field or an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RecipeData<'a> {
    /// A new object, as a `ref`.
    #[non_exhaustive]
    Object {
        /// Its layout.
        layout: Layout,
        /// Every required field, any other that may differ from its default, and the optional
        /// fields that are present, those in the order of their addition.
        fields: &'a [(Field, Operand)],
        /// Its first elements; the rest have the default.
        elements: &'a [Operand],
        /// Whether it is frozen once filled.
        frozen: bool,
    },
    /// A new array of which only a few elements differ from the rest, as a `ref`.
    #[non_exhaustive]
    SparseArray {
        /// Its layout.
        layout: Layout,
        /// As for an object.
        fields: &'a [(Field, Operand)],
        /// Pairs of an `i64` index and an element. One whose index is outside the array is left out, and of
        /// two with the same index the first counts.
        elements: &'a [[Operand; 2]],
        /// What the other elements hold, if not the default.
        rest: Option<Operand>,
    },
    /// A payload boxed into an `any`.
    Box(Tag, Operand),
    /// A payload of two words boxed into an `any`.
    BoxPair(Tag, &'a [Operand; 2]),
    /// The option that an integer or a `bool` (as 0 or 1) selects. The others are not built, and
    /// their operands may hold anything.
    Choice(Value, &'a [Operand]),
    /// Another operand, as for an object that exists by now.
    Same(Operand),
    /// A `ref`, whose lock the exit takes with this [operation](super::Lock::Enter). It does so whether or not
    /// anything holds the name, and in the order of the state's bindings.
    Locked(HostOp, Operand),
    /// In the state of a call: the value at this position of the callee's [handover](Resume::Handover),
    /// if the exit comes from a state that has one. Otherwise the operand.
    Handed(u32, Operand),
}

impl<'a> RecipeData<'a> {
    /// [`RecipeData::Object`], with these fields.
    pub const fn object(
        layout: Layout,
        fields: &'a [(Field, Operand)],
        elements: &'a [Operand],
        frozen: bool,
    ) -> Self {
        Self::Object { layout, fields, elements, frozen }
    }

    /// [`RecipeData::SparseArray`], with these fields.
    pub(crate) const fn sparse_array(
        layout: Layout,
        fields: &'a [(Field, Operand)],
        elements: &'a [[Operand; 2]],
        rest: Option<Operand>,
    ) -> Self {
        Self::SparseArray { layout, fields, elements, rest }
    }

    /// A copy of the recipe with other [`operands`](Self::operands).
    pub(crate) fn with_operands<'b>(
        self,
        operands: &'b [Operand],
        fields: &'b mut SmallVec<[(Field, Operand); 8]>,
    ) -> RecipeData<'b> {
        match self {
            Self::Object { layout, fields: old, frozen, .. } => {
                fields.extend(old.iter().map(|field| field.0).zip(operands.iter().copied()));
                RecipeData::object(layout, fields, &operands[old.len()..], frozen)
            }
            Self::SparseArray { layout, fields: old, rest, .. } => {
                let (rest, operands) = operands.split_at(rest.iter().len());
                fields.extend(old.iter().map(|field| field.0).zip(operands.iter().copied()));
                let elements = operands[old.len()..].as_chunks().0;
                RecipeData::sparse_array(layout, fields, elements, rest.first().copied())
            }
            Self::Box(tag, _) => RecipeData::Box(tag, operands[0]),
            Self::BoxPair(tag, _) => box_pair(tag, operands),
            Self::Same(_) => RecipeData::Same(operands[0]),
            Self::Locked(enter, _) => RecipeData::Locked(enter, operands[0]),
            Self::Handed(position, _) => RecipeData::Handed(position, operands[0]),
            Self::Choice(..) => choice(operands),
        }
    }

    /// Everything that it is made from, a choice's selector included.
    pub fn operands(self) -> impl Iterator<Item = Operand> + 'a {
        let (first, fields, rest): (_, &[(Field, Operand)], &[Operand]) = match self {
            RecipeData::Object { fields, elements, .. } => (None, fields, elements),
            RecipeData::SparseArray { fields, elements, rest, .. } => {
                (rest, fields, elements.as_flattened())
            }
            RecipeData::Box(_, operand)
            | RecipeData::Same(operand)
            | RecipeData::Handed(_, operand)
            | RecipeData::Locked(_, operand) => (Some(operand), &[], &[]),
            RecipeData::BoxPair(_, words) => (None, &[], words),
            RecipeData::Choice(selector, options) => (Some(selector.into()), &[], options),
        };
        first.into_iter().chain(fields.iter().map(|field| field.1)).chain(rest.iter().copied())
    }
}

fn box_pair(tag: Tag, operands: &[Operand]) -> RecipeData<'_> {
    RecipeData::BoxPair(tag, operands.first_chunk().expect("a pair has two operands"))
}

/// The choice whose selector and options these are.
fn choice(operands: &[Operand]) -> RecipeData<'_> {
    RecipeData::Choice(operands[0].value().expect("a selector is a value"), &operands[1..])
}

#[derive(Clone, Debug)]
struct StoredFrame {
    token: u64,
    resume: Resume,
    parent: Option<Frame>,
    base: Slot,
    values: Span,
    live: u32,
}

#[derive(Clone, Debug)]
struct StoredState {
    frame: Frame,
    pending: Span,
    bindings: Span,
    owned: Span,
}

#[derive(Clone, Copy, Debug)]
enum RecipeKind {
    Object { layout: Layout, frozen: bool },
    SparseArray(Layout),
    Box(Tag),
    BoxPair(Tag),
    Choice,
    Same,
    Locked(HostOp),
    Handed(u32),
}

#[derive(Clone, Debug)]
struct StoredRecipe {
    kind: RecipeKind,
    fields: Span,
    operands: Span,
}

/// The frames, states and recipes of one function.
#[derive(Clone, Debug, Default)]
pub(crate) struct StateTables {
    frames: Vec<StoredFrame>,
    states: Vec<StoredState>,
    recipes: Vec<StoredRecipe>,
    live_sets: Vec<SlotSet>,
    operands: Vec<Operand>,
    fields: Vec<(Field, Operand)>,
    pending: Vec<(Slot, Operand)>,
    bindings: Vec<(Virtual, Recipe)>,
    owned: Vec<Operand>,
    // Neighbouring exits mostly put off the same things, so each list may share the last one.
    recent_pending: Span,
    recent_bindings: Span,
    recent_owned: Span,
    pub(super) virtual_count: usize,
    /// The pending stores and bindings of all states, however many of them share their memory.
    pub(super) deferred_count: usize,
}

/// The vectors of [`StateTables`] that hold operands.
#[derive(Clone, Copy, Debug)]
pub(super) enum OperandPool {
    Plain,
    Fields,
    Pending,
    Owned,
}

impl OperandPool {
    pub(super) const ALL: [Self; 4] = [Self::Plain, Self::Fields, Self::Pending, Self::Owned];
}

/// Gives a table ample room when it is first needed, since a pass that puts something off at one
/// exit tends to do so at all of them.
fn start_ample<T>(table: &mut Vec<T>, needed: usize, state_count: usize) {
    if table.capacity() == 0 && needed > 0 {
        table.reserve_exact(4 * state_count.min(256));
    }
}

/// Each addition returns the index of the new entry.
impl StateTables {
    pub(super) fn add_frame(&mut self, data: FrameData<'_>) -> usize {
        if self.live_sets.last() != Some(data.live) {
            self.live_sets.add(data.live.clone());
        }
        self.frames.add(StoredFrame {
            token: data.token,
            resume: data.resume,
            parent: data.parent,
            base: data.base,
            values: Span::new(&mut self.operands, data.values),
            live: self.live_sets.len() as u32 - 1,
        })
    }

    pub(super) fn vary_frame(
        &mut self,
        frame: Frame,
        parent: Option<Frame>,
        values: &[Operand],
    ) -> usize {
        let values = Span::new(&mut self.operands, values);
        self.frames.add(StoredFrame { parent, values, ..self.frames[frame.index()] })
    }

    pub(super) fn add_state(&mut self, data: StateData<'_>) -> usize {
        start_ample(&mut self.pending, data.pending.len(), self.states.len());
        start_ample(&mut self.bindings, data.bindings.len(), self.states.len());
        let pending = Span::sharing(&mut self.pending, &mut self.recent_pending, data.pending);
        let bindings = Span::sharing(&mut self.bindings, &mut self.recent_bindings, data.bindings);
        self.store_state(StoredState {
            frame: data.frame,
            pending,
            bindings,
            owned: Span::default(),
        })
    }

    fn store_state(&mut self, state: StoredState) -> usize {
        self.deferred_count += state.pending.range().len() + state.bindings.range().len();
        self.states.add(state)
    }

    pub(super) fn add_state_owning(&mut self, state: State, owned: &[Operand]) -> usize {
        let owned = Span::sharing(&mut self.owned, &mut self.recent_owned, owned);
        self.vary_owned(state, owned)
    }

    pub(super) fn add_owned_list(&mut self, owned: &[Value]) -> Span {
        let owned: Vec<Operand> = owned.iter().map(|&value| value.into()).collect();
        self.recent_owned = Span::new(&mut self.owned, &owned);
        self.recent_owned
    }

    pub(super) fn vary_owned(&mut self, state: State, owned: Span) -> usize {
        self.store_state(StoredState { owned, ..self.states[state.index()] })
    }

    pub(super) fn add_recipe(&mut self, data: RecipeData<'_>) -> usize {
        let (kind, fields, operands): (_, &[(Field, Operand)], &[Operand]) = match &data {
            &RecipeData::Object { layout, fields, elements, frozen } => {
                (RecipeKind::Object { layout, frozen }, fields, elements)
            }
            &RecipeData::SparseArray { layout, fields, elements, rest } => {
                let operands: SmallVec<[Operand; 8]> =
                    elements.iter().flatten().copied().chain(rest).collect();
                return self.store_recipe(RecipeKind::SparseArray(layout), fields, &operands);
            }
            RecipeData::Box(tag, payload) => (RecipeKind::Box(*tag), &[], &[*payload]),
            &RecipeData::BoxPair(tag, words) => (RecipeKind::BoxPair(tag), &[], words),
            RecipeData::Same(operand) => (RecipeKind::Same, &[], &[*operand]),
            RecipeData::Locked(enter, object) => (RecipeKind::Locked(*enter), &[], &[*object]),
            RecipeData::Handed(at, operand) => (RecipeKind::Handed(*at), &[], &[*operand]),
            RecipeData::Choice(..) => {
                let operands: SmallVec<[Operand; 4]> = data.operands().collect();
                return self.store_recipe(RecipeKind::Choice, &[], &operands);
            }
        };
        self.store_recipe(kind, fields, operands)
    }

    fn store_recipe(
        &mut self,
        kind: RecipeKind,
        fields: &[(Field, Operand)],
        operands: &[Operand],
    ) -> usize {
        start_ample(&mut self.recipes, 1, self.states.len());
        start_ample(&mut self.fields, fields.len(), self.states.len());
        start_ample(&mut self.operands, operands.len(), self.states.len());
        let fields = Span::new(&mut self.fields, fields);
        let operands = Span::new(&mut self.operands, operands);
        self.recipes.add(StoredRecipe { kind, fields, operands })
    }

    pub(super) fn pool_len(&self, pool: OperandPool) -> usize {
        match pool {
            OperandPool::Plain => self.operands.len(),
            OperandPool::Fields => self.fields.len(),
            OperandPool::Pending => self.pending.len(),
            OperandPool::Owned => self.owned.len(),
        }
    }

    /// The operands of all pools.
    pub(super) fn all_operands(&self) -> impl Iterator<Item = Operand> {
        let paired = self.fields.iter().map(|it| it.1).chain(self.pending.iter().map(|it| it.1));
        self.operands.iter().chain(&self.owned).copied().chain(paired)
    }

    pub(super) fn operand_mut(&mut self, pool: OperandPool, position: usize) -> &mut Operand {
        match pool {
            OperandPool::Plain => &mut self.operands[position],
            OperandPool::Fields => &mut self.fields[position].1,
            OperandPool::Pending => &mut self.pending[position].1,
            OperandPool::Owned => &mut self.owned[position],
        }
    }

    /// Applies `change` to every operand that any frame, state or recipe holds.
    pub(super) fn substitute(&mut self, mut change: impl FnMut(Operand) -> Operand) {
        let mut apply = |operand: &mut Operand| *operand = change(*operand);
        self.operands.iter_mut().for_each(&mut apply);
        self.fields.iter_mut().for_each(|field| apply(&mut field.1));
        self.pending.iter_mut().for_each(|store| apply(&mut store.1));
        self.owned.iter_mut().for_each(apply);
    }
}

/// Reading.
impl StateTables {
    #[inline]
    pub(super) fn frame(&self, frame: Frame) -> FrameData<'_> {
        let stored = &self.frames[frame.index()];
        FrameData {
            token: stored.token,
            resume: stored.resume,
            parent: stored.parent,
            base: stored.base,
            values: stored.values.of(&self.operands),
            live: &self.live_sets[stored.live as usize],
        }
    }

    #[inline]
    pub(super) fn frames(&self, state: State) -> impl Iterator<Item = Frame> + '_ {
        let innermost = self.states[state.index()].frame;
        std::iter::successors(Some(innermost), |frame| self.frames[frame.index()].parent)
    }

    #[inline]
    pub(super) fn state(&self, state: State) -> StateData<'_> {
        let stored = &self.states[state.index()];
        StateData {
            frame: stored.frame,
            pending: stored.pending.of(&self.pending),
            bindings: stored.bindings.of(&self.bindings),
        }
    }

    #[inline]
    pub(super) fn owned(&self, state: State) -> &[Operand] {
        self.states[state.index()].owned.of(&self.owned)
    }

    #[inline]
    pub(super) fn recipe(&self, recipe: Recipe) -> RecipeData<'_> {
        let stored = &self.recipes[recipe.index()];
        let operands = stored.operands.of(&self.operands);
        match stored.kind {
            RecipeKind::Object { layout, frozen } => {
                let fields = stored.fields.of(&self.fields);
                RecipeData::Object { layout, fields, elements: operands, frozen }
            }
            RecipeKind::SparseArray(layout) => {
                let (fields, (pairs, rest)) =
                    (stored.fields.of(&self.fields), operands.as_chunks());
                RecipeData::sparse_array(layout, fields, pairs, rest.first().copied())
            }
            RecipeKind::Box(tag) => RecipeData::Box(tag, operands[0]),
            RecipeKind::BoxPair(tag) => box_pair(tag, operands),
            RecipeKind::Same => RecipeData::Same(operands[0]),
            RecipeKind::Locked(enter) => RecipeData::Locked(enter, operands[0]),
            RecipeKind::Handed(position) => RecipeData::Handed(position, operands[0]),
            RecipeKind::Choice => choice(operands),
        }
    }

    #[inline]
    pub(super) fn frame_bound(&self) -> usize {
        self.frames.len()
    }

    #[inline]
    pub(super) fn state_bound(&self) -> usize {
        self.states.len()
    }

    #[inline]
    pub(super) fn recipe_bound(&self) -> usize {
        self.recipes.len()
    }
}
