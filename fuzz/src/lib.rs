//! Most changes to bytes only break the syntax, so [`mutate`] changes lines and words.

use std::ops::Range;

use unheap::text;

/// Words that may stand for one another.
const KINDS: [&[&str]; 9] = [
    &["0", "1", "-1", "2", "63", "64", "65", "4096", "9223372036854775807", "-9223372036854775808"],
    &["bool", "i32", "i64", "f32", "f64", "ptr", "ref", "any", "u8", "i16", "any<>", "ref<null>"],
    &["add", "sub", "mul", "div", "rem", "udiv", "urem", "and", "or", "xor", "shl", "shr", "ushr"],
    &["eq", "ne", "lt", "le", "gt", "ge", "ult", "ule", "ugt", "uge"],
    &["true", "false", "null", "#null", "nan", "0.0", "0i32", "ptr(0)"],
    &["load", "has_field", "remove_field", "store", "add_field"],
    &["freeze", "is_frozen", "keep_alive", "assert_virtual", "guard", "guard_not"],
    &["guard_type", "assume", "is_type", "rely", "new", "has_layout", "set_layout"],
    &["open", "changing", "no_identity", "never_virtual", "immutable", "optional", "resizable"],
];

/// Changes the first `size` bytes as libFuzzer asks, trying so many times for a text that is valid.
pub fn mutate(data: &mut [u8], size: usize, max_size: usize, seed: u32, tries: usize) -> usize {
    let source = String::from_utf8_lossy(&data[..size]).into_owned();
    let mut random = Random(seed.into());
    let mut changed = String::new();
    for attempt in 1..=tries {
        changed = if random.below(3) == 0 {
            change_line(&source, &mut random)
        } else {
            change_word(&source, &mut random)
        };
        if attempt < tries && changed != source && text::parse(&changed).is_ok() {
            break;
        }
    }
    let size = changed.len().min(max_size);
    data[..size].copy_from_slice(&changed.as_bytes()[..size]);
    size
}

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }
}

/// Removes, moves or copies a line.
fn change_line(source: &str, random: &mut Random) -> String {
    let mut lines: Vec<String> = source.split('\n').map(str::to_owned).collect();
    let from = random.below(lines.len());
    let line = match random.below(4) {
        0 => {
            lines.remove(from);
            return lines.join("\n");
        }
        1 => lines.remove(from),
        // A copy must define other values.
        _ => match lines[from]
            .split_once(" = ")
            .filter(|_| lines[from].trim_start().starts_with('%'))
        {
            Some((results, rest)) => {
                format!("{} = {rest}", results.replace('%', &format!("%c{}", random.below(100))))
            }
            None => lines[from].clone(),
        },
    };
    let to = (from + random.below(24)).saturating_sub(8).min(lines.len());
    lines.insert(to, line);
    lines.join("\n")
}

/// Puts in a word's place another of its kind, or a nearby one of its shape.
fn change_word(source: &str, random: &mut Random) -> String {
    let words = words(source);
    if words.is_empty() {
        return source.to_owned();
    }
    let position = random.below(words.len());
    let range = words[position].clone();
    let word = &source[range.clone()];
    let kind = KINDS.iter().find(|kind| kind.contains(&word));
    let replacement = match kind.filter(|_| random.below(2) == 0) {
        Some(kind) => *random.pick(kind),
        None if word.starts_with('%') && random.below(6) == 0 => {
            let constants = *random.pick(&[KINDS[0], KINDS[4]]);
            *random.pick(constants)
        }
        None => {
            let nearby = &words[position.saturating_sub(150)..words.len().min(position + 50)];
            let alike = nearby
                .iter()
                .map(|range| &source[range.clone()])
                .filter(|other| shape(other) == shape(word));
            *random.pick(&alike.collect::<Vec<_>>())
        }
    };
    format!("{}{replacement}{}", &source[..range.start], &source[range.end..])
}

fn words(source: &str) -> Vec<Range<usize>> {
    let is_part = |letter: char| letter.is_alphanumeric() || "_%$^@&#-".contains(letter);
    let words = source.split(|letter| !is_part(letter)).filter(|word| !word.is_empty());
    let range = |word: &str| {
        let start = word.as_ptr().addr() - source.as_ptr().addr();
        start..start + word.len()
    };
    words.map(range).collect()
}

/// Tells apart sigils, numbers, layouts, slots or numbered blocks, and other words.
fn shape(word: &str) -> u8 {
    match word.as_bytes() {
        [b'0'..=b'9' | b'-', ..] => b'0',
        [b'A'..=b'Z', ..] => b'A',
        &[letter, b'0'..=b'9', ..] => letter,
        [b'a'..=b'z', ..] => b'a',
        bytes => bytes[0],
    }
}
