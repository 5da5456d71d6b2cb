//! What profiling and compiling have cost, against what compiled code has saved.
//!
//! Each compilation is a bet that code which has been hot will stay so. Bets are paid from *funds*:
//!
//! - a small share of the length of the run, as far as that has passed or is [forecast](crate::forecast);
//! - half of what compiled code has saved, by its meters;
//! - less all costs so far.
//!
//! So if every bet is lost, the run is longer by that small share. A unit may cost more than the funds
//! only where the forecast *promises* that its own entry will repay it.
//!
//! All times are nanoseconds that are estimated from counts, so a run decides the same every time.

use std::cell::Cell;
use std::rc::Rc;

use crate::estimate::START_NANOS;
use crate::forecast::{CountedLoop, Forecast};

/// The length of the run, divided by this, may be lost.
const RISK_DIVISOR: u64 = 40;
/// A promise must be this many times the price, since both are estimates.
const PROMISE_MARGIN: f32 = 2.0;
/// The same for a mere inquiry, which costs much less.
const INQUIRY_MARGIN: f32 = 1.5;
/// The funds may be overdrawn by a promise divided by this, and still more be spent on it.
const OVERDRAFT_DIVISOR: f32 = 2.0;
/// The same for a promise that rests on guesses, and for the step that tests those.
const INQUIRY_DIVISOR: f32 = 24.0;
/// Before its translation, a unit is hoped to save this many times what its function's own
/// instructions take, since it may inline calls and remove allocations.
const HOPE: f32 = 8.0;
/// With no promise, an entry is expected to have between these multiples of its arrivals so far still
/// to come: the more, the more of the run lies ahead.
const LEVERAGE: (f32, f32) = (2.0, 16.0);
/// A unit in use is expected to go on saving at its present rate, up to this many times as much again.
const MOST_PROJECTION: f32 = 16.0;
/// A unit is in use until it has been idle for as long as it had been running, or at least for this.
const SHORTEST_IDLENESS: u64 = 500_000;
/// Funds of this many times a unit's cost can do without the savings of its smallest loops.
const AMPLE_FUNDS: i64 = 4;
/// A debt below this is too small to matter in any run.
const SMALL_CHANGE: i64 = 20_000;

/// The cost and the savings of one unit.
#[derive(Debug, Default)]
pub(crate) struct Account {
    /// The time that the unit has saved. Its machine code adds to this.
    pub(crate) meter: Cell<u64>,
    /// How much of the meter the ledger has counted.
    settled: Cell<u64>,
    pub(crate) cost: Cell<u64>,
    made_at: Cell<u64>,
    used_at: Cell<u64>,
}

/// How often some code has been wanted: the arrivals at an entry, or the failures of a unit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Demand {
    pub(crate) count: u64,
    /// The time of the first report, and the count then.
    first: Option<(u64, u64)>,
}

/// A step toward a unit, which the ledger is asked to pay for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bid {
    pub(crate) demand: Demand,
    /// What the unit will save for each count of the demand.
    pub(crate) saving: f32,
    /// What is left to pay for the unit.
    pub(crate) price: u64,
    /// While the saving and the price are mere guesses: the cost of the step that will tell more.
    pub(crate) inquiry: Option<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    /// False if the user has said when to compile.
    is_binding: bool,
    /// How long the program would have run in the interpreter.
    now: u64,
    /// What profiles have since shown to be too much in that, or too little.
    correction: i64,
    forecast: Forecast,
    /// A length that the run is taken to reach, though its meters may not show it.
    granted_length: u64,
    /// The part of their costs that units in use are expected to repay, as of the last review.
    projected: u64,
    reviewed_at: u64,
    accounts: Vec<Rc<Account>>,
    has_compiled: bool,
    pub(crate) total_cost: u64,
    settled_saving: u64,
}

impl Ledger {
    pub(crate) fn new(is_binding: bool) -> Self {
        Self { is_binding, ..Self::default() }
    }

    pub(crate) fn is_binding(&self) -> bool {
        self.is_binding
    }

    pub(crate) fn now(&self) -> u64 {
        self.now
    }

    pub(crate) fn pass_time(&mut self, nanos: u64) {
        self.now += nanos;
    }

    pub(crate) fn correct_time(&mut self, nanos: i64) {
        self.correction += nanos;
    }

    /// Adds to a demand, for each count of which the interpreter has run for `nanos`.
    pub(crate) fn note_demand(&mut self, demand: &mut Demand, count: u32, nanos: u64) {
        self.pass_time(u64::from(count) * nanos);
        demand.count += u64::from(count);
        demand.first.get_or_insert((self.now, demand.count));
    }

    pub(crate) fn wants_loops(&self) -> bool {
        self.is_binding && self.forecast.wants_list(self.now)
    }

    pub(crate) fn note_loops(&mut self, loops: &[CountedLoop]) {
        self.review();
        self.forecast.note_list(loops, self.now);
    }

    pub(crate) fn charge(&mut self, cost: u64) {
        self.total_cost += cost;
    }

    /// Charges for a step of a unit's compilation.
    pub(crate) fn charge_unit(&mut self, account: &Account, mut cost: u64) {
        cost += self.start_cost();
        self.has_compiled = true;
        account.cost.update(|before| before + cost);
        self.charge(cost);
    }

    /// Follows the meter of a unit from now on. Gives whether its smallest loops must be metered too.
    pub(crate) fn open(&mut self, account: &Rc<Account>) -> bool {
        account.made_at.set(self.now);
        account.used_at.set(self.now);
        self.accounts.push(Rc::clone(account));
        let is_ample = self.funds() >= AMPLE_FUNDS * account.cost.get() as i64;
        if is_ample {
            self.granted_length = self.length();
        }
        !is_ample
    }

    /// Whether a step is worth its cost, and can be paid for.
    pub(crate) fn accepts(&mut self, bid: Bid) -> bool {
        if !self.is_binding {
            return true;
        }
        // A review visits every account, so the time between two grows with their number.
        if self.now - self.reviewed_at >= 500 * self.accounts.len() as u64 {
            self.review();
        }
        let (price, funds) = ((bid.price + self.start_cost()) as f32, self.funds() as f32);
        let (promised_count, promised_time) = self.promise(bid.demand);
        let (saving, promise) = match bid.inquiry {
            Some(_) => (HOPE * bid.saving, promised_time.min(HOPE * bid.saving * promised_count)),
            None => (bid.saving, bid.saving * promised_count),
        };
        let (margin, overdraft) = match bid.inquiry {
            Some(cost) => (INQUIRY_MARGIN, promise / INQUIRY_DIVISOR - cost as f32),
            None => (PROMISE_MARGIN, promise / OVERDRAFT_DIVISOR),
        };
        if promise >= margin * price && funds + overdraft >= 0.0 {
            return true;
        }
        let ahead = self.forecast.time_left(self.now) as f32 / self.now.max(1) as f32;
        let expected = bid.demand.count as f32 * ahead.clamp(LEVERAGE.0, LEVERAGE.1);
        // An inquiry may start early, since a profile confirms the time that has so far earned only half.
        let needed = if bid.inquiry.is_some() { price / 2.0 } else { price };
        funds >= needed && saving * expected.max(promised_count) >= price
    }

    /// Whether costs have outrun the funds by more than any promise would excuse.
    pub(crate) fn is_overdrawn(&self) -> bool {
        let excused = self.forecast.time_left(self.now) as f32 / INQUIRY_DIVISOR;
        self.is_binding && self.funds() as f32 + excused < 0.0
    }

    /// Whether the run has lost all that it may, and gained nothing to make up for it.
    pub(crate) fn is_short(&self) -> bool {
        self.is_binding && self.funds() < -SMALL_CHANGE && self.settled_saving < self.total_cost
    }

    pub(crate) fn total_saving(&self) -> u64 {
        self.settled_saving + self.unsettled_saving()
    }

    fn start_cost(&self) -> u64 {
        if self.has_compiled { 0 } else { START_NANOS }
    }

    /// The counts that the forecast promises a demand, and the time in which they will come.
    fn promise(&self, demand: Demand) -> (f32, f32) {
        let Some((since, early)) = demand.first else { return (0.0, 0.0) };
        let time_left = self.forecast.time_left_for(since, self.now) as f32;
        let rate = (demand.count - early) as f32 / (self.now - since).max(1) as f32;
        (rate * time_left, time_left)
    }

    fn length(&self) -> u64 {
        let known = self.now.saturating_add_signed(self.correction);
        known.saturating_add(self.forecast.time_left(self.now)).max(self.granted_length)
    }

    fn funds(&self) -> i64 {
        let income = self.length() / RISK_DIVISOR + self.settled_saving / 2 + self.projected;
        income as i64 - self.total_cost as i64
    }

    /// Reads every meter, and closes the accounts of units that have been freed.
    fn review(&mut self) {
        let saving = self.unsettled_saving();
        self.settled_saving += saving;
        self.now += saving;

        self.accounts.retain(|account| Rc::strong_count(account) > 1);
        (self.projected, self.reviewed_at) = (0, self.now);
        let time_left = self.forecast.time_left(self.now) as f32;
        for account in &self.accounts {
            let saved = account.meter.get();
            if account.settled.replace(saved) != saved {
                account.used_at.set(self.now);
            }
            let career = account.used_at.get() - account.made_at.get();
            if self.now - account.used_at.get() < career.max(SHORTEST_IDLENESS) {
                let age = (self.now - account.made_at.get()).max(1) as f32;
                let to_come = saved as f32 * (time_left / age).min(MOST_PROJECTION);
                let unpaid = account.cost.get().saturating_sub(saved / 2);
                self.projected += unpaid.min(to_come as u64 / 2);
            }
        }
    }

    fn unsettled_saving(&self) -> u64 {
        self.accounts.iter().map(|account| account.meter.get() - account.settled.get()).sum()
    }
}
