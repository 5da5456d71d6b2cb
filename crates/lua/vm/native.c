/* The slow paths of machine code. Nothing here collects, throws or moves the stack. */
#define LUA_CORE
#include "lprefix.h"

#include "allocate.h"
#include "ltable.h"
#include "pacing.h"

/* Where a value goes that is not stored: a nil for a key that the table lacks, or any value for
 * which there is no memory. */
static TValue discarded;

/* The value of a new key, until machine code stores the real one. */
static TValue placeholder = {.tt_ = LUA_VTRUE};

/* The place for a value with this tag under a short string, which is inserted if need be. */
TValue *uh_field_place(lua_State *L, Table *table, TString *name, size_t tag) {
  const TValue *found = luaH_getshortstr(table, name);
  if (!isabstkey(found)) return (TValue *)found;
  if ((int)tag == LUA_VNIL) return &discarded;
  TValue key;
  setsvalue(L, &key, name);
  Node *first_choice = gnode(table, lmod(name->hash, sizenode(table)));
  if (isdummy(table) || !isempty(gval(first_choice)))
    return uh_insert(L, table, &key, &placeholder) ? (TValue *)luaH_getshortstr(table, name)
                                                   : &discarded;
  uh_note_new_key(&key, &placeholder);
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
  return uh_insert(L, table, &key, &placeholder) ? (TValue *)luaH_getint(table, index) : &discarded;
}

/* A hash part with its keys in place, as a table that got them one by one would have it. */
typedef struct uh_Shape {
  const Node *nodes;
  unsigned array_size, log_size, last_free;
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

/* After `owner`, which is black, has come to refer to `object`, which may be null. */
void uh_mark_referent(lua_State *L, GCObject *owner, GCObject *object) {
  if (object && iswhite(object)) luaC_barrier_(L, owner, object);
}
