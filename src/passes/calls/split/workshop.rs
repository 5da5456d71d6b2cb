//! Makes all the variants that a call needs, or none.
//!
//! A variant may call others, and itself. So each is declared in a copy of the module when it is first
//! asked for, and made later. If one cannot be made, the copy is dropped, what is to blame is remembered,
//! and the work starts again without it.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::SplitCalls;
use super::key::Key;
use super::sites::Knowledge;
use super::variant::{Draft, Failure};
use super::why::Why;
use crate::ir::{Func, FuncDecl, Module};
use crate::passes::Context;

/// This many instructions are added to a module's size for its growth limit, so that a small module
/// can get variants too.
const MODULE_HEAD_START: usize = 500;

/// What is kept while the functions of one module are optimized.
#[derive(Default)]
pub(super) struct VariantCache {
    knowledge: Knowledge,
    variants: FxHashMap<Key, Func>,
    /// How many variants of each function have been declared, for their names.
    counts: FxHashMap<Func, usize>,
    /// The weight that variants may still add, once the module has been measured.
    room: Option<usize>,
}

pub(super) struct Workshop<'a> {
    settings: &'a SplitCalls,
    original: &'a Module,
    /// The module with the variants that this run of the pass has made.
    grown: Option<Module>,
    cache: &'a mut VariantCache,
}

/// The variants of one attempt.
struct Batch {
    module: Module,
    /// In the order of their declaration.
    keys: Vec<(Key, Func)>,
    declared: FxHashMap<Key, Func>,
    weight: usize,
}

impl<'a> Workshop<'a> {
    pub(super) fn new(
        settings: &'a SplitCalls,
        original: &'a Module,
        cache: &'a mut VariantCache,
    ) -> Self {
        Self { settings, original, grown: None, cache }
    }

    pub(super) fn knowledge(&mut self) -> &mut Knowledge {
        &mut self.cache.knowledge
    }

    pub(super) fn find(&self, key: &Key) -> Option<Func> {
        self.cache.variants.get(key).copied()
    }

    /// Finds or makes a variant. If there is none, later surveys do not ask for it again.
    pub(super) fn obtain(&mut self, key: &Key, context: &mut Context) -> Option<Func> {
        while self.find(key).is_none() && !self.is_refused(key) {
            let module = self.grown.as_ref().unwrap_or(self.original).clone();
            let first = module.funcs().len();
            let mut batch =
                Batch { module, keys: Vec::new(), declared: FxHashMap::default(), weight: 0 };
            let outcome = context.quietly(|context| self.fill(&mut batch, key, context));
            // The new variants were summarized before they had bodies, and if the batch is dropped
            // their handles are reused.
            batch.module.funcs().skip(first).for_each(|func| context.forget_summary(func));
            match outcome {
                Ok(()) => {
                    self.cache.room = self.cache.room.map(|room| room - batch.weight);
                    self.cache.variants.extend(batch.declared);
                    self.grown = Some(batch.module);
                }
                Err((failed, failure)) => {
                    let is_spent = failure.why == Why::NoRoom || !context.work(0);
                    if is_spent || !self.refuse(failed, &failure) {
                        self.refuse(key.callee, &Failure::of_all(key, Why::NoRoom));
                    }
                }
            }
        }
        self.find(key)
    }

    /// Tells the manager of the new functions, and returns the module that has them.
    pub(super) fn finish(self, context: &mut Context) -> Option<Arc<Module>> {
        self.grown.map(|module| context.grow_module(module))
    }

    fn version(&self, func: Func) -> u64 {
        self.grown.as_ref().unwrap_or(self.original).body(func).map_or(0, |body| body.version())
    }

    fn is_refused(&self, key: &Key) -> bool {
        let (refusals, version) = (&self.cache.knowledge.refusals, self.version(key.callee));
        super::sites::places(key).any(|place| refusals.contains_key(&(key.callee, version, place)))
    }

    /// Remembers the places that a failure blames. Says whether any of them is new.
    fn refuse(&mut self, callee: Func, failure: &Failure) -> bool {
        let version = self.version(callee);
        let refusals = &mut self.cache.knowledge.refusals;
        let known = refusals.len();
        refusals
            .extend(failure.places.iter().map(|&place| ((callee, version, place), failure.why)));
        refusals.len() > known
    }

    /// Makes a variant and all that it needs. An error names the callee of the one that failed.
    fn fill(
        &mut self,
        batch: &mut Batch,
        wanted: &Key,
        context: &mut Context,
    ) -> Result<(), (Func, Failure)> {
        let (settings, original) = (self.settings, self.original);
        let room = *self.cache.room.get_or_insert_with(|| {
            let size: usize =
                original.funcs().filter_map(|it| Some(original.body(it)?.inst_count())).sum();
            (size + MODULE_HEAD_START).saturating_mul(settings.max_growth_percent) / 100
        });
        self.declare(batch, wanted);
        let mut next = 0;
        while let Some((key, variant)) = batch.keys.get(next).cloned() {
            next += 1;
            let blame = |failure| (key.callee, failure);
            let size = batch.module.body(key.callee).map_or(0, |body| body.inst_count());
            if batch.weight + size > room {
                return Err(blame(Failure::of_all(&key, Why::NoRoom)));
            }
            let knowledge = &mut self.cache.knowledge;
            let draft = Draft::new(settings, &batch.module, context, knowledge, &key, variant)
                .map_err(blame)?;
            batch.weight += draft.weight;
            if batch.weight > room {
                return Err(blame(Failure::of_all(&key, Why::NoRoom)));
            }
            let callees: Vec<Func> =
                draft.survey.sites.iter().map(|site| self.declare(batch, &site.key)).collect();
            let body = draft.finish(settings, &batch.module, context, &callees).map_err(blame)?;
            batch.module.put_body(variant, body);
        }
        Ok(())
    }

    fn declare(&mut self, batch: &mut Batch, key: &Key) -> Func {
        if let Some(known) = self.find(key).or_else(|| batch.declared.get(key).copied()) {
            return known;
        }
        let module = &mut batch.module;
        let (stem, count) =
            (module.func(key.callee).name(), self.cache.counts.entry(key.callee).or_default());
        let name = loop {
            *count += 1;
            let name = format!("{stem}_split{count}");
            if module.find_func(&name).is_none() {
                break name;
            }
        };
        let decl = FuncDecl::new(name, &key.param_types(module), &key.result_types(module));
        let variant =
            module.add_func(decl.internal()).expect("its name is new, and its types are declared");
        batch.keys.push((key.clone(), variant));
        batch.declared.insert(key.clone(), variant);
        variant
    }
}
