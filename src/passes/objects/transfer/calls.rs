//! Calls and host operations. Each argument is given up only as far as the callee needs: it is
//! materialized if the callee reads it, loaded again if the callee writes it, and leaked if the callee
//! may keep it.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::Visit;
use crate::analysis::{Summaries, Usage};
use crate::ir::{ArgUse, FieldRole, Func, HeapClass, HostOpDecl, Op};
use crate::passes::objects::heap::{Object, Part, Record, Status};
use crate::passes::objects::plan::{Point, Step, Symbol};
use crate::passes::objects::reason::EscapeReason;

/// What a callee does with one object.
#[derive(Clone, Copy)]
struct Need<'u> {
    /// What it does with the object itself.
    own: ArgUse,
    /// What it does with all that the object reaches through the fields that it reads.
    reached: ArgUse,
    reads: &'u [HeapClass],
    writes: &'u [HeapClass],
    /// Where the callee is known, what it does through particular fields.
    usage: Option<&'u Usage>,
    /// Whether what the callee returns goes to unknown code, as the result of a callback does.
    returns_leak: bool,
}

impl<'u> Need<'u> {
    const ANYTHING: Need<'static> = Need {
        own: ArgUse::CAPTURED,
        reached: ArgUse::CAPTURED,
        reads: &[],
        writes: &[],
        usage: None,
        returns_leak: true,
    };

    fn declared(decl: &'u HostOpDecl, position: usize) -> Self {
        let own = decl.param(position).expect("the verifier counts arguments").usage();
        let kept = [ArgUse::READ, ArgUse::WRITTEN, ArgUse::RETURNED]
            .into_iter()
            .filter(|&usage| own.contains(usage));
        let reached = kept.fold(ArgUse::NONE, |all, usage| all | usage);
        Self {
            own,
            reached,
            reads: decl.reads(),
            writes: decl.writes(),
            usage: None,
            returns_leak: false,
        }
    }

    fn inferred(usage: &'u Usage, returns_leak: bool) -> Self {
        Self {
            own: usage.own(),
            reached: usage.reached(),
            reads: usage.reads(),
            writes: usage.writes(),
            usage: Some(usage),
            returns_leak,
        }
    }

    /// Tells needs apart, so that a cycle of objects is walked once for each.
    fn key(&self) -> impl std::hash::Hash + Eq + use<> {
        (
            self.own,
            self.reached,
            self.reads.as_ptr(),
            self.writes.as_ptr(),
            self.usage.map(std::ptr::from_ref),
            self.returns_leak,
        )
    }
}

/// What one call requires of the objects that it can reach.
#[derive(Default)]
struct Survey {
    leaks: SmallVec<[(Object, EscapeReason); 4]>,
    /// The links that the callee may follow, whose stores therefore cannot be deferred.
    followed: FxHashSet<(Object, Part)>,
    written: SmallVec<[(Object, Part); 8]>,
    returned: SmallVec<[Object; 4]>,
}

impl<'a> Visit<'_, 'a, '_> {
    pub(super) fn call(&mut self) {
        let (op, args) = (self.op, self.args);
        let decl =
            if let Op::Host(host_op, _) = op { Some(self.module.host_op(host_op)) } else { None };
        if decl.is_some_and(|decl| self.try_skip_barrier(decl)) {
            return;
        }
        let callee = self.callee();
        let calls_back = |decl: &HostOpDecl| {
            (0..args.len())
                .any(|position| Need::declared(decl, position).own.contains(ArgUse::CALLED))
        };
        let summaries = (callee.is_some() || decl.is_some_and(calls_back))
            .then(|| self.planner.analyses.summaries());
        let summary = callee
            .zip(summaries.as_deref())
            .map(|(callee, all)| all.of_call(callee, self.function.state_of(self.inst)));

        let mut survey = Survey::default();
        let mut roots = SmallVec::<[Object; 4]>::new();
        for (position, &arg) in args.iter().enumerate() {
            let need = match (decl, summary) {
                (Some(decl), _) => Need::declared(decl, position),
                // Nothing can be stored or loaded again after a tail call.
                _ if self.function.is_tail_call(self.inst) => Need::ANYTHING,
                (_, Some(summary)) => Need::inferred(summary.param(position), false),
                _ => Need::ANYTHING,
            };
            match self.planner.symbol(arg) {
                Symbol::Object(object) => {
                    self.survey(&mut survey, summaries.as_deref(), object, need);
                    roots.push(object);
                }
                Symbol::Returned(_) => self.planner.leak_value(arg, EscapeReason::Aliased),
                Symbol::Plain | Symbol::Known(_) => {}
            }
        }
        survey.leaks.iter().for_each(|&(object, reason)| self.planner.leak(object, reason));
        self.planner.materialize_for(&roots, EscapeReason::Read, |owner, link| {
            survey.followed.contains(&(owner, link.part))
        });
        for &(object, part) in &survey.written {
            if self.planner.record(object).link(part).is_some() {
                self.planner.unlink(object, EscapeReason::Written, |link| link.part == part);
            }
        }
        (0..args.len()).for_each(|position| self.pass_real(position));
        self.describe_state();
        if let (Op::CallClosure(..), Some(callee)) = (op, callee) {
            self.planner.costs.note_useful(roots[0]);
            self.planner.log(Step::CallDirectly(callee));
        }
        self.bind_results(survey.returned);
        self.reload_written(survey.written);
    }

    /// Handles an operation that is ignored when some argument is virtual, such as a write barrier.
    /// Says whether it has planned the call, which it does if that argument may be virtual.
    fn try_skip_barrier(&mut self, decl: &HostOpDecl) -> bool {
        if self.function.handler(self.inst).is_some() {
            return false;
        }
        let mut conditional = None;
        for (position, &arg) in self.args.iter().enumerate() {
            let is_ignored =
                Need::declared(decl, position).own.contains(ArgUse::IGNORED_WHEN_VIRTUAL);
            let Some(object) = self.planner.object_of(arg).filter(|_| is_ignored) else { continue };
            let record = self.planner.record(object);
            if record.is_virtual() && record.form.real.is_none() {
                self.planner.log(Step::Remove);
                return true;
            }
            conditional = conditional.or(record.is_virtual().then_some((position, object)));
        }
        let Some((position, object)) = conditional else { return false };
        for other in (0..self.args.len()).filter(|&other| other != position) {
            self.leak_arg(other, EscapeReason::Captured);
        }
        self.describe_state();
        self.ignore_if_virtual(position, object);
        true
    }

    /// The function of a closure, if all its alternatives have the same.
    fn code_of(&self, record: &Record<'a>) -> Option<Func> {
        let mut codes = self.planner.shapes.each(record.form.shapes).map(|shape| shape.code);
        let first = codes.next()?;
        let may_be_other = record.is_virtual() && record.form.may_be_real_object(self.module);
        first.filter(|_| !may_be_other && codes.all(|code| code == first))
    }

    /// The function that the call is known to run.
    pub(super) fn callee(&mut self) -> Option<Func> {
        let module = self.module;
        match self.op {
            Op::Call(callee, _) => Some(callee),
            Op::CallClosure(field, _) => {
                let record = self.planner.record(self.planner.object_of(self.args[0])?);
                let has_field = self
                    .planner
                    .shapes
                    .each(record.form.shapes)
                    .all(|shape| module.code_field(shape.layout) == Some(field));
                self.code_of(record)
                    .filter(|&callee| has_field && self.function.fits(self.inst, callee, module))
            }
            _ => None,
        }
    }

    /// Walks from one argument over the links that the callee may follow.
    fn survey<'u>(
        &mut self,
        survey: &mut Survey,
        summaries: Option<&'u Summaries>,
        root: Object,
        need: Need<'u>,
    ) {
        let mut seen = FxHashSet::default();
        let mut pending = SmallVec::<[_; 4]>::from_elem((root, need), 1);
        while let Some((object, mut need)) = pending.pop() {
            let record = self.planner.record(object);
            let is_returned = need.own.contains(ArgUse::RETURNED);
            let only_reads =
                ArgUse::READ.contains(need.own | need.usage.map_or(need.reached, Usage::deep));
            let is_ready =
                record.status == Status::Private && only_reads && !self.planner.any_deferred();
            if record.status == Status::Leaked || is_ready {
                continue;
            }
            if need.own.contains(ArgUse::CAPTURED) || (is_returned && need.returns_leak) {
                survey.leaks.push((object, EscapeReason::Captured));
                continue;
            }
            if self.planner.cannot_be_private(object, record) {
                survey.leaks.push((object, EscapeReason::Read));
                continue;
            }
            let leads_on = !record.links.is_empty() || need.own.contains(ArgUse::CALLED);
            if (leads_on && !seen.insert((object, need.key())))
                || !self.planner.afford(object, 1 + record.links.len())
            {
                continue;
            }
            if need.own.contains(ArgUse::CALLED) {
                match self.code_of(record).zip(summaries) {
                    Some((code, all)) => pending
                        .push((object, Need::inferred(all.of_call(code, None).param(0), true))),
                    None => survey.leaks.push((object, EscapeReason::Captured)),
                }
            }
            if is_returned {
                survey.returned.push(object);
                need.reached |= ArgUse::RETURNED;
            }
            if need.own.contains(ArgUse::WRITTEN) {
                self.survey_writes(survey, object, record, need.writes);
            }
            self.survey_links(survey, object, record, need, &mut pending);
        }
    }

    fn survey_links<'u>(
        &self,
        survey: &mut Survey,
        object: Object,
        record: &Record<'a>,
        need: Need<'u>,
        pending: &mut impl Extend<(Object, Need<'u>)>,
    ) {
        let module = self.module;
        for link in record.links {
            let decl = link.part.decl(module);
            let binding = need
                .usage
                .into_iter()
                .flat_map(Usage::bindings)
                .find(|binding| binding.0 == link.part.field());
            pending.extend(
                binding.map(|binding| (link.object, Need::inferred(binding.1, need.returns_leak))),
            );
            // A declaration need not list immutable fields among its reads.
            let is_read = need.own.contains(ArgUse::READ)
                && (module.may_alias(decl.class(), need.reads) || !decl.is_mutable());
            let is_written =
                need.own.contains(ArgUse::WRITTEN) && module.may_alias(decl.class(), need.writes);
            let goes_on = is_read
                || need.reached.contains(ArgUse::RETURNED)
                || need.reached.contains(ArgUse::WRITTEN);
            if goes_on {
                pending.extend([(link.object, Need { own: need.reached, usage: None, ..need })]);
            }
            if goes_on || is_written || binding.is_some() {
                survey.followed.insert((object, link.part));
            }
        }
    }

    /// Lists the parts that the callee may write. If it may change the shape, the object leaks instead.
    fn survey_writes(
        &mut self,
        survey: &mut Survey,
        object: Object,
        record: &Record<'a>,
        writes: &[HeapClass],
    ) {
        let module = self.module;
        if writes.is_empty() || !self.planner.afford(object, self.planner.size_of(record)) {
            return;
        }
        let shape =
            self.planner.shapes.get(record.form.shapes.single().expect("it is not conditional"));
        if shape.frozen {
            return;
        }
        let is_written = |part: &Part| {
            part.decl(module).is_mutable() && module.may_alias(part.decl(module).class(), writes)
        };
        let parts: SmallVec<[Part; 8]> = shape.parts(module).filter(is_written).collect();
        let resizes = parts.iter().any(|part| part.decl(module).role() == FieldRole::Length);
        if resizes
            || module.layout(shape.layout).is_open()
            || module.may_alias(HeapClass::HEADER, writes)
        {
            survey.leaks.push((object, EscapeReason::Written));
        } else {
            survey.written.extend(parts.into_iter().map(|part| (object, part)));
        }
    }

    /// Marks the results as perhaps being the private objects that the callee may return.
    fn bind_results(&mut self, mut returned: SmallVec<[Object; 4]>) {
        returned.retain(|&mut object| self.planner.record(object).status == Status::Private);
        if !returned.is_empty() {
            let symbol = self.planner.symbol_for_any_of(&returned);
            let references = self
                .function
                .results(self.inst)
                .filter(|&result| self.function.repr(result).is_managed());
            references.for_each(|result| self.planner.bind(result, symbol));
        }
    }

    fn reload_written(&mut self, mut written: SmallVec<[(Object, Part); 8]>) {
        written.sort_unstable();
        written.dedup();
        written.retain(|&mut (object, _)| self.planner.record(object).status == Status::Private);
        match (self.function.handler(self.inst), self.function.next_inst(self.inst)) {
            _ if written.is_empty() => {}
            (Some((normal, exceptional)), _) => {
                self.transfer.reloads.extend([(normal, written.clone()), (exceptional, written)])
            }
            (None, next) => {
                self.planner.point =
                    Point::Before(next.expect("a call without edges does not end its block"));
                written
                    .iter()
                    .for_each(|&(object, part)| self.planner.log(Step::Reload(object, part)));
            }
        }
    }
}
