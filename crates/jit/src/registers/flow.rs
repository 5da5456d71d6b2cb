//! What the translator knows of a function's bytecode: its jumps, its loops and its live registers.

use std::ops::Range;

use fixedbitset::FixedBitSet;

use crate::Error;

/// What one instruction does with registers and control.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Its operands, by position.
    pub reads: Vec<usize>,
    /// The registers whose old values are dead after it, whichever way it goes on.
    pub writes: Vec<usize>,
    /// The pc to which it may jump.
    pub jump: Option<usize>,
    /// Whether it may go on to the next instruction.
    pub falls_through: bool,
    /// Where the interpreter goes on if it throws. Only the interpreter runs a handler, but what that
    /// reads stays live.
    pub handler: Option<usize>,
    /// Registers that the interpreter needs here, even if no instruction will read them.
    pub keeps: Range<usize>,
}

impl Usage {
    /// An instruction that goes on to the next. The default is one that goes nowhere.
    pub fn new(
        reads: impl IntoIterator<Item = usize>,
        writes: impl IntoIterator<Item = usize>,
    ) -> Self {
        let (reads, writes) = (Vec::from_iter(reads), Vec::from_iter(writes));
        Self { reads, writes, falls_through: true, ..Self::default() }
    }

    /// The same, but it may jump.
    pub fn jumping_to(self, target: usize) -> Self {
        Self { jump: Some(target), ..self }
    }

    /// The same, but it never goes on to the next instruction.
    pub fn ending(self) -> Self {
        Self { falls_through: false, ..self }
    }

    /// Where the instruction at `pc` may go on, a handler aside.
    pub fn successors(&self, pc: usize) -> impl Iterator<Item = usize> + use<> {
        self.jump.into_iter().chain(self.falls_through.then_some(pc + 1))
    }
}

#[derive(Clone, Debug)]
struct Facts {
    usage: Usage,
    live: FixedBitSet,
    live_across: FixedBitSet,
    /// For the head of a loop, its last back edge.
    loop_end: Option<usize>,
}

/// The control flow and the liveness of one function. A *loop* is the instructions from the target of a
/// backward jump, its *head*, to the last such jump.
#[derive(Clone, Debug)]
pub struct Flow {
    instructions: Vec<Facts>,
    register_count: usize,
}

impl Flow {
    /// Analyzes a function, given the usage of each instruction. It fails if there is none, or if one
    /// leads out of the function.
    pub fn new(usages: impl IntoIterator<Item = Usage>) -> Result<Self, Error> {
        let usages = Vec::from_iter(usages);
        if usages.is_empty() {
            return Err("the function has no instructions".into());
        }
        let named = |it: &Usage| {
            it.reads.iter().chain(&it.writes).fold(it.keeps.end, |count, at| count.max(at + 1))
        };
        let register_count = usages.iter().map(named).max().unwrap_or(0);
        let mut loop_ends = vec![None; usages.len()];
        for (pc, usage) in usages.iter().enumerate() {
            if usage.successors(pc).chain(usage.handler).any(|next| next >= usages.len()) {
                return Err(format!("the instruction at {pc} leads out of its function").into());
            }
            if let Some(head) = usage.jump.filter(|&head| head <= pc) {
                loop_ends[head] = Some(pc);
            }
        }
        let none = FixedBitSet::with_capacity(register_count);
        let facts = |(usage, loop_end)| Facts {
            usage,
            live: none.clone(),
            live_across: none.clone(),
            loop_end,
        };
        let instructions = usages.into_iter().zip(loop_ends).map(facts).collect();
        let mut flow = Self { instructions, register_count };
        while flow.widen_liveness(none.clone()) {}
        Ok(flow)
    }

    /// One backward sweep, with `live` as scratch. Gives whether any set has grown.
    fn widen_liveness(&mut self, mut live: FixedBitSet) -> bool {
        let mut has_changed = false;
        for pc in (0..self.instructions.len()).rev() {
            let (all, usage) = (&self.instructions, &self.instructions[pc].usage);
            live.clear();
            usage.successors(pc).for_each(|next| live.union_with(&all[next].live));
            usage.writes.iter().for_each(|&at| live.remove(at));
            usage.handler.inspect(|&handler| live.union_with(&all[handler].live));
            live.extend(usage.keeps.clone());
            let facts = &mut self.instructions[pc];
            facts.live_across.clone_from(&live);
            live.extend(facts.usage.reads.iter().copied());
            has_changed |= live != facts.live;
            facts.live.clone_from(&live);
        }
        has_changed
    }

    /// How many instructions it has.
    pub fn size(&self) -> usize {
        self.instructions.len()
    }

    /// One more than the highest register that an instruction names.
    pub fn register_count(&self) -> usize {
        self.register_count
    }

    /// What an instruction does.
    #[inline]
    pub fn usage(&self, pc: usize) -> &Usage {
        &self.instructions[pc].usage
    }

    /// The registers that are live before an instruction, in ascending order.
    pub fn live(&self, pc: usize) -> impl Iterator<Item = usize> {
        self.instructions[pc].live.ones()
    }

    /// The registers that are live after an instruction or in its handler, and that it does not write.
    pub fn live_across(&self, pc: usize) -> impl Iterator<Item = usize> {
        self.instructions[pc].live_across.ones()
    }

    /// For the head of a loop, the pc of its last back edge.
    pub fn loop_end(&self, head: usize) -> Option<usize> {
        self.instructions[head].loop_end
    }

    /// The heads of the loops that have an instruction, outermost first.
    pub fn loops_around(&self, pc: usize) -> impl DoubleEndedIterator<Item = usize> {
        (0..=pc).filter(move |&head| self.loop_end(head).is_some_and(|end| end >= pc))
    }

    /// Whether code outside a loop jumps into its middle, as to a test at its bottom.
    pub(super) fn has_side_entry(&self, head: usize, end: usize) -> bool {
        let mut outside = (0..head).chain(end + 1..self.size());
        outside.any(|pc| self.usage(pc).jump.is_some_and(|target| head < target && target <= end))
    }
}
