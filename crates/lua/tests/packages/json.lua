-- Encodes and decodes with dkjson. Usage: json.lua ROUNDS
local json = require "dkjson"

local records = {}
for i = 1, 40 do
  records[i] = { id = i, name = "item \"" .. i .. "\"\n\u{e9}", price = i * 1.25, tags = { "a", "b", i },
    stock = i % 3 == 0, parent = i > 1 and { id = i - 1, path = { { i }, {} } } or json.null }
end
local layout = { keyorder = { "id", "name", "price", "tags", "stock", "parent", "path" } }
local text
for round = 1, tonumber(arg[1]) do
  text = json.encode(records, { indent = round % 2 == 0, keyorder = layout.keyorder })
  records = json.decode(text, 1, json.null)
end
print(text)
print(json.decode('{"unfinished": [1, 2'))
