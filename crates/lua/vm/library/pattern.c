/* Parses patterns into items, keeps them in a cache, and matches them. */
#define LUA_CORE
#include "lprefix.h"

#include "pattern.h"

#include <string.h>

#define MAX_PATTERN_LENGTH 255
/* This also keeps the stock matcher well within its depth, beyond which it raises an error. */
#define ITEM_LIMIT 64
#define CACHE_SLOTS 512
#define ARENA_BYTES (128 << 10)

typedef enum Kind {
  ONE, OPTIONAL, LONGEST, SHORTEST, FRONTIER, /* these have a class */
  OPEN, CLOSE, SAME_AS_CAPTURE, BALANCED, AT_END, DONE
} Kind;

enum { UNKNOWN, OUTSIDE, INSIDE };

typedef struct uh_Item {
  Kind kind;
  unsigned char byte, closing_byte, capture;
  unsigned char has_escape; /* the class has a `%`, so it may depend on the locale */
  /* Null for a class of the one `byte`. Otherwise what the stock matcher has said of each byte. */
  unsigned char *answers;
  const char *start, *end; /* the text of the class */
} Item;

/* The arena holds the texts and items of the patterns. When either is full, both are emptied. */
static uh_Pattern cache[CACHE_SLOTS];
static _Alignas(Item) char arena[ARENA_BYTES];
static size_t cached, arena_used;

#define MAX_PATTERN_BYTES ((ITEM_LIMIT + 3) * (sizeof(Item) + 256) + MAX_PATTERN_LENGTH + 1)

static void *take_from_arena(size_t size) {
  void *block = arena + arena_used;
  arena_used += (size + _Alignof(Item) - 1) & -_Alignof(Item);
  return block;
}

/* A class means the same in every locale for ASCII, so only the other bytes are asked about again. */
__attribute__((noinline))
static int ask(const Item *item, unsigned char byte) {
  if (byte >= 128 && item->has_escape) return uh_is_in_class(item->start, item->end, byte);
  item->answers[byte] = uh_is_in_class(item->start, item->end, byte) ? INSIDE : OUTSIDE;
  return item->answers[byte] == INSIDE;
}

static inline int accepts(const Item *item, unsigned char byte) {
  if (!item->answers) return byte == item->byte;
  unsigned char answer = item->answers[byte];
  return answer == INSIDE || (l_unlikely(answer == UNKNOWN) && ask(item, byte));
}

/* Parses one byte, class or set, and returns where it ends, or null if it does not. */
static const char *parse_class(Item *item, const char *at, const char *end) {
  const char *next = at + (*at == '%' ? 2 : 1);
  if (*at == '[') {
    /* The first member may be a `]`. */
    next += *next == '^';
    do next += next < end && *next == '%' ? 2 : 1;
    while (next < end && *next != ']');
    next++;
  }
  if (next > end) return NULL;
  item->start = at;
  item->end = next;
  item->byte = (unsigned char)*at;
  item->has_escape = memchr(at, '%', (size_t)(next - at)) != NULL;
  if (next > at + 1 || *at == '.') item->answers = memset(take_from_arena(256), UNKNOWN, 256);
  return next;
}

/* Fills in the items, and returns their number, or 0. The text ends in a zero byte. */
static size_t parse(uh_Pattern *pattern, Item items[ITEM_LIMIT + 2]) {
  const char *at = pattern->text + pattern->is_anchored, *end = pattern->text + pattern->length;
  unsigned open_captures = 0;
  Item *item = items;
  for (; at && at < end && item < items + ITEM_LIMIT; item++) {
    char escaped = *at == '%' ? at[1] : 0;
    *item = (Item){.kind = ONE};
    if (*at == '(') {
      if (pattern->capture_count == UH_CAPTURE_LIMIT) return 0;
      *item = (Item){.kind = OPEN, .capture = (unsigned char)pattern->capture_count++};
      int is_position = at[1] == ')';
      *(is_position ? &pattern->position_captures : &open_captures) |= 1u << item->capture;
      at += 1 + is_position;
    } else if (*at == ')') {
      if (!open_captures) return 0;
      *item = (Item){.kind = CLOSE, .capture = (unsigned char)(31 - __builtin_clz(open_captures))};
      open_captures ^= 1u << item->capture;
      at++;
    } else if (*at == '$' && at + 1 == end) {
      item->kind = AT_END;
      at++;
    } else if (escaped == 'b') {
      if (end - at < 4) return 0;
      *item = (Item){.kind = BALANCED, .byte = at[2], .closing_byte = at[3]};
      at += 4;
    } else if (escaped == 'f') {
      item->kind = FRONTIER;
      at = at[2] == '[' ? parse_class(item, at + 2, end) : NULL;
    } else if (escaped >= '0' && escaped <= '9') {
      unsigned capture = (unsigned)(escaped - '1');
      if (capture >= pattern->capture_count) return 0;
      if ((open_captures | pattern->position_captures) >> capture & 1) return 0;
      *item = (Item){.kind = SAME_AS_CAPTURE, .capture = (unsigned char)capture};
      at += 2;
    } else if ((at = parse_class(item, at, end)) && *at && strchr("+*?-", *at)) {
      if (*at == '+') item[1] = item[0], item++;
      item->kind = *at == '?' ? OPTIONAL : *at == '-' ? SHORTEST : LONGEST;
      at++;
    }
  }
  if (at != end || open_captures) return 0;
  *item = (Item){.kind = DONE};
  return (size_t)(item + 1 - items);
}

__attribute__((noinline))
static const uh_Pattern *add_pattern(uh_Pattern *slot, TString *text) {
  if (cached == CACHE_SLOTS / 2 || ARENA_BYTES - arena_used < MAX_PATTERN_BYTES) {
    memset(cache, 0, sizeof cache);
    cached = arena_used = 0;
    slot = &cache[text->hash % CACHE_SLOTS];
  }
  cached++;
  size_t length = tsslen(text);
  *slot = (uh_Pattern){.hash = text->hash, .length = (unsigned)length};
  slot->text = memcpy(take_from_arena(length + 1), getstr(text), length + 1);
  slot->is_anchored = slot->text[0] == '^';
  slot->is_plain = uh_is_plain_pattern(slot->text, length);
  Item items[ITEM_LIMIT + 2];
  size_t bytes = parse(slot, items) * sizeof(Item);
  if (bytes) slot->items = memcpy(take_from_arena(bytes), items, bytes);
  return slot;
}

/* Patterns are found by their text, since another string may come to have a collected one's address. */
const uh_Pattern *uh_pattern(TString *text) {
  size_t length = tsslen(text);
  if (length > MAX_PATTERN_LENGTH) return NULL;
  unsigned hash = length > LUAI_MAXSHORTLEN ? luaS_hashlongstr(text) : text->hash;
  for (unsigned at = hash;; at++) {
    uh_Pattern *slot = &cache[at % CACHE_SLOTS];
    if (!slot->text) return add_pattern(slot, text);
    if (slot->hash == hash && slot->length == length &&
        uh_are_same_bytes(slot->text, getstr(text), length))
      return slot;
  }
}

static const char *skip_balanced(const Item *item, const char *at, const char *end) {
  if (at == end || (unsigned char)*at != item->byte) return NULL;
  for (size_t depth = 1; ++at < end;) {
    if ((unsigned char)*at != item->closing_byte)
      depth += (unsigned char)*at == item->byte;
    else if (--depth == 0)
      return at + 1;
  }
  return NULL;
}

/* Returns where the items from `item` on end if they match at `at`, or null. A path that succeeds
 * passes every item, so what a failed one has captured is overwritten. */
static const char *match_items(uh_Match *match, const Item *item, const char *at) {
  const char *end = match->subject_end, *found;
  for (;; item++) {
    switch (item->kind) {
      case ONE:
        if (at == end || !accepts(item, *at++)) return NULL;
        break;
      case OPTIONAL:
        if (at < end && accepts(item, *at) && (found = match_items(match, item + 1, at + 1)))
          return found;
        break;
      case LONGEST: {
        const char *last = at;
        while (last < end && accepts(item, *last)) last++;
        if (item[1].kind == DONE) return last;
        for (; last > at; last--)
          if ((found = match_items(match, item + 1, last))) return found;
        break;
      }
      case SHORTEST:
        for (; at < end && accepts(item, *at); at++)
          if ((found = match_items(match, item + 1, at))) return found;
        break;
      case FRONTIER: /* Zero bytes lie on both sides of the subject. */
        if (accepts(item, at == match->subject ? 0 : at[-1]) || !accepts(item, *at)) return NULL;
        break;
      case OPEN: match->captures[item->capture].start = at; break;
      case CLOSE: match->captures[item->capture].end = at; break;
      case SAME_AS_CAPTURE: {
        const char *start = match->captures[item->capture].start;
        ptrdiff_t length = match->captures[item->capture].end - start;
        if (end - at < length || memcmp(at, start, (size_t)length)) return NULL;
        at += length;
        break;
      }
      case BALANCED:
        if (!(at = skip_balanced(item, at, end))) return NULL;
        break;
      case AT_END: return at == end ? at : NULL;
      case DONE: return at;
    }
  }
}

int uh_search(const uh_Pattern *pattern, uh_Match *match, const char *from, const char *last_end) {
  const Item *first = pattern->items;
  while (first->kind == OPEN) first++;
  int skips = first->kind == ONE && !pattern->is_anchored;
  for (const char *end = match->subject_end; from <= end; from++) {
    while (skips && from < end && !accepts(first, *from)) from++;
    match->start = from;
    match->end = match_items(match, pattern->items, from);
    if (match->end && match->end != last_end) return 1;
    if (pattern->is_anchored) break;
  }
  return 0;
}
