/* Which of two NaNs the interpreter's `+` and `*` give, which shows as `nan` or `-nan`.
 *
 * The processor gives its first operand, but the C compiler was free to swap the two. Only running
 * the interpreter can tell whether it has. */
#include <math.h>

#include "jit.h"
#include "lauxlib.h"

int uh_swaps_sum, uh_swaps_product;

static int probe(lua_State *L) {
  if (luaL_loadstring(L, "local a, b = ... return a + b, a * b") != LUA_OK) return 0;
  lua_pushnumber(L, NAN);
  lua_pushnumber(L, -NAN);
  lua_call(L, 2, 2);
  uh_swaps_sum = signbit(lua_tonumber(L, -2)) != 0;
  uh_swaps_product = signbit(lua_tonumber(L, -1)) != 0;
  return 0;
}

void uh_probe_nans(void) {
  lua_State *L = luaL_newstate();
  if (!L) return;
  lua_pushcfunction(L, probe);
  lua_pcall(L, 0, 0, 0);
  lua_close(L);
}
