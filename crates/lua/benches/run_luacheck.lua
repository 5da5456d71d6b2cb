-- Has luacheck check its own larger modules. The argument is the directory that holds `luacheck/`.
local luacheck = require "luacheck"

local sources = {}
for name in ("parser lexer format filter config options runner main cache decoder"):gmatch("%S+") do
  local file = assert(io.open(("%s/luacheck/%s.lua"):format(arg[1], name)))
  sources[#sources + 1] = file:read("*a")
  file:close()
end

for _ = 1, 10 do
  local report = luacheck.check_strings(sources)
  assert(#report == #sources and report.fatals == 0)
end
