/* The allocator for small blocks while the JIT is on. Once code is compiled, a program that
 * allocates would otherwise spend a third of its time in malloc and free.
 *
 * One reserved range of addresses is cut into pages. A page holds blocks of one size and keeps its
 * own free list, so objects made together lie together, and an empty page can take another size.
 * Larger blocks come from malloc. When the pool or malloc grows past its peak, the other returns its
 * spare memory to the system. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "reserve.h"

#define UH_GRAIN 8
#define UH_PAGE_BYTES ((size_t)16 << 10)
#define UH_LARGEST_BLOCK 512

typedef struct uh_Page {
  void *free;                      /* each free block holds the address of the next */
  struct uh_Page *next, **pointer; /* among the pages of its size that have room; else null */
  size_t used;
} uh_Page;

/* By size in grains: the page that blocks are taken from. */
extern uh_Page *uh_current_page[UH_LARGEST_BLOCK / UH_GRAIN + 1];
/* The addresses that have been cut into pages. */
extern uintptr_t uh_pool_start, uh_pool_bytes;
/* The string `__index`. It is made before the state has the pool, so `uh_stamp` treats it specially. */
extern const void *uh_index_name;

/* Without this call, or where the addresses cannot be had, every block comes from malloc. */
void uh_open_pool(void);
/* Asks for huge pages in the next stretch of malloc's heap. The compiler is about to touch megabytes of it,
 * and faulting those in by small pages would take a tenth of its time. Call it once. */
void uh_prepare_heap_for_compiler(void);
int uh_has_memory_limit(void);
void *uh_take_slowly(size_t size);
void *uh_resize(void *block, size_t old_size, size_t size);
/* Copies a block, which may be null, to `moved`, frees it, and returns `moved`. */
void *uh_move(void *block, size_t old_size, void *moved, size_t size);
void uh_free_unpooled(void *block, size_t size);
/* Returns empty pages to the system, if they outnumber those in use. */
void uh_shrink_pool(void);
/* Moves a page to the right list, after it has stopped being full or has become empty. */
void uh_refile_page(uh_Page *page, size_t size);

/* A block of a size that is not zero, or null. */
static inline void *uh_take(size_t size) {
  if (size > UH_LARGEST_BLOCK) return uh_take_slowly(size);
  uh_Page *page = uh_current_page[(size + UH_GRAIN - 1) / UH_GRAIN];
  void **block = page->free;
  if (__builtin_expect(!block, 0)) return uh_take_slowly(size);
  page->free = *block;
  __builtin_prefetch(page->free, 1);
  page->used++;
  return block;
}

static inline int uh_is_pooled(void *block) {
  return (uintptr_t)block - uh_pool_start < uh_pool_bytes;
}

/* A string's *stamp*: 16 bits that no other live string has, or 0 for none. Only strings near the start of
 * the pool have one, which a program's constants usually are. It is their offset in units of 32 bytes, since
 * no string is smaller than that, and none is at offset 0. */
static inline uint16_t uh_stamp(const void *string) {
  uintptr_t place = ((uintptr_t)string - uh_pool_start) / 32;
  if (place < UINT16_MAX) return (uint16_t)place;
  return string == uh_index_name ? UINT16_MAX : 0;
}

static inline int uh_is_from_malloc(void *block) {
  return !uh_is_pooled(block) && !uh_is_from_reserve(block);
}

/* `block` is pooled. */
static inline void uh_give_back(void *block, size_t size) {
  uh_Page *page = (uh_Page *)((uintptr_t)block & -UH_PAGE_BYTES);
  void *others = *(void **)block = page->free;
  page->free = block;
  if (__builtin_expect(--page->used == 0 || !others, 0)) uh_refile_page(page, size);
}

static inline void uh_free(void *block, size_t size) {
  uh_is_pooled(block) ? uh_give_back(block, size) : uh_free_unpooled(block, size);
}
