-- `pairs` over tables that the loop has just made. The order must be stock's, whatever happens to them.
local function walk(name, make, visit)
  local run = assert(load([[
    local held = {}
    local function put(record, value) record.added = value end
    local sum = 0
    for i = 1, 60 do
      local late = i > 45 and i % 3 == 0
      ]] .. make .. [[

      for key, value in pairs(t) do
        sum = (sum * 31 + (math.type(key) and key or key:byte()) * 7 + (math.type(value) and value or 5)) % 1000003
        ]] .. (visit or "") .. [[

      end
    end
    return sum]], "=" .. name))
  print(name, pcall(run))
end

local record = "local t = { wood = i, stone = i % 7, ore = 3, gold = late and 1 or nil }"
local three = "local t = { a = i, b = 2, c = 3 }"
walk("record", three)
walk("with a nil", record)
walk("grown", "local t = {}; t.a = 1; t.b = i; t.c = 3; t.d = 4; t.e = 5")
walk("either order", "local t = {}; if i % 2 == 0 then t.a = 1; t.q = 2 else t.q = 2; t.a = 1 end; t.z = 3")
walk("added elsewhere", three .. "; local box = { t }; put(box[1], late and i or nil)")
walk("added late", three .. "; if i % 2 == 0 then t[late and 'k' or 'a'] = 1 end")
walk("integer key", three .. "; if i % 2 == 0 then table.insert(t, 9) end")
walk("lost a key", three .. "; if i % 2 == 0 then t.a = nil; t.z = 1 end")
walk("held", three .. "; held.t = t; if i % 2 == 0 then held.t.y = 1 end")
walk("rawset", three .. "; if i % 2 == 0 then rawset(t, 'y', 1) end")
walk("cleared on the way", three, "if i % 2 == 0 then t.b = nil end")
walk("changed on the way", three, "t.c = sum; if late then t[key] = nil end")
walk("grown on the way", three, "if i % 4 == 0 then t.d = 1; t.e = 2 end")
walk("collected on the way", three, "if late then collectgarbage() end")
walk("list", "local t = { i, 2, 3 }")
walk("list with holes", "local t = { late and 1 or nil, i, nil, 4, nil }", "if late then t[4] = nil end")
walk("filled list", "local t = {}; for at = 1, 1 + i % 3 do t[at] = at * i end")
walk("list with a field", "local t = { i, 2 }; if i % 2 == 0 then t.n = 2 end")
walk("bad key", three .. "; for _ in next, t, i == 58 and 'x' or 'a' do sum = sum + 1 end")
walk("bad index", "local t = { 1, 2 }; for _ in next, t, i == 58 and 3 or 1 do sum = sum + 1 end")

-- `ipairs` asks a class for the element after an instance's last.
local Base = {}
local Class = setmetatable({}, { __index = Base })
local instance = setmetatable({ 1, 2 }, { __index = Class })
for _, change in ipairs({
  function() Base[3] = 30 end,
  function() setmetatable(Base, { __index = function(_, key) return key < 6 and key or nil end }) end,
}) do
  print(assert(load([[local instance, change, sum = ...
    for i = 1, 40 do
      if i == 30 then change() end
      for _, value in ipairs(instance) do sum = sum + value end
    end
    return sum]]))(instance, change, 0))
end
