-- Copying `...` overflows the stack where Lua's does: once there is no room above the whole frame.
local compare = assert(load("local is_large = ... if is_large then local " .. ("_, "):rep(150)
  .. "_ end return (rawequal(...))"))
for length = 100, 130 do compare(false, table.unpack({}, 1, length)) end
-- A collection would shrink the stack, which the first two calls bring to its full size.
collectgarbage("stop")
for _, length in ipairs { 499000, 499900, 499950 } do
  print(length, (pcall(compare, false, table.unpack({}, 1, length))))
end
