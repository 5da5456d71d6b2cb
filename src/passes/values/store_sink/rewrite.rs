//! Removes the delayed stores, and writes their copies.

use smallvec::SmallVec;

use super::flow::Place;
use super::locations::{Location, Locations, Set};
use crate::analysis::{Reaching, SsaRepair, Variable};
use crate::ir::{Const, Editor, Inst, NewInst, Op, Position, Repr, Value};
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
        let example = editor.args(locations.example(location));
        let reprs: Args<Repr> =
            example.iter().map(|&arg| editor.repr(arg)).chain([Repr::Bool]).collect();
        if own.is_empty() {
            own.extend(reprs.iter().map(|&repr| ssa.add_variable(repr)));
        }
        let block_of = |inst| editor.block_of(inst).expect("it is placed");
        let (block, defined): (_, Args<Value>) = match place {
            Place::Delayed(store) => {
                let (block, mut args) = (block_of(store), Args::from_slice(editor.args(store)));
                args.push(editor.constant(true));
                (block, args)
            }
            Place::Idle(block) => {
                let mut args: Args<Value> =
                    reprs.iter().map(|&repr| editor.constant(Const::zero(repr))).collect();
                // No copy reads these. The address itself needs no block parameter where it meets that of a store.
                let address = editor.args(locations.example(location)).iter().take(reprs.len() - 2);
                for (arg, value) in args.iter_mut().zip(address.map(|&arg| editor.unrefined(arg))) {
                    let is_defined = editor
                        .defining_block(value)
                        .is_none_or(|it| dominators.dominates(it, block));
                    if is_defined && editor.repr(value) == editor.repr(*arg) {
                        *arg = value;
                    }
                }
                (block, args)
            }
            Place::Exit(guard) => (block_of(guard), Args::new()),
            Place::Edge(edge) => (editor.source(edge), Args::new()),
        };
        own.iter().zip(&defined).for_each(|(&variable, &value)| ssa.define(variable, block, value));
        reads
            .push(own[defined.len()..].iter().map(|&variable| ssa.read(variable, block)).collect());
    }
    ssa.solve(editor, &cfg, &dominators);
    let values: Vec<Args<Value>> = reads
        .iter()
        .map(|args| args.iter().map(|&it| ssa.value(editor, &cfg, it)).collect())
        .collect();

    let (mut last_exit, mut flagged) = (None, Vec::new());
    for (&(location, place), args) in places.iter().zip(&values).rev() {
        let position = match place {
            Place::Delayed(_) | Place::Idle(_) => continue,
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
    flagged.into_iter().for_each(|(copy, flag)| run_only_if(editor, copy, flag));
}

fn run_only_if(editor: &mut Editor<'_>, inst: Inst, condition: Value) {
    let head = editor.block_of(inst).expect("it is placed");
    let rest = editor.split_block(editor.next_inst(inst).expect("a terminator follows"));
    let body = editor.split_block(inst);
    editor.insert(Position::End(head), NewInst::new(Op::Branch, &[condition]));
    [body, rest].into_iter().for_each(|target| _ = editor.add_edge(head, target, &[]));
    editor.add_jump(body, rest, &[]);
}
