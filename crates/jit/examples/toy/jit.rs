//! The JIT: the interpreter's types as the compiler sees them, a translation to IR, and the way back.

use std::rc::Rc;

use unheap::ir::{
    self, BinaryOp, Block, Builder, Cond, Field, FrameData, HostOp, HostOpDecl, Layout, LayoutDecl,
    Module, Repr, Resume, Slot, SlotAccess, SlotInfo, SlotSet, State, Tag, Type,
};
use unheap_cranelift::schema::{self, Compiled, Engine, Item, Outcome, Schema, member, variant};
pub(crate) use unheap_jit::Entry;
use unheap_jit::{
    Compilation, Compile, Error, Function, Language, Optimized, Options, Pending, Reason, Site,
    Translation,
};

use super::{Bytecode, Evaluation, Pair, Program, REGISTERS, Register, Value, Vm};

/// The most frames in a unit. A deeper call goes through the interpreter.
const DEPTH_LIMIT: usize = 3;

pub(crate) struct Toy;

impl Language for Toy {
    /// The function's index in the program.
    type Source = usize;
    type Site = Site;
    type Draft = ();
    type Code = Compiled<Vm>;
    const INSTRUCTION_NANOS: u32 = 10;
    const ENTRY_NANOS: u32 = 150;
}

impl schema::Vm for Vm {
    type Value = Value;

    fn slots(&mut self) -> &mut Vec<Value> {
        &mut self.stack
    }
}

pub(crate) struct Jit {
    pub(crate) kit: unheap_jit::Jit<Toy>,
    functions: Vec<Rc<Function<Toy>>>,
    program: Program,
    module: Module,
    engine: Engine<Vm>,
    numbers: [Tag; 2],
    pair: Layout,
    halves: [Field; 2],
    add: HostOp,
    call: HostOp,
}

impl Jit {
    pub(crate) fn new(options: Options, program: &Program) -> Result<Self, Error> {
        let mut module = Module::new();
        // SAFETY: `Value` derives its `Clone`, and `new_pair` stores its arguments.
        let mut schema = unsafe { Schema::<Vm>::new(&mut module, Value::Nil) }?;
        let int = schema.number("int", variant!(Value::Int))?;
        let float = schema.number("float", variant!(Value::Float))?;
        let pair = schema.object(LayoutDecl::new("Pair"), variant!(Value::Pair))?;
        let halves =
            schema.fields([member!(Pair, first), member!(Pair, second)], super::new_pair)?;
        // Neither looks at its caller's registers, and there is no collector that would.
        let apart =
            |name| HostOpDecl::new(name).with_slots(SlotAccess::none()).with_may_collect(false);
        let add = schema.operation(apart("add"), super::add)?;
        let call = schema.operation(apart("call"), super::call)?;
        let engine = schema.finish()?;

        let kit = unheap_jit::Jit::new(options, Default::default())?;
        let sized = program.iter().enumerate();
        let functions = sized.map(|(index, code)| kit.function(index, code.len())).collect();
        let (program, numbers) = (Rc::clone(program), [int, float]);
        Ok(Self { kit, functions, program, module, engine, numbers, pair, halves, add, call })
    }
}

/// Profiles the instruction that the interpreter is about to run.
pub(crate) fn observe(vm: &Vm, function: usize, base: usize, pc: usize) {
    let (jit, registers) = (&vm.jit, &vm.stack[base..]);
    if jit.functions[function].is_recording() {
        jit.functions[function].observe(pc, |site| match vm.program[function][pc] {
            Bytecode::Add(_, left, right) => {
                site.note_operands([left, right].map(|it| jit.engine.tag_of(&registers[it])));
            }
            Bytecode::Call(_, callee, _) => jit.functions[callee].warm(),
            _ => {}
        });
    }
}

/// Runs the code of an entry, if it has any. Gives the function's result, or else moves `pc` to where
/// the interpreter goes on.
pub(crate) fn arrive(
    vm: &mut Vm,
    function: usize,
    base: usize,
    pc: &mut usize,
    entry: Option<Entry>,
) -> Option<Evaluation> {
    let unit = vm.jit.kit.arrive(&vm.jit.functions[function], entry?, &mut &*vm.jit)?;
    // SAFETY: the code guards each value before it unboxes it, and its registers start at `base`.
    let exit = match unsafe { unit.code().call(vm, base, &[]) }.expect("the stack has room") {
        Outcome::Exited(exit) => exit,
        Outcome::Returned(mut results) => return Some(Ok(value(results.pop()?))),
        Outcome::Threw(operand) => return Some(Err(value(operand))),
        _ => unreachable!("the code has no trap"),
    };
    vm.jit.kit.note_exit(&unit, exit.frames().last()?.token());

    // Each inlined call now has a frame. The interpreter finishes them, from the innermost out.
    let mut result = None;
    for (depth, frame) in exit.frames().iter().enumerate().rev() {
        let place = unit.exit(frame.token());
        let (function, base) = (*place.function()?.source(), frame.base());
        *pc = place.pc();
        if let (Some(result), Bytecode::Call(to, ..)) = (result.take(), vm.program[function][*pc]) {
            (vm.stack[base + to], *pc) = (result, *pc + 1);
        }
        match (depth > 0).then(|| vm.run(function, base, *pc)) {
            Some(Err(operand)) => return Some(Err(operand)),
            finished => result = finished.and_then(Result::ok),
        }
    }
    None
}

fn value(item: Item<Value>) -> Value {
    let Item::Value(value) = item else { unreachable!("the code gives only values") };
    value
}

impl Compile<Toy> for &Jit {
    fn translate(&mut self, compilation: &mut Compilation<Toy>) -> Result<Translation<()>, Error> {
        let function = *compilation.function().source();
        let start = if let Entry::Loop(head) = compilation.entry() { head } else { 0 };
        let mut module = self.module.clone();
        let mut builder =
            Builder::new(&mut module, format!("f{function}_{start}"), &[], &[Type::ANY]);
        let slots = SlotInfo::new(REGISTERS).with_initialized(SlotSet::range(..REGISTERS));
        builder.set_slots(slots.with_format(Repr::Any));

        let mut translator = Translator { jit: self, compilation, builder, base: 0 };
        translator.function(function, start, None);
        Ok(Translation { function: translator.builder.finish()?, module, draft: () })
    }

    fn lower(&mut self, optimized: &mut Optimized, _: ()) -> Result<Pending<Compiled<Vm>>, Error> {
        optimized.emit_with(&self.engine)
    }
}

/// Turns bytecode into IR, one instruction at a time and with no cleverness.
struct Translator<'a> {
    jit: &'a Jit,
    compilation: &'a mut Compilation<Toy>,
    builder: Builder<'a>,
    /// The first slot of the frame that is being translated.
    base: usize,
}

impl Translator<'_> {
    /// An inlined function has a `caller`: the slot for its result, and the block that goes on.
    fn function(&mut self, index: usize, start: usize, caller: Option<(Slot, Block)>) {
        let (jit, base) = (self.jit, Slot::from_index(self.base));
        let (function, live) =
            (&jit.functions[index], SlotSet::range(self.base..self.base + REGISTERS));
        let blocks = Vec::from_iter(jit.program[index].iter().map(|_| self.builder.block()));
        self.builder.jump(blocks[start], &[]);

        for (pc, &bytecode) in jit.program[index].iter().enumerate() {
            self.builder.switch_to(blocks[pc]);
            let record = function.record(pc);
            let reason = if record.count() == 0 { Reason::UnseenPath } else { Reason::Speculation };
            let token = self.compilation.add_exit(reason, function, pc);
            let frame = FrameData::new(token).with_base(base).with_live(&live);
            let state = self.builder.state(frame);
            self.compilation.force_exits(&mut self.builder, state);

            let (to, value) = match bytecode {
                _ if record.count() == 0 => {
                    self.builder.exit(state);
                    continue;
                }
                Bytecode::Int(to, number) => {
                    let number = self.builder.constant(number);
                    (to, self.builder.boxed(jit.numbers[0], number))
                }
                Bytecode::Add(to, left, right) => {
                    let [tag, other, ..] = record.operands.map(|tags| tags.single());
                    let is_steady = tag == other && !record.is_generic();
                    let tag = tag.filter(|tag| is_steady && jit.numbers.contains(tag));
                    (to, self.add([left, right], tag, state))
                }
                Bytecode::Pair(to, first, second) => {
                    let halves = [self.get(first), self.get(second)];
                    let pair = self.builder.new_object(jit.pair, &halves);
                    (to, self.builder.boxed(jit.module.layout(jit.pair).tag(), pair))
                }
                Bytecode::Half(to, pair, half) => {
                    let pair = self.speculate(pair, jit.module.layout(jit.pair).tag(), state);
                    (to, self.builder.load(pair, jit.halves[half]))
                }
                Bytecode::JumpIfLess(left, right, target) => {
                    let [x, y] = [left, right].map(|it| self.speculate(it, jit.numbers[0], state));
                    let is_less = self.builder.compare(Cond::Lt, x, y);
                    self.builder.branch(is_less, blocks[target], blocks[pc + 1]);
                    continue;
                }
                Bytecode::Call(to, callee, argument) if self.base / REGISTERS + 1 < DEPTH_LIMIT => {
                    self.builder.push_frame(frame.with_resume(Resume::after(None, None)));
                    self.inline(callee, argument, (self.slot(to), blocks[pc + 1]));
                    self.builder.pop_frame();
                    continue;
                }
                Bytecode::Call(to, callee, argument) => {
                    let arguments = [self.builder.constant(callee as i64), self.get(argument)];
                    (to, self.operation(jit.call, arguments))
                }
                Bytecode::Return(register) => {
                    let result = self.get(register);
                    let Some((slot, next)) = caller else {
                        self.builder.ret(&[result]);
                        continue;
                    };
                    self.builder.put_stack(slot, result);
                    self.builder.jump(next, &[]);
                    continue;
                }
            };
            self.builder.put_stack(self.slot(to), value);
            self.builder.jump(blocks[pc + 1], &[]);
        }
    }

    fn inline(&mut self, callee: usize, argument: Register, caller: (Slot, Block)) {
        let (argument, nil) = (self.get(argument), self.builder.constant(Tag::NULL));
        self.base += REGISTERS;
        for register in 0..REGISTERS {
            self.builder.put_stack(self.slot(register), if register == 0 { argument } else { nil });
        }
        self.function(callee, 0, Some(caller));
        self.base -= REGISTERS;
    }

    /// Adds two numbers of this tag. Without one, the interpreter's own function does.
    fn add(&mut self, registers: [Register; 2], tag: Option<Tag>, state: State) -> ir::Value {
        let Some(tag) = tag else {
            let operands = registers.map(|register| self.get(register));
            return self.operation(self.jit.add, operands);
        };
        let [left, right] = registers.map(|register| self.speculate(register, tag, state));
        let sum = match tag == self.jit.numbers[0] {
            // An overflow exits, and the interpreter makes the float.
            true => self.builder.checked(BinaryOp::Add, left, right, Some(state)),
            false => self.builder.binary(BinaryOp::Add, left, right),
        };
        self.builder.boxed(tag, sum)
    }

    /// The payload of a register, which the code bets has this tag.
    fn speculate(&mut self, register: Register, tag: Tag, state: State) -> ir::Value {
        let value = self.get(register);
        let checked = self.builder.guard_type(value, Type::any(tag), state);
        self.builder.unbox(tag, checked)
    }

    fn operation(&mut self, operation: HostOp, arguments: [ir::Value; 2]) -> ir::Value {
        self.builder.host(operation, &arguments, None).next().expect("it has a result")
    }

    fn get(&mut self, register: Register) -> ir::Value {
        self.builder.get_stack(self.slot(register), Type::ANY)
    }

    fn slot(&self, register: Register) -> Slot {
        Slot::from_index(self.base + register)
    }
}
