//! Branches, joins and loops.

use super::{cell, each, main_of, return_sum};

shapes![flag_tests, maybe_replace];

/// Flags `ok = ok && test`, each set on a diamond, tested by the next, and summed at the end.
fn flag_tests(n: usize) -> String {
    let tests = each(n, |i| {
        let next = i + 1;
        format!(
            "test{i}(%flag{i}: bool):
              branch %flag{i}, check{i}, test{next}(false)
            check{i}:
              %c{i} = ne %x, {i}
              jump test{next}(%c{i})"
        )
    });
    let sum = return_sum(n, |i| format!("uconvert i64 %flag{i}"));
    main_of(&format!("%c = ge %x, 0\n jump test0(%c)\n{tests}test{n}(%last: bool):\n{sum}"))
}

/// An object that is replaced again and again, each time if the same condition holds.
fn maybe_replace(n: usize) -> String {
    let steps = each(n, |i| {
        format!(
            "branch %c, replace{i}, next{i}(%o{i})
            replace{i}:
              %v{i} = load Cell.v %o{i}
              %w{i} = add %v{i}, %x
              {}
              jump next{i}(%fresh{i})
            next{i}(%o{}: ref<Cell>):",
            cell(&format!("fresh{i}"), format!("%w{i}")),
            i + 1
        )
    });
    let first = cell("o0", "%x");
    main_of(&format!("%c = gt %x, 0\n{first}\n{steps} %v = load Cell.v %o{n}\n return %v"))
}
