//! Reads a file, optimizes it, and finds the line that an error belongs to.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use unheap::interp::Fault;
use unheap::ir::{Func, Function, Module, Place};
use unheap::passes::{OptimizeError, Optimizer, Options, PassReport, Pipeline, Report};
use unheap::repro::Directives;
use unheap::text::{self, Location, MAX_TEXT_BYTES, SourceMap};

use crate::Failure;
use crate::failure::first_line;
use crate::output::is_standard_stream;
use crate::progress::Progress;

/// A file and the passes for it.
#[derive(clap::Args)]
pub(crate) struct Source {
    /// A .uir file, or - for standard input
    file: PathBuf,
    /// Passes and pipelines between commas [default: the file's `;; passes:`, or `default`]
    #[arg(long, value_name = "LIST")]
    passes: Option<String>,
}

impl Source {
    pub(crate) fn path(&self) -> &Path {
        &self.file
    }

    pub(crate) fn overrides_passes(&self) -> bool {
        self.passes.is_some()
    }

    pub(crate) fn load(&self) -> Result<(Input, Pipeline), Failure> {
        let input = Input::read(&self.file)?;
        let pipeline =
            pipeline(self.passes.as_deref().or(input.directives.passes()).unwrap_or("default"))?;
        Ok((input, pipeline))
    }
}

pub(crate) fn pipeline(list: &str) -> Result<Pipeline, Failure> {
    list.parse().map_err(Failure::new)
}

/// The functions that were optimized, in that order, with what was done to each.
pub(crate) type Reports = Vec<(Func, Report)>;

/// A valid file.
pub(crate) struct Input {
    pub(crate) path: String,
    pub(crate) module: Module,
    pub(crate) map: SourceMap,
    pub(crate) directives: Directives,
}

impl Input {
    pub(crate) fn read(path: &Path) -> Result<Self, Failure> {
        let (name, reader): (_, std::io::Result<Box<dyn Read>>) = match is_standard_stream(path) {
            true => ("<stdin>".to_owned(), Ok(Box::new(std::io::stdin()))),
            false => (path.display().to_string(), File::open(path).map(|file| Box::new(file) as _)),
        };
        let refuse = |cause: &dyn Display| Failure::new(format!("cannot read {name}: {cause}"));
        let limited = reader.map(|reader| reader.take(MAX_TEXT_BYTES as u64 + 1));
        let text = limited.and_then(std::io::read_to_string).map_err(|error| refuse(&error))?;
        if text.len() > MAX_TEXT_BYTES {
            return Err(refuse(&format_args!(
                "it is past the limit of {} MiB",
                MAX_TEXT_BYTES >> 20
            )));
        }
        Self::parse(name, &text)
    }

    pub(crate) fn parse(path: String, text: &str) -> Result<Self, Failure> {
        let placed =
            |error: text::Error| Failure::at(&path, text, error.location(), error.message());
        let (module, map) = text::parse_with_map(text).map_err(placed)?;
        let directives = Directives::parse(&module, &map).map_err(placed)?;
        Ok(Self { path, module, map, directives })
    }

    /// The functions that have a body, in the order of the file.
    pub(crate) fn defined(&self) -> impl DoubleEndedIterator<Item = Func> + '_ {
        self.module.funcs().filter(|&func| self.module.body(func).is_some())
    }

    /// The defined function with this name, which may be written with its `@`.
    pub(crate) fn named(&self, name: &str) -> Result<Func, Failure> {
        let name_of = |func| self.module.func(func).name();
        let named = |name: &str| self.defined().find(|&func| name_of(func) == name);
        named(name).or_else(|| named(name.strip_prefix('@')?)).ok_or_else(|| {
            let known = self.defined().map(name_of).collect::<Vec<_>>().join(", ");
            self.failure_at(None, &format!("no function `{name}` is defined; there are: {known}"))
        })
    }

    /// The options that the file asks for.
    pub(crate) fn options(&self) -> Options {
        let options = Options::new().with_fuel(self.directives.fuel());
        self.directives.budget().into_iter().fold(options, Options::with_budget)
    }

    /// The first line of a piece of the file.
    pub(crate) fn quote(&self, location: Location) -> &str {
        first_line(&self.map.text()[location.range()])
    }

    /// A copy of the module after the passes, each of which is verified and shown to `observe`.
    pub(crate) fn optimize(
        &self,
        pipeline: &Pipeline,
        options: Options,
        mut observe: impl FnMut(&Module, &PassReport, &Function),
    ) -> Result<(Module, Reports), OptimizeError> {
        let mut module = self.module.clone();
        let mut optimizer = Optimizer::new(options.with_verify(true));
        let mut progress = Progress::new();
        let reports = self.directives.optimize(
            &mut optimizer,
            pipeline,
            &mut module,
            |module, pass, function| {
                observe(module, pass, function);
                progress.show(|| format!("optimizing: {} of @{}", pass.name(), function.name()));
            },
        )?;
        Ok((module, reports))
    }

    pub(crate) fn failure_at(&self, location: Option<Location>, cause: &str) -> Failure {
        match location {
            Some(location) => Failure::at(&self.path, self.map.text(), location, cause),
            None => Failure::new(format!("{}: {cause}", self.path)),
        }
    }

    /// The module after a list of passes, with the file's own options.
    pub(crate) fn after_passes(&self, list: &str) -> Result<Module, Failure> {
        let optimized = self.optimize(&pipeline(list)?, self.options(), |_, _, _| {});
        optimized.map(|(module, _)| module).map_err(|error| self.pass_failure(&error))
    }

    /// Where a place is in the file. For an instruction that a pass added, where its function is.
    fn locate(&self, function: &str, place: Option<Place>) -> Option<Location> {
        place
            .and_then(|place| self.map.locate(function, place))
            .or_else(|| self.map.locate_function(function))
    }

    pub(crate) fn pass_failure(&self, error: &OptimizeError) -> Failure {
        let cause = error.cause();
        let location = cause.function().and_then(|function| self.locate(function, cause.place()));
        let message =
            format!("pass `{}` failed: {}", error.pass().unwrap_or("verify"), cause.message());
        self.failure_at(location, &message)
    }

    pub(crate) fn run_failure(&self, fault: &Fault) -> Failure {
        let Some((function, inst)) = fault.place() else {
            return self.failure_at(None, &fault.to_string());
        };
        let unplaced = Fault::new(fault.kind(), fault.message());
        self.failure_at(self.locate(function, Some(Place::Inst(inst))), &unplaced.to_string())
    }
}
