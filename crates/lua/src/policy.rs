//! How much a unit may inline and allocate, and what the interpreter costs.

use crate::bytecode::Op;

/// The most bytes that a unit's allocation sites may need together. When memory runs out, they and
/// the next exit are served from the reserve of `allocator.rs`.
pub(crate) const ALLOCATION_LIMIT: usize = 256 << 10;
/// A unit whose sites need more than this inlines no more. At the limit itself, an allocation is an exit.
pub(crate) const INLINED_ALLOCATION_LIMIT: usize = ALLOCATION_LIMIT / 8 * 7;

/// The most frames of a unit, its own included.
pub(crate) const DEPTH_LIMIT: usize = 10;
/// How many copies of a function may lie around another, where they call different functions.
pub(crate) const MAX_NESTED_COPIES: usize = 3;
/// The bytecodes of a unit past which a large callee is compiled on its own.
const UNIT_SIZE: usize = 900;
/// The bytecodes past which nothing is inlined. Such a unit takes some tenths of a second to compile.
const LARGEST_UNIT: usize = 16_000;
/// Sizes of callees, in instructions seen to run. A tiny one takes little more code than its call.
const TINY_CALLEE: f32 = 10.0;
const SMALL_CALLEE: f32 = 60.0;
const LARGEST_CALLEE: f32 = 160.0;
/// What counts as tiny for a vararg function. It takes much longer to call, and an inlined copy is often much
/// smaller than its own unit, which does not know the number of arguments.
const TINY_VARARG_CALLEE: f32 = 24.0;

/// A call that could be inlined.
pub(crate) struct Candidate {
    pub(crate) size: usize,
    /// If the callee has been translated before: the bytecodes of that copy, with all that it inlines.
    pub(crate) copy_size: Option<usize>,
    /// How often the call runs for each arrival at the unit.
    pub(crate) frequency: f32,
    /// Whether inlining may keep objects virtual. One call that stays makes them real.
    pub(crate) has_temporaries: bool,
    /// Whether the unit calls itself. It then has many more arrivals than most.
    pub(crate) is_in_recursion: bool,
    pub(crate) is_vararg: bool,
}

impl Candidate {
    /// Compiling an instruction costs as much as thousands of calls, so the size that is worth it grows with
    /// the frequency. On its usual path even a large unit goes on inlining for the sake of temporaries.
    pub(crate) fn is_worth_inlining(&self, unit_size: usize) -> bool {
        let earned = self.frequency * if self.has_temporaries { 250.0 } else { 100.0 };
        let (tiny, tiny_copy) = match self.is_vararg {
            true => (TINY_VARARG_CALLEE, LARGEST_CALLEE),
            false => (TINY_CALLEE, TINY_CALLEE),
        };
        let limit = match unit_size {
            LARGEST_UNIT.. => return false,
            ..UNIT_SIZE => earned.clamp(tiny, LARGEST_CALLEE),
            _ if self.has_temporaries && self.frequency >= 0.5 => SMALL_CALLEE,
            _ => earned.min(tiny),
        };
        // A function is compiled once in any case. A further copy must repay its size with all that it inlines.
        let copy_limit = earned * if self.is_in_recursion { 4.0 } else { 1.0 };
        let repays_copy = |size| size as f32 <= copy_limit.max(tiny_copy);
        self.size as f32 <= limit && self.copy_size.is_none_or(repays_copy)
    }
}

/// The bytecodes that the copies of a function inside itself may have together.
const RECURSION_SIZE: usize = 200;
/// The most instructions of a base case that is inlined without the rest of its function.
pub(crate) const BASE_CASE_SIZE: usize = 16;

/// How many levels deep to inline a function of `size` instructions that has `calls` of itself.
pub(crate) fn recursion_depth(size: usize, calls: usize, unit_size: usize) -> usize {
    let copies =
        |depth: usize| (1..=depth as u32).map(|it| calls.saturating_pow(it)).sum::<usize>();
    let fits = |depth: &usize| size.saturating_mul(copies(*depth)) <= RECURSION_SIZE;
    if unit_size > UNIT_SIZE / 2 { 0 } else { (1..=3).take_while(fits).count() }
}

/// Whether to make a function's tail calls of itself jumps, which takes `size` more instructions.
pub(crate) fn repeats_in_place(size: usize, unit_size: usize) -> bool {
    size <= RECURSION_SIZE && unit_size <= UNIT_SIZE
}

/// The interpreter's time to make the simplest object and to collect it.
pub(crate) const ALLOCATION_NANOS: u32 = 100;

/// How much longer the interpreter takes for an instruction than for the simplest, in nanoseconds. A call
/// stands for its return too, and an allocation for its collection.
pub(crate) fn extra_nanos(op: Op) -> u32 {
    match op {
        Op::NewTable { .. } => 150,
        Op::Closure { .. } => ALLOCATION_NANOS,
        Op::Concat { .. } => 60,
        Op::Call { .. } | Op::TailCall { .. } | Op::IterateCall { .. } => 25,
        Op::GetMethod { .. } | Op::SetList { .. } | Op::Vararg { .. } => 10,
        Op::Get { .. } | Op::Set { .. } | Op::Length { .. } => 4,
        _ => 0,
    }
}
