-- Loops that store a new object to one place on each trip, or on some. With the argument `bytes`, prints what each
-- allocates in a long run. Otherwise it looks at those places in every way that could show a store to be late.
local latest
local function holder() return { false, p = { x = 0, y = 0 }, count = 0 } end
local lasting = holder()
local loops = {
  { "field", function(b, n) for i = 1, n do b.p = { x = i, y = i } end end },
  { "field_sometimes", function(b, n) for i = 1, n do if i % 3 ~= 0 then b.p = { x = i, y = i } end end end },
  { "field_updated", function(b, n)
    for _ = 1, n do b.p = { x = b.p.x + 1, y = b.p.y + 2 }; b.count = b.count + 1 end
  end },
  { "new_key", function(b, n) for i = 1, n do b.q = { x = i } end end },
  { "element", function(b, n) for i = 1, n do b[1] = { x = i } end end },
  { "element_sometimes", function(b, n) for i = 1, n do if i % 3 ~= 0 then b[1] = { x = i } end end end },
  { "upvalue", function(_, n) for i = 1, n do latest = { x = i } end end },
  { "upvalue_sometimes", function(_, n) for i = 1, n do if i % 3 ~= 0 then latest = { x = i } end end end },
  { "constant_sometimes", function(_, n) for i = 1, n do if i % 3 ~= 0 then lasting.p = { x = i } end end end },
}

if arg[1] == "bytes" then
  for _, case in ipairs(loops) do
    for _ = 1, 30 do case[2](holder(), 100) end
    collectgarbage("stop")
    local before = collectgarbage("count")
    case[2](holder(), 2000)
    print(case[1], math.floor((collectgarbage("count") - before) * 1024))
    collectgarbage("restart")
  end
  return
end

local function show(name, b)
  local function x(object) return type(object) == "table" and object.x end
  print(name, x(rawget(b, "p")), x(rawget(b, "q")), x(rawget(b, 1)), x(latest), x(lasting.p), b.count)
end

for _, case in ipairs(loops) do
  local name, loop = case[1], case[2]
  for _, trips in ipairs { 40, 40, 0, 1, 3, 17 } do
    local b = holder()
    loop(b, trips)
    show(name, b)
  end

  -- The place is empty, so that every store goes to a metamethod.
  local calls = 0
  local empty = setmetatable({ count = 0 }, { __newindex = function() calls = calls + 1 end })
  print(pcall(loop, empty, 9) and calls)

  -- The holder is old, and only the barrier of the late store keeps the object alive.
  local old = holder()
  collectgarbage()
  loop(old, 20)
  for _ = 1, 3 do collectgarbage("step") end
  show(name, old)
end

-- An error, a new type, and a read through another name, each in the middle of a loop.
local function sum(b, other, values)
  local total = 0
  for i = 1, #values do
    if i % 4 ~= 0 then b.p = { x = i } end
    total = total + values[i]
    if i % 16 == 0 then total = total + other.p.x end
  end
  return total
end
for round = 1, 6 do
  local b, values = holder(), {}
  for i = 1, 40 do values[i] = i end
  values[20 + round] = ({ 1, 1, 0.5, true, "2", {} })[round]
  local succeeded, total = pcall(sum, b, round % 2 == 0 and b or holder(), values)
  print(succeeded and total, b.p.x)
end

-- What a late store replaces is collected, and a weak table loses what it is given.
local finalized, weak = 0, setmetatable({}, { __mode = "v" })
for _ = 1, 3 do
  local b, kept = holder(), {}
  b.p = setmetatable({}, { __gc = function() finalized = finalized + 1 end })
  weak.p = kept
  loops[2][2](b, 30)
  loops[2][2](weak, 30)
  collectgarbage()
  print(finalized, b.p.x, weak.p, #kept)
end
