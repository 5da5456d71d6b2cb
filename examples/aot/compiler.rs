//! Checks a program's types and translates it to IR, in one walk.
//!
//! ```text
//! program    = (struct NAME (NAME type)...) | (fn NAME ((NAME type)...) type expression...)
//! type       = int | bool | NAME | (fn type... type)
//! expression = 12 | true | NAME | (let NAME e) | (set NAME e) | (do e...) | (if e e [e])
//!            | (while e e...) | (+ e e), and - * / % < == | (new NAME e...) | (get e FIELD)
//!            | (put e FIELD e) | (lambda ((NAME type)...) type e...) | (e e...) | (throw e)
//!            | (try e NAME e)
//! ```
//!
//! A statement gives 0. A lambda captures values, not variables. An exception is an `int`, and a
//! division that fails throws -1.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use unheap::ir::{
    BinaryOp, Block, Builder, Cond, Field, FieldDecl, Func, FuncDecl, Layout, LayoutDecl, Module,
    Repr, Tag, TagDecl, Type, Value, Variable,
};

use crate::reader::{Form, read};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
type Typed = (Value, Kind);

/// A type of the language.
#[derive(Clone, PartialEq)]
enum Kind {
    Int,
    Bool,
    Struct(String, Layout),
    Function(Vec<Kind>, Box<Kind>),
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Kind::Int => "int",
            Kind::Bool => "bool",
            Kind::Struct(name, _) => name,
            Kind::Function(params, result) => {
                let params: String = params.iter().map(|param| format!("{param} ")).collect();
                return write!(formatter, "(fn {params}{result})");
            }
        })
    }
}

/// A function that is declared and not yet translated.
struct Body<'s> {
    func: Func,
    /// A lambda's closure comes before these.
    params: Vec<(&'s str, Kind)>,
    captures: Option<Vec<(&'s str, Kind, Field)>>,
    result: Kind,
    code: &'s [Form],
}

struct Program<'s> {
    int: Tag,
    /// The parent of every lambda's layout, and its one field.
    closure: (Layout, Field),
    structs: HashMap<Layout, Vec<(&'s str, Kind, Field)>>,
    functions: HashMap<&'s str, (Func, Vec<Kind>, Kind)>,
    queue: Vec<Body<'s>>,
}

pub(crate) fn compile(source: &str) -> Result<Module> {
    let forms = read(source)?;
    let mut module = Module::new();
    let int = module.add_tag(TagDecl::new("int").with_payload(Repr::I64))?;
    let closure = module.add_layout(LayoutDecl::new("(closure)"))?;
    let closure = (closure, module.add_field(closure, FieldDecl::code("code"))?);
    let (structs, functions) = (HashMap::new(), HashMap::new());
    let mut program = Program { int, closure, structs, functions, queue: Vec::new() };
    for form in &forms {
        program.declare(&mut module, form)?;
    }
    while let Some(body) = program.queue.pop() {
        let builder = Builder::for_func(&mut module, body.func);
        let scope = BTreeMap::new();
        let function =
            Translator { program: &mut program, builder, scope, handler: None }.body(body)?;
        module.define(function)?;
    }
    Ok(module)
}

impl<'s> Program<'s> {
    fn declare(&mut self, module: &mut Module, form: &'s Form) -> Result<()> {
        match form.split() {
            Some(("struct", [Form::Word(name), fields @ ..])) => {
                let layout = module.add_layout(LayoutDecl::new(name))?;
                let mut declared = Vec::new();
                for (name, kind) in named_kinds(module, fields)? {
                    let field = module
                        .add_field(layout, FieldDecl::new(name, self.ir_type(module, &kind)))?;
                    declared.push((name, kind, field));
                }
                self.structs.insert(layout, declared);
            }
            Some(("fn", [Form::Word(name), rest @ ..])) => {
                let body = self.function(module, name, None, rest)?;
                self.functions.insert(name, (body.func, kinds(&body.params), body.result.clone()));
                self.queue.push(body);
            }
            _ => return Err(format!("`{form}` is neither a struct nor a function").into()),
        }
        Ok(())
    }

    fn function(
        &self,
        module: &mut Module,
        name: &str,
        closure: Option<Layout>,
        forms: &'s [Form],
    ) -> Result<Body<'s>> {
        let [Form::List(params), result, code @ ..] = forms else {
            return Err(format!("`{name}` needs parameters and a result").into());
        };
        let (params, result) = (named_kinds(module, params)?, kind(module, result)?);
        let types = params.iter().map(|param| self.ir_type(module, &param.1));
        let types: Vec<_> =
            closure.map(|it| module.layout_type(it)).into_iter().chain(types).collect();
        let func =
            module.add_func(FuncDecl::new(name, &types, &[self.ir_type(module, &result)]))?;
        Ok(Body { func, params, captures: None, result, code })
    }

    fn ir_type(&self, module: &Module, kind: &Kind) -> Type {
        match kind {
            Kind::Int => Type::I64,
            Kind::Bool => Type::BOOL,
            Kind::Struct(_, layout) => module.layout_type(*layout),
            Kind::Function(..) => module.layout_type(self.closure.0),
        }
    }
}

fn kind(module: &Module, form: &Form) -> Result<Kind> {
    let unknown = || format!("`{form}` is not a type");
    Ok(match (form, form.split()) {
        (Form::Word(word), _) if word == "int" => Kind::Int,
        (Form::Word(word), _) if word == "bool" => Kind::Bool,
        (Form::Word(name), _) => {
            Kind::Struct(name.clone(), module.find_layout(name).ok_or_else(unknown)?)
        }
        (_, Some(("fn", [params @ .., result]))) => {
            let params = params.iter().map(|param| kind(module, param)).collect::<Result<_>>()?;
            Kind::Function(params, Box::new(kind(module, result)?))
        }
        _ => return Err(unknown().into()),
    })
}

fn named_kinds<'s>(module: &Module, forms: &'s [Form]) -> Result<Vec<(&'s str, Kind)>> {
    let named = |form: &'s Form| match form.split() {
        Some((name, [ty])) => Ok((name, kind(module, ty)?)),
        _ => Err(format!("`{form}` is not a name and a type").into()),
    };
    forms.iter().map(named).collect()
}

fn kinds(named: &[(&str, Kind)]) -> Vec<Kind> {
    named.iter().map(|pair| pair.1.clone()).collect()
}

#[derive(Clone)]
struct Local {
    variable: Variable,
    kind: Kind,
    is_captured: bool,
}

struct Translator<'a, 's> {
    program: &'a mut Program<'s>,
    builder: Builder<'a>,
    scope: BTreeMap<&'s str, Local>,
    /// The block of the innermost `try`, which takes the exception as its parameter.
    handler: Option<Block>,
}

impl<'s> Translator<'_, 's> {
    fn body(mut self, body: Body<'s>) -> Result<unheap::ir::Function> {
        let mut values = self.builder.params().to_vec();
        if let Some(captures) = body.captures {
            let closure = values.remove(0);
            for (name, kind, field) in captures {
                let value = self.builder.load(closure, field);
                self.bind(name, (value, kind), true);
            }
        }
        for ((name, kind), value) in body.params.into_iter().zip(values) {
            self.bind(name, (value, kind), false);
        }
        let (value, kind) = self.sequence(body.code)?;
        if kind != body.result {
            return Err(format!(
                "`{}` gives {kind}, not {}",
                self.builder.function().name(),
                body.result
            )
            .into());
        }
        self.builder.ret(&[value]);
        Ok(self.builder.finish()?)
    }

    fn expression(&mut self, form: &'s Form) -> Result<Typed> {
        match (form, form.split()) {
            (Form::Word(word), _) => self.word(word),
            (_, Some(("do", forms))) => self.sequence(forms),
            (_, Some(("let", [Form::Word(name), value]))) => {
                let value = self.expression(value)?;
                self.bind(name, value, false);
                Ok(self.nothing())
            }
            (_, Some(("set", [Form::Word(name), value]))) => self.assign(name, value),
            (_, Some(("if", [condition, then, otherwise @ ..]))) => {
                self.choose(condition, then, otherwise)
            }
            (_, Some(("while", [condition, body @ ..]))) => self.repeat(condition, body),
            (_, Some((operator @ ("+" | "-" | "*" | "/" | "%" | "<" | "=="), [left, right]))) => {
                self.operate(operator, left, right)
            }
            (_, Some(("new", [name, values @ ..]))) => self.construct(form, name, values),
            (_, Some(("get", [object, Form::Word(name)]))) => {
                let (object, field, kind) = self.field(object, name)?;
                Ok((self.builder.load(object, field), kind))
            }
            (_, Some(("put", [object, Form::Word(name), value]))) => {
                let (object, field, kind) = self.field(object, name)?;
                let value = self.expect(value, &kind)?;
                self.builder.store(object, field, value);
                Ok(self.nothing())
            }
            (_, Some(("lambda", rest))) => self.lambda(form, rest),
            (_, Some(("throw", [code]))) => {
                let code = self.expect(code, &Kind::Int)?;
                self.throw(code);
                let unreachable = self.builder.block();
                self.builder.switch_to(unreachable);
                Ok(self.nothing())
            }
            (_, Some(("try", [body, Form::Word(name), rescue]))) => {
                self.attempt(body, name, rescue)
            }
            (Form::List(items), _) => self.call(form, items),
        }
    }

    fn expect(&mut self, form: &'s Form, wanted: &Kind) -> Result<Value> {
        let (value, kind) = self.expression(form)?;
        if kind == *wanted {
            Ok(value)
        } else {
            Err(format!("`{form}` is {kind}, not {wanted}").into())
        }
    }

    fn arguments(&mut self, whole: &Form, forms: &'s [Form], kinds: &[Kind]) -> Result<Vec<Value>> {
        if forms.len() != kinds.len() {
            return Err(format!("`{whole}` needs {} arguments", kinds.len()).into());
        }
        forms.iter().zip(kinds).map(|(form, kind)| self.expect(form, kind)).collect()
    }

    fn nothing(&mut self) -> Typed {
        (self.builder.constant(0i64), Kind::Int)
    }

    fn ir_type(&self, kind: &Kind) -> Type {
        self.program.ir_type(self.builder.module(), kind)
    }

    fn sequence(&mut self, forms: &'s [Form]) -> Result<Typed> {
        let outer = self.scope.clone();
        let mut last = self.nothing();
        for form in forms {
            last = self.expression(form)?;
        }
        self.scope = outer;
        Ok(last)
    }

    fn bind(&mut self, name: &'s str, (value, kind): Typed, is_captured: bool) {
        let variable = self.builder.variable(self.ir_type(&kind));
        self.builder.set(variable, value);
        self.scope.insert(name, Local { variable, kind, is_captured });
    }

    fn local(&self, name: &str) -> Result<Local> {
        Ok(self.scope.get(name).ok_or_else(|| format!("`{name}` is not defined"))?.clone())
    }

    fn word(&mut self, word: &str) -> Result<Typed> {
        Ok(match (word.parse::<i64>(), word.parse::<bool>()) {
            (Ok(number), _) => (self.builder.constant(number), Kind::Int),
            (_, Ok(truth)) => (self.builder.constant(truth), Kind::Bool),
            _ => self.local(word).map(|local| (self.builder.get(local.variable), local.kind))?,
        })
    }

    fn assign(&mut self, name: &str, value: &'s Form) -> Result<Typed> {
        let local = self.local(name)?;
        if local.is_captured {
            return Err(format!("`{name}` is captured, so it cannot be set").into());
        }
        let value = self.expect(value, &local.kind)?;
        self.builder.set(local.variable, value);
        Ok(self.nothing())
    }

    fn operate(&mut self, operator: &str, left: &'s Form, right: &'s Form) -> Result<Typed> {
        let (left, kind) = match operator {
            "==" => self.expression(left)?,
            _ => (self.expect(left, &Kind::Int)?, Kind::Int),
        };
        let right = self.expect(right, &kind)?;
        Ok(match operator {
            "==" => (self.builder.compare(Cond::Eq, left, right), Kind::Bool),
            "<" => (self.builder.compare(Cond::Lt, left, right), Kind::Bool),
            "+" => (self.builder.binary(BinaryOp::Add, left, right), kind),
            "-" => (self.builder.binary(BinaryOp::Sub, left, right), kind),
            "*" => (self.builder.binary(BinaryOp::Mul, left, right), kind),
            _ => {
                let operator = if operator == "/" { BinaryOp::Div } else { BinaryOp::Rem };
                let result = self.builder.checked(operator, left, right, None);
                let (failed, fine) = (self.builder.add_handler(), self.builder.current_block());
                self.builder.switch_to(failed);
                let code = self.builder.constant(-1i64);
                self.throw(code);
                self.builder.switch_to(fine);
                (result, kind)
            }
        })
    }

    fn choose(
        &mut self,
        condition: &'s Form,
        then: &'s Form,
        otherwise: &'s [Form],
    ) -> Result<Typed> {
        let condition = self.expect(condition, &Kind::Bool)?;
        let (if_true, if_false) = (self.builder.block(), self.builder.block());
        self.builder.branch(condition, if_true, if_false);
        self.builder.switch_to(if_true);
        let first = self.sequence(std::slice::from_ref(then))?;
        self.merge(first, if_false, otherwise)
    }

    /// Joins the path that has given `first` with one that starts at `other` and evaluates `forms`.
    fn merge(&mut self, (first, kind): Typed, other: Block, forms: &'s [Form]) -> Result<Typed> {
        let join = self.builder.block();
        let result = self.builder.param(join, self.ir_type(&kind));
        self.builder.jump(join, &[first]);
        self.builder.switch_to(other);
        let (second, other_kind) = self.sequence(forms)?;
        if other_kind != kind {
            return Err(format!("one path gives {kind}, and the other {other_kind}").into());
        }
        self.builder.jump(join, &[second]);
        self.builder.switch_to(join);
        Ok((result, kind))
    }

    fn repeat(&mut self, condition: &'s Form, forms: &'s [Form]) -> Result<Typed> {
        let [header, body, done] = [(); 3].map(|()| self.builder.block());
        self.builder.jump(header, &[]);
        self.builder.switch_to(header);
        let condition = self.expect(condition, &Kind::Bool)?;
        self.builder.branch(condition, body, done);
        self.builder.switch_to(body);
        self.sequence(forms)?;
        self.builder.jump(header, &[]);
        self.builder.switch_to(done);
        Ok(self.nothing())
    }

    fn construct(&mut self, whole: &Form, name: &Form, values: &'s [Form]) -> Result<Typed> {
        let kind = kind(self.builder.module(), name)?;
        let Kind::Struct(_, layout) = kind else {
            return Err(format!("`{name}` is not a struct").into());
        };
        let (kinds, fields): (Vec<_>, Vec<_>) =
            self.program.structs[&layout].iter().map(|field| (field.1.clone(), field.2)).unzip();
        let values = self.arguments(whole, values, &kinds)?;
        let object = self.builder.new_object(layout, &[]);
        for (field, value) in fields.into_iter().zip(values) {
            self.builder.store(object, field, value);
        }
        Ok((object, kind))
    }

    fn field(&mut self, form: &'s Form, name: &str) -> Result<(Value, Field, Kind)> {
        let missing = || format!("`{form}` has no field `{name}`");
        let (object, Kind::Struct(_, layout)) = self.expression(form)? else {
            return Err(missing().into());
        };
        let field = self.program.structs[&layout].iter().find(|field| field.0 == name);
        Ok(field.map(|(_, kind, field)| (object, *field, kind.clone())).ok_or_else(missing)?)
    }

    /// A closure is an object of its own layout: its code, then what it captures.
    fn lambda(&mut self, whole: &Form, forms: &'s [Form]) -> Result<Typed> {
        let name =
            format!("{}.{}", self.builder.function().name(), self.builder.module().funcs().len());
        let module = self.builder.module_mut();
        let layout =
            module.add_layout(LayoutDecl::new(&name).with_parent(self.program.closure.0))?;
        let mut body = self.program.function(module, &name, Some(layout), forms)?;
        let (mut captures, mut values) = (Vec::new(), vec![self.builder.constant(body.func)]);
        for (&name, local) in self.scope.iter().filter(|entry| whole.mentions(entry.0)) {
            let decl = FieldDecl::new(name, self.ir_type(&local.kind)).immutable();
            captures.push((
                name,
                local.kind.clone(),
                self.builder.module_mut().add_field(layout, decl)?,
            ));
            values.push(self.builder.get(local.variable));
        }
        let kind = Kind::Function(kinds(&body.params), Box::new(body.result.clone()));
        body.captures = Some(captures);
        self.program.queue.push(body);
        Ok((self.builder.new_object(layout, &values), kind))
    }

    fn call(&mut self, whole: &Form, items: &'s [Form]) -> Result<Typed> {
        let (callee, args) = items.split_first().ok_or("`()` is not an expression")?;
        let name = whole.split().map(|parts| parts.0).filter(|name| !self.scope.contains_key(name));
        let (mut results, kind) =
            match name.and_then(|name| self.program.functions.get(name)).cloned() {
                Some((func, params, result)) => {
                    let args = self.arguments(whole, args, &params)?;
                    (self.builder.call(func, &args, None), result)
                }
                None => {
                    let (closure, Kind::Function(params, result)) = self.expression(callee)? else {
                        return Err(format!("`{callee}` is not a function").into());
                    };
                    let args = [vec![closure], self.arguments(whole, args, &params)?].concat();
                    let (code, ty) = (self.program.closure.1, self.ir_type(&result));
                    (self.builder.call_closure(code, &args, &[ty], None), *result)
                }
            };
        if let Some(handler) = self.handler {
            self.builder.unwind_to(handler);
        }
        Ok((results.next().ok_or("every function has a result")?, kind))
    }

    fn throw(&mut self, code: Value) {
        let exception = self.builder.boxed(self.program.int, code);
        match self.handler {
            Some(handler) => self.builder.jump(handler, &[exception]),
            None => self.builder.throw(exception),
        };
    }

    fn attempt(&mut self, body: &'s Form, name: &'s str, rescue: &'s Form) -> Result<Typed> {
        let handler = self.builder.block();
        let exception = self.builder.param(handler, Type::ANY);
        let (outer_handler, outer_scope) = (self.handler.replace(handler), self.scope.clone());
        let first = self.sequence(std::slice::from_ref(body))?;
        self.handler = outer_handler;

        let end_of_body = self.builder.current_block();
        self.builder.switch_to(handler);
        let code = self.builder.unbox(self.program.int, exception);
        self.bind(name, (code, Kind::Int), false);
        self.builder.switch_to(end_of_body);
        let result = self.merge(first, handler, std::slice::from_ref(rescue));
        self.scope = outer_scope;
        result
    }
}
