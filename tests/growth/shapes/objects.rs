//! Allocations that can be taken apart.

use super::{cell, commas, dispatch, each, main_of, nest, return_sum};

shapes![
    many_sites,
    dispatch_regs,
    wide_object,
    try_block,
    nest_shared,
    loop_nest,
    wide_join_pick,
    escapes_before_handler,
    escapes_in_nested_tests,
    objects_in_shared_frame,
    best_of_many,
    wide_object_replaced,
    cases_that_relink,
    list_written_by_calls,
    wide_owner,
    names_in_use,
    bystander,
    list_guards,
];

const READ_JOINED: &str = "done(%o: ref<Cell>):\n %v = load Cell.v %o\n return %v";

/// Allocation sites, in a chain of tests, that all merge into one reference.
fn many_sites(n: usize) -> String {
    let sites = each(n, |i| {
        let site = cell(&format!("o{i}"), i);
        format!("{site}\n %c{i} = eq %x, {i}\n branch %c{i}, done(%o{i}), next{i}\nnext{i}:")
    });
    main_of(&format!("{sites}{}\n jump done(%other)\n{READ_JOINED}", cell("other", "%x")))
}

/// An interpreter's loop with as many cases as registers, each a virtual cell.
fn dispatch_regs(n: usize) -> String {
    let cells = each(n, |i| cell(&format!("r{i}"), "%x"));
    let run =
        dispatch(n, |i| format!("load Cell.v %r{i}"), |i, v| format!("store Cell.v %r{i}, {v}"));
    main_of(&(cells + &run))
}

/// One object whose fields are set one by one, with a way out after each.
fn wide_object(n: usize) -> String {
    let n = n.min(4096);
    let stores = each(n, |i| {
        format!(
            "%v{i} = add %x, {i}
              store Wide.f{i} %o, %v{i}
              %c{i} = eq %x, {i}
              branch %c{i}, done, next{i}
            next{i}:"
        )
    });
    let sum = return_sum(n, |i| format!("load Wide.f{i} %o"));
    let main = main_of(&format!("%o = new Wide\n{stores} jump done\ndone:\n{sum}"));
    format!("layout Wide {{ {} }}\n{main}", commas(n, |i| format!("f{i}: i64")))
}

/// Throwing calls that each fill a virtual cell, and one handler that reads them all.
fn try_block(n: usize) -> String {
    let cells = each(n, |i| format!("%o{i} = new Cell"));
    let calls = each(n, |i| {
        format!(
            "%v{i} = host step(%x) to fine{i} unwind failed{i}
            failed{i}:
              jump handler
            fine{i}:
              store Cell.v %o{i}, %v{i}"
        )
    });
    let sum = return_sum(n, |i| format!("load Cell.v %o{i}"));
    main_of(&format!("{cells}{calls} return 0\nhandler:\n{sum}"))
}

/// Nested loops, whose innermost updates as many cells that were made outside them all.
fn nest_shared(n: usize) -> String {
    let cells = each(n, |i| cell(&format!("o{i}"), i));
    let updates = each(n, |i| {
        let other = i.saturating_sub(1);
        format!(
            "%v{i} = load Cell.v %o{i}\n %w{i} = add %v{i}, %v{other}\n store Cell.v %o{i}, %w{i}"
        )
    });
    main_of(&format!("{cells}{} return %w{}", nest(n, &updates), n - 1))
}

/// Nested loops that carry one object, which each of them replaces.
fn loop_nest(n: usize) -> String {
    let heads = each(n, |i| {
        format!("jump head{i}(0, %o{i})\nhead{i}(%i{i}: i64, %o{}: ref<Cell>):", i + 1)
    });
    let latches = each(n, |outwards| {
        let i = n - 1 - outwards;
        format!(
            "%next{i} = add %i{i}, 1
              %key{i} = add %i{i}, {i}
              {}
              %again{i} = eq %key{i}, %x
              branch %again{i}, head{i}(%next{i}, %fresh{i}), after{i}
            after{i}:",
            cell(&format!("fresh{i}"), format!("%key{i}"))
        )
    });
    main_of(&format!("{}\n{heads} %v = load Cell.v %o{n}\n{latches} return %v", cell("o0", "%x")))
}

/// Objects, and a switch that picks the one that a join reads.
fn wide_join_pick(n: usize) -> String {
    let cells = each(n, |i| cell(&format!("o{i}"), i));
    main_of(&format!("{cells} switch %x, {}\n{READ_JOINED}", commas(n, |i| format!("done(%o{i})"))))
}

/// Adds `%node{i}` to a list, and tests a rare condition.
fn push(i: usize) -> String {
    let tail = i.checked_sub(1).map_or("null".to_owned(), |last| format!("%node{last}"));
    format!(
        "%node{i} = new Node
          store Node.v %node{i}, {i}
          store Node.next %node{i}, {tail}
          %rare{i} = eq %x, -{}",
        i + 1
    )
}

/// A list that may escape after each push, then a loop that makes a trivial temporary.
fn bystander(n: usize) -> String {
    let pushes = each(n, |i| {
        format!(
            "{}
              branch %rare{i}, escape{i}, next{i}
            escape{i}:
              store_global kept %node{i}
              jump next{i}
            next{i}:",
            push(i)
        )
    });
    main_of(&format!(
        "{pushes}
          jump loop(0, 0)
        loop(%i: i64, %sum: i64):
          %more = lt %i, %x
          branch %more, body, done
        body:
          {}
          %valid = ge %sum, 0
          guard %valid before 0(%temporary)
          %v = load Cell.v %temporary
          %added = add %sum, %v
          %next = add %i, 1
          jump loop(%next, %added)
        done:
          return %sum",
        cell("temporary", "%i")
    ))
}

/// A virtual list, with a guard that holds it after each push.
fn list_guards(n: usize) -> String {
    let pushes = each(n, |i| format!("{}\n guard_not %rare{i} before {i}(%node{i})", push(i)));
    main_of(&format!("{pushes} %v = load Node.v %node{}\n return %v", n - 1))
}

/// Cells that escape one by one, between throwing calls whose one handler reads them all.
fn escapes_before_handler(n: usize) -> String {
    let cells = each(n, |i| cell(&format!("o{i}"), i));
    let calls = each(n, |i| {
        format!(
            "%v{i} = host step(%x) to fine{i} unwind failed{i}\n failed{i}:\n jump handler\n fine{i}:\n store_global kept %o{i}"
        )
    });
    main_of(&format!(
        "{cells}{calls} return 0\n handler:\n {}",
        return_sum(n, |i| format!("load Cell.v %o{i}"))
    ))
}

/// Nested tests, in the innermost of which every cell escapes.
fn escapes_in_nested_tests(n: usize) -> String {
    let cells = each(n, |i| cell(&format!("o{i}"), i));
    let tests =
        each(n, |i| format!("%c{i} = gt %x, {i}\n branch %c{i}, then{i}, end{i}\n then{i}:"));
    let escapes = each(n, |i| format!("store_global kept %o{i}"));
    let ends = each(n, |i| format!("jump end{0}\n end{0}:\n host look()", n - 1 - i));
    main_of(&format!(
        "{cells}{tests}{escapes}{ends}{}",
        return_sum(n, |i| format!("load Cell.v %o{i}"))
    ))
}

/// A caller's frame that holds many cells, and as many guards in its inlined callee.
fn objects_in_shared_frame(n: usize) -> String {
    let (cells, held) = (each(n, |i| cell(&format!("o{i}"), i)), commas(n, |i| format!("%o{i}")));
    let guards = each(n, |i| {
        format!(
            "store Cell.v %o{i}, %x\n %c{i} = ne %x, {}\n guard %c{i} before {i} in ^caller",
            i + 100
        )
    });
    main_of(&format!("{cells}^caller = frame after 0({held})\n{guards} return 0"))
}

/// Candidates that may each become the best so far, and are used once more afterwards.
fn best_of_many(n: usize) -> String {
    let candidates = each(n, |i| {
        format!(
            "{}\n %c{i} = eq %x, {i}\n branch %c{i}, next{i}(%o{i}), next{i}(%best{i})\n next{i}(%best{}: ref<Cell>):\n store Cell.v %o{i}, %x",
            cell(&format!("o{i}"), i),
            i + 1
        )
    });
    main_of(&format!("{}\n{candidates}%v = load Cell.v %best{n}\n return %v", cell("best0", "%x")))
}

/// An object with many fields, which is replaced on one arm of each of as many branches.
fn wide_object_replaced(n: usize) -> String {
    let fields = commas(n.min(4000), |i| format!("f{i}: i64"));
    let branches = each(n, |i| {
        format!(
            "%c{i} = eq %x, {i}\n branch %c{i}, fresh{i}, next{i}(%o{i})\n fresh{i}:\n %new{i} = new Wide\n store Wide.f0 %new{i}, {i}\n jump next{i}(%new{i})\n next{i}(%o{}: ref<Wide>):",
            i + 1
        )
    });
    format!("layout Wide {{ {fields} }}\n")
        + &main_of(&format!("%o0 = new Wide\n{branches}%v = load Wide.f0 %o{n}\n return %v"))
}

/// An interpreter's loop, each case of which hangs a new node on a register of its own.
fn cases_that_relink(n: usize) -> String {
    let registers = each(n, |i| format!("%r{i} = new Node"));
    let write = |i, value: &str| {
        format!(
            "%new{i} = new Node\n store Node.v %new{i}, {value}\n store Node.next %r{i}, %new{i}"
        )
    };
    main_of(&(registers + &dispatch(n, |i| format!("load Node.v %r{i}"), write)))
}

/// A list that is handed, after each push, to a call that may write all its numbers.
fn list_written_by_calls(n: usize) -> String {
    let pushes = each(n, |i| format!("{}\n host bump(%node{i})", push(i)));
    "host bump(ref written) only reads [all] writes [Node.v]\n".to_owned()
        + &main_of(&format!("{pushes}%v = load Node.v %node0\n return %v"))
}

/// One object whose many fields each get a new cell.
fn wide_owner(n: usize) -> String {
    let fields = commas(n.min(4000), |i| format!("f{i}: ref"));
    let stores = each(n, |i| {
        format!("{}\n store Wide.f{} %owner, %o{i}", cell(&format!("o{i}"), i), i % 4000)
    });
    format!("layout Wide {{ {fields} }}\n")
        + &main_of(&format!("%owner = new Wide\n{stores} return 0"))
}

/// A chain of joins that may each replace the object, with every name read at the end.
fn names_in_use(n: usize) -> String {
    let joins = each(n, |i| {
        format!(
            "{}\n %c{i} = eq %x, {i}\n branch %c{i}, next{i}(%new{i}), next{i}(%o{i})\n next{i}(%o{}: ref<Cell>):",
            cell(&format!("new{i}"), i),
            i + 1
        )
    });
    main_of(&format!(
        "{}\n{joins}{}",
        cell("o0", "%x"),
        return_sum(n, |i| format!("load Cell.v %o{i}"))
    ))
}
