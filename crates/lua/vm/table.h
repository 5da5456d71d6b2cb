/* Reads of tables that are worth having inline, and what other C files use of table.c. */
#pragma once

#include "jit.h"
#include "ltable.h"

/* What a search finds for a key that the table lacks. */
extern const TValue uh_absent;

/* `luaH_getshortstr`, inline. */
static inline const TValue *uh_find_name(Table *table, TString *key) {
  for (Node *node = gnode(table, lmod(key->hash, sizenode(table)));; node += gnext(node)) {
    if (keyval(node).p == key && keyisshrstr(node)) return gval(node);
    if (!gnext(node)) return &uh_absent;
  }
}

/* `luaH_realasize`, inline. */
static inline unsigned uh_array_size(const Table *table) {
  unsigned limit = table->alimit;
  return isrealasize(table) || limit <= 1 ? limit : 2u << (31 - __builtin_clz(limit - 1));
}

/* A raw store. Without memory for it, it sets `uh_store_failed` and has no other effect. */
void uh_set_index(lua_State *L, Table *table, lua_Integer key, uh_Value value);
