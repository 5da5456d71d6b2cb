//! What the steps of a compilation cost, and what a unit saves, judged from its IR.
//!
//! All times are nanoseconds of a machine on which the host's
//! [`INSTRUCTION_NANOS`](crate::Language::INSTRUCTION_NANOS) is right. Only their ratios matter.

use unheap::analysis::{Cfg, Dominators, Frequencies, Loops};
use unheap::ir::{Block, Function, Op};

use crate::language::{Entry, Language};
use crate::ledger::{Bid, Demand};

/// Making a [`Function`](crate::Function), and the host's work for that.
pub(crate) const FUNCTION_NANOS: u64 = 1_000;
/// Making room for the profile of an instruction.
pub(crate) const SITE_NANOS: u64 = 50;
/// Leaving compiled code through an exit that is not compiled.
pub(crate) const EXIT_NANOS: u64 = 150;
pub(crate) const EXIT_COMPILATION_NANOS: u64 = 300_000;
/// The extra cost of the first compilation, in which the compiler is paged in and set up.
pub(crate) const START_NANOS: u64 = 1_200_000;

/// Making an object and freeing it.
const ALLOCATION_NANOS: f32 = 40.0;
/// An instruction of optimized IR, as machine code.
const COMPILED_INSTRUCTION_NANOS: f32 = 0.25;
/// A *step* is a host operation with a frame state. It runs in the host, no faster than before, so each
/// takes this many bytecodes off those that a unit speeds up.
const BYTECODES_PER_STEP: f32 = 3.0;

/// Code that has a unit already gains this share of its saving from being part of a larger one.
const GAIN_OF_INLINING: f32 = 0.1;

/// The host's translation into this many instructions.
pub(crate) fn translation_nanos(size: usize) -> u64 {
    30_000 + 500 * size as u64
}

/// The passes, on this many instructions.
pub(crate) fn passes_nanos(size: usize) -> u64 {
    100_000 + 1_400 * size as u64
}

/// The lowering and Cranelift, on this many instructions after the passes.
pub(crate) fn back_end_nanos(size: usize) -> u64 {
    200_000 + 10_000 * size as u64
}

/// All that follows a translation. The passes leave about two instructions in five.
pub(crate) fn nanos_after_translation(size: usize) -> u64 {
    passes_nanos(size) + back_end_nanos(size * 2 / 5)
}

/// The loops of a function, and how often its blocks run.
pub(crate) struct LoopNest {
    pub(crate) dominators: Dominators<Block>,
    pub(crate) loops: Loops<Block>,
    pub(crate) frequencies: Frequencies,
}

impl LoopNest {
    pub(crate) fn new(function: &Function) -> Self {
        let cfg = Cfg::new(function);
        let dominators = Dominators::new(&cfg);
        let loops = Loops::new(&cfg, dominators.order());
        let mut frequencies = Frequencies::default();
        frequencies.compute(function, &cfg, &dominators, &loops);
        Self { dominators, loops, frequencies }
    }
}

/// How fast a unit's bytecode runs now, which is what the unit must improve on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Baseline {
    /// The interpreter's time for the average instruction.
    pub(crate) instruction_nanos: f32,
    /// The share of the instructions that other units run.
    pub(crate) compiled_share: f32,
    /// The interpreter's time for an arrival, in the entry's own function.
    pub(crate) arrival_nanos: f32,
}

/// The price and the benefit of an entry's unit, as estimated from its IR.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quote {
    pub(crate) price: u64,
    /// What it saves over the interpreter for each arrival.
    pub(crate) saving: f32,
    /// The part of that which other units do not save already.
    pub(crate) gain: f32,
}

impl Quote {
    pub(crate) fn bid(self, demand: Demand) -> Bid {
        Bid { demand, gain: self.gain, price: self.price, inquiry: None }
    }
}

/// What a unit is likely to run for one arrival at its entry.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Work {
    pub(crate) instructions: f32,
    allocations: f32,
    steps: f32,
}

impl Work {
    /// An inner loop counts as one trip. The other trips are arrivals at its own entry.
    pub(crate) fn of(function: &Function, nest: &LoopNest, entry: Entry) -> Self {
        let LoopNest { dominators, loops, frequencies } = nest;
        let outermost =
            loops.iter().filter(|&it| entry != Entry::Call && loops.parent(it).is_none());
        let heads = outermost.map(|it| loops.header(it)).chain([function.entry()]);
        let arrivals = heads.map(|head| frequencies.block(head)).fold(f32::MIN_POSITIVE, f32::max);

        let mut work = Self::default();
        for &block in dominators.order().reverse_postorder() {
            let share = (frequencies.block(block) / arrivals).min(1.0);
            for inst in function.insts(block) {
                work.instructions += share;
                match function.op(inst) {
                    Op::New(_) => work.allocations += share,
                    Op::Host(..) if function.state_of(inst).is_some() => work.steps += share,
                    _ => {}
                }
            }
        }
        work
    }

    /// The quote for a unit with this work before the passes, and `optimized` after them. Until they have
    /// run, they are assumed to remove every allocation.
    pub(crate) fn quote<L: Language>(
        self,
        optimized: Option<Self>,
        now: Baseline,
        price: u64,
    ) -> Quote {
        let left = optimized.unwrap_or(Self { instructions: 0.0, allocations: 0.0, ..self });
        let bytecodes = self.instructions / L::IR_PER_INSTRUCTION.max(1) as f32;
        // The passes add no step, though peeling a loop copies some.
        let steps = left.steps.min(self.steps);
        let interpreted = (bytecodes - BYTECODES_PER_STEP * steps) * now.instruction_nanos;
        let compiled =
            left.instructions * COMPILED_INSTRUCTION_NANOS + left.allocations * ALLOCATION_NANOS;
        let saving = (interpreted - compiled).max(0.0);

        // Where smaller units make that saving already, only the calls between them are left to remove,
        // and the objects that cross those.
        let removed = (self.allocations - left.allocations).max(0.0);
        let of_inlining = saving * GAIN_OF_INLINING + removed * ALLOCATION_NANOS;
        let gain = saving + now.compiled_share * (of_inlining - saving);
        Quote { price, saving, gain: gain.max(now.arrival_nanos).min(saving) }
    }
}
