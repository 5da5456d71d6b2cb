//! The functions that only machine code calls: those of `vm/{insert,native}.c` and `vm/call.c`, one of Lua's own, and the
//! callback for exits.
//!
//! Rust needs only their addresses, so their signatures are left out.

unsafe extern "C" {
    pub(super) fn uh_field_place();
    pub(super) fn uh_index_place();
    pub(super) fn uh_table_key_place();
    pub(super) fn uh_new_shaped_table();
    pub(super) fn uh_mark_referent();
    pub(super) fn uh_finish_call();
    pub(super) fn uh_finish_light_call();
    pub(super) fn uh_on_exit();
    pub(super) fn luaC_barrierback_();
}
