//! Rebuilds the frames of a run that has exited, from the values that each of its calls saved. It
//! works on any host of the interpreter.

use unheap::interp::{Datum, Fault, FaultKind, Host, Stop};
use unheap::ir::{Const, Field, HostOp, Layout, Module, Resume, Slot, State, Tag};
use unheap::recover::{Rebuild, Recovery, Tables};

use super::{Frame, Outcome, Resumption};

/// What one call in progress left behind at an exit.
pub(crate) struct Departure<'a> {
    pub(crate) tables: &'a Tables,
    pub(crate) state: State,
    pub(crate) first_slot: usize,
    pub(crate) inputs: Vec<Datum>,
}

/// How a run ended, before any recovery.
pub(crate) struct Ending<'a> {
    pub(crate) stop: Stop,
    pub(crate) results: Vec<Datum>,
    /// Innermost first.
    pub(crate) departures: Vec<Departure<'a>>,
}

/// A heap on which exits are recovered. It does not collect meanwhile.
pub(crate) trait ExitHost: Host {
    fn declarations(&self) -> &Module;
}

impl Outcome {
    /// Recovers an exit. Each value of the outcome has a reference of its own.
    /// `lock` runs an operation that enters the lock of an object.
    pub(crate) fn new<H: ExitHost>(
        ending: Ending<'_>,
        host: &mut H,
        lock: impl FnMut(&mut H, HostOp, Datum) -> Result<(), Fault>,
    ) -> Result<Self, Fault> {
        let Ending { stop, results, departures } = ending;
        Ok(match stop {
            Stop::Returned => Outcome::Returned(results),
            Stop::Threw(exception) => Outcome::Threw(exception),
            Stop::Exited(exception) => {
                let frames = recover_all(&departures, host, lock)?;
                Outcome::Exited(Resumption { frames, results, exception })
            }
            _ => Outcome::Trapped,
        })
    }
}

/// Rebuilds the frames of all calls. It releases nothing until the end, since the frames of one
/// call may borrow references from those of another.
fn recover_all<H: ExitHost>(
    departures: &[Departure<'_>],
    host: &mut H,
    mut lock: impl FnMut(&mut H, HostOp, Datum) -> Result<(), Fault>,
) -> Result<Vec<Frame>, Fault> {
    let mut rebuilder = Rebuilder { host, held: Vec::new(), fault: None };
    let (mut frames, mut pending, mut recovery) = (Vec::new(), Vec::new(), Recovery::new());
    let (mut locks, mut handover) = (Vec::new(), Vec::new());
    for &Departure { tables, state, first_slot, ref inputs } in departures {
        recovery.receive(handover.drain(..));
        let recovered = recovery.recover(tables, state, |at, _| inputs[at], &mut rebuilder);
        let recovered = recovered.map_err(|it| Fault::new(FaultKind::Undefined, it.message()))?;
        rebuilder.held.extend(recovered.owned());
        handover.extend(recovered.handover());
        locks.extend(recovered.locks().iter().rev().copied());
        let shifted = |slot: Slot| Slot::from_index(first_slot + slot.index());
        pending.extend(recovered.pending().iter().map(|&(slot, value)| (shifted(slot), value)));
        frames.extend(recovered.frames().rev().map(|frame| Frame {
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
    }
    frames.reverse();
    locks.reverse();

    let in_frames = frames.iter().flat_map(|frame| &frame.values);
    for &value in in_frames.chain(pending.iter().map(|store| &store.1)) {
        rebuilder.attempt(|host| retain(host, value));
    }
    for (slot, value) in pending {
        if rebuilder.host.declarations().counts_references() {
            rebuilder.attempt(|host| host.release_stack(slot.index()));
        }
        rebuilder.attempt(|host| host.put_stack(slot.index(), value));
    }
    let Rebuilder { held, fault, .. } = rebuilder;
    let fault = fault
        .or_else(|| locks.into_iter().find_map(|(enter, object)| lock(host, enter, object).err()));
    for value in held {
        value.counted(host.declarations()).map_or(Ok(()), |object| host.release(object))?;
    }
    fault.map_or(Ok(frames), Err)
}

fn retain(host: &mut dyn ExitHost, value: Datum) -> Result<(), Fault> {
    value.counted(host.declarations()).map_or(Ok(()), |object| host.retain(object))
}

/// Retains a value for a field, and narrows it to the field's storage.
fn for_field(host: &mut dyn ExitHost, field: Field, value: Datum) -> Result<Datum, Fault> {
    retain(host, value)?;
    Ok(value.stored(host.declarations().field(field).storage()))
}

struct Rebuilder<'a> {
    host: &'a mut dyn ExitHost,
    /// The references to release at the end: those that the exits own, and the first of each new object.
    held: Vec<Datum>,
    fault: Option<Fault>,
}

impl Rebuilder<'_> {
    /// Runs one step of the rebuilding, and remembers its fault. After a fault it does nothing,
    /// since an object may then be null.
    fn attempt<T>(
        &mut self,
        step: impl FnOnce(&mut dyn ExitHost) -> Result<T, Fault>,
    ) -> Option<T> {
        if self.fault.is_some() {
            return None;
        }
        step(self.host).map_err(|fault| self.fault = Some(fault)).ok()
    }
}

impl Rebuild for Rebuilder<'_> {
    type Value = Datum;

    fn constant(&mut self, constant: Const) -> Datum {
        let datum = match constant {
            Const::Outside(outside) => self.host.outside(outside).ok(),
            _ => Datum::constant(constant),
        };
        datum.unwrap_or(Datum::NULL)
    }

    fn selector(&mut self, value: Datum) -> usize {
        value.as_int() as usize
    }

    fn boxed(&mut self, tag: Tag, payload: Datum) -> Datum {
        payload.boxed(tag)
    }

    fn boxed_pair(&mut self, tag: Tag, [first, second]: [Datum; 2]) -> Option<Datum> {
        Some(Datum::pair(tag, first, second))
    }

    fn allocate(&mut self, layout: Layout, required: &[Datum]) -> Datum {
        let object = self.attempt(|host| {
            let fields =
                Vec::from_iter(host.declarations().given_fields(layout).take(required.len()));
            let given = fields.iter().zip(required).map(|(&field, &it)| for_field(host, field, it));
            let given = given.collect::<Result<Vec<_>, _>>()?;
            host.allocate(layout, &given)
        });
        self.held.extend(object);
        object.unwrap_or(Datum::NULL)
    }

    fn set_field(&mut self, object: Datum, field: Field, value: Datum) {
        self.attempt(|host| {
            for_field(host, field, value).and_then(|value| host.store(object, field, value))
        });
    }

    fn add_field(&mut self, object: Datum, field: Field, value: Datum) {
        self.attempt(|host| {
            for_field(host, field, value).and_then(|value| host.add_field(object, field, value))
        });
    }

    fn set_element(&mut self, object: Datum, field: Field, index: usize, value: Datum) {
        self.attempt(|host| {
            let value = for_field(host, field, value)?;
            host.store_element(object, field, index as i64, value)
        });
    }

    fn freeze(&mut self, object: Datum) {
        self.attempt(|host| host.freeze(object));
    }
}
