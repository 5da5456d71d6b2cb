//! Heaps in, one heap and the moves on the edges out.

use super::{Joins, Paths};
use crate::analysis::Cfg;
use crate::dataflow::Order;
use crate::passes::objects::heap::Status;
use crate::passes::objects::lessons::Lessons;
use crate::passes::objects::planner::Planner;
use crate::passes::objects::policy::Goal;
use crate::passes::objects::testing::{apply_block, block, object, steps_of};

/// Visits each block once, hands the planner to `inspect`, and returns the steps on edges.
fn moves(body: &str, inspect: impl FnOnce(&mut Planner<'_, '_>, &mut Lessons)) -> Vec<String> {
    let mut steps = steps_of(Goal::Replace, body, |planner, lessons| {
        let function = planner.function;
        let (cfg, mut joins) = (Cfg::new(function), Joins::default());
        let order = Order::new(&cfg);
        let paths = Paths { cfg: &cfg, order: &order };
        for &block in order.reverse_postorder() {
            assert!(block == function.entry() || joins.enter(planner, lessons, paths, block));
            apply_block(planner, lessons, block);
            joins.leave(planner, lessons, paths, function.edges(block));
        }
        inspect(planner, lessons);
    });
    steps.retain(|step| step.starts_with("to "));
    steps
}

#[test]
fn an_object_that_the_arms_leave_alone_costs_no_move() {
    let body = "%a = new Cell\nbranch %c, arm, join\narm:\nstore Cell.v %a, 1\n%local = new Cell\njump join\njoin:\nreturn";
    let moves = moves(body, |planner, _| {
        assert_eq!(planner.heap.get(object(0)).unwrap().status, Status::Virtual);
        assert_eq!(planner.heap.get(object(1)), None);
    });
    assert_eq!(moves, [""; 0]);
}

#[test]
fn equal_tuples_become_one_merged_object() {
    let body = "%a = new Cell\n%b = new Other\nbranch %c, join(%a, %a), join(%b, %b)\njoin(%p: ref, %q: ref):\nreturn";
    let moves = moves(body, |planner, _| {
        let join = block(planner.function, "join");
        assert!(
            planner
                .function
                .params(join)
                .iter()
                .all(|&param| planner.object_of(param) == Some(object(2)))
        );
        assert_eq!(planner.heap.get(object(0)).unwrap().status, Status::Moved(join));
    });
    assert_eq!(
        moves,
        ["to join: o2 = o0: virtual Cell or Other", "to join: o2 = o1: virtual Cell or Other"]
    );
}

#[test]
fn an_escape_on_one_arm_makes_the_object_conditional() {
    let body =
        "%a = new Cell\nbranch %c, arm, join\narm:\nstore_global kept %a\njump join\njoin:\nreturn";
    assert_eq!(moves(body, |_, _| {}), ["to join: o0 = o0: virtual Cell or real"; 2]);
}

#[test]
fn a_back_edge_widens_its_header_only_if_it_brings_something_new() {
    for (layout, widens) in [("Cell", false), ("Other", true)] {
        let body = format!(
            "%a = new Cell\njump loop(%a)\nloop(%p: ref):\n%b = new {layout}\nbranch %c, loop(%b), done\ndone:\nreturn"
        );
        moves(&body, |planner, lessons| {
            let widened: Vec<_> = lessons.widened_at(block(planner.function, "loop")).collect();
            assert_eq!(
                (lessons.has_widened, widened),
                (widens, Vec::from_iter(widens.then(|| object(2))))
            );
        });
    }
}
