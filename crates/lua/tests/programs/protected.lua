-- Inlined `pcall` and `xpcall` must protect whatever happens after an exit, and inlined metamethods must
-- be finished.

local function show(...)
  local values = table.pack(...)
  for at = 1, values.n do values[at] = type(values[at]) == "table" and "table" or tostring(values[at]) end
  print(table.concat(values, " ", 1, values.n))
end

-- Each loop is compiled before its 40th trip, when `event` happens within the calls.
local loops = {
  [[local ok, a, b = pcall(body, i, { i }) if i >= 40 then show(ok, a, b) end]],
  [[local ok, a = xpcall(body, debug.traceback, i, { i }) if i >= 40 then show(ok, a) end]],
  [[local point = { i } local ok = pcall(function() point[1] = body(i, point) end)
    if i >= 40 then show(ok, point[1]) end]],
  [[local n = select("#", pcall(pcall, body, i, { i })) if i >= 40 then show(n) end]],
  [[local a, b, c = xpcall(function(...) return pcall(body, ...) end, show, i, { i })
    if i >= 40 then show(a, b, c) end]],
  [[local a, b = pcall(function() return proxy[i] end) if i >= 40 then show(a, b) end]],
  [[local a = guarded[i] if i >= 40 then show(a) end]],
  [[local a, b = pcall(function() proxy[i] = { i } end) if i >= 40 then show(a, b) end]],
  [[local a, b = i, proxy .. i if i >= 40 then show(a, b) end]],
  [[at = i local a = methods:get(i) if i >= 40 then show(a) end]],
  [[local a, b, c, d = xpcall(function() body(i, { i }) return ("abc"):byte(1, i % 4) end, type)
    if i >= 39 then show(a, b, c, d) end]],
}
local template = [[
  local show, event = ...
  local function body(i, list) if i == 40 then return event(list) end return list[1] + 1, i end
  local proxy = setmetatable({}, {
    __index = function(_, i) return (body(i, { i })) end, __newindex = function(_, i, list) body(i, list) end,
    __concat = function(_, i) return (body(i, { i })) end })
  local at
  local function get(self, i) return rawget(self, 1) + i end
  local methods = setmetatable({ 7 }, { __index = function() body(at, { at }) return get end })
  local guarded = setmetatable({}, { __index = function(_, i) return (pcall(body, i, { i })) end })
  for i = 1, 41 do %s end]]
local events = {
  function(list) return list.missing.field end,
  function(list) error(list) end,
  function() return 0.5, debug.traceback("here"), select(2, debug.getlocal(2, 1)) end,
  function() return coroutine.yield(1) end,
  function()
    local _ <close> = setmetatable({}, { __close = function() error("closed") end })
    coroutine.yield()
    error("late")
  end,
}
for number, loop in ipairs(loops) do
  -- The outer handler must not see an error that is caught within.
  local function run(event)
    show(xpcall(load(template:format(loop), "=loop"), function(fault) return "outer " .. fault end, show, event))
  end
  run(events[number % 4 + 1])
  local thread = coroutine.create(function() run(events[(number + 2) % 5 + 1]) end)
  while coroutine.resume(thread, "resumed") do end
end

-- The callee, the handler and `pcall` itself change.
do
  local function double(x) return x * 2 end
  local callee, handler, protect = double, tostring, xpcall
  for i = 1, 50 do
    if i == 30 then callee = math.abs elseif i == 33 then callee = nil elseif i == 36 then callee = double end
    if i == 40 then handler = 1 elseif i == 42 then handler = print elseif i == 46 then protect = select end
    local results = { pcall(function() return protect(callee, handler, i) end) }
    if i >= 29 then show(table.unpack(results)) end
  end
end

-- An inlined call overflows the C stack where a real one does.
do
  local function leaf() return 1 end
  local depth, fault = 0
  local function descend()
    local ok, message = pcall(leaf)
    if not ok then fault = message return end
    depth = depth + 1
    string.gsub("a", "a", descend)
  end
  show(pcall(descend))
  show(depth, fault)
end

-- `__newindex` is called only for absent keys, and may change.
do
  local stored = {}
  local class = { __newindex = function(object, key, value)
    if value % 10 == 0 then rawset(object, key, value) else stored[key] = value end
  end }
  local object, sum = setmetatable({}, class), 0
  for i = 1, 90 do
    if i == 60 then class.__newindex = stored elseif i == 70 then class.__newindex = nil end
    object.field = i
    object[i % 4 + 1.0] = i
    sum = sum + (object.field or stored.field) + (stored[i % 4 + 1] or 0) + #object
    if i % 15 == 0 then object = setmetatable({}, class) end
  end
  show(sum, stored.field, #stored)
end
