//! Koto's values and objects as declarations of the IR, and what each declaration stands for.

use std::rc::Rc;

use koto_runtime::prelude::*;
use unheap::ir::*;

use crate::objects::{Kind, Stage};
use crate::values::*;

/// Where a field is.
#[derive(Clone)]
pub enum Place {
    /// At this offset in the value's own words.
    Inline(usize),
    /// At this offset from the address in its first word.
    Stored(usize, Repr),
    Length,
    Element,
    Capture(usize),
    Key(Rc<ValueKey>),
}

/// The first argument of each operation is the address of what it runs.
#[derive(Clone)]
pub struct Operations {
    /// Runs a [`Routine`] that has no effects.
    pub compute: HostOp,
    /// Runs a [`Routine`] that allocates, and may change lists.
    pub change: HostOp,
    /// By the number of registers written: has the VM execute the instruction at a point, and gives
    /// whether it jumped and those registers.
    pub step: Vec<HostOp>,
}

pub type Routine = fn(&mut KotoVm, &[KValue]) -> KValue;

/// The meaning of one unit's module.
#[derive(Clone)]
pub struct Declarations {
    pub operations: Operations,
    /// By layout.
    pub kinds: Vec<Rc<Kind>>,
    pub places: SideTable<Field, Option<Place>>,
    /// By outside object.
    pub constants: Vec<KValue>,
    lists: HeapClass,
}

impl Declarations {
    /// What all units have in common.
    pub fn new() -> Result<(Module, Self), Error> {
        let mut module = Module::new();
        for variant in &VARIANTS[1..] {
            let decl = TagDecl::new(variant.name).with_payload(variant.payload);
            module.add_tag(if variant.payload == Repr::Ref { decl.counted() } else { decl })?;
        }
        let lists = module.add_class("lists", HeapClass::ALL)?;
        let [mut compute, mut change] = ["compute", "change"]
            .map(|name| HostOpDecl::pure(name).with_param(Type::PTR).with_result(Type::ANY));
        compute = compute.with_rest(Param::new(Type::ANY).with_usage(ArgUse::RETURNED));
        change = change.with_rest(Type::ANY).with_reads(&[lists]).with_writes(&[lists]);
        let (compute, change) =
            (module.add_host_op(compute)?, module.add_host_op(change.with_may_allocate(true))?);
        let step = (0..=4).map(|writes| {
            let decl = HostOpDecl::new(format!("step{writes}")).with_slots(SlotAccess::none());
            let decl = decl.with_may_throw(false).with_param(Type::PTR);
            let decl = decl.with_rest(Param::new(Type::ANY).with_passing(Passing::Owned));
            module.add_host_op(
                (0..writes).fold(decl.with_result(Type::BOOL), |it, _| it.with_result(Type::ANY)),
            )
        });
        let operations = Operations { compute, change, step: step.collect::<Result<_, _>>()? };
        let (kinds, places, constants) = Default::default();
        Ok((module, Self { operations, kinds, places, constants, lists }))
    }

    /// The layout of a kind, which is declared when it is first needed.
    pub fn layout(&mut self, module: &mut Module, kind: &Kind) -> Layout {
        let known = self.kinds.iter().position(|known| **known == *kind).map(Layout::from_index);
        known.unwrap_or_else(|| self.declare(module, kind).expect("the declarations are valid"))
    }

    fn declare(&mut self, module: &mut Module, kind: &Kind) -> Result<Layout, Error> {
        let name = format!("{}{}", module.tag(kind.tag()).name(), self.kinds.len());
        let decl = LayoutDecl::new(name).with_tag(kind.tag());
        let layout = module.add_layout(match kind {
            Kind::Map => decl.open(),
            Kind::Range | Kind::Tuple => decl.without_identity(),
            _ => decl,
        })?;
        self.kinds.push(Rc::new(kind.clone()));
        if let Kind::List | Kind::Tuple = kind {
            let (decl, is_list) = (FieldDecl::new("elements", Type::ANY), *kind == Kind::List);
            let decl = if is_list { decl.in_class(self.lists) } else { decl.immutable() };
            let array = module.add_array(layout, decl, is_list)?;
            self.places[array.length()] = Some(Place::Length);
            self.places[array.elements()] = Some(Place::Element);
        }
        let borrows = (FieldDecl::new("borrows", Type::I64), Place::Stored(CONTENTS, Repr::I64));
        let weak = FieldDecl::new("weak_count", Type::I64).with_default(1_i64);
        let meta = (FieldDecl::new("metamap", Type::I64), Place::Inline(8));
        let fields = match kind {
            Kind::List => vec![borrows],
            Kind::Map => vec![borrows, (weak, Place::Stored(WEAK_COUNT, Repr::I64)), meta],
            Kind::Range => (Stage::Range.fields().into_iter().zip(RANGE_FIELDS))
                .map(|((name, ty, _), at)| {
                    (FieldDecl::new(name, ty).immutable(), Place::Inline(at))
                })
                .collect(),
            Kind::Iterator(stage) => (stage.fields().into_iter())
                .map(|(name, ty, at)| (FieldDecl::new(name, ty), Place::Stored(at, ty.repr())))
                .map(|it| {
                    if matches!(it.0.ty().repr(), Repr::Any | Repr::Ptr) {
                        (it.0.immutable(), it.1)
                    } else {
                        it
                    }
                })
                .collect(),
            Kind::Function(prototype) => (0..prototype.signature.captures.into())
                .map(|at| (FieldDecl::new(format!("capture{at}"), Type::ANY), Place::Capture(at)))
                .collect(),
            Kind::Tuple | Kind::Native(_) => Vec::new(),
        };
        for (decl, place) in fields {
            self.places[module.add_field(layout, decl)?] = Some(place);
        }
        Ok(layout)
    }

    /// The optional field of a map for a constant key.
    pub fn key(&mut self, module: &mut Module, key: KString) -> Field {
        let (layout, name) = (self.layout(module, &Kind::Map), format!("key_{key}"));
        module.find_field(layout, &name).unwrap_or_else(|| {
            let field = module.add_field(layout, FieldDecl::new(name, Type::ANY).optional());
            let field = field.expect("the name is new, and the layout open");
            self.places[field] = Some(Place::Key(Rc::new(key.into())));
            field
        })
    }

    /// The outside object for a value that starts with a pointer.
    pub fn constant(&mut self, module: &mut Module, value: KValue, kind: Option<Kind>) -> Outside {
        let known = self.constants.iter().position(|known| words(known) == words(&value));
        known.map(Outside::from_index).unwrap_or_else(|| {
            let layout = kind.map(|kind| self.layout(module, &kind));
            let ty = Type::REF.with_tags(tag_of(&value)).with_layout(layout);
            self.constants.push(value);
            let decl = OutsideDecl::new(format!("constant{}", self.constants.len()), ty);
            module.add_outside(decl).expect("the name is new")
        })
    }
}
