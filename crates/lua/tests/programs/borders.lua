-- Particular histories that a table must remember, although it was virtual or its reads were unused.
local function keys(t)
  local found = {}
  for key in pairs(t) do found[#found + 1] = key end
  return table.concat(found, ",")
end

local cases = {
  { "lost a key", function(i)
    local t = { id = i, name = i, scratch = i }
    t.scratch = nil; t.size = i; t.kind = i
    return t
  end },
  { "got it back", function(i) local t = { a = i, b = i }; t.a = nil; t.c = i; t.d = i; t.a = i; return t end },
  { "nil at first", function(i) local t = { a = nil, b = i, c = i, d = i }; t.e = i; t.a = i; return t end },
  { "rehashed with a hole", function(i) local t = { i, nil, i }; t.name = i; return { [#t] = 1 } end },
  { "hole after a rehash", function(i) local t = { i, i, i }; t.name = i; t[2] = nil; return t end },
  { "filled backward", function(i) local t = {}; t[4] = i; t[3] = i; t[1] = i; return { [#t] = 1 } end },
  { "unused length", function(i)
    local t = { i, i, i, i, i, nil, nil, nil }
    rawlen(t)
    local _ = #t
    t[8] = i
    return { [#t] = 1 }
  end },
  { "virtual child", function(i)
    local t = { a = {}, b = i, c = i, d = i, e = {}, f = i, g = i, h = i }
    return rawequal(t, i) or t
  end },
}

collectgarbage("stop")
for _, case in ipairs(cases) do
  local seen, outcomes = {}, {}
  for i = 1, 60 do
    local t = case[2](i)
    local outcome = #t .. ":" .. keys(t)
    if not seen[outcome] then seen[outcome], outcomes[#outcomes + 1] = true, outcome end
  end
  print(case[1], table.concat(outcomes, " "))
end
