//! Rust's allocator, and the memory that is set aside for work that must not fail.
//!
//! Rust aborts when memory runs out, where Lua raises an error that a script may catch. So the JIT's
//! own allocations fall back on the reserve, as those of compiled code do (`vm/allocate.h`), and
//! work that needs more than the reserve first claims a [`Room`].

mod spare;

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_int;
use std::ptr;

use spare::Spare;

use crate::vm::raw;

/// Enough for all that compiled code allocates before its next poll or step, and for the exit there.
/// `ALLOCATION_LIMIT` bounds that.
const NEEDED_BYTES: usize = 3 << 20;
/// The rest is for blocks that outlive a shortage.
const RESERVE_BYTES: usize = 4 << 20;

static RESERVE: Spare = Spare::unmapped();
static ROOM: Spare = Spare::unmapped();

/// A block for a request that the system has refused, or null. The JIT is then suspended.
fn spare_block(layout: Layout) -> *mut u8 {
    // SAFETY: Rust runs only on the thread that is using the JIT's state.
    unsafe { raw::uh_report_shortage() };
    ROOM.take(layout).or_else(|| RESERVE.take(layout)).map_or(ptr::null_mut(), |it| it.as_ptr())
}

fn spare_of(block: *mut u8) -> Option<&'static Spare> {
    [&RESERVE, &ROOM].into_iter().find(|spare| spare.holds(block))
}

struct WithReserve;

#[global_allocator]
static ALLOCATOR: WithReserve = WithReserve;

// SAFETY: every block goes back to where it came from, and each method has the contract of those
// that it calls.
unsafe impl GlobalAlloc for WithReserve {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        let block = unsafe { System.alloc(layout) };
        if block.is_null() { spare_block(layout) } else { block }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above. A failure leaves the block as it was.
        unsafe {
            let is_spare = spare_of(block).is_some();
            let resized =
                if is_spare { ptr::null_mut() } else { System.realloc(block, layout, size) };
            if !resized.is_null() {
                return resized;
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe {
            match spare_of(block) {
                Some(spare) => spare.give_back(block, layout),
                None => System.dealloc(block, layout),
            }
        }
    }
}

/// While this lives, Rust can allocate the bytes that were claimed, whatever other threads take.
pub(crate) struct Room(());

impl Room {
    fn claim(bytes: usize) -> Option<Room> {
        let room = Room(());
        // The system must have as much again, so that the work normally allocates nothing in the room.
        // Blocks that outlive the work would keep the room from being unmapped.
        (ROOM.provide(bytes, bytes) && raw::uh_has_address_space(bytes) != 0).then_some(room)
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        ROOM.unmap_if_unused();
    }
}

/// The instructions of the largest function whose profile needs no room of its own.
pub(crate) const FITS_IN_RESERVE: usize = 2048;

/// Room for the profile of a function with this many instructions.
pub(crate) fn room_to_profile(instructions: usize) -> Option<Room> {
    if instructions <= FITS_IN_RESERVE { Some(Room(())) } else { Room::claim(512 * instructions) }
}

/// Room to compile such a function, with all that it may inline.
pub(crate) fn room_to_compile(instructions: usize) -> Option<Room> {
    Room::claim((16 << 20) + 8192 * instructions)
}

/// A block of Lua's has malloc's alignment.
fn lua_layout(size: usize) -> Layout {
    Layout::from_size_align(size, 16).expect("Lua's blocks are smaller than the address space")
}

#[unsafe(no_mangle)]
extern "C" fn uh_is_reserve_ready() -> c_int {
    RESERVE.provide(NEEDED_BYTES, RESERVE_BYTES).into()
}

#[unsafe(no_mangle)]
extern "C" fn uh_take_from_reserve(size: usize) -> *mut u8 {
    let block = RESERVE.take(lua_layout(size));
    block.expect("compiled code runs only while the reserve has all that it may need").as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn uh_is_from_reserve(block: *mut u8) -> c_int {
    RESERVE.holds(block).into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn uh_return_to_reserve(block: *mut u8, size: usize) {
    // SAFETY: the caller had this block from `uh_take_from_reserve`.
    unsafe { RESERVE.give_back(block, lua_layout(size)) }
}
