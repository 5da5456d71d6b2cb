/* The leaves of the string library that take no pattern, and the order of strings. */
#define LUA_CORE
#include "lprefix.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "leaf.h"

/* `string.rep` leaves longer results to the stock function, which knows when they are too long. */
#define LONGEST_REPETITION ((size_t)1 << 20)

/* The offset just past a range, from the position of its last byte as the library takes it. */
static size_t end_offset(lua_Integer position, size_t length) {
  if (position >= 0) return (size_t)position < length ? (size_t)position : length;
  size_t from_end = -(size_t)position;
  return from_end <= length ? length + 1 - from_end : 0;
}

uh_Value uh_substring(lua_State *L, TString *string, lua_Integer first, lua_Integer last) {
  size_t length = tsslen(string);
  size_t start = uh_start_offset(first, length), end = end_offset(last, length);
  if (start >= end) start = end;
  return uh_string(uh_new_string(L, getstr(string) + start, end - start));
}

UH_LEAF(sub) {
  lua_Integer first, last = -1;
  if (!ttisstring(args) || !uh_to_integer(&args[1], &first) ||
      !uh_optional_integer(args, count, 2, &last))
    return UH_DECLINED;
  return uh_substring(L, tsvalue(args), first, last);
}

UH_LEAF(byte) {
  UNUSED(L);
  lua_Integer first = 1;
  if (!ttisstring(args) || !uh_optional_integer(args, count, 1, &first)) return UH_DECLINED;
  lua_Integer last = first;
  if (!uh_optional_integer(args, count, 2, &last)) return UH_DECLINED;
  size_t length = tsslen(tsvalue(args)), given = 0;
  size_t start = uh_start_offset(first, length), end = end_offset(last, length);
  if (start < end && end - start > UH_RESULT_LIMIT) return UH_DECLINED;
  for (; start < end; start++, given++)
    setivalue(&uh_results[given], (unsigned char)getstr(tsvalue(args))[start]);
  return uh_give_results(given);
}

UH_LEAF(char) {
  uh_Text text;
  uh_start_text(&text);
  for (; text.length < count; text.length++) {
    lua_Integer code;
    if (!uh_to_integer(&args[text.length], &code) || (lua_Unsigned)code > 255) return UH_DECLINED;
    text.bytes[text.length] = (char)code;
  }
  return uh_finish_text(L, &text);
}

UH_LEAF(rep) {
  lua_Integer times;
  int is_separated = count > 2 && !ttisnil(&args[2]);
  if (!ttisstring(args) || !uh_to_integer(&args[1], &times) || (is_separated && !ttisstring(&args[2])))
    return UH_DECLINED;
  size_t period = tsslen(tsvalue(args)) + (is_separated ? tsslen(tsvalue(&args[2])) : 0);
  if (times > (lua_Integer)(LONGEST_REPETITION / (period + 1))) return UH_DECLINED;
  uh_Text text;
  uh_start_text(&text);
  for (; times > 0; times--) {
    uh_add_value(&text, args);
    if (is_separated && times > 1) uh_add_value(&text, &args[2]);
  }
  return uh_finish_text(L, &text);
}

static inline uh_Value change_case(lua_State *L, const TValue *string, int is_upper) {
  uh_Text text;
  uh_start_text(&text);
  uh_add_value(&text, string);
  for (unsigned char *at = (unsigned char *)text.bytes, *end = at + text.length; at < end; at++)
    *at = (unsigned char)(is_upper ? toupper(*at) : tolower(*at));
  return uh_finish_text(L, &text);
}

UH_LEAF(lower) { return UNUSED(count), change_case(L, args, 0); }

UH_LEAF(upper) { return UNUSED(count), change_case(L, args, 1); }

UH_LEAF(less) {
  UNUSED(count);
  if (!ttisstring(&args[0]) || !ttisstring(&args[1])) return UH_DECLINED;
  return uh_boolean(luaV_lessthan(L, &args[0], &args[1]));
}

UH_LEAF(less_or_equal) {
  UNUSED(count);
  if (!ttisstring(&args[0]) || !ttisstring(&args[1])) return UH_DECLINED;
  return uh_boolean(luaV_lessequal(L, &args[0], &args[1]));
}

UH_LEAF(tostring);

/* The most flags of a directive that is handled here. */
#define FLAG_LIMIT 4

static const char *skip_two_digits(const char *at) {
  for (int left = 2; left > 0 && *at >= '0' && *at <= '9'; left--) at++;
  return at;
}

/* Adds a value as the directive after a `%` says, and returns where that ends. Fails the text for
 * what is rare or wrong. The format ends in a zero byte. */
static const char *add_formatted(lua_State *L, uh_Text *text, const char *directive,
                                 const TValue *value) {
  size_t flags = *directive > '0' ? 0 : strspn(directive, "-+ #0");
  const char *letter = skip_two_digits(directive + flags);
  if (*letter == '.') letter = skip_two_digits(letter + 1);
  size_t modifiers = (size_t)(letter - directive);
  if (flags > FLAG_LIMIT) return text->has_failed = 1, letter;

  /* The longest result is the greatest float with 99 decimals. */
  char format[16] = "%", printed[512];
  char *ending = (char *)memcpy(format + 1, directive, modifiers) + modifiers;
  int length = -1;
  TValue converted;
  lua_Integer integer;
  switch (*letter) {
    case 'd': case 'i': case 'x': case 'X': {
      int is_decimal = *letter == 'd' || *letter == 'i';
      if (!uh_to_integer(value, &integer)) break;
      setivalue(&converted, integer);
      if (is_decimal && !modifiers) return uh_add_value(text, &converted), letter + 1;
      if (strspn(directive, is_decimal ? "-+ 0" : "-#0") < flags) break;
      strcpy(ending, LUA_INTEGER_FRMLEN)[sizeof LUA_INTEGER_FRMLEN - 1] = *letter;
      length = snprintf(printed, sizeof printed, format, (LUAI_UACINT)integer);
      break;
    }
    case 'e': case 'f': case 'g':
      *ending = *letter;
      if (ttisnumber(value)) length = snprintf(printed, sizeof printed, format, nvalue(value));
      break;
    case 'c':
      if (modifiers || !uh_to_integer(value, &integer)) break;
      printed[0] = (char)integer;
      length = 1;
      break;
    case 's': {
      converted = uh_to_tvalue(uh_leaf_tostring(L, value, 1));
      if (!modifiers) return uh_add_value(text, &converted), letter + 1;
      if (!ttisshrstring(&converted) || strspn(directive, "-") < flags) break;
      const char *bytes = getstr(tsvalue(&converted));
      *ending = 's';
      if (strlen(bytes) == tsslen(tsvalue(&converted)))
        length = snprintf(printed, sizeof printed, format, bytes);
      break;
    }
  }
  if (length < 0) return text->has_failed = 1, letter;
  return uh_add_bytes(text, printed, (size_t)length), letter + 1;
}

UH_LEAF(format) {
  if (!ttisstring(args)) return UH_DECLINED;
  const char *at = getstr(tsvalue(args)), *end = at + tsslen(tsvalue(args));
  size_t used = 1;
  uh_Text text;
  uh_start_text(&text);
  for (const char *percent; !text.has_failed && (percent = memchr(at, '%', (size_t)(end - at)));) {
    int is_literal = percent[1] == '%';
    uh_add_bytes(&text, at, (size_t)(percent - at) + is_literal);
    if (is_literal)
      at = percent + 2;
    else if (used < count)
      at = add_formatted(L, &text, percent + 1, &args[used++]);
    else
      text.has_failed = 1;
  }
  uh_add_bytes(&text, at, (size_t)(end - at));
  return uh_finish_text(L, &text);
}
