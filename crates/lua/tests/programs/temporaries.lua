-- Loops whose tables and closures need not exist, in the many ways that people write them.
-- Prints the bytes that each allocates in an iteration once it is compiled, and its result.
local Vec = {}
Vec.__index = Vec
local function vec(x, y) return setmetatable({ x = x, y = y }, Vec) end
function Vec.__add(a, b) return vec(a.x + b.x, a.y + b.y) end
function Vec.__eq(a, b) return a.x == b.x end
function Vec:scale(factor) return vec(self.x * factor, self.y * factor) end
local Point = setmetatable({}, { __call = function(_, ...) return vec(...) end })
local Shape = {}
function Shape.new(size) return setmetatable({ size = size }, { __index = Shape }) end
function Shape:area() return self.size * self.size end
local View = { __newindex = function(view, _, value) view.target.x = value end }
function View.__index(_, key) return Vec[key] end
Vec.__concat = Vec.__add
local function range(limit)
  local at = 0
  return function() at = at + 1; if at <= limit then return at end end
end
local function each(list, action) for index = 1, #list do action(list[index]) end end
local function total(...) local sum = 0; for _, value in ipairs { ... } do sum = sum + value end; return sum end
local function split(n) return { n // 2, n % 2 }, { low = n % 4 } end
local real, numbers = { x = 7, y = 9 }, { 1, 2, 3 }

local function push(list, value) list[#list + 1] = value end
local Object = {}
Object.__index = Object
function Object:new(...) local instance = setmetatable({}, self); instance:init(...); return instance end
local function class(field)
  local made = setmetatable(load(("return { init = function(self, n) self.@ = n end, get = function(self) return self.@ end }")
    :gsub("@", field), nil)(), Object)
  made.__index = made
  return made
end
local A, B, C, D, E = class "a", class "b", class "c", class "d", class "e"

local bodies = {
  { "operators", function(i) return (vec(i, 1) + vec(2, i)):scale(0.5).x end },
  { "metamethod_equality", function(i) return vec(i, 1) == vec(3, 1) and 1 or 0 end },
  { "own_metatable", function(i) return Shape.new(i % 9):area() end },
  { "several_results", function(i) local pair, rest = split(i); return pair[1] + pair[2] + rest.low end },
  { "assigned_in_branches", function(i)
    local point
    if i % 3 == 0 then point = { x = i, y = 1 } elseif i % 3 == 1 then point = { y = i, x = 2 } else point = real end
    return point.x + point.y
  end },
  { "maybe_false", function(i) local box = i % 2 == 0 and { i }; return box and box[1] or 0 end },
  { "absent_field", function(i)
    local options = i % 2 == 0 and { width = i } or { height = 1 }
    return (options.width or 3) + (options.height or 4)
  end },
  { "removed_field", function(i) local record = { a = i, b = 2 }; record.a = nil; return record.a or record.b end },
  { "rotation", function(i)
    local a, b, c = { i }, { 2 }, { 3 }
    local turns = i % 5
    while turns > 0 do a, b, c = b, c, a; a[1] = a[1] + 1; turns = turns - 1 end
    return a[1] * 2 + b[1] - c[1]
  end },
  { "carried_by_repeat", function(i)
    local state = { count = 0 }
    repeat state = { count = state.count + 1 } until state.count > i % 4
    return state.count
  end },
  { "length_and_ipairs", function(i)
    local list, sum = { i, 2, 3 }, 0
    for index, value in ipairs(list) do sum = sum + index * value end
    return sum + #list
  end },
  { "filled_later", function(i)
    local list = {}
    for index = 1, 4 do list[index] = i + index end
    return list[i % 4 + 1]
  end },
  { "stored_by_index", function(i) local list = { 0, 0, 0 }; list[i % 3 + 1] = i; return list[1] + list[3] end },
  { "matrix", function(i) local rows = { { i, 1 }, { 2, 3 } }; return rows[1][1] * rows[2][2] end },
  { "varargs", function(i) return total(i, 2, 3) end },
  { "closure_iterator", function(i) local sum = 0; for value in range(i % 5) do sum = sum + value end; return sum end },
  { "callback", function(i)
    local sum = 0
    each(numbers, function(value) sum = sum + value * i end)
    each(numbers, function(value) sum = sum - value end)
    return sum
  end },
  { "closure_in_table", function(i)
    local counter = { count = i }
    function counter:bump(step) self.count = self.count + step + i end
    counter:bump(1)
    return counter.count
  end },
  { "called_class", function(i) return Point(i, 2).x end },
  { "packed", function(i)
    local packed = table.pack(i, 2)
    local a, b = table.unpack { packed.n, packed[1] }
    return a + b
  end },
  { "walked_record", function(i)
    local sum = 0
    for name, cost in pairs({ wood = i, stone = i % 7, ore = 3 }) do sum = sum + #name * cost end
    return sum
  end },
  { "walked_options", function(i)
    local options, sum = {}, 0
    options.width, options.height = i, i % 2 == 0 and 2 or 3
    for _, value in next, options do sum = sum + value end
    return sum
  end },
  { "walked_list", function(i)
    local sum = 0
    for at, value in pairs({ i, 2, 3 }) do sum = sum + at * value end
    return sum
  end },
  { "walked_records", function(i)
    local sum = 0
    for _, step in ipairs({ { i, 0 }, { 0, 1 }, { -1, i } }) do sum = sum + step[1] * 3 + step[2] end
    return sum
  end },
  { "appended", function(i)
    local parts = {}
    parts[#parts + 1] = i
    parts[#parts + 1] = 3
    return parts[1] * parts[#parts]
  end },
  { "inserted", function(i)
    local moves, sum = { i }, 0
    if i % 2 == 0 then table.insert(moves, 2) end
    for at = 1, i % 3 do table.insert(moves, at) end
    for _, move in ipairs(moves) do sum = sum + move end
    return sum
  end },
  { "pushed_by_a_helper", function(i)
    local stack = {}
    push(stack, i); push(stack, 2); push(stack, 3)
    return stack[#stack] + stack[1]
  end },
  { "one_new_for_all_classes", function(i)
    return A:new(i):get() + B:new(i):get() + C:new(i):get() + D:new(i):get() + E:new(i):get()
  end },
  { "protected", function(i)
    local point, sum = vec(i, 1), 0
    local _, doubled = xpcall(point.scale, print, point, 2)
    pcall(function() sum = doubled.x + point.y end)
    return sum
  end },
  { "stored_by_a_metamethod", function(i)
    local view = setmetatable({ target = vec(0, 0) }, View)
    view.x = i
    return view.target.x
  end },
  { "found_by_a_function", function(i) return (setmetatable({ x = i, y = 1 }, View):scale(2) .. vec(3, 4)).x end },
  { "curried", function(i) return (function(a) return function(b) return a + b + i end end)(1)(2) end },
}

local COUNT = arg[1] == "bytes" and 1000 or 60
for _, case in ipairs(bodies) do
  local loop = load("local body, sum = ..., 0; for i = 1, " .. COUNT .. " do sum = sum + body(i) end; return sum")
  for _ = 1, 3 do loop(case[2]) end
  collectgarbage("stop")
  local before = collectgarbage("count")
  local result = loop(case[2])
  local bytes = (collectgarbage("count") - before) * 1024 / COUNT
  collectgarbage("restart")
  print(case[1], arg[1] == "bytes" and math.floor(bytes) or result)
end
