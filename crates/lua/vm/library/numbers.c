/* Arithmetic that compiled code calls, and the leaves that give numbers. */
#define LUA_CORE
#include "lprefix.h"

#include <math.h>

#include "leaf.h"

/* Programs for Lua 5.1 take bits apart with `%` on whole floats, for which `fmod` is slow. */
double uh_float_modulo(double a, double b) {
  if (a > 0 && a < 0x1p63 && b >= 1 && b < 0x1p63) {
    int64_t dividend = (int64_t)a, divisor = (int64_t)b;
    if ((double)dividend == a && (double)divisor == b) return (double)(dividend % divisor);
  }
  return luaV_modf(NULL, a, b);
}

double uh_power(double a, double b) { return luai_numpow(NULL, a, b); }

/* Calls the stock function in `args[0]` on a frame of its own that nothing else can see. It must
 * neither fail nor allocate for these arguments. */
static inline uh_Value call_on_the_side(lua_State *L, const TValue *args, size_t count) {
  StackValue slots[1 + UH_MATH_ARGUMENT_LIMIT + 2];
  CallInfo frame;
  frame.func.p = slots;
  frame.top.p = slots + sizeof slots / sizeof *slots;
  lua_State thread;
  thread.l_G = G(L);
  thread.ci = &frame;
  thread.tbclist.p = slots;
  thread.top.p = slots + count;
  for (size_t i = 0; i < count; i++) uh_put(s2v(slots + i), uh_from_tvalue(&args[i]));
  int given = (ttislcf(args) ? fvalue(args) : clCvalue(args)->f)(&thread);
  for (int i = 0; i < given; i++)
    uh_put(&uh_results[i], uh_from_tvalue(s2v(thread.top.p - given + i)));
  return uh_give_results((size_t)given);
}

/* `math.random` without arguments. */
double uh_random(lua_State *L, CClosure *random) {
  TValue function;
  setclCvalue(L, &function, random);
  call_on_the_side(L, &function, 1);
  return fltvalue(&uh_results[0]);
}

/* Any function of the math library that takes every number. The function is the first argument. */
UH_LEAF(math) {
  for (size_t i = 1; i < count; i++)
    if (!ttisnumber(&args[i])) return UH_DECLINED;
  return call_on_the_side(L, args, count);
}

UH_LEAF(fmod) {
  return ttisinteger(&args[2]) && ivalue(&args[2]) == 0 ? UH_DECLINED : uh_leaf_math(L, args, count);
}

UH_LEAF(random) {
  lua_Integer low = 1, high;
  int is_interval = uh_to_integer(&args[count - 1], &high) &&
                    (count == 2 || uh_to_integer(&args[1], &low)) && low <= high;
  return is_interval || (count == 2 && ttisinteger(&args[1]) && high == 0)
             ? call_on_the_side(L, args, count)
             : UH_DECLINED;
}

/* With a base, it declines any string that is not just letters and digits. */
UH_LEAF(tonumber) {
  UNUSED(L);
  int has_base = count > 1 && !ttisnil(&args[1]);
  if (!ttisstring(args)) return has_base ? UH_DECLINED : ttisnumber(args) ? uh_from_tvalue(args) : UH_NIL;
  const char *at = getstr(tsvalue(args));
  size_t length = tsslen(tsvalue(args));
  TValue number;
  if (!has_base) return luaO_str2num(at, &number) == length + 1 ? uh_from_tvalue(&number) : UH_NIL;

  lua_Integer base;
  if (!uh_to_integer(&args[1], &base) || base < 2 || base > 36 || length == 0) return UH_DECLINED;
  lua_Unsigned sum = 0;
  for (const char *end = at + length; at < end; at++) {
    int is_digit = *at >= '0' && *at <= '9', letter = *at | 0x20;
    /* In Turkish locales, the upper case of `i` is no digit. */
    if (!is_digit && (letter < 'a' || letter > 'z' || *at == 'i')) return UH_DECLINED;
    int digit = is_digit ? *at - '0' : letter - 'a' + 10;
    if (digit >= base) return UH_NIL;
    sum = sum * (lua_Unsigned)base + (lua_Unsigned)digit;
  }
  return uh_integer((lua_Integer)sum);
}
