//! What text means, and how it is printed.

use unheap::ir::{Const, Editor, Function, Module, Op, Operand, Place, Slot, Type};
use unheap::text;

use crate::settled;

fn last_function(module: &Module) -> &Function {
    module.body(module.funcs().next_back().unwrap()).unwrap()
}

fn quoted(name: &str) -> String {
    let escaped: String = name.chars().flat_map(char::escape_unicode).collect();
    format!("\"{escaped}\"")
}

#[test]
fn constants_keep_their_bits() {
    for (written, constant) in [
        ("-9223372036854775808", Const::I64(i64::MIN)),
        ("0xffffffffffffffff", Const::I64(-1)),
        ("7i64", Const::I64(7)),
        ("0x1f32", Const::I64(0x1f32)),
        ("0xffffffffi32", Const::I32(-1)),
        ("-0.0", Const::F64(1 << 63)),
        ("5e-324", Const::F64(1)),
        ("1.5E+300", 1.5e300.into()),
        ("2f64", 2.0.into()),
        ("0.1f32", 0.1f32.into()),
        ("-inf", f64::NEG_INFINITY.into()),
        ("nan", Const::F64(0x7ff8 << 48)),
        ("f64(0xfff8000000000123)", Const::F64(0xfff8_0000_0000_0123)),
        ("f32(0x7fc00001)", Const::F32(0x7fc0_0001)),
        ("ptr(18446744073709551615)", Const::Ptr(u64::MAX)),
    ] {
        let source = format!("unheap 1\nfunc @f() {{\nput_stack s0 {written}\nreturn\n}}");
        let module = text::parse(&settled(&text::parse(&source).unwrap())).unwrap();
        let function = last_function(&module);
        let arg = function.args(function.first_inst(function.entry()).unwrap())[0];
        assert_eq!(function.as_const(arg), Some(constant), "{written}");
    }
}

#[test]
fn any_text_is_a_name_of_any_kind() {
    let names = [
        "",
        " ",
        "a b",
        "1st",
        "layout",
        "global",
        "declared",
        "größe",
        "\"\\\n\r\t\0'",
        "</script>",
        "; no",
        "\u{feff}",
        "\u{202e}",
        "to",
        "in",
        "none",
        "like",
        "code",
        "true",
        "i64",
        "freq",
    ];
    for name in names {
        let source = "unheap 1
            tag N: ref
            category N [N]
            class N
            layout N tag N { N: ref<layout N | null> in N }
            global N: any<N> in N
            outside N: ref<layout N>
            assumption N
            host N(any demand N) only reads [N, N.N, global N]
            func @N(%N: any) {
              invalidation_point N before 1($N) where [$N = new N { N = &N }]
              host N(%N)
              branch true, N, N
            N:
              call @N(%N)
              return
            }";
        let module = text::parse(&source.replace('N', &quoted(name))).unwrap();
        let module = text::parse(&settled(&module)).unwrap();
        let function = module.body(module.find_func(name).unwrap()).unwrap();
        assert_eq!(function.value_name(function.params(function.entry())[0]), Some(name));
        assert_eq!(function.block_name(function.blocks().next_back().unwrap()), Some(name));
        assert!(module.find_field(module.find_layout(name).unwrap(), name).is_some());
    }
}

#[test]
fn repeated_names_are_told_apart_and_numbers_are_given_afresh() {
    let module = Module::new();
    let mut function = Function::new("f", &[Type::I64; 5], &[]);
    let mut editor = Editor::new(&mut function, &module);
    let params = editor.params(editor.entry()).to_vec();
    for (&param, name) in params.iter().zip(["x", "x_1", "x", "17"]) {
        editor.set_value_name(param, name);
    }
    editor.finish().unwrap();
    let head = "func @f(%x: i64, %x_1: i64, %x_2: i64, %0: i64, %1: i64) {\n}\n";
    assert_eq!(text::print_body(&module, &function), head);
}

#[test]
fn things_may_be_used_above_their_definitions() {
    let source = "unheap 1
func @f() -> ref {
  jump first
second:
  %q = load A.other %p
  return %q
dead:
  %x: i64 = add %y, 1
  %y: i64 = add %x, 1
  jump dead
first:
  %p = new A
  jump second
}
layout A { other: ref<B> }
layout B
";
    let printed = "unheap 1

layout A { other: ref<B | null> }
layout B

func @f() -> ref {
  jump first
first:
  %p = new A
  jump second
second:
  %q = load A.other %p
  return %q
dead:
  %x: i64 = add %y, 1
  %y: i64 = add %x, 1
  jump dead
}
";
    let (module, map) = text::parse_with_map(source).unwrap();
    assert_eq!(settled(&module), printed);
    let function = last_function(&module);
    let new = function.all_insts().find(|&inst| matches!(function.op(inst), Op::New(_))).unwrap();
    let location = map.locate("f", Place::Inst(new)).unwrap();
    assert_eq!((location.to_string().as_str(), &source[location.range()]), ("12:3", "%p = new A"));
}

#[test]
fn files_read_alike_however_they_were_saved() {
    let clean = include_str!("../files/text/tour.uir");
    let expected = settled(&text::parse(clean).unwrap());
    for saved in [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        format!("\u{feff}{clean}"),
        clean.replace("  ", "\t"),
        clean.trim_end().to_owned(),
        clean.replace('\n', "  ; größe ✓\n\n"),
    ] {
        let (module, map) = text::parse_with_map(&saved).unwrap();
        assert_eq!(text::print(&module), expected);
        assert_eq!(unheap::repro::Directives::parse(&module, &map).unwrap().runs().len(), 5);
    }
}

#[test]
fn a_dump_holds_only_what_its_function_needs() {
    let source = "unheap 1
        tag int: i64
        class used
        class unused
        layout Base { inner: ref<Inner> in used }
        layout Inner
        layout Table: Base open { a: any optional, b: any optional }
        layout Unused
        global unused: i64
        host unused()
        func @root(%t: ref) {
          has_field Table.b %t
          call @callee()
          return
        }
        func @unused()
        func @callee() {
          call @root(null)
          return
        }";
    let dump = "unheap 1

tag int: i64

class used

layout Base { inner: ref<Inner | null> in used }
layout Inner
layout Table: Base open { b: any optional }

func @callee() {
  call @root(null)
  return
}

func @root(%t: ref) {
  %0 = has_field Table.b %t
  call @callee()
  return
}
";
    let mut module = text::parse(source).unwrap();
    let root = module.take_body(module.find_func("root").unwrap()).unwrap();
    assert_eq!(text::print_function(&module, &root), dump);
    assert_eq!(settled(&text::parse(dump).unwrap()), dump);
}

#[test]
fn a_delta_replaces_removes_and_appends() {
    let source = "unheap 1
        func @f() {
          ^base = state before 1 pending [s0 = 10, s1 = 11, s2 = 12, s3 = 13]
          exit before 2 from ^base pending [s2 = 22, s1 = none, s0 = none, s7 = 27, s0 = 20]
        }";
    let module = text::parse(source).unwrap();
    let function = last_function(&module);
    let state = function.state_of(function.first_inst(function.entry()).unwrap()).unwrap();
    let number = |operand: Operand| function.as_const(operand.value().unwrap()).unwrap().as_int();
    let stores = function.state(state).pending().iter();
    let stores: Vec<_> = stores.map(|&(slot, operand)| (slot, number(operand).unwrap())).collect();
    assert_eq!(
        stores,
        [(2, 22), (3, 13), (7, 27), (0, 20)].map(|(slot, n)| (Slot::from_index(slot), n))
    );
}

#[test]
fn long_states_print_as_deltas() {
    let mut source = String::from("unheap 1\nlayout A { x: i64 }\nfunc @f(%c: bool) {\n");
    source += "^s0 = state before 0\n";
    for step in 1..=400 {
        let (last, changed) = (step - 1, step / 2);
        let removed =
            if step % 10 == 0 { format!(", s{} = none", step - 5) } else { String::new() };
        source += &format!(
            "^s{step} = state before {step} from ^s{last} pending [s{step} = $v{step}{removed}] \
             where [$v{step} = new A, $w{changed} = new A {{ x = {step} }}]\nguard %c ^s{step}\n"
        );
    }
    source += "return\n}\n";
    let module = text::parse(&source).unwrap();
    let printed = settled(&module);
    assert!(printed.len() < source.len() * 3 / 2, "{} from {}", printed.len(), source.len());
    let sizes = |module: &Module| -> Vec<_> {
        let function = last_function(module);
        let states =
            function.all_insts().filter_map(|inst| Some(function.state(function.state_of(inst)?)));
        states.map(|state| (state.pending().len(), state.bindings().len())).collect()
    };
    assert_eq!(sizes(&module).last(), Some(&(360, 601)));
    assert_eq!(sizes(&text::parse(&printed).unwrap()), sizes(&module));
}

#[test]
fn a_list_takes_runs_of_earlier_lists() {
    let source = |list: &str| {
        format!(
            "unheap 1
             func @f() {{
               ^a = state before 1 pending [s0 = 10, s1 = 11, s2 = 12]
               ^b = state before 1 pending [^a[0..3], s3 = 13]
               exit before 2 pending [{list}]
             }}"
        )
    };
    for (list, expanded) in [
        ("^b[0..2]", "s0 = 10, s1 = 11"),
        ("^b[0..4], s4 = 14", "s0 = 10, s1 = 11, s2 = 12, s3 = 13, s4 = 14"),
        ("^a[0..3], s5 = 15, ^b[3..4]", "s0 = 10, s1 = 11, s2 = 12, s5 = 15, s3 = 13"),
        ("s7 = 17, ^b[2..4], ^a[0..1], ^a[3..3]", "s7 = 17, s2 = 12, s3 = 13, s0 = 10"),
    ] {
        let printed = settled(&text::parse(&source(list)).unwrap());
        assert!(printed.contains(&format!("exit before 2 pending [{expanded}]")), "{printed}");
    }
    crate::refused(&source("»^a[0..4]"), "not within the list, of length 3");
    crate::refused(&source("»^a[2..1]"), "not within the list");
    crate::refused(
        &source("»^a[0..1]").replace("2 pending", "2 from ^b pending"),
        "only its changes",
    );
}

/// Each state's lists are those of a random earlier state, edited at random.
#[test]
fn lists_that_share_at_random_are_read_back_as_they_were() {
    let mut seed = 1u64;
    let mut below = |bound: usize| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) as usize % bound
    };
    let mut lists: Vec<Vec<usize>> = vec![(0..12).collect()];
    for fresh in 12..600 {
        let back = below(lists.len()).min(below(8));
        let mut list = lists[lists.len() - 1 - back].clone();
        match below(6) {
            0 => list.truncate(list.len().saturating_sub(below(4))),
            1 => list.insert(below(list.len() + 1), fresh),
            2 if !list.is_empty() => _ = list.remove(below(list.len())),
            _ => list.push(fresh),
        }
        lists.push(list);
    }
    let mut source = String::from("unheap 1\nfunc @f(%c: bool) {\n");
    for list in &lists {
        let stores: Vec<_> = list.iter().map(|it| format!("s{it} = ${it}")).collect();
        let bindings: Vec<_> = list.iter().map(|it| format!("${it} = same {it}")).collect();
        let [stores, bindings] = [stores, bindings].map(|entries| entries.join(", "));
        source += &format!("guard %c before 0 pending [{stores}] where [{bindings}]\n");
    }
    let printed = settled(&text::parse(&(source.clone() + "return\n}")).unwrap());
    assert!(printed.len() * 4 < source.len(), "{} from {}", printed.len(), source.len());
    let module = text::parse(&printed).unwrap();
    let function = last_function(&module);
    let states = function.all_insts().filter_map(|inst| function.state_of(inst));
    for (state, list) in states.map(|state| function.state(state)).zip(&lists) {
        assert!(state.pending().iter().map(|store| store.0.index()).eq(list.iter().copied()));
        let recipes = state.bindings().iter().flat_map(|it| function.recipe(it.1).operands());
        let numbers = recipes.map(|it| function.as_const(it.value().unwrap()).unwrap().as_int());
        assert!(numbers.eq(list.iter().map(|&number| Some(number as i64))));
    }
}
