//! Stack slots.

use super::{dispatch, each, main_of};

shapes![dispatch_slots, many_slots];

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
