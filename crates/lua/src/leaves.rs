//! The library functions and operators that compiled code calls without a frame; see `vm/library/leaf.h`.

use unheap::ir::TagSet;

use crate::vm::{Value, raw, tag};

/// The most arguments of a leaf.
pub(crate) const ARGUMENT_LIMIT: usize = 32;
/// The most arguments of a stock function that a leaf calls.
const MATH_ARGUMENT_LIMIT: usize = 8;
/// The most results of a leaf.
pub(crate) const RESULT_LIMIT: usize = 32;
/// How many results of a leaf may be read without knowing their number.
pub(crate) const PADDED_RESULTS: usize = 8;

pub(crate) type Code = unsafe extern "C" fn(*mut raw::State, *const raw::TValue, usize) -> Value;

/// What a leaf is likely to take as an argument. It checks them itself.
#[derive(Clone, Copy)]
enum Takes {
    Any,
    String,
    Table,
    Number,
    /// A number, or nil for the default.
    Position,
    /// A string, or nil for none.
    Separator,
    /// What `string.gsub` replaces with, other than a function.
    Replacement,
    /// A value that `tostring` converts without a metamethod.
    Printable,
}

impl Takes {
    fn tags(self) -> TagSet {
        match self {
            Self::Any => tag::all(),
            Self::String => tag::strings(),
            Self::Table => tag::TABLE.into(),
            Self::Number => tag::numbers(),
            Self::Position => tag::numbers() | tag::NIL,
            Self::Separator => tag::strings() | tag::NIL,
            Self::Replacement => tag::strings() | tag::TABLE,
            Self::Printable => tag::strings() | tag::numbers() | tag::falsy() | tag::TRUE,
        }
    }
}

/// How many results a leaf has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Gives {
    Nothing,
    One,
    /// Any number, which it leaves in `uh_results`.
    Several,
}

/// What a leaf works on, besides its arguments' values.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// Nothing. It has no effect.
    Pure,
    /// It gets the function that was called before the arguments, and runs that. It has no effect.
    Stock,
    /// It gets the function that was called too, and advances the state in that function's upvalues.
    Generator,
    /// It may change a table's elements, or its `alimit`.
    List,
}

struct Description {
    name: &'static str,
    code: Code,
    /// The least and the most arguments.
    counts: (usize, usize),
    /// The last entry stands for all further arguments.
    takes: &'static [Takes],
    gives: Gives,
    kind: Kind,
}

macro_rules! leaves {
    ($($name:literal $code:ident $min:literal..=$max:tt [$($takes:ident)*] $gives:ident $kind:ident;)*) => {
        const LEAVES: &[Description] = &[$(Description {
            name: $name,
            code: {
                unsafe extern "C" {
                    fn $code(state: *mut raw::State, args: *const raw::TValue, count: usize) -> Value;
                }
                $code
            },
            counts: ($min, $max),
            takes: &[$(Takes::$takes),*],
            gives: Gives::$gives,
            kind: Kind::$kind,
        },)*];
    };
}

leaves! {
    ".." uh_leaf_concatenate 2..=ARGUMENT_LIMIT [Any] One Pure;
    "<" uh_leaf_less 2..=2 [String] One Pure;
    "<=" uh_leaf_less_or_equal 2..=2 [String] One Pure;
    "gmatch step" uh_leaf_gmatch_step 0..=2 [Any] Several Generator;
    "_G.getmetatable" uh_leaf_getmetatable 1..=1 [Any] One Pure;
    "_G.rawlen" uh_leaf_rawlen 1..=1 [Any] One List;
    "_G.tonumber" uh_leaf_tonumber 1..=2 [Any Position] One Pure;
    "_G.tostring" uh_leaf_tostring 1..=1 [Printable] One Pure;
    "math.acos" uh_leaf_math 1..=1 [Number] One Stock;
    "math.asin" uh_leaf_math 1..=1 [Number] One Stock;
    "math.atan" uh_leaf_math 1..=2 [Number] One Stock;
    "math.deg" uh_leaf_math 1..=1 [Number] One Stock;
    "math.fmod" uh_leaf_fmod 2..=2 [Number] One Stock;
    "math.log" uh_leaf_math 1..=2 [Number] One Stock;
    "math.max" uh_leaf_math 1..=MATH_ARGUMENT_LIMIT [Number] One Stock;
    "math.min" uh_leaf_math 1..=MATH_ARGUMENT_LIMIT [Number] One Stock;
    "math.modf" uh_leaf_math 1..=1 [Number] Several Stock;
    "math.pow" uh_leaf_math 2..=2 [Number] One Stock;
    "math.rad" uh_leaf_math 1..=1 [Number] One Stock;
    "math.random" uh_leaf_random 1..=2 [Number] One Generator;
    "math.tointeger" uh_leaf_math 1..=1 [Number] One Stock;
    "math.type" uh_leaf_math_type 1..=1 [Any] One Pure;
    "string.byte" uh_leaf_byte 1..=3 [String Position] Several Pure;
    "string.char" uh_leaf_char 0..=ARGUMENT_LIMIT [Number] One Pure;
    "string.find" uh_leaf_find 2..=4 [String String Position Any] Several Pure;
    "string.format" uh_leaf_format 1..=ARGUMENT_LIMIT [String Printable] One Pure;
    "string.gsub" uh_leaf_gsub 3..=4 [String String Replacement Position] Several Pure;
    "string.lower" uh_leaf_lower 1..=1 [String] One Pure;
    "string.match" uh_leaf_match 2..=3 [String String Position] Several Pure;
    "string.rep" uh_leaf_rep 2..=3 [String Number Separator] One Pure;
    "string.sub" uh_leaf_sub 2..=3 [String Number Position] One Pure;
    "string.upper" uh_leaf_upper 1..=1 [String] One Pure;
    "table.concat" uh_leaf_concat 1..=4 [Table Separator Position] One List;
    "table.insert" uh_leaf_insert 2..=3 [Table Any] Nothing List;
    "table.remove" uh_leaf_remove 1..=2 [Table Position] One List;
    "table.unpack" uh_leaf_unpack 1..=3 [Table Position] Several List;
}

/// A leaf, by its position in the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Leaf(u8);

impl Leaf {
    pub(crate) const CONCATENATE: Leaf = Leaf(0);
    pub(crate) const LESS: Leaf = Leaf(1);
    pub(crate) const LESS_OR_EQUAL: Leaf = Leaf(2);
    pub(crate) const GMATCH_STEP: Leaf = Leaf(3);

    pub(crate) fn named(name: &str) -> Option<Self> {
        LEAVES.iter().position(|leaf| leaf.name == name).map(Self::from_index)
    }

    pub(crate) fn from_index(index: usize) -> Self {
        Self(index as u8)
    }

    pub(crate) fn index(self) -> usize {
        self.0.into()
    }

    fn description(self) -> &'static Description {
        &LEAVES[self.index()]
    }

    pub(crate) fn code(self) -> Code {
        self.description().code
    }

    pub(crate) fn gives(self) -> Gives {
        self.description().gives
    }

    /// Whether it takes this many arguments, of which the first have had these tags.
    pub(crate) fn suits(self, count: usize, seen: &[TagSet]) -> bool {
        let Description { counts: (min, max), takes, .. } = *self.description();
        let fits =
            |(at, seen): (usize, &TagSet)| seen.is_subset(takes[at.min(takes.len() - 1)].tags());
        (min..=max).contains(&count) && seen.iter().take(count).enumerate().all(fits)
    }

    /// Whether the function that was called is passed before the arguments.
    pub(crate) fn takes_callee(self) -> bool {
        matches!(self.description().kind, Kind::Stock | Kind::Generator)
    }

    pub(crate) fn writes_list(self) -> bool {
        self.description().kind == Kind::List
    }

    /// Whether it has an effect, after which nothing may exit to before the call.
    pub(crate) fn has_effect(self) -> bool {
        matches!(self.description().kind, Kind::Generator | Kind::List)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limits_are_those_of_the_c_side() {
        unsafe extern "C" {
            safe static uh_leaf_limits: [usize; 4];
        }
        let limits = [ARGUMENT_LIMIT, MATH_ARGUMENT_LIMIT, RESULT_LIMIT, PADDED_RESULTS];
        assert_eq!(limits, uh_leaf_limits);
    }
}
