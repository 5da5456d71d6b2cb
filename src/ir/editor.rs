//! The one way to change a function.

mod blocks;
mod insts;
mod shared_states;
mod states;
mod uses;
mod values;

use std::mem::take;
use std::ops::{Deref, DerefMut};

pub use insts::{NewInst, Position};
use uses::UseIndex;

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
/// A function has no use lists. The first [`replace`](Self::replace) indexes the uses, in time linear
/// in the function, and each later one costs only the uses that it changes.
#[derive(Debug)]
pub struct Editor<'a> {
    function: &'a mut Function,
    module: &'a Module,
    error: Option<Error>,
    /// Whether replacements wait for one sweep; see [`Editor::batch`].
    is_batching: bool,
    /// Present from the first replacement outside a batch.
    uses: Option<Box<UseIndex>>,
}

impl<'a> Editor<'a> {
    /// An editor for a function whose declarations are in `module`.
    #[inline]
    pub fn new(function: &'a mut Function, module: &'a Module) -> Self {
        Self { function, module, error: None, is_batching: false, uses: None }
    }

    /// The function's declarations.
    #[inline]
    pub fn module(&self) -> &'a Module {
        self.module
    }

    /// Lends the editor in the mode that the built-in passes use, which needs no index of uses.
    ///
    /// A replacement is only noted, and all uses change in one sweep when the batch ends or on
    /// [`apply_replacements`](Self::apply_replacements). Until then, arguments must be read through
    /// [`resolve`](Self::resolve).
    pub(crate) fn batch(&mut self) -> Batch<'_, 'a> {
        self.apply_replacements();
        Batch { was_batching: std::mem::replace(&mut self.is_batching, true), editor: self }
    }

    /// An editor whose whole life is one [batch](Self::batch).
    pub(crate) fn batching(function: &'a mut Function, module: &'a Module) -> Self {
        Self { function, module, error: None, is_batching: true, uses: None }
    }

    /// Makes a batch of edits with a module that has more declarations than its own.
    pub(crate) fn with_module<R>(
        &mut self,
        module: &Module,
        edit: impl FnOnce(&mut Editor<'_>) -> R,
    ) -> R {
        self.apply_replacements();
        self.uses = None;
        let mut editor = Editor::batching(self.function, module);
        let result = edit(&mut editor);
        let error = editor.error.take();
        drop(editor);
        self.error = self.error.take().or(error);
        result
    }

    /// A copy of the function to [`restore`](Self::restore). It leaves out the names, which cost more
    /// to copy than the code and which no pass changes.
    pub(crate) fn checkpoint(&mut self) -> Function {
        let names = (take(&mut self.function.value_names), take(&mut self.function.block_names));
        let copy = self.function.clone();
        (self.function.value_names, self.function.block_names) = names;
        copy
    }

    /// Goes back to a checkpoint that was taken earlier in this batch.
    pub(crate) fn restore(&mut self, checkpoint: Function) {
        let undone = std::mem::replace(self.function, checkpoint);
        (self.function.value_names, self.function.block_names) =
            (undone.value_names, undone.block_names);
        (self.function.version, self.function.cfg_version) =
            (undone.version + 1, undone.cfg_version + 1);
    }

    /// Returns the first misuse.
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

    /// Says whether the function's retains and releases [have been placed](Function::is_counted).
    pub fn set_counted(&mut self, is_counted: bool) {
        self.function.is_counted = is_counted;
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
            self.function.version += 1;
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
        self.block_of(inst).ok_or_else(|| Error::formatted(format_args!("{inst} has been removed")))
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

/// An editor during a [batch](Editor::batch).
pub(crate) struct Batch<'e, 'a> {
    editor: &'e mut Editor<'a>,
    was_batching: bool,
}

impl<'a> Deref for Batch<'_, 'a> {
    type Target = Editor<'a>;

    fn deref(&self) -> &Editor<'a> {
        self.editor
    }
}

impl<'a> DerefMut for Batch<'_, 'a> {
    fn deref_mut(&mut self) -> &mut Editor<'a> {
        self.editor
    }
}

impl Drop for Batch<'_, '_> {
    fn drop(&mut self) {
        self.editor.apply_replacements();
        self.editor.is_batching = self.was_batching;
    }
}
