-- Without debug information, a local in scope is still seen by closures, the collector and `debug`.
local function stripped(action, ...) return load(string.dump(action, true))(...) end

print("through closures", stripped(function()
  local log, count = {}, 0
  function log.add(entry) count = count + 1; log.last = entry end
  function log.count() return count end
  while log.count() < 6000 do log.add({}) end
  return log.count()
end))

print("weak value", stripped(function(cache)
  local lost = 0
  for i = 1, 60 do
    local _, anchor = i, { id = i }
    cache[1] = anchor
    if i % 10 == 0 then collectgarbage() end
    if cache[1] == nil then lost = lost + 1 end
  end
  return lost
end, setmetatable({}, { __mode = "v" })))

print("in a caller, a parameter and a metamethod", stripped(function()
  local early, alive = 0, 0
  local Guard = { __gc = function() alive = alive - 1 end }
  local probe = setmetatable({}, { __index = function() collectgarbage(); early = early + 2 - alive end })
  local function guard() alive = alive + 1; return setmetatable({}, Guard) end
  local function inner(_) return probe.missing end
  for _ = 1, 40 do
    collectgarbage()
    local _ = guard()
    inner(guard())
  end
  return early
end))

print("by index", stripped(function()
  local sum = 0
  for i = 1, 60 do
    local _ = { i }
    sum = sum + select(2, debug.getlocal(1, 6))[1]
  end
  return sum
end))

print("but not after its scope", stripped(function()
  for _ = 1, 20 do
    local is_collected = false
    do local _, _, _ = 1, 2, setmetatable({}, { __gc = function() is_collected = true end }) end
    repeat local _ = {} until is_collected
  end
  return "collected"
end))
