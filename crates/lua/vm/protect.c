/* The parts of protect.h that are not inline. */
#define LUA_CORE
#include "lprefix.h"

#include "protect.h"

lua_CFunction uh_library_pcall;

int uh_end_pcall(lua_State *L, int status, lua_KContext kept) {
  StkId flag = L->ci->func.p + 1 + kept;
  if (l_unlikely(status > LUA_YIELD)) setbfvalue(s2v(flag));
  return (int)(L->top.p - flag);
}

/* Finishes the call that L->ci has made, whose frames reach up to `innermost`. */
static void finish_call(lua_State *L, CallInfo *innermost, l_uint32 increment) {
  CallInfo *callee = L->ci->next;
  L->ci = innermost;
  L->nCcalls += increment;
  uh_take_over(L, callee);
  uh_interpret(L);
  L->nCcalls -= increment;
}

static void finish_without_yield(lua_State *L, void *innermost) { finish_call(L, innermost, nyci); }

void uh_finish_inlined_pcall(lua_State *L, CallInfo *ci) {
  /* The frame's description has put this where a Lua function counts its varargs. */
  int kept = ci->u.l.nextraargs, status = LUA_OK;
  ptrdiff_t callee = savestack(L, ci->func.p + 2 + kept);
  ptrdiff_t handler = kept ? savestack(L, ci->func.p + kept) : 0;
  CallInfo *innermost = L->ci;
  L->ci = ci;
  if (yieldable(L)) {
    /* `lua_resume` catches the error, and finds this frame by its status. */
    ci->callstatus |= CIST_YPCALL;
    setoah(ci->callstatus, L->allowhook);
    ci->u.c.k = uh_end_pcall;
    ci->u.c.ctx = kept;
    ci->u.c.old_errfunc = L->errfunc;
    ci->u2.funcidx = (int)callee;
    L->errfunc = handler;
    finish_call(L, innermost, 1);
    L->errfunc = ci->u.c.old_errfunc;
    ci->callstatus &= ~CIST_YPCALL;
  } else
    status = luaD_pcall(L, finish_without_yield, innermost, callee, handler);
  if (ci->top.p < L->top.p) ci->top.p = L->top.p;
  luaD_poscall(L, ci, uh_end_pcall(L, status, kept));
}
