/* The instructions that compiled code leaves to the VM: calls, returns and every slow case.
 *
 * Before a step, all live values are in their slots. The step gives inlined frames their CallInfos,
 * so the VM's state is complete: after an error, a yield or a debug hook the interpreter simply
 * carries on, and the compiled code is abandoned. */
#define LUA_CORE
#include "lprefix.h"

#include <string.h>

#include "allocate.h"
#include "jit.h"
#include "ldebug.h"
#include "ldo.h"
#include "lfunc.h"
#include "lgc.h"
#include "lopcodes.h"
#include "ltable.h"
#include "lvm.h"

/* The first frame is the one that entered compiled code; a tail call may have changed it. */
static inline void push_frames(lua_State *L, const uh_Frame *frame, int depth) {
  CallInfo *ci = L->ci;
  StkId origin = ci->func.p;
  ci->u.l.savedpc = frame->savedpc;
  ci->top.p = origin + frame->top;
  ci->callstatus |= frame->callstatus;
  while (--depth > 0) {
    frame++;
    if (l_unlikely(!ci->next)) uh_allocating(L, luaE_extendCI(L, 1));
    L->ci = ci = ci->next;
    ci->func.p = origin + frame->func;
    ci->top.p = origin + frame->top;
    ci->u.l.savedpc = frame->savedpc;
    ci->u.l.nextraargs = frame->nextraargs;
    ci->nresults = frame->nresults;
    ci->callstatus = frame->callstatus;
  }
}

/* Makes frames interpretable; `trap` brings them to the profiler, which switches it off again. */
static void watch_frames(lua_State *L, CallInfo *root) {
  for (CallInfo *ci = L->ci; ci != root->previous; ci = ci->previous) ci->u.l.trap = 1;
}

/* At an exit, after the slots are written. A negative `top` keeps L->top. */
void uh_write_frames(lua_State *L, const uh_Frame *frames, int depth, int top) {
  CallInfo *root = L->ci;
  push_frames(L, frames, depth);
  if (top >= 0) L->top.p = root->func.p + top;
  watch_frames(L, root);
}

/* Pops the inlined frames, unless compiled code cannot go on. */
static inline int pop_frames(lua_State *L, CallInfo *root, const uh_Step *step, unsigned epoch) {
  if (l_unlikely(L->hookmask | uh_suspended | (epoch ^ uh_epoch)) ||
      (l_unlikely(L->stack_last.p - root->func.p <= step->extent) &&
       !uh_reserve_slots(L, root, step->extent))) {
    watch_frames(L, root);
    return 0;
  }
  L->ci = root;
  return 1;
}

static inline int call(lua_State *L, const uh_Step *step, unsigned short callstatus) {
  CallInfo *root = L->ci;
  unsigned epoch = uh_epoch;
  push_frames(L, step->frames, step->depth);
  if (step->top >= 0) L->top.p = root->func.p + step->top;
  luaC_checkGC(L);
  CallInfo *callee = luaD_precall(L, root->func.p + step->func, step->nresults);
  if (callee) {
    callee->callstatus = callstatus;
    uh_run_callee(L, callee);
  }
  if (l_likely(pop_frames(L, root, step, epoch))) return UH_FALSE;
  luaV_finishOp(L);
  return UH_RESUME;
}

int uh_step_call(lua_State *L, const uh_Step *step) { return call(L, step, CIST_FRESH); }

/* A Lua function that takes the place of an inlined frame, which is no longer among the frames. */
int uh_step_replacing_call(lua_State *L, const uh_Step *step) {
  return call(L, step, CIST_FRESH | CIST_TAIL);
}

/* How far VARARGPREP moved the frame that the instruction at `step` is about to end. */
static inline int vararg_shift(CallInfo *ci, const uh_Step *step) {
  Instruction instruction = *step->pc;
  int has_count = GET_OPCODE(instruction) == OP_RETURN || GET_OPCODE(instruction) == OP_TAILCALL;
  int fixed = has_count ? GETARG_C(instruction) : 0;
  return fixed ? ci->u.l.nextraargs + fixed : 0;
}

/* A Lua function, or a callable value, that takes the place of the outermost frame. */
int uh_step_tail_call(lua_State *L, const uh_Step *step) {
  CallInfo *ci = L->ci;
  push_frames(L, step->frames, 1);
  if (step->top >= 0) L->top.p = ci->func.p + step->top;
  luaC_checkGC(L);
  StkId func = ci->func.p + step->func;
  int shift = vararg_shift(ci, step);
  int results = luaD_pretailcall(L, ci, func, (int)(L->top.p - func), shift);
  if (results < 0) return UH_TAIL_CALLED;
  ci->func.p -= shift; /* a table's `__call` was a C function */
  luaD_poscall(L, ci, results);
  return UH_RETURNED;
}

/* Returns the slots from `func` to `top` from the outermost frame. */
int uh_step_return(lua_State *L, const uh_Step *step) {
  CallInfo *ci = L->ci;
  StkId first = ci->func.p + step->func;
  if (step->top >= 0) L->top.p = ci->func.p + step->top;
  lua_assert(!L->openupval || uplevel(L->openupval) < ci->func.p);
  ci->func.p -= vararg_shift(ci, step);
  luaD_poscall(L, ci, (int)(L->top.p - first));
  return UH_RETURNED;
}

/* Moves the slots from `from` to L->top down to `to`. */
void uh_move_open_values(lua_State *L, int from, int to) {
  StkId source = L->ci->func.p + from, target = L->ci->func.p + to;
  for (; source < L->top.p; source++, target++) setobjs2s(L, target, source);
  L->top.p = target;
}

static void get(lua_State *L, const TValue *object, TValue *key, StkId result) {
  const TValue *found;
  if (luaV_fastget(L, object, key, found, luaH_get)) {
    setobj2s(L, result, found);
  } else
    luaV_finishget(L, object, key, result, found);
}

static void set(lua_State *L, const TValue *object, TValue *key, TValue *value) {
  const TValue *found;
  if (luaV_fastget(L, object, key, found, luaH_get)) {
    luaV_finishfastset(L, object, found, value);
  } else
    luaV_finishset(L, object, key, value, found);
}

static int is_nan(const TValue *value) {
  return ttisfloat(value) && luai_numisnan(fltvalue(value));
}

/* The instruction after an arithmetic one names the operator and operands as they were written. */
static void arithmetic(lua_State *L, StkId base, TValue *constants, const Instruction *pc) {
  Instruction fallback = pc[1];
  TValue immediate, *left = s2v(base + GETARG_A(fallback)), *right = &immediate;
  int op = LUA_OPADD + GETARG_C(fallback) - TM_ADD, flip = GETARG_k(fallback);
  if (GET_OPCODE(fallback) == OP_MMBIN)
    right = s2v(base + GETARG_B(fallback)), flip = 0;
  else if (GET_OPCODE(fallback) == OP_MMBINK)
    right = constants + GETARG_B(fallback);
  else if (GET_OPCODE(*pc) == OP_ADDI && ttisnumber(left)) { /* `x - 0` adds, and -0.0 shows it */
    setivalue(&immediate, GETARG_sC(*pc));
    op = LUA_OPADD;
  } else {
    setivalue(&immediate, GETARG_sB(fallback));
  }
  /* `luaO_arith` may prefer the other of two NaNs than the interpreter's loop does. */
  int is_commutative = op == LUA_OPADD || op == LUA_OPMUL;
  if (is_commutative && is_nan(left) && is_nan(right)) {
    int takes_right = op == LUA_OPADD ? uh_swaps_sum : uh_swaps_product;
    left = right = takes_right ? right : left;
  }
  luaO_arith(L, op, flip ? right : left, flip ? left : right, base + GETARG_A(*pc));
}

static void set_list(lua_State *L, StkId first, int count, const Instruction *pc) {
  Table *table = hvalue(s2v(first - 1));
  unsigned offset = GETARG_C(*pc) + (TESTARG_k(*pc) ? GETARG_Ax(pc[1]) * (MAXARG_C + 1) : 0);
  if (offset + count > luaH_realasize(table)) luaH_resizearray(L, table, offset + count);
  for (int i = 0; i < count; i++) {
    setobj2t(L, &table->array[offset + i], s2v(first + i));
    luaC_barrierback(L, obj2gco(table), s2v(first + i));
  }
}

static int compare(lua_State *L, StkId base, Instruction instruction) {
  OpCode op = GET_OPCODE(instruction);
  TValue immediate, *left = s2v(base + GETARG_A(instruction)), *right = &immediate;
  if (op == OP_EQ || op == OP_LT || op == OP_LE)
    right = s2v(base + GETARG_B(instruction));
  else if (GETARG_C(instruction)) {
    setfltvalue(&immediate, GETARG_sB(instruction));
  } else {
    setivalue(&immediate, GETARG_sB(instruction));
  }
  switch (op) {
    case OP_EQ: return luaV_equalobj(L, left, right);
    case OP_LT: case OP_LTI: return luaV_lessthan(L, left, right);
    case OP_LE: case OP_LEI: return luaV_lessequal(L, left, right);
    case OP_GTI: return luaV_lessthan(L, right, left);
    default: return luaV_lessequal(L, right, left);
  }
}

/* Any instruction but a call, on whatever operands it meets. */
int uh_step_instruction(lua_State *L, const uh_Step *step) {
  CallInfo *root = L->ci;
  unsigned epoch = uh_epoch;
  push_frames(L, step->frames, step->depth);
  if (step->top >= 0) L->top.p = root->func.p + step->top;

  CallInfo *ci = L->ci;
  LClosure *closure = ci_func(ci);
  Instruction i = *step->pc;
  StkId base = ci->func.p + 1, a = base + GETARG_A(i);
  TValue index, *constants = closure->p->k;
  int holds = 0, skips_jump = 0;
#define B s2v(base + GETARG_B(i))
#define C_OR_CONSTANT (TESTARG_k(i) ? constants + GETARG_C(i) : s2v(base + GETARG_C(i)))
  switch (GET_OPCODE(i)) {
    case OP_GETTABUP: get(L, closure->upvals[GETARG_B(i)]->v.p, constants + GETARG_C(i), a); break;
    case OP_GETTABLE: get(L, B, s2v(base + GETARG_C(i)), a); break;
    case OP_GETFIELD: get(L, B, constants + GETARG_C(i), a); break;
    case OP_GETI:
      setivalue(&index, GETARG_C(i));
      get(L, B, &index, a);
      break;
    case OP_SELF:
      setobj2s(L, a + 1, B);
      get(L, B, C_OR_CONSTANT, a);
      break;
    case OP_SETTABUP:
      set(L, closure->upvals[GETARG_A(i)]->v.p, constants + GETARG_B(i), C_OR_CONSTANT);
      break;
    case OP_SETTABLE: set(L, s2v(a), B, C_OR_CONSTANT); break;
    case OP_SETFIELD: set(L, s2v(a), constants + GETARG_B(i), C_OR_CONSTANT); break;
    case OP_SETI:
      setivalue(&index, GETARG_B(i));
      set(L, s2v(a), &index, C_OR_CONSTANT);
      break;
    case OP_UNM: luaO_arith(L, LUA_OPUNM, B, B, a); break;
    case OP_BNOT: luaO_arith(L, LUA_OPBNOT, B, B, a); break;
    case OP_LEN: luaV_objlen(L, a, B); break;
    case OP_CONCAT:
      luaV_concat(L, GETARG_B(i));
      luaC_checkGC(L);
      break;
    case OP_SETLIST:
      set_list(L, a + 1, GETARG_B(i) ? GETARG_B(i) : (int)(L->top.p - a) - 1, step->pc);
      break;
    case OP_VARARG: luaT_getvarargs(L, ci, a, GETARG_C(i) - 1); break;
    case OP_EQ: case OP_LT: case OP_LE: case OP_LTI: case OP_LEI: case OP_GTI: case OP_GEI:
      holds = compare(L, base, i);
      skips_jump = holds != GETARG_k(i);
      break;
    default: arithmetic(L, base, constants, step->pc);
  }
  if (l_likely(pop_frames(L, root, step, epoch))) return holds;
  ci->u.l.savedpc += skips_jump;
  return UH_RESUME;
}
