//! Which values may still be used.
//!
//! A value is live from each use back to its definition, so we walk those paths, one value at a
//! time. That costs the size of the answer, where a set per block would cost blocks times values.

use super::Graph;
use crate::ir::{Block, Function, Inst, Value, ValueDef};
use crate::tables::{ABSENT, refill};

/// The live values of a function. A use in a frame state counts; constants are never live.
///
/// The arguments of an edge are used at the end of its source, and a block's parameters are defined
/// after its start. Time and space are linear in the function and the sum of the live sets.
#[derive(Clone, Debug, Default)]
pub struct Liveness {
    /// By block, and one more: where its part of `live_in` starts.
    starts: Vec<u32>,
    live_in: Vec<Value>,
    /// Values with the blocks that use them and do not define them; then all where they are live.
    uses: Vec<(Value, Block)>,
    ranges: Vec<(Value, Block)>,
    /// By block: the last value found live there.
    visited: Vec<Option<Value>>,
    stack: Vec<Block>,
    /// By value: its place in `current`, [`ABSENT`] or [`IGNORED`].
    places: Vec<u32>,
    current: Vec<Value>,
}

const IGNORED: u32 = ABSENT - 1;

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
        self.current.clear();
        self.places.clear();
        self.places.extend((0..function.value_bound()).map(Value::from_index).map(|value| {
            if function.as_const(value).is_none() && tracked(value) { ABSENT } else { IGNORED }
        }));
        self.find_uses(function);
        self.walk_to_definitions(function, graph);
        self.group_by_block(function.block_bound());
    }

    fn find_uses(&mut self, function: &Function) {
        self.uses.clear();
        for block in function.blocks() {
            for inst in function.insts(block) {
                function.for_each_use(inst, |value| self.insert(value));
            }
            while let Some(value) = self.pop() {
                if home(function, value) != Some(block) {
                    self.uses.push((value, block));
                }
            }
        }
        self.uses.sort_unstable();
    }

    fn walk_to_definitions(&mut self, function: &Function, graph: &impl Graph<Node = Block>) {
        self.ranges.clear();
        refill(&mut self.visited, function.block_bound(), None);
        for &(value, user) in &self.uses {
            let home = home(function, value);
            self.stack.push(user);
            while let Some(block) = self.stack.pop() {
                if Some(block) != home && self.visited[block.index()].replace(value) != Some(value)
                {
                    self.ranges.push((value, block));
                    self.stack.extend(graph.predecessors(block));
                }
            }
        }
    }

    fn group_by_block(&mut self, block_bound: usize) {
        refill(&mut self.starts, block_bound + 1, 0);
        self.ranges.iter().for_each(|(_, block)| self.starts[block.index()] += 1);
        for index in 1..=block_bound {
            self.starts[index] += self.starts[index - 1];
        }
        refill(&mut self.live_in, self.ranges.len(), Value::from_index(0));
        for &(value, block) in self.ranges.iter().rev() {
            self.starts[block.index()] -= 1;
            self.live_in[self.starts[block.index()] as usize] = value;
        }
    }

    /// The values live at the start of `block`, ascending. Its parameters are not among them.
    #[inline]
    pub fn live_in(&self, block: Block) -> &[Value] {
        &self.live_in[self.starts[block.index()] as usize..self.starts[block.index() + 1] as usize]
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
            let target = function.target(edge).index();
            for place in self.starts[target]..self.starts[target + 1] {
                self.insert(self.live_in[place as usize]);
            }
        }
        for inst in function.insts_rev(block) {
            function.results(inst).for_each(|result| self.remove(result));
            visit(inst, &self.current);
            function.for_each_use(inst, |value| self.insert(value));
        }
        while self.pop().is_some() {}
    }

    #[inline]
    fn insert(&mut self, value: Value) {
        if self.places[value.index()] == ABSENT {
            self.places[value.index()] = self.current.len() as u32;
            self.current.push(value);
        }
    }

    fn remove(&mut self, value: Value) {
        let place = self.places[value.index()];
        if place < IGNORED {
            self.current.swap_remove(place as usize);
            if let Some(moved) = self.current.get(place as usize) {
                self.places[moved.index()] = place;
            }
            self.places[value.index()] = ABSENT;
        }
    }

    fn pop(&mut self) -> Option<Value> {
        self.current.pop().inspect(|value| self.places[value.index()] = ABSENT)
    }
}

/// The block in which a value comes to be.
fn home(function: &Function, value: Value) -> Option<Block> {
    match function.def(value) {
        ValueDef::Result(inst, _) => function.block_of(inst),
        _ => function.defining_block(value),
    }
}
