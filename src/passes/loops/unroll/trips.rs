//! Counts the trips of a loop, by evaluating its exit tests for one trip after another.
//!
//! The count is a forecast, and no proof: the field of a new object is taken to hold what was
//! stored in it just after the `new`. That is enough to count the trips of a walk over a short
//! linked list.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::ir::{Block, Cond, Const, Edge, Editor, Field, Inst, Op, Value, ValueDef};
use crate::passes::loops::view::LoopView;
use crate::passes::values::fold::evaluate;

/// How deep the evaluation of one value may go.
const MAX_DEPTH: usize = 24;
/// How many values may be evaluated for each trip that is allowed.
const STEPS_PER_TRIP: usize = 64;
/// How many exit tests of a loop are evaluated.
const MAX_TESTS: usize = 4;
/// How many instructions after a `new` are searched for a store to it.
const STORE_WINDOW: usize = 64;

pub(super) enum Trips {
    /// The header runs at most this often.
    HeaderRuns(usize),
    TooMany,
    Unknown,
}

/// The payload of a value. A box is known as what it holds.
#[derive(Clone, Copy, PartialEq)]
enum Known {
    Const(Const),
    /// The object of a `new` outside the loop.
    Object(Inst),
}

/// Adds the steps that it takes to `steps`.
pub(super) fn count_trips(
    editor: &Editor<'_>,
    view: LoopView<'_>,
    max_trips: usize,
    steps: &mut usize,
) -> Trips {
    let on_every_trip = view.on_every_trip();
    let is_test = |&block: &Block| {
        view.loops.innermost(block) == Some(view.own)
            && editor.last_inst(block).is_some_and(|last| editor.op(last) == Op::Branch)
            && editor.edges(block).iter().any(|&edge| !view.contains(editor.target(edge)))
            && on_every_trip(block)
    };
    let mut tests: SmallVec<[Block; MAX_TESTS]> =
        view.loops.nodes(view.own).iter().copied().filter(is_test).take(MAX_TESTS).collect();
    let mut evaluator = Evaluator { editor, view, known: FxHashMap::default(), steps_left: 0 };
    // No loop can be copied more often than a function can have blocks.
    for trip in 0..=max_trips.min(u16::MAX.into()) {
        evaluator.steps_left = STEPS_PER_TRIP;
        let mut leaves = false;
        tests.retain(|&mut block| {
            let condition = editor.args(editor.last_inst(block).expect("it is a branch"))[0];
            let Some(Known::Const(Const::Bool(holds))) = evaluator.value(condition, trip, 0) else {
                return false;
            };
            leaves |= !view.contains(editor.target(editor.edges(block)[usize::from(!holds)]));
            true
        });
        *steps += STEPS_PER_TRIP - evaluator.steps_left;
        if leaves {
            return Trips::HeaderRuns(trip + 1);
        } else if tests.is_empty() {
            return Trips::Unknown;
        }
    }
    Trips::TooMany
}

struct Evaluator<'a> {
    editor: &'a Editor<'a>,
    view: LoopView<'a>,
    /// The header's parameters on each trip.
    known: FxHashMap<(Value, usize), Option<Known>>,
    steps_left: usize,
}

impl Evaluator<'_> {
    fn value(&mut self, value: Value, trip: usize, depth: usize) -> Option<Known> {
        let (editor, view) = (self.editor, self.view);
        self.steps_left = self.steps_left.checked_sub(1).filter(|_| depth < MAX_DEPTH)?;
        match editor.def(value) {
            ValueDef::Const(constant) => Some(Known::Const(constant)),
            ValueDef::Result(inst, _) => self.result(inst, trip, depth + 1),
            ValueDef::Param(block, position) if block == view.header() => {
                if let Some(&known) = self.known.get(&(value, trip)) {
                    return known;
                }
                let args = view.edges(trip > 0).map(|(edge, _)| editor.edge_args(edge)[position]);
                let known = self.common(args, trip.saturating_sub(1), depth + 1);
                self.known.insert((value, trip), known);
                known
            }
            ValueDef::Param(block, position) if view.loops.headed_by(block).is_none() => {
                let incoming = view.cfg.incoming(block);
                self.steps_left = self.steps_left.checked_sub(incoming.len())?;
                let taken =
                    incoming.iter().filter(|&&edge| self.may_be_taken(edge, trip, depth + 1));
                let args: SmallVec<[Value; 2]> =
                    taken.map(|&edge| editor.edge_args(edge)[position]).collect();
                self.common(args.into_iter(), trip, depth + 1)
            }
            ValueDef::Param(..) => None,
        }
    }

    /// False if the branch that an edge leaves, or the one just before its block, goes the other way.
    fn may_be_taken(&mut self, mut edge: Edge, trip: usize, depth: usize) -> bool {
        let editor = self.editor;
        if let ([_], &[way_in]) =
            (editor.edges(editor.source(edge)), self.view.cfg.incoming(editor.source(edge)))
        {
            edge = way_in;
        }
        let source = editor.source(edge);
        let Some(branch) = editor.last_inst(source).filter(|&last| editor.op(last) == Op::Branch)
        else {
            return true;
        };
        let is_first = editor.edges(source)[0] == edge;
        self.value(editor.args(branch)[0], trip, depth)
            != Some(Known::Const(Const::Bool(!is_first)))
    }

    /// What all these values evaluate to, if they agree.
    fn common(
        &mut self,
        mut values: impl Iterator<Item = Value>,
        trip: usize,
        depth: usize,
    ) -> Option<Known> {
        let first = self.value(values.next()?, trip, depth)?;
        values.all(|value| self.value(value, trip, depth) == Some(first)).then_some(first)
    }

    fn result(&mut self, inst: Inst, trip: usize, depth: usize) -> Option<Known> {
        let (editor, op) = (self.editor, self.editor.op(inst));
        let mut arg = |position: usize| self.value(editor.args(inst)[position], trip, depth);
        match op {
            Op::New(_) => {
                (!self.view.contains(editor.block_of(inst)?)).then_some(Known::Object(inst))
            }
            Op::Box(_) | Op::Unbox(_) | Op::GuardType(_) | Op::GuardValue | Op::Assume(_) => arg(0),
            Op::Select => {
                let holds = arg(0)? == Known::Const(Const::Bool(true));
                arg(if holds { 1 } else { 2 })
            }
            Op::Load(field) => {
                let Known::Object(site) = arg(0)? else { return None };
                match self.first_value(site, field) {
                    Some(stored) => self.value(stored, trip, depth),
                    None => Some(Known::Const(editor.module().field(field).default())),
                }
            }
            Op::IsType(ty) => {
                let (module, operand) = (editor.module(), editor.args(inst)[0]);
                let own = match arg(0)? {
                    Known::Object(site) => {
                        editor.type_of(editor.result(site)?).with_repr(ty.repr())
                    }
                    Known::Const(constant) if constant.repr() == editor.repr(operand) => {
                        module.const_type(constant)
                    }
                    Known::Const(_) => return None,
                };
                Some(Known::Const(Const::Bool(module.is_subtype(own, ty))))
            }
            Op::Compare(cond) if editor.repr(editor.args(inst)[0]).is_managed() => {
                Some(Known::Const(Const::Bool((arg(0)? == arg(1)?) == (cond == Cond::Eq))))
            }
            Op::Unary(_)
            | Op::Convert(..)
            | Op::Binary(_)
            | Op::Compare(_)
            | Op::Checked(_)
            | Op::CheckedUnsigned(_) => {
                let constants = editor.args(inst).iter().enumerate().map(|(position, &value)| {
                    match arg(position)? {
                        // A wrong forecast, or dead code, may unbox a payload of another kind.
                        Known::Const(constant) if constant.repr() == editor.repr(value) => {
                            Some(constant)
                        }
                        _ => None,
                    }
                });
                evaluate(op, &constants.collect::<Option<SmallVec<[Const; 2]>>>()?)
                    .map(Known::Const)
            }
            _ => None,
        }
    }

    /// What is put in a field as its object is built.
    fn first_value(&self, site: Inst, field: Field) -> Option<Value> {
        let (editor, module) = (self.editor, self.editor.module());
        let following =
            std::iter::successors(editor.next_inst(site), |&inst| editor.next_inst(inst));
        let stores = following.take(STORE_WINDOW).filter(|&inst| {
            matches!(editor.op(inst), Op::Store(stored) | Op::AddField(stored) if stored == field)
                && editor.defining_inst(editor.underlying(editor.args(inst)[0], module))
                    == Some(site)
        });
        stores
            .last()
            .map(|store| editor.args(store)[1])
            .or_else(|| editor.required_value(site, field, module))
    }
}
