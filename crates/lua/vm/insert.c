/* Adds keys to tables for compiled code. Nothing here collects or throws.
 *
 * It does what `luaH_newkey` and `rehash` do, and leaves each key where they would. It is faster because
 * it is specialized for the type of the key. It calls them for all but the usual cases. */
#define LUA_CORE
#include "lprefix.h"

#include "insert.h"

#include "allocate.h"
#include "pacing.h"

/* Where a value goes that is not stored: a nil for a key that the table lacks, or any value for
 * which there is no memory. */
static TValue discarded;

/* The value of a new key, until the caller stores the real one. */
static TValue placeholder = {.tt_ = LUA_VTRUE};

#define always_inline static inline __attribute__((always_inline))

/* Null for the kinds of key that are left to ltable.c. */
always_inline Node *main_position(Table *table, int type, Value key) {
  unsigned last = sizenode(table) - 1;
  if (type == ctb(LUA_VSHRSTR)) return gnode(table, gco2ts(key.gc)->hash & last);
  if (type == ctb(LUA_VTABLE)) return gnode(table, point2uint(key.gc) % (last | 1));
  return type == LUA_VNUMINT ? gnode(table, (lua_Unsigned)key.i % (last | 1)) : NULL;
}

/* Gives the key a node. Returns null if that takes a rehash, or moves a key that is left to ltable.c. */
always_inline Node *add_key(Table *table, int type, Value key) {
  Node *node = main_position(table, type, key);
  if (!node || isdummy(table)) return NULL;
  if (!isempty(gval(node))) {
    if (!uh_has_free_node(table)) return NULL;
    Node *other = main_position(table, keytt(node), keyval(node));
    if (!other) return NULL;
    Node *spare = --table->lastfree;
    if (other == node) {
      gnext(spare) = gnext(node) ? (int)(node + gnext(node) - spare) : 0;
      gnext(node) = (int)(spare - node);
      node = spare;
    } else {
      while (other + gnext(other) != node) other += gnext(other);
      gnext(other) = (int)(spare - other);
      *spare = *node;
      if (gnext(node)) gnext(spare) += (int)(node - spare);
      gnext(node) = 0;
    }
  }
  uh_set_key(node, type, key);
  return node;
}

/* A larger block for a part of a table. The statistics count only the growth, as they do for ltable.c. */
static void *new_part(lua_State *L, size_t size, size_t replaced) {
  uh_count_as_vm_bytes(size);
  uh_vm_bytes -= replaced;
  return uh_new_part(L, size);
}

static unsigned ceil_log2(unsigned count) { return count > 1 ? 32 - __builtin_clz(count - 1) : 0; }

static void grow_array(lua_State *L, Table *table, unsigned old_size, unsigned size) {
  TValue *old = table->array;
  table->array = new_part(L, size * sizeof *old, old_size * sizeof *old);
  for (unsigned i = 0; i < old_size; i++) table->array[i] = old[i];
  for (unsigned i = old_size; i < size; i++) setempty(&table->array[i]);
  if (old) uh_free_part(L, old, old_size * sizeof *old);
}

/* Makes a hash part with room for `count` keys, which is not zero, and moves the entries there. */
static void rebuild_hash(lua_State *L, Table *table, unsigned count) {
  Node *old = table->node;
  unsigned old_size = allocsizenode(table), size = 1u << ceil_log2(count);
  table->lsizenode = (lu_byte)ceil_log2(count);
  table->node = new_part(L, size * sizeof *old, 0);
  table->lastfree = table->node + size;
  for (unsigned i = 0; i < size; i++) table->node[i] = UH_FREE_NODE;
  for (Node *from = old; from < old + old_size; from++) {
    if (isempty(gval(from))) continue;
    Node *to = add_key(table, keytt(from), keyval(from));
    to->u.value_ = from->u.value_;
    to->u.tt_ = from->u.tt_;
  }
  if (old_size) uh_free_part(L, old, old_size * sizeof *old);
}

/* Rehashes a small table that has a full array part and only strings and tables as its other keys,
 * for one more element or one more such key. Returns 0 for any other table. */
static int rehash(lua_State *L, Table *table, int is_for_element) {
  unsigned elements = uh_array_size(table), keys = 0;
  for (unsigned i = 0; i < elements; i++)
    if (isempty(&table->array[i])) return 0;
  for (Node *node = table->node; node < gnode(table, sizenode(table)); node++) {
    if (isempty(gval(node))) continue;
    if (!keyisshrstr(node) && keytt(node) != ctb(LUA_VTABLE)) return 0;
    keys++;
  }
  if (is_for_element && keys == 0 && !isdummy(table)) return 0;

  unsigned wanted = elements + is_for_element, size = wanted ? 1u << ceil_log2(wanted) : 0;
  if (size > elements) grow_array(L, table, elements, size);
  table->alimit = size;
  setrealasize(table);
  if (is_for_element && keys == 1 && table->lsizenode == 0)
    table->lastfree = table->node + 1;
  else if (keys + !is_for_element > 0)
    rebuild_hash(L, table, keys + !is_for_element);
  return 1;
}

always_inline TValue *new_entry(lua_State *L, Table *table, const TValue *key) {
  Node *node = add_key(table, rawtt(key), val_(key));
  if (!node && uh_is_small(table, key) && !uh_has_free_node(table)) {
    if (ttisinteger(key)) {
      if (ivalue(key) == (lua_Integer)uh_array_size(table) + 1 && rehash(L, table, 1))
        return &table->array[ivalue(key) - 1];
    } else if ((ttisshrstring(key) || ttistable(key)) && rehash(L, table, 0))
      node = add_key(table, rawtt(key), val_(key));
  }
  if (l_unlikely(!node))
    return uh_insert(L, table, key, &placeholder) ? (TValue *)luaH_get(table, key) : &discarded;
  uh_note_new_key(key, &placeholder);
  luaC_barrierback(L, obj2gco(table), key);
  return gval(node);
}

TValue *uh_new_entry(lua_State *L, Table *table, const TValue *key) {
  return new_entry(L, table, key);
}

always_inline TValue *place_of(lua_State *L, Table *table, TValue key, size_t tag) {
  for (Node *node = main_position(table, rawtt(&key), key.value_);; node += gnext(node)) {
    if (keytt(node) == rawtt(&key) && keyival(node) == key.value_.i) return gval(node);
    if (!gnext(node)) return (int)tag == LUA_VNIL ? &discarded : new_entry(L, table, &key);
  }
}

/* Each gives the place for a value with this tag under a key, which is inserted if need be. */

TValue *uh_field_place(lua_State *L, Table *table, TString *name, size_t tag) {
  return place_of(L, table, (TValue){{.gc = obj2gco(name)}, ctb(LUA_VSHRSTR)}, tag);
}

TValue *uh_table_key_place(lua_State *L, Table *table, Table *key, size_t tag) {
  return place_of(L, table, (TValue){{.gc = obj2gco(key)}, ctb(LUA_VTABLE)}, tag);
}

TValue *uh_index_place(lua_State *L, Table *table, lua_Integer index, size_t tag) {
  if ((lua_Unsigned)index - 1 >= uh_array_size(table))
    return place_of(L, table, (TValue){{.i = index}, LUA_VNUMINT}, tag);
  if (index > table->alimit) table->alimit = (unsigned)index;
  return &table->array[index - 1];
}
