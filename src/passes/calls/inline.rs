//! Replaces calls with their callees' code, where that lets an allocation go or a pure call fold.
//!
//! ```text
//! p = new Point                   p = new Point
//! store p.x, a                    store p.x, a
//! r = call @twice_x(p)      =>    x = load p.x
//! return r                        r = add x, x
//!                                 return r
//! ```
//!
//! Calls within a module are transparent, so the copy behaves as the call did once its slots are
//! renumbered, its frames are chained onto the call's, and its exceptions go to the call's handler.
//!
//! The pass works in rounds. Each makes direct the calls whose code is known or
//! [likely](super::speculate), asks the policy about every direct call, hottest first, and splices
//! in those that the budgets allow. When only closures made here are left unknown, it asks the
//! object engine for their code. A round is linear in the function and its growth, and there are at
//! most two for each level of depth. A function with no calls costs nothing. The rounds do not use
//! the dataflow solver, since each edits the code that the next one reads.
//!
//! Growth is limited for each function and for a whole module, and counts frame states as well as code.

mod allocations;
mod callee;
mod caller;
mod folding;
mod outline;
mod policy;
mod slice;
mod splice;
mod state_size;

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use allocations::Allocations;
use callee::Callee;
pub use callee::InlineError;
use caller::CallerStates;
use outline::Outlines;
pub use policy::{CallSite, InlinePolicy};
use splice::Splicer;
use state_size::StateSizer;

use super::direct_calls::{is_module_call, make_calls_direct, make_calls_direct_through_fields};
use super::speculate::{follow_profiles, guess_from_merges};
use super::versions::copy_loops_for_closures;
use crate::analysis::Summaries;
use crate::ir::{Editor, Func, Inst, MAX_FRAME_DEPTH, Op, Topic};
use crate::passes::counts::anchor;
use crate::passes::manager::{Configurable, Setting};
use crate::passes::{Chores, Context, Outcome, Pass, Remark, Role};
use crate::tables::wipe;

/// A function smaller than this may grow as much as one this size.
const SMALLEST_BUDGETED: usize = 500;
/// A module may grow this many times as fast as one function, so that small functions can inline
/// callees larger than themselves.
const MODULE_FACTOR: usize = 4;
/// This many instructions are added to a module's size for its growth limit, so that a small module
/// can inline too.
const MODULE_HEAD_START: usize = 500;
/// A callee up to this many times the size limit is examined, as its results may need little of it.
const EXAMINED_FACTOR: usize = 8;
/// How often the pass may guess the code of closures that merge with others.
const MAX_GUESSES: usize = 3;
/// A search for callees through fields runs the object engine. If a search takes more than this
/// many steps, plus `SEARCH_STEPS_PER_INST` for each instruction, no other follows: the function is
/// hard for the engine and each further search would be too.
const FREE_SEARCH_STEPS: usize = 8192;
const SEARCH_STEPS_PER_INST: usize = 24;

/// The pass `inline`: replaces calls with their callees' code.
#[derive(Clone)]
pub struct Inline {
    /// The host's policy, if it has given one.
    policy: Option<Arc<dyn InlinePolicy>>,
    max_callee_size: usize,
    max_growth_percent: usize,
    max_depth: usize,
    max_recursion: usize,
}

impl Inline {
    /// The pass with the default budgets and policy. That inlines a call if
    /// [an allocation may then go](CallSite::frees_allocation), if the call
    /// [is pure](CallSite::is_pure) and [its copy would fold](CallSite::folds), or if that
    /// [halves a recursion](CallSite::halves_recursion).
    pub fn new() -> Self {
        Self {
            policy: None,
            max_callee_size: 200,
            max_growth_percent: 200,
            max_depth: 16,
            max_recursion: 1,
        }
    }

    /// Replaces the policy. The budgets still apply.
    pub fn with_policy(self, policy: impl InlinePolicy + 'static) -> Self {
        Self { policy: Some(Arc::new(policy)), ..self }
    }

    /// Sets the most instructions that one call may become. The default is 200.
    pub fn with_max_callee_size(self, max_callee_size: usize) -> Self {
        Self { max_callee_size, ..self }
    }

    /// Sets how many instructions may be added for each 100 of the caller, which counts as at least
    /// 500. The default is 200. Four entries of frame states count as an instruction. A module that is
    /// optimized as a whole grows by at most four times this percentage.
    pub fn with_max_growth_percent(self, max_growth_percent: usize) -> Self {
        Self { max_growth_percent, ..self }
    }

    /// Sets how many times the calls that inlining has exposed are looked at. The default is 16.
    pub fn with_max_depth(self, max_depth: usize) -> Self {
        Self { max_depth, ..self }
    }

    /// Sets how many times a function may be inlined within itself through direct calls. The
    /// default is 1. Another function's recursion through closures is bounded by the depth alone.
    pub fn with_max_recursion(self, max_recursion: usize) -> Self {
        Self { max_recursion, ..self }
    }
}

impl Default for Inline {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Inline {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Inline").finish_non_exhaustive()
    }
}

impl Configurable for Inline {
    fn settings_mut(&mut self) -> Vec<(&'static str, Setting<'_>)> {
        vec![
            ("max_callee_size", Setting::Count(&mut self.max_callee_size)),
            ("max_growth_percent", Setting::Count(&mut self.max_growth_percent)),
            ("max_depth", Setting::Count(&mut self.max_depth)),
            ("max_recursion", Setting::Count(&mut self.max_recursion)),
        ]
    }
}

impl Pass for Inline {
    fn name(&self) -> &'static str {
        "inline"
    }

    fn description(&self) -> &'static str {
        "inlines the calls that keep an allocation, and pure ones that fold"
    }

    fn settings(&self) -> String {
        self.changed_settings() + if self.policy.is_some() { ":policy=own" } else { "" }
    }

    fn role(&self) -> Role {
        Role::new().handling(Chores::CALLS)
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        let editor = &mut *editor.batch();
        if !context.is_later_round()
            && let Some(module) = &mut context.module_growth
        {
            module.size += editor.inst_count();
        }
        if editor.has_any(Topic::ModuleCall) || editor.has_any(Topic::Profile) {
            context.with_scratch(|scratch, context| self.run_rounds(editor, context, scratch));
        }
    }
}

impl Inline {
    /// The weight that may be added to a function whose frame states have this weight.
    fn room(&self, editor: &Editor<'_>, context: &mut Context, states: usize) -> usize {
        let share = |size: usize| size.saturating_mul(self.max_growth_percent) / 100;
        let own = share((editor.inst_count() + states).max(SMALLEST_BUDGETED));
        let Some(module) = &mut context.module_growth else { return own };
        module.size += states;
        own.min(
            share(MODULE_FACTOR * (module.size + MODULE_HEAD_START)).saturating_sub(module.added),
        )
    }

    fn run_rounds(&self, editor: &mut Editor<'_>, context: &mut Context, scratch: &mut Scratch) {
        let room = self.room(editor, context, scratch.sizer.measure(editor).weight(0));
        wipe(&mut scratch.lineage);
        scratch.kept.clear();
        let mut run = Run {
            settings: self,
            room,
            callees: FxHashMap::default(),
            states: CallerStates::default(),
            scratch,
            depth: 0,
            barred: context.inlined_enough().iter().copied().collect(),
            exhausted: FxHashSet::default(),
        };
        let mut field_searches = 0..self.max_depth.saturating_add(1);
        let mut guesses = 0..if self.policy.is_none() { MAX_GUESSES } else { 0 };
        while context.work(editor.inst_count()) {
            make_calls_direct(editor, context);
            follow_profiles(editor, context);
            let progress = run.round(editor, context);
            let work_before_search = context.work_left();
            match progress {
                Progress::Inlined => {}
                Progress::NeedsFields
                    if field_searches.next().is_some()
                        && make_calls_direct_through_fields(editor, context) =>
                {
                    let most = FREE_SEARCH_STEPS + SEARCH_STEPS_PER_INST * editor.inst_count();
                    if work_before_search.saturating_sub(context.work_left()) > most {
                        field_searches = 0..0;
                    }
                    continue;
                }
                Progress::NeedsFields if guesses.next().is_some() && run.guess(editor, context) => {
                    continue;
                }
                Progress::NeedsFields | Progress::Finished => break,
            }
            editor.apply_replacements();
            context.prune(editor);
        }
        if let Some(module) = &mut context.module_growth {
            module.added += room - run.room;
        }
        context.inlined_enough().extend(&run.exhausted);
        for (call, code, why) in run.scratch.kept.drain(..) {
            context.remark(|| {
                Remark::new(Outcome::Missed, code, call, format!("the call stays: {why}"))
            });
        }
    }
}

/// Inlines one call, whatever its size: a direct one, or one of a closure that the function makes.
///
/// The function must be valid, and stays so. On an error it is unchanged. Each use summarizes the
/// callee and sweeps the function, so for many calls give [`Inline`] a policy instead.
pub fn inline_call(editor: &mut Editor<'_>, call: Inst) -> Result<(), InlineError> {
    let editor = &mut *editor.batch();
    let is_placed = call.index() < editor.inst_bound() && editor.block_of(call).is_some();
    if !is_placed || !is_module_call(editor.op(call)) {
        return Err(InlineError::NotACall);
    }
    if editor.is_counted() {
        return Err(InlineError::Counted);
    }
    let func = editor.known_callee(call, editor.module()).ok_or(InlineError::UnknownCallee)?;
    let mut summaries = Summaries::new();
    summaries.compute(editor.module(), [func]);
    let callee =
        Callee::examine(&mut Outlines::default(), editor.module(), func, &summaries, usize::MAX)?;
    callee.check_site(editor, &mut CallerStates::default(), call)?;
    if !anchor(editor) {
        return Err(InlineError::Destructors);
    }
    let mut splicer = Splicer::default();
    splicer.splice(
        editor,
        call,
        &callee,
        &summaries,
        editor.block_of(call).and_then(|block| editor.frequency(block)),
    );
    splicer.finish(editor);
    Ok(())
}

/// Inlines the only call of a wrapper. The wrapper will be called in place of its callee, so exits
/// need no frame for it. Returns the weight that is added.
pub(super) fn absorb_callee(
    editor: &mut Editor<'_>,
    call: Inst,
    summaries: &Summaries,
) -> Result<usize, InlineError> {
    let Op::Call(func, _) = editor.op(call) else { return Err(InlineError::UnknownCallee) };
    let callee = Callee::examine(&mut Outlines::default(), editor.module(), func, summaries, 0)?;
    if callee.outline.state_size.frame_depth >= MAX_FRAME_DEPTH {
        return Err(InlineError::PastLimit);
    }
    let (weight, mut splicer) = (callee.weight(editor, call), Splicer::default());
    splicer.splice(editor, call, &callee, summaries, Some(1.0));
    splicer.finish(editor);
    Ok(weight)
}

enum Progress {
    Inlined,
    /// Nothing was inlined, but a closure that is made here is called through a field or a merge.
    NeedsFields,
    Finished,
}

/// Where a call that inlining has copied came from.
#[derive(Clone, Copy)]
struct Lineage {
    /// The call that was inlined, and its callee.
    parent: (Inst, Func),
    /// Whether this call was direct in that callee already.
    was_direct: bool,
    depth: usize,
}

/// A call, with its place in reverse postorder.
#[derive(Clone, Copy)]
struct Site {
    position: usize,
    call: Inst,
    frequency: f32,
}

#[derive(Default)]
struct Scratch {
    sites: Vec<Site>,
    allocations: Allocations,
    outlines: Outlines,
    sizer: StateSizer,
    splicer: Splicer,
    lineage: FxHashMap<Inst, Lineage>,
    /// The calls that the last round left, each with a remark's code and reason.
    kept: Vec<(Inst, &'static str, &'static str)>,
}

struct Run<'a, 'm> {
    settings: &'a Inline,
    /// The [weight](Callee::weight) that may still be added.
    room: usize,
    states: CallerStates,
    callees: FxHashMap<Func, Result<Rc<Callee<'m>>, InlineError>>,
    scratch: &'a mut Scratch,
    /// The number of rounds that have inlined something.
    depth: usize,
    /// The callees that were `exhausted` in an earlier round of the pipeline, and are not inlined
    /// again.
    barred: FxHashSet<Func>,
    /// The function itself, once it has been inlined, and the callees that have met the limit on recursion or depth.
    exhausted: FxHashSet<Func>,
}

impl<'m> Run<'_, 'm> {
    fn round(&mut self, editor: &mut Editor<'m>, context: &mut Context) -> Progress {
        self.scratch.kept.clear();
        if !editor.has_any(Topic::ModuleCall) {
            return Progress::Finished;
        }
        let summaries = context.summaries(editor);
        self.survey(editor, context, &summaries);
        let mut chosen = Vec::new();
        for index in 0..self.scratch.sites.len() {
            let site = self.scratch.sites[index];
            if !context.work(1) {
                break;
            }
            match self.choose(editor, site, &summaries) {
                Ok(callee) if context.decide() => {
                    self.room -= callee.weight(editor, site.call);
                    chosen.push((site, callee));
                }
                Ok(_) => {}
                Err((code, why)) => self.scratch.kept.push((site.call, code, why)),
            }
        }
        if chosen.is_empty() {
            let Scratch { sites, allocations, .. } = &*self.scratch;
            let is_made_here = |site: &Site| allocations.may_know_code(editor, site.call);
            let may_go_on = self.depth < self.settings.max_depth && sites.iter().any(is_made_here);
            return if may_go_on { Progress::NeedsFields } else { Progress::Finished };
        }
        // Last first, so that splitting a block at each of its calls moves an instruction only once.
        chosen.sort_unstable_by_key(|choice| std::cmp::Reverse(choice.0.position));
        for (site, callee) in chosen {
            if !context.work(callee.weight(editor, site.call)) {
                break;
            }
            // A callee spliced in this round may have brought pending stores or aliased slots.
            if callee.check_site(editor, &mut self.states, site.call).is_ok() {
                context.remark(|| callee.remark(site.call));
                self.splice(editor, site, &callee, &summaries);
            }
        }
        self.scratch.splicer.finish(editor);
        self.scratch.kept.clear();
        self.depth += 1;
        Progress::Inlined
    }

    /// Gives a closure that is made here, and merges with others, a call or a loop of its own, so
    /// that its code is known there. Says whether it did.
    fn guess(&mut self, editor: &mut Editor<'_>, context: &mut Context) -> bool {
        let Scratch { sites, allocations, .. } = &mut *self.scratch;
        sites.sort_unstable_by_key(|site| site.position);
        let may_go = |site: &&Site| {
            allocations.may_know_code(editor, site.call)
                && allocations.may_go(editor.args(site.call)[0], site.frequency)
        };
        let calls: Vec<Inst> = sites.iter().filter(may_go).map(|site| site.call).collect();
        let (module, largest) = (editor.module(), self.settings.max_callee_size.min(self.room));
        let is_small = |func| module.body(func).is_some_and(|body| body.inst_count() <= largest);
        let size = editor.inst_count();
        let has_guessed = copy_loops_for_closures(editor, context, &calls, largest, is_small)
            || guess_from_merges(editor, context, &calls, is_small);
        self.room = self.room.saturating_sub(editor.inst_count().saturating_sub(size));
        has_guessed
    }

    /// Lists the calls, hottest first, and finds the allocations that they may keep.
    fn survey(&mut self, editor: &Editor<'_>, context: &mut Context, summaries: &Summaries) {
        let (order, frequencies) = (context.order(editor), context.frequencies(editor));
        let Scratch { sites, allocations, .. } = self.scratch;
        allocations.find(editor, &order, &frequencies, summaries);
        sites.clear();
        for &block in order.reverse_postorder() {
            for call in editor.insts(block).filter(|&inst| is_module_call(editor.op(inst))) {
                sites.push(Site {
                    position: sites.len(),
                    call,
                    frequency: frequencies.block(block),
                });
            }
        }
        sites.sort_unstable_by(|left, right| {
            right.frequency.total_cmp(&left.frequency).then(left.position.cmp(&right.position))
        });
    }

    fn splice(
        &mut self,
        editor: &mut Editor<'_>,
        site: Site,
        callee: &Callee<'_>,
        summaries: &Summaries,
    ) {
        let (first_copy, depth) = (editor.inst_bound(), self.depth_of(site.call) + 1);
        self.scratch.splicer.splice(editor, site.call, callee, summaries, Some(site.frequency));
        let copies = (first_copy..editor.inst_bound()).map(Inst::from_index);
        for copy in copies.filter(|&inst| is_module_call(editor.op(inst))) {
            let (parent, was_direct) =
                ((site.call, callee.func), matches!(editor.op(copy), Op::Call(..)));
            self.scratch.lineage.insert(copy, Lineage { parent, was_direct, depth });
        }
    }

    /// The callee to inline, or the code and the reason of a remark.
    fn choose(
        &mut self,
        editor: &Editor<'m>,
        Site { call, frequency, .. }: Site,
        summaries: &Summaries,
    ) -> Result<Rc<Callee<'m>>, (&'static str, &'static str)> {
        let Op::Call(func, _) = editor.op(call) else {
            return Err(InlineError::UnknownCallee.describe());
        };
        let too_large = ("too_large", "its callee is too large");
        let (outlines, largest) = (&mut self.scratch.outlines, self.settings.max_callee_size);
        if let Some(body) = editor.module().body(func).filter(|body| body.inst_count() > largest) {
            // Only a slice of it could be small enough.
            if body.inst_count() > largest.saturating_mul(EXAMINED_FACTOR)
                || summaries.of(func).has_effects()
                || outlines.of(func, body, Some(largest)).slice.is_none()
            {
                return Err(too_large);
            }
        }
        let examine =
            || Callee::examine(outlines, editor.module(), func, summaries, largest).map(Rc::new);
        let callee = self.callees.entry(func).or_insert_with(examine).clone();
        let callee = callee.map_err(InlineError::describe)?;
        let (settings, depth) = (self.settings, self.depth_of(call));
        let allocations = &self.scratch.allocations;
        let site =
            CallSite { editor, call, callee: &callee, summaries, allocations, frequency, depth };
        let is_wanted = match &settings.policy {
            Some(policy) => policy.should_inline(&site),
            None => {
                site.frees_allocation()
                    || (site.is_pure() && site.folds())
                    || site.halves_recursion()
            }
        };
        if !is_wanted {
            Err(("not_worthwhile", "the policy expects no gain from inlining it"))
        } else if callee.size() > settings.max_callee_size {
            Err(too_large)
        } else if self.barred.contains(&func) {
            Err(("no_room", "an earlier round has inlined its callee up to a limit"))
        } else if self.recursion(editor, call, func) > settings.max_recursion {
            self.exhausted.insert(func);
            Err(("recursive", "its callee has reached the limit on recursive inlining"))
        } else if self.depth >= settings.max_depth {
            self.exhausted.insert(func);
            Err(("too_deep", "inlining has reached the limit on depth"))
        } else if callee.weight(editor, call) > self.room {
            Err(("no_room", "the caller or its module has reached the limit on growth"))
        } else {
            callee.check_site(editor, &mut self.states, call).map_err(InlineError::describe)?;
            self.exhausted
                .extend((editor.module().func(func).name() == editor.name()).then_some(func));
            Ok(callee)
        }
    }

    fn depth_of(&self, call: Inst) -> usize {
        self.scratch.lineage.get(&call).map_or(0, |lineage| lineage.depth)
    }

    /// How often a call's callee occurs in the chain of inlined calls that has led to it. An indirect call ends
    /// the chain, since a chain of iterators may run one function for many objects, unless it calls the
    /// function that is being optimized.
    fn recursion(&self, editor: &Editor<'_>, mut call: Inst, callee: Func) -> usize {
        let is_own = editor.module().func(callee).name() == editor.name();
        let mut count = usize::from(is_own);
        while let Some(lineage) = self.scratch.lineage.get(&call) {
            if !lineage.was_direct && !is_own {
                break;
            }
            count += usize::from(lineage.parent.1 == callee);
            call = lineage.parent.0;
        }
        count
    }
}
