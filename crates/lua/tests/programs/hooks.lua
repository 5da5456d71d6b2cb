-- A hook that is set deep in compiled code must see the calls, lines and returns that it would in the interpreter.
local log = {}
local function note(event, line)
  local info = debug.getinfo(2, "Slrtu")
  log[#log + 1] = ("%s:%s:%d:%d:%s"):format(event, line or info.currentline, info.linedefined, info.ntransfer,
    info.istailcall)
  if #log == 24 then debug.sethook() end
end

-- Each route leads to `arm`, through frames that are inlined, moved or replaced.
for _, route in ipairs {
  "arm(i)", "listed(i, 1, 2)", "listed(i)", "forward(listed, i, 1)", "forward(forward, arm, i)",
  "select(2, pcall(forward, listed, i, 1))", "select(2, pcall(listed, i, 1))", "to_c(i, 2)",
  "(through_c(i))",
  "setmetatable({}, { __index = function(_, ...) return listed(...) end })[i]",
  "setmetatable({}, { __call = function(_, ...) return listed(...) + 1 end })(i, 1)",
} do
  local run = load([[
    local note = ...
    local function arm(i) if i == 50 then debug.sethook(note, "crl") end return i end
    local function listed(i, ...) local armed = arm(i); return armed + select("#", ...) end
    local function forward(f, ...) return f(...) end
    local function to_c(...) return math.max(arm(...), ...) end
    local armed = { __index = function(_, i) return arm(i) end }
    local function through_c(i) return table.unpack(setmetatable({}, armed), i - 2, i) end
    local sum = 0
    for i = 1, 51 do
      sum = sum + #{ i, i, i, i, i, i }
      sum = sum + ]] .. route .. [[

    end
    return sum]], "=route")
  log = {}
  local sum = run(note)
  debug.sethook()
  print(route, sum, table.concat(log, " "))
end
