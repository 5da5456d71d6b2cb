//! The default code for a change of a count, which is a plain 64-bit word.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, types};

use super::Host;
use crate::{Emitter, Error, Held};

pub(crate) fn retain(
    host: &mut (impl Host + ?Sized),
    emit: &mut Emitter<'_>,
    object: Held,
) -> Result<(), Error> {
    let address = host.count_address(emit, object)?;
    let count = emit.load(types::I64, address, 0);
    let more = emit.ins().iadd_imm_u(count, 1);
    emit.store(more, address, 0);
    Ok(())
}

pub(crate) fn release(
    host: &mut (impl Host + ?Sized),
    emit: &mut Emitter<'_>,
    object: Held,
) -> Result<(), Error> {
    let address = host.count_address(emit, object)?;
    let count = emit.load(types::I64, address, 0);
    let is_last = emit.compare_with(IntCC::Equal, count.into(), 1);
    let (last, shared, done) = (emit.cold_block(), emit.block(), emit.block());
    emit.ins().brif(is_last, last, &[], shared, &[]);

    emit.switch_to(last);
    host.free(emit, object)?;
    emit.ins().jump(done, &[]);

    emit.switch_to(shared);
    let fewer = emit.ins().iadd_imm_u(count, -1);
    emit.store(fewer, address, 0);
    emit.ins().jump(done, &[]);
    emit.switch_to(done);
    Ok(())
}
