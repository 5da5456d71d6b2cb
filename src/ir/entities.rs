//! Handles. Each is a dense index, so a [`SideTable`](super::SideTable) is a vector.

use std::cell::Cell;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::num::NonZeroU32;

use super::side_table::Entity;

/// The low bits of a function's handle hold the function's [`Brand`], and the rest the index.
const BRAND_BITS: u32 = 6;
const BRAND_MASK: u32 = (1 << BRAND_BITS) - 1;
/// The most handles of one kind that a function issues.
pub(super) const MAX_HANDLES: usize = (u32::MAX >> BRAND_BITS) as usize - 1;

/// Tells a function's handles from those of the 61 functions made before and after it on its
/// thread. Only the check for misuse looks at it: handles compare, hash and print by index.
/// It is never zero, so an `Option` of a handle takes no more room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Brand(NonZeroU32);

impl Brand {
    /// The brand of a handle made from an index, which every function accepts.
    const NONE: Brand = Brand(NonZeroU32::new(BRAND_MASK).unwrap());

    pub(super) fn next() -> Self {
        thread_local!(static LAST: Cell<u32> = const { Cell::new(0) });
        LAST.set((LAST.get() + 1) % (BRAND_MASK - 1));
        Self(NonZeroU32::MIN.saturating_add(LAST.get()))
    }

    /// The handle with this index, of the function with this brand.
    #[inline]
    pub(super) fn issue<H: Issued>(self, index: usize) -> H {
        H::with_brand(index, self)
    }

    /// Whether the handle is one of the first `bound` of the function with this brand.
    #[inline]
    pub(super) fn has_issued(self, handle: impl Issued, bound: usize) -> bool {
        let brand = handle.brand_bits();
        handle.index() < bound && (brand == self.0.get() || brand == BRAND_MASK)
    }
}

/// A handle of a function.
pub(super) trait Issued: Entity + fmt::Display {
    /// Its kind, with the article.
    const KIND: &'static str;
    fn with_brand(index: usize, brand: Brand) -> Self;
    fn brand_bits(self) -> u32;
}

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident $prefix:literal;)*) => {$(
        $(#[$doc])*
        pub struct $name(NonZeroU32);

        impl Entity for $name {
            #[inline]
            fn index(self) -> usize {
                $name::index(self)
            }

            #[inline]
            fn from_index(index: usize) -> Self {
                $name::from_index(index)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(formatter, concat!($prefix, "{}"), self.index())
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, formatter)
            }
        }
    )*};
}

macro_rules! plain_handles {
    ($($(#[$doc:meta])* $name:ident $prefix:literal;)*) => {
        handles! { $(
            $(#[$doc])*
            #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
            $name $prefix;
        )* }

        $(impl $name {
            /// The handle with this index. An index past every table's limit saturates.
            #[inline]
            pub const fn from_index(index: usize) -> Self {
                let index = if index < u32::MAX as usize { index as u32 } else { u32::MAX };
                // Stored plus one, so that an `Option` of a handle takes no more room.
                Self(NonZeroU32::MIN.saturating_add(index))
            }

            /// The dense index, from zero.
            #[inline]
            pub const fn index(self) -> usize {
                self.0.get() as usize - 1
            }
        })*
    };
}

macro_rules! function_handles {
    ($($(#[$doc:meta])* $name:ident $prefix:literal $kind:literal;)*) => {$(
        handles! { $(#[$doc])* #[derive(Clone, Copy, Eq)] $name $prefix; }

        impl $name {
            /// The handle with this index. An index past every table's limit saturates.
            #[inline]
            pub const fn from_index(index: usize) -> Self {
                let index = if index < MAX_HANDLES { index } else { MAX_HANDLES };
                let bits = (index as u32) << BRAND_BITS | Brand::NONE.0.get();
                Self(NonZeroU32::new(bits).expect("a brand is not zero"))
            }

            /// The dense index, from zero.
            #[inline]
            pub const fn index(self) -> usize {
                (self.0.get() >> BRAND_BITS) as usize
            }
        }

        impl Issued for $name {
            const KIND: &'static str = $kind;

            #[inline]
            fn with_brand(index: usize, brand: Brand) -> Self {
                Self((index as u32) << BRAND_BITS | brand.0)
            }

            #[inline]
            fn brand_bits(self) -> u32 {
                self.0.get() & BRAND_MASK
            }
        }

        impl PartialEq for $name {
            #[inline]
            fn eq(&self, other: &Self) -> bool {
                self.0.get() ^ other.0.get() <= BRAND_MASK
            }
        }

        impl Ord for $name {
            #[inline]
            fn cmp(&self, other: &Self) -> Ordering {
                self.index().cmp(&other.index())
            }
        }

        impl PartialOrd for $name {
            #[inline]
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl Hash for $name {
            #[inline]
            fn hash<H: Hasher>(&self, hasher: &mut H) {
                hasher.write_u32(self.index() as u32);
            }
        }
    )*};
}

function_handles! {
    /// An instruction's result, a block's parameter or a constant.
    Value "v" "a value";
    /// An instruction.
    Inst "inst" "an instruction";
    /// A basic block.
    Block "b" "a block";
    /// A control-flow edge with its arguments. Two edges may join the same pair of blocks.
    Edge "edge" "an edge";
    /// One interpreter frame of a frame state; see [`FrameData`](super::FrameData).
    Frame "frame" "a frame";
    /// A frame state: all that an exit rebuilds; see [`StateData`](super::StateData).
    State "state" "a state";
    /// How to rebuild one virtual value; see [`RecipeData`](super::RecipeData).
    Recipe "recipe" "a recipe";
    /// The name of a value that exists only as a recipe. Each state binds the names that it uses.
    Virtual "virtual" "a name";
    /// The slots that one instruction touches, in place of those that its operation declares.
    SlotOverride "access" "a slot override";
    /// A mutable local of the function that a [`Builder`](super::Builder) is making.
    Variable "variable" "a variable";
}

plain_handles! {
    /// A slot of the VM's stack, counted from the start of the function's frame.
    Slot "s";
    /// The host's label on an instruction, such as a bytecode offset. Passes keep it.
    Origin "origin";
    /// A kind of tagged value.
    Tag "tag";
    /// A partition of the tags into sets that are cheap to test.
    Category "category";
    /// The shape of an object.
    Layout "layout";
    /// A field of a layout and of its sublayouts.
    Field "field";
    /// A node of the tree that says which memory accesses may alias.
    HeapClass "class";
    /// A mutable location that all code can reach.
    Global "global";
    /// An object that exists before the function runs. Distinct handles are distinct objects.
    Outside "outside";
    /// An operation that the host declares.
    HostOp "op";
    /// A function of a module.
    Func "func";
    /// A fact that the host watches, and whose end invalidates the code that names it.
    Assumption "assumption";
}

impl Tag {
    /// The null reference, and the `any` that holds nothing.
    pub const NULL: Tag = Tag::from_index(0);
    /// The objects of every layout that names no tag of its own.
    pub const OBJECT: Tag = Tag::from_index(1);
}

impl HeapClass {
    /// The root: everything.
    pub const ALL: HeapClass = HeapClass::from_index(0);
    /// The world outside the heap. An operation that prints writes it.
    pub const IO: HeapClass = HeapClass::from_index(1);
    /// Which layout each object has, and whether it is frozen.
    pub const HEADER: HeapClass = HeapClass::from_index(2);
}
