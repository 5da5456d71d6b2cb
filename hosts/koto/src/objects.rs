//! The objects that compiled code can see into, and how to make one that the passes have not removed.

use std::mem::offset_of;
use std::rc::Rc;

use koto_runtime::core_lib::iterator::adaptors::{Each, Enumerate, Keep, Skip, Take, Zip};
use koto_runtime::hook::FunctionContext;
use koto_runtime::prelude::*;
use unheap::ir::{FieldDecl, HeapClass, LayoutDecl, Repr, Storage, Tag, Type};
use unheap_cranelift::catalog::{Cells, Class, Place, Runtime, Variants};
use unheap_jit::registers::Position;

use crate::bytecode::{Prototype, nulls};
use crate::run::Run;
use crate::values::*;
use crate::world::World;

/// The most entries of a map that is [scanned](scan).
const SMALL_MAP: usize = 8;

/// What a layout stands for.
#[derive(Clone, PartialEq)]
pub enum Kind {
    List,
    Tuple,
    Map,
    Range,
    Iterator(Stage),
    /// A vector of `geometry`, by its size.
    Vector(usize),
    Function(Rc<Prototype>),
    /// A function of the core library, by its address.
    Native(usize),
}

/// One of Koto's own iterators.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Range,
    List,
    Tuple,
    Enumerate,
    Each,
    Keep,
    Zip,
    Take,
    Skip,
}

const RANGE_PARTS: [(&str, Type); 3] =
    [("start", Type::I32), ("end", Type::I32), ("inclusive", Type::BOOL)];

/// What has been measured of this build of Koto.
pub struct Layouts {
    pub variants: Rc<Variants<KValue>>,
    /// The heap class of the elements of lists.
    pub lists: HeapClass,
    /// The classes of trait objects: the stages of iterators, and the vectors.
    dynamic: Vec<(Kind, Class)>,
}

impl Layouts {
    /// `None` if this build does not lay its values out as the JIT expects.
    pub fn measure(vm: &KotoVm) -> Option<Self> {
        // SAFETY: the layout has been checked.
        let mut variants = is_as_expected().then(|| unsafe { measure() })?.ok()?;
        let lists = variants.module_mut().add_class("lists", HeapClass::ALL).ok()?;
        let (source, function) = (("source", Type::any(ITERATOR)), ("function", Type::ANY));
        let [index, end, remaining] = ["index", "end", "remaining"].map(|name| (name, Type::I64));
        let tuple = ("tuple", Type::any(tags([TUPLE, LONG_SLICE])));
        let dynamic = vec![
            Stage::Range.class(vm, &RANGE_PARTS, &RANGE_FIELDS.map(|at| KIterator::RANGE[0] + at)),
            Stage::List.class(vm, &[("list", Type::any(LIST)), index, end], KIterator::LIST),
            Stage::Tuple.class(vm, &[tuple, index, end], KIterator::TUPLE),
            Stage::Enumerate.class(vm, &[source, index], KIterator::ENUMERATE),
            Stage::Each.class(vm, &[source, function], KIterator::EACH),
            Stage::Keep.class(vm, &[source, function], KIterator::KEEP),
            Stage::Zip.class(vm, &[source, ("second", source.1)], KIterator::ZIP),
            Stage::Take.class(vm, &[source, remaining], KIterator::TAKE),
            Stage::Skip.class(vm, &[source, remaining], KIterator::SKIP),
            vectors(2),
            vectors(3),
        ];
        Some(Self { variants: Rc::new(variants), lists, dynamic })
    }

    /// The kind of a trait object that compiled code can see into, and the iterators and functions in it.
    pub fn open(&self, value: &KValue) -> Option<(Kind, Vec<KValue>)> {
        // SAFETY: these are the classes that the runtime describes.
        let open = |(kind, class): &(Kind, Class)| unsafe {
            class
                .contains(&self.variants, value)
                .then(|| (kind.clone(), class.values(&self.variants, value)))
        };
        let (kind, mut parts) = self.dynamic.iter().find_map(open)?;
        parts.retain(|it| !matches!(it, KValue::List(_) | KValue::Tuple(_)));
        Some((kind, parts))
    }
}

/// The class of the trait objects that have the type of `sample`, and the place of their contents.
fn like(tag: Tag, sample: &KValue) -> (Class, Place) {
    // SAFETY: the second word of an iterator or a native object is its vtable.
    let class = unsafe { Class::new(tag).like(sample, &[Place::at(8)], WORD) };
    (class, Place::at(0).in_rc().in_ref_cell())
}

impl Stage {
    /// Its class, in which only scalars are mutable. `origin` is the [`Position`] that made it, for stack traces.
    fn class(self, vm: &KotoVm, fields: &[(&str, Type)], offsets: &[usize]) -> (Kind, Class) {
        let source = match self {
            Self::List => KList::default().into(),
            Self::Tuple => KTuple::default().into(),
            _ => KValue::from(empty_iterator()),
        };
        let sample = self.make(vm, &[source.clone(), source]);
        let (mut class, start) = like(ITERATOR, &sample);
        for (&(name, ty), &offset) in fields.iter().zip(offsets) {
            let (decl, place) = (FieldDecl::new(name, ty), start.plus(offset));
            class = match ty.repr() {
                _ if ty == Type::ANY => class.with_field(decl.immutable(), place),
                Repr::Any => class.with_payload(decl, place),
                _ => class.with_field(decl, place),
            };
        }
        if self == Self::Range {
            // SAFETY: a range starts with the byte that tells its form.
            class = unsafe { class.like(&sample, &[start.plus(KIterator::RANGE[0])], Storage::U8) };
        } else if let Self::Each | Self::Keep = self {
            class = class.with_argument(FieldDecl::new("origin", Type::PTR));
        }
        (Kind::Iterator(self), class)
    }

    fn make(self, vm: &KotoVm, parts: &[KValue]) -> KValue {
        use KValue::{Iterator, List, Tuple};
        KValue::Iterator(match (self, parts) {
            (Self::List, [List(list), ..]) => KIterator::with_list(list.clone()),
            (Self::Tuple, [Tuple(tuple), ..]) => KIterator::with_tuple(tuple.clone()),
            (Self::Enumerate, [Iterator(it), ..]) => KIterator::new(Enumerate::new(it.clone())),
            (Self::Each, [Iterator(it), f]) => KIterator::new(Each::new(it.clone(), f.clone(), vm)),
            (Self::Keep, [Iterator(it), f]) => KIterator::new(Keep::new(it.clone(), f.clone(), vm)),
            (Self::Zip, [Iterator(a), Iterator(b)]) => {
                KIterator::new(Zip::new(a.clone(), b.clone()))
            }
            (Self::Take, [Iterator(it), ..]) => KIterator::new(Take::new(it.clone(), 0)),
            (Self::Skip, [Iterator(it), ..]) => KIterator::new(Skip::new(it.clone(), 0)),
            _ => KIterator::with_range((0..0).into()).expect("the range is bounded"),
        })
    }
}

/// A vector is a `repr(C)` struct of its components.
fn vectors(size: usize) -> (Kind, Class) {
    let (class, start) = like(OBJECT, &vector(size));
    let decls = COMPONENTS.map(|name| FieldDecl::new(name, Type::F64));
    (Kind::Vector(size), class.with_fields(decls, (0..size).map(|at| start.plus(8 * at))))
}

/// The closures of a function that have its own scope. Their fields are the captures.
fn closures(prototype: &Prototype) -> Class {
    let context = Place::at(0).in_rc();
    let scope = [0, 8, 16].map(|at| context.plus(offset_of!(FunctionContext, non_locals) + at));
    let scope = if prototype.own_scope().is_some() { &scope[..] } else { &[] };
    let marks = [&[8, 16].map(Place::at), scope].concat();
    // SAFETY: the last two words name the code, and a closure with a scope has its three words there.
    let class = unsafe { Class::new(FUNCTION).like(&prototype.closure(), &marks, WORD) };
    let captures = list_elements(&context.plus(offset_of!(FunctionContext, captures)));
    let decl = |at| FieldDecl::new(format!("capture{at}"), Type::ANY);
    class.with_fields((0..prototype.signature.captures).map(decl), (0..).map(|at| captures.at(at)))
}

// SAFETY: the offsets are measured, or checked by `is_as_expected`. Code guards that nothing borrows a list,
// and nothing that borrows a vector runs code.
unsafe impl Runtime for World {
    type Value = KValue;
    type Kind = Kind;
    type Key = ValueKey;
    type Context<'a> = Run<'a>;

    fn describe(&self, kind: &Kind) -> Class {
        let (first, elements) = (Place::at(0), FieldDecl::new("elements", Type::ANY));
        let (number, layouts) = (|name| FieldDecl::new(name, Type::I64), self.layouts());
        match kind {
            Kind::List => Class::new(LIST)
                .with_elements(elements.in_class(layouts.lists), list_elements(&first))
                .with_field(number("borrows"), first.in_rc()),
            Kind::Tuple => Class::new(TUPLE)
                .with_layout(LayoutDecl::without_identity)
                .with_elements(elements.immutable(), tuple_elements()),
            Kind::Map => Class::new(MAP)
                .with_layout(LayoutDecl::open)
                .with_field(number("borrows"), first.in_rc())
                .with_field(number("weak_count").with_default(1_i64), first.weak_count())
                .with_field(number("metamap"), Place::at(8)),
            Kind::Range => Class::new(RANGE).with_layout(LayoutDecl::without_identity).with_fields(
                RANGE_PARTS.map(|(name, ty)| FieldDecl::new(name, ty).immutable()),
                RANGE_FIELDS.map(Place::at),
            ),
            Kind::Iterator(_) | Kind::Vector(_) => {
                layouts.dynamic.iter().find(|it| it.0 == *kind).expect("all are listed").1.clone()
            }
            Kind::Function(prototype) => closures(prototype),
            // SAFETY: a native function starts with its address.
            Kind::Native(at) => unsafe {
                Class::new(NATIVE).like(&self.natives[at].2, &[first], WORD)
            },
        }
    }

    fn make(run: &mut Run, kind: &Kind, values: Cells<KValue>, scalars: &[u64]) -> KValue {
        run.world.allocations.update(|count| count + 1);
        match (kind, scalars) {
            (Kind::List, &[length]) => nulls(length as usize).into(),
            (Kind::Tuple, _) => KTuple::from(Vec::from_iter(values)).into(),
            (Kind::Map, _) => KMap::new().into(),
            (Kind::Range, &[start, end, inclusive]) => {
                let [start, end] = [start, end].map(|bound| i64::from(bound as i32));
                KRange::new(Some(start), Some((end, inclusive != 0))).into()
            }
            (Kind::Iterator(stage), origin) => {
                // SAFETY: the running unit keeps its positions.
                let origin = origin.first().map(|&at| unsafe { &*(at as *const Position<Self>) });
                origin.inspect(|origin| origin.prototype().enter(run.vm, origin.pc()));
                stage.make(run.vm, &values)
            }
            (Kind::Vector(size), _) => vector(*size),
            (Kind::Function(prototype), _) => prototype.closure(),
            _ => unreachable!("compiled code makes no native function"),
        }
    }

    fn find(map: &KValue, key: &ValueKey) -> *const KValue {
        let KValue::Map(map) = map else { unreachable!("only a map has keys") };
        let entries = map.data();
        let found = scan(&entries, key).map(|at| &entries[at]).or_else(|| entries.get(key));
        found.map_or(std::ptr::null(), std::ptr::from_ref)
    }

    fn insert(map: &KValue, key: &ValueKey, value: KValue) -> Option<KValue> {
        let KValue::Map(map) = map else { unreachable!("only a map has keys") };
        let mut entries = map.data_mut();
        match scan(&entries, key) {
            Some(at) => Some(std::mem::replace(&mut entries[at], value)),
            None => entries.insert(key.clone(), value),
        }
    }
}

/// Searches a small map for the very string that a key is, which is quicker than hashing it.
fn scan(entries: &ValueMap, key: &ValueKey) -> Option<usize> {
    let text = |key: &ValueKey| match key.value() {
        KValue::Str(text) => Some(&raw const *text.as_str()),
        _ => None,
    };
    let wanted = text(key).filter(|_| entries.len() <= SMALL_MAP)?;
    entries.keys().position(|it| text(it).is_some_and(|it| std::ptr::eq(it, wanted)))
}
