//! Rewrites a call to go to a variant. The objects stay in the caller, for `scalar_replace` to remove.

use super::key::{Alternative, Part, emit};
use super::sites::Site;
use super::sources::trace;
use crate::ir::{
    Block, Const, Editor, Func, Inst, NewInst, Op, Operand, Position, RecipeData, Repr, State,
    StateData, Type, Value, ValueDef,
};
use crate::passes::Context;
use crate::passes::calls::seams::{append_call, cut_out, fork};

/// How often a call is taken to throw.
const THROWING_SHARE: f32 = 1.0 / 1024.0;

/// Sends each site to its variant. Returns the `new`s that must now be removed, since an exit of a variant
/// would make their objects a second time, or `None` if some such object has no `new` here. The values in
/// `followed` are kept up to date.
pub(super) fn rewrite_all(
    editor: &mut Editor<'_>,
    context: &mut Context,
    sites: &[Site],
    variants: &[Func],
    followed: &mut [(usize, Value)],
) -> Option<Vec<Inst>> {
    let mut rebuilt = Vec::new();
    // Last first, so that splitting a block at each of its calls moves an instruction only once.
    for (site, &variant) in sites.iter().zip(variants).rev() {
        rebuilt.extend(site.rebuilt.iter().map(|&position| editor.args(site.call)[position]));
        rewrite(editor, site, variant);
    }
    followed.iter_mut().for_each(|entry| entry.1 = editor.resolve(entry.1));
    let mut doomed = Vec::new();
    if !rebuilt.is_empty() {
        rebuilt.iter_mut().for_each(|value| *value = editor.resolve(*value));
        editor.apply_replacements();
        trace(editor, &context.cfg(editor), rebuilt, |def, _| match def {
            ValueDef::Result(site, _) if matches!(editor.op(site), Op::New(_)) => {
                doomed.push(site);
                Some(())
            }
            def => matches!(def, ValueDef::Const(_)).then_some(()),
        })?;
    }
    Some(doomed)
}

fn rewrite(editor: &mut Editor<'_>, site: &Site, variant: Func) {
    let (module, &Site { call, ref key, .. }) = (editor.module(), site);
    let (old_args, before) = (editor.args(call).to_vec(), Position::Before(call));
    let whole = old_args.iter().enumerate().filter(|arg| key.argument_at(arg.0).is_none());
    let (mut args, mut objects) = (Vec::from_iter(whole.map(|arg| *arg.1)), Vec::new());
    for argument in &key.arguments {
        let object =
            argument.shape.convert(editor, before, old_args[argument.positions[0]], Repr::Ref);
        let parts = argument.passed.of(argument.shape, module);
        args.extend(parts.map(|part| part.load(editor, before, object)));
        objects.push(object);
    }
    let state = editor.state_of(call).map(|state| expect_handover(editor, site, state, &objects));
    let op = Op::Call(variant, editor.op(call).callee_base().expect("it is a call"));
    let new = NewInst::new(op, &args).with_state(state).made_from(editor, call);
    let block = editor.block_of(call).expect("the call is placed");
    let (after, handler) = cut_out(editor, call);
    let (new, mut block) = append_call(editor, block, new, handler.filter(|_| !key.catches));

    let mut results = editor.results(new);
    for ((index, part), value) in key.written(module).into_iter().zip(&mut results) {
        part.store(editor, Position::End(block), objects[index], value);
    }
    if let Some(handler) = handler.filter(|_| key.catches) {
        let [has_thrown, exception] =
            [(); 2].map(|()| results.next().expect("the variant catches"));
        let [threw, returned] = fork(editor, block, has_thrown);
        editor.set_frequency(threw, Some(site.frequency * THROWING_SHARE));
        editor.set_frequency(returned, Some(site.frequency));
        editor.add_jump(threw, handler, &[exception]);
        block = returned;
    }
    let mut rebuilt = Vec::new();
    for (position, alternatives) in key.results.iter().enumerate() {
        let count = key.types_of_result(module, position).len();
        let values: Vec<Value> = results.by_ref().take(count).collect();
        let ty = editor.type_of(editor.params(after)[position]);
        let mut assembly =
            Assembly { editor, site, objects: &objects, values: values.into_iter(), ty };
        rebuilt.push(assembly.result(&mut block, alternatives));
    }
    editor.add_jump(block, after, &rebuilt);
}

/// Makes one of the callee's results from the values that stand for it.
struct Assembly<'a, 'm> {
    editor: &'a mut Editor<'m>,
    site: &'a Site,
    objects: &'a [Value],
    values: std::vec::IntoIter<Value>,
    ty: Type,
}

impl Assembly<'_, '_> {
    /// Emits the result at the end of `block`. If that takes a switch, `block` becomes the merge
    /// after it.
    fn result(&mut self, block: &mut Block, alternatives: &[Alternative]) -> Value {
        let at = Position::End(*block);
        match alternatives {
            [] => self.next(at, self.ty),
            &[only] => self.alternative(at, only),
            _ => {
                let selector = self.next(at, Type::I32);
                self.editor.insert(at, NewInst::new(Op::Switch, &[selector]));
                let (source, merge) = (*block, self.editor.add_block());
                for &alternative in alternatives {
                    let arm = self.editor.add_block();
                    self.editor.add_edge(source, arm, &[]);
                    let value = self.alternative(Position::End(arm), alternative);
                    self.editor.add_jump(arm, merge, &[value]);
                }
                *block = merge;
                self.editor.add_param(merge, self.ty)
            }
        }
    }

    fn alternative(&mut self, at: Position, alternative: Alternative) -> Value {
        let (shape, object) = match alternative {
            Alternative::Constant(constant) => return self.editor.constant(constant),
            Alternative::Argument(index) => {
                (self.site.key.arguments[index].shape, self.objects[index])
            }
            Alternative::Fresh(shape) => {
                let module = self.editor.module();
                let parts = shape.parts(module).map(|part| (part, self.next(at, part.ty(module))));
                let parts: Vec<(Part, Value)> = parts.collect();
                (shape, shape.build(self.editor, at, &parts))
            }
        };
        shape.convert(self.editor, at, object, self.ty.repr())
    }

    /// The variant's next result, narrowed to `ty`. Its declared type also admits null, for the
    /// paths that leave it unset.
    fn next(&mut self, at: Position, ty: Type) -> Value {
        let value = self.values.next().expect("the signature has it");
        match self.editor.module().is_subtype(self.editor.type_of(value), ty) {
            true => value,
            false => emit(self.editor, at, Op::Assume(ty), &[value]),
        }
    }
}

/// A copy of a call's frame state, in which each split argument is the object that the variant's
/// exit hands over.
fn expect_handover(editor: &mut Editor<'_>, site: &Site, state: State, objects: &[Value]) -> State {
    if site.named.is_empty() {
        return state;
    }
    let (module, data) = (editor.module(), editor.state(state));
    let (mut pending, mut bindings) = (data.pending().to_vec(), data.bindings().to_vec());
    let (mut added, mut names) = (Vec::new(), Vec::new());
    let handed = site.key.arguments.iter().enumerate().filter(|it| it.1.is_handed);
    for ((index, argument), position) in handed.zip(site.first_handed..) {
        let own = if site.may_exit_after { objects[index] } else { editor.constant(Const::Null) };
        let object = editor.add_virtual();
        added.push((object, editor.add_recipe(RecipeData::Handed(position, own.into()))));
        for &(value, _) in site.named.iter().filter(|named| named.1 == index) {
            let mut name = object;
            if editor.repr(value) == Repr::Any {
                let tag = module.layout(argument.shape.layout).tag();
                name = editor.add_virtual();
                added.push((
                    name,
                    editor.add_recipe(RecipeData::Box(tag, Operand::Virtual(object))),
                ));
            }
            names.push((value, name));
        }
    }
    let rename = |operand: Operand| {
        let found = names.iter().find(|name| Some(name.0) == operand.value());
        found.map_or(operand, |name| Operand::Virtual(name.1))
    };
    pending.iter_mut().for_each(|store| store.1 = rename(store.1));
    for (_, recipe) in &mut bindings {
        let data = editor.recipe(*recipe);
        let operands: Vec<Operand> = data.operands().map(rename).collect();
        if !data.operands().eq(operands.iter().copied()) {
            *recipe = editor.add_recipe(data.with_operands(&operands, &mut Default::default()));
        }
    }
    bindings.append(&mut added);
    let mut inner = None;
    for frame in editor.frames(state).collect::<Vec<_>>().into_iter().rev() {
        let data = editor.frame(frame);
        let values: Vec<Operand> = data.values().iter().copied().map(rename).collect();
        let is_same = data.parent() == inner && data.values() == values;
        inner = Some(if is_same { frame } else { editor.vary_frame(frame, inner, &values) });
    }
    let data = StateData::new(inner.expect("a state has a frame"));
    editor.add_state(data.with_pending(&pending).with_bindings(&bindings))
}
