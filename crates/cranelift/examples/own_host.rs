//! A `Host` for a VM in the manner of C: tagged values of two words, a stack of them, and objects
//! in an arena. `docs/own-host.md` explains it.

use std::mem::offset_of;

use unheap::ir::{Const, Field, HostOp, Layout, Module, Slot, Tag, Type};
use unheap::passes::{Optimizer, Pipeline};
use unheap::recover::{Rebuild, Recovery};
use unheap_cranelift::clif::{self, types};
use unheap_cranelift::{
    Code, Compiler, Emitter, Error, ExitValue, FieldPlace, Held, Host, Options, Status, Word,
};

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Value {
    kind: u32,
    payload: u64,
}

const NIL: u32 = 0;
const INT: u32 = 3;
const PAIR: u32 = 7;

type Pair = [Value; 2];

#[derive(Default)]
struct Vm {
    stack: Vec<Value>,
    /// Each pair is boxed, so that its address stays.
    #[expect(clippy::vec_box)]
    arena: Vec<Box<Pair>>,
    printed: Vec<u64>,
    /// Where the interpreter is to go on after an exit, and the values that it needs there.
    resume: Option<(u64, Vec<u64>)>,
}

fn new_pair(vm: &mut Vm) -> *mut Pair {
    vm.arena.push_mut(Box::default()).as_mut()
}

const PROGRAM: &str = "unheap 1
tag int: i64
layout Pair { index: any, step: any }
host print(ref<Pair> read) only reads [Pair.index] writes [io]

func @sum(%count: i64) -> i64 slots 2 initialized [s0] format any {
  jump loop(0, 0)
loop(%i: i64, %total: i64):
  %pair = new Pair
  %index = box int %i
  store Pair.index %pair, %index
  %given = get_stack s0 any
  store Pair.step %pair, %given
  %value = box object %pair
  put_stack s1 %value
  %step = load Pair.step %pair
  %int = guard_type any<int> %step before 10(%i, %total) live [s0, s1]
  %by = unbox int %int
  %sum = checked add %total, %by before 11(%i, %total) live [s0, s1]
  %phase = urem %i, 1000
  %is_due = eq %phase, 999
  branch %is_due, report, latch
report freq 0.001:
  host print(%pair)
  jump latch
latch:
  %next = add %i, 1
  %more = lt %next, %count
  branch %more, loop(%next, %sum), done
done:
  return %sum
}";

fn kind_of(tag: Tag) -> u32 {
    match tag {
        Tag::NULL => NIL,
        Tag::OBJECT => PAIR,
        _ => INT,
    }
}

fn position(module: &Module, field: Field) -> usize {
    module.field(field).position().expect("no field is optional")
}

fn load_value(emit: &mut Emitter<'_>, base: Word, index: usize, ty: Type) -> Held {
    let offset = index * size_of::<Value>();
    let kind = emit.load(types::I32, base, offset + offset_of!(Value, kind));
    let payload = emit.load(types::I64, base, offset + offset_of!(Value, payload));
    Held::new(ty, [kind.into(), payload.into()])
}

fn store_value(emit: &mut Emitter<'_>, base: Word, index: usize, value: Held) {
    let offset = index * size_of::<Value>();
    emit.store(value.words()[0], base, offset + offset_of!(Value, kind));
    emit.store(value.words()[1], base, offset + offset_of!(Value, payload));
}

/// The context of the machine code.
struct Running<'a> {
    vm: &'a mut Vm,
    module: &'a Module,
    code: &'a Code,
}

struct Lowering;

impl Host for Lowering {
    fn tag_code(&self, tag: Tag) -> u32 {
        kind_of(tag)
    }

    fn get_stack(&mut self, emit: &mut Emitter<'_>, slot: Slot, ty: Type) -> Result<Held, Error> {
        Ok(load_value(emit, emit.frame().into(), slot.index(), ty))
    }

    fn put_stack(&mut self, emit: &mut Emitter<'_>, slot: Slot, value: Held) -> Result<(), Error> {
        store_value(emit, emit.frame().into(), slot.index(), value);
        Ok(())
    }

    fn new_object(&mut self, emit: &mut Emitter<'_>, _: Layout, _: &[Held]) -> Result<Word, Error> {
        let allocate = |running: &mut Running<'_>| new_pair(running.vm);
        Ok(emit.call_rust(allocate, [emit.context().into()]))
    }

    fn load(&mut self, emit: &mut Emitter<'_>, place: FieldPlace, ty: Type) -> Result<Held, Error> {
        Ok(load_value(emit, place.object(), position(emit.module(), place.field()), ty))
    }

    fn store(
        &mut self,
        emit: &mut Emitter<'_>,
        place: FieldPlace,
        value: Held,
    ) -> Result<(), Error> {
        store_value(emit, place.object(), position(emit.module(), place.field()), value);
        Ok(())
    }

    fn host_op(
        &mut self,
        emit: &mut Emitter<'_>,
        _: HostOp,
        arguments: &[Held],
        _: &mut Vec<Held>,
    ) -> Result<(), Error> {
        let print =
            |running: &mut Running<'_>, pair: &Pair| running.vm.printed.push(pair[0].payload);
        emit.call_rust(print, [emit.context().into(), arguments[0].word()]);
        Ok(())
    }

    fn exit(
        &mut self,
        emit: &mut Emitter<'_>,
        id: clif::Value,
        cells: clif::Value,
    ) -> Result<Word, Error> {
        Ok(emit.call_rust(leave, [emit.context(), id, cells].map(Word::from)))
    }
}

/// A value that is not an `any` has only its payload.
impl Rebuild for Running<'_> {
    type Value = Value;

    fn constant(&mut self, constant: Const) -> Value {
        Value { kind: NIL, payload: constant.as_int().unwrap_or(0) as u64 }
    }

    fn selector(&mut self, value: Value) -> usize {
        value.payload as usize
    }

    fn boxed(&mut self, tag: Tag, value: Value) -> Value {
        Value { kind: kind_of(tag), ..value }
    }

    fn allocate(&mut self, _: Layout, _: &[Value]) -> Value {
        Value { kind: PAIR, payload: new_pair(self.vm) as u64 }
    }

    fn set_field(&mut self, object: Value, field: Field, value: Value) {
        // SAFETY: `allocate` made the object, and the arena frees nothing.
        unsafe { (*(object.payload as *mut Pair))[position(self.module, field)] = value };
    }

    fn add_field(&mut self, _: Value, _: Field, _: Value) {
        unreachable!("no field is optional")
    }

    fn set_element(&mut self, _: Value, _: Field, _: usize, _: Value) {
        unreachable!("there are no arrays")
    }

    fn freeze(&mut self, _: Value) {}
}

fn leave(running: &mut Running<'_>, id: u32, cells: *const u64) -> u32 {
    // SAFETY: the code passes its own id and cells.
    let (exit, mut recovery) = (unsafe { running.code.exit(id, cells) }, Recovery::new());
    let read = |value: ExitValue| match *value.words() {
        [kind, payload] => Value { kind: kind as u32, payload },
        ref words => Value { kind: NIL, payload: words[0] },
    };
    let recovered = exit.recover(&mut recovery, read, running).expect("the function is valid");
    for &(slot, value) in recovered.pending() {
        running.vm.stack[slot.index()] = value;
    }
    let frame = recovered.frames().next().expect("a state has a frame");
    let values = frame.values().iter().map(|value| value.payload).collect();
    running.vm.resume = Some((frame.token(), values));
    Status::Exited as u32
}

fn compile(pipeline: &Pipeline) -> Result<(Module, Code), Box<dyn std::error::Error>> {
    let mut module = unheap::text::parse(PROGRAM)?;
    Optimizer::default().run_module(pipeline, &mut module)?;
    let sum = module.find_func("sum").and_then(|sum| module.body(sum)).expect("it is defined");
    let code = Compiler::new(Options::new())?.compile(&module, sum, &mut Lowering)?;
    Ok((module, code))
}

/// The sum, or nothing if the code has exited.
fn call(vm: &mut Vm, (module, code): &(Module, Code), count: u64) -> Option<u64> {
    let (frame, mut words) = (vm.stack.as_mut_ptr(), [count, 0]);
    let mut running = Running { vm, module, code };
    // SAFETY: the context and the frame are what `Lowering` expects, and two words hold any result.
    let status =
        unsafe { code.entry()((&raw mut running).cast(), frame.cast(), words.as_mut_ptr()) };
    (Status::from_code(status) == Some(Status::Returned)).then_some(words[0])
}

fn with_step(step: u64) -> Vm {
    Vm { stack: vec![Value { kind: INT, payload: step }, Value::default()], ..Vm::default() }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for (name, pipeline) in [("no passes", Pipeline::empty()), ("default", Pipeline::default())] {
        let compiled = compile(&pipeline)?;
        for step in [2, 1 << 61] {
            let mut vm = with_step(step);
            let sum = call(&mut vm, &compiled, 3000);
            println!(
                "{name}, step {step}: sum {sum:?}, exit {:?}, {} pairs",
                vm.resume,
                vm.arena.len()
            );
        }
    }
    Ok(())
}

#[test]
fn the_passes_leave_only_the_pairs_that_are_printed_or_that_an_exit_needs() {
    for (pipeline, pairs) in [(Pipeline::empty(), [3000, 4]), (Pipeline::default(), [3, 1])] {
        let compiled = compile(&pipeline).unwrap();
        let mut vm = with_step(2);
        assert_eq!(call(&mut vm, &compiled, 3000), Some(6000));
        assert_eq!((vm.printed, vm.arena.len()), (vec![999, 1999, 2999], pairs[0]));

        let mut vm = with_step(1 << 61);
        assert_eq!(call(&mut vm, &compiled, 3000), None);
        assert_eq!((vm.resume, vm.arena.len()), (Some((11, vec![3, 3 << 61])), pairs[1]));
        let pair = &**vm.arena.last().unwrap();
        assert_eq!(vm.stack[1], Value { kind: PAIR, payload: pair.as_ptr() as u64 });
        assert_eq!(*pair, [Value { kind: INT, payload: 3 }, vm.stack[0]]);
    }
}
