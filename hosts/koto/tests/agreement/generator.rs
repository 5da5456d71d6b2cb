//! Random Koto programs. They end, print what they compute, and now and then meet a value of another
//! type, so that compiled code exits and errors are caught.

/// The sorts of expression: number, `bool`, string, list, tuple, map, function, iterable, vector, odd value.
const SORTS: &str = "NBSLTMFIVO";

/// The forms of each sort, of which the first `LEAVES` end the recursion. After a `$`, a sort stands
/// for an expression, `n` for a variable that holds a number, and `k` for a small constant.
#[rustfmt::skip]
const FORMS: [&[&str]; 10] = [
    &[
        "$n", "$k", "i", "($N + $N)", "($N - $N)", "($N * $N)", "($N / $N)", "($N % $N)", "($N % 7)",
        "($N ^ 2)", "(-$n)", "0.5", "9223372036854775807", "(if $B then $N else $N)", "$L[$k % 2]",
        "$T[i % 2]", "$M.x", "$M.y", "$M.get('x')", "(size $L)", "(size $T)", "(size $S)", "$F($N)", "$I.count()",
        "$I.sum()", "$I.product(2)", "$I.fold($N, |r, x| r + x * $n)", "($I.find(|x| x > $N) or 0)",
        "($N).floor()", "($N).max($N)", "($N).min($N)", "($N % 9).abs().sqrt()", "($N).sin()",
        "($N).to_int().xor(i)", "i.shift_left($k)", "(if i % 11 == 10 then $O else $N)",
        "(if i > 20 then 1.5 else $N)", "descend(i % 4, $N)", "optional($N)", "optional($N, $N, $N)",
        "(number_like($N) + number_like($N)).x", "fussy($N)", "careful($N)", "shared", "typed($N)",
        "number_like($N).twice()", "(l.pop() or 0)", "($I.min() or 0)", "($I.max() or 0)", "optional($T...)",
        "$V.length()", "$V.x()",
    ],
    &[
        "true", "(i % 3 == 0)", "(i < 14)", "($N < $N)", "($N <= $N)", "($N > $N)", "($N >= $N)",
        "($N == $N)", "($N != $N)", "($B and $B)", "($B or $B)", "(not $B)", "($S == $S)", "($S < $S)",
        "($T == $T)", "($O == null)", "($B != $B)", "(not $O)", "$I.any(|x| $B)",
        "$I.enumerate().all(|(j, x)| j < x or $O)",
    ],
    &["'a'", "'é'", "'{i}'", "'{$n}-{$n:.2}'", "($S + $S)", "'<{t}{$n > 2}>'", "'{m.x:>4}'"],
    &[
        "l", "[i, a]", "[1, 2, 3, 4, 5]", "[$N, $N]", "[$N, $N, $N]", "(copy l)", "[$N, $N].push($N)",
        "$I.take(6).chain(1..3).to_list()", "[$N, 1].insert(i % 3, $N)", "(if $B then $L else $L)",
    ],
    &[
        "t", "(i, b)", "(1, 2, 3)", "($N, $N)", "(0, $N, $N)[1..]", "(0, $N, $N)[(i % 2)..]", "pair($N)", "(if $B then $T else $T)",
        "$L.each(|x| x + 1).to_tuple()",
    ],
    &["m", "{x: i, y: c}", "{y: 1, x: 2}", "{x: $N, y: $N}", "(if $B then $M else $M)", "number_like($N)"],
    &["f", "(|x| x + i)", "fussy", "(|x| x * $N)", "adder($N)", "(|x| $F(x))", "(if $B then $F else $F)", "noisy"],
    &[
        "(0..$k)", "l", "t", "(i % 4..=2)", "$L.iter()", "$T.iter()", "$I.each($F)", "$I.each(|x| x + $N)",
        "$I.keep(|x| x < $N)", "$I.keep(|x| $B)", "$I.take(i % 4)", "$I.enumerate().each(|(j, x)| j * x)",
        "$I.zip($I).each(|(x, y)| x - y)", "$I.enumerate().keep(|(j, _)| j != 1).each(|p| p[1])",
        "$I.skip($k)", "$I.step(2)", "generate($N)", "cursor", "cursor.zip(cursor).each(|p| p[0] - p[1])",
    ],
    &["v", "w", "vec3(i, a, 1)", "($V + $V)", "($V - $N)", "($V * $V)", "($V / $N)", "(if $B then $V else $V)", "(if i > 26 then vec2(i) else $V)"],
    &["null", "'x'", "true", "(1, 2)", "(0 / 0)", "[]", "{}"],
];
const LEAVES: usize = 3;

/// `$>` stands for a block of statements one level in, and `$x` for a name that is new at this level.
#[rustfmt::skip]
const STATEMENTS: &[&str] = &[
    "$n = $N", "$n = $N", "$n += $N", "$n *= $N", "print $N", "print $S", "l = $L", "t = $T", "m = $M",
    "a, b = $N, $N", "b, c = $T", "a, c = $L", "a, b = b, a", "l[i % 2] = $N", "m.x = $N", "m.y += $N",
    "m.z = $B", "if (size l) < 6 then l.push $N", "cursor = $L.iter()", "cursor = (0..i).take(9)",
    "f = adder $N", "if i == 12 then export shared = $k", "print [$N, careful($N), $T]",
    "w = $V", "v += $V", "w *= $N",
    "if $B then throw 'thrown at {i}'", "if $B\n$>", "if $B\n$>else\n$>", "for $x in $I\n  $n += $x\n$>",
    "for $x, c in $I.enumerate()\n  a += $x\n$>", "for $x in 0..3\n  if $B then break\n$>",
    "for _, $x in $M\n  if $x == 2 then b += 1\n$>", "for $x in $T\n  if $B then continue\n$>", "$x = 0\nwhile $x < 2\n  $x += 1\n$>",
    "try\n$>catch $x\n  print $x\nfinally\n  c = 1",
    "$n = match $T\n  (1, $x) then $x\n  (..., $x) if $B then $x\n  else $N",
    "$n = match $N, $B\n  0, _ then 1\n  $x, true then $x\n  else 2",
];
/// The statements from here on have blocks.
const SIMPLE_STATEMENTS: usize = 27;

const PRELUDE: &str = "\
from geometry import vec2, vec3
export shared = 1
pair = |x| x, 2
adder = |n| |x| x + n
optional = |x, y = 3, rest...| x + y + size rest
descend = |n, x| if n == 0 then x * 2 else 1 + descend(n - 1, x)
fussy = |x| if x == 9 then throw 'nine' else x - 1
typed = |x: Number| -> Number
  x
careful = |x|
  try
    fussy x
  catch _
    -1
noisy = |x|
  print x
  x
generate = |x|
  for j in 0..2
    yield x + j
meta =
  @+: |other| {x: self.x + other.x, y: 0}
  @meta twice: || self.x * 2
number_like = |x| {x, y: 1}.with_meta meta
";

pub struct Generator(u64);

impl Generator {
    pub fn program(seed: u64) -> String {
        let mut generator = Self(seed);
        let mut program = PRELUDE.to_owned();
        for function in 0..4 {
            let setup = "a, b, c = 1, 2, 0.25\nl = [1, 2]\nt = 3, 4\nm = {x: 5, y: 6}\nf = adder 1\ncursor = l.iter()\nv = vec3 1\nw = v";
            let report = "catch error\n  print error\n  a, b, c = i, 2, 3\n  l, t, m = [1, 2], (3, 4), {x: 5, y: 6}";
            let trip = format!(
                "try\n{}{report}\nif i % 8 == 0 then print a, b, c, l, t, m, v, w",
                generator.block(2)
            );
            let body = format!("{setup}\nfor i in 0..n\n{}", indent(&trip));
            let calls = format!("for n in (3, 4, 5, 30)\n  run{function} n");
            program += &format!("run{function} = |n|\n{}{calls}\n", indent(&body));
        }
        program
    }

    /// SplitMix64.
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % bound as u64) as usize
    }

    fn block(&mut self, depth: usize) -> String {
        let choices = if depth == 0 { SIMPLE_STATEMENTS } else { STATEMENTS.len() };
        let statements = (0..=self.below(3 + depth)).map(|_| {
            let form = STATEMENTS[self.below(choices)].replace("$x", &format!("x{depth}"));
            indent(&self.expand(&form, 2, depth))
        });
        statements.collect()
    }

    fn expand(&mut self, form: &str, nesting: usize, depth: usize) -> String {
        let mut pieces = form.split('$');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (letter, rest) = piece.split_at(1);
            text += &match (letter, SORTS.find(letter)) {
                (_, Some(sort)) => self.expression(sort, nesting),
                ("n", _) => ["a", "b", "c"][self.below(3)].to_owned(),
                ("k", _) => self.below(5).to_string(),
                _ => self.block(depth - 1),
            };
            text += rest;
        }
        text
    }

    fn expression(&mut self, sort: usize, nesting: usize) -> String {
        let forms = FORMS[sort];
        let is_leaf = nesting == 0 || self.below(4) == 0;
        let form = forms[self.below(if is_leaf { LEAVES } else { forms.len() })];
        self.expand(form, nesting.saturating_sub(1), 0)
    }
}

fn indent(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}
