//! The running frame in machine code: moves of its function and of open values, and its varargs.

use std::mem::offset_of;

use unheap::ir::Type;
use unheap_cranelift::clif::condcodes::IntCC;
use unheap_cranelift::clif::{self, InstBuilder, types};
use unheap_cranelift::{Emitter, Word};

use super::host::LuaHost;
use super::layout::{Place, VALUE_SIZE, load_byte, load_pointer, value_at};
use crate::vm::raw;

const TOP: usize = offset_of!(raw::State, top);

pub(super) fn vararg_count(emit: &mut Emitter<'_>) -> clif::Value {
    let count = emit.load(types::I32, emit.frame(), offset_of!(raw::CallInfo, nextraargs));
    emit.ins().uextend(types::I64, count)
}

/// `getCcalls`.
pub(super) fn c_depth(emit: &mut Emitter<'_>) -> clif::Value {
    let calls = emit.load(types::I32, emit.context(), offset_of!(raw::State, c_calls));
    let depth = emit.ins().band_imm_u(calls, 0xFFFF);
    emit.ins().uextend(types::I64, depth)
}

/// Copies the values from `source` up to `end`, of which there is at least one, to `target` and on.
/// Goes to `done` with the end of the copies.
fn copy_values(emit: &mut Emitter<'_>, [source, end, target]: [clif::Value; 3], done: clif::Block) {
    let body = emit.block();
    emit.ins().jump(body, &[source.into(), target.into()]);
    let both = [(); 2].map(|()| emit.builder().append_block_param(body, types::I64));
    emit.switch_to(body);
    let value = Place::at(both[0]).read(emit, Type::ANY);
    Place::at(both[1]).write(emit, value);
    let [source, target] = both.map(|place| emit.ins().iadd_imm_u(place, VALUE_SIZE as i64));
    let has_more = emit.ins().icmp(IntCC::UnsignedLessThan, source, end);
    emit.ins().brif(has_more, body, &[source.into(), target.into()], done, &[target.into()]);
}

/// Makes the values from `source` up to `end` the open values from `target` on. None leave a nil.
fn push_values(emit: &mut Emitter<'_>, [source, end, target]: [clif::Value; 3]) {
    let (none, done) = (emit.block(), emit.block());
    let top = emit.builder().append_block_param(done, types::I64);
    let is_empty = emit.ins().icmp(IntCC::Equal, source, end);
    emit.branch_if(is_empty, none);
    copy_values(emit, [source, end, target], done);
    emit.switch_to(none);
    emit.store(Word::Known(types::I8, 0), target, offset_of!(raw::TValue, tt));
    emit.ins().jump(done, &[target.into()]);
    emit.switch_to(done);
    emit.store(top, emit.context(), TOP);
}

impl LuaHost<'_> {
    fn address_of_slot(&mut self, emit: &mut Emitter<'_>, slot: Word) -> clif::Value {
        let origin = self.origin(emit);
        match slot.known() {
            Some(slot) => emit.ins().iadd_imm_s(origin, slot as i64 * VALUE_SIZE as i64),
            None => {
                let slot = emit.value(slot);
                value_at(emit, origin, slot)
            }
        }
    }

    pub(super) fn move_open_values(&mut self, emit: &mut Emitter<'_>, from: Word, to: Word) {
        let [source, target] = [from, to].map(|slot| self.address_of_slot(emit, slot));
        let end = load_pointer(emit, emit.context(), TOP);
        push_values(emit, [source, end, target]);
    }

    /// The varargs lie right below the frame's function.
    pub(super) fn copy_varargs(&mut self, emit: &mut Emitter<'_>, to: Word) {
        let count = vararg_count(emit);
        let lowest = emit.ins().ineg(count).into();
        let [source, target] = [lowest, to].map(|slot| self.address_of_slot(emit, slot));
        let end = self.origin(emit);
        push_values(emit, [source, end, target]);
    }

    pub(super) fn move_frame(&mut self, emit: &mut Emitter<'_>, distance: Word, varargs: Word) {
        let (function, varargs) =
            (self.address_of_slot(emit, distance), emit.cast(varargs, types::I32));
        emit.store(function, emit.frame(), offset_of!(raw::CallInfo, func));
        emit.store(varargs, emit.frame(), offset_of!(raw::CallInfo, nextraargs));
        self.origin = Some(function);
    }

    pub(super) fn has_room(
        &mut self,
        emit: &mut Emitter<'_>,
        proto: Word,
        end: Word,
    ) -> clif::Value {
        let size = load_byte(emit, proto, offset_of!(raw::Proto, maxstacksize));
        let (size, end) = (emit.ins().uextend(types::I64, size), self.address_of_slot(emit, end));
        let needed = value_at(emit, end, size);
        let last = load_pointer(emit, emit.context(), offset_of!(raw::State, stack_last));
        emit.ins().icmp(IntCC::UnsignedLessThan, needed, last)
    }
}
