//! Objects with reference counts that stay allocated.

use super::{each, main_of, nest};

shapes![
    held_across_calls,
    released_oldest_first,
    held_at_guards,
    held_across_blocks,
    held_at_returns,
    held_at_continues,
    chain_of_loans,
    handed_over_in_nest,
    destructors_in_sequence,
    owned_down_a_chain
];

const DECLARATIONS: &str = "tag counted: ref counted
layout Link tag counted { next: ref<Link | null> }
host make() -> ref<Link> only writes [io] throws allocates
host keep(ref<Link | null> shallow owned) only writes [io] throws
";

fn counted_main(body: &str) -> String {
    format!("{DECLARATIONS}{}", main_of(&format!("{body} return %x")))
}

/// Each call may throw while all the earlier results are held. The newest goes first.
fn held_across_calls(n: usize) -> String {
    let made = each(n, |i| format!("%o{i} = host make()"));
    counted_main(&(made + &each(n, |i| format!("host keep(%o{})", n - 1 - i))))
}

/// The same, but the oldest goes first, so no call's cleanup is the tail of another's.
fn released_oldest_first(n: usize) -> String {
    let made = each(n, |i| format!("%o{i} = host make()"));
    counted_main(&(made + &each(n, |i| format!("host keep(%o{i})"))))
}

/// Each exit owns all the objects so far, and names none.
fn held_at_guards(n: usize) -> String {
    let made =
        each(n, |i| format!("%o{i} = host make()\n %c{i} = ne %x, {i}\n guard %c{i} before {i}"));
    counted_main(&(made + &each(n, |i| format!("host keep(%o{i})"))))
}

/// All the objects are held through as many steps, each of which may go to `aside`.
fn held_through(n: usize, aside: impl Fn(usize) -> String) -> String {
    let made = each(n, |i| format!("%o{i} = host make()"));
    let steps = each(n, |i| {
        format!(
            "%c{i} = eq %x, {i}\n branch %c{i}, aside{i}, next{i}\naside{i}:\n {}\nnext{i}:",
            aside(i)
        )
    });
    made + &steps + &each(n, |i| format!("host keep(%o{i})"))
}

fn held_across_blocks(n: usize) -> String {
    counted_main(&held_through(n, |i| format!("host keep(null)\n jump next{i}")))
}

/// Each return must release them all.
fn held_at_returns(n: usize) -> String {
    counted_main(&held_through(n, |i| format!("return {i}")))
}

/// So must each of the edges to one block.
fn held_at_continues(n: usize) -> String {
    let body = held_through(n, |i| format!("jump done({i})"));
    counted_main(&format!(
        "%skip = lt %x, 0\n branch %skip, done(0), body\nbody:\n{body} jump done(%x)
        done(%r: i64):\n host keep(null)\n"
    ))
}

/// Each load borrows from the one before.
fn chain_of_loans(n: usize) -> String {
    let steps = each(n, |i| {
        format!(
            "%c{i} = eq %p{i}, null\n branch %c{i}, after{i}(null), step{i}
            step{i}:\n %n{i} = load Link.next %p{i}\n jump after{i}(%n{i})
            after{i}(%p{}: ref<Link | null>):",
            i + 1
        )
    });
    counted_main(&format!("%p0 = host make()\n{steps} host keep(%p{n})\n"))
}

/// Nested loops, whose innermost makes and hands over as many objects.
fn handed_over_in_nest(n: usize) -> String {
    let body = each(n, |i| {
        format!("%o{i} = host make()\n store Link.next %o{i}, %root\n host keep(%o{i})")
    });
    counted_main(&format!("%root = host make()\n{}", nest(n, &body)))
}

/// Objects with a destructor, each of which outlives a few effects.
fn destructors_in_sequence(n: usize) -> String {
    let uses = each(n, |i| {
        format!("%f{i} = new File\n host look()\n store File.fd %f{i}, %x\n host look()")
    });
    format!("layout File tag counted destructor {{ fd: i64 }}\n{}", counted_main(&uses))
}

/// Internal functions, each of which must learn from the next that it owns its parameter.
fn owned_down_a_chain(n: usize) -> String {
    let functions = each(n, |i| {
        let next = if i + 1 < n { format!("call @f{}", i + 1) } else { "host keep".to_owned() };
        format!("func @f{i}(%o: ref<Link>) internal {{\n host look()\n {next}(%o)\n return\n}}")
    });
    functions + &counted_main("%o = host make()\n call @f0(%o)\n")
}
