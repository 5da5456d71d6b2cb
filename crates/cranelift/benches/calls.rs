//! Recursive `fib` in machine code against the same in Rust, with each way of calling.

#[path = "../../../benches/support/mod.rs"]
mod support;

use std::ffi::c_void;
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};

use support::{Arguments, cpu_seconds, minima, table_head};
use unheap::ir::{Func, Slot, Type};
use unheap::passes::{Optimizer, Pipeline};
use unheap::text;
use unheap_cranelift::clif::{Value, types};
use unheap_cranelift::{
    Code, Compiler, Emitter, Error, Host, Link, Options, Signature, Status, Word,
};

const N: i64 = 32;

fn fib(n: i64) -> i64 {
    if n < 2 { n } else { fib(n - 1) + fib(n - 2) }
}

/// Rust turns the second call of [`fib`] into a loop. Here it cannot.
fn checked_fib(n: i64) -> Option<i64> {
    if n < 2 { Some(n) } else { checked_fib(n - 1)?.checked_add(checked_fib(n - 2)?) }
}

const PLAIN: &str = "unheap 1
    func @fib(%n: i64) -> i64 {
      %small = lt %n, 2
      branch %small, done, on
    on:
      %n1 = sub %n, 1
      %a = call @fib(%n1)
      %n2 = sub %n, 2
      %b = call @fib(%n2)
      %sum = add %a, %b
      return %sum
    done:
      return %n
    }";

/// As a JIT writes it: the sum may exit, and so each call has a frame state.
fn speculative() -> String {
    PLAIN
        .replace("(%n1)", "(%n1) after 1(%n)")
        .replace("(%n2)", "(%n2) after 2(%a)")
        .replace("add %a, %b", "checked add %a, %b before 3(%a, %b)")
}

/// The entry of the function that is called through memory.
static ENTRY: AtomicUsize = AtomicUsize::new(0);

/// Its context is the limit of the stack. Without a link, it calls through memory.
struct Recursive(Option<Link>);

impl Host for Recursive {
    fn function_identity(&self, _: Func) -> Result<u64, Error> {
        Ok(0)
    }

    fn is_linkable(&self) -> bool {
        self.0.is_some()
    }

    fn linked_callee(
        &mut self,
        emit: &mut Emitter<'_>,
        _: Word,
        _: Slot,
    ) -> Result<Option<(Word, Word)>, Error> {
        Ok(self.0.as_ref().map(|link| (emit.link(link), Word::wide(0))))
    }

    fn callee(&mut self, emit: &mut Emitter<'_>, _: Word, _: Slot) -> Result<(Word, Word), Error> {
        Ok((emit.load(types::I64, Word::wide(ENTRY.as_ptr() as u64), 0).into(), Word::wide(0)))
    }

    fn stack_limit(&mut self, emit: &mut Emitter<'_>) -> Option<Word> {
        Some(emit.load(types::I64, emit.context(), 0).into())
    }

    fn too_deep(&mut self, _: &mut Emitter<'_>) -> Result<Word, Error> {
        Ok(Status::Trapped.into())
    }

    fn exit(&mut self, emit: &mut Emitter<'_>, id: Value, cells: Value) -> Result<Word, Error> {
        let leave = |_: *mut u8, _: u32, _: *const u64| Status::Exited as u32;
        Ok(emit.call_rust(leave, [emit.context(), id, cells].map(Word::from)))
    }
}

unsafe extern "C-unwind" fn trap(_: *mut c_void, _: *mut c_void, _: *mut u64, _: usize) -> u32 {
    Status::Trapped as u32
}

fn compile(source: &str, pipeline: &Pipeline, is_linked: bool) -> Code {
    let mut module = text::parse(source).unwrap();
    Optimizer::default().run_module(pipeline, &mut module).unwrap();
    let mut compiler = Compiler::new(Options::new()).unwrap();
    let link = compiler.link(&Signature::new(&[Type::I64], &[Type::I64], 2), trap, 0).unwrap();
    let (body, mut host) = (module.body(Func::from_index(0)), Recursive(is_linked.then_some(link)));
    let code = compiler.compile(&module, body.unwrap(), &mut host).unwrap();
    match &host.0 {
        Some(link) => link.set(&code).unwrap(),
        None => ENTRY.store(code.entry() as usize, Ordering::Relaxed),
    }
    code
}

fn run(code: &Code) -> i64 {
    let (mut stack_limit, mut words) = (0_usize, [N as u64, 0]);
    // SAFETY: the context is the host's, the code uses no frame, and the words hold any result.
    unsafe {
        code.entry()((&raw mut stack_limit).cast(), std::ptr::null_mut(), words.as_mut_ptr())
    };
    words[0] as i64
}

fn main() {
    let Some(_) = Arguments::read() else { return };
    let head =
        ["`fib(32)`", "Rust, ms", "Default pipeline", "No passes", "No passes, through memory"];
    println!("{}", table_head(head));
    let rust: [fn(i64) -> i64; 2] = [fib, |n| checked_fib(n).unwrap_or(0)];
    let rows = [("wrapping", PLAIN.to_owned()), ("checked, with frame states", speculative())];
    for ((name, source), rust) in rows.into_iter().zip(rust) {
        let (all, none) = (Pipeline::default(), Pipeline::empty());
        let codes = [(&all, true), (&none, true), (&none, false)]
            .map(|(pipeline, is_linked)| compile(&source, pipeline, is_linked));
        assert!(codes.iter().all(|code| run(code) == rust(N)));
        let [theirs, ours @ ..] = minima(|| {
            let [optimized, registers, memory] = codes.each_ref().map(|it| cpu_seconds(|| run(it)));
            [cpu_seconds(|| rust(black_box(N))), optimized, registers, memory]
        });
        let ratios = ours.map(|seconds| format!("{:.2}", seconds / theirs));
        println!("| {name} | {:.1} | {} |", theirs * 1e3, ratios.join(" | "));
    }
}
