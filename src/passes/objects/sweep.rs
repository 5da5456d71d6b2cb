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
use bumpalo::collections::Vec;

use super::assumptions::{Assumptions, Origin};
use super::fates::Event;
use super::form::{Link, Object, Part, Record, Shapes, Status};
use super::plan::{Cut, Goal, Plan, Point, Step, Symbol};
use super::table::{Table, Tables};
use super::{EscapeReason, Settings, sites};
use crate::analysis::{Cfg, Dominators, Frequencies, Loops, Summaries};
use crate::ir::{Block, Editor, Function, Inst, Module, Op, Value};
use crate::passes::Context;

/// After this many sweeps in a row that widen, what still widens is materialized instead.
const PATIENCE: usize = 10;
/// After this many in all, the allocations that have not settled stay where they are.
const FALLBACK: usize = 32;
/// After this many, the whole function does.
const MAX_SWEEPS: usize = 64;

/// `None` if the budget ran out.
pub(super) fn plan<'a>(
    editor: &Editor<'_>,
    context: &mut Context,
    arena: &'a Bump,
    settings: Settings,
) -> Option<Plan<'a>> {
    let mut sweep = Sweep::new(editor, context, arena, settings);
    let mut widening = 0;
    for count in 1..=MAX_SWEEPS {
        sweep.impatient = widening >= PATIENCE;
        sweep.walk()?;
        if sweep.plan.assumed.widened {
            let steps = sweep
                .plan
                .assumed
                .propagate(sweep.module, |block| sweep.headers[block.index()].is_some());
            sweep.steps += steps;
            widening += 1;
        } else if sweep.restrict() {
            sweep.plan.assumed.forget_widenings();
            widening = 0;
        } else {
            return sweep.is_sound.then_some(sweep.plan);
        }
        if count >= FALLBACK {
            sweep.plan.assumed.pin_unsettled();
        }
    }
    None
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
    /// By instruction, for each `new` and for the loads that make an object.
    objects: &'a mut [Option<Object>],
    plan: Plan<'a>,
    impatient: bool,
    /// Work that the context has not been told of.
    steps: usize,

    // The rest is of one walk.
    tables: Tables<'a>,
    /// By edge, for those found live.
    leaving: &'a mut [Option<Table>],
    /// By block.
    headers: &'a mut [Option<Header<'a>>],
    /// By block: the parts to read again on entering it, after a call with an exception edge.
    reloads: &'a mut [&'a [(Object, Part)]],
    /// By frame: whether it and its parents are known to hold no object.
    plain_frames: &'a mut [bool],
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
        editor: &'s Editor<'s>,
        context: &'s mut Context,
        arena: &'a Bump,
        settings: Settings,
    ) -> Self {
        let module = editor.module();
        let mut assumed = Assumptions::new(arena);
        let objects = arena.alloc_slice_fill_default(editor.inst_bound());
        for site in sites(editor) {
            let pinned = if matches!(editor.op(site), Op::New(layout) if module.layout(layout).is_never_virtual())
            {
                Some(EscapeReason::NeverVirtual)
            } else {
                (settings.goal != Goal::Analyze && !context.decide())
                    .then_some(EscapeReason::OutOfFuel)
            };
            objects[site.index()] = Some(assumed.add_object(Origin::Site(site), pinned));
        }
        let plan = Plan {
            steps: Vec::with_capacity_in(editor.inst_count(), arena),
            cuts: Vec::new_in(arena),
            symbols: arena.alloc_slice_fill_default(editor.value_bound()),
            shapes: Shapes::new(arena),
            assumed,
            boxes: false,
            events: Vec::new_in(arena),
        };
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
            objects,
            plan,
            impatient: false,
            steps: 0,
            tables: Tables::new(arena),
            leaving: arena.alloc_slice_fill_default(editor.edge_bound()),
            headers: arena.alloc_slice_fill_default(editor.block_bound()),
            reloads: arena.alloc_slice_fill_default(editor.block_bound()),
            plain_frames: arena.alloc_slice_fill_default(editor.frame_bound()),
            table: Table::default(),
            last_end: Table::default(),
            block: editor.entry(),
            point: Point::Before(Inst::from_index(0)),
            visit: 0,
            any_deferred: false,
            is_sound: true,
        }
    }

    fn start_walk(&mut self) {
        self.plan.assumed.start_sweep();
        self.plan.steps.clear();
        self.plan.cuts.clear();
        self.plan.events.clear();
        self.plan.symbols.fill(Symbol::Plain);
        self.plan.boxes = false;
        self.tables.clear();
        self.leaving.fill(None);
        self.headers.fill(None);
        self.reloads.fill(&[]);
        self.plain_frames.fill(false);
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
            for &(object, part) in self.reloads[block.index()] {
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
                self.leaving[edge.index()] = Some(table);
            }
        }
        self.tables.share();
    }

    /// Notes the objects that have not leaked, of those that differ from another table.
    fn note_survivors(&mut self, other: Table) {
        if self.explains {
            let mut objects = std::vec::Vec::new();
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
        self.plan.steps.push((self.point, step));
    }

    #[inline]
    fn symbol(&self, value: Value) -> Symbol<'a> {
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
