//! What a catalog measures and refuses. The JIT kit's tests run code on one.

use std::rc::Rc;

use unheap::ir::{FieldDecl, HostOpDecl, LayoutDecl, Repr, Storage, Tag, Type};
use unheap_cranelift::catalog::{
    Catalog, Cells, Class, Counts, Elements, Place, Runtime, Variants, variant, variants,
};

#[derive(Clone, Debug, PartialEq)]
#[repr(u8)]
enum Form {
    Slice([u16; 2], Rc<Vec<Value>>),
    Whole([u16; 2], Rc<Vec<Value>>),
    Empty,
}

#[derive(Clone, Debug, PartialEq)]
#[repr(u8)]
enum Value {
    Nil,
    Letter(u16),
    Tuple(Form),
    Omitted(f64),
}

fn forms() -> [Form; 2] {
    let elements = Rc::new(Vec::from_iter((0..5).map(Value::Letter)));
    [Form::Slice([1, 3], Rc::clone(&elements)), Form::Whole([9, 9], elements)]
}

variants! {
    unsafe fn measure(Value::Nil) -> Variants<Value> {
        LETTER = scalar("letter", variant!(Value::Letter), Repr::I32);
        TUPLE = forms("tuple", variant!(Value::Tuple), forms(), Counts::Calls);
        EMPTY = object("empty", variant!(Value::Tuple), Form::Empty, Counts::NONE);
    }
}

fn variants() -> Variants<Value> {
    // SAFETY: `Value` derives its `Clone`, and only a tuple with elements owns anything.
    unsafe { measure() }.unwrap()
}

#[test]
fn the_forms_of_a_variant_get_tags_of_their_own() {
    let (variants, [slice, whole]) = (variants(), forms().map(Value::Tuple));
    let values = [
        Value::Nil,
        Value::Letter(7),
        slice,
        whole,
        Value::Tuple(Form::Empty),
        Value::Omitted(0.0),
    ];
    let other = variants.module().find_tag("other").unwrap();
    assert_eq!(
        values.map(|it| variants.tag_of(&it)),
        [Tag::NULL, LETTER, TUPLE, TUPLE, EMPTY, other]
    );
}

#[test]
fn a_slice_has_only_the_elements_within_its_bounds() {
    #[repr(C)]
    struct Shared(u8, [u16; 2], Rc<Vec<u64>>);
    let elements = Elements::of::<Vec<u64>>(&Place::at(8).in_rc());
    let elements = elements.sliced(Place::at(0), [2, 4].map(Place::at), Storage::U16);
    let shared = Rc::new(vec![10, 11, 12, 13]);
    for (is_whole, expected) in [(0, (2, 12)), (1, (4, 11))] {
        let value = Shared(is_whole, [1, 3], Rc::clone(&shared));
        // SAFETY: the places are those of `Shared`, and either has two elements.
        let found = unsafe {
            (elements.of_value(&value).len(), elements.at(1).read(&value, Storage::Full(Repr::I64)))
        };
        assert_eq!(found, expected);
    }
}

#[test]
fn wrong_variants_are_refused() {
    let mut variants = variants();
    let refusals = [
        variants.scalar("again", variant!(Value::Letter), Repr::I32),
        variants.scalar("narrow", variant!(Value::Omitted), Repr::I32),
        variants.object("small", variant!(Value::Letter), 0, Counts::NONE),
        variants.object("more", variant!(Value::Tuple), Form::Empty, Counts::NONE),
        variants.object("beyond", variant!(Value::Omitted), 0.0, Counts::Rcs(&[8])),
    ];
    let expected = [
        "the variant of `again` is described twice",
        "the payload of `narrow` is no i32",
        "the payload of `small` must be whole words",
        "no form is left for `more`",
        "an `Rc` of `beyond` is no word of its payload",
    ];
    assert_eq!(refusals.map(|it| it.unwrap_err().to_string()), expected);
}

/// Each kind is the index of a class.
struct Classes(Vec<Class>);

// SAFETY: no code is made for these classes.
unsafe impl Runtime for Classes {
    type Value = Value;
    type Kind = usize;
    type Key = u8;
    type Context<'a> = ();

    fn describe(&self, kind: &usize) -> Class {
        self.0[*kind].clone()
    }

    fn make((): &mut (), _: &usize, _: Cells<'_, Value>, _: &[u64]) -> Value {
        unreachable!("no code runs")
    }
}

#[test]
fn wrong_classes_and_operations_are_refused() {
    let (field, far) = (|ty| FieldDecl::new("f", ty), Place::at(16).in_rc());
    let classes = Classes(vec![
        Class::new(LETTER),
        Class::new(TUPLE).with_field(field(Type::REF), far.clone()),
        Class::new(TUPLE).with_field(field(Type::ANY), Place::at(8)),
        Class::new(TUPLE).with_payload(field(Type::ANY), far.clone()),
        Class::new(TUPLE).with_elements(field(Type::ANY), Elements::of::<Vec<u8>>(&far)),
        Class::new(TUPLE),
    ]);
    let (mut module, mut catalog) = Catalog::<Classes>::new(&Rc::new(variants()));
    let endings = [
        "that of an object",
        "not a `ref`",
        "behind a pointer",
        "one variant of objects",
        "whole values",
    ];
    for (kind, ending) in endings.into_iter().enumerate() {
        let error = catalog.layout(&mut module, &classes, &kind).unwrap_err().to_string();
        assert!(error.ends_with(ending), "{error}");
    }
    let decl = HostOpDecl::new("raw").with_param(Type::I64);
    let error = catalog.operation(&mut module, decl, |_, _| Value::Nil).unwrap_err();
    assert_eq!(error.to_string(), "`raw` must borrow `any` values, and give one");

    module.add_layout(LayoutDecl::new("stranger")).unwrap();
    let error = catalog.layout(&mut module, &classes, &5).unwrap_err().to_string();
    assert!(error.ends_with("that is not the catalog's"), "{error}");
}
