//! `retain`, `release` and `release_stack`: the test of whether a value is counted, around the host's code.

use unheap::ir::{Inst, Op};

use super::{Lowering, unknown};
use crate::{Emitter, Error, Held, Host};

type Change = fn(&mut dyn Host, &mut Emitter<'_>, Held) -> Result<(), Error>;

impl Lowering<'_, '_> {
    pub(super) fn lower_count(&mut self, inst: Inst) -> Result<(), Error> {
        let release: Change = |host, emit, object| host.release(emit, object);
        let (value, change): (_, Change) = match self.function.op(inst) {
            Op::Retain => (self.argument(inst, 0)?, |host, emit, object| host.retain(emit, object)),
            Op::Release => (self.argument(inst, 0)?, release),
            Op::ReleaseStack(slot) => (self.host.take_stack(&mut self.emit, slot)?, release),
            op => return Err(unknown(op)),
        };
        let possible = self.emit.module.possible_tags(value.ty());
        let counted = possible & self.emit.module.counted_tags();
        if counted.is_empty() {
            return Ok(());
        }
        let ty = value.ty().with_tags(counted);
        let done = (counted != possible).then(|| self.emit.block());
        if let Some(done) = done {
            self.require_type(value, ty.with_layout(None), done)?;
        }
        let object = self.retyped(value, ty);
        change(self.host, &mut self.emit, object)?;
        if let Some(done) = done {
            self.jump(done);
            self.emit.switch_to(done);
        }
        Ok(())
    }
}
