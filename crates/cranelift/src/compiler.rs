//! Cranelift's settings, and the steps that take a function to executable code.

use std::fmt;
use std::sync::Arc;

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{self as clif, AbiParam, Endianness, InstBuilder, Signature, types};
use cranelift_codegen::isa::{CallConv, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use unheap::ir::{Function, Module, verify};

use crate::lower::{Analyses, Lowered, lower};
use crate::memory::{Executable, FrameShape, Pool};
use crate::{Code, Emitter, Error, Host, Routine, Word, emitter, spill};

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
}

impl Options {
    /// Standard effort; verification only in builds with debug assertions.
    pub fn new() -> Self {
        Self { effort: Effort::default(), verify: cfg!(debug_assertions) }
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
}

impl fmt::Debug for Compiler {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Compiler").field("target", &self.isa.name()).finish_non_exhaustive()
    }
}

impl Compiler {
    /// Fails on a machine that is not 64-bit and little-endian, or that Cranelift does not know.
    pub fn new(options: Options) -> Result<Self, Error> {
        let mut flags = settings::builder();
        let is_quick = options.effort == Effort::Quick;
        for (name, value) in [
            ("opt_level", if options.effort == Effort::Thorough { "speed" } else { "none" }),
            ("regalloc_algorithm", if is_quick { "single_pass" } else { "backtracking" }),
            ("enable_verifier", if options.verify { "true" } else { "false" }),
            ("unwind_info", "true"),
            // A frame larger than the guard page must not step over it.
            ("enable_probestack", "true"),
            ("probestack_strategy", "inline"),
        ] {
            flags.set(name, value).map_err(Error::new)?;
        }
        let isa = cranelift_native::builder().map_err(Error::new)?;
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
        self.context.func.signature = Signature::new(CallConv::PreserveAll);
        self.context.func.signature.params = vec![AbiParam::new(types::I64); N];
        let builder = FunctionBuilder::new(&mut self.context.func, &mut self.builder);
        let mut emit = Emitter::new(builder, &module, &function, self.isa.default_call_conv());
        let params = std::array::from_fn(|position| emit.arguments[position]);
        body(&mut emit, params);
        emit.check()?;
        emit.ins().return_(&[]);
        emit.builder.seal_all_blocks();
        emit.finalize(&*self.isa);
        self.is_building = false;
        self.generate().map(|(code, frame_bytes)| (Arc::new(code), frame_bytes))
    }

    /// Compiles a function that [`verify`](unheap::ir::verify) accepts.
    pub fn compile(
        &mut self,
        module: &Module,
        function: &Function,
        host: &mut dyn Host,
    ) -> Result<Code, Error> {
        self.compile_with(module, function, host, None)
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
        if self.isa.flags().enable_verifier() {
            verify(module, function).map_err(Error::new)?;
        }
        self.try_compile(module, function, host, undefined_status)
            .map_err(|error| error.within(function))
    }

    fn start(&mut self) {
        self.context.clear();
        // If an error or a panic ended the last compilation, the builder's context is half used.
        if std::mem::replace(&mut self.is_building, true) {
            self.builder = FunctionBuilderContext::new();
        }
    }

    fn try_compile(
        &mut self,
        module: &Module,
        function: &Function,
        host: &mut dyn Host,
        undefined_status: Option<u32>,
    ) -> Result<Code, Error> {
        self.start();
        self.context.func.signature = Signature {
            params: vec![AbiParam::new(types::I64); 3],
            returns: vec![AbiParam::new(types::I32)],
            call_conv: self.isa.default_call_conv(),
        };
        self.analyses.compute(function);
        let builder = FunctionBuilder::new(&mut self.context.func, &mut self.builder);
        let mut emit = Emitter::new(builder, module, function, self.isa.default_call_conv());
        (emit.trampoline, emit.frequencies) =
            (self.trampoline.as_ref(), Some(&self.analyses.frequencies));
        let Lowered { emit, exits, maps } = lower(emit, host, &self.analyses, undefined_status)?;
        let routines = emit.finalize(&*self.isa);
        self.is_building = false;
        spill::spill_long_lived(&mut self.context.func);
        let (executable, frame_bytes) = self.generate()?;
        Ok(Code { executable, frame_bytes, exits, _routines: routines, _maps: maps })
    }

    /// Runs Cranelift on the function that was built. Gives the code, and the size of its frame.
    fn generate(&mut self) -> Result<(Executable, usize), Error> {
        let compiled = self.context.compile(&*self.isa, &mut ControlPlane::default());
        compiled.map_err(|error| Error::new(format!("{:?}", error.inner)))?;
        let mut compiled = self.context.take_compiled_code().expect("it has just been compiled");
        if let Some(relocation) = compiled.buffer.relocs().first() {
            let target = relocation.target.display(None);
            return Err(Error::new(format!("this processor needs the library routine {target}")));
        }
        let shape = FrameShape::of(&mut compiled, &*self.isa)?;
        let executable = self.memory.place(compiled.code_buffer(), &shape);
        let executable =
            executable.map_err(|it| Error::new(format!("cannot map the code: {it}")))?;
        let frame_bytes = compiled.buffer.frame_layout().map_or(0, |it| it.frame_to_fp_offset);
        Ok((executable, frame_bytes as usize))
    }

    /// The latest function as Cranelift left it, for this crate's benchmarks and tests.
    #[doc(hidden)]
    pub fn latest_function(&self) -> &crate::clif::Function {
        &self.context.func
    }
}
