-- A timer's signal handler sets a hook, which must stop every kind of endless loop.
local module = require "module"
local function spin(n) return spin(n + 1) end
local function forever() return 1 end
local function branch(depth) if depth > 0 then branch(depth - 1); branch(depth - 1) end end
local function inlined(limit) local x = 0; for i = 1, limit do x = x ~ i end return x end

for _, loop in ipairs {
  function() while true do end end,
  function() repeat local _ = {} until false end,
  function() ::again:: goto again end,
  function() for _ = 1, math.maxinteger do end end,
  function() for _ = 1, 999 do for _ = 1, 999 do for _ = 1, 999 do for _ = 1, 999 do end end end end end,
  function() for _ = 0.5, math.huge do end end,
  function() for _ in forever do end end,
  function() for i = 1, math.maxinteger do inlined(i < 3000 and 2 or math.maxinteger) end end,
  function() spin(0) end,
  function() branch(60) end,
} do
  -- A hook belongs to one coroutine.
  print(coroutine.wrap(function() module.stop_after(150); return pcall(loop) end)())
end
