//! Compiles, links and runs the units of a runtime that a catalog describes.
//!
//! Compiled code keeps no register in the interpreter, and pushes no frame there. It calls back for two
//! things: a *step*, which is one instruction, and a callee that has no code. Its exits collect the frames
//! of all compiled calls in progress, which the host then makes its own.

use std::cell::{OnceCell, RefCell};
use std::ffi::c_void;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use std::rc::Rc;

use smallvec::SmallVec;
use unheap_cranelift::catalog::{Catalog, Cells, Lowering, Runtime};
use unheap_cranelift::{Code, Signature, Status};

use super::calls::{Callee, parameters};
use super::{Bytecode, Map, Position, translate};
use crate::{
    Compilation, Compile, Entry, Error, Function, Handle, Jit, Optimized, Pending, Running,
    Translation,
};

/// The interpreter enters code only this far above the stack limit. Otherwise a function that has fallen back
/// to it for lack of stack would be entered again at once.
const STACK_MARGIN: usize = 64 << 10;

/// A language whose bytecode the [`Translator`](super::Translator) takes, and whose values a catalog describes.
///
/// Its [`Language::linkable`](crate::Language::linkable) should give [`Compiled::code`].
pub trait Native:
    Bytecode<Declarations = Catalog<Self>, Draft = Rc<Compiled<Self>>, Code = Rc<Compiled<Self>>>
    + Runtime
{
    /// The kind of a constant, where it is worth knowing.
    fn kind_of(&self, _value: &Self::Value) -> Option<Self::Kind> {
        None
    }

    /// Has the interpreter execute one instruction, for [`Translator::step`](super::Translator::step).
    /// `operands` and `results` are the registers that it reads and writes. Gives whether it has jumped.
    ///
    /// With `None`, as after an error, all compiled calls exit, and the innermost frame is at this
    /// instruction. The results are then dropped, so keep the outcome in the context.
    fn step(
        context: &mut Self::Context<'_>,
        position: &Position<Self>,
        operands: Cells<'_, Self::Value>,
        results: &mut [Self::Value],
    ) -> Option<bool>;

    /// Interprets a [direct call](super::Translator::call) whose callee has no code, or finds the native stack
    /// full. `registers` are those that are live at its start. With `None` its callers exit, as for a step.
    fn interpret(
        context: &mut Self::Context<'_>,
        callee: &Self::Prototype,
        registers: Cells<'_, Self::Value>,
    ) -> Option<Self::Value>;
}

/// A frame of the interpreter's, which compiled code has left.
pub struct Frame<L: Native> {
    position: Rc<Position<L>>,
    values: Vec<L::Value>,
    /// The unit whose exit it is, until that has been noted.
    unit: Option<Running<L>>,
}

impl<L: Native> Frame<L> {
    /// Where it is.
    pub fn position(&self) -> &Rc<Position<L>> {
        &self.position
    }

    /// Takes its live registers, in ascending order, each with its value.
    pub fn take_registers(&mut self) -> impl Iterator<Item = (usize, L::Value)> {
        self.position.registers.iter().copied().zip(self.values.drain(..))
    }
}

/// What an engine's units have in common.
struct Shared<L: Native> {
    /// Compiled code does not start below this address of the native stack.
    stack_limit: usize,
    /// The frames that have exited, innermost first, until their run takes them.
    exited: RefCell<Vec<Frame<L>>>,
}

/// A unit's code, and all that it points to.
pub struct Compiled<L: Native> {
    code: OnceCell<Code>,
    catalog: Catalog<L>,
    map: Map<L>,
    handle: Handle<L>,
    /// When the stack is too deep, the code passes this address to [`interpret`].
    prototype: Rc<L::Prototype>,
    is_function: bool,
    shared: Rc<Shared<L>>,
}

impl<L: Native> Compiled<L> {
    /// The machine code. Every unit that has been installed has some.
    pub fn code(&self) -> Option<&Code> {
        self.code.get()
    }
}

/// A [`Jit`] that needs no [`Compile`] of the host's, and that runs its units itself.
pub struct Engine<L: Native> {
    jit: Jit<L>,
    shared: Rc<Shared<L>>,
}

impl<L: Native> Engine<L> {
    /// Compiled calls may use `stack_bytes` of the native stack beyond its present depth. Deeper ones are
    /// [interpreted](Native::interpret).
    pub fn new(jit: Jit<L>, stack_bytes: usize) -> Self {
        let stack_limit = (&raw const stack_bytes).addr().saturating_sub(stack_bytes);
        Self { jit, shared: Rc::new(Shared { stack_limit, exited: RefCell::default() }) }
    }

    /// The kit.
    #[inline]
    pub fn jit(&self) -> &Jit<L> {
        &self.jit
    }

    /// [`Jit::arrive`], unless the native stack is nearly full.
    #[inline]
    pub fn arrive(&self, host: &L, function: &Rc<Function<L>>, entry: Entry) -> Option<Running<L>> {
        let has_room = (&raw const entry).addr() > self.shared.stack_limit + STACK_MARGIN;
        has_room.then(|| self.jit.arrive(function, entry, &mut Compiler(host, &self.shared)))?
    }

    /// Runs a unit. `take` gives the value of each register that is live at its entry.
    ///
    /// Gives the function's result, or else the frames at which the interpreter is to go on, outermost first.
    /// The first is the frame that was entered, and each other is a call that its predecessor is making.
    ///
    /// # Safety
    /// The host's [instructions](Bytecode::instruction) are defined for these values: they guard each before
    /// they rely on its type. The unit is this engine's.
    #[inline]
    pub unsafe fn run<'a>(
        &self,
        unit: &Running<L>,
        context: &mut L::Context<'a>,
        mut take: impl FnMut(&mut L::Context<'a>, usize) -> L::Value,
    ) -> Result<L::Value, Vec<Frame<L>>> {
        let (compiled, waiting) = (unit.code(), self.shared.exited.borrow().len());
        let entry = compiled.code().expect("an installed unit has code").entry();
        let mut transfer = SmallVec::<[L::Value; 16]>::new();
        compiled.map.parameters().iter().for_each(|&at| transfer.push(take(context, at)));
        // SAFETY: the code was made for this context, takes the values over, and gives one on a return.
        unsafe {
            transfer.set_len(0);
            let status =
                entry((&raw mut *context).cast(), null_mut(), transfer.as_mut_ptr().cast());
            if status == Status::Returned as u32 {
                return Ok(transfer.as_ptr().read());
            }
            assert_eq!(status, Status::Exited as u32, "a unit neither throws nor traps");
        }
        Err(self.take_frames(waiting))
    }

    fn take_frames(&self, waiting: usize) -> Vec<Frame<L>> {
        let mut frames = self.shared.exited.borrow_mut().split_off(waiting);
        for frame in &mut frames {
            if let Some((unit, token)) = frame.unit.take().zip(frame.position.exit) {
                self.jit.note_exit(&unit, token);
            }
        }
        frames.reverse();
        frames
    }
}

/// Saves the frames of one call that exits.
///
/// # Safety
/// The context is the runtime's, `compiled` is the address of the unit that exits, and the rest is as for
/// [`Code::exit`].
unsafe fn exit<L: Native>(context: *mut c_void, compiled: usize, id: u32, cells: *const u64) {
    // SAFETY: the caller's promise.
    unsafe {
        let compiled = &*(compiled as *const Compiled<L>);
        let save = |token, values| {
            let position = Rc::clone(compiled.map.position(token));
            let unit = position.exit.and_then(|_| compiled.handle.unit());
            compiled.shared.exited.borrow_mut().push(Frame { position, values, unit });
        };
        let exit = compiled.code().expect("the unit has code").exit(id, cells);
        compiled.catalog.recover(&exit, &mut *context.cast(), save).expect("the tables are valid");
    }
}

/// The fallback of a function's link.
///
/// # Safety
/// The context is the runtime's, `prototype` is the address in a live `Rc`, and `transfer` hands over the
/// function's parameters.
unsafe extern "C-unwind" fn interpret<L: Native>(
    context: *mut c_void,
    _: *mut c_void,
    transfer: *mut u64,
    prototype: usize,
) -> u32 {
    // SAFETY: the caller's promise. There is always room for a result.
    unsafe {
        let prototype = ManuallyDrop::new(Rc::from_raw(prototype as *const L::Prototype));
        let registers = Cells::new(transfer.cast(), parameters::<L>(&prototype).count());
        let result = L::interpret(&mut *context.cast(), &prototype, registers);
        result.map_or(Status::Exited, |result| {
            transfer.cast::<L::Value>().write(result);
            Status::Returned
        }) as u32
    }
}

struct Compiler<'a, L: Native>(&'a L, &'a Rc<Shared<L>>);

impl<L: Native> Compile<L> for Compiler<'_, L> {
    fn translate(
        &mut self,
        compilation: &mut Compilation<L>,
    ) -> Result<Translation<L::Draft>, Error> {
        let Translation { module, function, draft: (map, catalog) } =
            translate(self.0, compilation)?;
        let draft = Rc::new(Compiled {
            code: OnceCell::new(),
            catalog,
            map,
            handle: compilation.handle(),
            prototype: Rc::clone(compilation.function().source()),
            is_function: compilation.entry() == Entry::Call,
            shared: Rc::clone(self.1),
        });
        Ok(Translation { module, function, draft })
    }

    fn lower(
        &mut self,
        optimized: &mut Optimized<'_>,
        compiled: L::Draft,
    ) -> Result<Pending<L::Code>, Error> {
        let mut lowering =
            Lowering::new(&compiled.catalog, exit::<L>, Rc::as_ptr(&compiled) as usize);
        if compiled.is_function {
            let prototype = Rc::as_ptr(&compiled.prototype) as usize;
            lowering = lowering.linkable(self.1.stack_limit, interpret::<L>, prototype);
        }
        for Callee { func, function, prototype } in &compiled.map.callees {
            let decl = optimized.module().func(*func);
            let signature = Signature::on_host(&lowering, decl.params(), decl.results());
            let function = function.upgrade().ok_or("a callee has been dropped")?;
            let data = Rc::as_ptr(prototype) as usize;
            let link = optimized.link(&function, |it| it.link(&signature, interpret::<L>, data))?;
            lowering = lowering.with_link(*func, link);
        }
        Ok(optimized.emit(&mut lowering)?.map(move |code| {
            compiled.code.get_or_init(|| code);
            compiled
        }))
    }
}

impl<L: Native> fmt::Debug for Frame<L> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.position.fmt(formatter)
    }
}

impl<L: Native> fmt::Debug for Compiled<L> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Compiled").field("map", &self.map).finish_non_exhaustive()
    }
}

impl<L: Native> fmt::Debug for Engine<L> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Engine").field("jit", &self.jit).finish_non_exhaustive()
    }
}
