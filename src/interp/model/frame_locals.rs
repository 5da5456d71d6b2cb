//! Tests the claims that objects are [frame-local](crate::ir::Function::is_frame_local).

use rustc_hash::FxHashMap;

use crate::interp::fault::require;
use crate::interp::{Datum, Fault};

/// For each object that a frame-local `new` has made, whether it still has its place in the frame.
#[derive(Debug, Default)]
pub(super) struct FrameLocals(FxHashMap<u64, bool>);

impl FrameLocals {
    pub(super) fn add(&mut self, object: Datum) {
        self.0.insert(object.bits(), true);
    }

    pub(super) fn expire(&mut self, object: Datum) {
        self.0.insert(object.bits(), false);
    }

    pub(super) fn check_use(&self, object: Datum) -> Result<(), Fault> {
        require!(
            self.0.get(&object.bits()) != Some(&false),
            FalseClaim,
            "a `frame_local` object is used after its function has ended, or its `new` has run again"
        );
        Ok(())
    }

    /// Checks an object that goes where no native frame limits its life.
    pub(super) fn check_departure(&self, object: Datum, whither: &str) -> Result<(), Fault> {
        require!(
            !self.0.contains_key(&object.bits()),
            FalseClaim,
            "{whither} a `frame_local` object"
        );
        Ok(())
    }
}
