//! What the sweep hands to the rewrite.

use bumpalo::Bump;

use super::assumptions::Assumptions;
use super::fates::Event;
use super::form::{Object, Part, Record, ShapeId, Shapes};
use crate::ir::{Block, Const, Edge, Func, Inst, Repr, Value};
use crate::passes::Context;
use crate::tables::recycle;

/// What the sweep is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::passes) enum Goal {
    /// Only to learn where objects leak, so costs do not count.
    Analyze,
    /// To remove allocations. A frame state takes recipes.
    Replace,
    /// To sink allocations. A frame state is a reader.
    Sink,
}

/// What the sweep knows of a value.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Symbol {
    /// Nothing; it is no object that the sweep follows, nor does it reach a private one.
    #[default]
    Plain,
    /// It is this object, and disappears.
    Object(Object),
    /// It is the result of a test that the sweep has decided.
    Known(bool),
    /// A call returned it, and it may be or reach any of some real objects: a list of the sweep's.
    Alias(u32),
}

/// Where a step happens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Point {
    Before(Inst),
    /// On an edge, with the block that it leaves.
    On(Edge, Block),
}

/// What one edge brings to a parameter, or to a part of a merged object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Input {
    Object(Object),
    Value(Value),
    /// The variable of a part that is no link.
    Part(Object, Part),
    /// The default of an absent optional field.
    Default(Const),
    /// Nothing that can be read, as the owner is real or of another layout on this edge.
    Missing,
}

impl Input {
    pub(super) fn object(self) -> Option<Object> {
        if let Input::Object(object) = self { Some(object) } else { None }
    }
}

/// The variables of an object after a join, from those before it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Move<'a> {
    pub(super) target: Object,
    pub(super) record: &'a Record<'a>,
    pub(super) input: Input,
    /// The record of an input that is an object.
    pub(super) source: &'a Record<'a>,
}

/// An object whose status or deferred stores change.
#[derive(Clone, Copy, Debug)]
pub(super) struct Change<'a> {
    pub(super) object: Object,
    pub(super) before: &'a Record<'a>,
    pub(super) after: &'a Record<'a>,
}

/// An object, and the representation in which something holds it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Held<'a> {
    pub(super) object: Object,
    pub(super) repr: Repr,
    pub(super) record: &'a Record<'a>,
}

/// One edit. Those before an instruction are about that instruction.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step<'a> {
    /// Turns a `new` into variables.
    Create(Object, ShapeId),
    /// Removes it; its result, if it has one, is an object.
    Remove,
    /// Replaces a test with its result.
    Answer(bool),
    /// Does it on the variables of its first argument, or in memory where that is real. With `linked`
    /// the value stored is an object, which has no variable.
    Access { object: Object, record: &'a Record<'a>, linked: bool },
    /// Loads from an owner that is real; of one that is virtual, renames the child.
    LoadChild { owner: Object, child: &'a Move<'a> },
    /// Runs it only when this argument is real.
    OnlyIfReal { position: usize, object: Object },
    /// Compares two references, of which one at least is conditional.
    Compare(&'a [Option<Held<'a>>; 2]),
    /// Gives this argument of the instruction or edge the real object.
    UseReal { position: usize, object: Object },
    /// Makes a link a plain variable that holds the real child.
    Unlink { object: Object, part: Part, child: Object },
    /// Reads a part again that a call may have written.
    Reload(Object, Part),
    /// Allocates and fills. An object comes after those that its required fields link to.
    Materialize(&'a [Change<'a>]),
    /// Gives its frame state a recipe for each of these that is virtual.
    Describe(&'a [Held<'a>]),
    /// Keeps alive what these hold instead.
    KeepAlive(&'a [Held<'a>]),
    /// Makes a closure call a direct one.
    CallDirectly(Func),
    /// Makes these moves, all at once.
    Transfer(&'a [Move<'a>]),
}

/// Control flow that the sweep has found dead.
#[derive(Clone, Copy, Debug)]
pub(super) enum Cut {
    /// A branch always takes this edge.
    Take(Edge),
    /// A guard always exits.
    Exit(Inst),
    /// An access cannot be reached by a defined run.
    Unreachable(Inst),
}

pub(super) struct Plan<'a> {
    pub(super) arena: &'a Bump,
    pub(super) steps: Vec<(Point, Step<'a>)>,
    pub(super) cuts: &'a mut Vec<Cut>,
    /// By value.
    pub(super) symbols: &'a mut Vec<Symbol>,
    pub(super) shapes: Shapes<'a>,
    pub(super) assumed: &'a mut Assumptions,
    /// Whether any object is held as an `any`.
    pub(super) boxes: bool,
    /// Only for remarks and the analysis.
    pub(super) events: &'a mut Vec<Event>,
}

/// The tables of a plan, between runs. In the arena, each would double its size and leave its old
/// self behind as it grew.
#[derive(Default)]
struct Memory {
    steps: Vec<(Point, Step<'static>)>,
    cuts: Vec<Cut>,
    symbols: Vec<Symbol>,
    assumed: Assumptions,
    events: Vec<Event>,
}

/// Lends a plan for a sweep to fill.
pub(super) fn with_plan<R>(
    context: &mut Context,
    work: impl FnOnce(&mut Plan<'_>, &mut Context) -> R,
) -> R {
    context.with_scratch(|Memory { steps, cuts, symbols, assumed, events }, context| {
        context.with_arena(|arena, context| {
            assumed.clear();
            let shapes = Shapes::new(arena);
            let mut plan = Plan {
                arena,
                steps: recycle(steps),
                cuts,
                symbols,
                shapes,
                assumed,
                boxes: false,
                events,
            };
            let result = work(&mut plan, context);
            *steps = recycle(&mut plan.steps);
            result
        })
    })
}
