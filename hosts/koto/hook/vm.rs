//! What a JIT needs of the VM's private state. `vm.patch` makes this a child of Koto's `vm` module.

use std::cell::{Cell, OnceCell};
use std::mem::{take, transmute};
use std::rc::{Rc, Weak};

use super::*;
pub use super::{ControlFlow, NonLocals};
use crate::PtrMut;
pub use crate::types::{FunctionContext, value::RegisterSlice};

pub trait Hook {
    /// Follows the start of a function, or a back edge. It may run the frame further, or to its end.
    fn arrive(&self, vm: &mut KotoVm, is_loop: bool) -> Result<ControlFlow>;
    /// Precedes each instruction of a frame that is [watched](KotoVm::watch).
    fn observe(&self, vm: &mut KotoVm);
    /// Precedes a change to the entries at this address, which have a [`weak`] reference.
    fn note_write(&self, address: usize);
}

thread_local!(static HOOK: OnceCell<Weak<dyn Hook>> = const { OnceCell::new() });
thread_local!(static SILENCE: Cell<u32> = const { Cell::new(u32::MAX) });

/// Gives all the VMs of this thread their one hook, for as long as that lives.
pub fn install(hook: Weak<dyn Hook>) {
    HOOK.with(|it| it.set(hook)).expect("there is no hook yet");
    pass_over(0);
}

#[inline]
fn hook() -> Option<Rc<dyn Hook>> {
    HOOK.with(|it| it.get()?.upgrade())
}

/// Has the VMs of this thread skip this many arrivals before they report one.
pub fn pass_over(arrivals: u32) {
    SILENCE.set(arrivals);
}

#[inline]
pub(super) fn is_due() -> bool {
    SILENCE.get().checked_sub(1).map(pass_over).is_none()
}

fn as_rc(cell: &PtrMut<ValueMap>) -> &Rc<KCell<ValueMap>> {
    // SAFETY: without the feature `arc`, a `Ptr` has an `Rc` for its only field.
    unsafe { transmute(cell) }
}

/// Koto makes no weak references, so having one marks a map whose changes are reported.
pub fn weak(map: &KMap) -> Weak<KCell<ValueMap>> {
    Rc::downgrade(as_rc(map.cell()))
}

pub(crate) fn note_write(cell: &PtrMut<ValueMap>) {
    if let Some(hook) = (Rc::weak_count(as_rc(cell)) > 0).then(hook).flatten() {
        hook.note_write(Rc::as_ptr(as_rc(cell)).addr());
    }
}

/// The path of code that stands in for a native function, and so appears in no stack trace.
pub const HIDDEN: &str = "\0core";

pub(crate) fn is_hidden(chunk: &Chunk) -> bool {
    chunk.path.as_deref() == Some(HIDDEN)
}

/// Publishes where the private fields of iterators lie.
macro_rules! offsets {
    ($($name:ident: $owner:ident($($field:ident),*)),*) => {
        impl KIterator {
            $(pub const $name: &[usize] = &[$(std::mem::offset_of!($owner, $field)),*];)*
        }
    };
}
pub(crate) use offsets;

/// What the hook keeps in each VM.
#[derive(Clone, Default)]
pub(super) struct State {
    pub(super) is_watched: bool,
    /// Whether the next run of the interpreter is to execute one instruction, and catch nothing.
    pub(super) is_step: bool,
    /// The trace that a `catch` sees. In Koto it ends at the last native function that the error has left. So
    /// a frame that the JIT runs separately must add nothing to it, and a hidden one counts as native.
    caught_trace: Vec<InstructionFrame>,
    /// Whether the error in flight has come out of `finish_call`, and is not new.
    is_relayed: bool,
    /// The address of the head of a loop that the hook does not want to hear of.
    ignored_loop: usize,
}

impl State {
    pub(super) fn note_thrown(&mut self, error: &Error) {
        if !take(&mut self.is_relayed) {
            self.caught_trace.clone_from(&error.trace);
        }
    }

    pub(super) fn note_unwinding(&mut self, frame: &Frame, error: &Error) {
        if is_hidden(&frame.chunk) {
            self.caught_trace.clone_from(&error.trace);
        }
    }

    pub(super) fn as_caught(&mut self, error: Error) -> Error {
        Error { trace: take(&mut self.caught_trace), ..error }
    }
}

impl NonLocals {
    /// Where a name is looked up, in order.
    pub fn sources(&self) -> Vec<KValue> {
        let imports = self.wildcard_imports.iter().flat_map(|all| all.iter().rev().cloned());
        imports.chain([self.module_exports.clone().into()]).collect()
    }

    /// The pointers that make it up.
    pub fn pointers(&self) -> [usize; 3] {
        // SAFETY: it has no padding.
        unsafe { std::mem::transmute_copy(self) }
    }
}

/// These work on the innermost frame.
impl KotoVm {
    #[inline]
    pub(super) fn arrive(&mut self, is_loop: bool) -> Result<ControlFlow> {
        let hook = hook().filter(|_| !is_loop || self.hook.ignored_loop != self.address());
        hook.map_or(Ok(ControlFlow::Continue), |hook| hook.arrive(self, is_loop))
    }

    fn address(&self) -> usize {
        self.reader.chunk.bytes.as_ptr().addr() + self.reader.ip
    }

    /// Reports the loop that starts here no more, until another is ignored.
    pub fn ignore_loop(&mut self) {
        self.hook.ignored_loop = self.address();
    }

    #[cold]
    pub(super) fn observe(&mut self) {
        hook().inspect(|hook| hook.observe(self));
    }

    pub fn watch(&mut self, is_watched: bool) {
        (self.hook.is_watched, self.frame_mut().is_watched) = (is_watched, is_watched);
    }

    /// The chunk, and the offsets of the current instruction and the next.
    pub fn position(&self) -> (&Ptr<Chunk>, u32, u32) {
        (&self.reader.chunk, self.instruction_ip, self.ip())
    }

    /// Each frame's chunk, the offset of its current instruction, and its registers. The innermost is last.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = (&Ptr<Chunk>, u32, &[KValue])> {
        self.call_stack.iter().enumerate().map(|(depth, frame)| {
            let is_last = depth + 1 == self.call_stack.len();
            let ip = if is_last { self.instruction_ip } else { frame.return_instruction_ip };
            (&frame.chunk, ip, self.registers.get(frame.register_base..).unwrap_or_default())
        })
    }

    #[inline]
    pub fn move_to(&mut self, chunk: &Ptr<Chunk>, current: u32, next: u32) {
        if !Ptr::ptr_eq(chunk, &self.reader.chunk) {
            (self.reader.chunk, self.frame_mut().chunk) = (chunk.clone(), chunk.clone());
        }
        (self.instruction_ip, self.reader.ip) = (current, next as usize);
    }

    #[inline]
    pub fn frame_registers(&mut self) -> &mut [KValue] {
        &mut self.registers[self.register_base..]
    }

    /// Says how many registers the frame needs. Any further ones stay, unless `is_exact`.
    #[inline]
    pub fn require_registers(&mut self, count: usize, is_exact: bool) {
        self.frame_mut().required_registers = count as u8;
        self.min_frame_registers = self.register_base + count;
        if is_exact || self.registers.len() < self.min_frame_registers {
            self.registers.resize_with(self.min_frame_registers, KValue::default);
        }
    }

    pub fn scope(&mut self) -> &mut Option<NonLocals> {
        &mut self.frame_mut().non_locals
    }

    pub fn catches(&mut self) -> &mut Vec<(u8, u32)> {
        &mut self.frame_mut().catch_stack
    }

    /// The sequences and the strings under construction, which all frames share.
    pub fn builders(&mut self) -> (&mut Vec<Vec<KValue>>, &mut Vec<String>) {
        (&mut self.sequence_builders, &mut self.string_builders)
    }

    /// Executes the next instruction, and any call that it starts. It goes through the VM's own loop, which a
    /// second caller of `execute_instruction` would make several percent slower.
    pub fn step(&mut self) -> Result<()> {
        let depth = self.call_stack.len();
        self.hook.is_step = true;
        self.execute_instructions()?;
        if self.call_stack.len() > depth {
            let result = self.finish_call()?;
            self.frame().return_value_register.inspect(|&at| self.set_register(at, result));
        }
        Ok(())
    }

    /// Pushes the frame of a callee, whose registers start at `base` of this one's.
    pub fn begin_call(&mut self, chunk: &Ptr<Chunk>, ip: u32, base: u8, result: Option<u8>) {
        self.push_frame(chunk.clone(), ip, base, result, None);
    }

    /// Interprets the frame until it returns.
    pub fn finish_call(&mut self) -> Result<KValue> {
        self.frame_mut().execution_barrier = true;
        let result = self.execute_instructions();
        if result.is_err() {
            self.hook.is_relayed = true;
            self.pop_frame(KValue::Null)?;
        }
        self.registers.resize_with(self.min_frame_registers, KValue::default);
        result
    }

    pub fn return_with(&mut self, result: KValue) -> Result<ControlFlow> {
        Ok(self.pop_frame(result)?.map_or(ControlFlow::Continue, ControlFlow::Return))
    }
}
