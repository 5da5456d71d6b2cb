-- Compiled code leaves each key where the interpreter does. The place of a key that is a table depends on its
-- address, so the two build their tables in one run.
local SOURCE = [[
  local steps, t = ...
  for _, step in ipairs(steps) do
    local key, value = step.key, step.value
    if step.kind == "name" then t[key] = value
    elseif step.kind == "table" then t[key] = value
    elseif step.kind == "integer" then t[key] = value
    elseif step.kind == "whole" then t[key] = value
    elseif step.kind == "append" then t[#t + 1] = value
    elseif step.kind == "insert" then table.insert(t, value)
    elseif step.kind == "field" then t.n = value
    else t[key] = value end
  end
  local layout = { #t }
  for key in next, t do layout[#layout + 1] = key end
  return layout
]]
local compiled, reference = load(SOURCE), load(SOURCE)
-- Under a hook, this coroutine is never compiled.
local interpreted = coroutine.wrap(function(...)
  debug.sethook(function() end, "", 1e9)
  local function serve(...) return serve(coroutine.yield(reference(...))) end
  serve(...)
end)

local random, tables = math.random, {}
for i = 1, 40 do tables[i] = {} end
local keys = {
  name = function() return "k" .. random(40) end,
  table = function() return tables[random(40)] end,
  integer = function(position) return ({ position, random(8), random(-3, 70), random(1 << 40) })[random(4)] end,
  whole = function() return random(0, 12) + 0.0 end,
  other = function() return ({ 1.5, true, print, ("long"):rep(20), tables[1], "k1", 3 })[random(7)] end,
  append = random, insert = random, field = random,
}
local mixes = { { "name" }, { "table" }, { "append", "field" }, { "insert", "append", "name" }, { "integer", "whole" },
  { "name", "table", "integer", "append", "other" } }
local starts = { "{}", "{ n = 1 }", "{ 1, 2, 3 }", "{ 1, nil, 3, a = 1, b = 2 }", "{ n = nil }" }
for i, start in ipairs(starts) do starts[i] = load("return " .. start) end

-- A collection turns the keys of nil entries into dead ones, which changes where they go next time.
collectgarbage("stop")
math.randomseed(5)
local compared = 0
for _ = 1, tonumber(arg[1] or 150) do
  local steps, mix, start, removals = {}, mixes[random(#mixes)], starts[random(#starts)], random(0, 2)
  for position = 1, random(random(80)) do
    local kind = mix[random(#mix)]
    steps[position] = { kind = kind, key = keys[kind](position), value = random(8) > removals and position or nil }
  end
  local ours, stock = compiled(steps, start()), interpreted(steps, start())
  for i = 1, math.max(#ours, #stock) do assert(ours[i] == stock[i], "the layouts differ") end
  compared = compared + #stock
end
print(compared)

-- Long lists grow as Lua's do, with and without holes, so `#` finds the same border afterwards.
for _, hole in ipairs { 0, 1, 40, 64, 100 } do
  local list = hole == 40 and { table.unpack({}, 1, 48) } or {}
  for i = 1, 300 do list[i] = i ~= hole and i or nil end
  list[512], list[301] = true, nil
  local borders = { #list }
  list[513], list[300] = true, nil
  print(hole, borders[1], #list, next(list, 512))
end

-- A key that goes between nil and a value keeps its node, until a collection or a rehash takes that away.
local function relink(cell, other)
  local old = cell.next
  cell.next = other
  return old
end
local cells = { { size = 1, next = false }, { size = 2, next = false } }
for i = 1, 60 do
  local cell = cells[i % 2 + 1]
  if i == 30 then collectgarbage() end
  if i == 41 or i == 42 then cell.next = nil; cell.mark, cell.color = i, i end
  if i == 50 then cells[1] = {} end
  print(relink(cell, i % 4 < 2 and i or nil), cell.next, cell.size)
end
