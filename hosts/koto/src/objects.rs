//! The objects that compiled code can see into, and how to make one that the passes have not removed.

use std::mem::offset_of;
use std::rc::Rc;

use koto_runtime::core_lib::iterator::adaptors::{Each, Enumerate, Keep, Skip, Take, Zip};
use koto_runtime::hook::FunctionContext;
use koto_runtime::prelude::*;
use unheap::ir::{FieldDecl, LayoutDecl, Repr, Storage, Type};
use unheap_cranelift::catalog::{Cells, Class, Place, Runtime};
use unheap_jit::registers::Position;

use crate::bytecode::{Prototype, nulls};
use crate::run::Run;
use crate::values::*;
use crate::world::World;

/// A map with at most this many entries is searched for the very string, before its key is hashed.
const SMALL_MAP: usize = 8;

/// What a layout stands for.
#[derive(Clone, PartialEq)]
pub enum Kind {
    List,
    Tuple,
    Map,
    Range,
    Iterator(Stage),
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

impl Stage {
    /// Each stage with its class. Only the scalars are mutable. An `origin` is the [`Position`] that made
    /// the iterator, for its stack traces.
    pub fn classes(vm: &KotoVm) -> [(Self, Class); 9] {
        let (source, function) = (("source", Type::any(ITERATOR)), ("function", Type::ANY));
        let (index, end, remaining) =
            (("index", Type::I64), ("end", Type::I64), ("remaining", Type::I64));
        let (list, tuple) =
            (("list", Type::any(LIST)), ("tuple", Type::any(tags([TUPLE, LONG_SLICE]))));
        let stages: [(_, &[_], &[_]); 9] = [
            (Self::Range, &RANGE_PARTS, &RANGE_FIELDS.map(|at| KIterator::RANGE[0] + at)),
            (Self::List, &[list, index, end], KIterator::LIST),
            (Self::Tuple, &[tuple, index, end], KIterator::TUPLE),
            (Self::Enumerate, &[source, index], KIterator::ENUMERATE),
            (Self::Each, &[source, function], KIterator::EACH),
            (Self::Keep, &[source, function], KIterator::KEEP),
            (Self::Zip, &[source, ("second", source.1)], KIterator::ZIP),
            (Self::Take, &[source, remaining], KIterator::TAKE),
            (Self::Skip, &[source, remaining], KIterator::SKIP),
        ];
        stages.map(|(stage, fields, offsets)| (stage, stage.class(vm, fields, offsets)))
    }

    fn class(self, vm: &KotoVm, fields: &[(&str, Type)], offsets: &[usize]) -> Class {
        let source = match self {
            Self::List => KList::default().into(),
            Self::Tuple => KTuple::default().into(),
            _ => KValue::from(empty_iterator()),
        };
        let (sample, start) =
            (self.make(vm, &[source.clone(), source]), Place::at(0).in_rc().in_ref_cell());
        // SAFETY: the second word of an iterator is its vtable.
        let mut class = unsafe { Class::new(ITERATOR).like(&sample, Place::at(8), WORD) };
        for (&(name, ty), &offset) in fields.iter().zip(offsets) {
            let (decl, place) = (FieldDecl::new(name, ty), start.plus(offset));
            class = match ty.repr() {
                _ if ty == Type::ANY => class.with_field(decl.immutable(), place),
                Repr::Any => class.with_payload(decl, place),
                _ => class.with_field(decl, place),
            };
        }
        match self {
            // SAFETY: a range starts with the byte that tells its form.
            Self::Range => unsafe {
                class.like(&sample, start.plus(KIterator::RANGE[0]), Storage::U8)
            },
            Self::Each | Self::Keep => class.with_argument(FieldDecl::new("origin", Type::PTR)),
            _ => class,
        }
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

/// The closures of a function that have its own scope. Their fields are the captures.
fn closures(prototype: &Prototype) -> Class {
    let (sample, context) = (prototype.closure(), Place::at(0).in_rc());
    let scope = [0, 8, 16].map(|at| context.plus(offset_of!(FunctionContext, non_locals) + at));
    let marks = [8, 16]
        .map(Place::at)
        .into_iter()
        .chain(prototype.own_scope().map(|_| scope).into_iter().flatten());
    // SAFETY: the last two words name the code, and a closure with a scope has its three words there.
    let class =
        marks.fold(Class::new(FUNCTION), |class, at| unsafe { class.like(&sample, at, WORD) });
    let captures = list_elements(&context.plus(offset_of!(FunctionContext, captures)));
    (0..prototype.signature.captures.into()).fold(class, |class, at| {
        class.with_field(FieldDecl::new(format!("capture{at}"), Type::ANY), captures.at(at))
    })
}

// SAFETY: the offsets are measured, or checked by `is_as_expected`. Code guards that nothing borrows a list.
unsafe impl Runtime for World {
    type Value = KValue;
    type Kind = Kind;
    type Key = ValueKey;
    type Context<'a> = Run<'a>;

    fn describe(&self, kind: &Kind) -> Class {
        let (first, elements) = (Place::at(0), FieldDecl::new("elements", Type::ANY));
        let number = |name| FieldDecl::new(name, Type::I64);
        match kind {
            Kind::List => Class::new(LIST)
                .with_elements(elements.in_class(self.lists), list_elements(&first))
                .with_field(number("borrows"), first.in_rc()),
            Kind::Tuple => Class::new(TUPLE)
                .with_layout(LayoutDecl::without_identity)
                .with_elements(elements.immutable(), tuple_elements()),
            Kind::Map => Class::new(MAP)
                .with_layout(LayoutDecl::open)
                .with_field(number("borrows"), first.in_rc())
                .with_field(number("weak_count").with_default(1_i64), first.weak_count())
                .with_field(number("metamap"), Place::at(8)),
            Kind::Range => RANGE_PARTS.into_iter().zip(RANGE_FIELDS).fold(
                Class::new(RANGE).with_layout(LayoutDecl::without_identity),
                |class, ((name, ty), at)| {
                    class.with_field(FieldDecl::new(name, ty).immutable(), Place::at(at))
                },
            ),
            Kind::Iterator(stage) => self.stages[*stage as usize].1.clone(),
            Kind::Function(prototype) => closures(prototype),
            // SAFETY: a native function starts with its address.
            Kind::Native(at) => unsafe {
                Class::new(NATIVE).like(&self.natives[at].2, first, WORD)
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
            (Kind::Function(prototype), _) => prototype.closure(),
            _ => unreachable!("compiled code makes no native function"),
        }
    }

    fn find(map: &KValue, key: &ValueKey) -> *const KValue {
        let (KValue::Map(map), KValue::Str(name)) = (map, key.value()) else { unreachable!() };
        let is_same = |key: &ValueKey| match key.value() {
            KValue::Str(other) => std::ptr::eq(other.as_str(), name.as_str()),
            _ => false,
        };
        let entries = map.data();
        let found =
            (entries.len() <= SMALL_MAP).then(|| entries.iter().find(|it| is_same(it.0))).flatten();
        found
            .map(|it| it.1)
            .or_else(|| entries.get(key))
            .map_or(std::ptr::null(), std::ptr::from_ref)
    }

    fn insert(map: &KValue, key: &ValueKey, value: KValue) -> Option<KValue> {
        let KValue::Map(map) = map else { unreachable!("only a map has keys") };
        map.data_mut().insert(key.clone(), value)
    }
}
