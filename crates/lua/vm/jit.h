/* What the C side of the JIT shares with itself and with src/vm/, which mirrors these types.
 *
 * Lua raises errors and yields by longjmp, which must not cross a Rust frame. So everything that
 * can do either is C, and is called from C or from machine code only. */
#pragma once

#include <signal.h>
#include <stddef.h>
#include <stdint.h>

#include "lua.h"

#include "lgc.h"
#include "lobject.h"
#include "lstate.h"
#include "watch.h"

/* The stock macro would take a step and then collect fully, both from one pointer into a stack that
 * the step may have moved. Only the debt that compiled code leaves makes it do both. */
#ifdef HARDMEMTESTS
#undef luaC_condGC
#define luaC_condGC(L, pre, pos) condchangemem(L, pre, pos)
#endif

/* How compiled code, or a step that it asked the VM for, ended. */
enum {
  UH_FALSE,       /* the step is done; or no compiled code ran */
  UH_TRUE,        /* the step is done, and its comparison held */
  UH_RESUME,      /* the VM's frames are complete: the interpreter goes on from L->ci */
  UH_TAIL_CALLED, /* the frame now belongs to another function, which has yet to start */
  UH_COLLECT,     /* as UH_RESUME, after a poll; L->top ends the live slots, for the collector */
  UH_YIELDED,     /* the coroutine has yielded; see coroutine.c */
  UH_RECORD,      /* it has returned a table as its parts, which only a light call asks for */
  UH_RETURNED     /* the function has returned. Its code adds the number of its results, which it
                   * leaves from slot 0 on */
};

/* A TValue as it travels in two registers. Every kind of nil is LUA_VNIL. */
typedef struct uh_Value {
  uint64_t bits, tag;
} uh_Value;

#define UH_NIL ((uh_Value){0, LUA_VNIL})
/* What a helper gives when it leaves the work to the VM. No value has the tag of an upvalue. */
#define UH_DECLINED ((uh_Value){0, ctb(LUA_VUPVAL)})

/* Runs compiled code on the frame L->ci. A direct call gives the number of its arguments.
 * UH_ALL_ARGUMENTS says that every parameter has one, and that they end at L->top. So does anything
 * greater, such as the address of the uh_Code, which the reference interpreter needs.
 * With the top bit, a light call says that tables come as parts, and with the lowest bits which of
 * them it has lent; see src/front/arguments.rs. */
typedef int (*uh_Run)(lua_State *L, CallInfo *ci, uintptr_t arguments);
#define UH_ALL_ARGUMENTS LUAI_MAXSTACK

/* Slots count from the function of the frame that entered compiled code, which is slot 0. */
typedef struct uh_Code {
  uh_Run run;
  int extent;   /* slots used, inlined frames included */
  int live_top; /* the first slot that is dead on entry */
} uh_Code;

/* A place where compiled code may be entered: the `Point` of unheap-jit. */
typedef struct uh_Point {
  uh_Code *code;
  int countdown; /* arrivals left before it is compiled */
} uh_Point;

/* Lives right behind every Proto. */
typedef struct uh_Hook {
  int countdown;    /* calls and iterations that may pass before the next uh_reach */
  lu_byte is_recording;
  lu_byte misses;   /* arrivals in a row that found no code */
  lu_byte closures; /* how many the interpreter has made of it, up to 2 */
  lu_byte sealing;  /* what its code for calls offers to light ones; see src/front/light.rs */
  int versioned_point; /* the index of a loop that has versions, or 0; see src/versions.rs */
  uh_Point *points; /* once warm: one for calls, then one per instruction for loops */
  uint64_t function; /* its id on the Rust side, or 0 */
  uh_Run direct;     /* what a direct call runs: machine code, or uh_decline_call */
} uh_Hook;

#define uh_hook(p) ((uh_Hook *)((p) + 1))

/* The CallInfo that the interpreter would have for a frame of compiled code. */
typedef struct uh_Frame {
  const Instruction *savedpc;
  int func, top, nextraargs;
  short nresults;
  unsigned short callstatus;
} uh_Frame;

/* An instruction that compiled code leaves to the VM. */
typedef struct uh_Step {
  int (*perform)(lua_State *L, const struct uh_Step *step);
  const uh_Frame *frames;
  const Instruction *pc;
  uint64_t function; /* the id of the function whose unit it is in */
  int depth;
  int skipped;               /* of a direct call: the CallInfos that it steps over; see frames.h */
  int func;                  /* of a call; or the variable to be closed */
  int top;                   /* the end of the operands, or -1 where L->top already is that */
  int nresults;              /* of a call */
  unsigned short callstatus; /* of a callee that takes the place of an inlined frame */
} uh_Step;

extern int uh_warm_after; /* the first countdown of every function */
extern int uh_counting;   /* whether every interpreted instruction is reported */
extern int uh_has_compiled;
extern int uh_greatest_extent; /* of all units so far */
/* Makes compiled code stop at its next poll, call or return: for the collector, a hook, a suspension
 * or a new epoch. */
extern volatile sig_atomic_t uh_interrupt;
/* Code goes on after a step or a call only in the epoch in which it was entered from C. */
extern unsigned uh_epoch, uh_entry_epoch;
void uh_stop_running_code(void);

/* The reasons for which no compiled code may start, or go on after a step. */
enum {
  UH_SHORT_OF_MEMORY = 1, /* see allocate.h */
  UH_OTHER_ALLOCATOR = 2, /* a C module has installed its own */
  UH_UNPACED_CODE = 4,    /* see pacing.h */
  UH_HEAP_IS_WATCHED = 8  /* likewise */
};
extern unsigned uh_suspended;
#define uh_suspend(reason) (uh_suspended |= (reason), uh_interrupt = 1)

/* States that C modules make are only interpreted, and share no data with the JIT's. */
void *uh_allocate(void *global, void *block, size_t old_size, size_t size);
#define uh_is_jit_state(L) (G(L)->frealloc == uh_allocate)

/* Code is compiled and run only while the C stack is within this range; see stack.c. */
extern uintptr_t uh_stack_limit, uh_stack_bytes;
#define uh_stack_address() ((uintptr_t)__builtin_frame_address(0))
#define uh_has_stack(address) ((address) - uh_stack_limit < uh_stack_bytes)
void uh_measure_stack(void);
/* The stack's present address, or 0 on another stack than the main thread's, or very deep in it. */
uintptr_t uh_main_stack_address(void);

extern int uh_swaps_sum, uh_swaps_product; /* see nan.c */
void uh_probe_nans(void);

TString *uh_permanent_string(lua_State *L, const char *text);
int uh_reach(lua_State *L, CallInfo *ci, int point);
int uh_trace(lua_State *L, const Instruction *pc);
int uh_decline_call(lua_State *L, CallInfo *ci, uintptr_t arguments);

/* Implemented in Rust. */
int uh_on_cold(lua_State *L, Proto *p); /* returns the next countdown, unless `p` becomes warm */
void uh_on_hot(lua_State *L, int point);
uh_Point *uh_choose_version(lua_State *L, int point);
void uh_on_instruction(lua_State *L, const Instruction *pc);
void uh_on_free(Proto *p);
void uh_on_pacing(void);
void uh_on_deep(uint64_t function); /* its code is part of a very deep recursion */

/* Macros, because this file is also included inside a function. */
#define uh_from_tvalue(o) ((uh_Value){(uint64_t)val_(o).i, ttisnil(o) ? LUA_VNIL : rawtt(o)})
#define uh_to_tvalue(v) ((TValue){{.i = (lua_Integer)(v).bits}, (lu_byte)(v).tag})
