#define _DEFAULT_SOURCE
#include "pool.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define RESERVED_BYTES ((size_t)16 << 30)
#define HUGE_PAGE_BYTES ((size_t)2 << 20)
#define SIZES (UH_LARGEST_BLOCK / UH_GRAIN + 1)

/* Stands for the current page of a size that has none. */
static uh_Page no_page;
uh_Page *uh_current_page[SIZES] = {[0 ... SIZES - 1] = &no_page};

static uh_Page *with_room[SIZES], *empty;
static uintptr_t reserved;
uintptr_t uh_pool_start, uh_pool_bytes;

void uh_open_pool(void) {
#ifdef HARDMEMTESTS
  return; /* a memory checker sees only what malloc hands out */
#endif
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  char *range = mmap(NULL, RESERVED_BYTES + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (range == MAP_FAILED) return;
  uh_pool_start = ((uintptr_t)range + HUGE_PAGE_BYTES - 1) & -HUGE_PAGE_BYTES;
  reserved = RESERVED_BYTES;
#ifdef MADV_HUGEPAGE
  /* A small program stays within the first stretch, and does not pay for clearing a huge page. */
  madvise((void *)(uh_pool_start + HUGE_PAGE_BYTES), reserved - HUGE_PAGE_BYTES, MADV_HUGEPAGE);
#endif
}

static size_t grains(size_t size) { return (size + UH_GRAIN - 1) / UH_GRAIN; }

static void unlink_page(uh_Page *page) {
  *page->pointer = page->next;
  if (page->next) page->next->pointer = page->pointer;
  page->pointer = NULL;
}

static uh_Page *new_page(size_t block_size) {
  uh_Page *page = empty;
  if (page)
    empty = page->next;
  else if (uh_pool_bytes < reserved)
    page = (uh_Page *)(uh_pool_start + uh_pool_bytes), uh_pool_bytes += UH_PAGE_BYTES;
  else
    return NULL;
  char *block = (char *)(page + 1), *end = (char *)page + UH_PAGE_BYTES;
  *page = (uh_Page){.free = block};
  for (; block + 2 * block_size <= end; block += block_size) *(void **)block = block + block_size;
  *(void **)block = NULL;
  return page;
}

void *uh_take_slowly(size_t size) {
  if (size > UH_LARGEST_BLOCK || !reserved) return malloc(size);
  uh_Page *page = with_room[grains(size)];
  if (page)
    unlink_page(page);
  else if (!(page = new_page(grains(size) * UH_GRAIN)))
    return malloc(size);
  uh_current_page[grains(size)] = page;
  return uh_take(size);
}

void uh_refile_page(uh_Page *page, size_t size) {
  if (page == uh_current_page[grains(size)]) return;

  if (page->pointer) unlink_page(page);
  if (page->used == 0) {
    page->next = empty;
    empty = page;
    return;
  }
  page->pointer = &with_room[grains(size)];
  page->next = *page->pointer;
  if (page->next) page->next->pointer = &page->next;
  *page->pointer = page;
}

void *uh_resize(void *block, size_t old_size, size_t size) {
  if (!uh_is_pooled(block)) return realloc(block, size);
  if (grains(size) == grains(old_size)) return block;
  void *moved = uh_take(size);
  if (!moved) return NULL;
  memcpy(moved, block, size < old_size ? size : old_size);
  uh_give_back(block, old_size);
  return moved;
}
