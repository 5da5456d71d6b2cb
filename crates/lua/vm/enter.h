/* How C code calls a Lua function that may be compiled, and takes over from its code. */
#pragma once

#include "jit.h"
#include "ldebug.h"
#include "ldo.h"
#include "lvm.h"

/* `coroutine.yield`. */
extern const lua_CFunction uh_library_yield;

/* `uh_run_callee` for a function that has this code. */
void uh_run_compiled_callee(lua_State *L, CallInfo *callee, uh_Run code);
/* What `luaD_call` and `luaD_callnoyield` do, with the amount that each adds to `nCcalls`. */
void uh_call(lua_State *L, StkId func, int wanted, l_uint32 increment);

/* After an exit at a poll. The interpreter finds a hook by itself. */
void uh_serve_poll(lua_State *L);
/* Makes the frames that compiled code has left, from `root` on, fit for one loop of the interpreter. */
void uh_take_over(lua_State *L, CallInfo *root);
/* Interprets from L->ci, which compiled code has just left, until a fresh frame returns. */
void uh_interpret(lua_State *L);

/* The interpreter's loop, for a caller that a yield must unwind; see coroutine.c. */
static inline void uh_execute(lua_State *L, CallInfo *ci) {
  luaV_execute(L, ci);
  /* A finalizer may run on a suspended thread, where nothing can yield. */
  if (l_unlikely(L->status == LUA_YIELD) && yieldable(L)) luaD_throw(L, LUA_YIELD);
}

/* Runs a Lua function whose frame is new, and marked fresh, until it returns. */
static inline void uh_run_callee(lua_State *L, CallInfo *callee) {
  uh_Run code = uh_hook(ci_func(callee)->p)->direct;
  code == uh_decline_call ? uh_execute(L, callee) : uh_run_compiled_callee(L, callee, code);
}

static inline CallInfo *uh_push_call(lua_State *L, StkId func, StkId top, int wanted, int status) {
  CallInfo *ci = L->ci = l_likely(L->ci->next) ? L->ci->next : luaE_extendCI(L, 1);
  ci->func.p = func;
  ci->top.p = top;
  ci->nresults = (short)wanted;
  ci->callstatus = (unsigned short)status;
  return ci;
}

/* What `luaD_precall` does for a Lua function, if the stack has room for its frame. */
static inline CallInfo *uh_push_lua_call(lua_State *L, StkId func, const Proto *p, int wanted,
                                         int status) {
  CallInfo *ci = uh_push_call(L, func, func + 1 + p->maxstacksize, wanted, status);
  ci->u.l.savedpc = p->code;
  while (L->top.p <= func + p->numparams) setnilvalue(s2v(L->top.p++));
  return ci;
}

/* Ends a call whose `count` results are at `first`, and belong at `home`. It calls no hook. */
static inline void uh_pop_call(lua_State *L, CallInfo *ci, StkId home, StkId first, int count) {
  int wanted = ci->nresults < 0 ? count : ci->nresults;
  if (count > wanted) count = wanted;
  if (home != first)
    for (int i = 0; i < count; i++) setobjs2s(L, home + i, first + i);
  for (; count < wanted; count++) setnilvalue(s2v(home + count));
  L->top.p = home + wanted;
  L->ci = ci->previous;
}
