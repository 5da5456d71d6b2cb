//! Accounts for what a unit allocates: to the collector (`vm/pacing.h`), and against the reserve
//! that serves it when memory runs out (`vm/allocate.h`).

use super::Translator;
use crate::declarations::Operation;
use crate::policy::ALLOCATION_LIMIT;

impl Translator<'_> {
    /// Counts an allocation site. False if the unit has too many, and must leave this one to the VM.
    pub(super) fn budget(&mut self, bytes: usize) -> bool {
        let fits = self.budgeted_bytes + bytes <= ALLOCATION_LIMIT;
        self.budgeted_bytes += if fits { bytes } else { 0 };
        fits
    }

    /// Tells the collector that the interpreter would allocate this much here.
    pub(super) fn charge(&mut self, bytes: usize) {
        self.allocates |= bytes > 0;
        if self.context.is_paced && bytes > 0 {
            let bytes = self.integer(bytes as i64);
            self.host(Operation::Charge, &[bytes]);
        }
    }
}
