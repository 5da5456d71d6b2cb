//! What a generated module declares: the prelude, and random operations and functions.

use std::sync::LazyLock;

use super::{Feature, Features, counts, pairs, weak};
use crate::interp::Random;
use crate::ir::{
    ArgUse, CollectorSlots, Demand, Func, FuncDecl, HeapClass, HostOp, HostOpDecl, Layout, Module,
    Param, Repr, ResultType, Slot, SlotAccess, SlotInfo, SlotSet, Tag, TagSet, Type,
};

static PRELUDE: LazyLock<Module> = LazyLock::new(|| {
    crate::text::parse(include_str!("prelude.uir")).expect("the prelude is valid")
});

static PRELUDE_WITH_INTRINSICS: LazyLock<Module> = LazyLock::new(|| {
    let text = concat!(include_str!("prelude.uir"), include_str!("intrinsics.uir"));
    crate::text::parse(text).expect("the intrinsics are valid")
});

pub(super) fn layout(name: &str) -> Layout {
    PRELUDE.find_layout(name).expect("the prelude declares it")
}

pub(super) fn tag(name: &str) -> Tag {
    PRELUDE.find_tag(name).expect("the prelude declares it")
}

pub(super) fn host_op(name: &str) -> HostOp {
    PRELUDE_WITH_INTRINSICS.find_host_op(name).expect("the prelude declares it")
}

pub(super) fn class(name: &str) -> HeapClass {
    PRELUDE.find_class(name).expect("the prelude declares it")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Main,
    Plain,
    /// The code of closures of this layout.
    Code(Layout),
}

/// A function that is to be written. Each but `main` takes a depth, after its closure if it has one.
#[derive(Debug)]
pub(super) struct Plan {
    pub(super) func: Func,
    pub(super) role: Role,
    pub(super) features: Features,
    /// It has no effect, so that a call of it may be dropped.
    pub(super) only_reads: bool,
    /// Whether it is a *fold*: a function that takes objects and may exit, but ends no assumption
    /// and makes no tail call, so that `split_calls` can split its calls.
    pub(super) is_fold: bool,
    pub(super) slots: SlotInfo,
    /// The usual format of each slot, which it has on entry and on return.
    pub(super) formats: Vec<Repr>,
}

#[derive(Debug)]
pub(super) struct World {
    /// The layouts that this module allocates.
    pub(super) layouts: Vec<Layout>,
    pub(super) host_ops: Vec<HostOp>,
    pub(super) plans: Vec<Plan>,
    pub(super) bodiless: Vec<Func>,
    /// A bit for each kind of statement, set if this module has many of it.
    pub(super) favourites: u64,
}

impl World {
    pub(super) fn declare(
        features: Features,
        is_counted: bool,
        random: &mut Random,
    ) -> (Module, Self) {
        let mut module = match features.has(Feature::Intrinsics) {
            _ if is_counted => counts::some_prelude(random),
            true => PRELUDE_WITH_INTRINSICS.clone(),
            false => PRELUDE.clone(),
        };
        module.set_collector_slots(random.of(&[
            CollectorSlots::None,
            CollectorSlots::References,
            CollectorSlots::All,
        ]));
        let mut layouts = choose_layouts(features, random);
        if module.has_watched_layouts() && features.has(Feature::Objects) {
            layouts.extend(["File", "File", "Holder"].map(layout));
        }
        if features.has(Feature::Pairs) {
            let slice = pairs::declare(&mut module, features);
            layouts.extend(features.has(Feature::Objects).then_some(slice));
        }
        if features.has(Feature::WeakFields) && features.has(Feature::Objects) {
            layouts.extend(weak::declare(&mut module).into_iter().flatten());
        }
        let mut world = Self {
            layouts,
            host_ops: Vec::new(),
            plans: Vec::new(),
            bodiless: Vec::new(),
            favourites: random.bits() & random.bits(),
        };
        if features.has(Feature::HostOps) {
            world.declare_host_ops(&mut module, features, random);
        }
        world.declare_function(&mut module, Role::Main, features, random);
        if features.has(Feature::Calls) {
            (0..=random.below(2))
                .for_each(|_| world.declare_function(&mut module, Role::Plain, features, random));
            if features.has(Feature::HostOps) && random.one_in(2) {
                world.declare_bodiless(&mut module, random);
            }
        }
        if features.has(Feature::Closures) {
            let closure = Role::Code(layout("Closure"));
            (0..=random.below(2))
                .for_each(|_| world.declare_function(&mut module, closure, features, random));
            if world.layouts.contains(&layout("Reader")) {
                world.declare_function(&mut module, Role::Code(layout("Reader")), features, random);
            }
        }
        (module, world)
    }

    /// The type of a variable, a parameter or a result.
    pub(super) fn some_type(&self, module: &Module, random: &mut Random) -> Type {
        let object = random.pick(self.layouts.iter().map(|&layout| module.layout_type(layout)));
        let pair = random.pick(module.tags().filter(|&tag| module.tag(tag).second().is_some()));
        if let Some(pair) = pair.filter(|_| random.one_in(5)) {
            return Type::any(pair);
        }
        match (random.below(12), object) {
            (0..=4, Some(object)) => object,
            (5..=6, Some(object)) => object.or_null(),
            (7, _) => random.of(&[
                Type::F64,
                Type::BOOL,
                Type::I32,
                Type::any(TagSet::of(tag("int")) | tag("float")),
                Type::any(TagSet::of(tag("int")) | tag("letter") | tag("yes")),
            ]),
            (0..=1 | 8..=9, _) => Type::I64,
            _ => Type::ANY,
        }
    }

    fn declare_host_ops(&mut self, module: &mut Module, features: Features, random: &mut Random) {
        let stock = ["opaque", "log", "print", "hash", "barrier", "gc"];
        self.host_ops.extend(stock.into_iter().filter(|_| random.one_in(2)).map(host_op));
        for (closure, caller) in [("Closure", "each"), ("Reader", "map")] {
            self.host_ops.extend(self.layouts.contains(&layout(closure)).then(|| host_op(caller)));
        }
        let has_files = self.layouts.contains(&layout("File"));
        self.host_ops.extend(module.find_host_op("is_shared").filter(|_| has_files));
        for number in 0..=random.below(3) {
            let decl = self.some_host_op(format!("op{number}"), module, features, random);
            self.host_ops.push(module.add_host_op(decl).expect("the declaration is valid"));
        }
    }

    fn some_host_op(
        &self,
        name: String,
        module: &Module,
        features: Features,
        random: &mut Random,
    ) -> HostOpDecl {
        let (reads, writes) =
            (self.some_classes(module, random), self.some_classes(module, random));
        let mut decl = HostOpDecl::pure(name)
            .with_reads(&reads)
            .with_writes(&writes)
            .with_may_throw(features.has(Feature::Exceptions) && random.one_in(2))
            .with_may_collect(random.one_in(4))
            .with_may_allocate(random.one_in(3));
        if features.has(Feature::Slots) && random.one_in(2) {
            decl = decl.with_slots(some_access(4, random));
        }
        for _ in 0..random.below(3) {
            let mut usages = vec![
                ArgUse::NONE,
                ArgUse::READ,
                ArgUse::READ,
                ArgUse::RETURNED,
                ArgUse::READ | ArgUse::RETURNED,
            ];
            if !writes.is_empty() {
                usages.extend([ArgUse::WRITTEN, ArgUse::READ | ArgUse::WRITTEN, ArgUse::CAPTURED]);
            }
            let category =
                random.pick(module.categories()).map_or(Demand::Declared, Demand::Category);
            let demand = random.of(&[Demand::Everything, Demand::Declared, category, category]);
            let param = Param::new(self.some_type(module, random))
                .with_usage(random.of(&usages))
                .with_demand(demand);
            let counts = module.counts_references();
            decl =
                decl.with_param(if counts { counts::some_passing(param, random) } else { param });
        }
        for _ in 0..random.of(&[0, 1, 1, 1, 2]) {
            let returned =
                decl.params().iter().position(|param| param.usage().contains(ArgUse::RETURNED));
            let like = returned.filter(|_| random.one_in(2)).map(ResultType::Like);
            decl = decl.with_result(like.unwrap_or_else(|| self.some_type(module, random).into()));
        }
        if module.counts_references() { counts::some_lenders(decl, random) } else { decl }
    }

    fn some_classes(&self, module: &Module, random: &mut Random) -> Vec<HeapClass> {
        let fields = self.layouts.iter().flat_map(|&layout| module.own_fields(layout));
        let leaves = fields.map(|&field| module.field(field).class());
        let groups = [
            HeapClass::ALL,
            HeapClass::ALL,
            HeapClass::IO,
            HeapClass::HEADER,
            class("fields"),
            class("links"),
            class("bytes"),
        ];
        let count = random.of(&[0, 0, 1, 1, 2]);
        let some_class = |_| {
            if random.one_in(3) { random.pick(leaves.clone()) } else { Some(random.of(&groups)) }
        };
        (0..count).filter_map(some_class).collect()
    }

    fn declare_bodiless(&mut self, module: &mut Module, random: &mut Random) {
        let op = *self.host_ops.last().expect("a random operation was declared");
        let like = module.host_op(op);
        let params: Vec<Type> = like.params().iter().map(Param::ty).collect();
        let result_type =
            |result: &ResultType| if let &ResultType::Fixed(ty) = result { Some(ty) } else { None };
        let results: Option<Vec<Type>> = like.results().iter().map(result_type).collect();
        let decl = match results.filter(|_| like.has_standard_convention() && !random.one_in(4)) {
            Some(results) => FuncDecl::new("elsewhere", &params, &results).with_behaviour(op),
            None => FuncDecl::new("elsewhere", &params, &[Type::ANY]),
        };
        self.bodiless.push(module.add_func(decl).expect("the declaration is valid"));
    }

    fn declare_function(
        &mut self,
        module: &mut Module,
        role: Role,
        mut features: Features,
        random: &mut Random,
    ) {
        let (is_fold, has_guards) =
            (role == Role::Plain && random.one_in(2), features.has(Feature::Guards));
        let only_reads = role == Role::Code(layout("Reader"))
            || role != Role::Main && !is_fold && random.one_in(4);
        for &(feature, _) in Feature::SHARES {
            let is_harmless =
                matches!(feature, Feature::Arithmetic | Feature::Loops | Feature::IrreducibleLoops);
            // Callees with few effects have the summaries that let passes do most.
            if only_reads && !is_harmless || role != Role::Main && random.one_in(3) {
                features = features.with(feature, false);
            }
        }
        if is_fold {
            features = features.with(Feature::Guards, has_guards);
            for feature in [
                Feature::HostOps,
                Feature::Intrinsics,
                Feature::Closures,
                Feature::Globals,
                Feature::Slots,
            ] {
                features = features.with(feature, false);
            }
        }
        let mut some_types = |most: usize| {
            (0..random.below(most + 1)).map(|_| self.some_type(module, random)).collect::<Vec<_>>()
        };
        let (params, results) = match role {
            Role::Code(closure) => {
                (vec![module.layout_type(closure), Type::I64, Type::ANY], vec![Type::ANY])
            }
            Role::Main | Role::Plain => (
                [vec![Type::I64], some_types(3)].concat(),
                [some_types(1), vec![Type::I64]].concat(),
            ),
        };
        // A fold takes objects of one layout, and may give one.
        let (mut params, mut results) = (params, results);
        if let Some(&layout) = random.pick(&self.layouts).filter(|_| is_fold) {
            let object = module.layout_type(layout);
            params.extend((0..=random.below(2)).map(|_| object));
            if random.one_in(2) {
                results = vec![random.of(&[object, object, object.or_null()]), Type::I64];
            }
        }
        let name =
            if role == Role::Main { "main".to_owned() } else { format!("f{}", self.plans.len()) };
        let mut decl = FuncDecl::new(name, &params, &results);
        if module.counts_references() && role == Role::Plain {
            decl = counts::some_convention(decl, random);
        }
        let func = module.add_func(decl).expect("the name is new");
        let (slots, formats) = match features.has(Feature::Slots) {
            true => some_slots(role, random),
            false => Default::default(),
        };
        self.plans.push(Plan { func, role, features, only_reads, is_fold, slots, formats });
    }
}

fn choose_layouts(features: Features, random: &mut Random) -> Vec<Layout> {
    let plain = [
        "Cell", "Cell", "Holder", "Holder", "Holder", "Point", "Point3", "Node", "Pair", "Number",
        "Ice", "File",
    ];
    let groups: [(Feature, &[&str], usize); 4] = [
        (Feature::Objects, &plain, 3),
        (
            Feature::Arrays,
            &[
                "Ints", "Shorts", "Cells", "Cells", "Vector", "Glacier", "Mixed", "Tuple", "Tuple",
                "Text", "Row",
            ],
            2,
        ),
        (
            Feature::DynamicLayouts,
            &["Table", "Table", "Table", "Empty", "Full", "Fuller", "Glacier", "Mixed"],
            2,
        ),
        (Feature::Closures, &["Closure", "Reader"], 2),
    ];
    let mut layouts = Vec::new();
    for (_, names, most) in groups.into_iter().filter(|group| features.has(group.0)) {
        layouts.extend((0..=random.below(most)).map(|_| layout(random.of(names))));
    }
    layouts.extend(features.has(Feature::Closures).then(|| layout("Closure")));
    layouts
}

fn some_slot_set(count: usize, odds: usize, random: &mut Random) -> SlotSet {
    (0..count).filter(|_| random.one_in(odds)).map(Slot::from_index).collect()
}

pub(super) fn some_access(count: usize, random: &mut Random) -> SlotAccess {
    let mut set = |odds| match random.below(6) {
        0..=1 => SlotSet::new(),
        2 if odds == 2 => SlotSet::range(random.below(count)..),
        _ => some_slot_set(count, odds, random),
    };
    let access = SlotAccess::none().with_reads(set(2));
    let (may_write, writes) = (set(2), set(4));
    match random.below(4) {
        0 => access,
        1 => access.with_may_write(may_write),
        2 => access.with_writes(writes),
        _ => access.with_may_write(may_write).with_writes(writes),
    }
}

fn some_slots(role: Role, random: &mut Random) -> (SlotInfo, Vec<Repr>) {
    let count = 1 + random.below(5);
    let format = random.of(&[Some(Repr::Any), Some(Repr::Any), Some(Repr::I64), None]);
    let some_format =
        |_| format.unwrap_or_else(|| random.of(&[Repr::Any, Repr::I64, Repr::F64, Repr::Ref]));
    let formats = (0..count).map(some_format).collect();
    let mut slots = SlotInfo::new(count).with_format(format);
    // A closure's caller does not know which code it runs.
    if !matches!(role, Role::Code(_)) {
        slots = slots
            .with_initialized(some_slot_set(count, 2, random))
            .with_live_out(some_slot_set(count, 3, random));
    }
    if role == Role::Main && random.one_in(8) {
        slots = slots.with_aliased(Slot::from_index(0).into());
    }
    (slots, formats)
}
