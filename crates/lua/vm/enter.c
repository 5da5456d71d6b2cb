/* From the interpreter into compiled code, and back. */
#define LUA_CORE
#include "lprefix.h"

#include <limits.h>

#include "allocate.h"
#include "jit.h"
#include "ldebug.h"
#include "ldo.h"
#include "lgc.h"
#include "lvm.h"
#include "pacing.h"

int uh_warm_after = INT_MAX;
int uh_counting, uh_has_compiled;
volatile sig_atomic_t uh_interrupt;
unsigned uh_epoch;
unsigned uh_suspended = UH_SHORT_OF_MEMORY;

/* The calls and iterations after which a function that could not be served asks again. */
#define RETRY_AFTER 4096

/* A warm function that keeps finding no code reports only one in this many arrivals, so that it runs
 * as fast as a cold one. It is a prime, so that the samples seldom fall in step with the program. */
#define UH_STRIDE 61

/* A frame that has just left compiled code at its first instruction, and must not enter again. */
static CallInfo *just_left;

int uh_trace(lua_State *L, const Instruction *pc) {
  int is_watched = uh_counting || uh_hook(ci_func(L->ci)->p)->is_recording;
  if (!is_watched || !uh_is_jit_state(L) || (uh_suspended & UH_SHORT_OF_MEMORY))
    return luaG_traceexec(L, pc);
  uh_on_instruction(L, pc);
  return L->hookmask & (LUA_MASKLINE | LUA_MASKCOUNT) ? luaG_traceexec(L, pc) : 1;
}

/* Returns 0 near the stack's limit, where only the interpreter overflows at the right moment. */
int uh_reserve_slots(lua_State *L, CallInfo *root, int extent) {
  ptrdiff_t size = 2 * (root->func.p - L->stack.p + extent + 1);
  return size <= LUAI_MAXSTACK && luaD_reallocstack(L, (int)size, 0);
}

/* After an exit at a poll. The interpreter finds a hook by itself. */
static void serve_interrupt(lua_State *L) {
  uh_interrupt = 0;
  luaC_checkGC(L);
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
  uintptr_t here = uh_stack_address();
  if (l_unlikely(!uh_has_stack(here) || L->tbclist.p > ci->func.p)) return UH_FALSE;
  if (l_unlikely(L->stack_last.p - ci->func.p <= code->extent) &&
      !uh_reserve_slots(L, ci, code->extent))
    return UH_FALSE;

  /* Records the outermost run, so that running code is not freed. A recorded address at or below
   * this frame is stale: a longjmp ended that run. */
  int is_outermost = code->outermost <= here;
  if (is_outermost) code->outermost = here;
  int status = code->run(L, ci, code);
  if (is_outermost) code->outermost = 0;

  if (l_likely(status == UH_RETURNED || status == UH_TAIL_CALLED)) return status;
  uh_store_failed = 0;
  if (status == UH_COLLECT) serve_interrupt(L);
  finish_metamethods(L, ci);
  return UH_RESUME;
}

/* Ends the suspension if it can, and returns whether it has. */
static int resume_jit(void) {
  if ((uh_suspended & UH_SHORT_OF_MEMORY) && !uh_is_reserve_ready()) return 0;
  uh_suspended &= ~UH_SHORT_OF_MEMORY;
  if (uh_suspended & UH_UNPACED_CODE) {
    uh_suspended &= ~UH_UNPACED_CODE;
    uh_epoch++;
    uh_on_pacing();
  }
  if (!uh_is_heap_watched()) uh_suspended &= ~UH_HEAP_IS_WATCHED;
  return !uh_suspended;
}

static inline int may_run(lua_State *L) { return !(L->hookmask | uh_suspended); }

/* Counts an arrival at a point that has no code, and compiles it if it is time. */
static void count_miss(lua_State *L, uh_Hook *hook, int index) {
  int is_sample = hook->misses == UH_STRIDE;
  hook->points[index].countdown -= is_sample ? UH_STRIDE : 1;
  if (hook->points[index].countdown < 0) uh_on_hot(L, index);
  /* With a small `--hot`, or with `--stats`, every arrival counts. */
  if (hook->is_recording || uh_warm_after < 4 * UH_STRIDE || hook->points[index].code)
    hook->misses = 0;
  else if (!is_sample)
    hook->misses++;
  if (hook->misses == UH_STRIDE) hook->countdown = UH_STRIDE - 1;
}

static int reach_once(lua_State *L, CallInfo *ci, int index) {
  Proto *p = ci_func(ci)->p;
  uh_Hook *hook = uh_hook(p);
  int is_served = uh_is_jit_state(L) && (l_likely(!uh_suspended) || resume_jit());
  if (l_unlikely(!is_served)) {
    hook->countdown = RETRY_AFTER;
    return UH_FALSE;
  }
  if (l_unlikely(!hook->points)) hook->countdown = uh_on_cold(p);
  if (l_unlikely(!hook->points)) {
    if (uh_counting) ci->u.l.trap = 1;
    return UH_FALSE;
  }
  hook->countdown = 0;
  ci->u.l.trap = hook->is_recording | uh_counting;
  /* Tested after that store, which may have undone a signal handler's. */
  if (L->hookmask) {
    ci->u.l.trap = 1;
    return UH_FALSE;
  }
  if (l_unlikely(just_left == ci)) {
    just_left = NULL;
    return UH_FALSE;
  }

  uh_Point *point = &hook->points[index];
  if (!point->code && uh_has_stack(uh_stack_address())) count_miss(L, hook, index);
  if (!point->code) return UH_FALSE;
  hook->misses = 0;
  uh_has_compiled = 1;

  if (index == 0 && p->is_vararg) {
    ci->u.l.savedpc++;
    luaT_adjustvarargs(L, p->numparams, ci, p);
  }
  /* Compiled code allocates without collecting. A finalizer may discard the code or set a hook. */
  luaC_condGC(L, L->top.p = ci->func.p + point->code->live_top, L->top.p = ci->top.p);
  return point->code && may_run(L) ? run(L, ci, point->code) : UH_FALSE;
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
    int status = l_likely(!p->is_vararg && may_run(L)) ? run(L, callee, point->code)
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
  UNUSED(ci);
  size_t machine = uh_machine_start(uh_stack_address());
  int status = UH_FALSE;
  for (const uh_Step *step; (step = uh_machine_resume(machine, L, code, &status));)
    status = step->perform(L, step);
  return status;
}
