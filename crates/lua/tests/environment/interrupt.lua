-- Says when its loop is hot, and then spins with output in the buffer and a variable to close.
io.stdout:setvbuf("full")
io.write("buffered\n")
local _ <close> = setmetatable({}, { __close = function() io.write("closed\n") end })
local function spin(limit) local x = 0; for i = 1, limit do x = (x + i) % 1003 end return x end
for _ = 1, 20 do spin(1000) end
io.stderr:write("spinning\n")
spin(math.maxinteger)
