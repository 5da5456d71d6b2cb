/* The allocator of the JIT's state, and what happens when memory runs out. */
#define LUA_CORE
#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE
#include "lprefix.h"

#include "allocate.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "ldo.h"

/* The largest block that the reserve serves. Under `uh_allocating`, the only larger request is to grow the
 * string table, and Lua goes on if that fails. */
#define LARGEST_RESERVED_BLOCK ((size_t)64 << 10)

uint64_t uh_allocated_objects, uh_vm_bytes, uh_compiled_bytes;
int uh_store_failed;
l_mem uh_debt_slack = UH_DEBT_SLACK;

/* What `lua_getallocf` gives. It is never the pool: a C module may call it on any thread, or
 * replace it with a function that passes old blocks to `free`. */
static lua_Alloc stock_allocator, public_allocator;
static void *public_data;

void uh_report_shortage(void) { uh_suspend(UH_SHORT_OF_MEMORY); }

void *uh_resize_from_reserve(void *block, size_t old_size, size_t size) {
  uh_report_shortage();
  return uh_move(block, old_size, uh_take_from_reserve(size), size);
}

int uh_has_address_space(size_t bytes) {
  void *range = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return range != MAP_FAILED && munmap(range, bytes) == 0;
}

int uh_try_allocating(lua_State *L, void (*action)(lua_State *L, void *data), void *data) {
  global_State *g = G(L);
  lu_byte stopped = g->gcstopem;
  g->gcstopem = 1;
  int status = luaD_rawrunprotected(L, action, data);
  g->gcstopem = stopped;
  if (status != LUA_OK) uh_report_shortage();
  if (g->GCdebt > uh_debt_slack) uh_interrupt = 1;
  return status == LUA_OK;
}

/* A module's allocator must see every request, and only blocks that stock Lua could have given it.
 * So any other block moves to malloc first. */
__attribute__((cold, noinline))
static void *allocate_publicly(void *block, size_t old_size, size_t size) {
  if (uh_is_from_malloc(block)) return public_allocator(public_data, block, old_size, size);
  void *copy = malloc(old_size), *resized = NULL;
  if (copy) resized = public_allocator(public_data, memcpy(copy, block, old_size), old_size, size);
  if (resized || size == 0)
    uh_free(block, old_size);
  else
    free(copy);
  return resized;
}

__attribute__((noinline))
static void *resize(global_State *g, void *block, size_t old_size, size_t size) {
  /* For a new block, `old_size` is the type of the object, or 0 for a part of one. */
  if (!block) uh_allocated_objects += old_size != 0, old_size = 0;
  if (size > old_size) uh_vm_bytes += size - old_size;
  void *resized = block ? uh_resize(block, old_size, size) : uh_take(size);
  if (l_likely(resized != NULL)) return resized;
  if (g->gcstopem != UH_FROM_RESERVE || size > LARGEST_RESERVED_BLOCK) return NULL;
  return uh_resize_from_reserve(block, old_size, size);
}

/* The other cases are kept out of line, so that freeing saves no registers. */
void *uh_allocate(void *global, void *block, size_t old_size, size_t size) {
  if (l_unlikely(uh_suspended & UH_OTHER_ALLOCATOR))
    return allocate_publicly(block, old_size, size);
  if (size > 0) return resize(global, block, old_size, size);
  uh_free(block, old_size);
  return NULL;
}

void uh_adopt_state(lua_State *L) {
  global_State *g = G(L);
  stock_allocator = public_allocator = g->frealloc;
  public_data = g->ud;
  g->frealloc = uh_allocate;
  g->ud = g;
  uh_index_name = g->tmname[TM_INDEX];
}

lua_Alloc uh_public_allocator(void **data) {
  if (data) *data = public_data;
  return public_allocator;
}

void uh_set_public_allocator(lua_Alloc allocator, void *data) {
  public_allocator = allocator;
  public_data = data;
  if (allocator == stock_allocator)
    uh_suspended &= ~UH_OTHER_ALLOCATOR;
  else
    uh_suspend(UH_OTHER_ALLOCATOR);
}
