//! The optimizer as a host drives it: pipelines, options, reports and errors.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use unheap::fuzz::Generator;
use unheap::ir::{
    Assumption, Cond, Editor, EntitySet, FrameData, Function, Inst, Module, NewInst, Op, Position,
    StateData, Value,
};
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
    for list in [
        "none",
        "default",
        "dce",
        "gvn,dce,gvn",
        "peel:max_growth=5,dce",
        "scalar_replace:max_array_length=2:conditional_objects=false",
        "guard_relax:exact_tags=true",
        "inline:max_depth=1",
    ] {
        let pipeline: Pipeline = list.parse().unwrap();
        assert_eq!(pipeline.to_string(), list);
        assert_eq!(format!("{pipeline:?}"), format!("Pipeline({list})"));
    }
    let quick: Pipeline = "quick, peel".parse().unwrap();
    assert_eq!(quick.to_string(), "putstack_sink,load_forward,dce,insert_counts,peel");
    assert_eq!(quick.without("load_forward").to_string(), "putstack_sink,dce,insert_counts,peel");
    let unknown = "dce,gnv".parse::<Pipeline>().unwrap_err().to_string();
    assert!(unknown.contains("`gnv`") && unknown.contains(", gvn, "), "{unknown}");
}

#[test]
fn a_wrong_setting_is_named() {
    for (list, expected) in [
        (
            "peel:growth=5",
            "`peel` has no setting `growth`; its settings are max_loop_size, max_growth",
        ),
        ("peel:max_growth", "`max_growth` of `peel` must be a count, not ``"),
        (
            "guard_relax:exact_tags=1",
            "`exact_tags` of `guard_relax` must be true or false, not `1`",
        ),
        ("dce:fast=true", "`dce` has no settings"),
    ] {
        assert_eq!(list.parse::<Pipeline>().unwrap_err().to_string(), expected);
    }
}

#[test]
fn a_name_that_no_pass_has_fails_the_run() {
    let misspelt = [
        Pipeline::default().without("pele"),
        Pipeline::default().replacing("pele", Dce::new()),
        dce().then_all(&Pipeline::quick().without("pele")),
    ];
    for pipeline in misspelt {
        let error = optimize(SOURCE, &pipeline, Options::new()).unwrap_err();
        assert_eq!(error.to_string(), "the pipeline has no pass named `pele`");
    }
    for harmless in [dce().without("peel"), own(|_, _| {}).without("own")] {
        optimize(SOURCE, &harmless, Options::new()).unwrap();
    }
}

#[test]
fn one_pass_of_the_default_pipeline_can_be_configured() {
    let short = ScalarReplace::new().with_max_array_length(1).with_max_sparse_elements(0);
    let configured = Pipeline::default().replacing("scalar_replace", short);
    let source = "unheap 1
        layout Array { items: [i64] }
        func @f(%i: i64) -> i64 {
          %array = new Array 2
          store_element Array.items %array, 1, 5
          %item = load_element Array.items %array, %i
          return %item
        }";
    let removes = |pipeline: &Pipeline| {
        let report = optimize(source, pipeline, Options::new().with_remarks(true)).unwrap();
        report.remarks().all(|remark| remark.code() != "array_length")
    };
    assert!(removes(&Pipeline::default()) && !removes(&configured));
    assert!(!removes(&configured.to_string().parse().unwrap()));
}

#[test]
fn the_names_of_the_default_pipeline_behave_as_it_does() {
    let names: Vec<_> = Pipeline::default().passes().map(Pass::name).collect();
    let listed: Pipeline = names.join(",").parse().unwrap();
    let mut skipped = 0;
    for seed in 0..40 {
        let [default, listed] = [&Pipeline::default(), &listed].map(|pipeline| {
            let mut module = Generator::new().generate(seed);
            let reports = Optimizer::default().run_module(pipeline, &mut module).ok()?;
            let passes = reports.iter().flat_map(|report| report.1.passes());
            let work: Vec<_> = passes.map(|pass| (pass.name(), pass.work())).collect();
            skipped += (reports.len() * names.len()).saturating_sub(work.len());
            Some((work, text::print(&module)))
        });
        assert_eq!(default, listed, "seed {seed}");
    }
    assert!(skipped > 0);
}

#[test]
fn a_cleanup_runs_again_only_if_it_may_find_more() {
    let ran = |list: &str| {
        let report = optimize(SOURCE, &list.parse().unwrap(), Options::new()).unwrap();
        report.passes().iter().map(|pass| pass.name()).collect::<Vec<_>>().join(",")
    };
    assert_eq!(ran("dce,peel,dce"), "dce,peel");
    assert_eq!(ran("dce,scalar_replace,dce"), "dce,scalar_replace,dce");
    assert_eq!(ran("dce,dce,dce"), "dce,dce");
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
    let by_default = Optimizer::default().run(&breaks, &module, &mut broken.clone());
    assert_eq!(by_default.is_err(), cfg!(debug_assertions));
    let mut trusting = Optimizer::new(Options::new().with_verify(false));
    trusting.run(&breaks, &module, &mut broken).expect("nothing verifies it");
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
fn an_analysis_follows_a_fold() {
    let source = "unheap 1
        layout Cell { v: i64 }
        global last: ref
        func @f(%given: ref<Cell>) {
          %cell = new Cell
          %chosen = select true, %given, %given
          store_global last %chosen
          return
        }";
    let redirects = own(|editor, context| {
        let insts: Vec<_> = editor.all_insts().collect();
        let mut verdict =
            |editor: &Editor<'_>| context.analysis::<Escapes>(editor).allocations()[0].escaping();
        assert_eq!(verdict(editor), Escaping::Never);
        let cell = editor.result(insts[0]).unwrap();
        editor.fold(insts[1], &[cell]);
        assert_eq!(editor.args(insts[2]), [cell]);
        assert_eq!(verdict(editor), Escaping::Always);
    });
    optimize(source, &redirects, Options::new()).unwrap();
}

#[test]
fn frequencies_follow_a_new_terminator() {
    let source = "unheap 1
        func @f(%c: bool) {
          branch %c, left, right
        left:
          return
        right:
          return
        }";
    type Edit = fn(&mut Editor<'_>, Inst);
    let rewrite: Edit = |editor, last| editor.rewrite(last, Op::Trap, &[]);
    let reinsert: Edit = |editor, last| {
        let block = editor.block_of(last).unwrap();
        editor.remove(last);
        editor.insert(Position::End(block), NewInst::new(Op::Trap, &[]));
    };
    for edit in [rewrite, reinsert] {
        let traps = own(move |editor, context| {
            let right = editor.blocks().last().unwrap();
            assert_eq!(context.frequencies(editor).block(right), 0.5);
            edit(editor, editor.last_inst(right).unwrap());
            assert!(context.frequencies(editor).block(right) < 0.01);
        });
        optimize(source, &traps, Options::new()).unwrap();
    }
}

#[test]
fn a_clone_does_not_get_the_analyses_of_its_original() {
    let edits_both = own(|editor, context| {
        let mut clone = Function::clone(editor);
        let mut other = Editor::new(&mut clone, editor.module());
        let entry = editor.entry();
        editor.set_frequency(entry, Some(2.0));
        other.set_frequency(entry, Some(3.0));
        assert_eq!(context.frequencies(editor).block(entry), 2.0);
        assert_eq!(context.frequencies(&other).block(entry), 3.0);
    });
    optimize(SOURCE, &edits_both, Options::new()).unwrap();
}

#[test]
fn no_use_of_a_replaced_value_is_ever_seen() {
    for seed in 0..30 {
        let module = Generator::new().generate(seed);
        for mut function in module.funcs().filter_map(|func| module.body(func).cloned()) {
            let mut editor = Editor::new(&mut function, &module);
            let insts: Vec<_> = editor.all_insts().collect();
            let edges: Vec<_> =
                editor.blocks().flat_map(|block| editor.edges(block).to_vec()).collect();
            let values: Vec<_> = insts.iter().flat_map(|&inst| editor.results(inst)).collect();
            let mut replaced = EntitySet::new();
            for (step, &old) in values.iter().enumerate().take(40) {
                let same_repr = |&&other: &&Value| editor.repr(other) == editor.repr(old);
                let Some(&new) = values[step + 1..].iter().find(same_repr) else { continue };
                editor.replace(old, new);
                replaced.insert(old);
                // Each way of storing a use, given the value that is gone. The next steps replace `new`.
                let inst = insts[step * 7 % insts.len()];
                let fits = |editor: &Editor<'_>, args: &[Value]| {
                    args.iter().position(|&arg| editor.repr(arg) == editor.repr(old))
                };
                let edge = edges.get(step % edges.len().max(1)).copied();
                match (step % 7, edge) {
                    (0, _) => fits(&editor, editor.args(inst))
                        .into_iter()
                        .for_each(|at| editor.set_arg(inst, at, old)),
                    (1, _) => editor.rewrite(insts[insts.len() - 1], Op::Return, &[old]),
                    (2, _) => {
                        let frame = editor.add_frame(FrameData::new(0).with_values(&[old.into()]));
                        let state = editor.add_state(StateData::new(frame));
                        editor.set_state(inst, state);
                    }
                    (3, Some(edge)) => editor.push_edge_arg(edge, old),
                    (4, Some(edge)) => fits(&editor, editor.edge_args(edge))
                        .into_iter()
                        .for_each(|at| editor.set_edge_arg(edge, at, old)),
                    (5, _) => editor.remove_params(|param| param.index() % 2 == 0),
                    _ => {
                        _ = editor.insert(
                            Position::Before(inst),
                            NewInst::new(Op::Compare(Cond::Eq), &[old, old]),
                        )
                    }
                }
                for inst in editor.all_insts() {
                    editor.for_each_use(inst, |used| {
                        assert!(!replaced.contains(used), "seed {seed}")
                    });
                }
            }
        }
    }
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
