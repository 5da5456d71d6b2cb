//! `unheap run`.

use std::path::PathBuf;

use unheap::interp::{self, Fault, Limits, Run, Scenario};
use unheap::ir::{Func, Module, Slot, Type};
use unheap::repro::Literal;

use crate::input::Input;
use crate::{Failure, output, reports};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A .uir file, or - for standard input
    file: PathBuf,
    /// The function's arguments: constants such as 3, -1.5, true, null, '#nil', '&object' or 'box int 3'
    #[arg(allow_negative_numbers = true)]
    args: Vec<String>,
    /// The function to run [default: main, or else the last]
    #[arg(short, long, value_name = "NAME")]
    function: Option<String>,
    /// Optimize first, with these passes and pipelines
    #[arg(long, value_name = "LIST", default_value = "none")]
    passes: String,
    /// What a slot holds on entry, as in s0=3
    #[arg(long, value_name = "SLOT=VALUE")]
    slot: Vec<String>,
    /// Make up the missing arguments, and all else that the file leaves open, from this seed
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Stop after this many instructions
    #[arg(long, value_name = "N", default_value_t = 100_000_000)]
    steps: u64,
    /// Also print the globals, and the objects that outside code can reach
    #[arg(long)]
    world: bool,
    /// Tell on standard error how many allocations, slot stores, guards, retains and releases were executed
    #[arg(long, conflicts_with = "native")]
    stats: bool,
    /// Compile with Cranelift, and run the machine code
    #[arg(long)]
    native: bool,
    /// How the machine code's heap frees objects [default: counting if the module counts, or else tracing]
    #[arg(long, value_name = "MODE", requires = "native")]
    memory: Option<Memory>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Memory {
    /// A collector that moves nothing
    Tracing,
    /// A collector that moves every object at every chance
    Copying,
    /// Reference counts, which are checked at the end
    Counting,
}

pub(crate) fn main(arguments: &Arguments) -> Result<(), Failure> {
    let input = Input::read(&arguments.file)?;
    let func = entry(&input, arguments.function.as_deref())?;
    let scenario = scenario(&input, func, arguments)?;
    let module = input.after_passes(&arguments.passes)?;
    let run = match arguments.native {
        true => natively(&module, func, &scenario, arguments.memory)?,
        false => interp::run(&module, func, &scenario),
    };
    let run = run.map_err(|fault| input.run_failure(&fault))?;
    let effects: String = run.effects().flat_map(|effect| [effect, "\n"]).collect();
    output::print(&(effects + run.outcome() + if arguments.world { run.world() } else { "" }))?;
    if arguments.stats {
        output::note(&(reports::executed(run.counters()) + "\n"));
    }
    Ok(())
}

#[cfg(feature = "native")]
fn natively(
    module: &Module,
    func: Func,
    scenario: &Scenario,
    memory: Option<Memory>,
) -> Result<Result<Run, Fault>, Failure> {
    use unheap_cranelift::ready;

    let memory = match memory {
        None => ready::Memory::suited_to(module),
        Some(Memory::Tracing) => ready::Memory::Tracing,
        Some(Memory::Copying) => ready::Memory::Copying,
        Some(Memory::Counting) if module.counts_references() => ready::Memory::Counting,
        Some(Memory::Counting) => {
            return Err(Failure::new(
                "--memory counting needs a tag or a layout that is `counted`",
            ));
        }
    };
    let mut compiler =
        unheap_cranelift::Compiler::new(unheap_cranelift::Options::new()).map_err(Failure::new)?;
    Ok(ready::run_with_memory(module, func, scenario, memory, &mut compiler))
}

#[cfg(not(feature = "native"))]
fn natively(
    _: &Module,
    _: Func,
    _: &Scenario,
    _: Option<Memory>,
) -> Result<Result<Run, Fault>, Failure> {
    Err(Failure::new("--native needs a build with the feature `native`"))
}

fn entry(input: &Input, name: Option<&str>) -> Result<Func, Failure> {
    let Some(name) = name else {
        let func = input.named("main").ok().or_else(|| input.defined().next_back());
        return func.ok_or_else(|| input.failure_at(None, "there is no function to run"));
    };
    input.named(name)
}

fn scenario(input: &Input, func: Func, arguments: &Arguments) -> Result<Scenario, Failure> {
    let (module, decl) = (&input.module, input.module.func(func));
    let (wanted, given) = (decl.params().len(), arguments.args.len());
    if given > wanted || (given < wanted && arguments.seed.is_none()) {
        let reprs: Vec<_> = decl.params().iter().map(|ty| ty.repr().to_string()).collect();
        let hint = if given < wanted { "; --seed makes up the rest" } else { "" };
        let takes = format!("`{}` takes ({})", decl.name(), reprs.join(", "));
        return Err(Failure::new(format!(
            "{takes}, and was given {given} of {wanted} arguments{hint}"
        )));
    }
    let limits = Limits::new().with_steps(arguments.steps);
    let mut scenario =
        input.directives.scenario().with_seed(arguments.seed.unwrap_or(0)).with_limits(limits);
    for (position, (written, &ty)) in arguments.args.iter().zip(decl.params()).enumerate() {
        let refuse =
            |cause: &str| Failure::new(format!("argument {}, `{written}`: {cause}", position + 1));
        let value = Literal::parse(module, written, Some(ty));
        scenario = value.map_err(|error| refuse(error.message()))?.pass_as_arg(scenario, position);
    }
    let format = module.body(func).and_then(|function| function.slots().format());
    for written in &arguments.slot {
        let refuse = |cause: &str| Failure::new(format!("--slot `{written}`: {cause}"));
        let parts = written.split_once('=').and_then(|(slot, value)| {
            Some((slot.trim().strip_prefix('s')?.parse::<u32>().ok()?, value))
        });
        let (slot, value) =
            parts.ok_or_else(|| refuse("expected a slot and a value, as in s0=3"))?;
        let value = Literal::parse(module, value, format.map(Type::of));
        let value = value.map_err(|error| refuse(error.message()))?;
        let datum =
            value.datum().ok_or_else(|| refuse("a slot cannot be given an outside object"))?;
        scenario = scenario.with_slot(Slot::from_index(slot as usize), datum);
    }
    Ok(scenario)
}
