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
#define lua_setmetatable uh_stock_setmetatable
#define lua_setupvalue uh_stock_setupvalue
#define lua_upvaluejoin uh_stock_upvaluejoin
#include "lapi.c"
#include "ldebug.c"
#undef lua_getallocf
#undef lua_setallocf
#undef lua_sethook
#undef lua_setlocal
#undef lua_setmetatable
#undef lua_setupvalue
#undef lua_upvaluejoin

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

/* Unlike OP_SETUPVAL, this lets a cell that is not yet watched become a constant later. That matters because
 * `load` sets every `_ENV` in this way. */
static void note_debug_assignment(UpVal *cell) {
  if (cell->marked & UH_WATCHED) uh_note_assignment(cell);
}

/* Compiled code keeps locals in registers across calls, so it must not go on after this one. */
LUA_API const char *lua_setlocal(lua_State *L, const lua_Debug *frame, int index) {
  if (uh_is_jit_state(L)) uh_stop_running_code();
  StkId slot = NULL;
  if (luaG_findlocal(L, frame->i_ci, index, &slot))
    for (UpVal *cell = L->openupval; cell; cell = cell->u.open.next)
      if (uplevel(cell) == slot) note_debug_assignment(cell);
  return uh_stock_setlocal(L, frame, index);
}

LUA_API int lua_setmetatable(lua_State *L, int index) {
  const TValue *object = index2value(L, index), *metatable = s2v(L->top.p - 1);
  if (ttistable(object) && uh_has_watched_entries(hvalue(object)) &&
      hvalue(object)->metatable != (ttistable(metatable) ? hvalue(metatable) : NULL))
    uh_on_change(gcvalue(object), uh_metatable_name);
  return uh_stock_setmetatable(L, index);
}

LUA_API const char *lua_setupvalue(lua_State *L, int function, int index) {
  TValue *value;
  GCObject *owner;
  if (aux_upvalue(index2value(L, function), index, &value, &owner) && owner->tt == LUA_VUPVAL)
    note_debug_assignment(gco2upv(owner));
  return uh_stock_setupvalue(L, function, index);
}

LUA_API void lua_upvaluejoin(lua_State *L, int function, int index, int source, int source_index) {
  GCObject *closure = gcvalue(index2value(L, function));
  if (closure->marked & UH_WATCHED) uh_on_change(closure, NULL);
  uh_stock_upvaluejoin(L, function, index, source, source_index);
}

/* `table.sort` spends most of its time in calls of the API. Here the compiler can inline them. */
static __attribute__((flatten)) void auxsort(lua_State *, unsigned, unsigned, unsigned);
#include "ltablib.c"
