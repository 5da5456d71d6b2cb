//! Handles. Each is a dense index, so side tables are plain vectors.

use std::fmt;
use std::num::NonZeroU32;

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident $prefix:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(NonZeroU32);

        impl $name {
            /// The handle with this index. Indexes saturate at `u32::MAX - 1`.
            #[inline]
            pub const fn from_index(index: usize) -> Self {
                let index = if index > u32::MAX as usize { u32::MAX } else { index as u32 };
                // Stored plus one, so that an `Option` of a handle takes no more room.
                Self(NonZeroU32::MIN.saturating_add(index))
            }

            /// The dense index, from zero.
            #[inline]
            pub const fn index(self) -> usize {
                (self.0.get() - 1) as usize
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

handles! {
    /// An instruction's result, a block's parameter or a constant.
    Value "v";
    /// An instruction.
    Inst "inst";
    /// A basic block.
    Block "b";
    /// A control-flow edge with its arguments. Two edges may join the same pair of blocks.
    Edge "edge";
    /// One interpreter frame of a frame state; see [`FrameData`](super::FrameData).
    Frame "frame";
    /// A frame state: all that an exit rebuilds; see [`StateData`](super::StateData).
    State "state";
    /// How to rebuild one virtual value; see [`RecipeData`](super::RecipeData).
    Recipe "recipe";
    /// The name of a value that exists only as a recipe. Each state binds the names that it uses.
    Virtual "virtual";
    /// A slot of the VM's stack, counted from the start of the function's frame.
    Slot "s";
    /// The slots that one instruction touches, in place of those that its operation declares.
    SlotOverride "access";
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
