//! One Lua frame while it is translated, and how an exit or a step describes it to the VM.
//!
//! An inlined frame sits in the slots where the interpreter would have put it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::rc::Rc;

use unheap::ir::{self, Block, FrameData, Operand, Resume, Slot, SlotSet, State, StateData, Value};
use unheap_jit::{Entry, Reason};

use super::hints::Hint;
use super::trips::MissedTrips;
use super::varargs::Varargs;
use super::versions::Paths;
use super::{End, Translator, closing, recursion};
use crate::bytecode::{Count, Pc, Register, Registers};
use crate::language::Function;
use crate::unit::Exit;
use crate::versions::Path;
use crate::vm::raw;

/// The iterations that a loop is taken to run each time that it is entered.
const ITERATIONS: f32 = 100.0;

/// The block frequency of code that runs once for each arrival at a unit's entry.
pub(super) fn entry_frequency(entry: Entry) -> f32 {
    if entry == Entry::Call { 1.0 } else { ITERATIONS }
}

fn loops_of(function: &Function) -> Vec<RangeInclusive<Pc>> {
    let back_edges = function.code().iter().enumerate().filter_map(|(pc, instruction)| {
        instruction.successors().find(|&head| head <= pc).map(|head| head..=pc)
    });
    back_edges.collect()
}

/// Where the values end that an instruction has left "up to the top".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Top {
    /// There are none.
    Unused,
    /// Just below this slot.
    Known(usize),
    /// At `L->top`.
    Dynamic,
}

/// The frames that wait for an inlined call to return.
#[derive(Default)]
pub(super) struct Callers {
    pub(super) state: Option<ir::Frame>,
    pub(super) frames: Rc<[raw::Frame]>,
    pub(super) live: SlotSet,
    pub(super) cells: Vec<Value>,
    pub(super) overcount: usize,
}

/// How a frame was called.
#[derive(Clone)]
pub(super) struct Linkage {
    pub(super) callers: Rc<Callers>,
    /// The slot of the function, where its results go.
    pub(super) origin: usize,
    pub(super) wanted: Count,
    /// The `CallInfo`'s status.
    pub(super) status: u16,
    /// An instruction that this call cannot reach, because the caller has tested for the base case.
    pub(super) left_out: Option<Pc>,
}

impl Linkage {
    pub(super) fn new(callers: Rc<Callers>, origin: usize, wanted: Count) -> Self {
        Self { callers, origin, wanted, status: 0, left_out: None }
    }

    /// The linkage of a frame which takes the place of this one's.
    pub(super) fn for_tail_call(&self) -> Self {
        Self { status: self.status | raw::CIST_TAIL, left_out: None, ..self.clone() }
    }
}

/// An instruction that waits to be translated into a block.
pub(super) struct Work {
    pub(super) top: Top,
    pub(super) cells: Vec<(Register, Value)>,
    /// The instruction is translated for other paths too, which must all meet after it.
    pub(super) is_copy: bool,
    pub(super) counted: usize,
    pub(super) paths: Paths,
}

pub(super) struct Activation {
    pub(super) function: Rc<Function>,
    pub(super) linkage: Linkage,
    /// The slot of the function. An inlined vararg function has a copy above its arguments.
    pub(super) func: usize,
    pub(super) closure: Option<Value>,
    pub(super) hint: Hint,
    /// The path of its closure, in a version of a loop.
    pub(super) path: Option<Rc<Path>>,
    pub(super) varargs: Varargs,
    /// The instructions of a loop that is compiled alone.
    pub(super) region: Option<RangeInclusive<Pc>>,
    /// How many calls of the same closure it is inlined in.
    pub(super) level: usize,
    /// Whether its tail calls of itself are jumps.
    pub(super) may_repeat: bool,
    /// The highest register that may hold a variable to be closed.
    pub(super) closable: Option<Register>,
    /// From a count in the profile to a block frequency.
    pub(super) scale: f32,
    /// The block frequency of its first instruction.
    first_frequency: f32,
    pub(super) loops: Vec<RangeInclusive<Pc>>,
    missed_trips: MissedTrips,

    pub(super) work: BTreeMap<(Pc, Block), Work>,
    pub(super) joins: BTreeMap<(Pc, Top), Block>,
    /// The registers whose tables may hold more elements than their constructors made room for.
    pub(super) reserved: Registers,
    /// The table under construction that has room for the frame's varargs.
    pub(super) varargs_end_list: Option<Register>,
    /// The paths that have returned from an inlined function, with the results in place.
    pub(super) returns: Vec<(Block, Top)>,

    // The instruction being translated.
    pub(super) pc: Pc,
    pub(super) top: Top,
    /// The cell of each captured register, in the registers' order.
    pub(super) cells: Vec<(Register, Value)>,
    pub(super) state: Option<State>,
    pub(super) ends: Vec<End>,
    /// A block that jumps back to the body of a loop that has made its own polls.
    pub(super) polled: Option<Block>,
    /// With `--stats`, how many bytecodes from this one on have been counted in advance.
    pub(super) counted: usize,
}

impl Activation {
    pub(super) fn new(function: &Rc<Function>, linkage: Linkage, pc: Pc, frequency: f32) -> Self {
        let (entry_count, missed_trips) = (function.count(pc).max(1), MissedTrips::of(function));
        Self {
            function: Rc::clone(function),
            func: linkage.origin,
            level: 0,
            may_repeat: recursion::may_repeat(function, linkage.status),
            closable: None,
            linkage,
            closure: None,
            hint: None,
            path: None,
            varargs: Varargs::InSlots(0),
            region: None,
            scale: frequency / (entry_count as f32 * missed_trips.factor(pc)),
            first_frequency: frequency,
            loops: loops_of(function),
            missed_trips,
            work: BTreeMap::new(),
            joins: BTreeMap::new(),
            reserved: Registers::default(),
            varargs_end_list: None,
            returns: Vec::new(),
            pc,
            top: Top::Unused,
            cells: Vec::new(),
            state: None,
            ends: Vec::new(),
            polled: None,
            counted: 0,
        }
    }

    pub(super) fn outermost(function: &Rc<Function>, entry: Entry) -> Self {
        let linkage = Linkage::new(Rc::default(), 0, None);
        let pc = function.start(entry);
        let mut frame = Self::new(function, linkage, pc, entry_frequency(entry));
        if function.proto().is_vararg() {
            frame.varargs = Varargs::Unknown;
        }
        match entry {
            Entry::Call => frame,
            Entry::Loop(_) => {
                let region = function.flow().loop_at(function.code(), pc);
                Self {
                    closable: closing::highest_marked(&function.code()[..*region.start()]),
                    region: Some(region),
                    ..frame
                }
            }
        }
    }

    /// Whether it has the `CallInfo` with which compiled code was entered.
    pub(super) fn is_outermost(&self) -> bool {
        self.linkage.callers.frames.is_empty()
    }

    /// Whether all these instructions belong to the unit.
    pub(super) fn covers(&self, pcs: &RangeInclusive<Pc>) -> bool {
        self.region.as_ref().is_none_or(|it| it.contains(pcs.start()) && it.contains(pcs.end()))
    }

    pub(super) fn index(&self, register: Register) -> usize {
        self.func + 1 + register
    }

    pub(super) fn slot(&self, register: Register) -> Slot {
        Slot::from_index(self.index(register))
    }

    /// The slot after its last register, where the VM puts a metamethod's frame.
    pub(super) fn end(&self) -> usize {
        self.index(self.function.proto().register_count())
    }

    pub(super) fn next(&self) -> Pc {
        self.function.code()[self.pc].next
    }

    pub(super) fn cell(&self, register: Register) -> Option<Value> {
        self.cells.iter().find(|cell| cell.0 == register).map(|cell| cell.1)
    }

    /// Whether an instruction is translated, or else is an exit.
    pub(super) fn is_seen(&self, pc: Pc) -> bool {
        self.function.count(pc) > 0 && self.linkage.left_out != Some(pc)
    }

    /// A recording may start in the middle of a function, so counts alone may make an instruction outside
    /// all loops seem to run more often than the first.
    pub(super) fn frequency(&self, pc: Pc) -> f32 {
        let count = (self.function.count(pc) as f32).max(0.01);
        let counted = self.scale * self.missed_trips.factor(pc) * count;
        let repeats = self.loops.iter().any(|it| it.contains(&pc));
        if repeats { counted } else { counted.min(self.first_frequency) }
    }

    /// The slots of these registers, of the function and of its varargs. A captured register is left out,
    /// since its cell writes the slot when it is materialized.
    fn slots_of(&self, mut registers: Registers) -> SlotSet {
        self.cells.iter().for_each(|&(register, _)| registers.remove(register..register + 1));
        let mut slots = SlotSet::range(self.func - self.varargs.in_slots()..=self.func);
        // A return hook finds a vararg function where its caller has put it.
        slots.insert(Slot::from_index(self.linkage.origin));
        registers.iter().for_each(|register| slots.insert(self.slot(register)));
        slots
    }

    /// The first slot of the open values that the instruction at `pc` takes.
    pub(super) fn first_open(&self, pc: Pc) -> usize {
        self.index(self.function.code()[pc - 1].open_results().expect("it left values open"))
    }

    /// Its own slots that are live before `pc`.
    pub(super) fn live_slots(&self, pc: Pc) -> SlotSet {
        let mut slots = self.slots_of(self.function.flow().live(pc));
        match self.top {
            Top::Unused => {}
            Top::Known(end) => slots.insert_range(self.first_open(pc)..end),
            Top::Dynamic => slots.insert_range(self.first_open(pc)..),
        }
        slots
    }

    /// Its own slots that are live while the instruction calls the function in slot `callee`.
    pub(super) fn live_below(&self, callee: usize) -> SlotSet {
        let mut registers = self.function.flow().live(self.pc);
        registers.remove(callee - self.index(0)..self.function.proto().register_count());
        self.slots_of(registers)
    }

    /// The frame as the VM has it when `savedpc` is at `pc`.
    pub(super) fn describe(&self, pc: Pc) -> raw::Frame {
        raw::Frame {
            savedpc: self.function.proto().address_of(pc),
            func: self.func as i32,
            top: self.end() as i32,
            nextraargs: self.varargs.in_slots() as i32,
            nresults: self.linkage.wanted.map_or(-1, |count| count as i16),
            callstatus: self.linkage.status,
        }
    }
}

impl Translator<'_> {
    /// Adds the IR's frame for the current one. Its values are `tables`, and then the open cells.
    pub(super) fn add_frame(
        &mut self,
        token: usize,
        resume: Resume,
        live: &SlotSet,
        tables: &[Value],
    ) -> ir::Frame {
        let cells = self.frame.cells.iter().map(|cell| &cell.1);
        let values: Vec<Operand> = tables.iter().chain(cells).map(|&it| it.into()).collect();
        let data = FrameData::new(token as u64)
            .with_resume(resume)
            .with_parent(self.frame.linkage.callers.state)
            .with_base(Slot::from_index(self.frame.func))
            .with_values(&values)
            .with_live(live);
        self.builder.edit(|editor| editor.add_frame(data))
    }

    /// A state that resumes at `pc`, and blames the profile of `blame` if it does so often.
    pub(super) fn exit_state(&mut self, reason: Reason, pc: Pc, blame: Pc) -> State {
        let frame = &self.frame;
        let live = frame.live_slots(pc);
        let top = match frame.top {
            Top::Known(end) => Some(end),
            Top::Dynamic => None,
            // Stale slots above the live ones must not keep garbage from the collector.
            Top::Unused if reason == Reason::Collector => {
                Some(frame.index(frame.function.flow().occupied(pc)))
            }
            Top::Unused => Some(frame.end()),
        };
        let executed = usize::from(pc != frame.pc);
        self.exits.push(Exit {
            reason,
            callers: Rc::clone(&frame.linkage.callers.frames),
            frame: Some(frame.describe(pc)),
            top,
            blame: (frame.function.id(), blame),
            overcount: frame.linkage.callers.overcount + frame.counted.saturating_sub(executed),
            dragged: 0.into(),
            passed: Box::default(),
            lesson: None,
        });
        let frame = self.add_frame(self.exits.len() - 1, Resume::Before, &live, &[]);
        self.builder.edit(|editor| editor.add_state(StateData::new(frame)))
    }

    /// The state of the caller's exit after the callee of a light call, in slot `callee`, has exited.
    /// `passed` has the slot and the table of each argument that went as parts.
    pub(super) fn waiting_state(&mut self, callee: usize, passed: &[(usize, Value)]) -> State {
        let (slots, tables): (Vec<usize>, Vec<Value>) = passed.iter().copied().unzip();
        self.exits.push(Exit {
            reason: Reason::Invalidated,
            callers: Rc::default(),
            frame: None,
            top: None,
            blame: (self.frame.function.id(), self.frame.pc),
            overcount: 0,
            dragged: 0.into(),
            passed: slots.into(),
            lesson: None,
        });
        let live = self.frame.live_below(callee);
        let frame = self.add_frame(self.exits.len() - 1, Resume::Before, &live, &tables);
        self.builder.edit(|editor| editor.add_state(StateData::new(frame)))
    }

    /// Ends the path: the interpreter runs this instruction.
    pub(super) fn exit(&mut self, reason: Reason) {
        let state = self.exit_state(reason, self.frame.pc, self.frame.pc);
        self.builder.exit(state);
    }

    /// This frame and its callers while the instruction calls the function in slot `callee`.
    pub(super) fn suspend(&mut self, callee: usize) -> Rc<Callers> {
        self.suspend_keeping(callee, &SlotSet::new())
    }

    /// The same, where the instruction has already written these slots.
    pub(super) fn suspend_keeping(&mut self, callee: usize, written: &SlotSet) -> Rc<Callers> {
        let (pc, outer) = (self.frame.pc, Rc::clone(&self.frame.linkage.callers));
        let mut live = self.frame.live_below(callee);
        live.union_with(written);
        let resume = Resume::after(Some(Slot::from_index(callee)), None);
        let state = Some(self.add_frame(pc, resume, &live, &[]));
        live.union_with(&outer.live);

        let own = self.frame.describe(self.frame.next());
        let cells = self.frame.cells.iter().map(|cell| cell.1);
        Rc::new(Callers {
            state,
            frames: outer.frames.iter().copied().chain([own]).collect(),
            live,
            cells: outer.cells.iter().copied().chain(cells).collect(),
            overcount: outer.overcount + self.frame.counted.saturating_sub(1),
        })
    }

    /// The same, with the `frame` of a C function that the instruction has called, and that calls the
    /// function in slot `callee`.
    pub(super) fn suspend_below_c_function(
        &mut self,
        frame: raw::Frame,
        callee: usize,
    ) -> Rc<Callers> {
        let (outer, mut live) =
            (self.suspend(frame.func as usize), SlotSet::range(frame.func as usize..callee));
        let data = FrameData::new(0)
            .with_resume(Resume::after(Some(Slot::from_index(callee)), None))
            .with_parent(outer.state)
            .with_base(Slot::from_index(frame.func as usize))
            .with_live(&live);
        let state = Some(self.builder.edit(|editor| editor.add_frame(data)));
        live.union_with(&outer.live);
        let frames = outer.frames.iter().copied().chain([frame]).collect();
        Rc::new(Callers { state, frames, live, cells: outer.cells.clone(), ..*outer })
    }
}
