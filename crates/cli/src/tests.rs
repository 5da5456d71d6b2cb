//! Follows a real miscompile from the fuzzer through `reduce` and `bisect`. No built-in pass has
//! one to show, so the test brings its own.

use clap::{Args, FromArgMatches};
use unheap::fuzz::{Fuzzer, Generator};
use unheap::ir::{Editor, Op};
use unheap::passes::{Context, Outcome, Pass, Pipeline, Remark};
use unheap::text;

use crate::input::Input;
use crate::judge::Judge;
use crate::{bisect, reduce};

/// Drops each `rely`, which is harmless here, and each store to a global, which is not.
struct Careless;

impl Pass for Careless {
    fn name(&self) -> &'static str {
        "careless"
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        let is_victim = |op| matches!(op, Op::Rely(_) | Op::StoreGlobal(_));
        let victims: Vec<_> = editor.all_insts().filter(|&it| is_victim(editor.op(it))).collect();
        for inst in victims {
            if context.decide() {
                context.remark(|| Remark::new(Outcome::Done, "dropped", inst, "it looks useless"));
                editor.remove(inst);
            }
        }
    }
}

fn careless() -> (Pipeline, Judge) {
    let flags = Judge::augment_args(clap::Command::new("unheap"))
        .get_matches_from(["unheap", "--runs", "4"]);
    (Pipeline::empty().then(Careless), Judge::from_arg_matches(&flags).unwrap())
}

fn input(text: &str) -> Input {
    Input::parse("bug.uir".to_owned(), text).unwrap()
}

#[test]
fn what_the_fuzzer_finds_is_reduced_to_the_store_that_is_lost() {
    let (pipeline, judge) = careless();
    let generator = Generator::new().with_size(20);
    let fuzzer = Fuzzer::new().with_generator(generator.clone()).with_pipeline(pipeline.clone());
    let found = text::print(&generator.generate(fuzzer.run(0..500).failures()[0].seed()));
    let reduced = reduce::reduce(&input(&found), pipeline.clone(), &judge).unwrap();
    let body: Vec<_> = reduced.lines().filter(|line| line.starts_with("  ")).collect();
    assert!(body.len() <= 4 && reduced.contains("store_global"), "{reduced}");
    let told = bisect::bisect(&input(&reduced), &pipeline, &judge).unwrap();
    assert!(told.starts_with("the first bad decision is number 1, in `careless`"), "{told}");
}

#[test]
fn bisection_passes_over_the_decisions_that_do_no_harm() {
    let source = "unheap 1
        global total: i64
        func @f(%x: any) {
          rely any %x
          store_global total 1
          store_global total 77
          rely any %x
          return
        }";
    let (pipeline, judge) = careless();
    let told = bisect::bisect(&input(source), &pipeline, &judge).unwrap();
    for part in
        ["number 3, in `careless` on @f", "line 6: store_global total 77", "> global total = 77"]
    {
        assert!(told.contains(part), "{told}");
    }
}
