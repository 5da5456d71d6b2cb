//! The code through which a rare path calls C without disturbing any register.
//!
//! A plain call in a cold block still makes the register allocator split or spill every value that
//! is live there, all floats among them, and it often does so on the hot path.

use cranelift_codegen::ir::{AbiParam, Function, InstBuilder, MemFlagsData, Signature, types};
use cranelift_codegen::isa::{CallConv, TargetIsa};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};

/// The integer arguments that it passes on.
pub(crate) const ARGUMENTS: usize = 5;

/// It takes the address of a word that holds the target and then its result, and the arguments.
pub(crate) fn build(isa: &dyn TargetIsa) -> Function {
    let word = AbiParam::new(types::I64);
    let (mut function, mut context) = (Function::new(), FunctionBuilderContext::new());
    function.signature = Signature::new(CallConv::PreserveAll);
    function.signature.params = vec![word; 1 + ARGUMENTS];

    let mut builder = FunctionBuilder::new(&mut function, &mut context);
    let entry = builder.create_block();
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    let params = builder.block_params(entry).to_vec();
    let call_conv = isa.default_call_conv();
    let signature = Signature { params: vec![word; ARGUMENTS], returns: vec![word], call_conv };
    let signature = builder.import_signature(signature);
    let target = builder.ins().load(types::I64, MemFlagsData::trusted(), params[0], 0);
    let call = builder.ins().call_indirect(signature, target, &params[1..]);
    let result = builder.inst_results(call)[0];
    builder.ins().store(MemFlagsData::trusted(), result, params[0], 0);
    builder.ins().return_(&[]);
    builder.seal_all_blocks();
    builder.finalize(isa.frontend_config());
    function
}
