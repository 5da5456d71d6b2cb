//! The locks that a run holds. An observer sees those of the objects that it sees, in the order of their taking.

use super::log::EntryKind;
use super::operations::Operation;
use super::script::Observer;
use super::view::{Naming, View};
use super::{Heap, Model};
use crate::interp::fault::require;
use crate::interp::{Datum, Fault, FaultKind};
use crate::ir::{HostOp, Lock};

impl<H: Heap> Model<'_, H> {
    /// Runs an operation that enters or leaves a lock. A pass may remove it or put it off, so it is logged
    /// only for an object that an effect has seen, which cannot be virtual.
    pub(super) fn use_lock(
        &mut self,
        operation: &Operation<'_, '_>,
        lock: Lock,
    ) -> Result<(), Fault> {
        let name = operation.decl.name();
        let object = operation.args.first().and_then(|&arg| self.object_in(arg));
        let object =
            object.ok_or_else(|| Fault::new(FaultKind::WrongType, "the object is null"))?;
        require!(self.has_identity(object), Undefined, "an object without identity is locked");
        match (lock, operation.observer) {
            (Lock::Leave(enter), _) => {
                let position = self.locks.iter().rposition(|&held| held == (enter, object));
                let not_held = || {
                    Fault::new(
                        FaultKind::Undefined,
                        format!("`{name}` leaves a lock that is not held"),
                    )
                };
                self.locks.remove(position.ok_or_else(not_held)?);
            }
            (_, Observer::Unknown(callee)) => {
                self.locks.extend(self.module.func(callee).behaviour().map(|enter| (enter, object)))
            }
            (_, Observer::Operation(enter)) => self.locks.push((enter, object)),
            _ => unreachable!("only operations and functions are performed"),
        }
        if self.is_named(object) {
            let mut view = self.open_view(Naming::Known, self.role.as_text);
            self.show_call(&mut view, operation, |_| false);
            self.show_world(&mut view, operation.decl.reads(), true)?;
            self.show_locks(&mut view, &[])?;
            self.log(EntryKind::Effect, view, 0);
        }
        Ok(())
    }

    /// Shows the locks of the objects that the view has met, and then those that an exit takes again.
    pub(super) fn show_locks(
        &mut self,
        view: &mut View,
        retaken: &[(HostOp, Datum)],
    ) -> Result<(), Fault> {
        self.charge(self.locks.len() + retaken.len())?;
        let held = self.locks.iter().chain(retaken).filter(|lock| view.has_met(lock.1));
        for (enter, object) in held.copied().collect::<Vec<_>>() {
            view.put(
                !(enter.index() as u64),
                format_args!("holds {}(", self.module.host_op(enter).name()),
            );
            self.show(view, object, false);
            view.say(format_args!(")\n"));
        }
        Ok(())
    }
}
