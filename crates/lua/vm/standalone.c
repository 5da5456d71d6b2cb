/* Creates the VM and runs a command line as the `lua` program does. */
#define LUA_LIB
#include "lprefix.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "allocate.h"
#include "enter.h"
#include "lauxlib.h"
#include "lualib.h"
#include "library/leaf.h"
#include "pacing.h"
#include "protect.h"

typedef struct uh_Action {
  int option; /* 'e', 'l' or 'W' */
  const char *argument;
} uh_Action;

typedef struct uh_Command {
  const char *const *words;
  const uh_Action *actions;
  int word_count, action_count;
  int script; /* its index in `words`, or 0 */
  int reads_standard_input, ignores_environment, shows_version, only_compiles;
} uh_Command;

/* build.rs makes this the seed of every state's string hashes. */
unsigned uh_hash_seed;
const char uh_lua_copyright[] = LUA_COPYRIGHT;

void uh_on_library(const char *name, lua_CFunction function);
void uh_on_start(lua_State *L);
int uh_on_loaded(lua_State *L, Proto *p);

/* Tells the JIT the address of every library function, before a script can replace any. */
static void announce_libraries(lua_State *L) {
  static const char *const libraries[] = {LUA_GNAME, LUA_MATHLIBNAME, LUA_STRLIBNAME,
                                          LUA_TABLIBNAME};
  for (size_t i = 0; i < sizeof libraries / sizeof *libraries; i++) {
    lua_getglobal(L, libraries[i]);
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 2)) {
      const char *name = lua_pushfstring(L, "%s.%s", libraries[i], lua_tostring(L, -2));
      if (lua_iscfunction(L, -2)) uh_on_library(name, lua_tocfunction(L, -2));
    }
    lua_pop(L, 1);
  }
  lua_getglobal(L, "pcall");
  uh_library_pcall = lua_tocfunction(L, -1);
  lua_pop(L, 1);
  lua_getglobal(L, "ipairs");
  lua_newtable(L);
  lua_call(L, 1, 1);
  uh_on_library("ipairs step", lua_tocfunction(L, -1));
  lua_pushliteral(L, "");
  lua_getfield(L, -1, "gmatch");
  lua_insert(L, -2);
  lua_pushliteral(L, "");
  lua_call(L, 2, 1);
  uh_on_library("gmatch step", lua_tocfunction(L, -1));
  lua_pop(L, 2);
}

/* A short string that is never collected. */
TString *uh_permanent_string(lua_State *L, const char *text) {
  lua_pushstring(L, text);
  TString *string = tsvalue(s2v(L->top.p - 1));
  luaL_ref(L, LUA_REGISTRYINDEX);
  return string;
}

static int add_traceback(lua_State *L) {
  const char *message = lua_tostring(L, 1);
  if (!message && luaL_callmeta(L, 1, "__tostring") && lua_type(L, -1) == LUA_TSTRING) return 1;
  if (!message) message = lua_pushfstring(L, "(error object is a %s value)", luaL_typename(L, 1));
  luaL_traceback(L, L, message, 1);
  return 1;
}

static lua_State *interruptible;

static void handle_interrupts(void (*handler)(int)) {
  struct sigaction action = {.sa_handler = handler};
  sigemptyset(&action.sa_mask);
  sigaction(SIGINT, &action, NULL);
}

static void raise_interruption(lua_State *L, lua_Debug *where) {
  (void)where;
  lua_sethook(L, NULL, 0, 0);
  luaL_error(L, "interrupted!");
}

/* Setting a hook is all that a signal handler may do. A second Ctrl-C ends the process. */
static void on_interrupt(int number) {
  (void)number;
  handle_interrupts(SIG_DFL);
  int every_event = LUA_MASKCALL | LUA_MASKRET | LUA_MASKLINE | LUA_MASKCOUNT;
  lua_sethook(interruptible, raise_interruption, every_event, 1);
}

/* Calls the function under `arguments` values, unless loading it failed. */
static int call(lua_State *L, int status, int arguments, int results) {
  if (status != LUA_OK) return status;
  int handler = lua_gettop(L) - arguments;
  lua_pushcfunction(L, add_traceback);
  lua_insert(L, handler);
  interruptible = L;
  handle_interrupts(on_interrupt);
  status = lua_pcall(L, arguments, results, handler);
  handle_interrupts(SIG_DFL);
  lua_remove(L, handler);
  return status;
}

static int run_text(lua_State *L, const char *text, const char *name) {
  return call(L, luaL_loadbuffer(L, text, strlen(text), name), 0, 0);
}

static int run_initialization(lua_State *L) {
  const char *name = getenv("LUA_INIT_5_4") ? "=LUA_INIT_5_4" : "=LUA_INIT";
  const char *text = getenv(name + 1);
  if (!text) return LUA_OK;
  return *text == '@' ? call(L, luaL_loadfile(L, text + 1), 0, 0) : run_text(L, text, name);
}

/* `request` is `module` or `global=module`. */
static int require_into_global(lua_State *L, const char *request) {
  const char *equals = strchr(request, '=');
  size_t length = strcspn(request, equals ? "=" : "-");
  const char *global = lua_pushlstring(L, request, length);
  lua_getglobal(L, "require");
  lua_pushstring(L, equals ? equals + 1 : request);
  int status = call(L, LUA_OK, 1, 1);
  if (status == LUA_OK) lua_setglobal(L, global);
  return status;
}

static int run_action(lua_State *L, const uh_Action *action) {
  if (action->option == 'e') return run_text(L, action->argument, "=(command line)");
  if (action->option == 'l') return require_into_global(L, action->argument);
  lua_warning(L, "@on", 0);
  return LUA_OK;
}

static int run_script(lua_State *L, const uh_Command *command) {
  const char *path = command->reads_standard_input ? NULL : command->words[command->script];
  int status = luaL_loadfile(L, path);
  if (status != LUA_OK) return status;
  if (lua_getglobal(L, "arg") != LUA_TTABLE) luaL_error(L, "'arg' is not a table");
  int table = lua_gettop(L), count = command->script ? (int)luaL_len(L, table) : 0;
  luaL_checkstack(L, count + 3, "too many arguments to script");
  for (int i = 1; i <= count; i++) lua_rawgeti(L, table, i);
  lua_remove(L, table);
  return call(L, LUA_OK, count, 0);
}

static int compile_scripts(lua_State *L, const uh_Command *command) {
  if (!uh_has_stack(uh_stack_address())) luaL_error(L, "the stack is too small for the compiler");
  for (int i = command->script; i < command->word_count; i++, lua_pop(L, 1)) {
    int status = luaL_loadfile(L, command->words[i]);
    if (status != LUA_OK) return status;
    if (!uh_on_loaded(L, clLvalue(s2v(L->top.p - 1))->p)) {
      lua_pushfstring(L, "%s: not every function compiled", command->words[i]);
      return LUA_ERRRUN;
    }
  }
  return LUA_OK;
}

static int run_command(lua_State *L) {
  const uh_Command *command = lua_touserdata(L, 1);
  if (command->shows_version) puts(LUA_COPYRIGHT);
  if (command->ignores_environment) {
    lua_pushboolean(L, 1);
    lua_setfield(L, LUA_REGISTRYINDEX, "LUA_NOENV");
  }
  uh_make_characters(L);
  luaL_openlibs(L);
  uh_make_names(L);
  announce_libraries(L);
  uh_on_start(L);
  uh_start_pacing(L);
  lua_newtable(L);
  for (int i = 0; i < command->word_count; i++) {
    lua_pushstring(L, command->words[i]);
    lua_rawseti(L, -2, i - command->script);
  }
  lua_setglobal(L, "arg");
  lua_gc(L, LUA_GCRESTART);
  lua_gc(L, LUA_GCGEN, 0, 0); /* as lua.c does */

  int status = command->ignores_environment ? LUA_OK : run_initialization(L);
  for (int i = 0; status == LUA_OK && i < command->action_count; i++)
    status = run_action(L, &command->actions[i]);
  if (status == LUA_OK && (command->script || command->reads_standard_input))
    status = command->only_compiles ? compile_scripts(L, command) : run_script(L, command);
  return status == LUA_OK ? 0 : lua_error(L);
}

int uh_main(const uh_Command *command) {
  signal(SIGPIPE, SIG_DFL); /* Rust's runtime ignores it, and `lua` does not */
  uh_measure_stack();
  uh_probe_nans();
  lua_State *L = luaL_newstate();
  if (!L) {
    fputs("unheap-lua: cannot create state: not enough memory\n", stderr);
    return EXIT_FAILURE;
  }
  uh_adopt_state(L);
  lua_gc(L, LUA_GCSTOP);
  lua_pushcfunction(L, run_command);
  lua_pushlightuserdata(L, (void *)command);
  int status = lua_pcall(L, 1, 0, 0);
  if (status != LUA_OK) {
    const char *message = lua_tostring(L, -1);
    fprintf(stderr, "%s: %s\n", command->words[0],
            message ? message : "(error message not a string)");
  }
  lua_close(L);
  return status == LUA_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
