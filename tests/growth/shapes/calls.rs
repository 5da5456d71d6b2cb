//! Modules of many functions.

use super::frames::wide_frame;
use super::{cell, commas, each, main_of, return_sum};

shapes![
    call_chain,
    many_callers,
    shrunken_callee,
    capturing_callee,
    call_tree,
    calls_under_frame,
    aliasing_callee,
    split_calls,
    split_chain
];

/// Functions that each make a node, guard, and hand the node to the next.
fn call_chain(n: usize) -> String {
    let links = each(n, |callee| {
        let i = callee + 1;
        format!(
            "func @f{i}(%given: ref<Node>, %x: i64) -> i64 {{
              %node = new Node
              %v = load Node.v %given
              store Node.v %node, %v
              %rare = eq %x, -{i}
              guard_not %rare before {i}(%node, %given)
              %result = call @f{callee}(%node, %x) after {i}(%node, %given)
              return %result
            }}"
        )
    });
    let main =
        format!("%given = new Node\n %result = call @f{n}(%given, %x) after 0\n return %result");
    format!(
        "func @f0(%given: ref<Node>, %x: i64) -> i64 {{\n %v = load Node.v %given\n return %v\n}}
        {links}{}",
        main_of(&main)
    )
}

/// Tiny functions that each hand a new object to the same callee, which is just small enough to inline.
fn many_callers(n: usize) -> String {
    let mixes = each(60, |i| format!("%m{i} = mul %v{i}, %v{i}\n %v{} = xor %m{i}, %v0", i + 1));
    let callers = each(n, |i| {
        format!(
            "func @f{i}(%x: i64) -> i64 {{\n{}\n %r = call @mix(%o)\n return %r\n}}",
            cell("o", "%x")
        )
    });
    format!(
        "func @mix(%o: ref<Cell>) -> i64 {{\n %v0 = load Cell.v %o\n{mixes} return %v60\n}}\n{callers}"
    )
}

/// Tiny functions that all call one long function, nearly all of which is dead code.
fn shrunken_callee(n: usize) -> String {
    let dead = each(n, |i| format!("%c{i} = eq %x, {i}\n branch %c{i}, b{i}, b{i}\nb{i}:"));
    let callers =
        each(n, |i| format!("func @f{i}(%x: i64) -> i64 {{\n %r = call @long(%x)\n return %r\n}}"));
    format!("func @long(%x: i64) -> i64 {{\n{dead} return %x\n}}\n{callers}")
}

/// Tiny functions that each hand a new object to a short callee, which keeps it and has a wide frame.
fn capturing_callee(n: usize) -> String {
    let callers = each(n / 4, |i| {
        format!("func @f{i}(%x: i64) {{\n %o = new Cell\n call @keep(%o, %x) after 0\n return\n}}")
    });
    format!(
        "func @keep(%o: ref<Cell>, %x: i64) {{
          %valid = ne %x, -1
          guard %valid before 0({})
          store_global kept %o
          return
        }}
        {callers}",
        commas(4 * n, |_| "%x".into())
    )
}

/// Pure functions that each call the last twice, in short chains.
fn call_tree(n: usize) -> String {
    each(n, |i| {
        let body = match i % 10 {
            0 => "%b = mul %x, %x".to_owned(),
            _ => format!("%a = call @f{0}(%x)\n %b = call @f{0}(%a)", i - 1),
        };
        format!("func @f{i}(%x: i64) -> i64 {{\n{body}\n return %b\n}}")
    })
}

/// Calls that are worth inlining, in code that is itself inlined into a caller with many values.
fn calls_under_frame(n: usize) -> String {
    let calls = each(n, |i| format!("%o{i} = new Cell\n call @show(%o{i}) after {i} in ^caller"));
    let show = "func @show(%o: ref<Cell>) {\n %v = load Cell.v %o\n host step(%v)\n return\n}";
    format!("{show}\n{}", main_of(&format!("{}{calls} return %x", wide_frame(n, "%x"))))
}

/// Calls of a function with an aliased slot, to which the caller must have no pending store.
fn aliasing_callee(n: usize) -> String {
    let calls = each(n, |i| format!("%o{i} = new Cell\n call @spill(%o{i}) after {i}"));
    format!(
        "func @spill(%o: ref<Cell>) slots 1 aliased [s0] {{
          %v = load Cell.v %o
          put_stack s0 %v
          host step(%v)
          return
        }}
        {}",
        main_of(&(calls + "return %x"))
    )
}

/// A function that counts in its cell, and calls itself twice and then `next`.
fn recursion(name: &str, next: &str) -> String {
    format!(
        "func @{name}(%cell: ref<Cell>, %x: i64) {{
          %v = load Cell.v %cell
          %more = add %v, 1
          store Cell.v %cell, %more
          %stop = ne %x, 77
          branch %stop, done, on
        on:
          call @{name}(%cell, 1)
          call @{name}(%cell, 2)
          {next}
          jump done
        done:
          return
        }}\n"
    )
}

/// One function hands many new objects to a recursive callee.
fn split_calls(n: usize) -> String {
    let calls = each(n, |i| format!("{}\n call @count(%o{i}, %x)", cell(&format!("o{i}"), "%x")));
    recursion("count", "") + &main_of(&(calls + &return_sum(n, |i| format!("load Cell.v %o{i}"))))
}

/// One object goes down a chain of recursive functions, each of which would need a variant.
fn split_chain(n: usize) -> String {
    let links = each(n, |i| recursion(&format!("f{}", i + 1), &format!("call @f{i}(%cell, %x)")));
    let main =
        format!("{}\n call @f{n}(%o, %x)\n %v = load Cell.v %o\n return %v", cell("o", "%x"));
    recursion("f0", "") + &links + &main_of(&main)
}
