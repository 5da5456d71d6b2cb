//! A list of passes.

use std::sync::Arc;

use super::pass::Pass;

/// Passes in the order that they run. It parses from a list such as `"putstack_sink,dce"`, and
/// prints as a list that behaves the same.
#[derive(Clone)]
pub struct Pipeline {
    passes: Vec<Arc<dyn Pass>>,
    /// The first misuse, which [`Optimizer::run`](super::Optimizer::run) returns as its error.
    pub(super) misuse: Option<String>,
}

impl Pipeline {
    /// A pipeline with no passes.
    pub fn empty() -> Self {
        Self { passes: Vec::new(), misuse: None }
    }

    /// Appends a pass.
    pub fn then(mut self, pass: impl Pass + 'static) -> Self {
        self.passes.push(Arc::new(pass));
        self
    }

    /// Appends all the passes of another pipeline.
    pub fn then_all(mut self, other: &Pipeline) -> Self {
        self.passes.extend_from_slice(&other.passes);
        self.misuse = self.misuse.or_else(|| other.misuse.clone());
        self
    }

    /// Puts `pass` in the place of every pass with this name: the same pass with other settings, or
    /// one of the host's. If no pass has the name, running the pipeline fails and says so.
    pub fn replacing(mut self, name: &str, pass: impl Pass + 'static) -> Self {
        self.require(name);
        let pass: Arc<dyn Pass> = Arc::new(pass);
        self.passes.iter_mut().filter(|old| old.name() == name).for_each(|old| *old = pass.clone());
        self
    }

    /// Its passes, in order.
    pub fn passes(&self) -> impl ExactSizeIterator<Item = &dyn Pass> {
        self.passes.iter().map(|pass| &**pass)
    }

    /// Keeps the passes for whose position and value `keep` holds.
    pub fn retaining(mut self, mut keep: impl FnMut(usize, &dyn Pass) -> bool) -> Self {
        let mut positions = 0..;
        self.passes.retain(|pass| positions.next().is_some_and(|position| keep(position, &**pass)));
        self
    }

    /// Notes a misuse unless some pass has this name.
    pub(in crate::passes) fn require(&mut self, name: &str) {
        if self.passes().all(|pass| pass.name() != name) {
            self.misuse.get_or_insert_with(|| format!("the pipeline has no pass named `{name}`"));
        }
    }

    pub(super) fn get(&self, position: usize) -> Option<&dyn Pass> {
        self.passes.get(position).map(|pass| &**pass)
    }
}
