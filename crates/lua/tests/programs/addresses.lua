-- Each round's class is made where the last one was, which the profile has seen as a metatable.
local first, second = { x = 1 }, { x = 100 }
local function get(object) return object.x end

local function round()
  local class = { __index = first }
  local a, b = setmetatable({}, class), setmetatable({}, class)
  local both = { a, b }
  rawlen(both)
  local sum = get(both[1]) + get(both[2])
  class.__index = second
  return sum + get(both[1])
end

local function run()
  local sum = 0
  for _ = 1, 100 do
    collectgarbage()
    sum = sum + round()
  end
  return sum
end
print(run())
