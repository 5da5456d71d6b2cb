//! Loads and stores of objects that stay allocated.

use super::{commas, each, main_of, nest, return_sum};

shapes![
    many_classes,
    globals_across_diamonds,
    stores_in_nest,
    loops_in_sequence,
    stores_past_guards,
    stores_before_a_switch,
    guards_after_merges,
    guards_on_a_passed_value
];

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

/// A loop that stores a new object to each of many globals, with a guard before each store.
fn stores_past_guards(n: usize) -> String {
    let stores = |name: &'static str| {
        each(n, move |i| {
            format!(
                "check_bounds %x, {} before {i}(%x)\n %{name}{i} = new Cell\n store_global r{i} %{name}{i}",
                n + 99 - i
            )
        })
    };
    each(n, |i| format!("global r{i}: ref"))
        + &main_of(&format!("{}{} return %x", stores("first"), nest(1, &stores("later"))))
}

/// Stores that one case of a wide switch overwrites.
fn stores_before_a_switch(n: usize) -> String {
    let stores = |value: usize| each(n, move |i| format!("store_global g{i} {value}"));
    let (targets, cases) =
        (commas(n, |i| format!("case{i}")), each(n, |i| format!("case{i}:\n return {i}")));
    globals(n)
        + &main_of(&format!(
            "{} switch %x, {targets}, again\n{cases}again:\n{} return %x",
            stores(1),
            stores(2)
        ))
}

/// Each guard could be implied by any of the merges before it.
fn guards_after_merges(n: usize) -> String {
    let diamonds = each(n, |i| {
        format!(
            "%c{i} = eq %v{i}, {i}
              branch %c{i}, left{i}, join{i}(%v{i})
            left{i}:
              %w{i} = mul %v{i}, 3
              check_bounds %w{i}, 1000 before 1(%w{i})
              jump join{i}(%w{i})
            join{i}(%v{}: i64):
              check_bounds %v{}, {} before 2(%x)",
            i + 1,
            i + 1,
            1000 + i % 7
        )
    });
    main_of(&format!("%v0 = add %x, 0\n{diamonds} return %v{n}"))
}

/// Type guards whose values all come, through a chain of parameters, from one that nothing needs.
fn guards_on_a_passed_value(n: usize) -> String {
    let steps = each(n, |i| {
        format!(
            "%c{i} = eq %x, {i}
              branch %c{i}, use{i}, next{i}(%v{i})
            use{i}:
              %cell{i} = guard_type ref<Cell> %v{i} before {i}
              store Cell.v %cell{i}, {i}
              %other{i} = load_global kept
              jump next{i}(%other{i})
            next{i}(%v{}: ref):",
            i + 1
        )
    });
    main_of(&format!(
        "%v0 = load_global kept\n %unused = guard_type ref<Cell> %v0 before 0\n{steps} return %x"
    ))
}
