//! Is the checker sharp? Each wrong "optimization" here stands beside a right one.

use unheap::interp::{
    Checker, Completion, Coverage, Datum, Fault, FaultKind, Host, HostCall, Mismatch, Relaxation,
    Scenario, run,
};
use unheap::ir::{Field, Module, Repr, Tag};
use unheap::passes::{Optimizer, Pipeline};
use unheap::text::parse;

const DECLARATIONS: &str = "unheap 1
tag int: i64
tag float: f64
tag yes
category numeric [int | float]
layout Cell { v: i64 }
layout Holder { cell: ref<Cell | null> }
layout Bytes { b: u8 }
layout Table open { a: i64 optional, b: i64 optional }
layout Pair no_identity { first: i64 immutable }
layout File never_virtual
layout Closure { code: code, env: ref<Cell> immutable }
global published: ref<Cell | null>
assumption stable
host log(i64) only writes [io]
host look(ref read) only reads [all] writes [io]
host mutate(ref<Cell> written) only writes [Cell.v]
host capture(ref<Cell>) only writes [io]
host clobber() only writes [Cell.v]
host anything()
host alias(ref<Cell> returned) -> ref<Cell> pure
host peek(ref<Cell> read) -> i64 only reads [Cell.v]
host fresh() -> ref<Cell> only allocates
host risky() only throws
host gc() only collects
host frame() only writes [io] slots(reads [s0..])
host scribble() only slots(may_write [s0])
host barrier(ref ignored_when_virtual) only writes [io]
host each(ref<Closure> called) only reads [all] writes [all]
host arithmetic(any shallow demand numeric) only writes [io]
host lock(ref shallow) only writes [io] enters
host unlock(ref shallow) only writes [io] leaves lock
func @bump(%self: ref<Closure>) {
  %env = load Closure.env %self
  store Cell.v %env, 9
  return
}
";

/// A module whose `@f` has this signature and these statements, with `;` between.
fn module(head: &str, body: &str) -> Module {
    let (extra, signature) = head.rsplit_once('\n').unwrap_or(("", head));
    let source =
        format!("{DECLARATIONS}{extra}\nfunc @f{signature} {{\n{}\n}}\n", body.replace("; ", "\n"));
    parse(&source).unwrap_or_else(|error| panic!("{error} in\n{body}"))
}

struct Case {
    head: &'static str,
    original: &'static str,
    checker: Checker,
}

fn given(head: &'static str, original: &'static str) -> Case {
    Case { head, original, checker: Checker::new().with_runs(100) }
}

impl Case {
    fn relaxing(self) -> Self {
        Self { checker: self.checker.with_relaxation(Relaxation::Alone), ..self }
    }

    fn check(&self, optimized: &str) -> Result<Coverage, Mismatch> {
        let before = module(self.head, self.original);
        self.checker.check_function(
            &before,
            &module(self.head, optimized),
            before.find_func("f").unwrap(),
        )
    }

    #[track_caller]
    fn accepts(self, optimized: &str) -> Self {
        let coverage = self.check(optimized).unwrap_or_else(|mismatch| panic!("{mismatch}"));
        assert_eq!(coverage.undefined(), 0, "{coverage}");
        assert!(coverage.complete() > 0, "{coverage}");
        self
    }

    #[track_caller]
    fn rejects(self, optimized: &str, reason: &str) -> Self {
        let mismatch = self.check(optimized).expect_err("the checker let it through");
        assert!(mismatch.message().contains(reason), "{mismatch}");
        self
    }
}

const EFFECT: &str = "an effect differs";
const END: &str = "end differently";
const EXIT: &str = "an exit would recover";

#[test]
fn effects_keep_their_order_and_arguments() {
    given("(%x: i64)", "host log(1); host log(%x); return")
        .accepts("%y = add %x, 0; host log(1); host log(%y); return")
        .rejects("host log(%x); host log(1); return", EFFECT)
        .rejects("host log(1); return", END)
        .rejects("host log(1); host log(%x); host log(%x); return", EFFECT);
}

#[test]
fn an_effect_sees_what_it_declares_and_no_more() {
    given("()", "%c = new Cell; store Cell.v %c, 1; host log(0); host look(%c); return")
        .accepts("host log(0); %c = new Cell; store Cell.v %c, 1; host look(%c); return")
        .rejects("host log(0); %c = new Cell; host look(%c); store Cell.v %c, 1; return", EFFECT);
    given("()", "%c = new Cell; %h = new Holder; store Holder.cell %h, %c; store Cell.v %c, 1; host look(%h); return")
        .rejects("%c = new Cell; %h = new Holder; store Holder.cell %h, %c; host look(%h); return", "v: 0");
}

#[test]
fn an_object_is_not_materialized_twice() {
    given("()", "%spare = new Cell; %c = new Cell; host look(%c); host look(%c); return")
        .accepts("%c = new Cell; host look(%c); host look(%c); return")
        .rejects("%c = new Cell; host look(%c); %d = new Cell; host look(%d); return", EFFECT);
    given("()", "%p = new Pair 1; host look(%p); host look(%p); return")
        .accepts("%p = new Pair 1; host look(%p); %q = new Pair 1; host look(%q); return");
}

#[test]
fn host_operations_use_all_their_freedom() {
    given(
        "() -> i64",
        "%c = new Cell; host look(%c); host clobber(); %v = load Cell.v %c; return %v",
    )
    .accepts("%c = new Cell; host look(%c); host clobber(); return 0");
    given("() -> i64", "%c = new Cell; host mutate(%c); %v = load Cell.v %c; return %v")
        .rejects("%c = new Cell; host mutate(%c); return 0", END);
    given(
        "() -> i64",
        "%c = new Cell; host capture(%c); host clobber(); %v = load Cell.v %c; return %v",
    )
    .rejects("%c = new Cell; host capture(%c); host clobber(); return 0", END);
    given(
        "() -> i64",
        "%c = new Cell; %r = host alias(%c); store Cell.v %r, 6; %v = load Cell.v %c; return %v",
    )
    .rejects("%c = new Cell; %r = host alias(%c); store Cell.v %r, 6; return 0", END);
    given(
        "() -> i64",
        "%c = new Cell; %f = new Closure @bump, %c; host each(%f); %v = load Cell.v %c; return %v",
    )
    .rejects("%c = new Cell; %f = new Closure @bump, %c; host each(%f); return 0", END);
    given("() -> i64 slots 1", "put_stack s0 6; host scribble(); %v = get_stack s0 i64; return %v")
        .rejects("put_stack s0 6; host scribble(); return 6", END);
}

#[test]
fn only_repeatable_operations_may_be_merged() {
    given(
        "(%c: ref<Cell>) -> i64",
        "%a = host peek(%c); host log(0); %b = host peek(%c); return %b",
    )
    .accepts("%a = host peek(%c); host log(0); return %a");
    given(
        "(%c: ref<Cell>) -> i64",
        "%a = host peek(%c); store Cell.v %c, 77; %b = host peek(%c); return %b",
    )
    .rejects("%a = host peek(%c); store Cell.v %c, 77; return %a", END);
    given("() -> bool", "%a = host fresh(); %b = host fresh(); %same = eq %a, %b; return %same")
        .rejects("return true", END);
}

#[test]
fn unwinding_and_returning_leave_the_same_heap_and_slots() {
    given("(%c: ref<Cell>)", "store Cell.v %c, 77; host risky(); store Cell.v %c, 78; return")
        .rejects("host risky(); store Cell.v %c, 78; return", "throw");
    given("() slots 2 live_out [s0]", "put_stack s0 1; put_stack s1 2; return")
        .accepts("put_stack s0 1; return")
        .rejects("put_stack s1 2; return", "s0 = dead")
        .rejects("put_stack s0 1i32; return", END);
    given("(%t: ref<Table>)", "remove_field Table.a %t; remove_field Table.b %t; add_field Table.a %t, 1; add_field Table.b %t, 2; return")
        .rejects("remove_field Table.a %t; remove_field Table.b %t; add_field Table.b %t, 2; add_field Table.a %t, 1; return", EFFECT);
    given("() -> i32", "%o = new Bytes; store Bytes.b %o, 496i32; %b = load Bytes.b %o; return %b")
        .accepts("return 240i32")
        .rejects("return 496i32", END);
}

#[test]
fn a_dead_slot_may_hold_anything() {
    given("() slots 2", "put_stack s0 1; put_stack s1 2; kill_stack s1; host frame(); return")
        .accepts("put_stack s0 1; put_stack s1 2; host frame(); return")
        .accepts("put_stack s0 1; host frame(); return")
        .rejects("host frame(); put_stack s0 1; return", EFFECT);
}

#[test]
fn a_slot_that_may_be_written_is_read_unless_it_surely_is() {
    given(
        "() slots 2",
        "put_stack s0 1; put_stack s1 2; host log(0) slots(may_write [s0..] writes [s1]); return",
    )
    .accepts("put_stack s0 1; host log(0) slots(may_write [s0..] writes [s1]); return")
    .rejects("put_stack s1 2; host log(0) slots(may_write [s0..] writes [s1]); return", EFFECT);
}

#[test]
fn exits_recover_the_same_state_even_where_no_guard_fails() {
    given("() slots 1", "%c = new Cell; store Cell.v %c, 7; put_stack s0 1; guard true before 1(%c, %c) live [s0]; return")
        .accepts("return")
        .accepts("guard true before 1($c, $c) live [s0] pending [s0 = 1] where [$c = new Cell { v = 7 }]; return")
        .rejects("guard true before 1($c, $c) live [s0] pending [s0 = 1] where [$c = new Cell]; return", EXIT)
        .rejects("guard true before 1($c, $c) live [s0] where [$c = new Cell { v = 7 }]; return", "s0 = dead")
        .rejects("guard true before 2($c, $c) live [s0] pending [s0 = 1] where [$c = new Cell { v = 7 }]; return", EXIT)
        .rejects(
            "guard true before 1($c, $d) live [s0] pending [s0 = 1] where [$c = new Cell { v = 7 }, $d = new Cell { v = 7 }]; return",
            EXIT,
        );
    given(
        "(%c: ref<Cell>)",
        "store Cell.v %c, 77; guard true before 1; store Cell.v %c, 78; return",
    )
    .rejects("guard true before 1; store Cell.v %c, 78; return", EXIT);
    given("(%x: i64)", "host log(0) after 1(%x); return")
        .rejects("host log(0) after 1(0); return", "exit");
}

#[test]
fn exits_are_neither_invented_nor_moved_nor_lost() {
    given("(%c: bool)", "guard true before 1; guard %c before 2; host log(0); return")
        .accepts("guard %c before 2; guard %c before 2; host log(0); return")
        .rejects("guard %c before 2; guard true before 1; host log(0); return", EXIT)
        .rejects("host log(0); guard %c before 2; return", "")
        .rejects("host log(0); return", EFFECT);
    given("()", "invalidation_point stable before 1; host log(0); invalidation_point stable before 2; return")
        .rejects("invalidation_point stable before 1; host log(0); return", END);
}

#[test]
fn no_more_is_allocated() {
    given(
        "(%c: bool)",
        "branch %c, rare, done; rare:; %o = new Cell; host look(%o); return; done:; return",
    )
    .rejects(
        "%o = new Cell; branch %c, rare, done; rare:; host look(%o); return; done:; return",
        "allocates 1",
    );
    given("()", "%f = new File; return").rejects("return", END);
}

#[test]
fn calls_are_transparent() {
    const HEAD: &str = "func @g(%c: bool) slots 1 {\nput_stack s0 5\nguard %c before 9 live [s0]\nreturn\n}\n(%c: bool) slots 3";
    given(HEAD, "call @g(%c) base s2 after 1(%c); return")
        .accepts("put_stack s2 5; guard %c before 9 live [s2] base s2 in after 1(%c); return")
        .rejects("put_stack s2 5; guard %c before 9 live [s2] base s2; return", "frame after 1")
        .rejects(
            "put_stack s0 5; guard %c before 9 live [s0] base s2 in after 1(%c); return",
            "s2 = 5",
        );
}

#[test]
fn a_callee_s_slots_are_its_own() {
    // What an inner call leaves past the end of the callee's frame dies with that frame.
    const NESTED: &str = "func @h() slots 1 live_out [s0] {\nput_stack s0 5\nreturn\n}\nfunc @g() slots 1 {\ncall @h() base s1\nreturn\n}\n() slots 3";
    given(NESTED, "call @g() base s0; host frame(); return").accepts("host frame(); return");
    // The size of the callee's frame does not matter, since inlining changes it.
    const SMALL: &str = "func @g() slots 1 {\nreturn\n}\n() slots 3 live_out [s0, s2]";
    given(SMALL, "put_stack s0 1; put_stack s2 3; call @g() base s1; return")
        .accepts("put_stack s0 1; return")
        .rejects("put_stack s2 3; return", "s0 = dead");
}

#[test]
fn the_optimized_code_loses_a_callee_s_slots_too() {
    const CALLEE: &str = "func @g() {\nreturn\n}\n() -> i64 slots 2";
    given(
        CALLEE,
        "put_stack s1 4; call @g() base s1; put_stack s1 4; %x = get_stack s1 i64; return %x",
    )
    .accepts("call @g() base s1; return 4")
    .rejects(
        "put_stack s1 4; call @g() base s1; %x = get_stack s1 i64; return %x",
        "slot 1 is dead",
    );
    const EXPECTING: &str =
        "func @g() slots 1 initialized [s0] format i64 {\nreturn\n}\n() slots 2";
    given(EXPECTING, "put_stack s1 4; call @g() base s1; return")
        .accepts("return")
        .rejects("call @g() base s1; return", "without its s0 initialized")
        .rejects("put_stack s1 4.0; call @g() base s1; return", "without its s0 initialized");
}

#[test]
fn a_caller_s_frame_finds_what_it_left_among_a_callee_s_slots() {
    // `h` names s0 without touching it, and `g` passes the caller's slots on without listing them.
    const CALLEES: &str = "func @h() slots 1 {\nguard true before 9\nreturn\n}\n\
        func @g() {\ncall @h() base s0 after 5\nreturn\n}\n() slots 4";
    given(CALLEES, "put_stack s2 12; put_stack s3 13; call @g() base s2 after 1 live [s2, s3]; return")
        .accepts("guard true before 9 base s2 in after 5 base s2 in after 1 live [s2, s3] pending [s2 = 12, s3 = 13]; return")
        .rejects("put_stack s2 12; call @g() base s2 after 1 live [s2, s3]; return", "s3 = 13")
        .rejects("put_stack s2 0; put_stack s3 13; call @g() base s2 after 1 live [s2, s3]; return", "s2 = 12")
        .rejects(
            "put_stack s2 12; put_stack s3 13; kill_stack s2; guard true before 9 base s2 in after 5 base s2 in after 1 live [s2, s3]; return",
            "s2 = dead",
        );
}

#[test]
fn a_tail_call_does_not_hide_the_slots_that_a_caller_lent() {
    const CALLEES: &str = "func @h() {\nguard true before 9\nreturn\n}\n\
        func @g() slots 1 {\ntail call @h() base s1\nreturn\n}\n() slots 2";
    given(CALLEES, "put_stack s1 5; call @g() base s1 after 1 live [s1]; return")
        .accepts("guard true before 9 base s2 in after 1 live [s1] pending [s1 = 5]; return")
        .rejects("put_stack s1 0; call @g() base s1 after 1 live [s1]; return", "s1 = 5");
}

#[test]
fn a_slot_that_a_callee_stores_to_is_kept_only_for_the_callee_s_frames() {
    let check = |before: &str, after: &str| {
        let [before, after] = [before, after].map(|callee| {
            let head =
                format!("func @g() slots 1 {{\n{}\nreturn\n}}\n()", callee.replace("; ", "\n"));
            module(&head, "put_stack s1 1; call @g() base s1 after 1 live [s1]; return")
        });
        Checker::new().check_function(&before, &after, before.find_func("f").unwrap())
    };
    check("put_stack s0 2; guard true before 9", "guard true before 9").unwrap();
    // The caller's listing must not cover up that the callee's frame has lost the slot.
    let listing = "put_stack s0 2; guard true before 9 live [s0]";
    check(listing, "guard true before 9 live [s0] pending [s0 = 2]").unwrap();
    assert!(check(listing, "put_stack s0 2; guard true before 9").is_err());
    assert!(check("guard true before 9", "put_stack s0 2; guard true before 9").is_err());
}

#[test]
fn an_operation_that_may_write_a_slot_writes_no_fixed_value() {
    given(
        "() -> i64 slots 1 format i64",
        "put_stack s0 0; kill_stack s0; host scribble(); return 0",
    )
    .accepts("put_stack s0 0; host scribble(); return 0")
    .rejects("put_stack s0 0; host scribble(); %x = get_stack s0 i64; return %x", END);
    given("() -> any slots 1", "put_stack s0 #null; kill_stack s0; host scribble(); return #null")
        .rejects("put_stack s0 #null; host scribble(); %x = get_stack s0 any; return %x", END);
}

#[test]
fn an_object_without_identity_is_filled_only_until_it_is_published() {
    const HEAD: &str =
        "layout Num no_identity { n: i64 }\nlayout Wrap { num: ref }\nglobal root: ref\n()";
    let run = |rest: &str| {
        let module = module(HEAD, &format!("%n = new Num; %w = new Wrap; {rest}; return"));
        run(&module, module.find_func("f").unwrap(), &Scenario::new()).map_err(|it| it.kind()).err()
    };
    assert_eq!(run("store Wrap.num %w, %n; store Num.n %n, 1; store_global root %w"), None);
    let undefined = Some(FaultKind::Undefined);
    assert_eq!(run("store Wrap.num %w, %n; store_global root %w; store Num.n %n, 1"), undefined);
    assert_eq!(run("store_global root %w; store Wrap.num %w, %n; store Num.n %n, 1"), undefined);
}

#[test]
fn a_write_changes_what_a_pass_left_in_a_dead_slot_and_does_not_kill_it() {
    const WRITER: &str =
        "host maybe_write() only slots(may_write [s0])\n() -> i64 slots 1 format i64";
    given(WRITER, "put_stack s0 7; kill_stack s0; host maybe_write(); return 7")
        .accepts("put_stack s0 7; host maybe_write(); %early = get_stack s0 i64; return 7")
        .rejects("put_stack s0 7; host maybe_write(); %x = get_stack s0 i64; return %x", END)
        .rejects("host maybe_write(); %early = get_stack s0 i64; return 7", "slot 0 is dead");
}

#[test]
fn an_effect_sees_a_slot_that_a_droppable_twin_found_dead() {
    const TOUCH: &str = "host touch() only slots(reads [s0] may_write [s1])\n() slots 2";
    given(TOUCH, "host touch() slots(reads [s0]); put_stack s0 1; host touch(); return")
        .accepts("put_stack s0 1; host touch(); return")
        .rejects("put_stack s0 2; host touch(); return", "s0 = 2");
}

#[test]
fn an_inlined_callee_s_slots_are_its_own_too() {
    // Both calls reach one guard. s1 is the first one's own, and lies below the second's base.
    const CALLEE: &str =
        "func @g() slots 1 initialized [s0] {\nguard true before 9\nreturn\n}\n() slots 3";
    given(CALLEE, "put_stack s1 1; call @g() base s1 after 1 live [s1]; put_stack s1 2; put_stack s2 3; call @g() base s2 after 2 live [s1]; return")
        .accepts("put_stack s1 1; guard true before 9 base s1 in after 1 live [s1]; put_stack s1 2; guard true before 9 base s2 in after 2 live [s1]; return");
}

#[test]
fn a_collector_finds_its_roots() {
    const STORES: &str = "%c = new Cell; put_stack s0 %c; put_stack s1 1; host gc(); return";
    given("collector references\n() slots 2", STORES)
        .accepts("%c = new Cell; put_stack s0 %c; host gc(); return")
        .rejects("host gc(); return", "a collection");
    given("collector all\n() slots 2", STORES)
        .rejects("%c = new Cell; put_stack s0 %c; host gc(); return", "s1 = dead");
    given("collector none\n() slots 2", STORES).accepts("host gc(); return");
    given("()", "%c = new Cell; host look(%c); %h = new Holder; store Holder.cell %h, %c; host gc(); keep_alive %h; return")
        .accepts("%c = new Cell; host look(%c); host gc(); keep_alive %c; return")
        .rejects("%c = new Cell; host look(%c); host gc(); return", "not rooted at collection 1");
}

#[test]
fn a_barrier_goes_only_with_its_object() {
    given(
        "(%old: ref<Holder>)",
        "%new = new Holder; host barrier(%new); host barrier(%old); return",
    )
    .accepts("host barrier(%old); return")
    .rejects("return", END);
}

#[test]
fn a_relaxed_guard_still_meets_every_demand() {
    const ORIGINAL: &str = "%y = guard_type any<int> %x before 1; host arithmetic(%y); return";
    const RELAXED: &str =
        "%y = guard_type any<int | float> %x before 1; host arithmetic(%y); return";
    given("(%x: any)", ORIGINAL).rejects(RELAXED, "");
    given("(%x: any)", ORIGINAL)
        .relaxing()
        .accepts(RELAXED)
        .rejects("host arithmetic(%x); return", "outside what it relies on")
        .rejects("%y = guard_type any<yes> %x before 1; return", "");
    given(
        "(%x: any) -> bool",
        "%y = guard_type any<int> %x before 1; rely any<int | yes> %y; return true",
    )
    .relaxing()
    .accepts("%y = guard_type any<int | yes> %x before 1; return true")
    .rejects("return true", "outside what it relies on");
}

#[test]
fn false_claims_and_endless_loops_are_the_optimizer_s_fault() {
    given("(%x: any)", "return")
        .rejects("jump next(%x); next(%y: any<int>):; return", "false type claim")
        .rejects("jump again; again:; jump again", "too many steps");
}

#[test]
fn nothing_is_owed_where_the_original_is_undefined() {
    let coverage =
        given("(%x: i64) -> i64", "%q = div 0, %x; return %q").check("return 0").unwrap();
    assert!(coverage.complete() > 0 && coverage.undefined() > 0, "{coverage}");
    assert!(coverage.first_fault().unwrap().message().contains("division by zero"));
}

type Hook = fn(&Module, &mut HostCall<'_>, &mut dyn Host) -> Result<Completion, Fault>;

fn run_hooked(declaration: &str, hook: Hook) -> Result<String, Fault> {
    let head = format!("host op(ref<Cell> {declaration}\n() slots 1");
    let module = module(&head, "put_stack s0 1; %c = new Cell; host op(%c); return");
    let (op, declarations) = (module.find_host_op("op").unwrap(), module.clone());
    let scenario = Scenario::new().with_hook(op, move |call, host| {
        let completion = hook(&declarations, call, host)?;
        call.push_result(Datum::NULL);
        Ok(completion)
    });
    run(&module, module.find_func("f").unwrap(), &scenario).map(|run| run.outcome().to_owned())
}

fn value_field(module: &Module) -> Field {
    module.find_field(module.find_layout("Cell").unwrap(), "v").unwrap()
}

#[test]
fn a_hook_may_do_only_what_its_operation_declares() {
    let reads: Hook = |module, call, host| {
        host.load(call.args()[0], value_field(module)).map(|_| Completion::Returned)
    };
    let writes: Hook = |module, call, host| {
        host.store(call.args()[0], value_field(module), 1i64.into()).map(|()| Completion::Returned)
    };
    let publishes: Hook = |module, call, host| {
        host.store_global(module.find_global("published").unwrap(), call.args()[0])
            .map(|()| Completion::Returned)
    };
    let returns_argument: Hook = |_, call, _| {
        call.push_result(call.args()[0]);
        Ok(Completion::Returned)
    };
    let throws: Hook = |_, _, _| Ok(Completion::Threw(Datum::any(Tag::NULL, 0)));
    let reads_slot: Hook = |_, _, host| host.get_stack(0, Repr::I64).map(|_| Completion::Returned);
    let writes_slot: Hook =
        |_, _, host| host.put_stack(0, 2i64.into()).map(|()| Completion::Returned);
    let cases = [
        (
            reads,
            "read) -> ref only reads [Cell.v]",
            "read) -> ref pure",
            "a class that it does not declare",
        ),
        (
            reads,
            "read) -> ref only reads [all]",
            "shallow) -> ref only reads [all]",
            "not declared to read",
        ),
        (
            writes,
            "written) -> ref only writes [Cell.v]",
            "written) -> ref only writes [io]",
            "a class that it does not declare",
        ),
        (
            writes,
            "written) -> ref only writes [all]",
            "read) -> ref only writes [all]",
            "not declared to write",
        ),
        (
            publishes,
            ") -> ref only writes [all]",
            "read written) -> ref only writes [all]",
            "stores an object",
        ),
        (
            returns_argument,
            "returned) -> (ref, ref) pure",
            "read) -> (ref, ref) pure",
            "returns an object",
        ),
        (throws, "read) -> ref only throws", "read) -> ref pure", "throws"),
        (reads_slot, "read) -> ref only slots(reads [s0])", "read) -> ref pure", "reads slot 0"),
        (
            writes_slot,
            "read) -> ref only slots(writes [s0])",
            "read) -> ref only slots(reads [s0])",
            "writes slot 0",
        ),
        (
            reads_slot,
            "read) -> ref only slots(reads [s0] writes [s0])",
            "read) -> ref only slots(reads [s0] writes [s1])",
            "leaves s1 unwritten",
        ),
    ];
    for (hook, truthful, lying, reason) in cases {
        run_hooked(truthful, hook).unwrap_or_else(|fault| panic!("{truthful}: {fault}"));
        let fault = run_hooked(lying, hook).expect_err(lying);
        assert!(
            fault.kind() == FaultKind::FalseDeclaration && fault.message().contains(reason),
            "{lying}: {fault}"
        );
    }
}

#[test]
fn a_closure_may_do_only_what_its_caller_declares() {
    let head = "host map(ref<Closure> called) only reads [all]\n()";
    let module = module(head, "%c = new Cell; %f = new Closure @bump, %c; host map(%f); return");
    let fault = run(&module, module.find_func("f").unwrap(), &Scenario::new()).unwrap_err();
    assert_eq!(fault.kind(), FaultKind::FalseDeclaration);
    assert_eq!(fault.place().unwrap().0, "bump");
}

#[test]
fn a_summary_that_claims_too_little_fails() {
    const CALLER: &str = "%c = new Cell; store Cell.v %c, 1; %r = call @g(%c); host anything(); \
        store Cell.v %r, 5; %v = load Cell.v %c; return %v";
    let check = |summary: &str, body: &str| {
        let claimed = format!(
            "host summary(ref<Cell> {summary}\nfunc @g(ref<Cell>) -> ref<Cell> like summary\n() -> i64"
        );
        let mut after = module(&claimed, CALLER);
        let mut before = after.clone();
        Optimizer::default().run_module(&Pipeline::default(), &mut after).unwrap();
        let real = module(
            &format!(
                "func @g(%c: ref<Cell>) -> ref<Cell> {{\n{}\n}}\n()",
                body.replace("; ", "\n")
            ),
            "return",
        );
        for module in [&mut before, &mut after] {
            module.define(real.body(real.find_func("g").unwrap()).unwrap().clone()).unwrap();
        }
        Checker::new().check_function(&before, &after, before.find_func("f").unwrap())
    };
    const READS_ONLY: &str = "read) -> ref<Cell> only reads [Cell.v] allocates";
    let cases = [
        (
            "store Cell.v %c, 2; %r = new Cell; return %r",
            "written) -> ref<Cell> only writes [Cell.v] allocates",
        ),
        ("return %c", "returned) -> ref<Cell> pure"),
        (
            "store_global published %c; %r = new Cell; return %r",
            ") -> ref<Cell> only writes [all] allocates",
        ),
    ];
    for (body, truthful) in cases {
        assert!(check(truthful, body).unwrap().complete() > 0);
        assert!(check(READS_ONLY, body).is_err(), "{body}");
    }
}

#[test]
fn a_lock_may_wait_until_its_object_is_seen() {
    given(
        "()",
        "%c = new Cell; host lock(%c); host log(1); host look(%c); host unlock(%c); return",
    )
    .accepts("host log(1); %c = new Cell; host lock(%c); host look(%c); host unlock(%c); return")
    .rejects(
        "host log(1); %c = new Cell; host look(%c); host lock(%c); host unlock(%c); return",
        EFFECT,
    )
    .rejects("host log(1); %c = new Cell; host lock(%c); host look(%c); return", END);
    given("()", "%c = new Cell; host lock(%c); host log(1); host unlock(%c); return")
        .accepts("host log(1); return");
    given("(%c: ref<Cell>)", "host lock(%c); host log(1); host unlock(%c); return")
        .rejects("host log(1); return", EFFECT);
}

#[test]
fn locks_are_taken_again_in_order() {
    given(
        "() -> (ref, ref)",
        "%a = new Cell; %b = new Cell; host lock(%b); host lock(%a); return %a, %b",
    )
    .accepts("%b = new Cell; host lock(%b); %a = new Cell; host lock(%a); return %a, %b")
    .rejects("%a = new Cell; %b = new Cell; host lock(%a); host lock(%b); return %a, %b", END);
    let exit = |locks| {
        format!("guard %ok before 1($a, $b) where [$a = new Cell, $b = new Cell{locks}]; return")
    };
    given("(%ok: bool)", "%a = new Cell; %b = new Cell; host lock(%b); host lock(%a); guard %ok before 1(%a, %b); return")
        .accepts(&exit(", $l = locked lock $b, $m = locked lock $a"))
        .rejects(&exit(", $m = locked lock $a, $l = locked lock $b"), "")
        .rejects(&exit(", $l = locked lock $b"), "")
        .rejects(&exit(", $l = locked lock $b, $m = locked lock $a, $n = locked lock $a"), "");
}
