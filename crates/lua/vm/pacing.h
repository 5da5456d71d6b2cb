/* Keeps the collector at stock Lua's pace where a program could tell.
 *
 * Allocation drives the collector, so removing temporaries would delay finalizers and the clearing
 * of weak entries. Once a program has made an object with a finalizer, or a weak table, its code is
 * compiled again as *paced* code, which charges the size of each object to `uh_credit`. While a
 * collection could have a visible effect, what was charged but not allocated becomes the
 * collector's debt. */
#pragma once

#include "jit.h"

/* Paced code calls `uh_settle` when this is negative. */
extern ptrdiff_t uh_credit;
extern TString *uh_mode_name;

/* The finalizers of the standard library, which exist by now, do not count. */
void uh_start_pacing(lua_State *L);
void uh_settle(lua_State *L);
/* Does what `luaC_checkfinalizer` does, for an object that has just got this metatable. */
void uh_note_metatable(lua_State *L, GCObject *object, Table *metatable);
void uh_note_weak_table(void);

/* A loop may also wait for `collectgarbage("count")` to rise or fall, which only real allocations
 * bring about. When that has given one value very often, the JIT is suspended until the reads stop. */
lu_mem uh_read_heap_size(global_State *g);
/* Whether the size has been read since this was last asked. */
int uh_is_heap_watched(void);

/* A table also becomes weak when a metatable that it already has gets `__mode`. The parser's table
 * of constants gets that key too, with the string itself or an index as its value. */
static inline void uh_note_new_key(const TValue *key, const TValue *value) {
  if (l_likely(val_(key).p != uh_mode_name) || !ttisshrstring(key)) return;
  if (!ttisinteger(value) && val_(value).p != uh_mode_name) uh_note_weak_table();
}
