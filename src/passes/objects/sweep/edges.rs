//! What forward and back edges share: reading what an edge brings, and logging its moves.

use smallvec::SmallVec;

use super::Sweep;
use crate::ir::{Block, Const, Edge, FieldRole, Op, Tag, Type, Value};
use crate::passes::objects::EscapeReason;
use crate::passes::objects::assumptions::JoinId;
use crate::passes::objects::fates::Event;
use crate::passes::objects::form::{Form, Object, Part, Real, Record, Shape, Status};
use crate::passes::objects::plan::{Input, Move, Step, Symbol};
use crate::tables::Frugal;

/// What must happen on an edge before it fits.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fix {
    Leak(Object, EscapeReason),
    Materialize(Object, EscapeReason),
}

impl<'a, 's> Sweep<'a, 's> {
    pub(super) fn apply(&mut self, fix: Fix) {
        match fix {
            Fix::Leak(object, reason) => self.leak(object, reason),
            Fix::Materialize(object, reason) => self.materialize(&[object], reason, |_, _| true),
        }
    }

    /// [`Record::LOST`] for an input that is no object.
    pub(super) fn record_of(&mut self, input: Input) -> &'a Record<'a> {
        if let Input::Object(object) = input { self.record(object) } else { &Record::LOST }
    }

    /// What an edge passes in the current table. A value that may be a private object loses it.
    pub(super) fn input(&mut self, arg: Value, mut fix: impl FnMut(Fix)) -> Input {
        match self.symbol(arg) {
            Symbol::Object(object) => return Input::Object(object),
            Symbol::Alias(list) => {
                let objects = self.aliases[list as usize];
                let private =
                    objects.iter().filter(|&&object| self.record(object).status != Status::Leaked);
                private.for_each(|&object| fix(Fix::Leak(object, EscapeReason::Aliased)));
            }
            Symbol::Plain | Symbol::Known(_) => {}
        }
        Input::Value(arg)
    }

    /// What an input holds in one of its parts.
    pub(super) fn part_of(&self, input: Input, record: &Record<'a>, part: Part) -> Input {
        let (module, shapes) = (self.module, &self.plan.shapes);
        let (Input::Object(object), Status::Virtual | Status::Private) = (input, record.status)
        else {
            return Input::Missing;
        };
        let decl = part.decl(module);
        match record.link(part) {
            Some(link) => Input::Object(link.object),
            None if shapes.any_has(module, record.form.shapes, part) => Input::Part(object, part),
            None if decl.role() == FieldRole::Optional
                && record
                    .form
                    .shapes
                    .iter()
                    .any(|id| shapes.get(id).admits(module, part.field())) =>
            {
                Input::Default(decl.default())
            }
            None => Input::Missing,
        }
    }

    /// What an input may be at run time. Only constants and boxes lend their type, since a guard
    /// may be behind any other.
    pub(super) fn form_of(&self, input: Input, record: &Record<'a>) -> Form {
        let (function, module) = (self.function, self.module);
        let of_const = |constant: Const| Real::of_type(module, module.const_type(constant));
        Form::real(match input {
            Input::Object(_) => return record.alternatives(),
            Input::Value(value) => match (
                function.as_const(value),
                function.defining_inst(value).map(|inst| function.op(inst)),
            ) {
                (Some(constant), _) => of_const(constant),
                (_, Some(Op::Box(tag))) => Real::of_type(module, Type::any(tag)),
                _ => Real::UNKNOWN,
            },
            Input::Part(..) => Real::UNKNOWN,
            Input::Default(constant) => of_const(constant),
            Input::Missing => Real::of_type(module, Type::any(Tag::NULL)),
        })
    }

    /// Whether nothing can tell the object from a copy of it.
    pub(super) fn may_be_copied(&self, record: &Record<'a>) -> bool {
        let module = self.module;
        let is_value = |shape: Shape<'_>| {
            let decl = module.layout(shape.layout);
            let is_fixed = !decl.is_open()
                && !decl.is_changing()
                && shape.parts(module).all(|part| !part.decl(module).is_mutable());
            !decl.has_identity() && (shape.frozen || is_fixed)
        };
        record.links.is_empty()
            && record.form.shapes.iter().all(|id| is_value(self.plan.shapes.get(id)))
    }

    /// Gives a parameter that stays the real object, where an edge passes one.
    pub(super) fn pass_real(&mut self, edge: Edge, position: usize) {
        if let Some(object) = self.object_of(self.function.edge_args(edge)[position]) {
            self.record(object);
            self.log(Step::UseReal { position, object });
        }
    }

    /// Logs the moves of an edge, whose table is the current one, and tallies them.
    pub(super) fn transfer(
        &mut self,
        edge: Edge,
        targets: impl Iterator<Item = (Object, &'a Record<'a>, Input)>,
        is_back: bool,
    ) {
        let block = self.function.target(edge);
        let mut moves = SmallVec::<[Move<'a>; 4]>::new();
        for (target, record, input) in
            targets.filter(|target| matches!(target.1.status, Status::Virtual | Status::Private))
        {
            let source = self.record_of(input);
            moves.push(Move { target, record, input, source });
            self.steps += 1;
            let is_merged = self.plan.assumed.place_at(block, target).is_some();
            if let Some(join) =
                record.join.filter(|&join| self.plan.assumed.join(join).block == block)
            {
                // An object from before a loop is allocated once, however often the loop repeats.
                self.tally(join, record, source, (is_merged || !is_back).then_some(edge));
            }
            if let (Input::Object(object), true) = (input, is_merged && source.is_virtual()) {
                self.note_renaming(object, target);
            }
        }
        if !moves.is_empty() {
            self.log(Step::Transfer(self.arena.alloc_slice_copy(&moves)));
        }
    }

    pub(super) fn note_renaming(&mut self, source: Object, target: Object) {
        let assumed = &mut self.plan.assumed;
        assumed.connect(source, target);
        assumed.object(target).site = assumed.object(target).site.or(assumed.object(source).site);
        if self.explains {
            self.plan.events.push(Event::Merged(source, target));
        }
    }

    /// The positions of the parameters that may hold an object.
    pub(super) fn managed_params(&self, block: Block) -> impl Iterator<Item = usize> + use<'s> {
        let function = self.function;
        let params = function.params(block);
        (0..params.len()).filter(move |&index| function.repr(params[index]).is_managed())
    }

    fn tally(
        &mut self,
        join: JoinId,
        record: &Record<'a>,
        source: &Record<'a>,
        counted: Option<Edge>,
    ) {
        if let Some(earlier) = source.join.filter(|&earlier| {
            source.is_virtual() && self.plan.assumed.join(earlier).tally.form == source.form
        }) {
            self.plan.assumed.flows.add((earlier, join));
        }
        let frequency = counted
            .filter(|_| record.is_conditional())
            .map_or(0.0, |edge| self.edge_frequency(edge));
        if let (Some(earlier), true) = (source.join, source.is_conditional() && counted.is_some()) {
            self.plan.assumed.feeds.add((earlier, join, frequency));
        }
        let tally = &mut self.plan.assumed.join(join).tally;
        tally.form = record.form;
        tally.entries += frequency;
        tally.virtual_entries += if source.is_virtual() { frequency } else { 0.0 };
    }
}
