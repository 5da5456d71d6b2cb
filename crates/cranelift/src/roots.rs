//! Stack maps: how a collector finds, and may change, the references that machine code holds.
//!
//! Cranelift's own stack maps do not serve. They treat every call as a point that may collect, they
//! list single words and so part a payload from its tag, and finding them means walking native frames.
//! Instead, a function that holds references keeps a [`Record`] in its frame, linked to its caller's.

use std::cell::Cell;
use std::sync::Arc;

use unheap::ir::Repr;

/// Where a value is among the 64-bit cells of a frame, counted from the start of the [`Record`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RootPlace {
    pub(crate) first_cell: u32,
    pub(crate) word_count: u8,
    pub(crate) repr: Repr,
}

/// The references of a frame at one instruction that may collect.
#[derive(Debug)]
pub(crate) struct StackMap {
    /// Those that are in every map of the function, because listing them would take quadratic space.
    pub(crate) long_lived: Arc<[RootPlace]>,
    pub(crate) live: Box<[RootPlace]>,
}

/// The first cells of a frame that holds references.
#[repr(C)]
pub(crate) struct Record {
    /// The first cell of every frame belongs to its exits.
    _exit_id: u64,
    pub(crate) caller: *mut Record,
    /// Null before the first instruction that may collect, and during an exit.
    pub(crate) map: *const StackMap,
    /// The chain, for unlinking.
    pub(crate) chain: *const RootChain,
}

/// The compiled frames in progress that hold references, for one thread or coroutine.
///
/// A host keeps one where its collector can reach it, and gives its address in
/// [`Host::root_chain`](crate::Host::root_chain).
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct RootChain {
    innermost: Cell<*mut Record>,
}

/// A reference in a compiled frame.
#[derive(Debug)]
pub struct Root<'a> {
    repr: Repr,
    words: &'a mut [u64],
}

impl Root<'_> {
    /// `ref` or `any`. A `ref` may be null, and an `any` may have any tag.
    pub fn repr(&self) -> Repr {
        self.repr
    }

    /// Its words, each zero-extended. A collector that moves the object writes the new address here.
    pub fn words(&mut self) -> &mut [u64] {
        self.words
    }
}

impl RootChain {
    /// A chain with no frames.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs `call`, which enters machine code. If a panic unwinds compiled frames, this unlinks them.
    pub fn enter<R>(&self, call: impl FnOnce() -> R) -> R {
        struct Restore<'a>(&'a RootChain, *mut Record);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                self.0.innermost.set(self.1);
            }
        }
        let _restore = Restore(self, self.innermost.get());
        call()
    }

    /// Visits each reference that a frame, or a frame state of it, may still use; innermost frame first.
    ///
    /// # Safety
    /// Every frame in the chain is in an instruction that allocates or may collect, or in its exit. A
    /// panic has left frames only through [`enter`](Self::enter), and `longjmp` has left none.
    pub unsafe fn for_each_root(&self, mut visit: impl FnMut(Root<'_>)) {
        let mut record = self.innermost.get();
        while !record.is_null() {
            // SAFETY: a linked record is in a live frame, whose code owns the map.
            let (caller, map) = unsafe { ((*record).caller, (*record).map.as_ref()) };
            for place in map.into_iter().flat_map(|map| map.long_lived.iter().chain(&map.live)) {
                // SAFETY: the code has written the cells that its map lists, and waits in a call.
                let words = unsafe {
                    let first = record.cast::<u64>().add(place.first_cell as usize);
                    std::slice::from_raw_parts_mut(first, place.word_count.into())
                };
                visit(Root { repr: place.repr, words });
            }
            record = caller;
        }
    }
}
