-- What C modules do with states and allocators. Usage: states.lua CASE
local module = require "module"
local WORK = [[
  local numbers, kept = 0, {}
  for i = 1, 30000 do
    kept[i % 100 + 1] = setmetatable({ tostring(i) }, { __gc = type })
    if type(i) == "number" then numbers = numbers + 1 end
  end
  return numbers
]]
local work = load(WORK)
local function fill() local kept = {}; for i = 1, 5000 do kept[i] = { i } end return kept end

local cases = {}
function cases.second_state() print(work(), module.join(module.spawn(WORK, false)), work()) end
function cases.set_constant()
  local M, N = { f = function() return 1 end }, { f = function() return 1 end }
  local function two() return 2 end
  local sum, change = 0, { [100000] = M, [199999] = N }
  local function add() sum = sum + M.f() + N.f() end
  for i = 1, 200000 do
    add()
    if change[i] then module.set_field(change[i], "f", two, i == 100000) end
  end
  print(sum - 1)
end
function cases.parallel_states()
  local threads = {}
  for i = 1, 3 do threads[i] = module.spawn(WORK, true) end
  print(work(), module.join(threads[1]), module.join(threads[2]), module.join(threads[3]))
end
function cases.same_state_on_a_thread()
  load(WORK)()
  print(work(), module.on_thread(function() collectgarbage(); return work() + load(WORK)() end), work())
end
function cases.counted_tables()
  fill()
  for _ = 1, 2 do print(module.with_allocator(fill, math.maxinteger)); fill() end
end
-- The allocator is installed from inside a compiled loop, and sees old blocks freed.
function cases.balanced_bytes()
  local old = fill()
  local function install(i) if i == 3000 then module.install(math.maxinteger) end end
  for i = 1, 5000 do pcall(install, i); old[i] = { i, i } end
  for i = 1, #old do old[i] = nil end
  collectgarbage()
  print(module.bytes_in_use() == collectgarbage("count") * 1024)
end
function cases.memory_limit()
  local function hoard(limit) local list; for _ = 1, limit do list = { list } end end
  hoard(5000)
  print(module.with_allocator(function() print(pcall(hoard, 1000000)) end, 2 << 20) > 0)
end
function cases.set_local()
  local value, sum = 1, 0
  for i = 1, 5000 do
    module.set_first_local(1 + i // 4001)
    sum = sum + value
  end
  print(sum)
end
cases[arg[1]]()
