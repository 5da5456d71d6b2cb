//! Fuzzes summaries where they are sharpest: small callees that shuffle, wrap, call and return a few
//! linked closures, and a caller that then reads every field. `UNHEAP_COUNT` says how many programs.

use std::fmt::Write;

use unheap::interp::Checker;
use unheap::passes::{Optimizer, Options};
use unheap::text;

const CALLEES: usize = 4;
const DECLARATIONS: &str = "unheap 1
    layout Node { code: code, value: i64, left: ref<Node | null>, right: ref<Node | null> }
    global kept: ref<Node | null>
    host anything()
    host look(ref read) only reads [Node.value, Node.left] writes [io]
    host change(ref read written) only reads [Node.right] writes [Node.value]
";

struct Writer {
    random: u64,
    text: String,
    /// The nodes so far are `%n0`, `%n1` and so on.
    nodes: usize,
    names: usize,
}

impl Writer {
    fn below(&mut self, bound: usize) -> usize {
        self.random =
            self.random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.random >> 33) as usize % bound
    }

    /// Favours the latest, which makes chains.
    fn node(&mut self) -> String {
        let index = if self.below(3) == 0 { self.nodes - 1 } else { self.below(self.nodes) };
        format!("%n{index}")
    }

    fn fresh_node(&mut self) -> String {
        self.nodes += 1;
        format!("%n{}", self.nodes - 1)
    }

    /// No link is ever null, so every load is defined.
    fn allocate(&mut self) -> String {
        let (code, new) = (self.below(CALLEES), self.fresh_node());
        let (left, right) = (self.node(), self.node());
        format!(
            "{new} = new Node @f{code}\nstore Node.left {new}, {left}\nstore Node.right {new}, {right}"
        )
    }

    fn call(&mut self) -> String {
        let (first, second, callee) = (self.node(), self.node(), self.below(CALLEES));
        let (state, result) = (["", " after 1"][self.below(2)], self.fresh_node());
        let args = format!("({first}, {second}, %less, %c){state}");
        match self.below(3) {
            0 => format!("{result}: ref<Node> = call_closure Node.code{args}"),
            _ => format!("{result} = call @f{callee}{args}"),
        }
    }

    fn statement(&mut self) {
        let (first, second, link) = (self.node(), self.node(), ["left", "right"][self.below(2)]);
        self.names += 1;
        let name = self.names;
        let statement = match self.below(24) {
            0..=5 => format!("{} = load Node.{link} {first}", self.fresh_node()),
            6..=8 => self.call(),
            9..=11 => self.allocate(),
            12..=13 => format!("store Node.{link} {first}, {second}"),
            14..=15 => format!("store Node.value {first}, {name}"),
            16..=17 => {
                format!("%v{name} = load Node.value {first}\nstore Node.value {second}, %v{name}")
            }
            18 => format!("{} = select %c, {first}, {second}", self.fresh_node()),
            19 => format!("store_global kept {first}"),
            20 => format!("host look({first})"),
            21 => format!("host change({first})"),
            22 => format!("guard true before {name}({first})"),
            _ => "host anything()".to_owned(),
        };
        writeln!(self.text, "{statement}").unwrap();
    }

    fn callee(&mut self, index: usize) {
        let params = "%n0: ref<Node>, %n1: ref<Node>, %fuel: i64, %c: bool";
        writeln!(self.text, "func @f{index}({params}) -> ref<Node> {{").unwrap();
        // Running out of fuel throws, which involves no node.
        self.text += "%less = sub %fuel, 1\n%spent = lt %less, 0\nbranch %spent, stop, go\nstop:\nthrow #null\ngo:\n";
        self.nodes = 2;
        (0..self.below(6)).for_each(|_| self.statement());
        let result = self.node();
        writeln!(self.text, "return {result}\n}}").unwrap();
    }

    fn main(&mut self) {
        self.text += "func @main(%c: bool) {\n%less = add 3, 0\n";
        self.nodes = 0;
        for _ in 0..4 {
            let allocation = self.allocate();
            writeln!(self.text, "{allocation}").unwrap();
        }
        for _ in 0..2 {
            (0..self.below(3)).for_each(|_| self.statement());
            let call = self.call();
            writeln!(self.text, "{call}").unwrap();
        }
        (0..self.below(3)).for_each(|_| self.statement());
        self.text += "host anything()\n";
        let mut seen = Vec::new();
        for node in 0..self.nodes {
            for field in ["value", "left", "right"] {
                writeln!(self.text, "%{field}{node} = load Node.{field} %n{node}").unwrap();
                seen.push(format!("%{field}{node}"));
            }
        }
        writeln!(self.text, "exit before 0({})\n}}", seen.join(", ")).unwrap();
    }
}

fn program(seed: u64) -> String {
    let mut writer = Writer { random: seed, text: DECLARATIONS.to_owned(), nodes: 0, names: 0 };
    (0..CALLEES).for_each(|index| writer.callee(index));
    writer.main();
    writer.text
}

#[test]
fn callers_that_trust_summaries_keep_their_behaviour() {
    let count = std::env::var("UNHEAP_COUNT").map_or(300, |count| count.parse().unwrap());
    let mut optimizer = Optimizer::new(Options::new().with_verify(true).with_remarks(true));
    let (mut compared, mut only_read) = (0, 0);
    for seed in 0..count {
        let source = program(seed);
        let before = text::parse(&source).unwrap_or_else(|error| panic!("{error}\n{source}"));
        let passes = ["scalar_replace,prune_calls", "materialize", "inline,scalar_replace"]
            [seed as usize % 3];
        let mut after = before.clone();
        let reports = optimizer.run_module(&passes.parse().unwrap(), &mut after);
        let reports =
            reports.unwrap_or_else(|error| panic!("{error}\n;; passes: {passes}\n{source}"));
        let main = before.find_func("main").unwrap();
        let coverage =
            Checker::new().with_seed(seed).with_runs(3).check_function(&before, &after, main);
        compared += coverage
            .unwrap_or_else(|error| panic!("{error}\n;; passes: {passes}\n{source}"))
            .complete();
        only_read += reports
            .iter()
            .flat_map(|report| report.1.remarks())
            .filter(|it| it.code() == "read_by_call")
            .count();
    }
    assert!(
        compared > 2 * count && only_read as u64 > count / 4,
        "{compared} runs, {only_read} readers"
    );
}
