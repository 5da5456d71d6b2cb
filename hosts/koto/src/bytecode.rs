//! Koto's functions, decoded: what each instruction reads and writes, and what is under way before it.

use std::cell::{OnceCell, RefCell};

use koto_bytecode::{Chunk, FunctionFlags, Instruction, Instruction::*, InstructionReader};
use koto_runtime::hook::{FunctionContext, NonLocals};
use koto_runtime::{KFunction, KList, KValue, KotoVm, Ptr};
use rustc_hash::FxHashMap;
use unheap_jit::registers::{Flow, Usage};

/// The VM counts registers in a byte, and a step needs a few above those of the frame.
const MAX_REGISTERS: usize = 200;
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
    /// By the offset of a call and the name of the consumer that it called.
    pub consumers: RefCell<FxHashMap<(u32, &'static str), Consumer>>,
    analysis: OnceCell<Option<(Flow, Vec<Facts>)>>,
}

/// How many values a call has consumed since it last reported to the ledger, and its stand-in once it is hot.
type Consumer = (usize, Option<KValue>);

/// How a function is called. Its `captures` start with the defaults of the optional arguments.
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
    /// How many registers the VM needs to execute it.
    pub step_registers: usize,
    /// None if the instruction is unreachable.
    pub context: Option<Context>,
    /// A temporary tuple names a run of registers. Here is each register that may hold one, and the run.
    pub temporaries: Vec<(usize, u8, u8)>,
    /// Whether a loop that starts here can be compiled alone.
    pub can_enter: bool,
}

/// Decodes a chunk's functions.
pub fn decode(chunk: &Ptr<Chunk>) -> Vec<Prototype> {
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
        let (chunk, (scope, consumers, analysis)) = (reader.chunk, Default::default());
        let captures_late = captures_late(&instructions);
        prototypes.push(Prototype {
            chunk,
            instructions,
            signature,
            scope,
            captures_late,
            consumers,
            analysis,
        });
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

pub fn nulls(count: usize) -> KList {
    KList::with_data((0..count).map(|_| KValue::Null).collect())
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

    /// Whether its code is valid for a closure or a frame with this scope.
    pub fn is_in_scope(&self, scope: &Option<NonLocals>) -> bool {
        let [own, other] = [self.scope.get_or_init(|| scope.clone()), scope];
        own.as_ref().map(NonLocals::pointers) == other.as_ref().map(NonLocals::pointers)
    }

    /// A closure in its own scope, whose captures are null.
    pub fn closure(&self) -> KValue {
        let Signature { arguments, optional, captures, flags } = self.signature;
        let (captures, non_locals) =
            ((captures > 0).then(|| nulls(captures.into())), self.own_scope());
        let has_context = captures.is_some() || non_locals.is_some();
        let context = has_context.then(|| FunctionContext { captures, non_locals }.into());
        let (chunk, ip) = (self.chunk.clone(), self.ip(0));
        KValue::Function(KFunction::new(chunk, ip, arguments, optional, flags, context))
    }

    /// Puts the VM at an instruction.
    #[inline]
    pub fn enter(&self, vm: &mut KotoVm, pc: usize) {
        vm.move_to(&self.chunk, self.ip(pc), self.ip(pc));
    }

    pub fn register_count(&self) -> usize {
        let Some(&(NewFrame { register_count }, ..)) = self.instructions.first() else { return 0 };
        register_count.into()
    }

    /// An iterator may put a pair in the two registers after the frame's last.
    pub fn first_part(&self) -> usize {
        self.register_count() + 2
    }

    /// False for a function that is left to the interpreter, and has no flow or facts.
    pub fn is_compilable(&self) -> bool {
        self.analysis.get_or_init(|| self.analyze()).is_some()
    }

    pub fn flow(&self) -> &Flow {
        &self.analysis.get().and_then(Option::as_ref).expect("it is compilable").0
    }

    pub fn facts(&self, pc: usize) -> &Facts {
        &self.analysis.get().and_then(Option::as_ref).expect("it is compilable").1[pc]
    }

    fn pc(&self, ip: u32) -> Option<usize> {
        self.instructions.binary_search_by_key(&ip, |it| it.1).ok()
    }

    /// Follows the instructions in order. Only a loop jumps back, and it changes no context.
    fn analyze(&self) -> Option<(Flow, Vec<Facts>)> {
        let mut all = vec![Facts::default(); self.instructions.len()];
        let mut usages = vec![Usage::default(); all.len()];
        let is_plain = self.register_count() <= MAX_REGISTERS && !self.captures_late;
        let first = all.first_mut().filter(|_| is_plain)?;
        first.context = Some(Context::default());
        if self.signature.flags.arg_is_unpacked_tuple() {
            first.temporaries.push((1, 2 + self.signature.captures, 2));
        }
        for (pc, (instruction, ..)) in self.instructions.iter().enumerate() {
            let Some(mut context) = all[pc].context.clone() else { continue };
            let mut usage = self.usage(pc, &mut context)?;
            let temporaries = temporaries_after(instruction, &all[pc].temporaries, &usage.writes);
            let named = all[pc].temporaries.iter().filter(|it| usage.reads.contains(&it.0));
            let named = Vec::from_iter(named.flat_map(|it| it.1..it.1 + it.2).map(usize::from));
            usage.reads.extend(named);
            for successor in usage.successors(pc) {
                let facts = all.get_mut(successor)?;
                if let Some(body) = self.instructions.get(successor..pc) {
                    let yields = body.iter().any(|it| matches!(it.0, Yield { .. }));
                    facts.can_enter = !yields && context.builders.is_empty();
                }
                (*facts.context.get_or_insert_with(|| context.clone()) == context).then_some(())?;
                facts.temporaries.retain(|it| !temporaries.contains(it));
                facts.temporaries.extend(&temporaries);
            }
            let base = match *instruction {
                Call { frame_base, .. } | CallInstance { frame_base, .. } => frame_base.into(),
                _ => 0,
            };
            let used =
                usage.reads.iter().chain(&usage.writes).filter(|&&at| at < self.first_part());
            (all[pc].step_registers, usages[pc]) =
                (1 + used.fold(base, |last, &at| at.max(last)), usage);
        }
        Some((Flow::new(usages).ok()?, all))
    }

    /// What an instruction does with registers and control. Turns its context into that of the next.
    fn usage(&self, pc: usize, context: &mut Context) -> Option<Usage> {
        let (instruction, _, next) = &self.instructions[pc];
        let (mut usage, ahead) = (operands(instruction)?, |offset| next + u32::from(offset));
        let parts = self.first_part() + context.builders.iter().map(|it| it.1).sum::<usize>();
        usage.keeps = self.first_part()..parts;
        usage.handler = context.catches.last().and_then(|it| self.pc(it.1));
        usage.falls_through =
            !matches!(instruction, Return { .. } | Throw { .. } | Jump { .. } | JumpBack { .. });
        match *instruction {
            SequenceStart { .. } => context.builders.push((false, 0)),
            StringStart { .. } => context.builders.push((true, 0)),
            SequencePush { .. } | SequencePushN { .. } | StringPush { .. } => {
                usage.writes.extend(parts..parts + usage.reads.len());
                let has_room = parts < self.first_part() + MAX_PARTS;
                context.builders.last_mut().filter(|_| has_room)?.1 += usage.reads.len();
            }
            SequenceToList { .. } | SequenceToTuple { .. } | StringFinish { .. } => {
                usage.reads.extend(parts - context.builders.pop()?.1..parts);
            }
            TryStart { arg_register, catch_offset } => {
                usage.jump = Some(self.pc(ahead(catch_offset))?);
                context.catches.push((arg_register, ahead(catch_offset)));
            }
            TryEnd => _ = context.catches.pop()?,
            Return { .. } if !context.builders.is_empty() => return None,
            JumpBack { offset } => usage.jump = Some(self.pc(next - u32::from(offset))?),
            Jump { offset }
            | JumpIfTrue { offset, .. }
            | JumpIfFalse { offset, .. }
            | JumpIfNull { offset, .. }
            | IterNext { jump_offset: offset, .. }
            | CheckType { jump_offset: offset, .. } => usage.jump = Some(self.pc(ahead(offset))?),
            _ => {}
        }
        Some(usage)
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
fn operands(instruction: &Instruction) -> Option<Usage> {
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
    Some(Usage::new(reads.into_iter().map(usize::from), writes.into_iter().map(usize::from)))
}
