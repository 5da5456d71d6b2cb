//! Makes a function, front to back.

mod shorthand;
mod variables;

use super::{
    Block, Const, Editor, Error, Frame, FrameData, Func, Function, Inst, Module, NewInst, Op,
    Origin, Place, Position, Resume, SlotInfo, State, StateData, Type, Value,
};

/// Appends instructions to the current block, makes SSA form of variables, and keeps track of
/// inlined frames.
///
/// Misuse does not panic: the call returns a placeholder, and [`finish`](Self::finish) the first
/// error.
///
/// ```
/// use unheap::ir::{BinaryOp, Builder, Cond, Module, Type};
///
/// let mut module = Module::new();
/// let mut builder = Builder::new(&mut module, "sum_to", &[Type::I64], &[Type::I64]);
/// let (zero, one) = (builder.constant(0i64), builder.constant(1i64));
/// let (sum, left) = (builder.variable(Type::I64), builder.variable(Type::I64));
/// builder.set(sum, zero);
/// builder.set(left, builder.params()[0]);
/// let (body, done) = (builder.block(), builder.block());
/// builder.jump(body, &[]);
///
/// builder.switch_to(body);
/// let (old_sum, old_left) = (builder.get(sum), builder.get(left));
/// let new_sum = builder.binary(BinaryOp::Add, old_sum, old_left);
/// let new_left = builder.binary(BinaryOp::Sub, old_left, one);
/// builder.set(sum, new_sum);
/// builder.set(left, new_left);
/// let again = builder.compare(Cond::Gt, new_left, zero);
/// builder.branch(again, body, done);
///
/// builder.switch_to(done);
/// builder.ret(&[new_sum]);
/// let function = builder.finish()?;
/// assert_eq!(function.params(body).len(), 2);
/// # Ok::<(), unheap::ir::Error>(())
/// ```
#[derive(Debug)]
pub struct Builder<'a> {
    module: &'a mut Module,
    function: Function,
    error: Option<Error>,
    block: Block,
    origin: Option<Origin>,
    /// The frame of the innermost call that is being inlined.
    caller: Option<Frame>,
    variables: variables::Variables,
}

impl<'a> Builder<'a> {
    /// Starts a function, at its entry block.
    pub fn new(
        module: &'a mut Module,
        name: impl Into<String>,
        params: &[Type],
        results: &[Type],
    ) -> Self {
        let error = params.iter().chain(results).find_map(|&ty| module.check_type(ty).err());
        let widen = |types: &[Type]| types.iter().map(|ty| ty.repr().into()).collect::<Vec<_>>();
        let function = match error {
            None => Function::new(name, params, results),
            Some(_) => Function::new(name, &widen(params), &widen(results)),
        };
        let (block, variables) = (function.entry(), variables::Variables::default());
        Self { module, function, error, block, origin: None, caller: None, variables }
    }

    /// Starts the body of a declared function, as when calls to it have been built already.
    pub fn for_func(module: &'a mut Module, func: Func) -> Self {
        match module.check(func).map(|()| module.func(func).clone()) {
            Ok(decl) => Self::new(module, decl.name(), decl.params(), decl.results()),
            Err(error) => Self { error: Some(error), ..Self::new(module, "", &[], &[]) },
        }
    }

    /// Resolves the variables, and returns the function or the first misuse. Blocks that nothing
    /// reaches are dropped, and need not be finished. [`verify`](super::verify()) checks the rest.
    pub fn finish(mut self) -> Result<Function, Error> {
        if let Some(error) = self.error {
            return Err(error);
        }
        let mut editor = Editor::batching(&mut self.function, self.module);
        self.variables.resolve(&mut editor);
        editor.finish().map(|()| self.function)
    }

    /// The declarations.
    pub fn module(&self) -> &Module {
        self.module
    }

    /// The declarations, to append to.
    pub fn module_mut(&mut self) -> &mut Module {
        self.module
    }

    /// The function so far.
    pub fn function(&self) -> &Function {
        &self.function
    }

    /// Lends an editor, for what the builder has no method for.
    #[inline]
    pub fn edit<R>(&mut self, edit: impl FnOnce(&mut Editor<'_>) -> R) -> R {
        let mut editor = Editor::new(&mut self.function, self.module);
        let result = edit(&mut editor);
        if let Err(error) = editor.finish() {
            self.error.get_or_insert(error);
        }
        result
    }

    #[cold]
    fn fail(&mut self, error: Error) {
        self.edit(|editor| editor.fail(error));
    }

    /// The function's parameters.
    pub fn params(&self) -> &[Value] {
        self.function.params(self.function.entry())
    }

    /// Declares the function's slots.
    pub fn set_slots(&mut self, slots: SlotInfo) {
        self.edit(|editor| editor.set_slots(slots));
    }

    /// Adds an empty block.
    pub fn block(&mut self) -> Block {
        self.edit(|editor| editor.add_block())
    }

    /// Appends a parameter to a block.
    pub fn param(&mut self, block: Block, ty: Type) -> Value {
        self.edit(|editor| editor.add_param(block, ty))
    }

    /// Says how often a block runs for each run of the entry.
    pub fn set_frequency(&mut self, block: Block, frequency: f32) {
        self.edit(|editor| editor.set_frequency(block, Some(frequency)));
    }

    /// The block that instructions are appended to.
    pub fn current_block(&self) -> Block {
        self.block
    }

    /// Whether the current block has its terminator.
    #[inline]
    pub fn is_terminated(&self) -> bool {
        self.function.is_finished(self.block)
    }

    /// Appends to this block from now on.
    pub fn switch_to(&mut self, block: Block) {
        if self.function.has_block(block) {
            self.block = block;
        } else {
            self.fail(Error::new(format!("{block} is not a block of this function")));
        }
    }

    /// Labels the instructions from now on.
    pub fn set_origin(&mut self, origin: impl Into<Option<Origin>>) {
        self.origin = origin.into();
    }

    /// The value of a constant.
    pub fn constant(&mut self, constant: impl Into<Const>) -> Value {
        self.edit(|editor| editor.constant(constant))
    }

    /// Appends any instruction.
    #[inline]
    pub fn emit(&mut self, new: NewInst<'_>) -> Inst {
        let (end, new) = self.prepare(new);
        self.edit(|editor| editor.insert(end, new))
    }

    /// Appends any instruction that has a result, and returns the first.
    #[inline]
    pub fn emit_value(&mut self, new: NewInst<'_>) -> Value {
        let (end, new) = self.prepare(new);
        self.edit(|editor| editor.insert_value(end, new))
    }

    #[inline]
    fn prepare<'n>(&mut self, new: NewInst<'n>) -> (Position, NewInst<'n>) {
        if self.is_terminated() {
            self.fail(
                Error::new("an instruction follows the block's terminator")
                    .at(Place::Block(self.block)),
            );
        }
        (Position::End(self.block), new.with_origin(new.origin.or(self.origin)))
    }

    /// Ends the block with an operation and its edges, each a target and its arguments.
    pub fn terminate(&mut self, op: Op, args: &[Value], edges: &[(Block, &[Value])]) -> Inst {
        let (block, inst) = (self.block, self.emit(NewInst::new(op, args)));
        self.edit(|editor| {
            edges.iter().for_each(|&(target, args)| _ = editor.add_edge(block, target, args))
        });
        inst
    }

    /// Gives the call or check just appended an exception edge, and goes on in a new block.
    /// Returns the new, empty block of the handler, in which [`catch`](Self::catch) gives the exception.
    pub fn add_handler(&mut self) -> Block {
        let (block, normal, handler) = (self.block, self.block(), self.block());
        let last = self.function.last_inst(block).filter(|_| !self.is_terminated());
        if !last.is_some_and(|last| self.function.op(last).accepts_handler()) {
            self.fail(
                Error::new("only a call or a check can be given a handler").at(Place::Block(block)),
            );
        }
        self.edit(|editor| {
            editor.set_frequency(normal, editor.frequency(block));
            editor.add_edge(block, normal, &[]);
            editor.add_edge(block, handler, &[]);
        });
        self.block = normal;
        handler
    }

    /// Sends the exception of the call or check just appended to a block that takes it as its one
    /// parameter, and goes on in a new block. Any number of calls may share that block.
    pub fn unwind_to(&mut self, handler: Block) {
        let (landing, normal) = (self.add_handler(), self.block);
        self.switch_to(landing);
        let exception = self.catch();
        self.jump(handler, &[exception]);
        self.switch_to(normal);
    }

    /// A frame state of this frame, inside the calls that are being inlined.
    pub fn state(&mut self, frame: FrameData<'_>) -> State {
        let frame = self.chain(frame);
        self.edit(|editor| editor.add_state(StateData::new(frame)))
    }

    /// Starts to inline a call. `caller` is the caller's frame, which resumes [after](Resume::After)
    /// the call; until [`pop_frame`](Self::pop_frame) it is the parent in every new state.
    pub fn push_frame(&mut self, caller: FrameData<'_>) {
        if caller.resume() == Resume::Before {
            self.fail(Error::new(
                "the frame of an inlined call's caller must resume after its token",
            ));
        }
        self.caller = Some(self.chain(caller));
    }

    /// Ends the innermost inlined call.
    pub fn pop_frame(&mut self) {
        match self.caller {
            Some(caller) => self.caller = self.function.frame(caller).parent(),
            None => self.fail(Error::new("`pop_frame` has no frame to pop")),
        }
    }

    /// A frame that names its own parent keeps it.
    fn chain(&mut self, frame: FrameData<'_>) -> Frame {
        let parent = frame.parent().or(self.caller);
        self.edit(|editor| editor.add_frame(frame.with_parent(parent)))
    }
}
