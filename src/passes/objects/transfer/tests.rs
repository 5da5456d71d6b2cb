//! Instructions in, steps out.

use super::Flow;
use crate::passes::objects::policy::Goal;
use crate::passes::objects::testing::{apply_block, steps_of};

/// The steps of a straight line of code, but for the creation of the two cells `%a` and `%b`.
fn steps(goal: Goal, flow: Flow, code: &str) -> Vec<String> {
    let body = format!("%a = new Cell\n%b = new Cell\n{code}\nreturn");
    let mut steps = steps_of(goal, &body, |planner, lessons| {
        assert_eq!(apply_block(planner, lessons, planner.function.entry()), flow)
    });
    assert_eq!(steps[..2], ["create o0: virtual Cell", "create o1: virtual Cell"]);
    steps.split_off(2)
}

fn replacing(code: &str) -> Vec<String> {
    steps(Goal::Replace, Flow::Continues, code)
}

#[test]
fn a_load_follows_a_link() {
    assert_eq!(
        replacing(
            "store Cell.next %a, %b\n%next = load Cell.next %a\n%same = eq %next, %b\n%other = eq %next, %a"
        ),
        ["link in o0: virtual Cell", "remove", "is true", "is false"]
    );
}

#[test]
fn a_leak_takes_the_children_along() {
    assert_eq!(
        replacing("store Cell.next %a, %b\nstore_global kept %a")[1..],
        [
            "materialize o0: leaked Cell",
            "materialize o1: leaked Cell",
            "pass the real o0 as argument 1"
        ]
    );
}

#[test]
fn a_reader_gets_only_what_it_reads() {
    assert_eq!(
        replacing("store Cell.next %a, %b\nhost look(%a)\n%v = load Cell.v %a")[1..],
        [
            "materialize o0: private Cell, next -> o1 (deferred)",
            "pass the real o0 as argument 1",
            "access o0: private Cell, next -> o1 (deferred)"
        ]
    );
}

#[test]
fn an_exit_takes_recipes_only_if_the_policy_allows() {
    let code = "store Cell.next %a, %b\nguard %c before 1(%a)";
    assert_eq!(
        replacing(code)[1..],
        ["the exit holds o0: virtual Cell, next -> o1", "the exit holds o1: virtual Cell"]
    );
    assert_eq!(
        steps(Goal::Sink, Flow::Continues, code)[1..],
        [
            "materialize o0: private Cell, next -> o1",
            "materialize o1: private Cell",
            "the exit holds o0: private Cell, next -> o1"
        ]
    );
}

#[test]
fn a_guard_that_must_fail_ends_the_block() {
    assert_eq!(
        steps(Goal::Replace, Flow::Ends, "%other = guard_type ref<Other> %a before 1"),
        ["always exits"]
    );
    assert_eq!(steps(Goal::Replace, Flow::Ends, "%w = load Other.w %a"), ["unreachable"]);
}
