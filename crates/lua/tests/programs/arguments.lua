-- A new table crosses a light call as its parts. Each function here runs hot first, and then meets something
-- that could tell the caller's copy from the callee's. With the argument `bytes`, it prints what each allocates.
local function show(value, seen)
  if type(value) ~= "table" then return type(value) == "function" and "function" or tostring(value) end
  if seen[value] then return "#" .. seen[value] end
  seen.count = (seen.count or 0) + 1
  seen[value] = seen.count
  local parts = {}
  for key, part in next, value do parts[#parts + 1] = show(key, seen) .. "=" .. show(part, seen) end
  return "{" .. table.concat(parts, " ") .. (getmetatable(value) and " +}" or "}")
end

-- Gives the locals of all the frames of `walk` to `action`.
local function each_local(action)
  for level = 2, math.huge do
    local frame = debug.getinfo(level, "S")
    if not frame then return end
    for index = 1, frame.source == "=walker" and 8 or 0 do
      local name, value = debug.getlocal(level, index)
      if name and not name:find("^%(") then action(name, value) end
    end
  end
end
local events = {
  function()
    local seen, all = {}, {}
    each_local(function(name, value) all[#all + 1] = name .. ":" .. show(value, seen) end)
    print(table.concat(all, " "))
  end,
  function() each_local(function(name, value) if name == "p" then value.x = (value.x or 0) + 1 end end) end,
  function() collectgarbage() end, error, coroutine.yield,
}

local Point = { __index = { sum = function(p) return p.x + p.y end } }
local Other = { __index = { sum = function(p) return p.x - p.y end } }
local lends = [[local q = { x = p.x + 1, y = p.y }
  return walk(q, n - 1) + walk(p, n - 1) + q.x + (q.extra or q.y) + p.y]]
local function lends_but(late)
  return "if n == 0 then if p.x == 1002 then " .. late .. " end return leaf(p.x) end " .. lends
end
local walkers = {
  given = [[if n == 0 then return leaf(p.x) + p.y end
    return walk({ x = p.x + 1, y = p.y }, n - 1) + walk({ x = p.x, y = p.y + 1 }, n - 1)]],
  lent = "if n == 0 then return leaf(p.x) end " .. lends,
  linear = "if n == 0 then return leaf(p.x) end return p.y + walk({ x = p.x + n % 2, y = p.y + 1 }, n - 1)",
  written = [[p.y = p.y + n; if n == 0 then return leaf(p.x) + p.y end
    return walk({ x = p.x + 1, y = p.y }, n - 1) + walk({ x = p.x, y = 1 }, n - 1)]],
  returned = [[if n == 0 then p.y = leaf(p.x); return p end
    local left = walk({ x = p.x + 1, y = p.y }, n - 1)
    return { x = left.x, y = left.y + walk({ x = p.x, y = left.y }, n - 1).y }]],
  classed = [[if n == 0 then return leaf(p.x) + p:sum() end
    local q = setmetatable({ x = p.x + 1, y = p.y }, p.x == 1001 and Other or Point)
    return walk(q, n - 1) + walk(q, n - 1)]],
  mutual = "if n == 0 then return leaf(p.x) end return relay({ x = p.x - 1, y = 2 }, n) + relay(p, n)",
  listed = [[if n == 0 then return leaf(p[1]) + #p + (other and other[1] or 0) end
    return walk({ p[1] + 1, p[2] }, n - 1, { n, 0.5 }) + walk(p, n - 1, { p[2], n })]],
}
local allocating = {
  lends_but "p.y = p.y + 7", lends_but "p.extra = 3", lends_but "p.y = nil; p.y = 2", lends_but "p.y = p.y + 0.0",
  lends_but "setmetatable(p, { __index = { extra = 5 } })", lends_but "p.y = p.y + 1; leaf(p.x)",
  lends_but "state.repeats = state.repeats + (state.last == p and 1 or 0); state.last = p",
  lends_but "state.last = { p }", lends_but "state.last = function() return p end",
  -- The callee always changes what it is lent, or gives it back, alone or inside something.
  "p.y = p.y + 1; if n == 0 then return leaf(p.x) end " .. lends,
  [[if n == 0 then return leaf(p.x), p end
    local q = { x = p.x + 1, y = p.y }; local sum, back = walk(q, n - 1)
    return sum + walk(p, n - 1) + (back == q and 1 or 0), p]],
  [[if n == 0 then return { inner = p, sum = leaf(p.x) } end
    local q = { x = p.x + 1, y = p.y }; local back = walk(q, n - 1)
    return { inner = p, sum = back.sum + walk(p, n - 1).sum + (back.inner == q and 1 or 0) }]],
  [[if n == 0 then leaf(p.x); return p end
    local q = { x = p.x + 1, y = p.y }; state.repeats = state.repeats + (walk(q, n - 1) == q and 1 or 0)
    walk(p, n - 1); return p]],
  -- The caller passes it twice, or has it in a table, in a cell, or in itself.
  [[if n == 0 then return leaf(p.x) + (p == other and 1 or 0) end
    local q = { x = p.x + 1, y = p.y }; return walk(q, n - 1, { x = 1, y = 2 }) + walk(q, n - 1, q)]],
  [[if n == 0 then return leaf(p.x) end
    local box = { { x = p.x + 1, y = p.y } }; local q = box[1]; return walk(q, n - 1) + walk(q, n - 1) + box[1].x]],
  [[if n == 0 then return leaf(p.x) end
    local q = { x = p.x + 1, y = p.y }; local function x() return q.x end
    return walk(q, n - 1) + walk(p, n - 1) + x()]],
  [[if n == 0 then return leaf(p.x) + (p.y == p and 1 or 0) end
    local q = { x = p.x + 1, y = 0 }; q.y = q; return walk(q, n - 1) + walk(p, n - 1)]],
  -- The keys come in another order, or a tail call takes the frame that had the table.
  [[if n == 0 then return leaf(p.x) + #next(p) end
    return walk({ x = p.x + 1, y = p.y }, n - 1)
      + walk(p.x > 1000 and { y = 1, x = p.x } or { x = p.x, y = 1 }, n - 1)]],
  [[if n == 0 then return leaf(p.x) elseif n % 2 == 0 then return walk({ x = p.x, y = 3 }, n - 1) end ]] .. lends,
}

local function start(body)
  local state = { repeats = 0 }
  local walk = load([[
    local Point, Other, state = ...
    local function leaf(x) if x == 1002 and state.event then return state.event() or 0.5 end return x end
    local walk
    local function relay(p, n) return p.y + walk({ x = p.x + 1, y = n }, n - 1) end
    function walk(p, n, other) ]] .. body .. " end return walk", "=walker")(Point, Other, state)
  local function first(x) return body:find("p%[1") and { x, 1 } or setmetatable({ x = x, y = 1 }, Point) end
  return function(x, depth) return (walk(first(x), depth)) end, state
end

local names = { "given", "lent", "linear", "written", "returned", "classed", "mutual", "listed" }
if arg[1] == "bytes" then
  for _, name in ipairs(names) do
    local run, depth = start(walkers[name]), name == "linear" and 200 or 8
    for x = 1, 40 do run(x, depth) end
    collectgarbage("stop")
    local before = collectgarbage("count")
    run(1, depth)
    print(name, math.floor((collectgarbage("count") - before) * 1024))
  end
  return
end

for at = #names, 1, -1 do table.insert(allocating, 1, walkers[names[at]]) end
-- With `few`: one table that is lent, and those that the callee always changes or gives back.
if arg[1] == "few" then allocating = { walkers.lent, table.unpack(allocating, 18, 20) } end
for at, body in ipairs(allocating) do
  -- Each event needs code that has not met one yet. With `all`, each function meets each.
  for round = 1, arg[1] == "all" and #events or 1 do
    local run, state = start(body)
    local event = events[(at + round) % #events + 1]
    for x = 1, 8 do run(x, 5) end
    state.event = function() state.event = nil; return event() end
    local worker = coroutine.wrap(function() return pcall(run, 1000, 5) end)
    local results = { worker() }
    if #results == 0 then results = { worker(7) } end
    print(at, show({ results, run(1000, 5), run(3, 4), state.repeats }, {}))
  end
end

-- A callee that is too large to inline has its code before any call passes it a new table.
local large = load("local state = ... return function(p, q) local sum = 0 " .. ("sum = sum + p.x * q[1] "):rep(50)
  .. "if p.x == 190 then p.x = 0; state.last = q elseif p.x == 280 then state.event() end return sum end", "=walker")
local state, point, list = { event = events[1] }, { x = 1 }, { 2 }
large = large(state)
for _ = 1, 100 do large(point, list) end
local total = 0
for i = 1, 300 do
  local p, q = { x = i }, { i }
  total = total + large(p, q) + p.x + (state.last == q and 0.5 or 0)
end
print(total)

-- The callee declines when the stack must grow, and the collector's turn comes while tables are lent.
local function deep(p, n)
  if n == 0 then return 0 end
  local q = { x = p.x + 1, text = p.x .. "" }
  return deep(q, n - 1) + q.x + #q.text
end
for _, n in ipairs { 20, 20, 20, 300, 3000 } do print(coroutine.wrap(deep)({ x = 0 }, n)) end
