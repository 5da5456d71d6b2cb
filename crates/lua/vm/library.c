/* The stock debug library, and the parts of other library functions that compiled code calls. */
#define ldblib_c
#define LUA_LIB
#include "lprefix.h"

#include <math.h>
#include <string.h>

#include "jit.h"
#include "lstring.h"
#include "lvm.h"

/* Compiled code keeps locals in registers across calls, so it must not outlive this change. */
static const char *set_local(lua_State *L, const lua_Debug *frame, int index) {
  uh_epoch++;
  return lua_setlocal(L, frame, index);
}

#define lua_setlocal set_local
#include "ldblib.c"

int uh_raw_equal(uh_Value left, uh_Value right) {
  TValue a = uh_to_tvalue(left), b = uh_to_tvalue(right);
  return luaV_rawequalobj(&a, &b);
}

double uh_float_modulo(double a, double b) { return luaV_modf(NULL, a, b); }

double uh_power(double a, double b) { return luai_numpow(NULL, a, b); }

/* The `length` bytes of `string` from `offset`, all of which exist. */
uh_Value uh_substring(lua_State *L, TString *string, size_t offset, size_t length) {
  TString *part;
  uh_allocating(L, part = luaS_newlstr(L, getstr(string) + offset, length));
  return (uh_Value){(uintptr_t)part, ctb(part->tt)};
}

/* Calls `math.random` without arguments, on a frame of its own that nothing else can see. */
double uh_random(lua_State *L, CClosure *random) {
  StackValue slots[2];
  CallInfo frame = {.func.p = slots, .top.p = slots + 2, .callstatus = CIST_C};
  lua_State thread;
  thread.l_G = G(L);
  thread.ci = &frame;
  thread.top.p = slots + 1;
  setclCvalue(L, s2v(slots), random);
  random->f(&thread);
  return fltvalue(s2v(slots + 1));
}
