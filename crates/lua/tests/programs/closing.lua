-- Variables that are to be closed, which compiled code may meet late, or find marked already.
local log = {}
local Closable = { __close = function(self, fault)
  log[#log + 1] = self.name .. (fault and "!" or "")
  if self.action then self.action() end
end }
local function closable(name, action) return setmetatable({ name = name, action = action }, Closable) end
local function show(...) print(table.concat(log, " "), ...); log = {} end

local function scoped(i, value, ...)
  local first <close> = value
  local function peek() return first end
  do local _ <close> = i % 20 == 0 and closable("inner") end
  if i % 2 == 0 then return i, peek() == value, ... end
  return i
end
local function run(make)
  local sum = 0
  for i = 1, 45 do sum = sum + select("#", scoped(i, make(i), 1, 2)) + scoped(i) end
  return sum
end
show(run(function() end))
show(run(function(i) return i > 40 and closable(i) end))
show(run(function(i) return closable(i, i % 10 == 0 and collectgarbage or nil) end))
show(pcall(run, function(i) return i == 44 and {} or closable(i) end))
show(pcall(run, function(i) return closable(i, i == 42 and error or nil) end))
show(run(function(i) return closable(i, i % 11 == 0 and function() debug.setlocal(2, 1, 0) end or nil) end))

-- A loop that is compiled alone, and returns from inside the scope.
local function search(limit, guard)
  local _ <close> = guard
  for i = 1, 100 do if i == limit then return i end end
end
for i = 1, 6 do show(search(i * 10, i > 4 and closable("search") or nil)) end

local function upto(limit, closing)
  return function(_, at) if at < limit then return at + 1 end end, nil, 0, closing
end
local sum = 0
for i = 1, 40 do
  for at in upto(5, i > 20 and closable(i) or nil) do
    if at == i % 7 then break elseif at == i % 9 then goto continue end
    sum = sum + at
  end
  ::continue::
end
show(sum, pcall(function() for at in upto(50, closable("loop")) do sum = sum + (at < 45 and at or nil) end end))
show(pcall(function() for i = 1, 40 do for _ in upto(1, i == 40 and 1 or closable(i)) do sum = sum + 1 end end end))

local name = os.tmpname()
local file = assert(io.open(name, "w"))
for i = 1, 60 do file:write(i, "\n") end
file:close()
for last = 1, 8 do
  local lines, _, _, opened = io.lines(name)
  for line in lines, nil, nil, opened do
    sum = sum + #line
    if tonumber(line) == last * 10 then break end
  end
  log[#log + 1] = io.type(opened)
end
os.remove(name)
show(sum)
