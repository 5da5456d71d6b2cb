-- The library functions that compiled code handles itself. Each call gets hot on ordinary arguments,
-- and then meets odd ones. It is loaded again after a few of those, before its site becomes generic.
local function show(...)
  local shown = table.pack(...)
  for at = 1, shown.n do
    local value = shown[at]
    local is_object = type(value) == "table" or type(value) == "function" or type(value) == "userdata"
    shown[at] = is_object and type(value) or ("%q"):format(value)
  end
  return table.concat(shown, " ")
end

-- Code under a hook is interpreted, so `show` does not depend on what is tested.
local shown = coroutine.wrap(function(...)
  debug.sethook(function() end, "", 1e9)
  local values = table.pack(...)
  while true do values = table.pack(coroutine.yield(show(table.unpack(values, 1, values.n)))) end
end)

local forms = {
  "return %s", "local p, q, r, s = %s; return p, q, r, s", "local p = %s; return p", "return select('#', %s)",
  "local function inner() return %s end; local p, q = inner(); return p, q",
}
local turn = 0

local function warmed(expression, usual)
  turn = turn + 1
  local run = assert(load("local a, b, c, d = ...; " .. forms[turn % #forms + 1]:format(expression), "=case"))
  for _ = 1, 24 do run(table.unpack(usual, 1, 4)) end
  return run
end

local function try(expression, usual, ...)
  local run
  for position, odd in ipairs({ usual, ... }) do
    if position % 5 == 1 then run = warmed(expression, usual) end
    print(expression, shown(pcall(run, table.unpack(odd, 1, 4))))
  end
end

local long, huge = ("0123456789"):rep(9), math.maxinteger
local speaker = setmetatable({}, { __tostring = function() return "spoken" end, __concat = function() return 7 end })

try("a:sub(b, c)", { "hello", 2, 2 }, { "hello", 0, 0 }, { "hello", 6, 6 }, { "hello", -1, -1 }, { long, 2, 80 },
  { "hello", -huge - 1, huge }, { "hello", 4, 2 }, { "hello", 2.0, 3 }, { "hello", 1.5, 2 }, { "\255\0", 1, 1 })
try("string.sub(a, b, c)", { "hello", 2.0 }, { 123, 2, 2 }, { "hello", -9, -6 }, { "hello", "2" })
try("a:byte(b)", { "abc", 1 }, { "abc", -1 }, { "abc", 0 }, { "abc", 4 }, { "abc", -huge - 1 })
try("a:byte(b)", { "abc", -1 }, { "abc", -3 }, { "abc", -4 }, { "abc", 0 }, { "abc", -huge - 1 })
try("a:byte(b, c)", { "abc", 1, 2 }, { "abc", -2 }, { "abc", 0, 9 }, { "abc", 3, 1 }, { long, 1, 32 }, { long, 1, -1 })
try("string.char(a, b)", { 65, 66 }, { 0, 255 }, { 256, 1 }, { -1, 1 }, { 65.0, "66" })
try("a:rep(b, c)", { "ab", 3 }, { "ab", 3, ", " }, { "ab", -1 }, { "", 9, "" }, { "ab", huge }, { long, 20, 1 })
try("string.upper(a) .. string.lower(a)", { "aB" }, { long .. "é" }, { 1.5 }, { true })
try("a .. b .. c", { "a", "b", 1 }, { "", "", "" }, { "", 1, "" }, { long, -huge - 1, 0.1 }, { 1e14, -0.0, 1e100 },
  { 2.0 ^ 40, 1 / 0, -3.0 }, { "a", speaker, "c" }, { "a", nil, "c" })
try("a < b, a <= b", { "a", "b" }, { "a", "a" }, { "a\0b", "a\0a" }, { long, long .. "x" }, { "1", 2 }, { 1, 2 })
try("tostring(a)", { 1 }, { -huge - 1 }, { 1e15 }, { 99999999999999.0 }, { false }, {}, { long }, { speaker })
try("a .. '|' .. b .. '|' .. c", { 0.5, -12.25, 3.0 }, { 1e-4, 9.9e-5, 99999999.999999 }, { 0.1 + 0.2, 1e8, -1e-6 })
try("tonumber(a)", { "12" }, { " 0x1p4 " }, { "1\0" }, { "" }, { 2.5 }, { {} }, {})
try("tonumber(a, b)", { "ff", 16 }, { "Z", 36 }, { "8", 8 }, { "-1", 2 }, { "", 2 }, { "1", 99 }, { 1, 10 },
  { long, 10 })
try("a:format(b, c)", { "%d and %s%%", 1, "x" }, { "%5.2f|%-6s|", 1, "x" }, { "%05d %#x", 3.0, 255 }, { "%d", 1.5 },
  { "%c%.1s", 0, "yz" }, { "%s %s", speaker, 1.0 }, { "%s %s %s", 1, 2 }, { "%", 1 }, { "%#d", 1 }, { "%+x", 1 },
  { "%100d", 1 }, { "%05s", "x" }, { "%5s", "a\0" }, { "%99.99f", -1e308 }, { "%q", "\n" }, { "%g %e", 1e20, 2 })
try("a:find(b, c, d)", { "a.b", ".", 1, true }, { "a.b", ".", 3 }, { "ab", "", 3 }, { "ab", "", 4 }, { "a)", ")" },
  { "ab", "b", -1 }, { "ab", "(" }, { "ab", ("a?"):rep(70) }, { long, ("(.)"):rep(13) }, { long, ("(.)"):rep(12) })
try("a:gsub(b, c, d)", { "a b", "%w", "<%0>" }, { "a b", "%w", { a = 1, b = false } }, { "a b", "%w", { a = {} } },
  { "a b", "%w", "%2" }, { "a b", "%w", "%" }, { "aaa", "a", "b", 2 }, { "aaa", "a", "b", 0 }, { "ab", "()", "%1" },
  { "ab", ".", setmetatable({}, { __index = function(_, key) return key:upper() end }) }, { "ab", ".", string.byte })
try("math.max(a, b, c)", { 1, 2.5, 2 }, { 0 / 0, 1, 2 }, { huge, 2.0 ^ 63, 0 }, { 1, "2", 3 })
try("math.fmod(a, b)", { 7, 2 }, { 7, 0 }, { 7.5, 0 }, { -huge - 1, -1 })
try("a % b", { 7.0, 2.0 }, { 8.0, 2.0 }, { -0.0, 2.0 }, { -7.0, 2.0 }, { 2.0 ^ 62, 3.0 }, { 7.0, 0.0 }, { 7.5, 2.0 })
try("math.modf(a)", { 1.5 }, { 3 }, { -1 / 0 }, { "x" })
try("math.tointeger(a), math.type(a)", { 1.0 }, { 1.5 }, { 2 }, { "x" })
math.randomseed(1)
try("math.random(a, b)", { 1, 6 }, { 3, 3 }, { 2, 1 }, { 1.0, 9.0 }, { 1, 1.5 })
try("math.random(a)", { 6 }, { 0 }, { -1 })
try("select(a, b, c, d)", { -1, 1, 2, 3 }, { -3, 1, 2, 3 }, { -4 }, { 0 }, { 2, 1, 2, 3 }, { 9 })
try("getmetatable(a), type(a), type(b)", { "s", 1 }, { io.stdout }, { setmetatable({}, { __metatable = 1 }) }, {})
try("rawset(a, b, c)[b], rawlen(a)", { {}, "k", 1 }, { {}, 1, 2 }, { {}, 1.0, 2 }, { {}, 0 / 0 }, { {} })
local filled = setmetatable({ 1, nil, 3 }, { __index = function() return "filled" end })
local counted = setmetatable({ 1, 2, 3 }, { __len = function() return 2 end })
try("table.unpack(a, b, c)", { { 1, 2 }, 1, 2 }, { { 1, 2 }, 0, 1 }, { { 1, 2 }, 2, 3 }, { filled, 1, 2 }, { {}, 3, 1 })
try("table.unpack(a, b, c)", { { 1, 2 }, 2 }, { counted }, { filled, 1, 3 }, { {}, 1, 40 }, { {}, -huge - 1, huge })
try("table.concat(a, b, c, d)", { { 1, "b" }, "," }, { { 1.5, {} } }, { filled, "", 1, 3 }, { counted, 0 },
  { { long, long }, long:rep(20) }, { {}, "", huge, huge }, { { 1 }, ",", 2 })

-- Bytes into as many variables as the range has, and `select` on the varargs of a compiled function.
local function call_each(source, usual, ...)
  local run = assert(load(source, "=case"))
  for _ = 1, 24 do run(table.unpack(usual)) end
  for _, odd in ipairs({ usual, ... }) do print(shown(pcall(run, table.unpack(odd)))) end
end
for _, names in ipairs({ "p, q", "p, q, r, s, t, u, v, w, x" }) do
  local last = #names // 3 + 1
  call_each(("local a, b, c = ...; local %s = a:byte(b, c); return %s"):format(names, names), { long, 1, last },
    { long, 90, 89 + last }, { long, 0, last - 1 }, { long, -last, -1 }, { long, 2, last }, { long, huge, -huge })
end
local selecting = "local at = ...; local p, q = select(at, ...); return p, q"
call_each(selecting, { 2, "a", "b" }, { 3, "a", "b" }, { huge, 1 }, { 0 }, { -1, 5 }, { "#", 1 })
call_each(selecting, { "#" }, { "#", 1, 2, 3 }, { "x" }, { 1 })

-- The string metatable may come to give strings a text.
local as_text = warmed("tostring(a) .. ('%s'):format(a)", { "x" })
getmetatable("").__tostring = function() return "changed" end
local changed = as_text("x")
getmetatable("").__tostring = nil
print(changed)

-- Random patterns. Those that a leaf declines make its site generic, so they come just before a new load.
local pieces = { "a", "b", "a", ".", "%a", "%d", "%S", "[ab]", "[^a]", "[a-c1]", "[%d-]", "[]]", "[^]]", "[a-%%]", "*",
  "+", "-", "?", "*", "+", "(a)", "(.-)", "(%w+)", "()", "((a?)b*)", "$", "%b()", "%baa", "%f[%w]", "%f[^a]", "]",
  "\0", "%z", "%.", "\200", "[%a\200]" }
local any_pieces = table.move(pieces, 1, #pieces, 10, { "(", ")", "^", "%1", "%", "[", "%b", "%f", "%0" })
local letters = { "a", "a", "b", "1", " ", "(", ")", "]", "^", "%", "\0", "\200" }
local function pick(list, most)
  local text = ""
  for _ = 1, math.random(0, most) do text = text .. list[math.random(#list)] end
  return text
end
local function searcher()
  local search = assert(load([[local subject, pattern, start = ...
    local all = {}
    local unanchored = pattern:gsub("^%^", "")
    for first, second in subject:gmatch(unanchored) do all[#all + 1] = first .. "/" .. tostring(second) end
    local from, to, captured = subject:find(pattern, start)
    return table.concat(all, ","), from, to, captured, subject:gsub(pattern, "<%1>"), subject:match(pattern, start)]]))
  for _ = 1, 24 do search("ab a", "a(.?)", 1) end
  return search
end
local search = searcher()
for round = 1, tonumber(arg[1]) or 400 do
  local subject, start = pick(letters, 9), math.random(-3, 4)
  local pattern = pick({ "^", "", "", "(.)%1" }, 1) .. pick(round % 100 < 85 and pieces or any_pieces, 4)
  print(shown(subject, pattern, pcall(search, subject, pattern, start)))
  if round % 100 == 99 then search = searcher() end
end

-- Random edits of lists with holes, fields and metatables. `#` and the order of keys show their history.
local inheriting = { __index = function(_, key) return key end }
local function edit(list, kind, position, value)
  if kind == 1 then table.insert(list, value)
  elseif kind <= 3 then table.insert(list, math.min(position, #list + 1), value)
  elseif kind == 4 then return table.remove(list)
  elseif kind == 5 then return table.remove(list, math.min(position, #list + 1))
  elseif kind == 6 then list[position] = value
  else return table.unpack(list, position, position + 1) end
end
for round = 1, (tonumber(arg[1]) or 400) // 10 do
  local list, log = round % 3 == 0 and { x = 1, y = 2, z = 3 } or {}, {}
  if round % 5 == 0 then setmetatable(list, round % 10 == 0 and inheriting or {}) end
  for step = 1, 40 do
    local value = (round % 2 == 0 or math.random(5) > 1) and step or nil
    log[step] = tostring((edit(list, math.random(7), math.random(9), value)))
    if step % 7 == 0 then log[step] = log[step] .. "#" .. #list end
  end
  for key, value in next, list do log[#log + 1] = key .. "=" .. value end
  print(table.concat(log, " "))
end
