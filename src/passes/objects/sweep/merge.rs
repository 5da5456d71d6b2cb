//! Joins: one table from those of a block's forward edges.
//!
//! A reference at a join, be it a parameter or a link, has one input on each edge. If they are all
//! one object, it keeps its name. Otherwise the tuple becomes a merged object, and equal tuples the
//! same one. That keeps identity exactly so long as no virtual object is in two different tuples, or
//! is still used under its old name; one that is gets materialized on its edge, and the join starts
//! over.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::edges::Fix;
use super::{Header, Sweep};
use crate::ir::{Block, Edge, Repr};
use crate::passes::objects::EscapeReason;
use crate::passes::objects::assumptions::{Carried, Place, Widened};
use crate::passes::objects::form::{Form, Link, Object, Part, Record, ShapeSet, Status};
use crate::passes::objects::plan::{Goal, Input, Point, Symbol};
use crate::passes::objects::table::Table;
use crate::tables::wipe;

/// One for each edge.
type Inputs = SmallVec<[Input; 4]>;
type Sources<'a> = SmallVec<[&'a Record<'a>; 4]>;

/// An object after the join.
struct Node<'a> {
    object: Object,
    inputs: Inputs,
    is_merged: bool,
    record: &'a Record<'a>,
}

/// One attempt at a join.
struct Merge<'a> {
    block: Block,
    is_header: bool,
    edges: SmallVec<[(Edge, Table); 8]>,
    nodes: SmallVec<[Node<'a>; 4]>,
    /// The node that has taken a virtual object on an edge.
    claims: FxHashMap<(usize, Object), usize>,
    params: SmallVec<[(usize, Option<Object>); 4]>,
    /// Objects that some edge lacks.
    dropped: SmallVec<[Object; 4]>,
    fixes: SmallVec<[(usize, Fix); 2]>,
    /// An assumption has changed under this attempt.
    is_stale: bool,
}

impl<'a> Merge<'a> {
    fn fix_where(&mut self, sources: &Sources<'a>, needs: impl Fn(&Record<'a>) -> bool, fix: Fix) {
        let edges = (0..sources.len()).filter(|&position| needs(sources[position]));
        self.fixes.extend(edges.map(|position| (position, fix)));
    }
}

/// What all the edges still know of a leaked object.
fn build_leaked<'a>(sources: &Sources<'a>, form: Form) -> Record<'a> {
    let first = sources[0];
    if sources.iter().any(|record| record.form.shapes != first.form.shapes) {
        return Record::plain(Status::Leaked, Form { shapes: ShapeSet::default(), ..form });
    }
    let links =
        if sources.iter().all(|record| record.links == first.links) { first.links } else { &[] };
    Record { links, ..Record::plain(Status::Leaked, Form { shapes: first.form.shapes, ..form }) }
}

impl<'a> Sweep<'a, '_> {
    /// Sets the table at the start of a block. Says whether any edge into it is live.
    pub(super) fn enter(&mut self, block: Block) -> bool {
        let (function, order) = (self.function, self.dominators.order());
        let incoming = self.cfg.incoming(block);
        let edges: SmallVec<[_; 8]> = incoming
            .iter()
            .filter_map(|&edge| Some((edge, self.memory.leaving[edge.index()]?)))
            .collect();
        let Some(&(_, first)) = edges.first() else { return false };
        let is_header = edges.len() < incoming.len()
            && incoming.iter().any(|&edge| order.is_retreating(function.source(edge), block));
        self.table = first;
        let is_plain = |&(edge, table): &(Edge, Table)| {
            table == first
                && function
                    .edge_args(edge)
                    .iter()
                    .all(|&arg| matches!(self.symbol(arg), Symbol::Plain))
        };
        if edges.iter().all(is_plain)
            && !(is_header && self.plan.assumed.listed(block).next().is_some())
        {
            self.headers[block.index()] = is_header
                .then(|| &*self.arena.alloc(Header { table: first, objects: &[], entering: &[] }));
            return true;
        }
        let mut merge = Merge {
            block,
            is_header,
            edges,
            nodes: SmallVec::new(),
            claims: std::mem::take(&mut self.memory.claims),
            params: SmallVec::new(),
            dropped: SmallVec::new(),
            fixes: SmallVec::new(),
            is_stale: false,
        };
        loop {
            self.attempt(&mut merge);
            if merge.fixes.is_empty() && !merge.is_stale {
                break;
            }
            for (position, fix) in std::mem::take(&mut merge.fixes) {
                self.go_to(&merge, position);
                self.apply(fix);
                merge.edges[position].1 = self.table;
            }
        }
        self.commit(&merge);
        self.memory.claims = merge.claims;
        true
    }

    fn go_to(&mut self, merge: &Merge<'a>, position: usize) {
        let (edge, table) = merge.edges[position];
        self.tables.share();
        (self.table, self.point) = (table, Point::On(edge, self.function.source(edge)));
    }

    fn record_on(&mut self, merge: &Merge<'a>, position: usize, input: Input) -> &'a Record<'a> {
        self.table = merge.edges[position].1;
        self.record_of(input)
    }

    fn attempt(&mut self, merge: &mut Merge<'a>) {
        let (function, block) = (self.function, merge.block);
        merge.nodes.clear();
        wipe(&mut merge.claims);
        merge.params.clear();
        merge.dropped.clear();
        merge.is_stale = false;
        for index in self.managed_params(block) {
            let mut inputs = Inputs::new();
            for position in 0..merge.edges.len() {
                let (edge, table) = merge.edges[position];
                self.table = table;
                inputs.push(self.input(function.edge_args(edge)[index], |fix| {
                    merge.fixes.push((position, fix))
                }));
            }
            let carried =
                (merge.is_header && !self.is_invariant(block, index)).then_some(Carried::Varies);
            let object = self.place(merge, Place::Param(index), inputs, carried, false);
            merge.params.push((index, object));
        }
        let mut built = 0;
        self.build_nodes(merge, &mut built);

        let mut named = SmallVec::<[Object; 8]>::new();
        for pair in merge.edges.windows(2) {
            self.tables.differences(pair[0].1, pair[1].1, &mut named);
        }
        named.extend(
            self.plan
                .assumed
                .listed(block)
                .filter(|&object| self.plan.assumed.place_at(block, object).is_none()),
        );
        named.sort_unstable();
        named.dedup();
        for object in named {
            self.steps += 1;
            if merge.edges.iter().any(|edge| self.tables.get(edge.1, object).is_none()) {
                merge.dropped.push(object);
            } else if !self.is_taken(merge, object) {
                let inputs = Inputs::from_elem(Input::Object(object), merge.edges.len());
                merge.nodes.push(Node { object, inputs, is_merged: false, record: &Record::LOST });
                self.build_nodes(merge, &mut built);
            }
        }
    }

    /// Whether the join gives an object another name, so that its old one must be dead.
    fn is_taken(&self, merge: &Merge<'a>, object: Object) -> bool {
        let is_claimed = |(position, edge): (usize, &(Edge, Table))| {
            merge.claims.contains_key(&(position, object))
                && self.tables.get(edge.1, object).is_some_and(|record| !self.may_be_copied(record))
        };
        !merge.claims.is_empty() && merge.edges.iter().enumerate().any(is_claimed)
    }

    /// Whether every back edge passes a parameter on to itself.
    fn is_invariant(&self, block: Block, index: usize) -> bool {
        let function = self.function;
        let back =
            self.cfg.incoming(block).iter().filter(|&&edge| {
                self.dominators.order().is_retreating(function.source(edge), block)
            });
        back.map(|&edge| self.function.unrefined(function.edge_args(edge)[index]))
            .all(|arg| arg == function.params(block)[index])
    }

    /// The object that a reference holds after the join; `None` if it is a plain value. `carried`
    /// is what back edges bring to it. `is_in_memory` says that its owner is real.
    fn place(
        &mut self,
        merge: &mut Merge<'a>,
        place: Place,
        inputs: Inputs,
        carried: Option<Carried>,
        is_in_memory: bool,
    ) -> Option<Object> {
        let block = merge.block;
        self.steps += inputs.len();
        let join = self.plan.assumed.find_merged(block, place);
        let eager =
            join.and_then(|join| join.eager).or(is_in_memory.then_some(EscapeReason::MergedReal));
        let is_carried = join.is_some_and(|join| !join.widened.form.shapes.is_empty());
        if eager.is_none()
            && let Some(node) = self.equal_node(merge, place, &inputs)
        {
            return Some(node);
        }
        let hint = if let Some(Carried::Same(object)) = carried {
            Some(Input::Object(object))
        } else {
            None
        };
        let mut present =
            inputs.iter().copied().chain(hint).filter(|&input| input != Input::Missing);
        if let Some(first @ Input::Object(object)) = present.next()
            && carried != Some(Carried::Varies)
            && present.all(|input| input == first)
            && merge.edges.iter().all(|edge| self.tables.get(edge.1, object).is_some())
        {
            return Some(object);
        }

        let mut claimed = SmallVec::<[(usize, Object); 2]>::new();
        for (position, &input) in inputs.iter().enumerate() {
            let (Input::Object(object), record) = (input, self.record_on(merge, position, input))
            else {
                continue;
            };
            let is_shared =
                merge.claims.contains_key(&(position, object)) && !self.may_be_copied(record);
            let reason = match record.status {
                Status::Private => Some(EscapeReason::MergedReal),
                Status::Virtual => eager
                    .or((is_shared || self.plan.assumed.is_conflict(block, object))
                        .then_some(EscapeReason::Conflict)),
                _ => continue,
            };
            match reason {
                Some(reason) => merge.fixes.push((position, Fix::Leak(object, reason))),
                None => claimed.push((position, object)),
            }
        }
        if eager.is_some() || (claimed.is_empty() && !is_carried) {
            return None;
        }
        let id = self.plan.assumed.merged(block, place);
        let object = self.plan.assumed.join(id).object;
        for claim in claimed {
            merge.claims.entry(claim).or_insert(merge.nodes.len());
        }
        merge.nodes.push(Node { object, inputs, is_merged: true, record: &Record::LOST });
        Some(object)
    }

    /// A merged object with these inputs, on all the edges where the reference can be read.
    fn equal_node(&mut self, merge: &Merge<'a>, place: Place, inputs: &[Input]) -> Option<Object> {
        let claim = |(position, input): (usize, &Input)| match *input {
            Input::Object(object) => merge.claims.get(&(position, object)),
            _ => None,
        };
        let node = &merge.nodes[*inputs.iter().enumerate().find_map(claim)?];
        let is_exact = node.inputs[..] == *inputs;
        let agrees = node
            .inputs
            .iter()
            .zip(inputs)
            .all(|(theirs, ours)| ours == theirs || *ours == Input::Missing);
        // Filling a gap must not close a cycle of fields that `new` takes.
        let module = self.module;
        let is_required = |part: Part| part.decl(module).is_required();
        let may_close_cycle = !is_exact
            && matches!(place, Place::Part(_, part) if is_required(part))
            && (0..inputs.len()).any(|position| {
                self.record_on(merge, position, node.inputs[position])
                    .links
                    .iter()
                    .any(|link| is_required(link.part))
            });
        (agrees && !may_close_cycle).then_some(node.object)
    }

    fn build_nodes(&mut self, merge: &mut Merge<'a>, built: &mut usize) {
        while *built < merge.nodes.len() {
            let record = self.build(merge, *built);
            merge.nodes[*built].record = self.arena.alloc(record);
            *built += 1;
        }
    }

    fn build(&mut self, merge: &mut Merge<'a>, node: usize) -> Record<'a> {
        let Node { object, is_merged, .. } = merge.nodes[node];
        let inputs = merge.nodes[node].inputs.clone();
        let join = self.plan.assumed.find_join(merge.block, object);
        let (eager, widened) =
            join.map_or_else(Default::default, |join| (join.eager, join.widened.clone()));
        self.steps += inputs.len();
        if !is_merged && let Some(status) = self.moved(merge, object, &widened) {
            return Record::plain(status, Form::default());
        }
        let sources: Sources<'a> = (0..inputs.len())
            .map(|position| self.record_on(merge, position, inputs[position]))
            .collect();
        let (first, any_virtual) = (sources[0], sources.iter().any(|record| record.is_virtual()));
        if !is_merged {
            // The analysis counts no allocations, so it would rather make an object than lose it.
            let is_read = self.settings.goal == Goal::Analyze
                && sources.iter().any(|record| record.status == Status::Private);
            if let Some(reason) =
                eager.or(is_read.then_some(EscapeReason::Read)).filter(|_| any_virtual)
            {
                merge.fix_where(&sources, Record::is_virtual, Fix::Materialize(object, reason));
                return Record::LOST;
            }
            let is_like_first = |record: &&Record<'_>| {
                record.status == Status::Private && record.form.shapes == first.form.shapes
            };
            if !widened.leaks && sources.iter().all(is_like_first) {
                return self.build_private(merge, node, &sources, &widened);
            }
            merge.fix_where(
                &sources,
                |record| record.status == Status::Private,
                Fix::Leak(object, EscapeReason::MergedReal),
            );
        }

        let mut forms =
            inputs.iter().zip(&sources).map(|(&input, record)| self.form_of(input, record));
        let Some(form) = forms.try_fold(widened.form, |all, form| all.join(self.module, form))
        else {
            let id = self.plan.assumed.join_id(merge.block, object);
            merge.is_stale |= self.plan.assumed.make_eager(id, EscapeReason::TooManyShapes);
            return Record::LOST;
        };
        if !is_merged && !any_virtual {
            return if widened.forgets { Record::LOST } else { build_leaked(&sources, form) };
        }
        let keeps_join = !is_merged
            && !merge.is_header
            && sources.iter().all(|record| record.form == form && record.join == first.join);
        let join = if keeps_join {
            first.join
        } else {
            Some(self.plan.assumed.join_id(merge.block, object))
        };
        let links = self.merge_links(merge, node, &sources, form.shapes, &widened, false);
        Record { status: Status::Virtual, form, links, join }
    }

    /// The status of an object that keeps its name, if that name is taken to be dead.
    ///
    /// So is the name of an owner whose links differ and go to objects that have other names. Merging
    /// its links could put those in conflict, which a dead owner is no reason to do.
    fn moved(&self, merge: &Merge<'a>, object: Object, widened: &Widened) -> Option<Status> {
        let records = || merge.edges.iter().filter_map(|edge| self.tables.get(edge.1, object));
        let first = records().next()?;
        let is_older = |link: &Link| {
            merge.edges.iter().all(|edge| self.tables.get(edge.1, link.object).is_some())
        };
        let would_take = |(position, record): (usize, &Record<'a>)| {
            let is_claimed = |link: &Link| merge.claims.contains_key(&(position, link.object));
            let differs = |link: &&Link| {
                records().any(|other| other.is_virtual() && other.link(link.part) != Some(link))
            };
            record.links.iter().filter(differs).any(|link| is_older(link) || is_claimed(link))
        };
        let may_be_dead = !merge.is_header
            && !self.plan.assumed.is_conflict(merge.block, object)
            && records().any(|record| record.links != first.links)
            && records().enumerate().any(would_take);
        let earlier =
            records().map(|record| record.status).find(|status| matches!(status, Status::Moved(_)));
        earlier.or(widened.moved.or(may_be_dead.then_some(merge.block)).map(Status::Moved))
    }

    fn build_private(
        &mut self,
        merge: &mut Merge<'a>,
        node: usize,
        sources: &Sources<'a>,
        widened: &Widened,
    ) -> Record<'a> {
        let first = sources[0];
        if widened.parts.is_empty() && sources.iter().all(|record| record.links == first.links) {
            return *first;
        }
        let flush = Fix::Materialize(merge.nodes[node].object, EscapeReason::MergedReal);
        merge.fix_where(sources, |record| record.links.iter().any(|link| link.deferred), flush);
        Record {
            links: self.merge_links(merge, node, sources, first.form.shapes, widened, true),
            ..*first
        }
    }

    fn merge_links(
        &mut self,
        merge: &mut Merge<'a>,
        node: usize,
        sources: &[&'a Record<'a>],
        shapes: ShapeSet,
        widened: &Widened,
        is_in_memory: bool,
    ) -> &'a [Link] {
        let (owner, inputs) = (merge.nodes[node].object, merge.nodes[node].inputs.clone());
        let linked = sources
            .iter()
            .filter(|record| record.status != Status::Leaked)
            .flat_map(|record| record.links);
        let carried = widened
            .parts
            .iter()
            .filter(|entry| self.plan.shapes.any_has(self.module, shapes, entry.0));
        let mut parts: SmallVec<[_; 8]> = linked
            .map(|link| (link.part, link.by))
            .chain(carried.map(|entry| (entry.0, None)))
            .collect();
        parts.sort_by_key(|entry| entry.0);
        parts.dedup_by_key(|entry| entry.0);
        let mut links = SmallVec::<[Link; 8]>::new();
        for (part, by) in parts {
            let children = inputs
                .iter()
                .zip(sources)
                .map(|(&input, record)| self.part_of(input, record, part))
                .collect();
            let carried = widened.parts.iter().find(|entry| entry.0 == part).map(|entry| entry.1);
            let child =
                self.place(merge, Place::Part(owner, part), children, carried, is_in_memory);
            links.extend(child.map(|object| Link { part, object, deferred: false, by }));
        }
        self.arena.alloc_slice_copy(&links)
    }

    /// Whatever loses its name on an edge without going into a merged object dies there.
    fn note_unnamed(&mut self, merge: &Merge<'a>, position: usize) {
        let inputs = merge.nodes.iter().filter(|node| node.is_merged).flat_map(|node| &node.inputs);
        for object in merge.dropped.iter().copied().chain(inputs.filter_map(|input| input.object()))
        {
            if !merge.claims.contains_key(&(position, object)) {
                self.note_survivor(self.table, object);
            }
        }
    }

    fn commit(&mut self, merge: &Merge<'a>) {
        let (function, block) = (self.function, merge.block);
        for position in 0..merge.edges.len() {
            self.go_to(merge, position);
            let edge = merge.edges[position].0;
            merge
                .params
                .iter()
                .filter(|param| param.1.is_none())
                .for_each(|param| self.pass_real(edge, param.0));
            let moves =
                merge.nodes.iter().map(|node| (node.object, node.record, node.inputs[position]));
            self.transfer(edge, moves, false);
            if self.explains {
                self.note_unnamed(merge, position);
            }
        }

        self.go_to(merge, 0);
        for node in &merge.nodes {
            self.tables.set(&mut self.table, node.object, Some(node.record));
        }
        let mut entering = SmallVec::<[_; 4]>::new();
        for (index, node) in merge.nodes.iter().enumerate().filter(|node| node.1.is_merged) {
            for (position, &input) in node.inputs.iter().enumerate() {
                if let Input::Object(object) = input
                    && merge.claims.get(&(position, object)) == Some(&index)
                {
                    entering.push((node.object, object));
                    if self
                        .tables
                        .get(merge.edges[position].1, object)
                        .is_some_and(|record| !self.may_be_copied(record))
                    {
                        self.set(object, Record::plain(Status::Moved(block), Form::default()));
                    }
                }
            }
        }
        merge.dropped.iter().for_each(|&object| self.tables.set(&mut self.table, object, None));
        for &(index, object) in &merge.params {
            let param = function.params(block)[index];
            self.plan.boxes |= object.is_some() && function.repr(param) == Repr::Any;
            self.plan.symbols[param.index()] = object.map_or(Symbol::Plain, Symbol::Object);
        }
        if merge.is_header {
            self.tables.share();
            let objects =
                self.arena.alloc_slice_fill_iter(merge.nodes.iter().map(|node| node.object));
            let entering = self.arena.alloc_slice_copy(&entering);
            self.headers[block.index()] =
                Some(self.arena.alloc(Header { table: self.table, objects, entering }));
        }
    }
}
