//! The stock lattices against their laws, and liveness against its definition.

use std::collections::BTreeSet;
use std::fmt::Debug;

use unheap::analysis::Cfg;
use unheap::dataflow::{DenseSet, Flat, Intersection, Lattice, Liveness};
use unheap::fuzz::Generator;
use unheap::ir::{Block, Function, Inst, Value};

/// `states` has no state before one that is below it, and holds the join of any two.
fn check_laws<L: Lattice + PartialEq + Debug>(states: &[L]) {
    let joined = |start: &L, other: &L| {
        let mut state = states[0].clone();
        state.clone_from(start);
        assert_eq!(state.join(other), state != *start, "{start:?} with {other:?}");
        state
    };
    for left in states {
        assert_eq!(joined(&states[0], left), *left);
        for right in states {
            let is_bound = |bound: &&L| [left, right].iter().all(|it| joined(bound, it) == **bound);
            assert_eq!(Some(&joined(left, right)), states.iter().find(is_bound));
            assert_eq!(joined(left, right), joined(right, left));
        }
    }
}

#[test]
fn a_join_is_the_least_upper_bound_and_reports_a_change() {
    check_laws(&[false, true]);
    check_laws(&[None, Some(false), Some(true)]);
    check_laws(&[(false, false), (false, true), (true, false), (true, true)]);
    check_laws(&[Flat::BOTTOM, Flat::exactly(1), Flat::exactly(2), Flat::TOP]);
    let vectors: [&[bool]; 7] =
        [&[], &[false], &[true], &[false, false], &[false, true], &[true, false], &[true, true]];
    check_laws(&vectors.map(<[bool]>::to_vec));
    check_laws(
        &[&[][..], &[3], &[200], &[3, 200]].map(|it| DenseSet::from_iter(it.iter().copied())),
    );
    check_laws(&[200, 128, 64, 0].map(Intersection::full));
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
