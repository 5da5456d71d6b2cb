//! Keeps values in the native frame, out of the register allocator's sight.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{
    Block, Function, InstBuilder, StackSlot, StackSlotData, StackSlotKind, Value, ValueDef, types,
};

use crate::lifetimes;

/// A function with fewer blocks is left alone, since even quadratic register allocation is quick on
/// it.
const FEW_BLOCKS: usize = 1024;
/// How many values the register allocator may have to carry across the average block.
const LIVE_PER_BLOCK: usize = 48;

/// Stores a value to a stack slot as soon as it is computed.
pub(crate) fn store_at_definition(func: &mut Function, value: Value, slot: StackSlot, offset: i32) {
    let definition = func.dfg.value_def(func.dfg.resolve_aliases(value));
    let mut cursor = FuncCursor::new(func);
    match definition {
        ValueDef::Result(inst, _) => cursor.goto_after_inst(inst),
        ValueDef::Param(block, _) => cursor.goto_first_insertion_point(block),
        ValueDef::Union(..) => unreachable!("only Cranelift's optimizer makes unions"),
    }
    cursor.ins().stack_store(types::I64, value, slot, offset);
}

/// Gives each value whose live range is [too long](lifetimes) a stack slot, from which its uses in
/// other blocks load it. The register allocator takes time for each block that a value crosses, and
/// with so many it would spill them anyway.
pub(crate) fn spill_long_lived(func: &mut Function) {
    if func.layout.blocks().count() < FEW_BLOCKS {
        return;
    }
    func.dfg.resolve_all_aliases();
    let spilled = long_lived(func);
    if !spilled.is_empty() {
        spill(func, &spilled, func.layout.blocks().collect());
    }
}

/// Stores each value to a stack slot of its own, from which its uses in these blocks load it, unless
/// the block defines it. The function has no aliases.
pub(crate) fn spill(func: &mut Function, spilled: &[Value], blocks: Vec<Block>) {
    let mut slots = SecondaryMap::<Value, Option<StackSlot>>::new();
    for &value in spilled {
        let bytes = func.dfg.value_type(value).bytes();
        let data = StackSlotData::new(StackSlotKind::ExplicitSlot, bytes, 3);
        slots[value] = Some(func.create_sized_stack_slot(data));
    }

    let (mut cursor, mut operands) = (FuncCursor::new(func), Vec::new());
    for block in blocks {
        cursor.goto_top(block);
        while let Some(inst) = cursor.next_inst() {
            operands.extend(cursor.func.dfg.inst_values(inst));
            for operand in &mut operands {
                if let Some(slot) = slots[*operand].filter(|_| home(cursor.func, *operand) != block)
                {
                    let ty = cursor.func.dfg.value_type(*operand);
                    *operand = cursor.ins().stack_load(types::I64, ty, slot, 0);
                }
            }
            cursor.func.dfg.overwrite_inst_values(inst, operands.drain(..));
        }
    }
    for (value, slot) in slots.iter().filter_map(|(value, &slot)| Some((value, slot?))) {
        store_at_definition(func, value, slot, 0);
    }
}

fn long_lived(func: &Function) -> Vec<Value> {
    let mut uses = Vec::new();
    for block in func.layout.blocks() {
        let operands = func.layout.block_insts(block).flat_map(|inst| func.dfg.inst_values(inst));
        let foreign = operands.filter(|&value| home(func, value) != block);
        uses.extend(foreign.map(|value| (value, block.index())));
    }
    let (cfg, block_count) = (ControlFlowGraph::with_function(func), func.dfg.num_blocks());
    lifetimes::too_long(
        uses,
        |value| home(func, value).index(),
        block_count,
        |block| cfg.pred_iter(Block::new(block)).map(|edge| edge.block.index()),
        LIVE_PER_BLOCK * block_count,
    )
}

/// The block that defines a value.
pub(crate) fn home(func: &Function, value: Value) -> Block {
    match func.dfg.value_def(value) {
        ValueDef::Param(block, _) => block,
        result => func.layout.inst_block(result.unwrap_inst()).expect("a used value is defined"),
    }
}
