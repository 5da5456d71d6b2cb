/* The calls that compiled code leaves to the VM, and the slow ends of those that it makes itself. */
#define LUA_CORE
#include "lprefix.h"

#include "enter.h"
#include "frames.h"
#include "lopcodes.h"
#include "protect.h"

/* The frames are complete, and L->top ends the results. A return is a poll, since a deep recursion may
 * allocate after each, and pass no other. */
static inline int end_call(lua_State *L, uh_Waiting waiting) {
  if (l_unlikely(uh_interrupt)) uh_serve_poll(L);
  if (l_likely(uh_end_step(L, waiting))) return UH_FALSE;
  luaV_finishOp(L);
  return UH_RESUME;
}

/* What `luaD_precall` does for a C function, while there is no hook and the stack has room. */
static inline int call_c(lua_State *L, uh_Waiting waiting, StkId func, int wanted) {
  lua_CFunction function = ttislcf(s2v(func)) ? fvalue(s2v(func)) : clCvalue(s2v(func))->f;
  CallInfo *ci = uh_push_call(L, func, L->top.p + LUA_MINSTACK, wanted, CIST_C);
  if (function == uh_library_yield && yieldable(L)) {
    L->status = LUA_YIELD;
    ci->u2.nyield = (int)(L->top.p - func) - 1;
    ci->u.c.k = NULL;
    return UH_YIELDED;
  }
  int is_pcall = function == uh_library_pcall && L->top.p > func + 1;
  int count = is_pcall ? uh_pcall(L, func + 1) : function(L);
  /* The function may have set a hook, or marked a slot to be closed. */
  if (l_unlikely(L->hookmask || ci->nresults != wanted))
    luaD_poscall(L, ci, count);
  else
    uh_pop_call(L, ci, ci->func.p, L->top.p - count, count);
  return end_call(L, waiting);
}

int uh_step_call(lua_State *L, const uh_Step *step) {
  uh_Waiting waiting = uh_begin_step(L, step);
  luaC_checkGC(L);
  StkId func = waiting.root->func.p + step->func;
  if ((ttislcf(s2v(func)) || ttisCclosure(s2v(func))) &&
      l_likely(!L->hookmask && L->stack_last.p - L->top.p > LUA_MINSTACK))
    return call_c(L, waiting, func, step->nresults);
  Proto *p = ttisLclosure(s2v(func)) ? clLvalue(s2v(func))->p : NULL;
  CallInfo *ci = p && l_likely(L->stack_last.p - L->top.p > p->maxstacksize)
                     ? uh_push_lua_call(L, func, p, step->nresults, 0)
                     : luaD_precall(L, func, step->nresults);
  if (!ci) return end_call(L, waiting);
  ci->callstatus = step->callstatus;
  /* The interpreter takes over all the frames, so that deeper calls have the C stack again. */
  if (l_unlikely(uh_is_stack_low())) {
    uh_stop_running_code();
    return UH_RESUME;
  }
  ci->callstatus |= CIST_FRESH;
  uh_run_callee(L, ci);
  return end_call(L, waiting);
}

/* Pops a directly called frame that has left `count` results, and adds the nils that are missing. */
static void take_results(lua_State *L, CallInfo *root, const uh_Step *step, int count) {
  StkId first = root->func.p + step->func;
  for (; count < step->nresults; count++) setnilvalue(s2v(first + count));
  L->top.p = first + (step->nresults < 0 ? count : step->nresults);
  L->ci = root;
}

static int finish_return(lua_State *L, CallInfo *root, const uh_Step *step, int count) {
  take_results(L, root, step, count);
  if (l_likely(!uh_interrupt)) return UH_FALSE;
  uh_Waiting waiting = uh_waiting(L, root);
  uh_push_frames(L, step->frames, step->depth);
  return end_call(L, waiting);
}

/* Ends a direct call from the frame `root`, whose callee's code gave `status`, as if it were a step. */
int uh_finish_call(lua_State *L, CallInfo *root, const uh_Step *step, int status) {
  if (status == UH_FALSE) {
    L->ci = root;
    return uh_step_call(L, step);
  }
  while (status == UH_TAIL_CALLED)
    status = uh_hook(ci_func(L->ci)->p)->direct(L, L->ci, UH_ALL_ARGUMENTS);
  if (status >= UH_RETURNED) return finish_return(L, root, step, status - UH_RETURNED);
  if (status == UH_YIELDED) return status;

  uh_Waiting waiting = uh_waiting(L, root);
  if (L->ci->callstatus & UH_CIST_PENDING) uh_complete_callers(L);
  if (status == UH_COLLECT) uh_serve_poll(L);
  if (!uh_may_go_on(L, waiting)) return UH_RESUME;
  CallInfo *callee = root;
  for (int i = 0; i < step->depth; i++) callee = callee->next;
  callee->callstatus |= CIST_FRESH;
  if (status == UH_FALSE)
    uh_run_callee(L, callee);
  else {
    uh_take_over(L, callee);
    uh_interpret(L);
  }
  return end_call(L, waiting);
}

/* The same for a light call. The caller's slots are not stored, so nothing may run or collect. Unless
 * the callee has returned, this leaves the frames complete for the caller's exit. */
int uh_finish_light_call(lua_State *L, CallInfo *root, const uh_Step *step, int status) {
  if (status >= UH_RETURNED) take_results(L, root, step, status - UH_RETURNED);
  if (status == UH_FALSE) {
    /* The interpreter makes the call. */
    L->ci = root;
    uh_begin_step(L, step);
    L->ci->u.l.savedpc = step->pc;
  }
  return status;
}

/* What a direct call of a vararg function runs: VARARGPREP, and then the function's code, which moves
 * the frame back when it ends. */
int uh_run_with_varargs(lua_State *L, CallInfo *ci, uintptr_t arguments) {
  StkId home = ci->func.p, top = arguments < UH_ALL_ARGUMENTS ? home + 1 + arguments : L->top.p;
  Proto *p = ci_func(ci)->p;
  uh_Code *code = uh_hook(p)->points->code;
  if (l_unlikely(uh_interrupt || uh_stack_address() < uh_stack_limit ||
                 L->stack_last.p - top <= p->numparams + code->extent))
    return UH_FALSE;
  for (; top <= home + p->numparams; top++) setnilvalue(s2v(top));
  ci->u.l.nextraargs = (int)(top - home) - 1 - p->numparams;
  setobjs2s(L, top, home);
  for (int i = 1; i <= p->numparams; i++) {
    setobjs2s(L, top + i, home + i);
    setnilvalue(s2v(home + i));
  }
  ci->func.p = top;
  return code->run(L, ci, UH_ALL_ARGUMENTS);
}

/* Machine code makes a tail call as an ordinary call on the C stack, since returning to the caller
 * first takes longer. When this many are made, the next does return, through all that are nested. */
#define NESTED_TAIL_CALLS 29
int uh_nested_tail_calls;

/* Completes the outermost frame for the Lua function that a tail call has put in slot 0. */
int uh_start_tail_call(lua_State *L, const uh_Step *step) {
  CallInfo *ci = L->ci;
  Proto *p = ci_func(ci)->p;
  if (step->top >= 0) L->top.p = ci->func.p + step->top;
  while (L->top.p <= ci->func.p + p->numparams) setnilvalue(s2v(L->top.p++));
  ci->top.p = ci->func.p + 1 + p->maxstacksize;
  ci->u.l.savedpc = p->code;
  ci->callstatus |= CIST_TAIL;
  uh_nested_tail_calls = NESTED_TAIL_CALLS;
  return UH_TAIL_CALLED;
}

/* A callable value, or a Lua function that needs more stack, takes the place of the outermost frame. */
int uh_step_tail_call(lua_State *L, const uh_Step *step) {
  uh_Waiting waiting = uh_begin_step(L, step);
  CallInfo *ci = L->ci;
  StkId func = ci->func.p + step->func;
  int fixed = GETARG_C(*step->pc), shift = fixed ? ci->u.l.nextraargs + fixed : 0;
  int results = luaD_pretailcall(L, ci, func, (int)(L->top.p - func), shift);
  /* After a table's `__call` that was a C function, the next instruction returns its results. */
  return uh_end_step(L, waiting) && results < 0 ? UH_TAIL_CALLED : UH_RESUME;
}
