//! Takes work off the hot path that Cranelift leaves there unless its optimizer runs.
//!
//! A host loads both words of a value where only one is used, and the IR computes what only an exit
//! needs. So this removes unused loads and block parameters, and copies cheap arithmetic to the cold
//! blocks that alone use it. It takes linear time.

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Value, ValueDef};

/// An instruction is copied to at most this many cold uses.
const MAX_COPIES: u8 = 4;

/// The uses of a value by what is live, up to 255 of each kind.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Uses {
    hot: u8,
    cold: u8,
}

/// An edge: its branch, and its position among the branch's targets.
type Edge = (Inst, usize);

#[derive(Default)]
struct Marks {
    uses: SecondaryMap<Value, Uses>,
    live: EntitySet<Inst>,
    /// The edges into blocks that have parameters, sorted by target.
    edges: Vec<(Block, Edge)>,
    /// The blocks whose parameters all stay.
    pinned: EntitySet<Block>,
    /// Values that have just got their first use.
    waiting: Vec<Value>,
}

pub(crate) fn prune(func: &mut Function) {
    func.dfg.resolve_all_aliases();
    let (marks, blocks) = (Marks::of(func), Vec::from_iter(func.layout.blocks()));
    for &block in blocks.iter().filter(|&&block| !marks.pinned.contains(block)) {
        remove_unused_params(func, &marks, block);
    }
    let mut operands = Vec::new();
    let mut sunk = Vec::new();
    for block in blocks {
        let (is_cold, mut next) = (func.layout.is_cold(block), func.layout.first_inst(block));
        while let Some(inst) = next {
            next = func.layout.next_inst(inst);
            if !marks.live.contains(inst) {
                func.layout.remove_inst(inst);
            } else if marks.is_sunk(func, inst) {
                sunk.push(inst);
            } else if is_cold {
                operands.extend(func.dfg.inst_values(inst));
                for operand in &mut operands {
                    let source = func.dfg.value_def(*operand).inst();
                    if let Some(source) = source.filter(|&it| marks.is_sunk(func, it)) {
                        *operand = copy_before(func, source, inst);
                    }
                }
                func.dfg.overwrite_inst_values(inst, operands.drain(..));
            }
        }
    }
    sunk.into_iter().for_each(|inst| func.layout.remove_inst(inst));
}

impl Marks {
    fn of(func: &Function) -> Self {
        let mut marks = Self::default();
        marks.uses.resize(func.dfg.num_values());
        marks.pinned.extend(func.layout.entry_block());
        for inst in func.layout.blocks().flat_map(|block| func.layout.block_insts(block)) {
            if !is_removable(func, inst) {
                marks.keep(func, inst);
            }
        }
        marks.edges.sort_unstable_by_key(|edge| edge.0);
        while let Some(value) = marks.waiting.pop() {
            match func.dfg.value_def(value) {
                ValueDef::Result(inst, _) => marks.keep(func, inst),
                ValueDef::Param(block, position) => marks.keep_param(func, block, position),
                ValueDef::Union(..) => unreachable!("only Cranelift's optimizer makes unions"),
            }
        }
        marks
    }

    fn keep(&mut self, func: &Function, inst: Inst) {
        if !self.live.insert(inst) {
            return;
        }
        let (dfg, data) = (&func.dfg, &func.dfg.insts[inst]);
        dfg.inst_args(inst).iter().for_each(|&value| self.note_use(func, value, inst));
        let targets = data.branch_destination(&dfg.jump_tables, &dfg.exception_tables);
        for (position, target) in targets.iter().enumerate() {
            let block = target.block(&dfg.value_lists);
            if dfg.num_block_params(block) == 0 {
                continue;
            }
            self.edges.push((block, (inst, position)));
            // Several branches may share a table of targets.
            if !matches!(data.opcode(), Opcode::Jump | Opcode::Brif) && self.pinned.insert(block) {
                dfg.block_params(block).iter().for_each(|&param| self.note_use(func, param, inst));
            }
        }
    }

    fn keep_param(&mut self, func: &Function, block: Block, position: usize) {
        let dfg = &func.dfg;
        for index in self.edges_into(block) {
            let (branch, target) = self.edges[index].1;
            let targets =
                dfg.insts[branch].branch_destination(&dfg.jump_tables, &dfg.exception_tables);
            let argument = targets[target].args(&dfg.value_lists).nth(position);
            if let Some(value) = argument.and_then(|it| it.as_value()) {
                self.note_use(func, value, branch);
            }
        }
    }

    fn edges_into(&self, block: Block) -> std::ops::Range<usize> {
        self.edges.partition_point(|edge| edge.0 < block)
            ..self.edges.partition_point(|edge| edge.0 <= block)
    }

    fn note_use(&mut self, func: &Function, value: Value, user: Inst) {
        let uses = &mut self.uses[value];
        self.waiting.extend((*uses == Uses::default()).then_some(value));
        let count = if is_cold(func, user) { &mut uses.cold } else { &mut uses.hot };
        *count = count.saturating_add(1);
    }

    /// Whether a live instruction moves to its cold uses. It must have at most one variable
    /// operand, which then stays live in place of its result, so that no more registers are needed.
    fn is_sunk(&self, func: &Function, inst: Inst) -> bool {
        use Opcode::{Band, Bitcast, Bor, Bxor, Iadd, Icmp, Ireduce, Isub, Uextend};
        let dfg = &func.dfg;
        let is_only_cold = |uses: Uses| uses.hot == 0 && uses.cold <= MAX_COPIES;
        let variables = || dfg.inst_args(inst).iter().filter(|&&it| constant(func, it).is_none());
        matches!(
            dfg.insts[inst].opcode(),
            Iadd | Isub | Icmp | Band | Bor | Bxor | Uextend | Ireduce | Bitcast
        ) && is_only_cold(self.uses[dfg.first_result(inst)])
            && !is_cold(func, inst)
            && variables().count() <= 1
    }
}

fn is_cold(func: &Function, inst: Inst) -> bool {
    func.layout.inst_block(inst).is_some_and(|block| func.layout.is_cold(block))
}

fn is_removable(func: &Function, inst: Inst) -> bool {
    let (data, opcode) = (&func.dfg.insts[inst], func.dfg.insts[inst].opcode());
    if let InstructionData::Load { flags, .. } = *data {
        return func.dfg.mem_flags[flags].notrap();
    }
    !(opcode.is_call()
        || opcode.is_terminator()
        || opcode.can_trap()
        || opcode.can_load()
        || opcode.can_store()
        || opcode.other_side_effects())
}

/// The `iconst` that gives a value.
fn constant(func: &Function, value: Value) -> Option<Inst> {
    func.dfg.value_def(value).inst().filter(|&it| func.dfg.insts[it].opcode() == Opcode::Iconst)
}

/// Copies an instruction with its constants, and gives the copy's result.
fn copy_before(func: &mut Function, source: Inst, user: Inst) -> Value {
    let copy = func.dfg.clone_inst(source);
    func.layout.insert_inst(copy, user);
    for position in 0..func.dfg.inst_args(copy).len() {
        if let Some(constant) = constant(func, func.dfg.inst_args(copy)[position]) {
            let value = copy_before(func, constant, copy);
            func.dfg.inst_args_mut(copy)[position] = value;
        }
    }
    func.dfg.first_result(copy)
}

fn remove_unused_params(func: &mut Function, marks: &Marks, block: Block) {
    let dfg = &mut func.dfg;
    for position in (0..dfg.num_block_params(block)).rev() {
        let param = dfg.block_params(block)[position];
        if marks.uses[param] != Uses::default() {
            continue;
        }
        dfg.remove_block_param(param);
        for &(_, (branch, target)) in &marks.edges[marks.edges_into(block)] {
            let targets = dfg.insts[branch]
                .branch_destination_mut(&mut dfg.jump_tables, &mut dfg.exception_tables);
            targets[target].remove(position, &mut dfg.value_lists);
        }
    }
}
