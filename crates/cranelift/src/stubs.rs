//! Exits that need no block of Cranelift's, on x86-64.
//!
//! Most exits store nothing but their id. Yet each would be a block, and would end one on the hot path,
//! and Cranelift's time goes mostly by the number of blocks. So such a branch is compiled as a
//! conditional trap, which ends no block, and its jump is then pointed at a *stub*:
//!
//! ```text
//! brif c, exit7, next          trapnz c            jne stub7
//! next: ...              =>    ...           =>    ...
//! exit7: store 7                                   stub7: store 7
//!        jump landing                                     jmp landing
//! ```
//!
//! The register allocator does not know of those jumps. So nothing may be live in a register at the
//! *landing*, the block in which all exits end: what it needs is first moved to the native frame.

use cranelift_codegen::CompiledCode;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{
    Block, Function, Inst, InstBuilder, InstructionData, Opcode, SourceLoc, StackSlot, TrapCode,
    Value,
};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::settings::OptLevel;

use crate::{Error, spill};

const STUB_TRAP: TrapCode = TrapCode::unwrap_user(183);
/// Source locations serve as labels, to find code after Cranelift has emitted it. This one marks
/// the landing, and a trap has its index plus [`FIRST_TRAP`].
const LANDING: u32 = 1;
const FIRST_TRAP: u32 = 2;
/// The most results of a function that gets stubs. With more, a hidden pointer to memory for them
/// is live in a register until the return.
const MAX_RESULTS: usize = 6;
/// `0f 8x` and a displacement of 32 bits.
const JUMP_BYTES: usize = 6;

/// The exits of a function that store nothing but their id.
#[derive(Debug)]
pub(crate) struct BareExits {
    /// The block of each, and what it stores in the first cell.
    pub(crate) sites: Vec<(Block, u32)>,
    pub(crate) cells: StackSlot,
    pub(crate) landing: Block,
}

/// The traps that stand for exits.
pub(crate) struct Stubs {
    /// By trap: what its stub stores.
    ids: Vec<u32>,
    cells: StackSlot,
}

impl BareExits {
    /// Turns the branches to these exits into traps, where that is possible.
    pub(crate) fn make_traps(self, func: &mut Function, isa: &dyn TargetIsa) -> Option<Stubs> {
        // Cranelift's optimizer would bring values back to the landing in registers.
        let is_plain = isa.name() == "x64" && isa.flags().opt_level() == OptLevel::None;
        let host_has_locations = !func.srclocs.is_empty();
        if !is_plain || host_has_locations || func.signature.returns.len() > MAX_RESULTS {
            return None;
        }
        func.dfg.resolve_all_aliases();
        let entrances = count_entrances(func);
        // One exit keeps its branch, or Cranelift would remove the landing as unreachable.
        let is_entered = |site: &&(Block, u32)| entrances[site.0] > 0;
        let sites: Vec<_> = self.sites.iter().filter(is_entered).skip(1).collect();
        if sites.is_empty() || !isolate(func, self.landing) {
            return None;
        }
        let mut id_of = SecondaryMap::<Block, Option<u32>>::new();
        sites.into_iter().for_each(|&(block, id)| id_of[block] = Some(id));

        let landing: Vec<_> = func.layout.block_insts(self.landing).collect();
        landing.into_iter().for_each(|inst| func.set_srcloc(inst, SourceLoc::new(LANDING)));
        let mut ids = Vec::new();
        let mut next_block = func.layout.entry_block();
        while let Some(block) = next_block {
            while let Some((branch, id, fails_if, next)) = branch_to_exit(func, block, &id_of)
                && entrances[block] > 0
                && entrances[next] == 1
            {
                let condition = func.dfg.inst_args(branch)[0];
                match fails_if {
                    true => func.replace(branch).trapnz(condition, STUB_TRAP),
                    false => func.replace(branch).trapz(condition, STUB_TRAP),
                };
                func.set_srcloc(branch, SourceLoc::new(FIRST_TRAP + ids.len() as u32));
                ids.push(id);
                absorb(func, block, next);
            }
            next_block = func.layout.next_block(block);
        }
        remove_unreachable_blocks(func);
        Some(Stubs { ids, cells: self.cells })
    }
}

impl Stubs {
    /// Appends the stubs to the function's machine code, and points the traps' jumps at them.
    pub(crate) fn append(&self, compiled: &CompiledCode, code: &mut Vec<u8>) -> Result<(), Error> {
        let buffer = &compiled.buffer;
        let is_ours = |trap: &&cranelift_codegen::MachTrap| trap.code == STUB_TRAP;
        let mut traps = Vec::from_iter(buffer.traps().iter().filter(is_ours).map(|it| it.offset));
        traps.sort_unstable();
        if traps.is_empty() {
            return Ok(());
        }
        let unexpected = || Error::new("Cranelift has laid out the exits in an unknown way");
        let places = buffer.get_srclocs_sorted();
        let landing = places.iter().find(|it| it.loc.bits() == LANDING).ok_or_else(unexpected)?;
        let frame = buffer.frame_layout().ok_or_else(unexpected)?;
        let cell = frame.stackslots[self.cells].offset as i32 - frame.frame_to_fp_offset as i32;

        // mov [rbp + cell], eax
        let common = code.len();
        code.extend([0x89, 0x85].into_iter().chain(cell.to_le_bytes()));
        push_jump(code, landing.start as usize);
        let mut patched = 0;
        for place in places {
            let index = place.loc.bits().wrapping_sub(FIRST_TRAP) as usize;
            // The jump is the last instruction of the trap, but spills may follow it.
            let mut ends = (place.start as usize + JUMP_BYTES..=place.end as usize).rev();
            let jumps_to_trap = |&end: &usize| {
                jump_target(code, end).is_some_and(|target| traps.binary_search(&target).is_ok())
            };
            let Some(id) = self.ids.get(index) else { continue };
            let Some(end) = ends.find(jumps_to_trap) else { continue };
            let displacement = (code.len() - end) as u32;
            code[end - 4..end].copy_from_slice(&displacement.to_le_bytes());
            // mov eax, id
            code.extend([0xb8].into_iter().chain(id.to_le_bytes()));
            push_jump(code, common);
            patched += 1;
        }
        if patched == traps.len() { Ok(()) } else { Err(unexpected()) }
    }
}

/// Where the conditional jump that ends at this offset goes, if there is one.
fn jump_target(code: &[u8], end: usize) -> Option<u32> {
    let [0x0f, 0x80..=0x8f, a, b, c, d] = code[end - JUMP_BYTES..end] else { return None };
    (end as u32).checked_add_signed(i32::from_le_bytes([a, b, c, d]))
}

fn push_jump(code: &mut Vec<u8>, target: usize) {
    let displacement = target as i32 - (code.len() + 5) as i32;
    code.extend([0xe9].into_iter().chain(displacement.to_le_bytes()));
}

fn successors(func: &Function, block: Block) -> impl Iterator<Item = Block> {
    let dfg = &func.dfg;
    let edges =
        |last: Inst| dfg.insts[last].branch_destination(&dfg.jump_tables, &dfg.exception_tables);
    func.layout
        .last_inst(block)
        .into_iter()
        .flat_map(edges)
        .map(|edge| edge.block(&dfg.value_lists))
}

/// By block: the edges into it from blocks that can be reached. The entry has one.
fn count_entrances(func: &Function) -> SecondaryMap<Block, u32> {
    let mut entrances = SecondaryMap::with_capacity(func.dfg.num_blocks());
    let mut waiting = Vec::from_iter(func.layout.entry_block());
    waiting.iter().for_each(|&entry| entrances[entry] = 1);
    while let Some(block) = waiting.pop() {
        for next in successors(func, block) {
            entrances[next] += 1;
            waiting.extend((entrances[next] == 1).then_some(next));
        }
    }
    entrances
}

/// Cranelift would remove them too, but in time quadratic in the number of edges into the landing.
fn remove_unreachable_blocks(func: &mut Function) {
    let entrances = count_entrances(func);
    for block in Vec::from_iter(func.layout.blocks().filter(|&block| entrances[block] == 0)) {
        while let Some(inst) = func.layout.first_inst(block) {
            func.layout.remove_inst(inst);
        }
        func.layout.remove_block(block);
    }
}

/// Makes the code from `landing` on load from the frame every value that is defined before it, so
/// that none is live in a register there. Says whether it could.
fn isolate(func: &mut Function, landing: Block) -> bool {
    let (mut blocks, mut is_reached) = (vec![landing], EntitySet::new());
    let mut position = 0;
    while let Some(&block) = blocks.get(position) {
        blocks.extend(successors(func, block).filter(|&next| is_reached.insert(next)));
        position += 1;
    }
    // Code that comes back to the landing may skip the definitions of values that it reaches.
    if !is_reached.insert(landing) || !func.dfg.block_params(landing).is_empty() {
        return false;
    }
    let insts = blocks.iter().flat_map(|&block| func.layout.block_insts(block));
    let used = insts.flat_map(|inst| func.dfg.inst_values(inst));
    let mut older: Vec<_> =
        used.filter(|&it| !is_reached.contains(spill::home(func, it))).collect();
    older.sort_unstable();
    older.dedup();
    spill::spill(func, &older, blocks);
    true
}

/// If the block ends in a branch to a bare exit: the branch, the exit's id, the truth for which it is
/// taken, and the other block.
fn branch_to_exit(
    func: &Function,
    block: Block,
    id_of: &SecondaryMap<Block, Option<u32>>,
) -> Option<(Inst, u32, bool, Block)> {
    let (branch, pool) = (func.layout.last_inst(block)?, &func.dfg.value_lists);
    let InstructionData::Brif { arg, blocks, .. } = func.dfg.insts[branch] else { return None };
    if blocks.iter().any(|edge| edge.len(pool) > 0) || needs_two_jumps(func, arg) {
        return None;
    }
    let [yes, no] = blocks.map(|edge| edge.block(pool));
    let id = |target: Block| id_of[target].or_else(|| id_of[forwarded(func, target)?]);
    let (id, fails_if, next) =
        id(yes).map(|id| (id, true, no)).or(id(no).map(|id| (id, false, yes)))?;
    let keeps_heat = func.layout.is_cold(next) == func.layout.is_cold(block);
    (keeps_heat && id_of[next].is_none()).then_some((branch, id, fails_if, next))
}

/// Where a block goes, if it does nothing else.
fn forwarded(func: &Function, block: Block) -> Option<Block> {
    match func.dfg.insts[func.layout.first_inst(block)?] {
        InstructionData::Jump { destination, .. } => Some(destination.block(&func.dfg.value_lists)),
        _ => None,
    }
}

/// Whether the condition may be a test of floats for equality, which also has to test for NaN.
fn needs_two_jumps(func: &Function, mut condition: Value) -> bool {
    use cranelift_codegen::ir::condcodes::FloatCC::{Equal, NotEqual};
    while let Some(inst) = func.dfg.value_def(condition).inst() {
        match func.dfg.insts[inst] {
            InstructionData::FloatCompare { cond, .. } => return matches!(cond, Equal | NotEqual),
            InstructionData::Unary { opcode: Opcode::Uextend, arg } => condition = arg,
            _ => break,
        }
    }
    false
}

/// Moves the instructions of `next` to the end of `block`.
fn absorb(func: &mut Function, block: Block, next: Block) {
    while let Some(inst) = func.layout.first_inst(next) {
        func.layout.remove_inst(inst);
        func.layout.append_inst(inst, block);
    }
    func.layout.remove_block(next);
}
