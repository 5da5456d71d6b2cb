//! However a call is abandoned, it leaves nothing alive.

use super::{Way, check, check_in, holding};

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
        func @absent(%x: any) -> any
        func @owning(%x: any owned) -> any\n";
    for (callee, cause) in [
        ("deep", "calls nest too deeply"),
        ("owning", "machine code calls a function that has not been compiled"),
        ("absent", "machine code calls a function that has not been compiled"),
    ] {
        let code = format!("%r = call @{callee}(%v) base s2; return %v");
        let source = deep.to_owned() + &holding("-> any", &code);
        check_in(&[Way::Compiled], &source, &format!("{cause} | (0 Nil Nil)"));
    }
}

#[test]
fn a_panic_in_a_constructor_leaks_nothing() {
    let inner = "func @inner(%x: any) -> ref {; %m = new Node null; store_global kept %x; \
        %b = new Bomb 0, %x; store_global kept #null; return %m; }\n";
    let code = "%m = call @inner(%v) base s2; return %n, %m";
    check(&(inner.to_owned() + &holding("-> (ref, ref)", code)), "panic | (0 Nil Nil)");
}

#[test]
fn a_panic_in_a_constructor_that_a_compiled_exit_calls_leaks_nothing() {
    let code = "store_global kept %v; %m = new Node null; %b = new Bomb 2, %v; %x = box Bomb %b; \
        store Node.item %m, %x; exit before 1(%m, %n)";
    check_in(&[Way::Hot], &holding("", code), "panic | (0 Nil Nil)");
}

#[test]
fn a_panic_in_a_drop_leaks_nothing_and_no_operation_runs_after_it() {
    let start = "%a = new Bomb 1, %v; %x = box Bomb %a; %b = new Bomb 1, %x; %y = box Bomb %b; \
        store_global kept %y; host move_stack(); store_global kept #null";
    for rest in ["", "%t = host gather(%v, %v); %w = box Tuple %t; put_stack s0 %w;"] {
        let code = format!("{start}; {rest} return %n");
        check(&holding("-> ref", &code), "panic | (0 Nil Nil)");
    }
}

#[test]
fn a_fault_in_the_interpreter_leaks_nothing() {
    let inner = "func @inner(%x: any owned, %l: ref<List>) -> any {; %f = host sample(12); \
        %e = load_element List.items %l, 2; %t = host gather(%x, %f, %e); \
        %b = box Tuple %t; return %b; }\n";
    let code = "%l = new List 2; store_element List.items %l, 0, %v; \
        %r = call @inner(%v, %l) base s2; %t = host gather(%r, %v); return %t, %l";
    let source = inner.to_owned() + &holding("-> (ref, ref)", code);
    check_in(&[Way::Interpreted], &source, "the index is out of range | (0 Nil Nil)");
}
