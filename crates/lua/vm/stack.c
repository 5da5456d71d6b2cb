/* How much of the C stack compiled code may use.
 *
 * Calls between compiled functions nest on the C stack, and the interpreter's do not. Below the
 * limit, and on any other stack than the main thread's, the interpreter takes over. */
#define LUA_CORE
#include "lprefix.h"

#include <sys/resource.h>

#include "allocate.h"
#include "jit.h"
#include "pool.h"

/* The most stack that compiled code gets. */
#define MAX_BYTES ((size_t)1 << 20)
/* If the stack has at least this size, and memory has no limit, compiled code gets half of this instead. */
#define USUAL_STACK_BYTES ((size_t)8 << 20)
/* What the compiler itself needs below the limit, with room to spare. */
#define COMPILER_BYTES ((size_t)256 << 10)

uintptr_t uh_stack_limit, uh_stack_bytes;
static uintptr_t stack_floor, stack_base;

/* The system maps the stack as it grows, and ends the process if no address space is left then. */
__attribute__((noinline)) static void map_stack(size_t bytes) {
  volatile char *lowest = __builtin_alloca(bytes);
  *lowest = 0;
}

void uh_measure_stack(void) {
  struct rlimit stack, space;
  if (getrlimit(RLIMIT_STACK, &stack) != 0 || getrlimit(RLIMIT_AS, &space) != 0) return;
  /* The arguments and the environment may fill one quarter, and compiled code gets another. */
  size_t quarter = stack.rlim_cur / 4 < MAX_BYTES ? stack.rlim_cur / 4 : MAX_BYTES;
  if (2 * quarter < COMPILER_BYTES) return;
  if (space.rlim_cur != RLIM_INFINITY) {
    if (!uh_has_address_space(quarter + COMPILER_BYTES)) return;
    map_stack(quarter + COMPILER_BYTES);
  }
  stack_base = uh_stack_address();
  int is_ample = stack.rlim_cur >= USUAL_STACK_BYTES && !uh_has_memory_limit();
  uh_stack_bytes = is_ample ? USUAL_STACK_BYTES / 2 : quarter;
  uh_stack_limit = stack_base - uh_stack_bytes;
  stack_floor = uh_stack_limit - 2 * quarter;
}

uintptr_t uh_main_stack_address(void) {
  uintptr_t here = uh_stack_address();
  return stack_floor <= here && here < stack_base ? here : 0;
}
