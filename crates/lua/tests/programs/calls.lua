-- Inlined frames must look real to errors, tracebacks, coroutines, hooks and the debug library.
local function check(value) if value == 50 then error("bad value", 2) end return value end
local function middle(value) return check(value) + 1 end
local function tail(value) return middle(value) end
local Boxed = { __add = function(a, b) return tail(a.value + b) end }
print(xpcall(function()
  for i = 1, 60 do local _ = setmetatable({ value = i }, Boxed) + 0 end
end, function(message) return (debug.traceback(message):gsub("\n%s*%[C%]: in function 'xpcall'.*", "")) end))

local function spread(n) if n == 1 then return 1 elseif n == 2 then return 1, 2 elseif n == 3 then return 1, nil, 3 end end
local function count(...) return select("#", ...) end
local function pass(...) return ... end
local function prepend(first, ...) local a, b = ...; return first, b, a, ... end
local function unpacked(list) return table.unpack(list) end
local sum = 0
for i = 1, 80 do
  local n = i < 40 and 2 or i % 4
  local a, b, c = pass(spread(n))
  sum = sum + count(spread(n)) + count(prepend(i, pass(spread(n)))) + #{ 0, spread(n % 3) } + (c or b or a or 0)
  local x, y, z = pass(unpacked { 1, 2, n > 2 and 3 or nil })
  sum = sum + x + y + (z or 10) + count(pass(unpacked { spread(n % 3) }))
end
print(sum)

local callables = { setmetatable({}, { __call = function(_, a, b) return a + (b or 0) end }),
  setmetatable({}, { __call = rawequal }), setmetatable({}, { __call = count }), count, {} }
callables[5] = setmetatable({}, { __call = callables[3] })
local function apply(callable, ...) return callable(...) end
local function twice(callable, a) return callable(a, a) end
for _, callable in ipairs(callables) do
  local a, b, c
  for i = 1, 30 do a, b, c = callable(i), apply(callable, i, 2), twice(callable, i) end
  print(a, b, c, pcall(twice, callable, 1))
end

local Lazy = { __index = function(_, key) return coroutine.yield(key) end,
  __lt = function(a, b) return coroutine.yield(a.n) < b.n end }
local worker = coroutine.wrap(function()
  local total = 0
  for i = 1, 40 do
    local object = setmetatable({ n = i }, Lazy)
    total = total + object[i] + (object < object and 1 or 0) + object.n
    for value in function(_, last) return not last and coroutine.yield(i) or nil end do total = total + value end
  end
  return "done", total
end)
local answer, total = worker()
while answer ~= "done" do answer, total = worker(answer - 1) end
print(total)

local function meddle(i)
  if i % 20 == 0 then
    local name, value = debug.getlocal(2, 2)
    print(name, value.x, debug.setlocal(2, 3, 1000))
  end
end
local function observed(i)
  local point, number = { x = i }, 1
  meddle(i)
  return number
end
for i = 1, 60 do sum = sum + observed(i) end
print(sum)

local lines = {}
local function watch(i)
  if i == 45 then debug.sethook(function(_, line) lines[#lines + 1] = line end, "l") end
  if i == 47 then debug.sethook() end
end
for i = 1, 60 do
  watch(i)
  sum = sum + 1
end
print(table.concat(lines, " "))

-- A tail call of what is no Lua function is blamed on the frame that makes it, inlined or not.
do
  local never_inlined = load("return function(n) " .. ("n = n + 0 "):rep(200) .. "return n end")()
  local function pass_on(list, at) return list[at](at) end
  local function call_all(list)
    local sum = 0
    for at = 1, #list do sum = sum + pass_on(list, at) end
    return sum
  end
  local callable = setmetatable({}, { __call = function(_, n) return n end })
  for _, last in ipairs { {}, callable, io.stdout, setmetatable({}, { __call = math.floor }), {} } do
    local list = {}
    for at = 1, 40 do list[at] = last ~= callable and never_inlined or at % 2 == 0 and callable or never_inlined end
    list[41] = last
    print(pcall(call_all, list))
  end
end
