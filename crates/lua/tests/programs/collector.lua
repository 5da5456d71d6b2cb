-- Finalizers and weak tables see what they would, and loops whose garbage is optimized away end.
local finalized = 0
local Counted = { __gc = function() finalized = finalized + 1 end }
local Plain = {}
for i = 1, 100 do local _ = setmetatable({}, i > 50 and Counted or Plain) end
collectgarbage(); collectgarbage()
print(finalized)

local is_collected = false
setmetatable({}, { __gc = function() is_collected = true end })
repeat local garbage = {} until is_collected
for _, wait in ipairs {
  function() for _ = 1, math.huge do local garbage = {}; if is_collected then break end end end,
  function() for _ in function() return not is_collected or nil end do local garbage = {} end end,
  function()
    local function churn(depth) if depth > 0 then churn(depth - 1) end local garbage = {} end
    while not is_collected do churn(2) end
  end,
} do
  for _ = 1, 3 do
    is_collected = false
    setmetatable({}, { __gc = function() is_collected = true end })
    wait()
  end
end
print("collected")

local weak = setmetatable({}, { __mode = "v" })
local function fill()
  local class = { __index = { value = 1 } }
  local sum = 0
  for _ = 1, 60 do sum = sum + setmetatable({}, class).value end
  weak.class = class
  return sum
end
for _ = 1, 4 do print(fill()); collectgarbage(); print(weak.class) end

-- Old objects gain young ones through every kind of store, in both of the collector's modes.
for _, mode in ipairs { "incremental", "generational" } do
  collectgarbage(mode)
  local old, cell, sum = { field = false, false }, nil, 0
  local function keep(value) cell = value end
  for i = 1, 300 do
    old.field, old[1], old[i % 5 + 2] = { i }, { i }, { i }
    setmetatable(old, { i })
    keep({ i })
    collectgarbage("step")
    sum = sum + old.field[1] + old[1][1] + old[i % 5 + 2][1] + getmetatable(old)[1] + cell[1]
  end
  print(sum)
end

-- A freed function's address may come back as another's, while code that inlined it is running.
local sum = 0
local callee
for round = 1, 12 do
  callee = nil
  collectgarbage()
  callee = load("return " .. round)
  for _ = 1, 30 do sum = sum + callee() end
end
print(sum)

-- A local that only an unseen path captures has a cell too, and those must not pile up.
do
  local first, second, kept = "a", "b"
  collectgarbage()
  local before = collectgarbage("count")
  for i = 1, 30000 do
    local captured = i
    if i < 0 then kept = function() return captured end end
    if second < first then break end
  end
  print(collectgarbage("count") - before < 700, kept)
end
