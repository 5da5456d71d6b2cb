//! A host with a mark-and-sweep collector. `docs/memory.md` explains it.

#[path = "common/collected.rs"]
mod collected;
mod common;

use self::collected::{Machine, Value};

fn collect(machine: &mut Machine, kept: &mut Value) {
    let mut work = [&machine.stack[..], &[*kept]].concat();
    // SAFETY: compiled code comes here only through a constructor.
    if !unsafe { machine.engine.visit_roots(|root| work.push(*root)) } {
        return;
    }
    while let Some(value) = work.pop() {
        let Value::Pair(mut address) = value else { continue };
        // SAFETY: what is reachable has not been freed.
        let pair = unsafe { address.as_mut() };
        // A pair stays where it is, so its own address is its mark.
        if pair.survivor.replace(address).is_none() {
            work.extend([pair.first, pair.rest]);
        }
    }
    // SAFETY: each pair came from a `Box`, and nothing reaches one that is not marked.
    machine.pairs.retain_mut(|pair| unsafe {
        let is_marked = pair.as_mut().survivor.take().is_some();
        if !is_marked {
            drop(Box::from_raw(pair.as_ptr()));
        }
        is_marked
    });
}

fn main() -> common::Result<()> {
    collected::main()
}
