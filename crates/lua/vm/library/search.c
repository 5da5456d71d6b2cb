/* The stock lstrlib.c, and the leaves that search strings. They use its classes and its state of `gmatch`. */
#include "lstrlib.c"

#include "ltable.h"
#include "pattern.h"

int uh_is_plain_pattern(const char *text, size_t length) { return nospecials(text, length); }

int uh_is_in_class(const char *start, const char *end, unsigned char byte) {
  MatchState state;
  state.src_end = (const char *)&byte + 1;
  return singlematch(&state, (const char *)&byte, start, end) != 0;
}

static void set_subject(uh_Match *found, TString *subject) {
  found->subject = getstr(subject);
  found->subject_end = found->subject + tsslen(subject);
}

/* A capture, or the whole match if the pattern has none. Declines if memory has run out. */
static uh_Value capture(lua_State *L, const uh_Pattern *pattern, uh_Match *found, unsigned index) {
  int is_whole = pattern->capture_count == 0;
  const char *start = is_whole ? found->start : found->captures[index].start;
  if (pattern->position_captures >> index & 1) return uh_integer(start - found->subject + 1);
  const char *end = is_whole ? found->end : found->captures[index].end;
  return uh_string(uh_new_string(L, start, (size_t)(end - start)));
}

/* Gives the captures after the first `given` results. Without either, it gives the whole match. */
static uh_Value give_captures(lua_State *L, const uh_Pattern *pattern, uh_Match *found, size_t given) {
  for (unsigned index = 0; index < pattern->capture_count || !given; index++) {
    uh_Value value = capture(L, pattern, found, index);
    if (value.tag == UH_DECLINED.tag) return value;
    uh_put(&uh_results[given++], value);
  }
  return uh_give_results(given);
}

static uh_Value give_failure(void) {
  setnilvalue(&uh_results[0]);
  return uh_give_results(1);
}

static void set_range(const uh_Match *found) {
  setivalue(&uh_results[0], found->start - found->subject + 1);
  setivalue(&uh_results[1], found->end - found->subject);
}

static inline uh_Value search(lua_State *L, const TValue *args, size_t count, int is_find) {
  lua_Integer first = 1;
  if (!ttisstring(&args[0]) || !ttisstring(&args[1]) || !uh_optional_integer(args, count, 2, &first))
    return UH_DECLINED;
  TString *text = tsvalue(&args[1]);
  size_t length = tsslen(tsvalue(args)), offset = uh_start_offset(first, length);
  if (offset > length) return give_failure();
  uh_Match found;
  set_subject(&found, tsvalue(args));

  int is_told_plain = is_find && count > 3 && !l_isfalse(&args[3]);
  const uh_Pattern *pattern = is_told_plain ? NULL : uh_pattern(text);
  if (is_told_plain || (is_find && pattern && pattern->is_plain)) {
    found.start = lmemfind(found.subject + offset, length - offset, getstr(text), tsslen(text));
    if (!found.start) return give_failure();
    found.end = found.start + tsslen(text);
    return set_range(&found), uh_give_results(2);
  }
  if (!pattern || !pattern->items) return UH_DECLINED;
  if (!uh_search(pattern, &found, found.subject + offset, NULL)) return give_failure();
  if (is_find) set_range(&found);
  return give_captures(L, pattern, &found, is_find ? 2 : 0);
}

UH_LEAF(find) { return search(L, args, count, 1); }

UH_LEAF(match) { return search(L, args, count, 0); }

/* The function that `string.gmatch` returns, which is the first argument. The debug library may have
 * changed its upvalues. */
UH_LEAF(gmatch_step) {
  UNUSED(count);
  const TValue *text = &clCvalue(args)->upvalue[1], *holder = text + 1;
  if (!ttisstring(text) || !ttisfulluserdata(holder)) return UH_DECLINED;
  GMatchState *state = (GMatchState *)getudatamem(uvalue(holder));
  const uh_Pattern *pattern = state->p == getstr(tsvalue(text)) ? uh_pattern(tsvalue(text)) : NULL;
  /* Here a `^` is an ordinary byte. */
  if (!pattern || !pattern->items || pattern->is_anchored) return UH_DECLINED;
  uh_Match found;
  found.subject = state->ms.src_init;
  found.subject_end = state->ms.src_end;
  if (!uh_search(pattern, &found, state->src, state->lastmatch)) return uh_give_results(0);
  uh_Value first = give_captures(L, pattern, &found, 0);
  if (first.tag != UH_DECLINED.tag) state->src = state->lastmatch = found.end;
  return first;
}

static void add_range(uh_Text *text, const char *start, const char *end) {
  uh_add_bytes(text, start, (size_t)(end - start));
}

/* Adds a replacement string, with the captures that it names. */
static void add_template(uh_Text *text, TString *form, const uh_Pattern *pattern, uh_Match *found) {
  const char *at = getstr(form), *end = at + tsslen(form);
  for (const char *escape; (escape = memchr(at, '%', (size_t)(end - at))); at = escape + 2) {
    unsigned index = (unsigned)(escape[1] - '1');
    add_range(text, at, escape + (escape[1] == '%'));
    if (escape[1] == '%') continue;
    if (escape[1] == '0' || (index == 0 && pattern->capture_count == 0))
      add_range(text, found->start, found->end);
    else if (index > 8 || index >= pattern->capture_count)
      return (void)(text->has_failed = 1);
    else if (pattern->position_captures >> index & 1)
      uh_add_value(text, &uh_to_tvalue(uh_integer(found->captures[index].start - found->subject + 1)));
    else
      add_range(text, found->captures[index].start, found->captures[index].end);
  }
  add_range(text, at, end);
}

/* With a string, or with a table that has no metatable and is not indexed by positions. */
UH_LEAF(gsub) {
  lua_Integer most = LUA_MAXINTEGER, matches = 0;
  if (!ttisstring(&args[0]) || !ttisstring(&args[1]) || !uh_optional_integer(args, count, 3, &most))
    return UH_DECLINED;
  const uh_Pattern *pattern = uh_pattern(tsvalue(&args[1]));
  Table *table = ttistable(&args[2]) ? hvalue(&args[2]) : NULL;
  if (!pattern || !pattern->items ||
      (table ? table->metatable || pattern->position_captures : !ttisstring(&args[2])))
    return UH_DECLINED;
  if (pattern->is_anchored && most > 1) most = 1;

  uh_Match found;
  set_subject(&found, tsvalue(args));
  const char *copied = found.subject, *last_end = NULL;
  int has_changed = 0;
  uh_Text text;
  uh_start_text(&text);
  for (; matches < most && !text.has_failed; matches++, last_end = found.end) {
    if (!uh_search(pattern, &found, last_end ? last_end : found.subject, last_end)) break;
    const TValue *replacement = &args[2];
    if (table) {
      TValue key = uh_to_tvalue(capture(L, pattern, &found, 0));
      text.has_failed = !ttisstring(&key);
      if (text.has_failed || (replacement = luaH_getstr(table, tsvalue(&key)), l_isfalse(replacement)))
        continue;
    }
    add_range(&text, copied, found.start);
    if (table)
      uh_add_value(&text, replacement);
    else
      add_template(&text, tsvalue(replacement), pattern, &found);
    copied = found.end;
    has_changed = 1;
  }
  if (has_changed) add_range(&text, copied, found.subject_end);
  uh_Value result = has_changed || text.has_failed ? uh_finish_text(L, &text) : uh_from_tvalue(args);
  if (result.tag == UH_DECLINED.tag) return result;
  uh_put(&uh_results[0], result);
  setivalue(&uh_results[1], matches);
  return uh_give_results(2);
}
