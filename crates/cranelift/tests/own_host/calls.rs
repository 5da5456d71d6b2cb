//! Calls from machine code to Rust, C and routines, and panics that come back through it.

use std::backtrace::Backtrace;
use std::hint::black_box;
use std::panic::{catch_unwind, panic_any};

use unheap::ir::{HostOp, Type};
use unheap_cranelift::clif::{InstBuilder, types};
use unheap_cranelift::{Code, Compiler, Emitter, Error, Held, Host, Options, Word};

use super::{compile_for, run};

/// Lowers the one declared operation, from an `i64` to an `i64`, with a closure.
struct Calling<F>(F);

impl<F: FnMut(&mut Emitter<'_>, Word) -> Word> Host for Calling<F> {
    fn host_op(
        &mut self,
        emit: &mut Emitter<'_>,
        _: HostOp,
        arguments: &[Held],
        results: &mut Vec<Held>,
    ) -> Result<(), Error> {
        results.push(Held::single(Type::I64, self.0(emit, arguments[0].word())));
        Ok(())
    }
}

fn compiler() -> Compiler {
    Compiler::new(Options::new()).unwrap()
}

/// A function that adds `live` multiples of its argument, all held across the operation, to that
/// operation's result.
pub(super) fn around(
    compiler: &mut Compiler,
    live: u64,
    operation: impl FnMut(&mut Emitter<'_>, Word) -> Word,
) -> Code {
    let products: String = (0..live).map(|at| format!("%p{at} = mul %x, {}\n", at + 2)).collect();
    let sums: String = (0..live).map(|at| format!("%s{} = add %s{at}, %p{at}\n", at + 1)).collect();
    let source = format!(
        "host op(i64) -> i64
        func @f(%x: i64) -> i64 {{\n{products}%s0 = host op(%x)\n{sums}return %s{live}\n}}"
    );
    compile_for(&mut Calling(operation), compiler, &source).unwrap()
}

/// What [`around`] adds for the argument 1.
pub(super) fn added(live: u64) -> u64 {
    (2..live + 2).sum()
}

/// Shows the whole register, as does a callee that trusts its caller to have extended a narrow one.
#[cfg(target_arch = "x86_64")]
#[test]
fn a_c_function_gets_narrow_arguments_extended() {
    extern "C" fn whole(register: u32) -> u64 {
        register.into()
    }
    for (ty, expected) in [(types::I8, 0xF8), (types::I16, 0xF6F8)] {
        let code = around(&mut compiler(), 0, |emit, wide| {
            let narrow = emit.cast(wide, ty);
            emit.call(Word::wide(whole as *const () as u64), &[narrow], [types::I64])[0].into()
        });
        assert_eq!(run(&code, 0x1234_F6F8)[0], expected);
    }
}

#[test]
fn a_helper_gets_each_argument_in_the_type_of_its_parameter() {
    fn sum(signed: i8, unsigned: u8, half: i16, word: i32) -> i64 {
        i64::from(signed) + i64::from(unsigned) + i64::from(half) + i64::from(word)
    }
    let mut compiler = compiler();
    let plain = around(&mut compiler, 0, |emit, word| emit.call_rust(sum, [word; 4]));
    let rare = around(&mut compiler, 0, |emit, word| emit.call_rust_rarely(sum, [word; 4]));
    for code in [plain, rare] {
        assert_eq!(run(&code, 0x7_FFFF_FFFE)[0], 254 - 3 * 2);
    }
    let halved = around(&mut compiler, 0, |emit, bits| emit.call_rust(|x: f64| x / 2.0, [bits]));
    assert_eq!(run(&halved, 3_f64.to_bits())[0], 1.5_f64.to_bits());
}

#[test]
fn a_routine_keeps_every_register_whatever_its_frame() {
    let mut compiler = compiler();
    for words in [1, 500, 600, 4000] {
        let routine = compiler.routine(|emit, [word]| {
            let scratch = emit.scratch(words);
            emit.store(word, scratch, 0);
        });
        let routine = routine.unwrap();
        let code = around(&mut compiler, 14, |emit, word| {
            emit.call_routine(&routine, &[word]);
            word
        });
        drop(routine);
        assert_eq!(run(&code, 1)[0], 1 + added(14), "a frame of {words} words");
    }
}

fn refuse_one(number: u64) -> u64 {
    if number == 1 { panic_any(number) } else { number }
}

/// The caller's own values may be in the registers that the machine code saved.
#[inline(never)]
fn assert_panics(code: &Code) {
    let entry = code.entry();
    let values: [u64; 6] = std::array::from_fn(|at| black_box(at as u64));
    let panic = catch_unwind(|| {
        // SAFETY: the function uses neither context nor frame, and two words hold its result.
        unsafe { entry(std::ptr::null_mut(), std::ptr::null_mut(), [1, 0].as_mut_ptr()) }
    });
    assert_eq!(panic.unwrap_err().downcast_ref(), Some(&1_u64));
    assert_eq!(values, [0, 1, 2, 3, 4, 5]);
    assert_eq!(run(code, 0)[0], 0);
}

#[cfg(unix)]
#[test]
fn a_panic_in_a_helper_reaches_the_caller() {
    let mut compiler = compiler();
    let routines = [1, 4000].map(|words| {
        let routine = compiler.routine(|emit, [word]| {
            let scratch = emit.scratch(words);
            let result = emit.call_rust(refuse_one, [word.into()]);
            emit.store(result, scratch, 0);
        });
        routine.unwrap()
    });
    // These save different registers, and so need different rules to unwind.
    for live in [0, 1, 3, 20] {
        assert_panics(&around(&mut compiler, live, |emit, it| emit.call_rust(refuse_one, [it])));
        assert_panics(&around(&mut compiler, live, |emit, it| {
            emit.call_rust_rarely(refuse_one, [it])
        }));
        for routine in &routines {
            assert_panics(&around(&mut compiler, live, |emit, word| {
                emit.call_routine(routine, &[word]);
                word
            }));
        }
    }
}

/// The outer function holds values in the registers that the inner one saves and overwrites.
#[cfg(unix)]
#[test]
fn unwinding_restores_the_registers_of_code_that_goes_on() {
    fn catching(inner: &Code) -> u64 {
        assert_panics(inner);
        0
    }
    let mut compiler = compiler();
    for live in 0..8 {
        let inner = around(&mut compiler, live, |emit, it| emit.call_rust(refuse_one, [it]));
        let address = Word::wide(&raw const inner as u64);
        let outer = around(&mut compiler, 8, |emit, _| emit.call_rust(catching, [address]));
        assert_eq!(run(&outer, 1000)[0], 1000 * added(8));
    }
}

#[cfg(unix)]
#[test]
fn a_backtrace_passes_through_machine_code() {
    let sees_the_test = || Backtrace::force_capture().to_string().contains("own_host::run");
    let code = around(&mut compiler(), 0, |emit, _| {
        let found = emit.call_rust(sees_the_test, []);
        let found = emit.value(found);
        emit.ins().uextend(types::I64, found).into()
    });
    assert_eq!(run(&code, 0)[0], 1);
}

#[cfg(target_os = "linux")]
#[test]
fn the_perf_map_names_the_code_if_asked() {
    let path = format!("/tmp/perf-{}.map", std::process::id());
    let is_listed = |code: &Code| {
        let line = format!("{:x} {:x} f", code.bytes().as_ptr().addr(), code.bytes().len());
        std::fs::read_to_string(&path).unwrap().lines().any(|listed| listed == line)
    };
    let mut listing = Compiler::new(Options::new().with_perf_map(true)).unwrap();
    let codes = [&mut listing, &mut compiler()].map(|it| around(it, 0, |_, word| word));
    assert_eq!(codes.each_ref().map(is_listed), [true, false]);
    std::fs::remove_file(&path).unwrap();
}
