/* The CallInfos of compiled code, which are filled in only when something may look at them.
 *
 * An inlined frame has no CallInfo. A frame that compiled code has called directly has a *pending*
 * one, which holds only its function, its status and the step that describes the call. Each step and
 * each exit completes the VM's list. A call stays complete until it returns, so that is done at most
 * once for it.
 *
 * The CallInfos of inlined frames are then inserted, which shuffles the list. If that were repeated in
 * a deep recursion, each call would miss the cache. So the calls in such code step over unused CallInfos
 * for them, which takes longer than any other code could afford. */
#pragma once

#include "allocate.h"
#include "jit.h"

/* Bits of `callstatus` that Lua leaves unused. Only a pending frame has the second. */
#define UH_CIST_PENDING (1 << 14)
#define UH_CIST_WANTS_RECORD (1 << 15)

/* With less C stack left than this, compiled code is abandoned at its next call. */
#define UH_LOW_STACK_BYTES 8192
#define uh_is_stack_low() (uh_stack_address() < uh_stack_limit + UH_LOW_STACK_BYTES)

/* Describes the callers of L->ci, which is pending, up to the first that is complete. */
void uh_complete_callers(lua_State *L);
/* Reports the running function if it is part of a deep recursion already, before it is compiled. Then its
 * first code does not shuffle the list either, which would slow the interpreter too from there on. */
void uh_foresee_depth(lua_State *L);
/* Whether the stack, which had `old_size` slots, has room again for all compiled code that uses it. */
int uh_regrow_stack(lua_State *L, CallInfo *root, int old_size);

/* The frame that entered compiled code; an inlined tail call may have changed its function. */
static inline void uh_describe_root(CallInfo *ci, const uh_Frame *frame) {
  ci->u.l.savedpc = frame->savedpc;
  ci->top.p = ci->func.p + frame->top;
  ci->callstatus |= frame->callstatus;
}

static inline void uh_describe_inlined(CallInfo *ci, StkId origin, const uh_Frame *frame) {
  ci->func.p = origin + frame->func;
  ci->top.p = origin + frame->top;
  ci->u.l.savedpc = frame->savedpc;
  ci->u.l.nextraargs = frame->nextraargs;
  ci->nresults = frame->nresults;
  ci->callstatus = frame->callstatus;
}

/* The unused CallInfo after L->ci. */
static inline CallInfo *uh_spare_frame(lua_State *L) {
  if (l_unlikely(!L->ci->next)) uh_allocating(L, luaE_extendCI(L, 1));
  return L->ci->next;
}

/* Completes the VM's list with the frames of the running code, of which L->ci is the first. */
static inline void uh_push_frames(lua_State *L, const uh_Frame *frame, int depth) {
  CallInfo *root = L->ci;
  if (root->callstatus & UH_CIST_PENDING) uh_complete_callers(L);
  uh_describe_root(root, frame);
  while (--depth > 0) {
    L->ci = uh_spare_frame(L);
    uh_describe_inlined(L->ci, root->func.p, ++frame);
  }
}

/* What a step must remember of the code that waits for it. */
typedef struct uh_Waiting {
  CallInfo *root;
  unsigned epoch;
  int stack_size;
} uh_Waiting;

static inline uh_Waiting uh_waiting(lua_State *L, CallInfo *root) {
  return (uh_Waiting){root, uh_entry_epoch, stacksize(L)};
}

static inline uh_Waiting uh_begin_step(lua_State *L, const uh_Step *step) {
  CallInfo *root = L->ci;
  uh_push_frames(L, step->frames, step->depth);
  if (step->top >= 0) L->top.p = root->func.p + step->top;
  return uh_waiting(L, root);
}

/* Whether the code that waits for a step may go on. If not, its direct callers ask next. They get their own
 * epoch back, since the step may have entered other code in a later one. */
static inline int uh_may_go_on(lua_State *L, uh_Waiting waiting) {
  if (l_likely(!(L->hookmask | uh_suspended | (waiting.epoch ^ uh_epoch)))) return 1;
  uh_entry_epoch = waiting.epoch;
  return 0;
}

/* Pops the inlined frames and returns 1, or returns 0 if the compiled code must be abandoned. */
static inline int uh_end_step(lua_State *L, uh_Waiting waiting) {
  if (l_unlikely(!uh_may_go_on(L, waiting))) return 0;
  if (l_unlikely(stacksize(L) < waiting.stack_size) &&
      !uh_regrow_stack(L, waiting.root, waiting.stack_size))
    return 0;
  L->ci = waiting.root;
  return 1;
}
