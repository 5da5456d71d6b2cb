//! The code of a Lua function.

use std::ffi::c_int;
use std::ops::Range;

use super::{Closure, Value, raw, tag};

/// A function's bytecode, constants and debug information.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Proto(*mut raw::Proto);

/// Where a new closure finds one of its cells.
#[derive(Clone, Copy)]
pub(crate) enum Capture {
    Register(usize),
    Upvalue(usize),
}

impl Proto {
    /// # Safety
    /// The parser has finished with `proto`, and the view is dropped before the VM frees it.
    pub(crate) unsafe fn new(proto: *mut raw::Proto) -> Self {
        Self(proto)
    }

    fn fields(&self) -> &raw::Proto {
        // SAFETY: the promise of `new`.
        unsafe { &*self.0 }
    }

    fn list<T>(&self, first: *mut T, count: c_int) -> &[T] {
        // SAFETY: every caller passes one of the function's own arrays, with its size.
        if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, count as usize) } }
    }

    pub(crate) fn as_ptr(self) -> *mut raw::Proto {
        self.0
    }

    pub(crate) fn hook(&self) -> &raw::Hook {
        // SAFETY: `vm/function.c` allocates a hook behind every function.
        unsafe { &*self.0.add(1).cast() }
    }

    pub(crate) fn code(&self) -> &[u32] {
        self.list(self.fields().code, self.fields().sizecode)
    }

    /// The address of an instruction, or of the end of the code.
    pub(crate) fn address_of(self, pc: usize) -> *const u32 {
        self.code()[pc..].as_ptr()
    }

    pub(crate) fn constant(self, index: usize) -> Value {
        // SAFETY: every constant is a value.
        unsafe { Value::read(&self.list(self.fields().k, self.fields().sizek)[index]) }
    }

    pub(crate) fn children(&self) -> impl Iterator<Item = Proto> {
        self.list(self.fields().p, self.fields().sizep).iter().map(|&child| Self(child))
    }

    pub(crate) fn child(self, index: usize) -> Proto {
        Self(self.list(self.fields().p, self.fields().sizep)[index])
    }

    pub(crate) fn captures(&self) -> impl ExactSizeIterator<Item = Capture> {
        let upvalues = self.list(self.fields().upvalues, self.fields().sizeupvalues);
        upvalues.iter().map(|upvalue| match upvalue.instack {
            0 => Capture::Upvalue(upvalue.idx.into()),
            _ => Capture::Register(upvalue.idx.into()),
        })
    }

    /// Whether the function was loaded without debug information.
    pub(crate) fn is_stripped(self) -> bool {
        self.fields().sizelineinfo == 0
    }

    /// The instructions over which each local variable is in scope; none if it is stripped.
    pub(crate) fn scopes(&self) -> impl Iterator<Item = Range<usize>> {
        let locals = self.list(self.fields().locvars, self.fields().sizelocvars);
        locals.iter().map(|local| local.startpc as usize..local.endpc as usize)
    }

    pub(crate) fn parameter_count(self) -> usize {
        self.fields().numparams.into()
    }

    pub(crate) fn is_vararg(self) -> bool {
        self.fields().is_vararg != 0
    }

    pub(crate) fn register_count(self) -> usize {
        self.fields().maxstacksize.into()
    }

    /// The file's name and the line of an instruction, as `name:line`.
    pub(crate) fn place(self, pc: usize) -> String {
        let source = self.fields().source;
        if source.is_null() {
            return "?".to_owned();
        }
        // SAFETY: the function keeps the name of its source alive, and `pc` is within its code.
        let (source, line) = unsafe {
            let tag = if (*source).shrlen == 0xFF { tag::LONG_STRING } else { tag::SHORT_STRING };
            (Value::new(tag, source as u64), raw::luaG_getfuncline(self.0, pc as c_int))
        };
        let name = match source.as_bytes() {
            Some([b'@' | b'=', path @ ..]) => path.rsplit(|&byte| byte == b'/').next(),
            _ => None,
        };
        format!("{}:{line}", String::from_utf8_lossy(name.unwrap_or(b"string")))
    }
}

impl Value {
    /// A Lua function's code.
    pub(crate) fn as_proto(self) -> Option<Proto> {
        self.as_closure().map(Closure::proto)
    }
}
