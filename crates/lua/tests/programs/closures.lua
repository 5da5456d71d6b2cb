-- Captured locals: shared, fresh in each iteration, and still open when compiled code is left.
local kept = {}
for i = 1, 60 do
  local count = i
  local function add(step) count = count + step end
  local function get() return count end
  add(1)
  if i % 25 == 0 then kept[#kept + 1] = { add = add, get = get } end
  count = count * 2
  add(i == 55 and 0.5 or 1)
  if i > 53 then print(get(), count) end
end
for _, pair in ipairs(kept) do pair.add(1000); print(pair.get()) end

local function sometimes(limit)
  local shared, reader = 0, nil
  for i = 1, limit do
    if i == 30 then reader = function() return shared end end
    shared = shared + (reader and reader() % 3 or 1)
  end
  return shared, reader and reader()
end
for limit = 25, 45, 4 do print(sometimes(limit)) end

local function recursive(n)
  local function factorial(k) return k <= 1 and 1 or k * factorial(k - 1) end
  return factorial(n)
end
local sum = 0
for i = 1, 40 do sum = sum + recursive(i % 6) end
print(sum)

local getters, at = {}, 0
repeat
  local value = at
  at = at + 1
  getters[at % 4 + 1] = function() value = value + 1; return value end
  if at % 7 == 0 then goto continue end
  value = value * 10
  ::continue::
until at > 40 and value > 0
for _, getter in ipairs(getters) do print(getter(), getter()) end

local first, second = 1, 100
local function read_first() return first end
local function read_second() return second end
for i = 1, 50 do
  if i == 40 then debug.upvaluejoin(read_first, 1, read_second, 1) end
  if i == 45 then debug.setupvalue(read_second, 1, 1000) end
  sum = sum + read_first()
end
print(sum)

local closed = 0
local closer = setmetatable({}, { __close = function() closed = closed + 1 end })
local function scoped(i)
  local guard <close> = i % 2 == 0 and closer or nil
  for _ in next, { 1, 2, 3, 4, 5, 6 }, nil, closer do
    if i > 30 then return i end
  end
end
for i = 1, 40 do scoped(i) end
print(closed)
