//! Our builder and default pipeline against Cranelift's front end and `optimize`, on the same
//! programs. `cargo bench --bench peers` runs this among the other peers.

#[path = "../../../benches/support/mod.rs"]
mod support;

use std::path::Path;

use cranelift_codegen::Context;
use cranelift_codegen::ir::condcodes::IntCC::SignedLessThan;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{
    AbiParam, Function, InstBuilder, MemFlagsData, StackSlotData, StackSlotKind, Type, Value,
};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use support::workloads::objects::{self, DEPTH, FIELDS, Step};
use support::workloads::{FAMILIES, Family, Workload, dumps};
use support::{Arguments, cpu_seconds, minima, short, table_head, time_pipeline};
use unheap::passes::{Optimizer, Pipeline};
use unheap_cranelift::ready::{Heap, Runtime};
use unheap_cranelift::{Compiler, Options};

/// Both sides reuse their contexts, as a JIT would.
struct Contestants<'a> {
    isa: &'a dyn TargetIsa,
    context: Context,
    frontend: FunctionBuilderContext,
    optimizer: Optimizer,
}

fn main() {
    let Some(arguments) = Arguments::read() else { return };
    let mut flags = settings::builder();
    flags.set("opt_level", "speed").unwrap();
    flags.set("enable_verifier", "false").unwrap();
    let isa = cranelift_native::builder().unwrap().finish(settings::Flags::new(flags)).unwrap();
    let (context, frontend, optimizer) =
        (Context::new(), FunctionBuilderContext::new(), Optimizer::default());
    let mut contestants = Contestants { isa: &*isa, context, frontend, optimizer };
    let columns = [
        "Program",
        "default pipeline",
        "Cranelift `optimize`",
        "Ratio",
        "`Builder`",
        "`cranelift-frontend`",
        "Ratio",
    ];
    println!("{}", table_head(columns));
    for family in FAMILIES {
        let Family::Objects(name, steps) = family else { continue };
        for size in [1_000, 10_000] {
            let (steps, workload) = (steps(size), family.build(size));
            let theirs = contestants.build(&steps, false);
            let optimizing = cells(contestants.optimize(&workload, &theirs), workload.insts);
            // Without an escape analysis by hand, nodes cannot be variables.
            let building = (!objects::has_nodes(&steps)).then(|| {
                let round = || {
                    [
                        cpu_seconds(|| objects::build_from_variables(&steps)),
                        cpu_seconds(|| contestants.build(&steps, true)),
                    ]
                };
                cells(minima(round), workload.insts)
            });
            println!(
                "| {name} {} | {optimizing} | {} |",
                short(size),
                building.unwrap_or("- | - | -".into())
            );
        }
    }
    let committed = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../benches/lua");
    let real = dumps(arguments.dumps.as_ref().unwrap_or(&committed));
    let mut compiler = Compiler::new(Options::new()).unwrap();
    let mut total = [0.0; 2];
    for workload in &real {
        let mut runtime =
            Runtime::new(Heap::new(workload.module.clone()).unwrap(), &mut compiler).unwrap();
        let (func, body) =
            (workload.module.funcs().next().unwrap(), workload.bodies().next().unwrap());
        runtime.define(func, body.clone(), &mut compiler).unwrap();
        let times = contestants.optimize(workload, compiler.latest_function());
        total = [total[0] + times[0], total[1] + times[1]];
    }
    let insts = real.iter().map(|workload| workload.insts).sum();
    println!("| {} Lua functions | {} | - | - | - |", real.len(), cells(total, insts));
}

fn cells([ours, theirs]: [f64; 2], insts: usize) -> String {
    let per_inst = 1e9 / insts as f64;
    format!("{:.0} | {:.0} | {:.2}", ours * per_inst, theirs * per_inst, ours / theirs)
}

#[derive(Clone, Copy)]
enum Object {
    Memory(Value),
    Variables([Variable; FIELDS]),
}

impl Object {
    fn get(self, builder: &mut FunctionBuilder<'_>, field: usize, ty: Type) -> Value {
        match self {
            Object::Memory(address) => {
                builder.ins().load(ty, MemFlagsData::trusted(), address, field as i32 * 8)
            }
            Object::Variables(variables) => builder.use_var(variables[field]),
        }
    }

    fn set(self, builder: &mut FunctionBuilder<'_>, field: usize, value: Value) {
        match self {
            Object::Memory(address) => {
                _ = builder.ins().store(MemFlagsData::trusted(), value, address, field as i32 * 8)
            }
            Object::Variables(variables) => builder.def_var(variables[field], value),
        }
    }
}

impl Contestants<'_> {
    fn optimize(&mut self, ours: &Workload, theirs: &Function) -> [f64; 2] {
        let pipeline = Pipeline::default();
        minima(|| {
            let our_time = time_pipeline(&mut self.optimizer, &pipeline, ours);
            self.context.clear();
            self.context.func = theirs.clone();
            [
                our_time,
                cpu_seconds(|| self.context.optimize(self.isa, &mut Default::default()).unwrap()),
            ]
        })
    }

    /// The program with its objects in stack slots, or with a variable for each field.
    fn build(&mut self, steps: &[Step], uses_variables: bool) -> Function {
        let mut function = Function::new();
        function.signature.call_conv = self.isa.default_call_conv();
        function.signature.params = vec![AbiParam::new(I32); 2];
        function.signature.returns = vec![AbiParam::new(I32)];
        let mut builder = FunctionBuilder::new(&mut function, &mut self.frontend);
        let entry = builder.create_block();
        builder.append_block_params_for_function_params(entry);
        builder.switch_to_block(entry);
        builder.seal_block(entry);
        let result = emit(&mut builder, steps, uses_variables);
        builder.ins().return_(&[result]);
        builder.finalize(self.isa.frontend_config());
        function
    }
}

fn emit(builder: &mut FunctionBuilder<'_>, steps: &[Step], uses_variables: bool) -> Value {
    let &[scale, trips] = builder.block_params(builder.current_block().unwrap()) else {
        unreachable!()
    };
    let (mut acc, mut counters, mut pending) = (scale, [scale; DEPTH], Vec::new());
    let mut objects = vec![Object::Memory(scale); steps.len()];
    for &step in steps {
        match step {
            Step::New { object } | Step::Node { object, .. } => {
                objects[object] = if uses_variables {
                    Object::Variables([(); FIELDS].map(|()| builder.declare_var(I32)))
                } else {
                    let slot = builder.create_sized_stack_slot(StackSlotData::new(
                        StackSlotKind::ExplicitSlot,
                        32,
                        3,
                    ));
                    Object::Memory(builder.ins().stack_addr(I64, slot, 0))
                };
                let first = match step {
                    Step::Node { child, .. } => match child.map(|child| objects[child]) {
                        Some(Object::Memory(child)) => child,
                        _ => builder.ins().iconst(I64, 0),
                    },
                    _ => acc,
                };
                objects[object].set(builder, 0, first);
                (1..FIELDS).for_each(|field| objects[object].set(builder, field, acc));
            }
            Step::Store { object, field, mask } => {
                let mask = builder.ins().iconst(I32, i64::from(mask));
                let value = builder.ins().bxor(acc, mask);
                objects[object].set(builder, field, value);
            }
            Step::Read { object, field } => {
                let value = objects[object].get(builder, field, I32);
                acc = builder.ins().iadd(acc, value);
            }
            Step::Bump { object, field, depth } => {
                let old = objects[object].get(builder, field, I32);
                let value = builder.ins().iadd(old, counters[depth]);
                objects[object].set(builder, field, value);
            }
            Step::Follow { object, parent } => {
                objects[object] = Object::Memory(objects[parent].get(builder, 0, I64))
            }
            Step::Scale => acc = builder.ins().imul(acc, scale),
            Step::If { limit } => {
                let [then, otherwise, merge] = [(); 3].map(|()| builder.create_block());
                let limit = builder.ins().iconst(I32, i64::from(limit));
                let condition = builder.ins().icmp(SignedLessThan, acc, limit);
                builder.ins().brif(condition, then, &[], otherwise, &[]);
                builder.seal_block(then);
                builder.seal_block(otherwise);
                builder.switch_to_block(then);
                pending.extend([merge, otherwise]);
            }
            Step::Else => {
                let otherwise = pending.pop().unwrap();
                builder.ins().jump(pending[pending.len() - 1], &[]);
                builder.switch_to_block(otherwise);
            }
            Step::EndIf => {
                let merge = pending.pop().unwrap();
                builder.ins().jump(merge, &[]);
                builder.seal_block(merge);
                builder.switch_to_block(merge);
            }
            Step::Loop { depth } => {
                let (header, zero) = (builder.create_block(), builder.ins().iconst(I32, 0));
                counters[depth] = builder.append_block_param(header, I32);
                builder.ins().jump(header, &[zero.into()]);
                builder.switch_to_block(header);
                pending.push(header);
            }
            Step::EndLoop { depth } => {
                let (header, exit) = (pending.pop().unwrap(), builder.create_block());
                let one = builder.ins().iconst(I32, 1);
                let next = builder.ins().iadd(counters[depth], one);
                let more = builder.ins().icmp(SignedLessThan, next, trips);
                builder.ins().brif(more, header, &[next.into()], exit, &[]);
                builder.seal_block(header);
                builder.seal_block(exit);
                builder.switch_to_block(exit);
            }
        }
    }
    acc
}
