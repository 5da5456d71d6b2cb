//! Guards, checks and tests of types.

use cranelift_codegen::ir as clif;
use cranelift_codegen::ir::condcodes::IntCC::{Equal, NotEqual};
use unheap::ir::{Cond, Inst, Layout, Op, Repr, Tag, TagSet, Type};

use super::{Lowering, arithmetic, unknown};
use crate::host::pair;
use crate::{Error, ExitCause, Held, Word};

impl Lowering<'_, '_> {
    pub(super) fn lower_guard(&mut self, inst: Inst) -> Result<(), Error> {
        if self.is_left_to_load(inst)? {
            return Ok(());
        }
        let has_handler = self.function.handler(inst).is_some();
        let failed = match self.function.state_of(inst) {
            Some(_) => self.exit(inst, ExitCause::Guard, &[])?,
            None if has_handler => self.emit.cold_block(),
            None => self.trapped(),
        };
        let refined = self.test(inst, failed)?;
        if let Some((result, refined)) = self.function.result(inst).zip(refined) {
            self.define(result, refined);
        }
        if has_handler && self.function.state_of(inst).is_none() {
            let exception = self.bare_tag(Tag::NULL)?;
            self.emit.throws.push((failed, exception));
            self.deliver_exceptions(inst)?;
        }
        Ok(())
    }

    /// Whether this is a check of bounds that the host's code for the next load makes anyway.
    fn is_left_to_load(&self, check: Inst) -> Result<bool, Error> {
        let function = self.function;
        if function.op(check) != Op::CheckBounds || function.state_of(check).is_none() {
            return Ok(false);
        }
        let Some(load) = function.next_inst(check) else { return Ok(false) };
        let (index, length) = (self.word(check, 0)?, self.word(check, 1)?);
        Ok(matches!(function.op(load), Op::LoadElement(_))
            && function.args(load)[1] == function.args(check)[0]
            && self.may_take_next_exit(load)
            && self.host.load_checks_bounds(&self.emit, load, index, length))
    }

    /// Leaves for `failed` unless the guard or check passes, and gives its result.
    fn test(&mut self, inst: Inst, failed: clif::Block) -> Result<Option<Held>, Error> {
        let (passes, result) = match self.function.op(inst) {
            Op::Guard(truth) => {
                self.emit.branch_when(self.word(inst, 0)?, !truth, failed);
                return Ok(None);
            }
            Op::GuardType(ty) => {
                let value = self.argument(inst, 0)?;
                self.require_type(value, ty, failed)?;
                return Ok(Some(value));
            }
            Op::GuardStack(slot, ty) => {
                let value = self.host.get_stack(&mut self.emit, slot, ty.repr().into())?;
                self.require_type(value, ty, failed)?;
                return Ok(None);
            }
            check @ (Op::Checked(op) | Op::CheckedUnsigned(op)) => {
                let is_signed = matches!(check, Op::Checked(_));
                let operands = [self.word(inst, 0)?, self.word(inst, 1)?];
                let result = arithmetic::checked(&mut self.emit, op, is_signed, operands, failed)?;
                return Ok(Some(Held::single(self.argument(inst, 0)?.ty(), result)));
            }
            Op::GuardValue => {
                let (value, expected) = (self.argument(inst, 0)?, self.argument(inst, 1)?);
                let is_known = expected.words().iter().all(|word| word.known().is_some());
                (self.same_bits(value, expected)?, Some(if is_known { expected } else { value }))
            }
            Op::InvalidationPoint(assumption) => {
                (self.host.holds(&mut self.emit, assumption)?, None)
            }
            Op::CheckBounds => {
                let (index, length) = (self.word(inst, 0)?, self.word(inst, 1)?);
                (arithmetic::compare(&mut self.emit, Cond::ULt, index, length)?, None)
            }
            op => return Err(unknown(op)),
        };
        self.emit.branch_unless(passes, failed);
        Ok(result)
    }

    fn same_bits(&mut self, left: Held, right: Held) -> Result<Word, Error> {
        if self.is_boxed(left.ty().repr()) {
            return Ok(self.host.any_equal(&mut self.emit, left, right));
        }
        let ty = self.emit.type_of(left.word()).as_int();
        let [left, right] = [left, right].map(|held| self.emit.cast(held.word(), ty));
        arithmetic::compare(&mut self.emit, Cond::Eq, left, right)
    }

    pub(super) fn is_type(&mut self, value: Held, ty: Type) -> Result<Word, Error> {
        let (module, tags) = (self.emit.module, self.emit.module.possible_tags(ty));
        let reads_object = self.layout_to_test(value, ty).is_some()
            || !self.is_boxed(value.ty().repr()) && self.splits_objects(value, tags);
        if !reads_object {
            return Ok(self.has_tag_unread(value, tags & module.possible_tags(value.ty())));
        }
        let failed = self.emit.block();
        self.require_type(value, ty, failed)?;
        Ok(self.emit.join_as_truth(failed))
    }

    /// The layout that `ty` demands, unless the value's own type already implies it.
    fn layout_to_test(&self, value: Held, ty: Type) -> Option<Layout> {
        let module = self.emit.module;
        let candidates =
            value.ty().with_tags(module.possible_tags(value.ty()) & module.possible_tags(ty));
        ty.layout().filter(|_| !module.is_subtype(candidates, ty))
    }

    /// Whether `tags` has some but not all of the object tags that a value may have.
    fn splits_objects(&self, value: Held, tags: TagSet) -> bool {
        let objects = self.emit.module.possible_tags(value.ty()) - Tag::NULL;
        !(objects & tags).is_empty() && !objects.is_subset(tags)
    }

    /// Tests the tag without reading the object. For a `ref`, that tests only whether it is null.
    fn has_tag_unread(&mut self, value: Held, tags: TagSet) -> Word {
        let possible = self.emit.module.possible_tags(value.ty());
        if possible.is_subset(tags) || (possible & tags).is_empty() {
            return Word::truth(possible.is_subset(tags));
        }
        if self.is_boxed(value.ty().repr()) {
            return self.host.has_tag(&mut self.emit, value, tags & possible);
        }
        let has_objects = !((possible & tags) - Tag::NULL).is_empty();
        match (has_objects, tags.contains(Tag::NULL) || !possible.contains(Tag::NULL)) {
            (true, true) => Word::truth(true),
            (true, false) => self.emit.compare_with(NotEqual, value.word(), 0).into(),
            (false, _) => self.emit.compare_with(Equal, value.word(), 0).into(),
        }
    }

    pub(super) fn require_type(
        &mut self,
        value: Held,
        ty: Type,
        failed: clif::Block,
    ) -> Result<(), Error> {
        let module = self.emit.module;
        let possible = module.possible_tags(value.ty());
        let tags = module.possible_tags(ty) & possible;
        let has_tag = self.has_tag_unread(value, tags);
        self.emit.branch_unless(has_tag, failed);

        let layout = self.layout_to_test(value, ty);
        let reads_tag = !self.is_boxed(value.ty().repr()) && self.splits_objects(value, tags);
        if layout.is_none() && !reads_tag {
            return Ok(());
        }
        let objects = tags & module.object_tags();
        let passed = (objects != tags).then(|| self.emit.block());
        if let Some(passed) = passed {
            let is_object = self.has_tag_unread(value, objects);
            self.emit.branch_unless(is_object, passed);
        }
        let fits = match layout {
            // A layout has one tag, so the test of the layout covers the tag too.
            Some(layout) => {
                let object = match value.ty().repr() {
                    _ if self.host.boxes_references() => {
                        let ty = value.ty().with_repr(Repr::Ref).with_tags(objects);
                        self.retyped(value, ty)
                    }
                    Repr::Any => {
                        let tag = module.layout(layout).tag();
                        let object = self.host.unbox_value(&mut self.emit, tag, value);
                        let ty = value.ty().with_repr(Repr::Ref).with_tags(tag);
                        self.retyped(Held::single(ty, object), ty)
                    }
                    _ => self.retyped(value, value.ty().with_tags(possible - Tag::NULL)),
                };
                self.host.has_layout(&mut self.emit, object, layout)?
            }
            None => {
                let code = self.host.object_tag(&mut self.emit, value.word())?;
                pair::is_among(self.host, &mut self.emit, code, objects, possible - Tag::NULL)
            }
        };
        self.emit.branch_unless(fits, failed);
        if let Some(passed) = passed {
            self.jump(passed);
            self.emit.switch_to(passed);
        }
        Ok(())
    }
}
