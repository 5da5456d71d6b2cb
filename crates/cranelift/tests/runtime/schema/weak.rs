//! Weak fields, as a `Weak` and as a pointer that a collector clears.

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;
use std::rc::{Rc, Weak};

use unheap::ir::{HostOpDecl, LayoutDecl, Module};
use unheap::passes::{Optimizer, Pipeline};
use unheap::text;
use unheap_cranelift::schema::{Engine, Item, Outcome, Schema, Vm, member, variant};
use unheap_cranelift::{Compiler, Error, Options};

#[derive(Clone, Debug, PartialEq)]
enum Value {
    Nil,
    Tree(Rc<Tree>),
    Traced(NonNull<Traced>),
}

#[derive(Debug)]
struct Tree {
    id: i64,
    parent: RefCell<Weak<Tree>>,
}

impl PartialEq for Tree {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

#[derive(Default)]
struct Traced {
    other: Cell<Option<NonNull<Traced>>>,
}

#[derive(Default)]
struct Machine {
    stack: Vec<Value>,
    trees: Vec<Weak<Tree>>,
    traced: [Traced; 2],
    used: usize,
}

impl Vm for Machine {
    type Value = Value;

    fn slots(&mut self) -> &mut Vec<Value> {
        &mut self.stack
    }
}

fn describe(module: &mut Module, tree: LayoutDecl) -> Result<Engine<Machine>, Error> {
    // SAFETY: a clone of a `Value` has the same bytes, and the constructors are plain.
    let mut schema = unsafe { Schema::<Machine>::new(module, Value::Nil) }?;
    schema.object(tree, variant!(Value::Tree))?;
    schema.object(LayoutDecl::new("Traced"), variant!(Value::Traced))?;
    schema.fields([member!(Tree, parent), member!(Tree, id)], |vm: &mut Machine, id: i64| {
        let tree = Rc::new(Tree { id, parent: RefCell::default() });
        vm.trees.push(Rc::downgrade(&tree));
        tree
    })?;
    schema.fields([member!(Traced, other).weak()], |vm: &mut Machine| {
        vm.used += 1;
        NonNull::from(&vm.traced[vm.used - 1])
    })?;
    schema
        .operation(HostOpDecl::new("collect"), |vm: &mut Machine| vm.traced[0].other.set(None))?;
    schema.finish()
}

const CODE: &str = "func @f() -> (ref, i64, ref, bool, ref) {
  %child = new Tree 1
  %before = load_weak Tree.parent %child
  %parent = new Tree 2
  store_weak Tree.parent %child, %parent
  %found = load_weak Tree.parent %child
  keep_alive %parent
  %id = load Tree.id %found
  %after = load_weak Tree.parent %child
  %holder = new Traced
  %held = new Traced
  store_weak Traced.other %holder, %held
  %other = load_weak Traced.other %holder
  %is_held = eq %other, %held
  host collect()
  %cleared = load_weak Traced.other %holder
  return %before, %id, %after, %is_held, %cleared
}";

#[test]
fn a_weak_field_holds_its_object_only_while_that_lives() {
    let mut module = Module::new();
    let engine = describe(&mut module, LayoutDecl::new("Tree").watched()).unwrap();
    let mut module = text::parse(&(text::print(&module) + CODE)).unwrap();
    Optimizer::default().run_module(&Pipeline::default(), &mut module).unwrap();
    let (func, mut compiler) =
        (module.find_func("f").unwrap(), Compiler::new(Options::new()).unwrap());
    engine.compile(&module, func, module.body(func).unwrap().clone(), &mut compiler).unwrap();
    for is_compiled in [false, true] {
        let mut vm = Machine::default();
        // SAFETY: the function is defined.
        let outcome = unsafe {
            match is_compiled {
                true => engine.call(&mut vm, func, 0, &[]),
                false => engine.interpret(&module, &mut vm, func, 0, &[]),
            }
        };
        let nil = || Item::Value(Value::Nil);
        let results =
            vec![nil(), Item::Scalar(2_i64.into()), nil(), Item::Scalar(true.into()), nil()];
        assert_eq!(outcome, Ok(Outcome::Returned(results)));
        assert_eq!(Vec::from_iter(vm.trees.iter().map(Weak::strong_count)), [0, 0]);
    }
}

#[test]
fn the_object_of_a_weak_must_be_watched() {
    let error = describe(&mut Module::new(), LayoutDecl::new("Tree")).err().unwrap();
    assert!(error.message().contains("must name a watched layout"), "{error}");
}
