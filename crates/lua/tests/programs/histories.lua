-- Tables with random histories have the interpreter's order of `pairs` and its results of `#`, whether
-- they stay virtual to the end, escape, or are rebuilt at an exit.
-- Usage: histories.lua [FIRST_SEED [COUNT]]
local state
local function below(bound)
  state = state * 6364136223846793005 + 1442695040888963407
  return (state >> 33) % bound
end
local function pick(options) return options[below(#options) + 1] end

local parts = {
  name = { "a", "b", "c", "d", "e" },
  index = { "1", "2", "3", "4", "5", "6", "7", "i % 3 + 1", "i % 8 + 1", "#t + 1" },
  value = { "i", "i", "i", "i", "nil", "nil", "maybe[i % 3]", "(i < 50 and i or nil)", "(i > 50 and i or nil)", "{}" },
  late = { "i", "i", "(i ~= 64 and i or nil)" },
  list = { "{}", "{}", "{ i }", "{ i, i, i }", "{ i, i, i, i }", "{ i, i, i, i, i }" },
  condition = { "i % 2 == 0", "i % 3 == 0", "i > 55", "i < 40" },
  constructor = { "{}", "{}", "{ @name = @value }", "{ @name = @value, @name = @value, @name = @value }",
    "{ @value }", "{ @value, @value, @value }", "{ i, @value, i, @value, i, i, @value, @value }",
    "{ @value, @value, @name = @value }", "table.pack(@value, @value, @value)" },
}
local fields = { "t.@name = @value", "t.@name = @value", "t.@name = i", "t.@name = nil",
  "sum = sum + (t.@name and 1 or 0)" }
local elements = { "t[@index] = @value", "t[@index] = i", "t[@index] = nil", "sum = sum * 3 + #t", "local _ = #t",
  "local _ = t[@index]", "for at = 1, 1 + i % 5 do t[at] = @value end", "for at = 4, 1, -1 do t[at] = i end",
  "t[1] = i; t[2] = @value; t[3] = i" }
local appends = { "t[#t + 1] = i", "t[#t + 1] = i; t[#t + 1] = i", "table.insert(t, i)", "table.insert(t, @late)",
  "for _ = 1, 1 + i % 5 do t[#t + 1] = i end", "for at = 1, 3 + i % 4 do t[at] = i end", "sum = sum * 3 + #t",
  "for _, value in ipairs(t) do sum = sum + value end", "for key in pairs(t) do sum = sum + key end",
  "local alias = t; if #t > 0 then alias[#t // 2 + 1] = @late end", "if i > 62 then t[#t + 2] = i end" }
local others = { "sum = sum + (rawequal(t, maybe) and 1 or 0)", "local _ = rawget(t, @index)", "table.insert(t, i)",
  "sum = sum + (maybe[t] or 0)", "if i == 58 then sum = sum + 0.5 end", "local _ = table.unpack(t)", "kept[1] = t" }
local endings = { "show(t, sum)", "if i % 4 == 0 then show(t, sum) end", "if i > 60 then show(t, sum) end",
  "if i > 60 then show(last, sum) end last = t", "if i > 60 then sum = sum + 0.5; show(#t, t[3], sum) end" }

local function expand(template)
  return (template:gsub("@(%l+)", function(part) return expand(pick(parts[part])) end))
end

local function program()
  local kinds = pick { { fields }, { fields }, { elements }, { elements }, { fields, elements, others }, { appends },
    { appends } }
  local lines = { "local show, maybe, kept, sum, last = ..., { 1, 2 }, {}, 0; for i = 1, 70 do local t = " ..
    (kinds[1] == appends and "@list" or "@constructor") }
  for _ = 1, 2 + below(7) do
    lines[#lines + 1] = (below(4) == 0 and "if @condition then " or "do ") .. pick(pick(kinds)) .. " end"
  end
  return expand(table.concat(lines, "\n") .. "\n" .. pick(endings) .. " end")
end

local shown
local function describe(t, ...)
  if type(t) ~= "table" then return tostring(t) end
  -- With a hole, `#` shows where the last search has left its hint.
  if #shown % 3 == 1 then t[4] = nil end
  local words = { #t }
  for key, value in pairs(t) do words[#words + 1] = key .. (type(value) == "table" and "={}" or "=" .. value) end
  -- Where further keys go shows what the order alone does not: dead keys, and the sizes of both parts.
  t.y, t.z, t[2], t[7] = true, true, nil, true
  for key in pairs(t) do words[#words + 1] = key end
  return table.concat(words, " ") .. " #" .. #t, ...
end
-- Under a hook, this coroutine is never compiled.
local show = coroutine.wrap(function(...)
  debug.sethook(function() end, "", 1e9)
  local function note(...)
    shown[#shown + 1] = describe(...) .. " " .. select(-1, ...)
    return note(coroutine.yield())
  end
  note(...)
end)

-- A collection turns the keys of nil entries into dead ones, which changes where they go next time.
collectgarbage("stop")
local first = tonumber(arg[1] or 1)
for seed = first, first + tonumber(arg[2] or 25) - 1 do
  state, shown = seed * 0x9E3779B97F4A7C15, {}
  local text = program()
  assert(load(text))(show)
  print(("-- %d\n%s\n%s"):format(seed, text, table.concat(shown, "\n")))
end
