/* A C module that uses the API in ways that the JIT must notice. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/time.h>

#include "lauxlib.h"
#include "lualib.h"

typedef struct Job {
  lua_State *state;
  pthread_t thread;
  int has_thread;
} Job;

static void *call_top(void *state) {
  lua_pcall(state, 0, 1, 0);
  return NULL;
}

/* spawn(source, on_thread) runs source in a new state that shares this one's allocator. */
static int spawn(lua_State *L) {
  void *data;
  lua_Alloc allocator = lua_getallocf(L, &data);
  Job *job = lua_newuserdatauv(L, sizeof(Job), 0);
  job->state = lua_newstate(allocator, data);
  job->has_thread = lua_toboolean(L, 2);
  luaL_openlibs(job->state);
  luaL_loadstring(job->state, luaL_checkstring(L, 1));
  if (job->has_thread)
    pthread_create(&job->thread, NULL, call_top, job->state);
  else
    call_top(job->state);
  return 1;
}

/* join(job) gives its result as a string. */
static int join(lua_State *L) {
  Job *job = lua_touserdata(L, 1);
  if (job->has_thread) pthread_join(job->thread, NULL);
  lua_pushstring(L, luaL_tolstring(job->state, -1, NULL));
  lua_close(job->state);
  return 1;
}

/* on_thread(f) calls f in this state, on another thread, and waits for it. */
static int on_thread(lua_State *L) {
  pthread_t thread;
  pthread_create(&thread, NULL, call_top, L);
  pthread_join(thread, NULL);
  return 1;
}

static lua_Integer bytes_used, bytes_allowed, tables_made;

/* It calls the C library directly, as stock Lua's own allocator allows. */
static void *limited(void *data, void *block, size_t old_size, size_t size) {
  (void)data;
  lua_Integer growth = (lua_Integer)size - (block ? (lua_Integer)old_size : 0);
  if (growth > 0 && growth > bytes_allowed - bytes_used) return NULL;
  tables_made += !block && old_size == LUA_TTABLE;
  bytes_used += growth;
  if (size > 0) return realloc(block, size);
  free(block);
  return NULL;
}

static void limit_memory(lua_State *L, lua_Integer bytes) {
  bytes_allowed = bytes;
  bytes_used = (lua_Integer)lua_gc(L, LUA_GCCOUNT) * 1024 + lua_gc(L, LUA_GCCOUNTB);
  tables_made = 0;
  lua_setallocf(L, limited, NULL);
}

/* install(bytes) limits memory for good. */
static int install(lua_State *L) {
  limit_memory(L, luaL_checkinteger(L, 1));
  /* The allocator is still called after `lua_close` has closed the libraries, so keep this one. */
  lua_getfield(L, LUA_REGISTRYINDEX, "_CLIBS");
  lua_pushnil(L);
  lua_setmetatable(L, -2);
  return 0;
}

/* with_allocator(f, bytes) calls f under that limit, and gives the number of tables that it made. */
static int with_allocator(lua_State *L) {
  void *data;
  lua_Alloc before = lua_getallocf(L, &data);
  limit_memory(L, luaL_checkinteger(L, 2));
  lua_pushvalue(L, 1);
  lua_call(L, 0, 0);
  lua_setallocf(L, before, data);
  lua_pushinteger(L, tables_made);
  return 1;
}

static int bytes_in_use(lua_State *L) {
  lua_pushinteger(L, bytes_used);
  return 1;
}

/* set_first_local(value) changes the caller's first local. */
static int set_first_local(lua_State *L) {
  lua_Debug caller;
  if (lua_getstack(L, 1, &caller)) lua_setlocal(L, &caller, 1);
  return 0;
}

/* set_field(table, name, value, is_raw) */
static int set_field(lua_State *L) {
  int is_raw = lua_toboolean(L, 4);
  lua_settop(L, 3);
  is_raw ? lua_rawset(L, 1) : lua_setfield(L, 1, lua_tostring(L, 2));
  return 0;
}

static lua_State *watched;

static void stop(lua_State *L, lua_Debug *where) {
  (void)where;
  lua_sethook(L, NULL, 0, 0);
  lua_pushliteral(L, "stopped");
  lua_error(L);
}

static void on_alarm(int number) {
  (void)number;
  lua_sethook(watched, stop, LUA_MASKCOUNT, 100);
}

/* stop_after(milliseconds) of CPU time raises an error in this coroutine. */
static int stop_after(lua_State *L) {
  struct itimerval timer = {.it_value = {.tv_usec = 1000 * luaL_checkinteger(L, 1)}};
  watched = L;
  signal(SIGVTALRM, on_alarm);
  setitimer(ITIMER_VIRTUAL, &timer, NULL);
  return 0;
}

/* starved(f) calls f, protected, while the system grants no memory, not even what was just returned
 * to it. It is as if another thread took all that there is. Gives the error. */
static int starved(lua_State *L) {
  struct rlimit before;
  getrlimit(RLIMIT_DATA, &before);
  setrlimit(RLIMIT_DATA, &(struct rlimit){1, before.rlim_max});
  lua_pcall(L, 0, 0, 0);
  setrlimit(RLIMIT_DATA, &before);
  return 1;
}

int luaopen_module(lua_State *L) {
  static const luaL_Reg functions[] = {{"spawn", spawn},
                                       {"join", join},
                                       {"on_thread", on_thread},
                                       {"install", install},
                                       {"with_allocator", with_allocator},
                                       {"bytes_in_use", bytes_in_use},
                                       {"set_first_local", set_first_local},
                                       {"set_field", set_field},
                                       {"stop_after", stop_after},
                                       {"starved", starved},
                                       {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
