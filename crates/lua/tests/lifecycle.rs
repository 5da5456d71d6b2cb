//! Hot exits widen the profile, hopeless code is given up, and dead code is freed.

mod support;

use support::{Stats, TIERS, output_and_stats};

fn in_each_tier(code: &str, expected: &str, check: impl Fn(&Stats)) {
    for tier in TIERS {
        let (printed, stats) = output_and_stats(&[tier, "--hot=64", "--verify", "-e", code]);
        assert_eq!(printed.trim(), expected);
        check(&stats);
    }
}

#[test]
fn a_hot_exit_recompiles_and_then_stops() {
    let code = "local sum = 0
        for i = 1, 6000 do
            sum = sum + (i > 1000 and 0.5 or 1)
            if i > 3000 then sum = sum + 1 end
        end
        print(sum) os.exit(0)";
    in_each_tier(code, "6500.0", |stats| {
        assert!((2..=4).contains(&stats.get("recompilations")), "{stats:?}");
        // An exit fails in proportion to its unit's size; without recompiling it would 5,000 times.
        let failures = stats.get("exits/unseen_path") + stats.get("exits/speculation");
        assert!(failures < 100, "{stats:?}");
        assert!(stats.compiled_share() > 0.95, "{stats:?}");
        assert_eq!(stats.get("freed_units"), stats.get("recompilations"));
    });
}

#[test]
fn a_failure_that_no_profile_explains_makes_the_instruction_generic() {
    let code = "local big, count = 1e300, 0
        for i = 1, 3000 do if math.floor(big) == big then count = count + 1 end end
        print(count)";
    in_each_tier(code, "3000", |stats| {
        assert!(stats.get("exits/speculation") < 30 && stats.compiled_share() > 0.9, "{stats:?}");
    });
}

#[test]
fn code_that_always_exits_is_left_to_the_interpreter() {
    let code = "debug.setmetatable(0, { __call = math.abs })
        local function call(number) return number() end
        local sum = 0
        for i = 1, 5000 do sum = sum + select(2, pcall(call, -1)) end
        print(sum)";
    in_each_tier(code, "5000", |stats| {
        assert_eq!(stats.get("abandoned_entries"), 1);
        assert!(stats.get("exits/unsupported") < 1000, "{stats:?}");
    });
}

#[test]
fn the_code_of_a_collected_function_is_freed() {
    let code = "local sum = 0
        for _ = 1, 10 do
            sum = sum + load('local n = 0 for i = 1, 200 do n = n + 1 end return n')()
            collectgarbage()
        end
        print(sum) os.exit(0)";
    in_each_tier(code, "2000", |stats| {
        assert_eq!(stats.get("compilations"), 10);
        assert!(stats.get("freed_units") >= 9, "{stats:?}");
    });
}

#[test]
fn chunks_that_are_only_just_hot_are_soon_left_alone_and_hot_code_is_still_compiled() {
    let code = "local sum = 0
        for _ = 1, 300 do
            sum = sum + load('local n = 0 for i = 1, 2000 do n = n + 1 end return n')()
        end
        local function last() for i = 1, 1000000 do sum = sum + 1 end end
        last()
        print(sum)";
    let (printed, stats) = output_and_stats(&["-e", code]);
    assert_eq!(printed, "1600000\n");
    assert!(stats.get("compilations") < 10, "{stats:?}");
    assert!(stats.get("profiled_bytecodes") < 60_000, "{stats:?}");
    assert!(stats.get("compiled_bytecodes") > 3_000_000, "{stats:?}");
}

#[test]
fn functions_may_be_collected_while_the_compiler_thread_has_them() {
    let code = "local sum, step = 0, 0
        for _ = 1, 40 do
            sum = sum + load('local t = {n = 0} for i = 1, 100 do t.n = t.n + 1 end return t.n')()
            collectgarbage('step')
        end
        -- This ends only in compiled code, where the table is not made.
        repeat
            collectgarbage()
            local before = collectgarbage('count')
            for i = 1, 100 do step = ({ i })[1] end
        until collectgarbage('count') - before < 1
        print(sum, step)";
    let (printed, stats) =
        output_and_stats(&["--compiler-thread", "--hot=8", "--verify", "-e", code]);
    assert_eq!(printed, "4000\t100\n");
    assert!(stats.get("compilations") > 40 && stats.get("failed_compilations") == 0, "{stats:?}");
}

/// The inner loop is compiled first, which freezes the counts of the code around it.
#[test]
fn mixed_arithmetic_around_a_compiled_loop_compiles() {
    let code = "local sum = 0
        for i = 1, 400 do
          local x = (i == 3 and 0.5 or i) + 1
          for j = 1, 3 do sum = sum + j end
          if i % 7 == 0 then sum = sum + (i > 100 and 0.5 or x) end
        end
        print(sum)";
    let (printed, stats) = output_and_stats(&["--hot=20", "-e", code]);
    assert_eq!(printed, "3170.5\n");
    assert_eq!(stats.get("failed_compilations"), 0);
}

#[test]
fn a_while_loop_that_counts_is_foreseen_and_so_compiled_sooner() {
    let interpreted = |test: &str| {
        let code = format!(
            "local text, i, n, sum = ('x'):rep(1500000), 0, 1500000, 0
            while {test} do sum = sum + i % 7 i = i + 1 end
            print(sum)"
        );
        let (printed, stats) = output_and_stats(&["-e", &code]);
        assert_eq!(printed, "4499995\n");
        stats.get("interpreted_bytecodes")
    };
    let unforeseen = interpreted("i ~= n");
    assert!(["i < n", "#text > i"].iter().all(|test| interpreted(test) < unforeseen / 2));
}
