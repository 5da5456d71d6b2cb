/* The instructions that compiled code leaves to the VM: every slow case. call.c has the calls.
 *
 * Before a step, all live values are in their slots. The step completes the CallInfos (frames.h),
 * so the VM's state is complete: after an error, a yield or a debug hook the interpreter simply
 * carries on, and the compiled code is abandoned. */
#define LUA_CORE
#include "lprefix.h"

#include <limits.h>
#include <string.h>

#include "frames.h"
#include "ldebug.h"
#include "ldo.h"
#include "lfunc.h"
#include "lgc.h"
#include "lopcodes.h"
#include "ltable.h"
#include "lvm.h"
#include "table.h"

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

/* Compiled code copies a few varargs itself, so here there are enough to repay `memcpy`. */
static void copy_varargs(lua_State *L, CallInfo *ci, StkId first, int wanted) {
  int count = ci->u.l.nextraargs;
  /* Lua wants the room above the whole frame, and overflows the stack if there is none. */
  if (wanted >= 0 || L->stack_last.p - L->top.p <= count)
    return luaT_getvarargs(L, ci, first, wanted);
  memcpy(first, ci->func.p - count, count * sizeof *first);
  L->top.p = first + count;
}

/* Leaves the instruction ready to run again, with nothing more to close. */
static void close_for_return(lua_State *L, CallInfo *ci, Instruction i) {
  int first = 1 + GETARG_A(i);
  int count = GETARG_B(i) ? GETARG_B(i) - 1 : (int)(L->top.p - ci->func.p) - first;
  ci->u2.nres = count;
  if (L->top.p < ci->top.p) L->top.p = ci->top.p;
  luaF_close(L, ci->func.p + 1, CLOSEKTOP, 1);
  L->top.p = ci->func.p + first + count;
}

/* Any instruction but a call, on whatever operands it meets. */
int uh_step_instruction(lua_State *L, const uh_Step *step) {
  uh_Waiting waiting = uh_begin_step(L, step);
  CallInfo *ci = L->ci;
  LClosure *closure = ci_func(ci);
  Instruction i = *step->pc;
  StkId base = ci->func.p + 1, a = base + GETARG_A(i);
  TValue index, *constants = closure->p->k;
  int holds = 0, skipped = 0; /* the instructions after this one that are not to run */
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
    case OP_TBC: luaF_newtbcupval(L, a); break;
    case OP_TFORPREP:
      luaF_newtbcupval(L, a + 3);
      skipped = GETARG_Bx(i);
      break;
    case OP_CLOSE: luaF_close(L, a, LUA_OK, 1); break;
    case OP_RETURN:
      close_for_return(L, ci, i);
      skipped = -1;
      break;
    case OP_VARARG: copy_varargs(L, ci, a, GETARG_C(i) - 1); break;
    case OP_EQ: case OP_LT: case OP_LE: case OP_LTI: case OP_LEI: case OP_GTI: case OP_GEI:
      holds = compare(L, base, i);
      skipped = holds != GETARG_k(i);
      break;
    default: arithmetic(L, base, constants, step->pc);
  }
  if (l_likely(uh_end_step(L, waiting))) return holds;
  ci->u.l.savedpc += skipped;
  return UH_RESUME;
}

/* Marks the variable in the slot `func`. A table that can be closed just joins the VM's list,
 * for which no frame is needed. */
int uh_step_mark_to_close(lua_State *L, const uh_Step *step) {
  StkId slot = L->ci->func.p + step->func;
  Table *metatable = ttistable(s2v(slot)) ? hvalue(s2v(slot))->metatable : NULL;
  ptrdiff_t distance = slot - L->tbclist.p;
  if (!metatable || distance > USHRT_MAX || isempty(uh_find_name(metatable, G(L)->tmname[TM_CLOSE])))
    return uh_step_instruction(L, step);
  slot->tbclist.delta = (unsigned short)distance;
  L->tbclist.p = slot;
  return UH_FALSE;
}
