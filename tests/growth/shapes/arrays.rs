//! Arrays that are walked, long or copied, and objects that are locked.

use super::{cell, each, main_of, return_sum};

shapes![short_loops, chained_lengths, long_arrays, ranges, nested_locks];

const INTS: &str = "layout Ints { items: [i64] }\n";

/// Loops of 16 trips, each over an array of its own.
fn short_loops(n: usize) -> String {
    let loops = each(n, |i| {
        format!(
            "%a{i} = new Ints 16
              jump loop{i}(0)
            loop{i}(%i{i}: i64):
              store_element Ints.items %a{i}, %i{i}, %x
              %next{i} = add %i{i}, 1
              %more{i} = lt %next{i}, 16
              branch %more{i}, loop{i}(%next{i}), after{i}
            after{i}:"
        )
    });
    let sum = return_sum(n, |i| format!("load_element Ints.items %a{i}, 3"));
    format!("{INTS}{}", main_of(&(loops + &sum)))
}

/// Each array holds the length of the next, so each round could remove only one.
fn chained_lengths(n: usize) -> String {
    let arrays = each(n, |i| {
        format!(
            "%a{i} = new Ints %n{i}
             store_element Ints.items %a{i}, %at, 1
             %v{i} = load_element Ints.items %a{i}, %other
             host step(%v{i})
             store_element Ints.items %a{i}, 0, 2
             %n{} = load_element Ints.items %a{i}, 0",
            i + 1
        )
    });
    let first = "%n0 = add 1, 1\n %at = and %x, 1\n %other = xor %at, 1";
    format!("{INTS}{}", main_of(&format!("{first}\n{arrays} return %n{n}")))
}

/// Arrays of unknown length that share 16 followed elements, and may each be published.
fn long_arrays(n: usize) -> String {
    let arrays = each(n, |i| {
        format!(
            "%a{i} = new Ints %length
              store_element Ints.items %a{i}, {}, %x
              %rare{i} = eq %x, {i}
              branch %rare{i}, publish{i}, next{i}
            publish{i} freq 0.01:
              store_global kept %a{i}
              jump next{i}
            next{i}:",
            i % 16
        )
    });
    let length = "%low = and %x, 7\n %length = add %low, 16";
    format!("{INTS}{}", main_of(&format!("{length}\n{arrays} return %x")))
}

/// Each array of 64 elements is a copy of the last.
fn ranges(n: usize) -> String {
    let copies = each(n, |i| {
        format!("%a{0} = new Ints 64\n copy Ints.items Ints.items %a{0}, 0, %a{i}, 0, 64", i + 1)
    });
    let first = "%a0 = new Ints 64\n fill Ints.items %a0, 0, 64, %x";
    let last = format!("%last = load_element Ints.items %a{n}, 9\n return %last");
    format!("{INTS}{}", main_of(&format!("{first}\n{copies}{last}")))
}

/// Locks that are all held at once, with a guard after each.
fn nested_locks(n: usize) -> String {
    let entries = each(n, |i| {
        let made = cell(&format!("c{i}"), "%x");
        format!("{made}\n host lock(%c{i})\n %ok{i} = ne %x, {i}\n guard %ok{i} before {i}(%c{i})")
    });
    let leavings = each(n, |i| format!("host unlock(%c{})", n - 1 - i));
    format!(
        "host lock(ref shallow) only writes [io] enters
         host unlock(ref shallow) only writes [io] leaves lock\n{}",
        main_of(&format!("{entries}{leavings} return %x"))
    )
}
