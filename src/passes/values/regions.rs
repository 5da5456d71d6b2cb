//! Copies regions of blocks within a function, and then repairs the uses that lie outside them.
//!
//! A value of a copied region needs a block parameter wherever the original and a copy meet, which
//! can be quadratic: a chain of n copied blocks whose values are all used at its end needs n²/2.
//! That cost shows only in the graph with all the copies in it. So the repair is priced before it
//! starts, and a region that is too costly is *withdrawn*: the edges into its copies go back to the
//! original, whose uses have not yet been touched.

mod repair;

use super::allowance::{Allowance, deferred_count};
use crate::ir::{
    Block, Copier, CopyTables, Editor, Frame, Function, SideTable, State, Store, Value, entity,
};
use crate::tables::Frugal;

/// What a region may cost for each instruction and parameter that is copied, before it draws on the
/// function's allowance. So one costly region does not hold up the ordinary ones.
const CREDIT: usize = 16;

entity! {
    /// Blocks that are copied together, and entered only at the first. Regions do not overlap.
    pub(in crate::passes) struct Region "region"
}

/// The regions of one function that are being copied. The steps are [`clear`](Self::clear),
/// [`add`](Self::add) for every region, [`afford`](Self::afford) and [`copy`](Self::copy) for each,
/// and [`repair`](Self::repair).
#[derive(Debug, Default)]
pub(in crate::passes) struct Regions {
    tables: CopyTables,
    accounts: Accounts,
    region_of_block: SideTable<Block, Option<Region>>,
    region_of_value: SideTable<Value, Option<Region>>,
    /// The first block of each copy.
    copied_heads: Vec<(Region, Block)>,
    /// The copies of each value, as a linked list.
    first_copy: SideTable<Value, Option<CopyLink>>,
    copies: Store<CopyLink, (Value, Option<CopyLink>)>,
    /// The last region whose price has counted each frame and state.
    frame_priced: SideTable<Frame, Option<Region>>,
    state_priced: SideTable<State, Option<Region>>,
    uses: repair::Uses,
}

entity!(struct CopyLink "copy");

/// What the regions may still cost.
#[derive(Debug, Default)]
struct Accounts {
    regions: Store<Region, Account>,
    shared: Allowance,
}

#[derive(Debug)]
struct Account {
    head: Block,
    credit: usize,
    is_withdrawn: bool,
}

impl Accounts {
    fn limit(&self, region: Region) -> usize {
        self.regions[region].credit + self.shared.left()
    }

    /// Pays for a region, or withdraws it.
    fn pay(&mut self, region: Region, cost: usize) {
        let account = &mut self.regions[region];
        let own = cost.min(account.credit);
        account.credit -= own;
        account.is_withdrawn = account.is_withdrawn || !self.shared.take(cost - own);
    }
}

impl Regions {
    pub(in crate::passes) fn clear(&mut self, function: &Function) {
        self.tables.untrack();
        self.accounts.regions.clear();
        self.accounts.shared = Allowance::for_function(function);
        self.region_of_block.reset(function.block_bound());
        self.region_of_value.reset(function.value_bound());
        self.copied_heads.clear();
        self.first_copy.reset(function.value_bound());
        self.copies.clear();
        self.frame_priced.clear();
        self.state_priced.clear();
    }

    /// Declares a region that may be copied.
    pub(in crate::passes) fn add(&mut self, function: &Function, blocks: &[Block]) -> Region {
        let account = Account { head: blocks[0], credit: 0, is_withdrawn: false };
        let region = self.accounts.regions.add(account);
        for &block in blocks {
            self.region_of_block[block] = Some(region);
            function.values_of(block).for_each(|value| self.region_of_value[value] = Some(region));
        }
        region
    }

    /// Pays for so many copies of a region, and says whether they may be made.
    pub(in crate::passes) fn afford(
        &mut self,
        function: &Function,
        region: Region,
        blocks: &[Block],
        copies: usize,
    ) -> bool {
        self.tables.track(function, |value| self.region_of_value[value].is_some());
        let (mut size, mut entries) = (0, 0);
        for &block in blocks {
            size += function.params(block).len();
            for inst in function.insts(block) {
                size += 1;
                entries += function.args(inst).len() + function.results(inst).len();
                if let Some(state) = function.state_of(inst) {
                    entries += self.state_price(function, region, state);
                }
            }
            let edges = function.edges(block).iter();
            entries += edges.map(|&edge| 1 + function.edge_args(edge).len()).sum::<usize>();
        }
        self.accounts.regions[region].credit = CREDIT * size * copies;
        self.accounts.pay(region, entries * copies);
        !self.is_withdrawn(region)
    }

    /// The entries that a copy of the region reads or makes for a state. Those that it shares with
    /// a state already priced count once.
    fn state_price(&mut self, function: &Function, region: Region, state: State) -> usize {
        if self.state_priced[state].replace(region) == Some(region) {
            return 0;
        }
        let held = self.tables.held();
        let is_own = |entry: &(u32, Value)| self.region_of_value[entry.1] == Some(region);
        let (mut price, mut inner_frames) = (deferred_count(function, state), 0);
        for frame in held.frames(function, state) {
            if self.frame_priced[frame].replace(region) == Some(region) {
                break;
            }
            price += 1 + held.in_frame(frame).len();
            inner_frames += function.frame(frame).values().len();
            // A frame is copied if it holds one of the region's values, or if its parent is copied.
            if held.in_frame(frame).iter().any(is_own) {
                price += std::mem::take(&mut inner_frames);
            }
        }
        let recipes = function.state(state).bindings().iter().map(|binding| binding.1);
        let changing = recipes.filter(|&recipe| !held.in_recipe(recipe).is_empty());
        price + changing.map(|recipe| function.recipe(recipe).operands().count()).sum::<usize>()
    }

    /// Whether a region was too costly to copy or to repair, so that no copy of it remains.
    pub(in crate::passes) fn is_withdrawn(&self, region: Region) -> bool {
        self.accounts.regions[region].is_withdrawn
    }

    /// Copies a region, given in reverse postorder. Nothing enters the copy yet.
    pub(in crate::passes) fn copy(
        &mut self,
        editor: &mut Editor<'_>,
        region: Region,
        blocks: &[Block],
        frequency_scale: f32,
    ) -> Copier<'_> {
        let mut copier =
            Copier::within(&mut self.tables).with_frequency_scale(Some(frequency_scale));
        copier.copy_blocks(editor, blocks);
        self.copied_heads.add((region, copier.block(blocks[0])));
        for &block in blocks {
            for (value, copy) in editor.values_of(block).zip(editor.values_of(copier.block(block)))
            {
                let first = &mut self.first_copy[value];
                *first = Some(self.copies.add((copy, *first)));
            }
        }
        copier
    }
}
