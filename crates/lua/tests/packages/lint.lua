-- Prints what luacheck finds. Usage: lint.lua FILE...
-- Debian installs luacheck for Lua 5.1 only, but it runs on 5.4 too.
package.path = package.path .. ";/usr/share/lua/5.1/?.lua;/usr/share/lua/5.1/?/init.lua"
local luacheck = require "luacheck"

for index, warnings in ipairs(luacheck.check_files(table.move(arg, 1, #arg, 1, {}), { max_line_length = 60 })) do
  print(arg[index], #warnings)
  for _, warning in ipairs(warnings) do print(warning.line, warning.column, luacheck.get_message(warning)) end
end
