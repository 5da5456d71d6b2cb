-- Runs pipelines of the iterator library luafun. Arguments: its checkout, and the rounds.
local fun = require "fun"
local add = fun.operator.add

local orders = fun.range(2000):map(function(id)
  return { id = id, price = id * 37 % 101, count = id % 5, customer = "customer " .. id % 50 }
end):totable()
local text = ("the quick brown fox jumps over the lazy dog "):rep(100)

local sum = 0
for round = 1, tonumber(arg[2]) * 10 do
  sum = sum + fun.range(10000):map(function(n) return n * n % 1000 end):filter(function(n) return n % 3 == 0 end):sum()
  sum = sum + fun.iter(orders):filter(function(order) return order.count > 0 end)
    :map(function(order) return order.price * order.count end):reduce(add, 0)
  sum = sum + fun.zip(fun.range(2000), fun.iter(orders)):map(function(n, order) return n * order.price end):max()
  sum = sum + fun.chain(fun.range(1000), fun.duplicate(round):take(1000)):drop(10):enumerate():map(add):sum()
  sum = sum + fun.iter(text):filter(function(letter) return letter ~= " " end):map(string.byte):sum()
  local latest = fun.iter(orders):map(function(order) return order.customer, order.id end):tomap()
  sum = sum + fun.iter(latest):map(function(_, id) return id end):sum()
end
print(sum)
