-- Memory has run out when a guard fails at the bottom of a deep recursion, whose frames all hold temporaries.
local module = require "module"
local walk = load((([[
  local function walk(node)
    if not node then return 0 end
    local one, other = { node.value, ZEROS }, { node.value, ZEROS }
    return walk(node.left) + walk(node.right) + one[1] + other[1]
  end
  return walk]]):gsub("ZEROS", ("0,"):rep(30))))()

local bottom = { value = 1, left = { value = 1 }, right = { value = 1 } }
local tree = bottom
for _ = 1, 9000 do tree = { value = 1, left = tree } end
for _ = 1, 1000 do walk(bottom) end
-- These leave the stack and the list of frames long enough.
collectgarbage("stop")
for _ = 1, 6 do walk(tree) end
bottom.value = 0.5
module.starved(function() walk(tree) end)
print(walk(tree))
