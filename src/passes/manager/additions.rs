//! The functions that passes add to a module while it is optimized.
//!
//! A pass only reads its module. To add functions it makes a copy that has them, which is cheap, and
//! hands that to the manager. The later passes get the copy, and it replaces the module once the
//! function is finished.

use std::any::Any;
use std::sync::Arc;

use super::Context;
use crate::analysis::{components, mentioned_funcs};
use crate::ir::{EntitySet, Func, Module};

/// What lasts for one run on a module to which functions may be added.
#[derive(Default)]
pub(super) struct Additions {
    grown: Option<Arc<Module>>,
    memory: Option<Box<dyn Any + Send + Sync>>,
}

impl Context {
    pub(in crate::passes) fn may_add_functions(&self) -> bool {
        self.additions.is_some()
    }

    /// Makes this the module of all later passes. It must have all that the present one has.
    pub(in crate::passes) fn grow_module(&mut self, module: Module) -> Arc<Module> {
        let additions = self.additions.as_mut().expect("the run may add functions");
        additions.grown.insert(Arc::new(module)).clone()
    }

    /// The module with the functions that have been added for the current one, if there are any.
    #[inline]
    pub(super) fn grown_module(&self) -> Option<Arc<Module>> {
        self.additions.as_ref()?.grown.clone()
    }

    pub(super) fn take_grown_module(&mut self) -> Option<Module> {
        self.additions.as_mut()?.grown.take().map(Arc::unwrap_or_clone)
    }

    /// Lends a value that is kept from one function of the module to the next. In a run that may add no
    /// functions it is a default.
    pub(in crate::passes) fn with_module_memory<T: Any + Default + Send + Sync>(
        &mut self,
        work: impl FnOnce(&mut T, &mut Self),
    ) {
        let kept = self.additions.as_mut().and_then(|additions| additions.memory.take());
        let mut kept: Box<T> = kept.and_then(|kept| kept.downcast().ok()).unwrap_or_default();
        work(&mut kept, self);
        if let Some(additions) = &mut self.additions {
            additions.memory = Some(kept);
        }
    }
}

/// Drops the body of each added function that the first `declared` ones no longer reach.
pub(super) fn drop_unused(module: &mut Module, declared: usize) {
    if module.funcs().len() == declared {
        return;
    }
    let is_added = |func: Func| func.index() >= declared;
    let bodies = module.funcs().take(declared).filter_map(|func| module.body(func));
    let mut used = EntitySet::new();
    for component in components(module, bodies.flat_map(mentioned_funcs), is_added) {
        used.extend(component.funcs);
    }
    for func in module.funcs().skip(declared).filter(|&func| !used.contains(func)) {
        module.take_body(func);
    }
}
