-- Generates random Lua programs, runs each, and prints a line that sums up all that it did.
-- Usage: generate.lua FIRST_SEED COUNT [show]
--
-- A program loops long enough to be compiled. It passes tables and closures around, lets them
-- escape now and then, and changes types and paths late, so that exits have much to rebuild.

local state
local function below(bound)
  state = state * 6364136223846793005 + 1442695040888963407
  return (state >> 33) % bound
end
local function pick(options) return options[below(#options) + 1] end

-- `$kind` is an expression of that kind, `@kind` a variable, `!kind` a new variable, `#` a block.
local expressions = {
  int = { "@int", "@int", "i", "3", "-7", "($int + $int)", "($int - $int)", "($int * $int)",
    "($int % 5)", "($int % 8)", "($int // 4)", "($int // 3)", "($int % ($int | 1))",
    "($int // ($int | 1))", "($int & $int)", "($int ~ $int)", "($int << ($int % 70 - 3))",
    "($int >> 2)", "(~$int)", "#$list", "#$text", "select('#', $any, spread($int))",
    "math.floor($int / 7 % 9)", "math.abs($int)", "(($text):byte($int % 7 - 3) or 0)",
    "math.max($int, $int)", "($bool and $int or $int)", "counter()" },
  num = { "@num", "@num", "$int", "0.5", "$vec.x", "$vec.y", "($num + $num)", "($num - $num)",
    "($num * $num % 1000)", "($num / 4)", "(- $num)", "($num // 2)", "(($num % 7) ^ 2)",
    "math.min($num, $num)", "math.sqrt($num % 50)", "$vec:dot($vec) % 100", "$fn($num)",
    "($list[$int % 4 + 1] or 1)", "$list[1]", "($late and 2.5 or $num)", "sum($num, $num, spread($int))",
    "depth($int % 4, $num)", "opaque($num)", "(($opt or $vec).x)", "lazy[$int % 3]", "heap.number",
    "(select($int % 2 + 1, $num, $num))", "forward($fn, $num)", "sum(1, table.unpack(bounded($list)))" },
  bool = { "($int % 3 == 0)", "($num < $num)", "($num <= 2)", "($num == $num)", "($vec == $vec)",
    "($opt ~= nil)", "(not $any)", "($any == $any)", "(type($any) == 'table')", "($bool and $bool)",
    "($bool or $late)", "$late", "($text < $text)", "rawequal($opt, $vec)", "(V($num, 1) < V(2, $num))" },
  late = { "(i == 37)", "(i > 50)", "(i % 16 == 15)", "(i == 61)", "(i > 20 and i % 2 == 0)" },
  vec = { "@vec", "@vec", "@vec", "V($num, $num)", "V($num, $num)", "($vec + $vec)", "($num * $vec)",
    "$vec:scaled($num)", "($bool and $vec or $vec)", "($opt or $vec)", "heap.vec", "(-$vec)",
    "setmetatable({ y = $num, x = 1 }, Derived)", "({ inner = $vec }).inner", "identity($vec)",
    "setmetatable({ x = $num, y = 2, link = $opt }, Vec)", "(pair($vec, $vec))",
    "Make($num, $num)", "table.pack($any, $vec)[2]" },
  opt = { "@opt", "nil", "($bool and $vec or nil)", "$vec.link", "maybe($bool, $num)", "$vec" },
  list = { "@list", "@list", "({ $num, $num, $num })", "({ $num, $num, $num, $num })",
    "({ $num, spread($int) })", "heap.list", "($bool and $list or $list)" },
  fn = { "@fn", "@fn", "identity", "(function(a) return a + $num end)", "adder($num)", "math.abs",
    "(function(a) @num = a % 100; return @num end)", "($bool and $fn or $fn)" },
  text = { "('ab')", "('hello')", "(($text):sub($int % 5 - 2, $int % 7 - 3))", "('n' .. $int % 10)",
    "type($any)", "(('long'):rep(12))" },
  any = { "@any", "$int", "$num", "$opt", "$bool", "$text", "$list", "nil", "heap.any" },
}
local leaves = { int = "i", num = "1", bool = "(i % 2 == 0)", late = "(i == 44)", vec = "V(i, 2)",
  opt = "nil", list = "({ i, 2 })", fn = "identity", text = "('k')", any = "false" }

local simple = {
  "local !int = $int", "local !num = $num", "local !vec = $vec", "local !vec = $vec",
  "local !opt = $opt", "local !list = $list", "local !fn = $fn", "local !any = $any",
  "local !vec, !vec = pair($vec, $vec)",
  "do local filled = {}; for at = 1, 2 + $int % 3 do filled[at] = $num end; @num = filled[$int % 5] or #filled end", "local !num, !any = spread(1 + $int % 2)",
  "@int = $int", "@num = $num", "@vec = $vec", "@vec = $vec", "@opt = $opt", "@any = $any", "@fn = $fn",
  "@vec, @vec = @vec, @vec", "@vec.x = $num", "@vec.y = $num", "@vec.link = $opt", "@vec.extra = $any",
  "@list[$int % 2 + 1] = $num", "total = (total + $num) % 1e6", "total = (total + $num) % 1e6",
  "if $late then heap.vec = $vec end", "if $late then heap.any = $any end",
  "if $late then heap.fn = $fn end", "if $late then note($any, @vec) end", "heap.number = $num",
  "if $late then table.insert(@list, $num) end", "if $late then coroutine.yield($any) end",
  "if $late then collectgarbage() end", "if $late then note(locals()) end", "total = total + heap.fn(1) % 5",
  "if $late then note(pcall(function() return $any + $num end)) end", "heap[$text] = $any",
  "if i == 66 and $bool then total = total + ($any).x end",
}
local compound = {
  "if $bool then # end", "if $bool then # else # end", "if $late then # end", "do # end",
  "for !int = 1, $int % 4 do # end", "for !int = $int % 5, 0, -2 do # end",
  "for !num = 0.5, $int % 3 do # end", "for _, !num in ipairs(bounded($list)) do # end",
  "for !int in range($int % 4) do # end", "for _, !any in pairs({ $any, $any }) do # end",
  "for _ = 1, 3 do # if $bool then break end # end",
  "for _ = 1, 2 do if $bool then goto continue end do # end ::continue:: end",
  "do local n = 0; while n < $int % 3 do n = n + 1; # end end",
  "do local n = 0; repeat n = n + 1; # until n > 2 or $bool end", "identity(function() # end)()",
}

local scope, names, expand
local function variable(kind)
  local matching = {}
  for _, known in ipairs(scope) do
    if known.kind == kind then matching[#matching + 1] = known.name end
  end
  return matching[#matching - below(math.max(1, math.min(#matching, 4)))]
end

local function block(depth)
  local lines, outer = {}, #scope
  for line = 1, 1 + below(depth == 0 and 14 or 4) do
    lines[line] = expand(pick(depth < 3 and below(4) == 0 and compound or simple), 0, depth + 1) .. ";"
  end
  for extra = #scope, outer + 1, -1 do scope[extra] = nil end
  return "\n" .. table.concat(lines, "\n") .. "\n"
end

function expand(template, size, depth)
  local declared, outer = {}, #scope
  local function declare() table.move(declared, 1, #declared, #scope + 1, scope); declared = {} end
  local text = template:gsub("([$@!#])(%l*)( ?)", function(sigil, kind, space)
    if sigil == "@" then return variable(kind) .. space end
    if sigil == "$" then
      local is_leaf = below(4) < size
      local leaf = variable(kind) or leaves[kind]
      return (is_leaf and leaf or expand(pick(expressions[kind]), size + 1, depth)) .. space
    elseif sigil == "!" then
      names = names + 1
      declared[#declared + 1] = { kind = kind, name = kind .. names }
      return kind .. names .. space
    elseif sigil == "#" and kind == "" and space == " " then
      declare()
      return block(depth)
    end
  end)
  if template:find("^local") then declare() end
  for extra = template:find("^local") and 0 or #scope, outer + 1, -1 do scope[extra] = nil end
  return text
end

local prelude = [[
local note, locals = ...
local Vec = {}; Vec.__index = Vec
local function V(x, y) return setmetatable({ x = x, y = y }, Vec) end
function Vec.__add(a, b) return V((a.x + b.x) % 512, a.y - b.y) end
function Vec.__mul(k, v) return V(k * v.x % 64, v.y) end
function Vec.__unm(v) return V(v.y, -v.x) end
function Vec.__lt(a, b) return a.x < b.y end
function Vec:dot(other) return self.x * other.x + self.y end
function Vec:scaled(k) return k * self end
local Derived = setmetatable({ __add = Vec.__add, __mul = Vec.__mul, __unm = Vec.__unm }, Vec)
Derived.__index = Derived
function Derived:dot(other) return self.y - other.y end
local Make = setmetatable({}, { __call = function(_, ...) return V(...) end })
local function identity(a) return a end
local function pair(a, b) return b, a end
local function maybe(wanted, x) if wanted then return V(x, 0) end end
local function adder(n) return function(a) n = (n + 1) % 9; return a + n end end
local function spread(n) if n % 3 == 1 then return 1 elseif n % 3 == 2 then return 2, 3.5 end end
local function sum(a, ...) local b, c = ...; return a + b + (c or select('#', ...)) end
local function forward(f, ...) return f(...) end
local function depth(n, a) if n == 0 then return a end return 1 + depth(n - 1, a) end
local function opaque(a) return select(2, pcall(identity, a)) end
local function range(n) local at = 0; return function() if at < n then at = at + 1; return at end end end
local function bounded(list) return { list[1], list[2], list[3] } end
local lazy = setmetatable({ 5 }, { __index = function(_, key) return key * 2 end })
local count = 0
local function counter() count = count + 1; return count end
local heap = { vec = V(1, 2), list = { 1, 2, 3 }, number = 0, fn = identity }
local function run(first, last)
local total, int0, num0, vec0, opt0, list0, fn0, any0 = 0, 1, 2, V(3, 4), nil, { 5, 6 }, identity, nil
for i = first, last do %s end
note(total, int0, num0, vec0, opt0, list0, fn0(1), any0, heap)
end
for round = 0, 5 do run(round * 10, round * 10 + 20) end
]]

local function generate(seed)
  state, scope, names = seed, {}, 0
  for _, kind in ipairs { "int", "num", "vec", "opt", "list", "fn", "any" } do
    scope[#scope + 1] = { kind = kind, name = kind .. "0" }
  end
  return (prelude:gsub("%%s", function() return block(0) end))
end

-- Hashes values with all that they reach, and which of those are the same object.
local digest
local function mix(text)
  for at = 1, #text do digest = (digest ~ text:byte(at)) * 1099511628211 end
end
local function visit(value, seen)
  if type(value) ~= "table" and type(value) ~= "function" then
    return mix(value ~= value and "nan" or math.type(value) == "float" and ("%a"):format(value) or tostring(value))
  elseif seen[value] then
    return mix("#" .. seen[value])
  end
  seen.count = seen.count + 1
  seen[value] = seen.count
  if type(value) == "function" then return mix("f") end
  local keys = {}
  for key in next, value do keys[#keys + 1] = tostring(key) end
  table.sort(keys)
  mix(getmetatable(value) and "m{" or "{")
  for _, key in ipairs(keys) do mix(key); visit(rawget(value, tonumber(key) or key), seen) end
end
local function note(...)
  local seen = { count = 0 }
  for position = 1, select("#", ...) do visit((select(position, ...)), seen) end
end
local function locals()
  local found = {}
  for index = 1, math.huge do
    local name, value = debug.getlocal(2, index)
    if not name or name == "(temporary)" then return found end
    if name ~= "(for state)" then found[name] = value end
  end
end

for seed = tonumber(arg[1]), arg[1] + arg[2] - 1 do
  local source = generate(seed)
  if arg[3] then print(source) end
  digest = 0
  local program = coroutine.create(assert(load(source, "=generated")))
  local is_fine, result = coroutine.resume(program, note, locals)
  while coroutine.status(program) == "suspended" do
    note(result)
    is_fine, result = coroutine.resume(program)
  end
  print(seed, ("%016x"):format(digest), is_fine and "ok" or debug.traceback(program, result):gsub("%s+", " "))
end
