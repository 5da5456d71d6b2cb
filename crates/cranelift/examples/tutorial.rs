//! A tiny bytecode interpreter on the ready runtime, and a speculating native JIT for it.
//!
//! `cargo run -p unheap-cranelift --example tutorial` prints the hot loop as it is compiled.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use unheap::interp::{Datum, Host as _};
use unheap::ir::{
    BinaryOp, Block, Builder, Cond, Conversion, Field, FieldDecl, FrameData, Func, FuncDecl,
    Function, Layout, LayoutDecl, Module, Repr, Slot, SlotInfo, SlotSet, State, Tag, TagDecl, Type,
    Value,
};
use unheap::passes::{Optimizer, Pipeline};
use unheap::text;
use unheap_cranelift::ready::{Heap, Outcome, Runtime};
use unheap_cranelift::{Compiler, Options};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
type Register = usize;

const REGISTERS: usize = 8;
/// The backward jumps after which a loop is compiled.
const HOT: u32 = 10;

/// A value is an integer, a float or a pair. The first register is the one written.
#[derive(Clone, Copy)]
enum Bytecode {
    Int(Register, i64),
    /// Integers that overflow become floats.
    Add(Register, Register, Register),
    Pair(Register, Register, Register),
    /// Takes half 0 or 1 of a pair.
    Half(Register, Register, usize),
    /// Jumps to an offset if the first integer is less than the second.
    JumpIfLess(Register, Register, usize),
    Return(Register),
}

/// `p = (0, 1); do { p = (p.1, p.0 + p.1) } while ++i < n; return p.0`
fn fibonacci(n: i64) -> Vec<Bytecode> {
    use Bytecode::{Add, Half, Int, JumpIfLess, Pair, Return};
    let [i, one, limit, p, a, b] = [0, 1, 2, 3, 4, 5];
    vec![
        Int(i, 0),
        Int(one, 1),
        Int(limit, n),
        Pair(p, i, one),
        Half(a, p, 0), // Offset 4: the loop.
        Half(b, p, 1),
        Add(a, a, b),
        Pair(p, b, a),
        Add(i, i, one),
        JumpIfLess(i, limit, 4),
        Half(a, p, 0),
        Return(a),
    ]
}

/// The language, as the optimizer knows it.
#[derive(Clone, Copy)]
struct Language {
    int: Tag,
    float: Tag,
    pair: Layout,
    halves: [Field; 2],
    /// The function that stands for whichever loop was compiled last.
    hot_loop: Func,
}

impl Language {
    fn declare(module: &mut Module) -> Result<Self> {
        let int = module.add_tag(TagDecl::new("int").with_payload(Repr::I64))?;
        let float = module.add_tag(TagDecl::new("float").with_payload(Repr::F64))?;
        let pair = module.add_layout(LayoutDecl::new("Pair"))?;
        let mut half = |name| module.add_field(pair, FieldDecl::new(name, Type::ANY).immutable());
        let halves = [half("first")?, half("second")?];
        let hot_loop = module.add_func(FuncDecl::new("hot_loop", &[], &[]))?;
        Ok(Self { int, float, pair, halves, hot_loop })
    }

    fn number(&self, value: Datum) -> Result<f64> {
        match value.tag() {
            tag if tag == self.int => Ok(value.unboxed(Repr::I64).as_int() as f64),
            tag if tag == self.float => Ok(value.unboxed(Repr::F64).as_float()),
            _ => Err("only numbers can be added".into()),
        }
    }

    fn integer(&self, value: Datum) -> Option<i64> {
        (value.tag() == self.int).then(|| value.unboxed(Repr::I64).as_int())
    }

    fn add(&self, left: Datum, right: Datum) -> Result<Datum> {
        let exact = self.integer(left).zip(self.integer(right)).and_then(|(x, y)| x.checked_add(y));
        Ok(match exact {
            Some(sum) => Datum::from(sum).boxed(self.int),
            None => Datum::from(self.number(left)? + self.number(right)?).boxed(self.float),
        })
    }
}

/// For each `Add` that has run, the tags of its operands the last time.
type Profile = HashMap<usize, [Tag; 2]>;

struct Vm<'a> {
    language: Language,
    code: &'a [Bytecode],
    /// Holds the module, the objects, the registers as its slots, and the machine code.
    runtime: Runtime,
    profile: Profile,
    jit: Option<Jit>,
    interpreted: u64,
}

impl<'a> Vm<'a> {
    fn new(code: &'a [Bytecode], has_jit: bool) -> Result<Self> {
        let mut module = Module::new();
        let language = Language::declare(&mut module)?;
        let mut heap = Heap::new(module)?;
        for register in 0..REGISTERS {
            heap.put_stack(register, Datum::any(Tag::NULL, 0))?;
        }
        let mut compiler = Compiler::new(Options::new())?;
        let runtime = Runtime::new(heap, &mut compiler)?;
        let optimizer = Optimizer::default();
        let jit = has_jit.then_some(Jit { optimizer, compiler, heat: 0, log: Vec::new() });
        Ok(Self { language, code, runtime, profile: Profile::new(), jit, interpreted: 0 })
    }

    fn get(&mut self, register: Register) -> Result<Datum> {
        Ok(self.runtime.heap_mut().get_stack(register, Repr::Any)?)
    }

    fn run(&mut self) -> Result<Datum> {
        let (language, mut offset) = (self.language, 0);
        loop {
            self.interpreted += 1;
            let (register, value) = match self.code[offset] {
                Bytecode::Int(to, number) => (to, Datum::from(number).boxed(language.int)),
                Bytecode::Add(to, left, right) => {
                    let (left, right) = (self.get(left)?, self.get(right)?);
                    let sum = language.add(left, right)?;
                    self.profile.insert(offset, [left.tag(), right.tag()]);
                    (to, sum)
                }
                Bytecode::Pair(to, first, second) => {
                    let halves = [self.get(first)?, self.get(second)?];
                    (
                        to,
                        self.runtime
                            .heap_mut()
                            .allocate(language.pair, &halves)?
                            .boxed(Tag::OBJECT),
                    )
                }
                Bytecode::Half(to, pair, half) => {
                    let pair = Some(self.get(pair)?).filter(|pair| pair.tag() == Tag::OBJECT);
                    let pair = pair.ok_or("only a pair has halves")?.unboxed(Repr::Ref);
                    (to, self.runtime.heap_mut().load(pair, language.halves[half])?)
                }
                Bytecode::JumpIfLess(left, right, target) => {
                    let both =
                        language.integer(self.get(left)?).zip(language.integer(self.get(right)?));
                    let (left, right) = both.ok_or("only integers can be compared")?;
                    offset = match left < right {
                        true if target <= offset => self.enter_loop(target, offset)?,
                        true => target,
                        false => offset + 1,
                    };
                    continue;
                }
                Bytecode::Return(register) => return self.get(register),
            };
            self.runtime.heap_mut().put_stack(register, value)?;
            offset += 1;
        }
    }

    /// Runs the loop from `start` to `end` natively once it is hot. Returns the offset to go on at.
    fn enter_loop(&mut self, start: usize, end: usize) -> Result<usize> {
        let Some(jit) = &mut self.jit else { return Ok(start) };
        jit.heat += 1;
        if jit.heat < HOT {
            return Ok(start);
        }
        jit.heat = 0;
        let (language, profile) = (self.language, &self.profile);
        let builder = Builder::for_func(self.runtime.module_mut(), language.hot_loop);
        let translator = Translator { language, profile, builder, blocks: HashMap::new() };
        let mut function = translator.translate(self.code, start..=end)?;
        jit.optimizer.run(&Pipeline::default(), self.runtime.module(), &mut function)?;
        jit.log.push(text::print_body(self.runtime.module(), &function));

        self.runtime.define(language.hot_loop, function, &mut jit.compiler)?;
        // SAFETY: the code guards each value before it unboxes it, and all registers hold an `any`.
        match unsafe { self.runtime.call(language.hot_loop, &[], &mut ())? } {
            Outcome::Exited(exit) => Ok(exit.frames()[0].token() as usize),
            other => Err(format!("a compiled loop can only exit, but gave {other:?}").into()),
        }
    }
}

struct Jit {
    optimizer: Optimizer,
    compiler: Compiler,
    /// The backward jumps since the last compilation.
    heat: u32,
    /// The text of each loop that has been compiled.
    log: Vec<String>,
}

/// Turns a loop into IR, one bytecode at a time and with no cleverness.
struct Translator<'a> {
    language: Language,
    profile: &'a Profile,
    builder: Builder<'a>,
    /// The block of each bytecode of the loop.
    blocks: HashMap<usize, Block>,
}

impl Translator<'_> {
    fn translate(mut self, code: &[Bytecode], offsets: RangeInclusive<usize>) -> Result<Function> {
        let slots = SlotInfo::new(REGISTERS).with_initialized(SlotSet::range(..REGISTERS));
        self.builder.set_slots(slots.with_format(Repr::Any));
        self.blocks = offsets.clone().map(|offset| (offset, self.builder.block())).collect();
        self.go_to(*offsets.start());
        for offset in offsets {
            self.builder.switch_to(self.blocks[&offset]);
            self.bytecode(offset, code[offset]);
        }
        Ok(self.builder.finish()?)
    }

    /// The interpreter can take over just before a bytecode, given all its registers.
    fn state(&mut self, offset: usize) -> State {
        let registers = SlotSet::range(..REGISTERS);
        self.builder.state(FrameData::new(offset as u64).with_live(&registers))
    }

    fn exit(&mut self, offset: usize) {
        let state = self.state(offset);
        self.builder.exit(state);
    }

    fn go_to(&mut self, offset: usize) {
        match self.blocks.get(&offset) {
            Some(&block) => _ = self.builder.jump(block, &[]),
            None => self.exit(offset),
        }
    }

    fn get(&mut self, register: Register) -> Value {
        self.builder.get_stack(Slot::from_index(register), Type::ANY)
    }

    /// The payload of a register, which the code bets has this tag.
    fn speculate(&mut self, register: Register, tag: Tag, state: State) -> Value {
        let ty = Type::any(tag).with_layout((tag == Tag::OBJECT).then_some(self.language.pair));
        let value = self.get(register);
        let checked = self.builder.guard_type(value, ty, state);
        self.builder.unbox(tag, checked)
    }

    fn bytecode(&mut self, offset: usize, bytecode: Bytecode) {
        let (language, state) = (self.language, self.state(offset));
        let (register, value) = match bytecode {
            Bytecode::Int(to, number) => {
                let number = self.builder.constant(number);
                (to, self.builder.boxed(language.int, number))
            }
            Bytecode::Add(to, left, right) => match self.profile.get(&offset) {
                Some(&tags) => (to, self.add([left, right], tags, state)),
                None => return self.exit(offset),
            },
            Bytecode::Pair(to, first, second) => {
                let halves = [self.get(first), self.get(second)];
                let pair = self.builder.new_object(language.pair, &halves);
                (to, self.builder.boxed(Tag::OBJECT, pair))
            }
            Bytecode::Half(to, pair, half) => {
                let pair = self.speculate(pair, Tag::OBJECT, state);
                (to, self.builder.load(pair, language.halves[half]))
            }
            Bytecode::JumpIfLess(left, right, target) => {
                let [left, right] = [left, right].map(|it| self.speculate(it, language.int, state));
                let is_less = self.builder.compare(Cond::Lt, left, right);
                let (taken, not_taken) = (self.builder.block(), self.builder.block());
                self.builder.branch(is_less, taken, not_taken);
                for (block, offset) in [(taken, target), (not_taken, offset + 1)] {
                    self.builder.switch_to(block);
                    self.go_to(offset);
                }
                return;
            }
            Bytecode::Return(_) => return self.exit(offset),
        };
        self.builder.put_stack(Slot::from_index(register), value);
        self.go_to(offset + 1);
    }

    fn add(&mut self, registers: [Register; 2], tags: [Tag; 2], state: State) -> Value {
        let (int, float) = (self.language.int, self.language.float);
        let operands = [0, 1].map(|side| self.speculate(registers[side], tags[side], state));
        if tags == [int, int] {
            // An overflow exits, and the interpreter makes the float.
            let sum = self.builder.checked(BinaryOp::Add, operands[0], operands[1], Some(state));
            return self.builder.boxed(int, sum);
        }
        let [left, right] = [0, 1].map(|side| match tags[side] == int {
            true => self.builder.convert(Conversion::Signed, operands[side], Repr::F64),
            false => operands[side],
        });
        let sum = self.builder.binary(BinaryOp::Add, left, right);
        self.builder.boxed(float, sum)
    }
}

fn main() -> Result<()> {
    let code = fibonacci(1000);
    let mut vm = Vm::new(&code, true)?;
    let result = vm.run().and_then(|result| vm.language.number(result))?;
    vm.jit.iter().flat_map(|jit| &jit.log).for_each(|text| println!("{text}"));
    let (interpreted, pairs) = (vm.interpreted, vm.runtime.heap().object_count());
    println!(
        "fib(1000) = {result:e}, with {interpreted} bytecodes interpreted and {pairs} pairs made"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The result, the pairs made and the loops compiled.
    fn run(code: &[Bytecode], has_jit: bool) -> (std::result::Result<f64, String>, usize, usize) {
        let mut vm = Vm::new(code, has_jit).unwrap();
        let result = vm.run().and_then(|result| vm.language.number(result));
        let compiled = vm.jit.map_or(0, |jit| jit.log.len());
        (result.map_err(|error| error.to_string()), vm.runtime.heap().object_count(), compiled)
    }

    #[test]
    fn native_code_gives_the_interpreters_result_on_both_sides_of_the_overflow() {
        assert_eq!(run(&fibonacci(50), true).0, Ok(12_586_269_025.0));
        for n in [1, 11, 91, 92, 93, 94, 105, 1000] {
            assert_eq!(run(&fibonacci(n), true).0, run(&fibonacci(n), false).0, "fib({n})");
        }
    }

    #[test]
    fn the_loop_is_compiled_again_after_the_overflow_and_makes_no_pairs() {
        let (interpreted, native) = (run(&fibonacci(1000), false), run(&fibonacci(1000), true));
        assert_eq!((interpreted.1, interpreted.2), (1001, 0));
        assert!(native.1 < 30, "{} pairs", native.1);
        assert_eq!(native.2, 2);
    }

    #[test]
    fn an_error_in_compiled_code_is_the_interpreters_to_report() {
        use Bytecode::{Add, Half, Int, JumpIfLess};
        let setup = [Int(0, 0), Int(1, 1), Int(2, 50)];
        let fails_late = [Add(0, 0, 1), JumpIfLess(0, 2, 6), Half(3, 0, 0), JumpIfLess(0, 2, 3)];
        let (result, _, compiled) = run(&[&setup[..], &fails_late].concat(), true);
        assert_eq!((result, compiled), (Err("only a pair has halves".into()), 1));
    }
}
