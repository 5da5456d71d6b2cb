//! Which functions may call which, in an order that puts callees first.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashMap;

use crate::ir::{Const, Func, Function, Module, Op};

/// The functions that one calls or takes the identity of, with repeats.
pub(crate) fn mentioned_funcs(function: &Function) -> impl Iterator<Item = Func> + '_ {
    let called = function.all_insts().filter_map(|inst| match function.op(inst) {
        Op::Call(callee, _) => Some(callee),
        _ => None,
    });
    called.chain(function.constants().iter().filter_map(|constant| match *constant {
        Const::Func(func) => Some(func),
        _ => None,
    }))
}

/// Functions that may all reach one another.
#[derive(Clone, Debug)]
pub(crate) struct Component {
    pub(crate) funcs: Vec<Func>,
    pub(crate) is_recursive: bool,
}

/// The components of the call graph that `roots` reach through `wanted` functions, callees first.
///
/// To take a function's identity counts as a call, since a closure of it may then be called.
pub(crate) fn components(
    module: &Module,
    roots: impl IntoIterator<Item = Func>,
    mut wanted: impl FnMut(Func) -> bool,
) -> Vec<Component> {
    let mut graph = DiGraph::<Func, ()>::default();
    let mut nodes = FxHashMap::default();
    let mut node = |graph: &mut DiGraph<Func, ()>, func| {
        *nodes.entry(func).or_insert_with(|| graph.add_node(func))
    };
    for root in roots.into_iter().filter(|&root| wanted(root)) {
        node(&mut graph, root);
    }
    let mut visited = 0;
    while visited < graph.node_count() {
        let caller = NodeIndex::new(visited);
        visited += 1;
        let callees = module.body(graph[caller]).into_iter().flat_map(mentioned_funcs);
        for callee in callees.filter(|&callee| wanted(callee)) {
            let callee = node(&mut graph, callee);
            graph.add_edge(caller, callee, ());
        }
    }
    // Unlike petgraph's Tarjan, its Kosaraju does not recurse.
    let component = |members: Vec<NodeIndex>| Component {
        is_recursive: members.len() > 1 || graph.contains_edge(members[0], members[0]),
        funcs: members.iter().rev().map(|&member| graph[member]).collect(),
    };
    kosaraju_scc(&graph).into_iter().map(component).collect()
}
