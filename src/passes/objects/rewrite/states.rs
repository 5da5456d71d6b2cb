//! Writes the drafted frame states, once the variables are solved, so that defaults can be left out
//! and an unchanged frame or recipe shared with the exit before.

use smallvec::SmallVec;

use super::drafts::{Draft, DraftRecipe, Drafts, Kind, Source};
use crate::analysis::{Cfg, SsaRepair};
use crate::ir::{
    Const, Editor, FieldRole, Frame, Layout, Operand, Recipe, RecipeData, SideTable, Slot, State,
    StateData, Value, Virtual,
};
use crate::passes::manager::Interrupt;
use crate::passes::objects::heap::Part;
use crate::passes::objects::plan::{Plan, Symbol, View};
use crate::passes::objects::sparse::Index;

/// What the states written so far offer for sharing.
#[derive(Default)]
pub(super) struct Written {
    /// What stands for each object in the current state.
    operands: SideTable<View, Option<Operand>>,
    recipes: SideTable<Virtual, Option<Recipe>>,
    /// Counts the changes to `operands`. What was written since the last one is still right.
    epoch: u32,
    /// The latest rewritten form of each original frame, and of each drafted recipe, with its epoch.
    frames: SideTable<Frame, Option<(Frame, u32)>>,
    drafted: SideTable<DraftRecipe, Option<(Recipe, u32)>>,
    state: Option<State>,
    // The lists of the current state.
    pending: Vec<(Slot, Operand)>,
    bindings: Vec<(Virtual, Recipe)>,
}

pub(super) fn write(
    editor: &mut Editor<'_>,
    plan: &Plan<'_>,
    drafts: &Drafts,
    repair: &mut SsaRepair,
    cfg: &Cfg,
    written: &mut Written,
    interrupt: &Interrupt,
) -> Option<()> {
    written.operands.clear();
    written.recipes.clear();
    written.frames.clear();
    written.drafted.clear();
    (written.state, written.epoch) = (None, 0);
    let mut writer = Writer { editor, symbols: &plan.symbols, drafts, repair, cfg, written };
    let (mut held_start, mut bindings_start) = (0, 0);
    for &Draft { inst, held_end, bindings_end } in &drafts.states {
        interrupt.check()?;
        for &(view, source) in &drafts.held[held_start..held_end as usize] {
            let operand = writer.operand(source);
            let old = writer.written.operands[view].replace(operand);
            writer.written.epoch += u32::from(old.is_some_and(|old| old != operand));
        }
        let old = writer.editor.state_of(inst).expect("only a state is described");
        let new = writer.state(old, &drafts.bindings[bindings_start..bindings_end as usize]);
        writer.editor.set_state(inst, new);
        (held_start, bindings_start) = (held_end as usize, bindings_end as usize);
    }
    Some(())
}

struct Writer<'w, 'e> {
    editor: &'w mut Editor<'e>,
    symbols: &'w SideTable<Value, Symbol>,
    drafts: &'w Drafts,
    repair: &'w mut SsaRepair,
    cfg: &'w Cfg,
    written: &'w mut Written,
}

impl Writer<'_, '_> {
    /// The state with its objects named, and the `drafted` recipes bound too.
    fn state(&mut self, old: State, drafted: &[DraftRecipe]) -> State {
        let frame = self.frames(old);
        self.written.pending.clear();
        for &(slot, operand) in self.editor.state(old).pending() {
            self.written.pending.push((slot, self.translate(operand)));
        }
        self.written.bindings.clear();
        // The new locks are bound first. Any lock that an earlier pass has put off was taken after
        // those that it left real.
        let is_lock =
            |&&draft: &&DraftRecipe| matches!(self.drafts.recipes[draft].1, Kind::Locked(..));
        let (locks, others) = drafted.split_at(drafted.iter().take_while(is_lock).count());
        self.bind_drafts(locks);
        for position in 0..self.editor.state(old).bindings().len() {
            let (name, recipe) = self.editor.state(old).bindings()[position];
            let recipe = self.old_recipe(name, recipe);
            self.written.bindings.push((name, recipe));
        }
        self.bind_drafts(others);
        let Written { pending, bindings, state: last, .. } = &mut *self.written;
        let data = StateData::new(frame).with_pending(pending).with_bindings(bindings);
        let same = last.filter(|&last| self.editor.state(last) == data);
        *last.insert(same.unwrap_or_else(|| self.editor.add_checked_state(data)))
    }

    #[inline]
    fn bind_drafts(&mut self, drafted: &[DraftRecipe]) {
        for &draft in drafted {
            let (name, kind) = self.drafts.recipes[draft];
            let recipe = self
                .current(self.written.drafted[draft])
                .unwrap_or_else(|| self.new_recipe(name, kind));
            self.written.drafted[draft] = Some((recipe, self.written.epoch));
            self.written.bindings.push((name, recipe));
        }
    }

    /// What was written earlier, unless some object has had another operand since.
    fn current<T>(&self, earlier: Option<(T, u32)>) -> Option<T> {
        earlier.filter(|earlier| earlier.1 == self.written.epoch).map(|earlier| earlier.0)
    }

    fn operand(&mut self, source: Source) -> Operand {
        match source {
            Source::Name(name) => Operand::Virtual(name),
            Source::Read(read) => {
                let value = self.repair.value(self.editor, self.cfg, read);
                self.editor.resolve(value).into()
            }
            Source::Held(view) => self.held(view),
        }
    }

    fn held(&self, view: View) -> Operand {
        self.written.operands[view].expect("the sweep lists all that is held")
    }

    /// What stands for an operand of the original state.
    fn translate(&self, operand: Operand) -> Operand {
        let Some(value) = operand.value() else { return operand };
        let Some(object) = self.symbols[value].object() else { return operand };
        match self.held(View::of(object, self.editor.repr(value))) {
            Operand::Value(real) => operand.map(|_| real),
            name => name,
        }
    }

    /// Rewrites the frames of a state, and returns the innermost.
    fn frames(&mut self, state: State) -> Frame {
        let (mut stale, mut outer) = (SmallVec::<[Frame; 32]>::new(), None);
        for frame in self.editor.frames(state) {
            outer = self.current(self.written.frames[frame]);
            if outer.is_some() {
                break;
            }
            stale.push(frame);
        }
        let innermost = stale.iter().rfold(outer, |parent, &frame| Some(self.frame(frame, parent)));
        innermost.expect("a state has a frame")
    }

    fn frame(&mut self, old: Frame, parent: Option<Frame>) -> Frame {
        let values = self.editor.frame(old).values().iter();
        let values: SmallVec<[Operand; 16]> =
            values.map(|&operand| self.translate(operand)).collect();
        let last = self.written.frames[old].map(|last| last.0);
        let same = [Some(old), last].into_iter().flatten().find(|&frame| {
            let data = self.editor.frame(frame);
            data.parent() == parent && data.values() == &values[..]
        });
        let new = same.unwrap_or_else(|| self.editor.vary_frame(old, parent, &values));
        self.written.frames[old] = Some((new, self.written.epoch));
        new
    }

    /// A recipe from an earlier pass may hold an object that has now become virtual too.
    fn old_recipe(&mut self, name: Virtual, recipe: Recipe) -> Recipe {
        let old = self.editor.recipe(recipe);
        let operands: SmallVec<[Operand; 8]> =
            old.operands().map(|operand| self.translate(operand)).collect();
        match old.operands().eq(operands.iter().copied()) {
            true => recipe,
            false => self.share(name, old.with_operands(&operands, &mut SmallVec::new())),
        }
    }

    fn new_recipe(&mut self, name: Virtual, kind: Kind) -> Recipe {
        match kind {
            Kind::Object { layout, frozen, is_sparse, parts } => {
                let parts = self.drafts.parts(parts);
                if is_sparse {
                    self.sparse_array(name, layout, parts)
                } else {
                    self.object(name, layout, frozen, parts)
                }
            }
            Kind::Box(tag, object) => match self.editor.module().tag(tag).second() {
                None => self.share(name, RecipeData::Box(tag, Operand::Virtual(object))),
                // No defined run chooses this, since `box_pair` does not keep an object virtual.
                Some(repr) => {
                    let zero = self.editor.constant(Const::zero(repr)).into();
                    self.share(name, RecipeData::BoxPair(tag, &[Operand::Virtual(object), zero]))
                }
            },
            Kind::Locked(enter, object) => {
                self.share(name, RecipeData::Locked(enter, self.held(object)))
            }
            Kind::Choice(selector, options) => {
                let options = options.map(|source| self.operand(source));
                self.share(name, RecipeData::Choice(selector, &options))
            }
        }
    }

    fn object(
        &mut self,
        name: Virtual,
        layout: Layout,
        frozen: bool,
        parts: &[(Part, Source)],
    ) -> Recipe {
        let (mut fields, mut elements) = (SmallVec::<[_; 8]>::new(), SmallVec::<[_; 8]>::new());
        let mut needed_elements = 0;
        for &(part, source) in parts {
            let operand = if part.counts_given_elements(self.editor.module()) {
                let length =
                    parts.iter().filter(|part| matches!(part.0, Part::Element(..))).count();
                self.editor.constant(length as i64).into()
            } else {
                self.operand(source)
            };
            let is_needed = self.is_needed(part, operand);
            match part {
                Part::Field(field) => fields.extend(is_needed.then_some((field, operand))),
                Part::Element(..) => {
                    elements.push(operand);
                    needed_elements = if is_needed { elements.len() } else { needed_elements };
                }
            }
        }
        self.share(name, RecipeData::object(layout, &fields, &elements[..needed_elements], frozen))
    }

    fn sparse_array(&mut self, name: Virtual, layout: Layout, parts: &[(Part, Source)]) -> Recipe {
        let (mut fields, mut elements) =
            (SmallVec::<[_; 8]>::new(), SmallVec::<[[Operand; 2]; 8]>::new());
        let array = self.editor.module().array(layout).expect("it has elements");
        let default = self.editor.module().field(array.elements()).default();
        let default = Operand::from(self.editor.constant(default));
        let (mut rest, mut parts) = (default, parts.iter());
        while let Some(&(part, source)) = parts.next() {
            let operand = self.operand(source);
            match part.index() {
                None => {
                    fields.extend(self.is_needed(part, operand).then_some((part.field(), operand)))
                }
                Some(Index::Constant(index)) => {
                    elements.push([self.editor.constant(i64::from(index)).into(), operand])
                }
                Some(Index::Key(_)) => elements
                    .push([operand, self.operand(parts.next().expect("its value follows").1)]),
                Some(Index::Rest) => rest = operand,
            }
        }
        elements.retain(|element| element[1] != rest);
        let data = match (rest != default).then_some(rest) {
            None if elements.is_empty() => RecipeData::object(layout, &fields, &[], false),
            rest => RecipeData::sparse_array(layout, &fields, &elements, rest),
        };
        self.share(name, data)
    }

    /// Whether a recipe must list a part that holds this.
    #[inline]
    fn is_needed(&self, part: Part, operand: Operand) -> bool {
        let decl = part.decl(self.editor.module());
        operand.value().and_then(|value| self.editor.as_const(value)) != Some(decl.default())
            || decl.is_required()
            || decl.role() == FieldRole::Optional
    }

    fn share(&mut self, name: Virtual, data: RecipeData<'_>) -> Recipe {
        let last = &mut self.written.recipes[name];
        let same = last.filter(|&last| self.editor.recipe(last) == data);
        *last.insert(same.unwrap_or_else(|| self.editor.add_recipe(data)))
    }
}
