//! Every tiny program over two object variables, through the passes that remove allocations.
//!
//! A program is a few statements, spread in order over the four places of a diamond, a loop with a
//! branch in it, or an irreducible loop. Each is checked on both sides of its branch.

use unheap::interp::{Checker, Scenario};
use unheap::ir::{
    BinaryOp, Block, Builder, Cond, Field, FrameData, Layout, Module, Type, Value, Variable,
};
use unheap::passes::{Optimizer, Options, Pipeline};
use unheap::text::{parse, print};

const DECLARATIONS: &str = "unheap 1
layout Node { v: i64, next: ref<Node> = &old }
outside old: ref<Node>
global published: ref<Node>
host look(ref read) only reads [all] writes [io]
";

/// What a statement does to one variable, `a`. The other is `b`.
#[derive(Clone, Copy)]
enum Action {
    /// `a = new Node { next: b }`
    Wrap,
    /// `a = b`
    Copy,
    /// `a = a.next`
    Follow,
    /// `a, b = b, a`
    Swap,
    /// `a.v += 1`
    Count,
    /// `a.next = b`
    Link,
    Publish,
    Look,
    /// A guard that holds `a`.
    Guard,
}

const STATEMENTS: [(Action, usize); 14] = {
    use Action::*;
    [
        (Wrap, 0),
        (Wrap, 1),
        (Copy, 0),
        (Copy, 1),
        (Follow, 0),
        (Swap, 0),
        (Count, 0),
        (Count, 1),
        (Link, 0),
        (Link, 1),
        (Publish, 0),
        (Publish, 1),
        (Look, 0),
        (Guard, 0),
    ]
};
const PLACES: usize = 4;

#[derive(Clone, Copy)]
enum Shape {
    Diamond,
    Loop,
    Irreducible,
}

const SHAPES: [Shape; 3] = [Shape::Diamond, Shape::Loop, Shape::Irreducible];

/// Each statement, after its place.
type Program = [(usize, (Action, usize))];

struct Writer<'a> {
    code: Builder<'a>,
    program: &'a Program,
    node: Layout,
    objects: [Variable; 2],
    trips: Variable,
}

impl Writer<'_> {
    fn field(&self, name: &str) -> Field {
        self.code.module().find_field(self.node, name).unwrap()
    }

    fn increment(&mut self, number: Value) -> Value {
        let one = self.code.constant(1i64);
        self.code.binary(BinaryOp::Add, number, one)
    }

    fn place(&mut self, place: usize, block: Block) {
        self.code.switch_to(block);
        for &(_, (action, which)) in self.program.iter().filter(|statement| statement.0 == place) {
            self.statement(action, self.objects[which], self.objects[1 - which]);
        }
    }

    fn statement(&mut self, action: Action, first: Variable, second: Variable) {
        let (a, b) = (self.code.get(first), self.code.get(second));
        let [v, next] = ["v", "next"].map(|name| self.field(name));
        let assigned = match action {
            Action::Wrap => {
                let outer = self.code.new_object(self.node, &[]);
                self.code.store(outer, next, b);
                outer
            }
            Action::Copy => b,
            Action::Follow => self.code.load(a, next),
            Action::Swap => {
                self.code.set(second, a);
                b
            }
            Action::Count => {
                let count = self.code.load(a, v);
                let count = self.increment(count);
                self.code.store(a, v, count);
                a
            }
            Action::Link => {
                self.code.store(a, next, b);
                a
            }
            Action::Publish => {
                self.code.store_global(self.code.module().find_global("published").unwrap(), a);
                a
            }
            Action::Look => {
                self.code.host(self.code.module().find_host_op("look").unwrap(), &[a], None);
                a
            }
            Action::Guard => {
                self.guard(&[a]);
                a
            }
        };
        self.code.set(first, assigned);
    }

    fn guard(&mut self, values: &[Value]) {
        let operands: Vec<_> = values.iter().map(|&value| value.into()).collect();
        let (passes, state) = (
            self.code.params()[1],
            self.code.state(FrameData::new(values.len() as u64).with_values(&operands)),
        );
        self.code.guard(passes, state);
    }

    /// Branches back for three trips.
    fn repeat(&mut self, again: Block, done: Block) {
        let (trips, limit) = (self.code.get(self.trips), self.code.constant(3i64));
        let trips = self.increment(trips);
        self.code.set(self.trips, trips);
        let goes_on = self.code.compare(Cond::Lt, trips, limit);
        self.code.branch(goes_on, again, done);
    }

    fn body(&mut self, shape: Shape) {
        let [left, right, latch, done] = [(); 4].map(|()| self.code.block());
        let condition = self.code.params()[0];
        self.place(0, self.code.current_block());
        match shape {
            Shape::Diamond => {
                self.code.branch(condition, left, right);
                for (place, arm) in [(1, left), (2, right)] {
                    self.place(place, arm);
                    self.code.jump(done, &[]);
                }
            }
            Shape::Loop => {
                self.code.jump(left, &[]);
                self.place(1, left);
                // The branch is taken on the second trip, or on all but that.
                let (trips, one) = (self.code.get(self.trips), self.code.constant(1i64));
                let is_second = self.code.compare(Cond::Eq, trips, one);
                let taken = self.code.compare(Cond::Eq, is_second, condition);
                self.code.branch(taken, right, latch);
                self.place(2, right);
                self.code.jump(latch, &[]);
                self.code.switch_to(latch);
                self.repeat(left, done);
            }
            Shape::Irreducible => {
                self.code.branch(condition, left, right);
                for (place, half, other) in [(1, left, right), (2, right, left)] {
                    self.place(place, half);
                    self.repeat(other, done);
                }
            }
        }
        self.place(3, done);
    }
}

/// Both variables start as new objects. The end compares them, reads one, and has a guard that
/// holds both.
fn build(declarations: &Module, shape: Shape, program: &Program) -> Module {
    let mut module = declarations.clone();
    let node = module.find_layout("Node").unwrap();
    let ty = module.layout_type(node);
    let mut code = Builder::new(&mut module, "main", &[Type::BOOL; 2], &[Type::BOOL, Type::I64]);
    let (objects, trips) = ([code.variable(ty), code.variable(ty)], code.variable(Type::I64));
    for variable in objects {
        let object = code.new_object(node, &[]);
        code.set(variable, object);
    }
    let mut writer = Writer { code, program, node, objects, trips };
    writer.body(shape);
    let [a, b] = objects.map(|variable| writer.code.get(variable));
    writer.guard(&[a, b]);
    let v = writer.field("v");
    let results = [writer.code.compare(Cond::Eq, a, b), writer.code.load(b, v)];
    writer.code.ret(&results);
    let function = writer.code.finish().unwrap();
    module.define(function).unwrap();
    module
}

fn for_each_program(
    length: usize,
    program: &mut Vec<(usize, (Action, usize))>,
    visit: &mut impl FnMut(&Program),
) {
    if program.len() == length {
        return visit(program);
    }
    for place in program.last().map_or(0, |last| last.0)..PLACES {
        for statement in STATEMENTS {
            program.push((place, statement));
            for_each_program(length, program, visit);
            program.pop();
        }
    }
}

/// Returns how many programs it checked.
fn check_all(length: usize, shapes: &[Shape], pipeline: &Pipeline) -> usize {
    let declarations = parse(DECLARATIONS).unwrap();
    let mut optimizer = Optimizer::new(Options::new().with_verify(true));
    let mut count = 0;
    for_each_program(length, &mut Vec::new(), &mut |program| {
        for &shape in shapes {
            let before = build(&declarations, shape, program);
            let mut after = before.clone();
            optimizer
                .run_module(pipeline, &mut after)
                .unwrap_or_else(|error| panic!("{error}\n{}", print(&before)));
            for condition in [false, true] {
                let scenario = Scenario::new().with_arg(0, condition).with_arg(1, true);
                let outcome =
                    Checker::new().with_scenario(scenario).with_runs(1).check(&before, &after);
                let coverage =
                    outcome.unwrap_or_else(|mismatch| panic!("{mismatch}\n{}", print(&before)));
                assert_eq!(coverage.complete(), 1, "{coverage}");
            }
            count += 1;
        }
    });
    count
}

fn pipelines() -> [Pipeline; 3] {
    ["scalar_replace".parse().unwrap(), "materialize".parse().unwrap(), Pipeline::default()]
}

#[test]
fn every_program_of_one_statement() {
    pipelines().iter().for_each(|pipeline| assert_eq!(check_all(1, &SHAPES, pipeline), 168));
}

#[test]
fn every_loop_of_two_statements() {
    assert_eq!(check_all(2, &[Shape::Loop], &pipelines()[0]), 1_960);
}

#[test]
#[ignore = "slow unless optimized"]
fn every_program_of_three_statements() {
    pipelines().iter().for_each(|pipeline| assert_eq!(check_all(3, &SHAPES, pipeline), 164_640));
}
