//! Calls in registers, through links whose code is set, replaced and freed.

use std::ffi::c_void;
use std::panic::{catch_unwind, panic_any};

use unheap::ir::{Func, Module, Slot};
use unheap::text;
use unheap_cranelift::clif::{Value, types};
use unheap_cranelift::{
    Code, Compiler, Emitter, Error, ExitCause, Host, Link, Options, Signature, Status, Word,
};

const TOO_DEEP: u32 = 64;
const INT: u64 = 2;

/// A module, with a link for each function. Its code is called with a [`Context`].
struct Program {
    module: Module,
    compiler: Compiler,
    links: Vec<Link>,
}

#[repr(C)]
#[derive(Default)]
struct Context<'a> {
    stack_limit: usize,
    /// The code whose exits are taken.
    code: Option<&'a Code>,
    /// The cause and the inputs of each exit.
    exits: Vec<(ExitCause, Vec<u64>)>,
    /// If set, an exit stands in for the rest of its function, which returns this.
    result_of_exit: Option<u64>,
    refused_argument: u64,
}

struct Linking<'a>(&'a [Link]);

impl Host for Linking<'_> {
    fn function_identity(&self, func: Func) -> Result<u64, Error> {
        Ok(self.0[func.index()].address() as u64)
    }

    fn is_linkable(&self) -> bool {
        true
    }

    fn linked_callee(
        &mut self,
        emit: &mut Emitter<'_>,
        identity: Word,
        _: Slot,
    ) -> Result<Option<(Word, Word)>, Error> {
        let known = self.0.iter().find(|link| identity.known() == Some(link.address() as u64));
        Ok(Some((known.map_or(identity, |link| emit.link(link)), Word::wide(0))))
    }

    fn stack_limit(&mut self, emit: &mut Emitter<'_>) -> Option<Word> {
        Some(emit.load(types::I64, emit.context(), 0).into())
    }

    fn too_deep(&mut self, emit: &mut Emitter<'_>) -> Result<Word, Error> {
        let refuse = |context: &mut Context<'_>, first: &u64| {
            context.refused_argument = *first;
            TOO_DEEP
        };
        Ok(emit.call_rust(refuse, [emit.context().into(), emit.transfer().into()]))
    }

    fn exit(&mut self, emit: &mut Emitter<'_>, id: Value, cells: Value) -> Result<Word, Error> {
        let leave = |context: &mut Context<'_>, id, cells, transfer: *mut u64| {
            // SAFETY: the code passes its own id and cells.
            let exit = unsafe { context.code.unwrap().exit(id, cells) };
            context.exits.push((exit.cause(), exit.inputs().map(|it| it.words()[0]).collect()));
            let Some(result) = context.result_of_exit else { return Status::Exited as u32 };
            // SAFETY: the transfer words have room for the result.
            unsafe { transfer.write(result) };
            Status::Returned as u32
        };
        Ok(emit.call_rust(leave, [emit.context(), id, cells, emit.transfer()].map(Word::from)))
    }
}

/// Adds the function's index to its first argument. It throws 7 for a zero, and panics for a one.
unsafe extern "C-unwind" fn fallback(
    _: *mut c_void,
    _: *mut c_void,
    transfer: *mut u64,
    func: usize,
) -> u32 {
    // SAFETY: there is room for an exception, and each function has an argument.
    let (words, status) = match unsafe { *transfer } {
        0 => (vec![INT, 7], Status::Threw),
        1 => panic_any(func),
        first => (vec![first + func as u64], Status::Returned),
    };
    // SAFETY: as above.
    unsafe { transfer.copy_from(words.as_ptr(), words.len()) };
    status as u32
}

impl Program {
    fn new(source: &str) -> Self {
        let module = text::parse(&format!("unheap 1\ntag int: i64\n{source}")).unwrap();
        let mut compiler = Compiler::new(Options::new()).unwrap();
        let links = module.funcs().map(|func| {
            let decl = module.func(func);
            let signature = Signature::new(decl.params(), decl.results(), 2);
            compiler.link(&signature, fallback, func.index()).unwrap()
        });
        Self { links: links.collect(), module, compiler }
    }

    fn link(&self, name: &str) -> &Link {
        &self.links[self.module.find_func(name).unwrap().index()]
    }

    /// Compiles a function, and sets its own link to it.
    fn compile(&mut self, name: &str) -> Code {
        let body = self.module.body(self.module.find_func(name).unwrap()).unwrap();
        let code = self.compiler.compile(&self.module, body, &mut Linking(&self.links)).unwrap();
        self.link(name).set(&code).unwrap();
        code
    }
}

fn call(code: &Code, context: &mut Context<'_>, arguments: &[u64]) -> (u32, Vec<u64>) {
    let mut words = [arguments, &[0; 2]].concat();
    // SAFETY: the context is the host's, and no function has more results than these words.
    let status = unsafe {
        code.entry()((&raw mut *context).cast(), std::ptr::null_mut(), words.as_mut_ptr())
    };
    (status, words)
}

#[inline(never)]
fn returned(code: &Code, arguments: &[u64]) -> Vec<u64> {
    let (status, words) = call(code, &mut Context::default(), arguments);
    assert_eq!(Status::from_code(status), Some(Status::Returned));
    words
}

const CALLER: &str = "
    func @caller(%x: i64) -> i64 {
      %y = call @doubled(%x)
      %z = add %y, 1000
      return %z
    }
    func @doubled(%x: i64) -> i64 {
      %y = mul %x, 2
      return %y
    }
    func @tripled(%x: i64) -> i64 {
      %y = mul %x, 3
      return %y
    }
    func @halved(%x: f64) -> f64 {
      %y = div %x, 2.0
      return %y
    }";

#[test]
fn a_link_follows_its_code_as_that_is_set_replaced_and_dropped() {
    let mut program = Program::new(CALLER);
    let (caller, link) = (program.compile("caller"), program.link("doubled").clone());
    let result = || returned(&caller, &[10])[0];
    assert_eq!((result(), link.has_code()), (1011, false));
    let (doubled, tripled) = (program.compile("doubled"), program.compile("tripled"));
    assert_eq!((result(), link.has_code()), (1020, true));
    link.clear();
    assert_eq!(result(), 1011);
    link.set(&tripled).unwrap();
    drop(doubled);
    assert_eq!(result(), 1030);
    drop((tripled, link, program));
    assert_eq!(result(), 1011);
}

#[test]
fn a_link_takes_only_linkable_code_and_calls_of_its_signature() {
    let mut program = Program::new(CALLER);
    let halved = program.compile("halved");
    let plain = super::compile(&mut program.compiler, "func @f(%x: i64) -> i64 {\nreturn %x\n}");
    for (code, cause) in [(halved, "another signature"), (plain.unwrap(), "not linkable")] {
        assert!(program.link("doubled").set(&code).unwrap_err().message().contains(cause));
    }
    let Program { module, mut compiler, mut links } = program;
    links.swap(1, 3);
    let caller = module.body(module.find_func("caller").unwrap()).unwrap();
    let error = compiler.compile(&module, caller, &mut Linking(&links)).unwrap_err();
    assert!(error.message().contains("another signature") && error.inst().is_some(), "{error}");
}

#[test]
fn a_fallback_may_throw_or_panic() {
    let caller = Program::new(CALLER).compile("caller");
    let (status, words) = call(&caller, &mut Context::default(), &[0]);
    assert_eq!((status, &words[..2]), (Status::Threw as u32, &[INT, 7][..]));
    if cfg!(unix) {
        let panic = catch_unwind(std::panic::AssertUnwindSafe(|| returned(&caller, &[1])));
        assert_eq!(panic.unwrap_err().downcast_ref(), Some(&1_usize));
    }
}

/// The counts reach past the registers, and then past what the native stack may carry.
#[test]
fn any_number_of_words_is_passed_and_returned() {
    for count in [1, 4, 9, 30, 1030] {
        let kind = |at: usize| ["i64", "f64", "i32", "f32"][at % 4];
        let list = |item: &dyn Fn(usize) -> String| Vec::from_iter((0..count).map(item)).join(", ");
        let params = list(&|at| format!("%p{at}: {}", kind(at)));
        let (types, names) =
            (list(&|at| kind(count - 1 - at).into()), list(&|at| format!("%r{at}")));
        let (arguments, reversed) =
            (list(&|at| format!("%p{at}")), list(&|at| format!("%p{}", count - 1 - at)));
        let mut program = Program::new(&format!(
            "func @outer({params}) -> ({types}) {{
               {names} = call @inner({arguments})
               return {names}
             }}
             func @inner({params}) -> ({types}) {{\nreturn {reversed}\n}}"
        ));
        let (outer, words) = (program.compile("outer"), Vec::from_iter(0..count as u64));
        let (status, exception) = call(&outer, &mut Context::default(), &words);
        assert_eq!((status, &exception[..2]), (Status::Threw as u32, &[INT, 7][..]));
        let _inner = program.compile("inner");
        assert!(returned(&outer, &words)[..count].iter().eq(words.iter().rev()), "{count} words");
    }
}

const COUNTDOWN: &str = "
    func @down(%n: i64) -> i64 {
      %more = ne %n, 0
      guard %more before 1(%n)
      %less = sub %n, 1
      %below = call @down(%less) after 2(%n)
      %sum = add %below, %n
      return %sum
    }";

#[test]
fn an_exit_in_a_callee_leaves_each_caller_through_the_state_of_its_call() {
    let mut program = Program::new(COUNTDOWN);
    let code = program.compile("down");
    let mut context = Context { code: Some(&code), ..Context::default() };
    assert_eq!(call(&code, &mut context, &[2]).0, Status::Exited as u32);
    let expected = [(ExitCause::Guard, 0), (ExitCause::Callee, 1), (ExitCause::Callee, 2)];
    assert_eq!(context.exits, expected.map(|(cause, n)| (cause, vec![n])));
}

#[test]
fn a_host_that_finishes_the_callee_at_its_exit_keeps_the_callers_compiled() {
    let mut program = Program::new(COUNTDOWN);
    let code = program.compile("down");
    let mut context =
        Context { code: Some(&code), result_of_exit: Some(100), ..Context::default() };
    let (status, words) = call(&code, &mut context, &[4]);
    assert_eq!((status, words[0], context.exits.len()), (Status::Returned as u32, 110, 1));
}

#[cfg(unix)]
#[test]
fn a_backtrace_passes_through_linked_calls() {
    unsafe extern "C-unwind" fn sees_the_test(
        _: *mut c_void,
        _: *mut c_void,
        transfer: *mut u64,
        _: usize,
    ) -> u32 {
        let trace = std::backtrace::Backtrace::force_capture().to_string();
        // SAFETY: there is room for the result.
        unsafe { transfer.write(trace.contains("links::returned").into()) };
        Status::Returned as u32
    }
    let mut program = Program::new(CALLER);
    let signature = program.link("doubled").signature().clone();
    program.links[1] = program.compiler.link(&signature, sees_the_test, 0).unwrap();
    assert_eq!(returned(&program.compile("caller"), &[0])[0], 1001);
}

#[test]
fn the_exit_of_a_caller_is_not_compiled() {
    let mut program =
        Program::new(&COUNTDOWN.replace("after 2(%n)", "after 2($b) where [$b = box int %n]"));
    let (code, host) = (program.compile("down"), &mut Linking(&program.links));
    assert_eq!(code.exit_count(), 2);
    assert_eq!(program.compiler.compile_exit(&program.module, &code, 1, host), Ok(false));
}

/// A context that allows 64 KiB of stack.
fn with_small_stack<'a>() -> Context<'a> {
    let here = 0_u8;
    Context { stack_limit: (&raw const here).addr() - (64 << 10), ..Context::default() }
}

#[test]
fn a_call_below_the_stack_limit_is_refused_with_its_arguments() {
    let mut program = Program::new(COUNTDOWN);
    let (code, mut context) = (program.compile("down"), with_small_stack());
    assert_eq!(call(&code, &mut context, &[1_000_000]).0, TOO_DEEP);
    let depth = 1_000_000 - context.refused_argument;
    assert!((200..4096).contains(&depth), "{depth} calls fit");
}

/// `odd` has arguments on the native stack and `even` has none, so the frames differ in size.
#[test]
fn tail_calls_take_no_stack() {
    let mut program = Program::new(
        "func @even(%n: i64) -> i64 {
           %more = ne %n, 0
           branch %more, on, done
         on:
           %less = sub %n, 1
           %r = tail call @odd(%less, 1, 2, 3, 4, 5, 6, 7, 8)
           return %r
         done:
           return 1
         }
         func @odd(%n: i64, %a: i64, %b: i64, %c: i64, %d: i64, %e: i64, %f: i64, %g: i64, %last: i64) -> i64 {
           %more = ne %n, 0
           branch %more, on, done
         on:
           %less = sub %n, 1
           %r: i64 = tail call_indirect(@even, %less)
           return %r
         done:
           return %last
         }",
    );
    let even = program.compile("even");
    assert_eq!(returned(&even, &[10])[0], 9 + 1, "the fallback of `odd` is a tail callee too");
    if cfg!(unix) {
        let panic = catch_unwind(std::panic::AssertUnwindSafe(|| returned(&even, &[2])));
        assert_eq!(panic.unwrap_err().downcast_ref(), Some(&1_usize));
    }
    let _odd = program.compile("odd");
    for (count, result) in [(1_000_000, 1), (1_000_001, 8)] {
        let (status, words) = call(&even, &mut with_small_stack(), &[count]);
        assert_eq!((status, words[0]), (Status::Returned as u32, result));
    }
}

#[test]
fn a_tail_call_from_code_that_is_not_linkable_is_an_error() {
    struct Unlinkable(Link);
    impl Host for Unlinkable {
        fn function_identity(&self, _: Func) -> Result<u64, Error> {
            Ok(0)
        }
        fn linked_callee(
            &mut self,
            emit: &mut Emitter<'_>,
            _: Word,
            _: Slot,
        ) -> Result<Option<(Word, Word)>, Error> {
            Ok(Some((emit.link(&self.0), Word::wide(0))))
        }
    }
    let source = "func @f() {\ntail call @f()\nreturn\n}";
    let Program { mut compiler, links, .. } = Program::new(source);
    let error = super::compile_for(&mut Unlinkable(links[0].clone()), &mut compiler, source);
    assert!(error.unwrap_err().message().contains("from a linkable function"));
}
