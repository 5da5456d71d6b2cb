//! A host's own dataflow analysis on its own graph: which registers of a toy bytecode are read
//! before they are surely assigned. Nothing here uses unheap's IR.
//!
//! `cargo run --example own_dataflow` prints the findings; with `-- --dot`, the states as Graphviz.

use unheap::analysis::{Dominators, Loops};
use unheap::dataflow::{Analysis, Direction, Graph, Intersection, Solution};

const REGISTERS: usize = 3;

#[derive(Clone, Copy)]
enum Op {
    Assign(usize),
    Read(usize),
}

struct Block {
    ops: Vec<Op>,
    targets: Vec<usize>,
}

struct Program(Vec<Block>);

impl Graph for Program {
    type Node = usize;

    fn node_count(&self) -> usize {
        self.0.len()
    }

    fn entry(&self) -> usize {
        0
    }

    fn successors(&self, block: usize) -> impl Iterator<Item = usize> {
        self.0[block].targets.iter().copied()
    }

    // A real host would keep these in a table.
    fn predecessors(&self, block: usize) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(move |&source| self.0[source].targets.contains(&block))
    }
}

/// The registers that are assigned on every path.
struct Assigned<'a>(&'a Program);

impl Analysis for Assigned<'_> {
    type Node = usize;
    /// A block and a position in it.
    type Step = (usize, usize);
    type State = Intersection;

    const DIRECTION: Direction = Direction::Forward;

    fn bottom(&self) -> Intersection {
        Intersection::full(REGISTERS)
    }

    fn boundary(&self, _entry: usize, state: &mut Intersection) {
        state.set_mut().clear();
    }

    fn steps(&self, block: usize) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        (0..self.0.0[block].ops.len()).map(move |position| (block, position))
    }

    fn transfer(&self, (block, position): (usize, usize), state: &mut Intersection) {
        if let Op::Assign(register) = self.0.0[block].ops[position] {
            state.set_mut().insert(register);
        }
    }
}

fn main() {
    // r0 = ...; while (r0) { r1 = ...; use r1 }; use r0, r1
    let program = Program(vec![
        Block { ops: vec![Op::Assign(0)], targets: vec![1] },
        Block { ops: vec![Op::Read(0)], targets: vec![2, 3] },
        Block { ops: vec![Op::Assign(1), Op::Read(1)], targets: vec![1] },
        Block { ops: vec![Op::Read(0), Op::Read(1)], targets: vec![] },
    ]);
    let analysis = Assigned(&program);
    let solution = Solution::new(&program, &analysis);
    if std::env::args().any(|argument| argument == "--dot") {
        print!(
            "{}",
            solution.to_graphviz(&program, &analysis, |state| format!("{:?}", state.set()))
        );
        return;
    }

    let mut cursor = solution.cursor(&analysis);
    for (index, block) in program.0.iter().enumerate() {
        for (position, &op) in block.ops.iter().enumerate() {
            let assigned = cursor.before(index, (index, position)).expect("a step of this block");
            if let Op::Read(register) = op
                && !assigned.set().contains(register)
            {
                println!("block {index} may read r{register} before it is assigned");
            }
        }
    }

    let dominators = Dominators::new(&program);
    let loops = Loops::new(&program, dominators.order());
    for found in loops.iter() {
        println!("blocks {:?} are a loop", loops.nodes(found));
    }
}
