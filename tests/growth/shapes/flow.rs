//! What strains the dataflow solvers: slots, guards, constants and summaries.

use super::{commas, each, main_of, nest};

shapes![
    dispatch_boxed_slots,
    nest_of_slots,
    slots_at_every_return,
    guarded_slots_across_calls,
    shifting_params,
    recursive_ring,
    recursive_hub,
    scattered_slots_callee,
];

/// An interpreter's loop whose registers are boxed, so that types flow through every slot.
fn dispatch_boxed_slots(n: usize) -> String {
    let slots = each(n, |i| format!("put_stack s{i} %boxed"));
    let targets = commas(n, |i| format!("case{i}"));
    let cases = each(n, |i| {
        format!(
            "case{i}:
              %a{i} = get_stack s{} any
              %g{i} = guard_type any<int> %a{i} before {i}
              put_stack s{i} %g{i}
              jump loop(%next)",
            (i + 1) % n
        )
    });
    let body = format!(
        "%boxed = box int %x
        {slots} jump loop(0)
        loop(%pc: i64):
          %next = add %pc, 1
          switch %pc, {targets}, done
        {cases}done:
          %last = get_stack s0 any<int>
          %result = unbox int %last
          return %result"
    );
    format!("tag int: i64\n{}", main_of(&body))
}

/// Nested loops whose innermost updates as many slots as there are loops.
fn nest_of_slots(n: usize) -> String {
    let slots = each(n, |i| format!("put_stack s{i} %x"));
    let body = each(n, |i| {
        format!("%a{i} = get_stack s{i} i64\n %b{i} = add %a{i}, 1\n put_stack s{i} %b{i}")
    });
    main_of(&format!("{slots}{}\n return %b0", nest(n, &body)))
}

/// As many early returns as there are slots, all of which the caller reads.
fn slots_at_every_return(n: usize) -> String {
    let slots = each(n, |i| format!("put_stack s{i} %x"));
    let tests = each(n, |i| {
        format!("%c{i} = eq %x, {i}\n branch %c{i}, r{i}, n{i}\nr{i}:\n return {i}\nn{i}:")
    });
    format!("func @main(%x: i64) -> i64 live_out [s0..] {{\n{slots}{tests} return 0\n}}")
}

/// A guard on each slot, after a call that may write them all.
fn guarded_slots_across_calls(n: usize) -> String {
    let guards = each(n, |i| {
        format!("host look() slots(may_write [s0..])\n guard_stack s{i} any<int> before {i}")
    });
    format!(
        "tag int: i64\nfunc @main() slots {n} initialized [s0..] format any {{\n{guards} return\n}}"
    )
}

/// A loop that hands each parameter on to the next, so that a change takes a trip for each.
fn shifting_params(n: usize) -> String {
    let (zeros, params) = (commas(n, |_| "0".into()), commas(n, |i| format!("%p{i}: i64")));
    main_of(&format!(
        "jump loop(0, {zeros})
        loop(%i: i64, {params}):
          %next = add %i, 1
          %more = lt %i, 9
          branch %more, loop(%next, %x, {}), done
        done:
          return %p{}",
        commas(n - 1, |i| format!("%p{i}")),
        n - 1
    ))
}

/// A function of a recursive component, which calls `callee` unless `%n` has run out.
fn member(name: &str, body: &str, callee: &str) -> String {
    format!(
        "func @{name}(%o: ref<Cell>, %n: i64) {{
          {body}
          %less = sub %n, 1
          %more = gt %n, 0
          branch %more, on, done
        on:
          call @{callee}(%o, %less)
          jump done
        done:
          return
        }}"
    )
}

fn main_calling(callee: &str) -> String {
    main_of(&format!("%o = new Cell\n call @{callee}(%o, 1)\n %v = load Cell.v %o\n return %v"))
}

/// Functions that call one another in a ring, only one of which writes the object.
fn recursive_ring(n: usize) -> String {
    let body = |i| if i == 0 { "store Cell.v %o, %n" } else { "" };
    each(n, |i| member(&format!("f{i}"), body(i), &format!("f{}", (i + 1) % n)))
        + &main_calling("f1")
}

/// An evaluator that calls each of its handlers, all of which call it.
fn recursive_hub(n: usize) -> String {
    let handlers = each(n, |i| member(&format!("f{i}"), "store Cell.v %o, %n", "eval"));
    let calls = each(n, |i| format!("call @f{i}(%o, %n)"));
    format!(
        "{handlers}func @eval(%o: ref<Cell>, %n: i64) {{\n{calls} return\n}}\n{}",
        main_calling("eval")
    )
}

/// A callee that writes every other slot, downwards, and as many calls of it.
fn scattered_slots_callee(n: usize) -> String {
    let puts = each(n, |i| format!("put_stack s{} %x", 2 * (n - i)));
    let calls = each(n, |_| "call @scatter(%x)".into());
    format!(
        "func @scatter(%x: i64) live_out [s0..] {{\n{puts} return\n}}
        func @often(%x: i64) {{\n{calls} return\n}}\n{}",
        main_of("call @often(%x)\n return 0")
    )
}
