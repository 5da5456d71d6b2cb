//! Calls and host operations: each argument is given up only as far as the callee needs.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::Sweep;
use crate::analysis::{Summaries, Usage};
use crate::ir::{ArgUse, FieldRole, Func, HeapClass, HostOpDecl, Inst, Op};
use crate::passes::objects::EscapeReason;
use crate::passes::objects::form::{Object, Part, Record, Status};
use crate::passes::objects::plan::{Point, Step, Symbol};

/// What a callee does with one object.
#[derive(Clone, Copy)]
struct Need<'u> {
    own: ArgUse,
    /// What it does with all that the object reaches through the fields that it reads.
    reached: ArgUse,
    reads: &'u [HeapClass],
    writes: &'u [HeapClass],
    /// Where the callee is known, what it does through particular fields.
    usage: Option<&'u Usage>,
    /// What is returned goes to unknown code, as a callback's result does.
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

/// What one call asks of the objects that it can reach.
#[derive(Default)]
struct Survey {
    leaks: SmallVec<[(Object, EscapeReason); 4]>,
    followed: FxHashSet<(Object, Part)>,
    written: SmallVec<[(Object, Part); 8]>,
    returned: SmallVec<[Object; 4]>,
}

impl<'a> Sweep<'a, '_> {
    pub(super) fn call(&mut self, inst: Inst) {
        let (function, module) = (self.function, self.module);
        let (op, args) = (function.op(inst), function.args(inst));
        let decl = if let Op::Host(host_op, _) = op { Some(module.host_op(host_op)) } else { None };
        if decl.is_some_and(|decl| self.skip_barrier(inst, decl)) {
            return;
        }
        let callee = self.callee(inst);
        let calls_back = |decl: &HostOpDecl| {
            (0..args.len())
                .any(|position| Need::declared(decl, position).own.contains(ArgUse::CALLED))
        };
        let summaries = (callee.is_some() || decl.is_some_and(calls_back)).then(|| {
            self.summaries.get_or_insert_with(|| self.context.summaries(self.editor)).clone()
        });
        let summary = callee
            .zip(summaries.as_deref())
            .map(|(callee, all)| all.of_call(callee, function.state_of(inst)));

        let mut survey = Survey::default();
        let mut roots = SmallVec::<[Object; 4]>::new();
        for (position, &arg) in args.iter().enumerate() {
            let need = match (decl, summary) {
                (Some(decl), _) => Need::declared(decl, position),
                (_, Some(summary)) => Need::inferred(summary.param(position), false),
                _ => Need::ANYTHING,
            };
            match self.symbol(arg) {
                Symbol::Object(object) => {
                    self.survey(&mut survey, summaries.as_deref(), object, need);
                    roots.push(object);
                }
                Symbol::Alias(_) => self.leak_value(arg, EscapeReason::Aliased),
                Symbol::Plain | Symbol::Known(_) => {}
            }
        }
        survey.leaks.iter().for_each(|&(object, reason)| self.leak(object, reason));
        self.materialize(&roots, EscapeReason::Read, |owner, link| {
            survey.followed.contains(&(owner, link.part))
        });
        for &(object, part) in &survey.written {
            self.unlink(object, EscapeReason::Written, |link| link.part == part);
        }
        for (position, &arg) in args.iter().enumerate() {
            self.object_of(arg)
                .iter()
                .for_each(|&object| self.log(Step::UseReal { position, object }));
        }
        self.describe(inst);
        if let (Op::CallClosure(..), Some(callee)) = (op, callee) {
            self.plan.assumed.object(roots[0]).tally.useful = true;
            self.log(Step::CallDirectly(callee));
        }
        self.after_call(inst, survey);
    }

    /// Drops an operation that is ignored when an argument is virtual. Says whether it did.
    fn skip_barrier(&mut self, inst: Inst, decl: &HostOpDecl) -> bool {
        let function = self.function;
        let args = function.args(inst);
        let mut conditional = None;
        for (position, &arg) in args.iter().enumerate().filter(|_| function.handler(inst).is_none())
        {
            let is_ignored =
                Need::declared(decl, position).own.contains(ArgUse::IGNORED_WHEN_VIRTUAL);
            match self
                .object_of(arg)
                .filter(|_| is_ignored)
                .map(|object| (object, self.record(object)))
            {
                Some((_, record)) if record.is_virtual() && record.form.real.is_none() => {
                    self.log(Step::Remove);
                    return true;
                }
                Some((object, record)) if record.is_virtual() => {
                    conditional = conditional.or(Some((position, object)))
                }
                _ => {}
            }
        }
        let Some((position, object)) = conditional else { return false };
        for other in (0..args.len()).filter(|&other| other != position) {
            self.escape_arg(inst, other, EscapeReason::Captured);
        }
        self.describe(inst);
        self.ignore_if_virtual(position, object);
        true
    }

    fn code_of(&self, record: &Record<'a>) -> Option<Func> {
        let mut codes = record.form.shapes.iter().map(|id| self.plan.shapes.get(id).code);
        let first = codes.next()?;
        first.filter(|_| {
            codes.all(|code| code == first)
                && !(record.is_virtual() && record.form.may_be_real_object(self.module))
        })
    }

    /// The function that a call is known to run.
    fn callee(&mut self, inst: Inst) -> Option<Func> {
        let (function, module) = (self.function, self.module);
        let args = function.args(inst);
        match function.op(inst) {
            Op::Call(callee, _) => Some(callee),
            Op::CallClosure(field, _) => {
                let record = self.record(self.object_of(args[0])?);
                let mut layouts =
                    record.form.shapes.iter().map(|id| self.plan.shapes.get(id).layout);
                let callee = self
                    .code_of(record)
                    .filter(|_| layouts.all(|layout| module.code_field(layout) == Some(field)))?;
                function.fits(inst, callee, module).then_some(callee)
            }
            _ => None,
        }
    }

    fn survey<'u>(
        &mut self,
        survey: &mut Survey,
        summaries: Option<&'u Summaries>,
        root: Object,
        need: Need<'u>,
    ) {
        let module = self.module;
        let mut seen = FxHashSet::default();
        let mut pending = SmallVec::<[_; 4]>::from_elem((root, need), 1);
        while let Some((object, mut need)) = pending.pop() {
            let record = self.record(object);
            let is_returned = need.own.contains(ArgUse::RETURNED);
            let only_reads =
                ArgUse::READ.contains(need.own | need.usage.map_or(need.reached, Usage::deep));
            if record.status == Status::Leaked
                || (record.status == Status::Private && only_reads && !self.any_deferred)
            {
                continue;
            }
            if need.own.contains(ArgUse::CAPTURED) || (is_returned && need.returns_leak) {
                survey.leaks.push((object, EscapeReason::Captured));
                continue;
            }
            if record.is_conditional() {
                survey.leaks.push((object, EscapeReason::Read));
                continue;
            }
            let leads_on = !record.links.is_empty() || need.own.contains(ArgUse::CALLED);
            if leads_on && !seen.insert((object, need.key())) {
                continue;
            }
            self.steps += 1 + record.links.len();
            if need.own.contains(ArgUse::CALLED) {
                match self.code_of(record).zip(summaries) {
                    Some((code, all)) => pending
                        .push((object, Need::inferred(all.of_call(code, None).param(0), true))),
                    None => survey.leaks.push((object, EscapeReason::Captured)),
                }
            }
            if is_returned {
                survey.returned.push(object);
                need.reached = need.reached | ArgUse::RETURNED;
            }
            if need.own.contains(ArgUse::WRITTEN) {
                self.survey_writes(survey, object, record, need.writes);
            }
            for link in record.links {
                let class = link.part.decl(module).class();
                let mut bindings = need.usage.into_iter().flat_map(Usage::bindings);
                let binding = bindings.find(|binding| binding.0 == link.part.field());
                pending
                    .extend(binding.map(|binding| {
                        (link.object, Need::inferred(binding.1, need.returns_leak))
                    }));
                // A declaration need not list what cannot change among its reads.
                let is_listed =
                    module.may_alias(class, need.reads) || !link.part.decl(module).is_mutable();
                let is_read = need.own.contains(ArgUse::READ) && is_listed;
                let is_written =
                    need.own.contains(ArgUse::WRITTEN) && module.may_alias(class, need.writes);
                let goes_on = is_read
                    || need.reached.contains(ArgUse::RETURNED)
                    || need.reached.contains(ArgUse::WRITTEN);
                if goes_on {
                    pending.push((link.object, Need { own: need.reached, usage: None, ..need }));
                }
                if goes_on || is_written || binding.is_some() {
                    survey.followed.insert((object, link.part));
                }
            }
        }
    }

    fn survey_writes(
        &mut self,
        survey: &mut Survey,
        object: Object,
        record: &Record<'a>,
        writes: &[HeapClass],
    ) {
        let module = self.module;
        let shape =
            self.plan.shapes.get(record.form.shapes.single().expect("it is not conditional"));
        if shape.frozen || writes.is_empty() {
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
            self.steps += parts.len();
            survey.written.extend(parts.into_iter().map(|part| (object, part)));
        }
    }

    fn after_call(&mut self, inst: Inst, mut survey: Survey) {
        let function = self.function;
        survey.returned.retain(|&mut object| self.record(object).status == Status::Private);
        if !survey.returned.is_empty() {
            let alias = Symbol::Alias(self.aliases.len() as u32);
            self.aliases.push(self.arena.alloc_slice_copy(&survey.returned));
            for result in
                function.results(inst).filter(|&result| function.repr(result).is_managed())
            {
                self.plan.symbols[result.index()] = alias;
            }
        }
        survey.written.sort_unstable();
        survey.written.dedup();
        survey.written.retain(|&mut (object, _)| self.record(object).status == Status::Private);
        match (function.handler(inst), function.next_inst(inst)) {
            _ if survey.written.is_empty() => {}
            (Some((normal, exceptional)), _) => {
                let parts = &*self.arena.alloc_slice_copy(&survey.written);
                self.reloads.extend([(normal, parts), (exceptional, parts)]);
            }
            (None, next) => {
                self.point =
                    Point::Before(next.expect("a call without edges does not end its block"));
                survey
                    .written
                    .iter()
                    .for_each(|&(object, part)| self.log(Step::Reload(object, part)));
            }
        }
    }
}
