//! SSA repair: finds the value that a variable has at a point, for many variables at once.
//!
//! 1. Each variable gets *merges* in the iterated frontier of its definitions, but only those that
//!    a read reaches (`placement`).
//! 2. A merge that only ever passes on one value is dropped (`redundancy`), and so is one that
//!    always equals a block parameter or another merge (`twins`).
//! 3. A merge becomes a block parameter when somebody asks for its value.

mod placement;
mod redundancy;
#[cfg(test)]
mod tests;
mod twins;

use std::ops::Range;

use super::{Cfg, Dominators};
use crate::ir::{
    Block, Const, Edge, Editor, Entity, Function, Module, Repr, SideTable, Store, Type, Value,
    entity,
};

entity! {
    /// Something that is assigned in several places.
    pub(crate) struct Variable "variable"
}

entity! {
    /// A value that is known once the repair is solved.
    pub(crate) struct Reaching "reaching"
}

entity!(struct MergeId "merge");
entity!(struct EventId "event");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Node {
    Value(Value),
    Merge(MergeId),
    Same(Reaching),
    Undefined(Repr),
    /// A read until it is solved, or something opaque.
    Open,
}

#[derive(Clone, Copy, Debug)]
struct Merge {
    block: Block,
    node: Reaching,
    /// A range of `inputs`, in the order of the block's incoming edges.
    inputs: (u32, u32),
    ty: Type,
    param: Option<Value>,
}

impl Merge {
    #[inline]
    fn inputs(&self) -> Range<usize> {
        self.inputs.0 as usize..self.inputs.1 as usize
    }
}

#[derive(Clone, Copy, Debug)]
struct VariableData {
    repr: Repr,
    /// The heads of two lists of `events`, latest first.
    writes: Option<EventId>,
    reads: Option<EventId>,
    /// The block last mentioned, and what the variable holds at that point of it.
    current: Option<(Block, Reaching)>,
}

/// A write at the end of a block or on an edge to it, or a read at its start.
#[derive(Clone, Copy, Debug)]
struct Event {
    block: Block,
    edge: Option<Edge>,
    node: Reaching,
    next: Option<EventId>,
}

/// Places block parameters for variables, in time near-linear in the mentions and the parameters.
///
/// [`clear`](Self::clear) it, describe the variables, [`solve`](Self::solve), and ask for each
/// [`value`](Self::value). Blocks may come in any order, but the mentions of one variable in one
/// block come together and in program order. A variable must be defined on every path to a read
/// whose value matters; otherwise the read gives some value of its representation.
///
/// A new parameter's type is the join of what reaches it. No parameter is redundant, even in
/// irreducible loops, and one that a block already has is reused.
#[derive(Debug, Default)]
pub(crate) struct SsaRepair {
    variables: Store<Variable, VariableData>,
    events: Store<EventId, Event>,
    nodes: Store<Reaching, Node>,
    node_of: SideTable<Value, Option<Reaching>>,
    merges: Store<MergeId, Merge>,
    inputs: Vec<Reaching>,
    /// Merges that have a parameter, and whose edges have no argument for it yet.
    unfinished: Vec<MergeId>,
    /// The merges in reverse postorder, each with its block's place in that order.
    ordered: Vec<(u32, MergeId)>,
    placement: placement::Scratch,
    redundancy: redundancy::Scratch,
    twins: twins::Scratch,
}

impl SsaRepair {
    /// Forgets everything, and keeps the memory.
    pub(crate) fn clear(&mut self) {
        self.variables.clear();
        self.events.clear();
        self.nodes.clear();
        self.node_of.clear();
        self.merges.clear();
        self.inputs.clear();
        self.unfinished.clear();
        self.placement.clear();
    }

    pub(crate) fn add_variable(&mut self, repr: Repr) -> Variable {
        self.variables.add(VariableData { repr, writes: None, reads: None, current: None })
    }

    /// Assigns `value` to the variable, at this point of `block`.
    #[inline]
    pub(crate) fn define(&mut self, variable: Variable, block: Block, value: Value) {
        let node = self.known(value);
        self.define_as(variable, block, node);
    }

    /// Assigns what a read gave, or a [known](Self::known) value.
    #[inline]
    pub(crate) fn define_as(&mut self, variable: Variable, block: Block, node: Reaching) {
        let data = &mut self.variables[variable];
        data.current = Some((block, node));
        match data.writes.map(|last| &mut self.events[last]) {
            Some(last) if last.block == block && last.edge.is_none() => last.node = node,
            _ => push_event(&mut self.events, &mut data.writes, block, None, node),
        }
    }

    /// Assigns to the variable only when `edge`, which enters `target`, is taken. The last
    /// assignment on an edge counts.
    pub(crate) fn define_on_edge(
        &mut self,
        variable: Variable,
        edge: Edge,
        target: Block,
        node: Reaching,
    ) {
        let data = &mut self.variables[variable];
        push_event(&mut self.events, &mut data.writes, target, Some(edge), node);
    }

    /// What the variable holds at this point of `block`.
    #[inline]
    pub(crate) fn read(&mut self, variable: Variable, block: Block) -> Reaching {
        match self.variables[variable].current {
            Some((last, node)) if last == block => node,
            _ => {
                let node = self.read_at_start(variable, block);
                self.variables[variable].current = Some((block, node));
                node
            }
        }
    }

    /// What the variable holds at the start of `block`. It may be asked at any time before solving.
    pub(crate) fn read_at_start(&mut self, variable: Variable, block: Block) -> Reaching {
        self.add_read(variable, block, None)
    }

    /// What the variable holds on taking `edge` out of `source`, before any assignment on the edge.
    /// It may be asked at any time before solving.
    pub(crate) fn read_on_edge(
        &mut self,
        variable: Variable,
        edge: Edge,
        source: Block,
    ) -> Reaching {
        self.add_read(variable, source, Some(edge))
    }

    fn add_read(&mut self, variable: Variable, block: Block, edge: Option<Edge>) -> Reaching {
        let node = self.nodes.add(Node::Open);
        let data = &mut self.variables[variable];
        push_event(&mut self.events, &mut data.reads, block, edge, node);
        node
    }

    /// A value that needs no solving.
    #[inline]
    pub(crate) fn known(&mut self, value: Value) -> Reaching {
        if let Some(node) = self.node_of[value] {
            return node;
        }
        let node = self.nodes.add(Node::Value(value));
        self.node_of[value] = Some(node);
        node
    }

    /// Says that the caller will replace `value` with what a read gave, so that the repair sees
    /// through it.
    #[inline]
    pub(crate) fn will_replace(&mut self, value: Value, node: Reaching) {
        if let Some(old) = self.node_of[value].replace(node) {
            self.nodes[old] = Node::Same(node);
        }
    }

    /// Resolves every read. `cfg` and `dominators` are those that the mentions refer to; since
    /// then, edges may have been split with [`Editor::position_on`].
    pub(crate) fn solve(&mut self, editor: &Editor<'_>, cfg: &Cfg, dominators: &Dominators<Block>) {
        self.solve_in(editor.module(), editor, cfg, dominators);
    }

    /// Like [`solve`](Self::solve), for an analysis that will ask for no value and so needs no
    /// editor.
    pub(crate) fn solve_in(
        &mut self,
        module: &Module,
        function: &Function,
        cfg: &Cfg,
        dominators: &Dominators<Block>,
    ) {
        self.solve_while(module, function, cfg, dominators, || Some(()));
    }

    /// Like [`solve`](Self::solve), but it stops as soon as `may_go_on` gives `None`, and is then
    /// of no use until cleared.
    pub(crate) fn solve_while(
        &mut self,
        module: &Module,
        function: &Function,
        cfg: &Cfg,
        dominators: &Dominators<Block>,
        may_go_on: impl Fn() -> Option<()>,
    ) -> Option<()> {
        self.place_merges(cfg, dominators, &may_go_on)?;
        if !self.merges.is_empty() {
            self.order_merges(dominators);
            may_go_on()?;
            self.drop_redundant_merges(module, function);
            may_go_on()?;
            self.unite_twins(function, cfg, dominators.order());
        }
        Some(())
    }

    fn order_merges(&mut self, dominators: &Dominators<Block>) {
        let place =
            |merge: &Merge| dominators.order().position(merge.block).expect("a site is reachable");
        self.ordered.clear();
        self.ordered
            .extend(self.merges.iter().map(|merge| place(merge) as u32).zip(self.merges.keys()));
        self.ordered
            .sort_unstable_by_key(|&(place, index)| u64::from(place) << 32 | index.index() as u64);
    }

    /// A node that equals no value and no other node. An analysis gives it its own meaning.
    pub(crate) fn opaque(&mut self) -> Reaching {
        self.nodes.add(Node::Open)
    }

    /// Says, before solving, that an [opaque](Self::opaque) node stands for `value`.
    pub(crate) fn reveal(&mut self, opaque: Reaching, value: Value) {
        self.nodes[opaque] = Node::Same(self.known(value));
    }

    /// After solving: each merge that is not redundant, with what its edges bring.
    pub(crate) fn merges(&self) -> impl Iterator<Item = (Reaching, &[Reaching])> {
        let kept =
            self.merges.iter().filter(|merge| matches!(self.nodes[merge.node], Node::Merge(_)));
        kept.map(|merge| (merge.node, &self.inputs[merge.inputs()]))
    }

    /// The value of a solved read. This adds the block parameters that it needs.
    #[inline]
    pub(crate) fn value(&mut self, editor: &mut Editor<'_>, cfg: &Cfg, node: Reaching) -> Value {
        let value = self.value_or_param(editor, node);
        if !self.unfinished.is_empty() {
            self.pass_arguments(editor, cfg);
        }
        value
    }

    /// The value of a solved read, if it has one without a new block parameter.
    pub(crate) fn existing_value(&mut self, node: Reaching) -> Option<Value> {
        let node = self.find(node);
        match self.nodes[node] {
            Node::Value(value) => Some(value),
            Node::Merge(merge) => self.merges[merge].param,
            Node::Same(_) | Node::Undefined(_) | Node::Open => None,
        }
    }

    /// After solving, reads that have the same representative have the same value.
    #[inline]
    pub(crate) fn find(&mut self, mut node: Reaching) -> Reaching {
        while let Node::Same(next) = self.nodes[node] {
            if let further @ Node::Same(_) = self.nodes[next] {
                self.nodes[node] = further;
            }
            node = next;
        }
        node
    }

    #[inline]
    fn value_or_param(&mut self, editor: &mut Editor<'_>, node: Reaching) -> Value {
        let node = self.find(node);
        match self.nodes[node] {
            Node::Value(value) => value,
            Node::Merge(index) => self.merges[index].param.unwrap_or_else(|| {
                let merge = &mut self.merges[index];
                let param = *merge.param.insert(editor.add_param(merge.block, merge.ty));
                self.node_of[param] = Some(node);
                self.unfinished.push(index);
                param
            }),
            Node::Undefined(repr) => editor.constant(Const::zero(repr)),
            Node::Same(_) | Node::Open => unreachable!("values are asked for after solving"),
        }
    }

    /// Gives the edges their arguments for the new parameters, in the order that those were added.
    fn pass_arguments(&mut self, editor: &mut Editor<'_>, cfg: &Cfg) {
        let mut next = 0;
        while let Some(&index) = self.unfinished.get(next) {
            let merge = self.merges[index];
            for (input, &edge) in merge.inputs().zip(cfg.incoming(merge.block)) {
                let value = self.value_or_param(editor, self.inputs[input]);
                editor.push_edge_arg(edge, value);
            }
            next += 1;
        }
        self.unfinished.clear();
    }
}

#[inline]
fn push_event(
    events: &mut Store<EventId, Event>,
    head: &mut Option<EventId>,
    block: Block,
    edge: Option<Edge>,
    node: Reaching,
) {
    *head = Some(events.add(Event { block, edge, node, next: *head }));
}
