//! Removes the delayed stores, and writes their copies.

use smallvec::SmallVec;

use super::flow::Place;
use super::locations::{Location, Locations, Set};
use crate::analysis::{Reaching, SsaRepair, Variable};
use crate::ir::{Editor, NewInst, Position, Value};
use crate::passes::Context;
use crate::passes::values::exit_paths::spell_out_exit;

/// One item for each argument of a store.
type Args<T> = SmallVec<[T; 3]>;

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
        if own.is_empty() {
            let args = editor.args(locations.example(location)).iter();
            own.extend(args.map(|&arg| ssa.add_variable(editor.repr(arg))));
        }
        let block = match place {
            Place::Delayed(inst) | Place::Exit(inst) => {
                editor.block_of(inst).expect("it is placed")
            }
            Place::Edge(edge) => editor.source(edge),
        };
        reads.push(if let Place::Delayed(store) = place {
            own.iter().zip(editor.args(store)).for_each(|(&it, &arg)| ssa.define(it, block, arg));
            Args::new()
        } else {
            own.iter().map(|&variable| ssa.read(variable, block)).collect()
        });
    }
    ssa.solve(editor, &cfg, &dominators);
    let values: Vec<Args<Value>> = reads
        .iter()
        .map(|args| args.iter().map(|&it| ssa.value(editor, &cfg, it)).collect())
        .collect();

    let mut last_exit = None;
    for (&(location, place), args) in places.iter().zip(&values).rev() {
        let position = match place {
            Place::Delayed(_) => continue,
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
        let example = locations.example(location);
        editor.insert(position, NewInst::new(editor.op(example), args).made_from(editor, example));
    }
    places.iter().filter_map(|place| place.1.delayed()).for_each(|store| editor.remove(store));
}
