-- Builds and drops a heap of each kind named, and prints the process's peak memory in KiB.
local kinds = {
  small = function() local list; for _ = 1, 600000 do list = { list } end return list end,
  large = function() local all = {}; for i = 1, 40000 do all[i] = ("x"):rep(1000) end return all end,
}
local pinned = {}
for _, kind in ipairs(arg) do
  local _ = kinds[kind]()
  -- A block above the heap keeps malloc from simply lowering its top.
  pinned[#pinned + 1] = ("y"):rep(100000)
  _ = nil
  collectgarbage("incremental")
  for _ = 1, 2 do repeat until collectgarbage("step") end
end
print(io.open("/proc/self/status"):read("a"):match("VmHWM:%s*(%d+)"))
