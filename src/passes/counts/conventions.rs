//! Infers who owns the arguments and results of a module's internal functions.
//!
//! A result is borrowed if the function writes nothing and finds it by loads from one parameter. A
//! parameter is owned if the function may hand it over, as to a field, to its caller, or to an owned
//! parameter of another function. That is a backward problem on the sparse solver, over the values of
//! all the functions at once, so recursion needs no special case.

use rustc_hash::FxHashSet;

use crate::analysis::{Cfg, Summaries, components, mentioned_funcs};
use crate::dataflow::{SparseAnalysis, SparseSolution};
use crate::ir::{
    Entity, EntitySet, Func, Function, Module, Op, SideTable, Value, ValueDef, entity,
};

/// How many parameters are tried as the lender of a result, and for how many results.
const MAX_TRIES: usize = 4;

/// Changes the convention only of plain functions whose callers are all plain.
pub(in crate::passes) fn infer_conventions(module: &mut Module, summaries: &mut Summaries) {
    let mut open = EntitySet::new();
    let is_plain = |func| module.body(func).is_some_and(|body| !body.is_counted());
    for func in module.funcs().filter(|&func| module.func(func).is_internal() && is_plain(func)) {
        open.insert(func);
    }
    for body in module.funcs().filter_map(|func| module.body(func)).filter(|it| it.is_counted()) {
        mentioned_funcs(body).for_each(|callee| _ = open.remove(callee));
    }
    summaries.compute(module, open.iter());
    let in_tail_calls = in_tail_calls(module);
    let callees_first = components(module, open.iter(), |func| open.contains(func));
    for func in callees_first.into_iter().flat_map(|component| component.funcs) {
        if summaries.of(func).writes().is_empty() && !in_tail_calls.contains(func) {
            borrow_results(module, func);
        }
    }
    own_params(module, &open);
}

/// The callers and callees of tail calls. After such a call nothing could retain a borrowed result.
fn in_tail_calls(module: &Module) -> EntitySet<Func> {
    let mut found = EntitySet::new();
    for (func, body) in module.funcs().filter_map(|func| Some((func, module.body(func)?))) {
        for call in body.tail_calls() {
            found.insert(func);
            if let Op::Call(callee, _) = body.op(call) {
                found.insert(callee);
            }
        }
    }
    found
}

fn body(module: &Module, func: Func) -> &Function {
    module.body(func).expect("only functions with a body are looked at")
}

/// The values that a value may be equal to: the inputs of a merge, or the argument of a box or a
/// refinement.
fn inputs(function: &Function, module: &Module, cfg: &Cfg, value: Value) -> Vec<Value> {
    match function.def(value) {
        ValueDef::Param(block, position) => cfg.incoming_args(function, block, position).collect(),
        ValueDef::Result(inst, _) if function.op(inst) == Op::Select => {
            function.args(inst)[1..].into()
        }
        ValueDef::Result(inst, _) => function.renamed_by(inst, module).into_iter().collect(),
        ValueDef::Const(_) => Vec::new(),
    }
}

fn borrow_results(module: &mut Module, func: Func) {
    let (decl, cfg) = (module.func(func), Cfg::new(body(module, func)));
    let mut convention = decl.convention().clone();
    let counted = |types: &[_]| -> Vec<usize> {
        (0..types.len()).filter(|&at| module.may_be_counted(types[at])).take(MAX_TRIES).collect()
    };
    for result in counted(decl.results()) {
        let mut lenders = counted(decl.params()).into_iter().filter(|&param| {
            decl.convention().lender(result).is_none()
                && !decl.convention().owns_param(param)
                && is_found_in(module, func, &cfg, result, param)
        });
        if let Some(param) = lenders.next() {
            convention = convention.with_borrowed_result(result, param);
        }
    }
    module.set_convention(func, convention);
}

/// Whether everything counted that a function returns at a position is a parameter, or is held by it.
fn is_found_in(module: &Module, func: Func, cfg: &Cfg, result: usize, param: usize) -> bool {
    let function = body(module, func);
    let lender = function.params(function.entry())[param];
    let returns = function.all_insts().filter(|&inst| function.op(inst) == Op::Return);
    let mut work: Vec<Value> = returns.map(|inst| function.args(inst)[result]).collect();
    let mut seen = EntitySet::new();
    while let Some(value) = work.pop() {
        if value == lender || !module.may_be_counted(function.type_of(value)) || !seen.insert(value)
        {
            continue;
        }
        let holder = match function.def(value) {
            ValueDef::Result(inst, position) => match function.op(inst) {
                Op::Load(field) | Op::LoadElement(field) => {
                    module.layout(module.field(field).layout()).is_counted().then_some(0)
                }
                Op::Call(callee, _) if (callee, position) == (func, result) => Some(param),
                _ => function.lender(inst, position, module),
            }
            .map(|holder| vec![function.args(inst)[holder]]),
            _ => None,
        };
        match holder.unwrap_or_else(|| inputs(function, module, cfg, value)) {
            sources if sources.is_empty() => return false,
            sources => work.extend(sources),
        }
    }
    true
}

entity! {
    /// A value of one of the functions.
    struct Node "node"
}

/// Pairs of nodes, sorted: if the first is handed over, so is the second.
struct HandedOver(Vec<(usize, usize)>);

impl SparseAnalysis for HandedOver {
    type Node = Node;
    type State = bool;

    fn initial(&self, _: Node) -> bool {
        false
    }

    fn join(&self, _: Node, state: &mut bool, other: &bool) -> bool {
        *other && !std::mem::replace(state, true)
    }

    fn transfer(&mut self, node: Node, solution: &mut SparseSolution<Node, bool>) -> usize {
        let pairs = &self.0[self.0.partition_point(|pair| pair.0 < node.index())..];
        let pairs = pairs.iter().take_while(|pair| pair.0 == node.index());
        pairs
            .map(|pair| solution.raise(self, Node::from_index(pair.1), &true))
            .fold(1, |n, _| n + 1)
    }
}

fn own_params(module: &mut Module, open: &EntitySet<Func>) {
    let (mut starts, mut next) = (SideTable::<Func, usize>::new(), 0);
    for func in open.iter() {
        starts[func] = next;
        next += body(module, func).value_bound();
    }
    let param_node = |func: Func, position: usize| {
        let function = body(module, func);
        starts[func] + function.params(function.entry())[position].index()
    };
    let lenders: FxHashSet<usize> = open
        .iter()
        .flat_map(|func| {
            let decl = module.func(func);
            let lenders = (0..decl.results().len()).filter_map(|at| decl.convention().lender(at));
            lenders.map(move |lender| param_node(func, lender))
        })
        .collect();
    let (mut pairs, mut handed) = (Vec::new(), Vec::new());
    for func in open.iter() {
        let (function, cfg) = (body(module, func), Cfg::new(body(module, func)));
        let node = |value: Value| starts[func] + value.index();
        for block in function.blocks() {
            for value in function.values_of(block) {
                let inputs = inputs(function, module, &cfg, value);
                pairs.extend(inputs.into_iter().map(|input| (node(value), node(input))));
            }
        }
        for inst in function.all_insts() {
            for (position, &arg) in function.args(inst).iter().enumerate() {
                match function.op(inst) {
                    _ if !module.may_be_counted(function.type_of(arg)) => {}
                    _ if function.takes_over(inst, position, module) => handed.push(node(arg)),
                    Op::Call(callee, _) if open.contains(callee) => {
                        pairs.push((param_node(callee, position), node(arg)))
                    }
                    _ => {}
                }
            }
        }
    }
    // A parameter that lends a result stays borrowed.
    pairs.retain(|pair| !lenders.contains(&pair.1));
    pairs.sort_unstable();
    let (mut problem, mut solution) = (HandedOver(pairs), SparseSolution::default());
    for node in handed.into_iter().filter(|node| !lenders.contains(node)) {
        solution.raise(&problem, Node::from_index(node), &true);
    }
    let _ = solution.solve(&mut problem, |_| true);
    let inferred = open.iter().map(|func| {
        let decl = module.func(func);
        let owned = (0..decl.params().len()).filter(|&position| {
            module.may_be_counted(decl.params()[position])
                && solution.get(Node::from_index(param_node(func, position))).is_some()
        });
        (func, owned.fold(decl.convention().clone(), |all, at| all.with_owned_param(at)))
    });
    for (func, convention) in inferred.collect::<Vec<_>>() {
        module.set_convention(func, convention);
    }
}
