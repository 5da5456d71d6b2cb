//! Finds functions and pcs for an interpreter that knows only an offset in some bytes.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::function::Function;
use crate::language::Language;

struct Chunk<L: Language> {
    functions: Vec<Rc<Function<L>>>,
    /// By the offset of an instruction: the position of its function, and its pc.
    places: Vec<(u32, u32)>,
}

/// The functions of a program whose bytecode comes in *chunks*: blocks of bytes that each hold several
/// functions, with instructions of any length. A chunk is known by its address.
pub struct Chunks<L: Language>(RefCell<FxHashMap<usize, Chunk<L>>>);

impl<L: Language> Chunks<L> {
    /// The function and the pc of the instruction at an offset, if the chunk has been added. Any other offset
    /// gives the start of its first function.
    #[inline]
    pub fn locate(&self, address: usize, offset: u32) -> Option<(Rc<Function<L>>, usize)> {
        let chunks = self.0.borrow();
        let Chunk { functions, places } = chunks.get(&address)?;
        let (function, pc) = places.get(offset as usize).copied().unwrap_or_default();
        Some((Rc::clone(functions.get(function as usize)?), pc as usize))
    }

    /// Adds a chunk's functions, each with the offsets of its instructions. Their sources should keep the
    /// chunk alive, so that no other gets its address.
    ///
    /// At times this asks `is_in_use` about the functions of each earlier chunk. If it says no, they are dropped
    /// with their code.
    pub fn add(
        &self,
        address: usize,
        functions: impl IntoIterator<Item = (Rc<Function<L>>, Vec<u32>)>,
        is_in_use: impl Fn(&[Rc<Function<L>>]) -> bool,
    ) {
        let mut chunk = Chunk { functions: Vec::new(), places: Vec::new() };
        for (position, (function, offsets)) in (0..).zip(functions) {
            chunk.functions.push(function);
            for (pc, offset) in (0..).zip(offsets) {
                chunk.places.resize(chunk.places.len().max(offset as usize + 1), (0, 0));
                chunk.places[offset as usize] = (position, pc);
            }
        }
        let mut chunks = self.0.borrow_mut();
        // Pruning only a full table, and then leaving room, keeps an addition amortized constant.
        if chunks.len() == chunks.capacity() {
            chunks.retain(|_, chunk| is_in_use(&chunk.functions));
            let live = chunks.len();
            chunks.reserve(live);
        }
        chunks.insert(address, chunk);
    }
}

impl<L: Language> Default for Chunks<L> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<L: Language> fmt::Debug for Chunks<L> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Chunks").finish_non_exhaustive()
    }
}
