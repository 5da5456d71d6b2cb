/* Allocation for compiled code: straight from the pool, and never with an emergency collection. */
#pragma once

#include "jit.h"
#include "lgc.h"
#include "lmem.h"
#include "pool.h"

extern uint64_t uh_allocated_objects, uh_allocated_bytes;

_Noreturn void uh_out_of_memory(void);

/* Memory that belongs to an object. `size` is not zero. */
static inline void *uh_new_part(lua_State *L, size_t size) {
  void *block = uh_take(size);
  if (l_unlikely(!block)) uh_out_of_memory();
  uh_allocated_bytes += size;
  if (l_unlikely((G(L)->GCdebt += size) > UH_DEBT_SLACK)) uh_fuel = 0;
  return block;
}

/* What `luaM_free_` does, without its calls for a block of the pool. */
static inline void uh_free_part(lua_State *L, void *block, size_t size) {
  if (!uh_is_pooled(block)) return luaM_free_(L, block, size);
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

/* Gives a table a new, empty hash part with room for this many keys. */
void uh_set_hash_part(lua_State *L, Table *table, unsigned size);

/* A table with an empty array part of this size, whose hash part the caller sets. */
static inline Table *uh_new_bare_table(lua_State *L, unsigned array_size) {
  Table *table = (Table *)uh_new_object(L, LUA_VTABLE, sizeof(Table));
  table->flags = 0;
  table->metatable = NULL;
  table->alimit = array_size;
  table->array = array_size ? uh_new_part(L, array_size * sizeof(TValue)) : NULL;
  for (unsigned i = 0; i < array_size; i++) setempty(&table->array[i]);
  return table;
}
