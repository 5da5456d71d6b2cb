//! The values that an exit leaves in the native frame, and the table that locates them.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use unheap::ir::{self, FrameData, Function, Inst, State, Type, Value};
use unheap::recover::{Rebuild, Recovered, Recovery, Tables, Take, TakenOver};

use crate::held::MAX_WORDS;
use crate::{Code, Held};

/// Marks the first cell of a compiled exit, which holds the index of its own site.
pub(crate) const IN_COMPILED_EXIT: u32 = 1 << 31;

/// Why machine code leaves through an instruction's frame state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExitCause {
    /// A guard or a check failed, or the instruction is `exit`.
    Guard,
    /// The callee has exited. These frames are the parents of the ones that it left.
    Callee,
    /// The call invalidated this code, and returned the [passed](Exit::passed) values.
    Returned,
    /// The call invalidated this code, and threw the [passed](Exit::passed) value.
    Threw,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Place {
    Known(u64),
    Cell { index: u32, bytes: u8 },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Location {
    ty: Type,
    count: u8,
    places: [Place; MAX_WORDS],
}

impl Location {
    pub(crate) fn new(ty: Type, words: impl ExactSizeIterator<Item = Place>) -> Self {
        let count = words.len() as u8;
        let mut places = [Place::Known(0); MAX_WORDS];
        places.iter_mut().zip(words).for_each(|(place, word)| *place = word);
        Self { ty, count, places }
    }

    pub(crate) fn ty(&self) -> Type {
        self.ty
    }

    pub(crate) fn places(&self) -> &[Place] {
        &self.places[..self.count.into()]
    }
}

#[derive(Debug)]
struct Site {
    inst: Inst,
    state: State,
    cause: ExitCause,
    passed: Box<[Location]>,
    compiled: OnceLock<Box<CompiledExit>>,
}

/// The machine code of one exit's recovery.
#[derive(Debug)]
pub(crate) struct CompiledExit {
    pub(crate) code: Code,
    /// The function that was compiled. It is kept because the ready host's code holds its address.
    pub(crate) _function: Box<Function>,
}

/// Where the exits of one function leave their values. A value has one location for all exits, so the
/// table grows with the number of values plus that of exits, and not with their product.
#[derive(Debug, Default)]
pub(crate) struct ExitTable {
    pub(crate) recipes: Tables,
    sites: Vec<Site>,
    locations: Vec<Location>,
    /// By the index of a value: the index of its location.
    positions: Vec<u32>,
    /// By the id of an exit: the address of its compiled code, or zero. Machine code reads it.
    pub(crate) targets: Vec<AtomicUsize>,
}

impl ExitTable {
    pub(crate) fn with_recipes(self, recipes: Tables) -> Self {
        Self { recipes, ..self }
    }

    pub(crate) fn locate(&mut self, value: Value, location: Location) {
        if self.positions.len() <= value.index() {
            self.positions.resize(value.index() + 1, u32::MAX);
        }
        self.positions[value.index()] = self.locations.len() as u32;
        self.locations.push(location);
    }

    pub(crate) fn add_site(
        &mut self,
        inst: Inst,
        state: State,
        cause: ExitCause,
        passed: Box<[Location]>,
    ) {
        self.sites.push(Site { inst, state, cause, passed, compiled: OnceLock::new() });
    }

    pub(crate) fn len(&self) -> usize {
        self.sites.len()
    }

    fn location(&self, value: Value) -> &Location {
        &self.locations[self.positions[value.index()] as usize]
    }

    /// The state of an exit and the locations of its inputs, if it may be compiled.
    ///
    /// An exit after a call may not. A host may save a callee's inputs and recover them later, and a
    /// caller's code would meanwhile free or move their objects.
    pub(crate) fn compilable(&self, id: u32) -> Option<(State, Vec<Location>)> {
        let site = &self.sites[id as usize];
        let inputs = self.recipes.inputs(site.state).iter().map(|&value| *self.location(value));
        (site.cause == ExitCause::Guard && site.compiled.get().is_none())
            .then(|| (site.state, inputs.collect()))
    }

    /// Sends an exit to its compiled code. Gives false if the exit has been compiled already.
    pub(crate) fn install(&self, id: u32, compiled: CompiledExit) -> bool {
        let address = compiled.code.executable.address();
        let is_first = self.sites[id as usize].compiled.set(Box::new(compiled)).is_ok();
        if is_first {
            self.targets[id as usize].store(address, Ordering::Release);
        }
        is_first
    }

    /// # Safety
    /// As for [`Code::exit`](crate::Code::exit).
    #[inline]
    pub(crate) unsafe fn exit(&self, id: u32, cells: *const u64) -> Exit<'_> {
        let site = &self.sites[id as usize];
        // SAFETY: every exit writes the first cell.
        let first_cell = unsafe { cells.cast::<u32>().read() };
        let (table, state) = match site.compiled.get() {
            Some(compiled) if first_cell & IN_COMPILED_EXIT != 0 => {
                let table = &compiled.code.exits;
                (table, table.sites[(first_cell & !IN_COMPILED_EXIT) as usize].state)
            }
            _ => (self, site.state),
        };
        Exit { table, site, state, inputs: table.recipes.inputs(state), cells }
    }
}

/// A frame at the end of a compiled exit, for [`Host::resume`](crate::Host::resume).
#[derive(Clone, Debug)]
pub struct ExitFrame<'a> {
    pub(crate) data: FrameData<'a>,
    pub(crate) values: Vec<Held>,
}

impl<'a> ExitFrame<'a> {
    /// Its token, where it resumes, its base and its live slots.
    pub fn data(&self) -> FrameData<'a> {
        self.data
    }

    /// The values that it holds outside slots. Each counted one comes with a reference.
    pub fn values(&self) -> &[Held] {
        &self.values
    }
}

/// The bits that a value has at an exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExitValue {
    ty: Type,
    count: u8,
    words: [u64; MAX_WORDS],
}

impl ExitValue {
    /// Its type in the IR.
    pub fn ty(&self) -> Type {
        self.ty
    }

    /// Its words, each zero-extended. Only an `any` has more than one.
    #[inline]
    pub fn words(&self) -> &[u64] {
        &self.words[..self.count.into()]
    }
}

/// An exit that is being taken.
#[derive(Clone, Copy, Debug)]
pub struct Exit<'a> {
    table: &'a ExitTable,
    site: &'a Site,
    state: State,
    inputs: &'a [Value],
    cells: *const u64,
}

impl<'a> Exit<'a> {
    /// The instruction whose frame state it leaves through.
    pub fn inst(&self) -> Inst {
        self.site.inst
    }

    /// Why it is taken.
    pub fn cause(&self) -> ExitCause {
        self.site.cause
    }

    /// Rebuilds the frames, the pending stores and the objects that they reach. `decode` makes the
    /// host's value from the bits that the machine code left.
    #[inline(always)]
    pub fn recover<'r, R: Rebuild>(
        &self,
        recovery: &'r mut Recovery<R::Value>,
        mut decode: impl FnMut(ExitValue) -> R::Value,
        host: &mut R,
    ) -> Result<Recovered<'r, R::Value>, ir::Error>
    where
        'a: 'r,
    {
        let input = |position: usize, _| decode(self.input(position));
        recovery.recover(self.tables(), self.state, input, host)
    }

    /// As [`recover`](Self::recover), for values that own a reference: see [`Recovery::take_over`].
    pub fn take_over<'r, R: Rebuild>(
        &self,
        recovery: &'r mut Recovery<R::Value>,
        mut decode: impl FnMut(ExitValue, Take) -> R::Value,
        host: &mut R,
    ) -> Result<TakenOver<'r, R::Value>, ir::Error>
    where
        'a: 'r,
    {
        let input = |position: usize, _, take| decode(self.input(position), take);
        recovery.take_over(self.tables(), self.state, input, host)
    }

    /// The tables of its [`state`](Self::state): the code's, unless the exit has been
    /// [compiled](crate::Compiler::compile_exit).
    pub fn tables(&self) -> &'a Tables {
        &self.table.recipes
    }

    /// The frame state that it leaves through.
    pub fn state(&self) -> State {
        self.state
    }

    /// The value at a position of that state's [inputs](Tables::inputs).
    ///
    /// # Panics
    /// If the state has no such input.
    #[inline]
    pub fn input(&self, position: usize) -> ExitValue {
        let location = self.table.location(self.inputs[position]);
        // SAFETY: by the time an exit is taken, all inputs of its state are in their cells.
        unsafe { self.read(location) }
    }

    /// All the inputs, for a host that recovers later.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = ExitValue> + '_ {
        (0..self.inputs.len()).map(|position| self.input(position))
    }

    /// The results or the exception of the call that invalidated the code.
    pub fn passed(&self) -> impl ExactSizeIterator<Item = ExitValue> + '_ {
        // SAFETY: the site stored what it passes.
        self.site.passed.iter().map(|location| unsafe { self.read(location) })
    }

    /// # Safety
    /// This exit has written the location's cells.
    #[inline]
    unsafe fn read(&self, location: &Location) -> ExitValue {
        let words = location.places.map(|place| match place {
            Place::Known(bits) => bits,
            // SAFETY: the cell is in the frame, and was written in this width.
            Place::Cell { index, bytes } => unsafe {
                let cell = self.cells.add(index as usize);
                match bytes {
                    1 => cell.cast::<u8>().read().into(),
                    2 => cell.cast::<u16>().read().into(),
                    4 => cell.cast::<u32>().read().into(),
                    _ => cell.read(),
                }
            },
        });
        ExitValue { ty: location.ty, count: location.count, words }
    }
}
