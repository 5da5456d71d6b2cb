//! The rule that a definition dominates its uses.
//!
//! Several values are all available at a point only if their definitions lie on one chain of
//! dominators, and then exactly if the last of those definitions dominates the point. So a frame, a
//! recipe or a list that many exits share is read once, to find that definition, and each exit
//! checks only that one.

use rustc_hash::FxHashMap;

use crate::analysis::Dominators;
use crate::ir::error::ensure;
use crate::ir::{Block, Error, Frame, Function, Inst, Operand, Recipe, SideTable, State, Value};

/// A place in a block: 0 is its start, and an instruction's position counts from 1.
pub(super) type Point = (Block, u32);

/// The earliest point at which a set of values are all available.
#[derive(Clone, Copy)]
enum Latest {
    Anywhere,
    After(Point),
    Nowhere,
}

/// The [`Latest`] of each prefix of the lists that start at one address, as far as any has been seen.
type Prefixes = FxHashMap<usize, Vec<Latest>>;

pub(super) struct Availability<'a> {
    function: &'a Function,
    dominators: &'a Dominators<Block>,
    positions: SideTable<Inst, u32>,
    /// For each frame, the [`Latest`] of its values and those of its parents.
    frames: SideTable<Frame, Option<Latest>>,
    recipes: SideTable<Recipe, Option<Latest>>,
    lists: Prefixes,
}

impl<'a> Availability<'a> {
    pub(super) fn new(function: &'a Function, dominators: &'a Dominators<Block>) -> Self {
        let mut positions = SideTable::new();
        positions.reset(function.inst_bound());
        for block in function.blocks() {
            function.insts(block).zip(1..).for_each(|(inst, position)| positions[inst] = position);
        }
        let (frames, recipes, lists) = Default::default();
        Self { function, dominators, positions, frames, recipes, lists }
    }

    /// The point just before an instruction.
    pub(super) fn before(&self, block: Block, inst: Inst) -> Point {
        (block, self.positions[inst] - 1)
    }

    /// Checks a use in a reachable block.
    pub(super) fn check(&self, value: Value, at: Point) -> Result<(), Error> {
        let function = self.function;
        let name = || {
            function.value_name(value).map_or_else(|| value.to_string(), |name| format!("`{name}`"))
        };
        let is_placed = function.defining_block(value).is_some();
        ensure!(is_placed, "{} is used, but its definition has been removed", name());
        let is_available = self.holds_at(self.of_value(value), at);
        ensure!(is_available, "{} is not defined on every path to this use", name());
        Ok(())
    }

    /// Checks the uses of all that a state holds.
    pub(super) fn check_state(&mut self, state: State, at: Point) -> Result<(), Error> {
        let data = self.function.state(state);
        let frames = self.of_frames(state);
        let pending = self.of_list(data.pending(), |this, store| this.of_operand(store.1));
        let bindings = self.of_list(data.bindings(), |this, binding| this.of_recipe(binding.1));
        let owned = self.of_list(self.function.owned_at(state), |this, &it| this.of_operand(it));
        let mut outcome = Ok(());
        if ![frames, pending, bindings, owned].into_iter().all(|latest| self.holds_at(latest, at)) {
            self.function.for_each_operand(state, |operand| {
                if let (Ok(()), Some(value)) = (&outcome, operand.value()) {
                    outcome = self.check(value, at);
                }
            });
        }
        outcome
    }

    fn holds_at(&self, latest: Latest, at: Point) -> bool {
        match latest {
            Latest::Anywhere => true,
            Latest::After(point) => self.dominates(point, at),
            Latest::Nowhere => false,
        }
    }

    fn dominates(&self, early: Point, late: Point) -> bool {
        if early.0 == late.0 {
            early.1 <= late.1
        } else {
            self.dominators.dominates(early.0, late.0)
        }
    }

    fn join(&self, left: Latest, right: Latest) -> Latest {
        match (left, right) {
            (Latest::Anywhere, other) | (other, Latest::Anywhere) => other,
            (Latest::After(first), Latest::After(second)) if self.dominates(first, second) => right,
            (Latest::After(first), Latest::After(second)) if self.dominates(second, first) => left,
            _ => Latest::Nowhere,
        }
    }

    fn of_value(&self, value: Value) -> Latest {
        let function = self.function;
        let home = function.defining_block(value);
        let Some(home) = home.filter(|&home| self.dominators.order().is_reachable(home)) else {
            return Latest::Nowhere;
        };
        let inst = function.defining_inst(value).filter(|&it| function.block_of(it) == Some(home));
        Latest::After((home, inst.map_or(0, |inst| self.positions[inst])))
    }

    fn of_operand(&self, operand: Operand) -> Latest {
        operand.value().map_or(Latest::Anywhere, |value| self.of_value(value))
    }

    fn of_operands(&self, start: Latest, operands: impl Iterator<Item = Operand>) -> Latest {
        operands.fold(start, |latest, operand| self.join(latest, self.of_operand(operand)))
    }

    fn of_frames(&mut self, state: State) -> Latest {
        let function = self.function;
        let mut latest = Latest::Anywhere;
        let new = function
            .frames(state)
            .take_while(|&frame| self.frames[frame].inspect(|&known| latest = known).is_none());
        for frame in new.collect::<smallvec::SmallVec<[Frame; 4]>>().into_iter().rev() {
            latest = self.of_operands(latest, function.frame(frame).values().iter().copied());
            self.frames[frame] = Some(latest);
        }
        latest
    }

    fn of_recipe(&mut self, recipe: Recipe) -> Latest {
        let latest = self.recipes[recipe].unwrap_or_else(|| {
            self.of_operands(Latest::Anywhere, self.function.recipe(recipe).operands())
        });
        *self.recipes[recipe].insert(latest)
    }

    fn of_list<T>(&mut self, list: &[T], of_entry: fn(&mut Self, &T) -> Latest) -> Latest {
        let step = |this: &mut Self, latest, entry| {
            let own = of_entry(this, entry);
            this.join(latest, own)
        };
        if list.len() <= super::SHORT_LIST {
            return list.iter().fold(Latest::Anywhere, |latest, entry| step(self, latest, entry));
        }
        let address = list.as_ptr().addr();
        let mut prefixes = self.lists.remove(&address).unwrap_or_default();
        for entry in list.iter().skip(prefixes.len()) {
            prefixes.push(step(self, prefixes.last().copied().unwrap_or(Latest::Anywhere), entry));
        }
        let latest = prefixes[list.len() - 1];
        self.lists.insert(address, prefixes);
        latest
    }
}
