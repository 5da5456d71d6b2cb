-- Has luacheck check its own larger modules. Arguments: the directory that holds `luacheck/`, and the rounds.
local luacheck = require "luacheck"
local read = require "read"

local sources = {}
for name in ("parser lexer format filter config options runner main cache decoder"):gmatch("%S+") do
  sources[#sources + 1] = read(arg[1], "luacheck/" .. name .. ".lua")
end

local sum = 0
for _ = 1, tonumber(arg[2]) do
  local report = luacheck.check_strings(sources)
  assert(#report == #sources and report.fatals == 0)
  sum = sum + #report + report.warnings + report.errors
end
print(sum)
