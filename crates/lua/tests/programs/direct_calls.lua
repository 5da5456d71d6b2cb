-- Calls that are not inlined get their frames late, and those must look as the interpreter's do.
local padding = ("n = n + 0 "):rep(200)
-- A function that is too large to inline. Its first parameter is `n`.
local function large(parameters, body, ...)
  local source = "local a, b, c = ... return function(%s) %s %s end"
  return load(source:format(parameters, padding, body), "=large")(...)
end
local function trace(message) return (debug.traceback(message, 2):gsub("\n%s*%[C%]: in function 'xpcall'.*", "")) end

-- Too few and too many arguments and results.
local spread = large("n, x, y",
  "if n % 4 == 1 then return n elseif n % 4 == 2 then return x, y elseif n % 4 == 3 then return 1, 2, 3 end")
local listed = large("n, x, ...", "if n % 3 == 0 then return end return select('#', ...), x, ...")
local forward = large("n, ...", "return a(n, ...)", listed)
local bounce = large("n, x", "if n % 2 == 0 then return a(n) end return b(n, x, n)", spread, forward)
local seen = {}
for i = 1, 60 do
  local one = spread(i)
  local x, y, z = spread(i, "x")
  spread(i, 1, 2, 3)
  local p, q = listed(i)
  seen[i % 12 + 1] = ("%s %s %s %s %s %s %d %d %s"):format(one, x, y, z, p, q, select("#", spread(i, i)),
    #{ forward(i, spread(i, 1, 2)) }, (bounce(i, "b")))
end
print(table.concat(seen, "\n"))

-- What happens late, deep in pending calls, with inlined frames between them.
local late
local function thin(f, n, i) local mark = n * 10; return f(n - 1, i) + mark end
local function thin_tail(f, n, i) return f(n - 1, i) end
local holder = {}
holder.down = large("n, i", [[
  local kept = { n }
  if n == 0 then return i == 40 and c.late() or 0 end
  local below = (n % 2 == 0 and a or b)(c.down, n, i)
  return below + kept[1] ]], thin, thin_tail, holder)
function holder.late() return late() or 1 end
local function descend()
  local sum = 0
  for i = 1, 44 do sum = sum + holder.down(5, i) end
  return sum
end
local lines = {}
for _, event in ipairs {
  function() print(trace("here")) end,
  function() error("thrown", 4) end,
  function() return 0.5 end,
  function() collectgarbage() end,
  function() for level = 3, 7 do
    print(debug.getlocal(level, 1) and (select(2, debug.getlocal(level, 2)) == 40)) end end,
  function() print(debug.setlocal(4, 3, { 1000 })) end,
  function() debug.sethook(function(kind)
    lines[#lines + 1] = kind; if #lines == 14 then debug.sethook() end end, "cr") end,
} do
  late = event
  print(xpcall(descend, trace))
end
print(table.concat(lines, " "))
late = coroutine.yield
local worker = coroutine.create(descend)
print(coroutine.resume(worker), debug.traceback(worker))
print(coroutine.resume(worker, 7))

-- The collector shrinks the stack under a caller that goes on to use much of it.
local wide = load("local f = ... return function(i) local x = f(i); local "
  .. ("v, "):rep(150) .. "w = x; return x + (w or 0) end")
local collects = large("n", "if n % 10 == 0 then collectgarbage() end return n")
local wide_after, deep = wide(function(i) return i end), nil
function deep(n) return n > 0 and 1 + deep(n - 1) or 0 end
print(coroutine.wrap(function()
  local sum = 0
  for i = 1, 60 do sum = sum + deep(i % 10 == 9 and 400 or 0) + collects(i) + wide_after(i) end
  return sum
end)())

-- A function that is inlined into itself, and whose name then comes to mean another.
local function tree(n, act) if n < 2 then return act and act() or n end return tree(n - 1, act) + tree(n - 2) end
local function gcd(x, y, act) if y == 0 then return act and act() or x end return gcd(y, x % y, act) end
local function count_down(n, extra) if n == 0 then return extra end return count_down(n - 1) end
print(tree(12), gcd(832040, 514229), gcd(832040, 514229), count_down(50, 1), count_down(0, 1))
print(xpcall(tree, trace, 6, error))
print(xpcall(gcd, trace, 89, 55, error))
print(xpcall(gcd, trace, 89, 0, error))
local first_tree, first_gcd = tree, gcd
print(tree(7, function() tree = function() return 100 end end))
gcd = function() return "replaced" end
print(first_tree(5), first_gcd(8, 3))
local function walker(step)
  local function walk(n, other) if n <= 0 then return 0 end return step + (other or walk)(n - 1) end
  return walk
end
print(walker(1)(50), walker(2)(50), walker(3)(50, walker(5)))

-- Callbacks from C.
local items = {}
for i = 1, 60 do items[i] = i * 37 % 61 end
table.sort(items, function(x, y, none) return not none and x > y end)
print(items[1], items[60])
print((("ab"):rep(30):gsub(".", function(letter, ...) return letter == "a" and select("#", ...) end)))
items[30] = {}
print(pcall(table.sort, items, function(x, y) return x < y end))
local function nest(n) return (("x"):gsub("x", function() return nest(n + 1) end)) end
print(pcall(nest, 1))

-- `pcall` from compiled code.
local function guarded(i) if i % 9 == 0 then error({ i }) elseif i % 2 == 0 then return i, i end end
local outcomes = 0
for i = 1, 60 do
  local is_fine, value = pcall(i < 50 and guarded or i, i)
  outcomes = outcomes + select("#", pcall(guarded, i, nil)) + (is_fine and (value or 0) or #value)
end
print(outcomes, pcall(function() for i = 1, 40 do pcall(table.unpack({ type }, 1, i < 40 and 1 or 0)) end end))

-- A base case whose test, or whose body, comes to see other values.
local function leaves(n, node)
  if n <= 0 then return node.weight end
  return leaves(n - 1, node) + leaves(n - 2, node.other or node)
end
local function size(node) if not node then return 0 end return 1 + size(node.left) + size(node.right) end
local function grown(n) return n > 0 and { left = grown(n - 1), right = n % 2 == 0 and grown(n - 2) or nil } end
print(leaves(12, { weight = 1 }), leaves(9.5, { weight = 1 }), leaves(9, { weight = 0.5 }), size(grown(9)))
print(xpcall(leaves, trace, 9, { weight = 1, other = { weight = 2, other = setmetatable({}, { __index = error }) } }))
