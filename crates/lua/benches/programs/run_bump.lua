-- Moves boxes among walls with the collision library bump.lua. Arguments: its checkout, and the rounds.
local bump = require "bump"

local seed = 1
local function random()
  seed = seed * 16807 % 2147483647
  return seed / 2147483647
end

local SIDE = 1000
local world = bump.newWorld(64)
world:add({}, -20, -20, SIDE + 40, 20)
world:add({}, -20, SIDE, SIDE + 40, 20)
world:add({}, -20, 0, 20, SIDE)
world:add({}, SIDE, 0, 20, SIDE)

-- No two start on top of each other: the library would resolve that in the order of `pairs`.
local movers, responses = {}, { "slide", "bounce", "touch", "cross" }
for row = 0, 19 do
  for column = 0, 19 do
    local item = { vx = random() * 16 - 8, vy = random() * 16 - 8, response = responses[#movers % 4 + 1] }
    world:add(item, column * 50 + random() * 10, row * 50 + random() * 10, 8 + random() * 24, 8 + random() * 24)
    if random() < 0.7 then movers[#movers + 1] = item end
  end
end

local function respond(item, other)
  return (item.response == "cross" or other.response == "cross") and "cross" or item.response
end

local hits, seen = 0, 0
for _ = 1, tonumber(arg[2]) * 10 do
  for _, item in ipairs(movers) do
    local x, y = world:getRect(item)
    local _, _, collisions, count = world:move(item, x + item.vx, y + item.vy, respond)
    hits = hits + count
    for at = 1, count do
      local collision = collisions[at]
      if collision.type ~= "cross" then
        if collision.normal.x ~= 0 then item.vx = -item.vx else item.vy = -item.vy end
      end
    end
  end
  for _ = 1, 10 do
    local x, y = random() * SIDE, random() * SIDE
    seen = seen + select(2, world:queryRect(x, y, 120, 120))
    seen = seen + select(2, world:querySegment(x, y, random() * SIDE, random() * SIDE))
  end
end
print(hits, seen)
