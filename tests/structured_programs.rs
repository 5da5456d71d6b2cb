//! Holds `putstack_sink` and `guard_relax` to their promises, on random nests of loops and branches.

use std::fmt::Write;

use unheap::analysis::{Cfg, Dominators, Loops};
use unheap::interp::{self, Checker, Relaxation, Scenario};
use unheap::ir::{Function, Module, Op};
use unheap::passes::{GuardRelax, Optimizer, Options, Pass, Pipeline, PutstackSink, TypeDemands};
use unheap::text;

const SLOTS: u64 = 2;

/// Writes a function that branches on a generator of its own, and returns how often it left a loop.
struct Writer {
    source: String,
    random: u64,
    names: usize,
    /// The block after each loop around this point.
    breaks: Vec<usize>,
    statement: fn(&mut Writer),
}

impl Writer {
    fn below(&mut self, bound: u64) -> u64 {
        self.random =
            self.random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.random >> 33) % bound
    }

    fn name(&mut self) -> usize {
        self.names += 1;
        self.names
    }

    fn line(&mut self, line: String) {
        writeln!(self.source, "{line}").unwrap();
    }

    /// Goes to `rare` one time in three.
    fn branch(&mut self, rare: usize, common: usize) {
        let n = self.name();
        self.line(format!(
            "%old{n} = load_global random\n%big{n} = mul %old{n}, 48271\n%new{n} = urem %big{n}, 2147483647
             store_global random %new{n}\n%third{n} = urem %new{n}, 3\n%rare{n} = eq %third{n}, 0
             branch %rare{n}, b{rare}, b{common}"
        ));
    }

    fn slot_statement(&mut self) {
        let (slot, n) = (self.below(SLOTS), self.name());
        let line = match self.below(12) {
            0..4 => format!("put_stack s{slot} {n}"),
            4..6 => format!(
                "%old{n} = get_stack s{slot} i64\n%new{n} = add %old{n}, 1\nput_stack s{slot} %new{n}"
            ),
            6..8 => format!("host touch() slots(reads [s{slot}])"),
            8..10 => format!("guard true before {n} live [s{slot}]"),
            10 => format!("host touch() slots(writes [s{slot}])"),
            _ => format!("host touch() slots(may_write [s{slot}])"),
        };
        self.line(line);
    }

    /// Guards a slot or its value, and moves or uses the result.
    fn guard_statement(&mut self) {
        let (from, to, n) = (self.below(SLOTS), self.below(SLOTS), self.name());
        let ty = [
            "int",
            "float",
            "int | float",
            "Circle",
            "Circle | null",
            "Square",
            "Shape | int",
            "int | null",
        ][self.below(8) as usize];
        let line = match self.below(6) {
            0 => format!("%v{n} = get_stack s{from} any"),
            1 => format!(
                "guard_stack s{from} any<{ty}> before {n}\n%v{n} = get_stack s{from} any<{ty}>"
            ),
            2 => format!(
                "%old{n} = get_stack s{from} any\n%v{n} = guard_type any<{ty}> %old{n} before {n}"
            ),
            _ => format!("%old{n} = host fresh()\n%v{n} = guard_type any<{ty}> %old{n} before {n}"),
        };
        self.line(line);
        let line = match self.below(9) {
            0 => format!("host numeric(%v{n})"),
            1 => format!("host present(%v{n})"),
            2 => format!("host tagged(%v{n})"),
            3 => {
                format!("%is{n} = is_type any<int> %v{n}\nguard_not %is{n} before {}", self.name())
            }
            _ => format!("put_stack s{to} %v{n}"),
        };
        self.line(line);
    }

    fn statements(&mut self, depth: usize) {
        for _ in 0..self.below(4) {
            let [first, second, third] = [(); 3].map(|()| self.name());
            match self.below(if depth == 0 { 7 } else { 11 }) {
                0..6 => (self.statement)(self),
                6 if self.breaks.is_empty() => {}
                6 => {
                    self.branch(self.breaks[self.breaks.len() - 1], first);
                    self.line(format!("b{first}:"));
                }
                7 | 8 => {
                    self.branch(first, second);
                    for arm in [first, second] {
                        self.line(format!("b{arm}:"));
                        self.statements(depth - 1);
                        self.line(format!("jump b{third}"));
                    }
                    self.line(format!("b{third}:"));
                }
                _ => {
                    self.breaks.push(third);
                    self.line(format!("jump b{first}\nb{first}:"));
                    self.statements(depth - 1);
                    self.branch(third, second);
                    self.line(format!("b{second}:"));
                    self.statements(depth - 1);
                    self.breaks.pop();
                    self.line(format!(
                        "jump b{first}\nb{third}:\n%v{first} = load_global left\n%v{second} = add %v{first}, 1\nstore_global left %v{second}"
                    ));
                }
            }
        }
    }
}

const DECLARATIONS: &str = "unheap 1
    tag int: i64
    tag float: f64
    category presence [int | float | object]
    category number [int | float]
    category tag []
    category layout [] layouts
    layout Shape { id: i64 }
    layout Circle: Shape
    layout Square: Shape
    global random: i64
    global left: i64
    host touch() only reads [io] writes [io]
    host fresh() -> any only reads [io] writes [io]
    host present(any shallow demand presence) only writes [io]
    host numeric(any shallow demand number) only writes [io]
    host tagged(any shallow demand tag) only writes [io]";

fn random_module(seed: u64, format: &str, statement: fn(&mut Writer)) -> Module {
    let mut writer =
        Writer { source: String::new(), random: seed, names: 0, breaks: Vec::new(), statement };
    writer.line(format!(
        "{DECLARATIONS}
         func @f(%seed: i64) -> i64 slots {SLOTS} initialized [s0..] live_out [s0] format {format} {{
         store_global random %seed\nstore_global left 0"
    ));
    writer.statements(3);
    writer.statements(3);
    text::parse(&(writer.source + "%left = load_global left\nreturn %left\n}")).unwrap()
}

fn optimized(module: &Module, pass: impl Pass + 'static) -> Module {
    let mut after = module.clone();
    Optimizer::new(Options::new().with_verify(true))
        .run_module(&Pipeline::empty().then(pass), &mut after)
        .unwrap();
    after
}

fn assert_no_unread_store_in_a_loop(module: &Module, function: &Function) {
    let cfg = Cfg::new(function);
    let loops = Loops::new(&cfg, Dominators::new(&cfg).order());
    for found in loops.iter() {
        let insts = || loops.nodes(found).iter().flat_map(|&block| function.insts(block));
        for inst in insts() {
            let Op::PutStack(slot) = function.op(inst) else { continue };
            let is_read = insts().filter(|&other| function.op(other).is_call()).any(|other| {
                let access = function.slot_access(other, module);
                access.reads().contains(slot) || access.may_write().contains(slot)
            });
            assert!(
                is_read,
                "nothing in its loop reads {slot}:\n{}",
                text::print_body(module, function)
            );
        }
    }
}

#[test]
fn no_path_gains_a_store_but_on_leaving_a_loop() {
    let (mut all_before, mut all_after) = (0, 0);
    for seed in 0..300 {
        let before = random_module(seed, "i64", Writer::slot_statement);
        let (after, func) =
            (optimized(&before, PutstackSink::new()), before.find_func("f").unwrap());
        assert_no_unread_store_in_a_loop(&after, after.body(func).unwrap());
        let scenario = Scenario::new().with_arg(0, 1 + seed as i64);
        Checker::new().with_scenario(scenario).with_runs(1).check(&before, &after).unwrap();
        for path in 1..4i64 {
            let scenario = Scenario::new().with_arg(0, 7919 * path + seed as i64);
            let [old, new] =
                [&before, &after].map(|module| interp::run(module, func, &scenario).unwrap());
            let (loops_left, [old, new]) =
                (old.results()[0].bits(), [old, new].map(|run| run.counters().slot_stores()));
            assert!(
                new <= old + SLOTS * loops_left,
                "seed {seed}: {old} stores, then {new}, with {loops_left} loops left:\n{}",
                text::print_body(&after, after.body(func).unwrap())
            );
            all_before += old;
            all_after += new;
        }
    }
    assert!(3 * all_after < 2 * all_before, "{all_before} stores, then {all_after}");
}

#[test]
fn relaxed_guards_let_through_only_what_the_uses_take() {
    let mut relaxed = 0;
    for seed in 0..100 {
        let with_slots = random_module(seed, "any", Writer::guard_statement);
        let func = with_slots.find_func("f").unwrap();
        let checker =
            Checker::new().with_scenario(Scenario::new().with_arg(0, 1 + seed as i64)).with_runs(6);
        let with_params = optimized(&with_slots, PutstackSink::new());
        checker.check(&with_slots, &with_params).unwrap();
        for before in [with_slots, with_params] {
            let after = optimized(&before, GuardRelax::new());
            if let Err(mismatch) =
                checker.clone().with_relaxation(Relaxation::Alone).check(&before, &after)
            {
                panic!("seed {seed}: {mismatch}\n{}", text::print(&before));
            }
            let (old, new) = (before.body(func).unwrap(), after.body(func).unwrap());
            for fate in TypeDemands::new(&before, old, &GuardRelax::new()).guards() {
                let tested = new.block_of(fate.guard()).map(|_| match new.op(fate.guard()) {
                    Op::GuardType(ty) | Op::GuardStack(_, ty) => ty,
                    other => panic!("a guard became {other:?}"),
                });
                assert_eq!(fate.new_type(), tested);
                relaxed += usize::from(tested.is_some_and(|ty| ty != fate.old_type()));
            }
        }
    }
    assert!(relaxed > 100, "{relaxed}");
}
