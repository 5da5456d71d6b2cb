//! Counts a function's arrivals, estimates how long they take, and turns both into bids to the ledger.

use super::{Function, History};
use crate::books::wait_after_refusal;
use crate::estimate::{self, FUNCTION_NANOS, SITE_NANOS};
use crate::language::{Entry, Language};
use crate::ledger::{Bid, Demand};
use crate::options::Tier;
use crate::policy::NEVER;

/// Before its translation, a unit is taken to have its function's instructions, up to this many.
const MAX_GUESSED_BYTECODES: usize = 64;
/// Its gain is guessed as this many times the function's own time, since it may inline callees too.
const GUESSED_GAIN: f32 = 2.0;

/// A loop with at most so many trips in a run is left to the unit of the code around it, if that is accepted.
const SHORT_LOOP: u32 = 8;

/// Counting.
impl<L: Language> Function<L> {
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

    /// Tells the ledger of the arrivals since the last report, and bids for a profile. Gives the next wait,
    /// or `None` if the bid is accepted.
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
        let bid = self.guessed_bid(demand, self.size, SITE_NANOS * self.size as u64 + observations);
        (!ledger.accepts(bid)).then(|| wait_after_refusal(demand))
    }

    /// A loop of few trips would soon be compiled again, as part of the code around it. So before its first
    /// compilation it passes its demand to the enclosing entry, which bids at its next arrival. Gives whether
    /// the loop is to wait for that.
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
        quote.map_or_else(
            || self.guessed_bid(demand, self.seen_size(), 0),
            |quote| quote.bid(demand),
        )
    }

    /// A bid for an entry that has not been translated, guessed from the number of `bytecodes` in its function.
    fn guessed_bid(&self, demand: Demand, bytecodes: usize, profile_cost: u64) -> Bid {
        let size = bytecodes.min(MAX_GUESSED_BYTECODES) * L::IR_PER_INSTRUCTION;
        let inquiry = profile_cost + estimate::translation_nanos(size);
        let price = inquiry + estimate::nanos_after_translation(size);
        Bid {
            demand,
            gain: GUESSED_GAIN * self.arrival_nanos() as f32,
            price,
            inquiry: Some(inquiry),
        }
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
                let max = 2 * self.size as u64 * u64::from(L::INSTRUCTION_NANOS);
                let extra = *self.guessed_extra_nanos.get_or_init(|| self.guess_extra_nanos());
                self.books.usual_nanos.get().min(max.max(1)) + u64::from(extra)
            }
        }
    }

    /// A short function probably runs its slowest instruction at each arrival, as a constructor does.
    fn guess_extra_nanos(&self) -> u32 {
        let (blank, is_short) = (L::Site::default(), self.size <= MAX_GUESSED_BYTECODES);
        let pcs = 0..if is_short { self.size } else { 0 };
        pcs.map(|pc| L::extra_nanos(&self.source, pc, &blank)).max().unwrap_or(0)
    }
}
