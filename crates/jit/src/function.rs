//! What the kit keeps for a function: its counters, its profile and its entries.
//!
//! A function starts *cold*, with one countdown and no tables. It is then *warm*: it records a
//! profile for a while, and each entry counts down to its own compilation.

use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::ops::Deref;
use std::rc::Rc;
use std::{fmt, ptr};

use rustc_hash::FxHashMap;
use unheap::ir::{Tag, TagSet};
use unheap_cranelift::Link;

use crate::books::Books;
use crate::language::{Entry, Language};
use crate::ledger::OBSERVATION_NANOS;
use crate::options::Tier;
use crate::policy::{FIRST_RECORDING, NEVER};
use crate::profile::{Profile, Record};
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

/// What has happened at an entry.
#[derive(Debug)]
pub(crate) struct History {
    pub(crate) compilations: u32,
    /// The arrivals that it has had, with those that its earlier code saved.
    pub(crate) arrivals: u64,
    /// What its countdown was last set to.
    pub(crate) wait: u32,
    pub(crate) is_compiling: bool,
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
    /// The arrivals that it had while it was cold. They count for whichever entry is compiled first.
    pub(crate) cold_arrivals: Cell<u64>,
    /// The instructions left to profile.
    recording: Cell<u32>,
    points: OnceCell<Box<[Point<L::Code>]>>,
    /// Made when the first unit wants to call it.
    pub(crate) link: OnceCell<Link>,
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
            cold_arrivals: Cell::new(0),
            recording: Cell::new(0),
            points: OnceCell::new(),
            link: OnceCell::new(),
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
        self.books.ledger.borrow_mut().charge(OBSERVATION_NANOS * self.size as u64);
        self.keep_recording(FIRST_RECORDING);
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
        let wait = if self.books.options.tier == Tier::Off {
            Some(NEVER)
        } else {
            self.books.ledger.borrow_mut().note_arrivals(self.wait.get());
            self.cold_arrivals.update(|arrivals| arrivals + u64::from(self.wait.get()));
            self.books.wait(self.cold_arrivals.get(), 1)
        };
        self.countdown.set(wait.unwrap_or(0));
        self.wait.set(wait.unwrap_or(0));
        wait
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
        let blank =
            || History { compilations: 0, arrivals: 0, wait, is_compiling: false, tags: vec![] };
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
        self.update(pc, |record, clock| {
            record.note_run(clock);
            record.widen(clock, change);
        });
        self.books.stats.borrow_mut().profiled_bytecodes += 1;
        self.books.ledger.borrow_mut().charge(OBSERVATION_NANOS);
        if self.recording.replace(self.recording.get().saturating_sub(1)) == 1 {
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

    /// Has the interpreter profile at least this many more of its instructions.
    pub(crate) fn keep_recording(&self, instructions: u32) {
        if self.recording.replace(self.recording.get().max(instructions)) == 0 {
            L::recording_changed(&self.source, true);
        }
    }
}
