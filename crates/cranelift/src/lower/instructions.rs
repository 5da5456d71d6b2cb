//! Dispatches on an instruction's operation, and lowers those that map to one method of the host.

use cranelift_codegen::ir::InstBuilder;
use unheap::ir::{Block, Cond, Field, Inst, Op, Storage, Type};

use super::{Lowering, arithmetic, unknown};
use crate::{Error, FieldPlace, Held, Word, storage};

impl Lowering<'_, '_> {
    /// Lowers one instruction. If it ends its block and falls through to another, gives that block.
    pub(super) fn lower_inst(&mut self, block: Block, inst: Inst) -> Result<Option<Block>, Error> {
        let (op, result) = (self.function.op(inst), self.function.result(inst));
        if let Some(result) = result {
            self.emit.payload_type = self.payload_types[result.index()];
        }
        if op.is_terminator() {
            return self.lower_terminator(block, inst);
        }
        if op == Op::Profile {
            return Ok(None);
        }
        if op.is_call() {
            self.lower_call(inst)?;
        } else if op.is_guard() {
            self.lower_guard(inst)?;
        } else if matches!(op, Op::Retain | Op::Release | Op::ReleaseStack(_)) {
            self.lower_count(inst)?;
        } else if let Op::Fill(field) | Op::Copy(field, _) = op {
            self.lower_range(inst, field)?;
        } else if let Some(result) = result {
            let held = self.compute(inst, self.function.type_of(result))?;
            self.define(result, held);
        } else {
            self.perform(inst)?;
        }
        Ok(self.function.handler(inst).map(|(normal, exceptional)| {
            // The handler is lowered even if this host never throws here, so it needs a block.
            self.handler_start(exceptional);
            normal
        }))
    }

    pub(super) fn argument(&self, inst: Inst, position: usize) -> Result<Held, Error> {
        self.held(self.function.args(inst)[position])
    }

    pub(super) fn word(&self, inst: Inst, position: usize) -> Result<Word, Error> {
        Ok(self.argument(inst, position)?.word())
    }

    pub(super) fn place(&self, inst: Inst, field: Field) -> Result<FieldPlace, Error> {
        let indexed = matches!(self.function.op(inst), Op::LoadElement(_) | Op::StoreElement(_));
        let index = indexed.then(|| self.word(inst, 1)).transpose()?;
        Ok(FieldPlace { object: self.argument(inst, 0)?, field, index })
    }

    /// An instruction with one result, of type `ty`.
    fn compute(&mut self, inst: Inst, ty: Type) -> Result<Held, Error> {
        let mut held = [Held::single(ty, Word::wide(0)); 3];
        for (place, &argument) in held.iter_mut().zip(self.function.args(inst)) {
            *place = self.held(argument)?;
        }
        let [is_boxed, gives_boxed] = [held[0].ty(), ty].map(|ty| self.is_boxed(ty.repr()));
        let ([first, second, third], emit) = (held, &mut self.emit);
        if let (Some(status), Op::Binary(op)) =
            (self.purpose.undefined_status(), self.function.op(inst))
        {
            arithmetic::return_if_undefined(emit, op, [first.word(), second.word()], status);
        }
        let word = match self.function.op(inst) {
            Op::Unary(op) => arithmetic::unary(emit, op, first.word())?,
            Op::Binary(op) => arithmetic::binary(emit, op, first.word(), second.word())?,
            Op::Compare(cond) if is_boxed => {
                let equal = self.host.any_equal(emit, first, second);
                if cond == Cond::Eq { equal } else { self.negate(equal) }
            }
            Op::Compare(cond) => arithmetic::compare(emit, cond, first.word(), second.word())?,
            Op::Convert(conversion, to) => arithmetic::convert(emit, conversion, first.word(), to)?,
            Op::Select => return Ok(self.select(first.word(), second, third, ty)),
            Op::Box(_) | Op::Unbox(_) if is_boxed && gives_boxed => return Ok(first),
            Op::Box(tag) => return self.host.box_value(emit, tag, first.word()),
            Op::Unbox(tag) => self.host.unbox_value(emit, tag, first),
            Op::BoxPair(_) if is_boxed => {
                return Err(Error::unsupported("a pair that holds a `ref`"));
            }
            Op::BoxPair(tag) => {
                return self.host.box_pair(emit, tag, [first.word(), second.word()]);
            }
            Op::UnboxSecond(tag) => self.host.unbox_second(emit, tag, first),
            Op::IsType(tested) => self.is_type(first, tested)?,
            Op::Assume(_) => return Ok(first),
            Op::New(layout) => {
                let mut required = self.all_held(self.function.args(inst))?;
                let fields = self.emit.module.given_fields(layout);
                for (value, field) in required.iter_mut().zip(fields) {
                    *value = self.as_stored(field, *value);
                }
                if gives_boxed {
                    return self.host.new_boxed(&mut self.emit, layout, &required);
                }
                match self.function.is_frame_local(inst) {
                    true => self.host.new_in_frame(&mut self.emit, layout, &required)?,
                    false => self.host.new_object(&mut self.emit, layout, &required)?,
                }
            }
            Op::Load(field) | Op::LoadElement(field) => {
                let place = self.place(inst, field)?;
                self.emit.may_exit_early = self.may_take_next_exit(inst);
                let loaded = self.host.load(&mut self.emit, place, ty);
                self.emit.may_exit_early = false;
                return loaded;
            }
            Op::LoadWeak(field) => {
                let place = self.place(inst, field)?;
                self.host.load_weak(&mut self.emit, place)?
            }
            Op::HasField(field) => {
                let place = self.place(inst, field)?;
                self.host.has_field(&mut self.emit, place)?
            }
            Op::HasLayout(layout) => self.host.has_layout(emit, first, layout)?,
            Op::IsFrozen => self.host.is_frozen(emit, first.word())?,
            Op::LoadGlobal(global) => return self.host.load_global(emit, global),
            Op::LoadRaw(storage, class) => self.host.load_raw(emit, first.word(), storage, class),
            Op::GetStack(slot, _) => return self.host.get_stack(emit, slot, ty),
            Op::Catch => return Err(Error::new("`catch` stands outside a handler")),
            op => return Err(unknown(op)),
        };
        Ok(Held::single(ty, word))
    }

    fn select(&mut self, condition: Word, if_true: Held, if_false: Held, ty: Type) -> Held {
        let condition = self.emit.value(condition);
        self.assemble(ty, |this, word, ty| {
            let [if_true, if_false] =
                [if_true, if_false].map(|held| this.emit.value_as(held.words()[word], ty));
            this.emit.ins().select(condition, if_true, if_false)
        })
    }

    /// An instruction without a result.
    fn perform(&mut self, inst: Inst) -> Result<(), Error> {
        let op = self.function.op(inst);
        if matches!(op, Op::KillStack(_) | Op::KeepAlive | Op::Rely(_) | Op::AssertVirtual) {
            return Ok(());
        }
        let (first, count) = (self.word(inst, 0)?, self.function.args(inst).len());
        let last = self.argument(inst, count - 1)?;
        match op {
            Op::Store(field) | Op::StoreElement(field) => {
                let (place, value) = (self.place(inst, field)?, self.as_stored(field, last));
                self.host.store(&mut self.emit, place, value)
            }
            Op::AddField(field) => {
                let (place, value) = (self.place(inst, field)?, self.as_stored(field, last));
                self.host.add_field(&mut self.emit, place, value)
            }
            Op::StoreWeak(field) => {
                let place = self.place(inst, field)?;
                self.host.store_weak(&mut self.emit, place, last)
            }
            Op::RemoveField(field) => {
                let place = self.place(inst, field)?;
                self.host.remove_field(&mut self.emit, place)
            }
            Op::SetLayout(layout) => self.host.set_layout(&mut self.emit, first, layout),
            Op::Freeze => self.host.freeze(&mut self.emit, first),
            Op::StoreGlobal(global) => self.host.store_global(&mut self.emit, global, last),
            Op::PutStack(slot) => self.host.put_stack(&mut self.emit, slot, last),
            Op::StoreRaw(storage, class) => {
                self.host.store_raw(&mut self.emit, first, storage, class, last.word());
                Ok(())
            }
            _ => Err(unknown(op)),
        }
    }

    pub(super) fn as_stored(&mut self, field: Field, value: Held) -> Held {
        match self.emit.module.field(field).storage() {
            Storage::Full(_) => value,
            narrow => {
                Held::single(value.ty(), storage::narrow(&mut self.emit, narrow, value.word()))
            }
        }
    }
}
