//! Gives each use outside a region whichever of the original value and its copies has run.

use std::cell::RefCell;

use super::{Region, Regions};
use crate::analysis::{Cfg, Reaching, SsaRepair, Variable};
use crate::ir::{Block, Copier, Editor, Frame, Function, Inst, SideTable, State, Value};
use crate::passes::Context;
use crate::passes::values::allowance::{Allowance, deferred_count};

use crate::tables::Frugal;

/// How often the repair is planned again after withdrawing some regions. After that it withdraws
/// them all.
const MAX_RETRIES: usize = 2;
/// The entries of frame states that may be read for each that the allowance lets a pass add.
const READS_PER_ENTRY: usize = 4;

/// The uses of copied values outside their regions, block by block.
#[derive(Debug, Default)]
pub(super) struct Uses {
    /// One for each value and block that uses it.
    reads: Vec<Read>,
    /// The instructions that may have such a use.
    users: Vec<(Block, Inst)>,
    /// The variable of each value that has such a use.
    used: Vec<(Region, Variable)>,
    of_value: SideTable<Value, ValueUses>,
    /// The last block in which each frame and state was searched.
    frame_searched: SideTable<Frame, Option<Block>>,
    state_searched: SideTable<State, Option<Block>>,
    /// The copied values of one instruction, each with the `frame_entries` of its read.
    found: Vec<(Value, usize)>,
    /// How many parameters each block had before the repair. Later ones have the right arguments.
    param_counts: SideTable<Block, u32>,
}

#[derive(Clone, Copy, Debug)]
struct Read {
    block: Block,
    value: Value,
    region: Region,
    node: Reaching,
    /// The size of the frames that must be copied if the value's replacement differs from the last.
    frame_entries: u32,
}

#[derive(Clone, Copy, Debug, Default)]
struct ValueUses {
    variable: Option<Variable>,
    last_block: Option<Block>,
    last_replacement: Option<Reaching>,
}

impl Regions {
    /// Makes the function valid again after copying. Every block must be reachable.
    ///
    /// `restore` is told of each region that is withdrawn, to undo any edit of its original blocks.
    pub(in crate::passes) fn repair(
        &mut self,
        editor: &mut Editor<'_>,
        context: &mut Context,
        mut restore: impl FnMut(&mut Editor<'_>, Region),
    ) {
        context.end_phase(editor);
        context.with_scratch(|ssa: &mut SsaRepair, context| {
            let mut retries = 0;
            while !self.copied_heads.is_empty() {
                let is_planned = self.plan(editor, context, ssa).is_some();
                let has_withdrawn = self.has_withdrawn_copies();
                if is_planned && !has_withdrawn {
                    return self.substitute(editor, context, ssa);
                }
                if !has_withdrawn || retries == MAX_RETRIES {
                    self.accounts
                        .regions
                        .iter_mut()
                        .for_each(|account| account.is_withdrawn = true);
                }
                self.remove_withdrawn(editor, context, &mut restore);
                retries += 1;
            }
        });
    }

    fn has_withdrawn_copies(&self) -> bool {
        self.copied_heads.iter().any(|copy| self.is_withdrawn(copy.0))
    }

    fn remove_withdrawn(
        &mut self,
        editor: &mut Editor<'_>,
        context: &mut Context,
        mut restore: impl FnMut(&mut Editor<'_>, Region),
    ) {
        let cfg = context.cfg(editor);
        self.copied_heads.retain(|&(region, copy)| {
            let account = &self.accounts.regions[region];
            if account.is_withdrawn {
                cfg.incoming(copy).iter().for_each(|&edge| editor.redirect(edge, account.head));
                restore(editor, region);
            }
            !account.is_withdrawn
        });
        drop(cfg);
        self.tables.untrack();
        context.prune(editor);
    }

    /// Prices the repair and, unless that withdraws a region, solves it. Nothing is edited.
    /// `None` if the frame states are too costly to search, or the pass must stop.
    fn plan(
        &mut self,
        editor: &Editor<'_>,
        context: &mut Context,
        ssa: &mut SsaRepair,
    ) -> Option<()> {
        ssa.clear();
        self.accounts.shared = Allowance::for_function(editor);
        self.find_uses(editor, context, ssa)?;
        if self.uses.reads.is_empty() {
            return Some(());
        }
        let (cfg, dominators) = (context.cfg(editor), context.dominators(editor));
        for &(region, variable) in &self.uses.used {
            if !self.is_withdrawn(region) {
                let limit = self.accounts.limit(region);
                let price = ssa.place_or_abandon(&[variable], &cfg, &dominators, limit);
                // A search that fails has used up its limit.
                self.accounts.pay(region, price.unwrap_or(limit));
                self.accounts.regions[region].is_withdrawn |= price.is_none();
                context.work(price.unwrap_or(limit)).then_some(())?;
            }
        }
        if !self.has_withdrawn_copies() {
            let context = RefCell::new(context);
            let may_go_on = || context.borrow_mut().work(1).then_some(());
            ssa.solve_while(editor.module(), editor, &cfg, &dominators, may_go_on)?;
            self.pay_for_frames(ssa);
        }
        Some(())
    }

    /// A shared frame is copied anew whenever a value in it gets another replacement.
    fn pay_for_frames(&mut self, ssa: &mut SsaRepair) {
        for reads in self.uses.reads.chunk_by(|left, right| left.block == right.block) {
            let mut paid = 0;
            for read in reads.iter().filter(|read| read.frame_entries > 0) {
                let replacement = Some(ssa.find(read.node));
                let last = &mut self.uses.of_value[read.value].last_replacement;
                if std::mem::replace(last, replacement) != replacement && read.frame_entries > paid
                {
                    self.accounts.pay(read.region, (read.frame_entries - paid) as usize);
                    paid = read.frame_entries;
                }
            }
        }
    }

    fn find_uses(
        &mut self,
        function: &Function,
        context: &mut Context,
        ssa: &mut SsaRepair,
    ) -> Option<()> {
        let is_copied = |region: Region| !self.accounts.regions[region].is_withdrawn;
        self.tables.track(function, |value| self.region_of_value[value].is_some_and(is_copied));
        let uses = &mut self.uses;
        uses.reads.clear();
        uses.users.clear();
        uses.used.clear();
        uses.of_value.clear();
        uses.frame_searched.reset(function.frame_bound());
        uses.state_searched.reset(function.state_bound());
        uses.param_counts.reset(function.block_bound());
        let mut reads_left = READS_PER_ENTRY * self.accounts.shared.left();
        for block in function.blocks() {
            self.uses.param_counts[block] = function.params(block).len() as u32;
            let (reads, users) = (self.uses.reads.len(), self.uses.users.len());
            for inst in function.insts(block) {
                let (state_entries, may_use) = self.search(function, block, inst);
                reads_left = reads_left.checked_sub(state_entries)?;
                context.work(1 + state_entries / 8).then_some(())?;
                if may_use {
                    self.uses.users.add((block, inst));
                }
                for position in 0..self.uses.found.len() {
                    self.add_read(function, ssa, block, self.uses.found[position]);
                }
            }
            if self.uses.reads.len() == reads {
                self.uses.users.truncate(users);
            }
        }
        Some(())
    }

    /// Lists in `found` the copied values that an instruction uses, except in the frames and states
    /// that its block has used before. Returns how many entries of its state it has read, and whether
    /// the instruction may use any copied value.
    #[inline]
    fn search(&mut self, function: &Function, block: Block, inst: Inst) -> (usize, bool) {
        let Uses { found, frame_searched, state_searched, .. } = &mut self.uses;
        found.clear();
        let mut note = |value: Value, frame_entries| {
            if self.first_copy[value].is_some() {
                found.push((value, frame_entries));
            }
        };
        function.args(inst).iter().for_each(|&arg| note(arg, 0));
        if function.next_inst(inst).is_none() {
            let passed = function.edges(block).iter().flat_map(|&edge| function.edge_args(edge));
            passed.for_each(|&arg| note(arg, 0));
        }
        let Some(state) = function.state_of(inst) else { return (0, !found.is_empty()) };
        if state_searched[state].replace(block) == Some(block) {
            return (0, true);
        }
        let held = self.tables.held();
        let (mut entries, mut frame_entries) = (deferred_count(function, state), 0);
        let mut holds_any = false;
        for frame in held.frames(function, state) {
            holds_any = true;
            if frame_searched[frame].replace(block) == Some(block) {
                break;
            }
            entries += 1 + held.in_frame(frame).len();
            frame_entries += function.frame(frame).values().len();
            held.in_frame(frame).iter().for_each(|entry| note(entry.1, frame_entries));
        }
        let data = function.state(state);
        data.pending().iter().filter_map(|store| store.1.value()).for_each(|value| note(value, 0));
        for &(_, recipe) in data.bindings() {
            if !held.in_recipe(recipe).is_empty() {
                entries += function.recipe(recipe).operands().count();
                held.in_recipe(recipe).iter().for_each(|entry| note(entry.1, 0));
            }
        }
        (entries, holds_any || !found.is_empty())
    }

    /// Notes that a block uses a copied value, unless it is of the value's own region.
    fn add_read(
        &mut self,
        function: &Function,
        ssa: &mut SsaRepair,
        block: Block,
        (value, frame_entries): (Value, usize),
    ) {
        let region = self.region_of_value[value].expect("only the values of regions are copied");
        if self.region_of_block[block] == Some(region)
            || self.is_withdrawn(region)
            || self.uses.of_value[value].last_block.replace(block) == Some(block)
        {
            return;
        }
        let variable = *self.uses.of_value[value].variable.get_or_insert_with(|| {
            let variable = ssa.add_variable(function.repr(value));
            let links = std::iter::successors(self.first_copy[value], |&link| self.copies[link].1);
            for definition in [value].into_iter().chain(links.map(|link| self.copies[link].0)) {
                let home = function.defining_block(definition).expect("it was just copied");
                ssa.define(variable, home, definition);
            }
            self.uses.used.push((region, variable));
            variable
        });
        let (node, frame_entries) = (ssa.read_at_start(variable, block), frame_entries as u32);
        self.uses.reads.add(Read { block, value, region, node, frame_entries });
        self.accounts.pay(region, 1);
    }

    fn substitute(&mut self, editor: &mut Editor<'_>, context: &mut Context, ssa: &mut SsaRepair) {
        let Uses { reads, users, param_counts, .. } = &self.uses;
        if reads.is_empty() {
            return;
        }
        let cfg: &Cfg = &context.cfg(editor);
        let reads = reads.chunk_by(|left, right| left.block == right.block);
        for (reads, users) in reads.zip(users.chunk_by(|left, right| left.0 == right.0)) {
            let copier = &mut Copier::within(&mut self.tables);
            for read in reads {
                copier.map_value(read.value, ssa.value(editor, cfg, read.node));
            }
            for &(block, inst) in users {
                substitute_in(editor, copier, block, inst, param_counts);
            }
        }
    }
}

fn substitute_in(
    editor: &mut Editor<'_>,
    copier: &mut Copier<'_>,
    block: Block,
    inst: Inst,
    param_counts: &SideTable<Block, u32>,
) {
    for position in 0..editor.args(inst).len() {
        let value = copier.value(editor, editor.args(inst)[position]);
        editor.set_arg(inst, position, value);
    }
    if let Some(state) = editor.state_of(inst) {
        let state = copier.state(editor, state);
        editor.set_state(inst, state);
    }
    if editor.next_inst(inst).is_some() {
        return;
    }
    for index in 0..editor.edges(block).len() {
        let edge = editor.edges(block)[index];
        for position in 0..param_counts[editor.target(edge)] as usize {
            let value = copier.value(editor, editor.edge_args(edge)[position]);
            editor.set_edge_arg(edge, position, value);
        }
    }
}
