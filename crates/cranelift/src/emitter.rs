//! What a host writes its machine code with.

mod branches;
mod calls;
mod codes;
mod homes;
mod linkage;

use std::collections::HashMap;
use std::sync::OnceLock;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::{
    self as clif, InstBuilder, InstructionData, MemFlagsData, Opcode, SigRef, StackSlotData,
    StackSlotKind, types,
};
use cranelift_codegen::isa::{CallConv, TargetIsa};
use cranelift_frontend::{FuncInstBuilder, FunctionBuilder};
use unheap::analysis::Frequencies;
use unheap::ir::{Block, Function, Inst, Module};

pub(crate) use self::calls::trampoline;
pub(crate) use self::homes::Home;
use self::linkage::Registers;
pub(crate) use self::linkage::{RegisterCall, Returned};
use crate::code::Callees;
use crate::held::truncate;
use crate::{Error, Held, Link, Routine, Word};

/// Appends Cranelift instructions for the IR instruction that is being lowered.
///
/// A host may add blocks of its own, as long as it ends in one that is still open. It need not seal
/// them. A misuse of these methods becomes the error of the compilation.
pub struct Emitter<'a> {
    pub(crate) builder: FunctionBuilder<'a>,
    pub(crate) module: &'a Module,
    pub(crate) function: &'a Function,
    pub(crate) inst: Option<Inst>,
    pub(crate) payload_type: clif::Type,
    /// The blocks at which the current instruction throws, each with its exception.
    pub(crate) throws: Vec<(clif::Block, Held)>,
    /// The blocks at which the current instruction leaves through its frame state.
    pub(crate) leaves: Vec<clif::Block>,
    /// Whether the current instruction may take the exit of the guard after it.
    pub(crate) may_exit_early: bool,
    /// The block of that exit, if the host has asked for it.
    pub(crate) early_exit: Option<clif::Block>,
    pub(crate) arguments: Vec<clif::Value>,
    /// The words of the current instruction's operands that a collector may change, and where it does.
    pub(crate) homes: Vec<(Word, Home)>,
    pub(crate) frequencies: Option<&'a Frequencies>,
    /// The calling convention of C on this system.
    call_conv: CallConv,
    /// None if the function has the convention of an [`Entry`](crate::Entry).
    registers: Option<Registers>,
    routines: Vec<Routine>,
    /// By their addresses.
    links: HashMap<usize, Link>,
    signatures: Vec<SigRef>,
    is_cold: bool,
    /// The routine that makes rare calls. There is none while a routine is being built.
    pub(crate) trampoline: Option<&'a Routine>,
    /// The stack slot in which the trampoline finds the function to call, and leaves its result.
    trampoline_word: Option<clif::StackSlot>,
    /// The first thing that the host did wrong.
    misuse: OnceLock<&'static str>,
}

impl<'a> Emitter<'a> {
    /// Starts the entry block.
    pub(crate) fn new(
        mut builder: FunctionBuilder<'a>,
        module: &'a Module,
        function: &'a Function,
        call_conv: CallConv,
    ) -> Self {
        let entry = builder.create_block();
        builder.append_block_params_for_function_params(entry);
        let arguments = builder.block_params(entry).to_vec();
        builder.switch_to_block(entry);
        builder.ensure_inserted_block();
        Self {
            builder,
            module,
            function,
            inst: None,
            payload_type: types::I64,
            throws: Vec::new(),
            leaves: Vec::new(),
            may_exit_early: false,
            early_exit: None,
            arguments,
            homes: Vec::new(),
            signatures: Vec::new(),
            is_cold: false,
            trampoline: None,
            frequencies: None,
            call_conv,
            registers: None,
            routines: Vec::new(),
            links: HashMap::new(),
            trampoline_word: None,
            misuse: OnceLock::new(),
        }
    }

    /// Unless `holds`, records the host's mistake, which [`check`](Self::check) turns into an error.
    pub(crate) fn expect(&self, holds: bool, misuse: &'static str) {
        if !holds {
            self.misuse.get_or_init(|| misuse);
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.misuse.get().map_or(Ok(()), |misuse| Err(Error::new(misuse)))
    }

    fn is_routine(&self) -> bool {
        self.trampoline.is_none()
    }

    fn argument(&self, position: usize) -> clif::Value {
        self.expect(!self.is_routine(), "a routine has no context, frame or transfer words");
        self.arguments[if self.is_routine() { 0 } else { position }]
    }

    fn offset(&self, offset: usize) -> i32 {
        self.expect(i32::try_from(offset).is_ok(), "an offset or a size must be less than 2 GiB");
        offset as i32
    }

    /// Ends a function that has been [sealed](Self::seal).
    pub(crate) fn finalize(mut self, isa: &dyn TargetIsa) -> Callees {
        self.localize_transfer_address();
        self.builder.finalize(isa.frontend_config());
        Callees { _routines: self.routines, _links: self.links.into_values().collect() }
    }

    /// How often a block of the function runs, for each run of its entry.
    pub fn frequency(&self, block: Block) -> f32 {
        self.frequencies.map_or(1.0, |frequencies| frequencies.block(block))
    }

    /// The module of the function.
    pub fn module(&self) -> &'a Module {
        self.module
    }

    /// The function that is being lowered.
    pub fn function(&self) -> &'a Function {
        self.function
    }

    /// The instruction that is being lowered; none in the prologue and in shared exit code.
    pub fn inst(&self) -> Option<Inst> {
        self.inst
    }

    /// The first argument of the [`Entry`](crate::Entry), whose meaning is the host's.
    pub fn context(&self) -> clif::Value {
        self.argument(0)
    }

    /// The second argument of the [`Entry`](crate::Entry), by which the host finds the slots.
    pub fn frame(&self) -> clif::Value {
        self.argument(1)
    }

    /// The third argument of the [`Entry`](crate::Entry): the words of arguments and results. A
    /// [linkable](crate::Host::is_linkable) function has its own, which hold the arguments only in
    /// [`Host::too_deep`](crate::Host::too_deep).
    pub fn transfer(&self) -> clif::Value {
        self.registers.as_ref().map_or_else(|| self.argument(2), |registers| registers.transfer)
    }

    /// The machine type in which to load the payload of this instruction's `any` result: that of a
    /// float if it will be unboxed as one.
    pub fn payload_type(&self) -> clif::Type {
        self.payload_type
    }

    /// Cranelift's builder.
    pub fn builder(&mut self) -> &mut FunctionBuilder<'a> {
        &mut self.builder
    }

    /// Appends one instruction.
    pub fn ins(&mut self) -> FuncInstBuilder<'_, 'a> {
        self.builder.ins()
    }

    /// The machine type of a word.
    pub fn type_of(&self, word: Word) -> clif::Type {
        match word {
            Word::Known(ty, _) => ty,
            Word::Computed(value) => self.builder.func.dfg.value_type(value),
        }
    }

    /// A word as a Cranelift value. A constant is emitted again at each use, so that it holds no
    /// register in between.
    pub fn value(&mut self, word: Word) -> clif::Value {
        match word {
            Word::Computed(value) => value,
            Word::Known(types::F64, bits) => self.ins().f64const(Ieee64::with_bits(bits)),
            Word::Known(types::F32, bits) => self.ins().f32const(Ieee32::with_bits(bits as u32)),
            Word::Known(ty, bits) => self.ins().iconst(ty, bits as i64),
        }
    }

    /// The same bits in another machine type, truncated or zero-extended.
    pub fn cast(&mut self, word: Word, to: clif::Type) -> Word {
        let Word::Computed(mut value) = word else {
            return Word::Known(to, truncate(word.known().unwrap_or(0), to));
        };
        if self.type_of(word) == to {
            return word;
        }
        value = self.before_bitcast(value);
        let from = self.type_of(value.into());
        if from.bits() != to.bits() {
            value = self.bitcast(value, from.as_int());
            value = if from.bits() < to.bits() {
                self.ins().uextend(to.as_int(), value)
            } else {
                self.ins().ireduce(to.as_int(), value)
            };
        }
        self.bitcast(value, to).into()
    }

    /// [`cast`](Self::cast), then [`value`](Self::value).
    pub fn value_as(&mut self, word: Word, ty: clif::Type) -> clif::Value {
        let word = self.cast(word, ty);
        self.value(word)
    }

    /// The operand of the bitcast that made `value`, or else `value` itself.
    fn before_bitcast(&self, value: clif::Value) -> clif::Value {
        let dfg = &self.builder.func.dfg;
        match dfg.value_def(value).inst().map(|inst| dfg.insts[inst]) {
            Some(InstructionData::LoadNoOffset { opcode: Opcode::Bitcast, arg, .. }) => arg,
            _ => value,
        }
    }

    fn bitcast(&mut self, value: clif::Value, to: clif::Type) -> clif::Value {
        if self.type_of(value.into()) == to {
            return value;
        }
        self.ins().bitcast(to, MemFlagsData::new(), value)
    }

    /// Compares an integer with a constant, which is truncated to its width.
    pub fn compare_with(&mut self, cond: IntCC, word: Word, constant: u64) -> clif::Value {
        let ty = self.type_of(word);
        let (left, right) = (self.value(word), self.value_as(Word::wide(constant), ty));
        self.ins().icmp(cond, left, right)
    }

    /// Whether an `i32` is among the codes `inside`, given that it is otherwise among those
    /// `outside`. It emits the cheapest test that tells the two apart.
    pub fn is_among(&mut self, code: Word, inside: &[u32], outside: &[u32]) -> Word {
        match code.known() {
            Some(known) => Word::truth(inside.contains(&(known as u32))),
            None if inside.is_empty() || outside.is_empty() => Word::truth(outside.is_empty()),
            None => codes::separate(self, code, inside, outside),
        }
    }

    /// Loads from an aligned address that cannot fault.
    pub fn load(&mut self, ty: clif::Type, address: impl Into<Word>, offset: usize) -> clif::Value {
        let (address, offset) = (self.value(address.into()), self.offset(offset));
        self.ins().load(ty, MemFlagsData::trusted(), address, offset)
    }

    /// Stores a word, in the width of its own machine type, to an aligned address that cannot fault.
    pub fn store(&mut self, word: impl Into<Word>, address: impl Into<Word>, offset: usize) {
        let word = match word.into() {
            Word::Known(ty, bits) => Word::Known(ty.as_int(), bits),
            Word::Computed(value) => self.before_bitcast(value).into(),
        };
        let (value, address) = (self.value(word), self.value(address.into()));
        let offset = self.offset(offset);
        self.ins().store(MemFlagsData::trusted(), value, address, offset);
    }

    /// Stores a word zero-extended to 64 bits.
    pub(crate) fn store_wide(&mut self, word: Word, address: impl Into<Word>, offset: usize) {
        let is_wide = self.type_of(word).bits() == 64;
        let word = if is_wide { word } else { self.cast(word, types::I64) };
        self.store(word, address, offset);
    }

    /// The address of this many 64-bit words in the native frame.
    pub fn scratch(&mut self, words: usize) -> clif::Value {
        let slot = self.stack_slot(words);
        self.ins().stack_addr(types::I64, slot, 0)
    }

    /// The address of a stack slot that many instructions use in turn. Makes it, or grows it, so that it
    /// has at least this many words.
    pub fn shared_scratch(
        &mut self,
        slot: &mut Option<clif::StackSlot>,
        words: usize,
    ) -> clif::Value {
        let slot = *slot.get_or_insert_with(|| self.stack_slot(0));
        let size = &mut self.builder.func.sized_stack_slots[slot].size;
        *size = (*size).max(8 * words as u32);
        self.ins().stack_addr(types::I64, slot, 0)
    }

    /// This many 64-bit words in the native frame.
    pub fn stack_slot(&mut self, words: usize) -> clif::StackSlot {
        let bytes = self.offset(words.saturating_mul(8)) as u32;
        let data = StackSlotData::new(StackSlotKind::ExplicitSlot, bytes, 3);
        self.builder.create_sized_stack_slot(data)
    }

    /// A new block, which is cold if the current one is.
    pub fn block(&mut self) -> clif::Block {
        if self.is_cold { self.cold_block() } else { self.builder.create_block() }
    }

    /// A new cold block, which Cranelift places after the hot code.
    pub fn cold_block(&mut self) -> clif::Block {
        let block = self.builder.create_block();
        self.builder.set_cold_block(block);
        block
    }

    /// Continues emitting in another block. The current one must have ended.
    pub fn switch_to(&mut self, block: clif::Block) {
        self.is_cold = self.builder.func.layout.is_cold(block);
        self.builder.switch_to_block(block);
    }

    /// While a load or a declared operation is lowered whose result the next instruction guards with
    /// `guard_type`, or for an operation with `guard` or `guard_not`: the block at which that guard exits.
    /// There is none if its frame state holds the result, or if the operation may collect or has a
    /// frame state of its own.
    ///
    /// A host may go there in place of a slow path, such as a search for a field that is not where the
    /// profile saw it, or from a slow path that has failed. If it then gives a [`Word::Known`] truth or
    /// code, the guard has no code of its own.
    pub fn exit_of_next_guard(&mut self) -> Option<clif::Block> {
        if self.may_exit_early && self.early_exit.is_none() {
            self.early_exit = Some(self.cold_block());
        }
        self.early_exit.filter(|_| self.may_exit_early)
    }

    /// Ends the block by throwing an `any` from the current declared operation: to its exception edge,
    /// or out of the function.
    pub fn throw(&mut self, exception: Held) {
        let block = self.end_call_abruptly("only a call or a declared operation can throw");
        self.throws.push((block, exception));
    }

    /// Ends the block as if the current declared operation were a callee that has exited: this function
    /// and each caller leave through their frame states, which say what references they hold.
    pub fn leave(&mut self) {
        let block = self.end_call_abruptly("only a call or a declared operation can leave");
        self.leaves.push(block);
    }

    /// Jumps to a new cold block, which the lowering of the current call fills.
    fn end_call_abruptly(&mut self, misuse: &'static str) -> clif::Block {
        self.expect(self.inst.is_some_and(|inst| self.function.op(inst).is_call()), misuse);
        let block = self.cold_block();
        self.ins().jump(block, &[]);
        block
    }
}
