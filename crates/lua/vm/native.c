/* The slow paths of machine code. Nothing here collects, throws or moves the stack. */
#define LUA_CORE
#include "lprefix.h"

#include "allocate.h"
#include "ltable.h"

/* Where a value goes that must not be stored: a nil for a key that the table lacks. */
static TValue discarded;

static void insert(lua_State *L, Table *table, const TValue *key, const TValue *absent) {
  TValue placeholder;
  setbtvalue(&placeholder);
  uh_allocating(L, luaH_finishset(L, table, key, absent, &placeholder));
}

/* The place for a value with this tag under a short string, which is inserted if need be. */
TValue *uh_field_place(lua_State *L, Table *table, TString *name, size_t tag) {
  const TValue *found = luaH_getshortstr(table, name);
  if (!isabstkey(found)) return (TValue *)found;
  if ((int)tag == LUA_VNIL) return &discarded;
  TValue key;
  setsvalue(L, &key, name);
  Node *first_choice = gnode(table, lmod(name->hash, sizenode(table)));
  if (isdummy(table) || !isempty(gval(first_choice))) {
    insert(L, table, &key, found);
    return (TValue *)luaH_getshortstr(table, name);
  }
  setnodekey(L, first_choice, &key);
  luaC_barrierback(L, obj2gco(table), &key);
  return gval(first_choice);
}

TValue *uh_index_place(lua_State *L, Table *table, lua_Integer index, size_t tag) {
  const TValue *found = luaH_getint(table, index);
  if (!isabstkey(found)) return (TValue *)found;
  if ((int)tag == LUA_VNIL) return &discarded;
  TValue key;
  setivalue(&key, index);
  insert(L, table, &key, found);
  return (TValue *)luaH_getint(table, index);
}

/* A hash part with its keys in place, as a table that got them one by one would have it. */
typedef struct uh_Shape {
  const Node *nodes;
  unsigned array_size, log_size, last_free, hash_size, key_count;
} uh_Shape;

/* The caller stores a value under every key before anything else looks at the table. */
Table *uh_new_shaped_table(lua_State *L, const uh_Shape *shape) {
  Table *table = uh_new_bare_table(L, shape->array_size);
  size_t count = (size_t)1 << shape->log_size;
  table->node = uh_new_part(L, count * sizeof(Node));
  for (size_t i = 0; i < count; i++) table->node[i] = shape->nodes[i];
  table->lsizenode = (lu_byte)shape->log_size;
  table->lastfree = table->node + shape->last_free;
  return table;
}

/* For a shaped table that has been given a nil: inserts its other keys as it should have. */
void uh_unshape_table(lua_State *L, Table *table, const uh_Shape *shape) {
  Node *nodes = table->node, *in_order[shape->key_count];
  size_t count = sizenode(table);
  for (size_t i = 0; i < count; i++)
    if (!keyisnil(&nodes[i])) in_order[ivalue(gval(&shape->nodes[i]))] = &nodes[i];
  uh_set_hash_part(L, table, shape->hash_size);
  for (unsigned i = 0; i < shape->key_count; i++) {
    TValue *value = gval(in_order[i]);
    TValue *place = uh_field_place(L, table, keystrval(in_order[i]), rawtt(value));
    setobj2t(L, place, value);
  }
  uh_free_part(L, nodes, count * sizeof(Node));
}

/* After `owner`, which is black, has come to refer to `object`, which may be null. */
void uh_mark_referent(lua_State *L, GCObject *owner, GCObject *object) {
  if (object && iswhite(object)) luaC_barrier_(L, owner, object);
}
