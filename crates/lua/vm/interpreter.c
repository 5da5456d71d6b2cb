/* The stock lvm.c, with the stores that watch.h must see. It includes our ljumptab.h. */
#define lvm_c
#define LUA_CORE
#include "lprefix.h"

#include "jit.h"
#include "lfunc.h"
#include "table.h"

#define luaH_getshortstr uh_find_name
#define luaH_getstr(table, key)                                                                    \
  (l_likely((key)->tt == LUA_VSHRSTR) ? uh_find_name(table, key) : luaH_getstr(table, key))

/* lvm.c uses this in `luaV_finishset` and OP_SETLIST. In both, the table's variable is named `h`. */
#undef setobj2t
#define setobj2t(L, slot, value)                                                                   \
  {                                                                                                \
    uh_note_overwrite((Table *)h, slot, value);                                                    \
    setobj(L, slot, value);                                                                        \
  }

/* lvm.c uses this only in OP_SETUPVAL. */
#undef luaC_barrier
#define luaC_barrier(L, cell, value)                                                               \
  (uh_note_assignment(cell),                                                                       \
   iscollectable(value) ? luaC_objbarrier(L, cell, gcvalue(value)) : cast_void(0))

/* lvm.c calls this only in `pushclosure`, where `p` is the closure's function. */
#define luaF_newLclosure(L, cells)                                                                 \
  (uh_hook(p)->closures += uh_hook(p)->closures < 2, luaF_newLclosure(L, cells))

#include COPIED_INTERPRETER
