//! A host's own pass: it knows what its `pow` operation means, which the library does not.
//!
//! `cargo run --example own_pass` runs it after a built-in pass, and checks the result.

use std::error::Error;

use unheap::interp::{Checker, Completion, Scenario};
use unheap::ir::{BinaryOp, Const, Editor, HostOp, Inst, Module, NewInst, Op, Position};
use unheap::passes::{Context, Inline, Optimizer, Options, Outcome, Pass, Pipeline, Remark};
use unheap::text;

const SOURCE: &str = "
    unheap 1
    host pow(i64, i64) -> i64 pure

    func @power(%base: i64, %exponent: i64) -> i64 {
      %power = host pow(%base, %exponent)
      return %power
    }

    func @main(%x: i64, %n: i64) -> i64 {
      %cube = call @power(%x, 3)
      %other = call @power(%cube, %n)
      return %other
    }";

/// Turns a small constant power into multiplications.
struct ExpandPowers {
    pow: HostOp,
}

impl Pass for ExpandPowers {
    fn name(&self) -> &'static str {
        "expand_powers"
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        let is_power = |&inst: &Inst| editor.op(inst) == Op::Host(self.pow, None);
        for inst in editor.all_insts().filter(is_power).collect::<Vec<_>>() {
            // `work` honours the budget and cancellation, and `decide` lets `unheap bisect` find us.
            if !context.work(1) {
                return;
            }
            let (base, exponent) = (editor.args(inst)[0], editor.args(inst)[1]);
            let Some(Const::I64(exponent @ 1..=4)) = editor.as_const(exponent) else {
                context.remark(|| {
                    Remark::new(
                        Outcome::Missed,
                        "exponent",
                        inst,
                        "the exponent is not from 1 to 4",
                    )
                });
                continue;
            };
            if context.decide() {
                let product = (1..exponent).fold(base, |product, _| {
                    let factors = [product, base];
                    let multiply = NewInst::new(Op::Binary(BinaryOp::Mul), &factors);
                    editor.insert_value(
                        Position::Before(inst),
                        multiply.with_origin(editor.origin(inst)),
                    )
                });
                editor.fold(inst, &[product]);
                context.remark(|| {
                    Remark::new(Outcome::Done, "expanded", inst, "the power is now a product")
                });
            }
        }
    }
}

/// Optimizes the module, and has the checker compare it with the original. Returns it with its remarks.
fn optimize() -> Result<(Module, Vec<Remark>), Box<dyn Error>> {
    let before = text::parse(SOURCE)?;
    let pow = before.find_host_op("pow").ok_or("`pow` is not declared")?;
    let pipeline = Pipeline::empty().then(Inline::new()).then(ExpandPowers { pow });
    let mut after = before.clone();
    let mut optimizer = Optimizer::new(Options::new().with_verify(true).with_remarks(true));
    let reports = optimizer.run_module(&pipeline, &mut after)?;

    // Without a hook the checker would make up a meaning for `pow`.
    let scenario = Scenario::new().with_hook(pow, |call, _| {
        let (base, exponent) = (call.args()[0].as_int(), call.args()[1].as_int());
        call.push_result(base.wrapping_pow(exponent as u32));
        Ok(Completion::Returned)
    });
    Checker::new().with_scenario(scenario).check(&before, &after)?;
    Ok((after, reports.iter().flat_map(|report| report.1.remarks().cloned()).collect()))
}

fn main() -> Result<(), Box<dyn Error>> {
    let (module, remarks) = optimize()?;
    print!("{}", text::print(&module));
    for remark in remarks {
        println!("; {} {}: {}", remark.outcome(), remark.code(), remark.message());
    }
    Ok(())
}

#[test]
fn only_the_constant_power_is_expanded() {
    let (module, remarks) = optimize().unwrap();
    let main = text::print_body(&module, module.body(module.find_func("main").unwrap()).unwrap());
    assert_eq!((main.matches("mul").count(), main.matches("host pow").count()), (2, 1));
    assert_eq!(remarks.iter().filter(|remark| remark.code() == "expanded").count(), 1);
}
