//! The hazards that can end a loan, and those that each value is live across.
//!
//! A hazard is a write to a heap class or to a slot, or a read of a count. A set of hazards is one
//! 64-bit word. If there are too many, classes share bits and so do the highest slots, which costs
//! only precision.

use rustc_hash::FxHashMap;

use super::names::Names;
use super::overwrites::{Old, Overwrites};
use super::ranges::Ranges;
use crate::analysis::Summaries;
use crate::bits::{Bits, set_operators};
use crate::dataflow::Liveness;
use crate::ir::{Block, FieldRole, HeapClass, Inst, Module, Op, SideTable, SlotSet, Value};

const SLOT_BITS: usize = 24;
const CLASS_BITS: usize = 63 - SLOT_BITS;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Hazards(u64);

impl Hazards {
    pub(super) const NONE: Self = Self(0);
    /// A loan makes its owner live longer, which would raise the count that an operation sees.
    pub(super) const COUNT_READ: Self = Self(1 << 63);

    pub(super) fn overlap(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    fn of_slots(slots: &SlotSet) -> Self {
        let below = |end: usize| (1u64 << end.min(SLOT_BITS)) - 1;
        let bits = slots.ranges().map(|it| below(it.end) & !below(it.start.min(SLOT_BITS - 1)));
        Self(bits.fold(0, |all, bits| all | bits))
    }
}

set_operators!(Hazards: |);

/// The bits of the classes that loans depend on.
#[derive(Default)]
pub(super) struct HazardBits {
    own: FxHashMap<HeapClass, Hazards>,
    /// For each class, its own bit and those of its subclasses.
    within: FxHashMap<HeapClass, Hazards>,
}

impl HazardBits {
    /// What may take away the reference that keeps alive the result of a load, or a borrowed result.
    pub(super) fn of_result(&mut self, names: &Names<'_>, inst: Inst) -> Hazards {
        let (function, module) = (names.function, names.module);
        let op = function.op(inst);
        // A change of length drops elements.
        let elements =
            op.field().map(|it| module.field(it)).filter(|it| it.role() == FieldRole::Elements);
        let length = elements.and_then(|it| module.array(it.layout())).map(|it| it.length());
        let length = length.map(|length| module.field(length).class());
        let classes = function.effects(inst, module).reads().iter().copied().chain(length);
        let slot = op.slot().map_or(Hazards::NONE, |slot| Hazards::of_slots(&slot.into()));
        classes.fold(slot, |all, class| all | self.assign(module, class))
    }

    fn assign(&mut self, module: &Module, class: HeapClass) -> Hazards {
        let next = Hazards(1 << (SLOT_BITS + self.own.len() % CLASS_BITS));
        *self.own.entry(class).or_insert_with(|| {
            module
                .class_ancestors(class)
                .for_each(|outer| *self.within.entry(outer).or_default() |= next);
            next
        })
    }

    fn of_writes(&self, module: &Module, classes: &[HeapClass]) -> Hazards {
        let of_class = |&class: &HeapClass| {
            let outer = module.class_ancestors(class).filter_map(|outer| self.own.get(&outer));
            outer.chain(self.within.get(&class))
        };
        classes.iter().flat_map(of_class).fold(Hazards::NONE, |all, &bits| all | bits)
    }
}

/// Finds the hazards that each value is live across.
pub(super) struct Crossings<'a> {
    pub(super) names: &'a Names<'a>,
    pub(super) overwrites: &'a Overwrites,
    pub(super) summaries: &'a Summaries,
    pub(super) bits: &'a HazardBits,
}

/// The hazards from some instruction to the end of its block.
struct Ahead {
    all: Hazards,
    /// For each hazard, the position of the first instruction that has it.
    first: [usize; 64],
}

impl Ahead {
    fn before(&self, end: usize) -> Hazards {
        match end {
            usize::MAX => self.all,
            _ => Hazards(
                self.all.0.ones().filter(|&it| self.first[it] < end).map(|it| 1 << it).sum(),
            ),
        }
    }
}

impl Crossings<'_> {
    /// The hazards that each counted value is live across, by its [first name](Names::first).
    pub(super) fn find(
        &self,
        may_work: &mut impl FnMut(usize) -> bool,
    ) -> Option<SideTable<Value, Hazards>> {
        let names = self.names;
        let Ranges { liveness, long, has_long } =
            Ranges::find(names, |it| names.counted_name(it), |_| true);
        may_work(liveness.size()).then_some(())?;
        let (mut crossed, mut ends) = (SideTable::new(), SideTable::new());
        for &block in names.blocks() {
            let steps = self.walk(block, &liveness, &mut ends, &mut crossed);
            may_work(steps).then_some(())?;
        }
        if has_long {
            let all = names
                .function
                .all_insts()
                .fold(Hazards::NONE, |all, inst| all | self.of_inst(inst));
            names.counted.iter().filter(|&&it| long.contains(it)).for_each(|&it| crossed[it] = all);
        }
        Some(crossed)
    }

    /// `ends` has, for each live value, the position of the first instruction that it need not
    /// outlast. It is all zero between blocks.
    fn walk(
        &self,
        block: Block,
        liveness: &Liveness,
        ends: &mut SideTable<Value, usize>,
        crossed: &mut SideTable<Value, Hazards>,
    ) -> usize {
        let (names, function) = (self.names, self.names.function);
        for &edge in function.edges(block) {
            liveness.live_in(function.target(edge)).iter().for_each(|&it| ends[it] = usize::MAX);
        }
        let mut ahead = Ahead { all: Hazards::NONE, first: [0; 64] };
        let (length, mut uses) = (function.insts(block).count(), 0);
        for (inst, position) in function.insts_rev(block).zip((1..=length).rev()) {
            for result in function.results(inst) {
                crossed[result] |= ahead.before(std::mem::take(&mut ends[result]));
            }
            let hazards = self.of_inst(inst);
            hazards.0.ones().for_each(|bit| ahead.first[bit] = position);
            ahead.all |= hazards;
            // A store releases the old value only when it is done with its arguments.
            let op = function.op(inst);
            let end = position + usize::from(op.is_call() || matches!(op, Op::SetLayout(_)));
            function.for_each_use(inst, |value| {
                uses += 1;
                if let Some(name) = names.counted_name(value) {
                    ends[name] = ends[name].max(end);
                }
            });
        }
        for &value in function.params(block).iter().chain(liveness.live_in(block)) {
            crossed[value] |= ahead.before(std::mem::take(&mut ends[value]));
        }
        length + uses
    }

    fn of_inst(&self, inst: Inst) -> Hazards {
        let (function, module) = (self.names.function, self.names.module);
        let op = function.op(inst);
        let replaces = self.overwrites.of(self.names, inst) != Old::Nothing;
        if !(replaces || op.is_call() || matches!(op, Op::SetLayout(_))) {
            return Hazards::NONE;
        }
        let writes = match op {
            Op::Call(callee, _) => self.summaries.of_call(callee, function.state_of(inst)).writes(),
            _ => function.effects(inst, module).writes(),
        };
        let slots = function.slot_access(inst, module);
        let reads_count = match op {
            Op::Host(..) => {
                (0..function.args(inst).len()).any(|at| function.reads_count(inst, at, module))
            }
            _ => op.is_call() && module.has_count_readers(),
        };
        self.bits.of_writes(module, writes)
            | Hazards::of_slots(slots.writes())
            | Hazards::of_slots(slots.may_write())
            | if reads_count { Hazards::COUNT_READ } else { Hazards::NONE }
    }
}
