-- A function that only moves, stores and truth-tests values, whose types change from round to round.
local function rotate(from, to, count)
  local kept, last = 0, from.first
  for i = 1, count do
    local value = from[i]
    to[i], last = last, value
    if value then kept = kept + 1 end
  end
  return kept
end

local kept = 0
for _, value in ipairs { 1, 2.5, "text", true, {}, print, rotate, io.stdout, coroutine.create(print) } do
  local from = { first = value, table.unpack(setmetatable({}, { __index = function() return value end }), 1, 60) }
  local to = { table.unpack(from) }
  from[7] = false
  for _ = 1, 80 do kept = kept + select(2, pcall(rotate, from, to, #from)) end
end
print(kept)
