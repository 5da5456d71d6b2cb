//! What each option does.

use std::path::{Path, PathBuf};

use unheap_jit::{Jit, Options, Reason, Tier};

use crate::toy::{Toy, Vm, options};

fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("kit-{}-{name}", std::process::id()))
}

#[cfg(feature = "clap")]
#[test]
fn a_command_line_can_flatten_them() {
    use clap::{CommandFactory, Parser};

    /// A host.
    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        jit: Options,
    }

    let parse = |line: &str| Command::try_parse_from(line.split(' ')).map(|command| command.jit);
    assert_eq!(format!("{:?}", parse("host").unwrap()), format!("{:?}", Options::default()));
    let given = parse("host --jit=off --hot 7 --passes=none").unwrap();
    assert_eq!((given.tier, given.hot), (Tier::Off, 7.try_into().ok()));
    assert_eq!(given.passes.passes().len(), 0);
    assert!(parse("host --hot=0").is_err() && parse("host --fail-guard-every=0").is_err());

    let (command, page) = (Command::command(), include_str!("../../../../docs/jit.md"));
    assert_eq!(command.get_about().unwrap().to_string(), "A host");
    for name in command.get_arguments().filter_map(clap::Arg::get_long) {
        assert!(page.contains(&format!("| `--{name}")), "--{name} is not documented");
    }
}

#[test]
fn with_the_jit_off_nothing_is_even_profiled() {
    let mut options = options(1);
    options.tier = Tier::Off;
    let mut vm = Vm::with(options);
    let function = vm.function(1);
    function.warm();
    vm.repeat(&function, 100, 3);
    assert!(!function.is_warm() && vm.jit.stats().profiled_bytecodes == 0);
}

#[test]
fn forced_exits_come_at_their_period_and_teach_nothing() {
    let mut options = options(4);
    options.fail_guard_every = 5.try_into().ok();
    let mut vm = Vm::with(options);
    let function = vm.function(1);
    vm.heat(&function);
    vm.repeat(&function, 999, 3);
    let stats = vm.jit.stats();
    assert_eq!([Reason::Forced, Reason::Speculation].map(|it| stats.exits(it)), [200, 0]);
    assert_eq!((stats.compilations, vm.compiled_runs), (1, 800));
}

#[test]
fn dumps_and_counts_are_written() {
    let (mut options, directory, counts) = (options(4), scratch("dump"), scratch("counts.json"));
    (options.dump, options.stats) = (Some(directory.clone()), Some(counts.clone()));
    let mut vm = Vm::with(options);
    vm.heat(&vm.function(1));
    let read = |ending| std::fs::read(directory.join(format!("0001-toy.{ending}"))).unwrap();
    for ending in ["before.uir", "after.uir"] {
        unheap::text::parse(&String::from_utf8(read(ending)).unwrap()).unwrap();
    }
    assert!(!read("code").is_empty() && String::from_utf8(read("remarks.txt")).is_ok());

    vm.jit.write_stats(&[("own", 42)]).unwrap();
    let json: serde_json::Value = serde_json::from_slice(&std::fs::read(&counts).unwrap()).unwrap();
    assert_eq!([&json["own"], &json["compilations"], &json["exits"]["forced"]], [42, 1, 0]);

    std::fs::remove_file(counts).unwrap();
    std::fs::remove_dir_all(directory).unwrap();
    vm.heat(&vm.function(1));
    assert!(vm.compiler.reports[0].starts_with("cannot write"));
}

#[test]
fn what_cannot_work_is_refused_at_the_start() {
    let refusal = |change: fn(&mut Options)| {
        let mut options = Options::default();
        change(&mut options);
        Jit::<Toy>::new(options, Default::default()).unwrap_err().to_string()
    };
    assert!(refusal(|it| it.tier = Tier::Interp).contains("`interp`"));
    assert!(refusal(|it| it.dump = Some("Cargo.toml/x".into())).contains("write Cargo.toml/x"));
    assert!(refusal(|it| it.stats = Some("Cargo.toml/x".into())).contains("write Cargo.toml/x"));
}
