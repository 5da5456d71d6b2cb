//! Lowers `copy` and `fill` to a loop of the host's own loads and stores, which brings its barriers along.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, types};
use unheap::ir::{Field, Inst, Op};

use super::Lowering;
use crate::{Error, FieldPlace};

impl Lowering<'_, '_> {
    pub(super) fn lower_range(&mut self, inst: Inst, elements: Field) -> Result<(), Error> {
        let op = self.function.op(inst);
        let mut number =
            |position| self.word(inst, position).map(|word| self.emit.value_as(word, types::I64));
        let start = number(1)?;
        let (source, count) = match op {
            Op::Copy(_, source) => (Some((source, number(3)?)), number(4)?),
            _ => (None, number(2)?),
        };
        let array = self.argument(inst, 0)?;
        let given = self.argument(inst, if source.is_some() { 2 } else { 3 })?;

        let (test, done) = (self.emit.block(), self.emit.block());
        let finished = self.emit.builder().append_block_param(test, types::I64);
        let zero = self.emit.ins().iconst(types::I64, 0);
        self.emit.ins().jump(test, &[zero.into()]);
        self.emit.switch_to(test);
        let goes_on = self.emit.ins().icmp(IntCC::SignedLessThan, finished, count);
        self.emit.branch_unless(goes_on, done);

        let next = self.emit.ins().iadd_imm_u(finished, 1);
        let (offset, value) = match source {
            Some((field, from)) => {
                let goes_down = self.emit.ins().icmp(IntCC::SignedGreaterThan, start, from);
                let from_end = self.emit.ins().isub(count, next);
                let offset = self.emit.ins().select(goes_down, from_end, finished);
                let index = Some(self.emit.ins().iadd(from, offset).into());
                let ty = self.emit.module.field(field).ty();
                let place = FieldPlace { object: given, field, index };
                (offset, self.host.load(&mut self.emit, place, ty)?)
            }
            None => (finished, self.as_stored(elements, given)),
        };
        let index = Some(self.emit.ins().iadd(start, offset).into());
        self.host.store(
            &mut self.emit,
            FieldPlace { object: array, field: elements, index },
            value,
        )?;
        self.emit.ins().jump(test, &[next.into()]);
        self.emit.switch_to(done);
        Ok(())
    }
}
