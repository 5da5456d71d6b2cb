//! The tables, and how a function's frame states become them.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::ir::{
    Const, Field, FieldRole, Frame, Function, HostOp, Layout, Module, Operand, Recipe, RecipeData,
    Repr, Resume, SideTable, Slot, SlotSet, Span, State, Tag, Value, Virtual,
};

/// Where recovery finds an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Input(Value, Repr),
    Constant(u32),
    Name(Virtual),
}

/// The part of an object that is filled after allocation.
#[derive(Clone, Copy, Debug)]
pub(super) enum Part {
    Field(Field),
    Optional(Field),
    Element(Field, u32),
    /// The length of a sparse array. As `Operand`s there follow what its other elements hold, and then
    /// the index and the value of each that is listed. Unless it `is_filled`, those others hold the default.
    Sparse {
        elements: Field,
        listed: u32,
        is_filled: bool,
    },
    Operand,
}

/// A recipe, with an object's required fields kept apart from the parts that are filled in later.
#[derive(Clone, Copy, Debug)]
pub(super) enum Plan {
    Object { layout: Layout, required: Span, parts: Span, frozen: bool },
    Box(Tag, Source),
    BoxPair(Tag, [Source; 2]),
    Choice(Source, Span),
    Same(Source),
    Handed(u32, Source),
}

#[derive(Clone, Debug)]
pub(super) struct FrameEntry {
    pub(super) token: u64,
    pub(super) resume: Resume,
    pub(super) parent: Option<u32>,
    pub(super) base: Slot,
    pub(super) values: Span,
    pub(super) live: u32,
}

#[derive(Clone, Debug)]
pub(super) struct ExitEntry {
    pub(super) frame: u32,
    pub(super) pending: Span,
    pub(super) bindings: Span,
    pub(super) owned: Span,
    pub(super) locks: Span,
    /// Sorted, so that a value's position is found by bisection.
    pub(super) inputs: Span,
}

impl ExitEntry {
    #[inline]
    pub(super) fn has_only_frames(&self) -> bool {
        [self.pending, self.bindings, self.owned, self.locks].iter().all(|span| span.is_empty())
    }
}

/// All that the exits of one function rebuild, by the [`State`] of each.
///
/// A frame or a recipe that several states share is stored once, and what no instruction uses is
/// left out. The tables need neither the function nor the module afterwards.
#[derive(Clone, Debug, Default)]
pub struct Tables {
    /// Sorted by state.
    exits: Vec<(State, ExitEntry)>,
    pub(super) frames: Vec<FrameEntry>,
    pub(super) live_sets: Vec<SlotSet>,
    pub(super) plans: Vec<Plan>,
    pub(super) constants: Vec<Const>,
    pub(super) sources: Vec<Source>,
    pub(super) parts: Vec<(Part, Source)>,
    pub(super) pending: Vec<(Slot, Source)>,
    pub(super) bindings: Vec<(Virtual, u32)>,
    pub(super) inputs: Vec<Value>,
    pub(super) owned: Vec<Source>,
    pub(super) locks: Vec<(HostOp, Virtual)>,
}

impl Tables {
    /// The tables of every frame state that an instruction of a valid function holds.
    pub fn new(module: &Module, function: &Function) -> Self {
        let mut states: Vec<State> =
            function.all_insts().filter_map(|inst| function.state_of(inst)).collect();
        states.sort_unstable();
        states.dedup();
        let mut writer = Writer::new(function, module);
        states.into_iter().for_each(|state| writer.add_exit(state));
        writer.tables
    }

    /// The values that recovery may ask for at this state, each once and none a constant. A
    /// value's place in this list is the position by which it is asked for.
    ///
    /// The list is empty for a state that no instruction holds.
    #[inline]
    pub fn inputs(&self, state: State) -> &[Value] {
        self.exit(state).map_or(&[], |exit| exit.inputs.of(&self.inputs))
    }

    /// The memory that their entries take.
    pub fn size_in_bytes(&self) -> usize {
        size_of_val(&*self.exits)
            + size_of_val(&*self.frames)
            + size_of_val(&*self.live_sets)
            + size_of_val(&*self.plans)
            + size_of_val(&*self.constants)
            + size_of_val(&*self.sources)
            + size_of_val(&*self.parts)
            + size_of_val(&*self.pending)
            + size_of_val(&*self.bindings)
            + size_of_val(&*self.inputs)
            + size_of_val(&*self.owned)
            + size_of_val(&*self.locks)
    }

    /// A frame and its parents, innermost first.
    #[inline]
    pub(super) fn frames_from(&self, innermost: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(innermost), |&frame| self.frames[frame as usize].parent)
    }

    #[inline]
    pub(super) fn exit(&self, state: State) -> Option<&ExitEntry> {
        let position = self.exits.binary_search_by_key(&state, |exit| exit.0).ok()?;
        Some(&self.exits[position].1)
    }
}

/// A frame or a recipe that is in the tables.
#[derive(Clone, Copy)]
struct Stored {
    index: u32,
    /// Its names and the values that are not constants, each once. Every exit that shares it reads these.
    operands: Span,
}

struct Writer<'a> {
    function: &'a Function,
    module: &'a Module,
    tables: Tables,
    frames: SideTable<Frame, Option<Stored>>,
    plans: SideTable<Recipe, Option<Stored>>,
    /// What [`Stored::operands`] refer to.
    operands: Vec<Operand>,
    constants: FxHashMap<Const, u32>,
    /// By the address of a set in the function, which its frames may share.
    live_sets: FxHashMap<*const SlotSet, u32>,
    /// The recipe of each name in the state at hand, until the search for inputs reaches it.
    unreached: SideTable<Virtual, Option<Recipe>>,
    recent_pending: Span,
    recent_bindings: Span,
    recent_inputs: Span,
    recent_owned: Span,
}

impl<'a> Writer<'a> {
    fn new(function: &'a Function, module: &'a Module) -> Self {
        Self {
            function,
            module,
            tables: Tables::default(),
            frames: SideTable::new(),
            operands: Vec::new(),
            live_sets: FxHashMap::default(),
            plans: SideTable::new(),
            constants: FxHashMap::default(),
            unreached: SideTable::new(),
            recent_pending: Span::default(),
            recent_bindings: Span::default(),
            recent_inputs: Span::default(),
            recent_owned: Span::default(),
        }
    }

    fn add_exit(&mut self, state: State) {
        let data = self.function.state(state);
        let frame = self.frame_chain(state);
        let pending: Vec<_> =
            data.pending().iter().map(|&(slot, stored)| (slot, self.source(stored))).collect();
        let bindings: Vec<_> =
            data.bindings().iter().map(|&(name, recipe)| (name, self.plan(recipe))).collect();
        let owned: Vec<_> =
            self.function.owned_at(state).iter().map(|&operand| self.source(operand)).collect();
        let lock = |&(name, recipe): &(Virtual, Recipe)| match self.function.recipe(recipe) {
            RecipeData::Locked(enter, _) => Some((enter, name)),
            _ => None,
        };
        let bound = if self.module.has_locks() { data.bindings() } else { &[] };
        let locks: Vec<_> = bound.iter().filter_map(lock).collect();
        let inputs = self.inputs(state, &locks);
        let tables = &mut self.tables;
        let exit = ExitEntry {
            frame,
            pending: Span::sharing(&mut tables.pending, &mut self.recent_pending, &pending),
            bindings: Span::sharing(&mut tables.bindings, &mut self.recent_bindings, &bindings),
            owned: Span::sharing(&mut tables.owned, &mut self.recent_owned, &owned),
            locks: Span::new(&mut tables.locks, &locks),
            inputs: Span::sharing(&mut tables.inputs, &mut self.recent_inputs, &inputs),
        };
        tables.exits.push((state, exit));
    }

    /// The values that the frames, pending stores and locks hold or reach through recipes, and those that the
    /// exit owns.
    fn inputs(&mut self, state: State, locks: &[(HostOp, Virtual)]) -> Vec<Value> {
        let (function, data) = (self.function, self.function.state(state));
        for &(name, recipe) in data.bindings() {
            self.unreached[name] = Some(recipe);
        }
        let operands_of =
            |stored: Option<Stored>| stored.map_or(&[][..], |it| it.operands.of(&self.operands));
        let held = function.frames(state).flat_map(|frame| operands_of(self.frames[frame]));
        let mut work: Vec<Operand> =
            held.chain(data.pending().iter().map(|store| &store.1)).copied().collect();
        work.extend_from_slice(function.owned_at(state));
        work.extend(locks.iter().map(|lock| Operand::Virtual(lock.1)));
        let mut inputs = Vec::new();
        while let Some(operand) = work.pop() {
            if let Operand::Virtual(name) = operand {
                let recipe = self.unreached[name].take();
                work.extend(operands_of(recipe.and_then(|recipe| self.plans[recipe])));
            }
            inputs.extend(operand.value().filter(|&value| function.as_const(value).is_none()));
        }
        inputs.sort_unstable();
        inputs.dedup();
        inputs
    }

    /// Stores the frames of a state that are new, and returns the innermost.
    fn frame_chain(&mut self, state: State) -> u32 {
        let chain = self.function.frames(state);
        let new: Vec<Frame> = chain.take_while(|&it| self.frames[it].is_none()).collect();
        for frame in new.into_iter().rev() {
            let data = self.function.frame(frame);
            let sets = &mut self.tables.live_sets;
            let live = *self.live_sets.entry(data.live()).or_insert_with(|| {
                if sets.last() != Some(data.live()) {
                    sets.push(data.live().clone());
                }
                sets.len() as u32 - 1
            });
            let entry = FrameEntry {
                token: data.token(),
                resume: data.resume(),
                parent: data.parent().and_then(|parent| Some(self.frames[parent]?.index)),
                base: data.base(),
                values: self.sources(data.values().iter().copied()),
                live,
            };
            self.frames[frame] =
                Some(self.stored(self.tables.frames.len(), data.values().iter().copied()));
            self.tables.frames.push(entry);
        }
        self.frames[self.function.state(state).frame()].expect("it was just stored").index
    }

    fn stored(&mut self, index: usize, operands: impl Iterator<Item = Operand>) -> Stored {
        let is_constant =
            |operand: &Operand| operand.value().and_then(|it| self.function.as_const(it)).is_some();
        let mut operands: SmallVec<[Operand; 16]> =
            operands.filter(|it| !is_constant(it)).collect();
        operands.sort_unstable_by_key(|operand| match *operand {
            Operand::Virtual(name) => (Some(name), None),
            other => (None, other.value()),
        });
        operands.dedup();
        Stored { index: index as u32, operands: Span::new(&mut self.operands, &operands) }
    }

    fn plan(&mut self, recipe: Recipe) -> u32 {
        if let Some(known) = self.plans[recipe] {
            return known.index;
        }
        let plan = match self.function.recipe(recipe) {
            RecipeData::Object { layout, fields, elements, frozen } => {
                let (given, stored) = match self.module.immutable_elements(layout) {
                    Some(_) => (elements, &[][..]),
                    None => (&[][..], elements),
                };
                let stored = self.module.array(layout).into_iter().flat_map(|array| {
                    (0..).map(move |at| Part::Element(array.elements(), at)).zip(stored)
                });
                let stored = stored.map(|(part, &operand)| (part, self.source(operand))).collect();
                let (required, parts) = (self.required(fields, given), self.parts(fields, stored));
                Plan::Object { layout, required, parts, frozen }
            }
            RecipeData::SparseArray { layout, fields, elements, rest } => {
                let array = self.module.array(layout).expect("it is an array");
                let length = fields.iter().find(|field| field.0 == array.length());
                let head = Part::Sparse {
                    elements: array.elements(),
                    listed: elements.len() as u32,
                    is_filled: rest.is_some(),
                };
                let mut stored = vec![(head, self.source(length.expect("it is required").1))];
                let default = self.module.field(array.elements()).default();
                stored.push(match rest {
                    Some(rest) => (Part::Operand, self.source(rest)),
                    None => (Part::Operand, Source::Constant(self.constant(default))),
                });
                stored
                    .extend(elements.iter().flatten().map(|&it| (Part::Operand, self.source(it))));
                let (required, parts) = (self.required(fields, &[]), self.parts(fields, stored));
                Plan::Object { layout, required, parts, frozen: false }
            }
            RecipeData::Box(tag, payload) => Plan::Box(tag, self.source(payload)),
            RecipeData::BoxPair(tag, words) => Plan::BoxPair(tag, words.map(|it| self.source(it))),
            RecipeData::Choice(selector, options) => {
                Plan::Choice(self.source(selector.into()), self.sources(options.iter().copied()))
            }
            RecipeData::Same(operand) | RecipeData::Locked(_, operand) => {
                Plan::Same(self.source(operand))
            }
            RecipeData::Handed(position, operand) => Plan::Handed(position, self.source(operand)),
        };
        let stored = self.stored(self.tables.plans.len(), self.function.recipe(recipe).operands());
        self.tables.plans.push(plan);
        self.plans[recipe].insert(stored).index
    }

    /// What `new` takes: the required fields in order, and then the immutable elements.
    fn required(&mut self, fields: &[(Field, Operand)], given: &[Operand]) -> Span {
        let module = self.module;
        let mut required: SmallVec<[_; 8]> =
            fields.iter().filter(|field| module.field(field.0).is_required()).collect();
        required.sort_unstable_by_key(|field| module.field(field.0).position());
        self.sources(required.into_iter().map(|field| field.1).chain(given.iter().copied()))
    }

    /// The elements in `parts`, and then the fields that are not required.
    fn parts(&mut self, fields: &[(Field, Operand)], mut parts: Vec<(Part, Source)>) -> Span {
        let module = self.module;
        let fields = fields.iter().filter_map(|&(field, operand)| match module.field(field) {
            decl if decl.is_required() => None,
            decl if decl.role() == FieldRole::Optional => Some((Part::Optional(field), operand)),
            _ => Some((Part::Field(field), operand)),
        });
        parts.extend(fields.map(|(part, operand)| (part, self.source(operand))));
        Span::new(&mut self.tables.parts, &parts)
    }

    fn sources(&mut self, operands: impl Iterator<Item = Operand>) -> Span {
        let sources: Vec<_> = operands.map(|operand| self.source(operand)).collect();
        Span::new(&mut self.tables.sources, &sources)
    }

    fn source(&mut self, operand: Operand) -> Source {
        let value = match operand {
            Operand::Virtual(name) => return Source::Name(name),
            Operand::Value(value) | Operand::Pinned(value) => value,
        };
        let Some(constant) = self.function.as_const(value) else {
            return Source::Input(value, self.function.repr(value));
        };
        Source::Constant(self.constant(constant))
    }

    fn constant(&mut self, constant: Const) -> u32 {
        *self.constants.entry(constant).or_insert_with(|| {
            self.tables.constants.push(constant);
            self.tables.constants.len() as u32 - 1
        })
    }
}
