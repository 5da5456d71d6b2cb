//! What an interpreter calls: it counts arrivals, and compiles the entries that are hot.

mod exits;
mod lifetime;

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use unheap::passes;

use crate::books::{Books, wait_after_refusal};
use crate::compile::{Compilation, Compile};
use crate::dump;
use crate::forecast::CountedLoop;
use crate::function::{Function, History};
use crate::language::{Entry, Error, Language};
use crate::options::{Options, Tier};
use crate::policy::{
    ARRIVALS_WHILE_COMPILING, DORMANT_NANOS, FIRST_RECORDING, MAX_SILENCE, MISSES_BEFORE_SAMPLING,
    NEVER, SAMPLING_PERIOD,
};
use crate::queue::{Ended, Ending, Queue};
use crate::stats::Stats;
use crate::unit::{Running, Unit};

/// A JIT for one interpreter, on one thread.
///
/// A clone is the same JIT. So a VM may hold one, and compiled code may call the interpreter, which
/// may compile and discard code.
pub struct Jit<L: Language>(Rc<Shared<L>>);

struct Shared<L: Language> {
    books: Rc<Books>,
    /// It is borrowed for as long as the host translates or lowers.
    queue: RefCell<Queue<L>>,
    /// The units that entries have now, by the address of their code.
    installed: RefCell<FxHashMap<*const L::Code, Rc<Unit<L>>>>,
    /// Discarded units that a call without a [`Running`] may still be executing.
    retired: RefCell<Vec<Rc<Unit<L>>>>,
}

impl<L: Language> Clone for Jit<L> {
    fn clone(&self) -> Self {
        Self(Rc::clone(&self.0))
    }
}

impl<L: Language> fmt::Debug for Jit<L> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Jit").field("options", self.options()).finish_non_exhaustive()
    }
}

impl<L: Language> Jit<L> {
    /// A JIT whose passes run with the `optimizer` options, such as a host's folding. It fails now,
    /// and not after the run, if the dumps or the counts cannot be written.
    pub fn new(options: Options, optimizer: passes::Options) -> Result<Self, Error> {
        if options.tier == Tier::Interp && !L::INTERPRETS_IR {
            return Err("this JIT has no tier `interp`".into());
        }
        if let Some(directory) = &options.dump {
            std::fs::create_dir_all(directory).map_err(dump::cannot_write(directory))?;
        }
        if let Some(path) = &options.stats {
            dump::write(path, b"")?;
        }
        Ok(Self(Rc::new(Shared {
            queue: RefCell::new(Queue::new(&options, optimizer)?),
            books: Rc::new(Books::new(options, L::INSTRUCTION_NANOS)),
            installed: RefCell::default(),
            retired: RefCell::default(),
        })))
    }

    /// Its options.
    pub fn options(&self) -> &Options {
        &self.0.books.options
    }

    /// A cold function whose pcs are below `size`. It takes one small allocation.
    pub fn function(&self, source: L::Source, size: usize) -> Rc<Function<L>> {
        Rc::new(Function::new(Rc::clone(&self.0.books), source, size))
    }

    /// The arrivals that a new function may let pass before its first
    /// [report](Function::count_cold). Until then a host need not even make the [`Function`].
    /// The number rises while the ledger has no funds.
    pub fn arrivals_before_warm(&self) -> u32 {
        match self.options().tier {
            Tier::Off => NEVER,
            _ if self.0.books.ledger.borrow().is_short() => MAX_SILENCE,
            _ => self.0.books.policy.arrivals_before_warm(),
        }
    }

    /// Counts arrivals at any code, and says whether the run is still too young for the kit to do
    /// anything. Until then a host need not even find out which function is running.
    #[inline]
    pub fn is_dormant(&self, arrivals: u32) -> bool {
        let (books, mut ledger) = (&self.0.books, self.0.books.ledger.borrow_mut());
        if !ledger.is_binding() || ledger.now() >= DORMANT_NANOS {
            return false;
        }
        // A host may count a built-in's work as arrivals, so a large number is only a guess.
        ledger.pass_time((u64::from(arrivals) * books.usual_nanos.get()).min(2 * DORMANT_NANOS));
        ledger.now() < DORMANT_NANOS
    }

    /// Lets an interpreter sample its arrivals, if reporting one is slow, as when it must look its function
    /// up. Call this after each report. Gives how many arrivals it may skip before the next: none while
    /// arrivals find code or are profiled, and none with [`Options::hot`].
    #[inline]
    pub fn pass_over(&self) -> u32 {
        let books = &self.0.books;
        let misses = books.misses.replace(books.misses.get().saturating_add(1));
        let is_idle = misses >= MISSES_BEFORE_SAMPLING && books.options.hot.is_none();
        books.period.set(if is_idle { SAMPLING_PERIOD } else { 1 });
        books.period.get() - 1
    }

    /// How many arrivals the present one stands for: itself, and those that were
    /// [passed over](Self::pass_over). [`arrive`](Self::arrive) counts them all.
    #[inline]
    pub fn arrivals(&self) -> u32 {
        self.0.books.period.get()
    }

    /// Lets the ledger foresee how long the program will run, so that it can compile much sooner. Call
    /// this after [`arrive`](Self::arrive), or after each report of a cold function or a hot entry.
    ///
    /// `loops` gives the loops in the interpreter's frames that know how many trips they have left,
    /// outermost first. It is called a few hundred times in a run, and may leave out any loop.
    #[inline]
    pub fn look_ahead<Loops>(&self, loops: impl FnOnce() -> Loops)
    where
        Loops: IntoIterator<Item = CountedLoop>,
    {
        let ledger = &self.0.books.ledger;
        if ledger.borrow().wants_loops() {
            let loops = Vec::from_iter(loops());
            ledger.borrow_mut().note_loops(&loops);
        }
    }

    /// Counts a call or a trip of a loop, compiles the entry if it is time, and gives its code if it
    /// has any. Hold the unit for as long as that code runs.
    ///
    /// # Panics
    /// If the loop is outside the function, or the function is another JIT's.
    #[inline]
    pub fn arrive(
        &self,
        function: &Rc<Function<L>>,
        entry: Entry,
        host: &mut dyn Compile<L>,
    ) -> Option<Running<L>> {
        let arrivals = self.arrivals();
        if !function.is_warm() {
            if function.count_cold(arrivals).is_some() {
                return None;
            }
            function.warm();
        }
        let point = function.point(entry)?;
        if point.code.get().is_null() {
            point.countdown.update(|left| left.saturating_sub(arrivals as i32));
            if point.countdown.get() >= 0 {
                return None;
            }
            self.note_hot(function, entry, host);
        }
        let unit = self.unit(function, entry).filter(|unit| unit.is_worth_entering(arrivals))?;
        self.0.books.misses.set(0);
        Some(unit)
    }

    /// The code that an entry has now.
    #[inline]
    pub fn unit(&self, function: &Function<L>, entry: Entry) -> Option<Running<L>> {
        self.check_owner(function);
        self.0.installed.borrow().get(&function.point(entry)?.code.get()).map(Running::new)
    }

    /// The countdown of an entry's [`Point`](crate::Point) has run out. [`arrive`](Self::arrive)
    /// calls this itself.
    #[cold]
    pub fn note_hot(&self, function: &Rc<Function<L>>, entry: Entry, host: &mut dyn Compile<L>) {
        if self.unit(function, entry).is_some() || !function.is_warm() {
            return;
        }
        let books = &self.0.books;
        let History { wait, is_compiling, .. } = *function.history(entry);
        if wait == NEVER {
            return function.wait_at(entry, NEVER);
        }
        function.report_hot(entry);
        // The host lists its loops only after this call. Wait one arrival, to bid on a fresh forecast.
        if wait > 0 && books.ledger.borrow().is_forecast_stale() {
            return function.wait_at(entry, 0);
        }
        function.wait_at(entry, ARRIVALS_WHILE_COMPILING);
        if !is_compiling && let Some(wait) = self.reason_to_wait(function, entry) {
            return function.wait_at(entry, wait);
        }
        // The host's translation may run its interpreter, whose hot entries must wait their turn.
        let Ok(has_product) = self.0.queue.try_borrow_mut().map(|mut it| it.has_product()) else {
            return;
        };
        if is_compiling && !has_product {
            return;
        }
        if !host.is_ready(function) {
            return function.wait_at(entry, books.policy.arrivals_after_refusal());
        }
        self.poll(false, host);
        if !is_compiling {
            self.start(function, entry, false, host);
        }
    }

    /// Compiles an entry now, however cold it is, and gives its code unless that fails.
    ///
    /// # Panics
    /// If the host is translating or lowering.
    pub fn compile(
        &self,
        function: &Rc<Function<L>>,
        entry: Entry,
        host: &mut dyn Compile<L>,
    ) -> Option<Running<L>> {
        self.finish_compilations(host);
        self.unit(function, entry).inspect(|old| self.discard(old, true));
        function.warm();
        function.point(entry)?;
        self.start(function, entry, true, host);
        self.finish_compilations(host);
        self.unit(function, entry)
    }

    /// Waits for the compiler thread, and installs all that it has been given.
    ///
    /// # Panics
    /// If the host is translating or lowering.
    pub fn finish_compilations(&self, host: &mut dyn Compile<L>) {
        self.poll(true, host);
    }

    /// The counts so far.
    pub fn stats(&self) -> Stats {
        let (mut stats, ledger) =
            (self.0.books.stats.borrow().clone(), self.0.books.ledger.borrow());
        stats.estimated_cost = Duration::from_nanos(ledger.total_cost);
        stats.estimated_saving = Duration::from_nanos(ledger.total_saving());
        stats
    }

    /// Writes the counts, with the host's own, to the file of [`Options::stats`] if there is one.
    pub fn write_stats(&self, host_counts: &[(&str, u64)]) -> Result<(), Error> {
        let Some(path) = &self.options().stats else { return Ok(()) };
        dump::write(path, self.stats().to_json(host_counts).as_bytes())
    }

    #[inline]
    fn check_owner(&self, function: &Function<L>) {
        assert!(Rc::ptr_eq(&function.books, &self.0.books), "the function is another JIT's");
    }

    /// The arrivals that a hot entry must still wait, for its profile or for the ledger.
    fn reason_to_wait(&self, function: &Function<L>, entry: Entry) -> Option<u32> {
        let (books, bid) = (&self.0.books, function.bid(entry));
        if !books.accepts(bid) {
            return Some(wait_after_refusal(bid.demand));
        }
        // The recording may have ended before the interpreter first reached this entry.
        if function.count(function.start(entry)) == 0 {
            function.keep_recording(FIRST_RECORDING);
        } else if !function.resume_recording() {
            return None;
        }
        Some(books.policy.arrivals_before_compiling(entry, 1))
    }

    /// Starts a compilation. Unless the host has ordered it, the ledger may postpone it once its size is known.
    fn start(
        &self,
        function: &Rc<Function<L>>,
        entry: Entry,
        is_ordered: bool,
        host: &mut dyn Compile<L>,
    ) {
        self.free_retired();
        // If the host panics, the entry is left to the interpreter.
        function.wait_at(entry, NEVER);
        let compilation = Compilation::start(function, entry);
        let ended = self.0.queue.borrow_mut().start(compilation, is_ordered, host);
        match ended {
            Some(ended) => self.end(ended),
            None => {
                function.history(entry).is_compiling = true;
                function.wait_at(entry, ARRIVALS_WHILE_COMPILING);
            }
        }
    }

    fn poll(&self, waits: bool, host: &mut dyn Compile<L>) {
        let mut next = || self.0.queue.borrow_mut().poll(waits, host);
        while let Some(ended) = next() {
            self.end(ended);
        }
    }

    fn end(&self, (provenance, ending): Ended<L>) {
        let (Some(function), entry) = (provenance.function.upgrade(), provenance.entry) else {
            return;
        };
        function.history(entry).is_compiling = false;
        match ending {
            Ending::Compiled(code) if !provenance.validity.is_invalidated.get() => {
                self.install(&function, Rc::new(Unit::new(code, provenance)));
            }
            Ending::Failed => function.wait_at(entry, NEVER),
            Ending::Postponed => {
                // A postponed translation does not count as a compilation.
                let (mut stats, mut history) =
                    (self.0.books.stats.borrow_mut(), function.history(entry));
                history.compilations -= 1;
                stats.compilations -= 1;
                stats.recompilations -= u64::from(history.compilations > 0);
                stats.postponed_compilations += 1;
                let wait = wait_after_refusal(history.demand);
                drop(history);
                function.wait_at(entry, wait);
            }
            Ending::Compiled(_) | Ending::Stale => {
                let policy = self.0.books.policy;
                let wait = policy.arrivals_before_compiling(entry, provenance.compilations);
                function.wait_at(entry, wait);
            }
        }
    }
}
