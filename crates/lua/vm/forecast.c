/* The loops in progress that know how many trips they have left, for the ledger of unheap-jit. */
#define LUA_CORE
#include "lprefix.h"

#include "jit.h"
#include "lopcodes.h"

/* The outermost frames have the loops that run longest. */
#define FRAMES_SEARCHED 24

typedef struct uh_CountedLoop {
  uint64_t id, trips_left;
} uh_CountedLoop;

/* The trips left to the loop that `prep` starts, or -1. These are hints, so it does no harm that compiled
 * code may have left an older value in a slot. */
static lua_Integer trips_left(Instruction prep, StkId base) {
  StkId state = base + GETARG_A(prep);
  const TValue *second = s2v(state + 1), *third = s2v(state + 2);
  if (!ttisinteger(third)) return -1;
  if (GET_OPCODE(prep) == OP_FORPREP) return ttisinteger(second) ? ivalue(second) : -1;
  /* `ipairs`, or `pairs` in a list. The array may be up to half empty. */
  if (!ttistable(second) || ivalue(third) < 0) return -1;
  const Table *list = hvalue(second);
  lua_Integer length = list->alimit;
  if (length > 0 && isempty(&list->array[length - 1])) length /= 2;
  return length - ivalue(third);
}

/* A recursion counts as a loop from this depth on, and this many of its levels are read. */
#define LEAST_LEVELS 12
#define COUNTED_LEVELS 26
#define LEVELS_SEARCHED 64

static int runs(const CallInfo *ci, const Proto *p) {
  return isLua(ci) && ttisLclosure(s2v(ci->func.p)) && clLvalue(s2v(ci->func.p))->p == p;
}

/* Whether the instructions from `pc` come to a call before any return. */
static int calls_again(const Instruction *pc) {
  while (GET_OPCODE(*pc) < OP_CALL || GET_OPCODE(*pc) > OP_RETURN1) pc++;
  return GET_OPCODE(*pc) <= OP_TAILCALL;
}

/* A recursion that branches counts down like a binary number, with a one for each level that has another
 * call to make. Gives that number for the frames of `p` from `ci` on, or -1 if they show no branching. */
static lua_Integer branches_left(lua_State *L, const CallInfo *ci, const Proto *p) {
  lua_Integer left = 0;
  int levels = 0, ones = 0;
  for (; levels < LEVELS_SEARCHED && ci != L->ci && runs(ci->next, p); levels++, ci = ci->next) {
    int has_more = calls_again(ci->u.l.savedpc);
    ones += has_more;
    if (levels < COUNTED_LEVELS) left |= (lua_Integer)has_more << (COUNTED_LEVELS - 1 - levels);
  }
  return levels >= LEAST_LEVELS && 0 < ones && ones < levels ? left : -1;
}

static int list_thread(lua_State *L, uh_CountedLoop *loops, int count, int room) {
  CallInfo *ci = &L->base_ci;
  for (int depth = 0; depth < FRAMES_SEARCHED && ci != L->ci; depth++) {
    ci = ci->next;
    if (!isLua(ci) || !ttisLclosure(s2v(ci->func.p))) continue;
    const Proto *p = clLvalue(s2v(ci->func.p))->p;
    const Instruction *at = ci->u.l.savedpc;
    if (at < p->code || at > p->code + p->sizecode) continue;
    lua_Integer branches = runs(ci->previous, p) ? -1 : branches_left(L, ci, p);
    if (branches >= 0 && count < room)
      loops[count++] = (uh_CountedLoop){(uintptr_t)p, (uint64_t)branches};
    for (const Instruction *prep = p->code; prep < at && count < room; prep++) {
      if (GET_OPCODE(*prep) != OP_FORPREP && GET_OPCODE(*prep) != OP_TFORPREP) continue;
      const Instruction *last = prep + 1 + GETARG_Bx(*prep);
      if (last + (GET_OPCODE(*prep) == OP_TFORPREP) < at) {
        prep = last;
        continue;
      }
      lua_Integer left = trips_left(*prep, ci->func.p + 1);
      if (left >= 0) loops[count++] = (uh_CountedLoop){(uintptr_t)prep, (uint64_t)left};
    }
  }
  return count;
}

/* Lists them outermost first, and returns how many there are. */
int uh_counted_loops(lua_State *L, uh_CountedLoop *loops, int room) {
  int count = list_thread(G(L)->mainthread, loops, 0, room);
  return L == G(L)->mainthread ? count : list_thread(L, loops, count, room);
}
