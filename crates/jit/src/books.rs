//! The state that a JIT shares with its functions and its units: options, ledger and counters.

use std::cell::{Cell, RefCell};

use crate::ledger::{Bid, Demand, Ledger};
use crate::options::{Options, Tier};
use crate::policy::{MISSES_BEFORE_SAMPLING, Policy};
use crate::stats::Stats;

/// The bounds on how many arrivals an entry waits after the ledger has refused it.
const MAX_WAIT: u64 = 4096;
const MIN_WAIT: u64 = 256;
/// Until there are profiles, an arrival is assumed to run this many simple instructions.
const GUESSED_INSTRUCTIONS: u64 = 24;

#[derive(Debug)]
pub(crate) struct Books {
    pub(crate) options: Options,
    pub(crate) policy: Policy,
    pub(crate) ledger: RefCell<Ledger>,
    pub(crate) stats: RefCell<Stats>,
    /// The interpreter's time for an arrival at the functions that were profiled lately.
    pub(crate) usual_nanos: Cell<u64>,
    /// How many arrivals have been reported since one last found code or an instruction was profiled.
    pub(crate) misses: Cell<u32>,
    /// How many arrivals the next report stands for. It is above 1 while the host samples them.
    pub(crate) period: Cell<u32>,
    /// How many [`Running`](crate::Running) exist.
    pub(crate) runs: Cell<usize>,
    /// The bytecodes left before the next forced exit. Machine code counts it down.
    pub(crate) fuse: Cell<i64>,
}

impl Books {
    pub(crate) fn new(options: Options, instruction_nanos: u32) -> Self {
        // `Tier::Interp` is for tests and saves no time, so the ledger would refuse every unit.
        let is_binding = options.hot.is_none() && options.tier == Tier::Native;
        let books = Self {
            policy: Policy::new(options.hot),
            ledger: RefCell::new(Ledger::new(is_binding)),
            stats: RefCell::default(),
            usual_nanos: Cell::new(GUESSED_INSTRUCTIONS * u64::from(instruction_nanos.max(1))),
            misses: Cell::new(MISSES_BEFORE_SAMPLING),
            period: Cell::new(1),
            runs: Cell::new(0),
            fuse: Cell::new(0),
            options,
        };
        books.reset_fuse();
        books
    }

    pub(crate) fn reset_fuse(&self) {
        let period = self.options.fail_guard_every.and_then(|period| period.get().try_into().ok());
        self.fuse.set(period.unwrap_or(i64::MAX));
    }

    /// How many compilations have started. This orders the changes to profiles against the units.
    pub(crate) fn clock(&self) -> u64 {
        let stats = self.stats.borrow();
        stats.compilations + stats.postponed_compilations
    }

    pub(crate) fn accepts(&self, bid: Bid) -> bool {
        self.ledger.borrow_mut().accepts(bid)
    }

    pub(crate) fn charge(&self, cost: u64) {
        self.ledger.borrow_mut().charge(cost);
    }
}

/// The arrivals that code waits before it asks again, when the ledger has refused it.
pub(crate) fn wait_after_refusal(demand: Demand) -> u32 {
    (demand.count / 4).clamp(MIN_WAIT, MAX_WAIT) as u32
}
