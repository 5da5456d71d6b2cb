//! A described host with `Rc`: machine code and the interpreter must agree, and leave nothing alive.

mod refusals;

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::sync::Arc;

use unheap::interp::Fault;
use unheap::ir::{Func, HeapClass, HostOpDecl, LayoutDecl, Lock, Module};
use unheap::passes::{Optimizer, Pipeline};
use unheap::text;
use unheap_cranelift::schema::{Engine, FuncPointer, Item, Outcome, Pointer, Schema, Vm, member};
use unheap_cranelift::{Compiler, Error, Options};

#[derive(Clone, Debug)]
#[repr(u64)]
enum Value {
    Int(i64) = 7,
    Nil,
    Bool(bool),
    Float(f64),
    Missing,
    Node(Rc<Node>),
    Closure(Rc<Closure>),
    Shared(Shared),
    List(Rc<List>),
    Bytes(Rc<Bytes>),
}

thread_local!(static ALIVE: Cell<usize> = const { Cell::new(0) });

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

#[derive(Debug)]
struct Bytes {
    items: Box<[u8]>,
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
    // SAFETY: the enum is `repr(u64)`, all its variants follow, and the constructors are plain.
    let mut schema = unsafe { Schema::<Machine>::new(module, Value::Nil) }?;
    schema.number("int", Value::Int)?;
    schema.number("truth", Value::Bool)?;
    schema.number("float", Value::Float)?;
    schema.unit("missing", Value::Missing)?;
    schema.object(LayoutDecl::new("Node"), Value::Node)?;
    schema.object(LayoutDecl::new("Closure"), Value::Closure)?;
    schema.object(LayoutDecl::new("Shared"), Value::Shared)?;
    schema.fields([member!(Node, small), member!(Node, item), member!(Node, next)], new_node)?;
    schema.fields(
        [member!(Closure, code), member!(Closure, captured)],
        |_: &mut Machine, code: FuncPointer, captured: Value| {
            Rc::new(Closure { code, captured, _life: Life::new() })
        },
    )?;
    schema.object(LayoutDecl::new("List"), Value::List)?;
    schema.fields([member!(List, items)], |_: &mut Machine, length: usize| {
        Rc::new(List { items: vec![Value::Nil; length].into(), _life: Life::new() })
    })?;
    schema.object(LayoutDecl::new("Bytes"), Value::Bytes)?;
    schema.fields([member!(Bytes, items)], |_: &mut Machine, length: usize| {
        Rc::new(Bytes { items: vec![0; length].into() })
    })?;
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
        // SAFETY: these are the discriminant of `Bool`, and `true` with anything after it.
        unsafe { std::mem::transmute::<[i64; 2], Value>([9, padding << 8 | 1]) }
    })?;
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
    let engine = schema.finish();
    let fixed = Node { small: 5.into(), item: Value::Nil.into(), next: None, _life: Life::new() };
    engine.constant(module, "fixed", Value::Node(Rc::new(fixed)))?;
    Ok(engine)
}

fn show(value: &Value) -> String {
    match value {
        Value::Int(number) => number.to_string(),
        Value::Bool(truth) => truth.to_string(),
        Value::Float(number) => format!("{number:?}"),
        Value::Node(node) => {
            let next = node.next.clone().map_or(Value::Nil, Value::Node);
            format!("({} {} {})", node.small.get(), show(&node.item.borrow()), show(&next))
        }
        Value::List(list) => {
            format!("[{}]", list.items.borrow().iter().map(show).collect::<Vec<_>>().join(" "))
        }
        Value::Bytes(bytes) => format!("{:?}", bytes.items),
        Value::Closure(closure) => format!("closure {}", show(&closure.captured)),
        Value::Shared(shared) => format!("shared {:?}", shared.0),
        other => format!("{other:?}"),
    }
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
}

/// Runs `@f`, with a node in slot 0, and shows its outcome and that slot.
fn run(source: &str, way: Way) -> String {
    let mut module = Module::new();
    let engine = engine(&mut module).unwrap();
    let source = text::print(&module) + &source.replace("; ", "\n");
    let mut module = text::parse(&source).unwrap_or_else(|error| panic!("{error}\n{source}"));
    let mut compiler = Compiler::new(Options::new()).unwrap();
    if way == Way::Optimized {
        Optimizer::default().run_module(&Pipeline::default(), &mut module).unwrap();
    }
    for (func, body) in module.funcs().filter_map(|func| Some((func, module.body(func)?))) {
        engine.compile(&module, func, body.clone(), &mut compiler).unwrap();
    }
    engine.set_stack_bytes(64 << 10);

    let mut vm =
        Machine { engine: engine.clone(), stack: vec![], kept: Value::Nil, is_stable: true };
    let first = Value::Node(new_node(&mut vm, 0, Value::Nil, None));
    vm.stack = vec![Value::Int(-1), first];
    let func: Func = module.find_func("f").unwrap();
    // SAFETY: every function of these tests is defined.
    let outcome = catch_unwind(AssertUnwindSafe(|| unsafe {
        match way {
            Way::Interpreted => engine.interpret(&module, &mut vm, func, 1, &[]),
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
    check_in(&[Way::Interpreted, Way::Compiled, Way::Optimized], source, expected);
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
        %same = eq %a, %b; %other = eq %a, %no; return %same, %other, %a";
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
fn nothing_leaks_however_a_call_ends() {
    for (ending, outcome) in [
        ("host raise(%mine)", "throw (0 Nil Nil)"),
        ("%r = host panic(%mine, %x)", "panic"),
        ("trap; never:", "Trapped"),
        (
            "%t = host padded(0); %no = is_type any<int> %t; %i = uconvert i64 %no; check_bounds %i, 0",
            "Trapped",
        ),
        ("host unsettle(); invalidation_point is_stable before 3()", "<3: >"),
    ] {
        let inner = format!(
            "func @inner(%x: any) -> ref {{; %m = new Node null; %mine = box Node %m; \
             store_global kept %mine; store_global kept #null; {ending}; return %m; }}\n"
        );
        let code = "%m = call @inner(%v) base s2; return %n, %m";
        let source = inner.replace("never:; return %m", "") + &holding("-> (ref, ref)", code);
        check(&source, &format!("{outcome} | (0 Nil Nil)"));
    }
}

#[test]
fn endless_recursion_and_a_missing_callee_are_faults_that_leak_nothing() {
    let deep = "func @deep(%x: any) -> any {; %m = new Node null; store Node.item %m, %x; \
        %b = box Node %m; %r = call @deep(%b); store Node.item %m, %r; return %b; }
        func @absent(%x: any) -> any\n";
    for (callee, cause) in [
        ("deep", "calls nest too deeply"),
        ("absent", "machine code calls a function that has not been compiled"),
    ] {
        let code = format!("%r = call @{callee}(%v) base s2; return %v");
        let source = deep.to_owned() + &holding("-> any", &code);
        check_in(&[Way::Compiled], &source, &format!("{cause} | (0 Nil Nil)"));
    }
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
    assert_eq!(LOCKED.take(), [2, 1, 2].repeat(3));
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
