//! The core operations, and the one table of their properties.

use super::{
    Assumption, Field, Func, Global, HeapClass, HostOp, Layout, Repr, Slot, SlotOverride, Storage,
    Tag, Type,
};

/// Declares an enum of operators together with their names in IR text.
macro_rules! operators {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            pub(crate) const ALL: &[$name] = &[$($name::$variant,)*];

            #[inline]
            pub(crate) const fn name(self) -> &'static str {
                match self { $($name::$variant => $text,)* }
            }
        }
    };
}

operators! {
    /// An operator on one number.
    UnaryOp {
        /// Integers wrap; floats flip their sign.
        Neg "neg",
        /// Of a `bool`, or of each bit of an integer.
        Not "not",
        /// Floats only.
        Abs "abs",
        /// Floats only.
        Sqrt "sqrt",
        /// Floats only.
        Floor "floor",
        /// Floats only.
        Ceil "ceil",
        /// Floats only: rounds toward zero.
        Trunc "trunc",
        /// Integers only: the zeros above the highest one. Zero gives the width.
        LeadingZeros "clz",
        /// Integers only: the zeros below the lowest one. Zero gives the width.
        TrailingZeros "ctz",
        /// Integers only: how many bits are one.
        CountOnes "popcount",
    }
}

operators! {
    /// An operator on two numbers of one representation. Integers wrap, and integer division by
    /// zero is undefined. A float operator yields the NaN that the processor's own instruction does
    /// for the operands in this order; `Rem`, `Min` and `Max` pass on the NaN that `Add` would.
    BinaryOp {
        /// Also adds an `i64` to a `ptr`.
        Add "add",
        /// Integers and floats.
        Sub "sub",
        /// Integers and floats.
        Mul "mul",
        /// Floats, or signed integers rounding toward zero; the least integer over -1 is undefined.
        Div "div",
        /// Signed integers and floats, with the sign of the dividend. Any integer modulo -1 is zero.
        /// Of floats it is exact, as C's `fmod` is.
        Rem "rem",
        /// Unsigned integers.
        UDiv "udiv",
        /// Unsigned integers.
        URem "urem",
        /// Integers and `bool`.
        And "and",
        /// Integers and `bool`.
        Or "or",
        /// Integers and `bool`.
        Xor "xor",
        /// The count is taken modulo the width.
        Shl "shl",
        /// Shifts the sign in. The count is taken modulo the width.
        Shr "shr",
        /// Shifts zeros in. The count is taken modulo the width.
        UShr "ushr",
        /// Signed integers and floats. With a NaN the result is a NaN, and -0 is less than +0.
        Min "min",
        /// Signed integers and floats. With a NaN the result is a NaN, and +0 is greater than -0.
        Max "max",
        /// Unsigned integers.
        UMin "umin",
        /// Unsigned integers.
        UMax "umax",
    }
}

impl BinaryOp {
    /// The operators of [`Op::Checked`].
    pub(crate) const CHECKED: [BinaryOp; 7] =
        [Self::Add, Self::Sub, Self::Mul, Self::Div, Self::Rem, Self::Shl, Self::Shr];
    /// The operators of [`Op::CheckedUnsigned`].
    pub(crate) const CHECKED_UNSIGNED: [BinaryOp; 7] =
        [Self::Add, Self::Sub, Self::Mul, Self::UDiv, Self::URem, Self::Shl, Self::UShr];
}

operators! {
    /// A comparison of two values of one representation. With a NaN only `Ne` holds.
    Cond {
        /// Any representation. A `ref` compares by identity; an `any` by its tag and then the bits
        /// or identity of its payload. Comparing two objects that have no identity is undefined.
        Eq "eq",
        /// The negation of `Eq`.
        Ne "ne",
        /// Signed integers and floats.
        Lt "lt",
        /// Signed integers and floats.
        Le "le",
        /// Signed integers and floats.
        Gt "gt",
        /// Signed integers and floats.
        Ge "ge",
        /// Unsigned integers and `ptr`.
        ULt "ult",
        /// Unsigned integers and `ptr`.
        ULe "ule",
        /// Unsigned integers and `ptr`.
        UGt "ugt",
        /// Unsigned integers and `ptr`.
        UGe "uge",
    }
}

operators! {
    /// A change of representation, with the meaning of Rust's `as`: integers truncate or extend,
    /// and a float saturates to an integer, with NaN as zero.
    Conversion {
        /// Between any two of the integers and floats.
        Signed "convert",
        /// The same, reading integers as unsigned; also from `bool` to an integer.
        Unsigned "uconvert",
        /// Keeps the bits: between `i32` and `f32`, or `i64` and `f64` or `ptr`.
        Bits "bitcast",
    }
}

/// What an instruction does. Each variant's description starts with its arguments and results.
///
/// Object operations take a `ref` that is not null and whose layout has the field; indexes and
/// lengths are `i64`. Anything else is undefined, as is an index outside the length, a write to a
/// frozen object and a read of a dead slot. A variant's fields never change: a new form of an
/// operation is a new variant, which only a host that asks for it will meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Op {
    /// `x -> y`.
    Unary(UnaryOp),
    /// `x, y -> z`.
    Binary(BinaryOp),
    /// `x, y -> bool`.
    Compare(Cond),
    /// `x -> y`, of the given representation.
    Convert(Conversion, Repr),
    /// `bool, if_true, if_false -> chosen`.
    Select,
    /// `payload -> any`. A `ref` must be an object of this tag, and keeps its identity.
    Box(Tag),
    /// `any -> payload`, or the first word of a pair. The value must have this tag.
    Unbox(Tag),
    /// `first, second -> any`: `Box`, for a tag whose payload is a pair.
    BoxPair(Tag),
    /// `any -> second`: the second word of a pair. The value must have this tag.
    UnboxSecond(Tag),
    /// `value -> bool`: whether a `ref` or `any` has the type.
    IsType(Type),

    /// `required fields -> ref`, in the order of [`Module::required_fields`](super::Module::required_fields).
    /// Immutable elements follow them, and then the length must be the constant that counts those.
    /// Other fields and elements start at their defaults, and optional fields absent.
    New(Layout),
    /// `object -> value`. An absent optional field gives its default.
    Load(Field),
    /// `object, value`. An optional field must be present.
    Store(Field),
    /// `object, index -> value`.
    LoadElement(Field),
    /// `object, index, value`.
    StoreElement(Field),
    /// `array, start, count, value`. Stores the value in `count` elements from `start` on. With a
    /// count below one it does nothing, and neither does a `Copy`.
    Fill(Field),
    /// `array, start, source, source start, count`. Copies elements of the second field to the first, as
    /// if through a buffer. They must have the same storage, and the source's type must fit.
    Copy(Field, Field),
    /// `object -> bool`: whether it now has this layout or a sublayout.
    HasLayout(Layout),
    /// `object`. Both the old layout and the new must be changing, with the same
    /// [stable ancestor](super::Module::stable_layout) and tag. Fields that they share keep their
    /// values; the others start afresh.
    SetLayout(Layout),
    /// `object`. Its layout, fields and elements never change again. What they refer to still may.
    Freeze,
    /// `object -> bool`.
    IsFrozen,
    /// `value`. Keeps what it reaches from being collected up to here.
    KeepAlive,
    /// `object -> bool`: whether an optional field is present.
    HasField(Field),
    /// `object, value`. Makes an optional field present, last in order; if it is already, stores.
    AddField(Field),
    /// `object`. Makes an optional field absent, if it is not.
    RemoveField(Field),
    /// `object -> ref`: the object in a weak field, or null if that has died. It reads and writes `io`,
    /// and a counted function owns the result.
    LoadWeak(Field),
    /// `object, ref`. It reads and writes `io`, and takes nothing over.
    StoreWeak(Field),

    /// `-> value`.
    LoadGlobal(Global),
    /// `value`.
    StoreGlobal(Global),
    /// `ptr -> value`, little-endian and not managed. Accesses that overlap in memory must be of
    /// classes that overlap.
    LoadRaw(Storage, HeapClass),
    /// `ptr, value`.
    StoreRaw(Storage, HeapClass),

    /// `value`. Its representation is the store's format.
    PutStack(Slot),
    /// `-> value`. The slot must have been stored in this type's representation. A narrower type
    /// must follow from the stores and `guard_stack`s before it.
    GetStack(Slot, Type),
    /// Makes the slot dead.
    KillStack(Slot),

    /// `value`. Adds a reference to a `ref` or `any`, if its tag is counted. Like `Release` and
    /// `ReleaseStack`, it stands only in a [counted function](super::Function::is_counted).
    Retain,
    /// `value`. Gives up a reference to a `ref` or `any`, if its tag is counted. With the last one
    /// the object is freed, and what its fields and elements hold is released.
    Release,
    /// Releases what the slot owns, dead or not, and leaves it dead and owning nothing.
    ReleaseStack(Slot),

    /// `bool`. Exits unless it is this one.
    Guard(bool),
    /// `value -> refined`. Exits unless a `ref` or `any` has the type.
    GuardType(Type),
    /// `value, expected -> refined`. Exits unless they are equal; floats compare by bits.
    GuardValue,
    /// Exits unless the `ref` or `any` in the slot has the type.
    GuardStack(Slot, Type),
    /// `value -> refined`. The host's word that a `ref` or `any` has the type.
    Assume(Type),
    /// Exits if the assumption no longer holds. Only a call, or a host operation that writes
    /// something, can end one.
    InvalidationPoint(Assumption),

    /// `index, length`, integers. Fails unless `index < length`, unsigned. A check that fails exits
    /// if it has a frame state, takes its exception edge with a null exception if it has one, and
    /// traps otherwise.
    CheckBounds,
    /// `x, y -> z`: signed `Add`, `Sub`, `Mul`, `Div`, `Rem`, `Shl` or `Shr`. Fails, as a bounds check
    /// does, on overflow, a zero divisor, or a shift count that is negative or not below the width.
    Checked(BinaryOp),
    /// `x, y -> z`: the same for unsigned `Add`, `Sub`, `Mul`, `UDiv`, `URem`, `Shl` or `UShr`.
    CheckedUnsigned(BinaryOp),

    /// `arguments -> results`. The callee's slot 0 is the given slot of the caller, so it may read
    /// and write every slot from there up, and no other. Those die when it returns, unless it declares
    /// them [live on return](super::SlotInfo::with_live_out).
    Call(Func, Slot),
    /// `closure, arguments -> results`. Calls the function in the closure's field, with all the
    /// arguments, the closure first.
    CallClosure(Field, Slot),
    /// `ptr, arguments -> results`. Calls the function with this identity.
    CallIndirect(Slot),
    /// `function, f64, function, f64, ...`, all constants. No code: says which functions the indirect
    /// call just after it has been seen to run, each with its share of the calls. With a frame state,
    /// which resumes before that call, the function may exit here whenever it likes.
    Profile,
    /// A declared operation. Like a call, it may have a frame state, with which it exits afterwards
    /// if it has invalidated its caller.
    Host(HostOp, Option<SlotOverride>),
    /// `-> any`: the exception. It stands in the target of an exception edge, before any call.
    Catch,

    /// Takes its one edge.
    Jump,
    /// `bool`. Takes the first of its two edges if true.
    Branch,
    /// `integer`. Takes the edge with that index, or the last if there is none.
    Switch,
    /// `results`.
    Return,
    /// `any`. Unwinds out of the function.
    Throw,
    /// Leaves optimized code through its frame state.
    Exit,
    /// Ends the program; nothing observes the heap or the slots afterwards.
    Trap,
    /// Undefined if reached.
    Unreachable,

    /// `value`. No code: records that the function depends on the value having the type, which
    /// bounds guard relaxation.
    Rely(Type),
    /// `value`. No code: scalar replacement fails unless the object is virtual here.
    AssertVirtual,
}

/// Whether an operation takes a frame state, and where that resumes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StateRule {
    Never,
    RequiredBefore,
    OptionalBefore,
    OptionalAfter,
}

/// What the passes may do with an operation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Its results depend on its arguments alone.
    Pure,
    /// It changes nothing, but its results depend on where it stands.
    Reads,
    /// It changes memory or a slot, or is a marker: it stays though nothing uses it.
    Acts,
    /// It may exit.
    Guard,
    /// It may exit, throw or trap.
    Check,
    /// Its effects are its callee's or its declaration's.
    Call,
    /// It ends its block.
    Ends,
}

/// A group of operations without which some pass has nothing to do. Each is one bit.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Topic {
    New = 1,
    Select = 1 << 1,
    Assertion = 1 << 2,
    Invalidation = 1 << 3,
    /// `guard` and `check_bounds`, which pass or fail by plain values.
    PlainGuard = 1 << 4,
    Box = 1 << 5,
    /// `guard_type` and `guard_stack`.
    TypeGuard = 1 << 6,
    SlotGuard = 1 << 7,
    /// `put_stack` and `get_stack`.
    SlotValue = 1 << 8,
    /// Any call but a host operation.
    ModuleCall = 1 << 9,
    /// `call_closure` and `call_indirect`.
    IndirectCall = 1 << 10,
    /// `store`, `store_element` and `store_global`.
    HeapStore = 1 << 15,
    /// `copy` and `fill`.
    Bulk = 1 << 11,
    Profile = 1 << 14,
}

impl Op {
    /// The bits of the topics that it belongs to.
    #[inline]
    pub(super) const fn topics(self) -> u16 {
        match self {
            Op::New(_) => Topic::New as u16,
            Op::Select => Topic::Select as u16,
            Op::Box(_) | Op::BoxPair(_) => Topic::Box as u16,
            Op::GuardType(_) => Topic::TypeGuard as u16,
            Op::GuardStack(..) => Topic::TypeGuard as u16 | Topic::SlotGuard as u16,
            Op::PutStack(_) | Op::GetStack(..) => Topic::SlotValue as u16,
            Op::Call(..) => Topic::ModuleCall as u16,
            Op::CallClosure(..) | Op::CallIndirect(_) => {
                Topic::ModuleCall as u16 | Topic::IndirectCall as u16
            }
            Op::Fill(_) | Op::Copy(..) => Topic::Bulk as u16,
            Op::Profile => Topic::Profile as u16,
            Op::AssertVirtual => Topic::Assertion as u16,
            Op::InvalidationPoint(_) => Topic::Invalidation as u16,
            Op::Guard(_) | Op::CheckBounds => Topic::PlainGuard as u16,
            _ if self.is_heap_store() => Topic::HeapStore as u16,
            _ => 0,
        }
    }

    // The operation's row in the table of properties. Once this is inlined, only the column that
    // the caller reads is left.
    #[inline(always)]
    const fn row(self) -> (&'static str, Kind) {
        match self {
            Op::Unary(operator) => (operator.name(), Kind::Pure),
            Op::Binary(operator) => (operator.name(), Kind::Pure),
            Op::Compare(cond) => (cond.name(), Kind::Pure),
            Op::Convert(conversion, _) => (conversion.name(), Kind::Pure),
            Op::Select => ("select", Kind::Pure),
            Op::Box(_) => ("box", Kind::Pure),
            Op::Unbox(_) => ("unbox", Kind::Pure),
            Op::BoxPair(_) => ("box_pair", Kind::Pure),
            Op::UnboxSecond(_) => ("unbox_second", Kind::Pure),
            Op::IsType(_) => ("is_type", Kind::Pure),
            Op::New(_) => ("new", Kind::Reads),
            Op::Load(_) => ("load", Kind::Reads),
            Op::Store(_) => ("store", Kind::Acts),
            Op::LoadElement(_) => ("load_element", Kind::Reads),
            Op::StoreElement(_) => ("store_element", Kind::Acts),
            Op::Fill(_) => ("fill", Kind::Acts),
            Op::Copy(..) => ("copy", Kind::Acts),
            Op::HasLayout(_) => ("has_layout", Kind::Reads),
            Op::SetLayout(_) => ("set_layout", Kind::Acts),
            Op::Freeze => ("freeze", Kind::Acts),
            Op::IsFrozen => ("is_frozen", Kind::Reads),
            Op::KeepAlive => ("keep_alive", Kind::Acts),
            Op::HasField(_) => ("has_field", Kind::Reads),
            Op::AddField(_) => ("add_field", Kind::Acts),
            Op::RemoveField(_) => ("remove_field", Kind::Acts),
            Op::LoadWeak(_) => ("load_weak", Kind::Acts),
            Op::StoreWeak(_) => ("store_weak", Kind::Acts),
            Op::LoadGlobal(_) => ("load_global", Kind::Reads),
            Op::StoreGlobal(_) => ("store_global", Kind::Acts),
            Op::LoadRaw(..) => ("load_raw", Kind::Reads),
            Op::StoreRaw(..) => ("store_raw", Kind::Acts),
            Op::PutStack(_) => ("put_stack", Kind::Acts),
            Op::GetStack(..) => ("get_stack", Kind::Reads),
            Op::KillStack(_) => ("kill_stack", Kind::Acts),
            Op::Retain => ("retain", Kind::Acts),
            Op::Release => ("release", Kind::Acts),
            Op::ReleaseStack(_) => ("release_stack", Kind::Acts),
            Op::Guard(true) => ("guard", Kind::Guard),
            Op::Guard(false) => ("guard_not", Kind::Guard),
            Op::GuardType(_) => ("guard_type", Kind::Guard),
            Op::GuardValue => ("guard_value", Kind::Guard),
            Op::GuardStack(..) => ("guard_stack", Kind::Guard),
            Op::Assume(_) => ("assume", Kind::Pure),
            Op::InvalidationPoint(_) => ("invalidation_point", Kind::Guard),
            Op::CheckBounds => ("check_bounds", Kind::Check),
            Op::Checked(_) => ("checked", Kind::Check),
            Op::CheckedUnsigned(_) => ("uchecked", Kind::Check),
            Op::Call(..) => ("call", Kind::Call),
            Op::CallClosure(..) => ("call_closure", Kind::Call),
            Op::CallIndirect(_) => ("call_indirect", Kind::Call),
            Op::Profile => ("profile", Kind::Guard),
            Op::Host(..) => ("host", Kind::Call),
            Op::Catch => ("catch", Kind::Reads),
            Op::Jump => ("jump", Kind::Ends),
            Op::Branch => ("branch", Kind::Ends),
            Op::Switch => ("switch", Kind::Ends),
            Op::Return => ("return", Kind::Ends),
            Op::Throw => ("throw", Kind::Ends),
            Op::Exit => ("exit", Kind::Ends),
            Op::Trap => ("trap", Kind::Ends),
            Op::Unreachable => ("unreachable", Kind::Ends),
            Op::Rely(_) => ("rely", Kind::Acts),
            Op::AssertVirtual => ("assert_virtual", Kind::Acts),
        }
    }

    #[inline]
    pub(super) const fn kind(self) -> Kind {
        self.row().1
    }

    /// Its name in IR text.
    pub const fn name(self) -> &'static str {
        self.row().0
    }

    /// Whether it always ends its block. A call or a check also does when it has an exception edge.
    #[inline]
    pub const fn is_terminator(self) -> bool {
        matches!(self.kind(), Kind::Ends)
    }

    /// Whether it is a guard, an invalidation point or a check.
    #[inline]
    pub const fn is_guard(self) -> bool {
        matches!(self.kind(), Kind::Guard | Kind::Check)
    }

    /// Whether it is a call or a host operation.
    #[inline]
    pub const fn is_call(self) -> bool {
        matches!(self.kind(), Kind::Call)
    }

    /// Whether it may be given an exception edge.
    #[inline]
    pub const fn accepts_handler(self) -> bool {
        matches!(self.kind(), Kind::Call | Kind::Check)
    }

    #[inline]
    pub(crate) const fn is_pure(self) -> bool {
        matches!(self.kind(), Kind::Pure)
    }

    pub(crate) const fn state_rule(self) -> StateRule {
        match (self, self.kind()) {
            (Op::Profile, _) => StateRule::OptionalBefore,
            (Op::Exit, _) | (_, Kind::Guard) => StateRule::RequiredBefore,
            (_, Kind::Check) => StateRule::OptionalBefore,
            (_, Kind::Call) => StateRule::OptionalAfter,
            _ => StateRule::Never,
        }
    }

    /// Whether it is `retain`, `release` or `release_stack`.
    #[inline]
    pub(crate) const fn changes_count(self) -> bool {
        matches!(self, Op::Retain | Op::Release | Op::ReleaseStack(_))
    }

    /// The slot that a `put_stack`, `get_stack`, `kill_stack`, `release_stack` or `guard_stack` names.
    #[inline]
    pub const fn slot(self) -> Option<Slot> {
        match self {
            Op::PutStack(slot) | Op::GetStack(slot, _) => Some(slot),
            Op::KillStack(slot) | Op::ReleaseStack(slot) | Op::GuardStack(slot, _) => Some(slot),
            _ => None,
        }
    }

    /// The slot at which a call's callee has its frame.
    pub const fn callee_base(self) -> Option<Slot> {
        match self {
            Op::Call(_, base) | Op::CallClosure(_, base) | Op::CallIndirect(base) => Some(base),
            _ => None,
        }
    }

    /// Whether it stores its last argument in one field, element or global, which the others name.
    #[inline]
    pub(crate) const fn is_heap_store(self) -> bool {
        matches!(self, Op::Store(_) | Op::StoreElement(_) | Op::StoreGlobal(_))
    }

    /// Whether it changes the object that is its first argument.
    pub(crate) const fn writes_object(self) -> bool {
        matches!(
            self,
            Op::Store(_)
                | Op::StoreElement(_)
                | Op::Fill(_)
                | Op::Copy(..)
                | Op::AddField(_)
                | Op::RemoveField(_)
                | Op::SetLayout(_)
                | Op::Freeze
        )
    }

    /// The field of its first argument that it reads or writes.
    #[inline]
    pub const fn field(self) -> Option<Field> {
        match self {
            Op::Load(field) | Op::Store(field) | Op::CallClosure(field, _) => Some(field),
            Op::LoadElement(field) | Op::StoreElement(field) => Some(field),
            Op::Fill(field) | Op::Copy(field, _) => Some(field),
            Op::HasField(field) | Op::AddField(field) | Op::RemoveField(field) => Some(field),
            Op::LoadWeak(field) | Op::StoreWeak(field) => Some(field),
            _ => None,
        }
    }
}
