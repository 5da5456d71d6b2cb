//! Installing a unit at its entry, discarding it, and freeing it once no call can be in its code.

use std::ptr;
use std::rc::Rc;

use super::{Jit, Shared};
use crate::estimate::Quote;
use crate::function::Function;
use crate::language::{Entry, Language};
use crate::policy::NEVER;
use crate::unit::{Exit, Unit};

impl<L: Language> Jit<L> {
    pub(super) fn install(&self, function: &Function<L>, unit: Rc<Unit<L>>) {
        let (shared, weak) = (Rc::downgrade(&self.0), Rc::downgrade(&unit));
        unit.provenance.handle.0.get_or_init(|| weak.clone());
        unit.provenance.validity.action.set(Some(Box::new(move || {
            let Some(unit) = weak.upgrade() else { return };
            unit.provenance.books.stats.borrow_mut().invalidated_units += 1;
            L::invalidated(unit.code());
            if let Some(jit) = shared.upgrade().map(Jit) {
                jit.discard(&unit, true);
                jit.free_retired();
            }
        })));
        function.note_span(unit.entry(), unit.provenance.span());
        for inlined in unit.provenance.exits.iter().filter_map(Exit::function) {
            if !ptr::eq(&*inlined, function) {
                inlined.inlined_by.replace(Rc::downgrade(&unit));
            }
        }
        let address = Rc::as_ptr(&unit).cast();
        function.set_code(unit.entry(), address);
        let mut installed = self.0.installed.borrow_mut();
        installed.insert(address, unit);
        // A collector may discard code when no memory is left, so `discard` must not allocate.
        self.0.retired.borrow_mut().reserve(installed.len());
    }

    /// Takes a unit from its entry. It is freed once nothing holds it and the host is not running it.
    pub(super) fn discard(&self, unit: &Unit<L>, may_recompile: bool) {
        if unit.is_discarded.replace(true) {
            return;
        }
        let (books, entry) = (&self.0.books, unit.entry());
        // A function that is being dropped can no longer say whether it has a link.
        let has_link = unit.function().is_none_or(|function| function.link.get().is_some());
        unit.was_linked.set(has_link && entry == Entry::Call && L::linkable(unit.code()).is_some());
        if let Some(function) = unit.function() {
            function.set_code(entry, ptr::null());
            let saved = unit.provenance.account.meter.get() as f32;
            let mut history = function.history(entry);
            let saving = history.quote.map_or(0.0, |quote| quote.saving);
            history.demand.count += (saved / saving.max(1.0)) as u64;
            // The entry is interpreted again, so its next unit gains the whole saving.
            history.quote = history.quote.map(|quote| Quote { gain: saving, ..quote });
            drop(history);
            let wait = books.policy.arrivals_before_compiling(entry, unit.provenance.compilations);
            function.wait_at(entry, if may_recompile { wait } else { NEVER });
        }
        let removed = self.0.installed.borrow_mut().remove(&ptr::from_ref(unit).cast());
        if self.may_be_running(unit) {
            self.0.retired.borrow_mut().extend(removed);
        }
    }

    /// Whether a call may be in a discarded unit without holding it.
    fn may_be_running(&self, unit: &Unit<L>) -> bool {
        unit.was_linked.get() && self.0.books.runs.get() > 0 || L::is_running(unit.code())
    }

    /// Frees the retired units that no call can be in. Dropping one may drop a function, which discards more
    /// units, so no borrow is held during a drop.
    pub(super) fn free_retired(&self) {
        let mut position = 0;
        loop {
            let mut retired = self.0.retired.borrow_mut();
            match retired.get(position) {
                Some(unit) if self.may_be_running(unit) => position += 1,
                Some(_) => {
                    let unit = retired.swap_remove(position);
                    drop((retired, unit));
                }
                None => return,
            }
        }
    }
}

impl<L: Language> Drop for Shared<L> {
    /// Functions may outlive their JIT, and must not point to its code. If a unit is still running, every
    /// unit that it could have called through a link is leaked.
    fn drop(&mut self) {
        let installed = std::mem::take(self.installed.get_mut());
        for unit in installed.values() {
            unit.function().inspect(|function| function.set_code(unit.entry(), ptr::null()));
        }
        let units = installed.into_values().chain(self.retired.take());
        let is_in_run = self.books.runs.get() > 0;
        let may_be_called = |unit: &Rc<Unit<L>>| is_in_run && L::linkable(unit.code()).is_some();
        units.filter(may_be_called).for_each(std::mem::forget);
    }
}
