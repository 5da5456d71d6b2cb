-- Leaves files for the collector to close, in a loop whose other garbage is optimized away.
local total = 0
for round = 1, 1500 do
  assert(io.open(arg[0]))
  for i = 1, 100 do
    local point = { x = i, y = round }
    total = total + point.x + point.y
  end
end
print(total)
