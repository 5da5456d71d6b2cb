/* Making strings: from bytes, from numbers, and by `..`. */
#define LUA_CORE
#include "lprefix.h"

#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "leaf.h"
#include "ltm.h"
#include "table.h"

/* A string up to this length fits the reserve, so making it cannot fail. */
#define SMALL_STRING 256
/* The longest text of a number, with room for a terminator. */
#define NUMBER_BYTES 48

TString *uh_characters[256], *uh_type_names[LUA_NUMTYPES], *uh_names[UH_NAME_COUNT];

void uh_make_characters(lua_State *L) {
  for (int code = 0; code < 256; code++) {
    char byte = (char)code;
    uh_characters[code] = luaS_newlstr(L, &byte, 1);
    luaC_fix(L, obj2gco(uh_characters[code]));
  }
}

void uh_make_names(lua_State *L) {
  static const char *const texts[] = {"false", "true", "integer", "float", "__tostring", "__metatable"};
  for (int name = 0; name < UH_NAME_COUNT; name++) uh_names[name] = uh_permanent_string(L, texts[name]);
  for (int type = 0; type < LUA_NUMTYPES; type++)
    uh_type_names[type] = uh_permanent_string(L, ttypename(type));
}

/* When memory runs out, the reserve serves one small string. After that none is made, since nothing
 * bounds how many strings code would ask for before its next poll. */
static inline int is_short_of_memory(void) { return uh_suspended & UH_SHORT_OF_MEMORY; }

typedef struct LongString {
  size_t length;
  TString *made;
} LongString;

static void make_long_string(lua_State *L, void *data) {
  LongString *string = data;
  string->made = luaS_createlngstrobj(L, string->length);
}

/* A long string whose bytes the caller writes, or null. */
static TString *new_long_string(lua_State *L, size_t length) {
  LongString string = {length, NULL};
  if (is_short_of_memory()) return NULL;
  if (length <= SMALL_STRING)
    uh_allocating(L, make_long_string(L, &string));
  else
    uh_try_allocating(L, make_long_string, &string);
  return string.made;
}

/* Finds or adds a string in the VM's table of short strings. Unlike the stock function, it compares
 * hashes before bytes, and allocates straight from the pool. */
static inline TString *intern(lua_State *L, const char *bytes, size_t length) {
  global_State *g = G(L);
  unsigned hash = luaS_hash(bytes, length, g->seed);
  TString **chain = &g->strt.hash[lmod(hash, g->strt.size)], *string;
  for (string = *chain; string; string = string->u.hnext) {
    if (string->hash != hash || string->shrlen != length) continue;
    if (!uh_are_same_bytes(getshrstr(string), bytes, length)) continue;
    /* The collector has found it dead but not yet swept it, so it is revived. */
    if (isdead(g, string)) changewhite(string);
    return string;
  }
  if (l_unlikely(is_short_of_memory())) return NULL;
  if (l_unlikely(g->strt.nuse >= g->strt.size)) {
    uh_allocating(L, string = luaS_newlstr(L, bytes, length));
    return string;
  }
  string = (TString *)uh_new_object(L, LUA_VSHRSTR, sizelstring(length));
  uh_count_as_vm_bytes(sizelstring(length));
  string->extra = 0;
  string->shrlen = (lu_byte)length;
  string->hash = hash;
  string->u.hnext = *chain;
  uh_copy_bytes(getshrstr(string), bytes, length);
  getshrstr(string)[length] = 0;
  g->strt.nuse++;
  return *chain = string;
}

TString *uh_new_string(lua_State *L, const char *bytes, size_t length) {
  if (length == 1) return uh_characters[(unsigned char)bytes[0]];
  if (length <= LUAI_MAXSHORTLEN) return intern(L, bytes, length);
  TString *string = new_long_string(L, length);
  if (string) memcpy(getlngstr(string), bytes, length);
  return string;
}

static size_t write_integer(lua_Integer number, char *bytes) {
  lua_Unsigned size = number < 0 ? -(lua_Unsigned)number : (lua_Unsigned)number;
  size_t length = 1 + (number < 0);
  for (lua_Unsigned rest = size; rest >= 10; rest /= 10) length++;
  char *digit = bytes + length;
  bytes[0] = '-';
  do *--digit = (char)('0' + size % 10);
  while (size /= 10);
  return length;
}

/* Writes a float that is the nearest one to a decimal with at most 8 digits before the point and 6 after.
 * Lua's `%.14g` prints exactly that decimal. Returns 0 for any other float. */
static size_t write_short_float(lua_Number real, char *bytes) {
  lua_Number size = fabs(real);
  /* Smaller numbers are written with an exponent. */
  if (!(size >= 1e-4 && size < 1e8)) return 0;
  lua_Integer millionths = (lua_Integer)(size * 1e6 + 0.5);
  if ((lua_Number)millionths / 1e6 != size || strcmp(localeconv()->decimal_point, ".")) return 0;
  bytes[0] = '-';
  size_t point = (real < 0) + write_integer(millionths / 1000000, bytes + (real < 0));
  size_t length = point + write_integer(1000000 + millionths % 1000000, bytes + point);
  bytes[point] = '.';
  while (length > point + 2 && bytes[length - 1] == '0') length--;
  return length;
}

/* Writes a number as `tostring` does, and returns its length. */
static size_t write_number(const TValue *number, char bytes[NUMBER_BYTES]) {
  if (ttisinteger(number)) return write_integer(ivalue(number), bytes);
  size_t length = write_short_float(fltvalue(number), bytes);
  if (length) return length;
  length = (size_t)lua_number2str(bytes, NUMBER_BYTES, fltvalue(number));
  if (strspn(bytes, "-0123456789") < length) return length;
  bytes[length] = lua_getlocaledecpoint();
  bytes[length + 1] = '0';
  return length + 2;
}

__attribute__((noinline))
static int grow_text(uh_Text *text, size_t more) {
  int is_initial = text->bytes == text->initial;
  size_t room = 2 * text->length + more;
  char *bytes = text->has_failed ? NULL : realloc(is_initial ? NULL : text->bytes, room);
  if (!bytes) return text->has_failed = 1, 0;
  text->bytes = is_initial ? memcpy(bytes, text->initial, text->length) : bytes;
  text->room = room;
  return 1;
}

void uh_add_bytes(uh_Text *text, const char *bytes, size_t length) {
  if (l_unlikely(length > text->room - text->length) && !grow_text(text, length)) return;
  uh_copy_bytes(text->bytes + text->length, bytes, length);
  text->length += length;
}

void uh_add_value(uh_Text *text, const TValue *value) {
  char digits[NUMBER_BYTES];
  if (l_likely(ttisstring(value)))
    uh_add_bytes(text, getstr(tsvalue(value)), tsslen(tsvalue(value)));
  else if (ttisnumber(value))
    uh_add_bytes(text, digits, write_number(value, digits));
  else
    text->has_failed = 1;
}

uh_Value uh_finish_text(lua_State *L, uh_Text *text) {
  TString *string = text->has_failed ? NULL : uh_new_string(L, text->bytes, text->length);
  if (text->bytes != text->initial) free(text->bytes);
  return uh_string(string);
}

/* Whether the value is nil, a boolean, a number or a string, and has no `__tostring`. */
static int has_plain_text(lua_State *L, const TValue *value) {
  int is_plain_type = ttisstring(value) || ttisnumber(value) || ttisboolean(value) || ttisnil(value);
  Table *metatable = is_plain_type ? G(L)->mt[ttype(value)] : NULL;
  return is_plain_type && (!metatable || isempty(uh_find_name(metatable, uh_names[UH_TOSTRING])));
}

UH_LEAF(tostring) {
  UNUSED(count);
  char digits[NUMBER_BYTES];
  if (!has_plain_text(L, args)) return UH_DECLINED;
  if (ttisnumber(args)) return uh_string(uh_new_string(L, digits, write_number(args, digits)));
  if (ttisboolean(args)) return uh_string(uh_names[ttistrue(args) ? UH_TRUE_NAME : UH_FALSE_NAME]);
  return uh_string(ttisnil(args) ? uh_type_names[LUA_TNIL] : tsvalue(args));
}

/* The operator `..`. A long result is written in place, since `s = s .. x` would otherwise copy twice. */
UH_LEAF(concatenate) {
  char digits[UH_ARGUMENT_LIMIT][NUMBER_BYTES], short_bytes[LUAI_MAXSHORTLEN];
  size_t lengths[UH_ARGUMENT_LIMIT], total = 0;
  for (size_t i = 0; i < count; total += lengths[i++]) {
    if (l_likely(ttisstring(&args[i])))
      lengths[i] = tsslen(tsvalue(&args[i]));
    else if (ttisnumber(&args[i]))
      lengths[i] = write_number(&args[i], digits[i]);
    else
      return UH_DECLINED;
  }
  /* If all the other operands are empty, stock Lua gives the same string object, as `%p` would show. */
  for (size_t i = 0; i < count; i++)
    if (lengths[i] == total && ttisstring(&args[i])) return uh_string(tsvalue(&args[i]));

  TString *string = NULL;
  if (total > LUAI_MAXSHORTLEN && !(string = new_long_string(L, total))) return UH_DECLINED;
  char *end = string ? getlngstr(string) : short_bytes;
  for (size_t i = 0; i < count; end += lengths[i++])
    uh_copy_bytes(end, ttisstring(&args[i]) ? getstr(tsvalue(&args[i])) : digits[i], lengths[i]);
  return uh_string(string ? string : uh_new_string(L, short_bytes, total));
}
