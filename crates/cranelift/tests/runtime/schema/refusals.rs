//! Descriptions and calls that are wrong get an error that names the cause.

use std::rc::Rc;

use unheap::ir::{HostOpDecl, LayoutDecl, Module, TagDecl, Type};
use unheap::text;
use unheap_cranelift::schema::{Item, Schema, member, variant};
use unheap_cranelift::{Compiler, Error, Options};

use super::{Machine, Node, Value, engine, new_node, schema};

#[test]
fn a_description_that_contradicts_itself_is_refused() {
    type Step = fn(&mut Schema<'_, Machine>) -> Result<(), Error>;
    let steps: [(Step, &str); 7] = [
        (|it| it.number("again", variant!(Value::Bool)).map(drop), "described twice"),
        (
            |it| it.object(LayoutDecl::new("Again"), variant!(Value::Node)).map(drop),
            "second variant",
        ),
        (|it| it.fields([member!(Node, next)], new_node).map(drop), "each field, by value"),
        (
            |it| {
                it.operation(HostOpDecl::new("op"), |_: &mut Machine, _: &[i64], _: i64| {})
                    .map(drop)
            },
            "only the last",
        ),
        (|it| it.assumption(member!(Machine, kept)).map(drop), "must be a `bool`"),
        (
            |it| it.operation(HostOpDecl::new("op"), |_: &mut Machine, _: Rc<u8>| {}).map(drop),
            "no variant has been described",
        ),
        (
            |it| {
                let borrowing = HostOpDecl::new("op").with_param(Type::ANY);
                it.operation(borrowing, |_: &mut Machine, _: Value| {}).map(drop)
            },
            "disagree",
        ),
    ];
    for (step, cause) in steps {
        let error = step(&mut schema(&mut Module::new()).unwrap()).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}

#[test]
fn code_and_arguments_that_the_description_does_not_cover_are_refused() {
    let mut declarations = Module::new();
    let engine = engine(&mut declarations).unwrap();
    let mut compiler = Compiler::new(Options::new()).unwrap();
    let mut compile = |declarations: &str, code: &str| {
        let source = format!(
            "{declarations}func @f(%x: ref<Node>) slots 1 live_out [s0] {{\n{code}\nreturn\n}}"
        );
        let mut module = text::parse(&source).unwrap();
        let func = module.find_func("f").unwrap();
        let body = module.take_body(func).unwrap();
        engine.compile(&module, func, body, &mut compiler).map(|()| func)
    };
    let described = text::print(&declarations);
    declarations.add_tag(TagDecl::new("late")).unwrap();
    for (declarations, code, cause) in [
        (&described, "%s = new Shared\n%b = box Shared %s\nput_stack s0 %b", "constructor"),
        (&described, "put_stack s0 1", "only an `any`"),
        (&described, "guard true before 18446744073709551615()", "reserved"),
        (&text::print(&declarations), "", "no variant is `late`"),
        (&described.replace("small", "tiny"), "", "not the module"),
    ] {
        let error = compile(declarations, code).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }

    let func = compile(&described, "").unwrap();
    let mut vm =
        Machine { engine: engine.clone(), stack: vec![], kept: Value::Nil, is_stable: true };
    for args in [&[][..], &[Item::Value(Value::Nil)], &[Item::Scalar(1_i64.into())]] {
        // SAFETY: nothing runs.
        let fault = unsafe { engine.call(&mut vm, func, 0, args) }.unwrap_err();
        assert!(fault.message().contains("other arguments"), "{fault}");
    }
}
