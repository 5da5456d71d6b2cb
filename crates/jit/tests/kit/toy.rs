//! A language whose functions have one instruction, which scrambles a number.
//!
//! Compiled code bets that the number's tag is one that the profile has seen, and that the number is
//! not negative, which no profile can express.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::rc::Rc;

use unheap::ir::{
    BinaryOp, Builder, Cond, FrameData, Func, FuncDecl, Module, Slot, SlotSet, Tag, Type,
};
use unheap_cranelift::clif::Value;
use unheap_cranelift::{Emitter, Host, Link, Signature, Status, Word};
use unheap_jit::{
    Compilation, Compile, Entry, Error, Handle, Jit, Language, Optimized, Options, Pending, Reason,
    Site, Translation, Watch,
};

pub(crate) type Function = Rc<unheap_jit::Function<Toy>>;

pub(crate) const LARGE: i64 = 1 << 40;
/// What a link gives while it has no code.
pub(crate) const UNLINKED: i64 = 7777;

#[derive(Default)]
pub(crate) struct Source {
    /// How many times it scrambles.
    pub(crate) rounds: usize,
    /// Its code always exits, for this reason.
    pub(crate) always_exits: Option<Reason>,
    /// Its code calls this function through a link, in place of scrambling.
    pub(crate) callee: Option<Function>,
    /// Its code stands for this function's, as if that were inlined.
    pub(crate) inlined: Option<Function>,
    /// It says that this function is to be compiled again for its sake.
    pub(crate) recompiles: Option<Function>,
}

pub(crate) struct Code {
    machine: unheap_cranelift::Code,
    pub(crate) handle: Handle<Toy>,
    pub(crate) claims_to_run: Cell<bool>,
    pub(crate) invalidations: Cell<u32>,
    invalidated_flag: *const bool,
}

impl Code {
    pub(crate) fn is_invalidated(&self) -> bool {
        // SAFETY: the flag lives as long as the unit.
        unsafe { *self.invalidated_flag }
    }
}

pub(crate) struct Toy;

impl Language for Toy {
    type Source = Source;
    type Site = Site;
    type Draft = (Handle<Toy>, Option<Function>);
    type Code = Code;

    // So slow that the ledger has funds after few calls.
    const INSTRUCTION_NANOS: u32 = 200;
    const ENTRY_NANOS: u32 = 800;

    fn is_running(code: &Code) -> bool {
        code.claims_to_run.get()
    }

    fn linkable(code: &Code) -> Option<&unheap_cranelift::Code> {
        Some(&code.machine)
    }

    fn invalidated(code: &Code) {
        code.invalidations.update(|count| count + 1);
    }
}

fn tag_of(number: i64) -> Tag {
    if number < LARGE { Tag::NULL } else { Tag::OBJECT }
}

pub(crate) fn scramble(number: i64, rounds: usize) -> i64 {
    (0..rounds).fold(number, |mixed, _| mixed.wrapping_mul(mixed) ^ number)
}

pub(crate) struct Vm {
    pub(crate) jit: Jit<Toy>,
    pub(crate) compiler: Compiler,
    pub(crate) compiled_runs: u64,
}

#[derive(Default)]
pub(crate) struct Compiler {
    /// Every unit depends on it.
    pub(crate) watch: Watch,
    pub(crate) is_busy: bool,
    pub(crate) is_broken: bool,
    pub(crate) lowerings: u32,
    pub(crate) reports: Vec<String>,
}

pub(crate) fn options(hot: u32) -> Options {
    let mut options = Options::default();
    (options.hot, options.verify) = (hot.try_into().ok(), true);
    options
}

impl Vm {
    /// With a `hot` of zero, the ledger decides.
    pub(crate) fn new(hot: u32) -> Self {
        Self::with(options(hot))
    }

    pub(crate) fn with(options: Options) -> Self {
        let jit = Jit::new(options, Default::default()).unwrap();
        Self { jit, compiler: Compiler::default(), compiled_runs: 0 }
    }

    pub(crate) fn function(&self, rounds: usize) -> Function {
        self.function_of_size(rounds, 1)
    }

    /// The instructions after the first do nothing.
    pub(crate) fn function_of_size(&self, rounds: usize, size: usize) -> Function {
        self.jit.function(Source { rounds, ..Source::default() }, size)
    }

    pub(crate) fn has_code(&self, function: &Function) -> bool {
        self.jit.unit(function, Entry::Call).is_some()
    }

    pub(crate) fn arrive(&mut self, function: &Function, entry: Entry, number: i64) -> i64 {
        if let Some(unit) = self.jit.arrive(function, entry, &mut self.compiler) {
            match run(unit.code(), number) {
                Some(result) => {
                    self.compiled_runs += 1;
                    return result;
                }
                None => _ = self.jit.note_exit(&unit, 0),
            }
        }
        if function.is_recording() {
            function.observe(0, |site| site.note_operands([tag_of(number)]));
        }
        scramble(number, function.rounds)
    }

    /// Calls a function many times, and checks each result.
    pub(crate) fn repeat(&mut self, function: &Function, times: u32, number: i64) {
        let expected = scramble(number, function.rounds);
        (0..times).for_each(|_| assert_eq!(self.arrive(function, Entry::Call, number), expected));
    }

    /// Calls a function until it has code, and gives how many calls that took.
    pub(crate) fn heat(&mut self, function: &Function) -> u32 {
        let has_code = |_: &u32| {
            self.arrive(function, Entry::Call, 3);
            self.has_code(function)
        };
        (1..2_000_000).find(has_code).expect("it is never compiled")
    }
}

/// The result, unless the code exits.
pub(crate) fn run(code: &Code, number: i64) -> Option<i64> {
    let mut words = [number as u64, 0];
    // SAFETY: the code uses neither context nor frame, and has one argument and one result.
    let status = unsafe { code.machine.entry()(null_mut(), null_mut(), words.as_mut_ptr()) };
    (status == Status::Returned as u32).then_some(words[0] as i64)
}

impl Compile<Toy> for Compiler {
    fn translate(
        &mut self,
        compilation: &mut Compilation<Toy>,
    ) -> Result<Translation<(Handle<Toy>, Option<Function>)>, Error> {
        let (function, mut module) = (Rc::clone(compilation.function()), Module::new());
        let callee = module.add_func(FuncDecl::new("callee", &[Type::I64], &[Type::I64]))?;
        let mut builder = Builder::new(&mut module, "toy", &[Type::I64], &[Type::I64]);
        let (number, record) = (builder.params()[0], function.record(0));
        compilation.depend_on(&self.watch);
        let reason = function.always_exits.unwrap_or(Reason::Speculation);
        let token = compilation.add_exit(reason, &function, 0);
        for inlined in function.inlined.iter().cycle().take(100) {
            compilation.add_exit(Reason::Speculation, inlined, 0);
        }
        function.recompiles.iter().for_each(|it| compilation.add_recompilation(it, Entry::Call));
        let state = builder.state(FrameData::new(token).with_live(&SlotSet::new()));
        compilation.force_exits(&mut builder, state);

        let bets =
            [(!record.operands[0].contains(Tag::OBJECT), Cond::Lt, LARGE), (true, Cond::Ge, 0)];
        for (_, cond, bound) in bets.into_iter().filter(|bet| bet.0 && !record.is_generic()) {
            let bound = builder.constant(bound);
            let holds = builder.compare(cond, number, bound);
            builder.guard(holds, state);
        }
        let mut mixed = number;
        for _ in 0..function.rounds {
            let square = builder.binary(BinaryOp::Mul, mixed, mixed);
            mixed = builder.binary(BinaryOp::Xor, square, number);
        }
        if function.callee.is_some() {
            mixed = builder.call(callee, &[number], None).next().ok_or("no result")?;
        }
        match function.always_exits {
            Some(_) => builder.exit(state),
            None => builder.ret(&[mixed]),
        };
        let draft = (compilation.handle(), function.callee.clone());
        Ok(Translation { function: builder.finish()?, module, draft })
    }

    fn lower(
        &mut self,
        optimized: &mut Optimized<'_>,
        (handle, callee): (Handle<Toy>, Option<Function>),
    ) -> Result<Pending<Code>, Error> {
        self.lowerings += 1;
        if self.is_broken {
            return Err("it is broken".into());
        }
        let signature = Signature::new(&[Type::I64], &[Type::I64], 2);
        let link = callee.map(|it| optimized.link(&it, |it| it.link(&signature, fallback, 0)));
        let machine = optimized.emit(&mut Lowering(link.transpose()?))?;
        let (claims_to_run, invalidations) = Default::default();
        let invalidated_flag = optimized.invalidated_flag();
        Ok(machine.map(move |machine| Code {
            machine,
            handle,
            claims_to_run,
            invalidations,
            invalidated_flag,
        }))
    }

    fn is_ready(&mut self, _: &unheap_jit::Function<Toy>) -> bool {
        !self.is_busy
    }

    fn report_failure(&mut self, error: &Error) {
        self.reports.push(error.to_string());
    }

    fn report_lost_dump(&mut self, error: &Error) {
        self.report_failure(error);
    }
}

unsafe extern "C-unwind" fn fallback(
    _: *mut c_void,
    _: *mut c_void,
    words: *mut u64,
    _: usize,
) -> u32 {
    // SAFETY: there is room for the result.
    unsafe { words.write(UNLINKED as u64) };
    Status::Returned as u32
}

struct Lowering(Option<Link>);

impl Host for Lowering {
    fn is_linkable(&self) -> bool {
        true
    }

    fn function_identity(&self, _: Func) -> Result<u64, unheap_cranelift::Error> {
        Ok(1)
    }

    fn linked_callee(
        &mut self,
        emit: &mut Emitter<'_>,
        _: Word,
        _: Slot,
    ) -> Result<Option<(Word, Word)>, unheap_cranelift::Error> {
        Ok(self.0.as_ref().map(|link| (emit.link(link), Word::wide(0))))
    }

    /// The interpreter starts the function again, so there is nothing to recover.
    fn exit(
        &mut self,
        _: &mut Emitter<'_>,
        _: Value,
        _: Value,
    ) -> Result<Word, unheap_cranelift::Error> {
        Ok(Status::Exited.into())
    }
}
