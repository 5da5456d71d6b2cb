//! The locations that may be stored to more than once, and what each instruction means for them.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::probes::{Probe, Uses, inherent_type};
use super::stores_new_object;
use crate::bits::{Bits, set_operators};
use crate::ir::{ArgUse, Block, Editor, HeapClass, Inst, Op, SideTable, Topic, Type, Value};
use crate::passes::Context;
use crate::passes::counts::replaced_type;
use crate::passes::values::exit_paths::can_spell_out_exit;
use crate::tables::wipe;

/// An operation that names more classes than this is taken to see every location.
const MAX_CLASSES: usize = 16;

/// A field of one object, one of its elements, or a global.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Location(u8);

impl Location {
    pub(super) fn index(self) -> usize {
        self.0.into()
    }
}

/// A set of locations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Set(u64);

impl Set {
    pub(super) const CAPACITY: usize = u64::BITS as usize;
    pub(super) const NONE: Self = Self(0);
    pub(super) const ALL: Self = Self(u64::MAX);

    pub(super) fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub(super) fn has(self, location: Location) -> bool {
        self.0 >> location.0 & 1 == 1
    }

    pub(super) fn iter(self) -> impl Iterator<Item = Location> {
        self.0.ones().map(|position| Location(position as u8))
    }
}

impl FromIterator<Location> for Set {
    fn from_iter<I: IntoIterator<Item = Location>>(locations: I) -> Self {
        Self(locations.into_iter().fold(0, |bits, location| bits | 1 << location.0))
    }
}

set_operators!(Set: | & !);

/// An instruction that matters to some location.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Step {
    pub(super) inst: Inst,
    /// The locations whose stores must have been made before it.
    pub(super) observed: Set,
    pub(super) stored: Option<Location>,
    /// The location whose [`Probe`] has this test.
    pub(super) probed: Option<Location>,
    /// Whether it may exit, and can make pending stores on its way out.
    pub(super) is_exit: bool,
}

/// A store's operation, with its object and its index as [`behind`] gives them.
type Address = (Op, [Option<Value>; 2]);

fn address_of(editor: &Editor<'_>, store: Inst) -> Address {
    let (_, args) = editor.args(store).split_last().expect("a store has a value");
    (editor.op(store), behind(editor, args))
}

/// The object and the index of an access, without their refinements.
pub(super) fn behind(editor: &Editor<'_>, args: &[Value]) -> [Option<Value>; 2] {
    let object = args.first().map(|&object| editor.underlying(object, editor.module()));
    [object, args.get(1).map(|&index| editor.unrefined(index))]
}

/// The address that an instruction loads from.
fn address_loaded(editor: &Editor<'_>, load: Inst) -> Option<Address> {
    let store = match editor.op(load) {
        Op::Load(field) => Op::Store(field),
        Op::LoadElement(field) => Op::StoreElement(field),
        Op::LoadGlobal(global) => Op::StoreGlobal(global),
        _ => return None,
    };
    Some((store, behind(editor, editor.args(load))))
}

/// What is known of the stores to one address.
#[derive(Default)]
struct Stores {
    count: usize,
    is_reallocated: bool,
}

impl Stores {
    fn repeat(&self) -> bool {
        self.count > 1 || self.is_reallocated
    }
}

/// Whether a store of a new object runs more often than its address is computed.
fn reallocates(editor: &Editor<'_>, context: &mut Context, store: Inst, address: Address) -> bool {
    let Some(block) =
        editor.block_of(store).filter(|_| stores_new_object(editor, editor.module(), store))
    else {
        return false;
    };
    let mut definitions =
        address.1.into_iter().flatten().filter_map(|it| editor.defining_block(it));
    if block == editor.entry() || definitions.clone().any(|it| it == block) {
        return false;
    }
    let frequencies = context.frequencies(editor);
    let is_rarer = |other| frequencies.block(other) < frequencies.block(block);
    is_rarer(editor.entry()) && definitions.all(is_rarer)
}

#[derive(Default)]
pub(super) struct Locations {
    stores: FxHashMap<Address, Stores>,
    /// A store to each location.
    examples: Vec<Inst>,
    at: FxHashMap<Address, Location>,
    /// The locations that a loop stores new objects to.
    pub(super) reallocated: Set,
    /// The locations that an access to a class may touch, by whether it writes.
    in_class: FxHashMap<(HeapClass, bool), Set>,
    /// The locations whose object or index each block defines. In a loop, each trip has its own.
    defined: SideTable<Block, Set>,
    /// For a block that makes objects: the locations in objects that exist before it runs.
    older: FxHashMap<Block, Set>,
    /// The probes that a store may wait through, by their loads.
    probes: FxHashMap<Inst, (Location, Probe)>,
    uses: Uses,
    pub(super) steps: Vec<Step>,
    runs: SideTable<Block, Range<usize>>,
}

impl Locations {
    /// Finds the locations and their steps. Returns false if there are none, or the budget has run
    /// out.
    pub(super) fn find(&mut self, editor: &Editor<'_>, context: &mut Context) -> bool {
        wipe(&mut self.stores);
        wipe(&mut self.at);
        self.examples.clear();
        for store in editor.insts_about(Topic::HeapStore) {
            let address = address_of(editor, store);
            let stores = self.stores.entry(address).or_default();
            let was_listed = stores.repeat();
            stores.count += 1;
            stores.is_reallocated |= reallocates(editor, context, store, address);
            if stores.repeat() && !was_listed {
                self.examples.push(store);
            }
        }
        if self.examples.is_empty() {
            return false;
        }
        let has_barriers = has_barriers(editor);
        self.examples.retain(|&store| may_wait(editor, store, has_barriers));
        if self.examples.len() > Set::CAPACITY {
            let loops = context.loops(editor);
            self.examples.sort_by_cached_key(|&store| {
                let depth = editor.block_of(store).map_or(0, |block| loops.depth(block));
                std::cmp::Reverse((stores_new_object(editor, editor.module(), store), depth))
            });
            self.examples.truncate(Set::CAPACITY);
        }
        self.defined.clear();
        self.reallocated = Set::NONE;
        for (location, &store) in (0..).map(Location).zip(&self.examples) {
            let address = address_of(editor, store);
            self.at.insert(address, location);
            if self.stores[&address].is_reallocated {
                self.reallocated |= Set::from_iter([location]);
            }
            for block in address.1.into_iter().flatten().filter_map(|it| editor.defining_block(it))
            {
                self.defined[block] |= Set::from_iter([location]);
            }
        }
        !self.examples.is_empty()
            && self.find_probes(editor, context)
            && self.find_steps(editor, context)
    }

    /// Finds the probes that always pass, but only for locations to which a loop stores new
    /// objects: no other store is worth the branch around a probe. Says whether the budget has
    /// lasted.
    fn find_probes(&mut self, editor: &Editor<'_>, context: &mut Context) -> bool {
        wipe(&mut self.probes);
        if self.reallocated.is_empty() {
            return true;
        }
        let module = editor.module();
        let mut stored = [None::<Type>; Set::CAPACITY];
        for store in editor.insts_about(Topic::HeapStore) {
            let Some((location, &value)) = self.of(editor, store).zip(editor.args(store).last())
            else {
                continue;
            };
            let (ty, all) = (inherent_type(editor, module, value), &mut stored[location.index()]);
            *all = Some(all.map_or(ty, |others| module.join(others, ty)));
        }
        let probe_at = |load| {
            let probe = Probe::at(editor, load)?;
            let location = *self.at.get(&address_loaded(editor, load)?)?;
            let always_passes = module.is_subtype(stored[location.index()]?, probe.ty);
            (always_passes && self.reallocated.has(location)).then_some((load, (location, probe)))
        };
        self.probes.extend(editor.all_insts().filter_map(probe_at));
        if !self.probes.is_empty() {
            self.uses.count(editor);
            self.probes.retain(|_, (_, probe)| probe.is_closed(editor, &self.uses));
        }
        context.work(editor.inst_count())
    }

    fn find_steps(&mut self, editor: &Editor<'_>, context: &mut Context) -> bool {
        wipe(&mut self.in_class);
        wipe(&mut self.older);
        self.steps.clear();
        self.runs.reset(editor.block_bound());
        for block in editor.blocks() {
            let (start, mut probing) = (self.steps.len(), None);
            for inst in editor.insts(block) {
                if editor.op(inst).is_pure() && probing.is_none() {
                    continue;
                }
                let is_exit = can_spell_out_exit(editor, inst);
                let stored = self.of(editor, inst);
                let probed = std::mem::replace(&mut probing, self.probes.get(&inst).map(|it| it.0));
                let mut observed = if is_exit { Set::NONE } else { self.observed_by(editor, inst) };
                if !observed.is_empty() {
                    observed &= !self.elsewhere(editor, context, inst);
                }
                if is_exit || probed.is_some() || !observed.is_empty() {
                    let observed = observed & !stored.into_iter().chain(probing).collect::<Set>();
                    self.steps.push(Step { inst, observed, stored, probed, is_exit });
                }
            }
            self.runs[block] = start..self.steps.len();
        }
        let tests = (self.in_class.len() + self.older.len()) * self.examples.len();
        context.work(self.steps.len() + tests / 8)
    }

    /// If an instruction accesses a field of a new object, the locations that are in older ones.
    fn elsewhere(&mut self, editor: &Editor<'_>, context: &mut Context, inst: Inst) -> Set {
        let (Op::Load(_)
        | Op::LoadElement(_)
        | Op::HasField(_)
        | Op::Store(_)
        | Op::StoreElement(_)
        | Op::AddField(_)
        | Op::RemoveField(_)) = editor.op(inst)
        else {
            return Set::NONE;
        };
        let object = editor.underlying(editor.args(inst)[0], editor.module());
        let new = editor.defining_inst(object).filter(|&it| matches!(editor.op(it), Op::New(_)));
        let Some(home) = new.and_then(|new| editor.block_of(new)) else { return Set::NONE };
        *self.older.entry(home).or_insert_with(|| {
            let dominators = context.dominators(editor);
            let is_before = |block| dominators.strictly_dominates(block, home);
            let is_older = |it: Value| editor.defining_block(it).is_none_or(is_before);
            let older = self.at.iter().filter(|((_, [object, _]), _)| object.is_some_and(is_older));
            older.map(|(_, &location)| location).collect()
        })
    }

    /// The probe that has this test.
    pub(super) fn probe(&self, editor: &Editor<'_>, test: Inst) -> Probe {
        let load = editor.defining_inst(editor.args(test)[0]).expect("a probe has a load");
        self.probes[&load].1
    }

    /// The location that an instruction stores to.
    #[inline]
    pub(super) fn of(&self, editor: &Editor<'_>, inst: Inst) -> Option<Location> {
        let is_store = editor.op(inst).is_heap_store();
        is_store.then(|| self.at.get(&address_of(editor, inst)).copied()).flatten()
    }

    pub(super) fn defined_in(&self, block: Block) -> Set {
        self.defined[block]
    }

    pub(super) fn example(&self, location: Location) -> Inst {
        self.examples[location.index()]
    }

    /// The positions of a block's steps.
    pub(super) fn run(&self, block: Block) -> Range<usize> {
        self.runs[block].clone()
    }

    /// An instruction that sees the location, in one of these blocks.
    pub(super) fn observer(&self, location: Location, blocks: &[Block]) -> Option<Inst> {
        let mut steps = blocks.iter().flat_map(|&block| &self.steps[self.run(block)]);
        steps.find(|step| step.observed.has(location)).map(|step| step.inst)
    }

    /// The locations whose stores must be made before an instruction. A late store could be noticed
    /// by a read, a write that the store would undo, a change to what may be stored, a collector,
    /// and whatever leaves the function.
    #[inline]
    fn observed_by(&mut self, editor: &Editor<'_>, inst: Inst) -> Set {
        let (op, effects) = (editor.op(inst), editor.effects(inst, editor.module()));
        let sees_all = match op {
            // `keep_alive` sees all that its object reaches. A host may keep an object's fields in
            // the order in which they were added and removed.
            Op::KeepAlive | Op::AddField(_) | Op::RemoveField(_) => true,
            _ if op.is_guard() => editor.handler(inst).is_none(),
            _ if op.is_call() => {
                let takes_objects =
                    || editor.args(inst).iter().any(|&arg| editor.repr(arg).is_managed());
                effects.may_throw()
                    || effects.may_collect()
                    || editor.state_of(inst).is_some()
                    || !effects.is_removable() && takes_objects()
                    || effects.reads().len() + effects.writes().len() > MAX_CLASSES
            }
            _ => false,
        };
        if sees_all
            || !effects.writes().is_empty()
                && editor.module().may_alias(HeapClass::HEADER, effects.writes())
        {
            return Set::ALL;
        }
        let reads = effects.reads().iter().map(|&class| (class, false));
        let accesses = reads.chain(effects.writes().iter().map(|&class| (class, true)));
        accesses.fold(Set::NONE, |all, access| all | self.touched_by(editor, access))
    }

    fn touched_by(&mut self, editor: &Editor<'_>, (class, writes): (HeapClass, bool)) -> Set {
        let module = editor.module();
        let is_touched = |store: Inst| {
            // An element may be gone once its array's length has been written.
            let length = match editor.op(store) {
                Op::StoreElement(field) if writes => {
                    module.array(module.field(field).layout()).map(|it| it.length())
                }
                _ => None,
            };
            module.may_alias(class, editor.effects(store, module).writes())
                || length.is_some_and(|it| module.may_alias(class, &[module.field(it).class()]))
        };
        let all = (0..).map(Location).zip(&self.examples);
        *self
            .in_class
            .entry((class, writes))
            .or_insert_with(|| all.filter(|it| is_touched(*it.1)).map(|it| it.0).collect())
    }
}

/// Whether the host writes its barriers as operations, which would not move with a store.
fn has_barriers(editor: &Editor<'_>) -> bool {
    editor.all_insts().any(|inst| {
        let Op::Host(op, _) = editor.op(inst) else { return false };
        let usage = |at| editor.module().host_op(op).param(at).map(|param| param.usage());
        (0..editor.args(inst).len())
            .filter_map(usage)
            .any(|it| it.contains(ArgUse::IGNORED_WHEN_VIRTUAL))
    })
}

/// Whether the stores to a location may be made late.
fn may_wait(editor: &Editor<'_>, store: Inst, has_barriers: bool) -> bool {
    let module = editor.module();
    let (&value, address) = editor.args(store).split_last().expect("a store has a value");
    // An object without identity must be complete before it is shared.
    let owner = editor.op(store).field().map(|field| module.field(field).layout());
    // A delay keeps the object and the replaced value alive for longer, which a watched object
    // would show.
    let mut kept = address
        .iter()
        .map(|&arg| editor.type_of(editor.unrefined(arg)))
        .chain(replaced_type(editor, module, store));
    owner.is_none_or(|layout| module.layout(layout).has_identity())
        && !(has_barriers && editor.repr(value).is_managed())
        && !(module.has_watched_layouts() && kept.any(|ty| module.may_reach_watched(ty)))
}
