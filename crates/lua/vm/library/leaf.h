/* Library functions and operators that compiled code calls without a frame.
 *
 * A *leaf* does what the stock function does for the usual arguments, and neither collects, throws,
 * calls Lua nor touches the stack. For anything else (an error, a metamethod, a shortage of memory)
 * it *declines*: it has no effect, and the code exits so that the stock function runs. */
#pragma once

#include <string.h>

#include "allocate.h"
#include "jit.h"
#include "lstring.h"
#include "lvm.h"

/* Returns the first result, or nil if there is none. src/leaves.rs lists the leaves, with the number
 * of arguments that each may count on. */
#define UH_LEAF(name) uh_Value uh_leaf_##name(lua_State *L, const TValue *args, size_t count)

/* src/leaves.rs has the same limits, and a test that compares them. */
#define UH_ARGUMENT_LIMIT 32
#define UH_MATH_ARGUMENT_LIMIT 8
#define UH_RESULT_LIMIT 32
#define UH_PADDED_RESULTS 8

/* All results of the last leaf that may have several, and then UH_PADDED_RESULTS nils. */
extern TValue uh_results[UH_RESULT_LIMIT + UH_PADDED_RESULTS];
extern size_t uh_result_count;

/* Writes the two fields apart, since the processor cannot forward them to a load of the whole. */
static inline void uh_put(TValue *place, uh_Value value) {
  place->value_.i = (lua_Integer)value.bits;
  place->tt_ = (lu_byte)value.tag;
}

/* Most strings are a few bytes, for which a call of `memcmp` or `memcpy` costs more than the work.
 * These two cover a range with words that may overlap. */
#define UH_LOAD(type, address) ({ type word_; memcpy(&word_, address, sizeof word_); word_; })
#define UH_ENDS_ARE_SAME(type, a, b, length)                                                       \
  (UH_LOAD(type, a) == UH_LOAD(type, b) &&                                                         \
   UH_LOAD(type, a + length - sizeof(type)) == UH_LOAD(type, b + length - sizeof(type)))
#define UH_COPY_ENDS(size, to, from, length)                                                       \
  (memcpy(to, from, size), memcpy(to + length - size, from + length - size, size))

static inline int uh_are_same_bytes(const char *a, const char *b, size_t length) {
  if (length > 16) return !memcmp(a, b, length);
  if (length >= 8) return UH_ENDS_ARE_SAME(uint64_t, a, b, length);
  if (length >= 4) return UH_ENDS_ARE_SAME(uint32_t, a, b, length);
  if (length >= 2) return UH_ENDS_ARE_SAME(uint16_t, a, b, length);
  return length == 0 || *a == *b;
}

static inline void uh_copy_bytes(char *to, const char *from, size_t length) {
  if (length > 16) memcpy(to, from, length);
  else if (length >= 8) UH_COPY_ENDS(8, to, from, length);
  else if (length >= 4) UH_COPY_ENDS(4, to, from, length);
  else if (length >= 2) UH_COPY_ENDS(2, to, from, length);
  else if (length == 1) *to = *from;
}

/* Ends a leaf that has put this many values in `uh_results`. */
static inline uh_Value uh_give_results(size_t count) {
  uh_result_count = count;
#pragma GCC unroll 8
  for (size_t i = 0; i < UH_PADDED_RESULTS; i++) setnilvalue(&uh_results[count + i]);
  return uh_from_tvalue(&uh_results[0]);
}

static inline uh_Value uh_integer(lua_Integer number) {
  return (uh_Value){(uint64_t)number, LUA_VNUMINT};
}

static inline uh_Value uh_boolean(int truth) { return (uh_Value){0, truth ? LUA_VTRUE : LUA_VFALSE}; }

/* Declines for a string that could not be made. */
static inline uh_Value uh_string(TString *string) {
  return string ? (uh_Value){(uintptr_t)string, ctb(string->tt)} : UH_DECLINED;
}

/* Whether the value is a number that equals an integer. */
static inline int uh_to_integer(const TValue *value, lua_Integer *integer) {
  if (l_likely(ttisinteger(value))) return *integer = ivalue(value), 1;
  return ttisfloat(value) && luaV_flttointeger(fltvalue(value), integer, F2Ieq);
}

/* The same for an argument that may be nil or missing, and then leaves `*integer` as it is. */
static inline int uh_optional_integer(const TValue *args, size_t count, size_t position,
                                      lua_Integer *integer) {
  return position >= count || ttisnil(&args[position]) || uh_to_integer(&args[position], integer);
}

/* The offset at which a range of a string begins, from its position as the library takes it. It may
 * lie past the end. */
static inline size_t uh_start_offset(lua_Integer position, size_t length) {
  if (position > 0) return (size_t)position - 1;
  size_t from_end = -(size_t)position;
  return from_end - 1 < length ? length - from_end : 0;
}

/* The strings of one byte, which are never collected. */
extern TString *uh_characters[256];
/* Must come before any string of one byte is made. */
void uh_make_characters(lua_State *L);
/* By basic type, what `type` gives. */
extern TString *uh_type_names[LUA_NUMTYPES];
/* The other strings that leaves use. */
enum { UH_FALSE_NAME, UH_TRUE_NAME, UH_INTEGER, UH_FLOAT, UH_TOSTRING, UH_METATABLE, UH_NAME_COUNT };
extern TString *uh_names[UH_NAME_COUNT];
void uh_make_names(lua_State *L);

/* Null if memory has run out. */
TString *uh_new_string(lua_State *L, const char *bytes, size_t length);

/* A string under construction. After a failed allocation it takes nothing more. */
typedef struct uh_Text {
  char *bytes;
  size_t length, room;
  int has_failed;
  char initial[1024];
} uh_Text;

static inline void uh_start_text(uh_Text *text) {
  text->bytes = text->initial;
  text->room = sizeof text->initial;
  text->length = text->has_failed = 0;
}

void uh_add_bytes(uh_Text *text, const char *bytes, size_t length);
/* Adds a string or a number. Any other value fails the text. */
void uh_add_value(uh_Text *text, const TValue *value);
/* Frees the text, and gives its string, or declines if it has failed. */
uh_Value uh_finish_text(lua_State *L, uh_Text *text);
