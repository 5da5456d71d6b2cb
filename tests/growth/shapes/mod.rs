//! Functions that ordinary front ends emit, at any size. Each file lists its own in `SHAPES`.

/// Lists functions as shapes, each under its own name.
macro_rules! shapes {
    ($($name:ident),* $(,)?) => {
        pub(super) const SHAPES: &[super::Shape] = &[$((stringify!($name), $name)),*];
    };
}

mod arrays;
mod calls;
mod control;
mod counts;
mod flow;
mod frames;
mod heap;
mod objects;
mod slots;

/// A name, and what writes the text that follows [`PRELUDE`] for a size.
pub(crate) type Shape = (&'static str, fn(usize) -> String);

pub(crate) fn all() -> Vec<Shape> {
    [
        arrays::SHAPES,
        calls::SHAPES,
        control::SHAPES,
        counts::SHAPES,
        flow::SHAPES,
        frames::SHAPES,
        heap::SHAPES,
        objects::SHAPES,
        slots::SHAPES,
    ]
    .concat()
}

pub(crate) const PRELUDE: &str = "unheap 1
layout Cell { v: i64 }
layout Node { v: i64, next: ref }
global kept: ref
host step(i64) -> i64 only writes [io] throws
host look() only writes [io]
";

/// The lines for each of `0..n`.
pub(crate) fn each(n: usize, lines: impl Fn(usize) -> String) -> String {
    (0..n).map(|i| lines(i) + "\n").collect()
}

/// The text of a shape. It is not indented, so that its length is a fair measure of its content.
pub(crate) fn text_of(shape: fn(usize) -> String, size: usize) -> String {
    let text = shape(size);
    PRELUDE.lines().chain(text.lines()).flat_map(|line| [line.trim_start(), "\n"]).collect()
}

/// The items for each of `0..n`, between commas.
fn commas(n: usize, item: impl Fn(usize) -> String) -> String {
    (0..n).map(item).collect::<Vec<_>>().join(", ")
}

/// A function of `%x` that returns an `i64`.
fn main_of(body: &str) -> String {
    format!("func @main(%x: i64) -> i64 {{\n{body}\n}}\n")
}

/// Makes `%name`, a cell that holds `value`.
fn cell(name: &str, value: impl std::fmt::Display) -> String {
    format!("%{name} = new Cell\n store Cell.v %{name}, {value}")
}

/// Returns `%x` plus `n` terms.
fn return_sum(n: usize, term: impl Fn(usize) -> String) -> String {
    let sums =
        each(n, |i| format!("%term{i} = {}\n %sum{} = add %sum{i}, %term{i}", term(i), i + 1));
    format!("%sum0 = add %x, 0\n{sums} return %sum{n}")
}

/// The loop of an interpreter, whose case `i` adds to register `i` from the next register.
fn dispatch(
    n: usize,
    read: impl Fn(usize) -> String,
    write: impl Fn(usize, &str) -> String,
) -> String {
    let targets = commas(n, |i| format!("case{i}"));
    let cases = each(n, |i| {
        let (read, write) = (read((i + 1) % n), write(i, &format!("%b{i}")));
        format!("case{i}:\n %a{i} = {read}\n %b{i} = add %a{i}, %pc\n {write}\n jump loop(%next)")
    });
    format!(
        "jump loop(0)
        loop(%pc: i64):
          %next = add %pc, 1
          %op = add %pc, %x
          switch %op, {targets}, done
        {cases}
        done:
          %result = {}
          return %result",
        read(0)
    )
}

/// `n` loops around `body`, each of which makes a second trip if `%x` is its depth.
fn nest(n: usize, body: &str) -> String {
    let heads = each(n, |i| format!("jump head{i}(0)\nhead{i}(%i{i}: i64):"));
    let latches = each(n, |outwards| {
        let i = n - 1 - outwards;
        format!(
            "%next{i} = add %i{i}, 1
              %key{i} = add %i{i}, {i}
              %again{i} = eq %key{i}, %x
              branch %again{i}, head{i}(%next{i}), after{i}
            after{i}:"
        )
    });
    format!("{heads}{body}\n{latches}")
}
