//! The library's analyses by name. To make another one printable, add a row and a function here.

use super::annotated::Annotated;
use crate::analysis::{Cfg, Summaries};
use crate::dataflow::{Liveness, ValueSolution};
use crate::ir::{Function, Module, Value};
use crate::passes::{Estimate, Estimates, GuardRelax, TypeDemands, describe_deferrals};

/// Every analysis of the library that can be printed.
pub const ANALYSES: &[NamedAnalysis] = &[
    row("constants", "the constants and types that `propagate` finds", constants),
    row("deferrals", "which stores `putstack_sink` finds pending at each block", deferrals),
    row("demands", "the type that `guard_relax` finds each value's uses to rely on", demands),
    row("liveness", "the values that are live at the start of each block", liveness),
    row("relaxed_types", "the types that `guard_relax` would widen", relaxed_types),
    row(
        "summary",
        "what a call of the function does, and its created and temporal values",
        summary,
    ),
];

/// One of the [`ANALYSES`].
#[derive(Clone, Copy, Debug)]
pub struct NamedAnalysis {
    name: &'static str,
    description: &'static str,
    annotate: Annotate,
}

type Annotate = fn(&Module, &Function, &mut Annotated<'_>);

const fn row(name: &'static str, description: &'static str, annotate: Annotate) -> NamedAnalysis {
    NamedAnalysis { name, description, annotate }
}

impl NamedAnalysis {
    /// Its name on the command line.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What it finds, in a line.
    pub fn description(&self) -> &'static str {
        self.description
    }

    /// Solves it for a valid function, with no budget.
    pub fn annotate<'a>(&self, module: &'a Module, function: &'a Function) -> Annotated<'a> {
        let mut annotated = Annotated::new(module, function);
        (self.annotate)(module, function, &mut annotated);
        annotated
    }
}

fn constants(module: &Module, function: &Function, out: &mut Annotated<'_>) {
    let (analysis, mut solution) = (Estimates { module, function }, ValueSolution::default());
    let _ = solution.solve_forward(function, &analysis, |_| true);
    for (value, &estimate) in solution.iter() {
        match analysis.beyond_type(value, estimate) {
            Some(Estimate::Const(constant)) => out.note_value(value, out.constant_text(constant)),
            Some(Estimate::Typed(ty)) => out.note_value(value, out.type_text(ty)),
            None => {}
        }
    }
    for block in function.blocks().filter(|&block| !solution.is_reached(block)) {
        out.note_block(block, "never reached");
    }
}

fn deferrals(module: &Module, function: &Function, out: &mut Annotated<'_>) {
    describe_deferrals(module, function, |block, note| out.note_block(block, note));
}

fn demands(module: &Module, function: &Function, out: &mut Annotated<'_>) {
    let demands = TypeDemands::new(module, function, &GuardRelax::new());
    for value in all_values(function) {
        let (bound, is_held) = demands.demand(value);
        let words = bound.map(|bound| out.type_text(bound)).into_iter();
        let words: Vec<_> = words.chain(is_held.then(|| "held".to_owned())).collect();
        if !words.is_empty() {
            out.note_value(value, words.join(", "));
        }
    }
}

fn liveness(_: &Module, function: &Function, out: &mut Annotated<'_>) {
    let liveness = Liveness::new(function, &Cfg::new(function));
    for block in function.blocks().filter(|&block| !liveness.live_in(block).is_empty()) {
        let live: Vec<_> = liveness.live_in(block).iter().map(|&it| out.value_text(it)).collect();
        out.note_block(block, format_args!("live: {}", live.join(", ")));
    }
}

fn relaxed_types(module: &Module, function: &Function, out: &mut Annotated<'_>) {
    let demands = TypeDemands::new(module, function, &GuardRelax::new());
    for value in all_values(function) {
        let relaxed = demands.relaxed_type(value);
        if relaxed != function.type_of(value) {
            out.note_value(value, out.type_text(relaxed));
        }
    }
}

fn summary(module: &Module, function: &Function, out: &mut Annotated<'_>) {
    let region = Summaries::new().region(module, function, function.blocks());
    out.note_block(function.entry(), region.summary().display(module));
    region.created_objects().iter().for_each(|&value| out.note_value(value, "a created object"));
    region.temporal_values().iter().for_each(|&value| out.note_value(value, "temporal"));
}

fn all_values(function: &Function) -> impl Iterator<Item = Value> {
    let params = function.blocks().flat_map(|block| function.params(block)).copied();
    params.chain(function.all_insts().flat_map(|inst| function.results(inst)))
}
