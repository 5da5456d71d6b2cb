//! How a run ended, and the frames that its exit rebuilt.

use unheap::interp::{Datum, Fault, Host, Stop};
use unheap::ir::{Const, Field, Layout, Resume, Slot, SlotSet, Tag};
use unheap::recover::{Rebuild, Recovery};

use super::heap::undefined;
use super::run::{Departure, Ending};
use super::{Heap, Program};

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
#[derive(Clone, Debug, PartialEq, Eq)]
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

impl Outcome {
    pub(super) fn new(ending: Ending, program: &Program, heap: &mut Heap) -> Result<Self, Fault> {
        let Ending { stop, results, departures } = ending;
        Ok(match stop {
            Stop::Returned => Outcome::Returned(results),
            Stop::Threw(exception) => Outcome::Threw(exception),
            Stop::Exited(exception) => {
                let mut resumption = Resumption { frames: Vec::new(), results, exception };
                for departure in departures.iter().rev() {
                    resumption.recover(departure, program, heap)?;
                }
                Outcome::Exited(resumption)
            }
            _ => Outcome::Trapped,
        })
    }
}

impl Resumption {
    fn recover(
        &mut self,
        departure: &Departure,
        program: &Program,
        heap: &mut Heap,
    ) -> Result<(), Fault> {
        let &Departure { func, state, first_slot, ref inputs } = departure;
        let (mut recovery, mut rebuilder) = (Recovery::new(), Rebuilder { heap, fault: None });
        let input = |position: usize, _| inputs[position];
        let recovered = recovery.recover(program.code(func).tables(), state, input, &mut rebuilder);
        let recovered = recovered.map_err(|error| undefined(error.message()))?;
        rebuilder.fault.map_or(Ok(()), Err)?;

        for &(slot, value) in recovered.pending() {
            heap.put_stack(first_slot + slot.index(), value)?;
        }
        let shifted = |slot: Slot| Slot::from_index(first_slot + slot.index());
        self.frames.extend(recovered.frames().map(|frame| Frame {
            token: frame.token(),
            resume: match frame.resume() {
                Resume::After { results, handler, .. } => {
                    Resume::after(results.map(shifted), handler)
                }
                before => before,
            },
            base: shifted(frame.base()).index(),
            values: frame.values().to_vec(),
            live: frame.live().shifted(Slot::from_index(first_slot)),
        }));
        Ok(())
    }
}

struct Rebuilder<'a> {
    heap: &'a mut Heap,
    fault: Option<Fault>,
}

impl Rebuilder<'_> {
    fn attempt<T>(&mut self, change: impl FnOnce(&mut Heap) -> Result<T, Fault>) -> Option<T> {
        change(self.heap).map_err(|fault| self.fault.get_or_insert(fault)).ok()
    }
}

/// What a field holds after this value is stored in it.
fn narrowed(heap: &Heap, field: Field, value: Datum) -> Datum {
    value.stored(heap.module.field(field).storage())
}

impl Rebuild for Rebuilder<'_> {
    type Value = Datum;

    fn constant(&mut self, constant: Const) -> Datum {
        self.heap.constant(constant)
    }

    fn selector(&mut self, value: Datum) -> usize {
        value.as_int() as usize
    }

    fn boxed(&mut self, tag: Tag, payload: Datum) -> Datum {
        payload.boxed(tag)
    }

    fn allocate(&mut self, layout: Layout, required: &[Datum]) -> Datum {
        let given = self.heap.module.required_fields(layout).iter().zip(required);
        let given: Vec<_> = given.map(|(&field, &it)| narrowed(self.heap, field, it)).collect();
        self.attempt(|heap| heap.allocate(layout, &given)).unwrap_or(Datum::NULL)
    }

    fn set_field(&mut self, object: Datum, field: Field, value: Datum) {
        self.attempt(|heap| heap.store(object, field, narrowed(heap, field, value)));
    }

    fn add_field(&mut self, object: Datum, field: Field, value: Datum) {
        self.attempt(|heap| heap.add_field(object, field, narrowed(heap, field, value)));
    }

    fn set_element(&mut self, object: Datum, field: Field, index: usize, value: Datum) {
        self.attempt(|heap| {
            heap.store_element(object, field, index as i64, narrowed(heap, field, value))
        });
    }

    fn freeze(&mut self, object: Datum) {
        self.attempt(|heap| heap.freeze(object));
    }
}
