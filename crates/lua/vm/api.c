/* The stock lapi.c and ldebug.c, with those functions of the API wrapped whose effects running
 * compiled code must notice. The `debug` library and C modules all go through them. */
#define lapi_c
#define LUA_CORE
#include "lprefix.h"

#include "allocate.h"
#include "enter.h"
#include "pacing.h"
#include "pool.h"

static void collect_fully(lua_State *L, int is_emergency) {
  luaC_fullgc(L, is_emergency);
  if (uh_is_jit_state(L)) uh_shrink_pool();
}

#undef gettotalbytes
#define gettotalbytes uh_read_heap_size
#define luaD_call(L, func, wanted) uh_call(L, func, wanted, 1)
#define luaD_callnoyield(L, func, wanted) uh_call(L, func, wanted, nyci)
#define luaC_fullgc collect_fully
#define luaC_checkfinalizer uh_note_metatable
#define lua_getallocf uh_stock_getallocf
#define lua_setallocf uh_stock_setallocf
#define lua_sethook uh_stock_sethook
#define lua_setlocal uh_stock_setlocal
#include "lapi.c"
#include "ldebug.c"
#undef lua_getallocf
#undef lua_setallocf
#undef lua_sethook
#undef lua_setlocal

LUA_API lua_Alloc lua_getallocf(lua_State *L, void **data) {
  return uh_is_jit_state(L) ? uh_public_allocator(data) : uh_stock_getallocf(L, data);
}

LUA_API void lua_setallocf(lua_State *L, lua_Alloc allocator, void *data) {
  if (uh_is_jit_state(L))
    uh_set_public_allocator(allocator, data);
  else
    uh_stock_setallocf(L, allocator, data);
}

/* A signal handler may call this while a compiled loop runs. */
LUA_API void lua_sethook(lua_State *L, lua_Hook hook, int mask, int count) {
  uh_stock_sethook(L, hook, mask, count);
  if (L->hookmask && uh_is_jit_state(L)) uh_interrupt = 1;
}

/* Compiled code keeps locals in registers across calls, so it must not go on after this one. */
LUA_API const char *lua_setlocal(lua_State *L, const lua_Debug *frame, int index) {
  if (uh_is_jit_state(L)) uh_stop_running_code();
  return uh_stock_setlocal(L, frame, index);
}
