//! What the original's code says about the inputs and the host that would exercise it.
//!
//! Both runs of a comparison use the original's facts, so they start from the same world.

use std::sync::{Arc, OnceLock};

use rustc_hash::{FxHashMap, FxHashSet};

use super::heap::change_family;
use crate::ir::{
    Const, EntitySet, Func, Function, HeapClass, Layout, Module, Op, ResultType, Slot, SlotInfo,
    Storage, Tag, Type,
};

/// For how many slots a function is searched for the type that the slot must start with.
const MAX_ENTRY_SEARCHES: usize = 64;

/// The facts that all functions of a module share. Gathering them costs the whole module.
#[derive(Debug, Default)]
pub(in crate::interp) struct ModuleFacts {
    /// The layouts of what `is_frozen` is asked of. Freezing others would only make stores undefined.
    pub(super) freezable: FxHashSet<Layout>,
    /// The constant addresses that are accessed.
    pub(super) raw_places: Vec<(u64, Storage, HeapClass)>,
    pub(super) keeps_alive: bool,
    /// The types of the results of host operations that can only be objects, each once.
    pub(super) object_results: Vec<Type>,
    /// The layouts of each tag: all of them, and those that are sublayouts of each layout.
    layouts: FxHashMap<(Tag, Option<Layout>), Vec<Layout>>,
    /// The changing layouts, by [`change_family`].
    families: FxHashMap<(Tag, Option<Layout>), Vec<Layout>>,
    /// For each closure layout, the functions that could be its code.
    codes: FxHashMap<Layout, OnceLock<Vec<Func>>>,
}

impl ModuleFacts {
    pub(in crate::interp) fn of(module: &Module) -> Self {
        let mut facts = Self::default();
        module.funcs().filter_map(|func| module.body(func)).for_each(|body| facts.scan(body));
        for layout in module.layouts() {
            let tag = module.layout(layout).tag();
            for outer in module.ancestors(layout).map(Some).chain([None]) {
                facts.layouts.entry((tag, outer)).or_default().push(layout);
            }
            if let Some(family) = change_family(module, layout) {
                facts.families.entry(family).or_default().push(layout);
            }
            facts.codes.extend(module.code_field(layout).map(|_| (layout, OnceLock::new())));
        }
        let mut listed = FxHashSet::default();
        for result in module.host_ops().flat_map(|op| module.host_op(op).results()) {
            if let &ResultType::Fixed(ty) = result
                && ty.repr().is_managed()
                && !module.is_uninhabited(ty)
                && module.possible_tags(ty).is_subset(module.object_tags())
                && listed.insert(ty)
            {
                facts.object_results.push(ty);
            }
        }
        facts
    }

    fn scan(&mut self, function: &Function) {
        for inst in function.all_insts() {
            match function.op(inst) {
                Op::IsFrozen => {
                    self.freezable.extend(function.type_of(function.args(inst)[0]).layout())
                }
                Op::KeepAlive => self.keeps_alive = true,
                Op::LoadRaw(storage, class) | Op::StoreRaw(storage, class) => {
                    if let Some(Const::Ptr(address)) = function.as_const(function.args(inst)[0]) {
                        self.raw_places.push((address, storage, class));
                    }
                }
                _ => {}
            }
        }
    }

    /// The layouts that have this tag and, if one is given, are sublayouts of `outer`.
    pub(super) fn layouts(&self, tag: Tag, outer: Option<Layout>) -> &[Layout] {
        self.layouts.get(&(tag, outer)).map_or(&[], Vec::as_slice)
    }

    /// The layouts that `set_layout` may give an object of this one.
    pub(super) fn changes_of(&self, module: &Module, layout: Layout) -> &[Layout] {
        change_family(module, layout).map_or(&[], |family| &self.families[&family])
    }

    /// The functions that take closures of this layout, or else those that take any `ref` first.
    pub(super) fn codes_of(&self, module: &Module, closure: Layout) -> &[Func] {
        let taking = |names_layout: bool| -> Vec<Func> {
            let takes_closure = |&func: &Func| {
                module.func(func).params().first().is_some_and(|&first| {
                    first.layout().is_some() == names_layout
                        && module.is_subtype(module.layout_type(closure), first)
                })
            };
            module
                .funcs()
                .filter(|&func| module.body(func).is_some() && module.func(func).is_addressable())
                .filter(takes_closure)
                .collect()
        };
        self.codes[&closure].get_or_init(|| {
            Some(taking(true)).filter(|exact| !exact.is_empty()).unwrap_or_else(|| taking(false))
        })
    }
}

/// The facts of the function that is run.
#[derive(Debug, Default)]
pub(in crate::interp) struct Facts {
    pub(super) module: Arc<ModuleFacts>,
    pub(super) slots: SlotInfo,
    /// The type that each parameter is first guarded to have.
    pub(super) param_guards: Vec<Option<Type>>,
    /// The type that a slot is first read or guarded as.
    pub(super) slot_types: FxHashMap<Slot, Type>,
}

impl Facts {
    pub(in crate::interp) fn of(module: Arc<ModuleFacts>, root: &Function) -> Self {
        let mut guards = FxHashMap::default();
        for inst in root.all_insts() {
            if let Op::GuardType(ty) = root.op(inst) {
                guards.entry(root.args(inst)[0]).or_insert(ty);
            }
        }
        let params = root.params(root.entry()).iter();
        let param_guards = params.map(|param| guards.get(param).copied()).collect();
        Self { module, slots: root.slots().clone(), param_guards, slot_types: entry_types(root) }
    }
}

fn slot_reads(function: &Function) -> impl Iterator<Item = (Slot, Type)> + '_ {
    function.all_insts().filter_map(|inst| match function.op(inst) {
        Op::GetStack(slot, ty) | Op::GuardStack(slot, ty) => Some((slot, ty)),
        _ => None,
    })
}

/// The type as which a function first reads each slot, in the order of its instructions.
pub(super) fn first_reads(function: &Function) -> FxHashMap<Slot, Type> {
    let mut types = FxHashMap::default();
    slot_reads(function).for_each(|(slot, ty)| _ = types.entry(slot).or_insert(ty));
    types
}

/// [`first_reads`], corrected for the initialized slots that are read in several formats.
fn entry_types(function: &Function) -> FxHashMap<Slot, Type> {
    let (mut types, slots) = (first_reads(function), function.slots());
    let is_mixed = |&(slot, ty): &(Slot, Type)| {
        types[&slot].repr() != ty.repr()
            && slots.format().is_none()
            && slots.initialized().contains(slot)
    };
    let mut mixed: Vec<Slot> = slot_reads(function).filter(is_mixed).map(|read| read.0).collect();
    mixed.sort_unstable();
    mixed.dedup();
    // Each search may cost the whole function. A wrong guess only makes a run undefined.
    for slot in mixed.into_iter().take(MAX_ENTRY_SEARCHES) {
        types.remove(&slot);
        types.extend(type_read_on_entry(function, slot).map(|ty| (slot, ty)));
    }
    types
}

/// The type of a read that no store to the slot comes before, on some path from the entry.
fn type_read_on_entry(function: &Function, slot: Slot) -> Option<Type> {
    let mut seen = EntitySet::new();
    let mut work = vec![function.entry()];
    while let Some(block) = work.pop() {
        match function.insts(block).map(|inst| function.op(inst)).find(|op| op.slot() == Some(slot))
        {
            Some(Op::GetStack(_, ty) | Op::GuardStack(_, ty)) => return Some(ty),
            Some(_) => {}
            None => {
                let targets = function.edges(block).iter().map(|&edge| function.target(edge));
                work.extend(targets.filter(|&target| seen.insert(target)));
            }
        }
    }
    None
}
