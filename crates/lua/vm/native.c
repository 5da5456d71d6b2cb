/* The slow paths of machine code. Nothing here collects, throws or moves the stack. */
#define LUA_CORE
#include "lprefix.h"

#include <string.h>

#include "jit.h"
#include "lgc.h"
#include "lmem.h"
#include "ltable.h"

/* Where a value goes that must not be stored: a nil for a key that the table lacks. */
static TValue discarded;

static TValue *insert(lua_State *L, Table *table, const TValue *key, const TValue *absent) {
  TValue placeholder;
  setbtvalue(&placeholder);
  uh_allocating(L, luaH_finishset(L, table, key, absent, &placeholder));
  return (TValue *)luaH_get(table, key);
}

/* The place for a value with this tag under a short string, which is inserted if need be. */
TValue *uh_field_place(lua_State *L, Table *table, TString *name, size_t tag) {
  const TValue *found = luaH_getshortstr(table, name);
  if (!isabstkey(found)) return (TValue *)found;
  TValue key;
  setsvalue(L, &key, name);
  return (int)tag == LUA_VNIL ? &discarded : insert(L, table, &key, found);
}

TValue *uh_index_place(lua_State *L, Table *table, lua_Integer index, size_t tag) {
  const TValue *found = luaH_getint(table, index);
  if (!isabstkey(found)) return (TValue *)found;
  TValue key;
  setivalue(&key, index);
  return (int)tag == LUA_VNIL ? &discarded : insert(L, table, &key, found);
}

/* A hash part with its keys in place, as a table that got them one by one would have it. */
typedef struct uh_Shape {
  const Node *nodes;
  unsigned array_size, log_size, last_free;
} uh_Shape;

Table *uh_new_table(lua_State *L, unsigned array_size, unsigned hash_size);

/* The caller stores a value under every key before anything else looks at the table. */
Table *uh_new_shaped_table(lua_State *L, const uh_Shape *shape) {
  Table *table = uh_new_table(L, shape->array_size, 0);
  size_t count = (size_t)1 << shape->log_size;
  uh_allocating(L, table->node = luaM_newvector(L, count, Node));
  memcpy(table->node, shape->nodes, count * sizeof(Node));
  table->lsizenode = (lu_byte)shape->log_size;
  table->lastfree = table->node + shape->last_free;
  invalidateTMcache(table);
  return table;
}

/* After `owner`, which is black, has come to refer to `object`, which may be null. */
void uh_mark_referent(lua_State *L, GCObject *owner, GCObject *object) {
  if (object && iswhite(object)) luaC_barrier_(L, owner, object);
}
