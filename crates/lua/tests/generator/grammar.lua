-- The templates of generated programs. What they call is in prelude.lua.
--
-- `$kind` is an expression of that kind, `@kind` a variable, `!kind` a new variable, `#` a block.
-- A list has no holes and a NaN never becomes text, since builds of Lua differ there.

local expressions = {
  int = { "@int", "@int", "@int", "i", "i", "3", "-7", "($int + $int)", "($int - $int)", "($int * $int)",
    "($int % 5)", "($int % 8)", "($int // 4)", "($int // 3)", "($int % -3)", "($int % ($int | 1))",
    "($int // ($int | 1))", "($int & $int)", "($int ~ $int)", "($int << ($int % 70 - 3))", "(1 << $int)",
    "($int >> 2)", "(~$int)", "#$list", "#$text", "#$vec", "select('#', $any, spread($int))",
    "math.floor($int / 7 % 9)", "math.ceil($int % 9 / 2)", "math.abs($int)", "(($text):byte($int % 7 - 3) or 0)",
    "math.max($int, $int)", "($bool and $int or $int)", "counter()", "($int % 9 * 1.0 | 2)", "('12' + $int)",
    "table.pack(rotate(spread($int))).n", "(($text):find('[el]+', $int % 4) or 0)", "(tonumber($text, 36) or 0)",
    "select('#', ($text):byte(1, $int % 4))", "math.max($int, $int, $int)" },
  num = { "@num", "@num", "@num", "$int", "0.5", "$vec.x", "$vec.y", "($num + $num)", "($num - $num)",
    "($num * $num % 1000)", "($num / 4)", "(- $num)", "($num // 2)", "(($num % 7) ^ 2)",
    "math.min($num, $num)", "math.sqrt($num % 50)", "($vec:dot($vec) % 100)", "$fn($num)",
    "($list[$int % 4 + 1] or 1)", "$list[1]", "($list[$int % 3 + 1.0] or 0)", "($late and 2.5 or $num)",
    "sum($num, $num, spread($int))", "depth($int % 4, $num)", "opaque($num)", "(($opt or $vec).x)",
    "lazy[$int % 3]", "heap.number", "global", "(select($int % 2 + 1, $num, $num))", "(select(-1, $any, $num))",
    "forward($fn, $num)", "sum(1, table.unpack(bounded($list)))", "proxy($vec).x", "rawget($vec, 'y')",
    "($vec)[$bool and 'x' or 'y']", "(($late and '1.5' or 2) * $num)", "assert($num, $any)" },
  edge = { "@edge", "@edge", "$num", "edges[$int % #edges + 1]", "edges[i % #edges + 1]", "edges[i // 4 % #edges + 1]",
    "($late and $edge or $int)", "math.mininteger", "($edge + $edge)", "($edge - $edge)", "($edge - 0)",
    "($edge * $edge)", "($edge / $edge)", "($edge ^ 2)", "($edge ^ $edge)", "(- $edge)", "($edge // -1)", "($edge % -1)",
    "($edge % 2.5)", "($edge // 0.0)", "($edge // 6)", "math.floor($edge)", "math.ceil($edge)", "math.abs($edge)",
    "math.max($edge, $edge)", "math.min($edge, $edge)" },
  bool = { "($int % 3 == 0)", "(i % 2 == 0)", "($num < $num)", "($num <= 2)", "($num == $num)", "($vec == $vec)",
    "($opt ~= nil)", "(not $any)", "($any == $any)", "(type($any) == 'table')", "($bool and $bool)",
    "($bool or $late)", "$late", "($text < $text)", "($text == $text)", "($any == 'ab')", "($any == 1)",
    "rawequal($opt, $vec)", "($vec < $vec)", "($vec >= $vec)", "(getmetatable($vec) == Vec)",
    "($edge < $edge)", "($edge >= $edge)", "($edge == $edge)", "($edge > 1)", "($edge == 0.0)", "(next($map) == nil)" },
  late = { "(i == 37)", "(i > 50)", "(i % 16 == 15)", "(i == 61)", "(i > 20 and i % 2 == 0)" },
  vec = { "@vec", "@vec", "@vec", "@vec", "V($num, $num)", "V($num, $num)", "($vec + $vec)", "($num * $vec)",
    "$vec:scaled($num)", "($bool and $vec or $vec)", "($opt or $vec)", "heap.vec", "(-$vec)", "($vec << i)",
    "setmetatable({ y = $num, x = 1 }, Derived)", "({ inner = $vec }).inner", "identity($vec)",
    "setmetatable({ x = $num, y = 2, link = $opt }, Vec)", "(pair($vec, $vec))", "($vec .. $text)",
    "Make($num, $num)", "table.pack($any, $vec)[2]", "countdown($int % 3, $vec)", "(rotate($any, $vec))" },
  opt = { "@opt", "nil", "($bool and $vec or nil)", "$vec.link", "(maybe($bool, $num))", "$vec" },
  list = { "@list", "@list", "({ $num, $num, $num })", "({ $num, $num, $num, $num })", "listed($num, spread($int))",
    "({ $num, spread($int) })", "({ $num, 2, label = $any })", "heap.list", "($bool and $list or $list)" },
  map = { "@map", "@map", "({})", "({ a = $any, b = $any })", "({ [$key] = $any })", "heap.map" },
  key = { "'a'", "'b'", "$text", "($int % 6)", "($int % 4 / 2)", "$bool" },
  fn = { "@fn", "@fn", "identity", "(function(a) return a + $num end)", "adder($num)", "math.abs",
    "(function(a) @num = a % 100; return @num end)", "($bool and $fn or $fn)", "(shared($num))" },
  text = { "('ab')", "('hello')", "(($text):sub($int % 5 - 2, $int % 7 - 3))", "('n' .. $int % 10)",
    "($int % 3 / 2 .. '')", "type($any)", "(('long'):rep(12))", "($text .. $text)", "tostring($int)",
    "(($text):sub(i % 4, i % 4))", "(($text):gsub('[al]', '%0%0', 2))", "(($text):match('^(%a)%a') or '')",
    "(('%s:%3d'):format($text, $int))", "table.concat({ $text, $int }, '-')", "string.char(97 + $int % 3):upper()" },
  any = { "@any", "$int", "$num", "$edge", "$opt", "$bool", "$text", "$list", "$fn", "nil", "heap.any", "($map)[$key]",
    "($map).a" },
  -- Each of these may raise an error.
  risky = { "$edge // $edge", "$edge % $edge", "$edge | $edge", "$edge >> $edge", "~$edge", "$any + $num", "$any < $num",
    "($any).x", "#$any", "($fn)($any)", "1 + forward($bool and $any or Make, 1, 2).x", "require_that($bool, $any)", "select($int % 5 - 2, 1, 2)",
    "('abc'):sub($edge, $edge)", "$text .. $opt", "table.remove({ 1, 2 }, $int % 6)", "('%d'):format($edge)",
    "({ [$edge] = 1 })", "setmetatable({}, $bool and Vec or nil)" },
}

-- For where an expression has grown too deep and no variable of its kind exists.
local leaves = { bool = "(i % 2 == 0)", late = "(i == 44)", text = "('k')", key = "'a'" }

local simple = {
  "local !int = $int", "local !num = $num", "local !vec = $vec", "local !vec = $vec", "local !edge = $edge",
  "local !opt = $opt", "local !list = $list", "local !fn = $fn", "local !any = $any", "local !map = $map",
  "local !vec, !vec = pair($vec, $vec)", "local !num, !any = spread(1 + $int % 2)", "local !fn, !fn = shared($num)",
  "local !any, !any, !any = rotate($any, spread($int))", "local !any, !any = ...",
  "@int = $int", "@num = $num", "@vec = $vec", "@vec = $vec", "@opt = $opt", "@any = $any", "@fn = $fn",
  "@edge = $edge", "@map = $map", "@list = $list", "@vec, @vec = @vec, @vec",
  "@vec.x = $num", "@vec.y = $num", "@vec.link = $opt", "@vec.extra = $any", "proxy(@vec).y = $num",
  "@list[$int % 2 + 1] = $num", "@map[$key] = $any", "@map.a = $any", "@map[$key] = nil",
  "total = (total + $num) % 1e6", "total = (total + $num) % 1e6", "total = total + heap.fn(1) % 5",
  "check = check * 31 + $int", "check = check * 3 + ($bool and 1 or 0)", "trace[#trace % 200 + 1] = $edge",
  "heap.number = $num", "heap[$text] = $any", "global = $num",
  "do local filled = {}; for at = 1, 2 + $int % 3 do filled[at] = $num end; @num = filled[$int % 5] or #filled end",
  "do local grown = {}; for _ = 0, $int % 9 do grown[#grown + 1] = $num end; @list = grown end",
  "do local record = { a = $num, [2] = 1 }; record.b = i; record[$key] = 0; record.c = 1; if $late then note(order(record)) end end",
  "do local class = { __index = $vec }; local two = { setmetatable({}, class), setmetatable({}, class) }; rawlen(two);\z
    @num = x_of(two[1]) + x_of(two[2]); class.__index = $vec; total = (total + x_of(two[1])) % 1e6 end collectgarbage('step')",
  "do local list = @list; table.insert(list, 1 + $int % 2, $num); @num = table.remove(list, 1 + $int % 3) or 0 end",
  "for word in ($text):gmatch('%a%a?') do check = check + #word end", "rawset(@map, $key, $any)",
  "@any, @any = table.unpack($list, $int % 3, 2)",
  "do local record = { a = $any, b = i }; if $bool then record.c = 1 end; record.d = $opt;\z
    for key in pairs(record) do check = check * (is_portable and 1 or 3) + key:byte(); if $late and not is_portable then record.b = nil end end end",
  "for key in pairs(@map) do check = check + #type(key) end",
  "do local map = @map; for key in next, map do if key ~= 'b' then map[key] = nil end end end",
  "for at = $edge % 1 == 0 and math.maxinteger - 2 or 0, math.huge do check = check + at; if at == 2 then break end end",
  "do local steps = 0; for at = $edge, $edge, $bool and 2 or -1.5 do steps = steps + 1; @edge = at; if steps > 2 then break end end end",
  "if $late then heap.vec = $vec end", "if $late then heap.any = $any end", "if $late then heap.map = $map end",
  "if $late then heap.fn = adder($num) end", "if $late then note($any, @vec) end",
  "if $late then table.insert(@list, $num) end", "do local list = @list; if #list > 2 then table.remove(list) end end",
  "if $late then setmetatable(@vec, Derived) end", "if $late then function Vec:dot() return self.x end end",
  "if $late then Vec.__eq = not Vec.__eq and Derived.__eq or nil end", "if $late then Vec.extra = $any end",
  "if $late then Vec.__newindex = function(v, key, value) count = count + 1; rawset(v, key, value) end end",
  "if $late then coroutine.yield($any) end", "if $late then note(locals(coroutine.running())) end",
  "if $late then note(locals(coroutine.running(), '@num', 9)) end", "if $late then note(debug.traceback()) end",
  "if $late then collectgarbage() end", "if i % 4 == 0 then collectgarbage('step') end",
  "setmetatable({ weight = i }, Mortal)",
  "weak[i % 3] = $vec", "do local kept = V(i, 0); weak.kept = kept; if $late then collectgarbage() end; @num = weak.kept.x end",
  "if $late then note(pcall(function() return $risky end)) end",
  "trace[#trace % 200 + 1] = { pcall(function() return $risky end) }",
  "if $late then note(xpcall(function() return { $risky } end, debug.traceback)) end",
  "if i == 66 and $bool then @any = $risky end",
}

local compound = {
  "if $bool then # end", "if $bool then # else # end", "if $late then # end", "do # end",
  "for !int = 1, $int % 4 do # end", "for !int = $int % 5, 0, -2 do # end",
  "for !num = 0.5, $int % 3 do # end", "for _, !num in ipairs(bounded($list)) do # end",
  "for !int in range($int % 4) do # end", "for _, !any in pairs({ $any, $any }) do # end",
  "for !int, !vec in upto, $int % 3, 0 do # end", "for !vec in yielding($int % 3) do # end",
  "for _ = 1, 3 do # if $bool then break end # end",
  "for _ = 1, 2 do if $bool then goto continue end do # end ::continue:: end",
  "do local n = 0; ::again:: n = n + 1; do # end if n < 3 and $bool then goto again end end",
  "for _ = 1, 2 do for _ = 1, 2 do # if $bool then goto out end end end ::out::",
  "do local n = 0; while n < $int % 3 do n = n + 1; # end end",
  "do local n = 0; repeat n = n + 1; # until n > 2 or $bool end",
  "do local fns = {}; for !int = 1, 2 do # fns[#fns + 1] = $fn end; @fn = fns[1] end",
  "do local closing <close> = setmetatable({ step = i }, Closing); # end",
  "identity(function(...) # end)()", "forward(function(!vec, ...) # if $bool then return end # end, V(i, 1), spread(i))",
  "@vec = identity(function(...) # return forward(V, $num, $num) end)(i, 2)",
  "@any = select(2, pcall(function(...) # require_that(not $late, $vec); # end))",
  "@any = coroutine.wrap(function(...) # return $any end)(i)",
  "@num = setmetatable({}, { __index = function(...) # return $num end }).missing",
  "if $late then debug.sethook(function() count = count + 1 end, 'c'); # debug.sethook() end",
}

-- The hot loop, which runs for `i` from `first` to `last`.
local loops = {
  "for i = first, last do # end", "for i = first, last do # end",
  "local at = first; while at <= last do local i = at; at = at + 1; # end",
  "local function iteration(i, ...) # end for i = first, last do iteration(i, 1) end",
}

local collectors = { "'generational'", "'incremental'", "'incremental', 100, 400, 8", "'generational', 5, 50" }

return { expressions = expressions, leaves = leaves, simple = simple, compound = compound, loops = loops,
  collectors = collectors }
