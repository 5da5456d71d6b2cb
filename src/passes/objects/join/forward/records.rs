//! Joins the records that the edges have for one object. That may add nodes for its links.

use smallvec::SmallVec;

use super::{Merge, Node, Sources};
use crate::ir::{Block, Repr};
use crate::passes::objects::heap::{Form, Link, Object, Record, ShapeSet, Status};
use crate::passes::objects::join::inputs::{Fix, form_of, part_of};
use crate::passes::objects::lessons::Widened;
use crate::passes::objects::reason::EscapeReason;
use crate::passes::objects::roster::Reference;

/// The most edges of a join at which an owner is guessed to be dead.
const WIDEST_GUESSED: usize = 16;

/// What all the edges still know of a leaked object.
fn join_leaked<'a>(sources: &Sources<'a>, form: Form) -> Record<'a> {
    let first = sources[0];
    if sources.iter().any(|record| record.form.shapes != first.form.shapes) {
        return Record::plain(Status::Leaked, Form { shapes: ShapeSet::EMPTY, ..form });
    }
    let links =
        if sources.iter().all(|record| record.links == first.links) { first.links } else { &[] };
    Record { links, ..Record::plain(Status::Leaked, Form { shapes: first.form.shapes, ..form }) }
}

impl<'a> Merge<'_, 'a, '_> {
    pub(super) fn build_nodes(&mut self) {
        while self.built < self.nodes.len() {
            let record = self.build(self.built);
            self.nodes[self.built].record = self.planner.arena.alloc(record);
            self.built += 1;
        }
    }

    /// The record of a node. If it asks for a fix, the record does not matter.
    fn build(&mut self, node: usize) -> Record<'a> {
        let Node { object, is_merged, .. } = self.nodes[node];
        let inputs = self.nodes[node].inputs.clone();
        let join = self.lessons.find_join(self.block, object);
        let (eager, widened) =
            join.map_or_else(Default::default, |join| (join.eager, join.widened.clone()));
        if let Some(block) = (!is_merged).then(|| self.moved_at(object, &widened)).flatten() {
            return Record::plain(Status::Moved(block), Form::default());
        }
        let sources: Sources<'a> =
            (0..inputs.len()).map(|position| self.record_on(position, inputs[position])).collect();
        let (first, any_virtual) = (sources[0], sources.iter().any(|record| record.is_virtual()));
        self.involved.extend(
            sources.iter().flat_map(|record| record.aliases).chain(&widened.aliases).copied(),
        );
        let is_private = |record: &Record<'_>| record.status == Status::Private;
        if !is_merged {
            // `escape` allocates nothing. It materializes the virtual inputs, so that the private ones need not leak.
            let is_read =
                !self.planner.policy.rewrites() && sources.iter().any(|record| is_private(record));
            if let Some(reason) =
                eager.or(is_read.then_some(EscapeReason::Read)).filter(|_| any_virtual)
            {
                self.fix_where(&sources, Record::is_virtual, Fix::Materialize(object, reason));
                return Record::LOST;
            }
            if !widened.leaks
                && sources
                    .iter()
                    .all(|record| is_private(record) && record.form.shapes == first.form.shapes)
            {
                return self.build_private(node, &sources, &widened);
            }
            self.fix_where(&sources, is_private, Fix::Leak(object, EscapeReason::MergedReal));
        }

        let mut forms = inputs
            .iter()
            .zip(&sources)
            .map(|(&input, record)| form_of(self.planner, input, record));
        let (module, shapes) = (self.planner.module, &self.planner.shapes);
        let form = forms.try_fold(widened.form, |all, form| all.join(module, form));
        let Some(form) = form.filter(|form| shapes.can_share_variables(module, form.shapes)) else {
            let join = self.lessons.join_id(self.block, object);
            self.is_stale |= self.lessons.make_eager(join, EscapeReason::TooManyShapes);
            return Record::LOST;
        };
        if !is_merged && !any_virtual {
            return if widened.forgets { Record::LOST } else { join_leaked(&sources, form) };
        }
        let keeps_form = !is_merged
            && !self.is_header
            && sources.iter().all(|record| record.form == form && record.join == first.join);
        let join =
            if keeps_form { first.join } else { Some(self.lessons.join_id(self.block, object)) };
        let links = self.merge_links(node, &sources, form.shapes, &widened, false);
        Record { status: Status::Virtual, form, links, aliases: &[], join }
    }

    /// The block at which an unmerged object is guessed to have died, if there is one.
    ///
    /// Besides an object that has been renamed, the guess covers an owner whose links differ between
    /// the edges and lead to objects that have other names too. Merging those links would put the
    /// children in conflict, which is needless if the owner is dead.
    fn moved_at(&self, object: Object, widened: &Widened) -> Option<Block> {
        let records = || self.entries(object).flatten();
        let first = records().next()?;
        let would_rename = |(position, record): (usize, &Record<'a>)| {
            let differs = |link: &&Link| {
                records().any(|other| other.is_virtual() && other.link(link.part) != Some(link))
            };
            record.links.iter().filter(differs).any(|link| {
                self.is_on_every_edge(link.object) || self.is_claimed(position, link.object)
            })
        };
        // That search is quadratic in the edges. At a wide join, the owner is simply taken to be alive.
        let may_be_dead = !self.is_header
            && self.edges.len() <= WIDEST_GUESSED
            && !self.lessons.is_conflict(self.block, object)
            && records().any(|record| record.links != first.links)
            && records().enumerate().any(would_rename);
        let earlier = records().find_map(|record| {
            if let Status::Moved(block) = record.status { Some(block) } else { None }
        });
        earlier.or(widened.moved).or(may_be_dead.then_some(self.block))
    }

    fn build_private(
        &mut self,
        node: usize,
        sources: &Sources<'a>,
        widened: &Widened,
    ) -> Record<'a> {
        let first = sources[0];
        if widened.parts.is_empty() && sources.iter().all(|record| record.links == first.links) {
            return *first;
        }
        let store_deferred = Fix::Materialize(self.nodes[node].object, EscapeReason::MergedReal);
        self.fix_where(
            sources,
            |record| record.links.iter().any(|link| link.deferred),
            store_deferred,
        );
        Record {
            links: self.merge_links(node, sources, first.form.shapes, widened, true),
            ..*first
        }
    }

    /// Merges each part that holds an object on some edge, or that the loop links.
    fn merge_links(
        &mut self,
        node: usize,
        sources: &[&'a Record<'a>],
        shapes: ShapeSet,
        widened: &Widened,
        is_real: bool,
    ) -> &'a [Link] {
        let (owner, inputs) = (self.nodes[node].object, self.nodes[node].inputs.clone());
        let linked = sources
            .iter()
            .filter(|record| record.status != Status::Leaked)
            .flat_map(|record| record.links);
        if !self
            .planner
            .afford(owner, sources.iter().map(|record| record.links.len()).sum::<usize>() / 4)
        {
            return &[];
        }
        let carried = widened
            .parts
            .iter()
            .filter(|entry| self.planner.shapes.any_has(self.planner.module, shapes, entry.0));
        let mut parts: SmallVec<[_; 8]> = linked
            .map(|link| (link.part, link.by))
            .chain(carried.map(|entry| (entry.0, None)))
            .collect();
        parts.sort_by_key(|entry| entry.0);
        parts.dedup_by_key(|entry| entry.0);
        if !self.planner.afford(owner, parts.len() * (inputs.len() + widened.parts.len() / 8)) {
            return &[];
        }
        let mut links = SmallVec::<[Link; 8]>::new();
        for (part, by) in parts {
            let children = inputs
                .iter()
                .zip(sources)
                .map(|(&input, record)| part_of(self.planner, input, record, part))
                .collect();
            let carried = widened.parts.iter().find(|entry| entry.0 == part).map(|entry| entry.1);
            let child =
                self.merge_reference(Reference::Part(owner, part), children, carried, is_real);
            // A widened header may link a part to which this sweep sees no boxed object stored.
            self.planner.plan.has_boxes |=
                child.is_some() && part.decl(self.planner.module).ty().repr() == Repr::Any;
            links.extend(child.map(|object| Link { part, object, deferred: false, by }));
        }
        self.planner.arena.alloc_slice_copy(&links)
    }
}
