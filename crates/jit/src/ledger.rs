//! What profiling and compiling have cost, against what compiled code has saved.
//!
//! A compilation pays only if its code stays hot. So each step toward a unit is a [`Bid`], which the ledger
//! accepts if the unit is expected to save more than it costs, and if the *funds* cover it. The funds are:
//!
//! - a small share of the length of the run, as far as that has passed or is [forecast](crate::forecast);
//! - half of what compiled code has saved, by its meters;
//! - less all costs so far.
//!
//! So if no unit ever pays, the run is longer by that small share. Two kinds of unit may overdraw the
//! funds. One has a *promise*: the saving that the forecast predicts for it. The other would repay its price
//! within milliseconds, and gets a small *allowance*.
//!
//! All times are nanoseconds that are estimated from counts, so a run decides the same every time.

use std::cell::Cell;
use std::rc::Rc;

use crate::estimate::START_NANOS;
use crate::forecast::{CountedLoop, Forecast};

/// The share of the run's length that may be lost.
const RISK: f32 = 0.02;
/// A unit may overdraw the funds only if its gain is this many times its price, since both are estimates.
const MARGIN: f32 = 2.0;
/// Profiles and translations may overdraw the funds by this share of the time that the forecast has left.
const INQUIRY_RISK: f32 = 0.02;
/// The allowance is this share of the time so far, up to [`MAX_ALLOWANCE`].
const ALLOWANCE: f32 = 0.125;
const MAX_ALLOWANCE: f32 = 8e6;
/// Only a unit that would repay its price within this time, at its present rate, gets the allowance.
const QUICK_REPAYMENT: f32 = 12e6;
/// Without a promise, an entry's future arrivals are taken to be its past ones times the ratio of the time
/// left to the time so far. These are the bounds on that ratio.
const LEVERAGE: (f32, f32) = (2.0, 16.0);
/// The bounds once the run is expected to end with a loop in progress. They are lower, because code that
/// runs in every trip of that loop has a promise instead.
const LEVERAGE_IN_MAIN_LOOP: (f32, f32) = (0.25, 2.0);
/// A unit in use is expected to go on saving at its present rate, up to this many times its saving so far.
const MAX_PROJECTION: f32 = 16.0;
/// A unit counts as in use until it has been idle for as long as it was active, and for at least this.
const MIN_IDLENESS: u64 = 500_000;
/// With funds of this many times a unit's cost, its smallest loops get no meters, which would slow them.
const AMPLE_FUNDS: i64 = 4;
/// A debt below this is too small to matter in any run.
const NEGLIGIBLE_DEBT: i64 = 20_000;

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

impl Demand {
    /// The counts for each nanosecond, since the first report.
    fn rate(self, now: u64) -> f32 {
        let rate = |(since, early)| (self.count - early) as f32 / u64::max(now - since, 1) as f32;
        self.first.map_or(0.0, rate)
    }

    /// A share of a function's demand, for one of its entries.
    pub(crate) fn share(self, share: f32) -> Self {
        let part = |count: u64| (count as f32 * share) as u64;
        Self { count: part(self.count), first: self.first.map(|(at, early)| (at, part(early))) }
    }
}

/// A step toward a unit, which the ledger is asked to pay for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bid {
    pub(crate) demand: Demand,
    /// How much faster the unit will make each count of the demand.
    pub(crate) gain: f32,
    /// What is left to pay for the unit.
    pub(crate) price: u64,
    /// Until the entry has been translated, its gain and its price are guesses. This is then the cost of the
    /// profile and the translation, which will replace them.
    pub(crate) inquiry: Option<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    /// False if the user has said when to compile.
    is_binding: bool,
    /// How long the program would have run in the interpreter.
    now: u64,
    /// What to add to `now` to replace the guesses in it by what profiles have since shown.
    correction: i64,
    forecast: Forecast,
    /// The run's expected length when a unit last went without meters in its loops. The time in those loops
    /// is not seen, so the length must not fall below this.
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

    /// Adds `count` to a demand, and `nanos` for each to the time.
    pub(crate) fn note_demand(&mut self, demand: &mut Demand, count: u32, nanos: u64) {
        self.pass_time(u64::from(count) * nanos);
        demand.count += u64::from(count);
        demand.first.get_or_insert((self.now, demand.count));
    }

    pub(crate) fn wants_loops(&self) -> bool {
        self.is_binding && self.forecast.wants_list(self.now)
    }

    /// Whether there is a forecast, and it is due for a new list of loops.
    pub(crate) fn is_forecast_stale(&self) -> bool {
        self.wants_loops() && self.forecast.time_left(self.now) > 0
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
        let Bid { demand, gain, inquiry, .. } = bid;
        let (price, funds) = ((bid.price + self.start_cost()) as f32, self.funds() as f32);
        // What the unit would have gained so far, and what it would gain in each nanosecond. That cannot be
        // more than the nanosecond, though a quote says so where one run of the unit replaces many arrivals.
        let (past, pace) = (gain * demand.count as f32, (gain * demand.rate(self.now)).min(1.0));
        let since = demand.first.map_or(self.now, |(since, _)| since);
        let promise = pace * self.forecast.time_left_for(since, self.now) as f32;

        // On a promise.
        let may_inquire =
            inquiry.is_none_or(|cost| funds + self.inquiry_overdraft() >= cost as f32);
        if promise >= MARGIN * price && may_inquire && funds + promise / MARGIN >= price {
            return true;
        }
        // On the allowance.
        let sees_end = self.forecast.sees_end(self.now);
        if !sees_end && past >= MARGIN * price && pace * QUICK_REPAYMENT >= price {
            return funds + (self.confirmed() as f32 * ALLOWANCE).min(MAX_ALLOWANCE) >= price;
        }
        // From the funds.
        let ahead = self.forecast.time_left(self.now) as f32 / self.now.max(1) as f32;
        let (min, max) = if sees_end { LEVERAGE_IN_MAIN_LOOP } else { LEVERAGE };
        funds >= price && promise.max(past * ahead.clamp(min, max)) >= price
    }

    /// Whether profiles have cost more than the run can afford.
    pub(crate) fn is_overdrawn(&self) -> bool {
        self.is_binding && self.funds() as f32 + self.inquiry_overdraft() < 0.0
    }

    /// Whether the funds are negative, and compiled code has saved less than has been spent.
    pub(crate) fn is_short(&self) -> bool {
        self.is_binding && self.funds() < -NEGLIGIBLE_DEBT && self.settled_saving < self.total_cost
    }

    pub(crate) fn total_saving(&self) -> u64 {
        self.settled_saving + self.unsettled_saving()
    }

    fn start_cost(&self) -> u64 {
        if self.has_compiled { 0 } else { START_NANOS }
    }

    fn inquiry_overdraft(&self) -> f32 {
        self.forecast.time_left(self.now) as f32 * INQUIRY_RISK
    }

    /// The time so far, of which a guess that no profile has confirmed counts half.
    fn confirmed(&self) -> u64 {
        self.now.saturating_add_signed(self.correction)
    }

    fn length(&self) -> u64 {
        self.confirmed().saturating_add(self.forecast.time_left(self.now)).max(self.granted_length)
    }

    fn funds(&self) -> i64 {
        let stake = (self.length() as f32 * RISK) as u64;
        let income = stake + self.settled_saving / 2 + self.projected;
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
            let active = account.used_at.get() - account.made_at.get();
            if self.now - account.used_at.get() < active.max(MIN_IDLENESS) {
                let age = (self.now - account.made_at.get()).max(1) as f32;
                let to_come = saved as f32 * (time_left / age).min(MAX_PROJECTION);
                let unpaid = account.cost.get().saturating_sub(saved / 2);
                self.projected += unpaid.min(to_come as u64 / 2);
            }
        }
    }

    fn unsettled_saving(&self) -> u64 {
        self.accounts.iter().map(|account| account.meter.get() - account.settled.get()).sum()
    }
}
