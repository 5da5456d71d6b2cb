//! Why an allocation stays.

use std::fmt;

macro_rules! reasons {
    ($($variant:ident $code:literal $text:literal,)*) => {
        /// Why an object must exist, or why the optimizer lost sight of it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum EscapeReason { $(#[doc = concat!("`", $code, "`: ", $text, ".")] $variant,)* }

        impl EscapeReason {
            /// Its stable code in remarks.
            pub const fn code(self) -> &'static str {
                match self { $(Self::$variant => $code,)* }
            }
        }

        #[cfg(test)]
        #[test]
        fn the_guide_has_advice_for_every_reason() {
            let guide = include_str!("../../../docs/stayed.md");
            $(assert!(guide.contains(concat!("`", $code, "`")), $code);)*
        }

        impl fmt::Display for EscapeReason {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(match self { $(Self::$variant => $text,)* })
            }
        }
    };
}

reasons! {
    Returned "returned" "it is returned",
    Thrown "thrown" "it is thrown",
    Stored "stored" "it is stored in a global, or in an object that is or may be real",
    Slot "stored_in_slot" "it is stored in a stack slot",
    Captured "captured" "a call may keep it",
    Read "read_by_call" "a call looks at it, without keeping it",
    Written "written_by_call" "a call may change its shape, or the field that holds it",
    Aliased "aliased" "a call may have returned it, and that result is put to a use that is not followed",
    Pinned "pinned" "a frame state pins it",
    Exit "held_by_exit" "a frame state holds it",
    Selected "selected" "a `select` chooses between it and another value",
    Index "variable_index" "an index that is not constant reaches it, or costs more than the array",
    Length "array_length" "its length is not constant, or is over the limit",
    Range "variable_range" "a `copy` or `fill` whose range is not constant, or is too long, needs it",
    Locked "locked" "a lock must really be taken here, and its own cannot wait",
    MaybeReal "owner_may_be_real" "it is loaded from an object that may be real",
    Conflict "merge_conflict" "past a join it has two names that are both in use, and a change of shape, a stored object or the cost rules out following both",
    MergedReal "merged_with_real" "it exists already when it meets a different object at a join",
    Unprofitable "merge_too_costly" "keeping it virtual on only some paths into a join would cost more than it saves",
    Recursive "grows_in_loop" "a loop links it to its own earlier instances",
    TooManyShapes "too_many_shapes" "it has too many shapes at a join, or too many optional fields",
    Unsettled "unsettled" "the analysis of the joins and loops that it passes through did not settle",
    TooComplex "too_complex" "following it, with the objects that are linked or merged with it, would make the compile too slow or the code too large",
    Growth "code_growth" "materializing it at each of its escapes would add too much code",
    NeverVirtual "never_virtual" "its layout is never virtual",
    OutOfFuel "out_of_fuel" "the fuel ran out",
    Other "other_use" "an instruction needs the real object",
}
