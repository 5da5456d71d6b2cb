//! What the library makes of the front end's naive IR.

mod support;

use support::{TIERS, output, output_and_stats, scratch};
use unheap::analysis::{Cfg, Dominators, Loops};
use unheap::ir::{Function, Module, Op};
use unheap::passes::Pipeline;

/// The ledger would leave runs as short as these to the interpreter.
const EAGER: &str = "--hot=1000";

/// The bytes that a kernel allocates in an iteration, and its checksum.
fn run_kernel(options: &[&str], name: &str) -> (f64, String) {
    let printed = output(&[options, &["../benches/kernels.lua", name]].concat());
    let words: Vec<_> = printed.split_whitespace().collect();
    (words[1].parse().unwrap(), words[2].to_owned())
}

/// The name of each case of a program, and the bytes that it allocates.
fn bytes_by_case(options: &[&str], program: &str) -> Vec<(String, u32)> {
    let printed = output(&[options, &[program, "bytes"]].concat());
    let rows = printed.lines().map(|line| line.split_once('\t').unwrap());
    rows.map(|(name, bytes)| (name.to_owned(), bytes.parse().unwrap())).collect()
}

#[test]
fn the_kernels_allocate_nothing() {
    let source = include_str!("../benches/kernels.lua");
    let kernels =
        source.lines().filter_map(|line| line.strip_prefix("function K.")?.split_once('('));
    let names: Vec<_> = kernels.map(|kernel| kernel.0).collect();
    assert_eq!(names.len(), 19 + 2);
    for name in names {
        let ((stock, expected), (bytes, checksum)) =
            (run_kernel(&["--jit=off"], name), run_kernel(&[EAGER], name));
        let allowed = match name {
            "control" => stock,
            // Two of a call's 2,000 iterations store to one place, and only the last object is made.
            "cold_escape" => stock / 2000.0,
            _ => 0.0,
        };
        assert_eq!(checksum, expected, "{name}");
        assert!((bytes - allowed).abs() < 1e-6, "{name} allocates {bytes} bytes an iteration");
    }
}

#[test]
fn other_temporaries_are_removed_too_and_by_the_library() {
    let bytes = |option| bytes_by_case(&[option, "--hot=40"], "programs/temporaries.lua");
    assert!(bytes("--passes=none").iter().all(|row| row.1 >= 16));
    for tier in TIERS {
        let allocating: Vec<_> = bytes(tier).into_iter().filter(|row| row.1 > 0).collect();
        assert_eq!(allocating, [], "{tier}");
    }
}

#[test]
fn a_loop_that_stores_new_objects_to_one_place_makes_only_the_last() {
    let bytes = |passes: Pipeline| {
        bytes_by_case(&[&format!("--passes={passes}"), "--hot=40"], "programs/lazy_stores.lua")
    };
    // The holder and a few objects remain, of 2,000 trips.
    let (lazy, eager) =
        (bytes(Pipeline::default()), bytes(Pipeline::default().without("store_sink")));
    assert!(lazy.len() == 9 && lazy.iter().all(|row| row.1 < 2000), "{lazy:?}");
    assert!(eager.iter().all(|row| row.1 > 50_000), "{eager:?}");
}

#[test]
fn a_long_loop_keeps_its_temporaries_virtual_and_a_longer_one_most_of_them() {
    let bytes = |options: &str, steps: usize| {
        let code = format!(
            "local function vec(x, y, z) return {{ x = x, y = y, z = z }} end
            local function add(a, b) return vec(a.x + b.x, a.y + b.y, a.z + b.z) end
            local function run(n)
                local sum = 0
                for i = 1, n do
                    local p = vec(i, 1, 2)
                    {}
                    sum = sum + p.x + p.y + p.z
                end
                return sum
            end
            run(300)
            collectgarbage('stop')
            local before = collectgarbage('count')
            assert(run(300) == {})
            print(collectgarbage('count') - before)",
            "p = add(p, vec(1, 1, 1)) ".repeat(steps),
            300 * 301 / 2 + 300 * 3 * (steps + 1),
        );
        output(&[options, "-e", &code]).trim().parse::<f64>().unwrap()
    };
    for (steps, share) in [(45, 0.01), (90, 0.3)] {
        let (stock, ours) = (bytes("--jit=off", steps), bytes("--hot=50", steps));
        assert!(ours < share * stock, "{steps} steps: {ours} KiB of {stock}");
    }
}

#[test]
fn relaxed_guards_let_changing_types_through() {
    let run = |passes: Pipeline| {
        let (printed, stats) = output_and_stats(&[
            EAGER,
            &format!("--passes={passes}"),
            "programs/changing_types.lua",
        ]);
        assert_eq!(printed, "42480\n");
        (
            stats.get("exits/entry_type") + stats.get("exits/speculation"),
            stats.get("recompilations"),
        )
    };
    assert_eq!(run(Pipeline::default()), (0, 0));
    let (exits, recompilations) = run(Pipeline::default().without("guard_relax"));
    assert!(exits > 100 && recompilations > 4, "{exits} exits, {recompilations} recompilations");
}

const VECTOR_LOOP: &str = "
local mt = {}
mt.__index = mt
function mt.__add(a, b) return setmetatable({ x = a.x + b.x, y = a.y + b.y }, mt) end
function mt.scale(a, k) return setmetatable({ x = a.x * k, y = a.y * k }, mt) end
local vs = {}
for i = 1, 8 do vs[i] = setmetatable({ x = i + 0.5, y = i * 0.25 }, mt) end
local p = setmetatable({ x = 0.0, y = 0.0 }, mt)
for i = 1, 3000 do p = (p + vs[i % 8 + 1]):scale(0.999) end";

/// The operations in a function's loops, other than arithmetic, unboxing and control.
fn work_in_loops(module: &Module, function: &Function) -> Vec<String> {
    let cfg = Cfg::new(function);
    let loops = Loops::new(&cfg, Dominators::new(&cfg).order());
    let blocks = loops.iter().flat_map(|found| loops.nodes(found).iter().copied());
    let describe = |inst| match function.op(inst) {
        Op::Binary(_) | Op::Compare(_) | Op::Unbox(_) | Op::Rely(_) | Op::Jump | Op::Branch => None,
        Op::Load(field) => Some(format!("load {}", module.field(field).name())),
        Op::Host(op, _) => Some(module.host_op(op).name().to_owned()),
        op => Some(op.name().to_owned()),
    };
    let mut work: Vec<_> =
        blocks.flat_map(|block| function.insts(block)).filter_map(describe).collect();
    work.sort();
    work
}

#[test]
fn the_vector_loop_keeps_only_its_poll_and_the_guards_on_its_element() {
    let directory = scratch("dump");
    output(&[EAGER, &format!("--dump={}", directory.display()), "-e", VECTOR_LOOP]);
    let text = std::fs::read_to_string(directory.join("0001--command-line--9.after.uir")).unwrap();
    let module = unheap::text::parse(&text).unwrap();
    let function = module.body(module.funcs().next().unwrap()).unwrap();
    let mut expected = vec!["poll", "guard", "check_bounds", "load_element", "load _x", "load _y"];
    // The element is a table, and its two fields are floats.
    expected.extend(["guard_type"; 3]);
    expected.sort();
    assert_eq!(work_in_loops(&module, function), expected, "{text}");
}

#[test]
fn records_cross_recursive_calls_as_their_parts() {
    let code = "local Span = {}
        local function cover(low, high)
            if low == high then return setmetatable({ low = low, high = high }, Span) end
            local left, right = cover(low, (low + high) // 2), cover((low + high) // 2 + 1, high)
            return setmetatable({ low = left.low, high = right.high }, Span)
        end
        local function run()
            local sum = 0
            for i = 1, 200 do sum = sum + cover(i, i + 99).high end
            return sum
        end
        run() collectgarbage('stop')
        local before, sum = collectgarbage('count'), run()
        print(sum, collectgarbage('count') - before < 100)";
    assert_eq!(output(&["--hot=40", "--verify", "-e", code]), "39900\ttrue\n");
    assert_eq!(output(&["--hot=40", "--passes=none", "-e", code]), "39900\tfalse\n");
}

#[test]
fn new_arguments_cross_recursive_calls_as_their_parts() {
    let bytes = |options: &[&str]| bytes_by_case(options, "programs/arguments.lua");
    // The first argument is real, and so are the new ones that go along with it.
    let (ours, stock) = (bytes(&["--hot=40", "--verify"]), bytes(&["--jit=off"]));
    assert!(ours.len() == 8 && ours.iter().all(|row| row.1 < 1000), "{ours:?}");
    assert!(stock.iter().all(|row| row.1 > 20_000), "{stock:?}");
}

#[test]
fn a_shared_loop_inlines_the_callee_of_each_run_while_its_runs_are_long() {
    let printed = output(&["--hot=40", "programs/versions.lua", "bytes"]);
    assert_eq!(printed, "long runs allocate\tfalse\nafter short runs\ttrue\n");
}

#[test]
fn the_ledger_compiles_a_short_run_that_allocates() {
    let code = "local function sum(n)
          local total = 0
          for i = 1, n do
            local parts = {}
            parts[#parts + 1] = i
            parts[#parts + 1] = i % 7
            total = total + parts[1] * parts[#parts]
          end
          return total
        end
        for _ = 1, 24 do sum(5000) end";
    let (_, stats) = output_and_stats(&["-e", code]);
    assert!(stats.get("allocations") < 120_000 / 2, "{stats:?}");
}
