-- A yield from compiled code returns where it can, and must throw where C code lies between.
local padding = ("n = n + 0 "):rep(200)
local emit = load("return function(n, ...) " .. padding .. "return coroutine.yield(n, ...) end")()
local Yielding = { __add = function(_, n) return emit(n) end, __index = function(_, n) return coroutine.yield(n) end,
  __close = function(self) emit(#self) end, __concat = function(_, n) return emit(n) end }
local object = setmetatable({}, Yielding)

local function drain(body)
  local thread, sum = coroutine.create(body), 0
  local is_fine, value, extra = coroutine.resume(thread, 1)
  while coroutine.status(thread) == "suspended" do
    sum = sum + (value or 0) + (extra or 0)
    is_fine, value, extra = coroutine.resume(thread, sum % 7, sum % 2 == 0 and 1 or nil)
  end
  print(sum, is_fine, value, not is_fine and debug.traceback(thread), coroutine.resume(thread))
end
for _, step in ipairs {
  function(i) return coroutine.yield(i) end,
  function(i) local a, _, c = coroutine.yield(); return a + (c or i) end,
  function(i) return select("#", emit(i, 2)) end,
  function(i) return object + i + object[i] + (object .. i) end,
  function(i) return select(2, pcall(emit, i)) end,
  function(i) return #select(2, pcall(function() emit(i); error("after") end)) end,
  function(i) for value in emit, i do if value then return value end end end,
  function(i) local _ <close> = object; return i, emit(i) end,
  function(i) return emit(i) + (i == 35 and {} or 0) end,
  function(i) return #(("x"):gsub("x", function() return i == 35 and emit(i) or i end)) end,
  function(i) return coroutine.wrap(function() for n = 1, 9 do emit(n) end end)() + emit(i) end,
  function(i) if i == 30 then debug.sethook(function() end, "r") end return emit(i) end,
} do
  drain(function()
    local total = 0
    for i = 1, 40 do total = total + step(i) end
    return total
  end)
end
print(pcall(function() for i = 1, 40 do if i > 30 then emit(i) end end end))

-- Resumes nest only as deep as the C stack's limit allows.
local function chain(inner) return coroutine.wrap(function() while true do emit(0); inner() end end) end
local outer = function() end
for _ = 1, 220 do outer = chain(outer); outer() end
print((select(2, pcall(outer)):gsub(".*: ", "")))
