//! A small interpreter, with `enum Value` and `Rc`. Its JIT is `jit.rs`, and the few lines here
//! that name it. `docs/tutorial.md` explains it.

mod jit;
#[cfg(test)]
mod tests;

use std::rc::Rc;

use clap::Parser;

#[derive(Clone, Debug, PartialEq)]
enum Value {
    Nil,
    Int(i64),
    Float(f64),
    Pair(Rc<Pair>),
}

#[derive(Debug, PartialEq)]
struct Pair {
    first: Value,
    second: Value,
}

/// An error carries the operand that was wrong.
type Evaluation = Result<Value, Value>;
type Register = usize;
const REGISTERS: usize = 6;

/// The first register is the one written. A function gets its one argument in register 0.
#[derive(Clone, Copy)]
enum Bytecode {
    Int(Register, i64),
    /// Integers that overflow become floats.
    Add(Register, Register, Register),
    Pair(Register, Register, Register),
    /// Takes half 0 or 1 of a pair.
    Half(Register, Register, usize),
    /// Jumps to a pc if the first integer is less than the second.
    JumpIfLess(Register, Register, usize),
    /// Calls the function with this index.
    Call(Register, usize, Register),
    Return(Register),
}

type Program = Rc<[Vec<Bytecode>]>;

struct Vm {
    program: Program,
    /// The registers of all calls in progress.
    stack: Vec<Value>,
    pairs_made: u64,
    jit: Rc<jit::Jit>,
}

fn add(_: &mut Vm, left: &Value, right: &Value) -> Evaluation {
    let float = |value: &Value| match *value {
        Value::Int(number) => Ok(number as f64),
        Value::Float(number) => Ok(number),
        _ => Err(value.clone()),
    };
    match (left, right) {
        (Value::Int(x), Value::Int(y)) if x.checked_add(*y).is_some() => Ok(Value::Int(x + y)),
        _ => Ok(Value::Float(float(left)? + float(right)?)),
    }
}

fn new_pair(vm: &mut Vm, first: Value, second: Value) -> Rc<Pair> {
    vm.pairs_made += 1;
    Rc::new(Pair { first, second })
}

fn call(vm: &mut Vm, function: i64, argument: Value) -> Evaluation {
    let (function, base) = (function as usize, vm.stack.len());
    vm.stack.push(argument);
    vm.stack.resize(base + REGISTERS, Value::Nil);
    let result = vm.run(function, base, 0);
    vm.stack.truncate(base);
    result
}

impl Vm {
    /// Runs a function, whose registers start at `base`, from `pc` to its end.
    fn run(&mut self, function: usize, base: usize, mut pc: usize) -> Evaluation {
        let mut entry = (pc == 0).then_some(jit::Entry::Call);
        loop {
            if let Some(result) = jit::arrive(self, function, base, &mut pc, entry.take()) {
                return result;
            }
            jit::observe(self, function, base, pc);
            let get = |register: Register| self.stack[base + register].clone();
            let (to, value) = match self.program[function][pc] {
                Bytecode::Int(to, number) => (to, Value::Int(number)),
                Bytecode::Add(to, left, right) => {
                    let (left, right) = (get(left), get(right));
                    (to, add(self, &left, &right)?)
                }
                Bytecode::Pair(to, first, second) => {
                    let (first, second) = (get(first), get(second));
                    (to, Value::Pair(new_pair(self, first, second)))
                }
                Bytecode::Half(to, pair, half) => match get(pair) {
                    Value::Pair(pair) => (to, [&pair.first, &pair.second][half].clone()),
                    other => return Err(other),
                },
                Bytecode::JumpIfLess(left, right, target) => {
                    let next = match (get(left), get(right)) {
                        (Value::Int(left), Value::Int(right)) if left < right => target,
                        (Value::Int(_), Value::Int(_)) => pc + 1,
                        (Value::Int(_), other) | (other, _) => return Err(other),
                    };
                    entry = (next <= pc).then_some(jit::Entry::Loop(next));
                    pc = next;
                    continue;
                }
                Bytecode::Call(to, callee, argument) => {
                    let argument = get(argument);
                    (to, call(self, callee as i64, argument)?)
                }
                Bytecode::Return(register) => return Ok(get(register)),
            };
            self.stack[base + to] = value;
            pc += 1;
        }
    }
}

/// ```text
/// fn main(n) { p = (0, 2 * 10^13); i = 0; do { p = step(p) } while ++i < n; return p.0 }
/// fn step(p) { return (p.0 + p.1, p.1) }
/// ```
fn walk() -> Program {
    use Bytecode::{Add, Call, Half, Int, JumpIfLess, Pair, Return};
    let [n, i, one, p, x, y] = [0, 1, 2, 3, 4, 5];
    let start = [Int(i, 0), Int(one, 1), Int(y, 20_000_000_000_000), Pair(p, i, y)];
    let trip = [Call(p, 1, p), Add(i, i, one), JumpIfLess(i, n, start.len())];
    let main = [&start[..], &trip, &[Half(x, p, 0), Return(x)]].concat();
    let step = vec![Half(x, 0, 0), Half(y, 0, 1), Add(x, x, y), Pair(p, x, y), Return(p)];
    Rc::new([main, step])
}

/// Takes a million steps, on the way past the largest integer.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    jit: unheap_jit::Options,
}

fn main() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let (arguments, program) = (Arguments::parse(), walk());
    let jit = Rc::new(jit::Jit::new(arguments.jit, &program)?);
    let mut vm = Vm { program, stack: Vec::new(), pairs_made: 0, jit };
    let result = call(&mut vm, 0, Value::Int(1_000_000));
    println!("{result:?}, with {} pairs made", vm.pairs_made);
    vm.jit.kit.write_stats(&[("pairs", vm.pairs_made)])?;
    Ok(())
}
