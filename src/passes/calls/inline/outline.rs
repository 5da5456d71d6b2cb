//! What inlining learns from a callee's body alone, kept from one caller to the next.
//!
//! Finding it costs the size of the callee's tables, which also hold all that has been optimized away.
//! Many small callers of one such function must not each pay that.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::slice::{Slice, Slicer};
use super::state_size::{StateSize, StateSizer};
use crate::analysis::{Cfg, Dominators};
use crate::ir::{Block, Func, Function, Identity};

pub(super) struct Outline {
    /// The body that it describes, and the largest slice that was looked for.
    source: (Identity, u64, Option<usize>),
    /// The reachable blocks, in reverse postorder.
    pub(super) blocks: Vec<Block>,
    pub(super) slice: Option<Slice>,
    /// The frame states that a copy would have.
    pub(super) state_size: StateSize,
}

#[derive(Default)]
pub(super) struct Outlines {
    known: FxHashMap<Func, Arc<Outline>>,
    cfg: Cfg,
    dominators: Dominators<Block>,
    slicer: Slicer,
    sizer: StateSizer,
}

impl Outlines {
    /// `largest_slice` is `None` if the function must be copied whole.
    pub(super) fn of(
        &mut self,
        func: Func,
        body: &Function,
        largest_slice: Option<usize>,
    ) -> Arc<Outline> {
        let source = (body.identity().share(), body.version(), largest_slice);
        if let Some(known) = self.known.get(&func).filter(|known| known.source == source) {
            return known.clone();
        }
        self.cfg.compute(body);
        self.dominators.compute(&self.cfg);
        let slice =
            largest_slice.and_then(|largest| self.slicer.slice(body, &self.dominators, largest));
        let outline = Arc::new(Outline {
            source,
            blocks: self.dominators.order().reverse_postorder().to_vec(),
            state_size: if slice.is_some() {
                StateSize::default()
            } else {
                self.sizer.measure(body)
            },
            slice,
        });
        self.known.insert(func, outline.clone());
        outline
    }
}
