//! Runs one exit's entry of the tables against a host.

use std::ops::Range;

use super::tables::{Part, Plan, Source, Tables};
use crate::ir::{
    Const, Error, Field, Layout, Repr, Resume, SideTable, Slot, SlotSet, Span, State, Tag, Value,
    Virtual,
};

/// How a host makes the values that an exit needs.
///
/// No object is reachable by the host's collector until recovery returns, so the host must not
/// collect meanwhile, or must keep what it allocates alive. Stores need the usual barriers.
pub trait Rebuild {
    /// A value of any representation.
    type Value: Copy;

    /// The value of a constant.
    fn constant(&mut self, constant: Const) -> Self::Value;

    /// A `bool` as 0 or 1, or the value of an integer.
    fn selector(&mut self, value: Self::Value) -> usize;

    /// A payload boxed into an `any`. An object may not have been filled yet.
    fn boxed(&mut self, tag: Tag, payload: Self::Value) -> Self::Value;

    /// A new object, as `new` makes it from its required fields. The objects among those may not
    /// have been filled yet.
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

#[derive(Clone, Copy, Debug)]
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
    waiting: Vec<Virtual>,
    /// The objects allocated, with their parts and whether they are frozen.
    objects: Vec<(V, Span, bool)>,
    required: Vec<V>,
    /// The values of all frames, and then those of all objects' parts.
    values: Vec<V>,
    frames: Vec<(u32, Range<usize>)>,
    pending: Vec<(Slot, V)>,
}

impl<V> Default for Recovery<V> {
    fn default() -> Self {
        Self {
            bindings: SideTable::with_default(Binding::Unbound),
            waiting: Vec::new(),
            objects: Vec::new(),
            required: Vec::new(),
            values: Vec::new(),
            frames: Vec::new(),
            pending: Vec::new(),
        }
    }
}

impl<V: Copy> Recovery<V> {
    /// Empty scratch memory.
    pub fn new() -> Self {
        Self::default()
    }

    /// Rebuilds what the exit with this state holds, in time linear in its size.
    ///
    /// `input` gives the value at a position of [`Tables::inputs`]. It is not asked for what only
    /// the other options of a choice hold. An error means that the function was not valid, or that
    /// a selector is out of range.
    pub fn recover<'a>(
        &'a mut self,
        tables: &'a Tables,
        state: State,
        input: impl FnMut(usize, Repr) -> V,
        host: &mut impl Rebuild<Value = V>,
    ) -> Result<Recovered<'a, V>, Error> {
        let exit = tables.exit(state);
        let exit = exit.ok_or_else(|| Error::new(format!("no instruction holds {state}")))?;
        self.reset();
        for &(name, plan) in exit.bindings.of(&tables.bindings) {
            self.bindings[name] = Binding::Planned(plan);
        }
        let inputs = exit.inputs.of(&tables.inputs);
        let mut run = Run { scratch: self, tables, inputs, input, host };
        run.read_frames(exit.frame)?;
        for &(slot, source) in exit.pending.of(&tables.pending) {
            let value = run.value(source)?;
            run.scratch.pending.push((slot, value));
        }
        run.fill_objects()?;
        Ok(Recovered { tables, scratch: self })
    }

    fn reset(&mut self) {
        self.waiting.clear();
        self.objects.clear();
        self.values.clear();
        self.frames.clear();
        self.pending.clear();
    }
}

struct Run<'a, H: Rebuild, I> {
    scratch: &'a mut Recovery<H::Value>,
    tables: &'a Tables,
    inputs: &'a [Value],
    input: I,
    host: &'a mut H,
}

impl<H: Rebuild, I: FnMut(usize, Repr) -> H::Value> Run<'_, H, I> {
    fn read_frames(&mut self, innermost: u32) -> Result<(), Error> {
        let tables = self.tables;
        for frame in std::iter::successors(Some(innermost), |&it| tables.frames[it as usize].parent)
        {
            let start = self.scratch.values.len();
            for &source in tables.frames[frame as usize].values.of(&tables.sources) {
                let value = self.value(source)?;
                self.scratch.values.push(value);
            }
            self.scratch.frames.push((frame, start..self.scratch.values.len()));
        }
        Ok(())
    }

    /// Allocates all that the objects so far reach, and then fills every one.
    fn fill_objects(&mut self) -> Result<(), Error> {
        let first_part = self.scratch.values.len();
        let mut next = 0;
        while let Some(&(_, parts, _)) = self.scratch.objects.get(next) {
            for &(_, source) in parts.of(&self.tables.parts) {
                let value = self.value(source)?;
                self.scratch.values.push(value);
            }
            next += 1;
        }
        let mut values = self.scratch.values[first_part..].iter();
        for &(object, parts, frozen) in &self.scratch.objects {
            for (&(part, _), &value) in parts.of(&self.tables.parts).iter().zip(&mut values) {
                match part {
                    Part::Field(field) => self.host.set_field(object, field, value),
                    Part::Optional(field) => self.host.add_field(object, field, value),
                    Part::Element(field, index) => {
                        self.host.set_element(object, field, index as usize, value)
                    }
                }
            }
            if frozen {
                self.host.freeze(object);
            }
        }
        Ok(())
    }

    #[inline]
    fn value(&mut self, source: Source) -> Result<H::Value, Error> {
        match source {
            Source::Constant(at) => Ok(self.host.constant(self.tables.constants[at as usize])),
            Source::Input(value, repr) => {
                let position = self.inputs.partition_point(|&input| input < value);
                Ok((self.input)(position, repr))
            }
            Source::Name(name) => match self.scratch.bindings[name] {
                Binding::Built(value) => Ok(value),
                _ => self.build(name),
            },
        }
    }

    /// Builds a name after all that it requires, with a stack of its own.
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
            }
        }
        self.value(Source::Name(wanted))
    }

    /// Carries out a plan, unless it has to wait for other names.
    fn attempt(&mut self, plan: Plan) -> Result<Option<H::Value>, Error> {
        let tables = self.tables;
        match plan {
            Plan::Same(source) => self.ready_value(source),
            Plan::Box(tag, payload) => {
                Ok(self.ready_value(payload)?.map(|payload| self.host.boxed(tag, payload)))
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
                self.scratch.objects.push((object, parts, frozen));
                Ok(Some(object))
            }
        }
    }

    /// A source's value if it needs no building. Otherwise its name is built next.
    fn ready_value(&mut self, source: Source) -> Result<Option<H::Value>, Error> {
        let Source::Name(name) = source else { return self.value(source).map(Some) };
        match self.scratch.bindings[name] {
            Binding::Built(value) => Ok(Some(value)),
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

    /// How many objects were allocated.
    pub fn object_count(&self) -> usize {
        self.scratch.objects.len()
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
