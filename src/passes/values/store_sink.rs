//! Delays a store to the heap while a later one may overwrite it, and makes it only on the paths
//! where none does.
//!
//! ```text
//! store p.x, a                        loop(v):
//! loop:                                 branch ok, passed, failed
//!   guard ok before 9                 failed:
//!   store p.x, (new Vector)    =>       store p.x, v
//!   branch more, loop, done             exit before 9
//!                                     done:
//!                                       store p.x, w
//! ```
//!
//! A store is *pending* where every path has made one to its location, and nothing since could tell
//! whether it has happened. It is delayed as far as it stays pending and a path from there overwrites
//! it. On each edge out of that region, and in each exit from it, a copy stores the latest value. A
//! copy takes the place of a store that has run, so no path makes more of them, and a store that all
//! paths overwrite has no copy. Where a loop stores new objects, it is enough that some path has stored: a flag
//! then says whether the copy is to be made. `scalar_replace` and `unbox` then move what was stored to the copies.
//!
//! All locations are solved at once, as three bit-vector problems (`flow`), and each has a bounded number
//! of copies, so the time is linear.

mod flow;
mod locations;
mod probes;
mod remarks;
mod rewrite;

use self::flow::{Flow, Place, Reach};
use self::locations::{Locations, Set};
use crate::analysis::SsaRepair;
use crate::ir::{Editor, Function, Inst, Module, Op, Topic};
use crate::passes::manager::Obstacle;
use crate::passes::{Chores, Context, Pass, Role};

/// A location may gain one copy for each time that this many of its stores are saved.
const STORES_FOR_A_COPY: f32 = 2.0;
/// What a store counts for if its value is allocated for it.
const ALLOCATION_WEIGHT: f32 = 16.0;
/// What a copy counts for in an exit, which needs a block for it.
const EXIT_COPIES: f32 = 2.0;
/// An exit with a block of its own makes a guard dearer. So a location that allocates nothing passes
/// exits only if it saves this share of its stores.
const LEAST_SHARE_PAST_EXITS: f32 = 0.25;
/// The most copies that a location may gain.
const MAX_COPIES: f32 = 64.0;

/// The pass `store_sink`: delays stores that may be overwritten, and drops those that always are.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StoreSink;

impl StoreSink {
    /// The pass.
    pub fn new() -> Self {
        Self
    }
}

impl Pass for StoreSink {
    fn name(&self) -> &'static str {
        "store_sink"
    }

    fn description(&self) -> &'static str {
        "makes a store to the heap only on the paths that do not overwrite it"
    }

    fn role(&self) -> Role {
        Role::new().handling(Chores::STORES)
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        let editor = &mut *editor.batch();
        if !editor.has_any(Topic::HeapStore) || !context.work(editor.inst_count()) {
            return;
        }
        context.with_scratch(|Scratch { locations, flow }, context| {
            flow.places.clear();
            let delayed = match locations.find(editor, context) {
                true => choose(editor, context, locations, flow),
                false => Set::NONE,
            };
            flow.places.retain(|place| delayed.has(place.0));
            if context.wants_remarks() {
                remarks::report(editor, context, locations, &flow.places);
            }
            let mut stores = flow.places.iter().filter_map(|place| place.1.delayed());
            if let Some(store) = stores.find(|&it| stores_new_object(editor, editor.module(), it)) {
                context.note_obstacle(Obstacle::Store(store));
            }
            if !delayed.is_empty() {
                context.with_scratch(|ssa: &mut SsaRepair, context| {
                    rewrite::apply(editor, context, ssa, locations, &flow.places);
                });
            }
        });
    }
}

#[derive(Default)]
struct Scratch {
    locations: Locations,
    flow: Flow,
}

/// Solves the flow, and returns the locations whose stores are worth delaying. One that would need too
/// many copies is tried again without a flag, and then without passing any exit.
fn choose(
    editor: &Editor<'_>,
    context: &mut Context,
    locations: &Locations,
    flow: &mut Flow,
) -> Set {
    if !flow.find_live(editor, context, locations) {
        return Set::NONE;
    }
    let mut reach = Reach { flagged: locations.reallocated, stopped_by_exits: Set::NONE };
    loop {
        if !flow.find_places(editor, context, locations, reach) || flow.places.is_empty() {
            return Set::NONE;
        }
        let frequencies = context.frequencies(editor);
        let mut tallies = [Tally::default(); Set::CAPACITY];
        for &(location, place) in &flow.places {
            let tally = &mut tallies[location.index()];
            let (copies, saved) = match place {
                Place::Delayed(store) => {
                    tally.allocates |= stores_new_object(editor, editor.module(), store);
                    let runs = editor.block_of(store).map_or(0.0, |block| frequencies.block(block));
                    tally.delayed += runs;
                    (-1.0, runs)
                }
                Place::Edge(edge) => {
                    (1.0, -frequencies.edge(edge).min(frequencies.block(editor.target(edge))))
                }
                Place::Exit(_) => (EXIT_COPIES, 0.0),
                Place::Idle(_) | Place::Probe(_) => (0.0, 0.0),
            };
            tally.copies += copies;
            tally.saved += saved;
            tally.has_exits |= matches!(place, Place::Exit(_));
        }
        let used: Set = flow.places.iter().map(|place| place.0).collect();
        let costly: Set = used.iter().filter(|it| !tallies[it.index()].pays()).collect();
        let with_exits: Set = used.iter().filter(|it| tallies[it.index()].has_exits).collect();
        let next = Reach {
            flagged: reach.flagged & !costly,
            stopped_by_exits: reach.stopped_by_exits | costly & with_exits & !reach.flagged,
        };
        // Each location falls back at most twice, independently of the others, so there are at most
        // three rounds.
        if std::mem::replace(&mut reach, next) == next {
            return (used & !costly).iter().filter(|_| context.decide()).collect();
        }
    }
}

/// What delaying the stores to one location would change.
#[derive(Clone, Copy, Default)]
struct Tally {
    /// How many more stores the code would have.
    copies: f32,
    /// How many stores would be delayed, for each run of the function.
    delayed: f32,
    /// How many fewer would run.
    saved: f32,
    allocates: bool,
    has_exits: bool,
}

impl Tally {
    fn pays(self) -> bool {
        let saved = self.saved * if self.allocates { ALLOCATION_WEIGHT } else { 1.0 };
        let needs_share = self.has_exits && !self.allocates;
        let least = if needs_share { self.delayed * LEAST_SHARE_PAST_EXITS } else { 0.0 };
        self.saved > least && self.copies <= (saved / STORES_FOR_A_COPY).min(MAX_COPIES)
    }
}

/// Whether a store's value is a new object, or a box that allocates.
pub(in crate::passes) fn stores_new_object(
    function: &Function,
    module: &Module,
    store: Inst,
) -> bool {
    let made = |value| function.defining_inst(function.unrefined(value));
    let Some(inst) = function.args(store).last().and_then(|&value| made(value)) else {
        return false;
    };
    match function.op(inst) {
        Op::Box(tag) if module.tag(tag).is_allocated() => true,
        Op::Box(_) => {
            made(function.args(inst)[0]).is_some_and(|it| matches!(function.op(it), Op::New(_)))
        }
        op => matches!(op, Op::New(_)),
    }
}
