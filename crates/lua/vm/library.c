/* The parts of library functions that compiled code calls. */
#define LUA_CORE
#include "lprefix.h"

#include <math.h>

#include "allocate.h"
#include "jit.h"
#include "lstring.h"
#include "lvm.h"

/* A substring up to this length is made without a way to fail. */
#define SMALL_STRING 256

int uh_raw_equal(uh_Value left, uh_Value right) {
  TValue a = uh_to_tvalue(left), b = uh_to_tvalue(right);
  return luaV_rawequalobj(&a, &b);
}

double uh_float_modulo(double a, double b) { return luaV_modf(NULL, a, b); }

double uh_power(double a, double b) { return luai_numpow(NULL, a, b); }

typedef struct Substring {
  const char *bytes;
  size_t length;
  TString *made;
} Substring;

static void make_substring(lua_State *L, void *data) {
  Substring *part = data;
  part->made = luaS_newlstr(L, part->bytes, part->length);
}

/* The `length` bytes of `string` from `offset`, all of which exist; nil if memory has run out. */
uh_Value uh_substring(lua_State *L, TString *string, size_t offset, size_t length) {
  Substring part = {getstr(string) + offset, length, NULL};
  if (length <= SMALL_STRING)
    uh_allocating(L, make_substring(L, &part));
  else if ((uh_suspended & UH_SHORT_OF_MEMORY) || !uh_try_allocating(L, make_substring, &part))
    return (uh_Value){0, LUA_VNIL};
  return (uh_Value){(uintptr_t)part.made, ctb(part.made->tt)};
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
