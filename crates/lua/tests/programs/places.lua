-- What machine code remembers of an entry must end when an alias, a loop or a recursion changes it.
local function show(list)
  local texts = {}
  for i = 1, 4 do texts[i] = math.type(list[i]) and tostring(list[i]) or type(list[i]) end
  return table.concat(texts, " ")
end

-- A store through another name gives the entry another tag, or none.
local function through_alias(left, right, i, j, value)
  local count, element = left.count + 1, left[i] + 1
  right.count, right[j] = value, value
  local seen, seen_element = left.count, left[i]
  left.count, left[i] = count, element
  return seen, seen_element, left.count, left[i]
end
for _, value in ipairs { 7, 0.5, "text", false } do
  local left, right = { 1, 2, count = 0 }, { 1, 2, count = 0 }
  for _ = 1, 20 do through_alias(left, right, 1, 2, value) end
  print(through_alias(left, left, 1, 2, value))
  print(through_alias(left, left, 1, 1, value))
end

-- The same under a key that varies, and in a later trip of a loop.
local function in_loop(left, right, key, trips)
  local before, seen = left.x + left[1], {}
  local last, last_element
  for i = 1, trips do
    last, last_element = left.x, left[1]
    left.x, left[1] = i, i
    right.x, right[1] = i + 0.5, i + 0.5
  end
  left.x = before
  right[key] = 0.25
  seen[1], seen[2], seen[3] = last, last_element, left.x
  left.x, left[1] = 1, 1
  return seen
end
for round = 1, 30 do
  local left = { 1, x = 1, y = 2 }
  local seen = in_loop(left, round < 28 and { 1, x = 1, y = 2 } or left, round % 2 == 0 and "x" or "y", 3)
  if round > 26 then print(show(seen), left.x, left[1]) end
end

-- Only the trips after the first store a float.
local function halving(left, right)
  local value, last = left.x + 1, nil
  for _ = 1, 5 do
    last = left.x
    right.x, value = value, value / 2
  end
  return last
end
local points, others, lasts = {}, {}, {}
for i = 1, 50 do
  points[i], lasts[i] = { x = 1 }, false
  others[i] = i > 40 and points[i] or { x = 1 }
end
-- No Lua loop makes these calls, so the unit is the function with its one loop.
string.gsub(("."):rep(50), "().", function(i) lasts[i] = halving(points[i], others[i]) end)
print(lasts[1], lasts[45], lasts[50])

-- A recursion changes the tags that its caller has seen. The second one also moves the entries.
local function halve(list, alias, depth)
  if depth == list[4] then list[1] = list[1] / 2 return end
  list[1] = depth
  halve(list, alias, depth - 1)
  list[1] = depth
  list[2] = list[2] + alias[1]
  halve(list, alias, depth - 1)
  list[1] = depth + 0.5
end
local function grow(list, depth)
  if depth == 0 then list[list[1]] = 0 return end
  list[1] = list[1] + 1
  grow(list, depth - 1)
  list[1] = list[1] + 1
  grow(list, depth - 1)
end
for _ = 1, 3 do
  local halved, grown = { 1, 2, 3, 0 }, { 1 }
  halve(halved, halved, 6)
  grow(grown, 6)
  print(show(halved), grown[1])
end

-- `#` lowers the limit of the array part between two reads, and the second read raises it again.
local function around_length(list)
  local first, length, last = list[1], #list, list[11]
  return first + length + last + 100 * #list
end
local lists, lengths = {}, {}
for i = 1, 60 do
  local list = { 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16 }
  list[16], list[15] = nil, nil
  if i > 55 then list[14], list[13], list[12], list[10] = nil, nil, nil, nil end
  lists[i], lengths[i] = list, 0
end
for i = 1, 60 do lengths[i] = around_length(lists[i]) end
print(table.concat(lengths, " ", 54))

-- A swap needs no barrier, but a value from another table does.
local function exchange(list, other)
  list[1], list[2] = list[2], list[1]
  list[1], other[1] = other[1], false
end
local old, source, alive = { {}, {} }, { false }, setmetatable({}, { __mode = "v" })
local function refill()
  source[1] = {}
  alive[1] = source[1]
end
local lost = 0
for _ = 1, 30 do
  collectgarbage()
  refill()
  exchange(old, source)
  collectgarbage("step")
  if alive[1] ~= old[1] then lost = lost + 1 end
end
print(lost)

-- A value that was in a table before the collector ran does need a barrier. A cycle starts with the metatables
-- of the basic types, so a few small steps make `holder` black long before they reach the stack.
local holder = { false }
local function put_back(list)
  local value = list[1]
  list[1] = false
  collectgarbage("step")
  collectgarbage("step")
  collectgarbage("step")
  list[1] = value
end
debug.setmetatable(print, holder)
collectgarbage("incremental", 200, 100, 1)
lost = 0
for _ = 1, 30 do
  collectgarbage()
  refill()
  -- After a plain store, the code would not load the value from `holder`.
  table.move(source, 1, 1, 1, holder)
  source[1] = false
  put_back(holder)
  repeat until collectgarbage("step", 1000)
  if not alive[1] then lost = lost + 1 end
  holder[1] = false
end
debug.setmetatable(print, nil)
collectgarbage("generational")
print(lost)

-- A field that a list's last node lacks, until its class, a parent or another class supplies one.
local Root = {}
local Node, Other = setmetatable({}, { __index = Root }), { next = false }
local function last_link(node)
  while node.next do node = node.next end
  return node.next, node.missing
end
local changes = {
  function() Root.next = false end,
  function() Root.next, Node.missing = nil, 1 end,
  function() setmetatable(Root, { __index = { next = false } }) end,
  function() for i = 1, 20 do Node["key" .. i] = i end setmetatable(Node, nil) end,
  function(tail) getmetatable(tail).__index = Other end,
}
for _, change in ipairs(changes) do
  local tail = setmetatable({}, { __index = Node })
  local head = setmetatable({ next = setmetatable({ next = tail }, { __index = Node }) }, { __index = Node })
  for _ = 1, 40 do last_link(head) end
  change(tail)
  print(last_link(head))
end
