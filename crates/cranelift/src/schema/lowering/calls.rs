//! Machine code that calls the runtime's operations and constructors, and finds indirect callees.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, types};

use super::Lowering;
use crate::link_table::LinkTable;
use crate::schema::description::{Arguments, Callable, Form};
use crate::schema::run;
use crate::{Emitter, Held, Status, Word};

impl Lowering<'_> {
    /// Calls a thunk, and gives its result. If it panics, an operation leaves and a constructor gives null.
    pub(super) fn call(
        &mut self,
        emit: &mut Emitter<'_>,
        callable: &Callable,
        arguments: &[Held],
        is_constructor: bool,
    ) -> Option<Held> {
        let Arguments { places, rest, word_count } =
            self.description.arrange(callable, arguments.len());
        let start = emit.shared_scratch(&mut self.words, word_count);
        let words = start.into();
        for (place, &argument) in places.iter().zip(arguments) {
            self.write(emit, place.form, (words, place.offset), argument);
        }
        if let Some([header, first, count]) = rest {
            let first = emit.ins().iadd_imm_u(start, first as i64);
            emit.store(first, words, header);
            emit.store(Word::wide(count as u64), words, header + 8);
        }
        let thunk = Word::wide(callable.thunk as usize as u64);
        let [status] = emit.call(thunk, &[emit.context().into(), words], [types::I32]);
        let returned = emit.enter_cold_if(status);
        if callable.throws {
            let (panicked, threw) = (emit.cold_block(), Status::Threw as u64);
            let has_thrown = emit.compare_with(IntCC::Equal, status.into(), threw);
            emit.branch_unless(has_thrown, panicked);
            let exception = self.read(emit, Form::Value, (words, 0));
            emit.throw(exception);
            emit.switch_to(panicked);
        }
        // Only a module that counts has a guard after each `new`. In any other, nothing can leak.
        let is_guarded = is_constructor && emit.module().counts_references();
        if is_guarded {
            emit.store(Word::wide(0), words, 0);
            emit.ins().jump(returned, &[]);
        } else if is_constructor {
            emit.return_status(Status::Exited);
        } else {
            emit.leave();
        }
        emit.switch_to(returned);
        let form = match callable.result? {
            Form::Pointer { layout, tag, .. } if is_guarded => {
                Form::Pointer { layout, tag, is_nullable: true }
            }
            form => form,
        };
        Some(self.read(emit, form, (words, 0)))
    }

    /// The link for an indirect call. A function that was declared after the latest compilation has none.
    pub(super) fn find_link(&self, emit: &mut Emitter<'_>, identity: Word) -> Word {
        let table = Word::wide(self.world.link_addresses.as_ptr() as u64);
        let [addresses, count] = [0, 8].map(|offset| emit.load(types::I64, table, offset));
        let index = LinkTable::index(emit, identity);
        let is_linked = emit.ins().icmp(IntCC::UnsignedLessThan, index, count);
        let (linked, missing) = (emit.block(), emit.cold_block());
        emit.ins().brif(is_linked, linked, &[], missing, &[]);
        emit.switch_to(missing);
        emit.call_rust_rarely(run::refuse_missing, [emit.context().into()]);
        emit.leave();
        emit.switch_to(linked);
        LinkTable::load_address(emit, addresses, index)
    }
}
