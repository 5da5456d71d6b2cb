//! Makes one heap from those of a block's forward edges.
//!
//! A *reference* at a join, which is a parameter or a link, has one input on each edge. If the inputs
//! are all one object, it keeps its name. Otherwise the tuple of inputs becomes a *merged* object, and
//! equal tuples become the same one. That preserves identity as long as no virtual object is in two
//! different tuples, and none is still used under its old name. An object that breaks this is in
//! *conflict*. Its names become [aliases](super::aliases) if they can. Otherwise it is leaked on its
//! edge, and the merge starts over.

mod alias_pairs;
mod commit;
mod records;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::aliases::{MAX_ALIASES, may_alias};
use super::inputs::{Fix, input_of, managed_params, may_be_copied, mention_args, record_of};
use super::{Joins, Paths};
use crate::ir::{Block, Edge};
use crate::passes::objects::heap::{Object, Part, Record, Snapshot, Status};
use crate::passes::objects::lessons::{Carried, Lessons};
use crate::passes::objects::plan::{Input, Point};
use crate::passes::objects::planner::Planner;
use crate::passes::objects::reason::EscapeReason;
use crate::passes::objects::roster::Reference;
use crate::tables::wipe;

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
        // Where this reference has no input, sharing the node gives it the node's. That must not
        // close a cycle of required fields, which no order of `new`s could build.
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
