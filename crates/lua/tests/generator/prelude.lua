-- What every generated program starts with: observers, and the small library that it calls.

-- Code under a hook is never compiled, so the observers do not depend on the JIT.
local function observer(action)
  return coroutine.wrap(function(...)
    debug.sethook(function() end, "", 1e9)
    local args = table.pack(...)
    while true do args = table.pack(coroutine.yield(action(table.unpack(args, 1, args.n)))) end
  end)
end

-- Another VM seeds its hashes differently, and its version may blame other lines or arguments.
local is_portable = arg[1] == "portable"

-- A finalizer that runs on a full stack fails and changes the error, and Lua may run one at any time.
local has_overflowed = false

local function plain(value)
  if type(value) == "string" and (value:find("stack overflow") or value:find("error in error handling")) then
    has_overflowed = true
    return "overflow"
  end
  if is_portable and type(value) == "string" then return (value:gsub(":%d+:", ":"):gsub("#%d to .remove", "")) end
  return value ~= value and "nan" or math.type(value) == "float" and ("%a"):format(value) or tostring(value)
end

-- Writes a value with all that it reaches, and which of those are the same object.
local function visit(value, seen)
  local kind = type(value)
  if kind ~= "table" and kind ~= "function" and kind ~= "thread" then return io.write(plain(value), " ") end
  if seen[value] then return io.write("#", seen[value], " ") end
  seen.count = seen.count + 1
  seen[value] = seen.count
  if kind ~= "table" then return io.write(kind, " ") end
  local names, keys, metatable = {}, {}, getmetatable(value)
  for key in next, value do
    names[#names + 1] = type(key):sub(1, 1) .. plain(key)
    keys[names[#names]] = key
  end
  table.sort(names)
  io.write(metatable and (rawget(metatable, "name") or "m") or "", "{ ")
  for _, name in ipairs(names) do io.write(name, "="); visit(rawget(value, keys[name]), seen) end
  io.write("} ")
end

local note = observer(function(...)
  local seen = { count = 0 }
  for position = 1, select("#", ...) do visit((select(position, ...)), seen) end
  io.write("\n")
end)

-- The caller's locals, after setting the one of that name.
local locals = observer(function(thread, wanted, new)
  local found = {}
  for index = 1, math.huge do
    local name, value = debug.getlocal(thread, 1, index)
    if not name or name == "(temporary)" then return found end
    if name == wanted then debug.setlocal(thread, 1, index, new) end
    if name ~= "(for state)" then found[name] = value end
  end
end)

local order = observer(function(map)
  local keys = {}
  for key in next, map do keys[#keys + 1] = key end
  return is_portable and #keys or keys
end)

local Vec = { name = "Vec" }; Vec.__index = Vec
local function V(x, y) return setmetatable({ x = x, y = y }, Vec) end
function Vec.__add(a, b) return V((a.x + b.x) % 512, a.y - b.y) end
function Vec.__mul(k, v) return V(k * v.x % 64, v.y) end
function Vec.__unm(v) return V(v.y, -v.x) end
function Vec.__lt(a, b) return a.x < b.y end
function Vec.__le(a, b) return a.x <= b.x and 1 or nil end
function Vec.__len(v) return v.link and 3 or 2 end
function Vec.__concat(a, b) return type(a) == "table" and a or b end
function Vec.__shl(v, n) if n == 61 then coroutine.yield(v) end return V(v.y, n) end
function Vec:dot(other) return self.x * other.x + self.y end
function Vec:scaled(k) return k * self end
local Derived = setmetatable({ name = "Derived" }, Vec)
for _, event in ipairs { "add", "mul", "unm", "lt", "le", "len", "concat", "shl" } do
  Derived["__" .. event] = Vec["__" .. event]
end
Derived.__index = Derived
function Derived.__eq(a, b) return a.x == b.x end
function Derived:dot(other) return self.y - other.y end
local Make = setmetatable({}, { __call = function(_, ...) return V(...) end })
local Proxy = {
  __index = function(proxy, key) return proxy.target[key] end,
  __newindex = function(proxy, key, value) proxy.target[key] = value end,
}
local function proxy(target) return setmetatable({ target = target }, Proxy) end
local lazy = setmetatable({ 5 }, { __index = function(_, key) return key * 2 end })

local function identity(a) return a end
local function x_of(v) return v.x end
local function pair(a, b) return b, a end
local function maybe(wanted, x) if wanted then return V(x, 0) end end
local function adder(n) return function(a) n = (n + 1) % 9; return a + n end end
local function shared(n) return function(a) return n + a end, function(a) n = a % 50; return n end end
local function spread(n) if n % 3 == 1 then return 1 elseif n % 3 == 2 then return 2, 3.5 end end
local function sum(a, ...) local b, c = ...; return a + b + (c or select('#', ...)) end
local function forward(f, ...) return f(...) end
local function rotate(first, ...) return (...), first, ... end
local function relay(f, ...) return forward(rotate, f(...), spread(select("#", ...))) end
local function listed(...) return { ... } end
local function depth(n, a) if n == 0 then return a end return 1 + depth(n - 1, a) end
local function countdown(n, v) if n == 0 then return v end return countdown(n - 1, V(v.y, n)) end
local function halves(n, a)
  if n < 1 then return { sum = a, link = n < 0 and V(a, n) or nil } end
  local left, right = halves(n - 1, a), halves(n - 2, 1)
  return { sum = left.sum + right.sum, link = right.link }
end
local function visit(n, v) v.y = (v.y + 1) % 64; if n > 0 then visit(n - 1, v); return v.y + visit(n - 2, v) end return v.x end
local function descend(n, p, out)
  if n < 1 then
    if p.x == 40 then p.y = -p.y elseif p.x == 57 then out.link = p end
    return p.x - p.y
  end
  local q = V(p.y, p.x + 1)
  return descend(n - 1, q, out) + descend(n - 2, p, out) + descend(n - 3, V(n, q.x), out) + (out.link == q and 1 or q.y)
end
local function accumulate(n, into)
  into[1] = into[1] + n
  if n < 1 then return into end
  return { accumulate(n - 1, { into[2], into[1] })[1], accumulate(n - 2, { n, into[2] })[2] }
end
local function opaque(a) return select(2, pcall(identity, a)) end
local function require_that(holds, value) if not holds then error(value, 2) end return value end
local function range(n) local at = 0; return function() if at < n then at = at + 1; return at end end end
local function upto(limit, at) if at < limit then return at + 1, V(at, limit) end end
local function yielding(n) return coroutine.wrap(function() for at = 1, n do coroutine.yield(V(at, n)) end end) end
local function bounded(list) return { list[1], list[2], list[3] } end
local count = 0
local function counter() count = count + 1; return count end
local Closing = { __close = function(closing, fault) count = count + closing.step + (fault and 7 or 0) end }

local edges = { 0, -1, 1, 63, 64, -64, math.maxinteger, math.mininteger, (1 << 53) + 1, 2.0 ^ 53, 2.0 ^ 63,
  -2.0 ^ 63, 0.0, -0.0, 0.5, -1.5, 3.0, 1 / 0, -1 / 0, 0 / 0 }

-- When the collector runs is not promised, so these two are read only after it has run in full.
local finalized, weak = 0, {}
local Mortal = { __gc = function(mortal) finalized = finalized + mortal.weight end }

local heap = { vec = V(1, 2), list = { 1, 2, 3 }, number = 0, fn = identity, map = {} }
local trace = {}
global = 1

local function main(run)
  local program = coroutine.create(function()
    for round = 0, 5 do run(round * 10, round * 10 + 20, round, "extra") end
  end)
  local is_fine, result = coroutine.resume(program)
  while coroutine.status(program) == "suspended" do
    note(result)
    is_fine, result = coroutine.resume(program)
  end
  note(is_fine and "finished" or debug.traceback(program, tostring(type(result) == "string" and result)))
  note(heap, trace, count, global)
  -- An observer may still hold the coroutine, and an error leaves dead temporaries on its stack.
  coroutine.close(program)
  result = nil
  collectgarbage(); collectgarbage()
  note(has_overflowed or finalized, weak)
end
