/* The parts of pacing.h that are not inline. */
#define LUA_CORE
#include "lprefix.h"

#include "pacing.h"

#include "allocate.h"
#include "ltable.h"

/* The stock `luaC_step`, from collector.c. */
void uh_stock_step(lua_State *L);

/* Each grant of credit is the heap's size divided by this. Lua's minor collections are a fifth of it apart. */
#define GRANTS_PER_HEAP 64
/* The least grant while no collection could have a visible effect. */
#define IDLE_GRANT ((ptrdiff_t)64 << 10)
/* After this many minor collections, a new weak table and the objects that it had then are old. */
#define WEAK_YOUTH 4
/* The JIT is suspended once the heap's size has been read this often with no change. Code that only
 * measures its memory reads it far less often. */
#define EQUAL_READINGS 20000

ptrdiff_t uh_credit;
TString *uh_mode_name;

static int is_paced, has_weak_tables, weak_youth_left, was_heap_read;
static ptrdiff_t granted;
static uint64_t compiled_bytes_at_grant;
/* The newest object with a finalizer that the standard library made. */
static GCObject *library_finalizers;
/* The key of the metatable of buffers in the registry. */
static TString *buffers_key;

void uh_start_pacing(lua_State *L) {
  buffers_key = uh_permanent_string(L, "_UBOX*");
  library_finalizers = G(L)->finobj;
  uh_mode_name = G(L)->tmname[TM_MODE];
}

/* `grayagain` lists the threads, and the old tables that were written recently. */
static int has_touched_weak_table(global_State *g) {
  for (GCObject *o = g->grayagain; o;) {
    switch (o->tt) {
      case LUA_VTABLE:
        if (gfasttm(g, gco2t(o)->metatable, TM_MODE)) return 1;
        o = gco2t(o)->gclist;
        break;
      case LUA_VTHREAD: o = gco2th(o)->gclist; break;
      case LUA_VUSERDATA: o = gco2u(o)->gclist; break;
      default: return 1;
    }
  }
  return 0;
}

/* Whether the next collection could run a finalizer or clear a weak entry. In generational mode, temporaries
 * cause only minor collections, which free only young objects. */
static int is_collection_visible(global_State *g) {
  if (!gcrunning(g)) return 0;
  if (g->tobefnz) return 1;
  if (g->gckind != KGC_GEN || g->lastatomic != 0)
    return has_weak_tables || g->finobj != library_finalizers;
  return g->finobj != g->finobjold1 || weak_youth_left > 0 ||
         (has_weak_tables && has_touched_weak_table(g));
}

static void grant(global_State *g, ptrdiff_t least) {
  ptrdiff_t share = (ptrdiff_t)(gettotalbytes(g) / GRANTS_PER_HEAP);
  uh_credit = granted = share > least ? share : least;
  compiled_bytes_at_grant = uh_compiled_bytes;
}

void uh_settle(lua_State *L) {
  global_State *g = G(L);
  int is_visible = is_collection_visible(g);
  uh_debt_slack = is_visible ? 0 : UH_DEBT_SLACK;
  if (!is_visible) return grant(g, IDLE_GRANT);
  ptrdiff_t allocated = (ptrdiff_t)(uh_compiled_bytes - compiled_bytes_at_grant);
  ptrdiff_t removed = granted - uh_credit - allocated;
  /* This leaves `collectgarbage("count")` as it is. */
  if (removed > 0) luaE_setdebt(g, g->GCdebt + removed);
  if (g->GCdebt > 0) uh_interrupt = 1;
  grant(g, 0);
}

/* Compiled code collects late. That alone must not turn a minor collection into a major one, which
 * would make every live object old, and so put off its finalizer. */
void luaC_step(lua_State *L) {
  global_State *g = G(L);
  if (uh_is_jit_state(L) && g->gckind == KGC_GEN && g->lastatomic == 0 && gcrunning(g)) {
    lu_mem major_limit = g->GCestimate + g->GCestimate / 100 * getgcparam(g->genmajormul);
    int may_be_late = uh_has_compiled && g->GCdebt <= 2 * UH_DEBT_SLACK;
    /* Without debt, a step is a minor collection. */
    if (may_be_late && (lu_mem)g->totalbytes <= major_limit) luaE_setdebt(g, 0);
    if (weak_youth_left > 0) weak_youth_left--;
  }
  uh_stock_step(L);
}

static void require_pacing(void) {
  if (!is_paced) uh_suspend(UH_UNPACED_CODE);
  is_paced = 1;
  uh_debt_slack = 0;
}

void uh_note_weak_table(void) {
  has_weak_tables = 1;
  weak_youth_left = WEAK_YOUTH;
  require_pacing();
}

/* A `luaL_Buffer` has a finalizer, but frees its memory before it becomes garbage. */
static int is_of_buffers(global_State *g, Table *metatable) {
  const TValue *known = luaH_getshortstr(hvalue(&g->l_registry), buffers_key);
  return ttistable(known) && hvalue(known) == metatable;
}

void uh_note_metatable(lua_State *L, GCObject *object, Table *metatable) {
  global_State *g = G(L);
  if (uh_is_jit_state(L) && buffers_key) {
    int is_weak = gfasttm(g, metatable, TM_MODE) != NULL;
    if (is_weak || (gfasttm(g, metatable, TM_GC) && !is_of_buffers(g, metatable))) {
      /* A large grant would delay the first collection that the object waits for. */
      if (granted >= IDLE_GRANT) {
        uh_settle(L);
        grant(g, 0);
      }
      is_weak ? uh_note_weak_table() : require_pacing();
    }
  }
  luaC_checkfinalizer(L, object, metatable);
}

lu_mem uh_read_heap_size(global_State *g) {
  static lu_mem last_size;
  static int equal_readings;
  lu_mem size = gettotalbytes(g);
  if (!uh_is_jit_state(g->mainthread) || !uh_has_compiled) return size;
  equal_readings = size == last_size ? equal_readings + 1 : 0;
  last_size = size;
  was_heap_read = 1;
  if (equal_readings == EQUAL_READINGS) {
    equal_readings = 0;
    uh_suspend(UH_HEAP_IS_WATCHED);
  }
  return size;
}

int uh_is_heap_watched(void) {
  int was_read = was_heap_read;
  was_heap_read = 0;
  return was_read;
}
