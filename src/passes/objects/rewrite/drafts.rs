//! The recipes of frame states, as the steps draft them before the variables are solved. Only what
//! differs from the state before takes memory.

use rustc_hash::FxHashMap;

use super::Rewriter;
use super::variables::Cell;
use crate::analysis::Reaching;
use crate::ir::{HostOp, Inst, Layout, Repr, SideTable, Store, Tag, Value, Virtual, entity};
use crate::passes::objects::heap::{Object, Part, ShapeId};
use crate::passes::objects::locks::HeldLock;
use crate::passes::objects::plan::{Held, View};
use crate::passes::objects::sparse::Index;
use crate::tables::{Frugal, wipe};

/// What a name stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Meaning {
    /// The object in this shape, or in its only one.
    Built(Option<ShapeId>),
    /// The choice between this shape and the alternatives before it.
    Choice(ShapeId),
    /// The choice between this alias and the alternatives before it.
    Alias(Object),
    /// The lock at this position among those that are held.
    Lock(usize),
}

/// Where an operand comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Name(Virtual),
    Read(Reaching),
    /// Another object that the same state holds.
    Held(View),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Object {
        layout: Layout,
        frozen: bool,
        is_sparse: bool,
        /// A range of `parts`. An element at a key is there twice: for its index, and then for its value.
        parts: (u32, u32),
    },
    Box(Tag, Virtual),
    Locked(HostOp, View),
    /// The second source if the value is true, and otherwise the first.
    Choice(Value, [Source; 2]),
}

entity!(pub(super) struct DraftRecipe "draft");

/// A state: its instruction, and where its shares of `held` and of `bindings` end.
pub(super) struct Draft {
    pub(super) inst: Inst,
    pub(super) held_end: u32,
    pub(super) bindings_end: u32,
}

#[derive(Default)]
pub(super) struct Drafts {
    pub(super) states: Vec<Draft>,
    /// Each view whose source differs from the one that it had last.
    pub(super) held: Vec<(View, Source)>,
    pub(super) bindings: Vec<DraftRecipe>,
    pub(super) recipes: Store<DraftRecipe, (Virtual, Kind)>,
    parts: Vec<(Part, Source)>,
    names: FxHashMap<(Object, Meaning, Repr), Virtual>,
    last_source: SideTable<View, Option<Source>>,
    /// The position of the last state that bound each name, and the recipe that it bound it to.
    last_bound: SideTable<Virtual, Option<(u32, DraftRecipe)>>,
}

impl Drafts {
    pub(super) fn clear(&mut self) {
        self.states.clear();
        self.held.clear();
        self.bindings.clear();
        self.recipes.clear();
        self.parts.clear();
        wipe(&mut self.names);
        self.last_source.clear();
        self.last_bound.clear();
    }

    /// Moves the draft of an instruction, if it has one, to its stand-in.
    pub(super) fn hand_over(&mut self, old: Inst, new: Inst) {
        if let Some(last) = self.states.last_mut().filter(|last| last.inst == old) {
            last.inst = new;
        }
    }

    pub(super) fn parts(&self, (start, end): (u32, u32)) -> &[(Part, Source)] {
        &self.parts[start as usize..end as usize]
    }

    fn hold(&mut self, view: View, source: Source) {
        if self.last_source[view].replace(source) != Some(source) {
            self.held.add((view, source));
        }
    }

    fn is_bound(&self, name: Virtual) -> bool {
        self.last_bound[name].is_some_and(|last| last.0 == self.states.len() as u32)
    }

    /// Binds a name in the state being drafted, to its last recipe if that is the same. The parts of
    /// an object must be the latest in `parts`.
    fn bind(&mut self, name: Virtual, mut kind: Kind) -> Source {
        let last_recipe = self.last_bound[name].map(|last| last.1);
        let last = last_recipe.map(|recipe| self.recipes[recipe].1);
        if let (Kind::Object { parts, .. }, Some(Kind::Object { parts: old, .. })) =
            (&mut kind, last)
            && self.parts(*parts) == self.parts(old)
        {
            self.parts.truncate(parts.0 as usize);
            *parts = old;
        }
        let recipe = last_recipe
            .filter(|_| last == Some(kind))
            .unwrap_or_else(|| self.recipes.add((name, kind)));
        self.last_bound[name] = Some((self.states.len() as u32, recipe));
        self.bindings.add(recipe);
        Source::Name(name)
    }
}

impl<'a> Rewriter<'_, '_, 'a> {
    pub(super) fn describe_locks(&mut self, locks: &[HeldLock]) {
        for (position, lock) in locks.iter().enumerate() {
            let name = self.name(lock.object, Meaning::Lock(position), Repr::Ref);
            self.drafts.bind(name, Kind::Locked(lock.enter, View::of(lock.object, Repr::Ref)));
        }
    }

    pub(super) fn describe(&mut self, held: &[Held<'a>]) {
        for &Held { object, repr, record } in held {
            let mut source =
                record.form.real.map(|_| Source::Read(self.read(object, Cell::Real(repr))));
            for shape in record.alternatives().shapes.iter() {
                let built = self.draft_object(Held { object, repr, record }, shape);
                source = Some(source.map_or(built, |other| {
                    let name = self.name(object, Meaning::Choice(shape), repr);
                    let selector = self.is_selected(object, Some(shape));
                    self.drafts.bind(name, Kind::Choice(selector, [other, built]))
                }));
            }
            let mut source = source.expect("an object is virtual or real");
            for &alias in record.aliases {
                let (name, is_same) = (
                    self.name(object, Meaning::Alias(alias), repr),
                    self.is_same_and_virtual(object, record, alias),
                );
                source = self.drafts.bind(
                    name,
                    Kind::Choice(is_same, [source, Source::Held(View::of(alias, repr))]),
                );
            }
            self.drafts.hold(View::of(object, repr), source);
        }
        let (held_end, bindings_end) =
            (self.drafts.held.len() as u32, self.drafts.bindings.len() as u32);
        let inst = self.inst();
        self.drafts.states.add(Draft { inst, held_end, bindings_end });
    }

    fn name(&mut self, object: Object, meaning: Meaning, repr: Repr) -> Virtual {
        *self
            .drafts
            .names
            .entry((object, meaning, repr))
            .or_insert_with(|| self.editor.add_virtual())
    }

    fn draft_object(&mut self, Held { object, repr, record }: Held<'a>, id: ShapeId) -> Source {
        let (module, shape) = (self.module, self.shapes.get(id));
        // A name that outlasts changes of shape lets frames and the recipes of owners be shared.
        let meaning = Meaning::Built(record.is_conditional().then_some(id));
        let name = self.name(object, meaning, Repr::Ref);
        if !self.drafts.is_bound(name) {
            let first = self.drafts.parts.len() as u32;
            for part in shape.parts(module) {
                if let Some(Index::Key(_)) = part.index() {
                    let index = Source::Read(self.read(object, Cell::Key(part)));
                    self.drafts.parts.add((part, index));
                }
                let source = match record.link(part) {
                    Some(link) => {
                        Source::Held(View::of(link.object, part.decl(module).ty().repr()))
                    }
                    None => Source::Read(self.read(object, Cell::Part(part))),
                };
                self.drafts.parts.add((part, source));
            }
            let parts = (first, self.drafts.parts.len() as u32);
            self.drafts.bind(
                name,
                Kind::Object {
                    layout: shape.layout,
                    frozen: shape.frozen,
                    is_sparse: !shape.sparse.is_empty(),
                    parts,
                },
            );
        }
        if repr == Repr::Ref {
            return Source::Name(name);
        }
        let boxed = self.name(object, meaning, Repr::Any);
        self.drafts.bind(boxed, Kind::Box(module.layout(shape.layout).tag(), name))
    }
}
