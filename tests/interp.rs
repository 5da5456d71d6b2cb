//! The interpreter: operators, faults, limits, suspension, and how runs are shown.

use std::sync::Arc;

use unheap::interp::{
    Code, Completion, Datum, Fault, FaultKind, Host, Limits, Machine, Run, Scenario, Stop, run,
};
use unheap::ir::{Module, Tag};
use unheap::text::parse;

const DECLARATIONS: &str = "unheap 1
tag int: i64
tag float: f64 allocated
class bytes
class words
layout Cell { v: i64, next: ref<Cell | null> }
layout Ints { items: [i64] }
layout Table open { a: i64 optional = 5 }
layout Shape { id: i64 }
layout Empty: Shape changing
layout Full: Shape changing { value: i64 = 3 }
layout Pair no_identity
host ask(i64) -> i64 only throws
host print(...any read) only reads [all] writes [io]
";

fn module(signature: &str, body: &str) -> Module {
    let source = format!("{DECLARATIONS}func @f{signature} {{\n{}\n}}\n", body.replace("; ", "\n"));
    parse(&source).unwrap_or_else(|error| panic!("{error} in\n{body}"))
}

fn run_with(signature: &str, body: &str, scenario: Scenario) -> Result<Run, Fault> {
    let module = module(signature, body);
    run(&module, module.find_func("f").unwrap(), &scenario)
}

/// The text of `%r` after these statements, or how else they end.
fn evaluate(body: &str) -> Result<String, Fault> {
    let run = run_with("()", &format!("{body}; exit before 0(%r)"), Scenario::new())?;
    let shown = run.outcome().split_once('(').and_then(|parts| parts.1.rsplit_once(')'));
    Ok(shown.map_or(run.outcome().trim_end(), |parts| parts.0).to_owned())
}

#[test]
fn operators_have_their_documented_edge_cases() {
    let cases = [
        ("%r = add 2147483647i32, 1i32", "-2147483648"),
        ("%r = neg -2147483648i32", "-2147483648"),
        ("%r = div -7, 2", "-3"),
        ("%r = rem -7, 2", "-1"),
        ("%r = rem -9223372036854775808, -1", "0"),
        ("%r = udiv -1i32, 2i32", "2147483647"),
        ("%r = urem -1, 10", "5"),
        ("%r = shl 1i32, 33i32", "2"),
        ("%r = shr -8i32, 1i32", "-4"),
        ("%r = ushr -8i32, 28i32", "15"),
        ("%r = not true", "false"),
        ("%r = lt -1i32, 0i32", "true"),
        ("%r = ult -1i32, 0i32", "false"),
        ("%r = ne nan, nan", "true"),
        ("%r = ge nan, nan", "false"),
        ("%r = eq 0.0, -0.0", "true"),
        ("%a = box float 0.0; %b = box float -0.0; %r = eq %a, %b", "false"),
        ("%r = neg 0.0", "-0.0"),
        ("%r = add 16777216.0f32, 1.0f32", "16777216.0"),
        ("%r = floor -1.5", "-2.0"),
        ("%r = convert i32 1e30", "2147483647"),
        ("%r = convert i64 nan", "0"),
        ("%r = uconvert i32 -1.0", "0"),
        ("%r = uconvert i64 -1i32", "4294967295"),
        ("%r = convert f64 -1i32", "-1.0"),
        ("%r = bitcast i32 1.0f32", "1065353216"),
        ("%r = checked add 2147483647i32, 1i32", "trap"),
        ("%r = checked div -2147483648i32, -1i32", "trap"),
        ("check_bounds -1, 5; %r = add 0, 0", "trap"),
        ("%r = checked mul 3i32, -4i32", "-12"),
        ("switch -1i32, a, b; a:; trap; b:; %r = add 0, 1", "1"),
        (
            "jump l(1, 2, true); l(%a: i64, %r: i64, %c: bool):; branch %c, l(%r, %a, false), e; e:; %x = add 0, 0",
            "1",
        ),
        ("store_raw i32 bytes ptr(0x10), 0x5F004i32; %r = load_raw i8 bytes ptr(0x11)", "-16"),
        ("%t = new Table; %r = load Table.a %t", "5"),
        (
            "%s = new Full; store Full.value %s, 9; set_layout Empty %s; set_layout Full %s; %r = load Full.value %s",
            "3",
        ),
        ("%s = new Empty; store Shape.id %s, 9; set_layout Full %s; %r = load Shape.id %s", "9"),
    ];
    for (body, expected) in cases {
        assert_eq!(evaluate(body).unwrap(), expected, "{body}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_nan_has_the_bits_that_the_processor_gives_it() {
    for (instruction, to, bits) in [
        ("div 0.0, 0.0", "i64", 0xfff8_0000_0000_0000_u64),
        ("sqrt -1.0f32", "i32", 0xffff_ffff_ffc0_0000),
        ("floor f64(0x7ff0000000000001)", "i64", 0x7ff8_0000_0000_0001),
        ("add f64(0x7ff8000000000002), f64(0xfff0000000000001)", "i64", 0x7ff8_0000_0000_0002),
        ("sub 1.0, f64(0xfff0000000000001)", "i64", 0xfff8_0000_0000_0001),
        ("neg f64(0x7ff0000000000001)", "i64", 0xfff0_0000_0000_0001),
        ("convert f64 f32(0x7f800001)", "i64", 0x7ff8_0000_2000_0000),
        ("convert f32 f64(0x7ff4000000000001)", "i32", 0x7fe0_0000),
    ] {
        let found = evaluate(&format!("%nan = {instruction}; %r = bitcast {to} %nan"));
        assert_eq!(found.unwrap(), (bits as i64).to_string(), "{instruction}");
    }
}

#[test]
fn undefined_behaviour_is_a_fault_that_names_its_cause() {
    let cases = [
        ("%r = div 1, 0", "division by zero"),
        ("%r = div -9223372036854775808, -1", "overflow"),
        ("%r = load Cell.v null", "null"),
        ("%o = new Table; %r = load Cell.v %o", "no `Cell`"),
        ("%o = new Ints 2; %r = load_element Ints.items %o, 2", "index 2 is outside the length 2"),
        ("%r = new Ints -1", "length is -1"),
        ("%r = new Table; store Table.a %r, 1", "absent"),
        ("%r = new Cell; freeze %r; store Cell.v %r, 1", "frozen"),
        ("%r = new Shape; set_layout Full %r", "cannot change"),
        ("%a = new Pair; %b = new Pair; %r = eq %a, %b", "without identity"),
        ("put_stack s0 1; kill_stack s0; %r = get_stack s0 i64", "slot 0 is dead"),
        ("put_stack s0 1; %r = get_stack s0 f64", "holds i64, not f64"),
        ("%b = box int 1; %r = unbox float %b", "not a `float`"),
        ("%r = assume any<int> #null", "false type claim"),
        ("%r = new Cell; %t = new Table; store Cell.next %r, %t", "of `Cell`"),
        ("store_raw i8 bytes ptr(0x10), 1i32; %r = load_raw i8 words ptr(0x10)", "two classes"),
        ("%r: i64 = call_indirect(ptr(0x10))", "not a function"),
        ("%r: i64 = call_indirect(@f, 1)", "arguments of other kinds"),
    ];
    for (body, cause) in cases {
        let fault = evaluate(body).expect_err(body);
        assert!(fault.to_string().contains(cause), "{body}: {fault}");
        assert_eq!(fault.place().unwrap().0, "f");
    }
}

#[test]
fn each_limit_stops_a_run() {
    let wide = format!("call @f(); {}return", "add 0, 0; ".repeat(2000));
    let cases = [
        (Limits::new().with_steps(1000), "jump l; l:; jump l", "steps"),
        (Limits::new().with_steps(1000), "jump l; l:; host print(); jump l", "steps"),
        (Limits::new().with_allocations(10), "jump l; l:; %c = new Cell; jump l", "allocates"),
        (Limits::new(), "call @f(); return", "10000 nested calls"),
        (Limits::new(), &wide, "hold more than 16777216 values"),
        (Limits::new(), "call @f() base s1000000; return", "more than 4194304 slots"),
        (Limits::new(), "%a = new Ints 9223372036854775807; return", "the heap holds more"),
    ];
    for (limits, body, cause) in cases {
        let fault = run_with("()", body, Scenario::new().with_limits(limits)).unwrap_err();
        assert!(
            fault.kind() == FaultKind::Limit && fault.message().contains(cause),
            "{body}: {fault}"
        );
    }
}

#[test]
fn a_run_is_shown_without_addresses_and_counted() {
    let body = "%unused = new Cell; %b = new Cell; %a = new Cell; store Cell.next %a, %b; store Cell.next %b, %a; \
        store Cell.v %a, %x; %boxed = box object %b; %f = box float 1.5; host print(%f, %boxed); put_stack s0 %f; \
        guard true before 1; guard false before 2(%a) live [s0] in after 3(%x); return";
    let run = run_with("(%x: i64)", body, Scenario::new().with_arg(0, 7i64)).unwrap();
    let expected =
        "print(float(1.5), #1) where #1 = Cell {v: 0, next: #2}; #2 = Cell {v: 7, next: #1}
exit
frame after 3 at s0 (7)
frame before 2 at s0 (#1)
s0 = float(1.5)
#1 = Cell {v: 7, next: #2}
#2 = Cell {v: 0, next: #1}
";
    assert_eq!(run.to_string(), expected);
    let counters = run.counters();
    assert_eq!(
        (counters.allocations(), counters.boxes(), counters.slot_stores(), counters.guards()),
        (3, 1, 1, 2)
    );
}

#[test]
fn guards_can_be_forced_to_fail() {
    let body =
        "guard true before 1; check_bounds 0, 1; guard true before 2; guard true before 3; return";
    let run = run_with("()", body, Scenario::new().with_guard_failure_every(2)).unwrap();
    assert_eq!(run.outcome(), "exit\nframe before 2 at s0 ()\n");
}

struct Suspending;

impl Host for Suspending {}

#[test]
fn a_suspended_machine_goes_on_as_it_is_told() {
    let body =
        "%a = host ask(%x) after 1(%x) to fine unwind failed; fine:; return %a; failed:; return -1";
    let module = module("(%x: i64) -> i64", body);
    let code = Arc::new(Code::new(&module, module.body(module.find_func("f").unwrap()).unwrap()));
    let (mut machine, exception) = (Machine::new(), Datum::any(Tag::NULL, 0));
    let cases = [
        (Completion::Returned, Stop::Returned, vec![8i64.into()]),
        (Completion::Threw(exception), Stop::Returned, vec![(-1i64).into()]),
        (Completion::Invalidated(Some(exception)), Stop::Exited(Some(exception)), vec![]),
        (Completion::Invalidated(None), Stop::Exited(None), vec![8i64.into()]),
    ];
    for (completion, stop, results) in cases {
        machine.start(&code, &[4i64.into()], &mut Suspending).unwrap();
        assert_eq!(machine.run(&module, &mut Suspending), Ok(Stop::Suspended));
        assert_eq!(machine.args(), [4i64.into()]);
        machine.complete(completion, &[8i64.into()]);
        assert_eq!(machine.run(&module, &mut Suspending), Ok(stop));
        assert_eq!(machine.results(), results);
    }
    assert_eq!(
        machine.activations().next().unwrap().inputs()(0, unheap::ir::Repr::I64),
        4i64.into()
    );
    assert!(machine.run(&module, &mut Suspending).is_err(), "it has stopped");
}

#[test]
fn an_object_without_identity_changes_only_until_it_is_shared() {
    let source = |body: &str| {
        let module = parse(&format!(
            "unheap 1
            layout Number no_identity {{ n: i64 }}
            layout Holder {{ held: ref }}
            global published: ref
            host capture(ref) only writes [io]
            host look(ref read) only reads [all] writes [io]
            func @f(%given: ref<Number>, %outside: ref<Holder>) {{
              %n = new Number
              %h = new Holder
              {}
              return
            }}",
            body.replace("; ", "\n")
        ));
        let module = module.unwrap();
        run(&module, module.find_func("f").unwrap(), &Scenario::new())
    };
    for fine in [
        "store Number.n %n, 1; store_global published %n",
        "store Holder.held %h, %n; store Number.n %n, 1; store_global published %h",
        "host look(%n); store Number.n %n, 1",
        "freeze %n; host capture(%n); freeze %n",
    ] {
        assert_eq!(source(fine).unwrap().stop(), Stop::Returned, "{fine}");
    }
    for undefined in [
        "store Number.n %given, 1",
        "store_global published %n; store Number.n %n, 1",
        "store Holder.held %outside, %n; store Number.n %n, 1",
        "store Holder.held %h, %n; host capture(%h); store Number.n %n, 1",
        "host capture(%n); freeze %n",
    ] {
        let fault = source(undefined).expect_err(undefined);
        assert_eq!(fault.message(), "a shared object without identity is changed");
    }
}

#[test]
fn an_initialized_slot_gets_the_format_in_which_its_first_value_is_read() {
    let body = "branch %c, stores, reads; stores:; put_stack s0 1; %i = get_stack s0 i64; return; \
        reads:; %f = get_stack s0 f64; return";
    let run = run_with("(%c: bool) initialized [s0]", body, Scenario::new().with_arg(0, false));
    assert_eq!(run.unwrap().stop(), Stop::Returned);
}

#[test]
fn an_exit_shows_a_caller_s_slots_above_the_base_whether_or_not_the_call_is_inlined() {
    let before = parse(include_str!("files/inline/live_above_base.uir")).unwrap();
    let mut after = before.clone();
    let inline = "inline".parse().unwrap();
    unheap::passes::Optimizer::default().run_module(&inline, &mut after).unwrap();
    for (name, slots) in
        [("past_the_frame", "s0 = 10\ns3 = 13\n"), ("in_the_frame", "s2 = 12\ns3 = 13\n")]
    {
        let func = before.find_func(name).unwrap();
        let [called, inlined] =
            [&before, &after].map(|it| run(it, func, &Scenario::new()).unwrap());
        assert_eq!((called.counters().calls(), inlined.counters().calls()), (1, 0));
        assert!(called.outcome().contains(slots), "{called}");
        assert_eq!(called.outcome(), inlined.outcome());
    }
}

/// A run that cost its slots, fields or bytes for each operation would take minutes and gigabytes.
#[test]
fn an_operation_costs_only_what_it_touches() {
    const SIZE: usize = 10_000;
    let each = |line: fn(usize) -> String| (0..SIZE).map(line).collect::<String>();
    let bodies = [
        each(|it| format!("put_stack s{it} 1\nhost log() slots(reads [s{it}])\n")),
        each(|it| format!("host log() slots(writes [s{it}])\n%{it} = get_stack s{it} i64\n")),
        each(|it| format!("put_stack s{it} 1\ncall @idle() base s0\n")),
        each(|it| format!("store_raw u8 bytes ptr({it}), 1i32\nhost log()\n")),
        "%t = new Table\n".to_owned() + &each(|it| format!("add_field Table.k{it} %t, 1\n")),
        // A long list is published, and objects without identity are filled beside it.
        "%0 = new Link\nstore_global list %0\n%private = new Link\n".to_owned()
            + &each(|it| {
                let next = it + 1;
                format!(
                    "%{next} = new Link\nstore Link.next %{it}, %{next}
                     %n{it} = new Num\nstore Link.next %private, %n{it}\nstore Num.n %n{it}, 1\n"
                )
            }),
    ];
    let keys = each(|it| format!("k{it}: i64 optional\n"));
    for body in bodies {
        let module = parse(&format!(
            "unheap 1\nclass bytes\nlayout Table open {{\n{keys}}}\nlayout Link {{ next: ref }}
             layout Num no_identity {{ n: i64 }}\nglobal list: ref<Link | null>\nhost log() only writes [io]
             func @idle() slots 1000000 {{\nreturn\n}}\nfunc @f() {{\n{body}return\n}}"
        ))
        .unwrap();
        // The model's observers may look at 16 things for each step allowed.
        let scenario = Scenario::new().with_limits(Limits::new().with_steps(10 * SIZE as u64));
        let run = run(&module, module.find_func("f").unwrap(), &scenario).unwrap();
        assert_eq!(run.stop(), Stop::Returned);
    }
}
