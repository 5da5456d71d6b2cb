//! The optimizer as a host drives it: pipelines, options, reports and errors.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use unheap::ir::{Assumption, Editor, Function, Module, Op};
use unheap::passes::{
    CallSite, Cancellation, Context, Dce, EscapeReason, Escapes, Escaping, FoldSite, Inline,
    InlineError, OptimizeError, Optimizer, Options, Pass, Pipeline, Report, ScalarReplace,
    builtin_passes,
};
use unheap::text;

const SOURCE: &str = "unheap 1
    layout Cell { v: i64 }
    global sink: ref
    assumption stable
    func @f(%x: i64) -> i64 {
      %unused = add %x, 1
      %kept = new Cell
      %leaked = new Cell
      store_global sink %leaked
      %v = load Cell.v %kept
      return %v
    }";

/// A host's pass.
struct Own<F>(F);

fn own(run: impl Fn(&mut Editor<'_>, &mut Context) + Send + Sync + 'static) -> Pipeline {
    Pipeline::empty().then(Own(run))
}

impl<F: Fn(&mut Editor<'_>, &mut Context) + Send + Sync> Pass for Own<F> {
    fn name(&self) -> &'static str {
        "own"
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        self.0(editor, context)
    }
}

fn function<'m>(module: &'m Module, name: &str) -> &'m Function {
    module.body(module.find_func(name).unwrap()).unwrap()
}

/// Optimizes the function `f`.
fn optimize(source: &str, pipeline: &Pipeline, options: Options) -> Result<Report, OptimizeError> {
    let module = text::parse(source).unwrap();
    Optimizer::new(options).run(pipeline, &module, &mut function(&module, "f").clone())
}

fn dce() -> Pipeline {
    Pipeline::empty().then(Dce::new())
}

#[test]
fn every_built_in_pass_describes_itself_in_a_line_of_its_own() {
    let builtin = builtin_passes();
    let descriptions: BTreeSet<_> = builtin.passes().map(Pass::description).collect();
    assert_eq!(descriptions.len(), builtin.passes().len());
    for description in descriptions {
        assert!(description.contains(' ') && description.lines().count() == 1, "{description:?}");
    }
    assert_eq!(own(|_, _| {}).passes().next().unwrap().description(), "");
}

#[test]
fn a_pipeline_prints_as_it_parses() {
    for list in ["none", "default", "dce", "gvn,dce,gvn"] {
        let pipeline: Pipeline = list.parse().unwrap();
        assert_eq!(pipeline.to_string(), list);
        assert_eq!(format!("{pipeline:?}"), format!("Pipeline({list})"));
    }
    let quick: Pipeline = "quick, peel".parse().unwrap();
    assert_eq!(quick.to_string(), "putstack_sink,load_forward,dce,peel");
    assert_eq!(quick.without("load_forward").to_string(), "putstack_sink,dce,peel");
    let unknown = "dce,gnv".parse::<Pipeline>().unwrap_err().to_string();
    assert!(unknown.contains("`gnv`") && unknown.contains(", gvn, "), "{unknown}");
}

#[test]
fn a_report_counts_instructions_and_has_times_and_remarks_only_if_asked() {
    for asked in [false, true] {
        let options = Options::new().with_remarks(asked).with_timings(asked);
        let asks = own(move |_, context| assert_eq!(context.wants_remarks(), asked));
        let report = optimize(SOURCE, &dce().then_all(&asks), options).unwrap();
        let pass = &report.passes()[0];
        assert_eq!((pass.insts_before(), pass.insts_after()), (6, 5));
        assert_eq!(pass.time().is_some(), asked);
        assert_eq!(pass.remarks().len(), usize::from(asked));
        assert!(!report.was_cancelled());
    }
}

#[test]
fn cancelling_stops_the_pass_and_the_pipeline_until_the_flag_is_reset() {
    let cancellation = Cancellation::new();
    let options = Options::new().with_cancellation(cancellation.clone());
    let flag = cancellation.clone();
    let cancels = own(move |_, context| {
        assert!(context.work(1));
        flag.cancel();
        assert!(!context.work(1));
    });
    let report = optimize(SOURCE, &cancels.then_all(&dce()), options.clone()).unwrap();
    assert!(report.was_cancelled() && cancellation.is_cancelled());
    assert_eq!(report.passes().len(), 1);

    cancellation.reset();
    let report = optimize(SOURCE, &dce(), options).unwrap();
    assert!(!report.was_cancelled() && report.passes()[0].changed());
}

#[test]
fn a_report_lists_each_assumption_of_a_pass_once() {
    let stable = Assumption::from_index(0);
    let depends = own(move |_, context| (0..2).for_each(|_| context.depend_on(stable)));
    assert_eq!(optimize(SOURCE, &depends, Options::new()).unwrap().assumptions(), [stable]);
    assert_eq!(optimize(SOURCE, &dce(), Options::new()).unwrap().assumptions(), []);
}

#[test]
fn verifying_names_the_pass_that_broke_the_function() {
    let breaks = own(|editor, _| {
        let new = editor.all_insts().find(|&inst| matches!(editor.op(inst), Op::New(_)));
        editor.remove(new.unwrap());
    });
    let error = optimize(SOURCE, &breaks, Options::new().with_verify(true)).unwrap_err();
    assert_eq!(error.pass(), Some("own"));
    assert!(error.to_string().starts_with("pass `own` failed"), "{error}");

    let module = text::parse(SOURCE).unwrap();
    let mut broken = function(&module, "f").clone();
    Optimizer::default().run(&breaks, &module, &mut broken).expect("nothing verifies it");
    let mut verifying = Optimizer::new(Options::new().with_verify(true));
    assert_eq!(verifying.run(&dce(), &module, &mut broken).unwrap_err().pass(), None);
}

#[test]
fn an_analysis_is_kept_until_the_function_changes() {
    let asks_twice = own(|editor, context| {
        let first = context.analysis::<Escapes>(editor);
        assert!(Arc::ptr_eq(&first, &context.analysis::<Escapes>(editor)));
    });
    optimize(SOURCE, &asks_twice, Options::new()).unwrap();
}

#[test]
fn a_host_can_ask_how_each_allocation_escapes() {
    let module = text::parse(SOURCE).unwrap();
    let function = function(&module, "f");
    let insts: Vec<_> = function.all_insts().collect();
    let escapes = Optimizer::default().analyze::<Escapes>(&module, function);
    assert_eq!(escapes.of(insts[0]), None);
    let [kept, leaked] = [insts[1], insts[2]].map(|site| escapes.of(site).unwrap());
    assert_eq!((kept.escaping(), kept.paths()), (Escaping::Never, &[][..]));
    assert_eq!(leaked.escaping(), Escaping::Always);
    let [path] = leaked.paths() else { panic!("{leaked:?}") };
    assert_eq!((path.reason(), path.uses().last()), (EscapeReason::Stored, Some(&insts[3])));
}

#[test]
fn a_false_assertion_can_be_ignored() {
    let source = SOURCE.replace("%v = load", "assert_virtual %leaked\n%v = load");
    for checks in [false, true] {
        let pipeline = Pipeline::empty().then(ScalarReplace::new().with_assertions(checks));
        assert_eq!(optimize(&source, &pipeline, Options::new()).is_err(), checks);
    }
}

#[test]
fn a_policy_is_told_of_each_call() {
    let source = "unheap 1
        host tick() only writes [io]
        func @callee() {
          host tick()
          host tick()
          return
        }
        func @f(%c: bool) {
          branch %c, sometimes, done
        sometimes freq 0.25:
          call @callee()
          jump done
        done:
          return
        }";
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let inline = Inline::new().with_policy(move |site: &CallSite<'_>| {
        assert!(format!("{site:?}").starts_with("CallSite"));
        let name = site.module().func(site.callee()).name().to_owned();
        log.lock().unwrap().push((name, site.size(), site.frequency()));
        false
    });
    optimize(source, &Pipeline::empty().then(inline), Options::new()).unwrap();
    assert_eq!(*seen.lock().unwrap(), [("callee".to_owned(), 3, 0.25)]);
}

#[test]
fn inlining_goes_up_to_each_limit_and_no_further() {
    let outcome = |base: usize, frames: usize, max_size: usize| {
        let mut callers = "^f0 = frame after 0\n".to_owned();
        callers.extend((1..frames).map(|at| format!("^f{at} = frame after 0 in ^f{}\n", at - 1)));
        let source = format!(
            "unheap 1
            func @callee(%c: bool) slots 2 {{
              guard %c before 1
              return
            }}
            func @f(%c: bool) slots {base} {{
              {callers}
              call @callee(%c) base s{base} after 2 in ^f{}
              return
            }}",
            frames - 1
        );
        let inline = Inline::new().with_policy(|_: &CallSite<'_>| true);
        let pipeline = Pipeline::empty().then(inline.with_max_callee_size(max_size));
        let options = Options::new().with_verify(true).with_remarks(true);
        optimize(&source, &pipeline, options).unwrap().remarks().next().unwrap().code()
    };
    // The call's own frame and the callee's come on top of the callers'.
    let (base, frames) = ((1 << 20) - 2, 1024 - 2);
    assert_eq!(outcome(base, frames, 4), "inlined");
    assert_eq!(outcome(base + 1, 1, 4), "past_limit");
    assert_eq!(outcome(0, frames + 1, 4), "past_limit");
    assert_eq!(outcome(0, 1, 3), "too_large");
    assert!(InlineError::PastLimit.to_string().starts_with("cannot inline: "));
}

#[test]
fn a_fold_hook_sees_constant_arguments() {
    let source = "unheap 1
        host twice(i64) -> i64 pure
        func @f(%x: i64) -> (i64, i64) {
          %known = host twice(21)
          %unknown = host twice(%x)
          return %known, %unknown
        }";
    let options = Options::new().with_host_fold(|site: &mut FoldSite<'_, '_>| {
        if let Some(value) = site.as_const(0).and_then(|constant| constant.as_int()) {
            let doubled = site.constant(2 * value);
            site.replace_with(&[doubled]);
        }
    });
    let mut module = text::parse(source).unwrap();
    let mut optimizer = Optimizer::new(options);
    optimizer.run_module(&"simplify".parse().unwrap(), &mut module).unwrap();
    let printed = text::print(&module);
    assert!(printed.contains("return 42, %unknown"), "{printed}");
    let debugged = format!("{optimizer:?}");
    assert!(debugged.contains("Context") && debugged.contains("HostFold"), "{debugged}");
}
