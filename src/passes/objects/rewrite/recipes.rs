//! Frame states. The steps draft their recipes, which are written once the variables are solved, so
//! that defaults can be left out and an unchanged recipe shared with the exit before.

use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Rewriter;
use super::variables::Cell;
use crate::analysis::{Cfg, Reaching};
use crate::ir::{
    FieldRole, Frame, Inst, Layout, Operand, Recipe, RecipeData, Repr, State, StateData, Tag,
    Value, Virtual,
};
use crate::passes::objects::form::{Object, Part, ShapeId};
use crate::passes::objects::plan::{Held, Symbol};

/// What a name stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Role {
    /// The object in this shape. Zero is the one shape of an object that has no choice.
    Built(ShapeId),
    /// The choice between this shape and the alternatives before it.
    Choice(ShapeId),
}

#[derive(Clone, Copy)]
enum Source {
    Name(Virtual),
    Read(Reaching),
    /// An object of the same state.
    Held(Object, Repr),
}

enum Kind {
    Object {
        layout: Layout,
        frozen: bool,
        parts: Range<usize>,
    },
    Box(Tag, Virtual),
    /// The second if the value is true.
    Choice(Value, [Source; 2]),
}

struct Draft {
    inst: Inst,
    held: Range<usize>,
    recipes: Range<usize>,
}

#[derive(Default)]
pub(super) struct Drafts {
    states: Vec<Draft>,
    held: Vec<(Object, Repr, Source)>,
    recipes: Vec<(Virtual, Kind)>,
    parts: Vec<(Part, Source)>,
    names: FxHashMap<(Object, Role, Repr), Virtual>,
    /// By name: the number of states drafted when it was last bound.
    bound: Vec<usize>,
}

impl Drafts {
    /// Moves the draft of an instruction, if it has one, to its stand-in.
    pub(super) fn hand_over(&mut self, old: Inst, new: Inst) {
        if let Some(last) = self.states.last_mut().filter(|last| last.inst == old) {
            last.inst = new;
        }
    }
}

/// What the states written so far offer for sharing.
#[derive(Default)]
struct Written {
    /// By object, as a `ref` and as an `any`, in the current state.
    operands: Vec<[Option<Operand>; 2]>,
    /// By name.
    recipes: Vec<Option<Recipe>>,
    /// By the original frame.
    frames: Vec<Option<Frame>>,
    state: Option<State>,
}

impl<'a> Rewriter<'_, '_, 'a> {
    pub(super) fn describe(&mut self, held: &[Held<'a>]) {
        let (first_held, first_recipe) = (self.states.held.len(), self.states.recipes.len());
        for &Held { object, repr, record } in held {
            let mut source =
                record.form.real.map(|_| Source::Read(self.read(object, Cell::Real(repr))));
            for shape in record.alternatives().shapes.iter() {
                let built = Source::Name(self.draft_object(Held { object, repr, record }, shape));
                source = Some(source.map_or(built, |other| {
                    let (name, selector) = (
                        self.name(object, Role::Choice(shape), repr),
                        self.is_selected(object, Some(shape)),
                    );
                    self.states.recipes.push((name, Kind::Choice(selector, [other, built])));
                    Source::Name(name)
                }));
            }
            self.states.held.push((object, repr, source.expect("an object is virtual or real")));
        }
        let (held, recipes) =
            (first_held..self.states.held.len(), first_recipe..self.states.recipes.len());
        self.states.states.push(Draft { inst: self.inst(), held, recipes });
    }

    fn name(&mut self, object: Object, role: Role, repr: Repr) -> Virtual {
        *self.states.names.entry((object, role, repr)).or_insert_with(|| self.editor.add_virtual())
    }

    fn draft_object(&mut self, Held { object, repr, record }: Held<'a>, id: ShapeId) -> Virtual {
        let (module, shape) = (self.module, self.plan.shapes.get(id));
        // A name that outlasts changes of shape lets frames and the recipes of owners be shared.
        let role = Role::Built(if record.is_conditional() { id } else { ShapeId(0) });
        let name = self.name(object, role, Repr::Ref);
        self.states.bound.resize(self.editor.virtual_bound(), 0);
        let state = self.states.states.len() + 1;
        if std::mem::replace(&mut self.states.bound[name.index()], state) != state {
            let first = self.states.parts.len();
            for part in shape.parts(module) {
                let source = match record.link(part) {
                    Some(link) => Source::Held(link.object, part.decl(module).ty().repr()),
                    None => Source::Read(self.read(object, Cell::Part(part))),
                };
                self.states.parts.push((part, source));
            }
            let kind = Kind::Object {
                layout: shape.layout,
                frozen: shape.frozen,
                parts: first..self.states.parts.len(),
            };
            self.states.recipes.push((name, kind));
        }
        if repr == Repr::Ref {
            return name;
        }
        let boxed = self.name(object, role, Repr::Any);
        self.states.recipes.push((boxed, Kind::Box(module.layout(shape.layout).tag(), name)));
        boxed
    }

    pub(super) fn write_states(&mut self, cfg: &Cfg) {
        let drafts = std::mem::take(&mut self.states);
        if drafts.states.is_empty() {
            return;
        }
        let mut written = Written {
            operands: vec![[None; 2]; self.plan.assumed.objects.len()],
            recipes: vec![None; self.editor.virtual_bound()],
            frames: vec![None; self.editor.frame_bound()],
            state: None,
        };
        let (mut pending, mut bindings) = (Vec::new(), Vec::new());
        for draft in &drafts.states {
            for &(object, repr, source) in &drafts.held[draft.held.clone()] {
                written.operands[object.index()][usize::from(repr == Repr::Any)] =
                    Some(self.operand(&written, cfg, source));
            }
            let old = self.editor.state_of(draft.inst).expect("only a state is described");
            let frame = self.write_frames(&mut written, old);
            pending.clear();
            pending.extend_from_slice(self.editor.state(old).pending());
            pending.iter_mut().for_each(|store| store.1 = self.translate(&written, store.1));
            bindings.clear();
            bindings.extend_from_slice(self.editor.state(old).bindings());
            bindings
                .iter_mut()
                .for_each(|binding| binding.1 = self.rewrite_recipe(&mut written, *binding));
            for (name, kind) in &drafts.recipes[draft.recipes.clone()] {
                bindings.push((*name, self.write_recipe(&mut written, cfg, &drafts, *name, kind)));
            }
            let data = StateData::new(frame).with_pending(&pending).with_bindings(&bindings);
            let state = written
                .state
                .filter(|&last| self.editor.state(last) == data)
                .unwrap_or_else(|| self.editor.add_state(data));
            written.state = Some(state);
            self.editor.set_state(draft.inst, state);
        }
    }

    fn operand(&mut self, written: &Written, cfg: &Cfg, source: Source) -> Operand {
        match source {
            Source::Name(name) => Operand::Virtual(name),
            Source::Read(read) => {
                let value = self.variables.repair.value(self.editor, cfg, read);
                self.editor.resolve(value).into()
            }
            Source::Held(object, repr) => written.operands[object.index()]
                [usize::from(repr == Repr::Any)]
            .expect("the sweep lists all that is held"),
        }
    }

    /// What stands for an operand of the original state.
    fn translate(&self, written: &Written, operand: Operand) -> Operand {
        let Some(value) = operand.value() else { return operand };
        let Some(&Symbol::Object(object)) = self.plan.symbols.get(value.index()) else {
            return operand;
        };
        match written.operands[object.index()][usize::from(self.editor.repr(value) == Repr::Any)]
            .expect("the sweep lists all that is held")
        {
            Operand::Value(real) => operand.map(|_| real),
            name => name,
        }
    }

    fn write_frames(&mut self, written: &mut Written, state: State) -> Frame {
        let frames: SmallVec<[Frame; 8]> = self.editor.frames(state).collect();
        let innermost =
            frames.into_iter().rev().fold(None, |parent, frame| {
                let values = self.editor.frame(frame).values().iter();
                let values: SmallVec<[Operand; 16]> =
                    values.map(|&operand| self.translate(written, operand)).collect();
                let fits = |&frame: &Frame| {
                    self.editor.frame(frame).parent() == parent
                        && self.editor.frame(frame).values() == &values[..]
                };
                let reused =
                    [Some(frame), written.frames[frame.index()]].into_iter().flatten().find(fits);
                Some(*written.frames[frame.index()].insert(
                    reused.unwrap_or_else(|| self.editor.vary_frame(frame, parent, &values)),
                ))
            });
        innermost.expect("a state has a frame")
    }

    /// A recipe from an earlier pass may hold an object that has now become virtual too.
    fn rewrite_recipe(
        &mut self,
        written: &mut Written,
        (name, recipe): (Virtual, Recipe),
    ) -> Recipe {
        let old = self.editor.recipe(recipe);
        if old.operands().all(|operand| self.translate(written, operand) == operand) {
            return recipe;
        }
        let operands: Vec<Operand> =
            old.operands().map(|operand| self.translate(written, operand)).collect();
        let fields: Vec<_>;
        let data = match old {
            RecipeData::Object { layout, fields: old_fields, frozen, .. } => {
                fields = old_fields
                    .iter()
                    .zip(&operands)
                    .map(|(field, &operand)| (field.0, operand))
                    .collect();
                RecipeData::Object {
                    layout,
                    fields: &fields,
                    elements: &operands[fields.len()..],
                    frozen,
                }
            }
            RecipeData::Box(tag, _) => RecipeData::Box(tag, operands[0]),
            RecipeData::Same(_) => RecipeData::Same(operands[0]),
            RecipeData::Choice(selector, _) => RecipeData::Choice(selector, &operands[1..]),
        };
        self.share(written, name, data)
    }

    fn write_recipe(
        &mut self,
        written: &mut Written,
        cfg: &Cfg,
        drafts: &Drafts,
        name: Virtual,
        kind: &Kind,
    ) -> Recipe {
        match *kind {
            Kind::Box(tag, object) => {
                self.share(written, name, RecipeData::Box(tag, Operand::Virtual(object)))
            }
            Kind::Choice(selector, options) => {
                let options = options.map(|source| self.operand(written, cfg, source));
                self.share(written, name, RecipeData::Choice(selector, &options))
            }
            Kind::Object { layout, frozen, ref parts } => {
                let (mut fields, mut elements) =
                    (SmallVec::<[_; 8]>::new(), SmallVec::<[_; 8]>::new());
                let mut needed_elements = 0;
                for &(part, source) in &drafts.parts[parts.clone()] {
                    let (decl, operand) =
                        (part.decl(self.module), self.operand(written, cfg, source));
                    let is_default = operand.value().and_then(|value| self.editor.as_const(value))
                        == Some(decl.default());
                    match part {
                        Part::Field(_)
                            if is_default
                                && !decl.is_required()
                                && decl.role() != FieldRole::Optional => {}
                        Part::Field(field) => fields.push((field, operand)),
                        Part::Element(..) => {
                            elements.push(operand);
                            needed_elements =
                                if is_default { needed_elements } else { elements.len() };
                        }
                    }
                }
                self.share(
                    written,
                    name,
                    RecipeData::Object {
                        layout,
                        fields: &fields,
                        elements: &elements[..needed_elements],
                        frozen,
                    },
                )
            }
        }
    }

    fn share(&mut self, written: &mut Written, name: Virtual, data: RecipeData<'_>) -> Recipe {
        let last = &mut written.recipes[name.index()];
        let recipe = last
            .filter(|&last| self.editor.recipe(last) == data)
            .unwrap_or_else(|| self.editor.add_recipe(data));
        *last.insert(recipe)
    }
}
