//! Random modules that are valid, and nearly always defined, by construction.
//!
//! A function is written as nested statements over scoped variables, and the builder makes SSA of
//! them. Each module uses only a few features and layouts, so that its objects and slots meet each
//! other often and the passes find something to do.

mod arithmetic;
mod arrays;
mod calls;
mod control;
mod counts;
mod declarations;
mod guards;
mod locks;
mod loops;
mod objects;
mod pairs;
mod repeats;
mod slots;
mod values;
mod weak;

use crate::interp::Random;
use crate::ir::{Block, Builder, Function, Module, Origin, State, Type, Value, Variable};
use declarations::{Plan, Role, World};

/// A part of the IR that a generated program may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Feature {
    /// Operators on all representations, beyond the few that every program has.
    Arithmetic,
    /// Objects with plain fields: nested, cyclic, nullable, frozen and without identity.
    Objects,
    /// Arrays.
    Arrays,
    /// Open and changing layouts.
    DynamicLayouts,
    /// Globals and outside objects.
    Globals,
    /// Raw memory.
    RawMemory,
    /// Stack slots.
    Slots,
    /// Guards, exits and inlined frames.
    Guards,
    /// Host operations.
    HostOps,
    /// Direct and indirect calls, with recursion.
    Calls,
    /// Closures.
    Closures,
    /// Exception edges and `throw`.
    Exceptions,
    /// Loops.
    Loops,
    /// Loops with several entries.
    IrreducibleLoops,
    /// Host operations that the [`Fuzzer`](super::Fuzzer) gives a meaning, and folds with a
    /// [`HostFold`](crate::passes::HostFold).
    Intrinsics,
    /// Host operations that enter and leave locks.
    Locks,
    /// Tags whose payload is two words, and with host operations, opaque tags.
    Pairs,
    /// Weak fields.
    WeakFields,
}

impl Feature {
    /// Each feature, with how many modules in eight use it.
    const SHARES: &[(Feature, usize)] = &[
        (Feature::Arithmetic, 3),
        (Feature::Objects, 7),
        (Feature::Arrays, 2),
        (Feature::DynamicLayouts, 2),
        (Feature::Globals, 4),
        (Feature::RawMemory, 1),
        (Feature::Slots, 4),
        (Feature::Guards, 5),
        (Feature::HostOps, 5),
        (Feature::Calls, 3),
        (Feature::Closures, 2),
        (Feature::Exceptions, 4),
        (Feature::Loops, 6),
        (Feature::IrreducibleLoops, 2),
        (Feature::Intrinsics, 2),
        (Feature::Locks, 2),
        (Feature::Pairs, 2),
        (Feature::WeakFields, 2),
    ];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Features(u32);

impl Features {
    fn has(self, feature: Feature) -> bool {
        self.0 & 1 << feature as u32 != 0
    }

    fn with(self, feature: Feature, present: bool) -> Self {
        Self(self.0 & !(1 << feature as u32) | u32::from(present) << feature as u32)
    }
}

/// Makes a module from a seed. Its first function is `main`, and any function can be run.
///
/// A seed gives the same module on every machine, though not in every release. A later release may
/// add features, and use them unasked.
#[derive(Clone, Debug)]
pub struct Generator {
    size: usize,
    excluded: Features,
    counts: bool,
}

impl Default for Generator {
    fn default() -> Self {
        Self { size: 80, excluded: Features::default(), counts: false }
    }
}

impl Generator {
    /// A generator of size 80, for which the seed picks the features.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the most statements in `main`. Most get far fewer. A statement is some five instructions.
    pub fn with_size(self, size: usize) -> Self {
        Self { size, ..self }
    }

    /// Sets whether its modules count references. Their functions are plain, some have destructors, and
    /// operations and functions have every kind of convention.
    pub fn with_counts(self, counts: bool) -> Self {
        Self { counts, ..self }
    }

    pub(super) fn has_counts(&self) -> bool {
        self.counts
    }

    /// Keeps a feature out of every module, as a back end that lacks it needs.
    pub fn without(self, feature: Feature) -> Self {
        Self { excluded: self.excluded.with(feature, true), ..self }
    }

    /// The module of a seed.
    pub fn generate(&self, seed: u64) -> Module {
        let mut random = Random::new(seed);
        let features =
            Feature::SHARES.iter().fold(Features::default(), |features, &(feature, share)| {
                let wanted = random.below(8) < share;
                features.with(feature, wanted && !self.excluded.has(feature))
            });
        let uses_intrinsics = features.has(Feature::Intrinsics) && features.has(Feature::HostOps);
        let features = features.with(Feature::Intrinsics, uses_intrinsics);
        let features = features
            .with(Feature::Locks, features.has(Feature::Locks) && features.has(Feature::HostOps));
        let (mut module, world) = World::declare(features, self.counts, &mut random);
        for plan in &world.plans {
            let most = if plan.role == Role::Main { self.size } else { self.size / 3 };
            // Small programs find most faults soonest, and large ones find the rest.
            let bound = random.below(most + 1);
            let statements = 1 + most / 20 + random.below(bound - bound / 20);
            let function = Writer::new(&mut module, &world, plan, &mut random).write(statements);
            module.define(function).expect("it has the signature that was declared");
        }
        module
    }
}

/// A variable that is in scope.
#[derive(Clone, Copy, Debug)]
struct Local {
    variable: Variable,
    ty: Type,
    /// The type of what it was last given, which a guard would mostly pass.
    likely: Type,
    /// Set if it holds an object made by a `new` here and is never assigned again: the length of the
    /// object's array, or zero.
    made: Option<usize>,
}

/// The type that each slot is sure to hold.
type SlotTypes = Vec<Option<Type>>;

/// A place that statements may jump to, once the slots are as it expects.
#[derive(Clone, Debug)]
struct Label {
    block: Block,
    slots: SlotTypes,
}

/// Writes one function.
struct Writer<'a> {
    code: Builder<'a>,
    world: &'a World,
    plan: &'a Plan,
    random: &'a mut Random,
    features: Features,
    locals: Vec<Local>,
    /// A mix of the values that statements compute. It is returned, so that a wrong value shows.
    checksum: Variable,
    /// How many more calls may nest that could be part of a cycle.
    depth: Value,
    slots: SlotTypes,
    labels: Vec<Label>,
    statements_left: usize,
    nesting: usize,
    loop_nesting: usize,
    /// How many objects are waiting for the value that is being made.
    object_nesting: usize,
    next_token: u64,
    last_state: Option<(Block, State)>,
    /// Values that the next frame is to hold.
    to_hold: Vec<Value>,
}

type Statement<'a> = fn(&mut Writer<'a>);

impl<'a> Writer<'a> {
    fn new(
        module: &'a mut Module,
        world: &'a World,
        plan: &'a Plan,
        random: &'a mut Random,
    ) -> Self {
        let decl = module.func(plan.func).clone();
        let mut code = Builder::new(module, decl.name(), decl.params(), decl.results());
        code.set_slots(plan.slots.clone());
        let (checksum, depth) = (code.variable(Type::I64), code.constant(1i64));
        Self {
            code,
            world,
            plan,
            random,
            features: plan.features,
            locals: Vec::new(),
            checksum,
            depth,
            slots: vec![None; plan.formats.len()],
            labels: Vec::new(),
            statements_left: 0,
            nesting: 0,
            loop_nesting: 0,
            object_nesting: 0,
            next_token: 1000 * plan.func.index() as u64,
            last_state: None,
            to_hold: Vec::new(),
        }
    }

    fn write(mut self, statements: usize) -> Function {
        self.statements_left = statements;
        self.take_params();
        self.take_slots();
        for _ in 0..self.random.below(4) {
            self.allocate();
        }
        while self.statements_left > 0 {
            self.statement();
        }
        for _ in 0..3 {
            self.read_field();
        }
        self.leave();
        self.code.finish().expect("the generator uses the builder correctly")
    }

    fn module(&self) -> &Module {
        self.code.module()
    }

    fn statement(&mut self) {
        self.statements_left = self.statements_left.saturating_sub(1);
        if self.random.one_in(8) {
            self.code.set_origin(Origin::from_index(self.statements_left));
        }
        let has = |feature| usize::from(self.features.has(feature));
        let objects = usize::from(!self.world.layouts.is_empty());
        let (nests, writes) = (usize::from(self.nesting < 4), usize::from(!self.plan.only_reads));
        let loops = nests * usize::from(self.loop_nesting < 3);
        let array_loops = has(Feature::Arrays) * has(Feature::Loops) * loops * writes;
        let probes =
            has(Feature::Globals) * usize::from(self.can_probe()) * objects * nests * writes;
        let mut choices: [(usize, Statement<'a>); _] = [
            (2 + 8 * has(Feature::Arithmetic), Self::arithmetic),
            (6, Self::assign),
            (2, Self::rotate),
            (2, Self::select),
            (7 * objects, Self::allocate),
            (8 * objects, Self::read_field),
            (10 * objects * writes, Self::write_field),
            (4 * objects, Self::inspect),
            (3 * has(Feature::Globals), Self::use_global),
            (8 * has(Feature::RawMemory), Self::use_raw_memory),
            (22 * has(Feature::Slots), Self::use_slot),
            (9 * has(Feature::Guards), Self::guard),
            (2 * has(Feature::Guards) * nests, Self::inlined_frame),
            (3 * nests, Self::narrow),
            (8 * has(Feature::HostOps), Self::host_op),
            (8 * has(Feature::Calls), Self::call),
            (6 * has(Feature::Closures), Self::call_closure),
            (8 * nests, Self::conditional),
            (nests, Self::switch),
            (3 * nests, Self::jump_away),
            (5 * has(Feature::Loops) * loops, Self::counted_loop),
            (3 * has(Feature::IrreducibleLoops) * loops, Self::irreducible_loop),
            (has(Feature::Loops) * loops, Self::unusual_loop),
            (has(Feature::Objects) * nests, Self::assert_virtual),
            (8 * has(Feature::Intrinsics), Self::intrinsic),
            (objects * nests * writes, Self::shuffle_names),
            (array_loops, Self::array_of_hidden_length),
            (2 * array_loops, Self::walk_array),
            (array_loops, Self::walk_list),
            (2 * objects * nests * writes, Self::overwrite),
            (2 * has(Feature::Guards) * nests, Self::guard_again),
            (has(Feature::Guards) * nests, Self::compute_for_exits),
            (6 * has(Feature::Arrays) * writes, Self::write_range),
            (3 * has(Feature::Arrays) * writes * nests, Self::long_array),
            (6 * has(Feature::Locks) * objects * writes * nests, Self::hold_locks),
            (6 * has(Feature::Pairs), Self::use_pair),
            (8 * has(Feature::WeakFields) * objects, Self::use_weak_field),
            (4 * probes, Self::probe_global),
        ];
        for (position, choice) in choices.iter_mut().enumerate() {
            choice.0 *= if self.world.favourites >> position & 1 == 1 { 4 } else { 1 };
        }
        let mut ticket = self.random.below(choices.iter().map(|choice| choice.0).sum());
        for (weight, statement) in choices {
            if ticket < weight {
                return statement(self);
            }
            ticket -= weight;
        }
    }

    /// Runs `write`, and ends the scope of the variables that it declares.
    fn scoped(&mut self, write: impl FnOnce(&mut Self)) {
        let visible = self.locals.len();
        self.nesting += 1;
        write(self);
        self.nesting -= 1;
        self.locals.truncate(visible);
    }

    /// Writes up to `most` statements, and at least one.
    fn statements(&mut self, most: usize) {
        for _ in 0..=self.random.below(most).min(self.statements_left) {
            self.statement();
        }
    }
}
