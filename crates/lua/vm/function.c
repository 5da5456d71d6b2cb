/* The stock lfunc.c with a hook behind every Proto, and closures and cells for compiled code. */
#define lfunc_c
#define LUA_CORE
#include "lprefix.h"

#include "allocate.h"
#include "enter.h"
#include "lgc.h"
#include "lmem.h"

static GCObject *new_object(lua_State *L, int tag, size_t size) {
  if (tag != LUA_VPROTO) return luaC_newobj(L, tag, size);
  GCObject *object = luaC_newobj(L, tag, size + sizeof(uh_Hook));
  *uh_hook(gco2p(object)) = (uh_Hook){.countdown = uh_warm_after, .direct = uh_decline_call};
  return object;
}

static void free_proto(lua_State *L, Proto *p) {
  if (uh_hook(p)->function) uh_on_free(p);
  luaM_free_(L, p, sizeof(Proto) + sizeof(uh_Hook));
}

#define luaC_newobj new_object
#define luaD_call(L, func, wanted) uh_call(L, func, wanted, 1) /* of `__close` */
#undef luaM_free
#define luaM_free free_proto
#include "lfunc.c"

/* Whether the collector has condemned an object, and may have freed what that refers to. */
int uh_is_dead(lua_State *L, GCObject *object) { return isdead(G(L), object); }

LClosure *uh_new_closure(lua_State *L, int cells) {
  LClosure *closure = (LClosure *)uh_new_object(L, LUA_VLCL, sizeLclosure(cells));
  closure->p = NULL;
  closure->nupvalues = (lu_byte)cells;
  for (int i = 0; i < cells; i++) closure->upvals[i] = NULL;
  return closure;
}

/* A closed cell that holds nil. */
UpVal *uh_new_cell(lua_State *L) {
  UpVal *cell = (UpVal *)uh_new_object(L, LUA_VUPVAL, sizeof(UpVal));
  cell->v.p = &cell->u.value;
  setnilvalue(cell->v.p);
  return cell;
}

/* The open cell of `slot`, made if there is none yet. */
UpVal *uh_find_cell(lua_State *L, int slot) {
  UpVal *cell;
  uh_allocating(L, cell = luaF_findupval(L, L->ci->func.p + slot));
  return cell;
}

void uh_set_cell(lua_State *L, UpVal *cell, uh_Value value) {
  TValue stored = uh_to_tvalue(value);
  setobj(L, cell->v.p, &stored);
  luaC_barrier(L, cell, &stored);
}

static void close_cell(lua_State *L, UpVal *cell) {
  TValue value = *cell->v.p;
  luaF_unlinkupval(cell);
  cell->v.p = &cell->u.value;
  if (!iswhite(cell)) nw2black(cell);
  uh_set_cell(L, cell, uh_from_tvalue(&value));
}

/* Moves the value of `cell` into `slot`, or back into the cell itself when `slot` is 0. */
void uh_set_cell_home(lua_State *L, UpVal *cell, int slot) {
  StkId home = L->ci->func.p + slot;
  if (upisopen(cell) && uplevel(cell) == home) return;
  if (upisopen(cell)) close_cell(L, cell);
  if (slot == 0) return;

  UpVal **link = &L->openupval;
  while (*link && uplevel(*link) > home) link = &(*link)->u.open.next;
  /* An unreachable cell of an earlier local in this slot may still be open. */
  if (*link && uplevel(*link) == home) close_cell(L, *link);
  setobj2s(L, home, cell->v.p);
  cell->v.p = s2v(home);
  cell->u.open.next = *link;
  cell->u.open.previous = link;
  if (*link) (*link)->u.open.previous = &cell->u.open.next;
  *link = cell;
  if (!isintwups(L)) {
    L->twups = G(L)->twups;
    G(L)->twups = L;
  }
}
