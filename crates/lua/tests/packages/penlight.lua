-- Uses Penlight's classes, lists, sequences and text tools. Usage: penlight.lua ROUNDS
local class, List, Set = require "pl.class", require "pl.List", require "pl.Set"
local seq, tablex, stringx = require "pl.seq", require "pl.tablex", require "pl.stringx"
local lexer, pretty, template = require "pl.lexer", require "pl.pretty", require "pl.template"

local Shape = class()
function Shape:_init(size) self.size = size end
function Shape:area() return self.size * self.size end
local Circle = class(Shape)
function Circle:_init(size) self:super(size) end
function Circle:area() return Shape.area(self) * 3 end

for round = 1, tonumber(arg[1]) do
  local shapes = List.range(1, 120):map(function(n) return (n % 3 == 0 and Circle or Shape)(n + round) end)
  local areas = shapes:map(function(shape) return shape:area() end):filter(function(n) return n % 2 == 0 end)
  local squares = seq(seq.range(1, 200)):map(function(n) return n * n end):filter(function(n) return n % 7 == 1 end):sum()
  local common = Set.values(Set(areas) * Set(List.range(1, 400)))
  table.sort(common)
  local source = pretty.write(tablex.deepcopy { areas = tablex.move({}, areas) })
  local kinds = List()
  for kind in lexer.lua(source) do kinds:append(kind) end
  local words = stringx.split(stringx.title(("some words here "):rep(20)))
  print(areas:reduce "+", squares, table.concat(common, ","), kinds:count "number", words:slice(2, 5):join "-")
  print(template.substitute("# for i = 1, n do\n$(i * i)\n# end\n", { n = 3 }))
end
