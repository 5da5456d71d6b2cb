//! Tells which stores were delayed, and why a loop still stores a new object on each trip.

use rustc_hash::FxHashMap;

use super::flow::Place;
use super::locations::{Location, Locations, Set, behind};
use super::stores_new_object;
use crate::ir::{Editor, EntitySet, Inst, Topic};
use crate::passes::{Context, Outcome, Remark};

pub(super) fn report(
    editor: &Editor<'_>,
    context: &mut Context,
    locations: &Locations,
    places: &[(Location, Place)],
) {
    let delayed = report_delayed(context, places);
    report_missed(editor, context, locations, &delayed);
}

/// Makes a remark for each delayed store and each probe, and returns those stores.
fn report_delayed(context: &mut Context, places: &[(Location, Place)]) -> EntitySet<Inst> {
    let is_copy = |place: &&(_, Place)| matches!(place.1, Place::Edge(_) | Place::Exit(_));
    let copied: Set = places.iter().filter(is_copy).map(|place| place.0).collect();
    let mut delayed = EntitySet::new();
    for &(location, place) in places {
        if let Place::Probe(test) = place {
            let message = "every stored value passes this test, so it need not see a delayed store";
            context.remark(|| Remark::new(Outcome::Done, "probe_passes", test, message));
        }
        let Place::Delayed(store) = place else { continue };
        delayed.insert(store);
        let (code, message) = match copied.has(location) {
            true => (
                "store_delayed",
                "a later store may overwrite this one, so it is made only where none does",
            ),
            false => (
                "store_dead",
                "every path overwrites this store before anything can see it, so it is gone",
            ),
        };
        context.remark(|| Remark::new(Outcome::Done, code, store, message));
    }
    delayed
}

fn report_missed(
    editor: &Editor<'_>,
    context: &mut Context,
    locations: &Locations,
    delayed: &EntitySet<Inst>,
) {
    let (loops, mut observers) = (context.loops(editor), FxHashMap::default());
    for store in editor.insts_about(Topic::HeapStore).filter(|&store| !delayed.contains(store)) {
        let Some(within) = editor.block_of(store).and_then(|block| loops.innermost(block)) else {
            continue;
        };
        if !loops.is_innermost(within) {
            continue;
        }
        let is_in_loop = |block| loops.contains(within, block);
        let (_, address) = editor.args(store).split_last().expect("a store has a value");
        let varies = |value| editor.defining_block(value).is_some_and(is_in_loop);
        if behind(editor, address).into_iter().flatten().any(varies)
            || !stores_new_object(editor, editor.module(), store)
        {
            continue;
        }
        let (code, why, blame) = match locations.of(editor, store) {
            None => ("store_stays", "the place allows no delay, or the store is too rare", None),
            Some(location) => match *observers
                .entry((within, location.index()))
                .or_insert_with(|| locations.observer(location, loops.nodes(within)))
            {
                Some(observer) => {
                    ("store_observed", "the loop may see what it has stored", Some(observer))
                }
                None => {
                    ("store_stays", "the loop has too many exits, or the store is too rare", None)
                }
            },
        };
        let message = format!("each trip stores a new object here: {why}");
        context.remark(|| Remark::new(Outcome::Missed, code, store, message).blaming(blame));
    }
}
