/* From the interpreter into compiled code, and back. */
#define LUA_CORE
#include "lprefix.h"

#include <limits.h>

#include "jit.h"
#include "ldebug.h"
#include "ldo.h"
#include "lgc.h"
#include "lvm.h"

int uh_warm_after = INT_MAX;
int uh_counting;
int uh_fuel = INT_MAX;
int uh_full_fuel = INT_MAX;
unsigned uh_epoch;
uintptr_t uh_stack_limit;

/* A frame that has just left compiled code at its first instruction, and must not enter again. */
static CallInfo *just_left;

#define stack_address() ((uintptr_t)__builtin_frame_address(0))

int uh_trace(lua_State *L, const Instruction *pc) {
  if (!uh_counting && uh_hook(ci_func(L->ci)->p)->recording <= 0) return luaG_traceexec(L, pc);
  uh_on_instruction(L, pc);
  return L->hookmask & (LUA_MASKLINE | LUA_MASKCOUNT) ? luaG_traceexec(L, pc) : 1;
}

/* Returns 0 near the stack's limit, where only the interpreter overflows at the right moment. */
int uh_reserve_slots(lua_State *L, CallInfo *root, int extent) {
  ptrdiff_t size = 2 * (root->func.p - L->stack.p + extent + 1);
  return size <= LUAI_MAXSTACK && luaD_reallocstack(L, (int)size, 0);
}

/* Allocations that were optimized away build up no debt, yet a loop may wait for a finalizer. */
static void collect(lua_State *L) {
  uh_fuel = uh_full_fuel;
  if (G(L)->GCdebt < 0) luaE_setdebt(G(L), 0);
  luaC_step(L);
  L->top.p = L->ci->top.p;
}

/* The interpreter runs a metamethod in a nested loop; so must those that an exit rebuilt. */
static void finish_metamethods(lua_State *L, CallInfo *root) {
  CallInfo *ci = L->ci;
  while (ci != root) {
    if (ci->callstatus & CIST_FRESH) {
      luaV_execute(L, L->ci);
      luaV_finishOp(L);
      ci = L->ci;
    } else
      ci = ci->previous;
  }
}

static inline int run(lua_State *L, CallInfo *ci, uh_Code *code) {
  uintptr_t here = stack_address();
  if (l_unlikely(here < uh_stack_limit || L->tbclist.p > ci->func.p)) return UH_FALSE;
  if (l_unlikely(L->stack_last.p - ci->func.p <= code->extent) &&
      !uh_reserve_slots(L, ci, code->extent))
    return UH_FALSE;

  /* A mark at or below this frame was left by a run that a longjmp ended. */
  int is_outermost = code->outermost <= here;
  if (is_outermost) code->outermost = here;
  int status = code->run(L, ci, code);
  if (is_outermost) code->outermost = 0;

  if (l_likely(status == UH_RETURNED || status == UH_TAIL_CALLED)) return status;
  if (status == UH_COLLECT) collect(L);
  finish_metamethods(L, ci);
  return UH_RESUME;
}

static int reach_once(lua_State *L, CallInfo *ci, int index) {
  Proto *p = ci_func(ci)->p;
  uh_Hook *hook = uh_hook(p);
  hook->countdown = 0;
  if (l_unlikely(!hook->points)) uh_on_warm(p);
  ci->u.l.trap = (hook->recording > 0) | uh_counting | L->hookmask;
  if (L->hookmask) return UH_FALSE;
  if (l_unlikely(just_left == ci)) {
    just_left = NULL;
    return UH_FALSE;
  }

  uh_Point *point = &hook->points[index];
  if (!point->code && --point->countdown < 0) uh_on_hot(L, index);
  if (!point->code) return UH_FALSE;

  if (index == 0 && p->is_vararg) {
    ci->u.l.savedpc++;
    luaT_adjustvarargs(L, p->numparams, ci, p);
  }
  /* Compiled code allocates without collecting. A finalizer may discard the code or set a hook. */
  luaC_condGC(L, L->top.p = ci->func.p + point->code->live_top, L->top.p = ci->top.p);
  return point->code && !L->hookmask ? run(L, ci, point->code) : UH_FALSE;
}

/* Counts an arrival at a call (0) or a loop (1 + its pc), and runs the code that it has. */
int uh_reach(lua_State *L, CallInfo *ci, int point) {
  int status = reach_once(L, ci, point);
  while (status == UH_TAIL_CALLED)
    status = --uh_hook(ci_func(ci)->p)->countdown < 0 ? reach_once(L, ci, 0) : UH_RESUME;
  return status;
}

/* Runs a Lua function whose frame is new, and marked fresh, until it returns. */
void uh_run_callee(lua_State *L, CallInfo *callee) {
  Proto *p = ci_func(callee)->p;
  uh_Point *point = uh_hook(p)->points;
  if (l_likely(point && point->code)) {
    int status = l_likely(!p->is_vararg && !L->hookmask) ? run(L, callee, point->code)
                                                         : uh_reach(L, callee, 0);
    if (status == UH_TAIL_CALLED) status = uh_reach(L, callee, 0);
    if (l_likely(status == UH_RETURNED)) return;
    if (L->ci->u.l.savedpc == ci_func(L->ci)->p->code) just_left = L->ci;
  }
  luaV_execute(L, L->ci);
}

/* The reference interpreter is Rust, so it returns here for every step that may longjmp. */
size_t uh_machine_start(uintptr_t stack);
const uh_Step *uh_machine_resume(size_t machine, lua_State *L, uh_Code *code, int *status);

int uh_run_machine(lua_State *L, CallInfo *ci, uh_Code *code) {
  size_t machine = uh_machine_start(stack_address());
  int status = UH_FALSE;
  for (const uh_Step *step; (step = uh_machine_resume(machine, L, code, &status));)
    status = step->perform(L, step);
  return status;
}
