//! Makes one heap from those of a block's forward edges.
//!
//! A *reference* at a join, which is a parameter or a link, has one input on each edge. If the inputs
//! are all one object, it keeps its name. Otherwise the tuple of inputs becomes a *merged* object, and
//! equal tuples become the same one. That preserves identity as long as no virtual object is in two
//! different tuples, and none is still used under its old name. An object that breaks this is in
//! *conflict*. Its names become [aliases](super::aliases) if they can. Otherwise it is leaked on its
//! edge, and the merge starts over.

mod alias_pairs;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::aliases::{MAX_ALIASES, log_flags, may_alias};
use super::inputs::{
    Fix, form_of, input_of, log_moves, managed_params, may_be_copied, mention_args, part_of,
    pass_real, record_of,
};
use super::{Joins, Paths};
use crate::ir::{Block, Edge, Repr};
use crate::passes::objects::heap::{Form, Link, Object, Part, Record, ShapeSet, Snapshot, Status};
use crate::passes::objects::lessons::{Carried, Lessons, Widened};
use crate::passes::objects::plan::{Event, Input, Point, Symbol};
use crate::passes::objects::planner::Planner;
use crate::passes::objects::reason::EscapeReason;
use crate::passes::objects::roster::Reference;
use crate::tables::wipe;

/// The most edges of a join at which an owner is guessed to be dead.
const WIDEST_GUESSED: usize = 16;

/// One input for each edge.
type Inputs = SmallVec<[Input; 4]>;
/// The record of each input.
type Sources<'a> = SmallVec<[&'a Record<'a>; 4]>;

/// An object after the join.
struct Node<'a> {
    object: Object,
    inputs: Inputs,
    /// False for an object that keeps its name.
    is_merged: bool,
    record: &'a Record<'a>,
}

/// One join. An edge is known by its position in `edges`.
struct Merge<'m, 'a, 's> {
    planner: &'m mut Planner<'a, 's>,
    lessons: &'m mut Lessons,
    paths: Paths<'m>,
    block: Block,
    is_header: bool,
    edges: SmallVec<[(Edge, Snapshot); 8]>,
    // The fields below are reset for each attempt.
    nodes: SmallVec<[Node<'a>; 4]>,
    /// How many of the nodes have their record.
    built: usize,
    /// For an edge and a virtual object on it, the merged node that renames the object.
    claims: &'m mut FxHashMap<(usize, Object), usize>,
    /// For an edge and a virtual object that is in conflict on it, how many references have asked for it.
    extra_names: FxHashMap<(usize, Object), usize>,
    /// Each parameter that may hold an object, with the object if it does.
    params: SmallVec<[(usize, Option<Object>); 4]>,
    /// The objects of the first edge that some other edge lacks.
    dropped: SmallVec<[Object; 4]>,
    /// Objects that may be aliases of a node, and so need a node even if their records do not differ.
    involved: SmallVec<[Object; 4]>,
    /// The pairs of nodes that are aliases, sorted.
    aliases: SmallVec<[[Object; 2]; 4]>,
    fixes: SmallVec<[(usize, Fix); 2]>,
    /// Whether a lesson that this attempt relied on has changed.
    is_stale: bool,
}

/// Sets the planner's heap to the join of the heaps on these edges, and logs their moves.
pub(super) fn merge(
    planner: &mut Planner<'_, '_>,
    lessons: &mut Lessons,
    joins: &mut Joins,
    paths: Paths<'_>,
    block: Block,
    is_header: bool,
    edges: SmallVec<[(Edge, Snapshot); 8]>,
) {
    edges.iter().for_each(|edge| mention_args(planner, edge.0));
    let mut merge = Merge {
        planner,
        lessons,
        paths,
        block,
        is_header,
        edges,
        nodes: SmallVec::new(),
        built: 0,
        claims: &mut joins.claims,
        extra_names: FxHashMap::default(),
        params: SmallVec::new(),
        dropped: SmallVec::new(),
        involved: SmallVec::new(),
        aliases: SmallVec::new(),
        fixes: SmallVec::new(),
        is_stale: false,
    };
    loop {
        merge.attempt();
        if merge.planner.must_stop() {
            return;
        }
        if merge.fixes.is_empty() && !merge.is_stale {
            break;
        }
        merge.apply_fixes();
    }
    merge.log_edges();
    let renamings = merge.set_heap();
    if is_header {
        let objects: SmallVec<[Object; 8]> = merge.nodes.iter().map(|node| node.object).collect();
        joins.headers.add(block, merge.planner.heap.snapshot(), &objects, &renamings);
    }
}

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

/// Reading the edges.
impl<'a> Merge<'_, 'a, '_> {
    fn go_to(&mut self, position: usize) {
        let (edge, heap) = self.edges[position];
        self.planner.heap.restore(heap);
        self.planner.point = Point::On(edge, self.planner.function.source(edge));
    }

    /// The record of an input, which counts as a use of its name.
    fn record_on(&mut self, position: usize, input: Input) -> &'a Record<'a> {
        self.planner.heap.restore(self.edges[position].1);
        record_of(self.planner, input)
    }

    /// The entry of an object on each edge. Looking does not count as a use.
    fn entries(
        &self,
        object: Object,
    ) -> impl DoubleEndedIterator<Item = Option<&'a Record<'a>>> + ExactSizeIterator + Clone {
        self.edges.iter().map(move |edge| self.planner.heap.get_in(edge.1, object))
    }

    fn is_on_every_edge(&self, object: Object) -> bool {
        self.entries(object).all(|entry| entry.is_some())
    }

    fn is_claimed(&self, position: usize, object: Object) -> bool {
        self.claims.contains_key(&(position, object))
    }

    /// Whether a merged object renames this one on some edge, so that its old name must be dead.
    fn is_renamed(&self, object: Object) -> bool {
        let is_renamed_on = |(position, entry): (usize, Option<&Record<'a>>)| {
            self.is_claimed(position, object)
                && entry.is_some_and(|record| !may_be_copied(self.planner, record))
        };
        !self.claims.is_empty() && self.entries(object).enumerate().any(is_renamed_on)
    }

    /// Whether every back edge passes a parameter on to itself.
    fn is_invariant(&self, index: usize) -> bool {
        let (function, block) = (self.planner.function, self.block);
        let is_back_edge =
            |&&edge: &&Edge| self.paths.order.is_retreating(function.source(edge), block);
        let mut back_edges = self.paths.cfg.incoming(block).iter().filter(is_back_edge);
        back_edges.all(|&edge| {
            function.unrefined(function.edge_args(edge)[index]) == function.params(block)[index]
        })
    }

    fn fix_where(&mut self, sources: &Sources<'a>, needs: impl Fn(&Record<'a>) -> bool, fix: Fix) {
        let positions = (0..sources.len()).filter(|&position| needs(sources[position]));
        self.fixes.extend(positions.map(|position| (position, fix)));
    }
}

/// Finding the objects after the join.
impl<'a> Merge<'_, 'a, '_> {
    /// Builds the nodes, or finds the fixes that must come first.
    fn attempt(&mut self) {
        self.nodes.clear();
        wipe(self.claims);
        wipe(&mut self.extra_names);
        self.params.clear();
        self.dropped.clear();
        self.aliases.clear();
        (self.built, self.is_stale) = (0, false);
        self.merge_params();
        self.build_nodes();
        let changed = self.changed_objects();
        changed.iter().for_each(|&object| self.merge_under_own_name(object));
        if !self.involved.is_empty() {
            let mut seen: FxHashSet<Object> = changed.into_iter().collect();
            while let Some(object) = self.involved.pop() {
                if self.planner.roster.merged_at(self.block, object).is_none()
                    && seen.insert(object)
                {
                    self.merge_under_own_name(object);
                }
            }
            if self.fixes.is_empty() && !self.is_stale && self.find_aliases().is_none() {
                self.is_stale = self.lessons.forbid_aliases(self.block);
                debug_assert!(self.is_stale, "a block that forbids aliases only keeps older ones");
            }
        }
    }

    fn merge_under_own_name(&mut self, object: Object) {
        let is_on_last_edge = self.entries(object).next_back().flatten().is_some();
        if !is_on_last_edge
            || !self.planner.afford(object, self.edges.len())
            || !self.is_on_every_edge(object)
        {
            self.dropped.push(object);
        } else if !self.is_renamed(object) {
            let inputs = Inputs::from_elem(Input::Object(object), self.edges.len());
            self.nodes.push(Node { object, inputs, is_merged: false, record: &Record::LOST });
            self.build_nodes();
        }
    }

    fn apply_fixes(&mut self) {
        for (position, fix) in std::mem::take(&mut self.fixes) {
            self.go_to(position);
            fix.apply(self.planner);
            self.edges[position].1 = self.planner.heap.snapshot();
        }
    }

    fn merge_params(&mut self) {
        let function = self.planner.function;
        for index in managed_params(function, self.block) {
            let mut inputs = Inputs::new();
            for (position, &(edge, heap)) in self.edges.iter().enumerate() {
                self.planner.heap.restore(heap);
                inputs.push(input_of(self.planner, function.edge_args(edge)[index], |fix| {
                    self.fixes.push((position, fix))
                }));
            }
            self.planner.unpaid += inputs.len();
            let carried = (self.is_header && !self.is_invariant(index)).then_some(Carried::Varies);
            let object = self.merge_reference(Reference::Param(index), inputs, carried, false);
            self.params.push((index, object));
        }
    }

    /// The objects of the first edge whose entries differ between the edges, and those for which the
    /// header has been widened. All others keep their record, and are never looked at.
    fn changed_objects(&mut self) -> SmallVec<[Object; 8]> {
        let mut changed = SmallVec::<[Object; 8]>::new();
        for pair in self.edges.windows(2) {
            let count = changed.len();
            self.planner.heap.changes(pair[0].1, pair[1].1, &mut changed);
            changed[count..].iter().for_each(|&object| _ = self.planner.afford(object, 1));
            if self.planner.must_stop() {
                return SmallVec::new();
            }
        }
        changed.extend(
            self.lessons
                .widened_at(self.block)
                .filter(|&object| self.planner.roster.merged_at(self.block, object).is_none()),
        );
        changed.sort_unstable();
        changed.dedup();
        changed.retain(|object| self.planner.heap.get_in(self.edges[0].1, *object).is_some());
        changed
    }

    /// The object that a reference holds after the join, or `None` if it holds a plain value.
    /// `carried` is what the back edges bring to it.
    fn merge_reference(
        &mut self,
        reference: Reference,
        inputs: Inputs,
        carried: Option<Carried>,
        has_real_owner: bool,
    ) -> Option<Object> {
        let join = self.lessons.find_merged(self.block, reference);
        let eager =
            join.and_then(|join| join.eager).or(has_real_owner.then_some(EscapeReason::MergedReal));
        let loop_brings_object = join.is_some_and(|join| !join.widened.form.shapes.is_empty());
        if let Some(node) = eager.is_none().then(|| self.equal_node(reference, &inputs)).flatten() {
            return Some(node);
        }
        if let Some(object) = self.sole_object(&inputs, carried) {
            return Some(object);
        }

        // The virtual inputs, each with whether the merged object renames it.
        let mut taken = SmallVec::<[(usize, Object, bool); 2]>::new();
        for (position, &input) in inputs.iter().enumerate() {
            let Input::Object(object) = input else { continue };
            let record = self.record_on(position, input);
            let is_in_conflict = (self.is_claimed(position, object)
                && !may_be_copied(self.planner, record))
                || self.lessons.is_conflict(self.block, object);
            let needs_aliases = is_in_conflict
                || (!record.aliases.is_empty() && !self.planner.aliases_of(object).is_empty());
            let is_refused = (needs_aliases
                && !may_alias(self.planner, self.lessons, self.block, record))
                || (is_in_conflict && !self.try_add_name(position, object, record));
            let obstacle = match record.status {
                Status::Private => Some(EscapeReason::MergedReal),
                Status::Virtual => eager.or(is_refused.then_some(EscapeReason::Conflict)),
                _ => continue,
            };
            match obstacle {
                Some(reason) => self.fixes.push((position, Fix::Leak(object, reason))),
                None => taken.push((position, object, !is_in_conflict)),
            }
        }
        if eager.is_some() || (taken.is_empty() && !loop_brings_object) {
            return None;
        }
        let join = self.lessons.merged(self.planner.roster, self.block, reference);
        let object = self.lessons.joins[join].object;
        for (position, source, renames) in taken {
            self.planner.components.connect(source, object);
            match renames {
                true => _ = self.claims.entry((position, source)).or_insert(self.nodes.len()),
                false => self.involved.push(source),
            }
        }
        self.nodes.push(Node { object, inputs, is_merged: true, record: &Record::LOST });
        Some(object)
    }

    /// Counts one more merged object for an input in conflict, and says whether it may have that many.
    /// Such inputs never share a merged object, so a cycle of links would otherwise unroll without end.
    fn try_add_name(&mut self, position: usize, object: Object, record: &Record<'a>) -> bool {
        if may_be_copied(self.planner, record) {
            return true;
        }
        let names = self.extra_names.entry((position, object)).or_default();
        *names += 1;
        *names <= MAX_ALIASES + 1
    }

    /// The one object that every edge brings, the back edges included, if there is one.
    fn sole_object(&self, inputs: &[Input], carried: Option<Carried>) -> Option<Object> {
        let from_loop = match carried {
            Some(Carried::Varies) => return None,
            Some(Carried::Same(object)) => Some(Input::Object(object)),
            None => None,
        };
        let mut present =
            inputs.iter().copied().chain(from_loop).filter(|&input| input != Input::Missing);
        let first = present.next()?;
        first
            .object()
            .filter(|&object| present.all(|input| input == first) && self.is_on_every_edge(object))
    }

    /// A merged object that has these inputs on all the edges where the reference can be read.
    fn equal_node(&mut self, reference: Reference, inputs: &[Input]) -> Option<Object> {
        let claimant =
            |(position, input): (usize, &Input)| self.claims.get(&(position, input.object()?));
        let node = *inputs.iter().enumerate().find_map(claimant)?;
        let theirs = self.nodes[node].inputs.clone();
        let agrees = theirs
            .iter()
            .zip(inputs)
            .all(|(theirs, ours)| ours == theirs || *ours == Input::Missing);
        // Taking their input where ours is missing must not close a cycle of fields that `new` takes.
        let module = self.planner.module;
        let is_required = |part: Part| part.decl(module).is_required();
        let may_close_cycle = theirs[..] != *inputs
            && matches!(reference, Reference::Part(_, part) if is_required(part))
            && (0..inputs.len()).any(|position| {
                self.record_on(position, theirs[position])
                    .links
                    .iter()
                    .any(|link| is_required(link.part))
            });
        (agrees && !may_close_cycle).then_some(self.nodes[node].object)
    }
}

/// Joining the records of one object. That may add nodes for its links.
impl<'a> Merge<'_, 'a, '_> {
    fn build_nodes(&mut self) {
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
        let Some(form) =
            forms.try_fold(widened.form, |all, form| all.join(self.planner.module, form))
        else {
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

/// Committing an attempt that needed no fix.
impl Merge<'_, '_, '_> {
    fn log_edges(&mut self) {
        self.aliases
            .iter()
            .flatten()
            .for_each(|&object| self.planner.note_event(Event::Aliased(object)));
        let aliased = if self.aliases.is_empty() { SmallVec::new() } else { self.virtual_nodes() };
        for position in 0..self.edges.len() {
            self.go_to(position);
            let edge = self.edges[position].0;
            for &(index, _) in self.params.iter().filter(|param| param.1.is_none()) {
                pass_real(self.planner, edge, index);
            }
            let targets =
                self.nodes.iter().map(|node| (node.object, node.record, node.inputs[position]));
            log_moves(self.planner, self.lessons, edge, false, targets);
            if !aliased.is_empty() {
                let relations =
                    self.relations_on(position, &aliased).expect("the attempt has found them");
                log_flags(self.planner, self.aliases.iter().copied(), &relations);
            }
            self.note_survivors(position);
        }
    }

    /// An object that loses its name on an edge, and does not go into a merged one, dies there.
    fn note_survivors(&mut self, position: usize) {
        if !self.planner.look_at_survivors(self.nodes.len() * self.edges.len()) {
            return;
        }
        let (claims, edges) = (&*self.claims, &self.edges);
        let is_unclaimed = |object| !claims.contains_key(&(position, object));
        // At a wide join, what this edge has and another lacks is nearly always missing from these.
        let others = [0, position.saturating_sub(1), position + 1, edges.len() - 1];
        for &(_, other) in others
            .into_iter()
            .filter(|&other| other != position)
            .filter_map(|other| edges.get(other))
        {
            self.planner.note_survivors(other, |planner, object| {
                planner.heap.get_in(other, object).is_none() && is_unclaimed(object)
            });
        }
        let inputs = self.nodes.iter().filter(|node| node.is_merged).flat_map(|node| &node.inputs);
        inputs
            .filter_map(|input| input.object())
            .filter(|&object| is_unclaimed(object))
            .for_each(|object| self.planner.note_survivor(object));
    }

    /// Sets the heap after the join. Returns each merged object with each object that it renames.
    fn set_heap(&mut self) -> SmallVec<[(Object, Object); 4]> {
        self.go_to(0);
        self.nodes
            .iter()
            .for_each(|node| self.planner.heap.set_stored(node.object, Some(node.record)));
        let mut renamings = SmallVec::new();
        for (index, node) in self.nodes.iter().enumerate().filter(|node| node.1.is_merged) {
            for (position, input) in node.inputs.iter().enumerate() {
                let Some(object) = input
                    .object()
                    .filter(|&object| self.claims.get(&(position, object)) == Some(&index))
                else {
                    continue;
                };
                renamings.push((node.object, object));
                let [record, first] = [position, 0]
                    .map(|position| self.planner.heap.get_in(self.edges[position].1, object));
                if first.is_some()
                    && record.is_some_and(|record| !may_be_copied(self.planner, record))
                {
                    self.planner
                        .heap
                        .set(object, Record::plain(Status::Moved(self.block), Form::default()));
                }
            }
        }
        self.dropped.iter().for_each(|&object| self.planner.heap.set_stored(object, None));
        for &(index, object) in &self.params {
            self.planner.bind(
                self.planner.function.params(self.block)[index],
                object.map_or(Symbol::Plain, Symbol::Object),
            );
        }
        renamings
    }
}
