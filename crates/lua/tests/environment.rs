//! With default settings, the JIT behaves as stock Lua does toward what surrounds a program: C
//! modules, signals, the collector's timing, and limits on memory, stack and descriptors.
#![cfg(target_os = "linux")]

mod support;

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use support::{command, output, output_and_stats, scratch, succeed, text};

/// Lowers one of the process's limits, and keeps a fault from becoming an endless loop.
fn limited(resource: libc::c_int, limit: u64, args: &[&str]) -> Command {
    let set = |resource, limit| {
        let limits = libc::rlimit { rlim_cur: limit, rlim_max: limit };
        // SAFETY: the pointer is valid for the call.
        match unsafe { libc::setrlimit(resource as _, &limits) } {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        }
    };
    let mut command = command(args);
    // SAFETY: the closure makes only system calls.
    unsafe { command.pre_exec(move || set(libc::RLIMIT_CPU as _, 60).and(set(resource, limit))) };
    command
}

fn unlimited(args: &[&str]) -> Command {
    limited(libc::RLIMIT_CORE as _, 0, args)
}

/// What a script prints that can require `environment/module.c`.
fn with_module(args: &[&str]) -> String {
    succeed(unlimited(args).env("LUA_CPATH", module_library()))
}

fn module_library() -> &'static std::path::Path {
    static LIBRARY: LazyLock<std::path::PathBuf> = LazyLock::new(|| {
        let library = scratch("module.so");
        let mut cc = Command::new(std::env::var("CC").unwrap_or("cc".into()));
        cc.args(["-shared", "-fPIC", "-pthread", "-Wall", "-Wextra", "-Werror"]);
        cc.args(["-I", env!("LUA_HEADERS"), "tests/environment/module.c", "-o"]).arg(&library);
        succeed(&mut cc);
        library
    });
    &LIBRARY
}

macro_rules! module_cases {
    ($($name:ident $expected:literal)*) => {$(
        #[test]
        fn $name() {
            assert_eq!(with_module(&["environment/states.lua", stringify!($name)]), $expected);
        }
    )*};
}

module_cases! {
    second_state "30000\t30000\t30000\n"
    parallel_states "30000\t30000\t30000\t30000\n"
    same_state_on_a_thread "30000\t60000\t30000\n"
    counted_tables "5001\n5001\n"
    balanced_bytes "true\n"
    memory_limit "false\tnot enough memory\ntrue\n"
    set_local "6000\n"
    set_constant "500000\n"
}

#[test]
fn a_hook_from_a_signal_handler_stops_every_loop() {
    assert_eq!(with_module(&["environment/signals.lua"]), "false\tstopped\n".repeat(10));
}

#[test]
fn ctrl_c_raises_an_error() {
    let mut run = unlimited(&["--hot=50", "environment/interrupt.lua"]);
    let mut child = run.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut errors, mut message) = (BufReader::new(child.stderr.take().unwrap()), String::new());
    errors.read_line(&mut message).unwrap();
    // SAFETY: the process is our child, and has not been waited for.
    unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGINT) };
    errors.read_to_string(&mut message).unwrap();
    let ended = child.wait_with_output().unwrap();
    assert_eq!(
        (ended.status.code(), text(&ended.stdout).as_str()),
        (Some(1), "buffered\nclosed\n")
    );
    assert!(message.contains("interrupted!\nstack traceback:"), "{message}");
}

#[test]
fn finalizers_run_and_weak_entries_go_about_as_soon_as_without_the_jit() {
    let cases = "tables closures fields kept recursion coroutine substrings weak_value weak_later";
    for mode in ["generational", "incremental"] {
        for case in cases.split(' ') {
            let [stock, ours] = ["--jit=off", "--jit=native"].map(|tier| {
                output(&[tier, "environment/pace.lua", mode, case]).trim().parse::<u32>().unwrap()
            });
            assert!(stock < 5000 && ours <= 2 * stock, "{mode} {case}: {ours} against {stock}");
        }
    }
}

#[test]
fn a_loop_that_waits_for_the_heap_to_grow_or_shrink_ends() {
    let code = "local function wait(has_ended)
            for _ = 1, 1000000 do do local _ = {} end if has_ended(collectgarbage('count')) then return true end end
        end
        collectgarbage('incremental')
        local large = ('x'):rep(1 << 20)
        large = nil
        print(wait(function(size) return size < 500 end))
        collectgarbage('stop')
        print(wait(function(size) return size > 2000 end))";
    assert_eq!(succeed(&mut unlimited(&["-e", code])), "true\ntrue\n");
}

#[test]
fn files_left_to_the_collector_are_closed_in_time() {
    let mut run = limited(libc::RLIMIT_NOFILE as _, 16, &["environment/descriptors.lua"]);
    assert_eq!(succeed(&mut run), "120150000\n");
}

#[test]
fn only_a_program_that_awaits_a_collection_is_stopped_for_one() {
    let run = |setup: &str| {
        let code = "local function work() for i = 1, 200000 do local _ = { i } end end";
        output_and_stats(&["--hot=1000", "-e", &format!("{code} work() {setup} work()")]).1
    };
    let buffer = run("local text = ('__mode'):rep(9999)");
    assert_eq!((buffer.get("recompilations"), buffer.get("exits/collector")), (0, 0));
    for lasting in ["FILE = io.tmpfile()", "WEAK = setmetatable({}, { __mode = 'k' })"] {
        let stats = run(lasting);
        assert!(stats.get("exits/collector") < 10 && stats.get("allocations") < 3000, "{stats:?}");
    }
}

/// Room for the binary itself, for the compiler, and for a heap that is quick to fill.
fn with_little_memory(args: &[&str]) -> String {
    succeed(&mut limited(libc::RLIMIT_DATA as _, 56 << 20, args))
}

#[test]
fn running_out_of_memory_is_an_error_that_loses_nothing() {
    for case in "list closures tree coroutine array insert hash field substrings strings compiling"
        .split(' ')
    {
        let printed = with_little_memory(&["environment/memory.lua", case]);
        assert_eq!(printed, "not enough memory\ttrue\ttrue\n".repeat(2), "{case}");
    }
}

#[test]
fn memory_that_another_thread_takes_is_an_error_too() {
    // Any limit turns the pool off, whose addresses no other thread could take.
    let mut run = limited(libc::RLIMIT_DATA as _, 1 << 30, &["environment/starved.lua"]);
    let printed = succeed(run.env("LUA_CPATH", module_library()));
    assert_eq!(printed, "not enough memory\tnil\t0\n".repeat(3));
}

#[test]
fn the_collector_runs_while_a_deep_recursion_returns() {
    // A collection frees the frames' `CallInfo`s, so the next descent makes its calls in the VM.
    let code = "local text = ('x'):rep(30000)
        local function down(n) if n == 0 then return 0 end return down(n - 1) + #text:sub(n % 2 + 2) end
        for _ = 1, 100 do down(10) end
        collectgarbage()
        down(4000)
        print(io.open('/proc/self/status'):read('a'):match('VmHWM:%s*(%d+)'))";
    let peak: u64 = output(&["--hot=20", "-e", code]).trim().parse().unwrap();
    assert!(peak < 70_000, "{peak} KiB");
}

#[test]
fn a_deep_recursion_exits_without_memory() {
    let args = ["--hot=100", "environment/starved_recursion.lua"];
    let mut run = limited(libc::RLIMIT_DATA as _, 1 << 30, &args);
    assert_eq!(succeed(run.env("LUA_CPATH", module_library())), "18005.0\n");
}

#[test]
fn an_emergency_collection_comes_first() {
    assert_eq!(with_little_memory(&["environment/emergency.lua"]), "10000000\n");
}

#[test]
fn deep_recursion_fits_a_small_stack() {
    let code = "local function depth(n) if n == 0 then return 0 end return 1 + depth(n - 1) end
        local function nest(n) if n == 0 then return depth(50000) end return (('x'):gsub('x', function() return nest(n - 1) end)) end
        print(depth(100000), (pcall(depth, -1)), nest(30))";
    for kibibytes in [256, 512, 1024] {
        let mut run = limited(libc::RLIMIT_STACK as _, kibibytes << 10, &["-e", code]);
        assert_eq!(succeed(&mut run), "100000\tfalse\t50000\n", "{kibibytes} KiB");
    }
}

#[test]
fn a_heap_reuses_the_memory_of_one_with_other_sizes() {
    let peak = |kinds: &[&str]| -> u64 {
        output(&[&["environment/heaps.lua"], kinds].concat()).trim().parse().unwrap()
    };
    let alone = peak(&["small"]).max(peak(&["large"]));
    for kinds in [["small", "large"], ["large", "small"]] {
        let both = peak(&kinds);
        assert!(both < alone * 5 / 4, "{kinds:?}: {both} KiB against {alone}");
    }
}
