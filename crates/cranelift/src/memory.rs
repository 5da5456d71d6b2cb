//! Executable memory, in which many functions share a page.
//!
//! No page is ever writable and executable at once, and none that holds code is ever made writable.
//! To add a function, [`Chunk::rewrite`] fills fresh pages with it and with copies of its
//! neighbours, makes them executable, and has the kernel move them over the old ones in one step. A
//! thread that is running a neighbour sees the same bytes throughout. The pages are private, so a
//! forked process may go on compiling too. Only Linux can move pages like this; elsewhere each
//! function has its own.

mod unwind;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use memmap2::{MmapMut, MmapRaw};

pub(crate) use self::unwind::FrameShape;
use self::unwind::Registration;

const CHUNK_BYTES: usize = if cfg!(target_os = "linux") { 64 << 10 } else { 0 };
/// Functions start on a cache line, so that their speed does not depend on their neighbours.
#[cfg(target_os = "linux")]
const ALIGNMENT: usize = 64;
/// How many chunks are searched for a gap before a new one is mapped.
const CHUNKS_SEARCHED: usize = 4;

/// The chunks that may take more code, by the frame shape of their functions.
#[derive(Default)]
pub(crate) struct Pool(HashMap<FrameShape, VecDeque<Weak<Chunk>>>);

impl Pool {
    /// Copies position-independent code into executable memory.
    pub(crate) fn place(&mut self, code: &[u8], shape: &FrameShape) -> io::Result<Executable> {
        let placed = match self.place_in_gap(code, shape) {
            Some(placed) => placed,
            None => self.place_in_new_chunk(code, shape)?,
        };
        // SAFETY: the range is mapped, and holds the new code.
        unsafe { icache::clear_cache(placed.bytes().as_ptr().cast(), code.len()) }
            .and_then(|()| icache::pipeline_flush_mt())
            .map_err(io::Error::other)?;
        Ok(placed)
    }

    /// Puts code in a gap of one of the first few chunks. A chunk without room goes to the back of
    /// the queue, so that in time every gap is found.
    fn place_in_gap(&mut self, code: &[u8], shape: &FrameShape) -> Option<Executable> {
        let chunks = self.0.get_mut(shape)?;
        for _ in 0..chunks.len().min(CHUNKS_SEARCHED) {
            let Some(chunk) = chunks.pop_front()?.upgrade() else { continue };
            match chunk.add(code) {
                Some(range) => {
                    chunks.push_front(Arc::downgrade(&chunk));
                    return Some(Executable { chunk, range });
                }
                None => chunks.push_back(Arc::downgrade(&chunk)),
            }
        }
        None
    }

    fn place_in_new_chunk(&mut self, code: &[u8], shape: &FrameShape) -> io::Result<Executable> {
        let mut pages = MmapMut::map_anon(code.len().max(CHUNK_BYTES))?;
        pages[..code.len()].copy_from_slice(code);
        let pages = MmapRaw::from(pages.make_exec()?);
        let chunk = Arc::new(Chunk {
            _unwind: shape.register(pages.as_ptr(), pages.len()),
            pages,
            used: Mutex::new([(0, code.len())].into()),
        });
        if code.len() < CHUNK_BYTES {
            self.0.entry(shape.clone()).or_default().push_front(Arc::downgrade(&chunk));
        }
        Ok(Executable { chunk, range: 0..code.len() })
    }
}

/// The code of one function, in executable memory. Dropping it frees the space.
#[derive(Debug)]
pub(crate) struct Executable {
    chunk: Arc<Chunk>,
    range: Range<usize>,
}

impl Executable {
    pub(crate) fn address(&self) -> usize {
        self.bytes().as_ptr() as usize
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the range is in use for as long as this lives.
        unsafe { self.chunk.bytes(self.range.clone()) }
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        self.chunk.remove(&self.range);
    }
}

/// One mapping, which is unmapped when its last function is dropped.
#[derive(Debug)]
struct Chunk {
    /// Declared first, so that the unwinder forgets the addresses before they can be reused.
    _unwind: Registration,
    pages: MmapRaw,
    used: Mutex<Used>,
}

/// The offset at which each function of a chunk ends, by that at which it starts.
type Used = BTreeMap<usize, usize>;

impl Chunk {
    fn used(&self) -> MutexGuard<'_, Used> {
        self.used.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// # Safety
    /// The range stays in use for as long as the result lives.
    unsafe fn bytes(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: a range that is in use is mapped, and its bytes never change.
        unsafe { std::slice::from_raw_parts(self.pages.as_ptr().add(range.start), range.len()) }
    }
}

#[cfg(not(target_os = "linux"))]
impl Chunk {
    fn add(&self, _: &[u8]) -> Option<Range<usize>> {
        None
    }

    fn remove(&self, range: &Range<usize>) {
        self.used().remove(&range.start);
    }
}

#[cfg(target_os = "linux")]
impl Chunk {
    /// Puts code in the first gap that holds it.
    fn add(&self, code: &[u8]) -> Option<Range<usize>> {
        let mut used = self.used();
        let starts =
            [0].into_iter().chain(used.values().map(|end| end.next_multiple_of(ALIGNMENT)));
        let ends = used.keys().copied().chain([self.pages.len()]);
        let (start, _) = starts.zip(ends).find(|(start, end)| start + code.len() <= *end)?;
        self.rewrite(&used, start, code).ok()?;
        used.insert(start, start + code.len());
        Some(start..start + code.len())
    }

    /// Replaces the pages around `start` with copies that also hold `code` there.
    fn rewrite(&self, used: &Used, start: usize, code: &[u8]) -> io::Result<()> {
        // A page that is moved alone becomes a mapping of its own, and a process may have only so
        // many. So when the code crosses into another page, the whole chunk is rewritten, which
        // makes it one mapping again.
        let page = start - start % page_bytes()..(start + 1).next_multiple_of(page_bytes());
        let stays_in_page = page.start < start && start + code.len() <= page.end;
        let span = if stays_in_page { page } else { 0..self.pages.len() };

        let mut copy = MmapMut::map_anon(span.len())?;
        copy[start - span.start..][..code.len()].copy_from_slice(code);
        for (&from, &to) in used.range(..span.end).rev().take_while(|(_, to)| **to > span.start) {
            let kept = from.max(span.start)..to.min(span.end);
            // SAFETY: the caller holds the lock, so the range stays in use.
            let bytes = unsafe { self.bytes(kept.clone()) };
            copy[kept.start - span.start..kept.end - span.start].copy_from_slice(bytes);
        }
        let copy = copy.make_exec()?;
        // SAFETY: the target lies within this chunk, and each byte of it that is in use stays the same.
        let moved = unsafe {
            let (from, to) = (copy.as_ptr().cast_mut(), self.pages.as_mut_ptr().add(span.start));
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            libc::mremap(from.cast(), span.len(), span.len(), flags, to)
        };
        if moved == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // Its pages now belong to the chunk.
        std::mem::forget(copy);
        Ok(())
    }

    /// Frees a function's space, and returns the pages that this empties to the system.
    fn remove(&self, range: &Range<usize>) {
        let mut used = self.used();
        used.remove(&range.start);
        let before = used.range(..range.start).next_back().map_or(0, |(_, &end)| end);
        let after = used.range(range.start..).next().map_or(self.pages.len(), |(&start, _)| start);
        let (first, end) = (before.next_multiple_of(page_bytes()), after - after % page_bytes());
        if first < end.min(range.end) && range.start < end && !used.is_empty() {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: nothing in these pages is in use. If this fails, they merely stay resident.
            _ = unsafe { self.pages.unchecked_advise_range(advice, first, end - first) };
        }
    }
}

#[cfg(target_os = "linux")]
fn page_bytes() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}
