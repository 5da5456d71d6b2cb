/* The parts of pool.h that are not inline. */
#define _DEFAULT_SOURCE
#include "pool.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#define RESERVED_BYTES ((size_t)16 << 30)
#define HUGE_PAGE_BYTES ((size_t)2 << 20)
#define SIZES (UH_LARGEST_BLOCK / UH_GRAIN + 1)
/* Memory goes back to the system in amounts of at least this. */
#define SPARE_BYTES ((ptrdiff_t)4 << 20)
/* The stretch of malloc's heap that gets huge pages. Most compilations fit in it. */
#define COMPILER_HEAP_BYTES ((size_t)16 << 20)

/* Stands for the current page of a size that has none. */
static uh_Page no_page;
uh_Page *uh_current_page[SIZES] = {[0 ... SIZES - 1] = &no_page};

static uh_Page *with_room[SIZES], *empty;
static size_t empty_count;
static uintptr_t reserved;
uintptr_t uh_pool_start, uh_pool_bytes;
const void *uh_index_name;

/* The pages that have gone back to the system, and so cannot hold a link. */
static uh_Page **released;
static size_t released_count;

/* The bytes in blocks from malloc, and the most there have been since malloc was last trimmed. */
static ptrdiff_t unpooled_bytes, unpooled_peak;

static int is_limited(int resource) {
  struct rlimit limit;
  return getrlimit(resource, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY;
}

int uh_has_memory_limit(void) { return is_limited(RLIMIT_AS) || is_limited(RLIMIT_DATA); }

/* glibc gives the top of its heap back to the system whenever that is twice the largest mapped block
 * that was freed, at first 128 KiB. Arrays that come and go would then fault their pages in each time. */
static void keep_spare_heap(size_t bytes) {
  void *volatile block = malloc(bytes / 2);
  free(block);
}

void uh_open_pool(void) {
#ifdef HARDMEMTESTS
  return; /* a memory checker sees only what malloc hands out */
#endif
  /* The whole range would count against these limits. */
  if (uh_has_memory_limit()) return;
  keep_spare_heap(SPARE_BYTES);
  size_t list_bytes = RESERVED_BYTES / UH_PAGE_BYTES * sizeof *released;
  size_t bytes = list_bytes + HUGE_PAGE_BYTES + RESERVED_BYTES;
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void *range = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (range == MAP_FAILED) return;
  released = range;
  uh_pool_start = ((uintptr_t)range + list_bytes + HUGE_PAGE_BYTES - 1) & -HUGE_PAGE_BYTES;
  reserved = RESERVED_BYTES;
#ifdef MADV_HUGEPAGE
  /* A small program stays within the first stretch, and does not pay for clearing a huge page. */
  madvise((void *)(uh_pool_start + HUGE_PAGE_BYTES), reserved - HUGE_PAGE_BYTES, MADV_HUGEPAGE);
#endif
}

void uh_prepare_heap_for_compiler(void) {
#if defined(__GLIBC__) && defined(MADV_HUGEPAGE)
  if (!reserved) return;
  /* After this, glibc takes such a block from the top of its heap, and keeps that top when it is freed. */
  keep_spare_heap(2 * (COMPILER_HEAP_BYTES + HUGE_PAGE_BYTES));
  char *block = malloc(COMPILER_HEAP_BYTES);
  if (!block) return;
  size_t skipped = HUGE_PAGE_BYTES - (uintptr_t)block % HUGE_PAGE_BYTES;
  madvise(block + skipped, COMPILER_HEAP_BYTES - HUGE_PAGE_BYTES, MADV_HUGEPAGE);
  /* The addresses before the first huge page stay taken and untouched, so the next block lies in that. */
  static void *volatile padding __attribute__((unused));
  padding = realloc(block, skipped);
#endif
}

static uh_Page *take_empty_page(void) {
  uh_Page *page = empty;
  empty = page->next;
  empty_count--;
  return page;
}

static int highest_first(const void *left, const void *right) {
  uh_Page *a = *(uh_Page *const *)left, *b = *(uh_Page *const *)right;
  return (a < b) - (a > b);
}

/* Returns up to `count` empty pages to the system, with one call for each run of neighbours. */
static void release_pages(size_t count) {
  if (count > empty_count) count = empty_count;
  if (count == 0) return;
  uh_Page **pages = released + released_count;
  for (size_t i = 0; i < count; i++) pages[i] = take_empty_page();
  released_count += count;
  qsort(pages, count, sizeof *pages, highest_first);
  for (size_t i = 0, first = 0; i < count; i++) {
    if (i + 1 < count && (char *)pages[i + 1] + UH_PAGE_BYTES == (char *)pages[i]) continue;
    madvise(pages[i], (i + 1 - first) * UH_PAGE_BYTES, MADV_DONTNEED);
    first = i + 1;
  }
}

void uh_shrink_pool(void) {
  size_t used = uh_pool_bytes / UH_PAGE_BYTES - released_count - empty_count;
  size_t kept = used + SPARE_BYTES / UH_PAGE_BYTES;
  if (empty_count > kept) release_pages(empty_count - kept);
}

static void *resize_unpooled(void *block, size_t old_size, size_t size) {
  ptrdiff_t growth = (ptrdiff_t)(size - old_size);
  if (growth >= unpooled_peak - unpooled_bytes + SPARE_BYTES)
    release_pages((size_t)(growth - (unpooled_peak - unpooled_bytes)) / UH_PAGE_BYTES);
  block = realloc(block, size);
  if (block) unpooled_bytes += growth;
  if (unpooled_bytes >= unpooled_peak + SPARE_BYTES) unpooled_peak = unpooled_bytes;
  return block;
}

void uh_free_unpooled(void *block, size_t size) {
  if (!block) return;
  if (uh_is_from_reserve(block)) return uh_return_to_reserve(block, size);
  unpooled_bytes -= (ptrdiff_t)size;
  free(block);
}

/* A page that takes new memory from the system, or null. */
static uh_Page *map_page(void) {
  if (unpooled_peak - unpooled_bytes >= SPARE_BYTES) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
    unpooled_peak = unpooled_bytes;
  }
  if (released_count > 0) return released[--released_count];
  if (uh_pool_bytes == reserved) return NULL;
  uh_pool_bytes += UH_PAGE_BYTES;
  return (uh_Page *)(uh_pool_start + uh_pool_bytes - UH_PAGE_BYTES);
}

static size_t grains(size_t size) { return (size + UH_GRAIN - 1) / UH_GRAIN; }

static void unlink_page(uh_Page *page) {
  *page->pointer = page->next;
  if (page->next) page->next->pointer = page->pointer;
  page->pointer = NULL;
}

static uh_Page *new_page(size_t block_size) {
  uh_Page *page = empty ? take_empty_page() : map_page();
  if (!page) return NULL;
  char *block = (char *)(page + 1), *end = (char *)page + UH_PAGE_BYTES;
  *page = (uh_Page){.free = block};
  for (; block + 2 * block_size <= end; block += block_size) *(void **)block = block + block_size;
  *(void **)block = NULL;
  return page;
}

void *uh_take_slowly(size_t size) {
  if (size > UH_LARGEST_BLOCK || !reserved) return resize_unpooled(NULL, 0, size);
  uh_Page *page = with_room[grains(size)];
  if (page)
    unlink_page(page);
  else if (!(page = new_page(grains(size) * UH_GRAIN)))
    return resize_unpooled(NULL, 0, size);
  uh_current_page[grains(size)] = page;
  return uh_take(size);
}

void uh_refile_page(uh_Page *page, size_t size) {
  if (page == uh_current_page[grains(size)]) return;

  if (page->pointer) unlink_page(page);
  if (page->used == 0) {
    page->next = empty;
    empty = page;
    empty_count++;
    return;
  }
  page->pointer = &with_room[grains(size)];
  page->next = *page->pointer;
  if (page->next) page->next->pointer = &page->next;
  *page->pointer = page;
}

void *uh_move(void *block, size_t old_size, void *moved, size_t size) {
  if (block) memcpy(moved, block, size < old_size ? size : old_size);
  uh_free(block, old_size);
  return moved;
}

void *uh_resize(void *block, size_t old_size, size_t size) {
  if (uh_is_from_malloc(block)) return resize_unpooled(block, old_size, size);
  if (uh_is_pooled(block) && grains(size) == grains(old_size)) return block;
  void *moved = uh_take(size);
  return moved ? uh_move(block, old_size, moved, size) : NULL;
}
