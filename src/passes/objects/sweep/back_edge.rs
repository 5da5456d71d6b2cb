//! Back edges. The header's table is fixed already, so the edge's objects are paired with the
//! header's. What cannot be paired is materialized on the edge, and what a better header could have
//! kept virtual widens the header for the next sweep.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::edges::Fix;
use super::{Header, Sweep};
use crate::ir::{Block, Edge, ValueDef};
use crate::passes::objects::EscapeReason;
use crate::passes::objects::assumptions::{Carried, JoinId, Place, Widened};
use crate::passes::objects::form::{Form, Object, Part, Record, Status};
use crate::passes::objects::plan::{Goal, Input};
use crate::tables::wipe;

/// The longest chain of objects that a loop may newly carry.
const MAX_CARRIED_DEPTH: usize = 32;

/// One attempt at fitting an edge to its header.
struct Pairing<'a> {
    block: Block,
    header: &'a Header<'a>,
    /// Each object of the header with what the edge brings to it.
    pairs: SmallVec<[(Object, Input); 8]>,
    paired: FxHashMap<Object, Input>,
    /// The virtual objects of the edge that go to a merged object, with that.
    claimed: FxHashMap<Object, Object>,
    fixes: SmallVec<[Fix; 2]>,
}

impl<'a> Sweep<'a, '_> {
    /// Fits the current table to the header that an edge enters.
    pub(super) fn close(&mut self, edge: Edge) {
        let (function, block) = (self.function, self.function.target(edge));
        let Some(header) = self.headers[block.index()] else {
            (self.plan.assumed.keeps_edges, self.plan.assumed.widened) = (true, true);
            return;
        };
        if header.table == self.table
            && header.objects.is_empty()
            && self.managed_params(block).next().is_none()
        {
            return;
        }
        let mut pairing = Pairing {
            block,
            header,
            pairs: SmallVec::new(),
            paired: std::mem::take(&mut self.memory.paired),
            claimed: std::mem::take(&mut self.memory.claimed),
            fixes: SmallVec::new(),
        };
        loop {
            pairing.pairs.clear();
            wipe(&mut pairing.paired);
            wipe(&mut pairing.claimed);
            for index in self.managed_params(block) {
                let (param, arg) = (function.params(block)[index], function.edge_args(edge)[index]);
                // A guard on a leaked object yields a plain value, which is still that object.
                let arg = if self.function.unrefined(arg) == param { param } else { arg };
                let input = self.input(arg, |fix| pairing.fixes.push(fix));
                self.fit(&mut pairing, Place::Param(index), self.object_of(param), input, false);
            }
            self.pair_all(&mut pairing);
            if pairing.fixes.is_empty() {
                break;
            }
            pairing.fixes.drain(..).for_each(|fix| self.apply(fix));
        }
        for index in self.managed_params(block) {
            if self.object_of(function.params(block)[index]).is_none() {
                self.pass_real(edge, index);
            }
        }
        let targets = pairing
            .pairs
            .iter()
            .map(|&(target, input)| (target, self.expected(&pairing, target), input));
        let targets: SmallVec<[_; 4]> = targets.collect();
        self.transfer(edge, targets.into_iter(), true);
        (self.memory.paired, self.memory.claimed) = (pairing.paired, pairing.claimed);
    }

    fn expected(&self, pairing: &Pairing<'a>, object: Object) -> &'a Record<'a> {
        self.tables.get(pairing.header.table, object).expect("the header has what is paired")
    }

    fn is_merged(&self, pairing: &Pairing<'a>, object: Object) -> bool {
        self.plan.assumed.place_at(pairing.block, object).is_some()
    }

    /// Whether the object is one from before the loop.
    fn is_older(&self, pairing: &Pairing<'a>, object: Object) -> bool {
        self.tables.get(pairing.header.table, object).is_some() && !self.is_merged(pairing, object)
    }

    fn pair_all(&mut self, pairing: &mut Pairing<'a>) {
        let mut checked = 0;
        self.check_pairs(pairing, &mut checked);
        let mut named = SmallVec::<[Object; 8]>::from_slice(pairing.header.objects);
        self.tables.differences(pairing.header.table, self.table, &mut named);
        named.sort_unstable();
        named.dedup();
        self.steps += named.len();
        for &object in &named {
            if !self.is_older(pairing, object)
                || matches!(self.expected(pairing, object).status, Status::Moved(_))
            {
                continue;
            }
            match self
                .tables
                .get(self.table, object)
                .map_or(Status::Moved(pairing.block), |record| record.status)
            {
                Status::Moved(block) => self.widen_outward(pairing.block, object, |widened| {
                    widened.moved.replace(block).is_none()
                }),
                _ if pairing.claimed.contains_key(&object) => {}
                _ => self.pair(pairing, object, Input::Object(object)),
            }
            self.check_pairs(pairing, &mut checked);
        }
        for &object in &named {
            let is_expected = self.tables.get(pairing.header.table, object).is_some();
            if is_expected
                && self.is_merged(pairing, object)
                && !pairing.paired.contains_key(&object)
            {
                self.pair(pairing, object, Input::Missing);
            }
            if pairing.fixes.is_empty()
                && !self.is_older(pairing, object)
                && !pairing.claimed.contains_key(&object)
            {
                self.note_survivor(self.table, object);
            }
        }
        self.check_pairs(pairing, &mut checked);
    }

    /// Fits what the edge brings to a reference with what the header has there.
    fn fit(
        &mut self,
        pairing: &mut Pairing<'a>,
        place: Place,
        expected: Option<Object>,
        input: Input,
        is_in_memory: bool,
    ) {
        self.steps += 1;
        match (expected, input) {
            (_, Input::Missing) => {}
            (Some(target), _) if self.is_merged(pairing, target) => {
                self.pair(pairing, target, input)
            }
            (Some(target), _) if input != Input::Object(target) => {
                self.vary(pairing, place, input, true)
            }
            (None, Input::Object(object)) => {
                let eager =
                    self.plan.assumed.find_merged(pairing.block, place).and_then(|join| join.eager);
                match (self.record(object).status, eager) {
                    (Status::Virtual, None) if !is_in_memory => {
                        self.vary(pairing, place, input, false)
                    }
                    (Status::Virtual | Status::Private, _) => pairing
                        .fixes
                        .push(Fix::Leak(object, eager.unwrap_or(EscapeReason::MergedReal))),
                    _ => {}
                }
            }
            (None, Input::Value(value)) => {
                // Should that parameter come to hold an object, this one will.
                if let ValueDef::Param(block, index) =
                    self.function.def(self.function.unrefined(value))
                    && self.headers[block.index()].is_some()
                {
                    let flow = (
                        self.plan.assumed.merged(block, Place::Param(index)),
                        self.plan.assumed.merged(pairing.block, place),
                    );
                    self.plan.assumed.flows.push(flow);
                }
            }
            _ => {}
        }
    }

    fn pair(&mut self, pairing: &mut Pairing<'a>, target: Object, input: Input) {
        let block = pairing.block;
        if let Some(&earlier) = pairing.paired.get(&target) {
            if earlier != input {
                // Two references that were one object on entry have parted.
                let entering = pairing.header.entering.iter().filter(|pair| pair.0 == target);
                self.plan.assumed.suspected.extend(entering.map(|pair| (block, pair.1)));
                self.is_sound = false;
            }
            return;
        }
        pairing.paired.insert(target, input);
        pairing.pairs.push((target, input));
        let (Input::Object(source), record) = (input, self.record_of(input)) else { return };
        if !self.is_merged(pairing, target) || !record.is_virtual() || self.may_be_copied(record) {
            return;
        }
        if pairing.claimed.insert(source, target).is_some()
            || self.plan.assumed.is_conflict(block, source)
        {
            pairing.fixes.push(Fix::Leak(source, EscapeReason::Conflict));
        } else if self.is_older(pairing, source) {
            self.widen_outward(block, source, |widened| widened.moved.replace(block).is_none());
        }
    }

    fn check_pairs(&mut self, pairing: &mut Pairing<'a>, checked: &mut usize) {
        while let Some(&(target, input)) = pairing.pairs.get(*checked) {
            *checked += 1;
            let (expected, found) = (self.expected(pairing, target), self.record_of(input));
            if self.check_status(pairing, target, expected, input, found) {
                let mut parts: SmallVec<[Part; 8]> =
                    expected.links.iter().chain(found.links).map(|link| link.part).collect();
                parts.sort_unstable();
                parts.dedup();
                for part in parts {
                    let (link, child) = (expected.link(part), self.part_of(input, found, part));
                    if found.link(part).is_some_and(|found| found.deferred && link != Some(found)) {
                        pairing.fixes.push(Fix::Materialize(target, EscapeReason::MergedReal));
                    }
                    self.fit(
                        pairing,
                        Place::Part(target, part),
                        link.map(|link| link.object),
                        child,
                        !expected.is_virtual(),
                    );
                }
            }
        }
    }

    /// Says whether their links are to be compared too.
    fn check_status(
        &mut self,
        pairing: &mut Pairing<'a>,
        target: Object,
        expected: &Record<'a>,
        input: Input,
        found: &Record<'a>,
    ) -> bool {
        let (module, block) = (self.module, pairing.block);
        let source = input.object().unwrap_or(target);
        let covers = |form| expected.form.join(module, form) == Some(expected.form);
        match (expected.status, found.status) {
            (Status::Virtual, Status::Private)
                if self.settings.goal == Goal::Analyze
                    && source == target
                    && self.is_older(pairing, target) =>
            {
                self.for_each_outward(block, target, |sweep, join| {
                    // A header looks only at the objects that it has been widened for.
                    sweep.plan.assumed.widen(join);
                    sweep.plan.assumed.make_eager(join, EscapeReason::Read)
                });
            }
            (Status::Virtual, _) => {
                let form = self.form_of(input, found);
                if !covers(form) {
                    self.carry_outward(block, target, form);
                } else if found.status == Status::Private {
                    pairing.fixes.push(Fix::Leak(source, EscapeReason::MergedReal));
                }
                return found.is_virtual();
            }
            (Status::Private, Status::Virtual) => {
                pairing.fixes.push(Fix::Materialize(source, EscapeReason::MergedReal))
            }
            (Status::Private, Status::Private) if expected.form.shapes == found.form.shapes => {
                return true;
            }
            (Status::Private, _) => self.widen_outward(block, target, |widened| {
                !std::mem::replace(&mut widened.leaks, true)
            }),
            (_, Status::Virtual | Status::Private) => {
                pairing.fixes.push(Fix::Leak(source, EscapeReason::MergedReal))
            }
            _ => {
                let keeps_shape = expected.form.shapes.is_empty()
                    || (expected.form.shapes == found.form.shapes
                        && expected.links.iter().all(|link| found.links.contains(link)));
                if !keeps_shape || !covers(found.alternatives()) {
                    self.widen_outward(block, target, |widened| {
                        !std::mem::replace(&mut widened.forgets, true)
                    });
                }
            }
        }
        false
    }

    /// The joins of an object at a header and at those of the enclosing loops that it is older than.
    /// What an inner loop does to it, they do; waiting to see so would cost a sweep for each.
    fn for_each_outward(
        &mut self,
        block: Block,
        object: Object,
        mut change: impl FnMut(&mut Self, JoinId) -> bool,
    ) {
        self.plan.assumed.widened = true;
        for header in std::iter::once(block).chain(self.enclosing_headers(block)) {
            if self.headers[header.index()]
                .is_none_or(|header| self.tables.get(header.table, object).is_none())
            {
                break;
            }
            self.steps += 1;
            let join = self.plan.assumed.join_id(header, object);
            if self.impatient {
                self.plan.assumed.make_eager(join, EscapeReason::Unsettled);
            }
            if !change(self, join) {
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
        self.for_each_outward(block, object, |sweep, join| change(sweep.plan.assumed.widen(join)));
    }

    fn carry_outward(&mut self, block: Block, object: Object, form: Form) {
        self.for_each_outward(block, object, |sweep, join| {
            sweep.plan.assumed.carry(sweep.module, join, form)
        });
    }

    /// Has the next sweep expect an input at a place, with all that it reaches and the loop made.
    fn vary(&mut self, pairing: &Pairing<'a>, place: Place, input: Input, had_link: bool) {
        let block = pairing.block;
        self.plan.assumed.widened = true;
        let mut seen = FxHashSet::default();
        let mut pending = SmallVec::<[_; 8]>::from_elem((place, input, had_link), 1);
        while let Some((place, input, had_link)) = pending.pop() {
            self.steps += 1;
            let object = input.object();
            let same = object.filter(|&object| !had_link && self.is_older(pairing, object));
            if let Place::Part(owner, part) = place
                && self.note_carried(block, owner, part, same) != Carried::Varies
            {
                continue;
            }
            let join = self.plan.assumed.merged(block, place);
            let target = self.plan.assumed.join(join).object;
            if let Some((culprit, reason)) = self.runaway(block, target, object) {
                let join = self.plan.assumed.join_id(block, culprit);
                self.plan.assumed.make_eager(join, reason);
                continue;
            }
            object.into_iter().for_each(|object| self.plan.assumed.connect(object, target));
            let record = self.record_of(input);
            let form = self.form_of(input, record);
            self.plan.assumed.carry(self.module, join, form);
            if record.is_virtual() && !record.links.is_empty() && seen.insert(object) {
                pending.extend(record.links.iter().map(|link| {
                    (Place::Part(target, link.part), Input::Object(link.object), false)
                }));
            }
        }
    }

    fn note_carried(
        &mut self,
        block: Block,
        owner: Object,
        part: Part,
        same: Option<Object>,
    ) -> Carried {
        let note = |widened: &mut Widened, carried: Carried| match widened
            .parts
            .iter_mut()
            .find(|entry| entry.0 == part)
        {
            // Whatever the header made of the earlier note, it did not hold.
            Some(entry) => (
                std::mem::replace(&mut entry.1, Carried::Varies) != Carried::Varies,
                Carried::Varies,
            ),
            None => {
                widened.parts.push((part, carried));
                (true, carried)
            }
        };
        let join = self.plan.assumed.join_id(block, owner);
        let carried =
            note(self.plan.assumed.widen(join), same.map_or(Carried::Varies, Carried::Same)).1;
        if carried == Carried::Varies
            && let Some(outer) = self.enclosing_headers(block).next()
        {
            self.widen_outward(outer, owner, |widened| note(widened, Carried::Varies).0);
        }
        carried
    }

    /// Finds a structure that would grow by a level in every sweep, as a list does that a loop
    /// prepends to. Returns the merged object to materialize instead.
    fn runaway(
        &self,
        block: Block,
        target: Object,
        source: Option<Object>,
    ) -> Option<(Object, EscapeReason)> {
        let assumed = &self.plan.assumed;
        let chain = |object| {
            let owner = |&object: &Object| match assumed.place_at(block, object)? {
                Place::Part(owner, _) => assumed.place_at(block, owner).map(|_| owner),
                Place::Param(_) => None,
            };
            std::iter::successors(Some(object), owner).take(MAX_CARRIED_DEPTH + 1)
        };
        let depth = chain(target).count();
        if let Some(source) = source.filter(|&source| assumed.place_at(block, source).is_some()) {
            if chain(target).skip(1).any(|owner| owner == source) {
                return Some((source, EscapeReason::Recursive));
            }
            if depth > chain(source).count().max(2) {
                return chain(target).last().map(|root| (root, EscapeReason::Recursive));
            }
        }
        (self.impatient || depth > MAX_CARRIED_DEPTH).then_some((target, EscapeReason::Unsettled))
    }
}
