/* The stock lgc.c. It reports what it frees or clears of watched objects (watch.h), and frees blocks of
 * the pool without a call. pacing.c has `luaC_step`. */
#define lgc_c
#define LUA_CORE
#include "lprefix.h"

#include "allocate.h"
#include "table.h"

static inline void note_free(GCObject *object) {
  if (l_unlikely(object->marked & UH_WATCHED) && object->tt != LUA_VSHRSTR)
    uh_on_object_free(object);
}

/* `luaH_free`, without its calls. */
static inline void free_table(lua_State *L, Table *table) {
  note_free(obj2gco(table));
  if (!isdummy(table)) uh_free_part(L, table->node, sizenode(table) * sizeof(Node));
  if (table->array) uh_free_part(L, table->array, uh_array_size(table) * sizeof(TValue));
  uh_free_part(L, table, sizeof *table);
}

/* lgc.c frees only whole objects with this. */
#define luaM_free_(L, object, size) (note_free((GCObject *)(object)), uh_free_part(L, object, size))
#define luaH_free free_table
/* lgc.c uses this only to clear an entry of a weak table, whose variable is named `h`. */
#undef setempty
#define setempty(entry)                                                                            \
  (uh_has_watched_entries(h) ? uh_on_change(obj2gco(h), NULL) : (void)0, settt_(entry, LUA_VEMPTY))
#define luaC_step uh_stock_step
#include "lgc.c"
