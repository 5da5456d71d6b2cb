/* The parts of frames.h that are not inline. */
#define LUA_CORE
#include "lprefix.h"

#include "frames.h"
#include "ldebug.h"
#include "ldo.h"

int uh_greatest_extent;

/* Moves an unused CallInfo to just before `callee`. */
static CallInfo *insert_before(lua_State *L, CallInfo *callee) {
  CallInfo *ci = uh_spare_frame(L);
  L->ci->next = ci->next;
  if (ci->next) ci->next->previous = L->ci;
  ci->previous = callee->previous;
  ci->previous->next = ci;
  ci->next = callee;
  return callee->previous = ci;
}

/* A recursion of this many frames no longer fits in the cache; see `uh_on_deep`. */
#define DEEP_FRAMES 32768
/* So many frames of such a recursion are reported, to find all the functions that take part. */
#define REPORTED_FRAMES 64

/* A recursion with this many slots, on a stack that has grown for a deep one, is probably deep too. */
#define DESCENT_SLOTS 4096

void uh_foresee_depth(lua_State *L) {
  if (stacksize(L) < 4 * DEEP_FRAMES || L->ci->func.p - L->stack.p < DESCENT_SLOTS) return;
  Proto *p = ci_func(L->ci)->p;
  CallInfo *ci = L->ci->previous;
  for (int i = 0; i < REPORTED_FRAMES && ci != &L->base_ci; i++, ci = ci->previous)
    if (isLua(ci) && ci_func(ci)->p == p) return uh_on_deep(uh_hook(p)->function);
}

void uh_complete_callers(lua_State *L) {
  CallInfo *callee = L->ci;
  int frames = uh_is_stack_low() ? DEEP_FRAMES : 0;
  do {
    const uh_Step *call = (const uh_Step *)callee->u.c.ctx;
    CallInfo *caller = callee->previous;
    for (int i = 0; i < call->skipped; i++) caller = caller->previous;
    callee->callstatus &= ~(UH_CIST_PENDING | UH_CIST_WANTS_RECORD);
    uh_describe_root(caller, call->frames);
    CallInfo *inlined = caller;
    for (int i = 1; i < call->depth; i++) {
      inlined = call->skipped ? inlined->next : insert_before(L, callee);
      uh_describe_inlined(inlined, caller->func.p, call->frames + i);
    }
    frames += call->depth;
    if (l_unlikely(frames >= DEEP_FRAMES && frames < DEEP_FRAMES + REPORTED_FRAMES))
      uh_on_deep(call->function);
    callee = caller;
  } while (callee->callstatus & UH_CIST_PENDING);
}

/* The collector shrinks a stack to what its CallInfos use. Neither this code nor its callers, which
 * test nothing when it returns, may need more than the stack had, or than the largest unit does. */
int uh_regrow_stack(lua_State *L, CallInfo *root, int old_size) {
  ptrdiff_t size = root->func.p - L->stack.p + uh_greatest_extent + 1;
  if (size > old_size) size = old_size;
  if (size <= stacksize(L) || (size <= LUAI_MAXSTACK && luaD_reallocstack(L, (int)size, 0)))
    return 1;
  uh_stop_running_code();
  return 0;
}

/* At an exit, after the slots are written. A negative `top` keeps L->top. */
void uh_write_frames(lua_State *L, const uh_Frame *frames, int depth, int top) {
  CallInfo *root = L->ci;
  uh_push_frames(L, frames, depth);
  if (top >= 0) L->top.p = root->func.p + top;
}

/* The rest are for the reference interpreter. Machine code has them inline (src/native/frames.rs). */

/* No values at all leave a nil. */
static void push_values(lua_State *L, StkId source, StkId end, StkId target) {
  if (source == end) setnilvalue(s2v(target));
  for (; source < end; source++, target++) setobjs2s(L, target, source);
  L->top.p = target;
}

/* Moves the slots from `from` to L->top down to `to`. */
void uh_move_open_values(lua_State *L, int from, int to) {
  push_values(L, L->ci->func.p + from, L->top.p, L->ci->func.p + to);
}

void uh_copy_varargs(lua_State *L, int to) {
  StkId func = L->ci->func.p;
  push_values(L, func - L->ci->u.l.nextraargs, func, func + to);
}

void uh_move_frame(lua_State *L, int distance, int varargs) {
  L->ci->func.p += distance;
  L->ci->u.l.nextraargs = varargs;
}

int uh_has_room(lua_State *L, const Proto *p, int slot) {
  return L->stack_last.p - L->ci->func.p > slot + p->maxstacksize;
}
