//! What forward and back edges share: reading what an edge brings, and logging its moves. Each
//! function works on the planner's current heap, which must be that of the edge.

use smallvec::SmallVec;

use crate::ir::{Block, Const, Edge, FieldRole, Function, Op, Tag, Type, Value};
use crate::passes::objects::heap::{Form, JoinId, Object, Part, Real, Record, Shape, Status};
use crate::passes::objects::lessons::Lessons;
use crate::passes::objects::plan::{Input, Move, Step, Symbol};
use crate::passes::objects::planner::Planner;
use crate::passes::objects::reason::EscapeReason;

/// What must happen on an edge before it fits its target.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fix {
    Leak(Object, EscapeReason),
    Materialize(Object, EscapeReason),
}

impl Fix {
    pub(super) fn apply(self, planner: &mut Planner<'_, '_>) {
        match self {
            Fix::Leak(object, reason) => planner.leak(object, reason),
            Fix::Materialize(object, reason) => planner.materialize(&[object], reason),
        }
    }
}

/// The positions of the parameters that may hold an object.
pub(super) fn managed_params(function: &Function, block: Block) -> impl Iterator<Item = usize> {
    let params = function.params(block);
    (0..params.len()).filter(move |&index| function.repr(params[index]).is_managed())
}

/// Credits the objects that an edge passes.
pub(super) fn mention_args(planner: &mut Planner<'_, '_>, edge: Edge) {
    for &arg in planner.function.edge_args(edge) {
        planner.object_of(arg).into_iter().for_each(|object| planner.components.mention(object));
    }
}

/// What an edge passes as one argument. A call's result cannot be followed through a parameter, so the
/// private objects that it may be must leak.
pub(super) fn input_of(
    planner: &mut Planner<'_, '_>,
    arg: Value,
    mut fix: impl FnMut(Fix),
) -> Input {
    match planner.symbol(arg) {
        Symbol::Object(object) => return Input::Object(object),
        Symbol::Returned(list) => {
            for &object in planner.objects_in(list) {
                if planner.afford(object, 1) && planner.record(object).status != Status::Leaked {
                    fix(Fix::Leak(object, EscapeReason::Aliased));
                }
            }
        }
        Symbol::Plain | Symbol::Known(_) => {}
    }
    Input::Value(arg)
}

/// [`Record::LOST`] for an input that is no object.
pub(super) fn record_of<'a>(planner: &mut Planner<'a, '_>, input: Input) -> &'a Record<'a> {
    input.object().map_or(&Record::LOST, |object| planner.record(object))
}

/// What an input holds in one of its parts.
pub(super) fn part_of(
    planner: &Planner<'_, '_>,
    input: Input,
    record: &Record<'_>,
    part: Part,
) -> Input {
    let (module, shapes) = (planner.module, &*planner.shapes);
    let (Input::Object(object), Status::Virtual | Status::Private) = (input, record.status) else {
        return Input::Missing;
    };
    let decl = part.decl(module);
    let may_be_added = || {
        decl.role() == FieldRole::Optional
            && shapes.each(record.form.shapes).any(|shape| shape.admits(module, part.field()))
    };
    match record.link(part) {
        Some(link) => Input::Object(link.object),
        None if shapes.any_has(module, record.form.shapes, part) => Input::Part(object, part),
        None if may_be_added() => Input::Default(decl.default()),
        None => Input::Missing,
    }
}

/// What an input may be at run time. Only the type of a constant or a box is trusted: any other may
/// rest on a guard that is relaxed later.
pub(super) fn form_of(planner: &Planner<'_, '_>, input: Input, record: &Record<'_>) -> Form {
    let (function, module) = (planner.function, planner.module);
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

/// Whether nothing can tell the object from a copy of it, so that it may have two names.
pub(super) fn may_be_copied(planner: &Planner<'_, '_>, record: &Record<'_>) -> bool {
    let module = planner.module;
    let is_value = |shape: &Shape| {
        let decl = module.layout(shape.layout);
        let is_fixed = || {
            !decl.is_open()
                && !decl.is_changing()
                && shape.parts(module).all(|part| !part.decl(module).is_mutable())
        };
        !decl.has_identity() && (shape.frozen || is_fixed())
    };
    record.links.is_empty() && planner.shapes.each(record.form.shapes).all(is_value)
}

/// Passes the real object to a parameter that stays, if the argument is a followed one.
pub(super) fn pass_real(planner: &mut Planner<'_, '_>, edge: Edge, position: usize) {
    if let Some(object) = planner.object_of(planner.function.edge_args(edge)[position]) {
        // This is a use of the object's name.
        planner.record(object);
        planner.log(Step::UseReal { position, object });
    }
}

/// Logs and tallies the moves of an edge: each object after the join, its record there, and its input.
pub(super) fn log_moves<'a>(
    planner: &mut Planner<'a, '_>,
    lessons: &mut Lessons,
    edge: Edge,
    is_back_edge: bool,
    targets: impl Iterator<Item = (Object, &'a Record<'a>, Input)>,
) {
    let block = planner.function.target(edge);
    let mut moves = SmallVec::<[Move<'a>; 4]>::new();
    for (target, record, input) in
        targets.filter(|target| matches!(target.1.status, Status::Virtual | Status::Private))
    {
        let source = record_of(planner, input);
        let is_merged = planner.roster.merged_at(block, target).is_some();
        if let (Input::Object(object), true) = (input, is_merged && source.is_virtual()) {
            planner.note_renaming(object, target);
        }
        if !planner.afford(target, 1 + planner.size_of(record)) {
            continue;
        }
        moves.push(Move { target, record, input, source });
        if let Some(join) = record.join.filter(|&join| lessons.joins[join].block == block) {
            // An object from before a loop is allocated once, however often the loop repeats.
            let counted = (is_merged || !is_back_edge).then_some(edge);
            tally(planner, lessons, join, record, source, counted);
        }
    }
    if !moves.is_empty() {
        planner.log(Step::Move(planner.arena.alloc_slice_copy(&moves)));
    }
}

fn tally(
    planner: &mut Planner<'_, '_>,
    lessons: &mut Lessons,
    join: JoinId,
    record: &Record<'_>,
    source: &Record<'_>,
    counted: Option<Edge>,
) {
    let frequency = counted
        .filter(|_| record.is_conditional())
        .map_or(0.0, |edge| planner.analyses.frequencies().edge(edge));
    if let Some(earlier) = source.join {
        if source.is_virtual() && planner.costs.form_at(earlier) == source.form {
            lessons.add_flow(earlier, join);
        }
        if source.is_conditional() && counted.is_some() {
            planner.costs.add_feed(earlier, join, frequency);
        }
    }
    if planner.may_reach_watched(record) {
        planner.costs.note_watched(join);
    }
    planner.costs.add_entry(join, record.form, frequency, source.is_virtual());
}
