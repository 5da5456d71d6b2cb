//! The transfer function: what one instruction does to the heap, and which steps it adds to the plan.
//!
//! [`Visit::dispatch`] has a line for each operation that the engine understands. Any other operation
//! leaks the objects that it is given, which is always correct.

mod access;
mod calls;
mod elements;
mod exits;
mod locks;
mod queries;
mod ranges;
#[cfg(test)]
mod tests;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use exits::Frames;

use super::heap::{Form, Link, Object, Part, Record, Shape, ShapeSet, Status};
use super::lessons::Lessons;
use super::plan::{Cut, Point, Step, Symbol};
use super::planner::Planner;
use super::reason::EscapeReason;
use crate::ir::{Block, Const, Function, Inst, Layout, Module, Op, UnaryOp, Value};
use crate::tables::wipe;

/// Whether execution can go on past an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flow {
    Continues,
    Ends,
}

/// What the transfer function remembers during one sweep.
#[derive(Default)]
pub(super) struct Transfer {
    frames: Frames,
    /// The parts to load again in each successor of a call that has an exception edge.
    reloads: FxHashMap<Block, SmallVec<[(Object, Part); 8]>>,
}

impl Transfer {
    pub(super) fn start_sweep(&mut self) {
        self.frames.clear();
        wipe(&mut self.reloads);
    }

    /// Finishes the call that ended the predecessor of a block, if there is one.
    #[inline]
    pub(super) fn enter(&mut self, planner: &mut Planner<'_, '_>, block: Block, first: Inst) {
        planner.point = Point::Before(first);
        for &(object, part) in self.reloads.get(&block).into_iter().flatten() {
            planner.log(Step::Reload(object, part));
        }
    }

    /// Applies one instruction.
    #[inline]
    pub(super) fn apply(
        &mut self,
        planner: &mut Planner<'_, '_>,
        lessons: &Lessons,
        inst: Inst,
    ) -> Flow {
        let (function, module) = (planner.function, planner.module);
        let (op, args) = (function.op(inst), function.args(inst));
        let is_involved = matches!(op, Op::New(_))
            || args.iter().any(|&arg| planner.symbol(arg) != Symbol::Plain);
        let may_lock = module.has_locks() && op.is_call();
        if !is_involved && !may_lock && function.state_of(inst).is_none() {
            return Flow::Continues;
        }
        planner.point = Point::Before(inst);
        let mut visit = Visit {
            planner,
            transfer: self,
            lessons,
            function,
            module,
            inst,
            op,
            args,
            key: None,
            flow: Flow::Continues,
        };
        if may_lock && visit.try_remove_lock() {
            return Flow::Continues;
        }
        if is_involved {
            visit.dispatch()
        } else {
            visit.describe_state()
        }
        visit.flow
    }
}

/// One instruction, while it is applied.
struct Visit<'v, 'a, 's> {
    planner: &'v mut Planner<'a, 's>,
    transfer: &'v mut Transfer,
    lessons: &'v Lessons,
    function: &'s Function,
    module: &'s Module,
    inst: Inst,
    op: Op,
    args: &'s [Value],
    /// The number of the key that its index is, once that has been found.
    key: Option<u8>,
    flow: Flow,
}

impl<'a> Visit<'_, 'a, '_> {
    fn dispatch(&mut self) {
        for &arg in self.args {
            self.planner
                .object_of(arg)
                .into_iter()
                .for_each(|object| self.planner.components.mention(object));
        }
        let first = self.args.first().map_or(Symbol::Plain, |&arg| self.planner.symbol(arg));
        match (self.op, first) {
            (Op::New(layout), _) => self.create(layout),
            (op, _) if op.is_call() => self.call(),
            (Op::Compare(_) | Op::GuardValue, _) => self.compare(),
            (Op::Select, _) => self.select(),

            (Op::Unary(UnaryOp::Not), Symbol::Known(value)) => self.answer(!value),
            (Op::Guard(expected), Symbol::Known(value)) if value == expected => {
                self.planner.log(Step::Remove)
            }
            (Op::Guard(_), Symbol::Known(_)) => self.always_exit(),

            (
                Op::Load(_) | Op::Store(_) | Op::LoadElement(_) | Op::StoreElement(_),
                Symbol::Object(object),
            ) => self.access(object),
            (
                Op::AddField(_) | Op::RemoveField(_) | Op::SetLayout(_) | Op::Freeze,
                Symbol::Object(object),
            ) => self.access(object),
            (
                Op::IsType(_) | Op::HasLayout(_) | Op::HasField(_) | Op::IsFrozen,
                Symbol::Object(object),
            ) => self.test(object),
            (Op::Fill(field) | Op::Copy(field, _), Symbol::Object(object)) => {
                self.write_range(object, field)
            }
            (Op::GuardType(ty), Symbol::Object(object)) => self.guard_type(object, ty),
            (Op::Box(_) | Op::Unbox(_) | Op::Assume(_), Symbol::Object(object)) => {
                self.convert(object)
            }
            (Op::KeepAlive, Symbol::Object(object)) => self.keep_alive(object),
            (Op::Rely(_), Symbol::Object(object)) => self.ignore_if_virtual(0, object),
            (Op::AssertVirtual, Symbol::Object(object)) => self.assert_virtual(object),

            (_, returned @ Symbol::Returned(_)) => self.use_returned(returned),
            _ => self.leak_args(),
        }
    }

    /// The rule for an instruction that stays as it is and may do anything with its arguments.
    fn leak_args(&mut self) {
        let reason = match self.op {
            Op::Return => EscapeReason::Returned,
            Op::Throw => EscapeReason::Thrown,
            Op::PutStack(_) => EscapeReason::Slot,
            Op::Select => EscapeReason::Selected,
            Op::Fill(_) | Op::Copy(..) => EscapeReason::Range,
            Op::New(_)
            | Op::Store(_)
            | Op::StoreElement(_)
            | Op::AddField(_)
            | Op::StoreWeak(_)
            | Op::StoreGlobal(_) => EscapeReason::Stored,
            _ => EscapeReason::Other,
        };
        (0..self.args.len()).for_each(|position| self.leak_arg(position, reason));
        self.describe_state();
    }

    fn leak_arg(&mut self, position: usize, reason: EscapeReason) {
        self.planner.leak_value(self.args[position], reason);
        self.pass_real(position);
    }

    /// Gives the instruction the real object, if this argument is a followed one.
    fn pass_real(&mut self, position: usize) {
        if let Some(object) = self.planner.object_of(self.args[position]) {
            self.planner.log(Step::UseReal { position, object });
        }
    }

    /// Plans an instruction that is undefined unless its first argument is real. A conditional
    /// object stays as it is, since a defined run gets here only with the real alternative.
    fn use_real_side(&mut self, record: &Record<'a>) {
        if !record.is_virtual() || record.form.real.is_none() {
            return self.leak_args();
        }
        self.pass_real(0);
        (1..self.args.len()).for_each(|position| self.leak_arg(position, EscapeReason::Stored));
    }

    /// Says what the instruction's result is.
    #[inline]
    fn define(&mut self, symbol: Symbol) {
        self.planner.bind(self.function.result(self.inst).expect("it has a result"), symbol);
    }

    /// Removes an instruction whose result is this object.
    fn forward(&mut self, object: Object) {
        self.define(Symbol::Object(object));
        self.planner.log(Step::Remove);
    }

    /// Replaces a test with its result.
    fn answer(&mut self, value: bool) {
        self.define(Symbol::Known(value));
        self.planner.log(Step::Answer(value));
    }

    /// Performs the instruction on the variables of a virtual object, with a branch on its selector.
    fn on_variables(&mut self, object: Object, record: &'a Record<'a>) {
        self.planner.count_branches(record, 1.0);
        self.planner.log(Step::Access { object, record, linked: false, key: self.key });
    }

    /// Ends the block here, with a guard that always fails.
    fn always_exit(&mut self) {
        if self.lessons.keeps_edges {
            return self.leak_args();
        }
        self.describe_state();
        self.cut(Cut::Exit(self.inst));
    }

    fn cut(&mut self, cut: Cut) {
        self.planner.plan.cuts.push(cut);
        self.flow = Flow::Ends;
    }

    fn yields_reference(&self) -> bool {
        self.function
            .result(self.inst)
            .is_some_and(|result| self.function.repr(result).is_managed())
    }

    fn create(&mut self, layout: Layout) {
        let module = self.module;
        let object = self.planner.roster.born_at(self.inst).expect("every `new` has an object");
        if self.planner.roster.objects[object].kept.is_some() {
            return self.leak_args();
        }
        let mut shape = Shape::new(layout);
        let mut links = SmallVec::<[Link; 4]>::new();
        for (position, &field) in module.required_fields(layout).iter().enumerate() {
            let is_length = || module.array(layout).is_some_and(|array| array.length() == field);
            match self.function.as_const(self.args[position]) {
                Some(Const::Func(code)) if module.code_field(layout) == Some(field) => {
                    shape.code = Some(code)
                }
                Some(Const::I64(length)) if is_length() => {
                    shape.length = self.planner.policy.followed_length(length)
                }
                _ => links.extend(self.link_to(position, Part::Field(field))),
            }
        }
        if let Some(elements) = module.immutable_elements(layout) {
            for (position, index) in
                (module.required_fields(layout).len()..self.args.len()).zip(0..)
            {
                links.extend(self.link_to(position, Part::Element(elements, index)));
            }
        }
        if let Some(array) = module.array(layout).filter(|_| shape.length.is_none()) {
            self.planner.sparse.are_present = true;
            shape.sparse = self.planner.sparse.indexes(object, array.elements());
        }
        links.sort_unstable_by_key(|link| link.part);
        links.iter().for_each(|link| self.connect(object, link));
        self.planner.components.mention(object);
        // If this is refused, the next use of the object finds it abandoned.
        _ = self.planner.afford(object, shape.size(module) / 2);

        let shape = self.planner.shapes.intern(shape);
        let form = Form { shapes: ShapeSet::of(shape), real: None };
        self.planner.heap.relink(object, Record::plain(Status::Virtual, form), &links);
        self.define(Symbol::Object(object));
        self.planner.log(Step::Create(object, shape));
    }

    /// The link that storing this argument in a followed object makes; `None` if it is a plain value.
    fn link_to(&mut self, position: usize, part: Part) -> Option<Link> {
        match self.planner.symbol(self.args[position]) {
            Symbol::Plain | Symbol::Known(_) => None,
            Symbol::Object(object) if self.planner.record(object).status != Status::Leaked => {
                self.planner.costs.note_useful(object);
                Some(Link { part, object, deferred: false, by: Some(self.inst) })
            }
            Symbol::Object(_) | Symbol::Returned(_) => {
                self.leak_arg(position, EscapeReason::Stored);
                None
            }
        }
    }

    fn connect(&mut self, owner: Object, link: &Link) {
        self.planner.costs.note_useful(owner);
        self.planner.components.connect(owner, link.object);
    }

    /// Sets a record whose shapes may have changed, without the links of the parts that they lack.
    fn reshape(&mut self, object: Object, record: Record<'a>, links: &[Link]) {
        let stays =
            |link: &&Link| self.planner.shapes.any_has(self.module, record.form.shapes, link.part);
        let links: SmallVec<[Link; 8]> = links.iter().filter(stays).copied().collect();
        self.planner.heap.relink(object, record, &links);
    }

    /// `box`, `unbox` and `assume` yield the same object.
    fn convert(&mut self, object: Object) {
        let record = self.planner.record(object);
        let changes_repr = !matches!(self.op, Op::Assume(_));
        if record.form.shapes.is_empty() || !self.yields_reference() {
            self.use_real_side(record);
        } else if changes_repr
            && record.is_virtual()
            && record.form.real.is_some_and(|real| real.foreign)
        {
            self.define(Symbol::Object(object));
            self.on_variables(object, record);
        } else {
            self.forward(object);
        }
    }

    /// Drops an instruction that does nothing when this argument is virtual.
    fn ignore_if_virtual(&mut self, position: usize, object: Object) {
        let record = self.planner.record(object);
        if !record.is_virtual() {
            self.pass_real(position);
        } else if record.form.real.is_some() {
            self.planner.count_branches(record, 1.0);
            self.planner.log(Step::OnlyIfReal { position, object });
        } else {
            self.planner.log(Step::Remove);
        }
    }

    /// An assertion that stays in the function is reported by the pass afterwards.
    fn assert_virtual(&mut self, object: Object) {
        if self.planner.policy.allows_recipes() && self.planner.record(object).is_virtual() {
            self.planner.costs.note_useful(object);
            self.planner.log(Step::Remove);
        } else {
            self.planner.materialize(&[object], EscapeReason::Other);
            self.pass_real(0);
        }
    }

    /// A call's result that may be a private object can be tested and have its numbers read. Any
    /// other use could change or expose the object unnoticed, and so leaks it.
    fn use_returned(&mut self, returned: Symbol) {
        let yields_reference = self.yields_reference();
        match self.op {
            Op::Box(_) | Op::Unbox(_) | Op::Assume(_) | Op::GuardType(_) if yields_reference => {
                self.define(returned)
            }
            Op::Load(_) | Op::LoadElement(_) | Op::Unbox(_) if !yields_reference => {}
            Op::IsType(_)
            | Op::HasLayout(_)
            | Op::HasField(_)
            | Op::IsFrozen
            | Op::KeepAlive
            | Op::Rely(_) => {}
            _ => return self.leak_args(),
        }
        self.describe_state();
    }
}
