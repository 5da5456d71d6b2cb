//! `f(x, n) -> i32`: operations on an accumulator and on objects of four fields, none of which
//! escapes. A program is a flat list of steps, from which each peer's input is made.

use unheap::ir::{
    BinaryOp, Builder, Cond, Const, Field, FieldDecl, Layout, LayoutDecl, Module, Op, Type, Value,
    Variable,
};

/// How deep loops and objects nest.
pub(crate) const DEPTH: usize = 8;
pub(crate) const FIELDS: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    /// `object = {acc, acc, acc, acc}`
    New {
        object: usize,
    },
    /// `object = {child or null, acc, acc, acc}`
    Node {
        object: usize,
        child: Option<usize>,
    },
    /// `object.field = acc ^ mask`
    Store {
        object: usize,
        field: usize,
        mask: i32,
    },
    /// `acc += object.field`
    Read {
        object: usize,
        field: usize,
    },
    /// `object.field += counter[depth]`
    Bump {
        object: usize,
        field: usize,
        depth: usize,
    },
    /// `object = parent.field0`
    Follow {
        object: usize,
        parent: usize,
    },
    /// `acc *= x`
    Scale,
    /// `if acc < limit`. Neither arm, nor a loop, changes the accumulator.
    If {
        limit: i32,
    },
    Else,
    EndIf,
    /// A do-while of `n` trips.
    Loop {
        depth: usize,
    },
    EndLoop {
        depth: usize,
    },
}

/// Instructions in a neutral SSA form, without constants or address arithmetic, so that every peer's
/// time is divided by the same number.
pub(crate) fn count(steps: &[Step]) -> usize {
    let cost = |step: &Step| match step {
        Step::New { .. } | Step::Node { .. } | Step::Loop { .. } => 5,
        Step::If { .. } => 4,
        Step::Bump { .. } => 3,
        Step::Store { .. } | Step::Read { .. } => 2,
        Step::Follow { .. } | Step::Scale => 1,
        Step::Else | Step::EndIf | Step::EndLoop { .. } => 0,
    };
    1 + steps.iter().map(cost).sum::<usize>()
}

/// Whether the objects are nodes. No family mixes the two kinds.
pub(crate) fn has_nodes(steps: &[Step]) -> bool {
    matches!(steps[0], Step::Node { .. })
}

/// A scattered constant, so that both arms of a branch can run.
fn scattered(seed: usize) -> i32 {
    ((seed as u64 + 1) * 2_654_435_761 % (1 << 29)) as i32
}

fn read_all(object: usize) -> Vec<Step> {
    (0..FIELDS).map(|field| Step::Read { object, field }).collect()
}

fn store_all(object: usize, seed: usize) -> Vec<Step> {
    (0..FIELDS)
        .map(|field| Step::Store { object, field, mask: scattered(seed * 4 + field) })
        .collect()
}

fn repeat(size: usize, unit: impl Fn(usize) -> Vec<Step>) -> Vec<Step> {
    let units = (size as f64 / (count(&unit(0)) - 1) as f64).round() as usize;
    (0..units.max(1)).flat_map(unit).collect()
}

pub(crate) fn straight(size: usize) -> Vec<Step> {
    repeat(size, |object| {
        [vec![Step::New { object }], store_all(object, object), read_all(object)].concat()
    })
}

pub(crate) fn diamonds(size: usize) -> Vec<Step> {
    repeat(size, |object| {
        let start = vec![Step::New { object }, Step::If { limit: scattered(object) }];
        let (then, otherwise) = (store_all(object, 2 * object), store_all(object, 2 * object + 1));
        [start, then, vec![Step::Else], otherwise, vec![Step::EndIf], read_all(object)].concat()
    })
}

fn live_across(objects: usize, branches: usize) -> Vec<Step> {
    let branch = |index: usize| {
        let (object, field) = (index % objects, (index + index / objects) % FIELDS);
        let store = Step::Store { object, field, mask: scattered(index + 7) };
        [Step::Scale, Step::If { limit: scattered(index) }, store, Step::Else, Step::EndIf]
    };
    let made = (0..objects).map(|object| Step::New { object });
    made.chain((0..branches).flat_map(branch)).chain((0..objects).flat_map(read_all)).collect()
}

pub(crate) fn long_lived(size: usize) -> Vec<Step> {
    live_across(64, (size.saturating_sub(64 * 13) / 7).max(1))
}

pub(crate) fn wide(size: usize) -> Vec<Step> {
    live_across(size / 20, size / 20)
}

pub(crate) fn loop_nest(size: usize) -> Vec<Step> {
    repeat(size, |object| {
        let mut steps = vec![Step::New { object }];
        steps.extend((0..DEPTH).map(|depth| Step::Loop { depth }));
        steps.extend((0..FIELDS).map(|field| Step::Bump {
            object,
            field,
            depth: DEPTH - 1 - field,
        }));
        steps.extend((0..DEPTH).rev().map(|depth| Step::EndLoop { depth }));
        [steps, read_all(object)].concat()
    })
}

pub(crate) fn nested(size: usize) -> Vec<Step> {
    repeat(size, |unit| {
        let (first, last) = (unit * 2 * DEPTH, (unit + 1) * 2 * DEPTH - 2);
        let node = |object| Step::Node { object, child: (object > first).then(|| object - 1) };
        let mut steps: Vec<_> = (first..first + DEPTH).map(node).collect();
        for parent in first + DEPTH - 1..last {
            steps.push(Step::Read { object: parent, field: 1 + parent % 3 });
            steps.push(Step::Follow { object: parent + 1, parent });
        }
        steps.push(Step::Store { object: last, field: 1, mask: scattered(unit) });
        steps.push(Step::Read { object: last, field: 1 });
        steps
    })
}

/// The program as IR.
pub(crate) fn build(steps: &[Step]) -> Module {
    build_with(steps, false)
}

/// The program with a variable of the builder for each field, and no objects. It cannot have nodes.
pub(crate) fn build_from_variables(steps: &[Step]) -> Module {
    build_with(steps, true)
}

fn declare(module: &mut Module, has_nodes: bool) -> (Layout, [Field; FIELDS]) {
    let layout = module.add_layout(LayoutDecl::new("Object")).unwrap();
    let fields = std::array::from_fn(|field| {
        let ty =
            if has_nodes && field == 0 { module.layout_type(layout).or_null() } else { Type::I32 };
        module.add_field(layout, FieldDecl::new(format!("f{field}"), ty)).unwrap()
    });
    (layout, fields)
}

#[derive(Clone, Copy)]
enum Object {
    Heap(Value, [Field; FIELDS]),
    Variables([Variable; FIELDS]),
}

impl Object {
    fn get(self, builder: &mut Builder<'_>, field: usize) -> Value {
        match self {
            Object::Heap(object, fields) => builder.load(object, fields[field]),
            Object::Variables(variables) => builder.get(variables[field]),
        }
    }

    fn set(self, builder: &mut Builder<'_>, field: usize, value: Value) {
        match self {
            Object::Heap(object, fields) => _ = builder.store(object, fields[field], value),
            Object::Variables(variables) => builder.set(variables[field], value),
        }
    }
}

fn build_with(steps: &[Step], uses_variables: bool) -> Module {
    let mut module = Module::new();
    let (layout, fields) = declare(&mut module, has_nodes(steps));
    let mut builder = Builder::new(&mut module, "f", &[Type::I32; 2], &[Type::I32]);
    let (scale, trips) = (builder.params()[0], builder.params()[1]);
    let (mut acc, mut counters, mut pending) = (scale, [scale; DEPTH], Vec::new());
    let mut objects = vec![Object::Heap(scale, fields); steps.len()];
    for &step in steps {
        let builder = &mut builder;
        match step {
            Step::New { object } | Step::Node { object, .. } => {
                objects[object] = match uses_variables {
                    true => Object::Variables(fields.map(|_| builder.variable(Type::I32))),
                    false => Object::Heap(builder.new_object(layout, &[]), fields),
                };
                let first = match step {
                    Step::Node { child, .. } => match child.map(|child| objects[child]) {
                        Some(Object::Heap(child, _)) => child,
                        _ => builder.constant(Const::Null),
                    },
                    _ => acc,
                };
                objects[object].set(builder, 0, first);
                (1..FIELDS).for_each(|field| objects[object].set(builder, field, acc));
            }
            Step::Store { object, field, mask } => {
                let mask = builder.constant(mask);
                let value = builder.binary(BinaryOp::Xor, acc, mask);
                objects[object].set(builder, field, value);
            }
            Step::Read { object, field } => {
                let value = objects[object].get(builder, field);
                acc = builder.binary(BinaryOp::Add, acc, value);
            }
            Step::Bump { object, field, depth } => {
                let old = objects[object].get(builder, field);
                let value = builder.binary(BinaryOp::Add, old, counters[depth]);
                objects[object].set(builder, field, value);
            }
            Step::Follow { object, parent } => {
                objects[object] = Object::Heap(objects[parent].get(builder, 0), fields)
            }
            Step::Scale => acc = builder.binary(BinaryOp::Mul, acc, scale),
            Step::If { limit } => {
                let [then, otherwise, merge] = [(); 3].map(|()| builder.block());
                let limit = builder.constant(limit);
                let condition = builder.compare(Cond::Lt, acc, limit);
                builder.branch(condition, then, otherwise);
                builder.switch_to(then);
                pending.extend([merge, merge, otherwise]);
            }
            Step::Else => {
                let (otherwise, merge) = (pending.pop().unwrap(), pending.pop().unwrap());
                builder.jump(merge, &[]);
                builder.switch_to(otherwise);
            }
            Step::EndIf => {
                let merge = pending.pop().unwrap();
                builder.jump(merge, &[]);
                builder.switch_to(merge);
            }
            Step::Loop { depth } => {
                let (header, zero) = (builder.block(), builder.constant(0));
                counters[depth] = builder.param(header, Type::I32);
                builder.jump(header, &[zero]);
                builder.switch_to(header);
                pending.push(header);
            }
            Step::EndLoop { depth } => {
                let (header, exit, one) =
                    (pending.pop().unwrap(), builder.block(), builder.constant(1));
                let next = builder.binary(BinaryOp::Add, counters[depth], one);
                let more = builder.compare(Cond::Lt, next, trips);
                builder.terminate(Op::Branch, &[more], &[(header, &[next]), (exit, &[])]);
                builder.switch_to(exit);
            }
        }
    }
    builder.ret(&[acc]);
    let function = builder.finish().unwrap();
    module.define(function).unwrap();
    module
}
