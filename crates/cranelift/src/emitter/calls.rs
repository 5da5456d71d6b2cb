//! Calls from machine code to Rust, to C and to routines.

use cranelift_codegen::ir::{
    self as clif, AbiParam, ArgumentExtension, InstBuilder, SigRef, Signature, types,
};
use cranelift_codegen::isa::CallConv;

use super::Emitter;
use crate::helper::{Helper, Wrapper, c_param};
use crate::{Routine, Word};

/// The most arguments of a rare call. The trampoline needs the sixth register for its target.
const RARE_ARGUMENTS: usize = 5;

/// What a call of a helper that returns `()` gives.
const NOTHING: Word = Word::truth(false);

/// The body of the routine through which rare calls go. Its first parameter points to a word that
/// holds the function to call, and then takes the result.
pub(crate) fn trampoline(
    emit: &mut Emitter<'_>,
    [word, arguments @ ..]: [clif::Value; RARE_ARGUMENTS + 1],
) {
    let target = emit.load(types::I64, word, 0);
    let [result] = emit.call(target.into(), &arguments.map(Word::from), [types::I64]);
    emit.store(result, word, 0);
}

impl Emitter<'_> {
    /// Calls a Rust function and gives its result, or zero if it has none. Each argument is
    /// [cast](Self::cast) to its parameter's type. A panic unwinds through the machine code to
    /// whoever called that.
    pub fn call_rust<Params, const N: usize>(
        &mut self,
        helper: impl Helper<Params, N>,
        arguments: [Word; N],
    ) -> Word {
        let Wrapper { address, params, result } = helper.wrap();
        let address = Word::wide(address);
        let call = self.call_as(self.call_conv, address, &arguments, &params, result.as_slice());
        self.builder.inst_results(call).first().map_or(NOTHING, |&result| result.into())
    }

    /// [`call_rust`](Self::call_rust) for a cold path, with at most five arguments and no floats. The
    /// call is slower, but keeps every register, so the code around it is faster.
    pub fn call_rust_rarely<Params, const N: usize>(
        &mut self,
        helper: impl Helper<Params, N>,
        arguments: [Word; N],
    ) -> Word {
        let Wrapper { address, params, result } = helper.wrap();
        let mut types = params.iter().map(|param| param.value_type).chain(result);
        self.expect(types.all(|ty| ty.is_int()), "a rare call neither takes nor gives a float");
        let wide = self.call_through_trampoline(Word::wide(address), arguments, params);
        result.map_or(NOTHING, |ty| self.cast(wide.into(), ty))
    }

    /// Calls a C function whose parameters have the machine types of `arguments`. An `i8` or `i16`
    /// is passed as unsigned; for a signed parameter, extend it to an `i32` first.
    ///
    /// For a Rust function use [`call_rust`](Self::call_rust), because a panic in an `extern "C"` one
    /// ends the process.
    pub fn call<const N: usize>(
        &mut self,
        address: Word,
        arguments: &[Word],
        results: [clif::Type; N],
    ) -> [clif::Value; N] {
        let params: Vec<_> = arguments.iter().map(|&word| self.unsigned_param(word)).collect();
        let call = self.call_as(self.call_conv, address, arguments, &params, &results);
        std::array::from_fn(|position| self.builder.inst_results(call)[position])
    }

    /// [`call`](Self::call) for a cold path, with at most five integers. It keeps every register.
    /// The result is an `i64`, of which only as many bits count as the function returns.
    pub fn call_rarely<const N: usize>(
        &mut self,
        address: Word,
        arguments: [Word; N],
    ) -> clif::Value {
        let params = arguments.map(|word| self.unsigned_param(word));
        self.call_through_trampoline(address, arguments, params)
    }

    /// Calls a routine, with one `i64` for each of its parameters.
    pub fn call_routine(&mut self, routine: &Routine, arguments: &[Word]) {
        self.expect(!self.is_routine(), "a routine cannot call another");
        let fits = arguments.len() == routine.param_count
            && arguments.iter().all(|&word| self.type_of(word) == types::I64);
        self.expect(fits, "a routine takes one `i64` for each of its parameters");
        self.enter_routine(routine, CallConv::PreserveAll, arguments);
    }

    fn unsigned_param(&self, word: Word) -> AbiParam {
        c_param(self.type_of(word), false)
    }

    fn call_through_trampoline<const N: usize>(
        &mut self,
        address: Word,
        arguments: [Word; N],
        params: [AbiParam; N],
    ) -> clif::Value {
        const { assert!(N <= RARE_ARGUMENTS, "a rare call takes at most five arguments") };
        let slot = self.trampoline_word.unwrap_or_else(|| self.stack_slot(1));
        self.trampoline_word = Some(slot);
        let word = self.ins().stack_addr(types::I64, slot, 0);
        self.store(address, word, 0);
        let mut widened = vec![word.into()];
        for (argument, param) in arguments.into_iter().zip(params) {
            let argument = self.cast(argument, param.value_type);
            widened.push(if param.extension == ArgumentExtension::Sext {
                let narrow = self.value(argument);
                self.ins().sextend(types::I64, narrow).into()
            } else {
                self.cast(argument, types::I64)
            });
        }
        self.expect(!self.is_routine(), "a routine cannot make a rare call");
        if let Some(trampoline) = self.trampoline {
            self.enter_routine(trampoline, CallConv::PreserveAll, &widened);
        }
        self.load(types::I64, word, 0)
    }

    /// Calls a routine, relying on it to keep the registers that `call_conv` keeps.
    pub(crate) fn enter_routine(
        &mut self,
        routine: &Routine,
        call_conv: CallConv,
        arguments: &[Word],
    ) {
        if self.routines.iter().all(|known| known.address() != routine.address()) {
            self.routines.push(routine.clone());
        }
        let params = vec![AbiParam::new(types::I64); arguments.len()];
        self.call_as(call_conv, routine.address(), arguments, &params, &[]);
    }

    fn call_as(
        &mut self,
        call_conv: CallConv,
        address: Word,
        arguments: &[Word],
        params: &[AbiParam],
        results: &[clif::Type],
    ) -> clif::Inst {
        let typed = arguments.iter().zip(params);
        let values: Vec<_> = typed.map(|(&word, to)| self.value_as(word, to.value_type)).collect();
        let returns = results.iter().map(|&ty| AbiParam::new(ty)).collect();
        let signature = self.import(Signature { params: params.to_vec(), returns, call_conv });
        let address = self.value(address);
        self.ins().call_indirect(signature, address, &values)
    }

    pub(super) fn import(&mut self, signature: Signature) -> SigRef {
        let imported = &self.builder.func.dfg.signatures;
        if let Some(&known) = self.signatures.iter().find(|&&it| imported[it] == signature) {
            return known;
        }
        let new = self.builder.import_signature(signature);
        self.signatures.push(new);
        new
    }
}
