//! Each shape of variant, in an enum whose layout Rust has chosen.

use std::rc::Rc;

use unheap::ir::Module;
use unheap_cranelift::schema::{Schema, Vm, variant};

use super::{Function, Life, Number, Value, Way, check, check_in, holding, show};

pub(super) fn function(is_generator: bool) -> Function {
    Function { lives: [(); 2].map(|()| Rc::new(Life::new())), start: u32::MAX, is_generator }
}

const SAMPLE_TAGS: [&str; 13] = [
    "null",
    "missing",
    "truth",
    "int",
    "float",
    "range",
    "scaled",
    "Tuple",
    "text",
    "printable",
    "other",
    "function",
    "function",
];

pub(super) fn samples() -> Vec<Value> {
    vec![
        Value::Nil,
        Value::Missing,
        Value::Bool(false),
        Value::Number(Number::Int(-1)),
        Value::Number(Number::Float(0.5)),
        Value::Range(-3..4),
        Value::Scaled(1.5, -2),
        Value::Tuple(Rc::new(vec![Value::Function(function(true))])),
        Value::Text("hello".into()),
        Value::Printable(Rc::new(Life::new())),
        Value::Undescribed(Rc::new(Life::new()), 7),
        Value::Function(function(false)),
        Value::Function(function(true)),
    ]
}

#[test]
fn every_variant_has_its_tag_and_keeps_its_bytes_and_its_count() {
    let sets = ["int|float", "int|range|other", "null|truth|float|function", "text|Tuple"];
    let tested = Vec::from_iter(SAMPLE_TAGS[..12].iter().chain(&sets));
    let shown = Vec::from_iter(samples().iter().map(show));
    for (which, (tag, shown)) in SAMPLE_TAGS.iter().zip(shown).enumerate() {
        let mut code = format!("%s = host sample({which}); %m0 = add 0, 0; ");
        let mut expected = 0;
        for (at, set) in tested.iter().enumerate() {
            code += &format!(
                "%t{at} = is_type any<{set}> %s; %b{at} = select %t{at}, {}, 0; %m{} = or %m{at}, %b{at}; ",
                1 << at,
                at + 1
            );
            expected |= i64::from(set.split('|').any(|it| it == *tag)) << at;
        }
        code += &format!(
            "%own = guard_type any<{tag}> %s before 2(); store Node.item %n, %s; jump next(%own); \
             next(%p: any<{tag}>):; put_stack s0 %p; exit before 1(%m{}, %n, %p) live [s0]",
            tested.len()
        );
        check(&holding("", &code), &format!("<1: {expected}, (0 {shown} Nil), {shown}> | {shown}"));
    }
}

#[test]
fn pairs_are_boxed_unboxed_compared_and_rebuilt() {
    let code = "%r = host sample(5); %range = guard_type any<range> %r before 2(); \
        %start = unbox range %range; %end = unbox_second range %range; \
        %s = host sample(6); %scaled = guard_type any<scaled> %s before 2(); \
        %scale = unbox scaled %scaled; %by = unbox_second scaled %scaled; %less = neg %by; \
        %t = host sample(8); %text = guard_type any<text> %t before 2(); %length = unbox_second text %text; \
        %longer = box_pair range %start, %length; %turned = box_pair scaled %scale, %less; \
        %again = box_pair range -3, 4; %same = eq %r, %again; %other = eq %r, %longer; \
        put_stack s0 %turned; %kept = box_pair range %end, %start; \
        exit before 1(%longer, %same, %other, %kept) live [s0]";
    check(&holding("", code), "<1: -3..5, 1, 0, 4..-3> | 1.5x2");
}

#[test]
fn tuples_structs_in_a_cell_and_small_vectors_are_objects() {
    let code = "%t = new Tuple 2, %v, #missing; %second = load_element Tuple.items %t, 1; \
        %p = new Point; store Point.x %p, 2.5; store Point.label %p, %v; \
        %g = host gather(%v, %second, %v); %length = load Tuple.length %g; \
        %sum = host total(1i32, 2i32, 4i32); ENDING(%t, %p, %g, %length, %sum)";
    let shown = "[(0 Nil Nil) Missing], 2.5 (0 Nil Nil), [(0 Nil Nil) Missing (0 Nil Nil)], 3, 7";
    check(
        &holding("", &code.replace("ENDING", "exit before 1")),
        &format!("<1: {shown}> | (0 Nil Nil)"),
    );
    let returning = code.replace("ENDING(", "return ").replace("%sum)", "%sum");
    check(&holding("-> (ref, ref, ref, i64, i32)", &returning), &format!("{shown} | (0 Nil Nil)"));
    for (length, shown) in [(2, "[Nil Missing]"), (3, "[Nil Missing Nil]")] {
        let code = format!(
            "%s = new Small {length}; store_element Small.items %s, 1, %v; %b = box Small %s; \
             put_stack s0 %b; host move_stack(); store_element Small.items %s, 1, #missing; \
             %length = load Small.length %s; return %length"
        );
        check(&holding("-> i64", &code), &format!("{length} | {shown}"));
    }
}

#[test]
fn fat_pointers_are_compared_by_identity() {
    let fat = "%a = host sample(8); %t = guard_type any<text> %a before 1(); %b = host sample(8); \
        put_stack s0 %a; host move_stack(); %c = get_stack s0 any; %same = eq %t, %c; \
        %other = eq %t, %b; return %same, %other";
    check(&holding("-> (bool, bool)", fat), "1, 0 | hello");
}

#[test]
fn the_interpreter_faults_on_a_comparison_of_two_opaque_values() {
    let code = "%a = host sample(11); %b = host sample(12); %same = eq %a, %b; return %same";
    let fault = "two values of the opaque tag `function` are compared | (0 Nil Nil)";
    check_in(&[Way::Interpreted], &holding("-> bool", code), fault);
}

#[test]
fn only_an_enum_with_an_undescribed_variant_gets_the_tag_other() {
    /// Its discriminant is that of `Number`.
    #[derive(Clone)]
    enum Plain {
        Nil,
        Number(Number),
    }
    struct Stack(Vec<Plain>);
    impl Vm for Stack {
        type Value = Plain;

        fn slots(&mut self) -> &mut Vec<Plain> {
            &mut self.0
        }
    }
    for float_tag in ["float", "other"] {
        let mut module = Module::new();
        // SAFETY: the enum holds only numbers.
        let mut schema = unsafe { Schema::<Stack>::new(&mut module, Plain::Nil) }.unwrap();
        schema.number("int", variant!(Plain::Number, Number::Int)).unwrap();
        if float_tag == "float" {
            schema.number("float", variant!(Plain::Number, Number::Float)).unwrap();
        }
        let engine = schema.finish().unwrap();
        let values = [Plain::Nil, Plain::Number(Number::Int(0)), Plain::Number(Number::Float(0.0))];
        let tags = values.map(|value| module.tag(engine.tag_of(&value)).name());
        assert_eq!((tags, module.tags().len()), (["null", "int", float_tag], 4));
    }
}
