//! Copies a loop's first trip in front of it, so that later passes can clear the loop itself.
//!
//! ```text
//! loop(i):                            t = guard_type x, any{table}
//!   t = guard_type x, any{table}      use t, 0
//!   use t, i                     =>   loop(i):
//!   jump loop(add i, 1)                 u = guard_type x, any{table}    ; which gvn now removes
//!                                       use u, i
//! ```
//!
//! Hoisting a guard would invent an exit. A copy runs exactly what the first trip did, with the same
//! frame states, and dominates the rest. It also hands the loop values that are already checked,
//! boxed or allocated the way its own back edges do.
//!
//! Only innermost loops are peeled, and only when enough of their work is the same on every trip, so
//! a function at most doubles. The time is linear in that.

use smallvec::SmallVec;

use super::regions::Regions;
use super::{Context, Outcome, Pass, Remark};
use crate::analysis::{Cfg, Dominators, Loop, Loops};
use crate::dataflow::{Graph, refill};
use crate::ir::{Block, Edge, Editor, HeapClass, Inst, Op, Value};

/// A loop is peeled if each trip saves one part in this many.
const WORTHWHILE: usize = 16;
/// What a guard and an allocation count for, where other instructions count for one.
const GUARD_COST: usize = 3;
const ALLOCATION_COST: usize = 24;
/// Past this many classes, a loop counts as writing everything.
const MOST_CLASSES: usize = 64;

/// The pass `peel`: peels the first trip off loops that repeat guards and loads.
#[derive(Clone, Copy, Debug)]
pub struct Peel {
    largest_loop: usize,
}

impl Default for Peel {
    fn default() -> Self {
        Self { largest_loop: 2000 }
    }
}

impl Peel {
    /// The pass, for loops of up to 2,000 instructions.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the most instructions that are copied for one loop.
    pub fn with_largest_loop(self, insts: usize) -> Self {
        Self { largest_loop: insts }
    }
}

impl Pass for Peel {
    fn name(&self) -> &'static str {
        "peel"
    }

    fn description(&self) -> &'static str {
        "copies a loop's first trip, so that invariant guards and loads can stay there"
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        if editor.block_bound() == 1 || context.loops(editor).is_empty() {
            return;
        }
        context.with_scratch(|Scratch { regions, candidates, body }, context| {
            let (cfg, dominators, loops) =
                (context.cfg(editor), context.dominators(editor), context.loops(editor));
            let shape = Shape { cfg: &cfg, dominators: &dominators, loops: &loops };
            candidates.clear();
            candidates.extend(
                loops.iter().filter(|&own| loops.is_innermost(own) && !loops.is_irreducible(own)),
            );
            // Last first: an edge that is copied then already enters the next loop by its first trip.
            candidates.sort_unstable_by_key(|&own| dominators.order().position(loops.header(own)));
            refill(&mut body.is_invariant, editor.value_bound(), false);
            regions.clear(editor);
            let before = editor.version();
            for &own in candidates.iter().rev() {
                let size = body.collect(editor, shape, own);
                if !context.work(size) {
                    break;
                }
                if self.is_worthwhile(editor, context, shape, own, body, size) && context.decide() {
                    peel(editor, regions, shape, own, &body.blocks);
                }
            }
            drop((cfg, dominators, loops));
            if editor.version() != before {
                regions.mend_uses(editor, context);
            }
        });
    }
}

impl Peel {
    fn is_worthwhile(
        &self,
        editor: &Editor<'_>,
        context: &mut Context,
        shape: Shape<'_>,
        own: Loop,
        body: &mut Body,
        size: usize,
    ) -> bool {
        let saving = body.saving(editor, shape, own);
        let (outcome, code, why) = if size > self.largest_loop {
            (Outcome::Missed, "too_large", "is past the limit")
        } else if saving * WORTHWHILE < size {
            (Outcome::Missed, "little_gain", "repeats too little")
        } else if first_trip_share(editor, shape, own) > 0.5 {
            (Outcome::Missed, "few_trips", "makes under two trips")
        } else {
            (Outcome::Done, "peeled", "is peeled")
        };
        context.remark(|| {
            let message =
                format!("a loop of {size} instructions, which could save {saving} a trip, {why}");
            Remark::new(outcome, code, editor.first_inst(shape.loops.header(own)), message)
        });
        outcome == Outcome::Done
    }
}

#[derive(Default)]
struct Scratch {
    regions: Regions,
    candidates: Vec<Loop>,
    body: Body,
}

/// The control flow as it was before any loop was peeled.
#[derive(Clone, Copy)]
struct Shape<'a> {
    cfg: &'a Cfg,
    dominators: &'a Dominators<Block>,
    loops: &'a Loops<Block>,
}

impl Shape<'_> {
    /// The edges that enter a loop's header: from inside the loop, or from outside.
    fn edges(self, own: Loop, from_inside: bool) -> impl Iterator<Item = Edge> {
        let header = self.loops.header(own);
        let all = self.cfg.incoming(header).iter().zip(self.cfg.predecessors(header));
        all.filter(move |&(_, source)| self.loops.contains(own, source) == from_inside)
            .map(|(&edge, _)| edge)
    }
}

#[derive(Default)]
struct Body {
    /// The loop's blocks, and the others that are copied with them.
    blocks: Vec<Block>,
    /// The classes that it writes, and whether with something other than a store.
    writes: Vec<(HeapClass, bool)>,
    is_invariant: Vec<bool>,
}

impl Body {
    /// Lists what would be copied, and returns its size.
    fn collect(&mut self, editor: &Editor<'_>, shape: Shape<'_>, own: Loop) -> usize {
        self.blocks.clear();
        self.blocks.extend_from_slice(shape.loops.nodes(own));
        let (mut next, mut size) = (0, 0);
        while let Some(&block) = self.blocks.get(next) {
            next += 1;
            size +=
                editor.insts(block).filter(|&inst| !matches!(editor.op(inst), Op::Rely(_))).count();
            let has_handler =
                editor.last_inst(block).is_some_and(|last| editor.handler(last).is_some());
            // The successors of an exception edge allow no second way in. An exit is cheaper to
            // copy than to give a parameter for every value in its state.
            let is_private_exit = |target| {
                shape.cfg.incoming(target).len() == 1
                    && editor.last_inst(target).is_some_and(|last| editor.op(last) == Op::Exit)
            };
            let outside =
                shape.cfg.successors(block).filter(|&target| !shape.loops.contains(own, target));
            self.blocks.extend(outside.filter(|&target| has_handler || is_private_exit(target)));
        }
        size
    }

    /// About how much less each later trip would do.
    fn saving(&mut self, editor: &Editor<'_>, shape: Shape<'_>, own: Loop) -> usize {
        let (module, blocks) = (editor.module(), shape.loops.nodes(own));
        self.writes.clear();
        for inst in blocks.iter().flat_map(|&block| editor.insts(block)) {
            for &class in editor.effects(inst, module).writes() {
                let is_full = self.writes.len() >= MOST_CLASSES;
                let write = if is_full {
                    (HeapClass::ALL, true)
                } else {
                    (class, editor.op(inst).is_call())
                };
                if !self.writes.contains(&write) {
                    self.writes.push(write);
                }
            }
        }
        let latches = shape.edges(own, true).map(|edge| editor.source(edge));
        let meeting = latches
            .reduce(|left, right| shape.dominators.common_dominator(left, right).unwrap_or(left));
        let on_every_trip =
            |&&block: &&Block| meeting.is_some_and(|last| shape.dominators.dominates(block, last));
        let insts = blocks.iter().filter(on_every_trip).flat_map(|&block| editor.insts(block));
        let repeated: usize = insts.map(|inst| self.repeated_cost(editor, shape, own, inst)).sum();
        let params = 0..editor.params(blocks[0]).len();
        repeated + params.map(|position| carried_cost(editor, shape, own, position)).sum::<usize>()
    }

    fn repeated_cost(
        &mut self,
        editor: &Editor<'_>,
        shape: Shape<'_>,
        own: Loop,
        inst: Inst,
    ) -> usize {
        let (module, op) = (editor.module(), editor.op(inst));
        let effects = editor.effects(inst, module);
        let is_invariant = |&arg: &Value| {
            self.is_invariant[arg.index()]
                || !editor.defining_block(arg).is_some_and(|block| shape.loops.contains(own, block))
        };
        if !effects.is_repeatable() || !editor.args(inst).iter().all(is_invariant) {
            return 0;
        }
        // A load of what the loop itself stores is not invariant, but may be carried around it.
        let is_spoiled = |&(class, by_call): &(HeapClass, bool)| {
            (by_call || op.is_call()) && module.may_alias(class, effects.reads())
        };
        if self.writes.iter().any(is_spoiled) {
            return 0;
        }
        let is_stored = self.writes.iter().any(|write| module.may_alias(write.0, effects.reads()));
        editor.results(inst).for_each(|result| self.is_invariant[result.index()] = !is_stored);
        match op {
            _ if op.is_guard() => GUARD_COST,
            Op::Box(_) | Op::Unbox(_) | Op::Assume(_) => 0,
            _ => 1,
        }
    }
}

/// What a parameter costs on each trip because it enters the loop in a worse form than it goes round.
fn carried_cost(editor: &Editor<'_>, shape: Shape<'_>, own: Loop, position: usize) -> usize {
    let args =
        |from_inside| shape.edges(own, from_inside).map(|edge| editor.edge_args(edge)[position]);
    let is_new = |mut value| loop {
        match editor.defining_inst(value).map(|inst| (editor.op(inst), inst)) {
            Some((Op::Box(_), inst)) => value = editor.args(inst)[0],
            made => return matches!(made, Some((Op::New(_), _))),
        }
    };
    if args(true).all(is_new) && !args(false).all(is_new) {
        return ALLOCATION_COST;
    }
    let module = editor.module();
    let joined = |from_inside| {
        args(from_inside)
            .map(|arg| editor.type_of(arg))
            .reduce(|left, right| module.join(left, right))
    };
    let narrows = joined(true).zip(joined(false)).is_some_and(|(round, entering)| {
        module.possible_tags(round).single().is_some() && !module.is_subtype(entering, round)
    });
    if narrows { GUARD_COST } else { 0 }
}

/// The part of the header's runs that are first trips, by the host's frequencies or else a guess.
fn first_trip_share(editor: &Editor<'_>, shape: Shape<'_>, own: Loop) -> f32 {
    let stated = |block| editor.frequency(block);
    let entering: Option<f32> =
        shape.edges(own, false).map(|edge| stated(editor.source(edge))).sum();
    let header = stated(shape.loops.header(own)).filter(|&header| header > 0.0);
    entering.zip(header).map_or(0.125, |(entering, header)| (entering / header).min(1.0))
}

fn peel(
    editor: &mut Editor<'_>,
    regions: &mut Regions,
    shape: Shape<'_>,
    own: Loop,
    blocks: &[Block],
) {
    let header = blocks[0];
    let copier = regions.copy(editor, blocks, first_trip_share(editor, shape, own));
    let first_trip = copier.block(header);
    let leaving = blocks.iter().flat_map(|&block| editor.edges(copier.block(block)));
    let second_trips: SmallVec<[Edge; 4]> =
        leaving.copied().filter(|&edge| editor.target(edge) == first_trip).collect();
    // One way into the loop lets what every latch knows reach it.
    let onward = if second_trips.len() == 1 { header } else { add_preheader(editor, header) };
    second_trips.into_iter().for_each(|edge| editor.redirect(edge, onward));
    shape.edges(own, false).for_each(|edge| editor.redirect(edge, first_trip));
}

fn add_preheader(editor: &mut Editor<'_>, header: Block) -> Block {
    let preheader = editor.add_block();
    let params: SmallVec<[Value; 8]> = (0..editor.params(header).len())
        .map(|position| {
            editor.add_param(preheader, editor.type_of(editor.params(header)[position]))
        })
        .collect();
    editor.add_jump(preheader, header, &params);
    preheader
}
