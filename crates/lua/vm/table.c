/* The stock ltable.c, and raw table access for compiled code. Nothing here collects or throws. */
#define ltable_c
#define LUA_CORE
#include "lprefix.h"

#include "allocate.h"

#define luaM_free_ uh_free_part
#define luaH_free free_table
#include "ltable.c"
#undef luaH_free

/* Lua leaves this bit of a table's flags alone. */
#define WATCHED (1 << 6)
_Static_assert(!(WATCHED & (maskflags | BITRAS)), "the bit is taken");

/* Has the JIT told of the table's end. */
void uh_watch_table(Table *table) { table->flags |= WATCHED; }

void luaH_free(lua_State *L, Table *table) {
  if (l_unlikely(table->flags & WATCHED)) uh_on_table_free(table);
  free_table(L, table);
}

void uh_set_hash_part(lua_State *L, Table *table, unsigned size) {
  if (size == 0) return setnodevector(L, table, 0);
  table->lsizenode = (lu_byte)luaO_ceillog2(size);
  table->node = table->lastfree = uh_new_part(L, sizenode(table) * sizeof(Node));
  for (int left = sizenode(table); left > 0; left--)
    *table->lastfree++ = (Node){.u = {.tt_ = LUA_VEMPTY, .key_tt = LUA_TNIL}};
}

Table *uh_new_table(lua_State *L, unsigned array_size, unsigned hash_size) {
  Table *table = uh_new_bare_table(L, array_size);
  uh_set_hash_part(L, table, hash_size);
  return table;
}

static inline uh_Value found(const TValue *entry) { return uh_from_tvalue(entry); }

uh_Value uh_get_field(Table *table, TString *short_key) {
  return found(luaH_getshortstr(table, short_key));
}

uh_Value uh_get_index(Table *table, lua_Integer key) {
  return found(luaH_getint(table, key));
}

uh_Value uh_get(Table *table, uh_Value key) {
  TValue wanted = uh_to_tvalue(key);
  return found(luaH_get(table, &wanted));
}

/* What a table inherits for a short string through `metatable`, which may be null. Where that takes
 * more than a few tables, the result has the tag of an upvalue, which no value has. */
uh_Value uh_inherit(lua_State *L, Table *metatable, TString *key) {
  for (int depth = 0; depth < 16; depth++) {
    const TValue *parent = fasttm(L, metatable, TM_INDEX);
    if (!parent) return (uh_Value){0, LUA_VNIL};
    if (!ttistable(parent)) break;
    const TValue *entry = luaH_getshortstr(hvalue(parent), key);
    if (!isempty(entry)) return found(entry);
    metatable = hvalue(parent)->metatable;
  }
  return (uh_Value){0, ctb(LUA_VUPVAL)};
}

/* `key` is neither nil nor NaN. */
void uh_set(lua_State *L, Table *table, uh_Value key, uh_Value value) {
  TValue where = uh_to_tvalue(key), what = uh_to_tvalue(value);
  uh_allocating(L, luaH_set(L, table, &where, &what));
  invalidateTMcache(table);
  luaC_barrierback(L, obj2gco(table), &what);
}

void uh_set_field(lua_State *L, Table *table, TString *key, uh_Value value) {
  uh_set(L, table, (uh_Value){(uintptr_t)key, ctb(LUA_VSHRSTR)}, value);
}

void uh_set_index(lua_State *L, Table *table, lua_Integer key, uh_Value value) {
  uh_set(L, table, (uh_Value){(uint64_t)key, LUA_VNUMINT}, value);
}

/* `metatable` may be null, and has no `__gc`. */
void uh_set_metatable(lua_State *L, Table *table, Table *metatable) {
  table->metatable = metatable;
  if (metatable) luaC_objbarrier(L, table, metatable);
}

lua_Integer uh_border(Table *table) { return (lua_Integer)luaH_getn(table); }

/* Writes the key and value that follow `key`, or two nils. Returns 0 if the table lacks `key`. */
int uh_next(Table *table, uh_Value key, uh_Value pair[2]) {
  TValue previous = uh_to_tvalue(key);
  unsigned array_size = luaH_realasize(table), position = 0;
  pair[0] = pair[1] = (uh_Value){0, LUA_VNIL};
  if (ttisinteger(&previous) && key.bits - 1 < array_size)
    position = (unsigned)key.bits;
  else if (!ttisnil(&previous)) {
    const TValue *entry = getgeneric(table, &previous, 1);
    if (isabstkey(entry)) return 0;
    position = array_size + 1 + (unsigned)(nodefromval(entry) - table->node);
  }
  for (; position < array_size; position++) {
    if (isempty(&table->array[position])) continue;
    pair[0] = (uh_Value){position + 1, LUA_VNUMINT};
    pair[1] = uh_from_tvalue(&table->array[position]);
    return 1;
  }
  Node *end = gnode(table, sizenode(table));
  for (Node *node = gnode(table, position - array_size); node < end; node++) {
    if (isempty(gval(node))) continue;
    pair[0] = (uh_Value){(uint64_t)keyival(node), keytt(node)};
    pair[1] = uh_from_tvalue(gval(node));
    break;
  }
  return 1;
}
