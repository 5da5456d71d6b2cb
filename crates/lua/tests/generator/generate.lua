-- Prints a random Lua program that stands alone, and prints all that it did.
-- Usage: generate.lua SEED
--
-- A program loops long enough to be compiled. It passes tables and closures around, lets them
-- escape now and then, and changes types and paths late, so that exits have much to rebuild.

local directory = arg[0]:match(".*/") or ""
local grammar = dofile(directory .. "grammar.lua")

-- Spread out, so that neighbouring seeds do not start alike.
local state = math.tointeger(tonumber(arg[1])) * 0x9E3779B97F4A7C15
local function below(bound)
  state = state * 6364136223846793005 + 1442695040888963407
  return (state >> 33) % bound
end
local function pick(options) return options[below(#options) + 1] end

local scope, names, expand = {}, 0

-- One of the latest few of its kind.
local function variable(kind)
  local matching = {}
  for _, known in ipairs(scope) do
    if known.kind == kind then matching[#matching + 1] = known.name end
  end
  return matching[#matching - below(math.max(1, math.min(#matching, 4)))]
end

local function leave_scope(size)
  for extra = #scope, size + 1, -1 do scope[extra] = nil end
end

local function block(depth)
  local lines, outer = {}, #scope
  for line = 1, depth == 0 and 2 + below(9) or 1 + below(3) do
    local templates = depth < 3 and below(5) == 0 and grammar.compound or grammar.simple
    lines[line] = expand(pick(templates), 0, depth + 1) .. ";"
  end
  leave_scope(outer)
  return "\n" .. table.concat(lines, "\n") .. "\n"
end

function expand(template, size, depth)
  local declared, outer = {}, #scope
  local function declare() table.move(declared, 1, #declared, #scope + 1, scope); declared = {} end
  local text = template:gsub("([$@!#])(%l*)( ?)", function(sigil, kind, space)
    if sigil == "@" then return variable(kind) .. space end
    if sigil == "$" then
      local leaf = below(4) < size and (variable(kind) or grammar.leaves[kind])
      return (leaf or expand(pick(grammar.expressions[kind]), size + 1, depth)) .. space
    elseif sigil == "!" then
      names = names + 1
      declared[#declared + 1] = { kind = kind, name = kind .. names }
      return kind .. names .. space
    elseif sigil == "#" and kind == "" and space == " " then
      declare()
      return block(depth)
    end
  end)
  if template:find("^local") then declare() else leave_scope(outer) end
  -- A label's name must be new in its function.
  names = names + 1
  return (text:gsub("%f[%w]out%f[%W]", "out" .. names):gsub("%f[%w]again%f[%W]", "again" .. names))
end

for _, kind in ipairs { "int", "num", "edge", "vec", "opt", "list", "map", "fn", "any" } do
  scope[#scope + 1] = { kind = kind, name = kind .. "0" }
end
local collector, loop = pick(grammar.collectors), expand(pick(grammar.loops), 0, 0)
-- A weak table changes how all code that allocates is compiled, so only a program that uses one has it.
local weakness = loop:find("weak") and "setmetatable(weak, { __mode = 'v' })" or ""
io.write(assert(io.open(directory .. "prelude.lua")):read("a"), ([[

collectgarbage(%s) %s
main(function(first, last, ...)
local total, check, int0, num0, edge0, vec0, list0, map0, fn0, opt0, any0 = 0, 0, 1, 2, 3, V(3, 4), { 5, 6 }, {}, identity
%s
note(total, check, int0, num0, edge0, vec0, opt0, list0, map0, fn0(1), any0, heap)
end)
]]):format(collector, weakness, loop))
