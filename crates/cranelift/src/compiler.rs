//! Cranelift's settings, and the way from a function to its code.

use std::fmt;
use std::sync::Arc;

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{self as clif, AbiParam, Endianness, InstBuilder, Signature, types};
use cranelift_codegen::isa::{CallConv, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use memmap2::Mmap;
use unheap::ir::{Function, Module, verify};

use crate::code::map_executable;
use crate::lower::{Analyses, lower};
use crate::{Code, Emitter, Error, Host, Routine, routine};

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

    /// Sets whether each function is verified, and then what was emitted for it. That turns a
    /// host's mistakes into errors.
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
            ("unwind_info", "false"),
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
        let (context, builder, analyses) =
            (Context::new(), FunctionBuilderContext::new(), Analyses::default());
        let mut compiler =
            Self { isa, context, builder, is_building: false, analyses, trampoline: None };
        compiler.trampoline = Some(compiler.routine(routine::trampoline)?);
        Ok(compiler)
    }

    /// Compiles a routine of one to six `i64` parameters. It has no results, but may store through a
    /// parameter. Its emitter has an empty function, and no context, frame or transfer words. It may
    /// [call](Emitter::call) C, but no routine.
    pub fn routine<const N: usize>(
        &mut self,
        body: impl FnOnce(&mut Emitter<'_>, [clif::Value; N]),
    ) -> Result<Routine, Error> {
        const { assert!(N >= 1 && N <= 6, "a routine has one to six parameters") };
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
        Ok(Routine { memory: Arc::new(generate(&mut self.context, &*self.isa)?), param_count: N })
    }

    /// Compiles a function that [`verify`](unheap::ir::verify) accepts.
    pub fn compile(
        &mut self,
        module: &Module,
        function: &Function,
        host: &mut dyn Host,
    ) -> Result<Code, Error> {
        if self.isa.flags().enable_verifier() {
            verify(module, function).map_err(Error::new)?;
        }
        self.try_compile(module, function, host).map_err(|error| error.within(function))
    }

    fn start(&mut self) {
        self.context.clear();
        // A builder that an error or a panic abandoned has left its state behind.
        if std::mem::replace(&mut self.is_building, true) {
            self.builder = FunctionBuilderContext::new();
        }
    }

    fn try_compile(
        &mut self,
        module: &Module,
        function: &Function,
        host: &mut dyn Host,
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
        let (emit, exits) = lower(emit, host, &self.analyses)?;
        let routines = emit.finalize(&*self.isa);
        self.is_building = false;
        Ok(Code::new(generate(&mut self.context, &*self.isa)?, exits, routines))
    }

    /// The latest function as Cranelift left it, to display or to measure.
    pub fn latest_function(&self) -> &crate::clif::Function {
        &self.context.func
    }
}

fn generate(context: &mut Context, isa: &dyn TargetIsa) -> Result<Mmap, Error> {
    let compiled = context.compile(isa, &mut ControlPlane::default());
    let compiled = compiled.map_err(|error| Error::new(format!("{:?}", error.inner)))?;
    if let Some(relocation) = compiled.buffer.relocs().first() {
        let target = relocation.target.display(None);
        return Err(Error::new(format!("this processor needs the library routine {target}")));
    }
    map_executable(compiled.code_buffer())
}
