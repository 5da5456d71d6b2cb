/* What compiled code calls on values of any type, and the results of leaves. */
#define LUA_CORE
#include "lprefix.h"

#include "leaf.h"
#include "table.h"

TValue uh_results[UH_RESULT_LIMIT + UH_PADDED_RESULTS];
size_t uh_result_count;

/* Puts the last leaf's results in the slots from `first` up to L->top. */
void uh_push_results(lua_State *L, int first) {
  StkId slot = L->ci->func.p + first;
  for (size_t i = 0; i < uh_result_count; i++, slot++) setobj2s(L, slot, &uh_results[i]);
  L->top.p = slot;
}

int uh_raw_equal(uh_Value left, uh_Value right) {
  TValue a = uh_to_tvalue(left), b = uh_to_tvalue(right);
  return luaV_rawequalobj(&a, &b);
}

UH_LEAF(getmetatable) {
  UNUSED(count);
  Table *metatable = ttistable(args)          ? hvalue(args)->metatable
                     : ttisfulluserdata(args) ? uvalue(args)->metatable
                                              : G(L)->mt[ttype(args)];
  if (!metatable) return UH_NIL;
  const TValue *shown = uh_find_name(metatable, uh_names[UH_METATABLE]);
  return isempty(shown) ? (uh_Value){(uintptr_t)metatable, ctb(LUA_VTABLE)} : uh_from_tvalue(shown);
}

UH_LEAF(math_type) {
  UNUSED(L), UNUSED(count);
  return ttisnumber(args) ? uh_string(uh_names[ttisinteger(args) ? UH_INTEGER : UH_FLOAT]) : UH_NIL;
}
