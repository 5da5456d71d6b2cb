//! What the interpreter has seen at each instruction. A profile only ever widens.

use std::ops::{Deref, RangeInclusive};

use unheap::ir::{Layout, Tag, TagSet};

/// A count below this says too little to be frozen.
const MIN_FROZEN_COUNT: u32 = 8;

/// The first few different things that a site has seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Few<T, const N: usize = 4> {
    known: [Option<T>; N],
    has_others: bool,
}

impl<T, const N: usize> Default for Few<T, N> {
    fn default() -> Self {
        Self { known: [const { None }; N], has_others: false }
    }
}

impl<T: PartialEq, const N: usize> Few<T, N> {
    /// Adds a thing. `None` stands for one that has no name, and counts among the others.
    pub fn add(&mut self, seen: impl Into<Option<T>>) {
        let seen = seen.into();
        match self.known.iter_mut().find(|known| known.is_none() || **known == seen) {
            Some(place) if seen.is_some() => *place = seen,
            _ => self.has_others = true,
        }
    }

    /// Those that it kept, in the order in which they were first seen.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.known.iter().flatten()
    }

    /// Whether it has seen more than it kept.
    pub fn has_others(&self) -> bool {
        self.has_others
    }

    /// The one thing that it has seen, if there was just one.
    pub fn single(&self) -> Option<&T> {
        self.iter().next().filter(|_| !self.has_others && self.iter().count() == 1)
    }
}

/// A [site](crate::Language::Site) that suits most interpreters. A `Callee` is the host's name for a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Site<Callee = ()> {
    /// The tags of the first operands.
    pub operands: [TagSet; 4],
    /// The layouts of the object that it works on.
    pub layouts: Few<Layout>,
    /// What it has called.
    pub callees: Few<Callee>,
}

impl<Callee> Default for Site<Callee> {
    fn default() -> Self {
        Self { operands: Default::default(), layouts: Few::default(), callees: Few::default() }
    }
}

impl<Callee> Site<Callee> {
    /// Adds a tag to each operand, from the first on.
    pub fn note_operands(&mut self, tags: impl IntoIterator<Item = Tag>) {
        self.operands.iter_mut().zip(tags).for_each(|(seen, tag)| *seen = *seen | tag);
    }
}

/// The profile of one instruction: the host's site, to which it dereferences, and what the kit counts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Record<S> {
    site: S,
    count: u32,
    /// How often a branch was not taken, and taken.
    sides: [u32; 2],
    is_generic: bool,
    /// Whether its count is final; see [`Profile::freeze_around`].
    is_frozen: bool,
    /// How many compilations had started when it last widened.
    widened_at: u64,
}

impl<S> Deref for Record<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.site
    }
}

impl<S: Clone + PartialEq> Record<S> {
    /// How often the instruction ran while it was recorded. Code for one that never did should exit.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// How often its [branch](crate::Function::note_branch) was taken.
    pub fn taken(&self) -> u32 {
        self.sides[1]
    }

    /// How often its branch was not taken.
    pub fn not_taken(&self) -> u32 {
        self.sides[0]
    }

    /// Whether code kept exiting here although the site did not widen, as when an addition
    /// overflows. New code should handle every case.
    pub fn is_generic(&self) -> bool {
        self.is_generic
    }

    pub(crate) fn widen(&mut self, clock: u64, change: impl FnOnce(&mut S)) {
        // Most of a recording takes place between two compilations, and then needs no comparison.
        if self.widened_at == clock {
            return change(&mut self.site);
        }
        let before = self.site.clone();
        change(&mut self.site);
        if self.site != before {
            self.widened_at = clock;
        }
    }

    pub(crate) fn note_branch(&mut self, clock: u64, is_taken: bool) {
        let side = &mut self.sides[usize::from(is_taken)];
        // Once the count is frozen its sides are too, except to show that one has been taken at all.
        if !self.is_frozen || *side == 0 {
            increment(side, &mut self.widened_at, clock);
        }
    }

    pub(crate) fn make_generic(&mut self, clock: u64) {
        (self.is_generic, self.widened_at) = (true, clock);
    }

    pub(crate) fn has_widened_since(&self, clock: u64) -> bool {
        self.widened_at >= clock
    }
}

/// A count widens its record when it leaves zero.
fn increment(count: &mut u32, widened_at: &mut u64, clock: u64) {
    if *count == 0 {
        *widened_at = clock;
    }
    *count = count.saturating_add(1);
}

/// The records of a function. Only an instruction that has been seen takes room for one.
#[derive(Debug, Default)]
pub(crate) struct Profile<S> {
    /// By pc: one more than the position of its record, or zero.
    positions: Vec<u32>,
    records: Vec<Record<S>>,
    /// The runs of all instructions.
    runs: u64,
    /// The sum of [`extra_nanos`](crate::Language::extra_nanos) over those.
    pub(crate) extra_nanos: u64,
    /// The sum of the records' counts, which leaves out the runs of frozen ones.
    counted: u64,
    /// The highest count of any instruction, which is about the number of arrivals.
    max_count: u32,
    /// How many different instructions have run.
    seen: usize,
}

impl<S: Default> Profile<S> {
    pub(crate) fn get(&self, pc: usize) -> Option<&Record<S>> {
        Some(&self.records[self.positions.get(pc)?.checked_sub(1)? as usize])
    }

    pub(crate) fn get_or_add(&mut self, pc: usize) -> &mut Record<S> {
        let position = self.position(pc);
        &mut self.records[position]
    }

    /// The position of an instruction's record, which is added if it has none.
    #[inline]
    fn position(&mut self, pc: usize) -> usize {
        match self.positions.get(pc) {
            Some(&found @ 1..) => found as usize - 1,
            _ => self.add(pc),
        }
    }

    #[cold]
    fn add(&mut self, pc: usize) -> usize {
        self.positions.resize(self.positions.len().max(pc + 1), 0);
        self.records.push(Record::default());
        self.positions[pc] = self.records.len() as u32;
        self.records.len() - 1
    }

    /// Counts a run of an instruction, and gives its record.
    pub(crate) fn note_run(&mut self, pc: usize, clock: u64) -> &mut Record<S> {
        let position = self.position(pc);
        let record = &mut self.records[position];
        self.runs += 1;
        if !record.is_frozen {
            increment(&mut record.count, &mut record.widened_at, clock);
            self.counted += 1;
            self.max_count = self.max_count.max(record.count);
            self.seen += usize::from(record.count == 1);
        }
        record
    }

    /// Stops the counts outside a loop that has been compiled. Its own trips go uncounted from now on, so
    /// otherwise the loop would come to look cold, and a later unit would inline nothing in it.
    pub(crate) fn freeze_around(&mut self, compiled: &RangeInclusive<usize>) {
        for (pc, &position) in self.positions.iter().enumerate() {
            if position > 0 && !compiled.contains(&pc) {
                let record = &mut self.records[position as usize - 1];
                record.is_frozen = record.count >= MIN_FROZEN_COUNT;
            }
        }
    }

    pub(crate) fn seen_count(&self) -> usize {
        self.seen
    }

    /// The average of [`extra_nanos`](crate::Language::extra_nanos) over the instructions that have run.
    pub(crate) fn extra_nanos_per_instruction(&self) -> f32 {
        self.extra_nanos as f32 / self.runs.max(1) as f32
    }

    /// An instruction's count as a share of the highest.
    pub(crate) fn frequency(&self, pc: usize) -> f32 {
        self.get(pc).map_or(0.0, |record| record.count as f32 / self.max_count.max(1) as f32)
    }

    /// The instructions that run for an arrival, once any have been seen.
    pub(crate) fn instructions_per_arrival(&self) -> Option<f32> {
        (self.counted > 0).then(|| self.counted as f32 / self.max_count as f32)
    }
}
