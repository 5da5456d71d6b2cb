-- Operators, loops and library functions at the edges of the number types.
local values = { 0, 1, -1, 2, 7, -7, 63, 64, -64, math.maxinteger, math.mininteger, (1 << 53) + 1,
  0.0, -0.0, 0.5, -2.5, 3.0, 2.0 ^ 53, 2.0 ^ 63, -2.0 ^ 63, math.huge, -math.huge, 0 / 0, "10", "x" }

local function show(is_fine, value)
  if not is_fine or math.type(value) ~= "float" then return tostring(value) end
  return value ~= value and "nan" or ("%a"):format(value)
end

-- Each function is compiled for the first operands, and widened as the others come.
local function try(body, rights)
  local f, digest = assert(load("local a, b = ...; local r = " .. body .. "; return r", "=" .. body)), 0
  for _, a in ipairs(values) do
    for _, b in ipairs(rights) do
      digest = digest * 31 + string.unpack("i8", ("%-8s"):format(show(pcall(f, a, b)):reverse()))
    end
  end
  print(body, digest)
end

for operator in ("+ - * / // % ^ & | ~ << >> < <= == ~="):gmatch("%S+") do
  try("a " .. operator .. " b", values)
end
for _, body in ipairs { "a - 0", "a % 8", "a % 7", "a % -3", "a // 4", "a // 3", "a // -1", "a % 0",
  "a << 3", "a >> 70", "a << -2", "1 << a", "a ^ 2", "a ^ 0.5", "-a", "~a", "a == 1", "a == 3.0",
  "a == 0.5", "a < 1", "2.0 <= a", "math.floor(a)", "math.ceil(a)", "math.abs(a)", "math.sqrt(a)",
  "math.sin(a)", "math.log(a)", "('abc'):byte(a)", "select(a, 'p', 'q')" } do
  try(body, { 1, 2, 3, 4, 5, 6 })
end
for _, body in ipairs { "math.max(a, b)", "math.min(a, b)", "('hello'):sub(a, b)" } do try(body, values) end

local function loop(first, limit, step)
  local count, last = 0, nil
  for at = first, limit, step do
    count, last = count + 1, at
    if count == 4 then break end
  end
  return count .. show(true, last)
end
for _, step in ipairs { 1, -1, 3, math.mininteger, 0.5, -1.5, 0 } do
  local seen = {}
  for _, first in ipairs(values) do
    for _, limit in ipairs(values) do seen[#seen + 1] = show(pcall(loop, first, limit, step)) end
  end
  print(step, table.concat(seen, " "))
end

-- Of two NaNs an operation gives the same one as in the interpreter, also where a string makes it a step.
local nan = math.abs(0 / 0)
for _, operator in ipairs { "+", "-", "*", "/", "%", "//", "^" } do
  for _, first in ipairs { 1.5, "1.5" } do
    local apply = load("local x, y, a, r = ... for _ = 1, 30 do r = a " .. operator .. " y; a = x end return r")
    print(operator, apply(nan, -nan, first), apply(-nan, nan, first))
  end
end

-- One instruction meets integers and floats, from callers that know the tags and callers that do not.
for _, operator in ipairs { "+", "-", "*" } do
  local apply, seen = load("local a, b = ... return a " .. operator .. " b"), {}
  local numbers = { 1.5, -0.0, nan, -nan, 2.0 ^ 63, 0, -3, math.maxinteger, (1 << 53) + 1 }
  for _, a in ipairs(numbers) do
    for _, b in ipairs(numbers) do
      seen[#seen + 1] = ("%s %s %s %s"):format(apply(a, b), apply(a, 2), apply(0.5, b), apply(#seen, 3))
    end
  end
  print(operator, table.concat(seen, " "))
end

-- Fields that hold integers and floats, converted where they are loaded and also used as they are.
local function measure(ball, scale)
  local radius = ball.radius
  return scale * radius - radius * radius, radius - 1, 2 * radius, radius
end
local balls = { { radius = 3 }, { radius = 0.25 }, { radius = 1.5 }, { radius = math.maxinteger }, { radius = -0.0 } }
for i = 1, 30 do print(measure(i == 29 and { radius = "4" } or balls[i % 5 + 1], 0.5)) end

-- `%` of a float by a power of two.
local dividends = { 0.0, -0.0, 5.5, 256.0, -256.0, -3.25, 2.0 ^ 60, 1e308, 5e-324, -5e-324, 1 / 0, -1 / 0, 0 / 0 }
for _ = 1, 3 do
  for _, dividend in ipairs(dividends) do
    print(dividend % 256, dividend % 1, dividend % 0.5, dividend % 6, dividend % -4)
  end
end
