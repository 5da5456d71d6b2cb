/* The leaves of the table library.
 *
 * They read and write in the stock functions' order, because each access may move the table's
 * `alimit`, on which later results of `#` depend. One that declines puts it back. */
#define LUA_CORE
#include "lprefix.h"

#include <string.h>

#include "leaf.h"
#include "ltm.h"
#include "table.h"

typedef struct List {
  Table *table;
  int inherits; /* an absent element would go to `__index` */
  unsigned old_limit;
  lu_byte old_flags;
} List;

/* Whether the value is a table without `__len`. */
static inline int open_list(lua_State *L, const TValue *value, List *list) {
  if (!ttistable(value)) return 0;
  Table *table = hvalue(value);
  if (fasttm(L, table->metatable, TM_LEN)) return 0;
  *list = (List){table, fasttm(L, table->metatable, TM_INDEX) != NULL, table->alimit, table->flags};
  return 1;
}

static uh_Value decline(const List *list) {
  list->table->alimit = list->old_limit;
  list->table->flags = list->old_flags;
  return UH_DECLINED;
}

static inline TValue *element(const List *list, lua_Integer key) {
  Table *table = list->table;
  return l_castS2U(key) - 1 < table->alimit ? &table->array[key - 1]
                                            : (TValue *)luaH_getint(table, key);
}

/* Whether the elements from `first` to `last` can be shifted with no metamethod and no new key. Either
 * they all exist, or the array part has room up to `reach`, the highest key that is written. */
static int can_shift(const List *list, lua_Integer first, lua_Integer last, lua_Integer reach) {
  Table *table = list->table;
  if (!list->inherits && first > 0 && reach <= (lua_Integer)uh_array_size(table)) return 1;
  unsigned limit = table->alimit;
  while (first <= last && !isempty(element(list, first))) first++;
  table->alimit = limit;
  return first > last;
}

/* Copies the element at `from` to its neighbour, as a read and then a write. */
static inline void move_element(const List *list, lua_Integer from, lua_Integer to) {
  TValue moved = *element(list, from), *place = element(list, to);
  place->value_ = moved.value_;
  place->tt_ = moved.tt_;
}

UH_LEAF(insert) {
  List list;
  if (!open_list(L, args, &list) || fasttm(L, list.table->metatable, TM_NEWINDEX)) return UH_DECLINED;
  lua_Integer last = (lua_Integer)luaH_getn(list.table);
  if (last == LUA_MAXINTEGER) return decline(&list);
  lua_Integer position = last + 1;
  if (count == 3 && (!uh_to_integer(&args[1], &position) || position < 1 || position > last + 1 ||
                     !can_shift(&list, position, last, last + 1)))
    return decline(&list);

  /* Only the first store can add a key, and so fail. */
  const TValue *value = &args[count - 1], *appended = position > last ? value : element(&list, last);
  uh_set_index(L, list.table, last + 1, uh_from_tvalue(appended));
  if (l_unlikely(uh_store_failed)) return uh_store_failed = 0, UH_DECLINED;
  if (position > last) return UH_NIL;
  if (last <= (lua_Integer)list.table->alimit) {
    TValue *first = &list.table->array[position - 1];
    memmove(first + 1, first, (size_t)(last - position) * sizeof(TValue));
  } else {
    for (; last > position; last--) move_element(&list, last - 1, last);
  }
  uh_set_index(L, list.table, position, uh_from_tvalue(value));
  return UH_NIL;
}

UH_LEAF(remove) {
  List list;
  if (!open_list(L, args, &list) || fasttm(L, list.table->metatable, TM_NEWINDEX)) return UH_DECLINED;
  lua_Integer last = (lua_Integer)luaH_getn(list.table), position = last;
  if (last == LUA_MAXINTEGER || !uh_optional_integer(args, count, 1, &position) ||
      (position != last && (position < 1 || position > last + 1)) ||
      (position < last && !can_shift(&list, position, last, last)))
    return decline(&list);

  TValue *place = element(&list, position);
  uh_Value removed = uh_from_tvalue(place);
  if (removed.tag == LUA_VNIL && list.inherits) return decline(&list);
  if (position < last) {
    if (last <= (lua_Integer)list.table->alimit)
      memmove(place, place + 1, (size_t)(last - position) * sizeof(TValue));
    else
      for (; position < last; position++) move_element(&list, position + 1, position);
    place = element(&list, last);
  }
  if (!isabstkey(place)) setnilvalue(place);
  return removed;
}

UH_LEAF(concat) {
  List list;
  if (!open_list(L, args, &list)) return UH_DECLINED;
  lua_Integer first = 1, last = (lua_Integer)luaH_getn(list.table);
  int is_separated = count > 1 && !ttisnil(&args[1]);
  if ((is_separated && !ttisstring(&args[1])) || !uh_optional_integer(args, count, 2, &first) ||
      !uh_optional_integer(args, count, 3, &last) || last == LUA_MAXINTEGER)
    return decline(&list);
  is_separated = is_separated && tsslen(tsvalue(&args[1])) > 0;

  uh_Text text;
  uh_start_text(&text);
  for (; first <= last && !text.has_failed; first++) {
    uh_add_value(&text, element(&list, first));
    if (is_separated && first < last) uh_add_value(&text, &args[1]);
  }
  uh_Value result = uh_finish_text(L, &text);
  return result.tag == UH_DECLINED.tag ? decline(&list) : result;
}

UH_LEAF(unpack) {
  List list;
  lua_Integer first = 1, last;
  if (!open_list(L, args, &list) || !uh_optional_integer(args, count, 1, &first)) return UH_DECLINED;
  if (count < 3 || ttisnil(&args[2]))
    last = (lua_Integer)luaH_getn(list.table);
  else if (!uh_to_integer(&args[2], &last))
    return UH_DECLINED;
  if (first > last) return uh_give_results(0);
  if (l_castS2U(last) - l_castS2U(first) >= UH_RESULT_LIMIT) return decline(&list);

  size_t given = (size_t)(last - first) + 1;
  for (size_t i = 0; i < given; i++) {
    const TValue *value = element(&list, first + (lua_Integer)i);
    if (isempty(value) && list.inherits) return decline(&list);
    uh_put(&uh_results[i], uh_from_tvalue(value));
  }
  return uh_give_results(given);
}

UH_LEAF(rawlen) {
  UNUSED(L), UNUSED(count);
  if (ttistable(args)) return uh_integer((lua_Integer)luaH_getn(hvalue(args)));
  return ttisstring(args) ? uh_integer((lua_Integer)tsslen(tsvalue(args))) : UH_DECLINED;
}
