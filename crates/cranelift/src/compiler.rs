//! Cranelift's settings, and the steps that take a function to executable code.

mod adapters;
mod exits;

use std::fmt;
use std::sync::Arc;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{self as clif, AbiParam, Endianness, InstBuilder, types};
use cranelift_codegen::isa::{self, CallConv, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{Context, FinalizedMachReloc};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use unheap::ir::{Function, Module, verify};

use self::adapters::Adapters;
use crate::code::Callees;
use crate::exit::ExitTable;
use crate::link::Callers;
use crate::lower::{Analyses, Lowered, Purpose, lower};
use crate::memory::{Executable, FrameShape, Pool};
use crate::prune::prune;
use crate::roots::StackMap;
use crate::stubs::{BareExits, Stubs};
use crate::{Code, Emitter, Error, Host, Routine, Signature, Word, emitter, perf_map, spill};

/// A frame smaller than a page needs no probes of the stack.
const UNPROBED_FRAME_BYTES: usize = 4096;

/// How much work Cranelift puts into a function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effort {
    /// Allocates registers in one pass, and so keeps little in them across blocks.
    Quick,
    /// Allocates registers well, and trusts the IR to be optimized.
    #[default]
    Standard,
    /// Also runs Cranelift's own optimizer.
    Thorough,
}

/// The settings of a [`Compiler`].
#[derive(Clone, Debug)]
pub struct Options {
    effort: Effort,
    verify: bool,
    perf_map: bool,
}

impl Options {
    /// Standard effort; verification only in builds with debug assertions.
    pub fn new() -> Self {
        Self { effort: Effort::default(), verify: cfg!(debug_assertions), perf_map: false }
    }

    /// Sets how much work goes into a function.
    pub fn with_effort(self, effort: Effort) -> Self {
        Self { effort, ..self }
    }

    /// Sets whether to verify each function, and the Cranelift IR that is emitted for it. That turns
    /// a host's mistakes into errors.
    pub fn with_verify(self, verify: bool) -> Self {
        Self { verify, ..self }
    }

    /// Sets whether to list all code in `/tmp/perf-PID.map`, under its function's name, where Linux's
    /// `perf` finds it. The file stays when the process ends.
    pub fn with_perf_map(self, perf_map: bool) -> Self {
        Self { perf_map, ..self }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

/// Compiles functions for this machine. Keep one: it reuses its memory.
pub struct Compiler {
    isa: OwnedTargetIsa,
    context: Context,
    builder: FunctionBuilderContext,
    is_building: bool,
    analyses: Analyses,
    memory: Pool,
    trampoline: Option<Routine>,
    adapters: Adapters,
    pub(crate) options: Options,
}

/// A function as Cranelift's instructions. It needs the host no more, so any thread's [`Compiler`]
/// may [finish](Compiler::finish) it.
#[derive(Debug)]
pub struct Emitted {
    name: String,
    function: clif::Function,
    /// The signature by which links call it, if the function is linkable.
    signature: Option<Signature>,
    exits: ExitTable,
    bare_exits: Option<BareExits>,
    callees: Callees,
    maps: Vec<Arc<StackMap>>,
}

/// Machine code that has no address yet.
#[derive(Clone)]
struct Generated {
    bytes: Vec<u8>,
    /// The places in it that still need an address.
    relocations: Vec<FinalizedMachReloc>,
    shape: FrameShape,
    frame_bytes: usize,
}

impl fmt::Debug for Compiler {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Compiler").field("target", &self.isa.name()).finish_non_exhaustive()
    }
}

impl Compiler {
    /// Fails on a machine that is not 64-bit and little-endian, or that Cranelift does not know.
    pub fn new(options: Options) -> Result<Self, Error> {
        Self::with_isa(options, cranelift_native::builder().map_err(Error::new)?)
    }

    /// For this crate's tests: a compiler for another machine, which Cranelift must have been built for.
    ///
    /// # Safety
    /// None of its code is run.
    #[doc(hidden)]
    pub unsafe fn for_target(options: Options, triple: &str) -> Result<Self, Error> {
        Self::with_isa(options, isa::lookup_by_name(triple).map_err(Error::new)?)
    }

    fn with_isa(options: Options, isa: isa::Builder) -> Result<Self, Error> {
        let mut flags = settings::builder();
        let is_quick = options.effort == Effort::Quick;
        for (name, value) in [
            ("opt_level", if options.effort == Effort::Thorough { "speed" } else { "none" }),
            ("regalloc_algorithm", if is_quick { "single_pass" } else { "backtracking" }),
            ("enable_verifier", if options.verify { "true" } else { "false" }),
            ("unwind_info", "true"),
            // Cranelift's tail calls need them, and profilers walk the stack by them.
            ("preserve_frame_pointers", "true"),
            ("enable_multi_ret_implicit_sret", "true"),
            // A frame larger than the guard page must not step over it.
            ("enable_probestack", "true"),
            ("probestack_strategy", "inline"),
        ] {
            flags.set(name, value).map_err(Error::new)?;
        }
        let isa = isa.finish(settings::Flags::new(flags)).map_err(Error::new)?;
        if isa.pointer_type() != types::I64 || isa.endianness() != Endianness::Little {
            return Err(Error::new("machine code needs a 64-bit little-endian machine"));
        }
        let mut compiler = Self {
            isa,
            context: Context::new(),
            builder: FunctionBuilderContext::new(),
            is_building: false,
            analyses: Analyses::default(),
            memory: Pool::default(),
            trampoline: None,
            adapters: Adapters::default(),
            options,
        };
        compiler.trampoline = Some(compiler.routine(emitter::trampoline)?);
        Ok(compiler)
    }

    /// Compiles a routine of one to six `i64` parameters. It has no results, but may store through a
    /// parameter. Its emitter has an empty function, and no context, frame or transfer words. It may
    /// call [Rust](Emitter::call_rust) or [C](Emitter::call), but no routine.
    pub fn routine<const N: usize>(
        &mut self,
        body: impl FnOnce(&mut Emitter<'_>, [clif::Value; N]),
    ) -> Result<Routine, Error> {
        const { assert!(N >= 1 && N <= 6, "a routine has one to six parameters") };
        let (code, frame_bytes) = self.routine_code(body)?;
        let plain = Routine { code, _body: None, param_count: N };
        if frame_bytes < UNPROBED_FRAME_BYTES {
            return Ok(plain);
        }
        // Cranelift's loop that probes a large frame overwrites a scratch register, r11 on x86-64,
        // before the prologue saves it. So a second routine saves those registers around this one.
        let (code, _) = self.routine_code(|emit, params: [_; N]| {
            emit.enter_routine(&plain, CallConv::SystemV, &params.map(Word::from));
        })?;
        Ok(Routine { code, _body: Some(plain.code), param_count: N })
    }

    /// Gives the code, and the size of its frame.
    fn routine_code<const N: usize>(
        &mut self,
        body: impl FnOnce(&mut Emitter<'_>, [clif::Value; N]),
    ) -> Result<(Arc<Executable>, usize), Error> {
        let (module, function) = (Module::new(), Function::new("routine", &[], &[]));
        self.start();
        self.context.func.signature = clif::Signature::new(CallConv::PreserveAll);
        self.context.func.signature.params = vec![AbiParam::new(types::I64); N];
        let builder = FunctionBuilder::new(&mut self.context.func, &mut self.builder);
        let mut emit = Emitter::new(builder, &module, &function, self.isa.default_call_conv());
        let params = std::array::from_fn(|position| emit.arguments[position]);
        body(&mut emit, params);
        emit.check()?;
        emit.ins().return_(&[]);
        emit.seal();
        emit.finalize(&*self.isa);
        let generated = self.generate(None)?;
        Ok((Arc::new(self.place(&generated, "unheap routine")?), generated.frame_bytes))
    }

    /// Compiles a function that [`verify`] accepts.
    pub fn compile(
        &mut self,
        module: &Module,
        function: &Function,
        host: &mut dyn Host,
    ) -> Result<Code, Error> {
        self.compile_with(module, function, host, None)
    }

    /// The first half of [`compile`](Self::compile): all that needs the host.
    pub fn emit(
        &mut self,
        module: &Module,
        function: &Function,
        host: &mut dyn Host,
    ) -> Result<Emitted, Error> {
        self.emit_with(module, function, host, None)
    }

    /// The second half of [`compile`](Self::compile), which takes most of its time.
    pub fn finish(&mut self, emitted: Emitted) -> Result<Code, Error> {
        let name = emitted.name.clone();
        self.try_finish(emitted).map_err(|error| error.named(name))
    }

    /// With an `undefined_status`, code that divides wrongly or reaches `unreachable` returns that
    /// status, where it would otherwise raise a signal.
    pub(crate) fn compile_with(
        &mut self,
        module: &Module,
        function: &Function,
        host: &mut dyn Host,
        undefined_status: Option<u32>,
    ) -> Result<Code, Error> {
        let emitted = self.emit_with(module, function, host, undefined_status)?;
        self.finish(emitted)
    }

    fn emit_with(
        &mut self,
        module: &Module,
        function: &Function,
        host: &mut dyn Host,
        undefined_status: Option<u32>,
    ) -> Result<Emitted, Error> {
        if self.isa.flags().enable_verifier() {
            verify(module, function).map_err(Error::new)?;
        }
        self.try_emit(module, function, host, undefined_status)
            .map_err(|error| error.within(function))
    }

    fn start(&mut self) {
        self.context.clear();
        // If an error or a panic ended the last compilation, the builder's context is half used.
        if std::mem::replace(&mut self.is_building, true) {
            self.builder = FunctionBuilderContext::new();
        }
    }

    /// Starts a function that uses registers as `registers` says, or else takes `param_count` words as a
    /// C function does, and gives a status.
    fn start_function<'a>(
        &'a mut self,
        module: &'a Module,
        function: &'a Function,
        registers: Option<&Signature>,
        param_count: usize,
    ) -> (Emitter<'a>, &'a Analyses, &'a dyn TargetIsa) {
        self.start();
        let call_conv = self.isa.default_call_conv();
        let as_in_c = || clif::Signature {
            params: vec![AbiParam::new(types::I64); param_count],
            returns: vec![AbiParam::new(types::I32)],
            call_conv,
        };
        self.context.func.signature = registers.map_or_else(as_in_c, Signature::to_clif);
        let builder = FunctionBuilder::new(&mut self.context.func, &mut self.builder);
        let mut emit = Emitter::new(builder, module, function, call_conv);
        emit.trampoline = self.trampoline.as_ref();
        if let Some(signature) = registers {
            emit.use_registers(signature.clone());
        }
        (emit, &self.analyses, &*self.isa)
    }

    /// A function that no IR describes. `body` ends its last block.
    fn generate_adapter(
        &mut self,
        registers: Option<&Signature>,
        param_count: usize,
        body: impl FnOnce(&mut Emitter<'_>),
    ) -> Result<Generated, Error> {
        let (module, function) = (Module::new(), Function::new("adapter", &[], &[]));
        let (mut emit, _, isa) = self.start_function(&module, &function, registers, param_count);
        body(&mut emit);
        emit.seal();
        emit.finalize(isa);
        self.generate(None)
    }

    fn try_emit(
        &mut self,
        module: &Module,
        function: &Function,
        host: &mut dyn Host,
        undefined_status: Option<u32>,
    ) -> Result<Emitted, Error> {
        let signature = host.is_linkable().then(|| {
            let params = function.params(function.entry()).iter();
            let params: Vec<_> = params.map(|&param| function.type_of(param)).collect();
            Signature::on_host(host, &params, function.result_types())
        });
        let registers = signature.as_ref().filter(|signature| signature.uses_registers());
        self.analyses.compute(function);
        let (emit, analyses, isa) = self.start_function(module, function, registers, 3);
        let purpose = Purpose::Function { undefined_status };
        let Lowered { emit, exits, bare_exits, maps } = lower(emit, host, analyses, purpose)?;
        let callees = emit.finalize(isa);
        let (name, function) = (function.name().to_owned(), self.take_built());
        Ok(Emitted { name, function, signature, exits, bare_exits, callees, maps })
    }

    /// The function that has just been finalized.
    fn take_built(&mut self) -> clif::Function {
        self.is_building = false;
        std::mem::replace(&mut self.context.func, clif::Function::new())
    }

    fn try_finish(&mut self, emitted: Emitted) -> Result<Code, Error> {
        let Emitted { name, function, signature, exits, bare_exits, callees, maps } = emitted;
        let registers = signature.as_ref().filter(|signature| signature.uses_registers());
        self.start();
        self.context.func = function;
        prune(&mut self.context.func);
        let stubs = bare_exits.and_then(|it| it.make_traps(&mut self.context.func, &*self.isa));
        spill::spill_long_lived(&mut self.context.func);
        let generated = self.generate(stubs)?;
        let executable = self.place(&generated, &name)?;

        // Compiling the entry adapter reuses the context, so set aside the function that
        // `latest_function` shows.
        let latest = std::mem::replace(&mut self.context.func, clif::Function::new());
        let adapter = registers.map(|it| self.entry_for(it, &executable, &name));
        self.context.func = latest;
        Ok(Code {
            name,
            callers: signature.map(|signature| Callers::new(signature, &executable)),
            executable,
            adapter: adapter.transpose()?,
            frame_bytes: generated.frame_bytes,
            exits,
            _callees: callees,
            _maps: maps,
        })
    }

    /// Runs Cranelift on the function that has been built and finalized.
    fn generate(&mut self, stubs: Option<Stubs>) -> Result<Generated, Error> {
        self.is_building = false;
        let compiled = self.context.compile(&*self.isa, &mut ControlPlane::default());
        compiled.map_err(|error| Error::new(format!("{:?}", error.inner)))?;
        let mut compiled = self.context.take_compiled_code().expect("it has just been compiled");
        let frame_bytes = compiled.buffer.frame_layout().map_or(0, |it| it.frame_to_fp_offset);
        let mut bytes = compiled.code_buffer().to_vec();
        stubs.map_or(Ok(()), |stubs| stubs.append(&compiled, &mut bytes))?;
        Ok(Generated {
            shape: FrameShape::of(&mut compiled, &*self.isa)?,
            bytes,
            relocations: compiled.buffer.relocs().to_vec(),
            frame_bytes: frame_bytes as usize,
        })
    }

    /// Makes code executable, under a name for profilers.
    fn place(&mut self, code: &Generated, name: impl fmt::Display) -> Result<Executable, Error> {
        if let Some(relocation) = code.relocations.first() {
            let target = relocation.target.display(None);
            return Err(Error::new(format!("this processor needs the library routine {target}")));
        }
        let executable = self.memory.place(&code.bytes, &code.shape);
        let executable =
            executable.map_err(|it| Error::new(format!("cannot map the code: {it}")))?;
        if self.options.perf_map {
            perf_map::record(executable.bytes(), name)?;
        }
        Ok(executable)
    }

    /// The latest function as Cranelift left it, for this crate's benchmarks and tests.
    #[doc(hidden)]
    pub fn latest_function(&self) -> &crate::clif::Function {
        &self.context.func
    }
}
