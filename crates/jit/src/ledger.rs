//! What profiling and compiling have cost, against what compiled code has saved.
//!
//! Each compilation is a bet that code which has been hot will stay so. Code is profiled or compiled
//! only once the interpreter has spent a *price* on it, which is the sum of three parts:
//!
//! - a large share of what has been *lost*: the costs that no unit in use stands for, less all gains;
//! - a small share of what is *at risk*: the costs that units in use show no sign of repaying yet;
//! - a tiny share of all costs, so that a program that is warm all over gets only its hottest code compiled.
//!
//! So where units repay themselves the price stays low, and where they do not it rises until no code
//! meets it. Code that stays hot meets any price in the end.
//!
//! All times are nanoseconds that are estimated from counts, so a run decides the same every time.

use std::cell::Cell;
use std::rc::Rc;

const LOSS_DIVISOR: u64 = 8;
const RISK_DIVISOR: u64 = 64;
const COST_DIVISOR: u64 = 400;
/// Costs beyond this no longer raise the price, unless they are lost or at risk.
const COUNTED_COST_LIMIT: u64 = 750_000_000;
/// The interpreter's instructions in an arrival. One figure serves all code, since a larger body
/// also costs more to compile.
const INSTRUCTIONS_PER_ARRIVAL: u64 = 12;
/// The loss shrinks by the interpreter's time divided by this, so a long run gets new chances.
const FORGIVENESS_DIVISOR: u64 = 400;
/// What may be lost at the start without raising the price.
const ALLOWANCE: i64 = 1_000_000;
/// Savings beyond the loss pay for later bets: only one part in this many, and only up to a limit.
const SURPLUS_DIVISOR: u64 = 4;
const SURPLUS_LIMIT: i64 = 20_000_000;
/// A unit that is in use is expected to save this many times what it has so far.
const LEVERAGE: u64 = 16;
/// A unit is in use until it has been idle for as long as it had been running, or at least for this.
const SHORTEST_IDLENESS: u64 = 2_000_000;

/// The cost of profiling an instruction, and of making room for its profile.
pub(crate) const OBSERVATION_NANOS: u64 = 50;

pub(crate) const EXIT_COMPILATION_NANOS: u64 = 300_000;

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
    made_at: Cell<u64>,
    used_at: Cell<u64>,
}

#[derive(Debug)]
pub(crate) struct Ledger {
    /// False if the user has said when to compile.
    is_binding: bool,
    arrival_nanos: u64,
    /// How long the program would have run in the interpreter.
    now: u64,
    /// Costs less savings, with a floor.
    loss: i64,
    /// What the units in use have yet to win back, as of the last review.
    unpaid: u64,
    /// The part of that which they are not expected to.
    at_risk: u64,
    reviewed_at: u64,
    accounts: Vec<Rc<Account>>,
    /// The cost of profiling since the last compilation. The next unit answers for it.
    unassigned: u64,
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
            unpaid: 0,
            at_risk: 0,
            reviewed_at: 0,
            accounts: Vec::new(),
            unassigned: 0,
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
        self.total_cost += cost;
        self.loss += cost as i64;
        self.unassigned += cost;
    }

    /// Charges for a compilation, and follows its account from now on.
    pub(crate) fn charge_unit(&mut self, account: &Rc<Account>, cost: u64) {
        self.charge(cost);
        let cost = std::mem::take(&mut self.unassigned);
        if self.is_binding {
            account.cost.set(cost);
            account.made_at.set(self.now);
            account.used_at.set(self.now);
            self.unpaid += cost;
            self.at_risk += cost;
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
        let lost = u64::try_from(self.loss).unwrap_or(0).saturating_sub(self.unpaid);
        let cost = self.total_cost.min(COUNTED_COST_LIMIT);
        (lost / LOSS_DIVISOR + self.at_risk / RISK_DIVISOR + cost / COST_DIVISOR)
            / self.arrival_nanos
    }

    /// Reads every meter, and closes the accounts of units that have been freed.
    fn review(&mut self) {
        let saving = self.unsettled_saving();
        self.settled_saving += saving;
        self.now += saving;
        self.reduce_loss(saving);

        self.accounts.retain(|account| Rc::strong_count(account) > 1);
        (self.unpaid, self.at_risk, self.reviewed_at) = (0, 0, self.now);
        for account in &self.accounts {
            let saved = account.meter.get();
            if account.settled.replace(saved) != saved {
                account.used_at.set(self.now);
            }
            let career = account.used_at.get() - account.made_at.get();
            if self.now - account.used_at.get() < career.max(SHORTEST_IDLENESS) {
                let unpaid = account.cost.get().saturating_sub(saved);
                self.unpaid += unpaid;
                self.at_risk += unpaid.saturating_sub(saved.saturating_mul(LEVERAGE));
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
        let repaid = time.min(u64::try_from(self.loss).unwrap_or(0));
        let reduction = repaid + (time - repaid) / SURPLUS_DIVISOR;
        self.loss = self.loss.saturating_sub_unsigned(reduction).max(-SURPLUS_LIMIT);
    }
}
