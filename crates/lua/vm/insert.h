/* What insert.c and table.c share, to add keys to tables for compiled code. */
#pragma once

#include <string.h>

#include "pool.h"
#include "table.h"

#define UH_FREE_NODE ((Node){.u = {.tt_ = LUA_VEMPTY, .key_tt = LUA_TNIL}})

/* Sets a node's key. Its stamp goes in the padding after the two type bytes, so that machine code can
 * test the key and the type of the value with one comparison. */
static inline void uh_set_key(Node *node, int type, Value key) {
  _Static_assert(offsetof(Node, u.next) - offsetof(Node, u.key_tt) == 3, "the stamp has room");
  uint16_t stamp = uh_stamp(key.p);
  keytt(node) = (lu_byte)type;
  keyval(node) = key;
  memcpy((char *)node + offsetof(Node, u.key_tt) + 1, &stamp, sizeof stamp);
}

/* A table with parts up to this size may grow into the reserve, so a store to it cannot fail. */
#define UH_SMALL_PART 32
/* A table that compiled code has just made gets its string keys with no guard after them, so up to
 * these sizes it may grow into the reserve. src/front/stores.rs keeps such tables within them. */
#define UH_UNGUARDED_NODES 512
#define UH_UNGUARDED_ELEMENTS 64

static inline int uh_is_small(const Table *table, const TValue *key) {
  int is_named = ttisshrstring(key);
  return sizenode(table) <= (is_named ? UH_UNGUARDED_NODES : UH_SMALL_PART) &&
         table->alimit <= (is_named ? UH_UNGUARDED_ELEMENTS : UH_SMALL_PART);
}

/* Moves `lastfree` past the nodes in use, as `getfreepos` would. */
static inline int uh_has_free_node(Table *table) {
  if (isdummy(table)) return 0;
  while (table->lastfree > table->node && !keyisnil(table->lastfree - 1)) table->lastfree--;
  return table->lastfree > table->node;
}

/* Has ltable.c add a key that the table lacks, with a value that is not nil. Returns 0, and sets
 * `uh_store_failed`, if there is no memory for that. */
int uh_insert(lua_State *L, Table *table, const TValue *key, TValue *value);
/* Adds a key that the table lacks, and gives the place where the caller must store its value. */
TValue *uh_new_entry(lua_State *L, Table *table, const TValue *key);
