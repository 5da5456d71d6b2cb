-- Compiled code nests on the C stack, and must still recurse as far as the interpreter does.
local function even(n) if n == 0 then return true end return _G.odd(n - 1) end
function _G.odd(n) if n == 0 then return false end return even(n - 1) end
local function depth(n) if n == 0 then return 0 end return 1 + depth(n - 1) end
local function forever(n) return 1 + forever(n) end
print(even(90001), depth(20000), (select(2, pcall(forever, 1)):gsub(".*: ", "")))
