-- Prints, for several ways to wait for the collector, the most temporaries that it took.
-- Usage: pace.lua MODE CASE. Each case needs a process of its own, as the first finalizer changes the JIT.
collectgarbage(arg[1])
local LIMIT = 100000
local is_gone
local function mortal() setmetatable({}, { __gc = function() is_gone = true end }) end
local function tables() for i = 1, LIMIT do local _ = { i, i }; if is_gone then return i end end end
local weak = {}
local function weak_entry() for i = 1, LIMIT do local _ = { i }; if not weak[1] then return i end end end
local function descend(depth)
  do local _ = { depth } end
  if is_gone or depth == 0 then return 1 end
  return descend(depth - 1) + descend(depth - 1)
end

-- Each is a way to make garbage, and a way to wait for it.
local cases = {
  tables = { mortal, tables },
  closures = { mortal, function()
    for i = 1, LIMIT do local _ = function() return i end; if is_gone then return i end end
  end },
  fields = { mortal, function()
    for i = 1, LIMIT do local t = {}; t.a, t.b, t.c, t.d = i, i, i, i; if is_gone then return t.a end end
  end },
  kept = { mortal, function() for i = 1, LIMIT do weak[2] = { i }; if is_gone then return i end end end },
  recursion = { mortal, function() return descend(16) end },
  coroutine = { mortal, function() return coroutine.wrap(tables)() end },
  substrings = { mortal, function()
    local text = ("x"):rep(200)
    for i = 1, LIMIT do local _ = text:sub(2, 100); if is_gone then return i end end
  end },
  weak_value = { function() setmetatable(weak, getmetatable(weak) or { __mode = "v" })[1] = {} end, weak_entry },
  weak_later = { function()
    if not getmetatable(weak) then getmetatable(setmetatable(weak, {})).__mode = "v" end
    weak[1] = {}
  end, weak_entry },
}

local make, wait = table.unpack(cases[arg[2]])
-- The loop is compiled before there is anything to wait for.
weak[1] = true
wait()
local most = 0
for _ = 1, 12 do
  is_gone = false
  make()
  most = math.max(most, wait() or LIMIT)
end
print(most)
