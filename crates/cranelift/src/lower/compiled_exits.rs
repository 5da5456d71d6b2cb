//! Both sides of a compiled exit: how a function enters one, and how that reads its inputs and ends.
//!
//! A compiled exit is [a function of the IR](unheap::recover::Tables::expand), called as
//! `(context, frame, transfer, cells) -> status`. It has its own stack maps, so the collector may run in it.

use std::sync::atomic::AtomicUsize;

use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use unheap::ir::Inst;

use super::{Lowering, Purpose};
use crate::exit::{Location, Place};
use crate::{Error, ExitFrame, Held, Word};

/// The position of `cells` among the arguments.
const CELLS_ARGUMENT: usize = 3;

impl Lowering<'_, '_> {
    /// In the block that all exits share: runs the exit's compiled code if it has any, and otherwise goes
    /// on. Gives the exit's id, and the table in which this looks for the code.
    pub(super) fn dispatch_exit(&mut self, exit_count: usize) -> (clif::Value, Vec<AtomicUsize>) {
        let targets = Vec::from_iter((0..exit_count).map(|_| AtomicUsize::new(0)));
        let (cells, emit) = (self.cells_address(), &mut self.emit);
        let id = emit.load(types::I32, cells, 0);
        let index = emit.value_as(id.into(), types::I64);
        let offset = emit.ins().ishl_imm_u(index, 3);
        let place = emit.ins().iadd_imm_u(offset, targets.as_ptr() as i64);
        let target = emit.load(types::I64, place, 0);
        let (compiled, other) = (emit.block(), emit.block());
        emit.ins().brif(target, compiled, &[], other, &[]);

        emit.switch_to(compiled);
        let arguments = [emit.context(), emit.frame(), emit.transfer(), cells].map(Word::from);
        let [status] = emit.call(target.into(), &arguments, [types::I32]);
        emit.return_status(status);
        emit.switch_to(other);
        (id, targets)
    }

    /// A parameter of a compiled exit.
    pub(super) fn read_input(&mut self, location: &Location) -> Held {
        let cells = self.emit.arguments[CELLS_ARGUMENT];
        self.assemble(location.ty(), |this, word, ty| {
            let word = match location.places()[word] {
                Place::Known(bits) => Word::wide(bits),
                Place::Cell { index, bytes } => {
                    let written = clif::Type::int_with_byte_size(bytes.into());
                    let read = written.filter(|it| it.bits() < ty.bits()).unwrap_or(ty);
                    this.emit.load(read, cells, 8 * index as usize).into()
                }
            };
            this.emit.value_as(word, ty)
        })
    }

    /// Offers the `exit` at the end of a compiled exit to the host. Says whether that ended the block.
    pub(super) fn try_resume(&mut self, inst: Inst) -> Result<bool, Error> {
        let function = self.function;
        let (Purpose::Exit { id, .. }, Some(state)) = (self.purpose, function.state_of(inst))
        else {
            return Ok(false);
        };
        let mut frames = Vec::new();
        for data in function.frames(state).map(|frame| function.frame(frame)) {
            let values = Vec::from_iter(data.values().iter().filter_map(|operand| operand.value()));
            self.load_all_roots(&values);
            frames.push(ExitFrame { data, values: self.all_held(&values)? });
        }
        frames.reverse();
        let status = self.host.resume(&mut self.emit, id, &frames)?;
        Ok(status.map(|status| self.emit.return_status(status)).is_some())
    }
}
