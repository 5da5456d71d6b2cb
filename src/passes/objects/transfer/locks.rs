//! Calls in a module that has [locks](crate::passes::objects::locks).

use smallvec::SmallVec;

use super::Visit;
use crate::ir::{HostOp, Lock, Op};
use crate::passes::objects::heap::Object;
use crate::passes::objects::locks::{HeldLock, MAX_HELD};
use crate::passes::objects::plan::{Event, Note, Step};
use crate::passes::objects::reason::EscapeReason;

impl Visit<'_, '_, '_> {
    /// Removes an operation that enters or leaves the lock of a virtual object, and says whether it
    /// did. Before a call that stays and may take a lock, it materializes the objects whose locks
    /// must come first.
    pub(super) fn try_remove_lock(&mut self) -> bool {
        self.planner.forget_taken_locks();
        let lock = match self.op {
            Op::Host(op, _) => self.module.host_op(op).lock().map(|lock| (op, lock)),
            _ => None,
        };
        let Some((op, lock)) = lock else {
            if !self.planner.locks.is_empty() && self.may_take_lock() {
                self.take_locks(None);
            }
            return false;
        };
        let object = self.planner.object_of(self.args[0]);
        let removable = object.filter(|_| self.function.handler(self.inst).is_none());
        let is_removed = removable.is_some_and(|object| match lock {
            Lock::Enter => self.try_enter(object, op),
            Lock::Leave(enter) => self.try_leave(object, enter),
        });
        if is_removed {
            self.planner.log(Step::Remove);
        } else if lock == Lock::Enter {
            self.take_locks(object);
        }
        is_removed
    }

    fn try_enter(&mut self, object: Object, enter: HostOp) -> bool {
        let (planner, module) = (&mut *self.planner, self.module);
        let shapes = planner.record(object).form.shapes;
        let may_wait = planner.is_plainly_virtual(object)
            && planner.shapes.each(shapes).all(|shape| module.layout(shape.layout).has_identity())
            && planner.locks.len() < MAX_HELD
            && !planner.real_locks.contains(self.inst);
        if may_wait {
            planner.components.mention(object);
            planner.locks.push(HeldLock { object, enter, site: self.inst });
        }
        may_wait
    }

    fn try_leave(&mut self, object: Object, enter: HostOp) -> bool {
        let planner = &mut *self.planner;
        let position =
            planner.locks.iter().rposition(|it| (it.object, it.enter) == (object, enter));
        let Some(position) = position else { return false };
        planner.locks.remove(position);
        planner.components.mention(object);
        planner.costs.note_useful(object);
        planner.note_event(Event::Noted(object, Note::Unlocked));
        true
    }

    /// Whether a call runs code that may take a lock, and then exit or return with it.
    fn may_take_lock(&mut self) -> bool {
        let module = self.module;
        if let Op::Host(op, _) = self.op {
            // It may call a closure that it has been given, now or earlier.
            return module.may_lock(module.host_op(op).writes());
        }
        let Some(callee) = self.callee() else { return true };
        let summaries = self.planner.analyses.summaries();
        module.may_lock(summaries.of_call(callee, self.function.state_of(self.inst)).writes())
    }

    /// Materializes every object whose lock is held, and `also`.
    fn take_locks(&mut self, also: Option<Object>) {
        let locked = self.planner.locks.iter().map(|lock| lock.object);
        let objects: SmallVec<[Object; 4]> = locked.chain(also).collect();
        self.planner.materialize_for(&objects, EscapeReason::Locked, |_, _| false);
    }
}
