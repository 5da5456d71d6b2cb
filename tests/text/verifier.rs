//! Every rule of the verifier: from text where text can break it, and otherwise from the editor.

use unheap::ir::{
    Editor, Function, LayoutDecl, Module, NewInst, Op, Position, Type, verify, verify_module,
};
use unheap::text;

use crate::refused_body;

#[test]
fn signatures() {
    for (inst, cause) in [
        ("add %i", "`add` takes 2 arguments, not 1"),
        ("add", "`add` needs an argument"),
        ("add %i, %f", "argument 2 of `add` must be i64, not f64"),
        ("add %p, %p", "must be i64, not ptr"),
        ("sub %p, %i", "does not apply to ptr"),
        ("umin %f, %f", "does not apply to f64"),
        ("clz %f", "does not apply to f64"),
        ("shl %b, %b", "does not apply to bool"),
        ("neg %b", "does not apply to bool"),
        ("not %f", "does not apply to f64"),
        ("sqrt %i", "does not apply to i64"),
        ("lt %r, %r", "does not apply to ref"),
        ("ult %f, %f", "does not apply to f64"),
        ("eq %r, %a", "must be ref, not any"),
        ("convert i64 %i", "does not apply to i64"),
        ("convert i64 %b", "does not apply to bool"),
        ("uconvert f64 %b", "does not apply to bool"),
        ("bitcast f32 %i", "does not apply to i64"),
        ("select %i, 1, 2", "argument 1 of `select` must be bool"),
        ("select %b, 1, 2.0", "argument 3 of `select` must be i64"),
        ("box yes %i", "tag `yes` has no payload to box"),
        ("box int %f", "must be i64, not f64"),
        ("unbox int %r", "must be any, not ref"),
        ("is_type i64 %i", "needs a `ref` or `any` type"),
        ("guard_type ref %a before 1", "must be ref, not any"),
        ("guard_stack s0 f64 before 1", "needs a `ref` or `any` type"),
        ("guard_value %i, %f before 1", "must be i64, not f64"),
        ("profile %p, 0.5", "takes pairs of constants"),
        ("add %i, %i frame_local", "only a `new` can be `frame_local`"),
        (
            "guard %b before 1 in handover in after 2",
            "a handover must stand outside all other frames",
        ),
        ("guard %b before 1($x) where [$x = handed 0 else %i]", "what is handed over must be ref"),
        ("guard %i before 1", "must be bool, not i64"),
        ("rely any %r", "must be any, not ref"),
        ("new Point", "`new` takes 1 argument, not 0"),
        ("new Vector %f", "must be i64, not f64"),
        ("load Point.x %a", "must be ref, not any"),
        ("load Vector.items %r", "needs a single field"),
        ("store Point.x %r, %i", "argument 2 of `store` must be f64"),
        ("store Point.id %r, %i", "a field that may change after `new`"),
        ("store Vector.length %r, %i", "a field that may change after `new`"),
        ("load_element Point.x %r, 0", "needs an array's elements"),
        ("store_element Vector.items %r, 0i32, 1", "must be i64, not i32"),
        ("fill Point.x %r, 0, 1, %f", "needs an array's elements"),
        ("fill Vector.items %r, 0, 1, %f", "argument 4 of `fill` must be i64"),
        ("copy Vector.items Point.id %r, 0, %r, 0, 1", "needs an array's elements"),
        ("copy Vector.items Text.bytes %r, 0, %r, 0, 1", "of `Text` do not fit those of `Vector`"),
        ("copy Text.bytes Text.bytes %r, 0, %r, 0, 1", "a field that may change after `new`"),
        ("has_field Point.x %r", "needs an optional field"),
        ("add_field Table.key %r, %i", "must be any, not i64"),
        ("remove_field Point.x %r", "needs an optional field"),
        ("set_layout Point %r", "needs a changing layout"),
        ("has_layout Point %a", "must be ref, not any"),
        ("freeze %a", "must be ref, not any"),
        ("keep_alive %i", "does not apply to i64"),
        ("assert_virtual %f", "does not apply to f64"),
        ("store_global total %f", "must be i64, not f64"),
        ("load_raw ref all %p", "raw memory holds numbers and addresses"),
        ("store_raw u8 all %p, %i", "must be i32, not i64"),
        ("put_stack s0", "takes 1 argument, not 0"),
        ("check_bounds %f, %f", "does not apply to f64"),
        ("checked udiv %i, %i", "`udiv` has no checked form"),
        ("uchecked div %i, %i", "`div` has no uchecked form"),
        ("call @callee()", "`callee` takes 1 argument, not 0"),
        ("host twice(%f)", "argument 1 of `twice` must be i64"),
        ("call_closure Point.x(%r)", "needs a `ptr` field"),
        ("call_closure Closure.code(%p)", "does not apply to ptr"),
        ("call_indirect(%i)", "does not apply to i64"),
        ("throw %r", "must be any, not ref"),
        ("return %i", "`return` takes 0 arguments, not 1"),
        ("switch %b, a / a:", "does not apply to bool"),
    ] {
        refused_body(&format!("»{inst} / return"), cause);
    }
}

#[test]
fn blocks_and_edges() {
    for (marked, cause) in [
        ("jump a / »a: / add 1, 2", "the block is unfinished"),
        ("jump a / »a:", "the block is unfinished"),
        ("»trap / return", "`trap` must be the last instruction of its block"),
        ("»jump a, a / a: / return", "`jump` takes one edge, not 2"),
        ("»branch %b, a / a: / return", "`branch` takes two edges, not 1"),
        ("»switch %i", "`switch` takes at least one edge, not 0"),
        ("jump »a(1) / a: / return", "`a` takes 0 arguments, not 1"),
        ("jump »a(%f) / a(%x: i64): / return", "argument 1 for `a` must be i64, not f64"),
        ("host effect() to »a unwind a / a: / return", "no other predecessor"),
        ("host effect() to a unwind »b(1) / a: / return / b(%x: i64): / return", "no parameter"),
        ("»catch / return", "`catch` must stand in the target of an exception edge"),
        ("host effect() to a unwind b / a: / »catch / return / b: / return", "`catch` must"),
        (
            "host effect() to a unwind b / a: / return / b: / host effect() / »catch / return",
            "before any call",
        ),
    ] {
        refused_body(marked, cause);
    }
}

#[test]
fn dominance() {
    let arm = "branch %b, a, b / a: / %x = add 1, 2 / jump b / b:";
    for marked in [
        "%x = add »%x, 1 / return",
        "add »%x, 1 / %x = add 1, 2 / return",
        &format!("{arm} / »add %x, 1 / return"),
        &format!("{arm} / »exit before 1(%x)"),
        &format!("{arm} / »exit before 1 in after 2(%x)"),
        &format!("{arm} / »exit before 1 pending [s0 = %x]"),
        &format!("{arm} / »exit before 1($p) where [$p = same %x]"),
        &format!("{arm} / jump »c(%x) / c(%y: i64): / return"),
        "%x = call @callee(1) to a unwind b / a: / return / b: / »add %x, 1 / return",
        "add »%x, 1 / return / dead: / %x = add 1, 2 / return",
    ] {
        refused_body(marked, "`x` is not defined on every path to this use");
    }
}

#[test]
fn frame_states() {
    for (inst, cause) in [
        ("guard %b", "`guard` needs a frame state"),
        ("exit", "`exit` needs a frame state"),
        ("add 1, 2 before 1", "`add` takes no frame state"),
        ("exit after 1", "must resume before its token"),
        ("host effect() before 1", "must resume after its token"),
        ("exit before 1 in before 2", "a parent frame must resume after"),
        ("check_bounds 1, 2 before 1 to a unwind b / a: / return / b:", "not both"),
        ("host effect() after 1 pending [s0 = 1]", "the call may write that slot"),
        ("call @callee(1) base s2 after 1 pending [s2 = 1]", "the call may write that slot"),
        ("exit before 1 pending [s9 = 1]", "that slot is aliased"),
        ("exit before 1 pending [s0 = 1, s0 = 2]", "s0 has two pending stores"),
        ("exit before 1 pending [s0 = pinned %r]", "only a frame may hold a pinned value"),
        ("exit before 1($p)", "`$p` has no recipe in this state"),
        ("exit before 1 pending [s0 = $p]", "`$p` has no recipe"),
    ] {
        let ending = if inst.starts_with("exit") { "" } else { " / return" };
        refused_body(&format!("»{inst}{ending}"), cause);
    }
}

#[test]
fn recipes() {
    for (bindings, cause) in [
        ("$p = same 1, $p = same 2", "`$p` is bound twice"),
        ("$p = new Vector { length = 9 } sparse [%f = 1]", "an index must be i64, not f64"),
        ("$p = new Vector { length = 9 } sparse [] else %f", "must be i64, not f64"),
        ("$p = new Vector { length = 9 } sparse [3 = %f]", "must be i64, not f64"),
        ("$p = new Text { length = 0 } sparse []", "need mutable elements"),
        ("$p = locked effect %r", "`effect` enters no lock"),
        ("$p = same $q", "`$q` has no recipe"),
        ("$p = same $p", "`$p` needs itself"),
        ("$p = new Node { first = $p }", "a cycle of recipes must pass through a mutable field"),
        ("$p = same pinned %r", "only a frame may hold a pinned value"),
        ("$p = new Node { first = pinned %r }", "only a frame may hold a pinned value"),
        ("$p = choice %i []", "a choice needs an option"),
        ("$p = choice %f [1]", "selector must be an integer or a bool, not f64"),
        ("$p = choice %i [%r, %a]", "every option of a choice must be ref, not any"),
        ("$p = box yes 1", "tag `yes` has no payload to box"),
        ("$p = box int %f", "the payload of `int` must be i64, not f64"),
        ("$p = new Point { x = 1.0 }", "must set every required field"),
        ("$p = new Point { id = 1, x = 1 }", "`Point.x` must be f64, not i64"),
        ("$p = new Point { id = 1, id = 1 }", "sets `id` twice"),
        ("$p = new Point { id = 1, Node.next = null }", "cannot set `next`"),
        ("$p = new Vector { length = 1, items = 1 }", "cannot set `items`"),
        ("$p = new Vector { length = 1 } [1.0]", "an element of `Vector` must be i64"),
        ("$p = new Point { id = 1 } [1]", "the layout has no array part"),
    ] {
        refused_body(&format!("»exit before 1($p) where [{bindings}]"), cause);
    }
}

/// What the verifier says of a valid function after this edit.
fn after_edit(edit: impl FnOnce(&mut Editor<'_>)) -> String {
    let source = "unheap 1\nfunc @f() -> i64 {\n%x = add 1, 2\njump a\na:\nreturn %x\n}";
    let mut module = text::parse(source).unwrap();
    let mut function = module.take_body(module.find_func("f").unwrap()).unwrap();
    let mut editor = Editor::new(&mut function, &module);
    edit(&mut editor);
    editor.finish().unwrap();
    // Whoever hunts the fault will want to print the function.
    assert!(text::print_body(&module, &function).starts_with("func @f() -> i64 {"));
    module.define(function).unwrap();
    verify_module(&module).unwrap_err().to_string()
}

#[test]
fn what_only_an_edit_can_break() {
    let error = after_edit(|editor| editor.remove(editor.first_inst(editor.entry()).unwrap()));
    assert_eq!(error, "in `f`: inst2: `x` is used, but its definition has been removed");
    let error = after_edit(|editor| {
        let last = editor.blocks().next_back().unwrap();
        editor.remove_block(last);
    });
    assert_eq!(error, "in `f`: edge0: the edge enters b1, which has been removed");
    let error = after_edit(|editor| {
        let last = editor.blocks().next_back().unwrap();
        editor.add_edge(last, last, &[]);
    });
    assert_eq!(error, "in `f`: inst2: `return` takes no edges, not 1");
}

#[test]
fn a_function_of_another_module() {
    let mut module = Module::new();
    let layout = module.add_layout(LayoutDecl::new("A")).unwrap();
    let typed = Function::new("typed", &[module.layout_type(layout)], &[]);
    let mut testing = Function::new("testing", &[Type::REF], &[]);
    let mut editor = Editor::new(&mut testing, &module);
    let (end, object) = (Position::End(editor.entry()), editor.params(editor.entry())[0]);
    editor.insert(end, NewInst::new(Op::HasLayout(layout), &[object]));
    editor.insert(end, NewInst::new(Op::Return, &[]));
    editor.finish().unwrap();
    for function in [typed, testing] {
        let error = verify(&Module::new(), &function).unwrap_err();
        assert_eq!(error.message(), "layout0 is not declared in this module");
    }
}

#[test]
fn a_state_that_shares_a_long_list_is_held_to_its_own_part_of_it() {
    let stores: String = (10..30).map(|slot| format!("s{slot} = 0, ")).collect();
    let names: String = (0..20).map(|name| format!("${name} = same null, ")).collect();
    let long = format!(
        "guard %b before 0 / %late = add 1, 2 / ^all = state before 0 pending [{stores}s30 = $z, s31 = %late] \
         where [{names}$y = same $z, $z = same 1] / guard %b ^all"
    );
    let refused =
        |rest: &str, cause: &str| refused_body(&format!("{long} / {rest} / return"), cause);
    refused("»guard %b before 0 where [^all[0..21]]", "`$z` has no recipe");
    refused("»guard %b before 0($y) where [^all[0..20]]", "`$y` has no recipe");
    refused("»guard %b before 0 pending [^all[0..21]] where [^all[0..20]]", "`$z` has no recipe");
    refused("»guard %b before 0 pending [^all[0..22], s10 = 1] where [^all[0..22]]", "two pending");
    refused("»call @callee(1) base s29 after 0 pending [^all[0..20]]", "store to s29 cannot be");
    let split = format!("branch %b, left, right / right: / »exit ^all / left: / {long} / return");
    // The definition of `^all` must stand above both of its uses.
    let (definition, _) = long[long.find("^all =").unwrap()..].split_once(" / ").unwrap();
    let split = format!("{definition} / {}", split.replacen(&format!("{definition} / "), "", 1));
    refused_body(&split, "`late` is not defined on every path");
    let fine = format!("{long} / call @callee(1) base s30 after 0 pending [^all[0..20]] / return");
    let source =
        format!("{}func @f(%b: bool) {{\n{}\n}}", crate::DECLARATIONS, fine.replace(" / ", "\n"));
    unheap::text::parse(&source).unwrap();
}

#[test]
fn tail_calls() {
    let counted = "layout Node counted\nfunc @borrows(ref)\nfunc @lends(ref) -> ref borrowed 0";
    for (declarations, body, cause) in [
        ("host op()", "() {\ntail host op()\nreturn", "`host` cannot be a tail call"),
        ("", "() {\ntail call @f() after 1\nreturn", "takes no frame state"),
        ("", "() {\ntail call @f() to a unwind b\na:\nreturn\nb:\nreturn", "no exception edge"),
        ("", "() {\ntail call @f()\ntrap", "followed by the `return` of its results"),
        ("", "() -> i64 {\ntail call @f()\nreturn 0", "followed by the `return` of its results"),
        ("", "() -> any {\ntail call @f()\nreturn #null", "followed by the `return`"),
        (counted, "() {\ntail call @borrows(null)\nreturn", "1 of `borrows` must be `owned`"),
        (counted, "() {\ntail call_indirect(@borrows, null)\nreturn", "can pass none"),
        (counted, "() -> ref {\n%r = tail call @lends(null)\nreturn %r", "a borrowed result"),
    ] {
        let source = format!("unheap 1\n{declarations}\nfunc @f{body}\n}}");
        let error = text::parse(&source).map(drop).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn locks() {
    for (declaration, cause) in [
        ("(any) only writes [io] enters", "must take one borrowed `ref`"),
        ("(ref owned) only writes [io] enters", "must take one borrowed `ref`"),
        ("(ref) -> i64 only writes [io] enters", "have no result"),
        ("(ref) only writes [io] throws enters", "cannot throw, collect or touch a slot"),
        ("(ref shallow) only enters", "must write some class"),
        ("(ref) only writes [io] leaves effect", "which enters no lock"),
    ] {
        crate::refused_declaration(&format!("host »lock{declaration}"), cause);
    }
}
