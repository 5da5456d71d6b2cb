-- The sign of a NaN shows when it is printed, whether its operands are constants or not.

local function constants()
  local zero = 0.0
  return 0 / 0, -(0 / 0), zero / zero, -(zero / zero) + 1, math.huge - math.huge, math.sqrt(-1)
end

local function variables(zero, one)
  local nan = zero / zero
  local flipped = -nan
  return nan, flipped, flipped + one, one * flipped, one - nan, flipped // one, math.abs(nan), nan - flipped
end

for round = 1, 200 do
  local first, second = { constants() }, { variables(0.0, round + 0.5) }
  if round % 50 == 0 then
    print(table.concat(first, " "), table.concat(second, " "))
  end
end
