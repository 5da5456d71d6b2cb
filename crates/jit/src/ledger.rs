//! What profiling and compiling have cost, against what compiled code has saved.
//!
//! Each compilation is a bet that code which has been hot will stay so. The *debt* is what past bets
//! have cost and not won back. Code is profiled or compiled only once the interpreter has spent on it
//! a share of the *stake*: the debt, plus the cost of an average unit. So a program whose units repay
//! themselves gets more of them at once, while in one whose units do not, the price of the next rises
//! until none meets it. Code that stays hot meets any price in the end.
//!
//! All times are nanoseconds that are estimated from counts, so a run decides the same every time.

use std::cell::Cell;
use std::rc::Rc;

/// Code must have been interpreted for the stake divided by this.
const STAKE_DIVISOR: u64 = 4;
/// The interpreter's instructions in an arrival. One figure serves all code, since a larger body
/// also costs more to compile.
const INSTRUCTIONS_PER_ARRIVAL: u64 = 12;
/// The debt shrinks by the interpreter's time divided by this, so a long run gets new chances.
const FORGIVENESS_DIVISOR: u64 = 200;
/// What may be lost before there is a debt, at the start.
const ALLOWANCE: i64 = 1_000_000;
/// The most that earlier savings may pay for later losses.
const SURPLUS_LIMIT: i64 = 20_000_000;
/// A unit that has run within this time is expected to save [`LEVERAGE`] times what it has so far.
const IN_USE: u64 = 20_000_000;
const LEVERAGE: u64 = 8;

/// The cost of profiling an instruction, and of making room for its profile.
pub(crate) const OBSERVATION_NANOS: u64 = 50;

/// The cost of a compilation, from the size of its IR before and after the passes.
pub(crate) fn compilation_nanos(before: usize, after: usize) -> u64 {
    200_000 + 2_000 * before as u64 + 10_000 * after as u64
}

/// The cost and the savings of one unit.
#[derive(Debug, Default)]
pub(crate) struct Account {
    /// The time that the unit has saved. Its machine code adds to this.
    pub(crate) meter: Cell<u64>,
    /// How much of the meter the ledger has counted.
    settled: Cell<u64>,
    cost: Cell<u64>,
    used_at: Cell<u64>,
}

#[derive(Debug)]
pub(crate) struct Ledger {
    /// False if the user has said when to compile.
    is_binding: bool,
    arrival_nanos: u64,
    /// How long the program would have run in the interpreter, plus all costs.
    now: u64,
    /// Costs less savings, with a floor.
    loss: i64,
    /// What the units in use are expected to win back, as of the last review.
    expected: u64,
    reviewed_at: u64,
    accounts: Vec<Rc<Account>>,
    mean_unit_cost: u64,
    pub(crate) total_cost: u64,
    settled_saving: u64,
}

impl Ledger {
    pub(crate) fn new(is_binding: bool, instruction_nanos: u32) -> Self {
        Self {
            is_binding,
            arrival_nanos: INSTRUCTIONS_PER_ARRIVAL * u64::from(instruction_nanos.max(1)),
            now: 0,
            loss: -ALLOWANCE,
            expected: 0,
            reviewed_at: 0,
            accounts: Vec::new(),
            mean_unit_cost: 0,
            total_cost: 0,
            settled_saving: 0,
        }
    }

    pub(crate) fn is_binding(&self) -> bool {
        self.is_binding
    }

    pub(crate) fn note_arrivals(&mut self, arrivals: u32) {
        let time = u64::from(arrivals) * self.arrival_nanos;
        self.now += time;
        self.reduce_loss(time / FORGIVENESS_DIVISOR);
    }

    pub(crate) fn charge(&mut self, cost: u64) {
        self.now += cost;
        self.total_cost += cost;
        self.loss += cost as i64;
    }

    /// Charges for a compilation, and follows its account from now on.
    pub(crate) fn charge_unit(&mut self, account: &Rc<Account>, cost: u64) {
        self.charge(cost);
        self.mean_unit_cost = (3 * self.mean_unit_cost + cost) / 4;
        if self.is_binding {
            account.cost.set(cost);
            self.accounts.push(Rc::clone(account));
        }
    }

    /// The arrivals that the interpreter would have needed for the time that a unit has saved.
    pub(crate) fn arrivals_saved(&self, account: &Account) -> u64 {
        account.meter.get() / self.arrival_nanos
    }

    /// The arrivals that code must have had to be worth profiling or compiling now.
    pub(crate) fn price(&mut self) -> u64 {
        if !self.is_binding {
            return 0;
        }
        // A review visits every account, so the time between two grows with their number.
        if self.now - self.reviewed_at >= 500 * self.accounts.len() as u64 {
            self.review();
        }
        let debt = u64::try_from(self.loss).unwrap_or(0).saturating_sub(self.expected);
        (debt + self.mean_unit_cost) / STAKE_DIVISOR / self.arrival_nanos
    }

    /// Reads every meter, and closes the accounts of units that have been freed.
    fn review(&mut self) {
        let saving = self.unsettled_saving();
        self.settled_saving += saving;
        self.now += saving;
        self.reduce_loss(saving);

        self.accounts.retain(|account| Rc::strong_count(account) > 1);
        (self.expected, self.reviewed_at) = (0, self.now);
        for account in &self.accounts {
            let saved = account.meter.get();
            if account.settled.replace(saved) != saved {
                account.used_at.set(self.now);
            }
            if self.now - account.used_at.get() < IN_USE {
                let unpaid = account.cost.get().saturating_sub(saved);
                self.expected += unpaid.min(saved.saturating_mul(LEVERAGE));
            }
        }
    }

    pub(crate) fn total_saving(&self) -> u64 {
        self.settled_saving + self.unsettled_saving()
    }

    fn unsettled_saving(&self) -> u64 {
        self.accounts.iter().map(|account| account.meter.get() - account.settled.get()).sum()
    }

    fn reduce_loss(&mut self, time: u64) {
        self.loss = self.loss.saturating_sub_unsigned(time).max(-SURPLUS_LIMIT);
    }
}
