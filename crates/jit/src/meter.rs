//! The counters that the kit puts in compiled code. They are raw memory, so no host has to lower them.

use std::cell::Cell;
use std::cmp::Reverse;

use unheap::ir::{
    BinaryOp, Block, Builder, Cond, Const, Editor, Error, Function, HeapClass, Module, NewInst, Op,
    Position, Repr, SideTable, State, Storage,
};

use crate::estimate::LoopNest;

const WORD: Storage = Storage::Full(Repr::I64);
/// A loop with fewer instructions in a trip is slowed by a meter. If it gets none, the meter of the code
/// around it adds for its likely trips.
const MIN_METERED_LOOP: f32 = 24.0;
const MAX_GUESSED_TRIPS: f32 = 100.0;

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

/// Where an optimized function adds up the time that it saves: on entry, and at the heads of loops.
pub(crate) struct Meters {
    /// Each block that gets a meter, with the instructions that one run of it stands for.
    places: Vec<(Block, f32)>,
    /// Whether every loop has a meter.
    pub(crate) is_complete: bool,
}

impl Meters {
    pub(crate) fn plan(function: &Function, nest: &LoopNest, in_every_loop: bool) -> Self {
        let LoopNest { dominators, loops, frequencies } = nest;
        let mut totals = SideTable::<Block, f32>::default();
        for &block in dominators.order().reverse_postorder() {
            let head = loops.innermost(block).map_or(function.entry(), |it| loops.header(it));
            // A host's frequencies need not be consistent, but no block runs more often than its head.
            let share = (frequencies.block(block) / frequencies.block(head)).min(1.0);
            totals[head] += share * function.insts(block).count() as f32;
        }

        let (mut heads, mut inner_first) = (Vec::new(), Vec::from_iter(loops.iter()));
        inner_first.sort_by_key(|&it| Reverse(loops.depth(loops.header(it))));
        for inner in inner_first {
            let head = loops.header(inner);
            if in_every_loop || totals[head] >= MIN_METERED_LOOP {
                heads.push(head);
            } else {
                let outer = loops.parent(inner).map_or(function.entry(), |it| loops.header(it));
                let trips =
                    (frequencies.block(head) / frequencies.block(outer)).min(MAX_GUESSED_TRIPS);
                totals[outer] += trips * totals[head];
            }
        }
        let is_complete = heads.len() == loops.len();
        heads.push(function.entry());
        Self { places: heads.into_iter().map(|head| (head, totals[head])).collect(), is_complete }
    }

    /// Inserts the code that adds to `meter`, at `nanos` for each instruction.
    pub(crate) fn insert(
        self,
        module: &mut Module,
        function: &mut Function,
        meter: &Cell<u64>,
        nanos: f32,
    ) -> Result<(), Error> {
        let class = class(module);
        let mut editor = Editor::new(function, module);
        let address = editor.constant(Const::Ptr(meter.as_ptr() as u64));
        for (block, instructions) in self.places {
            let saving = editor.constant((instructions * nanos).round() as i64);
            let first = editor.insts(block).find(|&inst| editor.op(inst) != Op::Catch);
            let place = Position::Before(first.expect("a block has a terminator"));
            let load = NewInst::new(Op::LoadRaw(WORD, class), std::slice::from_ref(&address));
            let before = editor.insert_value(place, load);
            let add = Op::Binary(BinaryOp::Add);
            let after = editor.insert_value(place, NewInst::new(add, &[before, saving]));
            editor.insert(place, NewInst::new(Op::StoreRaw(WORD, class), &[address, after]));
        }
        editor.finish()
    }
}
