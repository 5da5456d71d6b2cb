//! LLVM's SROA, on one `alloca` for each object.

use std::fmt::Write;

use crate::support::minimum;
use crate::support::workloads::objects::{DEPTH, FIELDS, Step, has_nodes};
use crate::{Tool, copies};

/// The CPU seconds of the pass and the analyses that it asks for, by LLVM's own timers.
pub(crate) fn sroa(opt: &Tool, steps: &[Step]) -> f64 {
    let input = opt.input("objects.ll", &module(steps));
    let command = ["-passes=sroa", "-disable-verify", &input, "-time-passes", "-S"];
    let seconds = minimum(|| {
        let printed = opt.run(&command);
        assert!(printed.contains("ret i32") && !printed.contains("= alloca"), "SROA left objects");
        let reports = printed.split("execution timing report").skip(1);
        let total = |report: &str| {
            let figure = report.split_once("Total Execution Time:")?.1.split_whitespace().next()?;
            figure.parse::<f64>().ok()
        };
        reports.map(|report| total(report).expect("a report starts with its total")).sum()
    });
    seconds / copies(steps) as f64
}

#[derive(Default)]
struct Body {
    text: String,
    names: usize,
    block: String,
}

impl Body {
    fn line(&mut self, line: String) {
        writeln!(self.text, "{line}").unwrap();
    }

    fn fresh(&mut self) -> usize {
        self.names += 1;
        self.names
    }

    fn value(&mut self, expression: String) -> String {
        let name = format!("%v{}", self.fresh());
        self.line(format!("{name} = {expression}"));
        name
    }

    fn start(&mut self, label: String) {
        self.line(format!("{label}:"));
        self.block = label;
    }

    fn address(&mut self, object: usize, field: usize) -> String {
        self.value(format!("getelementptr inbounds %object, ptr %o{object}, i32 0, i32 {field}"))
    }

    fn load(&mut self, object: usize, field: usize) -> String {
        let address = self.address(object, field);
        self.value(format!("load i32, ptr {address}"))
    }

    fn store(&mut self, object: usize, field: usize, typed_value: String) {
        let address = self.address(object, field);
        self.line(format!("store {typed_value}, ptr {address}"));
    }
}

fn module(steps: &[Step]) -> String {
    let (mut body, mut allocas) =
        (Body { block: "entry".into(), ..Body::default() }, String::new());
    let (mut acc, mut open, mut counters) = ("%x".to_owned(), Vec::new(), [0; DEPTH]);
    for &step in steps {
        match step {
            Step::New { object } | Step::Node { object, .. } => {
                writeln!(allocas, "%o{object} = alloca %object").unwrap();
                let first = match step {
                    Step::Node { child: Some(child), .. } => format!("ptr %o{child}"),
                    Step::Node { child: None, .. } => "ptr null".into(),
                    _ => format!("i32 {acc}"),
                };
                body.store(object, 0, first);
                (1..FIELDS).for_each(|field| body.store(object, field, format!("i32 {acc}")));
            }
            Step::Store { object, field, mask } => {
                let value = body.value(format!("xor i32 {acc}, {mask}"));
                body.store(object, field, format!("i32 {value}"));
            }
            Step::Read { object, field } => {
                let value = body.load(object, field);
                acc = body.value(format!("add i32 {acc}, {value}"));
            }
            Step::Bump { object, field, depth } => {
                let old = body.load(object, field);
                let value = body.value(format!("add i32 {old}, %i{}", counters[depth]));
                body.store(object, field, format!("i32 {value}"));
            }
            Step::Follow { object, parent } => {
                let address = body.address(parent, 0);
                body.line(format!("%o{object} = load ptr, ptr {address}"));
            }
            Step::Scale => acc = body.value(format!("mul i32 {acc}, %x")),
            Step::If { limit } => {
                let (id, condition) =
                    (body.fresh(), body.value(format!("icmp slt i32 {acc}, {limit}")));
                body.line(format!("br i1 {condition}, label %then{id}, label %else{id}"));
                body.start(format!("then{id}"));
                open.extend([(id, "merge"), (id, "else")]);
            }
            Step::Else | Step::EndIf => {
                let (id, next) = open.pop().unwrap();
                body.line(format!("br label %merge{id}"));
                body.start(format!("{next}{id}"));
            }
            Step::Loop { depth } => {
                let (id, before) = (body.fresh(), body.block.clone());
                counters[depth] = id;
                body.line(format!("br label %loop{id}"));
                body.start(format!("loop{id}"));
                // The latch is the loop's own block if it is innermost, and else the exit of the next.
                let latch = if depth + 1 == DEPTH {
                    format!("loop{id}")
                } else {
                    format!("exit{}", id + 1)
                };
                body.line(format!("%i{id} = phi i32 [0, %{before}], [%next{id}, %{latch}]"));
            }
            Step::EndLoop { depth } => {
                let id = counters[depth];
                body.line(format!("%next{id} = add i32 %i{id}, 1"));
                let more = body.value(format!("icmp slt i32 %next{id}, %n"));
                body.line(format!("br i1 {more}, label %loop{id}, label %exit{id}"));
                body.start(format!("exit{id}"));
            }
        }
    }
    let mut module = format!(
        "%object = type {{{}, i32, i32, i32}}\n",
        if has_nodes(steps) { "ptr" } else { "i32" }
    );
    for copy in 0..copies(steps) {
        let text = &body.text;
        writeln!(
            module,
            "define i32 @f{copy}(i32 %x, i32 %n) {{\nentry:\n{allocas}{text}ret i32 {acc}\n}}"
        )
        .unwrap();
    }
    module
}
