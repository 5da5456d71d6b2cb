-- A loop that meets many callees gets a version for each. Every case here changes a callee, or the way to it,
-- after its version has been compiled; `few` runs one case.
-- With the argument `bytes`, it tells whether versions remove objects.
local function compile(text, ...) return assert(load(text, "=case"))(...) end

local function steps(body)
  local all = {}
  for k = 1, 6 do all[k] = compile("local k = ... return function(p) " .. body .. " end", k) end
  return all
end

if arg[1] == "bytes" then
  local all = steps "return p.x * k"
  local function total(step, count)
    local sum = 0
    for i = 1, count do sum = sum + step({ x = i }) end
    return sum
  end
  local function allocates()
    for _ = 1, 4 do for _, step in ipairs(all) do total(step, 400) end end
    collectgarbage("stop")
    local before = collectgarbage("count")
    for _, step in ipairs(all) do total(step, 400) end
    return collectgarbage("count") - before > 20, collectgarbage("restart")
  end
  -- The profile must see all the callees, in long runs.
  for _, step in ipairs(all) do total(step, 50) end
  print("long runs allocate", (allocates()))
  for i = 1, 20000 do total(all[i % 6 + 1], 2) end
  print("after short runs", (allocates()))
  return
end

-- Each says how the loop calls its `source`, how a source is made of a `step`, and how it gets another step.
local cases = {
  argument = { "source(i)", "step", "debug.setlocal(3, 1, step)" },
  element = { "source[1][2](i)", "{ { 0, step } }", "source[1][2] = step" },
  method = {
    "source.step(i)", "setmetatable({}, { __index = { step = step } })",
    "setmetatable(source, { __index = function() return step end })",
  },
  upvalue = { "source(i)", "function(i) return (step(i)) end", "debug.setupvalue(source, 1, step)" },
  -- The new step comes back from a yield.
  yield = { "source[1](i)", "{ step }", "source[1] = coroutine.yield(step)" },
}
local names = arg[1] == "few" and { "element" } or { "argument", "element", "method", "upvalue", "yield" }
for _, name in ipairs(names) do
  local call, wrap, replace = table.unpack(cases[name])
  local total = compile("return function(source) local sum = 0 for i = 1, 80 do sum = sum + " .. call
    .. " end return sum end")
  wrap = compile("return function(step) return " .. wrap .. " end")
  replace = compile("return function(source, step) " .. replace .. " end")
  local state, all = {}, {}
  for k = 1, 6 do
    all[k] = compile([[local k, state, replace = ...
      return function(i) if i == state.at then replace(state.source, state.step) end return i * k end]],
      k, state, replace)
  end
  local function run(step)
    state.source = wrap(step)
    local worker = coroutine.wrap(pcall)
    local results = { worker(total, state.source) }
    return results[2] or select(2, worker(results[1]))
  end
  local sum = 0
  -- At first each step is replaced by itself, so that the change is compiled too.
  for round = 1, 30 do
    state.at, state.step = round > 24 and 60 or 3, all[round > 24 and 5 or round % 6 + 1]
    sum = sum + run(all[round % 6 + 1])
  end
  for k, step in ipairs { all[4], math.abs, function() return 0.5 end, "no function" } do
    state.step = step
    print(name, sum, run(all[k]))
  end
end
