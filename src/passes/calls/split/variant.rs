//! Makes the body of one variant.
//!
//! It starts as a wrapper, which builds a *stand-in* for each split argument, calls the callee, and takes
//! the stand-ins and the results apart. The callee is then inlined, the calls that get a stand-in or give
//! a result are split in turn, and the object engine removes all those objects. If any would be left, there
//! is no variant.

use super::key::{Alternative, Key, Shape, emit};
use super::sites::{Knowledge, Scope, Survey, places};
use super::sources::trace;
use super::why::{Place, Why};
use super::{SplitCalls, caller};
use crate::analysis::Cfg;
use crate::ir::{
    Block, Cond, Const, Editor, FrameData, Func, Function, Inst, Module, NewInst, Op, Operand,
    Position, Repr, Resume, Slot, StateData, Type, Value, ValueDef,
};
use crate::passes::calls::direct_calls::make_calls_direct;
use crate::passes::calls::inline::absorb_callee;
use crate::passes::calls::seams::{append_call, fork};
use crate::passes::{Context, InlineError, objects};

/// Why there is no variant, and the places of its key that are to blame.
pub(super) struct Failure {
    pub(super) why: Why,
    pub(super) places: Vec<Place>,
}

impl Failure {
    pub(super) fn of_all(key: &Key, why: Why) -> Self {
        Self { why, places: places(key).collect() }
    }
}

/// A variant whose own calls have not been split yet.
pub(super) struct Draft {
    key: Key,
    body: Function,
    stand_ins: Vec<Value>,
    /// Each split result that the callee can return, with its position.
    results: Vec<(usize, Value)>,
    /// The calls to split.
    pub(super) survey: Survey,
    /// What it adds to the module, in instructions.
    pub(super) weight: usize,
}

impl Draft {
    pub(super) fn new(
        settings: &SplitCalls,
        module: &Module,
        context: &mut Context,
        knowledge: &mut Knowledge,
        key: &Key,
        variant: Func,
    ) -> Result<Self, Failure> {
        let decl = module.func(variant);
        let mut body = Function::new(decl.name(), decl.params(), decl.results());
        let mut editor = Editor::batching(&mut body, module);
        let (call, stand_ins) = wrap(&mut editor, key);
        let results = editor.results(call).enumerate().filter(|it| !key.results[it.0].is_empty());
        let mut results: Vec<(usize, Value)> = results.collect();
        let summaries = context.summaries(&editor);
        let weight = absorb_callee(&mut editor, call, &summaries).map_err(|error| {
            let is_watched = error == InlineError::Destructors;
            Failure::of_all(key, if is_watched { Why::Destructors } else { Why::TooLarge })
        })?;
        drop(summaries);
        tidy(&mut editor, context, &mut results);
        make_calls_direct(&mut editor, context);

        let wanted = Vec::from_iter(stand_ins.iter().copied().chain(results.iter().map(|it| it.1)));
        let survey = Survey::new(settings, &editor, context, knowledge, Scope::WebsOf(&wanted));
        let survey = survey.filter(|_| context.work(weight));
        let survey = survey.ok_or_else(|| Failure::of_all(key, Why::NoRoom))?;
        editor.finish().map_err(|_| Failure::of_all(key, Why::TooLarge))?;
        // The caller stores the written parts with no barrier, which is wrong if its object stays real.
        let writes_objects = |index| {
            key.written(module)
                .iter()
                .any(|it| it.0 == index && it.1.ty(module).repr().is_managed())
        };
        let draft = Self { key: key.clone(), body, stand_ins, results, survey, weight };
        draft.blame(|index, value| {
            !draft.survey.is_confined(value)
                || draft.survey.has_barrier(value) && index.is_some_and(writes_objects)
        })?;
        Ok(draft)
    }

    /// Fails if `is_faulty` holds of any stand-in or result, and blames those. For a stand-in the
    /// closure also gets its index.
    fn blame(&self, is_faulty: impl Fn(Option<usize>, Value) -> bool) -> Result<(), Failure> {
        let stand_ins = self.stand_ins.iter().enumerate().filter(|it| is_faulty(Some(it.0), *it.1));
        let args = stand_ins.flat_map(|it| &self.key.arguments[it.0].positions);
        let results = self.results.iter().filter(|it| is_faulty(None, it.1));
        let places = args.map(|&at| Place::Arg(at)).chain(results.map(|it| Place::Result(it.0)));
        let places: Vec<Place> = places.collect();
        if places.is_empty() { Ok(()) } else { Err(Failure { why: Why::NeededByCallee, places }) }
    }

    /// Splits its calls, which go to `variants`, and removes the objects.
    pub(super) fn finish(
        mut self,
        settings: &SplitCalls,
        module: &Module,
        context: &mut Context,
        variants: &[Func],
    ) -> Result<Function, Failure> {
        let mut editor = Editor::batching(&mut self.body, module);
        let doomed = caller::rewrite_all(
            &mut editor,
            context,
            &self.survey.sites,
            variants,
            &mut self.results,
        );
        let doomed = doomed.ok_or_else(|| Failure::of_all(&self.key, Why::NeededByCallee))?;
        tidy(&mut editor, context, &mut self.results);
        // Pairs of (stand-in or result, a `new` that must be removed for it to be split).
        let site_of = |&stand_in: &Value| Some((stand_in, editor.defining_inst(stand_in)?));
        let mut sites: Vec<(Value, Inst)> = self.stand_ins.iter().filter_map(site_of).collect();
        let (cfg, mut faulty) = (context.cfg(&editor), Vec::new());
        for &(position, result) in &self.results {
            let found = returned_sites(&editor, &cfg, &self.key, &self.stand_ins, position, result);
            // The caller would make two objects of one that is returned twice.
            let is_own = |site: &Inst| sites.iter().all(|known| known.1 != *site);
            match found.filter(|found| found.iter().all(is_own)) {
                Some(found) => sites.extend(found.into_iter().map(|site| (result, site))),
                None => faulty.push(result),
            }
        }
        if faulty.is_empty() {
            let wanted = Vec::from_iter(sites.iter().map(|site| site.1).chain(doomed));
            let remove = |context: &mut _| {
                objects::remove_all(&mut editor, context, settings.policy(), &wanted, &[])
            };
            let left = context.quietly(remove);
            faulty.extend(sites.iter().filter(|site| left.contains(&site.1)).map(|site| site.0));
            if faulty.is_empty() && !left.is_empty() {
                return Err(Failure::of_all(&self.key, Why::NeededByCallee));
            }
        }
        tidy(&mut editor, context, &mut Vec::new());
        editor.finish().map_err(|_| Failure::of_all(&self.key, Why::TooLarge))?;
        self.blame(|_, value| faulty.contains(&value))?;
        Ok(self.body)
    }
}

/// Applies the replacements, to `results` too, and drops what cannot run.
fn tidy(editor: &mut Editor<'_>, context: &mut Context, results: &mut Vec<(usize, Value)>) {
    results.iter_mut().for_each(|result| result.1 = editor.resolve(result.1));
    editor.apply_replacements();
    context.prune(editor);
    results.retain(|result| editor.defining_block(result.1).is_some());
}

/// The `new`s behind a result, other than stand-ins. `None` if it may be something that is not among
/// its alternatives.
fn returned_sites(
    editor: &Editor<'_>,
    cfg: &Cfg,
    key: &Key,
    stand_ins: &[Value],
    position: usize,
    result: Value,
) -> Option<Vec<Inst>> {
    let (module, mut sites) = (editor.module(), Vec::new());
    trace(editor, cfg, vec![result], |def, _| {
        let alternative = match def {
            ValueDef::Const(constant) => Alternative::Constant(constant),
            ValueDef::Param(..) => return None,
            ValueDef::Result(inst, _) => {
                let shape = Shape::of(editor, inst, module)?;
                match stand_ins.iter().position(|&it| editor.result(inst) == Some(it)) {
                    Some(_) if shape.is_value(module) => Alternative::Fresh(shape),
                    Some(index) => Alternative::Argument(index),
                    None => {
                        sites.push(inst);
                        Alternative::Fresh(shape)
                    }
                }
            }
        };
        key.results[position].contains(&alternative).then_some(())
    })?;
    Some(sites)
}

/// Writes the wrapper. Returns its call and the stand-ins.
fn wrap(editor: &mut Editor<'_>, key: &Key) -> (Inst, Vec<Value>) {
    let (module, entry) = (editor.module(), editor.entry());
    let (callee, at) = (module.body(key.callee).expect("it has a body"), Position::End(entry));
    editor.set_slots(callee.slots().clone());
    let types = module.func(key.callee).params();
    let mut params = editor.params(entry).to_vec().into_iter();
    let mut whole = |at| key.argument_at(at).is_none().then(|| params.next()).flatten();
    let mut args: Vec<Option<Value>> = (0..types.len()).map(&mut whole).collect();
    let (mut stand_ins, mut handed) = (Vec::new(), Vec::<Operand>::new());
    for argument in &key.arguments {
        let parts: Vec<_> = argument.passed.of(argument.shape, module).zip(&mut params).collect();
        parts
            .iter()
            .for_each(|&(part, value)| editor.set_value_name(value, module.field(part.0).name()));
        let object = argument.shape.build(editor, at, &parts);
        for &position in &argument.positions {
            args[position] =
                Some(argument.shape.convert(editor, at, object, types[position].repr()));
        }
        stand_ins.push(object);
        handed.extend(argument.is_handed.then_some(Operand::Value(object)));
    }
    let args: Vec<Value> = args.into_iter().flatten().collect();
    for (position, &param) in callee.params(callee.entry()).iter().enumerate() {
        if let Some(name) = callee.value_name(param).filter(|_| key.argument_at(position).is_none())
        {
            editor.set_value_name(args[position], name);
        }
    }
    // Inlining chains the callee's frames onto this one.
    let state = (!handed.is_empty()).then(|| {
        let frame = FrameData::new(0).with_resume(Resume::Handover).with_values(&handed);
        let frame = editor.add_frame(frame);
        editor.add_state(StateData::new(frame))
    });
    let handler = key.catches.then(|| editor.add_block());
    let call = NewInst::new(Op::Call(key.callee, Slot::from_index(0)), &args).with_state(state);
    let (call, mut block) = append_call(editor, entry, call, handler);

    let written = |editor: &mut Editor<'_>, block| -> Vec<Value> {
        let parts = key.written(module).into_iter();
        parts
            .map(|(index, part)| part.load(editor, Position::End(block), stand_ins[index]))
            .collect()
    };
    let mut returned = written(editor, block);
    if let Some(handler) = handler {
        returned.extend([false.into(), Const::zero(Repr::Any)].map(|it| editor.constant(it)));
        let mut thrown = written(editor, handler);
        thrown.extend([editor.constant(true), editor.add_param(handler, Type::ANY)]);
        thrown.extend(unset(editor, &key.result_types(module)[thrown.len()..]));
        editor.insert(Position::End(handler), NewInst::new(Op::Return, &thrown));
    }
    for (position, result) in editor.results(call).enumerate() {
        returned.extend(take_apart(editor, &mut block, key, &stand_ins, position, result));
    }
    editor.insert(Position::End(block), NewInst::new(Op::Return, &returned));
    (call, stand_ins)
}

fn unset(editor: &mut Editor<'_>, types: &[Type]) -> Vec<Value> {
    types.iter().map(|ty| editor.constant(Const::zero(ty.repr()))).collect()
}

/// The values that stand for one of the callee's results. If that takes tests, `block` becomes the
/// merge after them.
fn take_apart(
    editor: &mut Editor<'_>,
    block: &mut Block,
    key: &Key,
    stand_ins: &[Value],
    position: usize,
    result: Value,
) -> Vec<Value> {
    let (module, alternatives) = (editor.module(), &key.results[position]);
    let parts = |editor: &mut Editor<'_>, block, alternative| {
        let Alternative::Fresh(shape) = alternative else { return Vec::new() };
        let object = Shape::convert(shape, editor, Position::End(block), result, Repr::Ref);
        shape.parts(module).map(|part| part.load(editor, Position::End(block), object)).collect()
    };
    match alternatives[..] {
        [] => return vec![result],
        [only] => return parts(editor, *block, only),
        _ => {}
    }
    let (types, merge, repr) =
        (key.types_of_result(module, position), editor.add_block(), editor.repr(result));
    let mut filled = 1;
    for (selector, &alternative) in alternatives.iter().enumerate() {
        let mut arm = *block;
        if selector + 1 < alternatives.len() {
            let at = Position::End(arm);
            let (op, other) = match alternative {
                Alternative::Constant(constant) => {
                    (Op::Compare(Cond::Eq), Some(editor.constant(constant)))
                }
                Alternative::Argument(index) => {
                    let stand_in =
                        key.arguments[index].shape.convert(editor, at, stand_ins[index], repr);
                    (Op::Compare(Cond::Eq), Some(stand_in))
                }
                Alternative::Fresh(shape) => {
                    (Op::IsType(module.layout_type(shape.layout).with_repr(repr)), None)
                }
            };
            let holds = emit(editor, at, op, &Vec::from_iter([result].into_iter().chain(other)));
            [arm, *block] = fork(editor, arm, holds);
        }
        let (mut values, own) = (unset(editor, &types), parts(editor, arm, alternative));
        values[0] = editor.constant(selector as i32);
        values[filled..][..own.len()].copy_from_slice(&own);
        filled += own.len();
        editor.add_jump(arm, merge, &values);
    }
    *block = merge;
    types.into_iter().map(|ty| editor.add_param(merge, ty)).collect()
}
