-- Runs the ray tracer whose main.lua is the argument. LuaJIT lacks two things of Lua 5.3 that it uses.
local file = assert(io.open(arg[1]))
local source = file:read("*a")
file:close()

if not math.tointeger then
  math.tointeger = function(number) return math.floor(tonumber(number)) end
  source = source:gsub("([%w_]+) // ([%w_]+)", "math.floor(%1 / %2)")
end

arg = { [0] = arg[1], "--seed", "1", "-w", "90", "-s", "2", "-o", "/dev/null" }
assert(load(source, "@main.lua"))()
