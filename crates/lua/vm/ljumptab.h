/* lvm.c includes this file inside luaV_execute. It takes the stock jump table and redefines a few
 * macros, so that calls and loops count down to compiled code and `trap` feeds the profile. */
#include STOCK_JUMPTAB
#include "jit.h"

#define luaG_traceexec uh_trace

#define uh_closure(ci) clLvalue(s2v((ci)->func.p))
#define uh_is_due(p) l_unlikely(--uh_hook(p)->countdown < 0)

/* Reloads the interpreter's registers after compiled code may have run. */
#define uh_reload(status)                                                                          \
  {                                                                                                \
    if ((status) == UH_RETURNED) {                                                                 \
      trap = L->hookmask;                                                                          \
      goto ret;                                                                                    \
    }                                                                                              \
    if ((status) == UH_YIELDED) return;                                                            \
    ci = L->ci;                                                                                    \
    cl = uh_closure(ci);                                                                           \
    k = cl->p->k;                                                                                  \
    pc = ci->u.l.savedpc;                                                                          \
    base = ci->func.p + 1;                                                                         \
    trap = ci->u.l.trap | L->hookmask;                                                             \
  }

/* luaV_execute uses `ci_func` once: where every call starts and every return lands. */
#undef ci_func
#define ci_func(ci)                                                                                \
  ({                                                                                               \
    cl = uh_closure(ci);                                                                           \
    if (ci->u.l.savedpc != cl->p->code)                                                            \
      trap |= ci->u.l.trap;                                                                        \
    else if (uh_is_due(cl->p)) {                                                                   \
      int status = uh_reach(L, ci, 0);                                                             \
      uh_reload(status);                                                                           \
    }                                                                                              \
    cl;                                                                                            \
  })

#define uh_loop_head()                                                                             \
  {                                                                                                \
    ci->u.l.savedpc = pc;                                                                          \
    int status = uh_reach(L, ci, 1 + (int)(pc - cl->p->code));                                     \
    uh_reload(status);                                                                             \
  }

#undef dojump
#define dojump(ci, i, e)                                                                           \
  {                                                                                                \
    pc += GETARG_sJ(i) + e;                                                                        \
    updatetrap(ci);                                                                                \
    if (GETARG_sJ(i) < 0 && uh_is_due(cl->p)) uh_loop_head();                                      \
  }

/* If compiled code exits at the loop head where it entered, the interpreter runs that instruction. Otherwise
 * it would enter the code again for ever. */
#undef vmcase
#define vmcase(op)                                                                                 \
  L_##op : if ((op == OP_FORLOOP || op == OP_TFORCALL) && uh_is_due(cl->p)) {                      \
    const Instruction *head = --pc;                                                                \
    uh_loop_head();                                                                                \
    if (pc != head) {                                                                              \
      vmbreak;                                                                                     \
    }                                                                                              \
    pc++;                                                                                          \
  }
