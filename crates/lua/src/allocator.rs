//! Rust's allocator. Rust aborts when memory runs out, where Lua raises an error that a script may
//! catch. So the JIT's own allocations fall back on the reserve of `vm/allocate.h`, and work that
//! needs more than that asks first whether there is room.

use std::alloc::{GlobalAlloc, Layout, System};

use crate::vm::raw;

struct WithReserve;

#[global_allocator]
static ALLOCATOR: WithReserve = WithReserve;

fn or_from_reserve(allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let block = allocate();
    if !block.is_null() {
        return block;
    }
    // SAFETY: Rust runs only on the thread that is using the JIT's state.
    unsafe { raw::uh_spend_reserve() };
    allocate()
}

// SAFETY: every block is `System`'s, and each method has the contract of the one that it calls.
unsafe impl GlobalAlloc for WithReserve {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        or_from_reserve(|| unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        or_from_reserve(|| unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above. A failure leaves the block as it was.
        or_from_reserve(|| unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Whether the profile of a function with this many instructions will fit.
pub(crate) fn has_room_to_profile(instructions: usize) -> bool {
    const FITS_IN_RESERVE: usize = 2048;
    instructions <= FITS_IN_RESERVE || raw::uh_has_address_space(512 * instructions) != 0
}

/// Whether there is room to compile such a function, with all that it may inline.
pub(crate) fn has_room_to_compile(instructions: usize) -> bool {
    raw::uh_has_address_space((16 << 20) + 8192 * instructions) != 0
}
