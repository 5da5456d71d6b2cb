-- Whatever compiled code takes as a constant is changed midway, in every way that Lua has.

-- A method of strings is profiled, but compiled only once they have no `__index`. Nothing has watched that yet.
do
  local function read(text, is_time) return is_time and text.len end
  local meta, methods = getmetatable(""), string
  for i = 1, 6 do pcall(read, "text" .. i, i % 2 == 0) end
  meta.__index = nil
  print(pcall(function() for i = 1, 60 do read("text", i == 60) end end))
  meta.__index = methods
end

-- Runs the loop that `source` describes. `change` runs inside it, once the loop has long been compiled.
local function case(name, source)
  local chunk = assert(load(([[
    local one, two = function() return 1 end, function() return 2 end
    local total, trail = 0, {}
    %s
    return table.concat(trail, " ")
  ]]):format(source):gsub("LOOP(%b())(%b{})", function(value, action)
    return ([[
      local function read() return %s end
      local function act() %s end
      for i = 1, 120 do
        total = total + read()
        if i == 80 then act() end
        if i %% 20 == 0 or i == 81 then trail[#trail + 1] = total end
      end
    ]]):format(value, action:sub(2, -2))
  end), "=" .. name, "t", setmetatable({ rawset = rawset, setmetatable = setmetatable, debug = debug,
    table = table, collectgarbage = collectgarbage, coroutine = coroutine }, { __index = _G })))
  print(name, pcall(chunk))
end

local module = "local M = { f = one }; "
local class = [[
  local Base = { f = one }; Base.__index = Base
  local Class = setmetatable({}, Base); Class.__index = Class
  local objects = { setmetatable({}, Class), setmetatable({}, Class) }
  local own = { setmetatable({}, { __index = Class }), setmetatable({}, { __index = Class }) }
]]

case("global", "f = one; LOOP(f()){f = two}")
case("new global", "LOOP(tonumber('1')){tonumber = two}")
case("environment", "f = one; LOOP(f()){_ENV = { f = two, table = table }}")
case("field", module .. "LOOP(M.f()){M.f = two}")
case("computed key", module .. "LOOP(M.f()){M[('f'):lower()] = two}")
case("rawset", module .. "LOOP(M.f()){rawset(M, 'f', two)}")
case("removal", module .. "LOOP(M.f()){M.f = nil}")
case("same value", module .. "LOOP(M.f()){M.f = one}")
case("rehash", module .. "LOOP(M.f()){for k = 1, 40 do M['k' .. k] = k end M.f = two}")
case("through __newindex", module .. "LOOP(M.f()){setmetatable({}, { __newindex = M }).f = two}")
case("coroutine", module .. "LOOP(M.f()){coroutine.wrap(function() M.f = two end)()}")
case("error", module .. "LOOP(M.f()){pcall(function() M.f = two; error() end)}")
case("hook", module .. "LOOP(M.f()){debug.sethook(function() M.f = two; debug.sethook() end, '', 1)}")
case("finalizer", module .. "LOOP(M.f()){setmetatable({}, { __gc = function() M.f = two end }); collectgarbage()}")
case("below a direct call, before other code runs", module .. [[
  local function spin() for _ = 1, 40 do end end
  local function change(i) if i == 150 then M.f = two; spin() end end
  local callees = {}
  for k = 1, 6 do callees[k] = load("local change = ...; return function(i) pcall(change, i) end")(change) end
  spin()
  local function sum() for i = 1, 200 do callees[i % 6 + 1](i); total = total + M.f() end end
  sum(); trail[1] = total]])
case("nested table", "local M = { inner = { 1 } }; LOOP(M.inner[1]){M.inner = { 2 }}")
case("weak value", [[
  local M = setmetatable({}, { __mode = 'v' }); local holder = { function() return 1 end }; M.f = holder[1]
  LOOP((M.f or two)()){holder[1] = nil; collectgarbage()}]])
case("made weak", [[
  local mode = {}; local M = setmetatable({ f = function() return 1 end }, mode)
  LOOP((M.f or two)()){mode.__mode = 'v'; collectgarbage(); collectgarbage()}]])

for _, receiver in ipairs { "objects[total % 2 + 1]", "own[total % 2 + 1]", "Class", "setmetatable({}, Class)" } do
  for _, change in ipairs { "Base.f = two", "Class.f = two", "Base.__index = { f = two }",
    "Class.__index = { f = two }",
    "setmetatable(Class, { __index = { f = two } })", "debug.setmetatable(Class, nil)",
    "Base.__index = function() return two end", "objects[1].f, own[1].f = two, two",
    "setmetatable(objects[1], { __index = { f = two } }); getmetatable(own[1]).__index = { f = two }" } do
    case(receiver .. ": " .. change, ("%s LOOP(%s:f()){%s}"):format(class, receiver, change))
  end
end
case("new __newindex", class .. [[
  local function fill() local o = setmetatable({}, Class); o.x = 1; return o.x or 5 end
  LOOP(fill()){Class.__newindex = one}]])
case("new __gc", class .. [[
  local freed = 0
  local function make() setmetatable({}, Class); return 1 end
  LOOP(make()){Class.__gc = function() freed = freed + 1 end}
  collectgarbage(); trail[#trail + 1] = freed]])
case("string method",
  "local methods = getmetatable('').__index; methods.f = one; LOOP((total .. ''):f()){methods.f = two}")

case("open upvalue", "local f = one; LOOP(f()){f = two}")
case("owner assigns", [[
  local n = 1
  local function read() return n end
  local function sum() for _ = 1, 40 do total = total + read() end end
  for round = 1, 3 do sum(); trail[round] = total; n = n + 1 end
  sum(); trail[4] = total]])
case("owner assigns earlier in a loop", [[
  local n = 0
  local function read() return n end
  local function sum() for _ = 1, 40 do total = total + read() end end
  ::again:: n = n + 1; sum(); trail[n] = total
  if n < 4 then goto again end]])
case("owner assigns a metamethod's result", [[
  local n = 1
  local function read() return n end
  local function sum() for _ = 1, 40 do total = total + read() end return 2 end
  n = setmetatable({}, { __add = sum }) + 1
  sum(); trail[1] = total]])
case("owner clears", [[
  local a, b = 1, 1
  local function read() return b or 2 end
  local function sum() for _ = 1, 40 do total = total + read() end end
  sum(); a, b = nil, nil; sum(); trail[1] = total]])
local closed = "local get, set = (function() local n = 1; return function() return n end, "
  .. "function(v) n = v end end)(); "
case("closed upvalue", closed .. "LOOP(get()){set(2)}")
case("setupvalue", closed .. "LOOP(get()){debug.setupvalue(set, 1, 2)}")
case("upvaluejoin", closed .. "local m = 2; LOOP(get()){debug.upvaluejoin(get, 1, function() return m end, 1)}")
case("setlocal",
  "local n = 1; LOOP(n){for k = 1, 20 do if debug.getlocal(2, k) == 'n' then debug.setlocal(2, k, 2) end end}")
case("second closure", [[
  local function make(n) return function() return n end end
  local gets = { make(1) }
  LOOP(gets[1]()){gets[1] = nil; collectgarbage(); gets[1] = make(2)}]])

-- The change is made by code that is compiled already, and has so far stored into other objects.
for _, store in ipairs { "t.f = f", "t[key] = f", "setmetatable(t, { __index = { f = f } })" } do
  case("compiled " .. store, ([[
    local M, others = setmetatable({}, { __index = { f = one } }), { { f = one }, { f = two } }
    local function store(t, key, f) %s end
    for i = 1, 160 do
      store(({ others[i %% 2 + 1], M })[i // 100 + 1], "f", ({ one, two })[i // 3 %% 2 + 1])
      total = total * 3 + M.f()
    end
    trail[1] = total]]):format(store))
end
case("compiled upvalue store", [[
  local function make() local n = 1; return function() return n end, function(v) n = v end end
  local get = (function() local n = 1; return function() return n end end)()
  local sets = { select(2, make()), (select(2, make())) }
  debug.upvaluejoin(sets[2], 1, get, 1)
  for i = 1, 160 do sets[i // 100 + 1](i); total = total + get() end
  trail[1] = total]])
case("new sets __index", [[
  local A = { f = one }
  function A:new() self.__index = self; return setmetatable({}, self) end
  local B = A:new(); B.f = two
  for i = 1, 160 do total = total * 3 + A:new():f() + B:new():f(); if i == 100 then B.__index = A end end
  trail[1] = total]])

-- Keys move, and other keys take their nodes.
for _, other in ipairs { "{ y = 2, x = 3 }", "{ x = 3 }", "{}", "{ a = 1, b = 2, c = 3, d = 4, x = 5.5, y = 6, z = 7 }",
  "{ 1, 2, 3, [1.5] = 1, [true] = 2 }", "setmetatable({ w = 1 }, { __index = { x = 7, y = 8, z = 9 } })" } do
  case("moved to " .. other, ([[
    local points = { { x = 1, y = 2, z = 3 } }
    local function bump(p) p.z = p.x + 1; if p.y then p.x = p.z %% 7 end return p.z end
    LOOP(bump(points[1])){points[1] = %s}]]):format(other))
end
case("rehash between a load and a store", [[
  for i = 1, 120 do
    local p = { x = i }; points = { p, i < 80 and {} or p }
    local q, x = points[2], points[1].x
    if i % 2 == 0 then q.a, q.b, q[1], q[2] = 1, 2, 3, 4 end
    for _ = 1, 3 do points[1].x = x + 1; q[#q + 1] = x; x = points[1].x end
    total = total + p.x + #q
  end
  trail[1] = total]])
