/* The stock ltable.c, and raw table access for compiled code. Nothing here collects or throws. */
#define ltable_c
#define LUA_CORE
#include "lprefix.h"

#include "allocate.h"
#include "pacing.h"

#undef setnodekey
#define setnodekey(L, node, key) /* only in luaH_newkey */                                         \
  (uh_note_new_key(key, value), uh_set_key(node, rawtt(key), val_(key)))
#define luaM_free_ uh_free_part
#define luaH_set set_unnoticed
#define luaH_finishset finish_set_unnoticed
#include "insert.h"
#include "ltable.c"
#undef luaH_set
#undef luaH_finishset

const TValue uh_absent = {ABSTKEYCONSTANT};

void luaH_set(lua_State *L, Table *table, const TValue *key, TValue *value) {
  uh_note_store(table, key, value);
  set_unnoticed(L, table, key, value);
}

void luaH_finishset(lua_State *L, Table *table, const TValue *key, const TValue *slot,
                    TValue *value) {
  uh_note_store(table, key, value);
  finish_set_unnoticed(L, table, key, slot, value);
}

static void set_hash_part(lua_State *L, Table *table, unsigned size) {
  if (size == 0) return setnodevector(L, table, 0);
  table->lsizenode = (lu_byte)luaO_ceillog2(size);
  table->node = table->lastfree = uh_new_part(L, sizenode(table) * sizeof(Node));
  for (int left = sizenode(table); left > 0; left--)
    *table->lastfree++ = UH_FREE_NODE;
}

Table *uh_new_table(lua_State *L, unsigned array_size, unsigned hash_size) {
  Table *table = uh_new_bare_table(L, array_size);
  set_hash_part(L, table, hash_size);
  return table;
}

static inline uh_Value found(const TValue *entry) { return uh_from_tvalue(entry); }

uh_Value uh_get_field(Table *table, TString *short_key) {
  return found(uh_find_name(table, short_key));
}

uh_Value uh_get_index(Table *table, lua_Integer key) {
  return found(luaH_getint(table, key));
}

uh_Value uh_get(Table *table, uh_Value key) {
  TValue wanted = uh_to_tvalue(key);
  return found(luaH_get(table, &wanted));
}

/* The same for the profiler, which must not move `alimit`: later results of `#` depend on it. */
uh_Value uh_peek(Table *table, uh_Value key) {
  unsigned limit = table->alimit;
  uh_Value value = uh_get(table, key);
  table->alimit = limit;
  return value;
}

/* The longest chain of `__index` tables that the next two functions follow. */
#define CHAIN_LIMIT 16

/* What a table inherits for a short string through `metatable`, which may be null. It declines, as a
 * leaf does, where that takes a function or too many tables. */
uh_Value uh_inherit(lua_State *L, Table *metatable, TString *key) {
  for (int depth = 0; depth < CHAIN_LIMIT; depth++) {
    const TValue *parent = metatable ? uh_find_name(metatable, G(L)->tmname[TM_INDEX]) : &uh_absent;
    if (isempty(parent)) return UH_NIL;
    if (!ttistable(parent)) break;
    const TValue *entry = uh_find_name(hvalue(parent), key);
    if (!isempty(entry)) return found(entry);
    metatable = hvalue(parent)->metatable;
  }
  return UH_DECLINED;
}

/* Whether an element that a table lacks is certain to read as nil through `metatable`, which may be null. */
int uh_inherits_nothing(lua_State *L, Table *metatable, lua_Integer key) {
  for (int depth = 0; depth < CHAIN_LIMIT; depth++) {
    const TValue *parent = fasttm(L, metatable, TM_INDEX);
    if (!parent) return 1;
    if (!ttistable(parent) || !isempty(luaH_getint(hvalue(parent), key))) break;
    metatable = hvalue(parent)->metatable;
  }
  return 0;
}

typedef struct Insertion {
  Table *table;
  const TValue *key;
  TValue *value;
} Insertion;

/* Whether the key follows a full array part, in a table that has nothing else. */
static int is_appended(const Table *table, const TValue *key) {
  unsigned size = uh_array_size(table);
  if (!isdummy(table) || !ttisinteger(key) || ivalue(key) != (lua_Integer)size + 1) return 0;
#pragma GCC unroll 8
  for (unsigned i = 0; i < size; i++)
    if (isempty(&table->array[i])) return 0;
  return size < MAXASIZE / 2;
}

static void perform_insertion(lua_State *L, void *data) {
  Insertion *insertion = data;
  Table *table = insertion->table;
  if (!is_appended(table, insertion->key))
    return luaH_newkey(L, table, insertion->key, insertion->value);
  /* `rehash` would arrive at the same size, after counting the elements more slowly. */
  unsigned key = (unsigned)ivalue(insertion->key);
  luaH_resize(L, table, 1u << luaO_ceillog2(key), 0);
  setobj2t(L, &table->array[key - 1], insertion->value);
}

int uh_insert(lua_State *L, Table *table, const TValue *key, TValue *value) {
  if (uh_is_small(table, key) || uh_has_free_node(table)) {
    uh_allocating(L, luaH_newkey(L, table, key, value));
    return 1;
  }
  Insertion insertion = {table, key, value};
  if (!(uh_suspended & UH_SHORT_OF_MEMORY) && uh_try_allocating(L, perform_insertion, &insertion))
    return 1;
  uh_store_failed = 1;
  return 0;
}

/* `key` is neither nil nor NaN. */
void uh_set(lua_State *L, Table *table, uh_Value key, uh_Value value) {
  TValue where = uh_to_tvalue(key), what = uh_to_tvalue(value);
  const TValue *entry = luaH_get(table, &where);
  if (isabstkey(entry) && ttisnil(&what)) return;
  if (isabstkey(entry)) entry = uh_new_entry(L, table, &where);
  setobj2t(L, (TValue *)entry, &what);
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

/* The same border, without moving `alimit` to it. */
lua_Integer uh_peek_border(Table *table) {
  unsigned limit = table->alimit;
  lu_byte flags = table->flags;
  lua_Integer border = uh_border(table);
  table->alimit = limit;
  table->flags = flags;
  return border;
}

/* The node that `uh_next` last gave, by a hash of the table's address. If that still holds the previous
 * key, the next call need not search for it. */
static unsigned cursors[64];

/* Writes the key and value that follow `key`, or two nils. Returns 0 if the table lacks `key`. */
int uh_next(Table *table, uh_Value key, uh_Value pair[2]) {
  TValue previous = uh_to_tvalue(key);
  unsigned array_size = uh_array_size(table), position = 0;
  unsigned *cursor = &cursors[(uintptr_t)table / sizeof(Table) % 64];
  pair[0] = pair[1] = UH_NIL;
  if (ttisinteger(&previous) && key.bits - 1 < array_size)
    position = (unsigned)key.bits;
  else if (!ttisnil(&previous)) {
    Node *last = gnode(table, lmod(*cursor, sizenode(table)));
    int is_last = keytt(last) == key.tag && (uint64_t)keyival(last) == key.bits;
    const TValue *entry = is_last ? gval(last) : getgeneric(table, &previous, 1);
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
    *cursor = (unsigned)(node - table->node);
    break;
  }
  return 1;
}
