//! Passes the fields of a fresh argument, and returns those of a fresh result, so that `scalar_replace`
//! can remove objects that cross a call which is not inlined.
//!
//! ```text
//! c = new Counter                 c = new Counter
//! call @visit(c, n)        =>     before = load c.calls
//!                                 after = call @visit_split(before, n)
//!                                 store c.calls, after
//! ```
//!
//! The callee stays as it is. The call goes to a *variant* of it, which is added to the module.
//!
//! | Part | Job |
//! |---|---|
//! | [`key`] | what tells one variant from another, and the signature that follows from it |
//! | [`sources`] | where a function's results come from |
//! | [`sites`] | which calls of a function to split, and how |
//! | [`caller`] | rewrites one call |
//! | [`variant`] | makes one variant, whose own calls may need more |
//! | [`workshop`] | makes all the variants that a call needs, or none |
//!
//! A call is split only if nothing but the caller's own values can reach the argument, so the callee
//! sees it through its parameter alone. A variant is kept only if it allocates neither an argument nor
//! a result. Where the variant's exits rebuild an argument, the pass also removes the caller's own object.
//! So it allocates no more than before, whether or not `scalar_replace` follows.

mod caller;
mod key;
mod sites;
mod sources;
mod variant;
mod why;
mod workshop;

use sites::{Scope, Survey};
use why::Why;
use workshop::{VariantCache, Workshop};

use crate::analysis::Summaries;
use crate::ir::{ArgUse, Editor, Func, Inst, Op, Topic};
use crate::passes::manager::{Configurable, Setting};
use crate::passes::objects::{Goal, Policy, remove_all};
use crate::passes::{Chores, Context, Pass, Role};

/// How often a function is surveyed again because a variant could not be made.
const MAX_ATTEMPTS: usize = 4;
/// How many levels of objects inside a split one are split too.
const MAX_NESTING: usize = 3;

/// The pass `split_calls`: passes and returns the fields of fresh objects, in place of the objects.
///
/// It adds functions to the module, so it acts only in [`run_module`](crate::passes::Optimizer::run_module),
/// and only with [`Options::with_new_functions`](crate::passes::Options::with_new_functions).
#[derive(Clone, Debug)]
pub struct SplitCalls {
    max_fields: usize,
    max_callee_size: usize,
    max_growth_percent: usize,
    conditional_objects: bool,
}

impl Default for SplitCalls {
    fn default() -> Self {
        Self {
            max_fields: 12,
            max_callee_size: 2000,
            max_growth_percent: 200,
            conditional_objects: true,
        }
    }
}

impl SplitCalls {
    /// The pass with its default limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the most values that stand for one object. The default is 12. A callee with no loop or
    /// recursion may get twice as many.
    pub fn with_max_fields(self, max_fields: usize) -> Self {
        Self { max_fields, ..self }
    }

    /// Sets the most instructions of a function that gets a variant. The default is 2,000.
    pub fn with_max_callee_size(self, max_callee_size: usize) -> Self {
        Self { max_callee_size, ..self }
    }

    /// Sets the size that all variants may have together, as a percentage of the module's
    /// instructions plus 500. The default is 200.
    pub fn with_max_growth_percent(self, max_growth_percent: usize) -> Self {
        Self { max_growth_percent, ..self }
    }

    /// As [`ScalarReplace::with_conditional_objects`](crate::passes::ScalarReplace::with_conditional_objects),
    /// for the objects of a variant.
    pub fn with_conditional_objects(self, conditional_objects: bool) -> Self {
        Self { conditional_objects, ..self }
    }

    fn policy(&self) -> Policy {
        let mut policy = Policy::new(Goal::Replace);
        policy.conditional = self.conditional_objects;
        policy
    }

    /// Surveys a function, obtains the variants and rewrites the calls. Says whether it has split
    /// any.
    fn split(
        &self,
        editor: &mut Editor<'_>,
        context: &mut Context,
        cache: &mut VariantCache,
        scope: Scope<'_>,
        nesting: usize,
    ) -> bool {
        let mut workshop = Workshop::new(self, editor.module(), cache);
        let mut attempts = 0..MAX_ATTEMPTS;
        let mut survey = loop {
            let Some(mut survey) = Survey::new(self, editor, context, workshop.knowledge(), scope)
            else {
                return false;
            };
            if !context.may_add_functions() {
                survey.refuse_all(Why::NoNewFunctions);
            }
            let sites = survey.sites.iter();
            let failures =
                sites.filter(|site| workshop.obtain(&site.key, context).is_none()).count();
            if failures == 0 {
                break survey;
            }
            if attempts.next().is_none() {
                survey.refuse_all(Why::NoRoom);
                break survey;
            }
        };
        survey.sites.retain(|_| context.decide());
        let variants =
            survey.sites.iter().map(|site| workshop.find(&site.key).expect("it was obtained"));
        let variants: Vec<Func> = variants.collect();
        let grown = workshop.finish(context);
        editor.with_module(grown.as_deref().unwrap_or(editor.module()), |editor| {
            let bystanders = survey.bystanders(editor);
            let may_fail = survey.sites.iter().any(|site| !site.rebuilt.is_empty());
            let outcome = context.tentatively(editor, may_fail, |editor, context, _| {
                survey.explain(editor.module(), context);
                let doomed =
                    caller::rewrite_all(editor, context, &survey.sites, &variants, &mut [])?;
                let remove = |context: &mut _| {
                    remove_all(editor, context, self.policy(), &doomed, &bystanders)
                };
                (doomed.is_empty() || context.quietly(remove).is_empty()).then_some(())
            });
            if outcome.is_none() {
                return self.split(editor, context, cache, Scope::NotRebuilt, nesting);
            }
            if nesting < MAX_NESTING
                && survey.sites.iter().any(|site| site.key.passes_objects(editor.module()))
            {
                self.split_contents(editor, context, cache, bystanders, nesting + 1);
            }
            !survey.sites.is_empty()
        })
    }

    /// Removes the objects that have been split, and splits the calls again for what their fields held. If
    /// that finds nothing, the objects are left to `scalar_replace`.
    ///
    /// This cannot wait until after `scalar_replace`, which would sink those contents to the calls and
    /// make them conditional.
    fn split_contents(
        &self,
        editor: &mut Editor<'_>,
        context: &mut Context,
        cache: &mut VariantCache,
        mut bystanders: Vec<Inst>,
        nesting: usize,
    ) {
        bystanders.retain(|&site| editor.block_of(site).is_some());
        context.tentatively(editor, true, |editor, context, _| {
            editor.apply_replacements();
            context.quietly(|context| remove_all(editor, context, self.policy(), &[], &bystanders));
            editor.apply_replacements();
            self.split(editor, context, cache, Scope::Everything, nesting).then_some(())
        });
    }
}

impl Configurable for SplitCalls {
    fn settings_mut(&mut self) -> Vec<(&'static str, Setting<'_>)> {
        vec![
            ("max_fields", Setting::Count(&mut self.max_fields)),
            ("max_callee_size", Setting::Count(&mut self.max_callee_size)),
            ("max_growth_percent", Setting::Count(&mut self.max_growth_percent)),
            ("conditional_objects", Setting::Flag(&mut self.conditional_objects)),
        ]
    }
}

impl Pass for SplitCalls {
    fn name(&self) -> &'static str {
        "split_calls"
    }

    fn description(&self) -> &'static str {
        "passes and returns the fields of fresh objects, through variants of the callees"
    }

    fn settings(&self) -> String {
        self.changed_settings()
    }

    fn role(&self) -> Role {
        Role::new().handling(Chores::CALLS)
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        let is_wanted = context.may_add_functions() || context.wants_remarks();
        if !is_wanted || !editor.has_any(Topic::ModuleCall) {
            return;
        }
        let summaries = context.summaries(editor);
        if editor.insts_about(Topic::ModuleCall).any(|call| may_gain(editor, &summaries, call)) {
            drop(summaries);
            context.with_module_memory(|cache, context| {
                self.split(editor, context, cache, Scope::Everything, 0);
            });
        }
    }
}

/// A quick test that spares most functions the survey.
fn may_gain(editor: &Editor<'_>, summaries: &Summaries, call: Inst) -> bool {
    let (Op::Call(callee, _), module) = (editor.op(call), editor.module()) else { return false };
    let summary = summaries.of(callee);
    let may_be_fresh = |(position, &arg)| {
        let arg = editor.underlying(arg, module);
        module.may_be_object(editor.type_of(arg))
            && summary.param(position).own() != ArgUse::CAPTURED
            && match editor.defining_inst(arg) {
                Some(inst) => matches!(editor.op(inst), Op::New(_) | Op::Select),
                None => editor.defining_block(arg) != Some(editor.entry()),
            }
    };
    module.body(callee).is_some()
        && (summary.returns_created() || editor.args(call).iter().enumerate().any(may_be_fresh))
}
