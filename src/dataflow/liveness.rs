//! Which values may still be used.
//!
//! This is a backward problem on the sparse solver, with blocks as its nodes. Values are solved in
//! batches of 64: a block's state is the subset of the batch that is live at its start, and it flows
//! to each predecessor less the values defined there. Only blocks where some value of the batch is
//! live are visited, so it costs the size of the answer, not blocks times values.

use super::graph::Graph;
use super::lattice::Lattice;
use super::sparse::{SparseAnalysis, SparseSolution};
use crate::bits::Bits;
use crate::ir::{Block, Function, Inst, SideTable, Value, ValueDef};
use crate::tables::{Frugal, refill};

/// The live values of a function. A use in a frame state counts; constants are never live.
///
/// The arguments of an edge are used at the end of its source, and a block's parameters are defined
/// after its start. Time and space are linear in the function and the sum of the live sets.
#[derive(Clone, Debug, Default)]
pub struct Liveness {
    /// Each block's part of `live_in`, as its start and its end.
    spans: SideTable<Block, (u32, u32)>,
    live_in: Vec<Value>,
    /// Each value with each block that uses it and does not define it.
    uses: Vec<(Value, Block)>,
    /// Each value with each block at whose start it is live. A block's values ascend.
    live: Vec<(Value, Block)>,
    solution: SparseSolution<Block, Subset>,
    defined: SideTable<Block, Subset>,
    current: LiveSet,
}

/// A subset of the batch of values that is being solved, one bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Subset(u64);

impl Lattice for Subset {
    #[inline]
    fn join(&mut self, other: &Self) -> bool {
        let old = self.0;
        self.0 |= other.0;
        self.0 != old
    }
}

/// The problem for one batch.
struct LiveIn<'a, G> {
    graph: &'a G,
    defined: &'a SideTable<Block, Subset>,
}

impl<G: Graph<Node = Block>> SparseAnalysis for LiveIn<'_, G> {
    type Node = Block;
    type State = Subset;

    fn initial(&self, _: Block) -> Subset {
        Subset::default()
    }

    fn join(&self, _: Block, state: &mut Subset, other: &Subset) -> bool {
        state.join(other)
    }

    fn transfer(&mut self, block: Block, solution: &mut SparseSolution<Block, Subset>) -> usize {
        let live = solution.get(block).copied().unwrap_or_default();
        let raise =
            |source| solution.raise(self, source, &Subset(live.0 & !self.defined[source].0));
        self.graph.predecessors(block).map(raise).fold(1, |steps, _| steps + 1)
    }
}

impl Liveness {
    /// The liveness of every value of `function`, whose control-flow graph is `graph`.
    pub fn new(function: &Function, graph: &impl Graph<Node = Block>) -> Self {
        let mut liveness = Self::default();
        liveness.compute(function, graph, |_| true);
        liveness
    }

    /// Replaces this with the liveness of the values that are `tracked`, reusing its memory.
    pub fn compute(
        &mut self,
        function: &Function,
        graph: &impl Graph<Node = Block>,
        tracked: impl Fn(Value) -> bool,
    ) {
        self.current.reset(function, tracked);
        self.find_uses(function, Some);
        self.solve(function, graph);
        self.group_by_block(function);
    }

    /// The liveness at the starts of blocks, where each use counts as one of the value that it
    /// `stands_for`, if of any. That value must be defined wherever the used one is.
    pub(crate) fn of_proxies(
        function: &Function,
        graph: &impl Graph<Node = Block>,
        stands_for: impl Fn(Value) -> Option<Value>,
    ) -> Self {
        let mut liveness = Self::default();
        liveness.current.reset(function, |_| true);
        liveness.find_uses(function, stands_for);
        liveness.solve(function, graph);
        liveness.group_by_block(function);
        liveness
    }

    /// The sum of the sizes of the live sets.
    pub(crate) fn size(&self) -> usize {
        self.live_in.len()
    }

    fn find_uses(&mut self, function: &Function, stands_for: impl Fn(Value) -> Option<Value>) {
        self.uses.clear();
        for block in function.blocks() {
            for inst in function.insts(block) {
                function.for_each_use(inst, |value| {
                    stands_for(value).into_iter().for_each(|value| self.current.insert(value))
                });
            }
            while let Some(value) = self.current.pop() {
                if home(function, value) != Some(block) {
                    self.uses.push((value, block));
                }
            }
        }
        self.uses.sort_unstable();
    }

    fn solve(&mut self, function: &Function, graph: &impl Graph<Node = Block>) {
        self.live.clear();
        let mut by_value = self.uses.chunk_by(|left, right| left.0 == right.0).peekable();
        let mut batch = Vec::new();
        while by_value.peek().is_some() {
            batch.clear();
            batch.extend(by_value.by_ref().take(u64::BITS as usize));
            let homes = || batch.iter().map(|uses| home(function, uses[0].0)).enumerate();
            for (bit, home) in homes() {
                home.into_iter().for_each(|home| self.defined[home].0 |= 1 << bit);
            }
            let mut problem = LiveIn { graph, defined: &self.defined };
            self.solution.clear();
            for (bit, uses) in batch.iter().enumerate() {
                for &(_, user) in *uses {
                    self.solution.raise(&problem, user, &Subset(1 << bit));
                }
            }
            let _ = self.solution.solve(&mut problem, |_| true);
            for (block, &Subset(bits)) in self.solution.iter() {
                for position in bits.ones() {
                    self.live.add((batch[position][0].0, block));
                }
            }
            homes().filter_map(|it| it.1).for_each(|home| self.defined[home] = Subset::default());
        }
    }

    /// A counting sort, which keeps each block's values ascending.
    fn group_by_block(&mut self, function: &Function) {
        self.spans.reset(function.block_bound());
        self.live.iter().for_each(|&(_, block)| self.spans[block].1 += 1);
        let mut start = 0;
        for span in self.spans.values_mut() {
            start += std::mem::replace(span, (start, start)).1;
        }
        refill(&mut self.live_in, self.live.len(), Value::from_index(0));
        for &(value, block) in &self.live {
            let end = &mut self.spans[block].1;
            self.live_in[*end as usize] = value;
            *end += 1;
        }
    }

    /// The values live at the start of `block`, ascending. Its parameters are not among them.
    #[inline]
    pub fn live_in(&self, block: Block) -> &[Value] {
        let (start, end) = self.spans[block];
        &self.live_in[start as usize..end as usize]
    }

    /// Whether `value` is live at the start of `block`.
    #[inline]
    pub fn is_live_in(&self, block: Block, value: Value) -> bool {
        self.live_in(block).binary_search(&value).is_ok()
    }

    /// Visits the instructions of `block`, last first, each with the values that are live across it:
    /// defined before it and used after it. `function` must be as it was when this was computed.
    pub fn for_each_inst(
        &mut self,
        function: &Function,
        block: Block,
        mut visit: impl FnMut(Inst, &[Value]),
    ) {
        for &edge in function.edges(block) {
            let (start, end) = self.spans[function.target(edge)];
            let live_in = &self.live_in[start as usize..end as usize];
            live_in.iter().for_each(|&value| self.current.insert(value));
        }
        for inst in function.insts_rev(block) {
            function.results(inst).for_each(|result| self.current.remove(result));
            visit(inst, &self.current.values);
            function.for_each_use(inst, |value| self.current.insert(value));
        }
        while self.current.pop().is_some() {}
    }
}

/// A set of tracked values that can be read as a slice.
#[derive(Clone, Debug, Default)]
struct LiveSet {
    values: Vec<Value>,
    members: SideTable<Value, Member>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Member {
    #[default]
    Untracked,
    Dead,
    /// Its position in the set's values.
    Live(u32),
}

impl LiveSet {
    fn reset(&mut self, function: &Function, tracked: impl Fn(Value) -> bool) {
        self.values.clear();
        self.members.reset(function.value_bound());
        for value in (0..function.value_bound()).map(Value::from_index) {
            if function.as_const(value).is_none() && tracked(value) {
                self.members[value] = Member::Dead;
            }
        }
    }

    #[inline]
    fn insert(&mut self, value: Value) {
        if self.members[value] == Member::Dead {
            self.members[value] = Member::Live(self.values.len() as u32);
            self.values.push(value);
        }
    }

    fn remove(&mut self, value: Value) {
        if let Member::Live(position) = self.members[value] {
            self.values.swap_remove(position as usize);
            if let Some(&moved) = self.values.get(position as usize) {
                self.members[moved] = Member::Live(position);
            }
            self.members[value] = Member::Dead;
        }
    }

    fn pop(&mut self) -> Option<Value> {
        self.values.pop().inspect(|&value| self.members[value] = Member::Dead)
    }
}

/// The block that holds a value's definition.
fn home(function: &Function, value: Value) -> Option<Block> {
    match function.def(value) {
        ValueDef::Result(inst, _) => function.block_of(inst),
        _ => function.defining_block(value),
    }
}

#[cfg(test)]
#[test]
fn subsets_obey_the_lattice_laws() {
    crate::testing::assert_laws(Subset(0), |random| Subset(random.bits(64) as u64), Subset::join);
}
