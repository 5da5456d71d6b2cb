-- Open values and tail calls: frames that move, numbers of values that vary, and callees that vary.

local log = {}
local function note(...)
  local values = table.pack(...)
  for at = 1, values.n do values[at] = type(values[at]) == "table" and "table" or tostring(values[at]) end
  log[#log + 1] = values.n .. ":" .. table.concat(values, ",")
end
local function flush(title)
  print(title, table.concat(log, " "))
  log = {}
end

-- A callee that is met with this many others is never inlined.
local crowd = {}
for at = 1, 5 do crowd[at] = load("return function() end")() end
local function alone(callee, ...) return (table.pack(callee(...))) end
for _ = 1, 8 do
  for _, member in ipairs(crowd) do alone(member) end
end
local function run(callee, ...)
  local results = alone(callee, ...)
  note(table.unpack(results, 1, results.n))
end

local function some(count, value)
  if count == 0 then return elseif count == 1 then return value elseif count == 2 then return value, nil end
  return table.unpack({ value, 2, 3, 4 }, 1, count)
end

-- The frames of its caller and its caller's caller, with their varargs.
local function frames()
  local found = {}
  for level = 2, 3 do
    local info = debug.getinfo(level, "lt")
    found[#found + 1] = info.currentline .. tostring(info.istailcall)
    for index = -4, 3 do
      local name, value = debug.getlocal(level, index)
      if name and name ~= "(temporary)" then
        found[#found + 1] = name .. "=" .. (type(value) == "number" and value or type(value))
      end
    end
  end
  return table.concat(found, ";")
end

-- The outermost frame becomes a vararg function's, then another's, and is looked at and left meanwhile.
do
  local function last(first, ...)
    if first % 13 == 0 then return frames(), ... end
    if first == 50 then return first + 0.5, select("#", ...) end
    return ..., first, ...
  end
  local function middle(a, b, ...)
    if a % 17 == 0 then debug.setlocal(1, -1, "set") end
    if a % 19 == 0 then collectgarbage() end
    return last(a, { b }, ...)
  end
  local function start(i) return middle(i, some(i % 4, i)) end
  for i = 1, 70 do run(start, i) end
  flush("moved")
end

-- More and more numbers of values, up to more than are copied without a step.
do
  local function count(...) return select("#", ...), (select(-1, 0, ...)) end
  local function pass(callee, ...) return callee(...) end
  local function prefix(...) return 0, ... end
  local function fixed(a, b, c) return c, b, a end
  for i = 1, 90 do
    local size = i < 20 and 2 or i < 50 and i % 3 or i < 80 and i % 7 or i - 60
    run(pass, count, some(size, i))
    run(pass, fixed, some(size, i))
    note(count(table.unpack(alone(prefix, some(size, i)))))
    note(fixed(pass(prefix, some(size % 3, i))), math.max(0, pass(some, size % 2, i)))
  end
  flush("counts")
end

-- Tail calls that are not inlined go on without end, with missing and extra arguments.
do
  local states = {}
  for at = 1, 7 do
    local parameters = ({ "", ", missing", ", ..." })[at % 3 + 1]
    local arguments = ({ ", 1, 2", ", missing", ", (...)" })[at % 3 + 1]
    states[at] = load(([[
      local states, frames = ...
      return function(left, sum%s)
        if left == 0 then return sum, frames() end
        return states[(left * 5 + %d) %% 8 + 1](left - 1, sum + %d%s)
      end]]):format(parameters, at, at, arguments))(states, frames)
  end
  states[8] = setmetatable({}, { __call = function(_, ...) return states[1](...) end })
  for _, length in ipairs { 200, 3, 0, 64, 1500, 29, 30 } do run(states[2], length, 0) end

  -- A new coroutine has too little stack for this one.
  local large = load("return function(a) local " .. ("_, "):rep(150) .. "b = a; return a + 1 end")()
  local function through(callee, a) return callee(a) end
  for i = 1, 60 do
    run(through, crowd[i % 5 + 1], i)
    note(coroutine.wrap(through)(i > 10 and large or crowd[1], i))
  end
  flush("states")
end

-- Errors and yields leave a moved frame.
do
  local function risky(i, ...)
    if i % 11 == 0 then error("at " .. select("#", ...), i % 2 + 1) end
    if i % 7 == 0 then return coroutine.yield(...), ... end
    if i == 40 then return i + {} end
    local _ <close> = i % 5 == 0 and setmetatable({}, { __close = function() note("closed") end }) or nil
    return i, ...
  end
  local function start(i) return risky(i, some(i % 3, i)) end
  local resume = coroutine.wrap(function()
    for i = 1, 60 do run(xpcall, start, i % 2 == 0 and debug.traceback or tostring, i) end
    return "done"
  end)
  repeat
    local yielded = table.pack(resume("resumed"))
    note(table.unpack(yielded, 1, yielded.n))
  until yielded[1] == "done"
  flush("left")
end

-- Builtins at a place with many callees, and captured parameters of a frame that moves.
do
  local step, getters = ipairs({}), {}
  local function capture(a, ...)
    getters[#getters % 3 + 1] = function() a = a + 1; return a end
    for _ = 1, 3 do a = a + select("#", ...) end
    return getters[1](), ...
  end
  local callees = { step, rawget, capture, table.unpack(crowd) }
  local function apply(callee, a, b) return callee(a, b) end
  for i = 1, 120 do
    local callee = callees[i % #callees + 1]
    run(apply, callee, callee == capture and i or { i, nil, 3 }, i % 3)
  end
  note(pcall(apply, rawget, 1, 2))
  run(apply, step, "text", 0)
  flush("builtins")
end
