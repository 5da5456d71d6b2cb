//! Stack slots.

use super::{dispatch, each, main_of};

shapes![dispatch_slots, many_slots, locals_live_at_guards];

/// An interpreter's loop with as many cases as registers, each a stack slot.
fn dispatch_slots(n: usize) -> String {
    let slots = each(n, |i| format!("put_stack s{i} %x"));
    let run = dispatch(n, |i| format!("get_stack s{i} i64"), |i, v| format!("put_stack s{i} {v}"));
    main_of(&(slots + &run))
}

/// Slots that are each stored once and read by one host operation.
fn many_slots(n: usize) -> String {
    let uses = each(n, |i| format!("put_stack s{i} %x\n host look() slots(reads [s{i}])"));
    main_of(&(uses + "return 0"))
}

/// A long function that declares one local after another, and guards after each.
fn locals_live_at_guards(n: usize) -> String {
    let locals = each(n, |i| {
        format!("put_stack s{i} %x\n %c{i} = ne %x, -{i}\n guard %c{i} before {i} live [s0..=s{i}]")
    });
    main_of(&(locals + "return 0"))
}
