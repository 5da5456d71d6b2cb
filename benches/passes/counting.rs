//! An allocator that counts.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
pub(crate) static FREES: AtomicUsize = AtomicUsize::new(0);
pub(crate) static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
pub(crate) static PEAK_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// There is one thread, so plain loads and stores do, and cost the passes next to nothing.
fn count(freed: usize, taken: usize) {
    let live = LIVE_BYTES.load(Relaxed) + taken - freed;
    LIVE_BYTES.store(live, Relaxed);
    PEAK_BYTES.store(PEAK_BYTES.load(Relaxed).max(live), Relaxed);
    ALLOCATIONS.store(ALLOCATIONS.load(Relaxed) + usize::from(taken > 0), Relaxed);
    FREES.store(FREES.load(Relaxed) + usize::from(taken == 0), Relaxed);
}

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(0, layout.size());
        // SAFETY: the caller's promises are the ones that it needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        count(layout.size(), 0);
        // SAFETY: as above.
        unsafe { System.dealloc(address, layout) }
    }

    unsafe fn realloc(&self, address: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(layout.size(), size);
        // SAFETY: as above.
        unsafe { System.realloc(address, layout, size) }
    }
}
