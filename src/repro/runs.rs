//! Joins a file's `run` directives to the interpreter.

use std::fmt;

use super::intrinsics::Intrinsics;
use crate::interp::{Datum, Run, Scenario, Stop};
use crate::ir::{Const, Func, Module, Outside, Type};
use crate::text::directives::{self, COUNTS, Ending};
use crate::text::{self, Location};

/// An input of a run as text gives it: a constant, such as `3` or `&table`, or `box int 3`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Literal(directives::Literal);

impl Literal {
    /// Reads a literal, whose names are those of `module`. If its type is given, a number needs no
    /// suffix, and a payload needs no `box` where only one tag fits.
    pub fn parse(module: &Module, text: &str, ty: Option<Type>) -> Result<Self, text::Error> {
        directives::Literal::parse(module, text, ty).map(Self)
    }

    /// Its value at run time, unless it is an outside object, which only a host knows.
    pub fn datum(self) -> Option<Datum> {
        let payload = Datum::constant(self.0.constant)?;
        Some(self.0.tag.map_or(payload, |tag| payload.boxed(tag)))
    }

    /// Makes it the argument at a position.
    pub fn pass_as_arg(self, scenario: Scenario, position: usize) -> Scenario {
        match self.outside() {
            Some(outside) => scenario.with_outside_arg(position, outside),
            None => scenario.with_arg(position, self.datum().expect("it is no outside object")),
        }
    }

    fn outside(self) -> Option<Outside> {
        if let Const::Outside(outside) = self.0.constant { Some(outside) } else { None }
    }

    fn is_result(self, run: &Run, found: Datum, module: &Module) -> bool {
        let Some(wanted) = self.datum() else {
            let object = self.outside().and_then(|outside| run.outside(outside));
            return object.is_some_and(|it| (it.tag(), it.bits()) == (found.tag(), found.bits()));
        };
        // Any NaN matches an expected NaN, so that a file holds on every processor.
        let is_nan = |datum: Datum| {
            let payload = self.0.tag.and_then(|tag| module.tag(tag).payload());
            let number = payload.map_or(datum, |payload| datum.unboxed(payload));
            number.repr().is_float() && number.as_float().is_nan()
        };
        wanted == found || (wanted.tag() == found.tag() && is_nan(wanted) && is_nan(found))
    }
}

/// A `run` directive: a call of a function, and what must come of it.
#[derive(Clone, Copy, Debug)]
pub struct StatedRun<'a>(pub(super) &'a directives::Run, pub(super) &'a Intrinsics);

impl StatedRun<'_> {
    /// Where it is written.
    pub fn location(&self) -> Location {
        self.0.location
    }

    /// The function to call, which has a body.
    pub fn func(&self) -> Func {
        self.0.func
    }

    /// Its arguments and slots, for [`interp::run`](crate::interp::run) or the checker.
    pub fn scenario(&self) -> Scenario {
        let args = self.0.args.iter().enumerate();
        let scenario = args.fold(self.1.scenario(), |scenario, (position, &arg)| {
            Literal(arg).pass_as_arg(scenario, position)
        });
        let slots = self.0.slots.iter();
        let slots = slots.filter_map(|&(slot, literal)| Some((slot, Literal(literal).datum()?)));
        slots.fold(scenario, |scenario, (slot, datum)| scenario.with_slot(slot, datum))
    }

    /// Checks that a run of its [`scenario`](Self::scenario) in this module ended as it states.
    pub fn check_ending(&self, module: &Module, run: &Run) -> Result<(), Unmet> {
        let is_met = match (&self.0.ending, run.stop()) {
            (None, _)
            | (Some(Ending::Throws), Stop::Threw(_))
            | (Some(Ending::Traps), Stop::Trapped) => true,
            (Some(Ending::Exits(token)), Stop::Exited(_)) => run.exit_token() == Some(*token),
            (Some(Ending::Returns(wanted)), Stop::Returned) => {
                wanted.iter().zip(run.results()).all(|(wanted, &found)| {
                    wanted.is_none_or(|wanted| Literal(wanted).is_result(run, found, module))
                })
            }
            _ => false,
        };
        let unmet = || Unmet(format!("the run ends otherwise: {}", run.outcome().trim_end()));
        is_met.then_some(()).ok_or_else(unmet)
    }

    /// Checks the counts that it states against a run of the optimized module.
    pub fn check_counts(&self, run: &Run) -> Result<(), Unmet> {
        let counters = run.counters();
        let found = [
            counters.allocations() + counters.boxes(),
            counters.slot_stores(),
            counters.guards(),
            counters.retains(),
            counters.releases(),
        ];
        for ((name, wanted), found) in COUNTS.into_iter().zip(self.0.counts).zip(found) {
            if let Some(wanted) = wanted.filter(|&wanted| wanted != found) {
                return Err(Unmet(format!("`{name}` is {found}, not {wanted}")));
            }
        }
        Ok(())
    }
}

/// How a run differs from what its directive states.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unmet(String);

impl fmt::Display for Unmet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Unmet {}
