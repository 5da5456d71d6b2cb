-- Has the Teal compiler check and translate its own parser and code generator, with all that they import.
-- Arguments: its checkout, and the rounds.
local checksum = require "checksum"
local read = require "read"
local tl = require "tl"

local sum = 0
for _ = 1, tonumber(arg[2]) do
  local env = assert(tl.new_env({ defaults = { gen_target = "5.3", gen_compat = "off" } }))
  for _, name in ipairs({ "teal/ast.tl", "teal/gen/lua_generator.tl" }) do
    local code, result = tl.gen(read(arg[1], name), env)
    assert(#result.syntax_errors == 0 and #result.type_errors == 0)
    sum = checksum(sum, code)
  end
end
print(sum)
