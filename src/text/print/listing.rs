//! A function's text in pieces, for reports. Names stay the same from pass to pass.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::body::{BodyPrinter, Names};
use super::terms::Writer;
use crate::ir::{Block, Function, Inst, Module, Place, SideTable};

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
}

/// What each exit builds and stores. Thousands of exits may each have thousands of entries, so these share
/// their memory as the frame states do.
#[derive(Default)]
pub(crate) struct ListedExits {
    pub(crate) entries: Vec<String>,
    /// Positions in `entries`.
    pub(crate) lists: Vec<Vec<usize>>,
    /// The objects and the stores of each instruction with a frame state.
    pub(crate) prefixes: SideTable<Inst, Option<[Prefix; 2]>>,
}

/// The first entries of one of the [`ListedExits::lists`].
#[derive(Clone, Copy)]
pub(crate) struct Prefix {
    pub(crate) list: usize,
    pub(crate) length: usize,
}

/// The lists that have been met, by their addresses, and the entries that have been written.
type Seen<T> = (FxHashMap<*const T, usize>, FxHashMap<T, usize>);

impl ListedExits {
    fn add<T: Copy + Eq + Hash>(
        &mut self,
        entries: &[T],
        (lists, written): &mut Seen<T>,
        mut write: impl FnMut(T) -> String,
    ) -> Prefix {
        let list = *lists.entry(entries.as_ptr()).or_insert_with(|| {
            self.lists.push(Vec::new());
            self.lists.len() - 1
        });
        for &entry in entries.iter().skip(self.lists[list].len()) {
            self.lists[list].push(*written.entry(entry).or_insert_with(|| {
                self.entries.push(write(entry));
                self.entries.len() - 1
            }));
        }
        Prefix { list, length: entries.len() }
    }
}

/// The blocks in reading order.
pub(crate) fn listing(module: &Module, function: &Function) -> Vec<ListedBlock> {
    list_blocks(&mut BodyPrinter::new(function, Names::ByHandle), &mut Writer::new(module))
}

/// The [`listing`], and its exits under the same names.
pub(crate) fn listing_with_exits(
    module: &Module,
    function: &Function,
) -> (Vec<ListedBlock>, ListedExits) {
    let (mut printer, mut writer) =
        (BodyPrinter::new(function, Names::ByHandle), Writer::new(module));
    let blocks = list_blocks(&mut printer, &mut writer);
    writer.take();
    let (mut exits, mut objects, mut stores) =
        (ListedExits::default(), Seen::default(), Seen::default());
    for inst in blocks.iter().flat_map(|block| &block.insts).map(|listed| listed.inst) {
        let Some(state) = function.state_of(inst).map(|state| function.state(state)) else {
            continue;
        };
        let built = exits.add(state.bindings(), &mut objects, |binding| {
            printer.built(&mut writer, binding);
            writer.take()
        });
        let stored = exits.add(state.pending(), &mut stores, |store| {
            printer.stored(&mut writer, store);
            writer.take()
        });
        exits.prefixes[inst] = Some([built, stored]);
    }
    (blocks, exits)
}

fn list_blocks(printer: &mut BodyPrinter<'_>, writer: &mut Writer<'_>) -> Vec<ListedBlock> {
    let mut blocks: Vec<ListedBlock> = Vec::new();
    printer.write(writer, |printer, writer, place| {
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
            (Place::Inst(inst), Some(block)) => block.insts.push(ListedInst { inst, text }),
            _ => unreachable!("each instruction follows its block's head"),
        }
    });
    blocks
}
