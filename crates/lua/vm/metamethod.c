/* The stock ltm.c, which enters a metamethod's compiled code without the interpreter. */
#define ltm_c
#define LUA_CORE
#include "lprefix.h"

#include "enter.h"

#define luaD_call(L, func, wanted) uh_call(L, func, wanted, 1)
#include "ltm.c"
