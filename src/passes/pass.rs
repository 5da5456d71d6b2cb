//! A pass, and a list of them.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::{Context, PassReport, builtin_passes};
use crate::ir::Editor;

/// A transformation of one function. A host may write its own.
///
/// It is given a valid function in which every block is reachable, and must leave a valid one that
/// behaves the same, even if it stops early. It may leave blocks unreachable; they are then removed.
/// The editor tells which cached analyses are stale, so a pass declares nothing.
pub trait Pass: Send + Sync {
    /// Its name in pipelines, remarks and statistics.
    fn name(&self) -> &'static str;

    /// What it does, in a line.
    fn description(&self) -> &'static str {
        ""
    }

    /// Transforms the function.
    fn run(&self, editor: &mut Editor<'_>, context: &mut Context);
}

/// Passes in the order that they run. It parses from a list such as `"putstack_sink,dce"`.
#[derive(Clone)]
pub struct Pipeline {
    pub(super) steps: Vec<Step>,
}

#[derive(Clone)]
pub(super) struct Step {
    pub(super) pass: Arc<dyn Pass>,
    /// If there are any, it runs only if one of these has changed the function since it last ran.
    only_after: &'static [&'static str],
}

impl Step {
    pub(super) fn is_due(&self, so_far: &[PassReport]) -> bool {
        let mut since = so_far.iter().rev().take_while(|report| report.name() != self.pass.name());
        self.only_after.is_empty()
            || since.any(|report| report.changed() && self.only_after.contains(&report.name()))
    }
}

impl Pipeline {
    /// A pipeline with no passes.
    pub fn empty() -> Self {
        Self { steps: Vec::new() }
    }

    /// Appends a pass.
    pub fn then(self, pass: impl Pass + 'static) -> Self {
        self.then_again(pass, &[])
    }

    /// Appends a pass that has nothing to do unless one of these has changed the function.
    pub(super) fn then_again(
        mut self,
        pass: impl Pass + 'static,
        only_after: &'static [&'static str],
    ) -> Self {
        self.steps.push(Step { pass: Arc::new(pass), only_after });
        self
    }

    /// Appends all the passes of another pipeline.
    pub fn then_all(mut self, other: &Pipeline) -> Self {
        self.steps.extend_from_slice(&other.steps);
        self
    }

    /// Leaves out every pass with this name.
    pub fn without(mut self, name: &str) -> Self {
        self.steps.retain(|step| step.pass.name() != name);
        self
    }

    /// Its passes, in order.
    pub fn passes(&self) -> impl ExactSizeIterator<Item = &dyn Pass> {
        self.steps.iter().map(|step| &*step.pass)
    }
}

impl FromStr for Pipeline {
    type Err = UnknownPass;

    /// Names of [built-in passes](builtin_passes) between commas. `default` and `quick` stand for
    /// [those](Self::default) [pipelines](Self::quick), and `none` for no pass.
    fn from_str(list: &str) -> Result<Self, UnknownPass> {
        let builtin = builtin_passes();
        let mut pipeline = Self::empty();
        for name in list.split(',').map(str::trim).filter(|name| !matches!(*name, "" | "none")) {
            match (name, builtin.steps.iter().find(|step| step.pass.name() == name)) {
                (_, Some(step)) => pipeline.steps.push(step.clone()),
                ("default", _) => pipeline = pipeline.then_all(&Self::default()),
                ("quick", _) => pipeline = pipeline.then_all(&Self::quick()),
                _ => return Err(UnknownPass(name.to_owned())),
            }
        }
        Ok(pipeline)
    }
}

impl fmt::Display for Pipeline {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Its list of names would not say which of its passes it may skip.
        let outline = |step: &Step| (step.pass.name(), step.only_after);
        if self.steps.iter().map(outline).eq(Self::default().steps.iter().map(outline)) {
            return formatter.write_str("default");
        }
        let names: Vec<_> = self.passes().map(Pass::name).collect();
        formatter.write_str(&if names.is_empty() { "none".to_owned() } else { names.join(",") })
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Pipeline({self})")
    }
}

/// A name in a pipeline that no built-in pass has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownPass(String);

impl fmt::Display for UnknownPass {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known = builtin_passes().to_string().replace(',', ", ");
        write!(formatter, "there is no pass named `{}`; the passes are {known}", self.0)
    }
}

impl std::error::Error for UnknownPass {}
