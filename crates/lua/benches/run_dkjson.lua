-- Encodes and decodes a list of records with dkjson.
local json = require "dkjson"

local records = {}
for id = 1, 2000 do
  records[id] = {
    id = id,
    name = "record \"" .. id .. "\"",
    score = id / 8,
    active = id % 3 == 0,
    tags = { "tag" .. id % 7, "tag" .. id % 11 },
    position = { x = id % 100, y = -id },
  }
end

for _ = 1, 12 do
  local decoded = json.decode(json.encode(records))
  assert(#decoded == #records and decoded[#records].position.y == -#records)
end
