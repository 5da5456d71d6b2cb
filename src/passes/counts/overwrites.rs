//! What each store replaces, as far as its own block tells.
//!
//! Most stores fill a new object, and replace only a default. They need no release, and end no loan.

use rustc_hash::FxHashMap;

use super::names::Names;
use crate::ir::{
    EntitySet, Field, Function, Global, Inst, Module, Op, SideTable, Slot, Type, Value,
};

/// What a store replaces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Old {
    #[default]
    Unknown,
    /// Nothing that is counted.
    Nothing,
    Known(Value),
}

/// The type of what an instruction replaces in a field, an element, a global or a slot.
pub(in crate::passes) fn replaced_type(
    function: &Function,
    module: &Module,
    inst: Inst,
) -> Option<Type> {
    match function.op(inst) {
        Op::Store(field)
        | Op::StoreElement(field)
        | Op::AddField(field)
        | Op::RemoveField(field) => Some(module.field(field).ty()),
        Op::StoreGlobal(global) => Some(module.global(global).ty()),
        Op::PutStack(_) => Some(Type::ANY),
        _ => None,
    }
}

/// By default, every store replaces something unknown.
#[derive(Default)]
pub(super) struct Overwrites(SideTable<Inst, Old>);

impl Overwrites {
    pub(super) fn find(names: &Names<'_>) -> Self {
        let (mut old, mut memory) = (SideTable::new(), Memory::default());
        for &block in names.blocks() {
            memory.forget_all();
            for inst in names.function.insts(block) {
                old[inst] = memory.step(names, inst);
            }
        }
        Self(old)
    }

    /// What an instruction overwrites: nothing, unless it is a store.
    pub(super) fn of(&self, names: &Names<'_>, inst: Inst) -> Old {
        let ty = replaced_type(names.function, names.module, inst);
        if ty.is_some_and(|ty| names.may_hold_counted(ty)) { self.0[inst] } else { Old::Nothing }
    }
}

/// A set of places that may alias one another, and that alias no place of another group.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Group {
    Field(Field),
    Global(Global),
    Slot(Slot),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    group: Group,
    object: Option<Value>,
    index: Option<Value>,
}

/// Facts carry the time at which they were learnt, so that forgetting costs nothing.
type Time = u32;

#[derive(Default)]
struct Memory {
    now: Time,
    all_forgotten_at: Time,
    /// For each group: the time of its last store, and of its last store to a place that is not
    /// [distinct](Self::is_distinct).
    stored_at: FxHashMap<Group, (Time, Time)>,
    contents: FxHashMap<Place, (Old, Time)>,
    made_at: SideTable<Value, Time>,
    /// The objects that may have been reached under another name.
    aliased: EntitySet<Value>,
}

impl Memory {
    fn forget_all(&mut self) {
        self.now += 1;
        self.all_forgotten_at = self.now;
    }

    fn step(&mut self, names: &Names<'_>, inst: Inst) -> Old {
        let (function, module) = (names.function, names.module);
        let (op, args) = (function.op(inst), function.args(inst));
        self.now += 1;
        if function.renamed_by(inst, module).is_none() {
            let passed = args.iter().skip(usize::from(op.field().is_some() && !op.is_call()));
            passed.for_each(|&arg| _ = self.aliased.insert(names.first(arg)));
        }
        let holding =
            |value| if names.may_be_counted(value) { Old::Known(value) } else { Old::Nothing };
        match (op, place_of(names, inst), function.result(inst)) {
            (Op::New(_), _, Some(object)) => self.made_at[object] = self.now,
            (Op::SetLayout(_), ..) => self.forget_all(),
            _ if op.is_call() && !function.effects(inst, module).is_removable() => {
                self.forget_all()
            }
            (Op::GuardStack(_, ty), Some(place), _) if !names.may_hold_counted(ty) => {
                self.contents.insert(place, (Old::Nothing, self.now));
            }
            (_, Some(place), _) if replaced_type(function, module, inst).is_some() => {
                let (old, is_distinct) = (self.read(names, place), self.is_distinct(names, place));
                let has_one_name = place.object.is_some_and(|it| !self.aliased.contains(it));
                if !(is_distinct && has_one_name && place.index.is_none()) {
                    let times = self.stored_at.entry(place.group).or_default();
                    *times = (self.now, if is_distinct { times.1 } else { self.now });
                }
                let stored = args.last().filter(|_| !matches!(op, Op::RemoveField(_)));
                let new = stored.map_or(Old::Nothing, |&value| holding(value));
                self.contents.insert(place, (new, self.now));
                return old;
            }
            (Op::Load(_) | Op::LoadElement(_) | Op::LoadGlobal(_), Some(place), Some(loaded))
            | (Op::GetStack(..), Some(place), Some(loaded)) => {
                self.contents.insert(place, (holding(loaded), self.now));
            }
            _ => {}
        }
        Old::Unknown
    }

    /// Whether a place has a constant index, if any, and is in an object made since the last
    /// effect. Two different such places never alias.
    fn is_distinct(&self, names: &Names<'_>, place: Place) -> bool {
        place.object.is_some_and(|object| self.made_at[object] > self.all_forgotten_at)
            && place.index.is_none_or(|index| names.function.as_const(index).is_some())
    }

    fn read(&self, names: &Names<'_>, place: Place) -> Old {
        let (any, vague) = self.stored_at.get(&place.group).copied().unwrap_or_default();
        let is_distinct = self.is_distinct(names, place);
        let since = self.all_forgotten_at.max(if is_distinct { vague } else { any });
        match (self.contents.get(&place), place.object) {
            (Some(&(old, time)), _) if time >= since => old,
            (None, Some(object)) if self.made_at[object] > since => Old::Nothing,
            _ => Old::Unknown,
        }
    }
}

fn place_of(names: &Names<'_>, inst: Inst) -> Option<Place> {
    let (op, args) = (names.function.op(inst), names.function.args(inst));
    let whole = |group| Some(Place { group, object: None, index: None });
    match (op, op.field(), op.slot()) {
        (Op::LoadGlobal(global) | Op::StoreGlobal(global), ..) => whole(Group::Global(global)),
        (_, Some(field), _) => Some(Place {
            group: Group::Field(field),
            object: Some(names.first(args[0])),
            index: matches!(op, Op::LoadElement(_) | Op::StoreElement(_)).then(|| args[1]),
        }),
        (.., Some(slot)) if !names.function.slots().aliased().contains(slot) => {
            whole(Group::Slot(slot))
        }
        _ => None,
    }
}
