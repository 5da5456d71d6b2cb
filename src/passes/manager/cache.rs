//! Holds one result of each analysis, with the version of the function that it describes.

use std::any::{Any, TypeId};
use std::sync::Arc;

use crate::ir::{Function, Identity};

/// The state of a function at which a result was computed.
pub(super) struct Stamp {
    function: Identity,
    version: u64,
    only_control_flow: bool,
}

impl Stamp {
    pub(super) fn new(function: &Function, only_control_flow: bool) -> Self {
        let version = version_of(function, only_control_flow);
        Self { function: function.identity().share(), version, only_control_flow }
    }

    fn describes(&self, function: &Function) -> bool {
        self.function == *function.identity()
            && self.version == version_of(function, self.only_control_flow)
    }
}

fn version_of(function: &Function, only_control_flow: bool) -> u64 {
    if only_control_flow { function.cfg_version() } else { function.version() }
}

struct Entry {
    /// The type of the result, which is quicker to compare than to ask for.
    kind: TypeId,
    result: Arc<dyn Any + Send + Sync>,
    stamp: Option<Stamp>,
}

impl Entry {
    fn is_fresh(&self, function: &Function) -> bool {
        self.stamp.as_ref().is_some_and(|stamp| stamp.describes(function))
    }
}

#[derive(Default)]
pub(super) struct Cache(Vec<Entry>);

impl Cache {
    /// The result of an analysis, unless the function has changed since.
    pub(super) fn get<T: Any + Send + Sync>(&self, function: &Function) -> Option<Arc<T>> {
        let entry = self.0.iter().find(|entry| entry.kind == TypeId::of::<T>())?;
        entry.is_fresh(function).then(|| entry.result.clone().downcast().ok())?
    }

    /// An unshared value to compute into: the stale result, unless a pass still holds that.
    pub(super) fn take_memory<T: Any + Default + Send + Sync>(&mut self) -> Arc<T> {
        let position = self.0.iter().position(|entry| entry.kind == TypeId::of::<T>());
        let stale =
            position.and_then(|position| self.0.swap_remove(position).result.downcast().ok());
        stale
            .filter(|stale| Arc::strong_count(stale) + Arc::weak_count(stale) == 1)
            .unwrap_or_default()
    }

    pub(super) fn insert<T: Any + Send + Sync>(&mut self, result: Arc<T>, stamp: Stamp) {
        self.0.push(Entry { kind: TypeId::of::<T>(), result, stamp: Some(stamp) });
    }

    /// Forgets every result and keeps the memory. The next run may come with other declarations.
    pub(super) fn invalidate(&mut self) {
        self.0.iter_mut().for_each(|entry| entry.stamp = None);
    }

    pub(super) fn drop_stale(&mut self, function: &Function) {
        self.0.retain(|entry| entry.is_fresh(function));
    }
}
