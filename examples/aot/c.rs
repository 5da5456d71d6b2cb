//! A back end that writes C. Every value is one word, and an object is its layout's index and then its
//! fields. The heap is a bump allocator that frees nothing.

use std::fmt::Write;

use unheap::analysis::Summaries;
use unheap::ir::{
    BinaryOp, Cond, Const, Edge, Field, Func, Function, Inst, Layout, Module, Op, Tag, UnaryOp,
    Value,
};

use crate::{Result, fail};

const RUNTIME: &str = include_str!("runtime.c");

/// A program that runs `main`, and prints its outcome, its heap allocations and its processor time.
pub(crate) fn program(module: &Module) -> Result<String> {
    let (mut text, summaries) = (RUNTIME.to_owned(), Summaries::of_module(module));
    // The optimizer may have added functions, so the module is asked for all that it has.
    let bodies: Vec<_> =
        module.funcs().filter_map(|func| Some((func, module.body(func)?))).collect();
    let widest = bodies.iter().map(|it| it.1.result_types().len()).max().unwrap_or(0);
    for count in 0..=widest {
        writeln!(text, "typedef struct {{ word at[{}]; }} results{count};", count.max(1))?;
    }
    for &(func, body) in &bodies {
        writeln!(text, "{};", head(func, body))?;
    }
    for &(func, function) in &bodies {
        writeln!(text, "{} {{", head(func, function))?;
        Writer { module, function, summaries: &summaries, text: &mut text }.body()?;
        writeln!(text, "}}")?;
    }
    let main = module.find_func("main").ok_or("there is no `main`")?;
    writeln!(text, "word run(void) {{ return f{}().at[0]; }}", main.index())?;
    Ok(text)
}

fn head(func: Func, body: &Function) -> String {
    let params = body.params(body.entry()).iter().map(|param| format!("word v{}", param.index()));
    format!("static results{} f{}({})", body.result_types().len(), func.index(), list(params))
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

struct Writer<'a> {
    module: &'a Module,
    function: &'a Function,
    summaries: &'a Summaries,
    text: &'a mut String,
}

impl Writer<'_> {
    fn body(&mut self) -> Result<()> {
        let function = self.function;
        let params = function.blocks().skip(1).flat_map(|block| function.params(block)).copied();
        for value in params.chain(function.all_insts().flat_map(|inst| function.results(inst))) {
            writeln!(self.text, "  word v{};", value.index())?;
        }
        for inst in function.all_insts().filter(|&inst| function.is_frame_local(inst)) {
            let Op::New(layout) = function.op(inst) else { continue };
            writeln!(self.text, "  word frame{}[{}];", inst.index(), self.size(layout))?;
        }
        for block in function.blocks() {
            writeln!(self.text, "b{}:", block.index())?;
            for inst in function.insts(block) {
                let statement = self.statement(inst, function.edges(block))?;
                writeln!(self.text, "  {statement}")?;
                if let Some((normal, _)) = function.handler(inst) {
                    writeln!(self.text, "  goto b{};", normal.index())?;
                }
            }
        }
        Ok(())
    }

    fn size(&self, layout: Layout) -> usize {
        1 + self.module.fixed_fields(layout).len()
    }

    fn value(&self, value: Value) -> String {
        match self.function.as_const(value) {
            None => format!("v{}", value.index()),
            Some(Const::Func(func)) if self.module.body(func).is_some() => {
                format!("(word)f{}", func.index())
            }
            Some(Const::Bool(truth)) => u8::from(truth).to_string(),
            Some(constant) => format!("(word){}u", constant.as_int().unwrap_or(0) as u64),
        }
    }

    fn field(&self, object: &str, field: Field) -> String {
        format!("((word *){object})[{}]", 1 + self.module.field(field).position().unwrap_or(0))
    }

    /// The arguments go through temporaries, since one may be a parameter that the edge also sets.
    fn jump(&self, edge: Edge) -> String {
        let target = self.function.target(edge);
        let (mut reads, mut writes) = (String::new(), String::new());
        for (param, &arg) in self.function.params(target).iter().zip(self.function.edge_args(edge))
        {
            reads += &format!("word t{} = {}; ", param.index(), self.value(arg));
            writes += &format!("v{0} = t{0}; ", param.index());
        }
        format!("{{ {reads}{writes}goto b{}; }}", target.index())
    }

    fn leave(&self, results: &str) -> String {
        format!("return (results{}){{{{{results}}}}};", self.function.result_types().len())
    }

    fn statement(&self, inst: Inst, edges: &[Edge]) -> Result<String> {
        let (function, op) = (self.function, self.function.op(inst));
        let args: Vec<String> = function.args(inst).iter().map(|&arg| self.value(arg)).collect();
        let result = function.result(inst).map(|result| self.value(result)).unwrap_or_default();
        let on_failure =
            function.handler(inst).map(|(_, landing)| format!("goto b{};", landing.index()));
        Ok(match op {
            Op::New(layout) => {
                let size = self.size(layout);
                let memory = match function.is_frame_local(inst) {
                    true => format!("frame{}", inst.index()),
                    false => format!("allocate({size})"),
                };
                let mut text =
                    format!("{result} = initialize({memory}, {size}, {});", layout.index());
                for (field, arg) in self.module.given_fields(layout).zip(&args) {
                    write!(text, " {} = {arg};", self.field(&result, field))?;
                }
                text
            }
            Op::Store(field) => format!("{} = {};", self.field(&args[0], field), args[1]),
            Op::Checked(operator @ (BinaryOp::Div | BinaryOp::Rem)) => {
                let failure = on_failure.unwrap_or("abort();".to_owned());
                let name = if operator == BinaryOp::Div { "divide" } else { "modulo" };
                format!("if (!{name}({}, {}, &{result})) {failure}", args[0], args[1])
            }
            Op::Call(..) | Op::CallClosure(..) => self.call(inst, &args, on_failure)?,
            Op::Catch => format!("{result} = exception;"),
            Op::Throw => format!("exception = {}; is_throwing = 1; {}", args[0], self.leave("0")),
            Op::Return if args.is_empty() => self.leave("0"),
            Op::Return => self.leave(&args.join(", ")),
            Op::Jump => self.jump(edges[0]),
            Op::Branch => {
                format!("if ({}) {} else {}", args[0], self.jump(edges[0]), self.jump(edges[1]))
            }
            Op::Switch => {
                let case = |(index, &edge)| match index + 1 == edges.len() {
                    true => self.jump(edge),
                    false => format!("if ({} == {index}) {} ", args[0], self.jump(edge)),
                };
                edges.iter().enumerate().map(case).collect()
            }
            Op::Trap | Op::Unreachable => "abort();".to_owned(),
            Op::Rely(_) => ";".to_owned(),
            _ => format!("{result} = {};", self.expression(op, &args)?),
        })
    }

    fn call(&self, inst: Inst, args: &[String], on_failure: Option<String>) -> Result<String> {
        let count = self.function.results(inst).len();
        let (callee, may_throw) = match self.function.op(inst) {
            Op::Call(func, _) => {
                (format!("f{}", func.index()), self.summaries.of(func).may_throw())
            }
            op => {
                let code = self.field(&args[0], op.field().ok_or("a closure has its code")?);
                let params = list(args.iter().map(|_| "word".to_owned()));
                (format!("((results{count} (*)({params})){code})"), true)
            }
        };
        let mut text = format!("{{ results{count} r = {callee}({}); (void)r; ", args.join(", "));
        for (position, result) in self.function.results(inst).enumerate() {
            write!(text, "{} = r.at[{position}]; ", self.value(result))?;
        }
        if may_throw {
            let caught = on_failure.map(|jump| format!("is_throwing = 0; {jump}"));
            write!(text, "if (is_throwing) {{ {} }} ", caught.unwrap_or_else(|| self.leave("0")))?;
        }
        Ok(text + "}")
    }

    fn expression(&self, op: Op, args: &[String]) -> Result<String> {
        let infix = |operator: &str| format!("{} {operator} {}", args[0], args[1]);
        Ok(match op {
            Op::Binary(BinaryOp::Add) => infix("+"),
            Op::Binary(BinaryOp::Sub) => infix("-"),
            Op::Binary(BinaryOp::Mul) => infix("*"),
            Op::Binary(BinaryOp::Div) => infix("/"),
            Op::Binary(BinaryOp::Rem) => format!("{1} == -1 ? 0 : {0} % {1}", args[0], args[1]),
            Op::Binary(BinaryOp::And) => infix("&"),
            Op::Binary(BinaryOp::Or) => infix("|"),
            Op::Binary(BinaryOp::Xor) => infix("^"),
            Op::Binary(BinaryOp::Shl) => {
                format!("(word)((uint64_t){} << ({} & 63))", args[0], args[1])
            }
            Op::Unary(UnaryOp::Neg) => format!("-{}", args[0]),
            // The language has no operator on bits, so this is of a `bool`.
            Op::Unary(UnaryOp::Not) => format!("!{}", args[0]),
            Op::Compare(Cond::Eq) => infix("=="),
            Op::Compare(Cond::Ne) => infix("!="),
            Op::Compare(Cond::Lt) => infix("<"),
            Op::Compare(Cond::Le) => infix("<="),
            Op::Compare(Cond::Gt) => infix(">"),
            Op::Compare(Cond::Ge) => infix(">="),
            Op::Select => format!("{} ? {} : {}", args[0], args[1], args[2]),
            Op::Load(field) => self.field(&args[0], field),
            // Only an exception is boxed, and it is always an integer.
            Op::Box(_) | Op::Unbox(_) | Op::Assume(_) => args[0].clone(),
            Op::IsType(ty) => {
                let fits = |&it: &Layout| {
                    ty.layout().is_none_or(|wanted| self.module.is_sublayout(it, wanted))
                };
                let layouts =
                    self.module.layouts().filter(fits).filter(|_| ty.tags().contains(Tag::OBJECT));
                let tests: String = layouts
                    .map(|it| format!(" || *(word *){} == {}", args[0], it.index()))
                    .collect();
                format!("{} ? 0{tests} : {}", args[0], u8::from(ty.tags().contains(Tag::NULL)))
            }
            _ => fail!("the back end has no `{}`", op.name()),
        })
    }
}
