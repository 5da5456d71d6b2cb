-- A table whose constructor is given nil has the order and the border of one built by the interpreter.
local function make(a, b, c)
  local sized = { first = a, second = b, never = nil, third = c, fourth = 4 }
  local grown = {}
  grown.p = a; grown.q = b; grown.r = c; grown.s = 4; grown.t = a
  local mixed = { a, b, c, x = a, y = b }
  return sized, grown, mixed
end

local function show(t)
  t.later = true
  local keys = { #t }
  for key, value in pairs(t) do keys[#keys + 1] = key .. "=" .. tostring(value) end
  return table.concat(keys, " ")
end

local values, kept, seen = { 1, "two", nil, false, 2.5 }, {}, {}
for i = 1, 375 do
  kept[1], kept[2], kept[3] = make(values[i % 5 + 1], values[i // 5 % 5 + 1], values[i // 25 % 5 + 1])
  local text = show(kept[1]) .. " | " .. show(kept[2]) .. " | " .. show(kept[3])
  assert((seen[i % 125] or text) == text)
  seen[i % 125] = text
end
print(table.concat(seen, "\n"))
