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

/* A lower bound on a list's length. Its array part may be up to half empty. */
static lua_Integer least_length(const Table *list) {
  lua_Integer length = list->alimit;
  return length > 0 && isempty(&list->array[length - 1]) ? length / 2 : length;
}

/* The trips left to the loop that `prep` starts, or -1. These are hints, so it does no harm that compiled
 * code may have left an older value in a slot. */
static lua_Integer trips_left(Instruction prep, StkId base) {
  StkId state = base + GETARG_A(prep);
  const TValue *second = s2v(state + 1), *third = s2v(state + 2);
  if (!ttisinteger(third)) return -1;
  if (GET_OPCODE(prep) == OP_FORPREP) return ttisinteger(second) ? ivalue(second) : -1;
  /* `ipairs`, or `pairs` in a list. */
  if (!ttistable(second) || ivalue(third) < 0) return -1;
  return least_length(hvalue(second)) - ivalue(third);
}

/* A `while` loop, from its test to its last jump back. */
typedef struct Span {
  const Instruction *head, *last;
} Span;

#define MAX_SPANS 4

/* Finds the `while` loops around an instruction, outermost first, and returns how many there are. */
static int find_spans(const Proto *p, const Instruction *at, Span *spans) {
  int count = 0;
  for (const Instruction *last = p->code + p->sizecode - 1; last >= at; last--) {
    if (GET_OPCODE(*last) != OP_JMP || count == MAX_SPANS) continue;
    const Instruction *head = last + 1 + GETARG_sJ(*last);
    if (head <= at && (count == 0 || head > spans[count - 1].head))
      spans[count++] = (Span){head, last};
  }
  return count;
}

/* Reads the integer that a loop's test finds in a register. Its `head` may put a length there. */
static int read_tested(Instruction head, int tested, StkId base, lua_Number *number) {
  int is_length = GET_OPCODE(head) == OP_LEN && GETARG_A(head) == tested;
  const TValue *value = s2v(base + (is_length ? GETARG_B(head) : tested));
  if (is_length ? !ttistable(value) && !ttisstring(value) : !ttisinteger(value)) return 0;
  *number = !is_length         ? cast_num(ivalue(value))
            : ttistable(value) ? cast_num(least_length(hvalue(value)))
                               : cast_num(tsslen(tsvalue(value)));
  return 1;
}

/* The trips left to a loop like `while i < n do ... i = i + 1 end`, or -1. */
static lua_Integer steps_left(Span span, StkId base) {
  Instruction test = span.head[GET_OPCODE(*span.head) == OP_LEN];
  OpCode op = GET_OPCODE(test);
  int has_two = op == OP_LT || op == OP_LE;
  if (!has_two && (op < OP_LTI || op > OP_GEI)) return -1;
  int tested[2] = {GETARG_A(test), has_two ? GETARG_B(test) : -1};
  lua_Number sides[2] = {0, GETARG_sB(test)};
  for (int side = 0; side <= has_two; side++)
    if (!read_tested(*span.head, tested[side], base, &sides[side])) return -1;

  for (const Instruction *add = span.last; add > span.head; add--) {
    int counter = GETARG_A(*add), side = counter == tested[1];
    if (GET_OPCODE(*add) != OP_ADDI || GETARG_B(*add) != counter || counter != tested[side])
      continue;
    lua_Number trips = (sides[!side] - sides[side]) / GETARG_sC(*add);
    return trips >= 0 && trips < INT_MAX ? (lua_Integer)trips : -1;
  }
  return -1;
}

/* A recursion counts as a loop once it is this deep. */
#define MIN_LEVELS 12
/* The outermost levels that give a bit each to its number of trips. */
#define COUNTED_LEVELS 26
#define LEVELS_SEARCHED 64

static int runs(const CallInfo *ci, const Proto *p) {
  return isLua(ci) && ttisLclosure(s2v(ci->func.p)) && clLvalue(s2v(ci->func.p))->p == p;
}

/* Whether the code from `pc` on has a call before any return. While the function's last return closes a
 * variable, `pc` is past its end. */
static int calls_again(const Proto *p, const Instruction *pc) {
  if (pc == p->code + p->sizecode) return 0;
  while (GET_OPCODE(*pc) < OP_CALL || GET_OPCODE(*pc) > OP_RETURN1) pc++;
  return GET_OPCODE(*pc) <= OP_TAILCALL;
}

/* A recursion that branches counts down like a binary number, with a one for each level that has another
 * call to make. Gives that number for the frames of `p` from `ci` on, or -1 if they show no branching. */
static lua_Integer branches_left(lua_State *L, const CallInfo *ci, const Proto *p) {
  lua_Integer left = 0;
  int levels = 0, ones = 0;
  for (; levels < LEVELS_SEARCHED && ci != L->ci && runs(ci->next, p); levels++, ci = ci->next) {
    int has_more = calls_again(p, ci->u.l.savedpc);
    ones += has_more;
    if (levels < COUNTED_LEVELS) left |= (lua_Integer)has_more << (COUNTED_LEVELS - 1 - levels);
  }
  return levels >= MIN_LEVELS && 0 < ones && ones < levels ? left : -1;
}

typedef struct List {
  uh_CountedLoop *next, *end;
} List;

static void add_loop(List *list, const void *id, lua_Integer left) {
  if (left >= 0 && list->next < list->end)
    *list->next++ = (uh_CountedLoop){(uintptr_t)id, (uint64_t)left};
}

/* Lists the loops around the instruction that a frame is running. */
static void list_frame(List *list, const Proto *p, const Instruction *at, StkId base) {
  Span spans[MAX_SPANS], *span = spans, *spans_end = spans + find_spans(p, at, spans);
  for (const Instruction *pc = p->code; pc <= at; pc++) {
    if (span < spans_end && span->head == pc) add_loop(list, pc, steps_left(*span++, base));
    if (GET_OPCODE(*pc) != OP_FORPREP && GET_OPCODE(*pc) != OP_TFORPREP) continue;
    const Instruction *last = pc + 1 + GETARG_Bx(*pc);
    if (last < at)
      pc = last;
    else if (pc < at)
      add_loop(list, pc, trips_left(*pc, base));
  }
}

static void list_thread(List *list, lua_State *L) {
  CallInfo *ci = &L->base_ci;
  for (int depth = 0; depth < FRAMES_SEARCHED && ci != L->ci; depth++) {
    ci = ci->next;
    if (!isLua(ci) || !ttisLclosure(s2v(ci->func.p))) continue;
    const Proto *p = clLvalue(s2v(ci->func.p))->p;
    /* A caller has saved the pc after its call. */
    const Instruction *at = ci->u.l.savedpc - (ci != L->ci);
    if (at < p->code || at >= p->code + p->sizecode) continue;
    if (!runs(ci->previous, p)) add_loop(list, p, branches_left(L, ci, p));
    list_frame(list, p, at, ci->func.p + 1);
  }
}

/* Lists them outermost first, and returns how many there are. */
int uh_counted_loops(lua_State *L, uh_CountedLoop *loops, int room) {
  List list = {loops, loops + room};
  list_thread(&list, G(L)->mainthread);
  if (L != G(L)->mainthread) list_thread(&list, L);
  return (int)(list.next - loops);
}
