/* Tells the JIT when something changes that compiled code has taken as a constant; see src/facts.rs.
 *
 * | Constant              | Changed by                                  | Noticed in           |
 * | entry of a table      | the interpreter, the API, the libraries     | here, and table.c    |
 * |                       | the collector, in a weak table              | collector.c          |
 * | metatable of a table  | `lua_setmetatable`                          | api.c                |
 * | value of a cell       | OP_SETUPVAL                                 | interpreter.c        |
 * |                       | `lua_setupvalue`, `lua_setlocal`            | api.c                |
 * | cells of a closure    | `lua_upvaluejoin`                           | api.c                |
 * | address of any object | the collector, when it frees that           | collector.c          |
 *
 * Compiled code changes none of them: it exits first. An open cell is a constant only if the code of
 * its own frame will not assign it. */
#pragma once

#include "lgc.h"
#include "lobject.h"
#include "lvm.h"

/* Bits of `marked` that the collector keeps, and does not use in such objects. */
/* In a table, a closure or a cell: the JIT has a record of it. In a short string: it may be the key of a
 * watched entry. */
#define UH_WATCHED (1 << TESTBIT)
/* In a cell: it has been assigned, and so is not constant. In a short string: some compiled code stores
 * under this key without a test. */
#define UH_ASSIGNED (1 << FINALIZEDBIT)

/* The bit of a table's `flags` that Lua leaves alone. */
#define UH_HAS_WATCHED_ENTRIES (1 << 6)
_Static_assert(!(UH_HAS_WATCHED_ENTRIES & (maskflags | BITRAS)), "the bit is taken");

/* The key under which the metatable of a table is watched. */
extern TString *uh_metatable_name;

/* Implemented in Rust. Without a key, anything in the object may have changed. */
void uh_on_change(GCObject *object, TString *key);
void uh_on_object_free(GCObject *object);
int uh_has_watch(Table *table, TString *key);

__attribute__((cold)) void uh_note_watched_store(Table *table, const TValue *key, const TValue *value);
__attribute__((cold)) void uh_note_watched_overwrite(Table *table, const TValue *slot,
                                                     const TValue *value);

#define uh_has_watched_entries(table) luai_unlikely((table)->flags & UH_HAS_WATCHED_ENTRIES)

/* Before a raw store under any key. */
static inline void uh_note_store(Table *table, const TValue *key, const TValue *value) {
  if (uh_has_watched_entries(table)) uh_note_watched_store(table, key, value);
}

/* Before a store to a slot of the table, in either of its parts. */
static inline void uh_note_overwrite(Table *table, const TValue *slot, const TValue *value) {
  if (uh_has_watched_entries(table)) uh_note_watched_overwrite(table, slot, value);
}

static inline void uh_note_assignment(UpVal *cell) {
  if (luai_likely(cell->marked & UH_ASSIGNED)) return;
  cell->marked |= UH_ASSIGNED;
  if (cell->marked & UH_WATCHED) uh_on_change(obj2gco(cell), NULL);
}

#undef luaV_finishfastset
#define luaV_finishfastset(L, t, slot, v)                                                          \
  {                                                                                                \
    Table *table_ = hvalue(t);                                                                     \
    uh_note_overwrite(table_, slot, v);                                                            \
    setobj(L, cast(TValue *, slot), v);                                                            \
    luaC_barrierback(L, obj2gco(table_), v);                                                       \
  }
