//! A described host with `Rc`: machine code and the interpreter must agree, and leave nothing alive.

mod catalog;
mod leaks;
mod refusals;
mod variants;
mod weak;

use std::cell::{Cell, RefCell};
use std::fmt::Debug;
use std::mem::{MaybeUninit, offset_of};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::sync::Arc;

use smallvec::SmallVec;
use unheap::interp::Fault;
use unheap::ir::{Func, HeapClass, HostOpDecl, LayoutDecl, Lock, Module};
use unheap::passes::{Optimizer, Pipeline};
use unheap::text;
use unheap_cranelift::schema::{
    Engine, FuncPointer, Item, Member, Outcome, Pointer, Schema, Vm, member, variant,
};
use unheap_cranelift::{Compiler, Error, Options};

/// Rust keeps its discriminant in the `bool` of `Function`, and that of `Number` in another word.
#[derive(Clone, Debug)]
enum Value {
    Nil,
    Number(Number),
    Bool(bool),
    Missing,
    Node(Rc<Node>),
    Closure(Rc<Closure>),
    Shared(Shared),
    List(Rc<List>),
    Bytes(Rc<RefCell<Box<[u8]>>>),
    Tuple(Rc<Vec<Value>>),
    Point(Rc<RefCell<Point>>),
    Small(Rc<RefCell<SmallVec<[Value; 2]>>>),
    Range(Range<i64>),
    Scaled(f32, i32),
    Text(Rc<str>),
    Printable(Rc<dyn Debug>),
    Function(Function),
    Undescribed(Rc<Life>, u8),
    Bomb(Rc<Bomb>),
}

#[derive(Clone, Copy, Debug)]
enum Number {
    Int(i64),
    Float(f64),
}

#[derive(Clone, Debug)]
struct Function {
    lives: [Rc<Life>; 2],
    start: u32,
    is_generator: bool,
}

#[derive(Debug)]
struct Point {
    x: f64,
    label: Value,
}

/// Its constructor panics if `fuse` is 0, and for the second with a `fuse` of 2. Its `drop` does if that is 1.
#[derive(Debug)]
struct Bomb {
    fuse: i64,
    load: Value,
}

impl Drop for Bomb {
    fn drop(&mut self) {
        if self.fuse == 1 {
            resume_unwind(Box::new(()));
        }
    }
}

thread_local!(static ALIVE: Cell<usize> = const { Cell::new(0) });

thread_local!(static IS_ARMED: Cell<bool> = const { Cell::new(false) });

thread_local!(static LOCKED: RefCell<Vec<i8>> = const { RefCell::new(Vec::new()) });

/// Counts the objects of this thread.
#[derive(Debug)]
struct Life;

impl Life {
    fn new() -> Self {
        ALIVE.set(ALIVE.get() + 1);
        Life
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        ALIVE.set(ALIVE.get() - 1);
    }
}

#[derive(Debug)]
#[repr(align(32))]
struct Node {
    small: Cell<i8>,
    item: RefCell<Value>,
    next: Option<Rc<Node>>,
    _life: Life,
}

#[derive(Debug)]
struct Closure {
    code: FuncPointer,
    captured: Value,
    _life: Life,
}

#[derive(Debug)]
struct List {
    items: RefCell<Vec<Value>>,
    _life: Life,
}

/// A pointer whose count machine code cannot change itself.
#[derive(Clone, Debug)]
#[repr(transparent)]
struct Shared(Arc<Life>);

// SAFETY: an `Arc` is one address, and no field is described.
unsafe impl Pointer for Shared {
    type Object = ();

    fn object_offset() -> usize {
        0
    }
}

struct Machine {
    engine: Engine<Machine>,
    stack: Vec<Value>,
    kept: Value,
    is_stable: bool,
}

impl Vm for Machine {
    type Value = Value;

    fn slots(&mut self) -> &mut Vec<Value> {
        &mut self.stack
    }
}

fn new_node(_: &mut Machine, small: i8, item: Value, next: Option<Rc<Node>>) -> Rc<Node> {
    Rc::new(Node { small: small.into(), item: item.into(), next, _life: Life::new() })
}

fn schema(module: &mut Module) -> Result<Schema<'_, Machine>, Error> {
    // SAFETY: a clone of a `Value` has the same bytes, and the constructors are plain.
    let mut schema = unsafe { Schema::<Machine>::new(module, Value::Nil) }?;
    schema.number("int", variant!(Value::Number, Number::Int))?;
    schema.number("truth", variant!(Value::Bool))?;
    schema.number("float", variant!(Value::Number, Number::Float))?;
    schema.unit("missing", Value::Missing)?;
    schema.object(LayoutDecl::new("Node"), variant!(Value::Node))?;
    schema.object(LayoutDecl::new("Closure"), variant!(Value::Closure))?;
    schema.object(LayoutDecl::new("Shared"), variant!(Value::Shared))?;
    schema.fields([member!(Node, small), member!(Node, item), member!(Node, next)], new_node)?;
    schema.fields(
        [member!(Closure, code), member!(Closure, captured)],
        |_: &mut Machine, code: FuncPointer, captured: Value| {
            Rc::new(Closure { code, captured, _life: Life::new() })
        },
    )?;
    schema.object(LayoutDecl::new("List"), variant!(Value::List))?;
    schema.fields([member!(List, items)], |_: &mut Machine, length: usize| {
        Rc::new(List { items: vec![Value::Nil; length].into(), _life: Life::new() })
    })?;
    schema.object(LayoutDecl::new("Bytes"), variant!(Value::Bytes))?;
    schema.fields([Member::whole("items")], |_: &mut Machine, length: usize| {
        Rc::new(RefCell::new(vec![0_u8; length].into_boxed_slice()))
    })?;
    schema.object(LayoutDecl::new("Tuple"), variant!(Value::Tuple))?;
    schema.fields([Member::whole("items")], |_: &mut Machine, items: Vec<Value>| Rc::new(items))?;
    schema.object(LayoutDecl::new("Point"), variant!(Value::Point))?;
    schema.fields(
        [member!(Point, x), member!(Point, label)].map(Member::in_ref_cell),
        |_: &mut Machine, x: f64, label: Value| Rc::new(RefCell::new(Point { x, label })),
    )?;
    schema.object(LayoutDecl::new("Small"), variant!(Value::Small))?;
    schema.fields([Member::whole("items")], |_: &mut Machine, length: usize| {
        Rc::new(RefCell::new(SmallVec::<[Value; 2]>::from_elem(Value::Nil, length)))
    })?;
    schema.object(LayoutDecl::new("Bomb").never_virtual(), variant!(Value::Bomb))?;
    schema.fields(
        [member!(Bomb, fuse), member!(Bomb, load)],
        |_: &mut Machine, fuse: i64, load: Value| {
            if fuse == 0 || fuse == 2 && IS_ARMED.replace(true) {
                resume_unwind(Box::new(()))
            } else {
                Rc::new(Bomb { fuse, load })
            }
        },
    )?;
    schema.pair("range", variant!(Value::Range, Range { start, end }))?;
    schema.pair("scaled", variant!(Value::Scaled(scale, by)))?;
    schema.fat_pointer("text", variant!(Value::Text), "".into())?;
    schema.fat_pointer("printable", variant!(Value::Printable), Rc::new(()))?;
    schema.opaque("function", variant!(Value::Function), variants::function(false))?;
    schema.global(member!(Machine, kept))?;
    schema.assumption(member!(Machine, is_stable))?;
    Ok(schema)
}

fn engine(module: &mut Module) -> Result<Engine<Machine>, Error> {
    let (mut schema, op) = (schema(module)?, HostOpDecl::new);
    schema.operation(op("share"), |_: &mut Machine| Shared(Arc::new(Life::new())))?;
    schema.operation(op("raise"), |_: &mut Machine, value: Value| Err::<(), _>(value))?;
    schema.operation(op("push"), |_: &mut Machine, list: &Rc<List>, item: Value| {
        list.items.borrow_mut().push(item);
    })?;
    schema.operation(op("unsettle"), |vm: &mut Machine| vm.is_stable = false)?;
    schema.operation(op("panic"), |_: &mut Machine, _: Value, _: &Value| -> i64 {
        resume_unwind(Box::new(()))
    })?;
    schema.operation(
        op("mix"),
        |_: &mut Machine, node: &Rc<Node>, by: f64, is_on: bool| {
            if is_on { f64::from(node.small.get()) * by } else { 0.0 }
        },
    )?;
    schema.operation(op("move_stack"), |vm: &mut Machine| vm.stack = vm.stack.clone())?;
    schema.operation(op("padded"), |_: &mut Machine, padding: i64| {
        let mut padded = MaybeUninit::new(Value::Bool(true));
        // SAFETY: only padding lies between the payload of `Bool` and the discriminant.
        unsafe {
            let Value::Bool(truth) = padded.assume_init_ref() else { unreachable!() };
            let offset = (&raw const *truth).addr() - padded.as_ptr().addr();
            assert!(offset < 8 && offset_of!(Function, is_generator) >= 16);
            padded
                .as_mut_ptr()
                .cast::<u8>()
                .add(offset + 1)
                .write_bytes(padding as u8, 15 - offset);
            padded.assume_init()
        }
    })?;
    schema.operation(op("sample"), |_: &mut Machine, which: usize| {
        variants::samples().swap_remove(which)
    })?;
    schema.operation(op("gather"), |_: &mut Machine, first: Value, mut rest: Vec<Value>| {
        rest.insert(0, first);
        Rc::new(rest)
    })?;
    schema
        .operation(op("total"), |_: &mut Machine, numbers: &[i32]| numbers.iter().sum::<i32>())?;
    schema.operation(op("reenter"), |vm: &mut Machine, callee: FuncPointer, argument: Value| {
        let (engine, first_slot) = (vm.engine.clone(), vm.stack.len());
        // SAFETY: the callee is defined for every argument.
        let outcome = unsafe {
            engine.call(vm, callee.func().unwrap(), first_slot, &[Item::Value(argument)])
        };
        let Ok(Outcome::Returned(results)) = outcome else { panic!("{outcome:?}") };
        let Item::Value(result) = &results[0] else { panic!("{results:?}") };
        result.clone()
    })?;
    let lock = HostOpDecl::pure("lock").with_writes(&[HeapClass::IO]).with_lock(Lock::Enter);
    schema.operation(lock, |_: &mut Machine, node: &Rc<Node>| {
        LOCKED.with_borrow_mut(|locked| locked.push(node.small.get()));
    })?;
    let engine = schema.finish()?;
    let fixed = Node { small: 5.into(), item: Value::Nil.into(), next: None, _life: Life::new() };
    engine.constant(module, "fixed", Value::Node(Rc::new(fixed)))?;
    Ok(engine)
}

fn show(value: &Value) -> String {
    match value {
        Value::Number(Number::Int(number)) => number.to_string(),
        Value::Bool(truth) => truth.to_string(),
        Value::Number(Number::Float(number)) => format!("{number:?}"),
        Value::Node(node) => {
            let next = node.next.clone().map_or(Value::Nil, Value::Node);
            format!("({} {} {})", node.small.get(), show(&node.item.borrow()), show(&next))
        }
        Value::List(list) => show_all(&list.items.borrow()),
        Value::Tuple(items) => show_all(items),
        Value::Small(items) => show_all(&items.borrow()),
        Value::Bytes(bytes) => format!("{:?}", bytes.borrow()),
        Value::Point(point) => format!("{:?} {}", point.borrow().x, show(&point.borrow().label)),
        Value::Range(range) => format!("{range:?}"),
        Value::Scaled(scale, by) => format!("{scale:?}x{by}"),
        Value::Text(text) => text.to_string(),
        Value::Printable(printable) => format!("{printable:?}"),
        Value::Function(it) => format!("{:?} at {} {}", it.lives, it.start, it.is_generator),
        Value::Undescribed(life, number) => format!("{life:?} {number}"),
        Value::Bomb(bomb) => format!("bomb {}", show(&bomb.load)),
        Value::Closure(closure) => format!("closure {}", show(&closure.captured)),
        Value::Shared(shared) => format!("shared {:?}", shared.0),
        other => format!("{other:?}"),
    }
}

fn show_all(values: &[Value]) -> String {
    format!("[{}]", values.iter().map(show).collect::<Vec<_>>().join(" "))
}

fn show_outcome(outcome: Result<Outcome<Item<Value>>, Fault>) -> String {
    let all = |items: &[Item<Value>]| {
        let shown = items.iter().map(|item| match item {
            Item::Value(value) => show(value),
            Item::Scalar(scalar) => scalar.as_int().to_string(),
        });
        shown.collect::<Vec<_>>().join(", ")
    };
    match outcome {
        Ok(Outcome::Returned(results)) => all(&results),
        Ok(Outcome::Threw(exception)) => format!("throw {}", all(&[exception])),
        Ok(Outcome::Exited(exit)) => {
            let frames = exit.frames().iter();
            frames.map(|frame| format!("<{}: {}>", frame.token(), all(frame.values()))).collect()
        }
        Ok(other) => format!("{other:?}"),
        Err(fault) => fault.message().to_owned(),
    }
}

/// The ways to run `@f`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Interpreted,
    Compiled,
    Optimized,
    /// Optimized, and run a second time, with the exit that ended the first run compiled.
    Hot,
}

/// Runs `@f`, with a node in slot 0, and shows its outcome and that slot.
fn run(source: &str, way: Way) -> String {
    let mut module = Module::new();
    let engine = engine(&mut module).unwrap();
    let source = text::print(&module) + &source.replace("; ", "\n");
    let mut module = text::parse(&source).unwrap_or_else(|error| panic!("{error}\n{source}"));
    let mut compiler = Compiler::new(Options::new()).unwrap();
    if matches!(way, Way::Optimized | Way::Hot) {
        Optimizer::default().run_module(&Pipeline::default(), &mut module).unwrap();
    }
    for (func, body) in module.funcs().filter_map(|func| Some((func, module.body(func)?))) {
        engine.compile(&module, func, body.clone(), &mut compiler).unwrap();
    }
    engine.set_stack_bytes(64 << 10);
    if way == Way::Hot {
        engine.set_hot_exit_count(1);
        run_on(&engine, &module, way);
    }
    run_on(&engine, &module, way)
}

fn run_on(engine: &Engine<Machine>, module: &Module, way: Way) -> String {
    let mut vm =
        Machine { engine: engine.clone(), stack: vec![], kept: Value::Nil, is_stable: true };
    let first = Value::Node(new_node(&mut vm, 0, Value::Nil, None));
    vm.stack = vec![Value::Number(Number::Int(-1)), first];
    let func: Func = module.find_func("f").unwrap();
    // SAFETY: every function of these tests is defined.
    let outcome = catch_unwind(AssertUnwindSafe(|| unsafe {
        match way {
            Way::Interpreted => engine.interpret(module, &mut vm, func, 1, &[]),
            _ => engine.call(&mut vm, func, 1, &[]),
        }
    }));
    assert_eq!(show(&vm.stack[0]), "-1");
    format!("{} | {}", outcome.map_or("panic".to_owned(), show_outcome), show(&vm.stack[1]))
}

#[track_caller]
fn check_in(ways: &[Way], source: &str, expected: &str) {
    for &way in ways {
        assert_eq!(run(source, way), expected, "{way:?}: {source}");
        assert_eq!(ALIVE.get(), 0, "{way:?} leaks: {source}");
    }
}

#[track_caller]
fn check(source: &str, expected: &str) {
    check_in(&[Way::Interpreted, Way::Compiled, Way::Optimized, Way::Hot], source, expected);
}

/// A function `@f` that holds a node `%n`, boxed as `%v`.
fn holding(results: &str, code: &str) -> String {
    format!(
        "func @f() {results} slots 2 initialized [s0] live_out [s0] {{
          %n = new Node null; %v = box Node %n; {code}; }}\n"
    )
}

#[test]
fn fields_globals_and_slots_are_the_hosts_own() {
    let fields = "store Node.small %n, 200i32; %i = box int 3; store Node.item %n, %i; \
        %m = new Node %n; store Node.item %m, %v; store Node.item %m, #missing; \
        %small = load Node.small %n; %next = load Node.next %m; %last = load Node.next %n; \
        return %m, %small, %next, %last";
    check(
        &holding("-> (ref, i32, ref, ref)", fields),
        "(0 Missing (-56 3 Nil)), -56, (-56 3 Nil), Nil | (0 Nil Nil)",
    );
    let global = "%s = host share(); %b = box Shared %s; store_global kept %b; \
        %old = load_global kept; store_global kept %v; %was = get_stack s0 any; \
        put_stack s0 %old; host move_stack(); put_stack s1 %v; %now = get_stack s0 any; \
        return %was, %now, &fixed";
    check(
        &holding("-> (any, any, ref)", global),
        "(0 Nil Nil), shared Life, (5 Nil Nil) | shared Life",
    );
}

#[test]
fn operations_take_and_give_rust_types() {
    let mix =
        "store Node.small %n, -3i32; %x = host mix(%n, 0.5, true); %b = box float %x; return %b";
    check(&holding("-> any", mix), "-1.5 | (0 Nil Nil)");
    let padded = "%a = host padded(1); %b = host padded(2); %no = box truth false; \
        %t = guard_type any<truth|int> %b before 1(); %same = eq %a, %t; %other = eq %a, %no; return %same, %other, %a";
    check(&holding("-> (bool, bool, any)", padded), "1, 0, true | (0 Nil Nil)");
}

#[test]
fn a_vec_or_a_boxed_slice_is_an_array_part() {
    let list = "%l = new List 2; store_element List.items %l, 1, %v; host push(%l, #missing); \
        %length = load List.length %l; %last = load_element List.items %l, 2; \
        store_element List.items %l, 1, %last; store_element List.items %l, 0, %v; \
        %b = new Bytes 3; store_element Bytes.items %b, 1, 300i32; return %l, %length, %b";
    let shown = "[(0 Nil Nil) Missing Missing], 3, [0, 44, 0] | (0 Nil Nil)";
    check(&holding("-> (ref, i64, ref)", list), shown);
    let rebuilt = "%l = new List 2; store_element List.items %l, 1, %v; exit before 1(%l)";
    check(&holding("", rebuilt), "<1: [Nil (0 Nil Nil)]> | (0 Nil Nil)");
}

#[test]
fn a_ref_knows_its_tag() {
    let code = "%s = host share(); %t = host padded(0); %on = is_type any<truth> %t; \
        %r = select %on, %s, %n; %is_node = has_layout Node %r; \
        %is_shared = is_type ref<Shared> %r; return %r, %is_node, %is_shared";
    check(&holding("-> (ref, bool, bool)", code), "shared Life, 0, 1 | (0 Nil Nil)");
}

#[test]
fn closures_are_called_from_machine_code_and_from_operations() {
    let callees =
        "func @get(%c: ref<Closure>) -> any {; %x = load Closure.captured %c; return %x; }
        func @wrap(%x: any) -> any slots 1 {; put_stack s0 %x; %c = new Closure @get, %x; \
        %b = box Closure %c; return %b; }\n";
    let code = "%c = new Closure @get, %v; %x: any = call_closure Closure.code(%c) base s2; \
        %w = host reenter(@wrap, %x); return %w";
    check(&(callees.to_owned() + &holding("-> any", code)), "closure (0 Nil Nil) | (0 Nil Nil)");
}

#[test]
fn an_exit_rebuilds_objects_and_drops_what_it_overwrites() {
    let inner = "func @inner(%x: any) {; %m = new Node null; store Node.item %m, %x; \
        host unsettle(); invalidation_point is_stable before 2(%m, %m); return; }\n";
    let code = "%o = new Node %n; %b = box Node %o; put_stack s0 %b; \
        call @inner(%v) base s2 after 1(%o) live [s0]; %still = load Node.small %n; return";
    let (node, outer) = ("(0 (0 Nil Nil) Nil)", "(0 Nil (0 Nil Nil))");
    check(
        &(inner.to_owned() + &holding("", code)),
        &format!("<1: {outer}><2: {node}, {node}> | {outer}"),
    );
}

#[test]
fn a_long_list_is_freed_without_recursion() {
    let code = "jump loop(0, %n); loop(%i: i64, %list: ref<Node>):; %longer = new Node %list; \
        %next = add %i, 1; %more = lt %next, 100000; branch %more, loop(%next, %longer), done; \
        done:; return %next";
    let source = holding("-> i64", code);
    let small = std::thread::Builder::new().stack_size(1 << 20);
    small.spawn(move || check(&source, "100000 | (0 Nil Nil)")).unwrap().join().unwrap();
}

#[test]
fn an_exit_takes_the_locks_of_virtual_objects_in_order() {
    let code = "%m = new Node null; store Node.small %n, 1i32; store Node.small %m, 2i32; \
        host lock(%m); host lock(%n); host lock(%m); exit before 3(%n, %m)";
    check(&holding("", code), "<3: (1 Nil Nil), (2 Nil Nil)> | (0 Nil Nil)");
    assert_eq!(LOCKED.take(), [2, 1, 2].repeat(5));
}

#[test]
fn ranges_are_copied_and_filled_with_their_counts() {
    let code = "%l = new List 5; %i = box int 7; fill List.items %l, 0, 2, %v; \
        store_element List.items %l, 2, %i; copy List.items List.items %l, 2, %l, 1, 3; \
        %b = new Bytes 4; fill Bytes.items %b, 1, 2, 258i32; copy Bytes.items Bytes.items %b, 0, %b, 1, 3; \
        return %l, %b";
    let expected = "[(0 Nil Nil) (0 Nil Nil) (0 Nil Nil) 7 Nil], [2, 2, 0, 0] | (0 Nil Nil)";
    check(&holding("-> (ref, ref)", code), expected);
}
