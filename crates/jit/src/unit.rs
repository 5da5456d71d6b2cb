//! A unit: the code of one entry, and what the kit knows of how it was made.

use std::cell::{Cell, OnceCell};
use std::fmt;
use std::ops::{Deref, RangeInclusive};
use std::rc::{Rc, Weak};

use crate::books::Books;
use crate::function::Function;
use crate::language::{Entry, Language, Reason};
use crate::ledger::{Account, Demand};
use crate::policy::{ARRIVALS_PASSED_OVER, RUNS_ON_TRIAL};
use crate::watch::Validity;

/// A way out of a unit, as it was given to [`Compilation::add_exit`](crate::Compilation::add_exit).
pub(crate) struct Exit<L: Language> {
    pub(crate) reason: Reason,
    pub(crate) function: Weak<Function<L>>,
    pub(crate) pc: usize,
    /// How often it has been taken.
    pub(crate) count: Cell<u32>,
}

impl<L: Language> Exit<L> {
    /// The function that it blames, unless that has been dropped.
    pub(crate) fn function(&self) -> Option<Rc<Function<L>>> {
        self.function.upgrade()
    }
}

/// All of a unit but its code. It exists from the start of the compilation, and keeps no function alive.
pub(crate) struct Provenance<L: Language> {
    pub(crate) books: Rc<Books>,
    pub(crate) function: Weak<Function<L>>,
    pub(crate) entry: Entry,
    /// The entry that gets hotter each time that this unit's loop ends.
    pub(crate) enclosing: Entry,
    /// How many compilations had started, this one included.
    pub(crate) number: u64,
    /// How many of them were of this entry.
    pub(crate) compilations: u32,
    /// Its instructions after the passes.
    pub(crate) size: usize,
    /// The price of the other units that the host will order for its sake.
    pub(crate) recompilations_price: u64,
    /// Whether it has a meter in every loop.
    pub(crate) is_metered: bool,
    pub(crate) exits: Vec<Exit<L>>,
    pub(crate) validity: Rc<Validity>,
    pub(crate) account: Rc<Account>,
    pub(crate) handle: Handle<L>,
}

impl<L: Language> Provenance<L> {
    /// The instructions of its own function that the unit runs, as far as its exits tell.
    pub(crate) fn span(&self) -> Option<RangeInclusive<usize>> {
        let own = self.exits.iter().filter(|exit| exit.function.ptr_eq(&self.function));
        let pcs = own.map(|exit| exit.pc);
        Some(pcs.clone().min()?..=pcs.max()?)
    }
}

/// The code of one entry.
#[repr(C)]
pub struct Unit<L: Language> {
    /// The first field, so that the code's address is also the unit's.
    code: L::Code,
    pub(crate) provenance: Provenance<L>,
    pub(crate) is_discarded: Cell<bool>,
    /// Whether a link may have led to it. That is known once it has been discarded.
    pub(crate) was_linked: Cell<bool>,
    /// The failures of its speculations.
    pub(crate) failures: Cell<Demand>,
    /// Its runs in the current trial. While it is passed over, this is minus the arrivals left until the next.
    runs: Cell<i32>,
    /// Its meter at the end of the last trial.
    judged_saving: Cell<u64>,
}

impl<L: Language> Unit<L> {
    pub(crate) fn new(code: L::Code, provenance: Provenance<L>) -> Self {
        let (is_discarded, was_linked, failures, runs, judged_saving) = Default::default();
        Self { code, provenance, is_discarded, was_linked, failures, runs, judged_saving }
    }

    /// Counts arrivals, and gives whether to run the unit. If the runs of a trial save less than entering it
    /// costs, it is passed over for a while.
    #[inline]
    pub(crate) fn is_worth_entering(&self, arrivals: u32) -> bool {
        self.runs.update(|runs| if runs < 0 { (runs + arrivals as i32).min(1) } else { runs + 1 });
        if self.runs.get() > RUNS_ON_TRIAL {
            let meter = self.provenance.account.meter.get();
            let saving = meter - self.judged_saving.replace(meter);
            let pays = saving >= RUNS_ON_TRIAL as u64 * u64::from(L::ENTRY_NANOS);
            self.runs.set(if pays || !self.provenance.is_metered {
                1
            } else {
                -ARRIVALS_PASSED_OVER
            });
        }
        self.runs.get() > 0
    }

    /// The unit whose code a [`Point`](crate::Point) has given.
    ///
    /// # Safety
    /// The pointer was read from a point, and [`Language::is_running`] has been true of that code
    /// since, and stays so for as long as the result lives.
    pub unsafe fn from_code<'a>(code: *const L::Code) -> &'a Self {
        // SAFETY: a point holds the address of a unit, which is not freed while it is running.
        unsafe { &*code.cast() }
    }

    /// What the host's [`lower`](crate::Compile::lower) made.
    #[inline]
    pub fn code(&self) -> &L::Code {
        &self.code
    }

    /// The function that it was made for, unless that has been dropped.
    pub fn function(&self) -> Option<Rc<Function<L>>> {
        self.provenance.function.upgrade()
    }

    /// Where it starts.
    pub fn entry(&self) -> Entry {
        self.provenance.entry
    }

    /// The exit with this token.
    ///
    /// # Panics
    /// If the unit's compilation gave no such token.
    #[inline]
    pub(crate) fn exit(&self, token: u64) -> &Exit<L> {
        let exit = self.provenance.exits.get(token as usize);
        exit.unwrap_or_else(|| panic!("{token} is no token that `add_exit` gave for this unit"))
    }
}

impl<L: Language> Drop for Unit<L> {
    fn drop(&mut self) {
        self.provenance.books.stats.borrow_mut().freed_units += 1;
    }
}

impl<L: Language> fmt::Debug for Unit<L> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Provenance { number, entry, .. } = self.provenance;
        write!(formatter, "unit {number} at {entry:?}")
    }
}

/// A unit that the host may run. While this lives, neither its code nor any that it calls through a
/// link is freed, even if it is discarded. Drop it when the run ends.
pub struct Running<L: Language>(Rc<Unit<L>>);

impl<L: Language> Running<L> {
    #[inline]
    pub(crate) fn new(unit: &Rc<Unit<L>>) -> Self {
        unit.provenance.books.runs.update(|runs| runs + 1);
        Self(Rc::clone(unit))
    }
}

impl<L: Language> Deref for Running<L> {
    type Target = Unit<L>;

    #[inline]
    fn deref(&self) -> &Unit<L> {
        &self.0
    }
}

impl<L: Language> Drop for Running<L> {
    #[inline]
    fn drop(&mut self) {
        self.0.provenance.books.runs.update(|runs| runs - 1);
    }
}

impl<L: Language> fmt::Debug for Running<L> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Finds a unit from its own code. Code that a link has called needs this to report its exits.
pub struct Handle<L: Language>(pub(crate) Rc<OnceCell<Weak<Unit<L>>>>);

impl<L: Language> Handle<L> {
    /// The unit, from when it is installed until it is freed.
    pub fn unit(&self) -> Option<Running<L>> {
        self.0.get()?.upgrade().as_ref().map(Running::new)
    }
}

impl<L: Language> Clone for Handle<L> {
    fn clone(&self) -> Self {
        Self(Rc::clone(&self.0))
    }
}

impl<L: Language> fmt::Debug for Handle<L> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Handle").field(&self.unit()).finish()
    }
}
