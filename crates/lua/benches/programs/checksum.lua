-- Folds a string into a running sum, with arithmetic that is exact in every version of Lua.
-- Only a sample of a long string is read, so that the sum is no part of what is measured.
return function(sum, text)
  for at = 1, #text, math.floor(#text / 500) + 1 do
    sum = (sum * 31 + text:byte(at)) % 1000000007
  end
  return (sum * 31 + #text) % 1000000007
end
