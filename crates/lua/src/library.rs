//! The library functions and the strings that compiled code knows by identity.

use std::ffi::CStr;

use rustc_hash::FxHashMap;

use crate::bytecode::Operator;
use crate::leaves::Leaf;
use crate::vm::{Thread, Value, raw};

/// A library function that the front end can express in IR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Builtin {
    Assert,
    GetMetatable,
    Ipairs,
    IpairsStep,
    Next,
    Pairs,
    Pcall,
    Xpcall,
    RawEqual,
    RawGet,
    RawSet,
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
    /// One that has no inline form.
    Leaf(Leaf),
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
    [("math.sin", sin), ("math.cos", cos), ("math.tan", tan), ("math.exp", exp), ("math.log", log)];

/// The builtins that have an inline form, other than the functions on floats.
const INLINE: [(&str, Builtin); 27] = [
    ("_G.assert", Builtin::Assert),
    ("_G.getmetatable", Builtin::GetMetatable),
    ("_G.ipairs", Builtin::Ipairs),
    ("ipairs step", Builtin::IpairsStep),
    ("_G.next", Builtin::Next),
    ("_G.pairs", Builtin::Pairs),
    ("_G.pcall", Builtin::Pcall),
    ("_G.xpcall", Builtin::Xpcall),
    ("_G.rawequal", Builtin::RawEqual),
    ("_G.rawget", Builtin::RawGet),
    ("_G.rawset", Builtin::RawSet),
    ("_G.select", Builtin::Select),
    ("_G.setmetatable", Builtin::SetMetatable),
    ("_G.type", Builtin::Type),
    ("math.abs", Builtin::Abs),
    ("math.ceil", Builtin::Ceil),
    ("math.floor", Builtin::Floor),
    ("math.max", Builtin::Max),
    ("math.min", Builtin::Min),
    ("math.random", Builtin::Random),
    ("math.sqrt", Builtin::Sqrt),
    ("string.byte", Builtin::Byte),
    ("string.len", Builtin::Len),
    ("string.sub", Builtin::Sub),
    ("table.insert", Builtin::Insert),
    ("table.pack", Builtin::Pack),
    ("table.unpack", Builtin::Unpack),
];

impl Builtin {
    fn named(name: &str) -> Option<Self> {
        let inline = INLINE.iter().find(|known| known.0 == name).map(|known| known.1);
        let float = FLOAT_FUNCTIONS.iter().position(|known| known.0 == name);
        inline.or(float.map(|index| Self::Float(index as u8))).or(Leaf::named(name).map(Self::Leaf))
    }

    /// The leaf for the calls that the inline form does not handle.
    pub(crate) fn leaf(self) -> Option<Leaf> {
        match self {
            Self::Leaf(leaf) => Some(leaf),
            Self::Float(index) => Leaf::named(FLOAT_FUNCTIONS[usize::from(index)].0),
            _ => Leaf::named(INLINE.iter().find(|known| known.1 == self)?.0),
        }
    }

    /// Whether it calls its first argument in protected mode.
    pub(crate) fn is_protector(self) -> bool {
        matches!(self, Self::Pcall | Self::Xpcall)
    }

    /// Whether it is a C closure, and not a light C function.
    pub(crate) fn is_closure(self) -> bool {
        matches!(self, Self::Random | Self::Leaf(Leaf::GMATCH_STEP))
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
    Concat c"__concat" Metatable c"__metatable" Count c"#" Size c"n"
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
        // SAFETY: only the thread that runs the JIT's state uses it.
        unsafe { raw::uh_metatable_name = self.string(Name::Metatable).bits() as *mut _ };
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
