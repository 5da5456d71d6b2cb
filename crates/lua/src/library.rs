//! The library functions and the strings that compiled code knows by identity.

use std::ffi::CStr;

use rustc_hash::FxHashMap;

use crate::bytecode::Operator;
use crate::vm::{Thread, Value};

/// A library function that the front end can express in IR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Builtin {
    Assert,
    GetMetatable,
    Ipairs,
    IpairsStep,
    Next,
    Pairs,
    RawEqual,
    RawGet,
    Select,
    SetMetatable,
    Type,
    Abs,
    Ceil,
    Floor,
    Max,
    Min,
    Random,
    Sqrt,
    /// A function from one float to another, by its index in [`FLOAT_FUNCTIONS`].
    Float(u8),
    Byte,
    Len,
    Sub,
    Insert,
    Pack,
    Unpack,
}

unsafe extern "C" {
    safe fn sin(angle: f64) -> f64;
    safe fn cos(angle: f64) -> f64;
    safe fn tan(angle: f64) -> f64;
    safe fn exp(power: f64) -> f64;
    safe fn log(number: f64) -> f64;
}

/// The C library's own functions, so that results match the interpreter's to the bit.
pub(crate) const FLOAT_FUNCTIONS: [(&str, extern "C" fn(f64) -> f64); 5] =
    [("sin", sin), ("cos", cos), ("tan", tan), ("exp", exp), ("log", log)];

impl Builtin {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "_G.assert" => Self::Assert,
            "_G.getmetatable" => Self::GetMetatable,
            "_G.ipairs" => Self::Ipairs,
            "ipairs step" => Self::IpairsStep,
            "_G.next" => Self::Next,
            "_G.pairs" => Self::Pairs,
            "_G.rawequal" => Self::RawEqual,
            "_G.rawget" => Self::RawGet,
            "_G.select" => Self::Select,
            "_G.setmetatable" => Self::SetMetatable,
            "_G.type" => Self::Type,
            "math.abs" => Self::Abs,
            "math.ceil" => Self::Ceil,
            "math.floor" => Self::Floor,
            "math.max" => Self::Max,
            "math.min" => Self::Min,
            "math.random" => Self::Random,
            "math.sqrt" => Self::Sqrt,
            "string.byte" => Self::Byte,
            "string.len" => Self::Len,
            "string.sub" => Self::Sub,
            "table.insert" => Self::Insert,
            "table.pack" => Self::Pack,
            "table.unpack" => Self::Unpack,
            _ => {
                let name = name.strip_prefix("math.")?;
                Self::Float(FLOAT_FUNCTIONS.iter().position(|known| known.0 == name)? as u8)
            }
        })
    }
}

macro_rules! names {
    ($($name:ident $text:literal)*) => {
        /// A string that has a meaning to Lua. The first ones follow the order of [`Operator`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Name { $($name),* }

        const NAMES: &[(Name, &CStr)] = &[$((Name::$name, $text)),*];
    };
}

names! {
    Add c"__add" Sub c"__sub" Mul c"__mul" Mod c"__mod" Pow c"__pow" Div c"__div"
    FloorDiv c"__idiv" And c"__band" Or c"__bor" Xor c"__bxor" Shl c"__shl" Shr c"__shr"
    Negate c"__unm" Complement c"__bnot"
    Index c"__index" NewIndex c"__newindex" Call c"__call" Equal c"__eq" Less c"__lt"
    LessOrEqual c"__le" Length c"__len" Pairs c"__pairs" Finalizer c"__gc" Mode c"__mode"
    Metatable c"__metatable" Count c"#" Size c"n"
    Nil c"nil" Boolean c"boolean" Number c"number" String c"string" Table c"table"
    Function c"function" Userdata c"userdata" Thread c"thread"
}

impl From<Operator> for Name {
    fn from(operator: Operator) -> Self {
        NAMES[operator as usize].0
    }
}

#[derive(Default)]
pub(crate) struct Library {
    builtins: FxHashMap<usize, Builtin>,
    strings: Vec<Value>,
}

impl Library {
    pub(crate) fn add_function(&mut self, name: &str, address: usize) {
        self.builtins.extend(Builtin::named(name).map(|builtin| (address, builtin)));
    }

    pub(crate) fn add_strings(&mut self, thread: Thread) {
        self.strings = NAMES.iter().map(|(_, text)| thread.permanent_string(text)).collect();
    }

    pub(crate) fn builtin(&self, function: Value) -> Option<Builtin> {
        self.builtins.get(&function.as_c_function()?).copied()
    }

    pub(crate) fn address(&self, builtin: Builtin) -> usize {
        let found = self.builtins.iter().find(|(_, known)| **known == builtin);
        *found.expect("every builtin is announced at start-up").0
    }

    pub(crate) fn string(&self, name: Name) -> Value {
        self.strings[name as usize]
    }
}
