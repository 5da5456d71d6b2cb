//! Corrects the counts of a profile for loops that it has seen only the start of.
//!
//! Once a loop has code of its own, the interpreter records one trip each time and then runs that code.
//! The bounds of a numeric `for` still tell that the loop is long.

use std::ops::Range;

use crate::bytecode::{Op, Pc};
use crate::language::Function;
use crate::profile::LONG_LOOP;

/// The loops of a function that run more often than was counted, each with the factor.
pub(super) struct MissedTrips(Vec<(Range<Pc>, f32)>);

impl MissedTrips {
    pub(super) fn of(function: &Function) -> Self {
        let loops = function.code().iter().enumerate().filter_map(|(pc, instruction)| {
            let Op::ForPrepare { after, .. } = instruction.op else { return None };
            let least_trips = function.record(pc).taken() as f32 * LONG_LOOP as f32;
            let counted = function.count(pc + 1).max(1) as f32;
            (least_trips > counted).then_some((pc + 1..after, least_trips / counted))
        });
        Self(loops.collect())
    }

    pub(super) fn factor(&self, pc: Pc) -> f32 {
        self.0.iter().filter(|it| it.0.contains(&pc)).map(|it| it.1).product()
    }
}
