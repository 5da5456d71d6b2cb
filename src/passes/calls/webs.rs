//! Groups the values that may name the same object because a merge, a box or a refinement connects them.

use petgraph::unionfind::UnionFind;

use crate::dataflow::Order;
use crate::ir::{Block, Function, Inst, Op, Repr, SideTable, Value};

/// The arguments of an instruction that its result may be another name for.
pub(super) fn renamed(function: &Function, inst: Inst) -> &[Value] {
    let (args, result) = (function.args(inst), function.result(inst));
    let Some(repr) = result.map(|result| function.repr(result)).filter(|it| it.is_managed()) else {
        return &[];
    };
    match (function.op(inst), args) {
        (Op::Select, _) => &args[1..],
        (Op::Box(_), &[payload]) if function.repr(payload) == Repr::Ref => args,
        (Op::Unbox(_), _) if repr == Repr::Ref => args,
        (Op::Assume(_) | Op::GuardType(_) | Op::GuardValue, _) => &args[..1],
        _ => &[],
    }
}

/// Whether an instruction uses the object at this position without letting anything else refer to it.
/// What it [renames](renamed) is in its result's web.
pub(super) fn is_local_use(op: Op, position: usize) -> bool {
    match op {
        Op::Store(_) | Op::StoreElement(_) | Op::Fill(_) => position == 0,
        Op::Copy(..) => true,
        Op::Load(_) | Op::LoadElement(_) | Op::HasLayout(_) | Op::IsType(_) | Op::IsFrozen => true,
        Op::Compare(_) | Op::Rely(_) | Op::KeepAlive | Op::AssertVirtual | Op::Unbox(_) => true,
        Op::Select | Op::Assume(_) | Op::GuardType(_) | Op::GuardValue => true,
        _ => false,
    }
}

/// The value `to` may be the object of `from`.
#[derive(Clone, Copy)]
pub(super) struct Flow {
    pub(super) from: Value,
    pub(super) to: Value,
    /// Whether the flow follows a retreating edge.
    pub(super) is_retreating: bool,
}

/// A *web* is a set of such values, named by one of them. A constant is in no web but its own.
pub(super) struct Webs {
    sets: UnionFind<u32>,
    pub(super) flows: Vec<Flow>,
    /// For a block that may be in a cycle: no path from it leads to a block before this one, in
    /// reverse postorder.
    cycle_starts: SideTable<Block, Option<Block>>,
}

impl Webs {
    pub(super) fn new(function: &Function, order: &Order<Block>) -> Self {
        let blocks = order.reverse_postorder();
        let mut webs = Self {
            sets: UnionFind::new(function.value_bound()),
            flows: Vec::new(),
            cycle_starts: SideTable::new(),
        };
        // For each block, the position of the last block that has a retreating edge to it.
        let mut cycle_ends = SideTable::<Block, Option<usize>>::new();
        for (position, &block) in blocks.iter().enumerate() {
            for inst in function.insts(block) {
                for (&from, to) in
                    renamed(function, inst).iter().zip(function.result(inst).iter().cycle())
                {
                    webs.add(function, Flow { from, to: *to, is_retreating: false });
                }
            }
            for &edge in function.edges(block) {
                let target = function.target(edge);
                let is_retreating = order.is_retreating(block, target);
                if is_retreating {
                    cycle_ends[target] = Some(position);
                }
                for (&to, &from) in function.params(target).iter().zip(function.edge_args(edge)) {
                    if function.repr(to).is_managed() {
                        webs.add(function, Flow { from, to, is_retreating });
                    }
                }
            }
        }
        let mut open: Option<(Block, usize)> = None;
        for (position, &block) in blocks.iter().enumerate() {
            open = open.filter(|&(_, end)| position <= end);
            if let Some(end) = cycle_ends[block] {
                open = Some(open.map_or((block, end), |(start, known)| (start, known.max(end))));
            }
            webs.cycle_starts[block] = open.map(|(start, _)| start);
        }
        webs
    }

    pub(super) fn add(&mut self, function: &Function, flow: Flow) {
        if function.as_const(flow.from).is_none() {
            self.sets.union(flow.from.index() as u32, flow.to.index() as u32);
        }
        self.flows.push(flow);
    }

    /// The name of a value's web, for use as the key of a table.
    pub(super) fn of(&self, value: Value) -> Value {
        Value::from_index(self.sets.find(value.index() as u32) as usize)
    }

    pub(super) fn cycle_start(&self, block: Block) -> Option<Block> {
        self.cycle_starts[block]
    }
}
