//! Mirrors of Lua's structs and of those in `vm/jit.h`.
//!
//! Field names are C's. Mirrors marked *prefix* stop after the last field that is used.

use std::ffi::{c_char, c_int, c_void};

#[repr(C)]
pub(crate) struct Header {
    pub(crate) next: *mut Header,
    pub(crate) tt: u8,
    pub(crate) marked: u8,
}

/// Also a stack slot, whose padding holds other data: write the two fields, never the whole.
#[repr(C)]
pub(crate) struct TValue {
    pub(crate) bits: u64,
    pub(crate) tt: u8,
}

#[repr(C)]
pub(crate) struct TString {
    pub(crate) header: [u8; 10],
    pub(crate) extra: u8,
    /// 0xFF in a long string.
    pub(crate) shrlen: u8,
    pub(crate) hash: u32,
    pub(crate) lnglen: usize,
    pub(crate) contents: [u8; 0],
}

#[repr(C)]
pub(crate) struct Node {
    pub(crate) bits: u64,
    pub(crate) tt: u8,
    pub(crate) key_tt: u8,
    /// Padding to Lua; see `uh_set_key`.
    pub(crate) stamp: u16,
    pub(crate) next: c_int,
    pub(crate) key_bits: u64,
}

#[repr(C)]
pub(crate) struct Table {
    pub(crate) header: [u8; 10],
    pub(crate) flags: u8,
    pub(crate) lsizenode: u8,
    pub(crate) alimit: u32,
    pub(crate) array: *mut TValue,
    pub(crate) node: *mut Node,
    pub(crate) lastfree: *mut Node,
    pub(crate) metatable: *mut Table,
    pub(crate) gclist: *mut Header,
}

#[repr(C)]
pub(crate) struct UpVal {
    pub(crate) header: Header,
    pub(crate) v: *mut TValue,
    pub(crate) value: TValue,
}

#[repr(C)]
pub(crate) struct LClosure {
    pub(crate) header: Header,
    pub(crate) gclist: *mut Header,
    pub(crate) p: *mut Proto,
    pub(crate) upvals: [*mut UpVal; 0],
}

/// Prefix.
#[repr(C)]
pub(crate) struct CClosure {
    pub(crate) header: Header,
    pub(crate) gclist: *mut Header,
    pub(crate) f: usize,
}

#[repr(C)]
pub(crate) struct Upvaldesc {
    pub(crate) name: *mut TString,
    pub(crate) instack: u8,
    pub(crate) idx: u8,
    pub(crate) kind: u8,
}

#[repr(C)]
pub(crate) struct LocVar {
    pub(crate) varname: *mut TString,
    pub(crate) startpc: c_int,
    pub(crate) endpc: c_int,
}

#[repr(C)]
pub(crate) struct Proto {
    pub(crate) header: [u8; 10],
    pub(crate) numparams: u8,
    pub(crate) is_vararg: u8,
    pub(crate) maxstacksize: u8,
    pub(crate) sizeupvalues: c_int,
    pub(crate) sizek: c_int,
    pub(crate) sizecode: c_int,
    pub(crate) sizelineinfo: c_int,
    pub(crate) sizep: c_int,
    pub(crate) sizelocvars: c_int,
    pub(crate) sizeabslineinfo: c_int,
    pub(crate) linedefined: c_int,
    pub(crate) lastlinedefined: c_int,
    pub(crate) k: *mut TValue,
    pub(crate) code: *mut u32,
    pub(crate) p: *mut *mut Proto,
    pub(crate) upvalues: *mut Upvaldesc,
    pub(crate) lineinfo: *mut i8,
    pub(crate) abslineinfo: *mut c_void,
    pub(crate) locvars: *mut LocVar,
    pub(crate) source: *mut TString,
    pub(crate) gclist: *mut Header,
}

#[repr(C)]
pub(crate) struct CallInfo {
    pub(crate) func: *mut TValue,
    pub(crate) top: *mut TValue,
    pub(crate) previous: *mut CallInfo,
    pub(crate) next: *mut CallInfo,
    pub(crate) savedpc: *const u32,
    pub(crate) trap: c_int,
    pub(crate) nextraargs: c_int,
    pub(crate) ctx: isize,
    pub(crate) u2: c_int,
    pub(crate) nresults: i16,
    pub(crate) callstatus: u16,
}

/// Bits of `marked`, and one of a table's `flags`. `vm/watch.h` explains each.
pub(crate) const WATCHED: u8 = 1 << 7;
pub(crate) const ASSIGNED: u8 = 1 << 6;
pub(crate) const HAS_WATCHED_ENTRIES: u8 = 1 << 6;

pub(crate) const LUA_TNUMBER: usize = 3;
pub(crate) const LUA_TSTRING: usize = 4;
pub(crate) const CIST_C: u16 = 1 << 1;
pub(crate) const CIST_FRESH: u16 = 1 << 2;
pub(crate) const CIST_TAIL: u16 = 1 << 5;
/// `UH_CIST_PENDING` of `vm/frames.h`.
pub(crate) const CIST_PENDING: u16 = 1 << 14;
/// Its `UH_CIST_WANTS_RECORD`.
pub(crate) const CIST_WANTS_RECORD: u16 = 1 << 15;

/// A hook's `sealing` when its code for calls has no step, and when that also takes tables as parts.
pub(crate) const SEALED: u8 = 1;
pub(crate) const TAKES_PARTS: u8 = 2;

/// `lua_State`. Prefix.
#[repr(C)]
pub(crate) struct State {
    pub(crate) header: Header,
    pub(crate) top: *mut TValue,
    pub(crate) global: *mut Global,
    pub(crate) ci: *mut CallInfo,
    pub(crate) stack_last: *mut TValue,
    pub(crate) stack: *mut TValue,
    pub(crate) openupval: *mut UpVal,
    pub(crate) tbclist: *mut TValue,
    pub(crate) before_base_ci: [usize; 3],
    pub(crate) base_ci: CallInfo,
    pub(crate) hook: usize,
    pub(crate) errfunc: isize,
    pub(crate) c_calls: u32,
}

/// `global_State`. Prefix.
#[repr(C)]
pub(crate) struct Global {
    pub(crate) before_mt: [usize; 60],
    /// The metatables of the basic types.
    pub(crate) mt: [*mut Table; 9],
}

/// How compiled code, or a step that it asked for, ended. `vm/jit.h` explains each.
pub(crate) mod status {
    pub(crate) const FALSE: i32 = 0;
    pub(crate) const RESUME: i32 = 2;
    pub(crate) const COLLECT: i32 = 4;
    pub(crate) const RECORD: i32 = 6;
    pub(crate) const RETURNED: i32 = 7;
}

/// Runs compiled code on the running frame and returns a [`status`].
pub(crate) type Run = unsafe extern "C" fn(*mut State, *mut CallInfo, usize) -> c_int;

/// Performs a [`Step`] and returns a [`status`]. It may longjmp: never call it from Rust.
pub(crate) type Perform = unsafe extern "C" fn(*mut State, *const Step) -> c_int;

#[repr(C)]
pub(crate) struct Code {
    pub(crate) run: Run,
    pub(crate) extent: c_int,
    pub(crate) live_top: c_int,
}

#[repr(C)]
pub(crate) struct Hook {
    pub(crate) countdown: std::cell::Cell<c_int>,
    pub(crate) is_recording: std::cell::Cell<bool>,
    pub(crate) misses: std::cell::Cell<u8>,
    pub(crate) closures: std::cell::Cell<u8>,
    pub(crate) sealing: std::cell::Cell<u8>,
    pub(crate) versioned_point: std::cell::Cell<c_int>,
    pub(crate) points: std::cell::Cell<*const std::ffi::c_void>,
    pub(crate) function: std::cell::Cell<u64>,
    pub(crate) direct: std::cell::Cell<Run>,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Frame {
    pub(crate) savedpc: *const u32,
    pub(crate) func: c_int,
    pub(crate) top: c_int,
    pub(crate) nextraargs: c_int,
    pub(crate) nresults: i16,
    pub(crate) callstatus: u16,
}

#[repr(C)]
pub(crate) struct Step {
    pub(crate) perform: Perform,
    pub(crate) frames: *const Frame,
    pub(crate) pc: *const u32,
    pub(crate) function: u64,
    pub(crate) depth: c_int,
    pub(crate) skipped: c_int,
    pub(crate) func: c_int,
    pub(crate) top: c_int,
    pub(crate) nresults: c_int,
    pub(crate) callstatus: u16,
}

#[repr(C)]
pub(crate) struct Action {
    pub(crate) option: c_int,
    pub(crate) argument: *const c_char,
}

#[repr(C)]
pub(crate) struct Command {
    pub(crate) words: *const *const c_char,
    pub(crate) actions: *const Action,
    pub(crate) word_count: c_int,
    pub(crate) action_count: c_int,
    pub(crate) script: c_int,
    pub(crate) reads_standard_input: c_int,
    pub(crate) ignores_environment: c_int,
    pub(crate) shows_version: c_int,
    pub(crate) only_compiles: c_int,
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::*;

    #[test]
    fn mirrors_match_the_c_structs() {
        unsafe extern "C" {
            safe static uh_offsets: [usize; 21];
        }
        let mirrored = [
            size_of::<TValue>(),
            offset_of!(TValue, tt),
            offset_of!(TString, hash),
            offset_of!(TString, contents),
            size_of::<Node>(),
            offset_of!(Node, key_bits),
            offset_of!(Table, metatable),
            size_of::<UpVal>(),
            offset_of!(LClosure, upvals),
            offset_of!(CClosure, f),
            size_of::<Proto>(),
            offset_of!(Proto, source),
            size_of::<LocVar>(),
            size_of::<Upvaldesc>(),
            size_of::<CallInfo>(),
            offset_of!(CallInfo, nresults),
            offset_of!(State, tbclist),
            offset_of!(State, c_calls),
            offset_of!(Global, mt),
            size_of::<Step>(),
            size_of::<Frame>(),
        ];
        assert_eq!(mirrored, uh_offsets);
    }
}
