//! How much longer the program will run, as far as its counted loops tell.
//!
//! From time to time the host lists the loops in progress that know how many trips they have left. A
//! loop that is in several lists in a row shows how long a trip takes, and so when it will end.

/// A loop counts toward the forecast once it has been in this many lists in a row. With fewer,
/// separate runs of a short loop would too often look like one long run.
const SIGHTINGS: u32 = 4;
/// A bound as high as this usually stands for "until `break`".
const ENDLESS_TRIPS: u64 = 100_000_000;
/// A loop's time left is at most this many times as long as it has been watched.
const MAX_EXTRAPOLATION: f64 = 4000.0;
/// The same, for a loop that is still in the trip in which it was first seen.
const MAX_EXTRAPOLATION_OF_ONE_TRIP: f64 = 16.0;
/// That multiple is also at most the time watched divided by this, because a loop's first trips may be by
/// far its longest, as in a sieve.
const TRUST_NANOS: f64 = 64_000.0;
/// The trips that a loop must have made before its end is taken for that of the run.
const TRIPS_OF_MAIN_LOOP: u64 = 4;
const MAX_LOOPS: usize = 8;
/// The time between two lists is the time so far divided by this, and at least [`MIN_GAP`].
const GAP_DIVISOR: u64 = 24;
const MIN_GAP: u64 = 8_000;
/// A loop is ignored from then on if it ends early by this many times the gap between two lists.
const BROKEN_GAPS: u64 = 16;

/// A loop in progress that knows how many trips it has left; see [`Jit::look_ahead`](crate::Jit::look_ahead).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct CountedLoop {
    /// Tells it from other loops: the address of its first instruction, for example.
    pub id: u64,
    /// The trips after the present one, unless it is left early.
    pub trips_left: u64,
}

#[derive(Debug)]
struct Watched {
    latest: CountedLoop,
    sightings: u32,
    first_seen_at: u64,
    first_trips_left: u64,
    /// The time of the last list before its current trip, once it has been seen to start another.
    advanced_after: Option<u64>,
    ends_at: u64,
}

impl Watched {
    fn new(latest: CountedLoop, now: u64) -> Self {
        Self {
            latest,
            sightings: 1,
            first_seen_at: now,
            first_trips_left: latest.trips_left,
            advanced_after: None,
            ends_at: now,
        }
    }

    fn follow(&mut self, latest: CountedLoop, previous_list: u64, now: u64) {
        if latest.trips_left < self.latest.trips_left {
            self.advanced_after = Some(previous_list);
        }
        // The time watched includes parts of the first trip and of the current one.
        let trips = self.first_trips_left - latest.trips_left + 1;
        let max = if trips == 1 { MAX_EXTRAPOLATION_OF_ONE_TRIP } else { MAX_EXTRAPOLATION };
        let watched = (now - self.first_seen_at) as f64;
        let factor = (latest.trips_left as f64 / trips as f64).min(max).min(watched / TRUST_NANOS);
        self.ends_at = now.saturating_add((watched * factor) as u64);
        self.sightings += 1;
        self.latest = latest;
    }
}

/// All times are the ledger's.
#[derive(Debug, Default)]
pub(crate) struct Forecast {
    /// Outermost first.
    watched: Vec<Watched>,
    /// The ids of the loops that have ended long before their forecast.
    broken: Vec<u64>,
    listed_at: u64,
}

impl Forecast {
    pub(crate) fn wants_list(&self, now: u64) -> bool {
        now - self.listed_at >= (now / GAP_DIVISOR).max(MIN_GAP)
    }

    pub(crate) fn note_list(&mut self, loops: &[CountedLoop], now: u64) {
        let previous_list = std::mem::replace(&mut self.listed_at, now);
        let is_counted =
            |it: &&CountedLoop| it.trips_left < ENDLESS_TRIPS && !self.broken.contains(&it.id);
        let loops = Vec::from_iter(loops.iter().filter(is_counted).take(MAX_LOOPS).copied());

        let mut same_runs = 0;
        for (watched, &seen) in self.watched.iter_mut().zip(&loops) {
            let CountedLoop { id, trips_left } = watched.latest;
            if seen.id != id || seen.trips_left > trips_left {
                break;
            }
            watched.follow(seen, previous_list, now);
            same_runs += 1;
            // In a new trip, the loops inside it have started again.
            if seen.trips_left < trips_left {
                break;
            }
        }
        let far_off = now.saturating_add(BROKEN_GAPS * (now - previous_list));
        let ended_early = self.watched.drain(same_runs..).filter(|it| it.ends_at > far_off);
        self.broken.extend(ended_early.map(|it| it.latest.id));
        self.watched.extend(loops[same_runs..].iter().map(|&seen| Watched::new(seen, now)));
    }

    /// How much longer the program will run at least.
    pub(crate) fn time_left(&self, now: u64) -> u64 {
        self.longest(now, |_| true)
    }

    /// Whether a loop in progress has taken half of the run, which is then likely to end with it.
    pub(crate) fn sees_end(&self, now: u64) -> bool {
        self.watched.iter().any(|it| {
            let trips = it.first_trips_left - it.latest.trips_left;
            it.first_seen_at <= now / 2 && trips >= TRIPS_OF_MAIN_LOOP
        })
    }

    /// The time left for code that has been running since a time. A loop counts only if the code has run in
    /// more than one of its trips, because each trip might run different code.
    pub(crate) fn time_left_for(&self, since: u64, now: u64) -> u64 {
        self.longest(now, |watched| watched.advanced_after.is_some_and(|time| since <= time))
    }

    fn longest(&self, now: u64, counts: impl Fn(&Watched) -> bool) -> u64 {
        let believed = self.watched.iter().filter(|it| it.sightings >= SIGHTINGS && counts(it));
        believed.map(|it| it.ends_at.saturating_sub(now)).max().unwrap_or(0)
    }
}
