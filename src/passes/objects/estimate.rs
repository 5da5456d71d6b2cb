//! Prices the block parameters that a plan's rewrite would add, before it adds any.
//!
//! The sweep pays for each step, but not for the values that SSA repair carries between the steps. A
//! thousand fields that each meet at a join of a thousand edges are two thousand steps, and a million
//! edge arguments. This finds such cases in three stages, each more exact and more costly: a bound for
//! the whole function, a bound for each object, and a trial repair for the objects that remain.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::components::Components;
use super::heap::{Object, Part, Record};
use super::plan::{Catalog, Plan, Point, Step};
use crate::analysis::{Cfg, SsaRepair, Variable};
use crate::dataflow::Order;
use crate::ir::{Block, Const, Editor, Function, Op, Repr, SideTable};
use crate::passes::Context;

/// A rewrite that can add at most this many edge arguments needs no closer look.
const NEGLIGIBLE: usize = 1 << 14;
/// A conditional object has a selector, and a real reference in two representations.
const STATUS_VARIABLES: usize = 3;

/// Some of the variables of an object.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Which {
    Part(Part),
    /// Those that say whether it is real, and which object it is.
    Status,
    All,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mention {
    /// The first assignment, where the object gets its name.
    Init,
    Write,
    Read,
}

/// Where an object is mentioned, in positions of the reverse postorder.
#[derive(Clone, Copy, Default)]
struct Extent {
    first: Option<u32>,
    last: u32,
    /// A bound on the number of its variables that are assigned after its first block.
    spread: u32,
}

/// What lies before a position in the reverse postorder.
#[derive(Clone, Copy, Default)]
struct Prefix {
    join_edges: usize,
    back_edges: usize,
}

#[derive(Default)]
pub(super) struct Estimator {
    extents: SideTable<Object, Extent>,
    prefixes: Vec<Prefix>,
}

impl Estimator {
    /// Charges each component for its parameters, and abandons those that cannot pay. `None` if the
    /// pass must stop.
    pub(super) fn charge(
        &mut self,
        editor: &Editor<'_>,
        context: &mut Context,
        plan: &Plan<'_>,
        catalog: &Catalog,
        components: &mut Components,
    ) -> Option<()> {
        if editor.block_bound() == 1 {
            return Some(());
        }
        let (cfg, dominators) = (context.cfg(editor), context.dominators(editor));
        let largest = catalog.shapes.largest_size(editor.module());
        let variables = catalog.roster.objects.len().saturating_mul(largest + STATUS_VARIABLES);
        if variables.saturating_mul(editor.edge_bound()) <= NEGLIGIBLE {
            return Some(());
        }
        let mentions = Mentions { function: editor, plan, catalog };
        self.measure(&mentions, &cfg, dominators.order());
        let mut suspects = SideTable::<Object, bool>::new();
        let mut any_suspect = false;
        for object in catalog.roster.objects.keys() {
            let bound = self.bound(self.extents[object]);
            if bound > 0 && !components.spend_credit(object, bound) {
                (suspects[object], any_suspect) = (true, true);
            }
        }
        if !any_suspect {
            return Some(());
        }
        context.with_scratch(|repair: &mut SsaRepair, context| {
            for (object, which, variable) in describe(repair, &mentions, &suspects) {
                let weight = if which == Which::Status { STATUS_VARIABLES } else { 1 };
                let limit = components.allowance(object) / weight;
                let price = repair.price(variable, editor, &cfg, &dominators, limit);
                // A search that fails has still taken its steps, and they come out of the pool.
                let steps = weight * price.unwrap_or(limit);
                if !components.spend(object, steps) || price.is_none() {
                    components.abandon(object);
                }
                context.work(1 + steps).then_some(())?;
            }
            Some(())
        })
    }

    fn measure(&mut self, mentions: &Mentions<'_, '_>, cfg: &Cfg, order: &Order<Block>) {
        self.prefixes.clear();
        let mut prefix = Prefix::default();
        for &block in order.reverse_postorder() {
            self.prefixes.push(prefix);
            let incoming = cfg.incoming(block);
            if incoming.len() > 1 {
                prefix.join_edges += incoming.len();
                prefix.back_edges += incoming
                    .iter()
                    .filter(|&&edge| order.is_retreating(mentions.function.source(edge), block))
                    .count();
            }
        }
        self.prefixes.push(prefix);

        self.extents.reset(mentions.catalog.roster.objects.len());
        mentions.for_each(|point, object, which, mention| {
            let position = |block| order.position(block).expect("the sweep has reached it") as u32;
            let (here, next) = match point {
                Point::Before(inst) => {
                    [position(mentions.function.block_of(inst).expect("it is in a block")); 2]
                        .into()
                }
                Point::On(edge, source) => {
                    (position(source), position(mentions.function.target(edge)))
                }
            };
            let extent = &mut self.extents[object];
            let first = *extent.first.get_or_insert(next);
            extent.last = extent.last.max(here).max(next);
            if mention == Mention::Write && next != first {
                extent.spread += if which == Which::Status { STATUS_VARIABLES as u32 } else { 1 };
            }
        });
    }

    /// At worst each spread variable gets a parameter at every join within the object's extent. If a
    /// loop starts there, the extent includes the rest of that loop, and so perhaps of the function.
    fn bound(&self, Extent { first, last, spread }: Extent) -> usize {
        let Some(first) = first.filter(|_| spread > 0) else { return 0 };
        let [start, end] =
            [first as usize + 1, last as usize + 1].map(|position| self.prefixes[position]);
        let end = if end.back_edges > start.back_edges {
            self.prefixes[self.prefixes.len() - 1]
        } else {
            end
        };
        // Its own block counts too: a loop that merges the object and then writes it comes back there.
        spread as usize * (end.join_edges - self.prefixes[first as usize].join_edges)
    }
}

/// Describes the spread variables of the suspects to a trial repair, and returns them.
fn describe(
    repair: &mut SsaRepair,
    mentions: &Mentions<'_, '_>,
    suspects: &SideTable<Object, bool>,
) -> Vec<(Object, Which, Variable)> {
    repair.clear();
    let function = mentions.function;
    let (mut listed, mut by_name) = (Vec::new(), FxHashMap::default());
    let mut of_object = SideTable::<Object, SmallVec<[Variable; 2]>>::new();
    mentions.for_each(|_, object, which, mention| {
        if suspects[object] && mention == Mention::Write {
            by_name.entry((object, which)).or_insert_with(|| {
                let variable = repair.add_variable(Repr::I64);
                listed.push((object, which, variable));
                of_object[object].push(variable);
                variable
            });
        }
    });
    let value = repair.opaque();
    mentions.for_each(|point, object, which, mention| {
        let variables = match which {
            _ if !suspects[object] => return,
            Which::All => &of_object[object][..],
            _ => by_name.get(&(object, which)).map_or(&[][..], std::slice::from_ref),
        };
        for &variable in variables {
            let block = |inst| function.block_of(inst).expect("it is in a block");
            match (mention, point) {
                (Mention::Read, Point::Before(inst)) => _ = repair.read(variable, block(inst)),
                (Mention::Read, Point::On(edge, source)) => {
                    _ = repair.read_on_edge(variable, edge, source)
                }
                (_, Point::Before(inst)) => repair.define_as(variable, block(inst), value),
                (_, Point::On(edge, _)) => {
                    repair.define_on_edge(variable, edge, function.target(edge), value)
                }
            }
        }
    });
    listed
}

/// The reads and assignments of variables that a plan's steps will make, or a few more.
struct Mentions<'m, 'a> {
    function: &'m Function,
    plan: &'m Plan<'a>,
    catalog: &'m Catalog,
}

impl Mentions<'_, '_> {
    fn for_each(&self, mut visit: impl FnMut(Point, Object, Which, Mention)) {
        for &(point, step) in &self.plan.steps {
            self.of_step(point, step, |object, which, mention| {
                visit(point, object, which, mention)
            });
        }
    }

    fn of_step(&self, point: Point, step: Step<'_>, mut visit: impl FnMut(Object, Which, Mention)) {
        match step {
            Step::Create(object, _) => visit(object, Which::All, Mention::Init),
            Step::Access { object, record, .. } => self.of_access(point, object, record, visit),
            Step::LoadChild { owner, child } => {
                visit(owner, Which::Status, Mention::Read);
                child
                    .input
                    .object()
                    .into_iter()
                    .for_each(|source| visit(source, Which::All, Mention::Read));
                visit(child.target, Which::All, Mention::Init);
            }
            Step::OnlyIfReal { object, .. } | Step::UseReal { object, .. } => {
                visit(object, Which::Status, Mention::Read)
            }
            Step::Compare { sides, .. } => sides
                .iter()
                .flatten()
                .for_each(|held| visit(held.object, Which::Status, Mention::Read)),
            Step::Unlink { object, part, child } => {
                visit(child, Which::Status, Mention::Read);
                visit(object, Which::Part(part), Mention::Write);
            }
            Step::Mirror { object, part, alias } => {
                [object, alias]
                    .into_iter()
                    .for_each(|object| visit(object, Which::Status, Mention::Read));
                [object, alias]
                    .into_iter()
                    .for_each(|object| visit(object, Which::Part(part), Mention::Read));
                visit(alias, Which::Part(part), Mention::Write);
            }
            Step::MakeConditional(object, _) => visit(object, Which::Status, Mention::Write),
            Step::Relate(relations) => relations
                .iter()
                .for_each(|relation| visit(relation.pair[0], Which::Status, Mention::Write)),
            Step::Reload(object, part) => {
                visit(object, Which::Status, Mention::Read);
                visit(object, Which::Part(part), Mention::Write);
            }
            Step::Materialize(changes) => {
                for change in changes {
                    visit(change.object, Which::All, Mention::Read);
                    visit(change.object, Which::Status, Mention::Write);
                    change
                        .aliases
                        .iter()
                        .for_each(|&alias| visit(alias, Which::Status, Mention::Write));
                    for link in change.before.links {
                        visit(link.object, Which::Status, Mention::Read);
                        visit(change.object, Which::Part(link.part), Mention::Write);
                    }
                }
            }
            Step::Describe(held) | Step::KeepAlive(held) => {
                for held in held {
                    visit(
                        held.object,
                        if held.record.is_virtual() { Which::All } else { Which::Status },
                        Mention::Read,
                    );
                }
            }
            Step::Move(moves) => {
                for one in moves {
                    match one.input.object() {
                        Some(source)
                            if source == one.target && one.source.form == one.record.form => {}
                        Some(source) if source == one.target => {
                            visit(source, Which::Status, Mention::Write)
                        }
                        source => {
                            let which =
                                if one.source.is_virtual() { Which::All } else { Which::Status };
                            source
                                .into_iter()
                                .for_each(|source| visit(source, which, Mention::Read));
                            visit(one.target, Which::All, Mention::Init);
                        }
                    }
                }
            }
            Step::Remove | Step::Answer(_) | Step::CallDirectly(_) => {}
        }
    }

    fn of_access(
        &self,
        point: Point,
        object: Object,
        record: &Record<'_>,
        mut visit: impl FnMut(Object, Which, Mention),
    ) {
        let Point::Before(inst) = point else { unreachable!("an access is an instruction") };
        let op = self.function.op(inst);
        if !record.is_virtual() || record.is_conditional() {
            visit(object, Which::Status, Mention::Read);
        }
        let mention = if matches!(op, Op::Load(_) | Op::LoadElement(_)) {
            Mention::Read
        } else {
            Mention::Write
        };
        match op {
            Op::Load(field) | Op::Store(field) | Op::AddField(field) => {
                visit(object, Which::Part(Part::Field(field)), mention)
            }
            Op::LoadElement(field) | Op::StoreElement(field) => {
                match self.function.as_const(self.function.args(inst)[1]) {
                    Some(Const::I64(index)) => {
                        visit(object, Which::Part(Part::Element(field, index as u32)), mention)
                    }
                    _ => {
                        let length = self
                            .catalog
                            .shapes
                            .each(record.form.shapes)
                            .filter_map(|shape| shape.length)
                            .max();
                        for element in (0..length.unwrap_or(0))
                            .map(|index| Which::Part(Part::Element(field, index)))
                        {
                            visit(object, element, Mention::Read);
                            visit(object, element, mention);
                        }
                    }
                }
            }
            _ => {}
        }
        let changes_status =
            !matches!(op, Op::Store(_) | Op::StoreElement(_) | Op::Load(_) | Op::LoadElement(_));
        if changes_status && record.is_conditional() {
            visit(object, Which::Status, Mention::Write);
        }
    }
}
