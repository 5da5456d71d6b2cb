//! What an instruction does besides yielding results.

use std::borrow::Cow;
use std::slice::from_ref;

use super::op::Kind;
use super::{Function, HeapClass, HostOp, Inst, Module, Op, SlotAccess, SlotSet};

/// An instruction's effects, each of which forbids some transformation.
///
/// They leave out what a frame state reads: an exit observes its live slots and all the heap that
/// its operands or outside code can reach. Returning and unwinding likewise observe the heap and the
/// slots that are live on return.
#[derive(Clone, Copy, Debug)]
pub struct Effects<'a> {
    reads: &'a [HeapClass],
    writes: &'a [HeapClass],
    may_throw: bool,
    may_collect: bool,
    removable: bool,
    repeatable: bool,
}

impl<'a> Effects<'a> {
    /// A write to one of these cannot be dropped or moved past it, and may change its results.
    /// A load of an immutable field reads nothing.
    pub fn reads(&self) -> &'a [HeapClass] {
        self.reads
    }

    /// What is known of these before it is not known after it. It may also leave them unchanged.
    pub fn writes(&self) -> &'a [HeapClass] {
        self.writes
    }

    /// It may take its exception edge or, having none, unwind out of the function.
    pub fn may_throw(&self) -> bool {
        self.may_throw
    }

    /// A collector may run, and reads the slots of [`Module::collector_slots`].
    pub fn may_collect(&self) -> bool {
        self.may_collect
    }

    /// It may be dropped when its results are unused.
    pub fn is_removable(&self) -> bool {
        self.removable
    }

    /// Whether running it again, with the same arguments and no write to [`reads`](Self::reads) in
    /// between, yields the same results and does nothing new. That holds of guards and checks,
    /// since the second cannot fail.
    pub fn is_repeatable(&self) -> bool {
        self.repeatable
    }
}

static EVERYTHING: [HeapClass; 1] = [HeapClass::ALL];
static IO: [HeapClass; 1] = [HeapClass::IO];
static HEADER: [HeapClass; 1] = [HeapClass::HEADER];

/// Effects.
impl Function {
    /// An instruction's effects. A call of a module's function is taken to do anything; its
    /// [summary](crate::analysis::Summary) is more precise.
    // Most callers ask one question, and inlining drops the work for the others.
    #[inline(always)]
    pub fn effects<'a>(&'a self, inst: Inst, module: &'a Module) -> Effects<'a> {
        let op = &self.insts[inst].op;
        let kind = op.kind();
        let mut effects = Effects {
            reads: &[],
            writes: &[],
            may_throw: kind == Kind::Check && self.handler(inst).is_some(),
            may_collect: false,
            removable: matches!(kind, Kind::Pure | Kind::Reads),
            repeatable: matches!(kind, Kind::Pure | Kind::Reads | Kind::Guard | Kind::Check),
        };
        match op {
            Op::Load(field) | Op::LoadElement(field) | Op::HasField(field) => {
                let field = module.field(*field);
                if field.is_mutable() {
                    effects.reads = from_ref(&field.class);
                }
            }
            Op::Store(field)
            | Op::StoreElement(field)
            | Op::Fill(field)
            | Op::AddField(field)
            | Op::RemoveField(field) => {
                effects.writes = from_ref(&module.field(*field).class);
            }
            Op::Copy(field, source) => {
                effects.writes = from_ref(&module.field(*field).class);
                if module.field(*source).is_mutable() {
                    effects.reads = from_ref(&module.field(*source).class);
                }
            }
            Op::HasLayout(layout) if module.layout(*layout).is_changing() => {
                effects.reads = &HEADER
            }
            Op::LoadWeak(_) | Op::StoreWeak(_) => (effects.reads, effects.writes) = (&IO, &IO),
            Op::IsFrozen => effects.reads = &HEADER,
            Op::Freeze => effects.writes = &HEADER,
            Op::SetLayout(layout) => effects.writes = module.written_by_change_to(*layout),
            Op::LoadGlobal(global) => effects.reads = from_ref(&module.global(*global).class),
            Op::StoreGlobal(global) => effects.writes = from_ref(&module.global(*global).class),
            Op::LoadRaw(_, class) => effects.reads = from_ref(class),
            Op::StoreRaw(_, class) => effects.writes = from_ref(class),
            Op::New(_) | Op::GetStack(..) | Op::GuardStack(..) | Op::Catch | Op::Profile => {
                effects.repeatable = false
            }
            Op::InvalidationPoint(_) => effects.reads = &EVERYTHING,
            Op::Throw => effects.may_throw = true,
            Op::Call(..) | Op::CallClosure(..) | Op::CallIndirect(_) => {
                (effects.reads, effects.writes) = (&EVERYTHING, &EVERYTHING);
                (effects.may_throw, effects.may_collect) = (true, true);
            }
            Op::Host(host_op, _) => return self.host_effects(inst, module, *host_op),
            _ => {}
        }
        effects
    }

    fn host_effects<'a>(&self, inst: Inst, module: &'a Module, host_op: HostOp) -> Effects<'a> {
        let (decl, slots) = (module.host_op(host_op), self.slot_access(inst, module));
        let removable = decl.writes().is_empty()
            && !decl.may_throw()
            && !decl.may_collect()
            && slots.may_write().is_empty()
            && slots.writes().is_empty();
        Effects {
            reads: decl.reads(),
            writes: decl.writes(),
            may_throw: decl.may_throw(),
            may_collect: decl.may_collect(),
            removable,
            repeatable: removable && !decl.may_allocate() && slots.is_none(),
        }
    }

    /// The slots that an instruction itself touches, apart from those of its frame state, of a
    /// collector, and of leaving the function. `kill_stack` counts as a write.
    pub fn slot_access<'a>(&'a self, inst: Inst, module: &'a Module) -> Cow<'a, SlotAccess> {
        let none = SlotAccess::none();
        Cow::Owned(match self.op(inst) {
            Op::Host(_, Some(access)) => return Cow::Borrowed(self.slot_override(access)),
            Op::Host(host_op, None) => return Cow::Borrowed(module.host_op(host_op).slots()),
            Op::PutStack(slot) | Op::KillStack(slot) | Op::ReleaseStack(slot) => {
                none.with_writes(slot.into())
            }
            Op::GetStack(slot, _) | Op::GuardStack(slot, _) => none.with_reads(slot.into()),
            Op::Call(_, base) | Op::CallClosure(_, base) | Op::CallIndirect(base) => {
                let frame = SlotSet::range(base.index()..);
                none.with_reads(frame.clone()).with_may_write(frame)
            }
            _ => none,
        })
    }
}
