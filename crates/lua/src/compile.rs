//! One compilation: the front end, the library's passes, and a tier.

use std::error::Error;
use std::fmt::Write;
use std::rc::Rc;
use std::time::Instant;

use unheap::ir::Module;
use unheap::passes::{Optimizer, Options, Report};
use unheap::repro::reproducer;

use crate::declarations::{self, Declarations};
use crate::entry::Entry;
use crate::front;
use crate::function::{Function, Functions};
use crate::interp::Interpreted;
use crate::library::Library;
use crate::native::{BackEnd, Native};
use crate::options::{Settings, Tier};
use crate::stats::Stats;
use crate::unit::{Program, Unit};
use crate::vm::{Thread, raw};

/// A unit's code, in the form that its tier runs.
pub(crate) enum Executable {
    Interpreted(Box<Interpreted>),
    Native(Box<Native>),
}

impl Executable {
    pub(crate) fn entry_point(&self) -> raw::Run {
        match self {
            Executable::Interpreted(_) => raw::uh_run_machine,
            Executable::Native(native) => native.entry_point(),
        }
    }
}

pub(crate) struct Compiler {
    common: (Module, Declarations),
    optimizer: Optimizer,
    /// Whether new code charges its allocations to the collector; see `vm/pacing.h`.
    pub(crate) is_paced: bool,
    /// Made when the first unit needs it. It is large, and start-up must fit a small stack.
    back_end: Option<Box<BackEnd>>,
}

impl Compiler {
    pub(crate) fn new(settings: &Settings) -> Self {
        let options = Options::new()
            .with_host_fold(declarations::fold)
            .with_verify(settings.verify)
            .with_remarks(settings.dump.is_some());
        let common = Declarations::new().expect("Lua's declarations are valid");
        Self { common, optimizer: Optimizer::new(options), is_paced: false, back_end: None }
    }

    pub(crate) fn compile(
        &mut self,
        (thread, library, functions): (Thread, &Library, &Functions),
        settings: &Settings,
        stats: &mut Stats,
        function: &Rc<Function>,
        entry: Entry,
    ) -> Result<(Unit, Executable), Box<dyn Error>> {
        let context = front::Context {
            thread,
            library,
            functions,
            common: &self.common,
            is_paced: self.is_paced,
            counts_bytecodes: settings.stats.is_some(),
            forces_exits: settings.fail_guard_every.is_some(),
        };
        let dump = Dump { settings, number: stats.compilations };
        let started = Instant::now();
        let (mut program, mut unit) = front::translate(context, function, entry)?;
        stats.front_end_time += started.elapsed();
        stats.instructions_before += program.function.inst_count() as u64;
        dump.write(&program, "before.uir", || {
            reproducer(&self.optimizer, &settings.passes, &program.module, &program.function)
        });

        let started = Instant::now();
        let report =
            self.optimizer.run(&settings.passes, &program.module, &mut program.function)?;
        stats.optimizer_time += started.elapsed();
        unit.size = program.function.inst_count();
        stats.instructions_after += unit.size as u64;
        dump.write(&program, "after.uir", || print(&program));
        dump.write(&program, "remarks.txt", || remarks(&report, &program, &unit, functions));

        let started = Instant::now();
        let executable = if settings.tier == Tier::Native {
            let back_end =
                self.back_end.take().map_or_else(|| BackEnd::new(settings).map(Box::new), Ok)?;
            let native = self.back_end.insert(back_end).compile(thread, &program, &unit)?;
            dump.write(&program, "code", || native.bytes().to_vec());
            Executable::Native(Box::new(native))
        } else {
            Executable::Interpreted(Box::new(Interpreted::new(program, settings.verify)))
        };
        stats.back_end_time += started.elapsed();
        Ok((unit, executable))
    }
}

struct Dump<'a> {
    settings: &'a Settings,
    number: u64,
}

impl Dump<'_> {
    fn write<T: AsRef<[u8]>>(&self, program: &Program, suffix: &str, contents: impl FnOnce() -> T) {
        let Some(directory) = &self.settings.dump else { return };
        let name = program.function.name().replace(|c: char| !c.is_alphanumeric() && c != '.', "-");
        let path = directory.join(format!("{:04}-{name}.{suffix}", self.number));
        if let Err(error) = std::fs::write(&path, contents()) {
            crate::fail(format_args!("cannot write {}: {error}", path.display()));
        }
    }
}

fn print(program: &Program) -> String {
    unheap::text::print_function(&program.module, &program.function)
}

/// One line for each remark: the Lua line that it is about, its text, and the Lua line that it blames.
fn remarks(report: &Report, program: &Program, unit: &Unit, functions: &Functions) -> String {
    let place = |inst| {
        let (id, pc) = unit.origins[program.function.origin(inst?)?.index()];
        Some(functions.get(id)?.proto().place(pc))
    };
    let mut text = String::new();
    for pass in report.passes() {
        for remark in pass.remarks() {
            let subject =
                place(remark.subject()).unwrap_or_else(|| program.function.name().to_owned());
            let blamed =
                place(remark.blame()).map(|place| format!(" [{place}]")).unwrap_or_default();
            let (name, outcome, code, message) =
                (pass.name(), remark.outcome(), remark.code(), remark.message());
            _ = writeln!(text, "{subject}: {name}: {outcome} {code}: {message}{blamed}");
        }
    }
    text
}
