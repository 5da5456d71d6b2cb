//! Orders, dominators, frontiers, loops and the solver, against their definitions.

use std::collections::BTreeSet;

use petgraph::algo::dominators::simple_fast;
use petgraph::graph::{DiGraph, NodeIndex};
use unheap::analysis::{Dominators, Frontiers, Loops};
use unheap::dataflow::{
    Analysis, DenseSet, Direction, Edge, Flat, Graph, Intersection, Lattice, Solution,
};

struct Lists {
    successors: Vec<Vec<usize>>,
    predecessors: Vec<Vec<usize>>,
}

impl Lists {
    fn new(successors: Vec<Vec<usize>>) -> Self {
        let mut predecessors = vec![Vec::new(); successors.len()];
        for (source, targets) in successors.iter().enumerate() {
            targets.iter().for_each(|&target| predecessors[target].push(source));
        }
        Self { successors, predecessors }
    }

    fn nodes(&self) -> std::ops::Range<usize> {
        0..self.successors.len()
    }
}

impl Graph for Lists {
    type Node = usize;

    fn node_count(&self) -> usize {
        self.successors.len()
    }

    fn entry(&self) -> usize {
        0
    }

    fn successors(&self, node: usize) -> impl Iterator<Item = usize> {
        self.successors[node].iter().copied()
    }

    fn predecessors(&self, node: usize) -> impl Iterator<Item = usize> {
        self.predecessors[node].iter().copied()
    }
}

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }
}

/// Small graphs with unreachable nodes, self loops, duplicate edges and irreducible loops.
fn random_graphs() -> impl Iterator<Item = Lists> {
    let mut random = Random(1);
    (0..1500).map(move |_| {
        let size = 1 + random.below(20);
        let targets = |node: usize| {
            let count = [0, 1, 1, 2, 2, 2, 2, 3][random.below(8)];
            let target = |_| match random.below(3) {
                0 => random.below(size),
                _ => (node + 1 + random.below(2)).min(size - 1),
            };
            (0..count).map(target).collect()
        };
        Lists::new((0..size).map(targets).collect())
    })
}

fn distinct(nodes: &[usize]) -> BTreeSet<usize> {
    let set: BTreeSet<_> = nodes.iter().copied().collect();
    assert_eq!(set.len(), nodes.len(), "{nodes:?} has a duplicate");
    set
}

#[test]
fn dominators_agree_with_petgraph() {
    let mut dominators = Dominators::default();
    for graph in random_graphs() {
        dominators.compute(&graph);
        let mut copy = DiGraph::<(), ()>::new();
        let nodes: Vec<NodeIndex> = graph.nodes().map(|_| copy.add_node(())).collect();
        for source in graph.nodes() {
            copy.extend_with_edges(
                graph.successors(source).map(|target| (nodes[source], nodes[target])),
            );
        }
        let oracle = simple_fast(&copy, nodes[0]);
        for node in graph.nodes() {
            let above: Vec<_> = oracle
                .dominators(nodes[node])
                .into_iter()
                .flatten()
                .map(NodeIndex::index)
                .collect();
            assert_eq!(dominators.immediate_dominator(node), above.get(1).copied());
            assert_eq!(dominators.depth(node), above.len().saturating_sub(1));
            assert_eq!(dominators.order().is_reachable(node), !above.is_empty());
            for other in graph.nodes() {
                assert_eq!(dominators.dominates(other, node), above.contains(&other));
                assert_eq!(dominators.subtree(other).contains(&node), above.contains(&other));
                assert_eq!(
                    dominators.children(other).any(|child| child == node),
                    above.get(1) == Some(&other)
                );
                let common =
                    above.iter().copied().find(|&candidate| dominators.dominates(candidate, other));
                assert_eq!(dominators.common_dominator(other, node), common);
            }
        }
    }
}

#[test]
fn frontiers_meet_their_definition() {
    let mut frontiers = Frontiers::default();
    let mut random = Random(2);
    for graph in random_graphs() {
        let dominators = Dominators::new(&graph);
        frontiers.compute(&graph, &dominators);
        let frontier = |node| -> BTreeSet<usize> {
            let targets =
                dominators.subtree(node).iter().flat_map(|&source| graph.successors(source));
            targets.filter(|&target| !dominators.strictly_dominates(node, target)).collect()
        };
        for node in graph.nodes() {
            assert_eq!(distinct(frontiers.frontier(&dominators, node)), frontier(node));
            let seeds = [node, random.below(graph.node_count())];
            let mut expected = BTreeSet::new();
            let mut work = seeds.to_vec();
            while let Some(next) = work.pop() {
                work.extend(frontier(next).into_iter().filter(|&found| expected.insert(found)));
            }
            assert_eq!(distinct(frontiers.iterated(&dominators, seeds)), expected);
        }
    }
}

/// The nodes that `start` reaches by one edge or more, all of them `allowed`.
fn reached(graph: &Lists, start: usize, allowed: impl Fn(usize) -> bool) -> BTreeSet<usize> {
    let mut seen = BTreeSet::new();
    let mut work = vec![start];
    while let Some(node) = work.pop() {
        work.extend(graph.successors(node).filter(|&next| allowed(next) && seen.insert(next)));
    }
    seen
}

/// A loop is the strongly connected component of its header, within its parent less that one's header.
#[test]
fn loops_are_nested_components() {
    let mut loops = Loops::default();
    let mut irreducible = 0;
    for graph in random_graphs() {
        let dominators = Dominators::new(&graph);
        let order = dominators.order();
        loops.compute(&graph, order);
        for found in loops.iter() {
            let header = loops.header(found);
            let allowed = |node| {
                loops
                    .parent(found)
                    .is_none_or(|outer| loops.contains(outer, node) && node != loops.header(outer))
            };
            let mut component = reached(&graph, header, allowed);
            component.retain(|&node| reached(&graph, node, allowed).contains(&header));
            assert_eq!(distinct(loops.nodes(found)), component);
            assert!(
                graph.nodes().all(|node| loops.contains(found, node) == component.contains(&node))
            );
            let side_entry = component.iter().any(|&node| !dominators.dominates(header, node));
            assert_eq!(loops.is_irreducible(found), side_entry);
            assert_eq!(
                loops.is_innermost(found),
                loops.iter().all(|other| loops.parent(other) != Some(found))
            );
            irreducible += usize::from(side_entry);
        }
        let place = |node| loops.nested_order().iter().position(|&other| other == node);
        for &node in order.reverse_postorder() {
            assert_eq!(
                loops.depth(node),
                loops.iter().filter(|&found| loops.contains(found, node)).count()
            );
            for target in graph.successors(node) {
                let closes =
                    loops.headed_by(target).is_some_and(|found| loops.contains(found, node));
                assert_eq!(order.is_retreating(node, target), closes);
                assert_eq!(place(target) <= place(node), closes);
            }
        }
    }
    assert!(irreducible > 100);
}

#[test]
fn a_deep_nest_fits_a_small_stack() {
    const DEPTH: usize = 50_000;
    let run = || {
        let last = 2 * DEPTH + 1;
        let targets = |node: usize| match node {
            _ if node == last => vec![],
            0..=DEPTH => vec![node + 1],
            _ => vec![last - node, node + 1],
        };
        let graph = Lists::new((0..=last).map(targets).collect());
        let dominators = Dominators::new(&graph);
        assert_eq!(Loops::new(&graph, dominators.order()).depth(DEPTH), DEPTH);
        assert_eq!(Frontiers::new(&graph, &dominators).iterated(&dominators, [DEPTH]).len(), DEPTH);
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(run).unwrap().join().unwrap();
}

/// Collects the nodes that facts have crossed, and the positions of the edges as `100 + position`.
struct Crossed<const FORWARD: bool>;

const BOUNDARY: usize = 200;

impl<const FORWARD: bool> Analysis for Crossed<FORWARD> {
    type Node = usize;
    type Step = usize;
    type State = DenseSet;

    const DIRECTION: Direction = if FORWARD { Direction::Forward } else { Direction::Backward };

    fn bottom(&self) -> DenseSet {
        DenseSet::new()
    }

    fn boundary(&self, _node: usize, state: &mut DenseSet) {
        state.insert(BOUNDARY);
    }

    fn steps(&self, node: usize) -> impl DoubleEndedIterator<Item = usize> {
        [node, 50 + node].into_iter()
    }

    fn transfer(&self, step: usize, state: &mut DenseSet) {
        state.insert(step);
    }

    fn transfer_edge(&self, edge: Edge<usize>, state: &mut DenseSet) {
        state.insert(100 + edge.position());
    }
}

#[test]
fn the_solver_finds_what_paths_cross() {
    let (mut forward, mut backward) = (Solution::default(), Solution::default());
    for graph in random_graphs().take(300) {
        let dominators = Dominators::new(&graph);
        let nodes = dominators.order().reverse_postorder();
        forward.compute(&graph, dominators.order(), &Crossed::<true>);
        backward.compute(&graph, dominators.order(), &Crossed::<false>);
        for &node in nodes {
            let later = reached(&graph, node, |_| true);
            let mut expected: DenseSet = later.iter().flat_map(|&next| [next, 50 + next]).collect();
            for &source in later.iter().chain([&node]) {
                match graph.successors[source].len() {
                    0 => expected.extend([BOUNDARY]),
                    count => expected.insert_range(100..100 + count),
                }
            }
            assert_eq!(backward.inflow(node), &expected);
            assert!(forward.inflow(node).contains(BOUNDARY));
            assert!(
                nodes
                    .iter()
                    .all(|&other| forward.inflow(other).contains(node) == later.contains(&other))
            );
        }
    }
}

#[test]
fn the_cursor_seeks_both_ways() {
    let graph = Lists::new(vec![vec![1], vec![]]);
    let list = |state: Option<&DenseSet>| state.unwrap().iter().collect::<Vec<_>>();
    let solution = Solution::new(&graph, &Crossed::<true>);
    assert_eq!(solution.visits(), 2);
    let mut cursor = solution.cursor(&Crossed::<true>);
    assert_eq!(list(cursor.after(0, 50)), [0, 50, BOUNDARY]);
    assert_eq!(list(cursor.before(0, 50)), [0, BOUNDARY]);
    assert_eq!(list(cursor.before(1, 1)), [0, 50, 100, BOUNDARY]);
    assert_eq!(cursor.before(1, 0), None);

    let solution = Solution::new(&graph, &Crossed::<false>);
    let mut cursor = solution.cursor(&Crossed::<false>);
    assert_eq!(list(cursor.before(1, 1)), [1, 51, BOUNDARY]);
    assert_eq!(list(cursor.after(1, 1)), [51, BOUNDARY]);
    assert_eq!(list(Some(cursor.at_end(1))), [BOUNDARY]);
}

#[test]
fn graphviz_keeps_text_as_text() {
    let graph = Lists::new(vec![vec![0]]);
    let solution = Solution::new(&graph, &Crossed::<true>);
    let dot = solution.to_graphviz(&graph, &Crossed::<true>, |_| r#""]; \N &lt;"#.into());
    assert!(dot.contains(r#"start: \"]; \\N &amp;lt;\l"#), "{dot}");
    assert!(dot.contains("n0 -> n0;"));
}

#[test]
fn dense_sets_behave_as_sets() {
    let mut random = Random(3);
    for _ in 0..300 {
        let mut draw = || {
            let bound = 1 + random.below(200);
            (0..random.below(12)).map(|_| random.below(bound)).collect::<BTreeSet<_>>()
        };
        let (left, right) = (draw(), draw());
        let dense = |set: &BTreeSet<usize>| set.iter().copied().collect::<DenseSet>();
        let check = |operation: fn(&mut DenseSet, &DenseSet) -> bool, expected: BTreeSet<usize>| {
            let mut set = dense(&right);
            set.clone_from(&dense(&left));
            assert_eq!(operation(&mut set, &dense(&right)), expected != left);
            assert_eq!((set.len(), set.is_empty()), (expected.len(), expected.is_empty()));
            assert_eq!(set.first_from(70), expected.range(70..).next().copied());
            set.remove_range(30..130);
            assert!(set.iter().eq(expected.into_iter().filter(|index| !(30..130).contains(index))));
        };
        check(DenseSet::union_with, &left | &right);
        check(DenseSet::intersect_with, &left & &right);
        check(DenseSet::subtract, &left - &right);
    }
}

#[test]
fn stock_lattices_join() {
    fn joined<L: Lattice + PartialEq>(start: L, other: L) -> L {
        let mut state = start.clone();
        let changed = state.join(&other);
        assert_eq!(changed, state != start);
        state
    }
    assert_eq!(joined(Flat::BOTTOM, Flat::exactly(1)).value(), Some(&1));
    assert_eq!(joined(Flat::exactly(1), Flat::exactly(1)).value(), Some(&1));
    assert_eq!(joined(Flat::exactly(1), Flat::exactly(2)), Flat::TOP);
    assert_eq!(joined((false, None), (true, Some(false))), (true, Some(false)));
    assert_eq!(joined(vec![false], vec![true, false]), [true, false]);
    assert_eq!(joined(vec![true, false], vec![false]), [true, false]);
    assert_eq!(joined(Intersection::full(70), Intersection::full(3)), Intersection::full(3));
}
