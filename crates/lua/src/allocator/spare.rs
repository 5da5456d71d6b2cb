//! A range of memory that stays mapped, so that no other thread can take it.

use std::alloc::Layout;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use linked_list_allocator::Heap;
use memmap2::MmapMut;

/// Hands out blocks of its range. No method allocates, so the global allocator can call them.
pub(super) struct Spare {
    mapped: Mutex<Option<(Heap, MmapMut)>>,
    /// Whether any block is out. Every `free` asks, so this is outside the lock.
    is_lending: AtomicBool,
}

impl Spare {
    pub(super) const fn unmapped() -> Spare {
        Spare { mapped: Mutex::new(None), is_lending: AtomicBool::new(false) }
    }

    fn lock(&self) -> MutexGuard<'_, Option<(Heap, MmapMut)>> {
        self.mapped.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether `needed` bytes are free in one piece, after mapping `size` bytes if there is no range.
    pub(super) fn provide(&self, needed: usize, size: usize) -> bool {
        let mut mapped = self.lock();
        if mapped.is_none() {
            *mapped = MmapMut::map_anon(size).ok().map(|mut range| {
                // SAFETY: the range is the heap's alone, and is unmapped only with it.
                (unsafe { Heap::new(range.as_mut_ptr(), size) }, range)
            });
        }
        let Some((heap, _)) = mapped.as_mut() else { return false };
        let Ok(layout) = Layout::array::<u8>(needed) else { return false };
        // SAFETY: the block was just allocated, with this layout.
        heap.allocate_first_fit(layout).map(|it| unsafe { heap.deallocate(it, layout) }).is_ok()
    }

    pub(super) fn unmap_if_unused(&self) {
        self.lock().take_if(|(heap, _)| heap.used() == 0);
    }

    pub(super) fn take(&self, layout: Layout) -> Option<NonNull<u8>> {
        let mut mapped = self.lock();
        let (heap, _) = mapped.as_mut()?;
        let block = heap.allocate_first_fit(layout).ok()?;
        self.is_lending.store(true, Ordering::Relaxed);
        Some(block)
    }

    #[inline]
    pub(super) fn holds(&self, block: *mut u8) -> bool {
        self.is_lending.load(Ordering::Relaxed) && self.contains(block)
    }

    #[cold]
    fn contains(&self, block: *mut u8) -> bool {
        self.lock().as_ref().is_some_and(|(heap, _)| (heap.bottom()..heap.top()).contains(&block))
    }

    /// # Safety
    /// `block` came from [`Spare::take`] with this layout.
    pub(super) unsafe fn give_back(&self, block: *mut u8, layout: Layout) {
        if let (Some((heap, _)), Some(block)) = (self.lock().as_mut(), NonNull::new(block)) {
            // SAFETY: by the caller's promise.
            unsafe { heap.deallocate(block, layout) };
            self.is_lending.store(heap.used() > 0, Ordering::Relaxed);
        }
    }
}
