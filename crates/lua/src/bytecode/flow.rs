//! Control flow of bytecode: which registers are live and captured at each instruction, solved by
//! the library's dataflow on the host's own graph.

use std::ops::{Range, RangeInclusive};

use unheap::dataflow::{Analysis, Direction, Edge, Graph, Lattice, Solution};

use super::{Count, Instruction, Op, Operand, Pc, Register};
use crate::vm::{Capture, Proto};

const REGISTER_LIMIT: usize = 256;

/// A set of registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Registers([u64; REGISTER_LIMIT / 64]);

impl Registers {
    pub(crate) fn contains(&self, register: Register) -> bool {
        self.0[register / 64] >> (register % 64) & 1 == 1
    }

    pub(crate) fn insert(&mut self, registers: Range<Register>) {
        registers.for_each(|register| self.0[register / 64] |= 1 << (register % 64));
    }

    pub(crate) fn remove(&mut self, registers: Range<Register>) {
        registers.for_each(|register| self.0[register / 64] &= !(1 << (register % 64)));
    }

    pub(crate) fn without(self, other: Registers) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & !other.0[word]))
    }

    pub(crate) fn iter(mut self) -> impl Iterator<Item = Register> {
        std::iter::from_fn(move || {
            let word = self.0.iter().position(|&word| word != 0)?;
            let bit = self.0[word].trailing_zeros() as usize;
            self.0[word] &= self.0[word] - 1;
            Some(word * 64 + bit)
        })
    }
}

impl Lattice for Registers {
    fn join(&mut self, other: &Self) -> bool {
        let before = *self;
        self.0 = std::array::from_fn(|word| self.0[word] | other.0[word]);
        *self != before
    }
}

/// What holds just before each instruction of one function.
pub(crate) struct Flow {
    assigned: Registers,
    live: Vec<Registers>,
    captured: Vec<Registers>,
    predecessors: Vec<Vec<Pc>>,
}

impl Flow {
    pub(crate) fn new(proto: Proto, code: &[Instruction]) -> Self {
        let mut predecessors = vec![Vec::new(); code.len()];
        for (pc, instruction) in code.iter().enumerate() {
            // The word that an instruction owns is never reached, and must not look like an edge.
            if pc == 0 || !matches!(instruction.op, Op::Skip) {
                instruction.successors().for_each(|target| predecessors[target].push(pc));
            }
        }
        let graph = Bytecode { proto, code, predecessors: &predecessors };
        let in_scope = graph.locals_in_scope();

        let (liveness, captures) = (Liveness(&graph, &in_scope), Captures(&graph));
        let live_after = Solution::new(&graph, &liveness);
        let live = (0..code.len()).map(|pc| {
            let mut live = *live_after.inflow(pc);
            liveness.transfer(pc, &mut live);
            live
        });
        let live = live.collect();
        let captured = Solution::new(&graph, &captures);
        let captured = (0..code.len()).map(|pc| *captured.inflow(pc)).collect();
        let mut assigned = Registers::default();
        code.iter().for_each(|instruction| assigned.insert(instruction.op.written()));
        Self { assigned, live, captured, predecessors }
    }

    /// The registers that may be read later, or that may be locals in scope: the collector, closures
    /// and `debug.getlocal` see those. Values that reach up to the top of the stack are left out.
    pub(crate) fn live(&self, pc: Pc) -> Registers {
        self.live[pc]
    }

    /// The registers that a closure has captured on some path, and that are not closed yet.
    pub(crate) fn captured(&self, pc: Pc) -> Registers {
        self.captured[pc]
    }

    /// The first register above all that are live or captured, where the collector may stop.
    pub(crate) fn occupied(&self, pc: Pc) -> Register {
        self.live[pc].iter().chain(self.captured[pc].iter()).max().map_or(0, |last| last + 1)
    }

    /// Whether some instruction always writes the register.
    pub(crate) fn is_assigned(&self, register: Register) -> bool {
        self.assigned.contains(register)
    }

    /// Whether control can come to `pc` from more than one place.
    pub(crate) fn is_join(&self, pc: Pc) -> bool {
        self.predecessors[pc].len() + usize::from(pc == 0) > 1
    }

    /// The instructions of the loop at whose `head` the interpreter counts iterations.
    pub(crate) fn loop_at(&self, code: &[Instruction], head: Pc) -> RangeInclusive<Pc> {
        match code[head].op {
            Op::ForLoop { body, .. } => body..=head,
            Op::IterateCall { .. } => code[head + 1].successors().min().unwrap_or(head)..=head + 1,
            _ => head..=self.predecessors[head].iter().copied().fold(head, Pc::max),
        }
    }
}

struct Bytecode<'a> {
    proto: Proto,
    code: &'a [Instruction],
    predecessors: &'a [Vec<Pc>],
}

impl Graph for Bytecode<'_> {
    type Node = Pc;

    fn node_count(&self) -> usize {
        self.code.len()
    }

    fn entry(&self) -> Pc {
        0
    }

    fn successors(&self, pc: Pc) -> impl Iterator<Item = Pc> {
        self.code[pc].successors()
    }

    fn predecessors(&self, pc: Pc) -> impl Iterator<Item = Pc> {
        self.predecessors[pc].iter().copied()
    }
}

impl Bytecode<'_> {
    /// For each instruction, how many of the lowest registers may hold locals. Debug information
    /// gives the exact number, and without it the code itself gives an upper bound.
    fn locals_in_scope(&self) -> Vec<usize> {
        let bound = || {
            let occupancy = Occupancy(self);
            let solution = Solution::new(self, &occupancy);
            let before = |pc| occupancy.before(pc, *solution.inflow(pc));
            (0..self.code.len()).map(before).collect::<Vec<_>>()
        };
        if self.proto.is_stripped() {
            return bound()
                .into_iter()
                .map(|count| count.0.min(self.proto.register_count()))
                .collect();
        }
        let mut declared = vec![0; self.code.len()];
        self.proto.scopes().flatten().for_each(|pc| declared[pc] += 1);
        debug_assert!(declared.iter().zip(bound()).all(|(&exact, bound)| exact <= bound.0));
        declared
    }

    fn captures(&self, child: usize) -> Registers {
        let mut registers = Registers::default();
        for capture in self.proto.child(child).captures() {
            if let Capture::Register(register) = capture {
                registers.insert(one(register));
            }
        }
        registers
    }

    fn add_reads(&self, pc: Pc, live: &mut Registers) {
        let span = |first: Register, count: Count| match count {
            Some(count) => first..first + count,
            None => first..self.code[pc - 1].open_results().unwrap_or(first),
        };
        let with_head = |first, count: Count| span(first, count.map(|count| count + 1));
        let (registers, operands): (_, &[Operand]) = match self.code[pc].op {
            Op::Move { source, .. } => (0..0, &[source]),
            Op::Get { object, key, .. } | Op::GetMethod { object, key, .. } => {
                (0..0, &[object, key])
            }
            Op::Set { object, key, value } => (0..0, &[object, key, value]),
            Op::Arithmetic { written, .. } => (0..0, &[written.left, written.right]),
            Op::Compare { left, right, .. } => (0..0, &[left, right]),
            Op::SetUpvalue { source, .. } | Op::Test { source, .. } => (one(source), &[]),
            Op::Not { source, .. } | Op::Length { source, .. } => (one(source), &[]),
            Op::TestSet { source, .. } | Op::MarkToBeClosed { register: source } => {
                (one(source), &[])
            }
            Op::Concat { first, count } => (first..first + count, &[]),
            Op::SetList { table, count, .. } => (with_head(table, count), &[]),
            Op::Call { function, arguments, .. } | Op::TailCall { function, arguments } => {
                (with_head(function, arguments), &[])
            }
            Op::Return { first, count } => (span(first, count), &[]),
            Op::ForPrepare { base, .. } | Op::ForLoop { base, .. } => (base..base + 3, &[]),
            Op::IteratePrepare { base, .. } | Op::IterateCall { base, .. } => (base..base + 4, &[]),
            Op::IterateLoop { base, .. } => (base..base + 5, &[]),
            Op::Closure { target, child } => {
                let mut captured = self.captures(child);
                captured.remove(one(target));
                live.join(&captured);
                return;
            }
            _ => return,
        };
        live.insert(registers);
        for operand in operands {
            if let Operand::Register(register) = *operand {
                live.insert(one(register));
            }
        }
    }
}

impl Op {
    /// The registers that it writes on every path.
    pub(crate) fn written(self) -> Range<Register> {
        match self {
            Op::Move { target, .. } | Op::Get { target, .. } | Op::Not { target, .. } => {
                one(target)
            }
            Op::Length { target, .. } | Op::Arithmetic { target, .. } => one(target),
            Op::NewTable { target, .. } | Op::Closure { target, .. } => one(target),
            Op::Concat { first, .. } => one(first),
            Op::GetMethod { target, .. } => target..target + 2,
            Op::Clear { first, count } => first..first + count,
            Op::Call { function: first, results: count, .. } | Op::Vararg { first, count } => {
                first..first + count.unwrap_or(0)
            }
            Op::ForPrepare { base, .. } | Op::ForLoop { base, .. } => one(base + 3),
            Op::IterateCall { base, results } => base + 4..base + 4 + results,
            _ => 0..0,
        }
    }
}

fn one(register: Register) -> Range<Register> {
    register..register + 1
}

/// Which registers are live. The second field is [`Bytecode::locals_in_scope`].
struct Liveness<'a>(&'a Bytecode<'a>, &'a [usize]);

impl Analysis for Liveness<'_> {
    type Node = Pc;
    type Step = Pc;
    type State = Registers;
    const DIRECTION: Direction = Direction::Backward;

    fn bottom(&self) -> Registers {
        Registers::default()
    }

    fn steps(&self, pc: Pc) -> impl DoubleEndedIterator<Item = Pc> {
        std::iter::once(pc)
    }

    fn transfer(&self, pc: Pc, live: &mut Registers) {
        live.remove(self.0.code[pc].op.written());
        self.0.add_reads(pc, live);
        live.insert(0..self.1[pc]);
    }

    fn transfer_edge(&self, edge: Edge<Pc>, live: &mut Registers) {
        if let (Op::TestSet { target, .. }, 0) = (self.0.code[edge.source()].op, edge.position()) {
            live.remove(one(target));
        }
    }
}

/// How many of the lowest registers have been written on every path, and not given up since.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Occupied(usize);

impl Occupied {
    fn write(&mut self, registers: Range<Register>) {
        if registers.start <= self.0 {
            self.0 = self.0.max(registers.end);
        }
    }

    fn free_from(&mut self, first: Register) {
        self.0 = self.0.min(first);
    }
}

impl Lattice for Occupied {
    fn join(&mut self, other: &Self) -> bool {
        let has_changed = other.0 < self.0;
        self.free_from(other.0);
        has_changed
    }
}

/// Lua's compiler allocates registers as a stack, with the locals at the bottom. Some instructions
/// work at the top of that stack, and so show where it ends. Stock Lua's collector relies on the same.
struct Occupancy<'a>(&'a Bytecode<'a>);

impl Occupancy<'_> {
    /// The body of a `for` has ended by the time of the instruction that repeats it.
    fn before(&self, pc: Pc, mut occupied: Occupied) -> Occupied {
        match self.0.code[pc].op {
            Op::ForLoop { base, .. } => occupied.free_from(base + 3),
            Op::IterateCall { base, .. } => occupied.free_from(base + 4),
            _ => {}
        }
        occupied
    }
}

impl Analysis for Occupancy<'_> {
    type Node = Pc;
    type Step = Pc;
    type State = Occupied;
    const DIRECTION: Direction = Direction::Forward;

    fn bottom(&self) -> Occupied {
        Occupied(REGISTER_LIMIT)
    }

    fn boundary(&self, _: Pc, occupied: &mut Occupied) {
        occupied.free_from(self.0.proto.parameter_count());
    }

    fn steps(&self, pc: Pc) -> impl DoubleEndedIterator<Item = Pc> {
        std::iter::once(pc)
    }

    fn transfer(&self, pc: Pc, occupied: &mut Occupied) {
        let op = self.0.code[pc].op;
        *occupied = self.before(pc, *occupied);
        match op {
            Op::NewTable { target: first, .. }
            | Op::Closure { target: first, .. }
            | Op::Concat { first, .. }
            | Op::Call { function: first, .. }
            | Op::TailCall { function: first, .. }
            | Op::Vararg { first, count: None } => occupied.free_from(first),
            Op::SetList { table, .. } => occupied.free_from(table + 1),
            Op::ForPrepare { base, .. } => occupied.free_from(base + 3),
            _ => {}
        }
        occupied.write(op.written());
    }

    fn transfer_edge(&self, edge: Edge<Pc>, occupied: &mut Occupied) {
        match (self.0.code[edge.source()].op, edge.position()) {
            (Op::TestSet { target, .. }, 0) => occupied.write(one(target)),
            (Op::ForPrepare { base, .. }, 0)
            | (Op::ForLoop { base, .. } | Op::IterateLoop { base, .. }, 1) => {
                occupied.free_from(base)
            }
            _ => {}
        }
    }
}

/// Which registers have open cells.
struct Captures<'a>(&'a Bytecode<'a>);

impl Analysis for Captures<'_> {
    type Node = Pc;
    type Step = Pc;
    type State = Registers;
    const DIRECTION: Direction = Direction::Forward;

    fn bottom(&self) -> Registers {
        Registers::default()
    }

    fn steps(&self, pc: Pc) -> impl DoubleEndedIterator<Item = Pc> {
        std::iter::once(pc)
    }

    fn transfer(&self, pc: Pc, captured: &mut Registers) {
        match self.0.code[pc].op {
            Op::Closure { child, .. } => _ = captured.join(&self.0.captures(child)),
            Op::Close { first } => captured.remove(first..REGISTER_LIMIT),
            Op::TailCall { .. } => *captured = Registers::default(),
            _ => {}
        }
    }
}
