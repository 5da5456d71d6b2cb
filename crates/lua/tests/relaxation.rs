//! Guard relaxation on real code: values that change type, in a function that does not care.

mod support;

use support::{Stats, output_and_stats};

/// Moves, stores and truth-tests values whose type changes every 500 calls.
const SHUFFLE: &str = "local function shuffle(from, to)
        local first, second = from.first, from.second
        to.first, to.second = second, first
        if first then return 1 end
        return 0
    end
    local count, to = 0, { first = 0, second = 0 }
    for _, value in ipairs { 1, 1.5, 'text', {}, print, true, shuffle } do
        local from = { first = value, second = value }
        for _ = 1, 500 do count = count + shuffle(from, to) end
    end
    print(count)";

fn stats_with(passes: &str) -> Stats {
    let (printed, stats) = output_and_stats(&[
        "--jit=interp",
        "--hot=64",
        "--verify",
        "--passes",
        passes,
        "-e",
        SHUFFLE,
    ]);
    assert_eq!(printed.trim(), "3500");
    println!(
        "{passes}: {} failed speculations, {} recompilations",
        stats.get("exits/speculation"),
        stats.get("recompilations")
    );
    stats
}

#[test]
fn a_function_that_only_moves_values_is_not_recompiled_for_their_types() {
    let (on, off) = (stats_with("putstack_sink,guard_relax"), stats_with("putstack_sink"));
    assert_eq!(on.get("exits/speculation"), 0, "{on:?}");
    assert!(off.get("exits/speculation") > 0, "{off:?}");
    assert!(on.get("recompilations") < off.get("recompilations"), "{on:?} {off:?}");
}
