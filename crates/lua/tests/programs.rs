//! Our own programs, written and generated, must print what they do without the JIT.

mod support;

use std::collections::BTreeMap;
use std::process::Command;

use support::{
    Stats, TIERS, assert_same_as_stock, is_installed, output, output_and_stats, scratch, text,
};

macro_rules! programs {
    ($($(#[$attribute:meta])* $name:ident)*) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            let path = concat!("programs/", stringify!($name), ".lua");
            assert_same_as_stock(&["--hot=4", "--verify"], &[path], 0.1);
        }
    )*};
}

programs! { numbers nans tables constructors closures calls collector temporaries addresses stripped
    borders library walks direct_calls coroutines closing constants insertion places vararg_overflow
    #[cfg_attr(feature = "stress-vm", ignore = "moving a deep stack at every call is quadratic")]
    recursion
    #[cfg_attr(feature = "stress-vm", ignore = "collecting a large tree at every allocation is quadratic")]
    light_calls
}

/// These compile many units, so a debug build runs each in just one way.
#[test]
fn varargs_protected_calls_hooks_and_lazy_stores() {
    for name in ["varargs", "protected", "hooks", "lazy_stores"] {
        let path = &format!("programs/{name}.lua");
        if cfg!(debug_assertions) {
            assert_eq!(output(&["--hot=16", path]), output(&["--jit=off", path]), "{path}");
        } else {
            assert_same_as_stock(&["--hot=4", "--verify"], &[path], 0.1);
        }
    }
}

#[test]
fn arguments() {
    let path = "programs/arguments.lua";
    let args = [path, if cfg!(debug_assertions) { "few" } else { "all" }];
    let run = |options: &[&str]| output(&[options, &args].concat());
    assert_eq!(run(&["--hot=16", "--verify"]), run(&["--jit=off"]));
    if !cfg!(debug_assertions) {
        assert_same_as_stock(&["--hot=4", "--verify"], &[path], 0.1);
    }
}

/// A loop gets versions only if its profile shows long runs, which a smaller `--hot` leaves no time for.
#[test]
fn versions() {
    let path = "programs/versions.lua";
    let (printed, stats) = output_and_stats(&["--hot=100", "--verify", path, "few"]);
    assert_eq!(printed, output(&["--jit=off", path, "few"]));
    assert!(stats.get("exits/invalidated") > 0, "no version has met another callee: {stats:?}");
    if !cfg!(debug_assertions) {
        assert_same_as_stock(&["--hot=100", "--verify"], &[path], 0.1);
    }
}

/// `UNHEAP_LUA_SEED` sets the first, and `UNHEAP_LUA_PROGRAMS` how many.
fn seeds(default_count: u64) -> (u64, u64) {
    let number = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    (number("UNHEAP_LUA_SEED", 0), number("UNHEAP_LUA_PROGRAMS", default_count))
}

#[test]
fn table_histories() {
    let (first, count) = seeds(40);
    for start in (first..first + count).step_by(20) {
        let start = start.to_string();
        let run = |options: &[&str]| {
            output(&[options, &["programs/histories.lua", &start, "20"]].concat())
        };
        let (expected, tier) =
            (run(&["--jit=off"]), TIERS[usize::from(start != first.to_string())]);
        let printed = run(&[tier, "--hot=16", "--verify"]);
        for (ours, stock) in printed.split("-- ").zip(expected.split("-- ")) {
            assert_eq!(ours, stock, "{tier}");
        }
    }
}

/// One program in this many runs in every tier and variant, and is counted. The rest run as a
/// user's would: in machine code, with all passes.
const THOROUGH: u64 = 20;

/// A file with the program of this seed. It is left behind if its test fails.
fn generate(seed: u64) -> String {
    let path = scratch(&format!("generated-{seed}.lua"));
    let program = output(&["--jit=off", "generator/generate.lua", &seed.to_string()]);
    std::fs::write(&path, program).unwrap();
    path.display().to_string()
}

/// What shows that a program has put the JIT to work, from its counts with all passes and with none.
fn signs_of_work(all: &Stats, none: &Stats) -> [(&'static str, bool); 6] {
    let failed_bets = ["entry_type", "speculation", "unseen_path"];
    [
        ("ran compiled", all.get("compiled_bytecodes") > 0),
        ("lost a bet", failed_bets.iter().any(|reason| all.get(&format!("exits/{reason}")) > 0)),
        ("were recompiled", all.get("recompilations") > 0),
        ("had slot stores removed", all.get("slot_stores") < none.get("slot_stores")),
        ("had objects removed", all.get("allocations") < none.get("allocations")),
        ("had objects rebuilt at an exit", all.get("rebuilt_objects") > 0),
    ]
}

#[test]
fn generated_programs() {
    let (first, count) = seeds(8);
    let mut signs = BTreeMap::<_, u64>::new();
    for seed in first..first + count {
        let (path, hot) = (generate(seed), ["--hot=8", "--hot=4", "--hot=16"][seed as usize % 3]);
        let expected = output(&["--jit=off", &path]);
        assert_eq!(output(&[hot, &path]), expected, "{hot} {path}");
        if (seed - first) % 4 == 0 {
            let stripped = format!("load(string.dump(loadfile('{path}'), true))()");
            let [stock, ours] = ["--jit=off", hot].map(|option| output(&[option, "-e", &stripped]));
            assert_eq!(ours, stock, "{hot} -e \"{stripped}\"");
        }
        if (seed - first) % THOROUGH == 0 {
            let none = assert_same_as_stock(&[hot, "--verify"], &[&path], 0.0);
            let (printed, all) = output_and_stats(&[hot, "--verify", &path]);
            assert_eq!(printed, expected, "{hot} --stats {path}");
            for (sign, is_shown) in signs_of_work(&all, &none) {
                *signs.entry(sign).or_default() += u64::from(is_shown);
            }
        }
        std::fs::remove_file(path).unwrap();
    }
    let counted = count.div_ceil(THOROUGH);
    println!("{count} programs agree. Of the {counted} that were counted:");
    signs.iter().for_each(|(sign, programs)| println!("{programs:>8} {sign}"));
    assert!(2 * signs["ran compiled"] > counted, "most programs must leave the interpreter");
}

/// `--jit=off` is the oracle of the other tests, so it is checked against a VM that has no hooks.
#[test]
fn the_hooked_vm_agrees_with_debians() {
    if is_installed("lua5.4", "/usr/bin/lua5.4") {
        for path in (0..30).map(generate) {
            let args = [path.as_str(), "portable"];
            let debian = Command::new("/usr/bin/lua5.4").args(args).output().unwrap();
            let hooked = output(&[&["--jit=off"], &args[..]].concat());
            assert_eq!(hooked, text(&debian.stdout), "{path}");
            std::fs::remove_file(path).unwrap();
        }
    }
}
