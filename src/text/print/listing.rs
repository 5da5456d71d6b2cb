//! A function's text in pieces, for reports. Names stay the same from pass to pass.

use super::body::{BodyPrinter, Names};
use super::terms::Writer;
use crate::ir::{Block, Function, Inst, Module, Place};

/// A state may hold thousands of entries, and so may each of thousands of exits.
const MOST_REBUILT: usize = 16;

pub(crate) struct ListedBlock {
    pub(crate) block: Block,
    pub(crate) label: String,
    /// Whole lines: the label, and before the entry's the function's head.
    pub(crate) head: String,
    pub(crate) insts: Vec<ListedInst>,
}

pub(crate) struct ListedInst {
    pub(crate) inst: Inst,
    /// Whole lines: the definitions that its state needs, then the instruction.
    pub(crate) text: String,
    /// If it has a frame state, what that stores and builds, an entry a line.
    pub(crate) rebuilt: Option<String>,
}

/// The blocks in reading order.
pub(crate) fn listing(module: &Module, function: &Function) -> Vec<ListedBlock> {
    let mut blocks: Vec<ListedBlock> = Vec::new();
    let mut printer = BodyPrinter::new(function, Names::ByHandle);
    printer.write(&mut Writer::new(module), |printer, writer, place| {
        let text = writer.take();
        match (place, blocks.last_mut()) {
            (Place::Block(block), _) => {
                printer.block(writer, block);
                blocks.push(ListedBlock {
                    block,
                    label: writer.take(),
                    head: text,
                    insts: Vec::new(),
                });
            }
            (Place::Inst(inst), Some(block)) => {
                let rebuilt = function.state_of(inst).map(|state| {
                    printer.rebuilt(writer, state, MOST_REBUILT);
                    writer.take()
                });
                block.insts.push(ListedInst { inst, text, rebuilt });
            }
            _ => unreachable!("each instruction follows its block's head"),
        }
    });
    blocks
}
