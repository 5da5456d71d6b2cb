-- Compiled code nests on the C stack, and must still recurse as far as the interpreter does.
local function even(n) if n == 0 then return true end return _G.odd(n - 1) end
function _G.odd(n) if n == 0 then return false end return even(n - 1) end
local function depth(n) if n == 0 then return 0 end return 1 + depth(n - 1) end
local function forever(n) return 1 + forever(n) end
print(even(90001), depth(20000), (select(2, pcall(forever, 1)):gsub(".*: ", "")))

-- After its first round, a deep recursion is compiled again to keep `CallInfo`s for its inlined frames.
local function bottom()
  local lines = {}
  for level = 2, 9 do
    lines[#lines + 1] = debug.getinfo(level, "l").currentline .. ":" .. select(2, debug.getlocal(level, 1))
  end
  print(table.concat(lines, " "))
  return 0
end
local up
local function down(n) if n == 0 then return 0 + bottom() end return 1 + up(n - 1) end
function up(n) if n == 0 then return 0 + bottom() end return 2 + down(n - 1) end
print(down(100), down(34000), down(34000), down(101), down(102))
