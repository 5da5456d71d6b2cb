/* From the interpreter into compiled code, and back. */
#define LUA_CORE
#include "lprefix.h"

#include <limits.h>

#include "allocate.h"
#include "enter.h"
#include "frames.h"
#include "lgc.h"
#include "lvm.h"
#include "pacing.h"
#include "protect.h"

int uh_warm_after = INT_MAX;
int uh_counting, uh_has_compiled;
volatile sig_atomic_t uh_interrupt;
unsigned uh_epoch, uh_entry_epoch;
unsigned uh_suspended = UH_SHORT_OF_MEMORY;

/* The calls and iterations after which a function that could not be served asks again. */
#define RETRY_AFTER 4096

/* A warm function that keeps finding no code reports only one in this many arrivals, so that it runs
 * as fast as a cold one. It is a prime, so that the samples seldom fall in step with the program. */
#define UH_STRIDE 61

/* A frame that has just left compiled code at its first instruction, and must not enter again. */
static CallInfo *just_left;

/* The runs in progress, oldest first, but for those in the same epoch as the one before. A run is
 * compiled code that C has entered, with all that it calls directly. A longjmp may end it, which
 * shows in that the C stack has since been above its address. The first is a sentinel. */
static struct Run {
  uintptr_t address;
  unsigned epoch;
} runs[256] = {{.address = UINTPTR_MAX}}, *newest_run = runs;

/* Whether a run that started in one of these epochs may be in progress. If not, code that was installed
 * and discarded within them can be freed. */
int uh_has_run(unsigned first, unsigned last) {
  uintptr_t here = uh_main_stack_address();
  for (struct Run *run = runs + 1; run <= newest_run && run->address > here; run++)
    if (run->epoch - first <= last - first) return 1;
  return 0;
}

void uh_stop_running_code(void) {
  uh_epoch++;
  uh_interrupt = 1;
}

int uh_decline_call(lua_State *L, CallInfo *ci, uintptr_t arguments) {
  UNUSED(L), UNUSED(ci), UNUSED(arguments);
  return UH_FALSE;
}

int uh_trace(lua_State *L, const Instruction *pc) {
  if (L->hookmask && !uh_counting) return luaG_traceexec(L, pc);
  int is_watched = uh_counting || uh_hook(ci_func(L->ci)->p)->is_recording;
  if (!is_watched || !uh_is_jit_state(L) || (uh_suspended & UH_SHORT_OF_MEMORY))
    return luaG_traceexec(L, pc);
  uh_on_instruction(L, pc);
  return L->hookmask & (LUA_MASKLINE | LUA_MASKCOUNT) ? luaG_traceexec(L, pc) : 1;
}

/* Returns 0 near the stack's limit, where only the interpreter overflows at the right moment. */
static int reserve_slots(lua_State *L, CallInfo *root, int extent) {
  ptrdiff_t size = 2 * (root->func.p - L->stack.p + extent + 1);
  return size <= LUAI_MAXSTACK && luaD_reallocstack(L, (int)size, 0);
}

void uh_serve_poll(lua_State *L) {
  uh_interrupt = 0;
  luaC_checkGC(L);
}

void uh_take_over(lua_State *L, CallInfo *root) {
  uh_store_failed = 0;
  CallInfo *outermost_pcall = NULL;
  int has_fresh_frames = 0;
  for (CallInfo *ci = L->ci; ci != root->previous; ci = ci->previous) {
    /* This brings the frames to the profiler, which switches it off again. */
    if (isLua(ci))
      ci->u.l.trap = 1;
    else
      outermost_pcall = ci;
    has_fresh_frames |= ci != root && (ci->callstatus & CIST_FRESH);
  }
  if (outermost_pcall) uh_finish_inlined_pcall(L, outermost_pcall);
  /* The interpreter runs a metamethod in a nested loop; so must those that compiled code began. */
  CallInfo *ci = has_fresh_frames ? L->ci : root;
  while (ci != root) {
    if (ci->callstatus & CIST_FRESH) {
      uh_execute(L, L->ci);
      luaV_finishOp(L);
      ci = L->ci;
    } else
      ci = ci->previous;
  }
}

/* Starts a run of `code`. */
__attribute__((always_inline)) static inline int run(lua_State *L, CallInfo *ci, uh_Run code,
                                                     uintptr_t arguments) {
  uintptr_t here = uh_stack_address();
  if (l_unlikely(!uh_has_stack(here))) return UH_FALSE;
  struct Run *outer = newest_run;
  while (l_unlikely(outer->address <= here)) outer--;
  newest_run = outer;
  if (outer == runs || outer->epoch != uh_epoch) {
    if (l_unlikely(outer + 1 == runs + sizeof runs / sizeof *runs)) return UH_FALSE;
    *++newest_run = (struct Run){here, uh_epoch};
  }
  uh_entry_epoch = uh_epoch;
  int status = code(L, ci, arguments);
  newest_run = outer;

  if (l_likely(status >= UH_RETURNED)) {
    uh_pop_call(L, ci, ci->func.p, ci->func.p, status - UH_RETURNED);
    return UH_RETURNED;
  }
  if (status != UH_RESUME && status != UH_COLLECT) return status;
  if (status == UH_COLLECT) uh_serve_poll(L);
  uh_take_over(L, ci);
  return UH_RESUME;
}

/* Ends the suspension if it can, and returns whether it has. */
static int resume_jit(void) {
  if ((uh_suspended & UH_SHORT_OF_MEMORY) && !uh_is_reserve_ready()) return 0;
  uh_suspended &= ~UH_SHORT_OF_MEMORY;
  if (uh_suspended & UH_UNPACED_CODE) {
    uh_suspended &= ~UH_UNPACED_CODE;
    uh_stop_running_code();
    uh_on_pacing();
  }
  if (!uh_is_heap_watched()) uh_suspended &= ~UH_HEAP_IS_WATCHED;
  return !uh_suspended;
}

static inline int may_run(lua_State *L) { return !(L->hookmask | uh_suspended); }

/* With a small `--hot`, or with `--stats`, no arrival is passed over. Nor is any that is profiled. */
static inline int may_pass_over(const uh_Hook *hook) {
  return !hook->is_recording && uh_warm_after >= 4 * UH_STRIDE;
}

/* Counts an arrival at a point that has no code, and compiles it if it is time. */
static void count_miss(lua_State *L, uh_Hook *hook, uh_Point *point, int index) {
  int is_sample = hook->misses == UH_STRIDE;
  point->countdown -= is_sample ? UH_STRIDE : 1;
  if (point->countdown < 0) {
    /* The answer may leave the countdown as it is, any number of times. */
    point->countdown = -1;
    uh_foresee_depth(L);
    uh_on_hot(L, index);
  }
  if (!may_pass_over(hook) || point->code)
    hook->misses = 0;
  else if (!is_sample)
    hook->misses++;
  if (hook->misses == UH_STRIDE) hook->countdown = UH_STRIDE - 1;
}

static int reach_once(lua_State *L, CallInfo *ci, int index) {
  Proto *p = ci_func(ci)->p;
  uh_Hook *hook = uh_hook(p);
  /* Code under a hook is only interpreted, so it is not profiled either. */
  if (l_unlikely(L->hookmask) && !uh_counting) {
    hook->countdown = UH_STRIDE;
    return UH_FALSE;
  }
  int is_served = uh_is_jit_state(L) && (l_likely(!uh_suspended) || resume_jit());
  if (l_unlikely(!is_served)) {
    hook->countdown = RETRY_AFTER;
    return UH_FALSE;
  }
  if (l_unlikely(!hook->points)) hook->countdown = uh_on_cold(L, p);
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
  if (l_unlikely(index && index == hook->versioned_point)) {
    if (!uh_has_stack(uh_stack_address())) return UH_FALSE;
    point = uh_choose_version(L, index);
  }
  if (!point->code && uh_has_stack(uh_stack_address())) count_miss(L, hook, point, index);
  if (!point->code) return UH_FALSE;
  hook->misses = 0;
  uh_has_compiled = 1;

  if (index == 0 && p->is_vararg) {
    ci->u.l.savedpc++;
    luaT_adjustvarargs(L, p->numparams, ci, p);
  }
  /* Compiled code allocates without collecting. A finalizer may discard the code or set a hook. */
  uh_interrupt = 0;
  luaC_condGC(L, L->top.p = ci->func.p + point->code->live_top, L->top.p = ci->top.p);
  uh_Code *code = point->code;
  if (l_unlikely(!code || !may_run(L))) return UH_FALSE;
  if (l_unlikely(L->stack_last.p - ci->func.p <= code->extent) &&
      !reserve_slots(L, ci, code->extent))
    return UH_FALSE;
  unsigned epoch = uh_epoch;
  int status = run(L, ci, code->run, (uintptr_t)code);
  /* What has stopped the code, such as `lua_setlocal`, may do so on every trip. A run that ends so soon
   * is slower than the interpreter. */
  if (l_unlikely(status == UH_RESUME && epoch != uh_epoch)) {
    hook = uh_hook(ci_func(ci)->p);
    if (may_pass_over(hook)) hook->countdown = UH_STRIDE;
  }
  return status;
}

/* Counts an arrival at a call (0) or a loop (1 + its pc), and runs the code that it has. */
int uh_reach(lua_State *L, CallInfo *ci, int point) {
  int status = reach_once(L, ci, point);
  while (status == UH_TAIL_CALLED)
    status = --uh_hook(ci_func(ci)->p)->countdown < 0 ? reach_once(L, ci, 0) : UH_RESUME;
  return status;
}

void uh_interpret(lua_State *L) {
  if (L->ci->u.l.savedpc == ci_func(L->ci)->p->code) just_left = L->ci;
  uh_execute(L, L->ci);
}

__attribute__((always_inline)) static inline void run_callee(lua_State *L, CallInfo *callee,
                                                             uh_Run code) {
  int status = l_likely(may_run(L)) ? run(L, callee, code, UH_ALL_ARGUMENTS) : UH_FALSE;
  if (l_likely(status == UH_RETURNED)) return;
  if (status == UH_FALSE || status == UH_TAIL_CALLED) status = uh_reach(L, callee, 0);
  if (status == UH_YIELDED) luaD_throw(L, LUA_YIELD);
  if (status != UH_RETURNED) uh_interpret(L);
}

void uh_run_compiled_callee(lua_State *L, CallInfo *callee, uh_Run code) {
  run_callee(L, callee, code);
}

void uh_call(lua_State *L, StkId func, int wanted, l_uint32 increment) {
  Proto *p = ttisLclosure(s2v(func)) ? clLvalue(s2v(func))->p : NULL;
  if (!p || uh_hook(p)->direct == uh_decline_call ||
      l_unlikely(L->hookmask || getCcalls(L) + 1 >= LUAI_MAXCCALLS ||
                 L->stack_last.p - L->top.p <= p->maxstacksize))
    return increment == 1 ? luaD_call(L, func, wanted) : luaD_callnoyield(L, func, wanted);
  L->nCcalls += increment;
  run_callee(L, uh_push_lua_call(L, func, p, wanted, CIST_FRESH), uh_hook(p)->direct);
  L->nCcalls -= increment;
}

/* The reference interpreter is Rust, so it returns here for every step that may longjmp. */
size_t uh_machine_start(uintptr_t stack);
const uh_Step *uh_machine_resume(size_t machine, lua_State *L, uintptr_t code, int *status);

int uh_run_machine(lua_State *L, CallInfo *ci, uintptr_t code) {
  UNUSED(ci);
  size_t machine = uh_machine_start(uh_stack_address());
  int status = UH_FALSE;
  for (const uh_Step *step; (step = uh_machine_resume(machine, L, code, &status));)
    status = step->perform(L, step);
  return status;
}
