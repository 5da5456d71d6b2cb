-- Lookups, stores and lengths whose shapes change after the code is hot.
local Base = { name = "base", size = 1 }
Base.__index = Base
local Middle = setmetatable({ name = "middle" }, Base)
Middle.__index = Middle

local function describe(object) return object.name, object.size, object.missing, object[1] end
local objects = { {}, { name = "own", 5 }, setmetatable({}, Base), setmetatable({}, Middle),
  setmetatable({}, {}), setmetatable({}, { __index = function(_, key) return key end }),
  setmetatable({}, { __index = rawequal }), "text", io.stdout, 42 }
for _, object in ipairs(objects) do
  for _ = 1, 20 do pcall(describe, object) end
  print(pcall(describe, object))
end

local total = 0
for i = 1, 90 do
  total = total + setmetatable({}, Middle).size
  if i == 30 then Base.size = 10 elseif i == 50 then Middle.size = 100 end
  if i == 70 then Middle.__index = { size = 1000 } end
end
print(total)

local log = {}
local Watched = { __newindex = function(object, key, value) log[#log + 1] = key; rawset(object, key, value) end }
for i = 1, 60 do
  local object = i > 55 and setmetatable({ a = 0 }, Watched) or { a = 0 }
  object.a = nil; object.a = i; object.b = i; object[i % 3 + 1] = i; object[i / 2] = i
end
print(table.concat(log, " "))

-- An exit or an escape must rebuild a table that has the order and the border that it would have had.
for i = 1, 60 do
  local object = { 1, 2, i % 20 ~= 0 and 3 or nil, z = 1, y = 2 }
  object.x, object.w, object.v = 3, 4, 5
  local length = #object
  if i % 19 == 0 or i == 60 then
    local keys = {}
    for key in pairs(object) do keys[#keys + 1] = key end
    print(length, table.concat(keys, " "))
  end
end

-- A rehash moves the elements while the loop goes on reading them.
local sparse, sum = {}, 0
for i = 1, 64 do sparse[i] = i end
for i = 1, 63 do
  sum = sum + sparse[64]
  sparse[i] = nil
  if i == 50 then sparse.a, sparse.b = 1, 2 end
end
print(sum)

local alias = {}
for i = 1, 40 do
  local list = { 1, 2 }
  alias[1] = list
  alias[1][3] = i
  sum = sum + #list + list[3]
  for _, value in ipairs(setmetatable({ 1 }, i > 35 and { __index = list } or Base)) do sum = sum + value end
end
print(sum)

local Ordered = { __eq = function(a, b) return a.key == b.key end, __lt = function(a, b) return a.key < b.key end,
  __len = function(a) return a.key end, __concat = function(a, b) return a.key .. b end,
  __call = function(a, b) return a.key + b end, __metatable = "hidden" }
for i = 1, 40 do
  local a, b = setmetatable({ key = i % 3 }, Ordered), setmetatable({ key = 1 }, Ordered)
  sum = sum + (a == b and 1 or 0) + (a < b and 2 or 0) + (a <= b and 4 or 0) + #a + #(a .. "x") + a(2)
  sum = sum + #getmetatable(a) + (pcall(setmetatable, a, {}) and 100 or 0)
end
print(sum)

local function times(a, b) return a * b end
local scaled = setmetatable({}, { __mul = function() return "table" end })
for i = 1, 40 do
  if i == 38 then debug.setmetatable(0, { __mul = function() return "number" end }) end
  log[i] = times(2, scaled)
end
print(log[37], log[38])

-- An entry that was found is cleared through another name, before a store that must then see `__newindex`.
local absorbed = 0
local absorbing = { __newindex = function() absorbed = absorbed + 1 end }
local function refill(one, other, value)
  local seen = one[1] + one.x
  for _ = 1, 2 do
    one[1], one.x = seen, seen
    other[1], other.x = value, value
  end
  other[1], other.x = value, value
  one[1], one.x = 5, 6
end
for i = 1, 40 do
  local one, other = setmetatable({ 1, x = 2 }, absorbing), setmetatable({ 1, x = 2 }, absorbing)
  if i > 30 then refill(one, one, nil) else refill(one, other, i % 2 == 0 or i) end
  print(one[1], one.x, absorbed)
end

-- Indexes of zero and below, where only the array part has been read.
local function element(list, index) return list[index] end
local offset = { 10, 20, 30, [0] = "zero", [-1] = "minus", [math.mininteger] = "least" }
for i = 1, 40 do print(element(offset, i > 36 and ({ 0, -1, -2, math.mininteger })[i - 36] or i % 3 + 1)) end

-- Objects that have always lacked a method's key get it, or other keys in its chain.
local Named = {}
Named.__index = Named
function Named.name() return "class" end
for round = 1, 12 do
  local ask = load("local objects, names = ..., {} for i = 1, #objects do names[i] = objects[i]:name() end return names")
  local objects = {}
  for i = 1, 30 do
    local object = setmetatable({}, Named)
    for key = 1, round % 6 do object["key" .. key] = key end
    objects[i] = object
  end
  objects[20 + round % 3].name = function() return "own" end
  objects[24].key1, objects[25].other = nil, true
  objects[26].name = function() return "own" end
  objects[27].name = objects[26].name
  objects[27].name = nil
  print(table.concat(ask(objects), " "))
end
