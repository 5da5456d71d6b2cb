//! The C side as it is: its variables, its functions, and the structs that they take.

use std::ffi::{c_char, c_int};

use unheap_jit::CountedLoop;

pub(crate) use super::mirrors::*;
use super::value::Value;
use crate::leaves::{PADDED_RESULTS, RESULT_LIMIT};

unsafe extern "C" {
    pub(crate) static mut uh_warm_after: c_int;
    pub(crate) static mut uh_counting: c_int;
    pub(crate) static mut uh_swaps_sum: c_int;
    pub(crate) static mut uh_swaps_product: c_int;
    pub(crate) static mut uh_hash_seed: u32;
    pub(crate) static mut uh_interrupt: c_int;
    pub(crate) static mut uh_metatable_name: *mut TString;
    pub(crate) static mut uh_credit: isize;
    pub(crate) static mut uh_store_failed: c_int;
    pub(crate) static mut uh_epoch: u32;
    pub(crate) static mut uh_greatest_extent: c_int;
    pub(crate) static mut uh_nested_tail_calls: c_int;
    pub(crate) static mut uh_stack_limit: usize;
    pub(crate) static mut uh_allocated_objects: u64;
    pub(crate) static mut uh_vm_bytes: u64;
    pub(crate) static mut uh_compiled_bytes: u64;
    pub(crate) static mut uh_results: [TValue; RESULT_LIMIT + PADDED_RESULTS];
    pub(crate) static mut uh_characters: [*mut TString; 256];
    pub(crate) static mut uh_type_names: [*mut TString; 9];
    pub(crate) static uh_lua_copyright: c_char;

    pub(crate) fn atexit(callback: extern "C" fn()) -> c_int;
    pub(crate) fn luaG_getfuncline(proto: *const Proto, pc: c_int) -> c_int;
    pub(crate) fn luaH_realasize(table: *const Table) -> u32;
    pub(crate) fn uh_open_pool();
    pub(crate) safe fn uh_prepare_heap_for_compiler();
    pub(crate) safe fn uh_has_memory_limit() -> c_int;
    pub(crate) fn uh_report_shortage();
    pub(crate) safe fn uh_has_address_space(bytes: usize) -> c_int;
    pub(crate) fn uh_has_run(first_epoch: u32, last_epoch: u32) -> c_int;
    pub(crate) fn uh_stop_running_code();
    pub(crate) fn uh_main(command: *const Command) -> c_int;
    pub(crate) fn uh_permanent_string(state: *mut State, text: *const c_char) -> *mut TString;
    pub(crate) fn uh_is_dead(state: *mut State, object: *mut Header) -> c_int;
    pub(crate) fn uh_counted_loops(state: *mut State, all: *mut CountedLoop, room: c_int) -> c_int;
    pub(crate) fn uh_run_machine(state: *mut State, ci: *mut CallInfo, code: usize) -> c_int;
    pub(crate) fn uh_run_with_varargs(state: *mut State, ci: *mut CallInfo, count: usize) -> c_int;
    pub(crate) fn uh_decline_call(state: *mut State, ci: *mut CallInfo, count: usize) -> c_int;

    pub(crate) fn uh_step_call(state: *mut State, step: *const Step) -> c_int;
    pub(crate) fn uh_step_tail_call(state: *mut State, step: *const Step) -> c_int;
    pub(crate) fn uh_start_tail_call(state: *mut State, step: *const Step) -> c_int;
    pub(crate) fn uh_step_instruction(state: *mut State, step: *const Step) -> c_int;
    pub(crate) fn uh_step_mark_to_close(state: *mut State, step: *const Step) -> c_int;

    // The rest neither collect, nor throw, nor move the stack.
    pub(crate) fn uh_write_frames(state: *mut State, all: *const Frame, depth: c_int, top: c_int);
    pub(crate) fn uh_settle(state: *mut State);
    pub(crate) fn uh_move_open_values(state: *mut State, from: c_int, to: c_int);
    pub(crate) fn uh_copy_varargs(state: *mut State, to: c_int);
    pub(crate) fn uh_move_frame(state: *mut State, distance: c_int, varargs: c_int);
    pub(crate) fn uh_has_room(state: *mut State, proto: *const Proto, slot: c_int) -> c_int;
    pub(crate) fn uh_new_closure(state: *mut State, cells: c_int) -> *mut LClosure;
    pub(crate) fn uh_new_cell(state: *mut State) -> *mut UpVal;
    pub(crate) fn uh_find_cell(state: *mut State, slot: c_int) -> *mut UpVal;
    pub(crate) fn uh_set_cell(state: *mut State, cell: *mut UpVal, value: Value);
    pub(crate) fn uh_set_cell_home(state: *mut State, cell: *mut UpVal, slot: c_int);
    pub(crate) fn uh_new_table(state: *mut State, array_size: u32, hash_size: u32) -> *mut Table;
    pub(crate) fn uh_get_field(table: *mut Table, short_key: *mut TString) -> Value;
    pub(crate) fn uh_get_index(table: *mut Table, key: i64) -> Value;
    pub(crate) fn uh_get(table: *mut Table, key: Value) -> Value;
    pub(crate) fn uh_peek(table: *mut Table, key: Value) -> Value;
    pub(crate) fn uh_set_field(state: *mut State, table: *mut Table, key: *mut TString, v: Value);
    pub(crate) fn uh_set_index(state: *mut State, table: *mut Table, key: i64, value: Value);
    pub(crate) fn uh_set(state: *mut State, table: *mut Table, key: Value, value: Value);
    pub(crate) fn uh_set_metatable(state: *mut State, table: *mut Table, metatable: *mut Table);
    pub(crate) fn uh_inherit(state: *mut State, metatable: *mut Table, key: *mut TString) -> Value;
    pub(crate) fn luaH_getshortstr(table: *mut Table, key: *mut TString) -> *const Node;
    pub(crate) fn uh_is_entry_watched(table: *mut Table, key: Value) -> c_int;
    pub(crate) fn uh_is_cell_steady(state: *mut State, cell: *mut UpVal) -> c_int;
    pub(crate) safe fn uh_stamp_of(string: u64) -> u16;
    pub(crate) fn uh_set_limit(table: *mut Table, limit: i64);
    pub(crate) fn uh_border(table: *mut Table) -> i64;
    pub(crate) fn uh_peek_border(table: *mut Table) -> i64;
    pub(crate) fn uh_next(table: *mut Table, key: Value, pair: *mut [Value; 2]) -> c_int;
    pub(crate) fn uh_raw_equal(left: Value, right: Value) -> c_int;
    pub(crate) fn uh_substring(state: *mut State, s: *mut TString, first: i64, last: i64) -> Value;
    pub(crate) fn uh_inherits_nothing(state: *mut State, metatable: *mut Table, key: i64) -> c_int;
    pub(crate) fn uh_push_results(state: *mut State, first: c_int);
    pub(crate) fn uh_random(state: *mut State, random: *mut CClosure) -> f64;
    pub(crate) safe fn uh_float_modulo(left: f64, right: f64) -> f64;
    pub(crate) safe fn uh_power(base: f64, exponent: f64) -> f64;
}
