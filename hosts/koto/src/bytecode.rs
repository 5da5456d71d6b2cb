//! Koto's functions, decoded: what each instruction reads and writes, and what is live before it.

use std::cell::OnceCell;
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use koto_bytecode::{Chunk, FunctionFlags, Instruction, Instruction::*, InstructionReader};
use koto_runtime::hook::{FunctionContext, NonLocals};
use koto_runtime::{KFunction, KValue, Ptr};

/// The VM counts registers in a byte, and a step needs a few above those of the frame.
pub const MAX_REGISTERS: usize = 200;
/// Each frame state lists the parts of the literals being built, so their cost is quadratic.
const MAX_PARTS: usize = 256;

/// What all the closures of one function have in common. A `pc` is an index into its instructions.
pub struct Prototype {
    pub chunk: Ptr<Chunk>,
    /// Each with its offset in the chunk, and that of the next.
    pub instructions: Vec<(Instruction, u32, u32)>,
    pub signature: Signature,
    /// Where it finds non-local names. Its code is only for closures with the first scope seen.
    pub scope: OnceCell<Option<NonLocals>>,
    /// `f = wrap || f()` captures `f` after the call, in whatever the callee has left in the register of
    /// its argument. Such a function is interpreted, and so is what it calls.
    pub captures_late: bool,
    flow: OnceCell<Option<Vec<Facts>>>,
}

/// The captures start with the defaults of the optional arguments.
#[derive(Clone, Copy)]
pub struct Signature {
    pub arguments: u8,
    pub optional: u8,
    pub captures: u8,
    pub flags: FunctionFlags,
}

/// What is under way before an instruction. Every path to it must agree on this.
#[derive(Clone, Default, PartialEq)]
pub struct Context {
    /// The register and the offset of each enclosing `catch`.
    pub catches: Vec<(u8, u32)>,
    /// The sequences and strings being built: whether each is a string, and its number of parts. The
    /// parts count as registers, from [`Prototype::first_part`] up.
    pub builders: Vec<(bool, usize)>,
}

#[derive(Clone, Default)]
pub struct Facts {
    pub reads: Vec<usize>,
    pub writes: Vec<usize>,
    /// How many registers the VM needs to execute it.
    pub step_registers: usize,
    /// The target of a jump comes first.
    pub successors: Vec<usize>,
    /// None if the instruction is unreachable.
    pub context: Option<Context>,
    /// A temporary tuple names a run of registers. Here is each register that may hold one, and the run.
    pub temporaries: Vec<(usize, u8, u8)>,
    pub live: FixedBitSet,
    /// What the successors and the `catch` need, apart from what the instruction writes.
    pub live_across: FixedBitSet,
    /// For the head of a loop, its last back edge.
    pub loop_end: Option<usize>,
    /// Whether a loop that starts here can be compiled alone.
    pub can_enter: bool,
}

/// Decodes a chunk's functions.
pub fn decode(chunk: &Ptr<Chunk>) -> Vec<Rc<Prototype>> {
    let flags = FunctionFlags::new(false, false, false, true);
    let main = Signature { arguments: 0, optional: 0, captures: 0, flags };
    let (mut work, mut prototypes) = (vec![(0, chunk.bytes.len(), main)], Vec::new());
    while let Some((ip, end, signature)) = work.pop() {
        let mut reader = InstructionReader { chunk: chunk.clone(), ip };
        let mut instructions = Vec::new();
        while reader.ip < end {
            let (start, Some(it)) = (reader.ip, reader.next()) else { break };
            if let Function { arg_count, optional_arg_count, capture_count, flags, size, .. } = it {
                let (arguments, optional) = (arg_count, optional_arg_count);
                let captures = optional + capture_count;
                let signature = Signature { arguments, optional, captures, flags };
                work.push((reader.ip, reader.ip + size as usize, signature));
                reader.ip += size as usize;
            }
            instructions.push((it, start as u32, reader.ip as u32));
        }
        let (chunk, (scope, flow)) = (reader.chunk, Default::default());
        let captures_late = captures_late(&instructions);
        let prototype = Prototype { chunk, instructions, signature, scope, captures_late, flow };
        prototypes.push(Rc::new(prototype));
    }
    prototypes
}

fn captures_late(instructions: &[(Instruction, u32, u32)]) -> bool {
    let mut is_passed = [false; 256];
    for (instruction, ..) in instructions {
        match *instruction {
            Function { register, .. } => is_passed[usize::from(register)] = false,
            Call { frame_base, .. } | CallInstance { frame_base, .. } => {
                is_passed[frame_base.into()..].fill(true)
            }
            Capture { function, .. } if is_passed[usize::from(function)] => return true,
            _ => {}
        }
    }
    false
}

impl PartialEq for Prototype {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Prototype {
    pub fn ip(&self, pc: usize) -> u32 {
        self.instructions[pc].1
    }

    pub fn own_scope(&self) -> Option<NonLocals> {
        self.scope.get().cloned().flatten()
    }

    pub fn closure(&self, context: Option<FunctionContext>) -> KValue {
        let (Signature { arguments, optional, flags, .. }, ip) = (self.signature, self.ip(0));
        let (chunk, context) = (self.chunk.clone(), context.map(Ptr::from));
        KValue::Function(KFunction::new(chunk, ip, arguments, optional, flags, context))
    }

    pub fn register_count(&self) -> usize {
        let Some(&(NewFrame { register_count }, ..)) = self.instructions.first() else { return 0 };
        register_count.into()
    }

    /// An iterator may put a pair in the two registers after the frame's last.
    pub fn first_part(&self) -> usize {
        self.register_count() + 2
    }

    /// None for a function that is left to the interpreter.
    pub fn flow(&self) -> Option<&[Facts]> {
        self.flow.get_or_init(|| self.trace().map(|facts| self.with_liveness(facts))).as_deref()
    }

    pub fn facts(&self, pc: usize) -> &Facts {
        &self.flow().expect("only a function with a flow is compiled")[pc]
    }

    fn pc(&self, ip: u32) -> Option<usize> {
        self.instructions.binary_search_by_key(&ip, |it| it.1).ok()
    }

    /// Follows the instructions in order. Only a loop jumps back, and it changes no context.
    fn trace(&self) -> Option<Vec<Facts>> {
        let mut all = vec![Facts::default(); self.instructions.len()];
        let is_plain = self.register_count() <= MAX_REGISTERS && !self.captures_late;
        let first = all.first_mut().filter(|_| is_plain)?;
        first.context = Some(Context::default());
        if self.signature.flags.arg_is_unpacked_tuple() {
            first.temporaries.push((1, 2 + self.signature.captures, 2));
        }
        for (pc, (instruction, _, next)) in self.instructions.iter().enumerate() {
            let Some(mut context) = all[pc].context.clone() else { continue };
            let [mut reads, mut writes] = operands(instruction)?;
            let parts = self.first_part() + context.builders.iter().map(|it| it.1).sum::<usize>();
            let (mut jump, mut base) = (None, 0);
            match *instruction {
                SequenceStart { .. } => context.builders.push((false, 0)),
                StringStart { .. } => context.builders.push((true, 0)),
                SequencePush { .. } | SequencePushN { .. } | StringPush { .. } => {
                    writes.extend(parts..parts + reads.len());
                    let has_room = parts < self.first_part() + MAX_PARTS;
                    context.builders.last_mut().filter(|_| has_room)?.1 += reads.len();
                }
                SequenceToList { .. } | SequenceToTuple { .. } | StringFinish { .. } => {
                    reads.extend(parts - context.builders.pop()?.1..parts);
                }
                TryStart { arg_register, catch_offset } => {
                    jump = Some(next + u32::from(catch_offset));
                    context.catches.push((arg_register, jump?));
                }
                TryEnd => _ = context.catches.pop()?,
                Return { .. } if !context.builders.is_empty() => return None,
                Call { frame_base, .. } | CallInstance { frame_base, .. } => base = frame_base,
                JumpBack { offset } => jump = Some(next - u32::from(offset)),
                Jump { offset }
                | JumpIfTrue { offset, .. }
                | JumpIfFalse { offset, .. }
                | JumpIfNull { offset, .. }
                | IterNext { jump_offset: offset, .. }
                | CheckType { jump_offset: offset, .. } => jump = Some(next + u32::from(offset)),
                _ => {}
            }
            let ends =
                matches!(instruction, Return { .. } | Throw { .. } | Jump { .. } | JumpBack { .. });
            let temporaries = temporaries_after(instruction, &all[pc].temporaries, &writes);
            let named = all[pc].temporaries.iter().filter(|it| reads.contains(&it.0));
            reads.extend(Vec::from_iter(named.flat_map(|it| it.1..it.1 + it.2).map(usize::from)));
            for ip in jump.into_iter().chain((!ends).then_some(*next)) {
                let successor = self.pc(ip)?;
                all[pc].successors.push(successor);
                let facts = &mut all[successor];
                if successor <= pc {
                    let body = &self.instructions[successor..pc];
                    let yields = body.iter().any(|it| matches!(it.0, Yield { .. }));
                    facts.loop_end = Some(pc);
                    facts.can_enter = !yields && context.builders.is_empty();
                }
                let known = facts.context.get_or_insert_with(|| context.clone());
                (*known == context).then_some(())?;
                facts.temporaries.retain(|it| !temporaries.contains(it));
                facts.temporaries.extend(&temporaries);
            }
            let used = reads.iter().chain(&writes).filter(|&&at| at < self.first_part());
            all[pc].step_registers = 1 + used.fold(base.into(), |most, &at| at.max(most));
            (all[pc].reads, all[pc].writes) = (reads, writes);
        }
        Some(all)
    }

    fn with_liveness(&self, mut all: Vec<Facts>) -> Vec<Facts> {
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for pc in (0..all.len()).rev() {
                let Some(context) = &all[pc].context else { continue };
                let mut live = FixedBitSet::with_capacity(self.first_part());
                all[pc].successors.iter().for_each(|&next| live.union_with(&all[next].live));
                live.difference_with(&all[pc].writes.iter().copied().collect());
                if let Some(handler) = context.catches.last().and_then(|it| self.pc(it.1)) {
                    live.union_with(&all[handler].live);
                }
                let parts: usize = context.builders.iter().map(|it| it.1).sum();
                live.extend(self.first_part()..self.first_part() + parts);
                all[pc].live_across = live.clone();
                live.extend(all[pc].reads.iter().copied());
                has_changed |= live != all[pc].live;
                all[pc].live = live;
            }
        }
        all
    }
}

fn temporaries_after(
    it: &Instruction,
    before: &[(usize, u8, u8)],
    writes: &[usize],
) -> Vec<(usize, u8, u8)> {
    let mut after: Vec<_> = before.iter().copied().filter(|it| !writes.contains(&it.0)).collect();
    match *it {
        MakeTempTuple { start, count, .. } => after.push((writes[0], start, count)),
        Copy { source, .. }
        | MakeIterator { iterable: source, .. }
        | IterNext { iterator: source, .. } => {
            let held = before.iter().filter(|it| it.0 == source.into());
            after.extend(held.map(|it| (writes[0], it.1, it.2)));
        }
        _ => {}
    }
    if let IterNext { result: Some(result), temporary_output: true, .. } = *it {
        after.push((result.into(), result + 1, 2));
    }
    after
}

/// The registers that an instruction reads, and those that it may write.
#[rustfmt::skip]
fn operands(instruction: &Instruction) -> Option<[Vec<usize>; 2]> {
    let (reads, writes): (Vec<u8>, Vec<u8>) = match *instruction {
        Error { .. } => return None,
        NewFrame { .. } | SequenceStart { .. } | StringStart { .. } | Jump { .. } | JumpBack { .. }
        | TryEnd => (vec![], vec![]),
        SetNull { register } | SetBool { register, .. } | SetNumber { register, .. }
        | LoadFloat { register, .. } | LoadInt { register, .. } | LoadString { register, .. }
        | LoadNonLocal { register, .. } | MakeTempTuple { register, .. } | MakeMap { register, .. }
        | SequenceToList { register } | SequenceToTuple { register } | StringFinish { register }
        | RangeFull { register } | Function { register, .. } | TryStart { arg_register: register, .. }
            => (vec![], vec![register]),
        Return { register: value } | Yield { register: value } | Throw { register: value }
        | JumpIfTrue { register: value, .. } | JumpIfFalse { register: value, .. }
        | JumpIfNull { register: value, .. } | Debug { register: value, .. }
        | CheckSizeEqual { register: value, .. } | CheckSizeMin { register: value, .. }
        | ExportEntry { entry: value } | SequencePush { value } | StringPush { value, .. }
        | MetaExport { value, .. } | AssertType { value, .. } | CheckType { value, .. }
            => (vec![value], vec![]),
        Import { register } | ImportAll { register } => (vec![register], vec![register]),
        Copy { target: register, source: value } | TempTupleToTuple { register, source: value }
        | RangeTo { register, end: value } | RangeToInclusive { register, end: value }
        | RangeFrom { register, start: value } | MakeIterator { register, iterable: value }
        | Negate { register, value } | Not { register, value } | Size { register, value }
        | TempIndex { register, value, .. } | SliceFrom { register, value, .. }
        | SliceTo { register, value, .. } | Access { register, value, .. }
            => (vec![value], vec![register]),
        Add { register, lhs, rhs } | Subtract { register, lhs, rhs } | Multiply { register, lhs, rhs }
        | Divide { register, lhs, rhs } | Remainder { register, lhs, rhs } | Power { register, lhs, rhs }
        | Less { register, lhs, rhs } | LessOrEqual { register, lhs, rhs } | Equal { register, lhs, rhs }
        | Greater { register, lhs, rhs } | GreaterOrEqual { register, lhs, rhs }
        | NotEqual { register, lhs, rhs } | Range { register, start: lhs, end: rhs }
        | RangeInclusive { register, start: lhs, end: rhs } | Index { register, value: lhs, index: rhs }
        | AccessString { register, value: lhs, key: rhs } => (vec![lhs, rhs], vec![register]),
        AddAssign { lhs, rhs } | SubtractAssign { lhs, rhs } | MultiplyAssign { lhs, rhs }
        | DivideAssign { lhs, rhs } | RemainderAssign { lhs, rhs } | PowerAssign { lhs, rhs }
        | MetaInsert { register: lhs, value: rhs, .. } => (vec![lhs, rhs], vec![lhs]),
        ExportValue { key, value } | MetaExportNamed { name: key, value, .. }
        | Capture { function: key, source: value, .. } => (vec![key, value], vec![]),
        IndexMut { register, index: key, value } | MapInsert { register, key, value }
            => (vec![register, key, value], vec![]),
        MetaInsertNamed { register, value, name, .. } => (vec![register, value, name], vec![register]),
        SequencePushN { start, count } => ((start..start + count).collect(), vec![]),
        Call { result, function, frame_base, arg_count, packed_arg_count }
        | CallInstance { result, function, frame_base, arg_count, packed_arg_count, .. } => {
            let instance = if let CallInstance { instance, .. } = *instruction { Some(instance) } else { None };
            let arguments = (1..=arg_count + packed_arg_count).map(|it| frame_base + it);
            ([function].into_iter().chain(instance).chain(arguments).collect(), vec![result])
        }
        IterNext { result: Some(result), iterator, temporary_output: true, .. }
            => (vec![iterator], vec![iterator, result, result + 1, result + 2]),
        IterNext { result, iterator, .. } => (vec![iterator], [iterator].into_iter().chain(result).collect()),
    };
    Some([reads, writes].map(|all| all.into_iter().map(usize::from).collect()))
}
