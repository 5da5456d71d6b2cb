//! The host's part of a compilation.

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;

use unheap::ir::{self, Builder, Module, Origin, State};

use crate::estimate::Baseline;
use crate::function::Function;
use crate::language::{Entry, Error, Language, Reason};
use crate::lower::{Optimized, Pending};
use crate::meter;
use crate::unit::{Exit, Handle, Provenance};
use crate::watch::Watch;

/// How a host turns an entry into code. The kit runs the passes between the two steps.
///
/// The interpreter passes one to each call that may compile, so it may borrow the VM. With a compiler
/// thread, a later one lowers what an earlier one translated.
pub trait Compile<L: Language> {
    /// Translates the code that starts at the compilation's entry. The interpreter is at that entry.
    fn translate(
        &mut self,
        compilation: &mut Compilation<L>,
    ) -> Result<Translation<L::Draft>, Error>;

    /// Lowers the optimized IR. The kit calls this only if no [`Watch`] of the unit has been invalidated. A host
    /// that finds a fact to have ended even so invalidates it and gives an error, which is not counted as a failure.
    fn lower(
        &mut self,
        optimized: &mut Optimized<'_>,
        draft: L::Draft,
    ) -> Result<Pending<L::Code>, Error>;

    /// Asked before the kit compiles, or goes on compiling, for a hot entry of this function. A host
    /// that is short of memory says no, and is asked again much later.
    fn is_ready(&mut self, _function: &Function<L>) -> bool {
        true
    }

    /// The place in the source for an instruction's origin, which dumps show beside remarks.
    fn place(&self, _draft: &L::Draft, _origin: Origin) -> Option<String> {
        None
    }

    /// A unit has not compiled, and its entry is left to the interpreter. It is called only with
    /// [`Options::verify`](crate::Options::verify), and by default goes to standard error.
    fn report_failure(&mut self, error: &Error) {
        eprintln!("{error}");
    }

    /// A dump could not be written. By default this goes to standard error.
    fn report_lost_dump(&mut self, error: &Error) {
        eprintln!("{error}");
    }
}

/// The IR for one entry. The function's name goes in dumps and messages.
#[derive(Debug)]
pub struct Translation<Draft> {
    /// The declarations. A clone of a module shares their memory.
    pub module: Module,
    /// The code.
    pub function: ir::Function,
    /// Whatever else [`Compile::lower`] needs.
    pub draft: Draft,
}

/// One entry that is being translated, and what the kit must know of its code.
pub struct Compilation<L: Language> {
    function: Rc<Function<L>>,
    pub(crate) provenance: Provenance<L>,
}

impl<L: Language> Compilation<L> {
    /// Counts the start of a compilation.
    pub(crate) fn start(function: &Rc<Function<L>>, entry: Entry) -> Self {
        let number = function.books.clock() + 1;
        let (mut stats, mut history) = (function.books.stats.borrow_mut(), function.history(entry));
        stats.compilations += 1;
        stats.recompilations += u64::from(history.compilations > 0);
        history.compilations += 1;
        let provenance = Provenance {
            books: Rc::clone(&function.books),
            function: Rc::downgrade(function),
            entry,
            enclosing: Entry::Call,
            number,
            compilations: history.compilations,
            size: 0,
            recompilations_price: 0,
            is_metered: false,
            exits: Vec::new(),
            validity: Rc::default(),
            account: Rc::default(),
            handle: Handle(Rc::default()),
        };
        function.life.add(&provenance.validity);
        Self { function: Rc::clone(function), provenance }
    }

    /// How fast the unit's bytecode runs now. Its entry and the instructions that its exits blame are the sample.
    pub(crate) fn baseline(&self) -> Baseline {
        let (mut nanos, mut compiled, mut samples) = (self.function.instruction_nanos(), 0.0, 1.0);
        for exit in &self.provenance.exits {
            let Some(function) = exit.function() else { continue };
            nanos += function.instruction_nanos();
            compiled += f32::from(function.has_code_at(exit.pc));
            samples += 1.0;
        }
        // After a discard the entry is interpreted, so a recompilation gains its whole saving.
        let is_first = self.provenance.compilations == 1;
        Baseline {
            instruction_nanos: nanos / samples,
            compiled_share: if is_first { compiled / samples } else { 0.0 },
            arrival_nanos: self.function.arrival_nanos() as f32,
        }
    }

    /// The function to translate.
    pub fn function(&self) -> &Rc<Function<L>> {
        &self.function
    }

    /// Where to start.
    pub fn entry(&self) -> Entry {
        self.provenance.entry
    }

    /// A handle on the unit to come. The unit's own code may hold it.
    pub fn handle(&self) -> Handle<L> {
        self.provenance.handle.clone()
    }

    /// Declares an exit, and gives a token for its innermost frame. Tokens count from zero, so they
    /// may index a table of the host's too.
    ///
    /// If the exit is taken often, the kit looks whether the profile at `pc` has widened, and otherwise
    /// makes it [generic](crate::Record::is_generic). The unit [includes](Self::include) `function`.
    pub fn add_exit(&mut self, reason: Reason, function: &Rc<Function<L>>, pc: usize) -> u64 {
        self.include(function);
        let exits = &mut self.provenance.exits;
        exits.push(Exit { reason, function: Rc::downgrade(function), pc, count: Cell::new(0) });
        exits.len() as u64 - 1
    }

    /// Says that the code inlines a function, or compares with its address, and so must end with it.
    pub fn include(&self, function: &Function<L>) {
        self.depend_on(&function.life);
    }

    /// Says that the code takes a fact for granted.
    pub fn depend_on(&self, watch: &Watch) {
        watch.add(&self.provenance.validity);
    }

    /// Says that the host will [compile](crate::Jit::compile) an entry again for this unit's sake, as when the
    /// unit calls it in a new way. The ledger adds that entry's last price to this unit's.
    pub fn add_recompilation(&mut self, function: &Function<L>, entry: Entry) {
        self.provenance.recompilations_price +=
            function.history(entry).quote.map_or(0, |it| it.price);
    }

    /// Names the loop around this one, which gets hotter at each exit for [`Reason::LoopEnd`]. By
    /// default the function does.
    pub fn set_enclosing(&mut self, entry: Entry) {
        self.provenance.enclosing = entry;
    }

    /// Whether [`force_exits`](Self::force_exits) emits anything.
    pub fn forces_exits(&self) -> bool {
        self.provenance.books.options.fail_guard_every.is_some()
    }

    /// With [`Options::fail_guard_every`](crate::Options::fail_guard_every), appends a guard that
    /// fails at times. Call it before each bytecode, with a state that resumes there. Whatever the
    /// reason of the state's exit, the kit counts such a failure as [`Reason::Forced`].
    pub fn force_exits(&self, builder: &mut Builder<'_>, state: State) {
        if self.forces_exits() {
            meter::burn_fuse(builder, &self.provenance.books.fuse, state);
        }
    }
}

impl<L: Language> fmt::Debug for Compilation<L> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "compilation {} at {:?}", self.provenance.number, self.entry())
    }
}
