//! Counts the bytes that each thread allocates.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

#[derive(Clone, Copy)]
pub(crate) struct Usage {
    /// In all. A block that grows counts by the difference.
    pub(crate) allocated: u64,
    pub(crate) peak: u64,
    live: u64,
}

impl Usage {
    pub(crate) const NONE: Self = Self { allocated: 0, peak: 0, live: 0 };
}

thread_local!(static USAGE: Cell<Usage> = const { Cell::new(Usage::NONE) });

/// The result of `work`, and the memory that it and an earlier phase have used.
pub(crate) fn measure<T>(earlier: Usage, work: impl FnOnce() -> T) -> (T, Usage) {
    USAGE.set(earlier);
    (work(), USAGE.get())
}

fn resize(old: usize, new: usize) {
    let Usage { allocated, peak, live } = USAGE.get();
    // What is freed may have been allocated before the measurement began.
    let live = (live + new as u64).saturating_sub(old as u64);
    let allocated = allocated + new.saturating_sub(old) as u64;
    USAGE.set(Usage { allocated, peak: peak.max(live), live });
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        resize(0, layout.size());
        // SAFETY: the caller's promises are the ones that it needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        resize(layout.size(), 0);
        // SAFETY: as above.
        unsafe { System.dealloc(address, layout) }
    }

    unsafe fn realloc(&self, address: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        resize(layout.size(), size);
        // SAFETY: as above.
        unsafe { System.realloc(address, layout, size) }
    }
}
