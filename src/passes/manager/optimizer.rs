//! Runs pipelines.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use super::additions::{self, Additions};
use super::role::{Backlog, Chores, Role};
use super::{
    Cached, Context, InsertCounts, Options, Outcome, Pass, PassReport, Pipeline, Remark, Report,
};
use crate::analysis::{Summaries, WorkLimit, components};
use crate::ir::{Editor, EntitySet, Error, Func, Function, Module, Op, Topic, verify};
use crate::passes::counts::{anchor, drop_idle_params, erase, infer_conventions};

/// Runs pipelines on functions. Keep one for many: it reuses its memory.
#[derive(Debug, Default)]
pub struct Optimizer {
    context: Context,
}

impl Optimizer {
    /// An optimizer with these options.
    pub fn new(options: Options) -> Self {
        let mut optimizer = Self::default();
        optimizer.set_options(options);
        optimizer
    }

    /// Changes the options, fuel included, and keeps the memory.
    pub fn set_options(&mut self, options: Options) {
        self.context.options = options;
    }

    /// Its options, with the fuel that is left.
    pub(crate) fn options(&self) -> &Options {
        &self.context.options
    }

    /// Optimizes a function whose declarations and callees are in `module`.
    pub fn run(
        &mut self,
        pipeline: &Pipeline,
        module: &Module,
        function: &mut Function,
    ) -> Result<Report, OptimizeError> {
        self.run_observed(pipeline, module, function, |_, _| {})
    }

    /// Optimizes a function, and shows it to `observe` after each pass.
    pub fn run_observed(
        &mut self,
        pipeline: &Pipeline,
        module: &Module,
        function: &mut Function,
        observe: impl FnMut(&PassReport, &Function),
    ) -> Result<Report, OptimizeError> {
        Arc::make_mut(&mut self.context.summaries).clear();
        self.run_all(pipeline, module, function, observe)
    }

    /// Optimizes a function with summaries that the host keeps, and adds those that are missing.
    /// [`run`](Self::run) summarizes the callees anew, since it may get another module each time.
    pub fn run_with_summaries(
        &mut self,
        pipeline: &Pipeline,
        module: &Module,
        function: &mut Function,
        summaries: &mut Summaries,
    ) -> Result<Report, OptimizeError> {
        std::mem::swap(Arc::make_mut(&mut self.context.summaries), summaries);
        let outcome = self.run_all(pipeline, module, function, |_, _| {});
        std::mem::swap(Arc::make_mut(&mut self.context.summaries), summaries);
        summaries.forget_provisional();
        outcome
    }

    /// Computes an analysis of a valid function, such as [`Escapes`](crate::passes::Escapes).
    pub fn analyze<T: Cached>(&mut self, module: &Module, function: &Function) -> Arc<T> {
        Arc::make_mut(&mut self.context.summaries).clear();
        self.context.cache.invalidate();
        self.context.start(function);
        self.context.handled_later = Chores::NONE;
        // An analysis reads through an editor, which needs a function of its own.
        self.context.analysis(&Editor::new(&mut function.clone(), module))
    }

    fn run_all(
        &mut self,
        pipeline: &Pipeline,
        module: &Module,
        function: &mut Function,
        mut observe: impl FnMut(&PassReport, &Function),
    ) -> Result<Report, OptimizeError> {
        // A run on a module leaves these behind if a host's pass panics.
        (self.context.module_growth, self.context.additions) = (None, None);
        let must_count = must_count(pipeline, module, function);
        let mut report = self
            .run_passes(pipeline, module, function, |_, pass, function| observe(pass, function))?;
        if must_count {
            self.count(pipeline, module, function, &mut report, observe)?;
        }
        Ok(report)
    }

    /// Places the counts of a function that is plain.
    fn count(
        &mut self,
        pipeline: &Pipeline,
        module: &Module,
        function: &mut Function,
        report: &mut Report,
        mut observe: impl FnMut(&PassReport, &Function),
    ) -> Result<(), OptimizeError> {
        let pass = pipeline
            .passes()
            .find(|pass| pass.role().places_counts)
            .unwrap_or(const { &InsertCounts::new() });
        self.context.cache.invalidate();
        self.context.end_phase(function);
        let (pass_report, failure) = self.run_pass(pass, module, function, &mut None)?;
        failure.map_or(Ok(()), Err)?;
        observe(&pass_report, function);
        report.passes.push(pass_report);
        report.cancelled = self.context.options.is_cancelled();
        Ok(())
    }

    /// Runs every pass but `insert_counts`.
    fn run_passes(
        &mut self,
        pipeline: &Pipeline,
        module: &Module,
        function: &mut Function,
        mut observe: impl FnMut(&Module, &PassReport, &Function),
    ) -> Result<Report, OptimizeError> {
        if let Some(misuse) = &pipeline.misuse {
            return Err(OptimizeError { culprit: Culprit::Pipeline, cause: Error::new(misuse) });
        }
        if self.context.options.verify {
            verify(module, function)
                .map_err(|cause| OptimizeError { culprit: Culprit::Input, cause })?;
        }
        self.context.cache.invalidate();
        self.context.assumptions.clear();
        self.context.plan = None;
        let mut report =
            Report { passes: Vec::with_capacity(pipeline.passes().len()), ..Report::default() };
        let mut pruned_at = None;
        let mut backlog = Backlog::new();
        let rounds = &mut self.context.rounds;
        (rounds.finished, rounds.first_size) = (0, function.inst_count());
        rounds.obstacles.clear();
        rounds.has_unrolled_enough = false;
        rounds.inlined_enough.clear();
        let (mut next, mut round_start) = (0, 0);
        // A failure that a later round may mend, with the position of its pass.
        let mut pending_failure = None;
        let mut grown = None;
        let roles: SmallVec<[Role; 32]> = pipeline.passes().map(Pass::role).collect();
        while let Some(pass) = pipeline.get(next) {
            let (position, role) = (next, roles[next]);
            next += 1;
            if self.context.options.is_cancelled() {
                break;
            }
            if role.places_counts || !backlog.needs(role) {
                continue;
            }
            if (report.passes.is_empty() || function.is_counted()) && !make_plain(module, function)
            {
                report.passes.push(self.decline(pass, function));
                break;
            }
            if !report.passes.is_empty() {
                self.context.end_phase(function);
            }
            self.context.outstanding = backlog.outstanding;
            self.context.handled_later =
                roles[next..].iter().fold(Chores::NONE, |all, role| all | role.handles);
            let (pass_report, failure) =
                self.run_pass(pass, grown.as_deref().unwrap_or(module), function, &mut pruned_at)?;
            grown = self.context.grown_module();
            pending_failure.take_if(|&mut (failed, _)| failed == position);
            if let Some(failure) = failure {
                if role.handles == Chores::NONE || !roles[next..].iter().any(|it| it.ends_round) {
                    return Err(failure);
                }
                pending_failure.get_or_insert((position, failure));
            }
            backlog.record(role, pass_report.changed, self.context.left_undone);
            observe(grown.as_deref().unwrap_or(module), &pass_report, function);
            report.passes.push(pass_report);
            if role.ends_round {
                if self.end_round(&mut backlog) {
                    next = round_start;
                } else if pending_failure.is_some() {
                    break;
                } else {
                    round_start = next;
                }
            }
        }
        if let Some((_, failure)) = pending_failure {
            return Err(failure);
        }
        if module.has_watched_layouts() && report.passes.iter().any(|pass| pass.changed) {
            drop_idle_params(&mut Editor::batching(function, grown.as_deref().unwrap_or(module)));
        }
        report.cancelled = self.context.options.is_cancelled();
        report.assumptions.append(&mut self.context.assumptions);
        for inst in function.insts_about(Topic::Invalidation) {
            if let Op::InvalidationPoint(assumption) = function.op(inst) {
                report.assumptions.push(assumption);
            }
        }
        report.assumptions.sort_unstable();
        report.assumptions.dedup();
        Ok(report)
    }

    /// Ends a round, and says whether `another_round` has asked for another.
    fn end_round(&mut self, backlog: &mut Backlog) -> bool {
        let rounds = &mut self.context.rounds;
        rounds.obstacles.clear();
        match std::mem::take(&mut rounds.next) {
            Chores::NONE => {
                rounds.finished = 0;
                backlog.end_rounds();
            }
            chores => {
                rounds.finished += 1;
                backlog.repeat_for(chores);
            }
        }
        rounds.finished > 0
    }

    /// Optimizes every function that a module defines, callees first, and reports in that order. A
    /// function that a pass [adds](Options::with_new_functions) comes just after the one that needed it.
    pub fn run_module(
        &mut self,
        pipeline: &Pipeline,
        module: &mut Module,
    ) -> Result<Vec<(Func, Report)>, OptimizeError> {
        self.run_module_observed(pipeline, module, |_, _, _| {})
    }

    /// Optimizes every function that a module defines, and shows each to `observe` after each pass.
    pub fn run_module_observed(
        &mut self,
        pipeline: &Pipeline,
        module: &mut Module,
        mut observe: impl FnMut(&Module, &PassReport, &Function),
    ) -> Result<Vec<(Func, Report)>, OptimizeError> {
        Arc::make_mut(&mut self.context.summaries).clear();
        self.context.module_growth = Some(Default::default());
        self.context.additions = self.context.options.new_functions.then(Additions::default);
        let mut to_count = EntitySet::new();
        let outcome = self.run_functions(pipeline, module, &mut to_count, &mut observe);
        (self.context.module_growth, self.context.additions) = (None, None);
        let mut reports = outcome?;
        // Counts come last, when every call that stays is known.
        if !to_count.is_empty() && !self.context.options.is_cancelled() {
            infer_conventions(module, Arc::make_mut(&mut self.context.summaries));
        }
        for (func, report) in reports.iter_mut().filter(|report| to_count.contains(report.0)) {
            // A function that may call itself is summarized while it is still in the module.
            Arc::make_mut(&mut self.context.summaries).compute_within(
                module,
                [*func],
                WorkLimit::UNLIMITED,
                || self.context.options.is_cancelled(),
            );
            let mut function = module.take_body(*func).expect("it was put back");
            let outcome = self.count(pipeline, module, &mut function, report, |pass, function| {
                observe(module, pass, function);
            });
            module.put_body(*func, function);
            outcome?;
        }
        Ok(reports)
    }

    /// Runs every pass but `insert_counts` on each function. Adds those that are to be counted to `to_count`.
    fn run_functions(
        &mut self,
        pipeline: &Pipeline,
        module: &mut Module,
        to_count: &mut EntitySet<Func>,
        mut observe: impl FnMut(&Module, &PassReport, &Function),
    ) -> Result<Vec<(Func, Report)>, OptimizeError> {
        let (mut reports, declared) = (Vec::new(), module.funcs().len());
        let mut waiting = components(module, module.funcs(), |func| module.body(func).is_some());
        waiting.reverse();
        while let Some(component) = waiting.pop() {
            let known = module.funcs().len();
            for &func in &component.funcs {
                // A function that may call itself stays in the module, to be summarized or inlined.
                let body = match component.is_recursive {
                    true => module.body(func).cloned(),
                    false => module.take_body(func),
                };
                let Some(mut function) = body else { continue };
                let is_for_counted = func.index() >= declared && !to_count.is_empty();
                if is_for_counted || must_count(pipeline, module, &function) {
                    to_count.insert(func);
                }
                let outcome = self.run_passes(pipeline, module, &mut function, &mut observe);
                if let Some(grown) = self.context.take_grown_module() {
                    *module = grown;
                }
                module.put_body(func, function);
                reports.push((func, outcome?));
            }
            // The optimized bodies may have better summaries.
            component.funcs.iter().for_each(|&func| self.context.forget_summary(func));
            if module.funcs().len() > known {
                let added = (known..module.funcs().len()).map(Func::from_index);
                waiting.extend(
                    components(module, added, |func| func.index() >= known).into_iter().rev(),
                );
            }
        }
        additions::drop_unused(module, declared);
        reports.retain(|report| module.body(report.0).is_some());
        Ok(reports)
    }

    /// The report of the first pass, for a function whose lifetimes cannot be anchored.
    fn decline(&self, pass: &dyn Pass, function: &Function) -> PassReport {
        let message =
            "keeping the time of each destructor would take too much code, so no pass is run";
        let remark = || Remark::new(Outcome::Missed, "too_costly", None, message);
        PassReport {
            name: pass.name(),
            description: pass.description(),
            changed: false,
            insts_before: function.inst_count(),
            insts_after: function.inst_count(),
            decisions: 0,
            work: 0,
            time: None,
            remarks: self.context.wants_remarks().then(remark).into_iter().collect(),
            plan: None,
        }
    }

    /// The report of one pass, and its [failure](Context::fail). An error means that it has made invalid IR.
    fn run_pass(
        &mut self,
        pass: &dyn Pass,
        module: &Module,
        function: &mut Function,
        pruned_at: &mut Option<u64>,
    ) -> Result<(PassReport, Option<OptimizeError>), OptimizeError> {
        let blame = |cause| OptimizeError { culprit: Culprit::Pass(pass.name()), cause };
        let context = &mut self.context;
        let start = context.options.timings.then(Instant::now);
        let (insts_before, version) = (function.inst_count(), function.version());
        context.start(function);
        if context.wants_remarks() {
            function.keep_lineage();
        }

        function.swap_replacements(&mut context.replacements);
        let mut editor = Editor::new(function, module);
        prune(&mut editor, context, pruned_at);
        pass.run(&mut editor, context);
        prune(&mut editor, context, pruned_at);
        if editor.has_frame_locals()
            && editor.version() != version
            && !pass.role().keeps_frame_locals
        {
            editor.clear_frame_locals();
        }
        let edited = editor.finish();
        function.swap_replacements(&mut context.replacements);
        if context.work > context.budget {
            context.remark(|| {
                Remark::new(
                    Outcome::Missed,
                    "over_budget",
                    None,
                    "out of budget: the rest is left as it was",
                )
            });
        }

        let report = PassReport {
            name: pass.name(),
            description: pass.description(),
            changed: function.version() != version,
            insts_before,
            insts_after: function.inst_count(),
            decisions: context.decisions,
            work: context.work,
            time: start.map(|start| start.elapsed()),
            remarks: std::mem::take(&mut context.remarks),
            plan: context.plan.take(),
        };
        let failure = context.failure.take();
        edited.map_err(blame)?;
        if context.options.verify && report.changed {
            verify(context.grown_module().as_deref().unwrap_or(module), function).map_err(blame)?;
        }
        Ok((report, failure.map(|failure| blame(failure.in_function(function.name())))))
    }
}

/// Whether a function must end up counted. One that arrives counted must, whatever the pipeline.
fn must_count(pipeline: &Pipeline, module: &Module, function: &Function) -> bool {
    module.counts_references()
        && (function.is_counted() || pipeline.passes().any(|pass| pass.role().places_counts))
}

/// Readies a function for passes that know nothing of counts, and says whether they may run.
fn make_plain(module: &Module, function: &mut Function) -> bool {
    if !function.is_counted() && !module.has_watched_layouts() {
        return true;
    }
    let mut editor = Editor::batching(function, module);
    erase(&mut editor);
    anchor(&mut editor)
}

/// Removes unreachable blocks, unless the graph is as it was when that was last done.
fn prune(editor: &mut Editor<'_>, context: &mut Context, pruned_at: &mut Option<u64>) {
    if editor.block_bound() > 1 && *pruned_at != Some(editor.cfg_version()) {
        context.prune(editor);
        *pruned_at = Some(editor.cfg_version());
    }
}

/// The input or the pipeline was invalid, a pass made invalid IR, or a pass failed, as on an `assert_virtual`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OptimizeError {
    culprit: Culprit,
    cause: Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Culprit {
    Pipeline,
    Input,
    Pass(&'static str),
}

impl OptimizeError {
    /// The pass at fault; `None` if the input or the pipeline was invalid.
    pub fn pass(&self) -> Option<&'static str> {
        if let Culprit::Pass(name) = self.culprit { Some(name) } else { None }
    }

    /// What is wrong, and where.
    pub fn cause(&self) -> &Error {
        &self.cause
    }
}

impl fmt::Display for OptimizeError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.culprit {
            Culprit::Pipeline => formatter.write_str(self.cause.message()),
            Culprit::Pass(pass) => write!(formatter, "pass `{pass}` failed {}", self.cause),
            Culprit::Input => write!(formatter, "invalid IR {}", self.cause),
        }
    }
}

impl std::error::Error for OptimizeError {}
