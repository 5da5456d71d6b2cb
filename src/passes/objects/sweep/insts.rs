//! What each instruction does to the objects.

use smallvec::SmallVec;

use super::Sweep;
use crate::ir::{Cond, Const, Inst, Layout, Op, Repr, UnaryOp, Value};
use crate::passes::objects::EscapeReason;
use crate::passes::objects::form::{Form, Link, Object, Part, Record, Shape, ShapeSet, Status};
use crate::passes::objects::plan::{Cut, Goal, Held, Step, Symbol};

impl<'a> Sweep<'a, '_> {
    /// Says whether execution can go on past it.
    #[inline]
    pub(super) fn inst(&mut self, inst: Inst) -> bool {
        let (op, args) = (self.function.op(inst), self.function.args(inst));
        if let Op::New(layout) = op {
            self.create(inst, layout);
            return true;
        }
        if args.iter().all(|&arg| matches!(self.symbol(arg), Symbol::Plain)) {
            self.describe(inst);
            return true;
        }
        match (op, self.symbol(args[0])) {
            _ if op.is_call() => self.call(inst),
            (Op::Unary(UnaryOp::Not), Symbol::Known(value)) => self.answer(inst, !value),
            (Op::Guard(expected), Symbol::Known(value)) if value == expected => {
                self.log(Step::Remove)
            }
            (Op::Guard(_), Symbol::Known(_)) => return self.always_exit(inst),
            (Op::Compare(_) | Op::GuardValue, _) => return self.compare(inst),
            (Op::Select, _) => self.select(inst),
            (_, Symbol::Object(object)) => return self.on_object(inst, object),
            (_, alias @ Symbol::Alias(_)) => self.on_alias(inst, alias),
            _ => self.escape_args(inst),
        }
        true
    }

    fn on_object(&mut self, inst: Inst, object: Object) -> bool {
        match self.function.op(inst) {
            Op::Box(_) | Op::Unbox(_) | Op::Assume(_) => self.convert(inst, object),
            Op::IsType(_) | Op::HasLayout(_) | Op::HasField(_) | Op::IsFrozen => {
                self.test(inst, object)
            }
            Op::GuardType(_) => return self.guard_type(inst, object),
            Op::Load(_) | Op::Store(_) | Op::AddField(_) | Op::RemoveField(_) => {
                return self.access(inst, object);
            }
            Op::LoadElement(_) | Op::StoreElement(_) | Op::SetLayout(_) | Op::Freeze => {
                return self.access(inst, object);
            }
            Op::KeepAlive => self.keep_alive(inst, object),
            Op::Rely(_) => self.ignore_if_virtual(0, object),
            Op::AssertVirtual
                if self.settings.goal != Goal::Sink && self.record(object).is_virtual() =>
            {
                self.plan.assumed.object(object).tally.useful = true;
                self.log(Step::Remove);
            }
            Op::AssertVirtual => {
                self.materialize(&[object], EscapeReason::Other, |_, _| true);
                self.log(Step::UseReal { position: 0, object });
            }
            _ => self.escape_args(inst),
        }
        true
    }

    /// The rule for whatever is not understood.
    pub(super) fn escape_args(&mut self, inst: Inst) {
        let reason = match self.function.op(inst) {
            Op::Return => EscapeReason::Returned,
            Op::Throw => EscapeReason::Thrown,
            Op::PutStack(_) => EscapeReason::Slot,
            Op::Select => EscapeReason::Selected,
            Op::New(_)
            | Op::Store(_)
            | Op::StoreElement(_)
            | Op::AddField(_)
            | Op::StoreGlobal(_) => EscapeReason::Stored,
            _ => EscapeReason::Other,
        };
        for position in 0..self.function.args(inst).len() {
            self.escape_arg(inst, position, reason);
        }
        self.describe(inst);
    }

    pub(super) fn escape_arg(&mut self, inst: Inst, position: usize, reason: EscapeReason) {
        let arg = self.function.args(inst)[position];
        self.leak_value(arg, reason);
        if let Some(object) = self.object_of(arg) {
            self.log(Step::UseReal { position, object });
        }
    }

    fn create(&mut self, inst: Inst, layout: Layout) {
        let (function, module) = (self.function, self.module);
        let object = Object(self.memory.objects[inst.index()]);
        if self.plan.assumed.object(object).pinned.is_some() {
            return self.escape_args(inst);
        }
        let mut shape = Shape { layout, frozen: false, length: None, code: None, present: &[] };
        let mut links = SmallVec::<[Link; 4]>::new();
        for (position, (&field, &arg)) in
            module.required_fields(layout).iter().zip(function.args(inst)).enumerate()
        {
            match function.as_const(arg) {
                Some(Const::Func(code)) if module.code_field(layout) == Some(field) => {
                    shape.code = Some(code)
                }
                Some(Const::I64(length))
                    if module.array(layout).is_some_and(|array| array.length() == field) =>
                {
                    shape.length = u32::try_from(length)
                        .ok()
                        .filter(|&length| length as usize <= self.settings.max_array_length);
                }
                _ => links.extend(self.link_to(inst, position, Part::Field(field))),
            }
        }
        links.sort_unstable_by_key(|link| link.part);
        let shape = self.plan.shapes.intern(shape);
        let form = Form { shapes: ShapeSet::of(shape), real: None };
        let record = Record::plain(Status::Virtual, form);
        if !links.is_empty() {
            self.relink(object, record, &links);
        } else if *self.last_created == record {
            self.tables.set(&mut self.table, object, Some(self.last_created));
        } else {
            self.last_created = self.set(object, record);
        }
        links.iter().for_each(|link| self.plan.assumed.connect(object, link.object));
        self.plan.assumed.object(object).tally.useful |= !links.is_empty();
        self.define(inst, Symbol::Object(object));
        self.log(Step::Create(object, shape));
    }

    /// The link that storing an argument in a virtual object makes. Without one it is a plain value.
    pub(super) fn link_to(&mut self, inst: Inst, position: usize, part: Part) -> Option<Link> {
        match self.symbol(self.function.args(inst)[position]) {
            Symbol::Plain | Symbol::Known(_) => None,
            Symbol::Object(object) if self.record(object).status != Status::Leaked => {
                self.plan.assumed.object(object).tally.useful = true;
                Some(Link { part, object, deferred: false, by: Some(inst) })
            }
            Symbol::Object(_) | Symbol::Alias(_) => {
                self.escape_arg(inst, position, EscapeReason::Stored);
                None
            }
        }
    }

    #[inline]
    pub(super) fn define(&mut self, inst: Inst, symbol: Symbol) {
        let result = self.function.result(inst).expect("it has a result");
        self.plan.boxes |= self.function.repr(result) == Repr::Any;
        self.plan.symbols[result.index()] = symbol;
    }

    /// Removes an instruction whose result is an object.
    pub(super) fn forward(&mut self, inst: Inst, object: Object) {
        self.define(inst, Symbol::Object(object));
        self.log(Step::Remove);
    }

    fn answer(&mut self, inst: Inst, value: bool) {
        self.define(inst, Symbol::Known(value));
        self.log(Step::Answer(value));
    }

    fn always_exit(&mut self, inst: Inst) -> bool {
        if self.plan.assumed.keeps_edges {
            self.escape_args(inst);
            return true;
        }
        self.describe(inst);
        self.plan.cuts.push(Cut::Exit(inst));
        false
    }

    /// Drops an instruction that does nothing when this argument is virtual.
    pub(super) fn ignore_if_virtual(&mut self, position: usize, object: Object) {
        let record = self.record(object);
        if !record.is_virtual() {
            self.log(Step::UseReal { position, object });
        } else if record.form.real.is_some() {
            self.charge(record, 1.0);
            self.log(Step::OnlyIfReal { position, object });
        } else {
            self.log(Step::Remove);
        }
    }

    fn convert(&mut self, inst: Inst, object: Object) {
        let record = self.record(object);
        let changes_repr = !matches!(self.function.op(inst), Op::Assume(_));
        let yields_object = self
            .function
            .result(inst)
            .is_some_and(|result| self.function.repr(result).is_managed());
        if record.form.shapes.is_empty() || !yields_object {
            // Only what is real can be unboxed to a number.
            self.log_real_side(inst, object, record);
        } else if changes_repr
            && record.is_virtual()
            && record.form.real.is_some_and(|real| real.foreign)
        {
            self.charge(record, 1.0);
            self.define(inst, Symbol::Object(object));
            self.log(Step::Access { object, record, linked: false });
        } else {
            self.forward(inst, object);
        }
    }

    /// For an instruction that is undefined unless the object is real.
    pub(super) fn log_real_side(&mut self, inst: Inst, object: Object, record: &Record<'a>) {
        if !record.is_virtual() || record.form.real.is_none() {
            return self.escape_args(inst);
        }
        self.log(Step::UseReal { position: 0, object });
        for position in 1..self.function.args(inst).len() {
            self.escape_arg(inst, position, EscapeReason::Stored);
        }
    }

    /// The result of a test, if every alternative gives the same.
    fn decide(&self, record: &Record<'a>, test: Op) -> Option<bool> {
        let module = self.module;
        let mut answers =
            record.form.shapes.iter().map(|id| self.plan.shapes.get(id).answer(module, test));
        if record.status == Status::Leaked {
            let shape = self.plan.shapes.get(record.form.shapes.single()?);
            let is_stable = match test {
                Op::HasLayout(layout) => !module.layout(layout).is_changing(),
                _ => matches!(test, Op::IsType(_) | Op::GuardType(_)),
            };
            return answers.next().filter(|_| is_stable || shape.frozen);
        }
        let first = answers.next()?;
        let real_agrees = match record.form.real.filter(|_| record.is_virtual()) {
            None => true,
            Some(real) if matches!(test, Op::IsType(_) | Op::GuardType(_)) => {
                real.answer(module, test) == Some(first)
            }
            Some(_) => !record.form.may_be_real_object(module),
        };
        (real_agrees && answers.all(|answer| answer == first)).then_some(first)
    }

    fn test(&mut self, inst: Inst, object: Object) {
        let record = self.record(object);
        if let Some(value) = self.decide(record, self.function.op(inst)) {
            self.plan.assumed.object(object).tally.useful = true;
            self.answer(inst, value);
        } else if record.is_virtual() {
            self.charge(record, 1.0);
            self.log(Step::Access { object, record, linked: false });
        } else {
            self.escape_args(inst);
        }
    }

    fn guard_type(&mut self, inst: Inst, object: Object) -> bool {
        let (module, op) = (self.module, self.function.op(inst));
        let Op::GuardType(ty) = op else { unreachable!("it is a type guard") };
        let record = self.record(object);
        match self.decide(record, op) {
            Some(true) => {
                self.forward(inst, object);
                return true;
            }
            Some(false) => return self.always_exit(inst),
            None => self.describe(inst),
        }
        // Its frame state may have materialized the object.
        let record = self.record(object);
        if !record.is_virtual() {
            self.escape_arg(inst, 0, EscapeReason::Other);
            return true;
        }
        self.charge(record, 1.0);
        self.define(inst, Symbol::Object(object));
        self.log(Step::Access { object, record, linked: false });

        let shapes = record
            .form
            .shapes
            .filter_map(|id| self.plan.shapes.get(id).answer(module, op).then_some(id));
        let mut real = record.form.real.filter(|real| real.answer(module, op) != Some(false));
        real.iter_mut().for_each(|real| real.ty = module.meet(real.ty, ty.with_repr(Repr::Any)));
        let status = if shapes.is_empty() { Status::Leaked } else { Status::Virtual };
        self.reshape(
            object,
            Record { status, form: Form { shapes, real }, ..*record },
            record.links,
        );
        true
    }

    /// Sets a record whose shapes have changed, without the links to parts that they lack.
    pub(super) fn reshape(&mut self, object: Object, record: Record<'a>, links: &[Link]) {
        let stays =
            |link: &&Link| self.plan.shapes.any_has(self.module, record.form.shapes, link.part);
        let links: SmallVec<[Link; 8]> = links.iter().filter(stays).copied().collect();
        self.relink(object, record, &links);
    }

    fn held(&mut self, value: Value) -> Option<Held<'a>> {
        let object = self.object_of(value)?;
        Some(Held { object, repr: self.function.repr(value), record: self.record(object) })
    }

    /// Whether two references are the same, if that is known.
    fn identical(&self, args: &[Value], sides: [Option<Held<'a>>; 2]) -> Option<bool> {
        if let [Some(left), Some(right)] = sides
            && left.object == right.object
        {
            return Some(true);
        }
        let is_distinct = |side: usize| {
            let other = args[1 - side];
            let is_constant = self.function.as_const(other).is_some();
            sides[side].is_some_and(|held| match held.record.status {
                Status::Virtual => held.record.form.real.is_none(),
                Status::Private => !matches!(self.symbol(other), Symbol::Alias(_)),
                _ => is_constant && !held.record.form.shapes.is_empty(),
            })
        };
        (is_distinct(0) || is_distinct(1)).then_some(false)
    }

    fn compare(&mut self, inst: Inst) -> bool {
        let (op, args) = (self.function.op(inst), self.function.args(inst));
        let sides = [self.held(args[0]), self.held(args[1])];
        if let Some(same) = self.identical(args, sides) {
            sides
                .iter()
                .flatten()
                .for_each(|held| self.plan.assumed.object(held.object).tally.useful = true);
            match (op, sides[0]) {
                (Op::GuardValue, Some(held)) if same => self.forward(inst, held.object),
                (Op::GuardValue, _) => return self.always_exit(inst),
                _ => self.answer(inst, same == (op == Op::Compare(Cond::Eq))),
            }
            return true;
        }
        let is_alias = |&arg: &Value| matches!(self.symbol(arg), Symbol::Alias(_));
        if op == Op::GuardValue && args.iter().any(is_alias) {
            self.escape_args(inst);
            return true;
        }
        self.describe(inst);
        let sides = [self.held(args[0]), self.held(args[1])];
        if sides.iter().flatten().any(|held| held.record.is_virtual()) {
            sides.iter().flatten().for_each(|held| self.charge(held.record, 1.0));
            self.log(Step::Compare(self.arena.alloc(sides)));
        } else {
            for (position, held) in sides.iter().enumerate() {
                held.iter()
                    .for_each(|held| self.log(Step::UseReal { position, object: held.object }));
            }
        }
        true
    }

    fn select(&mut self, inst: Inst) {
        let args = self.function.args(inst);
        let chosen = match self.symbol(args[0]) {
            Symbol::Known(taken) => self.object_of(args[2 - usize::from(taken)]),
            _ => self.object_of(args[1]).filter(|&object| self.object_of(args[2]) == Some(object)),
        };
        match chosen {
            Some(object) => self.forward(inst, object),
            None => self.escape_args(inst),
        }
    }

    /// A value that may be a private object can be looked at, but not written, kept or looked through.
    fn on_alias(&mut self, inst: Inst, alias: Symbol) {
        let yields_managed = self
            .function
            .result(inst)
            .is_some_and(|result| self.function.repr(result).is_managed());
        match self.function.op(inst) {
            Op::Box(_) | Op::Unbox(_) | Op::Assume(_) | Op::GuardType(_) if yields_managed => {
                self.define(inst, alias)
            }
            Op::Load(_) | Op::LoadElement(_) | Op::Unbox(_) if !yields_managed => {}
            Op::IsType(_)
            | Op::HasLayout(_)
            | Op::HasField(_)
            | Op::IsFrozen
            | Op::KeepAlive
            | Op::Rely(_) => {}
            _ => return self.escape_args(inst),
        }
        self.describe(inst);
    }
}
