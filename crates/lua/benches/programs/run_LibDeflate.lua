-- Compresses and restores LibDeflate's own source at three levels. Arguments: its checkout, and the rounds.
local checksum = require "checksum"
local read = require "read"
local deflate = require "LibDeflate"

local text = read(arg[1], "LibDeflate.lua")
local sum = 0
for _ = 1, tonumber(arg[2]) do
  for _, level in ipairs({ 1, 5, 8 }) do
    local packed = deflate:CompressZlib(text, { level = level })
    assert(deflate:DecompressZlib(packed) == text)
    sum = checksum(sum, packed)
  end
end
print(sum)
