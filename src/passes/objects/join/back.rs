//! Fits a back edge to its header, whose heap is already fixed.
//!
//! Each object of the header is paired with what the edge brings to it. Where the edge brings more
//! than the header allows, there are two remedies. If a wider header could keep the object virtual,
//! the header is widened and the sweep is repeated. Otherwise the object is made real on the edge.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::aliases::{Relations, log_flags, may_alias, relations};
use super::inputs::{
    Fix, form_of, input_of, log_moves, managed_params, may_be_copied, mention_args, part_of,
    pass_real, record_of,
};
use super::{Header, Headers, Joins};
use crate::ir::{Block, Edge, Value, ValueDef};
use crate::passes::objects::heap::{JoinId, Object, Part, Record, Status};
use crate::passes::objects::lessons::{Carried, Lessons, Widened};
use crate::passes::objects::plan::{Input, Relation};
use crate::passes::objects::planner::Planner;
use crate::passes::objects::reason::EscapeReason;
use crate::passes::objects::roster::Reference;
use crate::tables::wipe;

/// The longest chain of linked objects that a header may learn to carry.
const MAX_CARRIED_DEPTH: usize = 32;
/// The steps that are charged for one lesson at a join. It takes several times the memory of a step
/// of the plan.
const STEPS_PER_JOIN: usize = 4;

/// One back edge. The planner's heap is that of the edge.
struct BackEdge<'b, 'a, 's> {
    planner: &'b mut Planner<'a, 's>,
    lessons: &'b mut Lessons,
    headers: &'b Headers,
    is_impatient: bool,
    edge: Edge,
    block: Block,
    header: Header,
    // The fields below are reset for each attempt.
    /// Each object of the header with what the edge brings to it, in order and by object.
    pairs: SmallVec<[(Object, Input); 8]>,
    paired: &'b mut FxHashMap<Object, Input>,
    /// How many of the pairs have been compared.
    compared: usize,
    /// For each virtual object that the edge renames, the merged object that it becomes.
    claimed: &'b mut FxHashMap<Object, Object>,
    /// Objects that may be aliases of a paired one, and so need pairing even if they have not changed.
    involved: SmallVec<[Object; 4]>,
    /// How many of the `involved` objects have been paired.
    involved_paired: usize,
    fixes: SmallVec<[Fix; 2]>,
}

/// Fits the planner's heap to the header that an edge enters, and logs the edge's moves.
pub(super) fn close(
    planner: &mut Planner<'_, '_>,
    lessons: &mut Lessons,
    joins: &mut Joins,
    edge: Edge,
) {
    let (function, Joins { headers, is_impatient, paired, claimed, .. }) =
        (planner.function, joins);
    let block = function.target(edge);
    let Some(header) = headers.of_block[block] else {
        // The sweep skipped the header as dead, yet an irreducible loop comes back to it.
        (lessons.keeps_edges, lessons.has_widened) = (true, true);
        return;
    };
    let is_unchanged =
        header.heap == planner.heap.snapshot() && header.objects.of(&headers.objects).is_empty();
    if is_unchanged && managed_params(function, block).next().is_none() {
        return;
    }
    mention_args(planner, edge);
    let (pairs, involved, fixes) = Default::default();
    let mut back = BackEdge {
        planner,
        lessons,
        headers,
        is_impatient: *is_impatient,
        edge,
        block,
        header,
        pairs,
        paired,
        compared: 0,
        claimed,
        involved,
        involved_paired: 0,
        fixes,
    };
    loop {
        back.attempt();
        if back.planner.must_stop() {
            return;
        }
        if back.fixes.is_empty() {
            return back.commit();
        }
        back.fixes.drain(..).for_each(|fix| fix.apply(back.planner));
    }
}

/// Pairing the edge's objects with the header's.
impl<'a> BackEdge<'_, 'a, '_> {
    /// The header's record of an object.
    fn expected(&self, object: Object) -> Option<&'a Record<'a>> {
        self.planner.heap.get_in(self.header.heap, object)
    }

    fn is_merged(&self, object: Object) -> bool {
        self.planner.roster.merged_at(self.block, object).is_some()
    }

    /// Whether the object exists before the loop.
    fn is_older(&self, object: Object) -> bool {
        self.expected(object).is_some() && !self.is_merged(object)
    }

    /// Whether the object exists before the loop, and the header has not guessed its name to be dead.
    fn is_older_and_alive(&self, object: Object) -> bool {
        let is_alive = |record: &Record<'_>| !matches!(record.status, Status::Moved(_));
        !self.is_merged(object) && self.expected(object).is_some_and(is_alive)
    }

    fn attempt(&mut self) {
        self.pairs.clear();
        wipe(self.paired);
        wipe(self.claimed);
        self.involved.clear();
        (self.compared, self.involved_paired) = (0, 0);
        let function = self.planner.function;
        for index in managed_params(function, self.block) {
            let (param, arg) =
                (function.params(self.block)[index], function.edge_args(self.edge)[index]);
            // A guard on a leaked object yields a plain value, which is still that object.
            let arg = if function.unrefined(arg) == param { param } else { arg };
            let input = input_of(self.planner, arg, |fix| self.fixes.push(fix));
            self.planner.unpaid += 1;
            self.fit(Reference::Param(index), self.planner.object_of(param), input, false);
        }
        self.compare_pairs();

        let mut changed =
            SmallVec::<[Object; 8]>::from_slice(self.header.objects.of(&self.headers.objects));
        let here = self.planner.heap.snapshot();
        self.planner.heap.changes(self.header.heap, here, &mut changed);
        changed.sort_unstable();
        changed.dedup();
        changed.retain(|object| self.planner.afford(*object, 1));
        changed.iter().for_each(|&object| self.pair_older(object));
        while let Some(&object) = self.involved.get(self.involved_paired) {
            self.involved_paired += 1;
            if self.is_older(object) && !self.paired.contains_key(&object) {
                self.pair_older(object);
            }
        }
        for object in changed {
            // No reference of the edge leads to this merged object, so any value will do for it.
            if self.expected(object).is_some()
                && self.is_merged(object)
                && !self.paired.contains_key(&object)
            {
                self.pair(object, Input::Missing);
            }
        }
        self.compare_pairs();
    }

    fn commit(&mut self) {
        let (function, block, claimed) = (self.planner.function, self.block, &*self.claimed);
        let header = self.header.heap;
        self.planner.note_survivors(header, |planner, object| {
            let is_older = planner.heap.get_in(header, object).is_some()
                && planner.roster.merged_at(block, object).is_none();
            !is_older && !claimed.contains_key(&object)
        });
        for &object in self.header.objects.of(&self.headers.objects) {
            if self.is_merged(object)
                && !claimed.contains_key(&object)
                && self.planner.look_at_survivors(1)
            {
                self.planner.note_survivor(object);
            }
        }
        for index in managed_params(function, block) {
            if self.planner.object_of(function.params(block)[index]).is_none() {
                pass_real(self.planner, self.edge, index);
            }
        }
        let with_record =
            |&(target, input): &(Object, Input)| Some((target, self.expected(target)?, input));
        let targets: SmallVec<[_; 4]> = self.pairs.iter().filter_map(with_record).collect();
        if !self.involved.is_empty() {
            self.fit_aliases(&targets);
        }
        log_moves(self.planner, self.lessons, self.edge, true, targets.into_iter());
    }

    /// Logs the flags of the header's aliases, and widens the header if the edge brings others.
    fn fit_aliases(&mut self, targets: &[(Object, &'a Record<'a>, Input)]) {
        let inputs = targets
            .iter()
            .filter(|target| target.1.is_virtual())
            .map(|&(target, _, input)| (target, input));
        let relations = relations(self.planner, inputs).unwrap_or_else(|| {
            self.lessons.forbid_aliases(self.block);
            self.lessons.has_widened = true;
            Relations::new()
        });
        let is_expected = |this: &Self, [left, right]: [Object; 2]| {
            let lists = |object, other| {
                this.expected(object)
                    .is_some_and(|record| record.is_virtual() && record.aliases.contains(&other))
            };
            lists(left, right) && lists(right, left)
        };
        for &Relation { pair: [left, right], .. } in &relations {
            for (object, alias) in [(left, right), (right, left)]
                .into_iter()
                .filter(|_| !is_expected(self, [left, right]))
                .collect::<SmallVec<[_; 2]>>()
            {
                let join = self.lessons.join_id(self.block, object);
                let aliases = &mut self.lessons.widen(join).aliases;
                aliases.push(alias);
                if self.is_impatient {
                    self.lessons.forbid_aliases(self.block);
                }
            }
        }
        let pairs = targets.iter().flat_map(|&(target, record, _)| {
            record.aliases.iter().map(move |&alias| [target, alias])
        });
        let pairs: SmallVec<[_; 4]> =
            pairs.filter(|&pair| pair[0] < pair[1] && is_expected(self, pair)).collect();
        log_flags(self.planner, pairs.into_iter(), &relations);
    }

    /// Pairs an object from before the loop with itself, unless the loop renames it.
    fn pair_older(&mut self, object: Object) {
        if !self.is_older_and_alive(object) {
            return;
        }
        match self
            .planner
            .heap
            .get(object)
            .map_or(Status::Moved(self.block), |record| record.status)
        {
            Status::Moved(block) => self.widen_outward(self.block, object, |widened| {
                widened.moved.replace(block).is_none()
            }),
            _ if self.claimed.contains_key(&object) => {}
            _ => self.pair(object, Input::Object(object)),
        }
        self.compare_pairs();
    }

    /// Fits what the edge brings to a reference with the object that the header has there.
    fn fit(
        &mut self,
        reference: Reference,
        expected: Option<Object>,
        input: Input,
        has_real_owner: bool,
    ) {
        match (expected, input) {
            (_, Input::Missing) => {}
            (Some(target), _) if self.is_merged(target) => self.pair(target, input),
            (Some(target), _) if input != Input::Object(target) => {
                self.expect_variation(reference, input, true)
            }
            (None, Input::Object(object)) => {
                let eager =
                    self.lessons.find_merged(self.block, reference).and_then(|join| join.eager);
                match self.planner.record(object).status {
                    Status::Virtual if eager.is_none() && !has_real_owner => {
                        self.expect_variation(reference, input, false)
                    }
                    Status::Virtual | Status::Private => self
                        .fixes
                        .push(Fix::Leak(object, eager.unwrap_or(EscapeReason::MergedReal))),
                    _ => {}
                }
            }
            (None, Input::Value(value)) => self.note_flow(value, reference),
            _ => {}
        }
    }

    /// Notes that a header's parameter flows to a reference. If a later sweep finds an object in
    /// the parameter, the reference is then widened with it, which saves a sweep.
    fn note_flow(&mut self, value: Value, reference: Reference) {
        let function = self.planner.function;
        if let ValueDef::Param(block, index) = function.def(function.unrefined(value))
            && self.headers.of_block[block].is_some()
        {
            let source = self.lessons.merged(self.planner.roster, block, Reference::Param(index));
            let target = self.lessons.merged(self.planner.roster, self.block, reference);
            self.lessons.add_flow(source, target);
        }
    }

    fn pair(&mut self, target: Object, input: Input) {
        let block = self.block;
        if let Some(&earlier) = self.paired.get(&target) {
            if earlier != input {
                // Two references that held one object on entry hold different ones now.
                let renamings = self.header.renamings.of(&self.headers.renamings);
                if self.planner.afford(target, renamings.len() / 8) {
                    renamings
                        .iter()
                        .filter(|pair| pair.0 == target)
                        .for_each(|pair| self.planner.note_conflict(block, pair.1));
                }
                self.planner.note_unsound();
            }
            return;
        }
        self.paired.insert(target, input);
        self.pairs.push((target, input));
        self.involved.extend_from_slice(self.expected(target).map_or(&[], |record| record.aliases));
        let (Input::Object(source), record) = (input, record_of(self.planner, input)) else {
            return;
        };
        self.involved.extend_from_slice(record.aliases);
        if !self.is_merged(target) || !record.is_virtual() || may_be_copied(self.planner, record) {
            return;
        }
        let is_in_conflict = self.lessons.is_conflict(block, source)
            || self.claimed.insert(source, target).is_some();
        let needs_aliases = is_in_conflict
            || (!record.aliases.is_empty() && !self.planner.aliases_of(source).is_empty());
        if needs_aliases && !may_alias(self.planner, self.lessons, block, record) {
            self.fixes.push(Fix::Leak(source, EscapeReason::Conflict));
        } else if is_in_conflict {
            self.involved.push(source);
        } else if self.is_older_and_alive(source) {
            self.widen_outward(block, source, |widened| widened.moved.replace(block).is_none());
        }
    }

    /// Compares the records of the new pairs. Fitting their links may add more pairs.
    fn compare_pairs(&mut self) {
        while let Some(&(target, input)) = self.pairs.get(self.compared) {
            self.compared += 1;
            let (expected, found) =
                (self.expected(target).unwrap_or(&Record::LOST), record_of(self.planner, input));
            if !self.compare_status(target, expected, input, found)
                || !self.planner.afford(target, expected.links.len() + found.links.len())
            {
                continue;
            }
            let mut parts: SmallVec<[Part; 8]> =
                expected.links.iter().chain(found.links).map(|link| link.part).collect();
            parts.sort_unstable();
            parts.dedup();
            for part in parts {
                let (link, child) =
                    (expected.link(part), part_of(self.planner, input, found, part));
                if found.link(part).is_some_and(|found| found.deferred && link != Some(found)) {
                    self.fixes.push(Fix::Materialize(target, EscapeReason::MergedReal));
                }
                self.fit(
                    Reference::Part(target, part),
                    link.map(|link| link.object),
                    child,
                    !expected.is_virtual(),
                );
            }
        }
    }

    /// Widens or fixes if the status or form does not fit. Says whether the links must be compared too.
    fn compare_status(
        &mut self,
        target: Object,
        expected: &Record<'a>,
        input: Input,
        found: &Record<'a>,
    ) -> bool {
        let (module, block) = (self.planner.module, self.block);
        let source = input.object().unwrap_or(target);
        let covers = |form| expected.form.join(module, form) == Some(expected.form);
        let set = |flag: &mut bool| !std::mem::replace(flag, true);
        match (expected.status, found.status) {
            // `escape` allocates nothing. It materializes the object before the loop, so that it stays private.
            (Status::Virtual, Status::Private)
                if !self.planner.policy.rewrites() && source == target && self.is_older(target) =>
            {
                self.for_each_outward(block, target, |lessons, join| {
                    // A header looks only at the objects that it has been widened for.
                    lessons.widen(join);
                    lessons.make_eager(join, EscapeReason::Read)
                });
            }
            (Status::Virtual, _) => {
                let form = form_of(self.planner, input, found);
                if !covers(form) {
                    self.for_each_outward(block, target, |lessons, join| {
                        lessons.carry(module, join, form)
                    });
                } else if found.status == Status::Private {
                    self.fixes.push(Fix::Leak(source, EscapeReason::MergedReal));
                }
                return found.is_virtual();
            }
            (Status::Private, Status::Virtual) => {
                self.fixes.push(Fix::Materialize(source, EscapeReason::MergedReal))
            }
            (Status::Private, Status::Private) if expected.form.shapes == found.form.shapes => {
                return true;
            }
            (Status::Private, _) => {
                self.widen_outward(block, target, |widened| set(&mut widened.leaks))
            }
            (_, Status::Virtual | Status::Private) => {
                self.fixes.push(Fix::Leak(source, EscapeReason::MergedReal))
            }
            _ => {
                let keeps_links =
                    || expected.links.iter().all(|link| found.link(link.part) == Some(link));
                let keeps_shape = expected.form.shapes.is_empty()
                    || (expected.form.shapes == found.form.shapes && keeps_links());
                if !keeps_shape || !covers(found.alternatives()) {
                    self.widen_outward(block, target, |widened| set(&mut widened.forgets));
                }
            }
        }
        false
    }
}

/// Widening the header for the next sweep.
impl BackEdge<'_, '_, '_> {
    /// Applies `change` to the object's join at a header, and then at each enclosing header that the
    /// object is older than, until it reports no change. Whatever an inner loop does to an object the
    /// outer loops do too, and waiting to see that would cost a sweep for each of them.
    fn for_each_outward(
        &mut self,
        block: Block,
        object: Object,
        mut change: impl FnMut(&mut Lessons, JoinId) -> bool,
    ) {
        self.lessons.has_widened = true;
        for block in std::iter::once(block).chain(self.planner.analyses.enclosing_headers(block)) {
            let has_object = self.headers.of_block[block]
                .is_some_and(|header| self.planner.heap.get_in(header.heap, object).is_some());
            if !has_object || !self.planner.afford(object, STEPS_PER_JOIN) {
                break;
            }
            let join = self.lessons.join_id(block, object);
            if self.is_impatient {
                self.lessons.make_eager(join, EscapeReason::Unsettled);
            }
            if !change(self.lessons, join) {
                break;
            }
        }
    }

    fn widen_outward(
        &mut self,
        block: Block,
        object: Object,
        change: impl Fn(&mut Widened) -> bool,
    ) {
        self.for_each_outward(block, object, |lessons, join| change(lessons.widen(join)));
    }

    /// Teaches the header that the loop puts `input` in a reference, with all that the input reaches.
    /// `had_link` says that the header had another object there.
    fn expect_variation(&mut self, reference: Reference, input: Input, had_link: bool) {
        let block = self.block;
        self.lessons.has_widened = true;
        let mut seen = FxHashSet::default();
        let mut pending = SmallVec::<[_; 8]>::from_elem((reference, input, had_link), 1);
        while let Some((reference, input, had_link)) = pending.pop() {
            let object = input.object();
            let same = object.filter(|&object| !had_link && self.is_older(object));
            if let Reference::Part(owner, part) = reference
                && self.note_carried(owner, part, same) != Carried::Varies
            {
                continue;
            }
            let join = self.lessons.merged(self.planner.roster, block, reference);
            let target = self.lessons.joins[join].object;
            if let Some((culprit, reason)) = self.runaway(target, object) {
                let join = self.lessons.join_id(block, culprit);
                self.lessons.make_eager(join, reason);
                continue;
            }
            object.into_iter().for_each(|object| self.planner.components.connect(object, target));
            let record = record_of(self.planner, input);
            self.lessons.carry(self.planner.module, join, form_of(self.planner, input, record));
            let leads_on = record.is_virtual() && !record.links.is_empty() && seen.insert(object);
            if leads_on && self.planner.afford(target, STEPS_PER_JOIN * record.links.len()) {
                pending.extend(record.links.iter().map(|link| {
                    (Reference::Part(target, link.part), Input::Object(link.object), false)
                }));
            }
        }
    }

    /// Teaches the header that the loop links a part, to `same` if that is an object from before the
    /// loop. Returns what the header now expects there.
    fn note_carried(&mut self, owner: Object, part: Part, same: Option<Object>) -> Carried {
        // Returns whether anything changed, and the new expectation.
        let note = |widened: &mut Widened, carried: Carried| match widened
            .parts
            .iter_mut()
            .find(|entry| entry.0 == part)
        {
            // The header knew of this part and still did not fit, so it must vary.
            Some(entry) => (
                std::mem::replace(&mut entry.1, Carried::Varies) != Carried::Varies,
                Carried::Varies,
            ),
            None => {
                widened.parts.push((part, carried));
                (true, carried)
            }
        };
        let join = self.lessons.join_id(self.block, owner);
        _ = self.planner.afford(owner, self.lessons.joins[join].widened.parts.len() / 8);
        let carried = note(self.lessons.widen(join), same.map_or(Carried::Varies, Carried::Same)).1;
        if carried == Carried::Varies
            && let Some(outer) = self.planner.analyses.enclosing_headers(self.block).next()
        {
            self.widen_outward(outer, owner, |widened| note(widened, Carried::Varies).0);
        }
        carried
    }

    /// Finds a structure that would grow by one level in every sweep, such as a list that the loop
    /// prepends to. Returns the merged object to materialize instead.
    fn runaway(&self, target: Object, source: Option<Object>) -> Option<(Object, EscapeReason)> {
        // An object, its owner, and so on, as long as the header has merged them.
        let chain = |object| {
            let owner =
                |&object: &Object| match self.planner.roster.merged_at(self.block, object)? {
                    Reference::Part(owner, _) => self.is_merged(owner).then_some(owner),
                    Reference::Param(_) => None,
                };
            std::iter::successors(Some(object), owner).take(MAX_CARRIED_DEPTH + 1)
        };
        let depth = chain(target).count();
        if let Some(source) = source.filter(|&source| self.is_merged(source)) {
            if chain(target).skip(1).any(|owner| owner == source) {
                return Some((source, EscapeReason::Recursive));
            }
            if depth > chain(source).count().max(2) {
                return chain(target).last().map(|root| (root, EscapeReason::Recursive));
            }
        }
        (self.is_impatient || depth > MAX_CARRIED_DEPTH)
            .then_some((target, EscapeReason::Unsettled))
    }
}
