//! The values that an exit leaves in the native frame, and the table that locates them.

use unheap::ir::{self, Inst, State, Type, Value};
use unheap::recover::{Rebuild, Recovered, Recovery, Tables, Take, TakenOver};

use crate::held::MAX_WORDS;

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
}

#[derive(Debug)]
struct Site {
    inst: Inst,
    state: State,
    cause: ExitCause,
    passed: Box<[Location]>,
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
        self.sites.push(Site { inst, state, cause, passed });
    }

    pub(crate) fn len(&self) -> usize {
        self.sites.len()
    }

    /// # Safety
    /// As for [`Code::exit`](crate::Code::exit).
    pub(crate) unsafe fn exit(&self, id: u32, cells: *const u64) -> Exit<'_> {
        let site = &self.sites[id as usize];
        Exit { table: self, site, inputs: self.recipes.inputs(site.state), cells }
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
    pub fn words(&self) -> &[u64] {
        &self.words[..self.count.into()]
    }
}

/// An exit that is being taken.
#[derive(Clone, Copy, Debug)]
pub struct Exit<'a> {
    table: &'a ExitTable,
    site: &'a Site,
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
    pub fn recover<'r, R: Rebuild>(
        &self,
        recovery: &'r mut Recovery<R::Value>,
        mut decode: impl FnMut(ExitValue) -> R::Value,
        host: &mut R,
    ) -> Result<Recovered<'r, R::Value>, ir::Error>
    where
        'a: 'r,
    {
        let (table, state) = (self.table, self.site.state);
        let input = |position: usize, _| decode(self.input(position));
        recovery.recover(&table.recipes, state, input, host)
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
        recovery.take_over(&self.table.recipes, self.site.state, input, host)
    }

    /// The frame state that it leaves through.
    pub fn state(&self) -> State {
        self.site.state
    }

    /// The value at a position of that state's [inputs](Tables::inputs).
    ///
    /// # Panics
    /// If the state has no such input.
    pub fn input(&self, position: usize) -> ExitValue {
        let value = self.inputs[position];
        let location = &self.table.locations[self.table.positions[value.index()] as usize];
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
