//! The rules of frame states.
//!
//! States share frames, recipes and the beginnings of their lists, and the work here follows what is
//! stored, not what each state holds. The states whose bindings start at one address form a *family*.
//! Its longest list is checked in full. A shorter one is then valid if it is long enough to bind every
//! name that its own state uses.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::bindings::{Bindings, Need, distinct_names, repeated};
use crate::ir::error::ensure;
use crate::ir::{
    EntitySet, Error, Frame, Function, Inst, Module, Operand, Place, Resume, SideTable, Slot,
    SlotAccess, State, StateRule, Virtual,
};

/// The most frames of one state.
pub(crate) const MAX_FRAME_DEPTH: usize = 1024;

/// What is known of a frame together with its parents.
#[derive(Clone, Default)]
struct FrameFacts {
    /// Zero until the frame has been checked.
    depth: usize,
    /// The names that the frame itself holds, each once.
    names: SmallVec<[Virtual; 4]>,
    /// The family for which `need` was last worked out, counted from 1.
    family: u32,
    need: Need,
}

/// What is known of the lists of pending stores that start at one address, as far as any was seen.
#[derive(Default)]
struct PendingFacts {
    positions: std::collections::BTreeMap<Slot, usize>,
    /// For each prefix, its highest slot.
    highest: Vec<Slot>,
    /// Each name with the position of the first store of it, in order.
    names: Vec<(usize, Virtual)>,
    named: rustc_hash::FxHashSet<Virtual>,
    /// The family for which `needs` were worked out, and the need of each prefix of `names`.
    family: u32,
    needs: Vec<Need>,
}

pub(super) struct States<'a> {
    module: &'a Module,
    function: &'a Function,
    /// Each state that is in use, with the first instruction that holds it.
    used: Vec<(State, Inst)>,
    seen: EntitySet<State>,
    frames: SideTable<Frame, FrameFacts>,
    /// For the long lists, by address.
    pending: FxHashMap<usize, PendingFacts>,
}

impl<'a> States<'a> {
    pub(super) fn new(module: &'a Module, function: &'a Function) -> Self {
        let (used, seen, frames, pending) = Default::default();
        Self { module, function, used, seen, frames, pending }
    }

    /// Checks the rules between an instruction and its state, and those that need no bindings.
    pub(super) fn check_use(&mut self, inst: Inst) -> Result<(), Error> {
        let function = self.function;
        let (name, rule) = (function.op(inst).name(), function.op(inst).state_rule());
        let Some(state) = function.state_of(inst) else {
            ensure!(rule != StateRule::RequiredBefore, "`{name}` needs a frame state");
            return Ok(());
        };
        ensure!(rule != StateRule::Never, "`{name}` takes no frame state");
        let data = function.state(state);
        if self.seen.insert(state) {
            self.used.push((state, inst));
            self.check_frames(state)?;
            self.check_pending(data.pending())?;
        }
        let resume = function.frame(data.frame()).resume();
        ensure!(resume != Resume::Handover, "a handover needs a frame inside it");
        let before = resume == Resume::Before;
        if rule == StateRule::OptionalAfter {
            ensure!(!before, "the frame state of a call must resume after its token");
            let access = function.slot_access(inst, self.module);
            if let Some(slot) = self.pending_and_written(data.pending(), &access) {
                let cause = "cannot be pending, since the call may write that slot";
                return Err(Error::new(format!("the store to {slot} {cause}")));
            }
        } else {
            ensure!(before, "the frame state of `{name}` must resume before its token");
            ensure!(
                function.handler(inst).is_none(),
                "`{name}` takes a frame state or an exception edge, not both"
            );
        }
        Ok(())
    }

    fn check_frames(&mut self, state: State) -> Result<(), Error> {
        let function = self.function;
        let new = function.frames(state).take_while(|&frame| self.frames[frame].depth == 0);
        for frame in new.collect::<SmallVec<[Frame; 4]>>().into_iter().rev() {
            let data = function.frame(frame);
            let depth = 1 + data.parent().map_or(0, |parent| self.frames[parent].depth);
            ensure!(
                depth <= MAX_FRAME_DEPTH,
                "the frames nest past the limit of {MAX_FRAME_DEPTH}"
            );
            ensure!(
                data.parent()
                    .is_none_or(|parent| function.frame(parent).resume() != Resume::Before),
                "a parent frame must resume after its token"
            );
            ensure!(
                data.resume() != Resume::Handover
                    || data
                        .parent()
                        .is_none_or(|it| function.frame(it).resume() == Resume::Handover),
                "a handover must stand outside all other frames"
            );
            let names = distinct_names(data.values().iter().copied());
            self.frames[frame] = FrameFacts { depth, names, ..FrameFacts::default() };
        }
        Ok(())
    }

    fn check_pending(&mut self, stores: &[(Slot, Operand)]) -> Result<(), Error> {
        let aliased = self.function.slots().aliased();
        let check = |slot: Slot, operand| {
            let cause = "cannot be pending, since that slot is aliased";
            ensure!(!aliased.contains(slot), "the store to {slot} {cause}");
            ensure!(!matches!(operand, Operand::Pinned(_)), "only a frame may hold a pinned value");
            Ok(())
        };
        let twice = |slot: Slot| Err(Error::new(format!("{slot} has two pending stores")));
        if stores.len() <= super::SHORT_LIST {
            stores.iter().try_for_each(|&(slot, operand)| check(slot, operand))?;
            return repeated(stores.iter().map(|store| store.0)).map_or(Ok(()), twice);
        }
        let facts = self.pending.entry(stores.as_ptr().addr()).or_default();
        for (position, &(slot, operand)) in stores.iter().enumerate().skip(facts.highest.len()) {
            check(slot, operand)?;
            facts.positions.insert(slot, position).map_or(Ok(()), |_| twice(slot))?;
            facts.highest.push(facts.highest.last().map_or(slot, |&highest| highest.max(slot)));
            if let Operand::Virtual(name) = operand
                && facts.named.insert(name)
            {
                facts.names.push((position, name));
            }
        }
        Ok(())
    }

    /// A slot to which one of these stores is pending, and that the access may write.
    fn pending_and_written(&self, stores: &[(Slot, Operand)], access: &SlotAccess) -> Option<Slot> {
        let written = [access.may_write(), access.writes()];
        if stores.len() <= super::SHORT_LIST {
            let mut slots = stores.iter().map(|store| store.0);
            return slots.find(|&slot| written.iter().any(|set| set.contains(slot)));
        }
        let facts = &self.pending[&stores.as_ptr().addr()];
        let highest = facts.highest[stores.len() - 1].index();
        let ranges =
            written.into_iter().flat_map(|set| set.ranges().take_while(|it| it.start <= highest));
        let slots =
            ranges.map(|it| Slot::from_index(it.start)..=Slot::from_index(highest.min(it.end - 1)));
        let mut pending = slots.flat_map(|slots| facts.positions.range(slots));
        pending.find(|&(_, &position)| position < stores.len()).map(|(&slot, _)| slot)
    }

    /// Checks the bindings of the states in use, and that each binds the names that it uses.
    pub(super) fn check_names(mut self) -> Result<(), Error> {
        let function = self.function;
        let list = |used: &(State, Inst)| function.state(used.0).bindings();
        let address = |used: &(State, Inst)| list(used).first().map(std::ptr::from_ref);
        let mut used = std::mem::take(&mut self.used);
        used.sort_by_key(address);
        let mut bindings = Bindings::new(self.module, function);
        for (family, members) in (1..).zip(used.chunk_by(|a, b| address(a) == address(b))) {
            let longest = members.iter().rev().max_by_key(|member| list(member).len());
            let longest = longest.expect("a family has a member");
            bindings.check(list(longest)).map_err(|error| error.at(Place::Inst(longest.1)))?;
            for &(state, inst) in members {
                let outcome = self.check_needs(state, &bindings, family);
                outcome.map_err(|error| error.at(Place::Inst(inst)))?;
            }
        }
        Ok(())
    }

    fn check_needs(
        &mut self,
        state: State,
        bindings: &Bindings<'_>,
        family: u32,
    ) -> Result<(), Error> {
        let data = self.function.state(state);
        let length = data.bindings().len();
        let need = self.need_of_frames(state, bindings, family)?;
        let need = need.max(self.need_of_pending(data.pending(), bindings, family)?);
        need.max(bindings.need_of_prefix(length)).check(length)
    }

    fn need_of_frames(
        &mut self,
        state: State,
        bindings: &Bindings<'_>,
        family: u32,
    ) -> Result<Need, Error> {
        let mut need = Need::default();
        let mut stale = SmallVec::<[Frame; 4]>::new();
        for frame in self.function.frames(state) {
            if self.frames[frame].family == family {
                need = self.frames[frame].need;
                break;
            }
            stale.push(frame);
        }
        for frame in stale.into_iter().rev() {
            let facts = &mut self.frames[frame];
            for &name in &facts.names {
                need = need.max(bindings.need_of(name)?);
            }
            (facts.family, facts.need) = (family, need);
        }
        Ok(need)
    }

    fn need_of_pending(
        &mut self,
        stores: &[(Slot, Operand)],
        bindings: &Bindings<'_>,
        family: u32,
    ) -> Result<Need, Error> {
        if stores.len() <= super::SHORT_LIST {
            return stores.iter().try_fold(Need::default(), |need, store| match store.1 {
                Operand::Virtual(name) => Ok(need.max(bindings.need_of(name)?)),
                _ => Ok(need),
            });
        }
        let facts = self.pending.get_mut(&stores.as_ptr().addr()).expect("the list was checked");
        if std::mem::replace(&mut facts.family, family) != family {
            facts.needs.clear();
        }
        let count = facts.names.partition_point(|&(position, _)| position < stores.len());
        for &(_, name) in facts.names[..count].iter().skip(facts.needs.len()) {
            let so_far = facts.needs.last().copied().unwrap_or_default();
            facts.needs.push(so_far.max(bindings.need_of(name)?));
        }
        Ok(facts.needs[..count].last().copied().unwrap_or_default())
    }
}
