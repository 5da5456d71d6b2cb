//! What each use demands of its operand.

use smallvec::SmallVec;

use super::graph::Source;
use crate::ir::{
    Demand, EntitySet, Field, Inst, Op, Operand, Recipe, RecipeData, Type, Value, ValueDef, Virtual,
};

type Binding = (Virtual, Recipe);

/// A managed operand that something relies on, the type relied on, and the user.
pub(super) type Use = (Value, Type, Inst);

/// Returns a visitor of instructions, which adds their uses to `found`.
pub(super) fn collector<'a>(
    source: Source<'a>,
    seen_recipes: &'a mut EntitySet<Recipe>,
    found: &'a mut Vec<Use>,
) -> impl FnMut(Inst, Op, &[Value]) {
    let mut uses = Uses { source, found };
    seen_recipes.clear();
    let mut previous: &[Binding] = &[];
    move |inst, op, args| {
        uses.of_arguments(inst, op, args);
        if source.types.module.counts_references() {
            uses.of_counting(inst);
        }
        let state = source.function.state_of(inst).map(|state| source.function.state(state));
        if let Some(bindings @ [_, ..]) = state.map(|state| state.bindings()) {
            // A list that extends the previous one shares its memory. Reading each whole would be
            // quadratic in a chain of them.
            let is_shared = std::ptr::eq(bindings.as_ptr(), previous.as_ptr());
            let known = if is_shared { previous.len().min(bindings.len()) } else { 0 };
            uses.of_recipes(inst, &bindings[known..], seen_recipes);
            previous = bindings;
        }
    }
}

struct Uses<'a> {
    source: Source<'a>,
    found: &'a mut Vec<Use>,
}

impl Uses<'_> {
    #[inline]
    fn needs(&mut self, inst: Inst, value: Value, ty: Type) {
        if ty != ty.repr().into() {
            self.found.push((value, ty, inst));
        }
    }

    fn needs_each(&mut self, inst: Inst, values: &[Value], types: impl IntoIterator<Item = Type>) {
        values.iter().zip(types).for_each(|(&value, ty)| self.needs(inst, value, ty));
    }

    /// A use that declares nothing relies on all that is known.
    fn needs_everything(&mut self, inst: Inst, values: &[Value]) {
        values
            .iter()
            .for_each(|&value| self.needs(inst, value, self.source.function.type_of(value)));
    }

    #[inline]
    fn of_arguments(&mut self, inst: Inst, op: Op, args: &[Value]) {
        let Source { types, function, .. } = self.source;
        let module = types.module;
        let owner = |field: Field| module.layout_type(module.field(field).layout());
        let contents = |field: Field| module.field(field).ty();
        match op {
            Op::Load(field)
            | Op::LoadElement(field)
            | Op::LoadWeak(field)
            | Op::HasField(field)
            | Op::RemoveField(field) => self.needs(inst, args[0], owner(field)),
            Op::Store(field) | Op::AddField(field) | Op::StoreWeak(field) => {
                self.needs_each(inst, args, [owner(field), contents(field)])
            }
            Op::StoreElement(field) => {
                self.needs_each(inst, args, [owner(field), Type::I64, contents(field)])
            }
            Op::Fill(field) => {
                self.needs_each(inst, args, [owner(field), Type::I64, Type::I64, contents(field)])
            }
            Op::Copy(field, source) => {
                self.needs_each(inst, args, [owner(field), Type::I64, owner(source)])
            }
            Op::New(layout) => {
                self.needs_each(inst, args, module.given_fields(layout).map(contents))
            }
            Op::HasLayout(_) | Op::IsFrozen => {
                self.needs(inst, args[0], Type::REF.with_tags(module.object_tags()))
            }
            Op::StoreGlobal(global) => self.needs(inst, args[0], module.global(global).ty()),
            Op::Unbox(tag) | Op::UnboxSecond(tag) => self.needs(inst, args[0], Type::any(tag)),
            Op::Box(tag) | Op::BoxPair(tag) => {
                self.needs(inst, args[0], Type::of(function.repr(args[0])).with_tags(tag))
            }
            Op::Rely(ty) => self.needs(inst, args[0], ty),
            Op::Return => self.needs_each(inst, args, function.result_types().iter().copied()),
            Op::Call(callee, _) => {
                self.needs_each(inst, args, module.func(callee).params().iter().copied())
            }
            Op::CallClosure(field, _) => {
                self.needs(inst, args[0], owner(field));
                self.needs_everything(inst, args);
            }
            Op::Host(host_op, _) => {
                for (position, &value) in args.iter().enumerate() {
                    let Some(param) = module.host_op(host_op).param(position) else { continue };
                    self.needs(inst, value, param.ty());
                    match param.demand() {
                        Demand::Everything => self.needs_everything(inst, &[value]),
                        Demand::Category(category) if param.ty().repr().is_managed() => {
                            self.needs(
                                inst,
                                value,
                                types.within(category, self.source.type_of(value)),
                            );
                        }
                        Demand::Category(_) | Demand::Declared => {}
                    }
                }
            }
            Op::PutStack(slot) if function.slots().aliased().contains(slot) => {
                self.needs_everything(inst, args)
            }
            // Its result claims the types of both.
            Op::GuardValue if function.as_const(args[1]).is_none() => {
                self.needs_everything(inst, args)
            }
            Op::Compare(_) | Op::GuardValue => {
                if function.repr(args[0]).is_managed() && self.may_compare_boxes(args) {
                    self.needs_everything(inst, args);
                }
            }
            Op::SetLayout(layout) => {
                self.needs(inst, args[0], module.layout_type(layout));
                self.needs_everything(inst, args);
            }
            Op::Freeze => {
                self.needs(inst, args[0], Type::REF.with_tags(module.object_tags()));
                self.needs_everything(inst, args);
            }
            // These take any value, or pass a demand on through the graph.
            Op::Select
            | Op::IsType(_)
            | Op::GuardType(_)
            | Op::Assume(_)
            | Op::PutStack(_)
            | Op::KeepAlive
            | Op::Retain
            | Op::Release
            | Op::AssertVirtual
            | Op::Throw => {}
            // The commonest operations have no managed argument.
            Op::Unary(_) | Op::Binary(_) | Op::Checked(_) | Op::Guard(_) | Op::Branch => {}
            _ => self.needs_everything(inst, args),
        }
    }

    /// A retain or a release needs to know only that a value is not counted, to cost nothing. The
    /// function will retain what it hands over, and release what it gets from anywhere but its
    /// caller.
    fn of_counting(&mut self, inst: Inst) {
        let Source { types, function, .. } = self.source;
        let (module, args) = (types.module, function.args(inst));
        let is_guard = matches!(function.op(inst), Op::GuardType(_));
        let is_param =
            |value| matches!(function.def(value), ValueDef::Param(it, _) if it == function.entry());
        let taken = (0..args.len()).filter(|&at| function.takes_over(inst, at, module));
        let guarded = function.result(inst).filter(|_| is_guard && !is_param(args[0]));
        for value in taken.map(|position| args[position]).chain(guarded) {
            if function.repr(value).is_managed() && !module.may_be_counted(function.type_of(value))
            {
                self.needs(inst, value, types.uncounted());
            }
        }
        // The lifetime of such a value has not been anchored, so it must not become a watched object.
        if module.has_watched_layouts()
            && (is_guard || matches!(function.op(inst), Op::GetStack(..)))
        {
            let is_unanchored = |&value: &Value| !module.may_reach_watched(function.type_of(value));
            function
                .results(inst)
                .filter(is_unanchored)
                .for_each(|it| self.needs_everything(inst, &[it]));
        }
    }

    /// Whether wider types could make this a comparison of two objects without identity.
    fn may_compare_boxes(&self, args: &[Value]) -> bool {
        let Source { types, function, .. } = self.source;
        let module = types.module;
        let is_plain_constant = |&value: &Value| {
            function.as_const(value).is_some() && !module.may_be_object(function.type_of(value))
        };
        let is_incomparable = |tag| !module.tag(tag).is_comparable();
        !args.iter().any(is_plain_constant)
            && (module.has_layout_without_identity()
                || module.object_tags().iter().any(is_incomparable))
    }

    /// An exit takes any value, but the fields that it fills have types.
    #[inline]
    fn of_recipes(&mut self, inst: Inst, bindings: &[Binding], seen: &mut EntitySet<Recipe>) {
        let Source { types, function, .. } = self.source;
        for &(_, recipe) in bindings {
            if !seen.insert(recipe) {
                continue;
            }
            let data = function.recipe(recipe);
            let filled: Option<(_, _, SmallVec<[Operand; 8]>)> = match data {
                RecipeData::Object { layout, fields, elements, .. } => {
                    Some((layout, fields, elements.into()))
                }
                RecipeData::SparseArray { layout, fields, elements, rest } => Some((
                    layout,
                    fields,
                    elements.iter().map(|&[_, element]| element).chain(rest).collect(),
                )),
                _ => None,
            };
            if let Some((layout, fields, elements)) = filled {
                let array = types.module.array(layout).into_iter();
                let elements =
                    array.flat_map(|array| elements.iter().map(move |&it| (array.elements(), it)));
                for (field, operand) in fields.iter().copied().chain(elements) {
                    if let Some(value) = operand.value() {
                        self.needs(inst, value, types.module.field(field).ty());
                    }
                }
            } else {
                // The operands of any other recipe keep their types. A `choice` or a `same` may fill any field.
                data.operands()
                    .filter_map(Operand::value)
                    .for_each(|value| self.needs_everything(inst, &[value]));
            }
        }
    }
}
