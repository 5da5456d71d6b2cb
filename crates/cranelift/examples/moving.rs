//! A host with a copying collector. `docs/memory.md` explains it.

#[path = "common/collected.rs"]
mod collected;
mod common;

use std::ptr::NonNull;

use self::collected::{Machine, Pair, Value, place};

/// Copies a value's pair, unless that has been done, and points the value at the copy.
fn forward(value: &mut Value, copies: &mut Vec<NonNull<Pair>>) {
    if let Value::Pair(pair) = value {
        // SAFETY: no old pair is freed until all are copied.
        let old = unsafe { pair.as_mut() };
        let contents = *old;
        *pair = *old.survivor.get_or_insert_with(|| place(copies, contents));
    }
}

fn collect(machine: &mut Machine, kept: &mut Value) {
    let mut copies = Vec::new();
    // SAFETY: compiled code comes here only through a constructor.
    if !unsafe { machine.engine.visit_roots(|root| forward(root, &mut copies)) } {
        return;
    }
    machine.stack.iter_mut().chain([kept]).for_each(|root| forward(root, &mut copies));
    let mut scanned = 0;
    while let Some(mut copy) = copies.get(scanned).copied() {
        // SAFETY: the copy is alive, and its fields still point to old pairs.
        let copy = unsafe { copy.as_mut() };
        forward(&mut copy.first, &mut copies);
        forward(&mut copy.rest, &mut copies);
        scanned += 1;
    }
    for old in std::mem::replace(&mut machine.pairs, copies) {
        // SAFETY: it came from a `Box`, and nothing points to it any more.
        drop(unsafe { Box::from_raw(old.as_ptr()) });
    }
}

fn main() -> common::Result<()> {
    collected::main()
}
