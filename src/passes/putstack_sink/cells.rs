//! Numbers the cells that the pass tracks, and splits them into groups.
//!
//! A *cell* is a slot in one format. A store to a slot fills one of its cells and ends the others,
//! so formats that conflict at a join are just cells that are pending on some edges only.

use std::ops::Range;

use crate::bits::{Bits, set_operators};
use crate::ir::{Editor, Function, Op, Repr, SideTable, Slot, SlotSet, Topic};
use crate::passes::manager::counted;
use crate::passes::{Context, Outcome, Remark};

pub(super) const GROUP_SIZE: usize = u128::BITS as usize;

/// Each group costs a pass over the function. The coldest slots of a function that would
/// need more stay in memory.
pub(super) const MAX_GROUPS: usize = 64;
const MAX_CELLS: usize = MAX_GROUPS * GROUP_SIZE;

/// A set of the cells of one group, by their positions in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Cells(u128);

/// The cells from each position up. Shifting 128 bits takes longer than looking this up.
static CELLS_FROM: [Cells; GROUP_SIZE + 1] = {
    let mut table = [Cells::NONE; GROUP_SIZE + 1];
    let mut position = 0;
    while position < GROUP_SIZE {
        table[position] = Cells(u128::MAX << position);
        position += 1;
    }
    table
};

impl Cells {
    pub(super) const NONE: Self = Self(0);
    pub(super) const ALL: Self = Self(u128::MAX);

    #[inline]
    pub(super) fn one(position: impl Into<usize>) -> Self {
        Self(1 << position.into())
    }

    /// These cells if `condition` holds, and otherwise none.
    #[inline]
    pub(super) fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }

    #[inline]
    pub(super) fn is_empty(self) -> bool {
        self == Self::NONE
    }

    #[inline]
    pub(super) fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    #[inline]
    pub(super) fn contains(self, position: impl Into<usize>) -> bool {
        !(self & Self::one(position)).is_empty()
    }

    /// Their positions, ascending.
    #[inline]
    pub(super) fn members(self) -> impl Iterator<Item = usize> {
        self.0.ones()
    }

    #[cfg(test)]
    pub(super) fn random(random: &mut crate::testing::Random) -> Self {
        Self(random.bits(GROUP_SIZE))
    }
}

set_operators!(Cells: | & !);

/// The cells of a function, in the order of their slots. A slot's cells are in one group.
#[derive(Default)]
pub(super) struct Numbering {
    /// A bit for each format that a slot is used in. A slot without any is left alone.
    formats: SideTable<Slot, u8>,
    /// For each slot index up to at least one past the last tracked slot: how many cells lower slots have.
    first: Vec<u32>,
    cells: Vec<(Slot, Repr)>,
    /// The number of each group's first cell.
    group_starts: Vec<usize>,
}

impl Numbering {
    /// Numbers the cells of the slots to work on, and says whether there are any.
    pub(super) fn choose_slots(&mut self, editor: &Editor<'_>, context: &mut Context) -> bool {
        self.find_formats(editor);
        self.drop_aliased(editor, context);
        self.drop_coldest(editor, context);
        self.first.clear();
        self.cells.clear();
        self.group_starts.clear();
        for (index, formats) in self.formats.values_mut().enumerate() {
            self.first.push(self.cells.len() as u32);
            if *formats == 0 || !context.decide() {
                *formats = 0;
                continue;
            }
            let slot = Slot::from_index(index);
            let end = self.cells.len() + formats.count_ones() as usize;
            if self.group_starts.last().is_none_or(|start| end - start > GROUP_SIZE) {
                self.group_starts.push(self.cells.len());
            }
            let used = Repr::ALL.into_iter().filter(|&repr| *formats & format_bit(repr) != 0);
            self.cells.extend(used.map(|repr| (slot, repr)));
        }
        self.first.push(self.cells.len() as u32);
        !self.cells.is_empty()
    }

    fn drop_aliased(&mut self, function: &Function, context: &mut Context) {
        for slot in function.slots().aliased().below(function.slots().count()) {
            if self.is_tracked(slot) {
                self.formats[slot] = 0;
                context.remark(|| {
                    let message = format!("{slot} is aliased, so it stays in memory");
                    Remark::new(Outcome::Missed, "aliased_slots", None, message)
                });
            }
        }
    }

    /// If there are too many cells, keeps the slots that the hottest blocks mention.
    fn drop_coldest(&mut self, editor: &Editor<'_>, context: &mut Context) {
        let cell_count = |formats: u8| formats.count_ones() as usize;
        let mut cells: usize = self.formats.values_mut().map(|formats| cell_count(*formats)).sum();
        if cells <= MAX_CELLS {
            return;
        }
        let frequencies = context.frequencies(editor);
        let mut hottest: SideTable<Slot, f32> = SideTable::new();
        for block in editor.blocks() {
            for slot in editor.insts(block).filter_map(|inst| editor.op(inst).slot()) {
                hottest[slot] = hottest[slot].max(frequencies.block(block));
            }
        }
        let slots = (0..editor.slots().count()).map(Slot::from_index);
        let mut slots: Vec<_> = slots.filter(|&slot| self.is_tracked(slot)).collect();
        slots.sort_by(|&left, &right| hottest[right].total_cmp(&hottest[left]));
        let before = slots.len();
        while let Some(coldest) = slots.pop_if(|_| cells > MAX_CELLS) {
            cells -= cell_count(std::mem::take(&mut self.formats[coldest]));
        }
        context.remark(|| {
            let dropped = counted(before - slots.len(), "slot");
            let message = format!(
                "past the limit of {MAX_CELLS} slots, the coldest stay in memory ({dropped})"
            );
            Remark::new(Outcome::Missed, "too_many_slots", None, message)
        });
    }

    fn find_formats(&mut self, function: &Function) {
        self.formats.clear();
        for inst in function.all_insts() {
            match function.op(inst) {
                Op::PutStack(slot) => {
                    self.formats[slot] |= format_bit(function.repr(function.args(inst)[0]))
                }
                Op::GetStack(slot, ty) => self.formats[slot] |= format_bit(ty.repr()),
                _ => {}
            }
        }
        for inst in function.insts_about(Topic::SlotGuard) {
            if let Op::GuardStack(slot, ty) = function.op(inst)
                && self.is_tracked(slot)
            {
                self.formats[slot] |= format_bit(ty.repr());
            }
        }
    }

    #[inline]
    pub(super) fn is_tracked(&self, slot: Slot) -> bool {
        self.formats[slot] != 0
    }

    /// The number of a tracked slot's cell in one of its formats.
    #[inline]
    pub(super) fn cell(&self, slot: Slot, repr: Repr) -> u32 {
        self.first[slot.index()] + (self.formats[slot] & (format_bit(repr) - 1)).count_ones()
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = Group<'_>> {
        let ends = self.group_starts.iter().copied().skip(1).chain([self.cells.len()]);
        self.group_starts.iter().zip(ends).map(|(&start, end)| Group {
            numbering: self,
            start,
            end,
        })
    }
}

fn format_bit(repr: Repr) -> u8 {
    1 << repr as u8
}

/// The cells that are planned together.
#[derive(Clone, Copy)]
pub(super) struct Group<'a> {
    numbering: &'a Numbering,
    start: usize,
    end: usize,
}

impl<'a> Group<'a> {
    /// By position in the group: the slot and the format.
    pub(super) fn cells(self) -> &'a [(Slot, Repr)] {
        &self.numbering.cells[self.start..self.end]
    }

    /// The position of a cell, if it is in this group.
    #[inline]
    pub(super) fn position(self, cell: u32) -> Option<usize> {
        (self.start..self.end).contains(&(cell as usize)).then(|| cell as usize - self.start)
    }

    pub(super) fn all(self) -> Cells {
        self.of_range(0..usize::MAX)
    }

    #[inline]
    pub(super) fn of_slot(self, slot: Slot) -> Cells {
        self.of_range(slot.index()..slot.index() + 1)
    }

    #[inline]
    pub(super) fn of_set(self, slots: &SlotSet) -> Cells {
        slots.ranges().fold(Cells::NONE, |cells, range| cells | self.of_range(range))
    }

    #[inline]
    pub(super) fn of_range(self, slots: Range<usize>) -> Cells {
        let first = &self.numbering.first;
        let from = |slot: usize| {
            let cell = (first[slot.min(first.len() - 1)] as usize).max(self.start).min(self.end);
            CELLS_FROM[cell - self.start]
        };
        from(slots.start) & !from(slots.end)
    }

    pub(super) fn in_format(self, format: Option<Repr>) -> Cells {
        let positions = self.cells().iter().enumerate().filter(|(_, cell)| Some(cell.1) == format);
        positions.fold(Cells::NONE, |cells, (position, _)| cells | Cells::one(position))
    }
}
