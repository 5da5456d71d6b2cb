//! Joins a file's `run` directives to the interpreter.

use std::fmt;

use crate::interp::{self, Datum, Scenario, Stop};
use crate::ir::Module;
use crate::text::{Ending, Literal, Run};

/// How a run differs from what its directive states.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unmet(String);

impl fmt::Display for Unmet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Unmet {}

impl Literal {
    /// Its value at run time. Only a host knows that of an [`outside`](Self::outside) object.
    pub fn datum(self) -> Option<Datum> {
        match self {
            Literal::Const(constant) => Datum::constant(constant),
            Literal::Boxed(tag, payload) => Some(Datum::constant(payload)?.boxed(tag)),
        }
    }

    /// Makes it the argument at a position.
    pub fn give(self, scenario: Scenario, position: usize) -> Scenario {
        match (self.outside(), self.datum()) {
            (Some(outside), _) => scenario.with_outside_arg(position, outside),
            (None, datum) => {
                scenario.with_arg(position, datum.expect("only an outside object has none"))
            }
        }
    }
}

impl Run {
    /// Its arguments and slots, for [`interp::run`] or the checker.
    pub fn scenario(&self) -> Scenario {
        let args = self.args().iter().enumerate();
        let scenario =
            args.fold(Scenario::new(), |scenario, (position, arg)| arg.give(scenario, position));
        let slots =
            self.slots().iter().filter_map(|&(slot, literal)| Some((slot, literal.datum()?)));
        slots.fold(scenario, |scenario, (slot, datum)| scenario.with_slot(slot, datum))
    }

    /// Checks that a run of its [`scenario`](Self::scenario) ended as it states.
    pub fn check_ending(&self, module: &Module, run: &interp::Run) -> Result<(), Unmet> {
        let is_met = match (self.ending(), run.stop()) {
            (None, _)
            | (Some(Ending::Throws), Stop::Threw(_))
            | (Some(Ending::Traps), Stop::Trapped) => true,
            (Some(Ending::Exits(token)), Stop::Exited(_)) => innermost_token(run) == Some(*token),
            (Some(Ending::Returns(wanted)), Stop::Returned) => {
                let mut wanted = wanted.iter().enumerate();
                wanted.all(|(position, literal)| {
                    literal.is_none_or(|literal| returned(module, run, position, literal))
                })
            }
            _ => false,
        };
        if is_met {
            Ok(())
        } else {
            Err(Unmet(format!("the run ends otherwise: {}", run.outcome().trim_end())))
        }
    }

    /// Checks the counts that it states against a run of the optimized module.
    pub fn check_counts(&self, run: &interp::Run) -> Result<(), Unmet> {
        let counters = run.counters();
        for (name, wanted, found) in [
            ("allocations", self.allocations(), counters.allocations()),
            ("slot_stores", self.slot_stores(), counters.slot_stores()),
            ("guards", self.guards(), counters.guards()),
        ] {
            if let Some(wanted) = wanted.filter(|&wanted| wanted != found) {
                return Err(Unmet(format!("`{name}` is {found}, not {wanted}")));
            }
        }
        Ok(())
    }
}

/// An outcome lists an exit's frames outermost first, each as `frame before 12 ...`.
fn innermost_token(run: &interp::Run) -> Option<u64> {
    let frame = run.outcome().lines().rfind(|line| line.starts_with("frame "))?;
    frame.split(' ').nth(2)?.parse().ok()
}

fn returned(module: &Module, run: &interp::Run, position: usize, literal: Literal) -> bool {
    let Some(outside) = literal.outside() else {
        return literal.datum().zip(run.results().get(position)).is_some_and(|(wanted, &found)| {
            // Which NaN arithmetic yields is unspecified.
            let is_nan = |datum: Datum| datum.repr().is_float() && datum.as_float().is_nan();
            wanted == found || (is_nan(wanted) && is_nan(found))
        });
    };
    let results = run.outcome().lines().next().and_then(|line| line.strip_prefix("return "));
    let shown = results.and_then(|results| results.split(", ").nth(position));
    shown.and_then(|shown| shown.get(1..)) == Some(module.outside(outside).name())
}
