//! Host operations that enter and leave the lock of an object.

use super::{ArgUse, HostOpDecl, Module};
use crate::ir::error::ensure;
use crate::ir::{Error, HeapClass, HostOp, Repr};

/// What an operation does with the lock of its argument. On a virtual object both kinds are removed, and
/// a materialization or an exit enters the locks that are held then, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lock {
    /// It takes the lock, once more if it holds it already.
    Enter,
    /// It gives up what this operation took last of that object.
    Leave(HostOp),
}

/// Locks.
impl Module {
    /// Checks an operation that enters or leaves a lock. A pass may put one anywhere.
    pub(super) fn check_lock(&self, decl: &HostOpDecl, lock: Lock) -> Result<(), Error> {
        let name = decl.name();
        let takes_object = matches!(decl.params(), [param] if param.ty().repr() == Repr::Ref
            && !param.passing().is_owned()
            && !param.usage().contains(ArgUse::IGNORED_WHEN_VIRTUAL));
        ensure!(
            takes_object && decl.rest().is_none() && decl.results().is_empty(),
            "`{name}` is for a lock, so it must take one borrowed `ref`, not be ignored when that is virtual, and have no result"
        );
        ensure!(
            !decl.may_throw() && !decl.may_collect() && decl.slots().is_none(),
            "`{name}` is for a lock, so it cannot throw, collect or touch a slot"
        );
        ensure!(!decl.writes().is_empty(), "`{name}` is for a lock, so it must write some class");
        if let Lock::Leave(enter) = lock {
            self.check(enter)?;
            let enter = self.host_op(enter);
            ensure!(
                enter.lock() == Some(Lock::Enter),
                "`{name}` leaves `{}`, which enters no lock",
                enter.name()
            );
        }
        Ok(())
    }

    /// Whether any operation enters or leaves a lock.
    pub(crate) fn has_locks(&self) -> bool {
        !self.lock_classes.is_empty()
    }

    /// Whether code that writes these classes may enter or leave a lock.
    pub(crate) fn may_lock(&self, writes: &[HeapClass]) -> bool {
        self.lock_classes
            .iter()
            .any(|&class| writes.iter().any(|&outer| self.class_contains(outer, class)))
    }
}
