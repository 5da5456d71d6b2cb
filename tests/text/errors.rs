//! Every refusal of the lexer, the parser, the declarations and the directives.

use unheap::repro::Directives;
use unheap::text;

use crate::{DECLARATIONS, refused, refused_body, refused_declaration, refused_with};

#[test]
fn version_line() {
    refused("»", "expected the version line, `unheap 1`, found the end of the text");
    refused("; comment\n»func @f() {\n}", "expected the version line");
    refused("unheap »2", "unknown format version 2: this release reads up to version 1");
    refused("unheap »0", "unknown format version 0");
    refused("unheap»", "expected the format's version");
    refused("unheap »99999999999", "too large for the format's version");
    refused("unheap 1 »tag a", "expected the end of the line, found `tag`");
}

#[test]
fn tokens() {
    for (marked, cause) in [
        ("tag a »?", "unexpected character `?`"),
        ("tag é »\0", "unexpected character `\\0`"),
        ("tag »\"\\u{+41}\"", "unknown escape"),
        ("»// note", "a comment starts with `;`"),
        ("tag »\"a", "this quoted name is never closed"),
        ("tag »\"a\\q\"", "unknown escape"),
        ("tag »\"\\u{d800}\"", "unknown escape"),
        ("func »@ f()", "expected a name after `@`"),
        ("host f»(i64", "this `(` is never closed"),
        ("func @f() »{\nreturn", "this `{` is never closed"),
        ("»struct A", "expected a declaration"),
        ("»}", "expected a declaration"),
        ("host f(i64 »i64)", "expected `,` or `)`, found `i64`"),
    ] {
        refused_declaration(marked, cause);
    }
}

#[test]
fn declarations() {
    for (marked, cause) in [
        ("collector »some", "expected `none`, `references` or `all`"),
        ("collector none\ncollector »all", "declared twice"),
        ("tag »int", "tag `int` is declared twice"),
        ("tag »null", "tag `null` is declared twice"),
        ("tag »t: any", "cannot be `any`"),
        ("tag »t: ref allocated", "its payload must be a number"),
        ("tag t: »number", "expected a type"),
        ("category c [»nothing]", "tag `nothing` is not declared"),
        ("category »c [int, int | yes]", "has a tag twice"),
        ("class c in »later\nclass later", "heap class `later` is not declared"),
        ("class »io", "heap class `io` is declared twice"),
        ("layout A: »B\nlayout B", "layout `B` is not declared above"),
        ("layout »Point", "layout `Point` is declared twice"),
        ("layout »A tag int", "must have a `ref` payload"),
        ("tag t: ref\nlayout »A: Point tag t", "must have its parent's tag"),
        ("layout A open »open", "expected `{`"),
        ("layout A { x »i64 }", "expected `:`"),
        ("layout A { x: i64, »x: i64 }", "field `A.x` is declared twice"),
        ("layout A { »x: i64 = 1.0 }", "the default of field `A.x` must be i64"),
        ("layout A { »x: u8 = 256i32 }", "does not fit its storage"),
        ("layout A { »x: i64 optional }", "its layout must be open"),
        ("layout A open { »x: i64 immutable optional }", "cannot be immutable"),
        ("layout A changing { »x: i64 immutable }", "cannot be required"),
        ("layout A { a: code, »b: code }", "has code already"),
        ("layout A: Vector { »more: [i64] }", "has an array part already"),
        ("layout A { »length: [i64] }", "elements cannot be named `length`"),
        ("layout A { x: i64 »resizable }", "expected `,` or `}`"),
        ("layout A { »x: i64 in Point.x }", "cannot contain another"),
        ("outside »o: i64", "needs the `ref` type of an object"),
        ("global g: i64 in »nowhere", "heap class `nowhere` is not declared"),
        ("assumption »stable", "declared twice"),
        ("host f(...any, »i64)", "no parameter may follow"),
        ("host »f(ref ignored_when_virtual) -> i64", "cannot have results"),
        ("host »f() -> like 0", "like a parameter that it lacks"),
        ("host f(any demand »fine)", "category `fine` is not declared"),
        ("host f() »throws", "expected `pure`, `only` or the end of the line"),
        ("host f() only»", "expected `reads`, `writes`"),
        ("host f() only throws »throws", "once each"),
        ("host f() only reads [global »g]", "global `g` is not declared"),
        ("host f() only slots(»kills [s0])", "expected `reads`, `may_write` or `writes`"),
        ("func »main()", "the function's name, such as `@main`"),
        ("func »@callee()", "function `callee` is declared twice"),
        ("func @g() like »nothing", "host operation `nothing` is not declared"),
        ("func @g(f64) -> i64 like »twice", "twice"),
        ("func @g() { »return }", "expected the end of the line"),
        ("func »@g(i64) {\nreturn\n}", "names its parameters"),
        ("func @g() {\nreturn\n} »x", "expected the end of the line"),
        ("func »@g() slots 2000000 {\nreturn\n}", "past the limit of 1048576"),
        ("func @g() initialized [»s3..=s1] {\nreturn\n}", "runs backward"),
    ] {
        refused_declaration(marked, cause);
    }
}

#[test]
fn types() {
    for (marked, cause) in [
        ("»int", "expected a type (bool, i32"),
        ("»i64<int>", "only `ref` and `any` can be narrowed"),
        ("any<»Nothing>", "tag or layout `Nothing` is not declared"),
        ("any<layout »int>", "layout `int` is not declared"),
        ("ref<Point | »Node>", "at most one layout"),
        ("»ref<int>", "a `ref` is an object or null"),
        ("»ref<Point | t>\ntag t: ref", "all its objects have the tag of its layout"),
        ("»ref<Shape>", "a changing layout"),
        ("any<int»", "expected `>`"),
    ] {
        refused_declaration(&format!("global g: {marked}"), cause);
    }
}

#[test]
fn constants() {
    for (marked, cause) in [
        ("»4294967296i32", "does not fit an i32"),
        ("»-2147483649i32", "does not fit an i32"),
        ("»18446744073709551616", "does not fit an i64"),
        ("»9999999999999999999999999999999999999999999", "does not fit an i64"),
        ("»1e999", "too large for its float"),
        ("»1e39f32", "too large for its float"),
        ("»12abc", "`12abc` is not a number"),
        ("»0x", "is not a number"),
        ("f32(»0x100000000)", "too large for the bits"),
        ("ptr(»-1)", "expected the bits of a constant"),
        ("»#int", "has a payload, so it is no constant"),
        ("»#no", "tag `no` is not declared"),
        ("»&nothing", "outside object `nothing` is not declared"),
        ("»@nothing", "function `nothing` is not declared"),
        ("»$p", "expected a value or a constant"),
    ] {
        refused_body(&format!("put_stack s0 {marked} / return"), cause);
    }
}

#[test]
fn instructions_and_blocks() {
    for (marked, cause) in [
        ("»frobnicate %i", "unknown operation `frobnicate`"),
        ("%x = »1", "expected an operation"),
        ("%x »add %i, %i", "expected `=`"),
        ("%x, »y = catch", "expected a result"),
        ("%x = add %i »%i", "expected the end of the line, found `%i`"),
        ("%x = add %i,» ; more", "expected a value or a constant, found the end of the line"),
        ("put_stack s0», %i", "no comma stands before the first argument"),
        ("put_stack »0 %i", "expected a slot"),
        ("kill_stack »s4294967295", "too large for a slot"),
        ("»kill_stack s2000000 / return", "past the limit"),
        ("%x = load »x %r", "expected a field, such as `Point.x`"),
        ("%x = load Point.»z %r", "layout `Point` has no field `z`"),
        ("%x = new »Nothing", "layout `Nothing` is not declared"),
        ("%x = checked »plus %i, %i", "expected an operator"),
        ("invalidation_point »other before 1", "assumption `other` is not declared"),
        ("host effect» / return", "expected `(`"),
        ("»%i = add 1, 2", "value `%i` is defined twice"),
        ("%x = add »%nothing, 1 / return", "value `%nothing` is not defined"),
        ("jump »nowhere", "block `nowhere` is not defined"),
        ("jump a / a: / jump a / »a: / return", "block `a` is defined twice"),
        ("»loop(%x: i64): / return", "the first block is the entry"),
        ("entry: / jump »entry", "the entry block cannot be"),
        ("jump a / a(»x: i64):", "expected a parameter"),
        ("jump a / a freq »often:", "expected a frequency"),
        ("jump a / »a freq -1: / return", "finite and not negative"),
        ("jump a / »return / a: / return", "expected a label"),
        ("%x = add %i, 1 »to a unwind b", "`add` takes no exception edge"),
        ("host effect() to a» / a: / return", "expected `unwind`"),
        ("return origin »x", "expected an origin"),
        ("»%x = store Point.x %r, %f / return", "has 0 results, not 1"),
        ("»%x, %y = add %i, 1 / return", "has 1 result, not 2"),
        ("»%x: f64 = add %i, 1 / return", "yields i64, not f64"),
        ("»%x = call_indirect(%p) / return", "needs the types of its results"),
        ("return / a: / %x = add »%x, 1 / return", "must state its type"),
    ] {
        refused_body(marked, cause);
    }
}

#[test]
fn frame_states() {
    for (marked, cause) in [
        ("exit »^later / ^later = frame before 1", "`^later` is not defined above"),
        ("^f = frame before 1 in »^f", "`^f` is not defined above"),
        ("^f = frame before 1 / »^f = frame before 2", "`^f` is defined twice"),
        ("^f = »before 1", "expected `frame`, `recipe`, `state`, `live` or `slots`"),
        ("^f = frame »at 1", "expected a frame"),
        ("^r = recipe same 1 / exit »^r", "`^r` is not a frame"),
        ("^f = frame before 1 / exit before 2 from »^f", "`^f` is not a state"),
        ("^f = frame before 1 / exit before 2 where [$p = »^f]", "`^f` is not a recipe"),
        ("exit before 1 from »before 2", "expected the `^name` of a state"),
        ("exit before »pc", "expected a resume token"),
        ("exit before 1 »results s0", "expected the end of the line"),
        ("exit before 1 pending [s0 = »none]", "expected a value or a constant"),
        ("exit before 1 where [»%p = same 1]", "expected a virtual value"),
        ("exit before 1 where [$p = »Point]", "expected a recipe"),
        ("exit before 1 where [$p = new Point { »z = 1 }]", "has no field `z`"),
    ] {
        refused_body(marked, cause);
    }
}

#[test]
fn directives() {
    let parse = |source: &str| {
        let (module, map) = text::parse_with_map(source).unwrap();
        Directives::parse(&module, &map).map(drop)
    };
    for (marked, cause) in [
        (";; run twice, as a note\n;; run: »f(1)", "expected a function"),
        (";; run: @f(1) slots [s0 = »&o]\noutside o: ref", "cannot be given an outside object"),
        (";; passes: dce\n;; »passes: gvn", "one `passes`"),
        (";; only: »@g", "function `g` is not declared"),
        (";; fuel: »lots", "expected a number of decisions"),
        (";; run: »@callee(1)", "has no body to run"),
        (";; run: »@f()", "the number of arguments of `f` is 1, not 0"),
        (";; run: @f(»1.0)", "this must be i64, not f64"),
        (";; run: »@f(1) -> 1, 2", "the number of results of `f` is 1, not 2"),
        (";; run: @f(1) slots [s0 = »box int 1.0]", "payload is not f64"),
        (";; run: @f(1) guards 1 »guards 2", "expected the end of the line"),
    ] {
        let source = format!("{DECLARATIONS}{marked}\nfunc @f(%i: i64) -> i64 {{\nreturn %i\n}}");
        refused_with(parse, &source, cause);
    }
}

#[test]
fn limits() {
    let repeat = |count, line: fn(usize) -> String| (0..count).map(line).collect::<String>();
    let tags = repeat(62, |index| format!("tag t{index}\n"));
    refused_declaration(&format!("{tags}tag »last"), "past the limit of 66 tags");
    let fields = repeat(4096, |index| format!("f{index}: i64\n"));
    refused_declaration(&format!("layout A {{\n{fields}»last: i64\n}}"), "limit of 4096 fields");
    let layouts = repeat(255, |index| format!("layout L{}: L{index}\n", index + 1));
    refused_declaration(&format!("layout L0\n{layouts}layout »A: L255"), "limit of 256");
    let classes = repeat(255, |index| format!("class c{} in c{index}\n", index + 1));
    refused_declaration(&format!("class c0\n{classes}class »a in c255"), "limit of 256");
    refused_body(&format!("»exit before 1{}", " in after 2".repeat(1024)), "limit of 1024");

    let error = text::parse(&" ".repeat(text::MAX_TEXT_BYTES + 1)).unwrap_err();
    assert_eq!(error.to_string(), "1:1: the text is past the limit of 256 MiB");
    let error = text::parse(&("\n".repeat(1 << 23) + "unheap 1")).unwrap_err();
    assert_eq!(error.to_string(), "8388609:1: the text is past the limit of 8388608 lines");
}

#[test]
fn every_prefix_of_a_file_is_judged_without_a_panic() {
    let source = include_str!("../files/text/tour.uir");
    let cuts = source.char_indices().step_by(7).map(|(offset, _)| offset);
    let refusals = cuts.filter_map(|cut| Some((cut, text::parse(&source[..cut]).err()?)));
    let refusals = refusals.inspect(|(cut, error)| assert!(error.location().range().end <= *cut));
    assert!(refusals.count() > 300);
}

#[test]
fn immutable_elements() {
    refused_declaration("layout T { »items: [any] immutable resizable }", "cannot be resizable");
    let recipe = "exit before 1($t) where [$t = new T";
    for (body, cause) in [
        ("%t = new T %n, 1\nreturn".to_owned(), "`new` needs their number as a constant length"),
        ("%t = new T -1\nreturn".to_owned(), "`new` needs their number as a constant length"),
        ("%t = new T\nreturn".to_owned(), "`new` needs their number as a constant length"),
        ("%t = new T 2, %v\nreturn".to_owned(), "takes 3 arguments, not 2"),
        ("%t = new T 1, %n\nreturn".to_owned(), "argument 2 of `new` must be ref"),
        ("store_element T.items %v, 0, %v\nreturn".to_owned(), "may change after `new`"),
        (format!("{recipe} {{ length = 2 }} [%v]]"), "a recipe needs their number"),
        (format!("{recipe} {{ length = %n }} [%v]]"), "a recipe needs their number"),
        (format!("{recipe} {{ length = 1 }} [$t]]"), "cycle"),
    ] {
        let layout = "layout T { items: [ref] immutable }";
        let source = format!("unheap 1\n{layout}\nfunc @f(%n: i64, %v: ref) {{\n{body}\n}}");
        let error = text::parse(&source).expect_err(&body).to_string();
        assert!(error.contains(cause), "{body}: {error}");
    }
}
