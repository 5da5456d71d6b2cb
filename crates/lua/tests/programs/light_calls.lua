-- A caller keeps its values to itself across a call of code without steps, and records cross as parts.
-- Each function here runs hot first, and then meets something that needs the frames.
local function trace(message) return (debug.traceback(message, 2):gsub("\n%s*%[C%]: in function 'xpcall'.*", "")) end
local function show(value)
  if type(value) ~= "table" then return tostring(value) end
  local parts = {}
  for key, part in next, value do parts[#parts + 1] = key .. "=" .. (rawequal(part, value) and "self" or show(part)) end
  return "{" .. table.concat(parts, " ") .. (getmetatable(value) and " +}" or "}")
end
local function locals()
  for level = 2, 12 do
    local seen = {}
    for index = 1, 8 do
      local name, value = debug.getlocal(level, index)
      if name and not name:find("^%(") and type(value) ~= "function" then
        seen[#seen + 1] = name .. ":" .. show(value)
      end
    end
    print(table.concat(seen, " "))
    if debug.getinfo(level + 1, "S").what == "C" then return 0 end
  end
  return 0
end

local Span = { __index = { width = function(span) return span.high - span.low end } }
local shared = { sum = 1, count = 1 }
local builders = {
  [[if low == high then return { sum = leaf(low), count = 1 } end
    local left, right = build(low, middle), build(middle + 1, high)
    return { sum = left.sum + right.sum, count = left.count + right.count }]],
  [[if low == high then return { leaf(low), low % 3 == 0 or nil } end
    local left, right = build(low, middle), build(middle + 1, high)
    return { left[1] + right[1], left[2] }]],
  [[if low == high then return setmetatable({ low = leaf(low), high = high }, Span) end
    local left = build(low, middle)
    left.high = left.high + build(middle + 1, high):width()
    return left]],
  [[if low == high then return low % 2 == 0 and { sum = leaf(low) } or nil end
    local left, right = build(low, middle), build(middle + 1, high)
    return { sum = (left and left.sum or 0) + (right and right.sum or 0) }]],
  -- The keys come in another order, or one is missing, or the table is an old one, or holds itself.
  [[if low == high then return { sum = leaf(low), count = 1 } end
    local left, right = build(low, middle), build(middle + 1, high)
    if low == 500 then return { count = 2, sum = left.sum } elseif low == 508 then return shared end
    return { sum = left.sum + right.sum, count = low ~= 504 and 1 or nil }]],
  [[if low == high then local it = { sum = leaf(low), link = false }; it.link = low > 20 and it; return it end
    local left, right = build(low, middle), build(middle + 1, high)
    return { sum = left.sum + (right.link == right and 1 or 0), link = left }]],
  [[if low == high then local it = { sum = leaf(low) }; state.last = it; return it end
    local left, right = build(low, middle), build(middle + 1, high)
    return { sum = left.sum + (state.last == right and 1 or 0) }]],
  -- A cell and a table that only the caller knows, and a field that the callee changes.
  [[if low == high then state.count = state.count + 1; return leaf(low) end
    local total, before = 0, { state.count }
    local function add(n) total = total + n end
    add(build(low, middle)); add(build(middle + 1, high))
    return total + state.count - before[1] ]],
  [[if low == high then state.count = state.count + state.step; state[1] = low; return leaf(low) end
    local before = state.count + state.step + state[1]
    local left, _, none = build(low, middle)
    return left + state.count + state.step + state[1] - before + build(middle + 1, high), none]],
}
for _, body in ipairs(builders) do
  local state = { 0, count = 0, step = 1 }
  local build = load([[
    local Span, shared, state = ...
    local function leaf(n) if n == 1010 then return state.event() or 0.5 end return n end
    local function build(low, high)
      local middle = (low + high) // 2
      ]] .. body .. " end return build", "=builder")(Span, shared, state)
  local function run(first)
    local result
    for i = 1, 12 do result = build(i < 12 and i or first, (i < 12 and i or first) + 31) end
    return show(result)
  end
  print(run(1), run(480), run(500))
  for _, event in ipairs { locals, error, function() collectgarbage(); state.step = 2 end, coroutine.yield } do
    state.event = event
    local worker = coroutine.wrap(function() return xpcall(run, trace, 1000) end)
    print(worker())
    if event == coroutine.yield then print(worker(7)) end
  end
end

-- The collector's turn comes while the callers hold what nothing else does.
local function grow(depth)
  if depth == 0 then return {} end
  local own, left = { depth }, grow(depth - 1)
  return { left, grow(depth - 1), own }
end
local function weigh(tree) return tree[3] and tree[3][1] + weigh(tree[1]) + weigh(tree[2]) or 1 end
print(weigh(grow(4)), weigh(grow(12)))
