//! What the kit keeps for a function: its counters, its profile and its entries.
//!
//! A function starts *cold*, with one countdown and no tables. It is then *warm*: it records a
//! profile for a while, and each entry counts down to its own compilation.

mod demand;
mod recording;

use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::ops::{Deref, RangeInclusive};
use std::rc::{Rc, Weak};
use std::{fmt, ptr};

use rustc_hash::FxHashMap;
use unheap::ir::TagSet;
use unheap_cranelift::Link;

use crate::books::Books;
use crate::estimate::{Quote, SITE_NANOS};
use crate::language::{Entry, Language};
use crate::ledger::Demand;
use crate::options::Tier;
use crate::policy::NEVER;
use crate::profile::Profile;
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

/// What the kit remembers of an entry from one compilation to the next.
#[derive(Debug, Default)]
pub(crate) struct History {
    pub(crate) compilations: u32,
    /// Its arrivals, including an estimate of those that its earlier units served.
    pub(crate) demand: Demand,
    pub(crate) quote: Option<Quote>,
    /// What its countdown was last set to.
    pub(crate) wait: u32,
    pub(crate) is_compiling: bool,
    /// The function's instructions that its latest unit runs.
    span: Option<RangeInclusive<usize>>,
    /// The tags that each slot has had on arrival.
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
    /// The part of the guessed time for those that has earned funds. Its profile will correct that.
    cold_nanos: Cell<u64>,
    /// What its slowest instruction adds to the guess for an arrival, until it has a profile.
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

/// Its entries and their code.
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
            let wait = self.books.policy.arrivals_before_compiling(entry, 0);
            Point { code: Cell::new(ptr::null()), countdown: Cell::new(wait as i32) }
        };
        self.points.get_or_init(|| (0..=self.size).map(point).collect());
        self.books.charge(SITE_NANOS * self.size as u64);
        self.keep_recording(self.first_recording());
    }

    /// The pc of an entry.
    pub(crate) fn start(&self, entry: Entry) -> usize {
        if let Entry::Loop(head) = entry { head } else { L::first_pc(&self.source) }
    }

    /// Notes the range of instructions that an entry's new unit covers.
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
        let wait = self.books.policy.arrivals_before_compiling(entry, 0);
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

    /// Points the link at the code for calls. Without code of the link's signature, calls go to its fallback.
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
