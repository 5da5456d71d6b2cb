//! Our dominators against Cranelift's, on the same graphs: `cargo bench --bench dominators`.
//!
//! Both start from a finished control-flow graph and allocate afresh. Each figure is the best of
//! several runs, taken in turns so that load on the machine hits both alike.

use std::hint::black_box;
use std::time::Instant;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{self as clif, InstBuilder};
use unheap::analysis::{Cfg, Dominators};
use unheap::ir::{Block, Editor, Function, Module};

/// The successors of a block, given the number of the last one. That is odd, and a multiple of 3.
type Shape = fn(usize, usize) -> Vec<usize>;

const SHAPES: [(&str, Shape); 5] =
    [
        ("diamonds", |block, _| match block % 3 {
            0 => vec![block + 1, block + 2],
            arm => vec![block + 3 - arm],
        }),
        ("deep nest", |block, last| {
            if block <= last / 2 { vec![block + 1] } else { vec![last - block, block + 1] }
        }),
        ("irreducible ladder", |block, last| match block {
            0 => vec![1, 2],
            _ => vec![last.min(block + 2), ((block - 1) ^ 1) + 1],
        }),
        ("two-way chain", |block, last| match block {
            0 => vec![1, last - 1],
            1 => vec![2],
            _ => vec![block + 1, block - 1],
        }),
        ("shared exit", |block, last| vec![block + 1, last]),
    ];

fn our_graph(successors: &[Vec<usize>]) -> Cfg {
    let (module, mut function) = (Module::new(), Function::new("shape", &[], &[]));
    let mut editor = Editor::new(&mut function, &module);
    successors.iter().skip(1).for_each(|_| _ = editor.add_block());
    for (source, targets) in successors.iter().enumerate() {
        for &target in targets {
            editor.add_edge(Block::from_index(source), Block::from_index(target), &[]);
        }
    }
    Cfg::new(&editor)
}

fn their_function(successors: &[Vec<usize>]) -> clif::Function {
    let mut function = clif::Function::new();
    let blocks: Vec<_> = successors.iter().map(|_| function.dfg.make_block()).collect();
    let condition = function.dfg.append_block_param(blocks[0], clif::types::I8);
    let mut cursor = FuncCursor::new(&mut function);
    for (index, targets) in successors.iter().enumerate() {
        cursor.insert_block(blocks[index]);
        match targets[..] {
            [only] => cursor.ins().jump(blocks[only], &[]),
            [first, second] => {
                cursor.ins().brif(condition, blocks[first], &[], blocks[second], &[])
            }
            _ => cursor.ins().return_(&[]),
        };
    }
    function
}

fn seconds<T>(work: impl Fn() -> T) -> f64 {
    let start = Instant::now();
    black_box(work());
    start.elapsed().as_secs_f64()
}

fn main() {
    println!("| Shape | 100 blocks | 1,000 | 10,000 | 100,000 |\n|---|---|---|---|---|");
    for (name, shape) in SHAPES {
        let cells = [99, 999, 9_999, 99_999].map(|last| {
            let successors: Vec<_> =
                (0..last).map(|block| shape(block, last)).chain([vec![]]).collect();
            let (graph, function) = (our_graph(&successors), their_function(&successors));
            let their_graph = ControlFlowGraph::with_function(&function);
            let ours = || Dominators::new(&graph);
            let theirs = || DominatorTree::with_function(&function, &their_graph);

            let (our_tree, their_tree) = (ours(), theirs());
            for block in 0..=last {
                let expected = their_tree
                    .idom(clif::Block::from_u32(block as u32))
                    .map(|found| found.as_u32() as usize);
                assert_eq!(
                    our_tree.immediate_dominator(Block::from_index(block)).map(Block::index),
                    expected
                );
            }
            let (mut our_best, mut their_best) = (f64::MAX, f64::MAX);
            for _ in 0..1_000_000 / last {
                our_best = our_best.min(seconds(ours));
                their_best = their_best.min(seconds(theirs));
            }
            format!("{:.2}", our_best / their_best)
        });
        println!("| {name} | {} |", cells.join(" | "));
    }
}
