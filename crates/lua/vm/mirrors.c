/* The sizes, offsets and limits that the Rust side repeats. Its tests compare them with these. */
#define LUA_CORE
#include "lprefix.h"

#include "library/leaf.h"

/* For src/vm/mirrors.rs. */
const size_t uh_offsets[] = {
    sizeof(StackValue),           offsetof(TValue, tt_),           offsetof(TString, hash),
    offsetof(TString, contents),  sizeof(Node),                    offsetof(Node, u.key_val),
    offsetof(Table, metatable),   sizeof(UpVal),                   offsetof(LClosure, upvals),
    offsetof(CClosure, f),        sizeof(Proto),                   offsetof(Proto, source),
    sizeof(LocVar),               sizeof(Upvaldesc),               sizeof(CallInfo),
    offsetof(CallInfo, nresults), offsetof(lua_State, tbclist),    offsetof(lua_State, nCcalls),
    offsetof(global_State, mt),
    sizeof(uh_Step),              sizeof(uh_Frame),
};

/* For src/leaves.rs. */
const size_t uh_leaf_limits[] = {UH_ARGUMENT_LIMIT, UH_MATH_ARGUMENT_LIMIT, UH_RESULT_LIMIT,
                                 UH_PADDED_RESULTS};
