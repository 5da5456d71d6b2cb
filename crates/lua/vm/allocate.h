/* Allocation for compiled code.
 *
 * Compiled code holds references where the collector cannot see them, and its frames are
 * incomplete. So its allocations may neither start an emergency collection nor throw. When a small
 * one fails, it is served from a reserve. When a large one does, it has no effect, and a guard
 * exits. Either way the JIT is suspended until the reserve is ready again, and the interpreter
 * meets the shortage as stock Lua does. */
#pragma once

#include "jit.h"
#include "lgc.h"
#include "lmem.h"
#include "pool.h"

/* The bytes allocated through Lua's own functions, and those through `uh_new_part`. */
extern uint64_t uh_allocated_objects, uh_vm_bytes, uh_compiled_bytes;
/* A table could not grow for a store. The guard that follows the store exits. */
extern int uh_store_failed;

/* Makes this state the one whose code is compiled. */
void uh_adopt_state(lua_State *L);
lua_Alloc uh_public_allocator(void **data);
void uh_set_public_allocator(lua_Alloc allocator, void *data);

/* Suspends the JIT until the reserve is ready again. */
void uh_report_shortage(void);
__attribute__((cold)) void *uh_resize_from_reserve(void *block, size_t old_size, size_t size);
int uh_has_address_space(size_t bytes);

/* The debt at which compiled code stops for the collector. It is 0 while a program could tell that a
 * collection is late; see pacing.h. */
extern l_mem uh_debt_slack;
#define UH_DEBT_SLACK (256 * 1024)
/* A value of `gcstopem`, which stops emergency collections whenever it is not zero. */
#define UH_FROM_RESERVE 2

/* Runs an action of the VM that allocates little, and so cannot fail. */
#define uh_allocating(L, action)                                                                   \
  do {                                                                                             \
    global_State *g_ = G(L);                                                                       \
    lu_byte stopped_ = g_->gcstopem;                                                               \
    g_->gcstopem = UH_FROM_RESERVE;                                                                \
    action;                                                                                        \
    g_->gcstopem = stopped_;                                                                       \
    if (g_->GCdebt > uh_debt_slack) uh_interrupt = 1;                                              \
  } while (0)

/* Runs an action of the VM that may allocate much, and returns whether it got its memory. Callers
 * do not try during a shortage, since the action could use up what the exit needs. */
int uh_try_allocating(lua_State *L, void (*action)(lua_State *L, void *data), void *data);

/* Memory that belongs to an object. `size` is not zero. */
static inline void *uh_new_part(lua_State *L, size_t size) {
  void *block = uh_take(size);
  if (l_unlikely(!block)) block = uh_resize_from_reserve(NULL, 0, size);
  uh_compiled_bytes += size;
  if (l_unlikely((G(L)->GCdebt += size) > uh_debt_slack)) uh_interrupt = 1;
  return block;
}

/* Counts bytes from `uh_new_part` as the VM's. Paced code is charged only for the objects that it makes
 * itself, and pacing.c compares that charge with `uh_compiled_bytes`. */
static inline void uh_count_as_vm_bytes(size_t size) {
  uh_compiled_bytes -= size;
  uh_vm_bytes += size;
}

/* What `luaM_free_` does, without its calls for a block of the pool. */
static inline void uh_free_part(lua_State *L, void *block, size_t size) {
  if (!uh_is_pooled(block) || l_unlikely(uh_suspended)) return luaM_free_(L, block, size);
  uh_give_back(block, size);
  G(L)->GCdebt -= size;
}

static inline GCObject *uh_new_object(lua_State *L, int variant, size_t size) {
  global_State *g = G(L);
  GCObject *object = uh_new_part(L, size);
  uh_allocated_objects++;
  object->next = g->allgc;
  object->tt = (lu_byte)variant;
  object->marked = luaC_white(g);
  return g->allgc = object;
}

/* A table with an empty array part of this size, whose hash part the caller sets. */
static inline Table *uh_new_bare_table(lua_State *L, unsigned array_size) {
  Table *table = (Table *)uh_new_object(L, LUA_VTABLE, sizeof(Table));
  table->flags = maskflags; /* it has no metamethods */
  table->metatable = NULL;
  table->alimit = array_size;
  table->array = array_size ? uh_new_part(L, array_size * sizeof(TValue)) : NULL;
  for (unsigned i = 0; i < array_size; i++) setempty(&table->array[i]);
  return table;
}
