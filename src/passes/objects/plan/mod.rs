//! The result of a sweep: the edits that remove or sink the allocations, and what became of each object.

mod check;
mod print;

pub(super) use check::check;
pub(super) use print::print;

use super::components::Components;
use super::heap::{Object, Part, Record, ShapeId, Shapes};
use super::locks::{HeldLock, RealLocks};
use super::reason::EscapeReason;
use super::roster::Roster;
use super::sparse::SparseArrays;
use crate::ir::{Block, Const, Edge, Entity, Func, Inst, Repr, SideTable, Value, entity};
use crate::tables::recycle;

entity!(
    /// A list of the private objects that one call may have returned.
    pub(super) struct Returned "returned"
);

/// What the sweep knows of a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Symbol {
    /// Nothing. It is no object that the sweep follows, and it reaches no private one.
    #[default]
    Plain,
    /// It is this object. The rewrite removes the value.
    Object(Object),
    /// It is the result of a test that the sweep has decided.
    Known(bool),
    /// It is the result of a call, and may be or reach any of these private objects.
    Returned(Returned),
}

impl Symbol {
    #[inline]
    pub(super) fn object(self) -> Option<Object> {
        if let Symbol::Object(object) = self { Some(object) } else { None }
    }
}

/// Where a step happens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    /// The value of a part that holds no followed object.
    Part(Object, Part),
    /// The default of an absent optional field.
    Default(Const),
    /// Nothing that can be read, because the owner is real or has another layout on this edge.
    Missing,
}

impl Input {
    pub(super) fn object(self) -> Option<Object> {
        if let Input::Object(object) = self { Some(object) } else { None }
    }
}

/// Sets the variables of an object after a join from what one edge brings.
#[derive(Clone, Copy, Debug)]
pub(super) struct Move<'a> {
    pub(super) target: Object,
    pub(super) record: &'a Record<'a>,
    pub(super) input: Input,
    /// The record of the input, if that is an object.
    pub(super) source: &'a Record<'a>,
}

/// An object that is allocated, or whose deferred stores are made.
#[derive(Clone, Copy, Debug)]
pub(super) struct Change<'a> {
    pub(super) object: Object,
    pub(super) before: &'a Record<'a>,
    pub(super) after: &'a Record<'a>,
    /// Its aliases that are still virtual. Each becomes real with it, if it is the same object.
    pub(super) aliases: &'a [Object],
}

/// Whether two aliases are the same object, on one edge into their join.
#[derive(Clone, Copy, Debug)]
pub(super) enum Sameness {
    Known(bool),
    /// They are if these two aliases from before the join are.
    As([Object; 2]),
}

/// Sets the flag of two aliases.
#[derive(Clone, Copy, Debug)]
pub(super) struct Relation {
    /// In ascending order.
    pub(super) pair: [Object; 2],
    pub(super) sameness: Sameness,
}

/// An object, and the representation in which something holds it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Held<'a> {
    pub(super) object: Object,
    pub(super) repr: Repr,
    pub(super) record: &'a Record<'a>,
}

entity!(
    /// An object in one of its two representations, `ref` or `any`.
    pub(super) struct View "view"
);

impl View {
    #[inline]
    pub(super) fn of(object: Object, repr: Repr) -> Self {
        Self::from_index(2 * object.index() + usize::from(repr == Repr::Any))
    }
}

/// The arrays of a `fill` or a `copy`.
#[derive(Clone, Copy, Debug)]
pub(super) struct RangeWrite<'a> {
    pub(super) target: Held<'a>,
    /// The source of a `copy`, if that is virtual too.
    pub(super) source: Option<Held<'a>>,
    /// Whether it surely writes every element.
    pub(super) is_whole: bool,
}

/// One edit. At a point before an instruction, "the instruction" is that one.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step<'a> {
    /// Replaces a `new` with the variables of a virtual object.
    Create(Object, ShapeId),
    /// Removes the instruction. Its result, if it has one, is an object.
    Remove,
    /// Replaces a test with its result.
    Answer(bool),
    /// Performs the instruction on the variables of its first argument, and in memory if that may be
    /// real. `linked` says that the value stored is a followed object, which has no variable. `key` is
    /// the number of the key that its index is.
    Access { object: Object, record: &'a Record<'a>, linked: bool, key: Option<u8> },
    /// Performs a `fill` or a `copy` on the variables of a virtual array.
    WriteRange(&'a RangeWrite<'a>),
    /// Loads from the owner if it is real, and otherwise renames its virtual child.
    LoadChild { owner: Object, child: &'a Move<'a> },
    /// Runs the instruction only when this argument is real.
    OnlyIfReal { position: usize, object: Object },
    /// Compares two references, which are aliases or include a conditional object.
    Compare { sides: &'a [Option<Held<'a>>; 2], are_aliases: bool },
    /// Passes the real object as this argument of the instruction or edge.
    UseReal { position: usize, object: Object },
    /// Gives a virtual object the selector and the null reference of a conditional one.
    MakeConditional(Object, &'a Record<'a>),
    /// Turns a link into a plain variable that holds the real child.
    Unlink { object: Object, part: Part, child: Object },
    /// Loads a part again, because a call may have written it.
    Reload(Object, Part),
    /// Allocates and fills. An object comes after those that its required fields link to.
    Materialize(&'a [Change<'a>]),
    /// Takes these locks, whose objects have just been materialized.
    TakeLocks(&'a [HeldLock]),
    /// Has an exit take these locks. It comes just before the [`Describe`](Self::Describe) that holds their objects.
    DescribeLocks(&'a [HeldLock]),
    /// Gives the instruction's frame state a recipe for each of these objects that is virtual. One that
    /// lists aliases gets a choice between its own recipe and theirs.
    Describe(&'a [Held<'a>]),
    /// Replaces a `keep_alive` of these objects with one of each reference that they hold.
    KeepAlive(&'a [Held<'a>]),
    /// Turns a closure call into a direct one.
    CallDirectly(Func),
    /// Makes these moves, all at once.
    Move(&'a [Move<'a>]),
    /// Sets these flags, all at once.
    Relate(&'a [Relation]),
    /// Copies a part that has just been written to an alias, if that is the same object.
    Mirror { object: Object, part: Part, alias: Object },
}

/// Control flow that the sweep has found dead.
#[derive(Clone, Copy, Debug)]
pub(super) enum Cut {
    /// A branch always takes this edge.
    Take(Edge),
    /// A guard always exits.
    Exit(Inst),
    /// No defined run reaches this access.
    Unreachable(Inst),
}

/// Something that happened to an object. Events are recorded only for remarks and for `escape`.
#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    Realized(Realized),
    /// A join renamed the first object to the second.
    Merged(Object, Object),
    Noted(Object, Note),
}

/// A technique that was needed to keep an object virtual, for remarks.
#[derive(Clone, Copy, Debug)]
pub(super) enum Note {
    /// A join gave it an alias.
    Aliased,
    /// An element was used, and it stayed a sparse array.
    Sparse,
    /// A lock of it was entered and left.
    Unlocked,
}

/// An object was materialized, leaked, or both.
#[derive(Clone, Copy, Debug)]
pub(super) struct Realized {
    pub(super) object: Object,
    pub(super) reason: EscapeReason,
    pub(super) blame: Inst,
    pub(super) allocates: bool,
    pub(super) leaks: bool,
    /// The position of the event of the owner through which it was reached, and the store that linked them.
    pub(super) through: Option<(usize, Option<Inst>)>,
}

/// The best state in which an object reaches the end of its life on some path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Survival {
    #[default]
    Leaked,
    Private,
    Virtual,
}

/// The objects, shapes and components of one function. They keep their handles from sweep to sweep.
#[derive(Default)]
pub(super) struct Inventory {
    pub(super) roster: Roster,
    pub(super) shapes: Shapes,
    pub(super) components: Components,
    pub(super) sparse: SparseArrays,
    pub(super) real_locks: RealLocks,
}

#[derive(Default)]
pub(super) struct Plan<'a> {
    /// In reverse postorder. The steps on the edges into a block come just before the block's own.
    pub(super) steps: Vec<(Point, Step<'a>)>,
    pub(super) cuts: Vec<Cut>,
    pub(super) symbols: SideTable<Value, Symbol>,
    /// Whether any object is held as an `any`.
    pub(super) has_boxes: bool,
    pub(super) events: Vec<Event>,
    pub(super) survivals: SideTable<Object, Survival>,
}

impl Plan<'_> {
    /// Takes the memory, for an empty plan whose steps are in another arena.
    pub(super) fn recycle<'b>(&mut self) -> Plan<'b> {
        let Plan { mut steps, mut cuts, mut symbols, mut events, mut survivals, .. } =
            std::mem::take(self);
        cuts.clear();
        symbols.clear();
        events.clear();
        survivals.clear();
        Plan { steps: recycle(&mut steps), cuts, symbols, has_boxes: false, events, survivals }
    }
}
