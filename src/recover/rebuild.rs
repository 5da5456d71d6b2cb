//! Runs one exit's entry of the tables against a host.

use std::ops::Range;

use smallvec::SmallVec;

use super::tables::{ExitEntry, Part, Plan, Source, Tables};
use crate::ir::{
    Const, Error, Field, HostOp, Layout, Repr, Resume, SideTable, Slot, SlotSet, Span, State, Tag,
    Value, Virtual,
};

/// How a host makes the values that an exit needs.
///
/// No object is reachable by the host's collector until recovery returns, so the host must not
/// collect meanwhile, or must keep what it allocates alive. Stores need the usual barriers.
pub trait Rebuild {
    /// A value of any representation. It may own a reference, which `clone` retains and `drop`
    /// releases: each method then owns the values that it is given, and its result is owned.
    type Value: Clone;

    /// The value of a constant.
    fn constant(&mut self, constant: Const) -> Self::Value;

    /// A `bool` as 0 or 1, or the value of an integer.
    fn selector(&mut self, value: Self::Value) -> usize;

    /// A payload boxed into an `any`. An object may not have been filled yet.
    fn boxed(&mut self, tag: Tag, payload: Self::Value) -> Self::Value;

    /// A payload of two words, boxed into an `any`. Only a host that declares such a tag needs it.
    fn boxed_pair(&mut self, _tag: Tag, _words: [Self::Value; 2]) -> Option<Self::Value> {
        None
    }

    /// A new object, as `new` makes it from its required fields and then any immutable elements,
    /// which are only lent. The objects among those may not have been filled yet.
    fn allocate(&mut self, layout: Layout, required: &[Self::Value]) -> Self::Value;

    /// Stores a field that is always present, truncating as `store` does.
    fn set_field(&mut self, object: Self::Value, field: Field, value: Self::Value);

    /// Adds an optional field. They come in the order of their addition, after the elements.
    fn add_field(&mut self, object: Self::Value, field: Field, value: Self::Value);

    /// Stores an element. They come in order from zero.
    fn set_element(&mut self, object: Self::Value, field: Field, index: usize, value: Self::Value);

    /// Freezes an object that has been filled.
    fn freeze(&mut self, object: Self::Value);
}

#[derive(Clone, Debug)]
enum Binding<V> {
    Unbound,
    Planned(u32),
    /// Waiting for what it requires.
    Started(u32),
    Built(V),
}

/// The scratch memory of recovery. Keep one, and exits after the first allocate nothing in it.
#[derive(Clone, Debug)]
pub struct Recovery<V> {
    /// Entries are not cleared between exits, so only the names that this exit binds are up to date.
    bindings: SideTable<Virtual, Binding<V>>,
    /// The names that are bound to a value.
    built: Vec<Virtual>,
    waiting: Vec<Virtual>,
    /// The objects allocated, with their parts and whether they are frozen.
    objects: Vec<(V, Span, bool)>,
    required: Vec<V>,
    /// The values of all objects' parts.
    parts: Vec<V>,
    /// The values of all frames.
    values: Vec<V>,
    frames: Vec<(u32, Range<usize>)>,
    pending: Vec<(Slot, V)>,
    owned: Vec<V>,
    locks: Vec<(HostOp, V)>,
    /// What the callee's exit has handed over to this one, and what this one hands to the caller's.
    received: Option<Vec<V>>,
    handover: Vec<V>,
    object_count: usize,
    /// Whether the latest exit may have left values anywhere but in its frames.
    holds_more: bool,
}

impl<V: Clone> Default for Recovery<V> {
    fn default() -> Self {
        Self {
            bindings: SideTable::with_default(Binding::Unbound),
            built: Vec::new(),
            waiting: Vec::new(),
            objects: Vec::new(),
            required: Vec::new(),
            parts: Vec::new(),
            values: Vec::new(),
            frames: Vec::new(),
            pending: Vec::new(),
            owned: Vec::new(),
            locks: Vec::new(),
            received: None,
            handover: Vec::new(),
            object_count: 0,
            holds_more: false,
        }
    }
}

impl<V: Clone> Recovery<V> {
    /// Empty scratch memory.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the next recovery the [handover](Recovered::handover) of the call that its state is
    /// waiting for, or nothing for the innermost call. Only a host that [lets the optimizer add functions](crate::passes::Options::with_new_functions)
    /// meets one, and it recovers the innermost call first.
    pub fn receive(&mut self, handover: impl IntoIterator<Item = V>) {
        self.received = Some(handover.into_iter().collect());
    }

    /// Rebuilds what the exit with this state holds, in time linear in its size.
    ///
    /// `input` gives the value at a position of [`Tables::inputs`]. It is not asked for what only
    /// the other options of a choice hold. An error means that the function was not valid, or that
    /// a selector is out of range.
    ///
    /// The result's values stay in this memory until the next exit. For values that own a reference,
    /// use [`take_over`](Self::take_over).
    #[inline]
    pub fn recover<'a>(
        &'a mut self,
        tables: &'a Tables,
        state: State,
        mut input: impl FnMut(usize, Repr) -> V,
        host: &mut impl Rebuild<Value = V>,
    ) -> Result<Recovered<'a, V>, Error> {
        let outcome = self.rebuild(tables, state, |position, repr, _| input(position, repr), host);
        self.received = None;
        outcome.map(|()| Recovered { tables, scratch: self })
    }

    /// As [`recover`](Self::recover), for values that own a reference, which `clone` retains and
    /// `drop` releases.
    ///
    /// `input` makes a value from what the exit saved, and is told whether to [`Take`] over the
    /// function's own reference or to add one. The result holds all of those until it is dropped,
    /// and after an error they have been dropped already.
    pub fn take_over<'a>(
        &'a mut self,
        tables: &'a Tables,
        state: State,
        input: impl FnMut(usize, Repr, Take) -> V,
        host: &mut impl Rebuild<Value = V>,
    ) -> Result<TakenOver<'a, V>, Error> {
        let taken = TakenOver { tables, scratch: self };
        taken.scratch.rebuild(tables, state, input, host)?;
        Ok(taken)
    }

    /// Does the work of both kinds of recovery. An exit that has nothing but frames, as every
    /// compiled one does, takes a short path.
    #[inline(always)]
    fn rebuild(
        &mut self,
        tables: &Tables,
        state: State,
        input: impl FnMut(usize, Repr, Take) -> V,
        host: &mut impl Rebuild<Value = V>,
    ) -> Result<(), Error> {
        let Some(exit) = tables.exit(state) else { return Err(unknown_state(state)) };
        self.clear();
        if !exit.has_only_frames() {
            return self.rebuild_all(tables, exit, input, host);
        }
        let inputs = exit.inputs.of(&tables.inputs);
        Run { scratch: self, tables, inputs, input, host }.read_frames(exit.frame)
    }

    #[inline(never)]
    fn rebuild_all(
        &mut self,
        tables: &Tables,
        exit: &ExitEntry,
        input: impl FnMut(usize, Repr, Take) -> V,
        host: &mut impl Rebuild<Value = V>,
    ) -> Result<(), Error> {
        self.holds_more = true;
        for &(name, plan) in exit.bindings.of(&tables.bindings) {
            self.bindings[name] = Binding::Planned(plan);
        }
        let inputs = exit.inputs.of(&tables.inputs);
        let mut run = Run { scratch: self, tables, inputs, input, host };
        // The owned references are taken over first, so that no error can leak one.
        for &source in exit.owned.of(&tables.owned) {
            let value = run.read(source, Take::Over)?;
            run.scratch.owned.push(value);
        }
        run.read_frames(exit.frame)?;
        for &(slot, source) in exit.pending.of(&tables.pending) {
            let value = run.value(source)?;
            run.scratch.pending.push((slot, value));
        }
        for &(enter, name) in exit.locks.of(&tables.locks) {
            let object = run.value(Source::Name(name))?;
            run.scratch.locks.push((enter, object));
        }
        if run.scratch.objects.is_empty() { Ok(()) } else { run.fill_objects() }
    }

    /// Drops every value.
    #[inline]
    fn clear(&mut self) {
        self.values.clear();
        self.frames.clear();
        if self.holds_more {
            self.clear_more();
        }
    }

    #[inline(never)]
    fn clear_more(&mut self) {
        (self.holds_more, self.object_count) = (false, 0);
        while let Some(name) = self.built.pop() {
            self.bindings[name] = Binding::Unbound;
        }
        self.waiting.clear();
        self.objects.clear();
        self.required.clear();
        self.parts.clear();
        self.pending.clear();
        self.owned.clear();
        self.locks.clear();
        self.handover.clear();
    }
}

#[cold]
fn unknown_state(state: State) -> Error {
    Error::new(format!("no instruction holds {state}"))
}

/// How [`Recovery::take_over`] wants an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Take {
    /// The value takes over a reference that the function held, as with `Rc::from_raw`.
    Over,
    /// The value gets a new reference.
    Shared,
}

/// An exit's frames and pending stores, with the references that keep them alive. Clone what the
/// interpreter needs from [`recovered`](Self::recovered), and then drop this.
#[derive(Debug)]
pub struct TakenOver<'a, V: Clone> {
    tables: &'a Tables,
    scratch: &'a mut Recovery<V>,
}

impl<V: Clone> TakenOver<'_, V> {
    /// The frames and pending stores.
    pub fn recovered(&self) -> Recovered<'_, V> {
        Recovered { tables: self.tables, scratch: self.scratch }
    }
}

impl<V: Clone> Drop for TakenOver<'_, V> {
    fn drop(&mut self) {
        self.scratch.clear();
        self.scratch.received = None;
    }
}

/// Sets the elements of a sparse array, in order from zero. See [`Part::Sparse`] for the operands.
#[cold]
fn fill_sparse<H: Rebuild>(
    host: &mut H,
    (array, elements): (H::Value, Field),
    length: usize,
    is_filled: bool,
    mut operands: impl Iterator<Item = H::Value>,
) {
    let rest = operands.next().expect("it comes first");
    let mut listed = SmallVec::<[(usize, H::Value); 32]>::new();
    while let Some((index, value)) = operands.next().zip(operands.next()) {
        listed.push((host.selector(index), value));
    }
    listed.retain(|element| element.0 < length);
    listed.sort_by_key(|element| element.0);
    listed.dedup_by_key(|element| element.0);
    let end = if is_filled { length } else { listed.last().map_or(0, |last| last.0 + 1) };
    let mut listed = listed.into_iter().peekable();
    for index in 0..end {
        let value = listed.next_if(|it| it.0 == index).map_or_else(|| rest.clone(), |it| it.1);
        host.set_element(array.clone(), elements, index, value);
    }
}

struct Run<'a, H: Rebuild, I> {
    scratch: &'a mut Recovery<H::Value>,
    tables: &'a Tables,
    inputs: &'a [Value],
    input: I,
    host: &'a mut H,
}

impl<H: Rebuild, I: FnMut(usize, Repr, Take) -> H::Value> Run<'_, H, I> {
    #[inline(always)]
    fn read_frames(&mut self, innermost: u32) -> Result<(), Error> {
        let tables = self.tables;
        for frame in tables.frames_from(innermost) {
            let start = self.scratch.values.len();
            for &source in tables.frames[frame as usize].values.of(&tables.sources) {
                let value = self.value(source)?;
                self.scratch.values.push(value);
            }
            match tables.frames[frame as usize].resume {
                Resume::Handover => self.hand_over(start),
                _ => self.scratch.frames.push((frame, start..self.scratch.values.len())),
            }
        }
        Ok(())
    }

    /// Moves the latest frame's values, which start here, to the handover.
    #[cold]
    fn hand_over(&mut self, start: usize) {
        let Recovery { values, handover, holds_more, .. } = &mut *self.scratch;
        handover.extend(values.drain(start..));
        *holds_more = true;
    }

    /// Allocates all that the objects so far reach, and then fills every one. Nothing fails once the
    /// filling has begun, so an error leaves no cycle of counted objects behind.
    #[inline(never)]
    fn fill_objects(&mut self) -> Result<(), Error> {
        let mut next = 0;
        while let Some(&(_, parts, _)) = self.scratch.objects.get(next) {
            for &(_, source) in parts.of(&self.tables.parts) {
                let value = self.value(source)?;
                self.scratch.parts.push(value);
            }
            next += 1;
        }
        self.scratch.object_count = self.scratch.objects.len();
        let mut values = self.scratch.parts.drain(..);
        for (object, parts, frozen) in self.scratch.objects.drain(..) {
            let mut parts = parts.of(&self.tables.parts).iter().map(|it| it.0).zip(&mut values);
            while let Some((part, value)) = parts.next() {
                let object = object.clone();
                match part {
                    Part::Field(field) => self.host.set_field(object, field, value),
                    Part::Optional(field) => self.host.add_field(object, field, value),
                    Part::Element(field, index) => {
                        self.host.set_element(object, field, index as usize, value)
                    }
                    Part::Sparse { elements, listed, is_filled } => {
                        let operands = parts.by_ref().take(1 + 2 * listed as usize).map(|it| it.1);
                        let length = self.host.selector(value);
                        fill_sparse(self.host, (object, elements), length, is_filled, operands);
                    }
                    Part::Operand => unreachable!("its sparse array has taken it"),
                }
            }
            if frozen {
                self.host.freeze(object);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn value(&mut self, source: Source) -> Result<H::Value, Error> {
        self.read(source, Take::Shared)
    }

    #[inline(always)]
    fn read(&mut self, source: Source, take: Take) -> Result<H::Value, Error> {
        match source {
            Source::Constant(at) => Ok(self.host.constant(self.tables.constants[at as usize])),
            Source::Input(value, repr) => Ok(self.input(value, repr, take)),
            Source::Name(name) => match self.scratch.bindings[name] {
                Binding::Built(ref value) => Ok(value.clone()),
                // The commonest recipe waits for nothing, and so needs no stack.
                Binding::Planned(plan)
                    if let Plan::Box(tag, Source::Input(value, repr)) =
                        self.tables.plans[plan as usize] =>
                {
                    let payload = self.input(value, repr, Take::Shared);
                    let boxed = self.host.boxed(tag, payload);
                    self.scratch.bindings[name] = Binding::Built(boxed.clone());
                    self.scratch.built.push(name);
                    Ok(boxed)
                }
                _ => self.build(name),
            },
        }
    }

    #[inline]
    fn input(&mut self, value: Value, repr: Repr, take: Take) -> H::Value {
        let position = self.inputs.partition_point(|&input| input < value);
        (self.input)(position, repr, take)
    }

    /// Builds a name after all that it requires, with a stack of its own.
    #[inline(never)]
    fn build(&mut self, wanted: Virtual) -> Result<H::Value, Error> {
        self.scratch.waiting.push(wanted);
        while let Some(&name) = self.scratch.waiting.last() {
            let plan = match self.scratch.bindings[name] {
                Binding::Unbound => return Err(Error::new(format!("{name} has no recipe"))),
                Binding::Built(_) => {
                    self.scratch.waiting.pop();
                    continue;
                }
                Binding::Planned(plan) | Binding::Started(plan) => plan,
            };
            self.scratch.bindings[name] = Binding::Started(plan);
            if let Some(value) = self.attempt(self.tables.plans[plan as usize])? {
                self.scratch.bindings[name] = Binding::Built(value);
                self.scratch.built.push(name);
            }
        }
        self.value(Source::Name(wanted))
    }

    /// Carries out a plan, unless it has to wait for other names.
    fn attempt(&mut self, plan: Plan) -> Result<Option<H::Value>, Error> {
        let tables = self.tables;
        match plan {
            Plan::Same(source) => self.ready_value(source),
            Plan::Handed(position, own) => match &self.scratch.received {
                Some(values) if (position as usize) < values.len() => {
                    Ok(Some(values[position as usize].clone()))
                }
                None => Err(Error::new(
                    "an object is the callee's to rebuild: recover that call first, and give its handover to `Recovery::receive`",
                )),
                Some(_) => self.ready_value(own),
            },
            Plan::Box(tag, payload) => {
                Ok(self.ready_value(payload)?.map(|payload| self.host.boxed(tag, payload)))
            }
            Plan::BoxPair(tag, [first, second]) => {
                let words = self.ready_value(first)?.zip(self.ready_value(second)?);
                let refused = || Error::new("the host has no `boxed_pair`");
                words.map(|it| self.host.boxed_pair(tag, it.into()).ok_or_else(refused)).transpose()
            }
            Plan::Choice(selector, options) => {
                let selector = self.value(selector)?;
                let chosen = self.host.selector(selector);
                match options.of(&tables.sources).get(chosen) {
                    Some(&option) => self.ready_value(option),
                    None => Err(Error::new(format!("a choice has no option {chosen}"))),
                }
            }
            Plan::Object { layout, required, parts, frozen } => {
                let required = required.of(&tables.sources);
                self.scratch.required.clear();
                for &source in required {
                    let value = self.ready_value(source)?;
                    self.scratch.required.extend(value);
                }
                if self.scratch.required.len() < required.len() {
                    return Ok(None);
                }
                let object = self.host.allocate(layout, &self.scratch.required);
                self.scratch.objects.push((object.clone(), parts, frozen));
                Ok(Some(object))
            }
        }
    }

    /// A source's value if it needs no building. Otherwise its name is built next.
    fn ready_value(&mut self, source: Source) -> Result<Option<H::Value>, Error> {
        let Source::Name(name) = source else { return self.value(source).map(Some) };
        match &self.scratch.bindings[name] {
            Binding::Built(value) => Ok(Some(value.clone())),
            Binding::Started(_) => Err(Error::new(format!("{name} requires itself"))),
            Binding::Planned(_) | Binding::Unbound => {
                self.scratch.waiting.push(name);
                Ok(None)
            }
        }
    }
}

/// An exit's frames and pending stores, with every object complete.
#[derive(Clone, Copy, Debug)]
pub struct Recovered<'a, V> {
    tables: &'a Tables,
    scratch: &'a Recovery<V>,
}

impl<'a, V> Recovered<'a, V> {
    /// The frames, outermost first.
    pub fn frames(
        &self,
    ) -> impl DoubleEndedIterator<Item = RecoveredFrame<'a, V>> + ExactSizeIterator + use<'a, V>
    {
        let (tables, scratch) = (self.tables, self.scratch);
        scratch.frames.iter().rev().map(move |(frame, values)| {
            let entry = &tables.frames[*frame as usize];
            RecoveredFrame {
                token: entry.token,
                resume: entry.resume,
                base: entry.base,
                values: &scratch.values[values.clone()],
                live: &tables.live_sets[entry.live as usize],
            }
        })
    }

    /// The stores that the host must make before it resumes. The other live slots are up to date.
    pub fn pending(&self) -> &'a [(Slot, V)] {
        &self.scratch.pending
    }

    /// The references that a counted function held at the exit. A host whose values are plain words
    /// releases each, once it has retained what the frames and pending stores hold.
    pub fn owned(&self) -> &'a [V] {
        &self.scratch.owned
    }

    /// The locks that the host must take before it resumes, in this order: each as the operation that
    /// [enters](crate::ir::Lock::Enter) it, and the object. Those of an outer call come first.
    pub fn locks(&self) -> &'a [(HostOp, V)] {
        &self.scratch.locks
    }

    /// The objects that the caller's frames may name too, for [`Recovery::receive`].
    pub fn handover(&self) -> &'a [V] {
        &self.scratch.handover
    }

    /// How many objects were allocated.
    pub fn object_count(&self) -> usize {
        self.scratch.object_count
    }
}

/// One frame of an exit; see [`FrameData`](crate::ir::FrameData).
#[derive(Clone, Copy, Debug)]
pub struct RecoveredFrame<'a, V> {
    token: u64,
    resume: Resume,
    base: Slot,
    values: &'a [V],
    live: &'a SlotSet,
}

impl<'a, V> RecoveredFrame<'a, V> {
    /// The host's name for the place to resume.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// Where it goes on.
    pub fn resume(&self) -> Resume {
        self.resume
    }

    /// The slot at which it starts.
    pub fn base(&self) -> Slot {
        self.base
    }

    /// The values that it holds outside slots.
    pub fn values(&self) -> &'a [V] {
        self.values
    }

    /// The slots that the interpreter may read after it resumes.
    pub fn live(&self) -> &'a SlotSet {
        self.live
    }
}
