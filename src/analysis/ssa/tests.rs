//! Repairs random graphs, then follows random paths through them.

use rustc_hash::FxHashMap;

use super::SsaRepair;
use crate::analysis::{Cfg, Dominators};
use crate::dataflow::Liveness;
use crate::ir::{
    Block, Editor, Function, Module, NewInst, Op, Position, Repr, Type, UnaryOp, Value, verify,
};
use crate::testing::Random;

const VARIABLES: usize = 4;

#[derive(Clone, Copy)]
enum Step {
    Set(usize, Value),
    Copy(usize, usize),
    Read(usize),
}

/// Blocks that are all reachable, each with its steps. The entry sets every variable.
fn random_program(editor: &mut Editor<'_>, random: &mut Random) -> Vec<Vec<Step>> {
    let count = if random.below(8) == 0 { 60 } else { 2 + random.below(10) };
    let blocks: Vec<Block> =
        [editor.entry()].into_iter().chain((1..count).map(|_| editor.add_block())).collect();
    let constants = [0i64, 1, 2].map(|number| editor.constant(number));
    for (index, &block) in blocks.iter().enumerate() {
        editor.insert(Position::End(block), NewInst::new(Op::Switch, &constants[..1]));
        editor.add_edge(block, blocks[(index + 1).min(count - 1)], &[]);
        for _ in 0..random.below(3) {
            editor.add_edge(block, blocks[1 + random.below(count - 1)], &[]);
        }
    }
    let mut program =
        vec![(0..VARIABLES).map(|variable| Step::Set(variable, constants[0])).collect()];
    for _ in 1..count {
        let length = random.below(4);
        let step = |_| match (random.below(4), random.below(VARIABLES)) {
            // In a long program, writes are rare, so that frontiers are large.
            (_, variable) if count > 20 && random.below(8) > 0 => Step::Read(variable),
            (0, variable) => Step::Set(variable, constants[random.below(3)]),
            (1, variable) => Step::Copy(variable, random.below(VARIABLES)),
            (_, variable) => Step::Read(variable),
        };
        program.push((0..length).map(step).collect());
    }
    program
}

/// By block, the value of each read.
fn repair(ssa: &mut SsaRepair, editor: &mut Editor<'_>, program: &[Vec<Step>]) -> Vec<Vec<Value>> {
    let cfg = Cfg::new(editor);
    ssa.clear();
    let variables = [(); VARIABLES].map(|()| ssa.add_variable(Repr::I64));
    let mut reads = vec![Vec::new(); program.len()];
    for (index, steps) in program.iter().enumerate().rev() {
        let block = Block::from_index(index);
        for &step in steps {
            match step {
                Step::Set(variable, value) => ssa.define(variables[variable], block, value),
                Step::Copy(to, from) => {
                    let node = ssa.read(variables[from], block);
                    ssa.define_as(variables[to], block, node);
                }
                Step::Read(variable) => reads[index].push(ssa.read(variables[variable], block)),
            }
        }
    }
    ssa.solve(editor, &cfg, &Dominators::new(&cfg));
    reads
        .iter()
        .map(|nodes| nodes.iter().map(|&node| ssa.value(editor, &cfg, node)).collect())
        .collect()
}

fn follow_a_path(
    function: &Function,
    program: &[Vec<Step>],
    reads: &[Vec<Value>],
    random: &mut Random,
) {
    let mut held = [None; VARIABLES];
    let mut params = FxHashMap::<Value, Value>::default();
    let mut block = function.entry();
    for _ in 0..100 {
        let evaluate = |value: &Value| *params.get(value).unwrap_or(value);
        let mut results = reads[block.index()].iter();
        for &step in &program[block.index()] {
            match step {
                Step::Set(variable, value) => held[variable] = Some(value),
                Step::Copy(to, from) => held[to] = held[from],
                Step::Read(variable) => assert_eq!(results.next().map(evaluate), held[variable]),
            }
        }
        let edge = function.edges(block)[random.below(function.edges(block).len())];
        let passed: Vec<_> = function.edge_args(edge).iter().map(evaluate).collect();
        block = function.target(edge);
        params.extend(function.params(block).iter().copied().zip(passed));
    }
}

#[test]
fn reads_get_what_was_last_assigned_through_no_redundant_parameter() {
    let (module, mut ssa, mut random) = (Module::new(), SsaRepair::default(), Random(1));
    let (mut placed, mut placed_again) = (0, 0);
    for _ in 0..1500 {
        let mut function = Function::new("random", &[], &[]);
        let mut editor = Editor::batching(&mut function, &module);
        let program = random_program(&mut editor, &mut random);
        let param_count = |function: &Function| {
            function.blocks().map(|block| function.params(block).len()).sum::<usize>()
        };
        let reads = repair(&mut ssa, &mut editor, &program);
        let first_count = param_count(&editor);
        let cfg = Cfg::new(&editor);
        for block in editor.blocks() {
            for (position, &param) in editor.params(block).iter().enumerate() {
                let passed = cfg.incoming_args(&editor, block, position);
                let others: Vec<_> = passed.filter(|&value| value != param).collect();
                assert!(others.iter().any(|&value| value != others[0]), "{param} is redundant");
            }
        }
        let reads_again = repair(&mut ssa, &mut editor, &program);
        placed += first_count;
        placed_again += param_count(&editor) - first_count;
        editor.finish().unwrap();
        verify(&module, &function).unwrap();
        follow_a_path(&function, &program, &reads, &mut random);
        follow_a_path(&function, &program, &reads_again, &mut random);
    }
    assert!(placed > 2000, "{placed}");
    assert!(placed_again * 50 < placed, "{placed_again} of {placed} parameters were not reused");
}

#[test]
fn a_use_after_duplicated_code_takes_either_copy() {
    let module = Module::new();
    let mut function = Function::new("copies", &[Type::BOOL, Type::I64], &[Type::I64]);
    let mut editor = Editor::batching(&mut function, &module);
    let (entry, inputs) = (editor.entry(), editor.params(editor.entry()).to_vec());
    let [left, right, join] = [(); 3].map(|()| editor.add_block());
    editor.insert(Position::End(entry), NewInst::new(Op::Branch, &inputs[..1]));
    let [original, copy] = [left, right].map(|block| {
        editor.add_edge(entry, block, &[]);
        let negate = editor
            .insert(Position::End(block), NewInst::new(Op::Unary(UnaryOp::Neg), &inputs[1..]));
        editor.add_jump(block, join, &[]);
        editor.result(negate).unwrap()
    });
    let user = editor.insert(Position::End(join), NewInst::new(Op::Return, &[original]));
    let cfg = Cfg::new(&editor);
    let mut ssa = SsaRepair::default();
    let variable = ssa.add_variable(editor.repr(original));
    ssa.define(variable, left, original);
    ssa.define(variable, right, copy);
    let read = ssa.read(variable, join);
    ssa.solve(&editor, &cfg, &Dominators::new(&cfg));
    let merged = ssa.value(&mut editor, &cfg, read);
    editor.set_arg(user, 0, merged);
    editor.finish().unwrap();
    verify(&module, &function).unwrap();
    assert_eq!(function.args(user), function.params(join));
    assert_eq!(function.edge_args(function.edges(right)[0]), [copy]);

    let mut liveness = Liveness::new(&function, &cfg);
    assert_eq!(liveness.live_in(left), &inputs[1..]);
    assert!(liveness.live_in(join).is_empty() && !liveness.is_live_in(left, inputs[0]));
    let mut across = Vec::new();
    liveness.for_each_inst(&function, entry, |_, live| across.push(live.to_vec()));
    assert_eq!(across, [&inputs[1..]]);
}

/// The ladder makes the frontier of the write large, so the merges come from the live range.
#[test]
fn a_variable_that_enters_a_loop_on_an_edge_is_merged_within_the_loop() {
    let (module, mut function) = (Module::new(), Function::new("ladder", &[], &[]));
    let mut editor = Editor::batching(&mut function, &module);
    let [entering, written] = [0i64, 1].map(|number| editor.constant(number));
    let [header, writes, latch, reads] = [(); 4].map(|()| editor.add_block());
    let ladder: Vec<Block> = (0..200).map(|_| editor.add_block()).collect();
    let entry = editor.entry();
    let entry_edge = editor.add_jump(entry, header, &[]);
    let mut branch = |from, targets: &[Block]| {
        editor.insert(Position::End(from), NewInst::new(Op::Switch, &[entering]));
        targets.iter().for_each(|&target| _ = editor.add_edge(from, target, &[]));
    };
    branch(header, &[&[writes, latch, reads], &ladder[..]].concat());
    branch(writes, &[latch, ladder[0]]);
    branch(latch, &[header]);
    ladder.windows(2).for_each(|rungs| branch(rungs[0], &rungs[1..]));

    let (cfg, mut ssa) = (Cfg::new(&editor), SsaRepair::default());
    let (variable, first) = (ssa.add_variable(Repr::I64), ssa.known(entering));
    ssa.define_on_edge(variable, entry_edge, header, first);
    ssa.define(variable, writes, written);
    let read = ssa.read(variable, reads);
    let dominators = Dominators::new(&cfg);
    assert!(ssa.place_or_abandon(&[variable], &cfg, &dominators, 20).is_some());
    ssa.solve(&editor, &cfg, &dominators);
    let value = ssa.value(&mut editor, &cfg, read);
    assert_eq!(editor.params(header), [value]);
    assert_eq!(editor.edge_args(editor.edges(writes)[0]), [written]);
    assert_eq!(editor.edge_args(editor.edges(latch)[0]), editor.params(latch));
}
