//! The tests of growth can fail: they catch passes that are quadratic and report no work.

use std::hint::black_box;

use libtest_mimic::{Failed, Trial};
use unheap::ir::{Editor, Inst};
use unheap::passes::{Context, Pass, Pipeline};

use crate::shapes::{PRELUDE, each};
use crate::{INSTRUCTIONS_INPUT, MEMORY_INPUT, check_instructions, check_memory, inputs};

/// Takes a little time or memory for every pair of instructions.
enum Quadratic {
    Time,
    Memory,
}

impl Pass for Quadratic {
    fn name(&self) -> &'static str {
        "quadratic"
    }

    fn run(&self, editor: &mut Editor<'_>, _: &mut Context) {
        let insts = Vec::from_iter(editor.all_insts());
        match self {
            Self::Time => insts.iter().for_each(|&inst| {
                let is_alike = |&&other: &&Inst| editor.op(other) == editor.op(inst);
                black_box(insts.iter().filter(is_alike).count());
            }),
            Self::Memory => drop(black_box(vec![1u8; insts.len().pow(2)])),
        }
    }
}

/// A list of passes, or `quadratic` for the default pipeline and then a pass that wastes time.
pub(crate) fn pipeline_named(name: &str) -> Pipeline {
    match name {
        "quadratic" => Pipeline::default().then(Quadratic::Time),
        _ => name.parse().unwrap(),
    }
}

fn sums(n: usize) -> String {
    let sums = each(n, |i| format!("%v{} = add %v{i}, %v0", i + 1));
    format!("{PRELUDE}func @main(%v0: i64) -> i64 {{\n{sums} return %v{n}\n}}")
}

fn fails_by_growth(verdict: Result<(), Failed>) -> Result<(), Failed> {
    let fault = verdict.err().ok_or("a quadratic pass went unnoticed")?;
    if crate::is_growth(&fault) { Ok(()) } else { Err(fault) }
}

pub(crate) fn trials() -> [Trial; 2] {
    [
        Trial::test("memory::a_quadratic_pass_is_caught", || {
            let inputs = inputs(sums, MEMORY_INPUT / crate::scale());
            check_memory(&inputs, &Pipeline::default())?;
            fails_by_growth(check_memory(&inputs, &Pipeline::default().then(Quadratic::Memory)))
        }),
        Trial::test("instructions::a_quadratic_pass_is_caught", || {
            let inputs = inputs(sums, INSTRUCTIONS_INPUT / crate::scale());
            check_instructions(&inputs, "default")?;
            fails_by_growth(check_instructions(&inputs, "quadratic"))
        })
        .with_ignored_flag(!crate::instructions::can_count()),
    ]
}
