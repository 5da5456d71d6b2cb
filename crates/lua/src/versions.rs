//! Several units for one loop, each for the callees that the loop's variables lead to.
//!
//! The loop of `reduce(step, list)` may meet any number of steps, but one run of it calls only one. A
//! *version* is a unit that inlines the callees of the run during which it was compiled. It keeps the
//! [`Path`] by which it found each of them (`front/versions.rs`), and the interpreter enters the first
//! version whose paths lead to the same code again.
//!
//! The kit has one unit for each entry of a function. So every version after the first belongs to a
//! *stand-in*: a function of the kit's that is never profiled, and is translated from the real one.
//!
//! Only the interpreter chooses among versions, so the code around such a loop is not compiled. That pays
//! only while the runs are long. The versions count their trips, and are given up if those are too few.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use unheap_jit::{Entry, Jit, Reason};

use crate::allocator;
use crate::bytecode::Pc;
use crate::language::{Function, Lua};
use crate::library::{Library, Name};
use crate::profile::CHAIN_LIMIT;
use crate::source::Source;
use crate::vm::{Proto, Thread, Value, raw};

/// The most versions of a loop. The last expects nothing, so it takes all the other runs.
const MAX_VERSIONS: usize = 8;
/// The trips that repay the interpreter's part in a run: the choice of a version, and the code around it.
const TRIPS_PER_RUN: i64 = 64;
/// The most trips that the versions may be ahead of that, or behind.
const MAX_CREDIT: i64 = 8192 * TRIPS_PER_RUN;

/// How to find a value, starting from the frame at the head of a loop.
#[derive(PartialEq)]
pub(crate) enum Path {
    Slot(usize),
    /// What a table has or inherits under a constant key of this function's.
    Entry(Rc<Path>, Value, Proto),
    /// An upvalue of a Lua function.
    Upvalue(Rc<Path>, usize),
}

impl Path {
    /// Gives `None` where finding the value would take a metamethod, or a variable that has been assigned.
    pub(crate) fn read(&self, thread: Thread, library: &Library) -> Option<Value> {
        match *self {
            Path::Slot(slot) => Some(thread.frame().slot(slot)),
            // The collector frees a function's constants before the function, and so before its code.
            Path::Entry(_, _, owner) if thread.is_dead(owner) => None,
            Path::Entry(ref table, key, _) => {
                let index = library.string(Name::Index);
                let first = table.read(thread, library)?.as_table();
                let chain =
                    std::iter::successors(first, |it| it.metatable()?.get(index).as_table());
                chain.take(CHAIN_LIMIT).map(|it| it.get(key)).find(|it| !it.is_nil())
            }
            Path::Upvalue(ref closure, index) => {
                let closure = closure.read(thread, library)?.as_closure()?;
                let cell =
                    (index < closure.proto().captures().len()).then(|| closure.cell(index))?;
                (!cell.object().has_mark(raw::ASSIGNED)).then(|| cell.value())
            }
        }
    }

    /// The address of the `Proto` or of the C code of the function that it leads to.
    pub(crate) fn code(&self, thread: Thread, library: &Library) -> Option<usize> {
        let function = self.read(thread, library)?;
        function.as_proto().map(|it| it.as_ptr() as usize).or(function.as_c_function())
    }
}

/// A callee for which a version was compiled. The version guards for it too, since the loop may change it.
#[derive(PartialEq)]
pub(crate) struct Expectation {
    pub(crate) path: Rc<Path>,
    pub(crate) code: Option<usize>,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Unused,
    /// The loop with this head has them.
    InUse(Pc),
    GivenUp,
}

/// The versions of a function's loop. A function has them for one loop at most.
#[derive(Default)]
pub(crate) struct Versions {
    state: Cell<State>,
    /// They live as long as the function, since the VM may hold a pointer to their points.
    stand_ins: RefCell<Vec<Rc<Function>>>,
    /// Each trip in a version that expects callees adds one, and each run costs [`TRIPS_PER_RUN`].
    pub(crate) credit: Cell<i64>,
}

impl Versions {
    pub(crate) fn may_start(&self) -> bool {
        matches!(self.state.get(), State::Unused)
    }

    pub(crate) fn are_for(&self, entry: Entry) -> bool {
        matches!(self.state.get(), State::InUse(head) if entry == Entry::Loop(head))
    }

    pub(crate) fn are_in_use(&self) -> bool {
        matches!(self.state.get(), State::InUse(_))
    }

    /// The code of this entry has exited. If the same run comes back to it, that does not count as another.
    pub(crate) fn note_exit(&self, entry: Entry, reason: Reason) {
        if self.are_for(entry) && !matches!(reason, Reason::LoopEnd | Reason::Invalidated) {
            self.credit.update(|credit| credit + TRIPS_PER_RUN);
        }
    }

    /// Whether this function or stand-in is the one for the runs that no other version suits.
    pub(crate) fn is_last(&self, owner: &Rc<Function>) -> bool {
        self.stand_ins.borrow().get(MAX_VERSIONS - 2).is_some_and(|it| Rc::ptr_eq(it, owner))
    }
}

/// From now on the VM asks [`choose`] at each arrival at this loop.
pub(crate) fn start(function: &Function, head: Pc) {
    function.versions.state.set(State::InUse(head));
    function.proto().hook().versioned_point.set(1 + head as i32);
}

/// The owner of the version for the running frame, which is at the loop's head. If no version suits, it is
/// one that has no code, and that is to count the arrival.
pub(crate) fn choose(
    kit: &Jit<Lua>,
    function: &Rc<Function>,
    head: Pc,
    holds: impl Fn(&Expectation) -> bool,
) -> Rc<Function> {
    let (mut stand_ins, mut vacant) = (function.versions.stand_ins.borrow_mut(), None);
    for owner in std::iter::once(function).chain(stand_ins.iter()) {
        match kit.unit(owner, Entry::Loop(head)) {
            Some(unit) if unit.code().unit.expectations.iter().all(&holds) => {
                drop(unit);
                charge_run(function);
                return Rc::clone(owner);
            }
            Some(_) => {}
            None => vacant = vacant.or(Some(owner)),
        }
    }
    vacant.cloned().unwrap_or_else(|| {
        let added = new_stand_in(kit, function, head);
        stand_ins.extend(added.clone());
        added.unwrap_or_else(|| {
            give_up(function);
            Rc::clone(function)
        })
    })
}

/// Whether a hot entry is to stay interpreted, because its code would contain a loop that has versions.
pub(crate) fn keep_interpreted(function: &Function, entry: Entry) -> bool {
    let State::InUse(head) = function.versions.state.get() else { return false };
    let contains = match entry {
        Entry::Call => true,
        Entry::Loop(outer) => {
            outer != head && function.flow().loop_at(function.code(), outer).contains(&head)
        }
    };
    // The entry may no longer lead to the loop, so its arrivals use up the credit too.
    if contains {
        charge_run(function);
    }
    contains
}

fn charge_run(function: &Function) {
    let versions = &function.versions;
    versions.credit.update(|credit| credit.min(MAX_CREDIT) - TRIPS_PER_RUN);
    if versions.credit.get() < -MAX_CREDIT {
        give_up(function);
    }
}

fn give_up(function: &Function) {
    function.versions.state.set(State::GivenUp);
    function.proto().hook().versioned_point.set(0);
    function.invalidate();
}

/// Gives `None` if memory is short.
fn new_stand_in(kit: &Jit<Lua>, function: &Function, head: Pc) -> Option<Rc<Function>> {
    let code = function.code();
    let _room = allocator::room_to_compile(code.len())?;
    let stand_in = kit.function(Source::stand_in_for(function), code.len());
    stand_in.warm();
    // The ledger judges an entry by the instructions that have run.
    let has_run = |&pc: &Pc| pc == head || function.count(pc) > 0;
    for pc in function.flow().loop_at(code, head).filter(has_run) {
        stand_in.observe(pc, |_| {});
    }
    Some(stand_in)
}
