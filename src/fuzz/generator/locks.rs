//! Statements that hold locks. One that jumps or throws out of them leaves its lock held.

use super::Writer;
use super::declarations::{host_op, layout};
use crate::ir::{Op, Value};

impl Writer<'_> {
    /// Locks one or two objects, which are often new, around other statements.
    pub(super) fn hold_locks(&mut self) {
        let overlaps = self.random.one_in(3);
        self.with_lockable(|this, outer| {
            let leave_outer = this.enter_lock(outer);
            this.scoped(|this| this.statements(2));
            if !overlaps {
                this.emit(leave_outer, &[outer]);
                return;
            }
            let inner = this.code.new_object(layout("Cell"), &[]);
            let mut held = [(leave_outer, outer), (this.enter_lock(inner), inner)];
            this.scoped(|this| {
                this.declare(inner);
                this.statements(3);
            });
            if !this.random.one_in(4) {
                held.reverse();
            }
            held.into_iter().for_each(|(leave, object)| _ = this.emit(leave, &[object]));
        });
    }

    fn with_lockable(&mut self, write: impl FnOnce(&mut Self, Value)) {
        if self.random.one_in(2) {
            self.allocate();
        }
        self.with_object(
            |this, layout| this.module().layout(layout).has_identity(),
            |this, object, _| write(this, object),
        );
    }

    /// Returns the operation that leaves the lock.
    fn enter_lock(&mut self, object: Value) -> Op {
        let pair = self.random.of(&[["lock", "unlock"], ["lock", "unlock"], ["acquire", "yield"]]);
        let [enter, leave] = pair.map(|name| Op::Host(host_op(name), None));
        self.emit(enter, &[object]);
        leave
    }
}
