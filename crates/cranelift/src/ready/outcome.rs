//! How a run ended, and the frames that its exit rebuilt.

use unheap::interp::{Datum, Fault, Host};
use unheap::ir::{Const, Field, Layout, Resume, Slot, SlotSet, Tag};
use unheap::recover::{Rebuild, Recovered, Recovery};

use super::Heap;
use super::heap::undefined;
use crate::{Bits, Cause, Exit};

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// With these results.
    Returned(Vec<Datum>),
    /// With this exception.
    Threw(Datum),
    /// Through a frame state. Its pending stores have been made.
    Exited(Resumption),
    /// At `trap`, or a check that failed and had nowhere to go.
    Trapped,
}

/// Where the host's interpreter takes over.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resumption {
    frames: Vec<Frame>,
    results: Vec<Datum>,
    exception: Option<Datum>,
}

impl Resumption {
    /// The frames of all calls in progress, outermost first.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// What the call that invalidated the code returned.
    pub fn results(&self) -> &[Datum] {
        &self.results
    }

    /// What the call that invalidated the code threw.
    pub fn exception(&self) -> Option<Datum> {
        self.exception
    }
}

/// A frame of the host's interpreter. Slots are counted from the outermost function's slot 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    token: u64,
    resume: Resume,
    base: usize,
    values: Vec<Datum>,
    live: SlotSet,
}

impl Frame {
    /// The host's name for the place to resume.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// Where it goes on.
    pub fn resume(&self) -> Resume {
        self.resume
    }

    /// The slot at which it starts.
    pub fn base(&self) -> usize {
        self.base
    }

    /// The values that it holds outside slots.
    pub fn values(&self) -> &[Datum] {
        &self.values
    }

    /// The slots that the interpreter may read.
    pub fn live(&self) -> &SlotSet {
        &self.live
    }
}

/// An exit in progress, to which each call adds its frames, innermost first.
#[derive(Default)]
pub(super) struct Unwinding(Resumption);

impl Unwinding {
    pub(super) fn add(
        &mut self,
        heap: &mut Heap<'_>,
        exit: &Exit<'_>,
        first_slot: usize,
    ) -> Result<(), Fault> {
        let passed: Vec<_> =
            exit.passed().map(|bits| read(heap, bits)).collect::<Result<_, _>>()?;
        match exit.cause() {
            Cause::Returned => self.0.results = passed,
            Cause::Threw => self.0.exception = passed.first().copied(),
            Cause::Guard | Cause::Callee => {}
        }
        let (mut recovery, mut rebuilder) = (Recovery::new(), Rebuilder { heap, fault: None });
        let recovered = exit.recover(&mut recovery, Part::Raw, &mut rebuilder);
        let recovered = recovered.map_err(|error| undefined(error.message()))?;
        self.publish(&mut rebuilder, recovered, first_slot)?;
        rebuilder.fault.map_or(Ok(()), Err)
    }

    fn publish(
        &mut self,
        rebuilder: &mut Rebuilder<'_, '_>,
        recovered: Recovered<'_, Part>,
        first_slot: usize,
    ) -> Result<(), Fault> {
        for &(slot, value) in recovered.pending() {
            let value = rebuilder.datum(value);
            rebuilder.heap.put_stack(first_slot + slot.index(), value)?;
        }
        let shifted = |slot: Slot| Slot::from_index(first_slot + slot.index());
        self.0.frames.extend(recovered.frames().rev().map(|frame| Frame {
            token: frame.token(),
            resume: match frame.resume() {
                Resume::After { results, handler } => {
                    Resume::After { results: results.map(shifted), handler }
                }
                before => before,
            },
            base: shifted(frame.base()).index(),
            values: frame.values().iter().map(|&value| rebuilder.datum(value)).collect(),
            live: frame.live().shifted(Slot::from_index(first_slot)),
        }));
        Ok(())
    }

    pub(super) fn finish(mut self) -> Outcome {
        self.0.frames.reverse();
        Outcome::Exited(self.0)
    }
}

fn read(heap: &Heap<'_>, bits: Bits) -> Result<Datum, Fault> {
    heap.read_words(bits.ty().repr(), &mut [bits.word(0), bits.word(1)].into_iter())
}

/// Reading a `ref` needs the heap, which recovery has borrowed, so it waits for the first use.
#[derive(Clone, Copy)]
enum Part {
    Raw(Bits),
    Made(Datum),
}

struct Rebuilder<'a, 'm> {
    heap: &'a mut Heap<'m>,
    fault: Option<Fault>,
}

impl Rebuilder<'_, '_> {
    fn note<T>(&mut self, result: Result<T, Fault>) -> Option<T> {
        result.map_err(|fault| self.fault.get_or_insert(fault)).ok()
    }

    fn datum(&mut self, part: Part) -> Datum {
        match part {
            Part::Raw(bits) => self.note(read(self.heap, bits)).unwrap_or(Datum::NULL),
            Part::Made(datum) => datum,
        }
    }

    fn stored(&mut self, field: Field, value: Part) -> Datum {
        self.datum(value).stored(self.heap.module.field(field).storage())
    }
}

impl Rebuild for Rebuilder<'_, '_> {
    type Value = Part;

    fn constant(&mut self, constant: Const) -> Part {
        Part::Made(self.heap.constant(constant))
    }

    fn selector(&mut self, value: Part) -> usize {
        self.datum(value).as_int() as usize
    }

    fn boxed(&mut self, tag: Tag, payload: Part) -> Part {
        Part::Made(self.datum(payload).boxed(tag))
    }

    fn allocate(&mut self, layout: Layout, required: &[Part]) -> Part {
        let fields = self.heap.module.required_fields(layout).iter().zip(required);
        let required: Vec<_> = fields.map(|(&field, &value)| self.stored(field, value)).collect();
        let object = self.heap.allocate(layout, &required);
        Part::Made(self.note(object).unwrap_or(Datum::NULL))
    }

    fn set_field(&mut self, object: Part, field: Field, value: Part) {
        let (object, value) = (self.datum(object), self.stored(field, value));
        let stored = self.heap.store(object, field, value);
        self.note(stored);
    }

    fn add_field(&mut self, object: Part, field: Field, value: Part) {
        let (object, value) = (self.datum(object), self.stored(field, value));
        let added = self.heap.add_field(object, field, value);
        self.note(added);
    }

    fn set_element(&mut self, object: Part, field: Field, index: usize, value: Part) {
        let (object, value) = (self.datum(object), self.stored(field, value));
        let stored = self.heap.store_element(object, field, index as i64, value);
        self.note(stored);
    }

    fn freeze(&mut self, object: Part) {
        let object = self.datum(object);
        let frozen = self.heap.freeze(object);
        self.note(frozen);
    }
}
