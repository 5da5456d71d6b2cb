/* `pcall` and `xpcall`, where compiled code has called or inlined them. */
#pragma once

#include "enter.h"

extern lua_CFunction uh_library_pcall;

/* Gives the results, from a frame that holds `kept` values, true, and the function's results or its
 * error. */
int uh_end_pcall(lua_State *L, int status, lua_KContext kept);

/* The library's `pcall` of at least a function, without its other calls of the API. */
static inline int uh_pcall(lua_State *L, StkId first) {
  int arguments = (int)(L->top.p - first) - 1;
  for (StkId slot = L->top.p++; slot > first; slot--) setobjs2s(L, slot, slot - 1);
  setbtvalue(s2v(first));
  return uh_end_pcall(L, lua_pcallk(L, arguments, LUA_MULTRET, 0, 0, uh_end_pcall), 0);
}

/* `ci` is that of an inlined `pcall` or `xpcall`, above which code has exited. Interprets the frames
 * above it under its protection, and returns from it. See src/front/protected.rs. */
void uh_finish_inlined_pcall(lua_State *L, CallInfo *ci);
