-- Parses records and formulas with grammars for LuLPeg. Arguments: its checkout, and the rounds.

-- On LuaJIT the library would switch to sets of the FFI, which is other work.
package.loaded.jit = nil
local checksum = require "checksum"
local peg = require "lulpeg"
local P, R, S, V, C, Ct = peg.P, peg.R, peg.S, peg.V, peg.C, peg.Ct

local space = S(" \n") ^ 0
local function token(pattern) return P(pattern) * space end
local function list(item) return (item * (token(",") * item) ^ 0) ^ -1 end
local function chain(operand, operators)
  return peg.Cf(operand * peg.Cg(token(C(S(operators))) * operand) ^ 0, function(left, operator, right)
    return (operator == "+" and left + right or operator == "-" and left - right or left * right) % 9973
  end)
end

local grammar = space * P({
  "value",
  value = V("record") + V("array") + token('"' * C((1 - P('"')) ^ 0) * '"') + V("sum"),
  record = token("{") * peg.Cf(Ct("") * list(V("field")), rawset) * token("}"),
  field = peg.Cg(token(C(R("az") * R("az", "09") ^ 0)) * token("=") * V("value")),
  array = token("[") * Ct(list(V("value"))) * token("]"),
  sum = chain(V("product"), "+-"),
  product = chain(V("factor"), "*"),
  factor = token(R("09") ^ 1 / tonumber) + token("(") * V("sum") * token(")"),
}) * -1

local lines = {}
for id = 1, 500 do
  lines[id] = ('{ id = %d, name = "record number %d", cost = (%d + 17) * (3 * %d - 2), parts = [%d, [1, 2 * %d], {}] }')
    :format(id, id, id % 13, id % 7 + 1, id, id)
end
local text = "[" .. table.concat(lines, ",\n") .. "]"

local sum = 0
for _ = 1, tonumber(arg[2]) do
  for _, record in ipairs(assert(grammar:match(text))) do
    sum = checksum(sum + record.cost + record.parts[2][2], record.name:sub(-3))
  end
end
print(sum)
