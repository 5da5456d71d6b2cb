//! The two long steps of a compilation. They need no host, so they may run on any thread.

use std::time::{Duration, Instant};

use unheap::ir::{Function, Module};
use unheap::passes::{self, InsertCounts, Optimizer, Pipeline, Report};
use unheap::repro::reproducer;
use unheap_cranelift::{Code, Compiler, Emitted};

use crate::language::Error;
use crate::options::Options;

/// Cranelift's compiler. It is made when first needed, so that a short run pays nothing for it.
#[derive(Debug)]
pub(crate) struct BackEnd {
    options: unheap_cranelift::Options,
    /// Boxed, because it is large and a host may start on a small stack.
    compiler: Option<Box<Compiler>>,
}

impl BackEnd {
    pub(crate) fn compiler(&mut self) -> Result<&mut Compiler, Error> {
        let create = || Compiler::new(self.options.clone()).map(Box::new);
        let compiler = self.compiler.take().map_or_else(create, Ok)?;
        Ok(self.compiler.insert(compiler))
    }
}

pub(crate) enum Task {
    Optimize(Box<(Module, Function)>),
    Finish(Box<Emitted>),
}

/// What the passes have made of a function.
pub(crate) struct Passed {
    pub(crate) module: Module,
    pub(crate) function: Function,
    /// The input, if it is to be dumped.
    pub(crate) reproducer: Option<String>,
    pub(crate) report: Result<Report, Error>,
}

pub(crate) enum Product {
    Passed(Box<Passed>),
    Finished(Result<Box<Code>, Error>),
}

pub(crate) struct Tools {
    optimizer: Optimizer,
    passes: Pipeline,
    dumps: bool,
    pub(crate) back_end: BackEnd,
}

impl Tools {
    pub(crate) fn new(options: &Options, mut optimizer: passes::Options) -> Self {
        let dumps = options.dump.is_some();
        optimizer = optimizer.with_verify(options.verify).with_remarks(dumps);
        let back_end = unheap_cranelift::Options::new()
            .with_verify(options.verify)
            .with_perf_map(options.perf_map);
        // The back end needs the counts of a module that has them, whichever passes were chosen.
        let mut passes = options.passes.clone();
        if !passes.passes().any(|pass| pass.name() == "insert_counts") {
            passes = passes.then(InsertCounts::new());
        }
        Self {
            optimizer: Optimizer::new(optimizer),
            passes,
            dumps,
            back_end: BackEnd { options: back_end, compiler: None },
        }
    }

    /// Performs a task, and gives the time that it took.
    pub(crate) fn perform(&mut self, task: Task) -> (Product, Duration) {
        match task {
            Task::Optimize(input) => {
                let ((module, mut function), passes) = (*input, &self.passes);
                let reproducer =
                    self.dumps.then(|| reproducer(&self.optimizer, passes, &module, &function));
                let (report, time) = timed(|| self.optimizer.run(passes, &module, &mut function));
                let report = report.map_err(Error::from);
                (Product::Passed(Box::new(Passed { module, function, reproducer, report })), time)
            }
            Task::Finish(emitted) => {
                timed(|| Product::Finished(self.finish(*emitted).map(Box::new)))
            }
        }
    }

    fn finish(&mut self, emitted: Emitted) -> Result<Code, Error> {
        Ok(self.back_end.compiler()?.finish(emitted)?)
    }
}

pub(crate) fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let started = Instant::now();
    (work(), started.elapsed())
}
