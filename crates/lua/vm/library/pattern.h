/* Lua's patterns, parsed once and kept, where the stock matcher parses them again at every byte. */
#pragma once

#include "leaf.h"

/* A pattern with more captures is left to the stock matcher. */
#define UH_CAPTURE_LIMIT 12

typedef struct uh_Pattern {
  unsigned hash, length;
  const char *text;
  const struct uh_Item *items; /* null for a pattern that is malformed, or too large */
  int is_anchored;             /* the items leave out the `^` */
  int is_plain;                /* `string.find` takes it for plain text */
  unsigned capture_count;
  unsigned position_captures; /* a bit for each `()` */
} uh_Pattern;

typedef struct uh_Match {
  const char *subject, *subject_end;
  const char *start, *end;
  struct {
    const char *start, *end;
  } captures[UH_CAPTURE_LIMIT];
} uh_Match;

/* Null for a long pattern. The result is valid until the next call. */
const uh_Pattern *uh_pattern(TString *text);

/* Finds the first match from `from` on that does not end at `last_end`, which may be null. The
 * pattern has items, and the match its subject. */
int uh_search(const uh_Pattern *pattern, uh_Match *match, const char *from, const char *last_end);

/* These two ask the stock matcher; see search.c. */
int uh_is_plain_pattern(const char *text, size_t length);
/* Whether a byte belongs to the class or set that lies between `start` and `end`. */
int uh_is_in_class(const char *start, const char *end, unsigned char byte);
