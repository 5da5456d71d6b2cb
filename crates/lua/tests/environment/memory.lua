-- Runs out of memory in hot code, catches that, and goes on. Usage: memory.lua CASE
local count = 0
local function leaf() return { count } end
local function tree(depth) if depth == 0 then return leaf() end return { tree(depth - 1), tree(depth - 1) } end

local cases = {
  list = function() local list; while true do list = { value = count, next = list } end end,
  closures = function() local chain; while true do local last = chain; chain = function() return last end end end,
  tree = function() return tree(40) end,
  coroutine = function() coroutine.wrap(function() local list; while true do list = { list } end end)() end,
  array = function(t) while true do t[count + 1] = count; count = count + 1 end end,
  insert = function(t) while true do table.insert(t, count); count = count + 1 end end,
  hash = function(t) while true do t[-count] = count; count = count + 1 end end,
  -- The store under a constant key finds each large table full.
  field = function(t)
    local function mark(rows) for _, row in ipairs(rows) do row.extra = true; t[row] = true; count = count + 1 end end
    local function fill(row) for key = 1, 1024 do row[-key] = true end return row end
    local rows = {}
    for i = 1, 1500 do rows[i] = fill {} end
    for i = 1, 3000 do table.insert(rows, i, {}) end
    mark(rows)
  end,
  substrings = function(t)
    local text = ("x"):rep(20000)
    while true do t[count + 1] = text:sub(count % 7 + 2); count = count + 1 end
  end,
  strings = function(t)
    while true do t[count + 1] = ("%d"):format(count) .. ("x"):rep(count % 300); count = count + 1 end
  end,
  -- Code becomes hot while memory is full.
  compiling = function(t)
    pcall(function() while true do t.list = { t.list } end end)
    for _ = 1, 3000 do t.list = t.list[1] end
    local sum = 0
    for i = 1, 200000 do sum = sum + #leaf() + i end
    while true do t.list = { t.list, sum } end
  end,
}

for _ = 1, 2 do
  local t, is_closed, entries = {}, false, 0
  count = 0
  local _, message = pcall(function()
    local _ <close> = setmetatable({}, { __close = function() is_closed = true end })
    cases[arg[1]](t)
  end)
  -- No store may be lost, or made twice.
  t.list = nil
  for key in next, t do entries = entries + ((type(key) == "number" or key.extra) and 1 or 0) end
  t = nil
  collectgarbage()
  print(message, is_closed, entries == count)
end
