//! Frame states that are large or deep, and that many exits share.

use super::{commas, each, main_of};

shapes![
    predicates_under_frame,
    threaded_value_in_frame,
    loop_values_in_frame,
    boxes_in_frame,
    deep_frames,
];

/// `n` values, and a frame `^caller` that holds them all after `first`.
pub(super) fn wide_frame(n: usize, first: &str) -> String {
    let values = each(n, |i| format!("%held{i} = mul %x, {i}"));
    format!("{values}^caller = frame after 0({first}, {})\n", commas(n, |i| format!("%held{i}")))
}

/// An inlined predicate whose result an exit holds.
fn predicate(i: usize) -> String {
    format!(
        "%less{i} = lt %x, {i}
          branch %less{i}, test{i}(true), other{i}
        other{i}:
          host look()
          jump test{i}(false)
        test{i}(%flag{i}: bool):
          %valid{i} = ne %x, -{i}
          guard %valid{i} before {i}(%flag{i}) in ^caller
          branch %flag{i}, yes{i}, next{i}
        yes{i}:
          host look()
          jump next{i}
        next{i}:"
    )
}

/// Guards that each end a block of their own.
fn guarded_blocks(n: usize) -> String {
    each(n, |i| {
        format!(
            "%valid{i} = ne %x, {i}
              guard %valid{i} before {i} in ^caller
              host step(%x) to fine{i} unwind failed{i}
            failed{i}:
              return {i}
            fine{i}:"
        )
    })
}

/// Branches to thread, in code that is inlined into a caller with many values.
fn predicates_under_frame(n: usize) -> String {
    let frame = wide_frame(n, "%x");
    main_of(&format!("{frame}{} return %x", each(n, predicate)))
}

/// A value of a threaded block, in a large frame that many later blocks share.
fn threaded_value_in_frame(n: usize) -> String {
    let frame = wide_frame(n, "%flag");
    main_of(&format!(
        "%less = lt %x, 0
          branch %less, test(true), other
        other:
          host look()
          jump test(false)
        test(%flag: bool):
          branch %flag, yes, next
        yes:
          host look()
          jump next
        next:
        {frame}{} return %x",
        guarded_blocks(n)
    ))
}

/// The parameters of a loop that is worth peeling, in a frame that many later blocks share.
fn loop_values_in_frame(n: usize) -> String {
    let (params, held) = (commas(n, |i| format!("%p{i}: i64")), commas(n, |i| format!("%p{i}")));
    let (first, rotated) =
        (commas(n, |i| i.to_string()), commas(n, |i| format!("%p{}", (i + 1) % n)));
    main_of(&format!(
        "jump loop({first})
        loop({params}):
          %valid = ge %x, -9
          guard %valid before 0
          %more = lt %p0, 5
          branch %more, loop({rotated}), done
        done:
        ^caller = frame after 0({held})
        {} return %x",
        guarded_blocks(n)
    ))
}

/// Boxes that only one shared frame holds, so that every exit would need all their recipes.
fn boxes_in_frame(n: usize) -> String {
    let values = each(n, |i| format!("%raw{i} = mul %x, {i}\n %boxed{i} = box int %raw{i}"));
    let guards = each(n, |i| format!("%c{i} = ne %x, {i}\n guard %c{i} before {i} in ^boxes"));
    let boxes = commas(n, |i| format!("%boxed{i}"));
    let body = format!("{values}^boxes = frame after 0({boxes})\n{guards} return %x");
    format!("tag int: i64\n{}", main_of(&body))
}

/// Chains of inlined calls, hundreds deep, whose outermost frame holds a box.
fn deep_frames(n: usize) -> String {
    let levels = each(n, |i| {
        let parent = if i % 500 == 0 { "^top".to_owned() } else { format!("^f{}", i - 1) };
        format!(
            "^f{i} = frame after {i}(%x) in {parent}
              %c{i} = ne %x, {i}
              guard %c{i} before {i} in ^f{i}"
        )
    });
    let body = format!("%boxed = box int %x\n^top = frame after 0(%boxed)\n{levels} return %x");
    format!("tag int: i64\n{}", main_of(&body))
}
