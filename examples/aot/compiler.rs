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

use std::collections::BTreeMap;
use std::slice::from_ref;

use unheap::ir::{
    BinaryOp, Block, Builder, Cond, Field, FieldDecl, Func, FuncDecl, Function, LayoutDecl, Module,
    Repr, Tag, TagDecl, Type, Value, Variable,
};

use crate::reader::{Form, read};
use crate::types::{self, Signature};
use crate::{Result, fail};

pub(crate) fn compile(source: &str) -> Result<Module> {
    let (forms, mut module, mut bodies) = (read(source)?, Module::new(), Vec::new());
    let int = module.add_tag(TagDecl::new("int").with_payload(Repr::I64))?;
    for form in &forms {
        match form.split() {
            Some(("struct", [Form::Word(name), fields @ ..])) => {
                let layout = module.add_layout(LayoutDecl::new(name))?;
                for field in fields {
                    let (name, ty) = types::named(&mut module, field)?;
                    module.add_field(layout, FieldDecl::new(name, ty))?;
                }
            }
            Some(("fn", [Form::Word(name), Form::List(params), result, code @ ..])) => {
                let signature = Signature::parse(&mut module, params, result)?;
                let decl = FuncDecl::new(name, &signature.params, &[signature.result]);
                bodies.push((module.add_func(decl)?, signature, code));
            }
            _ => fail!("`{form}` is neither a struct nor a function"),
        }
    }
    for (func, signature, code) in bodies {
        let function = Translator::new(&mut module, func, int).body(&signature, code)?;
        module.define(function)?;
    }
    Ok(module)
}

struct Translator<'a, 's> {
    builder: Builder<'a>,
    /// The tag of an exception.
    int: Tag,
    /// Each variable, and whether it may be set.
    scope: BTreeMap<&'s str, (Variable, bool)>,
    /// The block of the innermost `try`, which takes the exception as its parameter.
    handler: Option<Block>,
}

impl<'a, 's> Translator<'a, 's> {
    fn new(module: &'a mut Module, func: Func, int: Tag) -> Self {
        Self {
            builder: Builder::for_func(module, func),
            int,
            scope: BTreeMap::new(),
            handler: None,
        }
    }

    fn body(mut self, signature: &Signature<'s>, code: &'s [Form]) -> Result<Function> {
        // A lambda's closure comes before its named parameters.
        let params = self.builder.params().to_vec();
        for (name, &value) in signature.names.iter().rev().zip(params.iter().rev()) {
            self.bind(name, value, true);
        }
        let result = self.sequence(code)?;
        let name = self.builder.function().name().to_owned();
        self.check(result, signature.result, &format!("the result of `{name}`"))?;
        self.builder.ret(&[result]);
        Ok(self.builder.finish()?)
    }

    fn expression(&mut self, form: &'s Form) -> Result<Value> {
        match (form, form.split()) {
            (Form::Word(word), _) => return self.word(word),
            (_, Some(("do", forms))) => return self.sequence(forms),
            (_, Some(("if", [condition, then, otherwise @ ..]))) => {
                let if_false = self.branch(condition)?;
                let first = self.sequence(from_ref(then))?;
                return self.merge(first, if_false, otherwise);
            }
            (_, Some((operator @ ("+" | "-" | "*" | "/" | "%" | "<" | "=="), [left, right]))) => {
                return self.operate(operator, left, right);
            }
            (_, Some(("new", [Form::Word(name), values @ ..]))) => {
                return self.construct(form, name, values);
            }
            (_, Some(("get", [object, Form::Word(name)]))) => {
                let (object, field) = self.field(object, name)?;
                return Ok(self.builder.load(object, field));
            }
            (_, Some(("lambda", [Form::List(params), result, code @ ..]))) => {
                return self.lambda(params, result, code);
            }
            (_, Some(("try", [body, Form::Word(name), rescue]))) => {
                return self.attempt(body, name, rescue);
            }
            (_, Some(("let", [Form::Word(name), value]))) => {
                let value = self.expression(value)?;
                self.bind(name, value, true);
            }
            (_, Some(("set", [Form::Word(name), value]))) => {
                let (variable, true) = self.local(name)? else {
                    fail!("`{name}` is captured, so it cannot be set");
                };
                let old = self.builder.get(variable);
                let value = self.expect(value, self.type_of(old))?;
                self.builder.set(variable, value);
            }
            (_, Some(("put", [object, Form::Word(name), value]))) => {
                let (object, field) = self.field(object, name)?;
                let value = self.expect(value, self.builder.module().field(field).ty())?;
                self.builder.store(object, field, value);
            }
            (_, Some(("while", [condition, body @ ..]))) => {
                let header = self.builder.block();
                self.builder.jump(header, &[]);
                self.builder.switch_to(header);
                let done = self.branch(condition)?;
                self.sequence(body)?;
                self.builder.jump(header, &[]);
                self.builder.switch_to(done);
            }
            (_, Some(("throw", [code]))) => {
                let (code, unreachable) = (self.expect(code, Type::I64)?, self.builder.block());
                self.throw(code, unreachable);
            }
            (Form::List(items), _) => return self.call(form, items),
        }
        Ok(self.builder.constant(0_i64))
    }

    fn type_of(&self, value: Value) -> Type {
        types::widened(self.builder.module(), self.builder.function().type_of(value))
    }

    fn check(&self, value: Value, wanted: Type, what: &str) -> Result<Value> {
        let [found, wanted] =
            [self.type_of(value), wanted].map(|ty| types::name(self.builder.module(), ty));
        if found != wanted {
            fail!("{what} is {found}, not {wanted}");
        }
        Ok(value)
    }

    fn expect(&mut self, form: &'s Form, wanted: Type) -> Result<Value> {
        let value = self.expression(form)?;
        self.check(value, wanted, &format!("`{form}`"))
    }

    fn arguments(&mut self, whole: &Form, forms: &'s [Form], types: &[Type]) -> Result<Vec<Value>> {
        if forms.len() != types.len() {
            fail!("`{whole}` has {} arguments, not {}", forms.len(), types.len());
        }
        forms.iter().zip(types).map(|(form, &ty)| self.expect(form, ty)).collect()
    }

    fn sequence(&mut self, forms: &'s [Form]) -> Result<Value> {
        let (outer, nothing) = (self.scope.clone(), self.builder.constant(0_i64));
        let last = forms.iter().try_fold(nothing, |_, form| self.expression(form));
        self.scope = outer;
        last
    }

    fn bind(&mut self, name: &'s str, value: Value, may_be_set: bool) {
        let variable = self.builder.variable(self.type_of(value));
        self.builder.set(variable, value);
        self.scope.insert(name, (variable, may_be_set));
    }

    fn local(&self, name: &str) -> Result<(Variable, bool)> {
        Ok(*self.scope.get(name).ok_or_else(|| format!("`{name}` is not defined"))?)
    }

    fn word(&mut self, word: &str) -> Result<Value> {
        Ok(match (word.parse::<i64>(), word.parse::<bool>()) {
            (Ok(number), _) => self.builder.constant(number),
            (_, Ok(truth)) => self.builder.constant(truth),
            _ => self.builder.get(self.local(word)?.0),
        })
    }

    fn operate(&mut self, operator: &str, left: &'s Form, right: &'s Form) -> Result<Value> {
        let left =
            if operator == "==" { self.expression(left)? } else { self.expect(left, Type::I64)? };
        let right = self.expect(right, self.type_of(left))?;
        Ok(match operator {
            "==" => self.builder.compare(Cond::Eq, left, right),
            "<" => self.builder.compare(Cond::Lt, left, right),
            "+" => self.builder.binary(BinaryOp::Add, left, right),
            "-" => self.builder.binary(BinaryOp::Sub, left, right),
            "*" => self.builder.binary(BinaryOp::Mul, left, right),
            _ => {
                let operator = if operator == "/" { BinaryOp::Div } else { BinaryOp::Rem };
                let result = self.builder.checked(operator, left, right, None);
                let (failed, fine) = (self.builder.add_handler(), self.builder.current_block());
                self.builder.switch_to(failed);
                let code = self.builder.constant(-1_i64);
                self.throw(code, fine);
                result
            }
        })
    }

    /// Goes on where the condition holds, and gives the block where it does not.
    fn branch(&mut self, condition: &'s Form) -> Result<Block> {
        let condition = self.expect(condition, Type::BOOL)?;
        let (if_true, if_false) = (self.builder.block(), self.builder.block());
        self.builder.branch(condition, if_true, if_false);
        self.builder.switch_to(if_true);
        Ok(if_false)
    }

    /// Joins the path that has given `first` with one that starts at `other` and evaluates `forms`.
    fn merge(&mut self, first: Value, other: Block, forms: &'s [Form]) -> Result<Value> {
        let (join, ty) = (self.builder.block(), self.type_of(first));
        let result = self.builder.param(join, ty);
        self.builder.jump(join, &[first]);
        self.builder.switch_to(other);
        let second = self.sequence(forms)?;
        self.check(second, ty, "the other path's result")?;
        self.builder.jump(join, &[second]);
        self.builder.switch_to(join);
        Ok(result)
    }

    fn construct(&mut self, whole: &Form, name: &str, values: &'s [Form]) -> Result<Value> {
        let module = self.builder.module();
        let layout = module.find_layout(name).ok_or_else(|| format!("`{name}` is not a struct"))?;
        let fields = module.own_fields(layout).to_vec();
        let types: Vec<_> = fields.iter().map(|&field| module.field(field).ty()).collect();
        let values = self.arguments(whole, values, &types)?;
        let object = self.builder.new_object(layout, &[]);
        for (field, value) in fields.into_iter().zip(values) {
            self.builder.store(object, field, value);
        }
        Ok(object)
    }

    fn field(&mut self, form: &'s Form, name: &str) -> Result<(Value, Field)> {
        let object = self.expression(form)?;
        let field =
            self.type_of(object).layout().and_then(|it| self.builder.module().find_field(it, name));
        Ok((object, field.ok_or_else(|| format!("`{form}` has no field `{name}`"))?))
    }

    /// A closure is an object of its own layout: its code, then what it captures.
    fn lambda(&mut self, params: &'s [Form], result: &Form, code: &'s [Form]) -> Result<Value> {
        let name =
            format!("{}.{}", self.builder.function().name(), self.builder.module().funcs().len());
        let module = self.builder.module_mut();
        let signature = Signature::parse(module, params, result)?;
        let parent = types::function(module, &signature.params, signature.result)?;
        let layout = module.add_layout(LayoutDecl::new(&name).with_parent(parent))?;
        let params = [&[module.layout_type(layout)], &signature.params[..]].concat();
        let func = module.add_func(FuncDecl::new(name, &params, &[signature.result]))?;

        let (mut fields, mut values) = (Vec::new(), vec![self.builder.constant(func)]);
        for (&name, &(variable, _)) in &self.scope {
            if code.iter().any(|form| form.mentions(name)) {
                let value = self.builder.get(variable);
                let decl = FieldDecl::new(name, self.type_of(value)).immutable();
                fields.push((name, self.builder.module_mut().add_field(layout, decl)?));
                values.push(value);
            }
        }
        let mut inner = Translator::new(self.builder.module_mut(), func, self.int);
        for (name, field) in fields {
            let value = inner.builder.load(inner.builder.params()[0], field);
            inner.bind(name, value, false);
        }
        let function = inner.body(&signature, code)?;
        self.builder.module_mut().define(function)?;
        Ok(self.builder.new_object(layout, &values))
    }

    fn call(&mut self, whole: &Form, items: &'s [Form]) -> Result<Value> {
        let (callee, args) = items.split_first().ok_or("`()` is not an expression")?;
        let name = whole.split().map(|parts| parts.0).filter(|name| !self.scope.contains_key(name));
        let mut results = if let Some(func) =
            name.and_then(|name| self.builder.module().find_func(name))
        {
            let decl = self.builder.module().func(func).clone();
            let args = self.arguments(whole, args, decl.params())?;
            self.builder.call(func, &args, None)
        } else {
            let closure = self.expression(callee)?;
            let Some((code, decl)) = types::callable(self.builder.module(), self.type_of(closure))
            else {
                fail!("`{callee}` is not a function");
            };
            let args = [vec![closure], self.arguments(whole, args, decl.params())?].concat();
            self.builder.call_closure(code, &args, decl.results(), None)
        };
        if let Some(handler) = self.handler {
            self.builder.unwind_to(handler);
        }
        Ok(results.next().ok_or("every function has a result")?)
    }

    /// Ends the block by throwing, and goes on in `next`.
    fn throw(&mut self, code: Value, next: Block) {
        let exception = self.builder.boxed(self.int, code);
        match self.handler {
            Some(handler) => self.builder.jump(handler, &[exception]),
            None => self.builder.throw(exception),
        };
        self.builder.switch_to(next);
    }

    fn attempt(&mut self, body: &'s Form, name: &'s str, rescue: &'s Form) -> Result<Value> {
        let handler = self.builder.block();
        let exception = self.builder.param(handler, Type::ANY);
        let (outer_handler, outer_scope) = (self.handler.replace(handler), self.scope.clone());
        let first = self.sequence(from_ref(body))?;
        self.handler = outer_handler;

        let end_of_body = self.builder.current_block();
        self.builder.switch_to(handler);
        let code = self.builder.unbox(self.int, exception);
        self.bind(name, code, true);
        self.builder.switch_to(end_of_body);
        let result = self.merge(first, handler, from_ref(rescue));
        self.scope = outer_scope;
        result
    }
}
