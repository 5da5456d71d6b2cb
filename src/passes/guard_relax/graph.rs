//! The graph along which types flow: a node for each value and each version of a slot, with an edge
//! from each of its *inputs*, the nodes that its type is derived from.

use super::testable::Types;
use crate::analysis::Cfg;
use crate::dataflow::Lists;
use crate::ir::{Function, Inst, Op, ResultType, SideTable, Store, TagSet, Type, Value, entity};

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

entity! {
    /// A value, or a version of a slot.
    pub(super) struct NodeId "node"
}

entity! {
    /// A `guard_type` or a `guard_stack`.
    pub(super) struct GuardId "guard"
}

/// How a node's type follows from those of its inputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rule {
    /// It has no inputs.
    Fixed,
    /// The result of a `get_stack`, while slots are not in the graph.
    Unlinked,
    /// It has the tag and layout of one of its inputs, but is not another name for any of them.
    Merge,
    /// Its one input, which is known to have this type as well.
    Narrow(Type),
    /// Its one input, after this guard.
    Guard(GuardId),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Node {
    pub(super) rule: Rule,
    pub(super) value: Option<Value>,
    /// Its type before any guard is relaxed.
    pub(super) ty: Type,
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
    pub(super) nodes: Store<NodeId, Node>,
    pub(super) guards: Store<GuardId, Guard>,
    inputs: Lists<NodeId, NodeId>,
    outputs: Lists<NodeId, NodeId>,
    /// A value that neither gets its type from another nor passes it on has no node.
    node_of: SideTable<Value, Option<NodeId>>,
    /// What is stored in or loaded from a slot that could not be linked, each with that instruction.
    /// Any demand might reach these nodes.
    pub(super) at_hard_slots: Vec<(NodeId, Inst)>,
    /// Whether a type in the function follows from what a slot holds.
    pub(super) has_typed_slots: bool,
    /// The tags in the types of the guards that test a layout.
    pub(super) tested_by_layout: TagSet,
}

impl TypeGraph {
    /// Replaces the graph with that of the values. It shows `visit` each instruction, to save a scan.
    pub(super) fn build(&mut self, source: Source<'_>, mut visit: impl FnMut(Inst, Op, &[Value])) {
        let Source { types, function, cfg } = source;
        self.nodes.clear();
        self.guards.clear();
        self.inputs.clear();
        self.outputs.clear();
        self.at_hard_slots.clear();
        (self.has_typed_slots, self.tested_by_layout) = (false, TagSet::EMPTY);
        self.node_of.reset(function.value_bound());
        for block in function.blocks().skip(1) {
            for (position, &param) in function.params(block).iter().enumerate() {
                let passed =
                    cfg.incoming(block).iter().map(|&edge| function.edge_args(edge)[position]);
                self.derive(source, param, Rule::Merge, passed);
            }
        }
        for inst in function.all_insts() {
            let (op, args) = (function.op(inst), function.args(inst));
            visit(inst, op, args);
            let (rule, inputs) = match op {
                Op::GuardType(ty) => {
                    let result = function.result(inst).expect("a `guard_type` has a result");
                    let node = self.node_for(source, result);
                    (self.add_guard(inst, types.normal(ty), node), args)
                }
                Op::Assume(ty) => (Rule::Narrow(types.normal(ty)), args),
                Op::GuardValue if function.as_const(args[1]).is_some() => {
                    (Rule::Narrow(source.type_of(args[1])), &args[..1])
                }
                Op::Box(tag) | Op::BoxPair(tag) | Op::Unbox(tag)
                    if types.module.object_tags().contains(tag) =>
                {
                    (Rule::Narrow(Type::any(tag)), &args[..1])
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
        self.nodes[node].rule = rule;
    }

    /// Returns the rule for the node that is the guard's result.
    pub(super) fn add_guard(&mut self, inst: Inst, tested: Type, node: NodeId) -> Rule {
        if tested.layout().is_some() {
            self.tested_by_layout = self.tested_by_layout | tested.tags();
        }
        Rule::Guard(self.guards.add(Guard { inst, node, tested, relaxed: None, blame: None }))
    }

    /// The node of a managed value, made if it has none.
    #[inline]
    pub(super) fn node_for(&mut self, source: Source<'_>, value: Value) -> NodeId {
        self.find(value).unwrap_or_else(|| {
            let node = self.add_node(Some(value), source.type_of(value));
            self.node_of[value] = Some(node);
            node
        })
    }

    #[inline]
    pub(super) fn find(&self, value: Value) -> Option<NodeId> {
        self.node_of[value]
    }

    pub(super) fn add_node(&mut self, value: Option<Value>, ty: Type) -> NodeId {
        self.nodes.add(Node { rule: Rule::Fixed, value, ty })
    }

    #[inline]
    pub(super) fn link(&mut self, input: NodeId, output: NodeId) {
        self.inputs.push(output, input);
        self.outputs.push(input, output);
    }

    pub(super) fn inputs(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.inputs.get(node)
    }

    pub(super) fn outputs(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.outputs.get(node)
    }

    /// The type that `node` intersects its input's with, if each guard tests what `test` says.
    #[inline]
    pub(super) fn filter(
        &self,
        types: Types<'_>,
        node: NodeId,
        test: impl Fn(&Guard) -> Option<Type>,
    ) -> Type {
        match self.nodes[node].rule {
            Rule::Narrow(ty) => ty,
            Rule::Guard(guard) => test(&self.guards[guard]).unwrap_or(types.top),
            Rule::Fixed | Rule::Unlinked | Rule::Merge => types.top,
        }
    }
}
