//! Loads and stores of objects that stay allocated.

use super::{commas, each, main_of, nest, return_sum};

shapes![many_classes, globals_across_diamonds, stores_in_nest, loops_in_sequence];

fn globals(n: usize) -> String {
    each(n, |i| format!("global g{i}: i64"))
}

/// Host operations that list many classes, called as many times in a loop.
fn many_classes(n: usize) -> String {
    let classes = commas(n, |i| format!("global g{i}"));
    let steps = each(n, |i| {
        format!(
            "%a{i} = host peek()\n host poke(%a{i})\n %b{i} = load_global g{i}\n host step(%b{i})"
        )
    });
    format!(
        "{}host peek() -> i64 only reads [{classes}]\nhost poke(i64) only writes [{classes}]\n{}",
        globals(n),
        main_of(&format!("{} return %x", nest(1, &steps)))
    )
}

/// Globals that are each stored on one side of a diamond, and all read after the last.
fn globals_across_diamonds(n: usize) -> String {
    let first = each(n, |i| format!("store_global g{i} 0"));
    let diamonds = each(n, |i| {
        format!(
            "%c{i} = eq %x, {i}
              branch %c{i}, set{i}, next{i}
            set{i}:
              store_global g{i} %x
              jump next{i}
            next{i}:"
        )
    });
    let sum = return_sum(n, |i| format!("load_global g{i}"));
    globals(n) + &main_of(&format!("{first}{diamonds}{sum}"))
}

/// Nested loops, whose innermost updates as many globals.
fn stores_in_nest(n: usize) -> String {
    let updates = each(n, |i| {
        format!("%v{i} = load_global g{i}\n %w{i} = add %v{i}, %x\n store_global g{i} %w{i}")
    });
    globals(n) + &main_of(&format!("{} return %x", nest(n, &updates)))
}

/// Loops one after another, each worth peeling, whose results are all summed at the end.
fn loops_in_sequence(n: usize) -> String {
    let loops = each(n, |i| {
        format!(
            "jump loop{i}(0)
            loop{i}(%i{i}: i64):
              %v{i} = load_global g{i}
              %valid{i} = ge %v{i}, 0
              guard %valid{i} before {i}(%i{i})
              %next{i} = add %i{i}, 1
              %more{i} = lt %next{i}, 3
              branch %more{i}, loop{i}(%next{i}), after{i}
            after{i}:"
        )
    });
    globals(n) + &main_of(&(loops + &return_sum(n, |i| format!("add %v{i}, %next{i}"))))
}
