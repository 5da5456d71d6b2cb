//! The builder and the editor, used and misused.

use unheap::interp::{Datum, Scenario, run};
use unheap::ir::{
    BinaryOp, Block, Builder, Cond, Editor, FieldDecl, FrameData, Function, Inst, LayoutDecl,
    Module, NewInst, Op, Position, Repr, Resume, Slot, SlotSet, State, Tag, TagDecl, Type, Value,
    Variable, verify,
};

/// The error of a function `(i64) -> i64` that `build` makes.
fn misuse(build: impl FnOnce(&mut Builder<'_>, Value)) -> String {
    let mut module = Module::new();
    let mut builder = Builder::new(&mut module, "f", &[Type::I64], &[Type::I64]);
    let param = builder.params()[0];
    build(&mut builder, param);
    builder.finish().expect_err("the function is invalid").to_string()
}

#[test]
fn misuse_of_the_builder_is_named() {
    let foreign = Value::from_index(99);
    assert_eq!(
        misuse(|builder, _| _ = builder.ret(&[foreign])),
        "in `f`: inst0: v99 is not a value of this function"
    );
    assert_eq!(
        misuse(|builder, _| _ = builder.jump(Block::from_index(7), &[])),
        "in `f`: b7 is not a block of this function"
    );
    assert_eq!(
        misuse(|builder, _| _ = builder.ret(&[])),
        "in `f`: inst0: `return` takes 1 argument, not 0"
    );
    assert_eq!(misuse(|_, _| {}), "in `f`: b0: the block is unfinished: it has no terminator");
    assert_eq!(misuse(|builder, _| builder.pop_frame()), "in `f`: `pop_frame` has no frame to pop");
    assert_eq!(
        misuse(|builder, x| _ = builder.unbox(Tag::OBJECT, x)),
        "in `f`: inst0: argument 1 of `unbox` must be any, not i64"
    );
    assert_eq!(
        misuse(|builder, _| _ = builder.constant(Tag::from_index(9))),
        "in `f`: tag9 is not declared in this module"
    );
    assert_eq!(
        misuse(|builder, _| _ = builder.add_handler()),
        "in `f`: b0: only a call or a check can be given a handler"
    );
    let twice = misuse(|builder, x| (0..2).for_each(|_| _ = builder.ret(&[x])));
    assert_eq!(twice, "in `f`: b0: an instruction follows the block's terminator");
    let too_many = misuse(|builder, x| {
        let next = builder.block();
        builder.jump(next, &[x]);
        builder.switch_to(next);
        builder.ret(&[x]);
    });
    assert_eq!(too_many, "in `f`: edge0: b1 takes 0 arguments, not 1");
    let wrong_variable = misuse(|builder, x| {
        let flag = builder.variable(Type::BOOL);
        builder.set(flag, x);
    });
    assert_eq!(wrong_variable, "in `f`: b0: a variable of bool cannot be set to i64");
    let huge = misuse(|builder, x| _ = builder.put_stack(Slot::from_index(1 << 30), x));
    assert_eq!(huge, "in `f`: a frame of 1073741825 slots is past the limit of 1048576");
}

#[test]
fn a_handle_of_another_function_is_named_though_its_index_is_in_use() {
    fn start(builder: &mut Builder<'_>) -> (Value, Block, State, Variable) {
        let state = builder.state(FrameData::new(0));
        (builder.params()[0], builder.block(), state, builder.variable(Type::I64))
    }
    let (value, block, state, variable) =
        start(&mut Builder::new(&mut Module::new(), "f", &[Type::I64], &[Type::I64]));
    let error_of = |misapply: &dyn Fn(&mut Builder<'_>)| {
        misuse(|builder, _| {
            assert_eq!(start(builder), (value, block, state, variable));
            misapply(builder);
        })
    };
    let errors = [
        error_of(&|builder| _ = builder.ret(&[value])),
        error_of(&|builder| _ = builder.jump(block, &[])),
        error_of(&|builder| builder.switch_to(block)),
        error_of(&|builder| _ = builder.exit(state)),
        error_of(&|builder| _ = builder.get(variable)),
    ];
    let expected = [
        "in `f`: inst0: v0 is not a value of this function",
        "in `f`: b1 is not a block of this function",
        "in `f`: b1 is not a block of this function",
        "in `f`: inst0: state0 is not a state of this function",
        "in `f`: variable0 is not a variable of this function",
    ];
    assert_eq!(errors, expected);
}

#[test]
fn misuse_of_the_editor_is_named() {
    let module = Module::new();
    let edit = |edit: &dyn Fn(&mut Editor<'_>, Inst, Value)| {
        let mut function = Function::new("f", &[Type::I64], &[Type::I64]);
        let mut editor = Editor::new(&mut function, &module);
        let (entry, param) = (editor.entry(), editor.params(editor.entry())[0]);
        let ret = editor.insert(Position::End(entry), NewInst::new(Op::Return, &[param]));
        edit(&mut editor, ret, param);
        editor.finish().expect_err("the edit is invalid").message().to_owned()
    };
    assert_eq!(
        edit(&|editor, ret, _| (0..2).for_each(|_| editor.remove(ret))),
        "inst0 has been removed"
    );
    assert_eq!(edit(&|editor, ret, x| editor.set_arg(ret, 1, x)), "there is no argument 2");
    assert_eq!(edit(&|editor, ret, x| editor.fold(ret, &[x])), "inst0 has 0 results, not 1");
    let mismatch = edit(&|editor, _, x| {
        let flag = editor.constant(true);
        editor.replace(x, flag);
    });
    assert_eq!(mismatch, "v0 is i64, and cannot be replaced by v1, which is bool");
}

/// Two variables in an irreducible loop, built out of order and with one block revisited.
#[test]
fn variables_become_parameters_only_where_they_differ() {
    let mut module = Module::new();
    let mut builder = Builder::new(&mut module, "f", &[Type::BOOL], &[Type::I64]);
    let (count, step) = (builder.variable(Type::I64), builder.variable(Type::I64));
    let [left, right, done] = [(); 3].map(|()| builder.block());
    let (three, twenty) = (builder.constant(3i64), builder.constant(20i64));
    builder.set(step, three);
    builder.branch(builder.params()[0], left, right);

    let advance = |builder: &mut Builder<'_>, block| {
        builder.switch_to(block);
        let (old, by) = (builder.get(count), builder.get(step));
        let new = builder.binary(BinaryOp::Add, old, by);
        builder.set(count, new);
    };
    advance(&mut builder, right);
    advance(&mut builder, left);
    builder.jump(right, &[]);
    builder.switch_to(right);
    let total = builder.get(count);
    let more = builder.compare(Cond::Lt, total, twenty);
    builder.branch(more, left, done);
    builder.switch_to(done);
    let total = builder.get(count);
    builder.ret(&[total]);

    let function = builder.finish().unwrap();
    verify(&module, &function).unwrap();
    assert_eq!([left, right, done].map(|block| function.params(block).len()), [1, 1, 0]);
    let func = module.define(function).unwrap();
    let outcome = |from_left| {
        run(&module, func, &Scenario::new().with_arg(0, Datum::from(from_left)))
            .unwrap()
            .outcome()
            .trim()
            .to_owned()
    };
    assert_eq!([outcome(true), outcome(false)], ["return 24", "return 21"]);
}

#[test]
fn states_chain_onto_pushed_frames() {
    let mut module = Module::new();
    let mut builder = Builder::new(&mut module, "f", &[], &[]);
    let after = Resume::after(None, None);
    builder.push_frame(FrameData::new(1).with_resume(after));
    builder.push_frame(FrameData::new(2).with_resume(after));
    let inner = builder.state(FrameData::new(3));
    builder.pop_frame();
    let outer = builder.state(FrameData::new(4));
    builder.exit(outer);
    let function = builder.finish().unwrap();
    let tokens = |state| {
        function.frames(state).map(|frame| function.frame(frame).token()).collect::<Vec<_>>()
    };
    assert_eq!((tokens(inner), tokens(outer)), (vec![3, 2, 1], vec![4, 1]));
}

#[test]
fn a_late_field_of_a_parent_goes_before_those_of_its_children() {
    let mut module = Module::new();
    let parent = module.add_layout(LayoutDecl::new("Parent")).unwrap();
    let child = module.add_layout(LayoutDecl::new("Child").with_parent(parent)).unwrap();
    let own = module.add_field(child, FieldDecl::new("own", Type::I64).immutable()).unwrap();
    let inherited =
        module.add_field(parent, FieldDecl::new("inherited", Type::I64).immutable()).unwrap();
    assert_eq!(module.required_fields(child), [inherited, own]);
    assert_eq!([inherited, own].map(|field| module.field(field).position()), [Some(0), Some(1)]);
}

#[test]
fn types_form_a_lattice() {
    let mut module = Module::new();
    let int = module.add_tag(TagDecl::new("int").with_payload(Repr::I64)).unwrap();
    let shape = module.add_layout(LayoutDecl::new("Shape")).unwrap();
    let [circle, square] = ["Circle", "Square"]
        .map(|name| module.add_layout(LayoutDecl::new(name).with_parent(shape)).unwrap());
    let [shape, circle, square] =
        [shape, circle, square].map(|layout| module.layout_type(layout).with_repr(Repr::Any));
    let types = [
        Type::ANY,
        Type::any(int),
        Type::any(Tag::NULL),
        shape,
        circle,
        square.or_null(),
        module.join(circle, Type::any(int)),
    ];
    for (left, right) in types.iter().flat_map(|&left| types.map(|right| (left, right))) {
        let (join, meet) = (module.join(left, right), module.meet(left, right));
        for other in types {
            assert_eq!(
                module.is_subtype(join, other),
                module.is_subtype(left, other) && module.is_subtype(right, other)
            );
            assert_eq!(
                module.is_subtype(other, meet),
                module.is_subtype(other, left) && module.is_subtype(other, right)
            );
        }
    }
    assert_eq!(module.join(circle, square), shape);
    assert!(module.is_uninhabited(module.meet(circle, square)));
}

#[test]
fn slot_sets_keep_their_ranges_merged() {
    let mut set: SlotSet = [5, 1, 3, 2].into_iter().map(Slot::from_index).collect();
    set.insert_range(9..);
    assert_eq!(set.ranges().collect::<Vec<_>>(), [1..4, 5..6, 9..usize::MAX]);
    set.insert_range(4..9);
    assert_eq!(set, SlotSet::range(1..));
    assert_eq!(set.shifted(Slot::from_index(2)), SlotSet::range(3..));
}

#[test]
fn set_layout_writes_few_classes_that_cover_every_field_that_it_may_reset() {
    use unheap::ir::{FieldDecl, HeapClass, LayoutDecl, NewInst, Op};
    for (groups, is_exact) in [(3, true), (100, false)] {
        let mut module = Module::new();
        let shape = module.add_layout(LayoutDecl::new("Shape")).unwrap();
        let groups: Vec<_> = (0..groups)
            .map(|it| module.add_class(&format!("c{it}"), HeapClass::ALL).unwrap())
            .collect();
        let stable =
            module.add_field(shape, FieldDecl::new("id", Type::I64).in_class(groups[0])).unwrap();
        let changing = groups.iter().cycle().take(200).enumerate().map(|(it, &group)| {
            let decl = LayoutDecl::new(format!("S{it}")).with_parent(shape).changing();
            let layout = module.add_layout(decl).unwrap();
            module.add_field(layout, FieldDecl::new("v", Type::I64).in_class(group)).unwrap()
        });
        let changing: Vec<_> = changing.collect();
        let op = Op::SetLayout(module.field(changing[7]).layout());
        let mut builder = Builder::new(&mut module, "f", &[Type::REF], &[]);
        let object = builder.params()[0];
        let change = builder.emit(NewInst::new(op, &[object]));
        builder.ret(&[]);
        let function = builder.finish().unwrap();
        let writes = function.effects(change, &module).writes();
        let is_written = |field| module.may_alias(module.field(field).class(), writes);
        assert!(writes.len() <= 4 && changing.iter().copied().all(is_written), "{writes:?}");
        assert_eq!(is_written(stable), !is_exact);
        assert!(module.class_contains(groups[1], module.field(changing[1]).class()));
    }
}
