//! Removes the delayed stores, and writes their copies.

use smallvec::SmallVec;

use super::flow::Place;
use super::locations::{Location, Locations, Set};
use super::probes::Probe;
use crate::analysis::{Dominators, Reaching, SsaRepair, Variable};
use crate::ir::{Block, Const, Editor, Inst, NewInst, Op, Position, Repr, Value};
use crate::passes::Context;
use crate::passes::values::exit_paths::spell_out_exit;

/// One item for each argument of a store, and last one for the flag that says whether a store waits.
type Args<T> = SmallVec<[T; 4]>;

pub(super) fn apply(
    editor: &mut Editor<'_>,
    context: &mut Context,
    ssa: &mut SsaRepair,
    locations: &Locations,
    places: &[(Location, Place)],
) {
    let (cfg, dominators) = (context.cfg(editor), context.dominators(editor));
    // The object is a variable too, since each store may have its own refinement of it.
    let mut variables: [Args<Variable>; Set::CAPACITY] = std::array::from_fn(|_| Args::new());
    let mut reads: Vec<Args<Reaching>> = Vec::with_capacity(places.len());
    ssa.clear();
    for &(location, place) in places {
        let own = &mut variables[location.index()];
        let example = locations.example(location);
        if own.is_empty() {
            let reprs = editor.args(example).iter().map(|&arg| editor.repr(arg));
            own.extend(reprs.chain([Repr::Bool]).map(|repr| ssa.add_variable(repr)));
        }
        let block_of = |inst| editor.block_of(inst).expect("it is placed");
        let (block, defined): (_, Args<Value>) = match place {
            Place::Delayed(store) => {
                let (block, mut args) = (block_of(store), Args::from_slice(editor.args(store)));
                args.push(editor.constant(true));
                (block, args)
            }
            Place::Idle(block) => (block, idle_args(editor, &dominators, example, block)),
            Place::Exit(inst) | Place::Probe(inst) => (block_of(inst), Args::new()),
            Place::Edge(edge) => (editor.source(edge), Args::new()),
        };
        own.iter().zip(&defined).for_each(|(&variable, &value)| ssa.define(variable, block, value));
        // A probe needs only the flag.
        let first = if let Place::Probe(_) = place { own.len() - 1 } else { defined.len() };
        reads.push(own[first..].iter().map(|&variable| ssa.read(variable, block)).collect());
    }
    ssa.solve(editor, &cfg, &dominators);
    let values: Vec<Args<Value>> = reads
        .iter()
        .map(|args| args.iter().map(|&it| ssa.value(editor, &cfg, it)).collect())
        .collect();

    if places.iter().any(|place| matches!(place.1, Place::Probe(_))) {
        editor.hoist_catches();
    }
    let (mut last_exit, mut flagged) = (None, Vec::new());
    for (&(location, place), args) in places.iter().zip(&values).rev() {
        let position = match place {
            Place::Delayed(_) | Place::Idle(_) => continue,
            Place::Probe(test) => {
                pass_while_waiting(editor, locations.probe(editor, test), args[0]);
                continue;
            }
            Place::Edge(edge) if cfg.incoming(editor.target(edge)).len() == 1 => {
                Position::Start(editor.target(edge))
            }
            Place::Edge(edge) => editor.position_on(edge),
            Place::Exit(guard) => {
                last_exit.take_if(|&mut (other, _)| other != guard);
                Position::Before(
                    last_exit.get_or_insert_with(|| (guard, spell_out_exit(editor, guard))).1,
                )
            }
        };
        let (example, (&flag, args)) =
            (locations.example(location), args.split_last().expect("it was read"));
        let copy = editor
            .insert(position, NewInst::new(editor.op(example), args).made_from(editor, example));
        flagged.extend((editor.as_const(flag) != Some(Const::Bool(true))).then_some((copy, flag)));
    }
    places.iter().filter_map(|place| place.1.delayed()).for_each(|store| editor.remove(store));
    if !flagged.is_empty() {
        editor.hoist_catches();
    }
    flagged.into_iter().for_each(|(copy, flag)| run_only_if(editor, [copy; 2], flag, true));
}

/// The values of a store's variables at the end of a block where no store waits. The flag is false,
/// so no copy uses the others. The address is still the store's own if that is available, so that
/// merging it with a waiting store's needs no block parameter.
fn idle_args(
    editor: &mut Editor<'_>,
    dominators: &Dominators<Block>,
    store: Inst,
    block: Block,
) -> Args<Value> {
    let mut args = Args::from_slice(editor.args(store));
    let address_length = args.len() - 1;
    for (position, arg) in args.iter_mut().enumerate() {
        let (own, repr) = (editor.unrefined(*arg), editor.repr(*arg));
        let is_usable = position < address_length
            && editor.repr(own) == repr
            && editor.defining_block(own).is_none_or(|it| dominators.dominates(it, block));
        *arg = if is_usable { own } else { editor.constant(Const::zero(repr)) };
    }
    args.push(editor.constant(false));
    args
}

fn pass_while_waiting(editor: &mut Editor<'_>, probe: Probe, waits: Value) {
    if probe.is_guard(editor) {
        let last = probe.relies(editor).last().unwrap_or(probe.test);
        return run_only_if(editor, [probe.load, last], waits, false);
    }
    let (old, yes) = ([editor.args(probe.test)[0]], editor.constant(true));
    let test = NewInst::new(Op::IsType(probe.ty), &old).made_from(editor, probe.test);
    let has_type = editor.insert_value(Position::Before(probe.test), test);
    editor.rewrite(probe.test, Op::Select, &[waits, yes, has_type]);
}

/// Branches around the instructions from `first` to `last`, so that they run only if the condition
/// has this truth.
fn run_only_if(editor: &mut Editor<'_>, [first, last]: [Inst; 2], condition: Value, truth: bool) {
    let head = editor.block_of(first).expect("it is placed");
    let rest = editor.split_block(editor.next_inst(last).expect("a terminator follows"));
    let body = editor.split_block(first);
    editor.insert(Position::End(head), NewInst::new(Op::Branch, &[condition]));
    for target in if truth { [body, rest] } else { [rest, body] } {
        editor.add_edge(head, target, &[]);
    }
    editor.add_jump(body, rest, &[]);
}
