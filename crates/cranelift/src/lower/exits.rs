//! The code of exits.
//!
//! Each machine value that some exit needs has one *cell* in the native frame, the same for all
//! exits. A value gets there in one of two ways:
//!
//! - *Early*, right where it is computed. No exit has code for it, and it holds no register on
//!   their behalf. This suits a value from before a loop, and one that many exits hold.
//! - *Late*, in the cold code of each exit that holds it, so that the hot path pays nothing.
//!   Exits that hold the same older values share the tail that stores those.
//!
//! A [root](super::roots) is in its cells already, and only there is it sure to be up to date.
//!
//! All end in one block, which hands the cells to the exit's [compiled code](super::compiled_exits) if it
//! has any, and otherwise to the host with the exit's id. An exit with nothing to store late may
//! become a [stub](crate::stubs).

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use unheap::analysis::Loop;
use unheap::ir::{Inst, Op, State, Value};

use super::{Lowering, Purpose};
use crate::exit::{ExitTable, IN_COMPILED_EXIT, Location, Place};
use crate::roots::RootPlace;
use crate::stubs::BareExits;
use crate::{Error, ExitCause, Held, Word, spill};

/// A value that at most this many exits hold is stored late.
const FEW_EXITS: u32 = 2;
/// A value of an innermost loop with at most this many instructions is stored late, because one more
/// store in each iteration would slow such a loop.
const TIGHT_LOOP: usize = 400;
/// The most floats of such a loop that its exits hold. More would not fit the registers, and the hot
/// path would then wait for each that is spilled and loaded again.
const TIGHT_LOOP_FLOATS: usize = 14;

/// One exit.
struct Site {
    inst: Inst,
    state: State,
    cause: ExitCause,
    block: clif::Block,
    /// The results or the exception of a call.
    passed: Vec<Held>,
    /// The machine values that it needs, each once.
    words: Vec<clif::Value>,
}

/// How the exits use one machine value.
#[derive(Clone, Default)]
struct Usage {
    /// The index of its cell.
    cell: u32,
    /// How many exits hold it.
    exits: u32,
    /// The innermost loop in which it is computed.
    home: Option<Loop>,
    /// Whether it is computed before a loop, and held by an exit inside that loop.
    spans_loop: bool,
    /// Whether it is a block parameter in a loop. Stored early, it would be stored in every
    /// iteration, though it seldom changes.
    is_carried: bool,
    /// One more than the index of the last site that holds it, so that no site lists it twice.
    latest_site: u32,
}

#[derive(Default)]
pub(super) struct Exits {
    sites: Vec<Site>,
    usage: SecondaryMap<clif::Value, Usage>,
    in_cells: Vec<clif::Value>,
    /// The IR values that frame states hold, and for each value whether it is among them.
    held: Vec<Value>,
    is_held: Vec<bool>,
}

/// A node of the tree of shared tails: stores `word`, then goes on to its parent.
struct Tail {
    word: Option<clif::Value>,
    parent: usize,
    first_child: Option<usize>,
    next_sibling: Option<usize>,
    /// The sites and children that lead to it. With more than one, it starts a block.
    entrances: u32,
    block: Option<clif::Block>,
}

impl Lowering<'_, '_> {
    /// A block, filled later, that leaves through the instruction's frame state.
    pub(super) fn exit(
        &mut self,
        inst: Inst,
        cause: ExitCause,
        passed: &[Held],
    ) -> Result<clif::Block, Error> {
        let state =
            self.function.state_of(inst).ok_or(Error::new("an exit needs a frame state"))?;
        let block = self.emit.early_exit.take().unwrap_or_else(|| self.emit.cold_block());
        self.exits.is_held.resize(self.function.value_bound(), false);
        self.exits.sites.push(Site {
            inst,
            state,
            cause,
            block,
            passed: passed.to_vec(),
            words: vec![],
        });
        let here = self.loop_of(self.function.block_of(inst));
        let tables = self.tables;
        for &value in tables.inputs(state) {
            if !std::mem::replace(&mut self.exits.is_held[value.index()], true) {
                self.exits.held.push(value);
            }
            if self.roots.place(value).is_none() {
                let home = self.loop_of(self.function.defining_block(value));
                self.need(self.held(value)?, home, here);
            }
        }
        passed.iter().for_each(|&held| self.need(held, here, here));
        Ok(block)
    }

    /// Whether this instruction may take the exit of the next one. That must be a `guard_type` on its
    /// result, or after a declared operation a `guard`, whose frame state does not hold the result.
    pub(super) fn may_take_next_exit(&self, inst: Inst) -> bool {
        let function = self.function;
        let (Some(result), Some(guard)) = (function.result(inst), function.next_inst(inst)) else {
            return false;
        };
        matches!(
            (function.op(inst), function.op(guard)),
            (_, Op::GuardType(_)) | (Op::Host(..), Op::Guard(_))
        ) && function.args(guard)[0] == result
            && function.state_of(guard).is_some_and(|it| !self.tables.inputs(it).contains(&result))
    }

    fn loop_of(&self, block: Option<unheap::ir::Block>) -> Option<Loop> {
        self.analyses.loops.innermost(block?)
    }

    /// Notes that the latest site, which is in the loop `here`, holds a value from the loop `home`.
    fn need(&mut self, held: Held, home: Option<Loop>, here: Option<Loop>) {
        let (loops, exits) = (&self.analyses.loops, &mut self.exits);
        let site = exits.sites.len();
        for &word in held.words() {
            let Word::Computed(word) = word else { continue };
            let usage = &mut exits.usage[word];
            if std::mem::replace(&mut usage.latest_site, site as u32) == site as u32 {
                continue;
            }
            if usage.exits == 0 {
                exits.in_cells.push(word);
                let definition = self.emit.builder.func.dfg.value_def(word);
                usage.is_carried = definition.inst().is_none() && home.is_some();
                (usage.cell, usage.home) = (self.cell_count as u32, home);
                self.cell_count += 1;
            }
            usage.exits += 1;
            usage.spans_loop |= here.is_some_and(|here| {
                usage.home.is_none_or(|home| !loops.contains(here, loops.header(home)))
            });
            exits.sites[site - 1].words.push(word);
        }
    }

    pub(super) fn finish_exits(&mut self) -> Result<(ExitTable, Option<BareExits>), Error> {
        if self.exits.sites.is_empty() {
            self.emit.seal();
            return Ok(Default::default());
        }
        let cells = self.cells();
        let is_tight = self.tight_loops();
        let is_late = |usage: &Usage| {
            let in_tight_loop = usage.home.is_some_and(|home| is_tight[home.index()]);
            !usage.spans_loop && (usage.exits <= FEW_EXITS || in_tight_loop || usage.is_carried)
        };
        let Exits { sites, usage, .. } = &mut self.exits;
        for site in sites {
            site.words.retain(|&word| is_late(&usage[word]));
            site.words.sort_unstable_by_key(|&word| usage[word].cell);
        }

        let shared = self.store_late(cells);
        self.emit.switch_to(shared);
        self.clear_stack_map();
        let (id, targets) = match self.purpose {
            Purpose::Function { .. } => self.dispatch_exit(self.exits.sites.len()),
            Purpose::Exit { id, .. } => {
                (self.emit.value(Word::Known(types::I32, id.into())), vec![])
            }
        };
        let address = self.cells_address();
        let status = self.host.exit(&mut self.emit, id, address)?;
        self.emit.return_status(status);
        // Sealing may turn the values of a host's variables into aliases.
        self.emit.seal();

        for &word in self.exits.in_cells.iter().filter(|&&word| !is_late(&self.exits.usage[word])) {
            let offset = 8 * self.exits.usage[word].cell as i32;
            spill::store_at_definition(self.emit.builder.func, word, cells, offset);
        }
        let mut table = self.table()?;
        table.targets = targets;
        let bare = self.exits.sites.iter().enumerate().filter(|(_, site)| site.words.is_empty());
        let sites = bare.map(|(id, site)| (site.block, self.first_cell(id))).collect();
        Ok((table, Some(BareExits { sites, cells, landing: shared })))
    }

    /// What the exit with this id stores in the first cell.
    fn first_cell(&self, id: usize) -> u32 {
        id as u32 | if let Purpose::Exit { .. } = self.purpose { IN_COMPILED_EXIT } else { 0 }
    }

    fn tight_loops(&self) -> Vec<bool> {
        let loops = &self.analyses.loops;
        let mut floats = vec![0; loops.len()];
        for &word in &self.exits.in_cells {
            if let Some(home) = self.exits.usage[word].home {
                floats[home.index()] += usize::from(self.emit.type_of(word.into()).is_float());
            }
        }
        let size = |of| loops.nodes(of).iter().map(|&block| self.function.insts(block).count());
        let is_tight = |of: Loop| {
            loops.is_innermost(of)
                && size(of).sum::<usize>() <= TIGHT_LOOP
                && floats[of.index()] <= TIGHT_LOOP_FLOATS
        };
        loops.iter().map(is_tight).collect()
    }

    /// Fills the block of every site, and gives the one in which they all end.
    fn store_late(&mut self, cells: clif::StackSlot) -> clif::Block {
        let (mut tails, leaves) = share_tails(&self.exits.sites);
        let shared = self.emit.cold_block();
        tails[0].block = Some(shared);
        for (id, mut node) in leaves.into_iter().enumerate() {
            self.emit.switch_to(self.exits.sites[id].block);
            let mut address = self.emit.ins().stack_addr(types::I64, cells, 0);
            self.emit.store(Word::Known(types::I32, self.first_cell(id).into()), address, 0);
            while tails[node].block.is_none() {
                if tails[node].entrances > 1 {
                    let block = *tails[node].block.insert(self.emit.cold_block());
                    self.jump(block);
                    self.emit.switch_to(block);
                    address = self.emit.ins().stack_addr(types::I64, cells, 0);
                }
                if let Some(word) = tails[node].word {
                    self.emit.store(word, address, 8 * self.exits.usage[word].cell as usize);
                }
                node = tails[node].parent;
            }
            self.jump(tails[node].block.unwrap_or(shared));
        }
        shared
    }

    fn table(&self) -> Result<ExitTable, Error> {
        let locate = |held: &Held| {
            let places = held.words().iter().map(|&word| match word {
                Word::Known(_, bits) => Place::Known(bits),
                Word::Computed(value) => Place::Cell {
                    index: self.exits.usage[value].cell,
                    bytes: self.emit.type_of(word).bytes() as u8,
                },
            });
            Location::new(held.ty(), places)
        };
        let mut table = ExitTable::default();
        for &value in &self.exits.held {
            let location = match self.roots.place(value) {
                Some(RootPlace { first_cell, word_count, .. }) => {
                    let cells = first_cell..first_cell + u32::from(word_count);
                    let places = cells.map(|index| Place::Cell { index, bytes: 8 });
                    Location::new(self.function.type_of(value), places)
                }
                None => locate(&self.held(value)?),
            };
            table.locate(value, location);
        }
        for site in &self.exits.sites {
            table.add_site(
                site.inst,
                site.state,
                site.cause,
                site.passed.iter().map(locate).collect(),
            );
        }
        Ok(table)
    }
}

/// Builds the prefix tree of the sites' lists of words, whose root stores nothing. Gives the tree, and
/// for each site the node at which its code starts.
fn share_tails(sites: &[Site]) -> (Vec<Tail>, Vec<usize>) {
    // Only the latest few children are searched: neighbouring exits are the ones that share.
    const SEARCHED: usize = 4;
    let node = |word, parent, next_sibling| Tail {
        word,
        parent,
        first_child: None,
        next_sibling,
        entrances: 0,
        block: None,
    };
    let mut tails = vec![node(None, 0, None)];
    let leaves = sites.iter().map(|site| {
        let mut at = 0;
        for &word in &site.words {
            let children = std::iter::successors(tails[at].first_child, |&i| tails[i].next_sibling);
            let found = children.take(SEARCHED).find(|&child| tails[child].word == Some(word));
            at = found.unwrap_or_else(|| {
                tails.push(node(Some(word), at, tails[at].first_child));
                tails[at].first_child = Some(tails.len() - 1);
                tails[at].entrances += 1;
                tails.len() - 1
            });
        }
        tails[at].entrances += 1;
        at
    });
    let leaves = leaves.collect();
    (tails, leaves)
}
