//! The JIT: the interpreter's types as the compiler sees them, a translation to IR, and the way back.

use std::rc::Rc;

use unheap::ir::{
    self, BinaryOp, Cond, Field, HostOp, HostOpDecl, Layout, LayoutDecl, Module, SlotAccess, Tag,
};
use unheap_cranelift::schema::{self, Compiled, Engine, Item, Outcome, Schema, member, variant};
pub(crate) use unheap_jit::Entry;
use unheap_jit::registers::{self, Flow, Map, Translator, Usage};
use unheap_jit::{
    Compilation, Compile, CountedLoop, Error, Function, Language, Optimized, Options, Pending,
    Site, Translation,
};

use super::{Bytecode, Evaluation, Pair, Program, REGISTERS, Value, Vm};

/// A function, by its index in the program.
pub(crate) struct Prototype {
    index: usize,
    flow: Flow,
}

type Draft = registers::Draft<Jit>;
type Code = (Compiled<Vm>, Map<Jit>);

impl Language for Jit {
    type Source = Rc<Prototype>;
    type Site = Site;
    type Draft = Draft;
    type Code = Code;
    const INSTRUCTION_NANOS: u32 = 10;
    const IR_PER_INSTRUCTION: usize = 3;
    const ENTRY_NANOS: u32 = 150;
}

impl schema::Vm for Vm {
    type Value = Value;

    fn slots(&mut self) -> &mut Vec<Value> {
        &mut self.stack
    }
}

pub(crate) struct Jit {
    pub(crate) kit: unheap_jit::Jit<Self>,
    functions: Vec<Rc<Function<Self>>>,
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
        let mut functions = Vec::new();
        for (index, code) in program.iter().enumerate() {
            let flow = Flow::new(code.iter().map(usage))?;
            functions.push(kit.function(Rc::new(Prototype { index, flow }), code.len()));
        }
        let (program, numbers) = (Rc::clone(program), [int, float]);
        Ok(Self { kit, functions, program, module, engine, numbers, pair, halves, add, call })
    }
}

fn usage(bytecode: &Bytecode) -> Usage {
    match *bytecode {
        Bytecode::Int(to, _) => Usage::new([], [to]),
        Bytecode::Add(to, x, y) | Bytecode::Pair(to, x, y) => Usage::new([x, y], [to]),
        Bytecode::Half(to, x, _) | Bytecode::Call(to, _, x) => Usage::new([x], [to]),
        Bytecode::JumpIfLess(x, y, target) => Usage::new([x, y], []).jumping_to(target),
        Bytecode::Return(x) => Usage::new([x], []).ending(),
    }
}

/// Profiles the instruction that the interpreter is about to run.
pub(crate) fn observe(vm: &Vm, function: usize, base: usize, pc: usize) {
    let (jit, registers) = (&vm.jit, &vm.stack[base..]);
    if let Bytecode::JumpIfLess(counter, limit, head) = vm.program[function][pc]
        && let (&Value::Int(at), &Value::Int(end)) = (&registers[counter], &registers[limit])
        && head <= pc
    {
        jit.kit.look_ahead(|| [CountedLoop { id: pc as u64, trips_left: end.abs_diff(at) }]);
    }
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
    let (code, map) = unit.code();
    let arguments = map.parameters().iter().map(|&at| Item::Value(vm.stack[base + at].clone()));
    let arguments = Vec::from_iter(arguments);
    // SAFETY: the code guards each value before it unboxes it.
    let exit = match unsafe { code.call(vm, base, &arguments) }.expect("the stack has room") {
        Outcome::Exited(exit) => exit,
        Outcome::Returned(mut results) => return Some(Ok(value(results.pop()?))),
        Outcome::Threw(operand) => return Some(Err(value(operand))),
        _ => unreachable!("the code has no trap"),
    };
    vm.jit.kit.note_exit(&unit, map.position(exit.frames().last()?.token()).exit()?);

    // Each inlined call now has a frame. The interpreter finishes them, from the innermost out.
    let mut result = None;
    for (depth, frame) in exit.frames().iter().enumerate().rev() {
        let place = map.position(frame.token());
        let (function, base) = (place.prototype().index, base + depth * REGISTERS);
        vm.stack.resize(base + REGISTERS, Value::Nil);
        for (register, item) in place.registers().iter().zip(frame.values()) {
            vm.stack[base + register] = value(item.clone());
        }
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

impl Compile<Jit> for &Jit {
    fn translate(&mut self, unit: &mut Compilation<Jit>) -> Result<Translation<Draft>, Error> {
        registers::translate(*self, unit)
    }

    fn lower(
        &mut self,
        optimized: &mut Optimized,
        (map, ()): Draft,
    ) -> Result<Pending<Code>, Error> {
        Ok(optimized.emit_with(&self.engine)?.map(|code| (code, map)))
    }
}

impl registers::Bytecode for Jit {
    type Prototype = Prototype;
    type Declarations = ();

    fn flow(prototype: &Prototype) -> &Flow {
        &prototype.flow
    }

    fn declarations(&self) -> (Module, ()) {
        (self.module.clone(), ())
    }

    /// Turns one bytecode into IR, with no cleverness.
    fn instruction(front: &mut Translator<Self>) {
        let (jit, operands) = (front.host, front.operands());
        let ([int, _], pair_tag) = (jit.numbers, jit.module.layout(jit.pair).tag());
        let result = match jit.program[front.prototype().index][front.pc()] {
            Bytecode::Int(_, number) => front.boxed(int, number),
            Bytecode::Add(..) => add(front).unwrap_or_else(|| operation(front, jit.add, &operands)),
            Bytecode::Pair(..) => {
                let pair = front.ir.new_object(jit.pair, &operands);
                front.boxed(pair_tag, pair)
            }
            Bytecode::Half(_, _, half) => {
                let pair = front.payload(0, pair_tag);
                front.ir.load(pair, jit.halves[half])
            }
            Bytecode::JumpIfLess(..) => {
                let [left, right] = [0, 1].map(|position| front.payload(position, int));
                let is_less = front.compare(Cond::Lt, left, right);
                return front.jump_if(is_less, true);
            }
            Bytecode::Call(_, callee, _) => {
                front.inline(&jit.functions[callee], &operands).unwrap_or_else(|| {
                    let callee = front.ir.constant(callee as i64);
                    operation(front, jit.call, &[callee, operands[0]])
                })
            }
            Bytecode::Return(_) => return front.ret(operands[0]),
        };
        front.define(&[result]);
    }
}

/// Bets that both operands are of one kind of number, if the profile says so.
fn add(front: &mut Translator<Jit>) -> Option<ir::Value> {
    let tag =
        front.host.numbers.into_iter().find(|&it| front.expects(0, it) && front.expects(1, it))?;
    let ([left, right], state) =
        ([0, 1].map(|position| front.payload(position, tag)), front.state());
    let sum = match tag == front.host.numbers[0] {
        // An overflow exits, and the interpreter makes the float.
        true => front.ir.checked(BinaryOp::Add, left, right, Some(state)),
        false => front.ir.binary(BinaryOp::Add, left, right),
    };
    Some(front.boxed(tag, sum))
}

/// Calls one of the interpreter's own functions.
fn operation(front: &mut Translator<Jit>, operation: HostOp, arguments: &[ir::Value]) -> ir::Value {
    front.ir.host(operation, arguments, None).next().expect("it has a result")
}
