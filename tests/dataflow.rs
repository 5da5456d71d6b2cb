//! The sparse solver and liveness against their definitions, and the printed analyses.

use std::collections::BTreeSet;

use unheap::analysis::Cfg;
use unheap::dataflow::{
    Analysis, BackwardValues, Direction, ForwardValues, Intersection, Lattice, Liveness, Order,
    Solution, ValueSolution,
};
use unheap::fuzz::Generator;
use unheap::ir::{Block, Function, Inst, Op, Value};
use unheap::report::ANALYSES;
use unheap::text;

/// Forward: the values that depend on a parameter of the function. Backward: those that an
/// instruction without results depends on. Dense: the blocks that can be reached.
struct Marks<'a>(&'a Function);

impl ForwardValues for Marks<'_> {
    type State = bool;

    fn unknown(&self, value: Value) -> bool {
        self.0.as_const(value).is_none()
    }

    fn join(&self, _: Value, state: &mut bool, other: &bool) -> bool {
        state.join(other)
    }

    fn transfer(&self, inst: Inst, _: Value, of: impl Fn(Value) -> bool) -> Option<bool> {
        Some(self.0.args(inst).iter().any(|&arg| of(arg)))
    }
}

impl BackwardValues for Marks<'_> {
    type State = bool;

    fn unused(&self, _: Value) -> bool {
        false
    }

    fn join(&self, _: Value, state: &mut bool, other: &bool) -> bool {
        state.join(other)
    }

    fn transfer(&self, inst: Inst, of: impl Fn(Value) -> bool, uses: &mut Vec<(Value, bool)>) {
        let is_needed = self.0.result(inst).is_none() || self.0.results(inst).any(of);
        uses.extend(self.0.args(inst).iter().map(|&arg| (arg, is_needed)));
    }
}

impl Analysis for Marks<'_> {
    type Node = Block;
    type Step = Inst;
    type State = bool;

    const DIRECTION: Direction = Direction::Forward;

    fn bottom(&self) -> bool {
        false
    }

    fn boundary(&self, _: Block, state: &mut bool) {
        *state = true;
    }

    fn steps(&self, _: Block) -> impl DoubleEndedIterator<Item = Inst> {
        std::iter::empty()
    }

    fn transfer(&self, _: Inst, _: &mut bool) {}
}

/// All that `marked` leads to along `links`.
fn closure(mut marked: BTreeSet<Value>, links: &[(Value, Value)]) -> BTreeSet<Value> {
    while let Some(link) = links.iter().find(|it| marked.contains(&it.0) && !marked.contains(&it.1))
    {
        marked.insert(link.1);
    }
    marked
}

#[test]
fn the_sparse_solver_finds_the_least_fixpoint_in_both_directions() {
    let mut solution = ValueSolution::default();
    for seed in 0..20 {
        let module = Generator::new().with_size(10).generate(seed);
        for function in module.funcs().filter_map(|func| module.body(func)) {
            let order = Order::new(&Cfg::new(function));
            if !function.blocks().all(|block| order.is_reachable(block)) {
                continue;
            }
            let (mut links, mut roots) = (Vec::new(), BTreeSet::new());
            for inst in function.all_insts() {
                for &arg in function.args(inst) {
                    links.extend(function.results(inst).map(|result| (arg, result)));
                    roots.extend(function.result(inst).is_none().then_some(arg));
                }
            }
            for &edge in function.blocks().flat_map(|block| function.edges(block)) {
                let params = function.params(function.target(edge)).iter().copied();
                links.extend(function.edge_args(edge).iter().copied().zip(params));
            }
            let marked = |solution: &ValueSolution<bool>| -> BTreeSet<Value> {
                solution.iter().filter(|it| *it.1).map(|it| it.0).collect()
            };

            assert!(solution.solve_forward(function, &Marks(function), |_| true));
            let params = BTreeSet::from_iter(function.params(function.entry()).iter().copied());
            let expected = &closure(params.clone(), &links) - &params;
            assert_eq!(marked(&solution), expected, "seed {seed}");

            assert!(solution.solve_backward(function, &Marks(function), |_| true));
            links.iter_mut().for_each(|link| *link = (link.1, link.0));
            assert_eq!(marked(&solution), closure(roots, &links), "seed {seed}");
        }
    }
}

const LOOP: &str = "unheap 1
tag int: i64
tag float: f64
category number [int | float]
layout Cell { v: any }
host numeric(any shallow demand number) only writes [io]
host look() only writes [io] slots(reads [s0])
func @f(%x: any, %cell: ref<Cell>, %c: bool) -> ref slots 3 live_out [s0..=s2] {
  %int = guard_type any<int> %x before 1
  host numeric(%int)
  %held = load Cell.v %cell
  %again = guard_type any<int> %held before 2
  %raw = unbox int %held
  %boxed = box int %raw
  put_stack s0 %raw
  put_stack s1 %raw
  put_stack s2 1.5
  host look() slots(reads [s2])
  jump loop(1, %boxed)
loop(%k: i64, %carried: any):
  %same = mul %k, %k
  %one = eq %same, 1
  branch %one, body, never
never:
  trap
body:
  host look()
  branch %c, loop(%same, %carried), done
done:
  %new = new Cell
  return %new
}";

#[test]
fn every_solver_counts_its_steps_and_stops_when_told() {
    let module = text::parse(LOOP).unwrap();
    let function = module.body(module.find_func("f").unwrap()).unwrap();
    let (cfg, marks) = (Cfg::new(function), Marks(function));
    let solve = |which, budget| {
        let mut spent = 0;
        let may_work = |steps| {
            assert!(spent <= budget, "it went on after a refusal");
            spent += steps;
            spent <= budget
        };
        let mut sparse = ValueSolution::default();
        let is_solved = match which {
            0 => sparse.solve_forward(function, &marks, may_work),
            1 => sparse.solve_backward(function, &marks, may_work),
            _ => Solution::default().compute_while(&cfg, &Order::new(&cfg), &marks, may_work),
        };
        (is_solved, spent)
    };
    let insts = function.inst_count();
    for (which, least) in [insts, insts, function.block_bound()].into_iter().enumerate() {
        let (is_solved, needed) = solve(which, usize::MAX);
        assert!(is_solved && (least + 1..4 * least).contains(&needed), "{which}: {needed}");
        assert!((0..=needed).all(|budget| solve(which, budget).0 == (budget == needed)));
    }
}

#[test]
fn a_forward_analysis_takes_only_the_edges_that_its_states_allow() {
    /// Any value that does not depend on a parameter sends a branch along its first edge.
    struct FirstEdge<'a>(Marks<'a>);
    impl ForwardValues for FirstEdge<'_> {
        type State = bool;
        fn unknown(&self, value: Value) -> bool {
            self.0.unknown(value)
        }
        fn join(&self, _: Value, state: &mut bool, other: &bool) -> bool {
            state.join(other)
        }
        fn transfer(&self, inst: Inst, result: Value, of: impl Fn(Value) -> bool) -> Option<bool> {
            ForwardValues::transfer(&self.0, inst, result, of)
        }
        fn edge_taken(&self, operand: &bool, _: usize) -> Option<usize> {
            (!operand).then_some(0)
        }
    }
    let module = text::parse(LOOP).unwrap();
    let function = module.body(module.find_func("f").unwrap()).unwrap();
    let mut solution = ValueSolution::default();
    assert!(solution.solve_forward(function, &FirstEdge(Marks(function)), |_| true));
    let traps = |block| function.op(function.last_inst(block).unwrap()) == Op::Trap;
    for block in function.blocks() {
        assert_eq!(solution.is_reached(block), !traps(block));
        for &edge in function.edges(block) {
            assert_eq!(solution.is_taken(edge), !traps(function.target(edge)));
        }
    }
}

#[test]
fn each_analysis_prints_what_it_finds() {
    let module = text::parse(LOOP).unwrap();
    let function = module.body(module.find_func("f").unwrap()).unwrap();
    let notes = ANALYSES.iter().map(|analysis| {
        let text = analysis.annotate(&module, function).to_string();
        let (notes, code): (Vec<_>, Vec<_>) = text.lines().partition(|it| it.starts_with("    ; "));
        assert_eq!(code.join("\n") + "\n", text::print_body(&module, function));
        assert!(include_str!("../docs/cli.md").contains(&format!("| `{}` |", analysis.name())));
        format!("{}:{}", analysis.name(), notes.concat().replace("    ;", ";"))
    });
    let expected = [
        "constants:; %k: 1; %carried: any<int>; %same: 1; %one: true; never reached",
        "deferrals:; s0 i64: mixed; s1 i64: pending; s2 f64: flushed\
                   ; s0 i64: mixed; s1 i64: pending; s2 f64: flushed\
                   ; s0 i64: flushed; s1 i64: pending; s2 f64: flushed",
        "demands:; %int: any<int | float>; %held: any<int>, held; %again: any<int>, held",
        "liveness:; live: %c; live: %c, %carried, %same",
        "relaxed_types:; %int: any<int | float>",
        "summary:; #1: read (Cell.v); effects: reads all; writes io; reads slots s0 s2\
                 ; may write slots s0..=s2; allocates; may exit; may trap; may not return\
                 ; acts for the host; returns a created object; %held: temporal; %again: temporal\
                 ; %raw: temporal; %boxed: temporal; %carried: temporal; %new: a created object",
    ];
    assert_eq!(notes.collect::<Vec<_>>(), expected);
}

#[test]
fn every_analysis_prints_any_valid_function() {
    let unreachable = LOOP.replace("never:", "stray:\nput_stack s1 2\njump body\nnever:");
    let generated = (0..10).map(|seed| Generator::new().with_size(15).generate(seed));
    for module in generated.chain([text::parse(&unreachable).unwrap()]) {
        for function in module.funcs().filter_map(|func| module.body(func)) {
            for analysis in ANALYSES {
                let graph = analysis.annotate(&module, function).to_graphviz();
                assert_eq!(graph.matches(" [label=\"").count(), function.blocks().count());
            }
        }
    }
}

#[test]
fn a_transfer_function_can_edit_an_intersection() {
    let mut state = Intersection::full(3);
    assert!(state.set_mut().remove(1));
    assert!(!state.set_mut().remove(1) && !state.set_mut().remove(500));
    assert_eq!(format!("{:?}", state.set()), "{0, 2}");
}

/// Whether a path from the start of `insts`, the rest of `block`, uses `value` before defining it.
fn is_live(function: &Function, block: Block, insts: &[Inst], value: Value) -> bool {
    let (mut paths, mut seen) = (vec![(block, insts.to_vec())], BTreeSet::new());
    'paths: while let Some((block, insts)) = paths.pop() {
        for inst in insts {
            let mut is_used = false;
            function.for_each_use(inst, |used| is_used |= used == value);
            if is_used {
                return true;
            } else if function.defining_inst(value) == Some(inst) {
                continue 'paths;
            }
        }
        for target in function.edges(block).iter().map(|&edge| function.target(edge)) {
            if !function.params(target).contains(&value) && seen.insert(target) {
                paths.push((target, function.insts(target).collect()));
            }
        }
    }
    false
}

#[test]
fn a_value_is_live_where_a_path_leads_to_its_use() {
    for seed in 0..20 {
        let module = Generator::new().with_size(10).generate(seed);
        let function = module.funcs().find_map(|func| module.body(func)).unwrap();
        let is_tracked = |value: Value| !value.index().is_multiple_of(3);
        let mut liveness = Liveness::default();
        liveness.compute(function, &Cfg::new(function), is_tracked);
        let results = function.all_insts().flat_map(|inst| function.results(inst));
        let params = function.blocks().flat_map(|block| function.params(block)).copied();
        let values: BTreeSet<_> = results.chain(params).collect();
        for block in function.blocks() {
            let insts: Vec<_> = function.insts(block).collect();
            let live_from = |start: usize, defined: &[Value]| -> Vec<Value> {
                let candidates =
                    values.iter().filter(|&it| is_tracked(*it) && !defined.contains(it));
                candidates
                    .copied()
                    .filter(|&it| is_live(function, block, &insts[start..], it))
                    .collect()
            };
            let live_in = live_from(0, function.params(block));
            assert_eq!(liveness.live_in(block), live_in, "seed {seed}");
            assert!(
                values.iter().all(|&it| liveness.is_live_in(block, it) == live_in.contains(&it))
            );
            let mut next = insts.len();
            liveness.for_each_inst(function, block, |inst, across| {
                let mut across = across.to_vec();
                across.sort();
                let results: Vec<_> = function.results(inst).collect();
                assert_eq!(across, live_from(next, &results), "seed {seed}");
                next -= 1;
            });
            assert_eq!(next, 0);
        }
    }
}

#[test]
fn liveness_keeps_batches_of_values_apart() {
    // Value `i` is defined in block `i` and used 70 blocks on, so its neighbours span two batches.
    let blocks = (0..200).map(|i: usize| {
        let used = i.checked_sub(70).map_or("0".to_owned(), |earlier| format!("%v{earlier}"));
        format!("%v{i} = add {used}, 1\njump next{i}\nnext{i}:\n")
    });
    let source = format!("unheap 1\nfunc @f() {{\n{}return\n}}", blocks.collect::<String>());
    let module = text::parse(&source).unwrap();
    let function = module.body(module.find_func("f").unwrap()).unwrap();
    let cfg = Cfg::new(function);
    let liveness = Liveness::new(function, &cfg);
    for (i, &block) in Order::new(&cfg).reverse_postorder().iter().enumerate() {
        let live = liveness.live_in(block).iter().map(|&it| function.value_name(it).unwrap());
        let expected = (i.saturating_sub(70)..i.min(130)).map(|earlier| format!("v{earlier}"));
        assert_eq!(live.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
    }
}
