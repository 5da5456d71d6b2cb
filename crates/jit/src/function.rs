//! What the kit keeps for a function: its counters, its profile and its entries.
//!
//! A function starts *cold*, with one countdown and no tables. It is then *warm*: it records a
//! profile for a while, and each entry counts down to its own compilation.

use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::ops::{Deref, RangeInclusive};
use std::rc::{Rc, Weak};
use std::{fmt, ptr};

use rustc_hash::FxHashMap;
use unheap::ir::{Tag, TagSet};
use unheap_cranelift::Link;

use crate::books::{Books, wait_after_refusal};
use crate::estimate::{self, FUNCTION_NANOS, Quote, SITE_NANOS};
use crate::language::{Entry, Language};
use crate::ledger::{Bid, Demand};
use crate::options::Tier;
use crate::policy::{INSTALMENT, NEVER};
use crate::profile::{Profile, Record};
use crate::unit::Unit;
use crate::watch::Watch;

/// The state of an entry, laid out for an interpreter that is not written in Rust:
/// `struct { Code *code; int32_t countdown; }`.
///
/// An arrival runs `code` unless that is null. Otherwise it decrements `countdown`, and calls
/// [`Jit::note_hot`](crate::Jit::note_hot) if that has become negative.
#[derive(Debug)]
#[repr(C)]
pub struct Point<Code> {
    pub(crate) code: Cell<*const Code>,
    pub(crate) countdown: Cell<i32>,
}

/// Before its translation, a unit is taken to have its function's instructions, up to this many.
const MOST_GUESSED_BYTECODES: usize = 64;
/// It is hoped to gain this many times what those take, since it may remove calls and allocations.
const HOPE: f32 = 2.0;

/// A loop with at most so many trips in a run is left to the unit of the code around it, if that is accepted.
const SHORT_LOOP: u32 = 8;

/// What has happened at an entry.
#[derive(Debug, Default)]
pub(crate) struct History {
    pub(crate) compilations: u32,
    /// The arrivals that it has had, with those that its earlier code saved.
    pub(crate) demand: Demand,
    pub(crate) quote: Option<Quote>,
    /// What its countdown was last set to.
    pub(crate) wait: u32,
    pub(crate) is_compiling: bool,
    /// The function's instructions that its latest unit runs.
    span: Option<RangeInclusive<usize>>,
    /// By slot.
    tags: Vec<TagSet>,
}

/// A function of the host's language, which dereferences to its source. Dropping it discards its code,
/// and all code that includes it.
pub struct Function<L: Language> {
    /// Declared first, so that the source outlives the code that is discarded with it.
    pub(crate) life: Watch,
    source: L::Source,
    size: usize,
    pub(crate) books: Rc<Books>,
    /// The arrivals left before it asks the ledger whether to become warm.
    countdown: Cell<u32>,
    /// What that countdown was last set to.
    wait: Cell<u32>,
    /// The arrivals that it had while it was cold. Its profile tells how its entries share them.
    cold_demand: Cell<Demand>,
    /// The time for those that has earned funds.
    cold_nanos: Cell<u64>,
    guessed_extra_nanos: OnceCell<u32>,
    /// The instructions left to profile.
    recording: Cell<u32>,
    /// The instructions that were left when the ledger paused the recording.
    paused: Cell<u32>,
    points: OnceCell<Box<[Point<L::Code>]>>,
    /// Made when the first unit wants to call it.
    pub(crate) link: OnceCell<Link>,
    /// The latest unit of another function that has inlined it.
    pub(crate) inlined_by: RefCell<Weak<Unit<L>>>,
    profile: RefCell<Profile<L::Site>>,
    histories: RefCell<FxHashMap<Entry, History>>,
}

impl<L: Language> Deref for Function<L> {
    type Target = L::Source;

    #[inline]
    fn deref(&self) -> &L::Source {
        &self.source
    }
}

impl<L: Language> Drop for Function<L> {
    fn drop(&mut self) {
        self.link.get().inspect(|link| link.clear());
    }
}

impl<L: Language> fmt::Debug for Function<L> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Function");
        fields.field("size", &self.size).field("is_warm", &self.is_warm()).finish_non_exhaustive()
    }
}

/// Counting.
impl<L: Language> Function<L> {
    pub(crate) fn new(books: Rc<Books>, source: L::Source, size: usize) -> Self {
        let wait = books.policy.arrivals_before_warm();
        Self {
            life: Watch::new(),
            source,
            size,
            books,
            countdown: Cell::new(wait),
            wait: Cell::new(wait),
            cold_demand: Cell::default(),
            cold_nanos: Cell::new(0),
            guessed_extra_nanos: OnceCell::new(),
            paused: Cell::new(0),
            recording: Cell::new(0),
            points: OnceCell::new(),
            link: OnceCell::new(),
            inlined_by: RefCell::default(),
            profile: RefCell::default(),
            histories: RefCell::default(),
        }
    }

    /// What the host gave to [`Jit::function`](crate::Jit::function).
    #[inline]
    pub fn source(&self) -> &L::Source {
        &self.source
    }

    /// Whether it has, or is recording, a profile.
    #[inline]
    pub fn is_warm(&self) -> bool {
        self.points.get().is_some()
    }

    /// Makes it warm now, unless the JIT is off. Call this for a callee that may be inlined, which
    /// needs a profile too. The ledger is not asked, so leave out those of a site that has many.
    pub fn warm(&self) {
        if self.is_warm() || self.books.options.tier == Tier::Off {
            return;
        }
        let point = |index: usize| {
            let entry = index.checked_sub(1).map_or(Entry::Call, Entry::Loop);
            let wait = self.books.policy.arrivals_before_compiling(entry, 0).min(NEVER);
            Point { code: Cell::new(ptr::null()), countdown: Cell::new(wait as i32) }
        };
        self.points.get_or_init(|| (0..=self.size).map(point).collect());
        self.books.charge(SITE_NANOS * self.size as u64);
        self.keep_recording(self.first_recording());
    }

    /// Counts arrivals at a cold function, for an interpreter that keeps that countdown itself. Gives
    /// how many more it may let pass before it reports again, or `None` if the function is warm or it
    /// is time to [warm](Self::warm) it. Any number above the last answer says that the wait is over.
    #[inline]
    pub fn count_cold(&self, arrivals: u32) -> Option<u32> {
        match self.countdown.get().checked_sub(arrivals) {
            _ if self.is_warm() => None,
            Some(left) => {
                self.countdown.set(left);
                Some(left)
            }
            None => self.ask_to_warm(),
        }
    }

    #[cold]
    fn ask_to_warm(&self) -> Option<u32> {
        let wait = match self.books.options.tier {
            Tier::Off => Some(NEVER),
            _ => self.report_cold(),
        };
        self.countdown.set(wait.unwrap_or(0));
        self.wait.set(wait.unwrap_or(0));
        wait
    }

    /// Tells the ledger of the arrivals since the last report. Gives the next wait, unless it accepts.
    fn report_cold(&self) -> Option<u32> {
        let (mut ledger, mut demand) = (self.books.ledger.borrow_mut(), self.cold_demand.get());
        if demand.count == 0 {
            ledger.charge(FUNCTION_NANOS);
        }
        let (arrivals, nanos) = (self.wait.get(), self.arrival_nanos());
        ledger.note_demand(&mut demand, arrivals, nanos);
        self.cold_demand.set(demand);
        // Until a profile confirms the guess, only half of it earns funds.
        let half = u64::from(arrivals) * nanos / 2;
        ledger.correct_time(-(half as i64));
        self.cold_nanos.update(|before| before + half);
        let observations = u64::from(self.first_recording()) * u64::from(L::OBSERVATION_NANOS);
        let bid = self.blind_bid(demand, self.size, SITE_NANOS * self.size as u64 + observations);
        (!ledger.accepts(bid)).then(|| wait_after_refusal(demand))
    }

    fn first_recording(&self) -> u32 {
        self.books.policy.first_recording(self.size)
    }

    /// The pc of an entry.
    pub(crate) fn start(&self, entry: Entry) -> usize {
        if let Entry::Loop(head) = entry { head } else { L::first_pc(&self.source) }
    }

    /// Keeps the instructions that an entry's new unit runs.
    pub(crate) fn note_span(&self, entry: Entry, span: Option<RangeInclusive<usize>>) {
        if let (Entry::Loop(_), Some(span)) = (entry, &span) {
            self.profile.borrow_mut().freeze_around(span);
        }
        self.history(entry).span = span;
    }

    /// Whether some unit runs an instruction.
    pub(crate) fn has_code_at(&self, pc: usize) -> bool {
        let is_inlined =
            self.inlined_by.borrow().upgrade().is_some_and(|it| !it.is_discarded.get());
        let runs = |(&entry, history): (&Entry, &History)| {
            history.span.as_ref().is_some_and(|span| span.contains(&pc)) && self.has_code(entry)
        };
        is_inlined || self.histories.borrow().iter().any(runs)
    }

    fn has_code(&self, entry: Entry) -> bool {
        self.point(entry).is_some_and(|point| !point.code.get().is_null())
    }

    /// A loop of few trips would soon be compiled again, as part of the code around it. So it hands its
    /// demand to that entry once, which then bids at its next arrival. Gives whether it has.
    pub(crate) fn defer(&self, entry: Entry, enclosing: Entry) -> bool {
        let [inner, outer] = [entry, enclosing].map(|it| self.count(self.start(it)));
        let History { demand, quote, .. } = *self.history(entry);
        let (Some(point), mut history) = (self.point(enclosing), self.history(enclosing)) else {
            return false;
        };
        let is_waiting =
            history.wait != NEVER && !history.is_compiling && !self.has_code(enclosing);
        let is_short = inner <= SHORT_LOOP.saturating_mul(outer);
        let defers = entry != enclosing && quote.is_none() && is_waiting && is_short;
        if defers {
            history.wait = history.wait.saturating_sub(point.countdown.replace(0).max(0) as u32);
            if history.demand.count < demand.count {
                history.demand = demand;
            }
        }
        defers
    }

    /// Tells the ledger that an entry's countdown has run out.
    pub(crate) fn report_hot(&self, entry: Entry) {
        let (mut ledger, mut history) = (self.books.ledger.borrow_mut(), self.history(entry));
        let (arrivals, nanos) = (history.wait, self.arrival_nanos());
        if history.demand.count == 0 {
            let (cold, guessed) = (self.cold_demand.get(), self.cold_nanos.take());
            history.demand = cold.share(self.profile.borrow().frequency(self.start(entry)));
            if guessed > 0 {
                ledger.correct_time((cold.count * nanos) as i64 - guessed as i64);
            }
            self.books.usual_nanos.update(|usual| usual.midpoint(nanos));
        }
        ledger.note_demand(&mut history.demand, arrivals, nanos);
    }

    /// What the ledger is asked for an entry's next compilation.
    pub(crate) fn bid(&self, entry: Entry) -> Bid {
        let History { demand, quote, .. } = *self.history(entry);
        quote.map_or_else(|| self.blind_bid(demand, self.seen_size(), 0), |quote| quote.bid(demand))
    }

    /// A bid for code that has not been translated, and so is judged by the function's own `bytecodes`.
    fn blind_bid(&self, demand: Demand, bytecodes: usize, profile_cost: u64) -> Bid {
        let size = bytecodes.min(MOST_GUESSED_BYTECODES) * L::IR_PER_INSTRUCTION;
        let inquiry = profile_cost + estimate::translation_nanos(size);
        let price = inquiry + estimate::nanos_after_translation(size);
        Bid { demand, gain: HOPE * self.arrival_nanos() as f32, price, inquiry: Some(inquiry) }
    }

    /// The interpreter's time for the average instruction of this function.
    pub(crate) fn instruction_nanos(&self) -> f32 {
        L::INSTRUCTION_NANOS.max(1) as f32 + self.profile.borrow().extra_nanos_per_instruction()
    }

    /// The interpreter's time in this function for one arrival.
    pub(crate) fn arrival_nanos(&self) -> u64 {
        match self.profile.borrow().instructions_per_arrival() {
            Some(instructions) => (instructions * self.instruction_nanos()) as u64,
            None => {
                let most = 2 * self.size as u64 * u64::from(L::INSTRUCTION_NANOS);
                let extra = *self.guessed_extra_nanos.get_or_init(|| self.guess_extra_nanos());
                self.books.usual_nanos.get().min(most.max(1)) + u64::from(extra)
            }
        }
    }

    /// A short function probably runs its slowest instruction at each arrival, as a constructor does.
    fn guess_extra_nanos(&self) -> u32 {
        let (blank, is_short) = (L::Site::default(), self.size <= MOST_GUESSED_BYTECODES);
        let pcs = 0..if is_short { self.size } else { 0 };
        pcs.map(|pc| L::extra_nanos(&self.source, pc, &blank)).max().unwrap_or(0)
    }

    /// Once it is warm: the point of [`Entry::Call`], and then one for each pc. They never move.
    #[inline]
    pub fn points(&self) -> Option<&[Point<L::Code>]> {
        self.points.get().map(|points| &points[..])
    }

    /// Discards its code and all code that includes it, as dropping it would.
    pub fn invalidate(&self) {
        self.life.invalidate();
    }

    #[inline]
    pub(crate) fn point(&self, entry: Entry) -> Option<&Point<L::Code>> {
        let points = self.points.get()?;
        Some(match entry {
            Entry::Call => &points[0],
            Entry::Loop(head) => &points[1 + self.checked(head)],
        })
    }

    pub(crate) fn history(&self, entry: Entry) -> RefMut<'_, History> {
        let wait = self.books.policy.arrivals_before_compiling(entry, 0).min(NEVER);
        let blank = || History { wait, ..History::default() };
        RefMut::map(self.histories.borrow_mut(), |all| all.entry(entry).or_insert_with(blank))
    }

    /// Gives an entry its code, or with null takes it away. The code must live until it is taken away.
    pub(crate) fn set_code(&self, entry: Entry, code: *const L::Code) {
        self.point(entry).expect("a function with code is warm").code.set(code);
        if entry == Entry::Call {
            self.update_link();
            // SAFETY: the code lives.
            L::call_code_changed(&self.source, unsafe { code.as_ref() });
        }
    }

    /// Code that does not fit the link leaves its calls to the fallback.
    pub(crate) fn update_link(&self) {
        let (Some(link), Some(point)) = (self.link.get(), self.point(Entry::Call)) else { return };
        // SAFETY: the code of a point lives; see `set_code`.
        let code = unsafe { point.code.get().as_ref() }.and_then(L::linkable);
        if code.is_none_or(|code| link.set(code).is_err()) {
            link.clear();
        }
    }

    /// Has the entry wait for this many arrivals.
    pub(crate) fn wait_at(&self, entry: Entry, arrivals: u32) {
        let arrivals = arrivals.min(NEVER);
        self.history(entry).wait = arrivals;
        self.point(entry).inspect(|point| point.countdown.set(arrivals as i32));
    }

    #[inline]
    fn checked(&self, pc: usize) -> usize {
        assert!(pc < self.size, "the pc {pc} is outside a function of size {}", self.size);
        pc
    }
}

/// The profile. A closure that changes a site must not use the profile of the same function.
///
/// # Panics
/// Those that write panic at a pc outside the function.
impl<L: Language> Function<L> {
    /// Whether the interpreter should [observe](Self::observe) what it runs.
    #[inline]
    pub fn is_recording(&self) -> bool {
        self.recording.get() > 0
    }

    /// Counts a run of an instruction, and lets `change` widen its site. While the function is
    /// recording, call this for every instruction, also for those that have nothing to note.
    pub fn observe(&self, pc: usize, change: impl FnOnce(&mut L::Site)) {
        let (books, mut profile) = (&self.books, self.profile.borrow_mut());
        let clock = books.clock();
        let record = profile.note_run(self.checked(pc), clock);
        record.widen(clock, change);
        profile.extra_nanos += u64::from(L::extra_nanos(&self.source, pc, record));
        drop(profile);
        books.stats.borrow_mut().profiled_bytecodes += 1;
        books.misses.set(0);
        books.charge(L::OBSERVATION_NANOS.into());

        let Some(mut left) = self.recording.get().checked_sub(1) else { return };
        if left.is_multiple_of(INSTALMENT) && books.ledger.borrow().is_overdrawn() {
            self.paused.update(|paused| paused.max(std::mem::take(&mut left)));
        }
        self.recording.set(left);
        if left == 0 {
            L::recording_changed(&self.source, false);
        }
    }

    /// Lets `change` widen a site without counting a run, as for a result that is known only later.
    pub fn widen(&self, pc: usize, change: impl FnOnce(&mut L::Site)) {
        self.update(pc, |record, clock| record.widen(clock, change));
    }

    /// Counts the way that a branch has gone.
    pub fn note_branch(&self, pc: usize, is_taken: bool) {
        self.update(pc, |record, clock| record.note_branch(clock, is_taken));
    }

    /// The profile of an instruction, which is blank if it has never been seen.
    pub fn record(&self, pc: usize) -> Record<L::Site> {
        self.profile.borrow().get(pc).cloned().unwrap_or_default()
    }

    /// The [count](Record::count) of an instruction, without a copy of its site.
    pub fn count(&self, pc: usize) -> u32 {
        self.profile.borrow().get(pc).map_or(0, Record::count)
    }

    /// How many of its instructions have been seen to run: a measure of what inlining it would cost.
    pub fn seen_size(&self) -> usize {
        self.profile.borrow().seen_count()
    }

    /// Adds the tags that slots have on an arrival. Call it before translating an entry, and after an
    /// exit for [`Reason::EntryType`](crate::Reason::EntryType).
    pub fn note_entry_tags(&self, entry: Entry, slots: impl IntoIterator<Item = (usize, Tag)>) {
        let tags = &mut self.history(entry).tags;
        for (slot, tag) in slots {
            tags.resize(tags.len().max(slot + 1), TagSet::EMPTY);
            tags[slot] = tags[slot] | tag;
        }
    }

    /// By slot, the tags that have been noted at an entry. A slot past the end has had none.
    pub fn entry_tags(&self, entry: Entry) -> Vec<TagSet> {
        self.history(entry).tags.clone()
    }

    pub(crate) fn update(&self, pc: usize, change: impl FnOnce(&mut Record<L::Site>, u64)) {
        change(self.profile.borrow_mut().get_or_add(self.checked(pc)), self.books.clock());
    }

    /// Goes on with a recording that the ledger has paused, and gives whether there was one.
    pub(crate) fn resume_recording(&self) -> bool {
        let left = self.paused.take();
        if left > 0 {
            self.keep_recording(left);
        }
        left > 0
    }

    /// Has the interpreter profile at least this many more of its instructions.
    pub(crate) fn keep_recording(&self, instructions: u32) {
        if self.recording.replace(self.recording.get().max(instructions)) == 0 {
            L::recording_changed(&self.source, true);
        }
    }
}
