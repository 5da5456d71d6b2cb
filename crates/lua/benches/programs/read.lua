-- Returns the contents of a file.
return function(directory, name)
  local file = assert(io.open(directory .. "/" .. name, "rb"))
  local contents = file:read("*a")
  file:close()
  return contents
end
