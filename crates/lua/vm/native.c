/* The slow paths of machine code. Nothing here collects, throws or moves the stack. */
#define LUA_CORE
#include "lprefix.h"

#include "allocate.h"
#include "insert.h"

/* A hash part with its keys in place, as a table that got them one by one would have it. */
typedef struct uh_Shape {
  const Node *nodes;
  unsigned array_size, log_size, last_free;
  lu_byte flags; /* which metamethods it lacks */
} uh_Shape;

/* The caller stores a value under every key before anything else looks at the table. */
Table *uh_new_shaped_table(lua_State *L, const uh_Shape *shape) {
  Table *table = uh_new_bare_table(L, shape->array_size);
  size_t count = (size_t)1 << shape->log_size;
  table->node = uh_new_part(L, count * sizeof(Node));
  for (size_t i = 0; i < count; i++) table->node[i] = shape->nodes[i];
  table->flags = shape->flags;
  table->lsizenode = (lu_byte)shape->log_size;
  table->lastfree = table->node + shape->last_free;
  return table;
}

/* After `owner`, which is black, has come to refer to `object`, which may be null. */
void uh_mark_referent(lua_State *L, GCObject *owner, GCObject *object) {
  if (object && iswhite(object)) luaC_barrier_(L, owner, object);
}

/* Moves `alimit` to where `#` would have left it in a list that has been virtual, unless this is 0. */
void uh_set_limit(Table *table, lua_Integer limit) {
  lua_Integer size = uh_array_size(table);
  if (!ispow2(size) || limit <= size / 2 || limit >= size) return;
  table->alimit = (unsigned)limit;
  setnorealasize(table);
}

uint16_t uh_stamp_of(const TString *string) { return uh_stamp(string); }
