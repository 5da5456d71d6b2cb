//! The counters that the kit puts in compiled code. They are raw memory, so no host has to lower them.

use std::cell::Cell;
use std::cmp::Reverse;

use unheap::analysis::{Cfg, Dominators, Frequencies, Loops};
use unheap::ir::{
    BinaryOp, Block, Builder, Cond, Const, Editor, Error, Function, HeapClass, Module, NewInst, Op,
    Position, Repr, SideTable, State, Storage,
};

const WORD: Storage = Storage::Full(Repr::I64);
/// What a call with a frame state loses, in instructions. It goes back to the host, which is no
/// faster for being called from machine code.
const CALL_PENALTY: f32 = 4.0;
/// A loop with fewer instructions in a trip has no meter, which would slow it. Its likely trips count
/// for the code around it.
const SMALLEST_METERED_LOOP: f32 = 24.0;
const MOST_GUESSED_TRIPS: f32 = 100.0;

fn class(module: &mut Module) -> HeapClass {
    const NAME: &str = "jit_counters";
    let known = module.find_class(NAME);
    known.unwrap_or_else(|| module.add_class(NAME, HeapClass::ALL).expect("the name is free"))
}

/// Counts `fuse` down, and exits once it is used up.
pub(crate) fn burn_fuse(builder: &mut Builder<'_>, fuse: &Cell<i64>, state: State) {
    let class = class(builder.module_mut());
    let address = builder.constant(Const::Ptr(fuse.as_ptr() as u64));
    let [zero, one] = [0_i64, 1].map(|number| builder.constant(number));
    let before = builder.emit_value(NewInst::new(Op::LoadRaw(WORD, class), &[address]));
    let left = builder.binary(BinaryOp::Sub, before, one);
    builder.emit(NewInst::new(Op::StoreRaw(WORD, class), &[address, left]));
    let is_left = builder.compare(Cond::Lt, zero, left);
    builder.guard(is_left, state);
}

/// Has an optimized function add the time that it saves to `meter`, on entry and at the head of each
/// loop. Each instruction that is likely to run saves `nanos`. Gives whether every loop got a meter.
pub(crate) fn add_meters(
    module: &mut Module,
    function: &mut Function,
    meter: &Cell<u64>,
    nanos: f32,
) -> Result<bool, Error> {
    let ((places, is_complete), class) = (instructions_per_run(function), class(module));
    let mut editor = Editor::new(function, module);
    let address = editor.constant(Const::Ptr(meter.as_ptr() as u64));
    for (block, instructions) in places {
        let saving = editor.constant((instructions * nanos) as i64);
        let first = editor.insts(block).find(|&inst| editor.op(inst) != Op::Catch);
        let place = Position::Before(first.expect("a block has a terminator"));
        let before = editor.insert_value(place, NewInst::new(Op::LoadRaw(WORD, class), &[address]));
        let add = Op::Binary(BinaryOp::Add);
        let after = editor.insert_value(place, NewInst::new(add, &[before, saving]));
        editor.insert(place, NewInst::new(Op::StoreRaw(WORD, class), &[address, after]));
    }
    editor.finish().map(|()| is_complete)
}

/// The blocks that get a meter, with the instructions that are likely to run for each run of it;
/// and whether every loop is among them.
fn instructions_per_run(function: &Function) -> (Vec<(Block, f32)>, bool) {
    let cfg = Cfg::new(function);
    let dominators = Dominators::new(&cfg);
    let loops = Loops::new(&cfg, dominators.order());
    let mut frequencies = Frequencies::default();
    frequencies.compute(function, &cfg, &dominators, &loops);

    let mut totals = SideTable::<Block, f32>::default();
    for &block in dominators.order().reverse_postorder() {
        let head = loops.innermost(block).map_or(function.entry(), |it| loops.header(it));
        // A host's frequencies need not be consistent, but no block runs more often than its head.
        let share = (frequencies.block(block) / frequencies.block(head)).min(1.0);
        let gain = |inst| match function.op(inst).is_call() && function.state_of(inst).is_some() {
            true => -CALL_PENALTY,
            false => 1.0,
        };
        totals[head] += share * function.insts(block).map(gain).sum::<f32>();
    }

    let (mut heads, mut inner_first) = (Vec::new(), Vec::from_iter(loops.iter()));
    inner_first.sort_by_key(|&it| Reverse(loops.depth(loops.header(it))));
    for inner in inner_first {
        let head = loops.header(inner);
        if totals[head] >= SMALLEST_METERED_LOOP {
            heads.push(head);
        } else {
            let outer = loops.parent(inner).map_or(function.entry(), |it| loops.header(it));
            let trips =
                (frequencies.block(head) / frequencies.block(outer)).min(MOST_GUESSED_TRIPS);
            totals[outer] += trips * totals[head];
        }
    }
    let is_complete = heads.len() == loops.len();
    heads.extend((totals[function.entry()] >= 1.0).then_some(function.entry()));
    (heads.into_iter().map(|head| (head, totals[head])).collect(), is_complete)
}
