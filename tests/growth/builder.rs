//! The builder makes SSA form of variables in time linear in what it is given and what it makes.

use libtest_mimic::Trial;
use unheap::ir::{BinaryOp, Builder, Cond, Module, Type};

use crate::limits::Cost;
use crate::{instructions, limits, scale};

/// What the counting process is asked for, in place of a pipeline.
pub(crate) const JOB: &str = "builder";

type Program = fn(&mut Builder<'_>, usize);

const PROGRAMS: [(&str, Program); 2] =
    [("counter_nest", counter_nest), ("fallthrough", fallthrough)];

pub(crate) fn trials() -> [Trial; 2] {
    PROGRAMS.map(|(name, _)| {
        let test = move || {
            let count = |size| Cost {
                size,
                ..instructions::count(&format!("{name} {}", size * scale()), JOB)
            };
            Ok(limits::INSTRUCTIONS.judge(&[100, 400].map(count))?)
        };
        Trial::test(format!("instructions::builder_{name}"), test)
            .with_ignored_flag(!instructions::can_count())
    })
}

/// Builds a program, given as its name and its size.
pub(crate) fn build(request: &str, before_finishing: impl FnOnce()) {
    let (name, size) = request.split_once(' ').unwrap();
    let mut module = Module::new();
    let mut builder = Builder::new(&mut module, name, &[Type::I64], &[]);
    let (_, program) = PROGRAMS.into_iter().find(|program| program.0 == name).unwrap();
    program(&mut builder, size.parse().unwrap());
    builder.ret(&[]);
    before_finishing();
    builder.finish().unwrap();
}

/// Nested loops that each have a counter of their own.
fn counter_nest(builder: &mut Builder<'_>, n: usize) {
    let (limit, one) = (builder.params()[0], builder.constant(1i64));
    let mut open = Vec::new();
    for _ in 0..n {
        let (counter, header) = (builder.variable(Type::I64), builder.block());
        builder.set(counter, one);
        builder.jump(header, &[]);
        builder.switch_to(header);
        open.push((counter, header));
    }
    for (counter, header) in open.into_iter().rev() {
        let (old, after) = (builder.get(counter), builder.block());
        let new = builder.binary(BinaryOp::Add, old, one);
        builder.set(counter, new);
        let again = builder.compare(Cond::Lt, new, limit);
        builder.branch(again, header, after);
        builder.switch_to(after);
    }
}

/// Cases that fall through, each of which sets a variable that only the next one reads.
fn fallthrough(builder: &mut Builder<'_>, n: usize) {
    let (given, mut previous) = (builder.params()[0], builder.variable(Type::I64));
    let mut case = builder.block();
    for number in 0..n {
        let (next_test, next_case) = (builder.block(), builder.block());
        let number = builder.constant(number as i64);
        let matches = builder.compare(Cond::Eq, given, number);
        builder.branch(matches, case, next_test);
        builder.switch_to(case);
        let (own, read) = (builder.variable(Type::I64), builder.get(previous));
        let sum = builder.binary(BinaryOp::Add, read, given);
        builder.set(own, sum);
        builder.jump(next_case, &[]);
        builder.switch_to(next_test);
        (previous, case) = (own, next_case);
    }
    builder.jump(case, &[]);
    builder.switch_to(case);
}
