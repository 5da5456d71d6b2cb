//! What a JIT, its functions and its units all write to.

use std::cell::{Cell, RefCell};

use crate::ledger::Ledger;
use crate::options::{Options, Tier};
use crate::policy::Policy;
use crate::stats::Stats;

/// The most arrivals between two questions to the ledger, whose price may fall meanwhile.
const LONGEST_WAIT: u64 = 4096;
const SHORTEST_WAIT: u64 = 256;

#[derive(Debug)]
pub(crate) struct Books {
    pub(crate) options: Options,
    pub(crate) policy: Policy,
    pub(crate) ledger: RefCell<Ledger>,
    pub(crate) stats: RefCell<Stats>,
    /// How many units the host holds in order to run them.
    pub(crate) runs: Cell<usize>,
    /// The bytecodes left before the next forced exit. Machine code counts it down.
    pub(crate) fuse: Cell<i64>,
}

impl Books {
    pub(crate) fn new(options: Options, instruction_nanos: u32) -> Self {
        // Interpreted IR saves nothing, and is there for tests.
        let is_binding = options.hot.is_none() && options.tier == Tier::Native;
        let books = Self {
            policy: Policy::new(options.hot),
            ledger: RefCell::new(Ledger::new(is_binding, instruction_nanos)),
            stats: RefCell::default(),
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

    /// How many compilations have started. Profiles and units are dated by it.
    pub(crate) fn clock(&self) -> u64 {
        self.stats.borrow().compilations
    }

    /// How long code that has had these arrivals must wait before it asks again, unless it is worth
    /// the ledger's price times `patience`.
    pub(crate) fn wait(&self, arrivals: u64, patience: u32) -> Option<u32> {
        let price = self.ledger.borrow_mut().price() * u64::from(patience);
        (arrivals < price).then(|| (price - arrivals).clamp(SHORTEST_WAIT, LONGEST_WAIT) as u32)
    }
}
