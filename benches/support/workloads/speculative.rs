//! Families with what the peers lack: guards, frame states, slots, escapes and calls.

use unheap::ir::{
    BinaryOp, Block, Builder, Cond, Field, FieldDecl, FrameData, Func, Global, GlobalDecl, Layout,
    LayoutDecl, Module, Op, Operand, Repr, Resume, Slot, SlotInfo, SlotSet, State, Tag, TagDecl,
    Type, Value,
};

#[derive(Clone, Copy)]
struct Names {
    int: Tag,
    point: Layout,
    x: Field,
    boxed: Field,
    published: Global,
}

fn declare() -> (Module, Names) {
    let mut module = Module::new();
    let int = module.add_tag(TagDecl::new("int").with_payload(Repr::I64)).unwrap();
    let point = module.add_layout(LayoutDecl::new("Point")).unwrap();
    let x = module.add_field(point, FieldDecl::new("x", Type::I64)).unwrap();
    let boxed = module.add_field(point, FieldDecl::new("boxed", Type::ANY)).unwrap();
    let published = module.add_global(GlobalDecl::new("published", Type::REF)).unwrap();
    (module, Names { int, point, x, boxed, published })
}

/// Builds `f(n: i64, value: any, outside: Point) -> i64` around an accumulator.
struct Program<'a> {
    builder: Builder<'a>,
    names: Names,
    acc: Value,
}

fn program(build: impl FnOnce(&mut Program<'_>)) -> Module {
    let (mut module, names) = declare();
    let params = [Type::I64, Type::ANY, module.layout_type(names.point)];
    let builder = Builder::new(&mut module, "f", &params, &[Type::I64]);
    let mut program = Program { acc: builder.params()[0], builder, names };
    build(&mut program);
    program.builder.ret(&[program.acc]);
    let function = program.builder.finish().unwrap();
    module.define(function).unwrap();
    module
}

impl Program<'_> {
    fn repeat(&mut self, size: usize, mut unit: impl FnMut(&mut Self, usize)) {
        let mut index = 0;
        while self.builder.function().inst_count() < size {
            unit(self, index);
            index += 1;
        }
    }

    fn state(&mut self, values: &[Value]) -> State {
        let values: Vec<Operand> = values.iter().map(|&value| value.into()).collect();
        let token = self.builder.function().inst_count() as u64;
        self.builder.state(FrameData::new(token).with_values(&values))
    }

    fn add(&mut self, value: Value) {
        self.acc = self.builder.binary(BinaryOp::Add, self.acc, value);
    }

    /// A condition that nothing decides.
    fn condition(&mut self) -> Value {
        self.acc = self.builder.binary(BinaryOp::Mul, self.acc, self.builder.params()[0]);
        self.builder.compare(Cond::Lt, self.acc, self.builder.params()[0])
    }

    fn point(&mut self) -> Value {
        let point = self.builder.new_object(self.names.point, &[]);
        self.builder.store(point, self.names.x, self.acc);
        point
    }

    /// Checks a value, adds its number to the accumulator and boxes that.
    fn add_boxed(&mut self, value: Value, state: State) -> Value {
        let checked = self.builder.guard_type(value, Type::any(self.names.int), state);
        let number = self.builder.unbox(self.names.int, checked);
        self.add(number);
        self.builder.boxed(self.names.int, self.acc)
    }

    /// Starts a block that takes the accumulator.
    fn enter(&mut self, block: Block) {
        self.builder.switch_to(block);
        self.acc = self.builder.function().params(block)[0];
    }

    fn block(&mut self) -> Block {
        let block = self.builder.block();
        self.builder.param(block, Type::I64);
        block
    }

    fn do_while(&mut self, body: impl FnOnce(&mut Self)) {
        let (header, exit) = (self.block(), self.block());
        self.builder.jump(header, &[self.acc]);
        self.enter(header);
        body(self);
        self.branch(header, exit);
        self.enter(exit);
    }

    fn branch(&mut self, if_true: Block, if_false: Block) {
        let condition = self.condition();
        self.builder.terminate(
            Op::Branch,
            &[condition],
            &[(if_true, &[self.acc]), (if_false, &[self.acc])],
        );
    }
}

/// Each object is published on a rare path that rejoins.
pub(super) fn cold_escapes(size: usize) -> Module {
    program(|program| {
        program.repeat(size, |program, _| {
            let (point, cold, merge) = (program.point(), program.block(), program.block());
            program.builder.set_frequency(cold, 0.001);
            program.branch(cold, merge);
            program.enter(cold);
            program.builder.store_global(program.names.published, point);
            program.builder.jump(merge, &[program.acc]);
            program.enter(merge);
            let x = program.builder.load(point, program.names.x);
            program.add(x);
        });
    })
}

/// A guard every seven instructions, inside 16 inlined frames that each hold an object and a box.
pub(super) fn deep_states(size: usize) -> Module {
    program(|program| {
        for depth in 0..16 {
            let held = [
                program.point().into(),
                program.builder.boxed(program.names.int, program.acc).into(),
            ];
            let resume = Resume::after(None, None);
            program
                .builder
                .push_frame(FrameData::new(depth).with_resume(resume).with_values(&held));
        }
        program.repeat(size, |program, _| {
            let (point, condition) = (program.point(), program.condition());
            let state = program.state(&[point, program.acc]);
            program.builder.guard(condition, state);
            let x = program.builder.load(point, program.names.x);
            program.add(x);
        });
    })
}

/// A naive front end's arithmetic on 1,000 slots, with a window of them live at each guard.
pub(super) fn many_slots(size: usize) -> Module {
    const SLOTS: usize = 1000;
    const WINDOW: usize = 16;
    program(|program| {
        let slots = SlotInfo::new(SLOTS).with_initialized(SlotSet::range(..SLOTS));
        program.builder.set_slots(slots.with_format(Repr::Any));
        program.repeat(size, |program, unit| {
            program.do_while(|program| {
                let first = unit * 8 % (SLOTS - WINDOW);
                let live = SlotSet::range(first..first + WINDOW);
                for index in first..first + 8 {
                    let value = program.builder.get_stack(Slot::from_index(index), Type::ANY);
                    let state =
                        program.builder.state(FrameData::new(index as u64).with_live(&live));
                    let sum = program.add_boxed(value, state);
                    program.builder.put_stack(Slot::from_index(index + 4), sum);
                }
            });
        });
    })
}

/// One boxed value goes through every loop, and each checks it and an invariant one.
pub(super) fn guard_chains(size: usize) -> Module {
    program(|program| {
        let (carried, invariant) =
            (program.builder.variable(Type::ANY), program.builder.params()[1]);
        program.builder.set(carried, invariant);
        program.repeat(size, |program, _| {
            program.do_while(|program| {
                let value = program.builder.get(carried);
                let state = program.state(&[value]);
                program.add_boxed(invariant, state);
                let sum = program.add_boxed(value, state);
                program.builder.set(carried, sum);
            });
        });
    })
}

/// Loops with two entries, each of which updates an object.
pub(super) fn irreducible(size: usize) -> Module {
    program(|program| {
        program.repeat(size, |program, _| {
            let point = program.point();
            let [left, right, exit] = [(); 3].map(|()| program.block());
            program.branch(left, right);
            for (block, other) in [(left, right), (right, left)] {
                program.enter(block);
                let x = program.builder.load(point, program.names.x);
                program.add(x);
                program.builder.store(point, program.names.x, program.acc);
                program.branch(other, exit);
            }
            program.enter(exit);
        });
    })
}

/// Inlined predicates, whose boxed result is tested at once and then held by an exit.
pub(super) fn predicates(size: usize) -> Module {
    program(|program| {
        program.repeat(size, |program, _| {
            let (test, then, merge) = (program.builder.block(), program.block(), program.block());
            let result = program.builder.param(test, Type::ANY);
            let (condition, none) = (program.condition(), program.builder.constant(Tag::NULL));
            let some = program.builder.boxed(program.names.int, program.acc);
            program.builder.terminate(
                Op::Branch,
                &[condition],
                &[(test, &[some]), (test, &[none])],
            );
            program.builder.switch_to(test);
            let is_some = program.builder.is_type(result, Type::any(program.names.int));
            program.builder.terminate(
                Op::Branch,
                &[is_some],
                &[(then, &[program.acc]), (merge, &[program.acc])],
            );
            program.enter(then);
            let state = program.state(&[result]);
            program.add_boxed(result, state);
            program.builder.jump(merge, &[program.acc]);
            program.enter(merge);
            let (condition, state) = (program.condition(), program.state(&[result]));
            program.builder.guard(condition, state);
        });
    })
}

/// Loops that read one field of an outside object, and update another.
pub(super) fn heap_loops(size: usize) -> Module {
    program(|program| {
        let (outside, Names { x, boxed, .. }) = (program.builder.params()[2], program.names);
        program.repeat(size, |program, _| {
            program.do_while(|program| {
                let (step, value) =
                    (program.builder.load(outside, x), program.builder.load(outside, boxed));
                program.add(step);
                let state = program.state(&[program.acc]);
                let sum = program.add_boxed(value, state);
                program.builder.store(outside, boxed, sum);
            });
            program.builder.store(outside, x, program.acc);
        });
    })
}

/// Small functions that each pass a new object to two earlier ones.
pub(super) fn call_graph(size: usize) -> Module {
    let (mut module, names) = declare();
    let mut funcs: Vec<Func> = Vec::new();
    for index in 0..size / 8 {
        let param = module.layout_type(names.point);
        let mut builder = Builder::new(&mut module, format!("f{index}"), &[param], &[Type::I64]);
        let mut acc = builder.load(builder.params()[0], names.x);
        let point = builder.new_object(names.point, &[]);
        builder.store(point, names.x, acc);
        for &callee in [index / 2, index / 3].iter().filter_map(|&callee| funcs.get(callee)) {
            let result = builder.call(callee, &[point], None).next().unwrap();
            acc = builder.binary(BinaryOp::Add, acc, result);
        }
        builder.ret(&[acc]);
        let function = builder.finish().unwrap();
        funcs.push(module.define(function).unwrap());
    }
    module
}
