//! The time of an exit with pending boxes, against plain stores of the same boxes and a return.

#[path = "../../../benches/support/mod.rs"]
mod support;

use std::hint::black_box;
use std::mem::offset_of;

use support::{Arguments, cpu_seconds, minima, table_head};
use unheap::ir::{Const, Field, Func, Layout, Module, Slot, Tag};
use unheap::recover::{Rebuild, Recovery};
use unheap::text;
use unheap_cranelift::clif::{Value, types};
use unheap_cranelift::{
    Code, Compiler, Emitter, Error, ExitFrame, Held, Host, Options, Status, Word,
};

const CALLS: usize = 100_000;
const TOKEN: u64 = 7;

/// A function that puts `count` boxed integers in slots, by an exit or by plain stores.
fn function(count: usize, exits: bool) -> String {
    let list =
        |item: fn(usize) -> String, between| Vec::from_iter((0..count).map(item)).join(between);
    let sums = list(|at| format!("%x{at} = add %n, {at}\n"), "");
    let ending = if exits {
        let pending = list(|at| format!("s{at} = $b{at}"), ", ");
        let recipes = list(|at| format!("$b{at} = box int %x{at}"), ", ");
        format!("exit before {TOKEN} pending [{pending}] where [{recipes}]")
    } else {
        list(|at| format!("%b{at} = box int %x{at}\nput_stack s{at} %b{at}\n"), "") + "return"
    };
    let slots = list(|at| format!("s{at}"), ", ");
    format!("func @f(%n: i64) live_out [{slots}] {{\n{sums}{ending}\n}}")
}

/// The code of a tag, and a payload.
type Pair = [u64; 2];

/// The context of the code, whose frame is its slots.
struct Vm<'a> {
    token: u64,
    code: &'a Code,
    recovery: Recovery<Pair>,
}

struct Boxes;

impl Rebuild for Boxes {
    type Value = Pair;

    fn boxed(&mut self, tag: Tag, payload: Pair) -> Pair {
        [tag.index() as u64, payload[1]]
    }

    // The exits hold nothing but boxes of inputs.
    fn constant(&mut self, _: Const) -> Pair {
        unreachable!()
    }
    fn selector(&mut self, _: Pair) -> usize {
        unreachable!()
    }
    fn allocate(&mut self, _: Layout, _: &[Pair]) -> Pair {
        unreachable!()
    }
    fn set_field(&mut self, _: Pair, _: Field, _: Pair) {}
    fn add_field(&mut self, _: Pair, _: Field, _: Pair) {}
    fn set_element(&mut self, _: Pair, _: Field, _: usize, _: Pair) {}
    fn freeze(&mut self, _: Pair) {}
}

fn leave(vm: &mut Vm<'_>, slots: &mut [Pair; 32], id: u32, cells: *const u64) -> u32 {
    // SAFETY: the code passes its own id and cells.
    let exit = unsafe { vm.code.exit(id, cells) };
    let recovered = exit.recover(&mut vm.recovery, |it| [0, it.words()[0]], &mut Boxes).unwrap();
    recovered.pending().iter().for_each(|&(slot, value)| slots[slot.index()] = value);
    vm.token = recovered.frames().next().unwrap().token();
    Status::Exited as u32
}

struct Lowering {
    resumes: bool,
}

impl Host for Lowering {
    fn put_stack(&mut self, emit: &mut Emitter<'_>, slot: Slot, value: Held) -> Result<(), Error> {
        for (position, &word) in value.words().iter().enumerate() {
            let word = emit.cast(word, types::I64);
            emit.store(word, emit.frame(), size_of::<Pair>() * slot.index() + 8 * position);
        }
        Ok(())
    }

    fn exit(&mut self, emit: &mut Emitter<'_>, id: Value, cells: Value) -> Result<Word, Error> {
        Ok(emit.call_rust(leave, [emit.context(), emit.frame(), id, cells].map(Word::from)))
    }

    fn resume(
        &mut self,
        emit: &mut Emitter<'_>,
        _: u32,
        frames: &[ExitFrame<'_>],
    ) -> Result<Option<Word>, Error> {
        Ok(self.resumes.then(|| {
            emit.store(Word::wide(frames[0].data().token()), emit.context(), offset_of!(Vm, token));
            Status::Exited.into()
        }))
    }
}

/// With `resumes`, the exit is compiled, and the host does or does not have [`Host::resume`].
fn compile(module: &Module, resumes: Option<bool>, compiler: &mut Compiler) -> Code {
    let host = &mut Lowering { resumes: resumes == Some(true) };
    let code = compiler.compile(module, module.body(Func::from_index(0)).unwrap(), host).unwrap();
    if resumes.is_some() {
        compiler.compile_exit(module, &code, 0, host).unwrap();
    }
    code
}

/// The seconds of many calls.
fn sample(code: &Code, count: usize) -> f64 {
    let (mut vm, mut slots) = (Vm { token: 0, code, recovery: Recovery::new() }, [[0; 2]; 32]);
    let entry = black_box(code.entry());
    let seconds = cpu_seconds(|| {
        for _ in 0..CALLS {
            // SAFETY: the context and the frame are the host's, and the words hold the argument.
            unsafe { entry((&raw mut vm).cast(), slots.as_mut_ptr().cast(), [100].as_mut_ptr()) };
        }
    });
    assert!(slots.iter().take(count).map(|slot: &Pair| slot[1]).eq(100..100 + count as u64));
    assert_eq!(vm.token == TOKEN, code.exit_count() > 0);
    seconds
}

/// A host with a schema, whose slots may hold counted objects.
mod described {
    use std::rc::Rc;

    use unheap::ir::{LayoutDecl, Module};
    use unheap::text;
    use unheap_cranelift::Compiler;
    use unheap_cranelift::schema::{Item, Schema, Vm, variant};

    #[derive(Clone)]
    enum Value {
        Nil,
        Int(i64),
        Text(Rc<String>),
    }

    struct Stack(Vec<Value>);

    impl Vm for Stack {
        type Value = Value;

        fn slots(&mut self) -> &mut Vec<Value> {
            &mut self.0
        }
    }

    /// Compiles a function, and gives what takes one sample of it.
    pub(super) fn sampler(
        source: &str,
        hot_count: u32,
        compiler: &mut Compiler,
    ) -> impl Fn() -> f64 + use<> {
        let mut module = Module::new();
        // SAFETY: a clone of a `Value` has the same bytes.
        let mut schema = unsafe { Schema::<Stack>::new(&mut module, Value::Nil) }.unwrap();
        schema.number("int", variant!(Value::Int)).unwrap();
        schema.object(LayoutDecl::new("Text"), variant!(Value::Text)).unwrap();
        let engine = schema.finish().unwrap();
        let mut module = text::parse(&(text::print(&module) + source)).unwrap();
        let func = module.find_func("f").unwrap();
        let body = module.take_body(func).unwrap();
        engine.compile(&module, func, body, compiler).unwrap();
        engine.set_hot_exit_count(hot_count);
        move || {
            let (mut stack, args) = (Stack(Vec::new()), [Item::Scalar(100_i64.into())]);
            super::cpu_seconds(|| {
                for _ in 0..super::CALLS {
                    // SAFETY: the function is defined for every argument.
                    unsafe { engine.call(&mut stack, func, 0, &args) }.unwrap();
                }
            })
        }
    }
}

fn print_row(host: &str, count: usize, seconds: &[f64]) {
    let cell = |time: &f64| format!("{:.1} ({:.1})", time * 1e9 / CALLS as f64, time / seconds[0]);
    println!("| {host} | {count} | {} |", Vec::from_iter(seconds.iter().map(cell)).join(" | "));
}

fn main() {
    let Some(_) = Arguments::read() else { return };
    let mut compiler = Compiler::new(Options::new()).unwrap();
    println!("Nanoseconds for a call, and times the first column.\n");
    let head = ["Host", "Boxes", "Stores and a return", "Exit", "Compiled exit", "With `resume`"];
    println!("{}", table_head(head));
    for count in [0, 8, 32] {
        let [plain, exiting] = [false, true].map(|exits| {
            text::parse(&format!("unheap 1\ntag int: i64\n{}", function(count, exits))).unwrap()
        });
        let ways =
            [(&plain, None), (&exiting, None), (&exiting, Some(false)), (&exiting, Some(true))];
        let codes = ways.map(|(module, resumes)| compile(module, resumes, &mut compiler));
        print_row("own", count, &minima(|| codes.each_ref().map(|code| sample(code, count))));
    }
    for count in [0, 8, 32] {
        let samplers = [(false, 0), (true, 0), (true, 1)].map(|(exits, hot_count)| {
            described::sampler(&function(count, exits), hot_count, &mut compiler)
        });
        print_row("schema", count, &minima(|| samplers.each_ref().map(|sample| sample())));
    }
}
