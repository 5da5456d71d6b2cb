//! Lets block parameters carry raw payloads, and boxes them only where something needs the box.
//!
//! ```text
//! loop(v: any):                           loop(n: i64):
//!   n = unbox int, (guard_type v)           m = add n, 1
//!   b = box int, (add n, 1)         =>      guard c, state(box int m)
//!   guard c, state(b)                       jump loop(m)
//!   jump loop(b)
//! ```
//!
//! A parameter or a `select` that only ever has one tag becomes a `box` of a raw one, which folds
//! with the guards and unboxings that follow. A box has no identity of its own, so one that only
//! frame states hold becomes a recipe in them, and one that only colder code needs moves there.
//!
//! It costs a propagation of types, a sweep, and a visit to each frame state. A box stays if too many
//! states share the frames that hold it, since each would need the recipe.

mod sink;

use smallvec::SmallVec;

use super::cleanup::fold_and_tidy;
use super::fold::{Folder, result_type};
use super::narrow::{Narrowed, narrow_params};
use crate::analysis::Cfg;
use crate::ir::{
    Block, Editor, EntitySet, Inst, Module, NewInst, Op, Position, Repr, Tag, TagSet, Topic, Type,
    Value, ValueDef, chosen_name,
};
use crate::passes::{Chores, Context, Outcome, Pass, Remark};

/// The pass `unbox`: carries raw payloads through merges, and sinks boxes into frame states.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Unbox;

impl Unbox {
    /// The pass.
    pub fn new() -> Self {
        Self
    }
}

impl Pass for Unbox {
    fn name(&self) -> &'static str {
        "unbox"
    }

    fn description(&self) -> &'static str {
        "carries raw payloads through block parameters, and sinks boxing into recipes and cold code"
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        let editor = &mut *editor.batch();
        let carries_boxes =
            |block| editor.params(block).iter().any(|&param| editor.repr(param) == Repr::Any);
        let has_boxed_params = editor.blocks().skip(1).any(carries_boxes);
        if !has_boxed_params && !editor.has_any(Topic::Box) {
            return;
        }
        let is_narrowed = has_boxed_params
            && (context.is_outstanding(Chores::CONSTANTS) || may_lose_tags(editor, context))
            && narrow_params(editor, context) != Narrowed::Nothing;
        context.end_phase(editor);
        let is_unboxed =
            context.with_scratch(|merges: &mut Merges, context| merges.unbox(editor, context));
        if is_narrowed || is_unboxed {
            fold_and_tidy(editor, context);
            context.prune(editor);
            editor.apply_replacements();
            context.end_phase(editor);
        }
        context.with_scratch(|boxes: &mut sink::Boxes, context| boxes.sink(editor, context));
    }
}

/// Whether propagation might leave only one tag to a boxed parameter that now has several. It cannot
/// if two of them come from values that it does not narrow, such as boxes and loads.
fn may_lose_tags(editor: &Editor<'_>, context: &mut Context) -> bool {
    let (module, cfg, order) = (editor.module(), context.cfg(editor), context.order(editor));
    let tags_of = |value| module.possible_tags(editor.type_of(value));
    let mut mixed = EntitySet::new();
    mixed.extend(editor.params(editor.entry()).iter().copied());
    for &block in &order.reverse_postorder()[1..] {
        for (position, &param) in editor.params(block).iter().enumerate() {
            if editor.repr(param) != Repr::Any || tags_of(param).single().is_some() {
                continue;
            }
            let args = cfg.incoming(block).iter().map(|&edge| editor.edge_args(edge)[position]);
            let is_fixed = |&arg: &Value| match editor.def(arg) {
                _ if tags_of(arg).single().is_some() => true,
                ValueDef::Result(inst, _) => {
                    result_type(module, editor.op(inst), |_| Type::ANY).is_none()
                }
                _ => mixed.contains(arg),
            };
            let sure = args.filter(is_fixed).fold(TagSet::EMPTY, |all, arg| all | tags_of(arg));
            if sure.is_empty() || sure.single().is_some() {
                return true;
            }
            mixed.insert(param);
        }
    }
    false
}

/// The one or two words of a payload.
type Words<T = Value> = SmallVec<[T; 2]>;

#[derive(Default)]
struct Merges {
    folder: Folder,
    /// The boxed parameters that get a *twin*, a new parameter for each word of the raw payload. They
    /// are listed by block and position, in the order that the twins were added.
    params: Vec<(Block, usize, Tag)>,
    replaced: Vec<Value>,
}

impl Merges {
    /// Says whether anything changed.
    fn unbox(&mut self, editor: &mut Editor<'_>, context: &mut Context) -> bool {
        let (cfg, order, before) = (context.cfg(editor), context.order(editor), editor.version());
        self.folder.clear(editor);
        self.params.clear();
        self.replaced.clear();
        for &block in &order.reverse_postorder()[1..] {
            if !context.work(editor.params(block).len() * cfg.incoming(block).len()) {
                break;
            }
            for position in 0..editor.params(block).len() {
                self.add_twin(editor, context, &cfg, block, position);
            }
        }
        // Only now does every argument that is a parameter have its twin.
        for index in 0..self.params.len() {
            let (block, position, tag) = self.params[index];
            for &edge in cfg.incoming(block) {
                let arg = editor.resolve(editor.edge_args(edge)[position]);
                let payload = self.payload(editor, arg, tag, |editor, is_sure| {
                    let last = editor.last_inst(editor.source(edge)).filter(|_| is_sure);
                    last.map_or_else(|| editor.position_on(edge), Position::Before)
                });
                payload.into_iter().for_each(|word| editor.push_edge_arg(edge, word));
            }
        }
        if !self.replaced.is_empty() {
            self.replaced.sort_unstable();
            editor.remove_params(|param| self.replaced.binary_search(&param).is_ok());
        }
        let selects: Vec<Inst> = editor.insts_about(Topic::Select).collect();
        for select in selects {
            if context.work(1) {
                self.unbox_select(editor, context, select);
            }
        }
        editor.version() != before
    }

    fn add_twin(
        &mut self,
        editor: &mut Editor<'_>,
        context: &mut Context,
        cfg: &Cfg,
        block: Block,
        position: usize,
    ) {
        let param = editor.params(block)[position];
        let Some((tag, raw)) = only_tag(editor, param) else { return };
        // The twin must be boxed again. If that allocates, it must save a box on some edge.
        let saves_a_box = cfg.incoming(block).iter().any(|&edge| {
            let arg = editor.resolve(editor.edge_args(edge)[position]);
            boxed_payload(editor, arg, tag).is_some()
        });
        if (editor.module().tag(tag).is_allocated() && !saves_a_box) || !context.decide() {
            return;
        }
        let twins: Words = raw.iter().map(|&ty| editor.add_param(block, ty)).collect();
        let boxed = NewInst::new(boxing(editor.module(), tag), &twins);
        let boxed = editor.insert_value(Position::Start(block), boxed);
        if let Some(name) = chosen_name(editor.value_name(param)) {
            editor.set_value_name(twins[0], &name);
        }
        editor.replace(param, boxed);
        self.params.push((block, position, tag));
        self.replaced.push(param);
        context.remark(|| {
            let raw = if raw.len() == 1 { raw[0].repr().name() } else { "pair" };
            let message = format!("a block parameter now carries a raw {raw} instead of a box");
            Remark::new(Outcome::Done, "unboxed", editor.defining_inst(boxed), message)
        });
    }

    fn unbox_select(&mut self, editor: &mut Editor<'_>, context: &mut Context, select: Inst) {
        editor.resolve_args(select);
        let &[condition, if_true, if_false] = editor.args(select) else { return };
        let Some((tag, _)) = only_tag(editor, if_true) else { return };
        let options = [if_true, if_false].map(|option| boxed_payload(editor, option, tag));
        if let [Some(if_true), Some(if_false)] = options
            && context.decide()
        {
            let choose = |(if_true, if_false)| {
                let args = [condition, if_true, if_false];
                let raw = NewInst::new(Op::Select, &args).made_from(editor, select);
                editor.insert_value(Position::Before(select), raw)
            };
            let raw: Words = if_true.into_iter().zip(if_false).map(choose).collect();
            editor.rewrite(select, boxing(editor.module(), tag), &raw);
        }
    }

    /// The payload of a value. `place` is told whether the value's own type has the tag; if not, it
    /// has it only on the edge.
    fn payload(
        &mut self,
        editor: &mut Editor<'_>,
        value: Value,
        tag: Tag,
        place: impl FnOnce(&mut Editor<'_>, bool) -> Position,
    ) -> Words {
        boxed_payload(editor, value, tag).unwrap_or_else(|| {
            let is_sure = editor.module().is_subtype(editor.type_of(value), Type::any(tag));
            let position = place(editor, is_sure);
            // Tests and guards will fold on the new box, even if nothing uses the payload. The `rely`
            // keeps the guard that gave the value its tag.
            if is_sure {
                self.folder.rely(editor, value, Type::any(tag));
            } else {
                editor.insert(position, NewInst::new(Op::Rely(Type::any(tag)), &[value]));
            }
            let second = editor.module().tag(tag).second().map(|_| Op::UnboxSecond(tag));
            let ops = [Op::Unbox(tag)].into_iter().chain(second);
            ops.map(|op| editor.insert_value(position, NewInst::new(op, &[value]))).collect()
        })
    }
}

/// The one tag that an `any` can have, and the types of its payload.
fn only_tag(editor: &Editor<'_>, value: Value) -> Option<(Tag, Words<Type>)> {
    let (module, ty) = (editor.module(), editor.type_of(value));
    let tag = module.possible_tags(ty).single().filter(|_| ty.repr() == Repr::Any)?;
    let decl = Some(module.tag(tag)).filter(|decl| !decl.is_opaque())?;
    let first = Type::of(decl.payload()?).with_tags(tag).with_layout(ty.layout());
    Some((tag, [first].into_iter().chain(decl.second().map(Type::of)).collect()))
}

fn boxing(module: &Module, tag: Tag) -> Op {
    if module.tag(tag).second().is_some() { Op::BoxPair(tag) } else { Op::Box(tag) }
}

fn boxed_payload(editor: &Editor<'_>, value: Value, tag: Tag) -> Option<Words> {
    let op = boxing(editor.module(), tag);
    let inst = editor.defining_inst(value).filter(|&inst| editor.op(inst) == op)?;
    Some(editor.args(inst).into())
}
