//! `unheap-koto`: runs a Koto script, and compiles its hot parts. See `docs/koto.md`.

mod bytecode;
mod consumers;
mod front;
mod objects;
mod run;
mod values;
mod world;

use std::process::ExitCode;
use std::rc::Rc;

use clap::Parser;
use koto_runtime::prelude::*;
use unheap_jit::{Error, Jit, Tier};

use crate::world::World;

/// Runs a Koto script: its top level, then its tests, then its `@main`. Hot code is compiled.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    jit: unheap_jit::Options,
    /// Run no `@test` function, of the script or of what it imports
    #[arg(long)]
    no_tests: bool,
    /// The script, and then what it finds in `os.args`
    #[arg(required = true, trailing_var_arg = true, value_name = "SCRIPT")]
    script: Vec<String>,
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("Error: {error}");
    ExitCode::FAILURE
}

fn run(Arguments { jit, no_tests, script }: Arguments) -> Result<(), Error> {
    let source = std::fs::read_to_string(&script[0])
        .map_err(|it| format!("cannot read {}: {it}", script[0]))?;
    let mut vm =
        KotoVm::with_settings(KotoVmSettings { run_import_tests: !no_tests, ..Default::default() });
    vm.prelude().insert("geometry", koto_geometry::make_module());
    if let Some(KValue::Map(os)) = vm.prelude().get("os") {
        let arguments = Vec::from_iter(script[1..].iter().map(|it| it.as_str().into()));
        os.insert("args", KTuple::from(arguments));
    }
    let jit = Jit::new(jit, Default::default())?;
    let is_on = jit.options().tier != Tier::Off;
    let world = is_on.then(|| Rc::new_cyclic(|itself| World::new(&jit, &vm, itself)));
    let outcome = execute(&mut vm, &source, &script[0], !no_tests).map_err(|it| it.to_string());
    let (steps, allocations) = world.map_or((0, 0), |it| (it.steps.get(), it.allocations.get()));
    jit.write_stats(&[("steps", steps), ("compiled_allocations", allocations)])?;
    Ok(outcome?)
}

fn execute(
    vm: &mut KotoVm,
    source: &str,
    path: &str,
    runs_tests: bool,
) -> koto_runtime::Result<()> {
    let chunk =
        vm.loader().borrow_mut().compile_script(source, Some(path.into()), Default::default())?;
    vm.run(chunk)?;
    if runs_tests {
        vm.run_tests(vm.exports().clone())?;
    }
    let main = vm.exports().get_meta_value(&MetaKey::Main);
    main.map_or(Ok(()), |main| vm.call_function(main, &[]).map(drop))
}
