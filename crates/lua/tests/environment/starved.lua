-- Compiled code runs out of memory, and what it had allocated by then stays in use.
local module = require "module"
local list, length = nil, 0
local function grow(count)
  for _ = 1, count do
    list = { list, { length }, function() return count end }
    length = length + 1
  end
end

for _ = 1, 3 do
  grow(20000)
  local message = module.starved(function() grow(math.maxinteger) end)
  local node, expected = list, length
  while node and node[2][1] == expected - 1 do
    node[4] = node[3]()
    node, expected = node[1], expected - 1
  end
  print(message, node, expected)
end
