//! The switches. This file is no module of the runner: it is added to the rewritten library.

use std::io::Write;
use std::iter::{Chain, Flatten};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::LazyLock;
use std::{env, option, vec};

static KNOWN_OFF: [AtomicBool; 1 << 16] = [const { AtomicBool::new(false) }; 1 << 16];
static ACTIVE: LazyLock<Option<usize>> = LazyLock::new(|| env::var("MUTANT").ok()?.parse().ok());

#[inline(always)]
pub(crate) fn on(id: usize) -> bool {
    !KNOWN_OFF[id].load(Relaxed) && ask(id)
}

/// With no mutant on, says which ones the test reaches.
#[cold]
#[inline(never)]
fn ask(id: usize) -> bool {
    if *ACTIVE == Some(id) {
        return true;
    }
    KNOWN_OFF[id].store(true, Relaxed);
    if ACTIVE.is_none() {
        // Not `eprintln!`, which the test harness captures.
        std::io::stderr().write_all(format!("\nreached {id}\n").as_bytes()).unwrap();
    }
    false
}

/// Gives a function's own iterator and a mutant's one type.
pub(crate) fn items<I: Iterator>(
    original: Option<I>,
    mutated: Vec<I::Item>,
) -> Chain<Flatten<option::IntoIter<I>>, vec::IntoIter<I::Item>> {
    original.into_iter().flatten().chain(mutated)
}
