//! The walk over the blocks, repeated until its assumptions hold.

mod access;
mod back_edge;
mod calls;
mod costs;
mod edges;
mod held;
mod insts;
mod merge;
mod realize;

use std::sync::Arc;

use bumpalo::Bump;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::assumptions::Origin;
use super::fates::Event;
use super::form::{Link, Object, Part, Record, Status};
use super::plan::{Cut, Goal, Input, Plan, Point, Step, Symbol};
use super::table::{Table, Tables};
use super::{EscapeReason, Settings};
use crate::analysis::{Cfg, Dominators, Frequencies, Loops, Summaries};
use crate::ir::{Block, Editor, Function, Inst, Module, Op, Topic, Value};
use crate::passes::Context;
use crate::tables::{ABSENT, Frugal, recycle, refill};

/// After this many sweeps in a row that widen, what still widens is materialized instead.
const PATIENCE: usize = 10;
/// After this many in all, the allocations that have not settled stay where they are.
const FALLBACK: usize = 32;
/// After this many, the whole function does.
const MAX_SWEEPS: usize = 64;

/// Fills a plan. Says whether that was done, as it is not if the budget runs out.
pub(super) fn fill(
    plan: &mut Plan<'_>,
    editor: &Editor<'_>,
    context: &mut Context,
    settings: Settings,
) -> bool {
    context.with_scratch(|memory: &mut Memory, context| {
        let mut sweep = Sweep::new(plan, editor, context, memory, settings);
        let is_done = sweep.settle().is_some();
        (sweep.memory.tables, sweep.memory.headers) =
            (sweep.tables.recycle(), recycle(&mut sweep.headers));
        is_done
    })
}

/// The tables that a sweep keeps for the next.
#[derive(Default)]
struct Memory {
    /// By instruction: the index of the object of a `new`, or of a load that makes one.
    objects: Vec<u32>,
    /// By edge, for those found live.
    leaving: Vec<Option<Table>>,
    /// By frame: whether it and its parents are known to hold no object.
    plain_frames: Vec<bool>,
    // These are lent out while they are in use.
    tables: Tables<'static>,
    headers: Vec<Option<&'static Header<'static>>>,
    claims: FxHashMap<(usize, Object), usize>,
    paired: FxHashMap<Object, Input>,
    claimed: FxHashMap<Object, Object>,
}

/// What a loop header was taken to be, for its back edges to fit.
#[derive(Clone, Copy, Debug)]
struct Header<'a> {
    table: Table,
    /// The objects that it merged or assumed something of.
    objects: &'a [Object],
    /// Each merged object with one that enters the loop as it.
    entering: &'a [(Object, Object)],
}

struct Sweep<'a, 's> {
    editor: &'s Editor<'s>,
    function: &'s Function,
    module: &'s Module,
    context: &'s mut Context,
    arena: &'a Bump,
    settings: Settings,
    /// Whether to record events.
    explains: bool,
    cfg: Arc<Cfg>,
    dominators: Arc<Dominators<Block>>,
    // Many functions need none of these.
    frequencies: Option<Arc<Frequencies>>,
    loops: Option<Arc<Loops<Block>>>,
    summaries: Option<Arc<Summaries>>,
    memory: &'s mut Memory,
    plan: &'s mut Plan<'a>,
    impatient: bool,
    /// Work that the context has not been told of.
    steps: usize,

    // The rest is of one walk.
    tables: Tables<'a>,
    /// By block.
    headers: Vec<Option<&'a Header<'a>>>,
    /// The parts to read again on entering a block, after a call with an exception edge.
    reloads: FxHashMap<Block, &'a [(Object, Part)]>,
    /// What each [`Symbol::Alias`] may be or reach.
    aliases: bumpalo::collections::Vec<'a, &'a [Object]>,
    /// The record of the last new object, which the next may share.
    last_created: &'a Record<'a>,
    table: Table,
    /// The objects at the last return or throw.
    last_end: Table,
    block: Block,
    point: Point,
    visit: u32,
    any_deferred: bool,
    /// No use was met that neither the plan nor another sweep can account for.
    is_sound: bool,
}

impl<'a, 's> Sweep<'a, 's> {
    fn new(
        plan: &'s mut Plan<'a>,
        editor: &'s Editor<'s>,
        context: &'s mut Context,
        memory: &'s mut Memory,
        settings: Settings,
    ) -> Self {
        let (module, arena) = (editor.module(), plan.arena);
        refill(&mut memory.objects, editor.inst_bound(), ABSENT);
        for site in editor.insts_about(Topic::New) {
            let pinned = match editor.op(site) {
                Op::New(layout) if module.layout(layout).is_never_virtual() => {
                    Some(EscapeReason::NeverVirtual)
                }
                _ if settings.goal != Goal::Analyze && !context.decide() => {
                    Some(EscapeReason::OutOfFuel)
                }
                _ => None,
            };
            memory.objects[site.index()] = plan.assumed.add_object(Origin::Site(site), pinned).0;
        }
        Self {
            editor,
            function: editor,
            module,
            arena,
            settings,
            explains: settings.goal == Goal::Analyze || context.wants_remarks(),
            cfg: context.cfg(editor),
            dominators: context.dominators(editor),
            context,
            frequencies: None,
            loops: None,
            summaries: None,
            plan,
            impatient: false,
            steps: 0,
            tables: memory.tables.recycle(),
            headers: recycle(&mut memory.headers),
            memory,
            reloads: FxHashMap::default(),
            aliases: bumpalo::collections::Vec::new_in(arena),
            last_created: &Record::LOST,
            table: Table::default(),
            last_end: Table::default(),
            block: editor.entry(),
            point: Point::Before(Inst::from_index(0)),
            visit: 0,
            any_deferred: false,
            is_sound: true,
        }
    }

    /// Walks until the assumptions hold.
    fn settle(&mut self) -> Option<()> {
        let mut widening = 0;
        for count in 1..=MAX_SWEEPS {
            self.impatient = widening >= PATIENCE;
            self.walk()?;
            if self.plan.assumed.widened {
                let is_header = |block: Block| self.headers[block.index()].is_some();
                self.steps += self.plan.assumed.propagate(self.module, is_header);
                widening += 1;
            } else if self.restrict() {
                self.plan.assumed.forget_widenings();
                widening = 0;
            } else {
                return self.is_sound.then_some(());
            }
            if count >= FALLBACK {
                self.plan.assumed.pin_unsettled();
            }
        }
        None
    }

    fn start_walk(&mut self) {
        let function = self.function;
        self.plan.assumed.start_sweep();
        self.plan.steps.clear();
        self.plan.cuts.clear();
        self.plan.events.clear();
        refill(self.plan.symbols, function.value_bound(), Symbol::Plain);
        self.plan.boxes = false;
        self.tables.clear();
        refill(&mut self.memory.leaving, function.edge_bound(), None);
        refill(&mut self.memory.plain_frames, function.frame_bound(), false);
        refill(&mut self.headers, function.block_bound(), None);
        self.reloads.clear();
        self.aliases.clear();
        (self.table, self.last_end) = Default::default();
        (self.visit, self.any_deferred, self.is_sound) = (0, false, true);
    }

    fn walk(&mut self) -> Option<()> {
        self.start_walk();
        let (function, dominators) = (self.function, self.dominators.clone());
        for &block in dominators.order().reverse_postorder() {
            self.block = block;
            if block != function.entry() && !self.enter(block) {
                continue;
            }
            let first = function.first_inst(block).expect("a block has a terminator");
            self.point = Point::Before(first);
            for &(object, part) in self.reloads.get(&block).copied().unwrap_or_default() {
                self.log(Step::Reload(object, part));
            }
            let mut goes_on = true;
            let mut next = Some(first);
            while let Some(inst) = next.filter(|_| goes_on) {
                self.point = Point::Before(inst);
                goes_on = self.inst(inst);
                next = function.next_inst(inst);
                self.steps += 1;
                if self.steps > 1024 {
                    self.pay()?;
                }
            }
            if goes_on {
                self.leave(block);
            }
        }
        self.pay()
    }

    fn pay(&mut self) -> Option<()> {
        self.context.work(std::mem::take(&mut self.steps)).then_some(())
    }

    fn leave(&mut self, block: Block) {
        let function = self.function;
        let last = function.last_inst(block).expect("a block has a terminator");
        let mut edges = function.edges(block);
        if function.op(last) == Op::Branch
            && let Symbol::Known(taken) = self.symbol(function.args(last)[0])
            && !self.plan.assumed.keeps_edges
        {
            edges = &edges[usize::from(!taken)..][..1];
            self.plan.cuts.push(Cut::Take(edges[0]));
        }
        if matches!(function.op(last), Op::Return | Op::Throw | Op::Trap) {
            self.note_survivors(self.last_end);
            self.last_end = self.table;
        }
        let table = self.table;
        for &edge in edges {
            self.tables.share();
            if self.dominators.order().is_retreating(block, function.target(edge)) {
                (self.table, self.point) = (table, Point::On(edge, block));
                self.close(edge);
            } else {
                self.memory.leaving[edge.index()] = Some(table);
            }
        }
        self.tables.share();
    }

    /// Notes the objects that have not leaked, of those that differ from another table.
    fn note_survivors(&mut self, other: Table) {
        if self.explains {
            let mut objects = SmallVec::<[Object; 8]>::new();
            self.tables.differences(other, self.table, &mut objects);
            objects.into_iter().for_each(|object| self.note_survivor(self.table, object));
        }
    }

    fn note_survivor(&mut self, table: Table, object: Object) {
        if self.explains
            && let Some(record) = self.tables.get(table, object)
            && matches!(record.status, Status::Virtual | Status::Private)
        {
            self.plan.events.push(Event::Survives(object, record.is_virtual()));
        }
    }

    #[inline]
    fn log(&mut self, step: Step<'a>) {
        self.plan.steps.add((self.point, step));
    }

    #[inline]
    fn symbol(&self, value: Value) -> Symbol {
        self.plan.symbols[value.index()]
    }

    #[inline]
    fn object_of(&self, value: Value) -> Option<Object> {
        if let Symbol::Object(object) = self.symbol(value) { Some(object) } else { None }
    }

    /// The record of an object that is in use here. If a join took it for dead, that is disproved.
    #[inline]
    fn record(&mut self, object: Object) -> &'a Record<'a> {
        match self.tables.get(self.table, object) {
            Some(&Record { status: Status::Moved(block), .. }) => {
                self.plan.assumed.suspected.push((block, object))
            }
            Some(record) => return record,
            None => {}
        }
        self.is_sound = false;
        &Record::LOST
    }

    #[inline]
    fn set(&mut self, object: Object, record: Record<'a>) -> &'a Record<'a> {
        let record = &*self.arena.alloc(record);
        self.tables.set(&mut self.table, object, Some(record));
        record
    }

    /// Sets a record with other links.
    fn relink(&mut self, object: Object, record: Record<'a>, links: &[Link]) {
        self.set(object, Record { links: self.arena.alloc_slice_copy(links), ..record });
    }

    /// The instruction that stands for the current point in a remark.
    fn blame(&self) -> Inst {
        match self.point {
            Point::Before(inst) => inst,
            Point::On(_, source) => {
                self.function.last_inst(source).expect("a block has a terminator")
            }
        }
    }
}
