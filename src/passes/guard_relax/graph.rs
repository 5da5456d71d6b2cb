//! The graph of what gets its type from what: a node per value, and per version of a slot.

use super::testable::Types;
use crate::analysis::Cfg;
use crate::ir::{Function, Inst, Op, ResultType, TagSet, Type, Value};
use crate::tables::{ABSENT, Frugal, refill};

/// What the graph is built from.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub(super) types: Types<'a>,
    pub(super) function: &'a Function,
    pub(super) cfg: &'a Cfg,
}

impl Source<'_> {
    #[inline]
    pub(super) fn type_of(&self, value: Value) -> Type {
        self.types.normal(self.function.type_of(value))
    }
}

/// An index into [`TypeGraph::nodes`].
pub(super) type NodeId = u32;

/// How a node's type follows from those of its inputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rule {
    /// It has no inputs.
    Fixed,
    /// The result of a `get_stack`, while slots are not in the graph.
    Unlinked,
    /// Another value, with the tag and layout of one of its inputs.
    Merge,
    /// Its one input, which is known to have this type as well.
    Narrow(Type),
    /// Its one input, past the guard with this index.
    Guard(u32),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Node {
    pub(super) rule: Rule,
    pub(super) value: Option<Value>,
    /// Before any guard is relaxed.
    pub(super) ty: Type,
    /// The heads of two lists of links.
    inputs: u32,
    outputs: u32,
}

#[derive(Clone, Copy, Debug)]
struct Link {
    input: NodeId,
    output: NodeId,
    next_input: u32,
    next_output: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Guard {
    pub(super) inst: Inst,
    pub(super) node: NodeId,
    pub(super) tested: Type,
    /// What it must test for the demands so far, and the use that made it so.
    pub(super) relaxed: Option<Type>,
    pub(super) blame: Option<Inst>,
}

impl Guard {
    pub(super) fn changes(&self) -> bool {
        self.relaxed != Some(self.tested)
    }
}

#[derive(Debug, Default)]
pub(super) struct TypeGraph {
    pub(super) nodes: Vec<Node>,
    pub(super) guards: Vec<Guard>,
    links: Vec<Link>,
    /// By value. One that neither gets its type from another nor passes it on has no node.
    node_of: Vec<NodeId>,
    /// Whether a type in the function follows from what a slot holds.
    pub(super) has_typed_slots: bool,
    /// The tags in the types of the guards that test a layout.
    pub(super) tested_by_layout: TagSet,
}

impl TypeGraph {
    /// Replaces the graph with that of the values.
    pub(super) fn build(&mut self, source: Source<'_>) {
        let Source { types, function, cfg } = source;
        self.nodes.clear();
        self.guards.clear();
        self.links.clear();
        (self.has_typed_slots, self.tested_by_layout) = (false, TagSet::EMPTY);
        refill(&mut self.node_of, function.value_bound(), ABSENT);
        for block in function.blocks().skip(1) {
            for (position, &param) in function.params(block).iter().enumerate() {
                let passed =
                    cfg.incoming(block).iter().map(|&edge| function.edge_args(edge)[position]);
                self.derive(source, param, Rule::Merge, passed);
            }
        }
        for inst in function.all_insts() {
            let args = function.args(inst);
            let (rule, inputs) = match function.op(inst) {
                Op::GuardType(ty) => (self.add_guard(inst, types.normal(ty)), args),
                Op::Assume(ty) => (Rule::Narrow(types.normal(ty)), args),
                Op::GuardValue if function.as_const(args[1]).is_some() => {
                    (Rule::Narrow(source.type_of(args[1])), &args[..1])
                }
                Op::Box(tag) | Op::Unbox(tag) if types.module.object_tags().contains(tag) => {
                    (Rule::Narrow(Type::any(tag)), args)
                }
                Op::Select => (Rule::Merge, &args[1..]),
                Op::GetStack(_, ty) => {
                    self.has_typed_slots |= ty != ty.repr().into();
                    (Rule::Unlinked, args)
                }
                Op::GuardStack(..) => {
                    self.has_typed_slots = true;
                    continue;
                }
                Op::Host(host_op, _) => {
                    for (result, declared) in
                        function.results(inst).zip(types.module.host_op(host_op).results())
                    {
                        if let ResultType::Like(position) = *declared {
                            self.derive(source, result, Rule::Merge, [args[position]]);
                        }
                    }
                    continue;
                }
                _ => continue,
            };
            if let Some(result) = function.result(inst) {
                self.derive(source, result, rule, inputs.iter().copied());
            }
        }
    }

    #[inline]
    fn derive(
        &mut self,
        source: Source<'_>,
        value: Value,
        rule: Rule,
        inputs: impl IntoIterator<Item = Value>,
    ) {
        if source.function.repr(value).is_managed() {
            let node = self.node_for(source, value);
            self.set_rule(node, rule);
            for input in inputs {
                let input = self.node_for(source, input);
                self.link(input, node);
            }
        }
    }

    pub(super) fn set_rule(&mut self, node: NodeId, rule: Rule) {
        self.nodes[node as usize].rule = rule;
        if let Rule::Guard(guard) = rule {
            self.guards[guard as usize].node = node;
        }
    }

    /// Its rule must then be given to a node.
    pub(super) fn add_guard(&mut self, inst: Inst, tested: Type) -> Rule {
        if tested.layout().is_some() {
            self.tested_by_layout = self.tested_by_layout | tested.tags();
        }
        self.guards.add(Guard { inst, node: ABSENT, tested, relaxed: None, blame: None });
        Rule::Guard(self.guards.len() as u32 - 1)
    }

    /// The node of a managed value, made if it has none.
    #[inline]
    pub(super) fn node_for(&mut self, source: Source<'_>, value: Value) -> NodeId {
        self.find(value).unwrap_or_else(|| {
            let node = self.add_node(Some(value), source.type_of(value));
            self.node_of[value.index()] = node;
            node
        })
    }

    #[inline]
    pub(super) fn find(&self, value: Value) -> Option<NodeId> {
        self.node_of.get(value.index()).copied().filter(|&node| node != ABSENT)
    }

    pub(super) fn add_node(&mut self, value: Option<Value>, ty: Type) -> NodeId {
        self.nodes.add(Node { rule: Rule::Fixed, value, ty, inputs: ABSENT, outputs: ABSENT });
        self.nodes.len() as u32 - 1
    }

    pub(super) fn link(&mut self, input: NodeId, output: NodeId) {
        let link = self.links.len() as u32;
        let next_input = std::mem::replace(&mut self.nodes[output as usize].inputs, link);
        let next_output = std::mem::replace(&mut self.nodes[input as usize].outputs, link);
        self.links.add(Link { input, output, next_input, next_output });
    }

    pub(super) fn inputs(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let first = self.links.get(self.nodes[node as usize].inputs as usize);
        std::iter::successors(first, |link| self.links.get(link.next_input as usize))
            .map(|link| link.input)
    }

    pub(super) fn outputs(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let first = self.links.get(self.nodes[node as usize].outputs as usize);
        std::iter::successors(first, |link| self.links.get(link.next_output as usize))
            .map(|link| link.output)
    }

    /// What `node` knows of its input besides the input's type, with guards as `test` says.
    pub(super) fn adds(
        &self,
        types: Types<'_>,
        node: NodeId,
        test: impl Fn(&Guard) -> Option<Type>,
    ) -> Type {
        match self.nodes[node as usize].rule {
            Rule::Narrow(ty) => ty,
            Rule::Guard(guard) => test(&self.guards[guard as usize]).unwrap_or(types.top),
            Rule::Fixed | Rule::Unlinked | Rule::Merge => types.top,
        }
    }

    /// Widens `current`, the nodes' types, until each holds what its inputs bring, as `admit` filters
    /// that. `queue` has the nodes whose outputs may be out of date, and ends empty.
    pub(super) fn widen(
        &self,
        types: Types<'_>,
        current: &mut [Type],
        queue: &mut Vec<NodeId>,
        admit: impl Fn(NodeId, Type) -> Type,
    ) {
        while let Some(input) = queue.pop() {
            for output in self.outputs(input) {
                let (old, brought) =
                    (current[output as usize], admit(output, current[input as usize]));
                if !types.fits(brought, old) {
                    current[output as usize] = types.join(old, brought);
                    queue.push(output);
                }
            }
        }
    }
}
