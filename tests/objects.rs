//! Scalar replacement at scale. Work is counted, never timed.

use std::fmt::Write;

use unheap::interp::Checker;
use unheap::ir::{Function, Module, Op};
use unheap::passes::{
    Cancellation, Materialize, Optimizer, Options, Pass, Pipeline, ScalarReplace,
};

const DECLARATIONS: &str = "unheap 1
layout Box { v: i64, next: ref }
layout Ints { items: [i64] }
global sink: ref
host opaque() only writes [io]
";

struct Optimized {
    module: Module,
    work: u64,
    codes: Vec<&'static str>,
}

impl Optimized {
    fn function(&self) -> &Function {
        self.module.body(self.module.find_func("f").unwrap()).unwrap()
    }

    fn allocations(&self) -> usize {
        self.function()
            .all_insts()
            .filter(|&inst| matches!(self.function().op(inst), Op::New(_)))
            .count()
    }
}

fn optimize_with(pass: impl Pass + 'static, body: &str) -> Optimized {
    let before = unheap::text::parse(&format!(
        "{DECLARATIONS}func @f(%n: i64, %c: bool) -> i64 {{\n{body}}}"
    ))
    .unwrap();
    let mut module = before.clone();
    let mut optimizer = Optimizer::new(Options::new().with_verify(true).with_remarks(true));
    let (_, report) =
        optimizer.run_module(&Pipeline::empty().then(pass), &mut module).unwrap().remove(0);
    if body.len() < 5000 {
        Checker::new().check(&before, &module).unwrap();
    }
    assert!(report.remarks().all(|remark| remark.code() != "gave_up"));
    Optimized {
        module,
        work: report.passes()[0].work(),
        codes: report.remarks().map(|remark| remark.code()).collect(),
    }
}

fn optimize(body: &str) -> Optimized {
    optimize_with(ScalarReplace::new(), body)
}

/// Four times the size may take five times the work, and must leave this many `new`s.
#[track_caller]
fn assert_linear(size: usize, allocations: usize, body: impl Fn(usize) -> String) {
    let [tiny, small, large] = [3, size, 4 * size].map(|size| optimize(&body(size)));
    assert_eq!(
        [tiny.allocations(), small.allocations(), large.allocations()],
        [allocations; 3],
        "{:?}",
        large.codes
    );
    assert!(large.work <= 5 * small.work, "work grew from {} to {}", small.work, large.work);
}

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).fold(String::new(), |mut text, index| {
        writeln!(text, "{}", line(index)).unwrap();
        text
    })
}

fn list(indexes: impl Iterator<Item = usize>, item: impl Fn(usize) -> String) -> String {
    indexes.map(item).collect::<Vec<_>>().join(", ")
}

/// `while` loops that carry `%p0`; the innermost body takes `%p` and makes `%next`.
fn nest(depth: usize, start: &str, innermost: &str, end: &str) -> String {
    let headers = lines(depth, |level| {
        let inner = level + 1;
        format!(
            "jump head{inner}(0, %p{level})\nhead{inner}(%i{inner}: i64, %p{inner}: ref):\n%more{inner} = lt %i{inner}, 2\nbranch %more{inner}, body{inner}, done{inner}\nbody{inner}:"
        )
    });
    let latches = lines(depth, |outward| {
        let level = depth - outward;
        let carried = if outward == 0 { "%next".to_owned() } else { format!("%p{}", level + 1) };
        format!(
            "%j{level} = add %i{level}, 1\njump head{level}(%j{level}, {carried})\ndone{level}:"
        )
    });
    format!("{start}\n{headers}%p = assume ref %p{depth}\n{innermost}\n{latches}{end}\n")
}

#[test]
fn a_nest_that_carries_an_object() {
    let step = "%v = load Box.v %p\n%w = add %v, 1\n%next = new Box\nstore Box.v %next, %w";
    assert_linear(30, 0, |depth| {
        nest(depth, "%p0 = new Box", step, "%r = load Box.v %p1\nreturn %r")
    });
}

#[test]
fn a_nest_entered_with_null() {
    let step = "%next = new Box\nstore Box.v %next, %n";
    assert_linear(100, 0, |depth| {
        nest(depth, "%p0 = load_global sink", step, "%r = load Box.v %p1\nreturn %r")
    });
}

#[test]
fn a_nest_that_relinks_an_older_object() {
    let step = "%next = assume ref null\n%fresh = new Box\nstore Box.v %fresh, %n\nstore Box.next %owner, %fresh";
    let start =
        "%p0 = assume ref null\n%owner = new Box\n%first = new Box\nstore Box.next %owner, %first";
    assert_linear(30, 0, |depth| {
        nest(depth, start, step, "%last = load Box.next %owner\n%r = load Box.v %last\nreturn %r")
    });
}

#[test]
fn a_nest_that_publishes_an_older_object() {
    let start = "%p0 = assume ref null\n%older = new Box\nstore Box.v %older, %n";
    assert_linear(5, 1, |depth| {
        nest(depth, start, "%next = assume ref null\nstore_global sink %older", "return 0")
    });
}

fn rotation(count: usize, entering: impl Fn(usize) -> String, last: &str) -> String {
    format!(
        "{}jump loop(0, {})\nloop(%i: i64, {}):\n%fresh = new Box\nstore Box.v %fresh, %i\n%j = add %i, 1\n%more = lt %j, 9\n\
         branch %more, loop(%j, {}, {last}), done\ndone:\n%r = load Box.v %p0\nreturn %r\n",
        lines(count, |index| format!("%b{index} = new Box\nstore Box.v %b{index}, {index}")),
        list(0..count, entering),
        list(0..count, |index| format!("%p{index}: ref")),
        list(1..count, |index| format!("%p{index}")),
    )
}

#[test]
fn a_rotation_of_a_thousand() {
    assert_linear(250, 0, |count| rotation(count, |index| format!("%b{index}"), "%p0"));
}

#[test]
fn a_queue_of_a_thousand_that_starts_empty() {
    assert_linear(250, 0, |count| rotation(count, |_| "null".to_owned(), "%fresh"));
}

#[test]
fn allocations_in_a_row() {
    assert_linear(500, 0, |count| {
        lines(count, |index| {
            format!("%b{index} = new Box\nhost opaque()\n%v{index} = load Box.v %b{index}")
        }) + "return 0\n"
    });
}

#[test]
fn an_object_in_conflict_at_every_join() {
    let join = |index| {
        format!(
            "branch %c, join{index}(%shared), join{index}(null)\njoin{index}(%p{index}: ref):\nkeep_alive %p{index}"
        )
    };
    let body = |count| {
        format!(
            "%shared = new Box\n%v = load Box.v %shared\n{}keep_alive %shared\nreturn %v\n",
            lines(count, join)
        )
    };
    let [small, large] = [100, 400].map(|count| optimize(&body(count)));
    assert!(large.work <= 5 * small.work, "work grew from {} to {}", small.work, large.work);
}

#[test]
fn materializing_scales_with_merges_and_private_lists() {
    let work = |body: String| optimize_with(Materialize::new(), &body).work;
    let merges = |count| {
        let merge = |index| {
            format!(
                "branch %c, make{index}, join{index}(%p{index})\nmake{index}:\n%b{index} = new Box\njump join{index}(%b{index})\njoin{index}(%p{}: ref):",
                index + 1
            )
        };
        format!(
            "%p0 = load_global sink\n{}store_global sink %p{count}\nreturn 0\n",
            lines(count, merge)
        )
    };
    let list = |count| {
        let node = |index| {
            format!(
                "%p{next} = new Box\nstore Box.next %p{next}, %p{index}\nguard %c before 1(%p{next})",
                next = index + 1
            )
        };
        format!("%p0 = new Box\n{}return 0\n", lines(count, node))
    };
    assert!(work(merges(400)) <= 5 * work(merges(100)));
    assert!(work(list(400)) <= 5 * work(list(100)));
}

#[test]
fn exits_share_unchanged_recipes() {
    let objects = lines(100, |index| format!("%b{index} = new Box\nstore Box.v %b{index}, %n"));
    let held = list(0..100, |index| format!("%b{index}"));
    let exits =
        lines(60, |index| format!("store Box.v %b{index}, 7\nguard %c before {index}({held})"));
    let optimized = optimize(&format!("{objects}{exits}return 0\n"));
    assert_eq!((optimized.allocations(), optimized.function().recipe_bound()), (0, 100 + 59));
}

#[test]
fn growth_past_the_budget_keeps_one_allocation() {
    let escapes = |count| {
        let stores = lines(60, |index| format!("store_element Ints.items %a, {index}, %n"));
        let cases = lines(count, |index| format!("case{index}:\nstore_global sink %a\nreturn 0"));
        optimize(&format!(
            "%a = new Ints 60\n{stores}switch %n, {}, done\n{cases}done:\nreturn 1\n",
            list(0..count, |index| format!("case{index}"))
        ))
    };
    let (few, many) = (escapes(3), escapes(40));
    assert_eq!((few.allocations(), &few.codes[..]), (3, &["sunk"][..]));
    assert_eq!((many.allocations(), &many.codes[..]), (1, &["code_growth"][..]));
}

#[test]
fn the_settings_take_effect() {
    let long = "%a = new Ints 100\n%r = load_element Ints.items %a, 99\nreturn %r\n";
    assert_eq!(optimize(long).codes, ["sparse", "removed"]);
    let dense = ScalarReplace::new().with_max_sparse_elements(0);
    assert_eq!(optimize_with(dense, long).codes, ["array_length"]);
    assert_eq!(
        optimize_with(ScalarReplace::new().with_max_array_length(100), long).codes,
        ["removed"]
    );

    let nullable = "%b = new Box\nbranch %c, join(%b), join(null)\njoin(%p: ref):\n%some = ne %p, null\n%r = uconvert i64 %some\nreturn %r\n";
    assert_eq!(optimize(nullable).allocations(), 0);
    assert_eq!(
        optimize_with(ScalarReplace::new().with_conditional_objects(false), nullable).allocations(),
        1
    );
}

#[test]
fn a_component_that_is_too_hard_costs_the_others_nothing() {
    // Each guard holds the whole list, so its recipes would be quadratic.
    let list = lines(3000, |index| {
        format!(
            "%p{next} = new Box\nstore Box.next %p{next}, %p{index}\nguard %c before 1(%p{next})",
            next = index + 1
        )
    });
    let temporary = |name| format!("%{name} = new Box\nguard %c before 2(%{name})\n");
    let optimized = optimize(&format!(
        "{}%p0 = new Box\n{list}{}return 0\n",
        temporary("first"),
        temporary("last")
    ));
    let codes = &optimized.codes;
    assert_eq!([codes[0], codes[1], codes[codes.len() - 1]], ["removed", "too_complex", "removed"]);
    assert!(optimized.work < 200 * 9000, "{}", optimized.work);
}

#[test]
fn fields_that_need_too_many_parameters_stay_in_memory() {
    let kept = |count| {
        let objects = lines(count, |index| format!("%b{index} = new Box"));
        let exits = lines(count, |index| {
            format!("store Box.v %b{index}, %n\nbranch %c, done, next{index}\nnext{index}:")
        });
        let reads = lines(count, |index| format!("%v{index} = load Box.v %b{index}"));
        let optimized = optimize(&format!(
            "%modest = new Box\n{objects}{exits}store Box.v %modest, 1\njump done\ndone:\n{reads}%last = new Box\nreturn 0\n"
        ));
        assert_eq!([optimized.codes[0], optimized.codes[count + 1]], ["removed"; 2]);
        let function = optimized.function();
        let arguments: usize = function
            .blocks()
            .flat_map(|block| function.edges(block))
            .map(|&edge| function.edge_args(edge).len())
            .sum();
        assert!(arguments < 300_000, "{arguments}");
        optimized.allocations()
    };
    assert_eq!(kept(100), 0);
    assert!((800..1000).contains(&kept(1000)));
}

#[test]
fn a_cancelled_rewrite_leaves_the_function_as_it_was() {
    let body = lines(3000, |index| format!("%b{index} = new Box\nstore Box.v %b{index}, %n"));
    let module =
        unheap::text::parse(&format!("{DECLARATIONS}func @f(%n: i64) {{\n{body}return\n}}"))
            .unwrap();
    let original = module.body(module.find_func("f").unwrap()).unwrap();
    let before = unheap::text::print_body(&module, original);
    // The flag is raised at ever later moments, until the pass gets to finish.
    for delay in (0..).map(|step| std::time::Duration::from_micros(300 << step)) {
        let (cancellation, mut function) = (Cancellation::new(), original.clone());
        let mut optimizer = Optimizer::new(
            Options::new().with_verify(false).with_cancellation(cancellation.clone()),
        );
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(delay);
                cancellation.cancel();
            });
            optimizer
                .run(&Pipeline::empty().then(ScalarReplace::new()), &module, &mut function)
                .unwrap();
        });
        if function.inst_count() == 1 {
            break;
        }
        assert_eq!(unheap::text::print_body(&module, &function), before);
    }
}
