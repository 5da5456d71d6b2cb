//! A language with lists, hash maps and closures, on the translator and a catalog.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::iter::zip;
use std::mem::{offset_of, take};
use std::rc::Rc;

use unheap::ir::{BinaryOp, Cond, FieldDecl, HostOpDecl, LayoutDecl, Module, Repr, Storage, Type};
use unheap_cranelift::Code;
use unheap_cranelift::catalog::{
    Catalog, Cells, Class, Counts, Elements, Place, Runtime, Variants, variant, variants,
};
use unheap_jit::registers::{
    Bytecode, Compiled, Engine, Flow, Frame, Native, Numbers, Operands, Position, Translator, Usage,
};
use unheap_jit::{Entry, Function, Jit, Language, Options};

type List = Rc<RefCell<Vec<Value>>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Value {
    #[default]
    Nil,
    Int(i64),
    Float(f64),
    List(List),
    Map(Rc<RefCell<HashMap<&'static str, Value>>>),
    Closure(Rc<Closure>),
    /// The catalog is not told of this one.
    Text(Rc<String>),
}

/// It gets its argument in register 0, and its list in register 1.
#[derive(Debug, PartialEq)]
pub(super) struct Closure {
    function: usize,
    captures: List,
    /// How often `Apply` has started to call it.
    applied: Cell<i64>,
}

variants! {
    unsafe fn measure(Value::Nil) -> Variants<Value> {
        INT = scalar("int", variant!(Value::Int), Repr::I64);
        FLOAT = scalar("float", variant!(Value::Float), Repr::F64);
        LIST = object("list", variant!(Value::List), Rc::default(), Counts::RC);
        MAP = object("map", variant!(Value::Map), Rc::default(), Counts::RC);
        CLOSURE = object("closure", variant!(Value::Closure), closure(0, List::default()), Counts::RC);
    }
}

const NUMBERS: Numbers = Numbers::new(INT, FLOAT);
const REGISTERS: usize = 8;

/// The first register is the one written, except in a jump, `SetKey` and `Return`.
#[derive(Clone, Copy)]
pub(super) enum Op {
    Int(usize, i64),
    Add(usize, usize, usize),
    List(usize, usize, usize),
    Element(usize, usize, i64),
    Map(usize),
    SetKey(usize, &'static str, usize),
    /// An absent key gives nil.
    GetKey(usize, usize, &'static str),
    Closure(usize, usize, usize),
    Call(usize, usize, usize),
    /// A call that a built-in makes, and so that has no frame to resume in.
    Apply(usize, usize, usize),
    /// Reads [`Closure::applied`].
    Applied(usize, usize),
    /// An operation in Rust.
    Describe(usize, usize),
    /// Always a step. It logs its operand, and fails on the integer 1000.
    Log(usize, usize),
    Jump(usize),
    JumpIfLess(usize, usize, usize),
    Return(usize),
}

impl Op {
    fn usage(self) -> Usage {
        match self {
            Op::Int(to, _) | Op::Map(to) => Usage::new([], [to]),
            Op::Add(to, x, y) | Op::List(to, x, y) | Op::Call(to, x, y) | Op::Apply(to, x, y) => {
                Usage::new([x, y], [to])
            }
            Op::Element(to, x, _) | Op::GetKey(to, x, _) | Op::Closure(to, _, x) => {
                Usage::new([x], [to])
            }
            Op::Applied(to, x) | Op::Describe(to, x) | Op::Log(to, x) => Usage::new([x], [to]),
            Op::SetKey(map, _, x) => Usage::new([map, x], []),
            Op::Jump(target) => Usage::new([], []).jumping_to(target).ending(),
            Op::JumpIfLess(x, y, target) => Usage::new([x, y], []).jumping_to(target),
            Op::Return(x) => Usage::new([x], []).ending(),
        }
    }
}

fn closure(function: usize, captures: List) -> Rc<Closure> {
    Rc::new(Closure { function, captures, applied: Cell::new(0) })
}

pub(super) fn list(elements: &[Value]) -> Value {
    Value::List(Rc::new(RefCell::new(elements.to_vec())))
}

fn describe(value: &Value) -> Value {
    Value::Text(Rc::new(format!("{value:?}")))
}

pub(super) struct Prototype {
    index: usize,
    code: Vec<Op>,
    flow: Flow,
}

pub(super) struct Host {
    pub(super) engine: Engine<Self>,
    variants: Rc<Variants<Value>>,
    functions: Vec<Rc<Function<Self>>>,
}

pub(super) struct Vm {
    pub(super) host: Rc<Host>,
    pub(super) log: Vec<String>,
    /// The objects that compiled code and its exits have made.
    pub(super) made: usize,
    /// The calls that compiled code has left to the interpreter.
    pub(super) interpreted: usize,
    has_failed: bool,
}

impl Vm {
    pub(super) fn new(program: &[Vec<Op>], options: Options, stack_bytes: usize) -> Self {
        let jit = Jit::new(options, Default::default()).unwrap();
        let function = |(index, code): (usize, &Vec<Op>)| {
            let flow = Flow::new(code.iter().map(|op| op.usage())).unwrap();
            jit.function(Rc::new(Prototype { index, code: code.clone(), flow }), code.len())
        };
        let functions = program.iter().enumerate().map(function).collect();
        // SAFETY: `Value` derives its `Clone`, and each object is one `Rc`.
        let variants = Rc::new(unsafe { measure() }.unwrap());
        let host = Rc::new(Host { engine: Engine::new(jit, stack_bytes), variants, functions });
        Self { host, log: Vec::new(), made: 0, interpreted: 0, has_failed: false }
    }

    /// Runs a function from a pc to its end. Gives `None` for an error.
    pub(super) fn run(
        &mut self,
        index: usize,
        mut registers: Vec<Value>,
        mut pc: usize,
    ) -> Option<Value> {
        let (host, mut entry) = (Rc::clone(&self.host), (pc == 0).then_some(Entry::Call));
        let (function, prototype) = (&host.functions[index], host.functions[index].source());
        registers.resize(REGISTERS, Value::Nil);
        loop {
            if let Some(unit) = entry.take().and_then(|it| host.engine.arrive(&host, function, it))
            {
                // SAFETY: each instruction guards its operands.
                match unsafe { host.engine.run(&unit, self, |_, at| take(&mut registers[at])) } {
                    Ok(result) => return Some(result),
                    Err(frames) => (registers, pc) = self.resume(frames)?,
                }
            }
            let (op, usage) = (prototype.code[pc], prototype.flow.usage(pc));
            let operands = Vec::from_iter(usage.reads.iter().map(|&at| registers[at].clone()));
            if function.is_recording() {
                let callee = |it: &Value| host.callee(it).inspect(|&it| host.functions[it].warm());
                let seen = operands.iter().map(|it| (host.variants.tag_of(it), callee(it)));
                function.observe(pc, |site| site.note(seen));
            }
            let next = match (op, &operands[..]) {
                (Op::Return(_), [result]) => return Some(result.clone()),
                (Op::Jump(target), _) => target,
                (Op::JumpIfLess(.., target), [Value::Int(x), Value::Int(y)]) if x < y => target,
                (Op::JumpIfLess(..), [Value::Int(_), Value::Int(_)]) => pc + 1,
                _ => {
                    let result = self.execute(op, &operands)?;
                    usage.writes.iter().for_each(|&at| registers[at] = result.clone());
                    pc + 1
                }
            };
            (entry, pc) = ((next <= pc).then_some(Entry::Loop(next)), next);
        }
    }

    /// Finishes the calls that have exited, and gives the registers and the pc of the outermost.
    fn resume(&mut self, mut frames: Vec<Frame<Host>>) -> Option<(Vec<Value>, usize)> {
        let mut result = None;
        while let Some(mut frame) = frames.pop().filter(|_| !self.has_failed) {
            let mut registers = vec![Value::Nil; REGISTERS];
            frame.take_registers().for_each(|(at, value)| registers[at] = value);
            let (prototype, mut pc) = (frame.position().prototype(), frame.position().pc());
            if let Some(result) = result.take() {
                (registers[prototype.flow.usage(pc).writes[0]], pc) = (result, pc + 1);
            }
            if frames.is_empty() {
                return Some((registers, pc));
            }
            result = Some(self.run(prototype.index, registers, pc)?);
        }
        None
    }

    fn execute(&mut self, op: Op, operands: &[Value]) -> Option<Value> {
        Some(match (op, operands) {
            (Op::Int(_, number), _) => Value::Int(number),
            (Op::Add(..), [Value::Int(x), Value::Int(y)]) => Value::Int(x.wrapping_add(*y)),
            (Op::Add(..), [Value::Int(x), Value::Float(y)] | [Value::Float(y), Value::Int(x)]) => {
                Value::Float(*x as f64 + y)
            }
            (Op::Add(..), [Value::Float(x), Value::Float(y)]) => Value::Float(x + y),
            (Op::List(..), _) => list(operands),
            (Op::Element(.., index), [Value::List(list)]) => {
                list.borrow().get(index as usize)?.clone()
            }
            (Op::Map(_), _) => Value::Map(Rc::default()),
            (Op::SetKey(_, key, _), [map @ Value::Map(_), value]) => {
                Host::insert(map, &key, value.clone()).unwrap_or_default()
            }
            (Op::GetKey(.., key), [Value::Map(map)]) => {
                map.borrow().get(key).cloned().unwrap_or_default()
            }
            (Op::Closure(_, function, _), [Value::List(list)]) => {
                Value::Closure(closure(function, list.clone()))
            }
            (Op::Call(..) | Op::Apply(..), [Value::Closure(callee), argument]) => {
                callee.applied.update(|count| count + i64::from(matches!(op, Op::Apply(..))));
                let registers = vec![argument.clone(), Value::List(callee.captures.clone())];
                self.run(callee.function, registers, 0)?
            }
            (Op::Applied(..), [Value::Closure(closure)]) => Value::Int(closure.applied.get()),
            (Op::Describe(..), [value]) => describe(value),
            (Op::Log(..), [value]) if *value != Value::Int(1000) => {
                self.log.push(format!("{value:?}"));
                value.clone()
            }
            _ => return None,
        })
    }
}

impl Host {
    fn callee(&self, value: &Value) -> Option<usize> {
        if let Value::Closure(closure) = value { Some(closure.function) } else { None }
    }
}

impl Language for Host {
    type Source = Rc<Prototype>;
    type Site = Operands<usize>;
    type Draft = Rc<Compiled<Self>>;
    type Code = Rc<Compiled<Self>>;

    fn linkable(compiled: &Self::Code) -> Option<&Code> {
        compiled.code()
    }
}

#[derive(Clone, PartialEq)]
pub(super) enum Kind {
    List,
    Map,
    Closure(usize),
}

// SAFETY: the places are those of the types above, and no borrow outlives an instruction.
unsafe impl Runtime for Host {
    type Value = Value;
    type Kind = Kind;
    type Key = &'static str;
    type Context<'a> = Vm;

    fn describe(&self, kind: &Kind) -> Class {
        let object = Place::at(8).in_rc();
        match *kind {
            Kind::List => {
                let elements = Elements::of::<Vec<Value>>(&object.in_ref_cell());
                Class::new(LIST).with_elements(FieldDecl::new("elements", Type::ANY), elements)
            }
            Kind::Map => Class::new(MAP).with_layout(LayoutDecl::open),
            Kind::Closure(function) => {
                let sample = Value::Closure(closure(function, List::default()));
                let [code, captures] =
                    [offset_of!(Closure, function), offset_of!(Closure, captures)]
                        .map(|at| object.plus(at));
                // SAFETY: a closure has its function there.
                let class =
                    unsafe { Class::new(CLOSURE).like(&sample, &[code], Storage::Full(Repr::I64)) };
                let applied = object.plus(offset_of!(Closure, applied));
                class
                    .with_payload(FieldDecl::new("captures", Type::any(LIST)), captures)
                    .with_field(FieldDecl::new("applied", Type::I64), applied)
            }
        }
    }

    fn make(vm: &mut Vm, kind: &Kind, mut values: Cells<'_, Value>, scalars: &[u64]) -> Value {
        vm.made += 1;
        match (kind, values.next()) {
            (Kind::List, _) => list(&vec![Value::Nil; scalars[0] as usize]),
            (&Kind::Closure(function), Some(Value::List(list))) => {
                Value::Closure(closure(function, list))
            }
            _ => Value::Map(Rc::default()),
        }
    }

    fn find(map: &Value, key: &&'static str) -> *const Value {
        let Value::Map(map) = map else { unreachable!("only a map has keys") };
        map.borrow().get(key).map_or(std::ptr::null(), std::ptr::from_ref)
    }

    fn insert(map: &Value, key: &&'static str, value: Value) -> Option<Value> {
        let Value::Map(map) = map else { unreachable!("only a map has keys") };
        map.borrow_mut().insert(key, value)
    }
}

impl Native for Host {
    fn step(
        vm: &mut Vm,
        at: &Position<Self>,
        operands: Cells<'_, Value>,
        results: &mut [Value],
    ) -> Option<bool> {
        let result = vm.execute(at.prototype().code[at.pc()], &operands);
        vm.has_failed = result.is_none();
        results.fill(result?);
        Some(false)
    }

    fn interpret(vm: &mut Vm, callee: &Prototype, live: Cells<'_, Value>) -> Option<Value> {
        let mut registers = vec![Value::Nil; REGISTERS];
        zip(callee.flow.live(0), live).for_each(|(at, value)| registers[at] = value);
        vm.interpreted += 1;
        let result = vm.run(callee.index, registers, 0);
        vm.has_failed = result.is_none();
        result
    }
}

impl Bytecode for Host {
    type Prototype = Prototype;
    type Declarations = Catalog<Self>;

    fn flow(prototype: &Prototype) -> &Flow {
        &prototype.flow
    }

    fn declarations(&self) -> (Module, Catalog<Self>) {
        Catalog::new(&self.variants)
    }

    fn instruction(front: &mut Translator<'_, Self>) {
        if translate(front).is_none() {
            front.step();
        }
    }
}

/// Gives `None` for a step.
fn translate(front: &mut Translator<'_, Host>) -> Option<()> {
    let (op, operands) = (front.prototype().code[front.pc()], front.operands());
    let result = match op {
        Op::Int(_, number) => front.constant(Value::Int(number)),
        Op::Add(..) => {
            let numbers = front.bet_all(&[0, 1], NUMBERS)?;
            NUMBERS.map(front, &numbers, |front, it, _| front.binary(BinaryOp::Add, it[0], it[1]))
        }
        Op::List(..) => front.new_object(&Kind::List, &[], &operands),
        Op::Element(.., index) => {
            let list = front.object(operands[0], &Kind::List);
            front.element(list, index)
        }
        Op::Map(_) => front.new_object(&Kind::Map, &[], &[]),
        Op::GetKey(.., key) => {
            let map = front.object(operands[0], &Kind::Map);
            front.get_key(map, key)
        }
        Op::SetKey(_, key, _) => {
            let map = front.object(operands[0], &Kind::Map);
            front.set_key(map, key, operands[1]);
            return Some(());
        }
        Op::Closure(_, function, _) => {
            let captures = front.typed(0, LIST);
            front.new_object(&Kind::Closure(function), &[captures], &[])
        }
        Op::Call(..) | Op::Apply(..) => {
            let function = *front.record().shape(0)?;
            let (callee, captures) = (
                &front.host.functions[function],
                front.fields(operands[0], &Kind::Closure(function)),
            );
            let registers = [operands[1], captures[0]];
            match op {
                Op::Call(..) => front.call(callee, &registers),
                _ => front.restartable(operands[0], |front| {
                    let closure = front.object(operands[0], &Kind::Closure(function));
                    let before = front.get(closure, 1);
                    let after = front.binary(BinaryOp::Add, before, 1_i64);
                    front.set_progress(closure, 1, after);
                    // The end of a built-in that this one uses must not store this one's progress.
                    let helper = front.new_object(&Kind::Closure(function), &[captures[0]], &[]);
                    front.restartable(helper, |_| Some(()))?;
                    front.inline(callee, &registers)
                })?,
            }
        }
        Op::Applied(..) => {
            let kind = Kind::Closure(*front.record().shape(0)?);
            let count = front.fields(operands[0], &kind)[1];
            front.boxed(INT, count)
        }
        Op::Describe(..) => {
            let decl = HostOpDecl::new("describe").with_may_collect(false);
            front.operation(decl, &operands, |_, operands| describe(&operands[0]))
        }
        Op::Log(..) => return None,
        Op::Jump(_) => {
            front.jump();
            return Some(());
        }
        Op::JumpIfLess(..) => {
            let [left, right] = [0, 1].map(|position| front.payload(position, INT));
            let is_less = front.compare(Cond::Lt, left, right);
            front.jump_if(is_less, true);
            return Some(());
        }
        Op::Return(_) => {
            front.ret(operands[0]);
            return Some(());
        }
    };
    front.define(&[result]);
    Some(())
}
