-- Encodes and decodes a list of records with dkjson. Arguments: its directory, and the rounds.
local json = require "dkjson"

local records = {}
for id = 1, 2000 do
  records[id] = {
    id = id,
    name = "record \"" .. id .. "\"",
    score = id / 8 + 1 / 16, -- never whole, since LuaJIT would write that without ".0"
    active = id % 3 == 0,
    tags = { "tag" .. id % 7, "tag" .. id % 11 },
    position = { x = id % 100, y = -id },
  }
end

local sum = 0
for _ = 1, tonumber(arg[2]) do
  local text = json.encode(records)
  local decoded = json.decode(text)
  assert(#decoded == #records and decoded[#records].position.y == -#records)
  sum = sum + #text
end
print(sum)
