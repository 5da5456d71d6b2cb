//! The objects that compiled code can see into, and how to make one that the passes have not removed.

use std::rc::Rc;

use koto_runtime::core_lib::iterator::adaptors::{Each, Enumerate, Keep, Skip, Take, Zip};
use koto_runtime::hook::FunctionContext;
use koto_runtime::prelude::*;
use unheap::ir::{Tag, Type};

use crate::bytecode::Prototype;
use crate::values::*;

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
    Native(u64),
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

/// An instruction, as frame states and steps name it.
pub struct Point {
    pub prototype: Rc<Prototype>,
    pub pc: usize,
    /// The registers of a frame's values.
    pub registers: Vec<usize>,
    /// The kit's token for an exit that resumes here. Without one, the instruction is under way.
    pub exit: Option<u64>,
}

impl Point {
    /// Puts the VM where it is while it executes the instruction.
    #[inline]
    pub fn enter(&self, vm: &mut KotoVm) {
        let (_, current, next) = self.prototype.instructions[self.pc];
        vm.move_to(&self.prototype.chunk, current, next);
    }
}

impl Stage {
    pub const ALL: [Self; 9] = [
        Self::Range,
        Self::List,
        Self::Tuple,
        Self::Enumerate,
        Self::Each,
        Self::Keep,
        Self::Zip,
        Self::Take,
        Self::Skip,
    ];

    /// Each field's name, type and offset from the iterator's address. Only its scalars are mutable.
    /// An `origin` is the [`Point`] that made the iterator, for its stack traces, and is never loaded.
    pub fn fields(self) -> Vec<(&'static str, Type, usize)> {
        let (source, origin) = (("source", Type::any(ITERATOR)), ("origin", Type::PTR));
        let (index, end) = (("index", Type::I64), ("end", Type::I64));
        let range = RANGE_FIELDS.map(|at| KIterator::RANGE[0] + at);
        let (fields, offsets): (&[_], &[_]) = match self {
            Self::Range => {
                (&[("start", Type::I32), ("end", Type::I32), ("inclusive", Type::BOOL)], &range)
            }
            Self::List => (&[("list", Type::any(LIST)), index, end], KIterator::LIST),
            Self::Tuple => {
                (&[("tuple", Type::any(tags([TUPLE, LONG_SLICE]))), index, end], KIterator::TUPLE)
            }
            Self::Enumerate => (&[source, index], KIterator::ENUMERATE),
            Self::Each => (&[source, ("function", Type::ANY), origin], KIterator::EACH),
            Self::Keep => (&[source, ("function", Type::ANY), origin], KIterator::KEEP),
            Self::Zip => (&[source, ("second", source.1)], KIterator::ZIP),
            Self::Take => (&[source, ("remaining", Type::I64)], KIterator::TAKE),
            Self::Skip => (&[source, ("remaining", Type::I64)], KIterator::SKIP),
        };
        let offsets = offsets.iter().chain([&0]);
        fields.iter().zip(offsets).map(|(it, at)| (it.0, it.1, CELL_CONTENTS + at)).collect()
    }

    /// The iterators and the function that an iterator of this stage holds.
    pub fn parts(self, iterator: &KValue) -> Vec<KValue> {
        let mut parts = Vec::new();
        for (_, ty, offset) in self.fields() {
            let field =
                |word: usize| (words(iterator)[0] as usize + offset + 8 * word) as *const u64;
            // SAFETY: the field is a whole value, or else an iterator, which lacks only the last word.
            unsafe {
                let last = if ty == Type::ANY { *field(2) } else { words(iterator)[2] };
                if ty == Type::ANY || ty == Type::any(ITERATOR) {
                    parts.push(KValue::clone(&lent([*field(0), *field(1), last])));
                }
            }
        }
        parts
    }

    /// The address of its vtable.
    pub fn identify(self, vm: &mut KotoVm) -> u64 {
        let source = || KIterator::with_list(KList::default()).into();
        let required = match self {
            Self::List => [KList::default().into(), KValue::Null],
            Self::Tuple => [KTuple::default().into(), KValue::Null],
            _ => [source(), source()],
        };
        words(&self.make(vm, &required))[1]
    }

    /// Its scalars start as zero.
    fn make(self, vm: &mut KotoVm, required: &[KValue]) -> KValue {
        use KValue::{Iterator, List, Tuple};
        let made = match (self, required) {
            (Self::List, [List(list), ..]) => KIterator::with_list(list.clone()),
            (Self::Tuple, [Tuple(tuple), ..]) => KIterator::with_tuple(tuple.clone()),
            (Self::Enumerate, [Iterator(it), ..]) => KIterator::new(Enumerate::new(it.clone())),
            (Self::Each, [Iterator(it), f, ..]) => {
                KIterator::new(Each::new(it.clone(), f.clone(), vm))
            }
            (Self::Keep, [Iterator(it), f, ..]) => {
                KIterator::new(Keep::new(it.clone(), f.clone(), vm))
            }
            (Self::Zip, [Iterator(a), Iterator(b)]) => {
                KIterator::new(Zip::new(a.clone(), b.clone()))
            }
            (Self::Take, [Iterator(it), ..]) => KIterator::new(Take::new(it.clone(), 0)),
            (Self::Skip, [Iterator(it), ..]) => KIterator::new(Skip::new(it.clone(), 0)),
            _ => KIterator::with_range((0..0).into()).expect("the range is bounded"),
        };
        let made = made.into();
        if let Self::List | Self::Tuple = self {
            let end = CELL_CONTENTS
                + if self == Self::List { KIterator::LIST } else { KIterator::TUPLE }[2];
            // SAFETY: the iterator is new, and has its `end` there.
            unsafe { *((words(&made)[0] as usize + end) as *mut usize) = 0 };
        }
        made
    }
}

/// Scalars of the IR reach Rust as integers.
pub fn scalar(value: &KValue) -> i64 {
    let KValue::Number(KNumber::I64(scalar)) = value else { unreachable!("it is no scalar") };
    *scalar
}

impl Kind {
    pub fn tag(&self) -> Tag {
        match self {
            Self::List => LIST,
            Self::Tuple => TUPLE,
            Self::Map => MAP,
            Self::Range => RANGE,
            Self::Iterator(_) => ITERATOR,
            Self::Function(_) => FUNCTION,
            Self::Native(_) => NATIVE,
        }
    }

    /// What `new` makes of its required fields and immutable elements.
    pub fn make(&self, vm: &mut KotoVm, required: &[KValue]) -> KValue {
        let nulls = |count| KList::with_data((0..count).map(|_| KValue::Null).collect());
        match self {
            Self::List => nulls(scalar(&required[0])).into(),
            Self::Tuple => KTuple::from(&required[1..]).into(),
            Self::Map => KMap::new().into(),
            Self::Range => {
                let [start, end, inclusive] = [0, 1, 2].map(|at| scalar(&required[at]) as i32);
                KRange::new(Some(start.into()), Some((end.into(), inclusive != 0))).into()
            }
            Self::Iterator(stage) => {
                if let Stage::Each | Stage::Keep = stage {
                    // SAFETY: the running unit keeps its points.
                    unsafe { &*(scalar(&required[2]) as *const Point) }.enter(vm);
                }
                stage.make(vm, required)
            }
            Self::Function(prototype) => {
                let (count, non_locals) = (prototype.signature.captures, prototype.own_scope());
                let captures = (count > 0).then(|| nulls(count.into()));
                let has_context = captures.is_some() || non_locals.is_some();
                prototype.closure(has_context.then(|| FunctionContext { captures, non_locals }))
            }
            Self::Native(_) => unreachable!("compiled code makes no native function"),
        }
    }
}
