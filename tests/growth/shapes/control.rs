//! Branches, joins and loops.

use super::{cell, commas, each, main_of, return_sum};

shapes![
    flag_tests,
    maybe_replace,
    wide_threading,
    empty_ladder,
    two_switches,
    handler_ladder,
    state_machine,
    filter_nest,
    many_breaks,
    refinement_chain
];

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

/// `%v0` and on, and a join `done` that has a parameter for each and returns their sum. Returns the
/// values, an edge that passes them, an edge that passes zeros, and the join.
fn wide_join(n: usize) -> [String; 4] {
    let params = commas(n, |i| format!("%p{i}: i64"));
    [
        each(n, |i| format!("%v{i} = mul %x, {i}")),
        format!("done({})", commas(n, |i| format!("%v{i}"))),
        format!("done({})", commas(n, |_| "0".to_owned())),
        format!("done({params}):\n{}", return_sum(n, |i| format!("neg %p{i}"))),
    ]
}

/// A switch whose every case decides a branch that passes many arguments on.
fn wide_threading(n: usize) -> String {
    let [values, given, zeros, join] = wide_join(n);
    let cases = commas(n, |i| format!("test({})", i % 2 == 0));
    main_of(&format!(
        "{values} switch %x, {cases}\ntest(%flag: bool):\n branch %flag, {given}, {zeros}\n{join}"
    ))
}

/// Empty labels that fall through to one jump with many arguments.
fn empty_ladder(n: usize) -> String {
    let [values, given, zeros, join] = wide_join(n);
    let tests =
        each(n, |i| format!("%c{i} = eq %x, {i}\n branch %c{i}, label{i}, next{i}\nnext{i}:"));
    let labels = each(n, |i| format!("label{i}:\n jump label{}", i + 1));
    main_of(&format!("{values}{tests} jump {zeros}\n{labels}label{n}:\n jump {given}\n{join}"))
}

/// A dispatch to resume points at the entry, and the same dispatch after a long chain of blocks.
fn two_switches(n: usize) -> String {
    let targets = commas(n, |i| format!("case{i}"));
    let chain =
        each(n, |i| format!("host step(%x) to fine{i} unwind f{i}\nf{i}:\n trap\nfine{i}:"));
    let cases = each(n, |i| format!("case{i}:\n return {i}"));
    main_of(&format!("switch %x, {targets}, start\nstart:\n{chain} switch %x, {targets}\n{cases}"))
}

/// Resources that are acquired in turn, with handlers that each release one and fall into the next.
fn handler_ladder(n: usize) -> String {
    let steps = each(n, |i| {
        format!(
            "%r{i} = host step(%x) to fine{i} unwind failed{i}
            failed{i}:
              %e{i} = catch
              jump cleanup{i}(%e{i})
            cleanup{}(%thrown{i}: any):
              host step(%r{i})
              jump cleanup{i}(%thrown{i})
            fine{i}:",
            i + 1
        )
    });
    main_of(&format!("{steps} jump cleanup{n}(#null)\ncleanup0(%last: any):\n return %x"))
}

/// An irreducible graph: states that can each be entered first, and that step either way.
fn state_machine(n: usize) -> String {
    let states = each(n, |i| {
        format!(
            "state{i}(%n{i}: i64):
              %v{i} = load Cell.v %cell
              %m{i} = add %n{i}, %v{i}
              switch %m{i}, state{}(%m{i}), state{}(%m{i}), done",
            (i + 1) % n,
            i.saturating_sub(1)
        )
    });
    let starts = commas(n, |i| format!("state{i}(%x)"));
    let cell = cell("cell", 1);
    main_of(&format!(
        "{cell}\n store_global kept %cell\n switch %x, {starts}\n{states}done:\n return %x"
    ))
}

/// Inlined filters, each a loop that only enters the next and that has a variable of its own.
fn filter_nest(n: usize) -> String {
    let heads = each(n, |i| format!("head{i}(%i{i}: i64):\n jump head{}(%i{i})", i + 1));
    let latches = each(n, |outwards| {
        let i = n - 1 - outwards;
        format!("%c{i} = eq %next, {i}\n branch %c{i}, head{i}(%next), after{i}\nafter{i}:")
    });
    main_of(&format!(
        "jump head0(%x)
        {heads}head{n}(%i: i64):
          %next = add %i, 1
          %negative = lt %next, 0
          branch %negative, head{n}(%next), take
        take:
        {latches} return %next"
    ))
}

/// A loop that is worth peeling, with many `break`s and as many values that are used after it.
fn many_breaks(n: usize) -> String {
    let (params, first) = (commas(n, |i| format!("%p{i}: i64")), commas(n, |i| i.to_string()));
    let rotated = commas(n, |i| format!("%p{}", (i + 1) % n));
    let sum = return_sum(n, |i| format!("neg %p{i}"));
    main_of(&format!(
        "jump loop({first})
        loop({params}):
          %valid = ge %x, -9
          guard %valid before 0
          switch %p0, loop({rotated}), {}
        done:
        {sum}",
        commas(n, |_| "done".to_owned())
    ))
}

/// One value that is tested and refined again in each of a long chain of blocks.
fn refinement_chain(n: usize) -> String {
    let links = each(n, |i| {
        format!(
            "%r{} = guard_type ref<Cell> %r{i} before {i}
              %c{i} = lt %x, {}
              branch %c{i}, next{i}, out{i}
            out{i}:
              %v{i} = load Cell.v %r{0}
              return %v{i}
            next{i}:",
            i + 1,
            n - i
        )
    });
    main_of(&format!("%r0 = load_global kept\n{links} return %x"))
}
