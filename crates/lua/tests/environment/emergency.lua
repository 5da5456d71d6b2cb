-- With the collector stopped, only emergency collections make room: for small objects, and for growth.
collectgarbage("stop")
local recent, total = {}, 0
for i = 1, 2000000 do
  recent[i % 16 + 1] = { i, i }
  total = total + #recent[i % 16 + 1]
end
for _ = 1, 30 do
  local list = {}
  for i = 1, 200000 do list[i] = i end
  total = total + #list
end
print(total)
