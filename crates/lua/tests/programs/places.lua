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

-- A recursion changes the tags that its caller has seen. The second one also moves the entries.
local function halve(list, depth)
  if depth == 0 then list[1] = list[1] / 2 return end
  list[1] = depth
  halve(list, depth - 1)
  list[2] = list[1]
  list[1] = depth
  halve(list, depth - 1)
  list[3] = list[1]
  list[1] = depth
end
local function grow(list, depth)
  if depth == 0 then list[list[1]] = 0 return end
  list[1] = list[1] + 1
  grow(list, depth - 1)
  list[1] = list[1] + 1
  grow(list, depth - 1)
end
for _ = 1, 3 do
  local halved, grown = { 1, 2, 3 }, { 1 }
  halve(halved, 6)
  grow(grown, 6)
  print(show(halved), grown[1])
end

-- `#` lowers the limit of the array part between two reads, and the second read raises it again.
local function around_length(list)
  local first, length, last = list[1], #list, list[8]
  return first, length, last, #list
end
for round = 1, 30 do
  local list = { 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16 }
  if round > 25 then list[16], list[15], list[12], list[10] = nil, nil, nil, nil end
  local results = { around_length(list) }
  if round > 25 then print(show(results)) end
end

-- A swap needs no barrier. A value from another table does, and so does one that was out during a collection.
local function exchange(list, other, i, collects)
  list[1], list[2] = list[2], list[1]
  local taken = list[3]
  list[3] = false
  if collects then collectgarbage("step") collectgarbage("step") end
  list[3], list[i] = taken, other[1]
end
local old = { { 1 }, { 2 }, { 3 }, { 4 } }
collectgarbage()
local total = 0
for round = 1, 60 do
  exchange(old, { { round } }, round % 4 + 1, round % 3 == 0)
  collectgarbage("step")
  for _ = 1, 8 do total = total + #{ -1 } end
  for i = 1, 4 do total = total + old[i][1] * i end
end
print(total)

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
