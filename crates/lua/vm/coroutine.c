/* The stock ldo.c and lcorolib.c, with a yield from compiled code that needs no longjmp.
 *
 * A longjmp makes the processor mispredict every return that follows it. So compiled code that yields
 * returns UH_YIELDED, and the interpreter's loop then returns with L->status set. If `go_on` has
 * called that loop, the yield is done. Every other caller goes through `uh_execute`, and throws. */
#define ldo_c
#define LUA_CORE
#include "lprefix.h"

#include "enter.h"

#define luaV_execute uh_execute
#define lua_resume uh_stock_resume
#include "ldo.c"
#undef luaV_execute
#undef lua_resume

/* Ends the C function that has yielded with the values on the stack, and runs the frames below it. */
static void go_on(lua_State *L, void *count) {
  L->status = LUA_OK;
  uh_pop_call(L, L->ci, L->ci->func.p, L->top.p - *(int *)count, *(int *)count);
  while (L->ci != &L->base_ci && L->status == LUA_OK) {
    if (isLua(L->ci)) {
      luaV_finishOp(L);
      luaV_execute(L, L->ci);
    } else
      finishCcall(L, L->ci);
  }
}

LUA_API int lua_resume(lua_State *L, lua_State *from, int count, int *results) {
  CallInfo *ci = L->ci;
  int is_plain = L->status == LUA_YIELD && !isLua(ci) && !ci->u.c.k && !L->hookmask &&
                 ci->nresults >= LUA_MULTRET;
  if (!is_plain || !from || getCcalls(from) >= LUAI_MAXCCALLS)
    return uh_stock_resume(L, from, count, results);
  L->nCcalls = getCcalls(from) + 1;
  int status = precover(L, luaD_rawrunprotected(L, go_on, &count));
  if (l_unlikely(errorstatus(status))) {
    L->status = (lu_byte)status;
    luaD_seterrorobj(L, status, L->top.p);
    L->ci->top.p = L->top.p;
  }
  *results = L->status == LUA_YIELD ? L->ci->u2.nyield : (int)(L->top.p - L->ci->func.p) - 1;
  return L->status;
}

/* The library calls these for every switch, mostly on no value or one. */
static inline int make_room(lua_State *L, int count) {
  return (count >= 0 && L->ci->top.p - L->top.p > count) || lua_checkstack(L, count);
}

static inline void move_values(lua_State *from, lua_State *to, int count) {
  if (from == to) return;
  from->top.p -= count;
  for (int i = 0; i < count; i++) setobjs2s(to, to->top.p + i, from->top.p + i);
  to->top.p += count;
}

#define lua_checkstack make_room
#define lua_xmove move_values
#define lua_gettop(L) ((int)((L)->top.p - (L)->ci->func.p) - 1)
#include "lcorolib.c"

const lua_CFunction uh_library_yield = luaB_yield;
