//! The one way to change a function.

mod blocks;
mod insts;
mod states;
mod values;

use std::ops::Deref;

pub use insts::{NewInst, Position};

use super::entities::{Issued, MAX_HANDLES};
use super::error::ensure;
use super::{Block, Edge, Error, Function, Inst, Module, SlotInfo};

/// The most slots of a function, those of inlined frames included.
pub(crate) const MAX_SLOTS: usize = 1 << 20;

/// Changes a function, and reads as one.
///
/// Misuse, such as a foreign handle or a wrong number of arguments, does not panic. The editor
/// skips the edit or makes a placeholder, and [`finish`](Self::finish) returns the first error; the
/// function is then of no further use. Rules that span instructions are the verifier's to check.
///
/// A function has no use lists. [`replace`](Self::replace) only takes a note, and all uses change in
/// one sweep when the editor ends, so nobody else ever sees a replaced value.
#[derive(Debug)]
pub struct Editor<'a> {
    function: &'a mut Function,
    module: &'a Module,
    error: Option<Error>,
}

impl<'a> Editor<'a> {
    /// An editor for a function whose declarations are in `module`.
    #[inline]
    pub fn new(function: &'a mut Function, module: &'a Module) -> Self {
        Self { function, module, error: None }
    }

    /// The function's declarations.
    #[inline]
    pub fn module(&self) -> &'a Module {
        self.module
    }

    /// Applies the replacements, and returns the first misuse.
    #[inline]
    pub fn finish(mut self) -> Result<(), Error> {
        self.error.take().map_or(Ok(()), |error| Err(error.in_function(self.name())))
    }

    /// Returns the first misuse since the last call.
    pub(crate) fn take_error(&mut self) -> Result<(), Error> {
        self.error.take().map_or(Ok(()), Err)
    }

    /// Declares the function's slots. Their count never shrinks.
    pub fn set_slots(&mut self, slots: SlotInfo) {
        let count = self.slots().count();
        let wanted = slots.count();
        self.function.slots = slots;
        self.function.slots.count = count;
        self.cover_slots(wanted);
        self.function.version += 1;
    }

    #[inline]
    fn cover_slots(&mut self, count: usize) {
        if count > MAX_SLOTS {
            self.fail(Error::new(format!(
                "a frame of {count} slots is past the limit of {MAX_SLOTS}"
            )));
        } else if count > self.function.slots.count {
            self.function.slots.count = count;
        }
    }

    #[cold]
    pub(crate) fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    /// Notes a failed check, and says whether the edit may go ahead.
    #[inline]
    fn allows(&mut self, check: Result<(), Error>) -> bool {
        check.map_err(|error| self.fail(error)).is_ok()
    }

    /// The handle of an entry that has been added to a table.
    #[inline]
    fn issue<H: Issued>(&mut self, index: usize) -> H {
        self.allows(check_room::<H>(index));
        self.brand.issue(index)
    }

    #[inline]
    fn check_block(&self, block: Block) -> Result<(), Error> {
        self.check_handle(block, self.block_bound())?;
        ensure!(self.has_block(block), "{block} has been removed");
        Ok(())
    }

    /// The block of an instruction that is this function's and has not been removed.
    #[inline]
    fn check_inst(&self, inst: Inst) -> Result<Block, Error> {
        self.check_handle(inst, self.inst_bound())?;
        self.block_of(inst).ok_or_else(|| Error::new(format!("{inst} has been removed")))
    }

    #[inline]
    fn check_edge(&self, edge: Edge) -> Result<(), Error> {
        self.check_handle(edge, self.edge_bound())
    }
}

#[inline]
fn check_room<H: Issued>(index: usize) -> Result<(), Error> {
    ensure!(
        index < MAX_HANDLES,
        "adding {} is past the limit of {MAX_HANDLES} in a function",
        H::KIND
    );
    Ok(())
}

impl Deref for Editor<'_> {
    type Target = Function;

    #[inline]
    fn deref(&self) -> &Function {
        self.function
    }
}

impl Drop for Editor<'_> {
    #[inline]
    fn drop(&mut self) {
        self.apply_replacements();
    }
}
