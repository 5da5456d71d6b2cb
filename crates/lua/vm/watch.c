/* The parts of watch.h that are not inline. */
#define LUA_CORE
#include "lprefix.h"

#include "jit.h"
#include "ldebug.h"
#include "lfunc.h"
#include "lopcodes.h"
#include "ltable.h"

TString *uh_metatable_name;

/* Storing what is there already changes nothing; `self.__index = self` does that in many a `new`. */
static void note_entry(Table *table, TString *key, const TValue *old, const TValue *value) {
  if (!(key->marked & UH_WATCHED)) return;
  int is_same = isempty(old) ? ttisnil(value)
                             : rawtt(old) == rawtt(value) && val_(old).i == val_(value).i;
  if (!is_same) uh_on_change(obj2gco(table), key);
}

void uh_note_watched_store(Table *table, const TValue *key, const TValue *value) {
  if (!ttisshrstring(key)) return;
  note_entry(table, tsvalue(key), luaH_getshortstr(table, tsvalue(key)), value);
}

void uh_note_watched_overwrite(Table *table, const TValue *slot, const TValue *value) {
  if ((uintptr_t)slot - (uintptr_t)table->node >= sizenode(table) * sizeof(Node)) return;
  const Node *node = nodefromval(slot);
  if (keyisshrstr(node)) note_entry(table, keystrval(node), slot, value);
}

/* Whether compiled code must leave a store under this key to the interpreter. */
int uh_is_entry_watched(Table *table, uh_Value key) {
  if (!uh_has_watched_entries(table) || key.tag != ctb(LUA_VSHRSTR)) return 0;
  TString *name = (TString *)(uintptr_t)key.bits;
  return (name->marked & UH_WATCHED) && uh_has_watch(table, name);
}

/* The local variable in a register at `pc`, or null. */
static const LocVar *local_at(const Proto *p, int reg, int pc) {
  for (int i = 0; i < p->sizelocvars && p->locvars[i].startpc <= pc; i++)
    if (pc < p->locvars[i].endpc && reg-- == 0) return &p->locvars[i];
  return NULL;
}

/* Whether a frame that is running the instruction at `pc` may yet assign the local in a register. */
static int may_assign(const Proto *p, int reg, int pc) {
  const LocVar *local = local_at(p, reg, pc);
  if (!local || pc + 1 >= local->endpc) return 1;
  /* The result of a binary metamethod goes where the instruction before says. */
  int first = pc - (testMMMode(GET_OPCODE(p->code[pc])) != 0);
  for (int at = local->endpc - 1; at >= first && at >= local->startpc; at--) {
    Instruction i = p->code[at];
    OpCode op = GET_OPCODE(i);
    int last_target = GETARG_A(i) + (op == OP_LOADNIL ? GETARG_B(i) : 0), next = at + 1;
    if (testAMode(op) && GETARG_A(i) <= reg && reg <= last_target) return 1;
    if (op == OP_JMP) next += GETARG_sJ(i);
    if (op == OP_FORLOOP || op == OP_TFORLOOP) next -= GETARG_Bx(i);
    if (next < first) first = next;
  }
  return 0;
}

/* Whether the interpreter has never assigned a cell, and it will change only in ways that are noticed. */
int uh_is_cell_steady(lua_State *L, UpVal *cell) {
  if (cell->marked & UH_ASSIGNED) return 0;
  if (!upisopen(cell)) return 1;
  /* Nothing leads from a cell to its thread, and the main one has the locals of the script. */
  lua_State *thread = G(L)->mainthread;
  StkId slot = uplevel(cell);
  if ((uintptr_t)slot - (uintptr_t)thread->stack.p >= stacksize(thread) * sizeof *slot) return 0;
  CallInfo *ci = thread->ci;
  while (ci->func.p >= slot) ci = ci->previous;
  if (!isLua(ci)) return 0;
  const Proto *p = ci_func(ci)->p;
  return !may_assign(p, (int)(slot - ci->func.p) - 1, (int)(ci->u.l.savedpc - p->code) - 1);
}
