//! Instructions that become reads and assignments of variables.

use smallvec::{SmallVec, smallvec};

use super::Rewriter;
use super::variables::Cell;
use crate::ir::{BinaryOp, Cond, Const, Field, Inst, NewInst, Op, Repr, Storage, UnaryOp, Value};
use crate::passes::objects::heap::{Object, Part, Record, ShapeId, Status};
use crate::passes::objects::plan::{Held, Move};
use crate::passes::objects::sparse::Index;

impl<'a> Rewriter<'_, '_, 'a> {
    pub(super) fn create(&mut self, object: Object, shape: ShapeId) {
        let (module, inst) = (self.module, self.inst());
        let mut args = 0..;
        // The constant of the last default, since most fields of an object share one.
        let mut last = None;
        for part in self.shapes.get(shape).parts(module) {
            let decl = part.decl(module);
            let value = match last {
                _ if decl.is_required() => {
                    let arg = self.editor.args(inst)[args.next().expect("the range is endless")];
                    if self.plan.symbols[arg].object().is_some() {
                        continue;
                    }
                    let narrowed = self.narrow(arg, decl.storage());
                    self.known(narrowed)
                }
                Some((default, value)) if default == decl.default() => value,
                _ => last.insert((decl.default(), self.known_const(decl.default()))).1,
            };
            self.assign(object, Cell::Part(part), value);
        }
        if !self.shapes.get(shape).sparse.is_empty() {
            self.compute_keys(object, shape);
        }
        self.editor.remove(inst);
    }

    /// What a load would give after storing the value.
    #[inline]
    pub(super) fn narrow(&mut self, value: Value, storage: Storage) -> Value {
        let (bits, is_signed) = match storage {
            Storage::Full(_) => return value,
            Storage::I8 => (8, true),
            Storage::U8 => (8, false),
            Storage::I16 => (16, true),
            Storage::U16 => (16, false),
        };
        let value = self.editor.resolve(value);
        if let Some(constant) = self.editor.as_const(value) {
            return self.editor.constant(storage.stored(constant));
        }
        if !is_signed {
            return self.with_const(Op::Binary(BinaryOp::And), value, Const::I32((1 << bits) - 1));
        }
        let raised = self.with_const(Op::Binary(BinaryOp::Shl), value, Const::I32(32 - bits));
        self.with_const(Op::Binary(BinaryOp::Shr), raised, Const::I32(32 - bits))
    }

    pub(super) fn with_const(&mut self, op: Op, left: Value, right: Const) -> Value {
        let right = self.editor.constant(right);
        self.emit_value(op, &[left, right])
    }

    /// Whether a conditional object is virtual in this shape or, given none, real.
    pub(super) fn is_selected(&mut self, object: Object, shape: Option<ShapeId>) -> Value {
        let selector = self.get(object, Cell::Selector);
        self.with_const(Op::Compare(Cond::Eq), selector, Const::I32(ShapeId::selector(shape)))
    }

    /// Runs a copy of the instruction if the object, its argument at `position`, is real. With
    /// `otherwise`, returns the copy's result or that.
    pub(super) fn repeat_if_real(
        &mut self,
        object: Object,
        position: usize,
        otherwise: Option<Value>,
    ) -> Option<Value> {
        let inst = self.inst();
        let mut args = SmallVec::<[Value; 4]>::from_slice(self.editor.args(inst));
        args[position] = self.get(object, Cell::Real(self.editor.repr(args[position])));
        let is_real = self.is_selected(object, None);
        let results = self.when(is_real, otherwise.as_slice(), |rewriter| {
            let copy = rewriter.stand_in(rewriter.editor.op(inst), &args);
            rewriter.editor.results(copy).collect()
        });
        results.first().copied()
    }

    /// Emits an instruction that takes over the frame state of the current one.
    fn stand_in(&mut self, op: Op, args: &[Value]) -> Inst {
        let (old, position) = (self.inst(), self.position());
        let new = NewInst::new(op, args)
            .with_state(self.editor.state_of(old))
            .made_from(self.editor, self.made_from);
        let new = self.editor.insert(position, new);
        self.drafts.hand_over(old, new);
        new
    }

    pub(super) fn access(
        &mut self,
        object: Object,
        record: &Record<'a>,
        linked: bool,
        key: Option<u8>,
    ) {
        let (module, inst) = (self.module, self.inst());
        let op = self.editor.op(inst);
        let may_be_real = record.is_virtual() && record.form.may_be_real_object(module);
        let answer = match op {
            Op::Load(field) | Op::LoadElement(field) => match self.part(field, key) {
                Some(part)
                    if !may_be_real && self.shapes.any_has(module, record.form.shapes, part) =>
                {
                    let read = self.read(object, Cell::Part(part));
                    self.replace_with_read(
                        self.editor.result(inst).expect("a load has a result"),
                        read,
                    );
                    return self.editor.remove(inst);
                }
                Some(part) if self.shapes.any_has(module, record.form.shapes, part) => {
                    self.get(object, Cell::Part(part))
                }
                Some(_) => self.editor.constant(module.field(field).default()),
                None => self.select_element(object, record, field, self.editor.args(inst)[1]),
            },
            Op::HasLayout(_) | Op::HasField(_) | Op::IsFrozen => {
                self.test_shapes(object, record, op)
            }
            Op::IsType(_) => {
                let answer = self.test_type(object, record, op);
                return self.editor.fold(inst, &[answer]);
            }
            Op::GuardType(ty) => {
                let passes = self.test_type(object, record, Op::IsType(ty));
                self.stand_in(Op::Guard(true), &[passes]);
                return self.editor.remove(inst);
            }
            Op::Box(_) | Op::Unbox(_) => {
                let repr = self.editor.repr(self.editor.result(inst).expect("it has a result"));
                let null = self.zero(repr);
                let converted =
                    self.repeat_if_real(object, 0, Some(null)).expect("it has a result");
                self.set(object, Cell::Real(repr), converted);
                return self.editor.remove(inst);
            }
            Op::Store(_)
            | Op::StoreElement(_)
            | Op::AddField(_)
            | Op::RemoveField(_)
            | Op::SetLayout(_)
            | Op::Freeze => return self.write(object, record, linked, key, may_be_real),
            _ => unreachable!("{op:?} has no rewrite for a virtual object"),
        };
        let answer = if may_be_real {
            self.repeat_if_real(object, 0, Some(answer)).expect("it has a result")
        } else {
            answer
        };
        self.editor.fold(inst, &[answer]);
    }

    pub(super) fn load_child(&mut self, owner: Object, child: &Move<'a>) {
        let inst = self.inst();
        self.make_moves(std::slice::from_ref(child));
        let real =
            Cell::Real(self.editor.repr(self.editor.result(inst).expect("a load has a result")));
        let own = self.get(child.target, real);
        let loaded = self.repeat_if_real(owner, 0, Some(own)).expect("a load has a result");
        self.set(child.target, real, loaded);
        let (is_real, own) =
            (self.is_selected(owner, None), self.get(child.target, Cell::Selector));
        let none = self.zero(Repr::I32);
        let selector = self.emit_value(Op::Select, &[is_real, none, own]);
        self.set(child.target, Cell::Selector, selector);
        self.editor.remove(inst);
    }

    /// The part that the instruction names, or `None` if its index is a variable. Replacements are not
    /// applied here, so an index that the rewrite has made constant is still a variable, as in the sweep.
    #[inline]
    fn part(&self, field: Field, key: Option<u8>) -> Option<Part> {
        if let Some(key) = key {
            return Some(Part::Element(field, Index::Key(key).encode()));
        }
        let inst = self.inst();
        match self.editor.op(inst) {
            Op::LoadElement(_) | Op::StoreElement(_) => {
                Some(Part::Element(field, self.editor.as_int(self.editor.args(inst)[1])? as u32))
            }
            _ => Some(Part::Field(field)),
        }
    }

    fn write(
        &mut self,
        object: Object,
        record: &Record<'a>,
        linked: bool,
        key: Option<u8>,
        may_be_real: bool,
    ) {
        let (module, inst) = (self.module, self.inst());
        let op = self.editor.op(inst);
        match op {
            Op::Store(field) | Op::StoreElement(field) | Op::AddField(field) if !linked => {
                let stored = *self.editor.args(inst).last().expect("a store has a value");
                let stored = self.narrow(stored, module.field(field).storage());
                let named = self.part(field, key);
                named.into_iter().for_each(|part| self.set(object, Cell::Part(part), stored));
                if let Op::StoreElement(_) = op {
                    self.store_to_others(object, record, field, named, stored);
                }
            }
            Op::SetLayout(_) => {
                let old = record.form.shapes.single().expect("the sweep allows one shape");
                let new = self.shapes.applied(module, old, op);
                let (old, new) = (self.shapes.get(old), self.shapes.get(new));
                for part in new.parts(module).filter(|&part| !old.has(module, part)) {
                    let default = self.known_const(part.decl(module).default());
                    self.assign(object, Cell::Part(part), default);
                }
            }
            _ => {}
        }
        if record.status == Status::Private {
            return self.use_real(0, object);
        }
        if may_be_real {
            self.repeat_if_real(object, 0, None);
        }
        if record.is_conditional() {
            self.change_selector(object, record, op);
        }
        self.editor.remove(inst);
    }

    fn change_selector(&mut self, object: Object, record: &Record<'a>, op: Op) {
        let mut selector = None;
        for old in record.form.shapes.iter() {
            let new = self.shapes.applied(self.module, old, op);
            if new != old {
                let (is_old, new) = (
                    self.is_selected(object, Some(old)),
                    self.editor.constant(ShapeId::selector(Some(new))),
                );
                let other = selector.unwrap_or_else(|| self.get(object, Cell::Selector));
                selector = Some(self.emit_value(Op::Select, &[is_old, new, other]));
            }
        }
        selector.into_iter().for_each(|selector| self.set(object, Cell::Selector, selector));
    }

    /// Whether the object is virtual in a shape that passes the test. If it is real, the result is arbitrary.
    fn test_shapes(&mut self, object: Object, record: &Record<'a>, test: Op) -> Value {
        let passing = record
            .form
            .shapes
            .filter_map(|id| self.shapes.get(id).answer(self.module, test).then_some(id));
        if passing == record.form.shapes {
            return self.editor.constant(true);
        }
        let selected: SmallVec<[Value; 4]> =
            passing.iter().map(|id| self.is_selected(object, Some(id))).collect();
        let any = selected
            .into_iter()
            .reduce(|left, right| self.emit_value(Op::Binary(BinaryOp::Or), &[left, right]));
        any.unwrap_or_else(|| self.editor.constant(false))
    }

    /// Emits a type test of a conditional object. It needs no branch: while the object is virtual
    /// its real reference is null, which is safe to test.
    fn test_type(&mut self, object: Object, record: &Record<'a>, test: Op) -> Value {
        let if_virtual = self.test_shapes(object, record, test);
        let Some(real) = record.form.real else { return if_virtual };
        let if_real = match real.answer(self.module, test) {
            Some(answer) => self.editor.constant(answer),
            None => {
                let real = self
                    .get(object, Cell::Real(self.editor.repr(self.editor.args(self.inst())[0])));
                self.emit_value(test, &[real])
            }
        };
        let is_real = self.is_selected(object, None);
        match (self.editor.as_const(if_real), self.editor.as_const(if_virtual)) {
            (Some(Const::Bool(true)), Some(Const::Bool(false))) => is_real,
            (Some(Const::Bool(false)), Some(Const::Bool(true))) => {
                self.emit_value(Op::Unary(UnaryOp::Not), &[is_real])
            }
            _ => self.emit_value(Op::Select, &[is_real, if_real, if_virtual]),
        }
    }

    /// Emits a comparison of two references. Objects with different names are the same only if both
    /// are real, or their flag says so.
    pub(super) fn compare(&mut self, sides: &[Option<Held<'a>>; 2], are_aliases: bool) {
        let inst = self.inst();
        let op = self.editor.op(inst);
        let mut args: SmallVec<[Value; 2]> = self.editor.args(inst).into();
        let may_be_real = sides.iter().flatten().all(|held| held.record.form.real.is_some());
        let same_if_real = may_be_real.then(|| self.compare_reals(sides, &mut args));
        let flag = match sides {
            [Some(left), Some(right)] if are_aliases => {
                Some(self.flag([left.object, right.object]))
            }
            _ => None,
        };
        let same = flag
            .into_iter()
            .chain(same_if_real)
            .reduce(|left, right| self.emit_value(Op::Binary(BinaryOp::Or), &[left, right]));
        let same = same.expect("the sweep has decided every other comparison");
        let result = match op {
            Op::Compare(Cond::Eq) => same,
            Op::Compare(_) => self.emit_value(Op::Unary(UnaryOp::Not), &[same]),
            _ => {
                self.stand_in(Op::Guard(true), &[same]);
                if are_aliases {
                    return self.editor.remove(inst);
                }
                args[1]
            }
        };
        self.editor.fold(inst, &[result]);
    }

    /// Whether both sides are real and the same. It puts their real references in `args`.
    fn compare_reals(&mut self, sides: &[Option<Held<'a>>; 2], args: &mut [Value]) -> Value {
        let mut conditions: SmallVec<[Value; 3]> = smallvec![];
        for (arg, held) in args.iter_mut().zip(sides) {
            if let Some(held) = held {
                *arg = self.get(held.object, Cell::Real(held.repr));
                conditions
                    .extend(held.record.is_virtual().then(|| self.is_selected(held.object, None)));
            }
        }
        conditions.push(self.emit_value(Op::Compare(Cond::Eq), args));
        let same = conditions
            .into_iter()
            .reduce(|left, right| self.emit_value(Op::Binary(BinaryOp::And), &[left, right]));
        same.expect("there is the comparison")
    }

    pub(super) fn keep_alive(&mut self, held: &[Held<'a>]) {
        let module = self.module;
        for &Held { object, repr, record } in held {
            let parts = self.shapes.parts(module, record.alternatives().shapes);
            let is_kept = |part: &Part| {
                part.decl(module).ty().repr().is_managed() && record.link(*part).is_none()
            };
            for cell in parts
                .into_iter()
                .filter(is_kept)
                .map(Cell::Part)
                .chain(record.form.real.map(|_| Cell::Real(repr)))
            {
                let value = self.get(object, cell);
                if self.editor.as_const(value).is_none() {
                    self.emit(Op::KeepAlive, &[value]);
                }
            }
        }
        self.editor.remove(self.inst());
    }

    pub(super) fn reload(&mut self, object: Object, part: Part) {
        let real = self.get(object, Cell::Real(Repr::Ref));
        let value = match part {
            Part::Field(field) => self.emit_value(Op::Load(field), &[real]),
            Part::Element(field, index) => {
                self.with_const(Op::LoadElement(field), real, Const::I64(index.into()))
            }
        };
        self.leftovers.speculative.extend(self.editor.defining_inst(value));
        self.set(object, Cell::Part(part), value);
    }
}
