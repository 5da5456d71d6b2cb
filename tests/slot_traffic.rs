//! Holds `putstack_sink` to its promises about executed stores, on random structured programs.

use std::fmt::Write;

use unheap::analysis::{Cfg, Dominators, Loops};
use unheap::interp::{self, Checker, Scenario};
use unheap::ir::{Function, Module, Op};
use unheap::passes::{Optimizer, Options, Pipeline, PutstackSink};
use unheap::text;

const SLOTS: u64 = 2;

/// Writes a function that branches on a generator of its own, and returns how often it left a loop.
struct Writer {
    source: String,
    random: u64,
    names: usize,
    /// The block after each loop around this point.
    breaks: Vec<usize>,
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

    fn statements(&mut self, depth: usize) {
        for _ in 0..self.below(4) {
            let (slot, [first, second, third]) = (self.below(SLOTS), [(); 3].map(|()| self.name()));
            match self.below(if depth == 0 { 7 } else { 11 }) {
                0 | 1 => self.line(format!("put_stack s{slot} {first}")),
                2 => self.line(format!("%v{first} = get_stack s{slot} i64\n%v{second} = add %v{first}, 1\nput_stack s{slot} %v{second}")),
                3 => self.line(format!("host touch() slots(reads [s{slot}])")),
                4 => self.line(format!("guard true before {first} live [s{slot}]")),
                5 if first % 2 == 0 => self.line(format!("host touch() slots(writes [s{slot}])")),
                5 => self.line(format!("host touch() slots(may_write [s{slot}])")),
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

fn random_module(seed: u64) -> Module {
    let mut writer = Writer { source: String::new(), random: seed, names: 0, breaks: Vec::new() };
    writer.line(format!(
        "unheap 1\nglobal random: i64\nglobal left: i64\nhost touch() only reads [io] writes [io]
         func @f(%seed: i64) -> i64 slots {SLOTS} initialized [s0..] live_out [s0] format i64 {{
         store_global random %seed\nstore_global left 0"
    ));
    writer.statements(3);
    writer.statements(3);
    text::parse(&(writer.source + "%left = load_global left\nreturn %left\n}")).unwrap()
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
    let mut optimizer = Optimizer::new(Options::new().with_verify(true));
    let (mut all_before, mut all_after) = (0, 0);
    for seed in 0..300 {
        let before = random_module(seed);
        let (mut after, func) = (before.clone(), before.find_func("f").unwrap());
        optimizer.run_module(&Pipeline::empty().then(PutstackSink::new()), &mut after).unwrap();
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
