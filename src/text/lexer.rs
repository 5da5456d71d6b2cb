//! Text to tokens. A line break is a token, except inside parentheses and square brackets.

use std::borrow::Cow;

use super::span::{Fault, Span};
use super::spelling::is_name_char;

pub(super) const BYTE_ORDER_MARK: &str = "\u{feff}";

/// A line ends in either of these, or in CR and then LF.
pub(super) const LINE_BREAKS: [char; 2] = ['\n', '\r'];

/// Longer tokens come first, so that the first match is the longest.
const PUNCTUATION: [&str; 17] =
    ["->", "...", "..=", "..", ",", "=", ":", ".", "(", ")", "[", "]", "{", "}", "<", ">", "|"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A keyword or a bare name.
    Word,
    Punctuation,
    Quoted,
    /// A bare or quoted name behind one of `% $ ^ @ & #`.
    Sigil(u8),
    Number,
    LineEnd,
    TextEnd,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    pub(super) kind: Kind,
    pub(super) span: Span,
}

/// The tokens of a text from an offset on. The last is the `TextEnd`, and no line is empty.
pub(super) fn tokenize(text: &str, offset: usize) -> Result<Vec<Token>, Fault> {
    let mut tokens: Vec<Token> = Vec::new();
    let mut open = Vec::new();
    let mut rest = text[offset..].trim_start_matches(BYTE_ORDER_MARK);
    loop {
        rest = rest.trim_start_matches([' ', '\t']);
        if rest.starts_with(';') {
            rest = &rest[rest.find(LINE_BREAKS).unwrap_or(rest.len())..];
        }
        let start = text.len() - rest.len();
        let span = |length: usize| Span { start: start as u32, end: (start + length) as u32 };
        let (kind, length) = scan(rest).map_err(|(length, cause)| span(length).fault(cause))?;
        match rest.as_bytes().first() {
            Some(b'(' | b'[') => open.push(span(1)),
            Some(b')' | b']') => drop(open.pop()),
            _ => {}
        }
        rest = &rest[length..];
        if !matches!(kind, Kind::LineEnd | Kind::TextEnd) {
            tokens.push(Token { kind, span: span(length) });
            continue;
        }
        // An error at the end of a line points just past its last token, not past its comment.
        let end = tokens.last().map_or(start as u32, |last| last.span.end);
        let span = Span { start: end, end };
        if open.is_empty() && tokens.last().is_some_and(|last| last.kind != Kind::LineEnd) {
            tokens.push(Token { kind: Kind::LineEnd, span });
        }
        if kind == Kind::TextEnd {
            if let Some(&bracket) = open.last() {
                return Err(
                    bracket.fault(format!("this `{}` is never closed", &text[bracket.range()]))
                );
            }
            tokens.push(Token { kind, span });
            return Ok(tokens);
        }
    }
}

/// The length of the bad text, and the cause.
type Refusal = (usize, String);

/// The kind and the length of the token that `rest` starts with.
fn scan(rest: &str) -> Result<(Kind, usize), Refusal> {
    let Some(first) = rest.chars().next() else { return Ok((Kind::TextEnd, 0)) };
    let is_negative = || rest[1..].starts_with(|next: char| next.is_ascii_digit() || next == 'i');
    Ok(match first {
        '\n' | '\r' => (Kind::LineEnd, 1),
        '"' => (Kind::Quoted, quoted_length(rest)?),
        '%' | '$' | '^' | '@' | '&' | '#' => {
            let length = match rest[1..].starts_with('"') {
                true => quoted_length(&rest[1..]).map_err(|(length, cause)| (length + 1, cause))?,
                false => word_length(&rest[1..]),
            };
            if length == 0 {
                return Err((1, format!("expected a name after `{first}`")));
            }
            (Kind::Sigil(first as u8), length + 1)
        }
        '0'..='9' => (Kind::Number, number_length(rest)),
        '-' if is_negative() => (Kind::Number, 1 + number_length(&rest[1..])),
        _ if is_name_char(first) => (Kind::Word, word_length(rest)),
        _ => match PUNCTUATION.iter().find(|&mark| rest.starts_with(mark)) {
            Some(mark) => (Kind::Punctuation, mark.len()),
            None => {
                let hint = match first {
                    '/' => ": a comment starts with `;`",
                    '\0' => ": the encoding must be UTF-8",
                    _ => "",
                };
                let cause = format!("unexpected character `{}`{hint}", first.escape_debug());
                return Err((first.len_utf8(), cause));
            }
        },
    })
}

fn word_length(rest: &str) -> usize {
    rest.find(|character| !is_name_char(character)).unwrap_or(rest.len())
}

/// Takes all that could belong to a number, and leaves it to the parser to judge.
fn number_length(rest: &str) -> usize {
    let bytes = rest.as_bytes();
    let mut length = word_length(rest);
    loop {
        let goes_on = match bytes[length..] {
            [b'.', b'0'..=b'9', ..] => true,
            [b'+' | b'-', b'0'..=b'9', ..] => bytes[length - 1].eq_ignore_ascii_case(&b'e'),
            _ => false,
        };
        if !goes_on {
            return length;
        }
        length += 1 + word_length(&rest[length + 1..]);
    }
}

fn quoted_length(rest: &str) -> Result<usize, Refusal> {
    let mut length = 1;
    loop {
        match rest[length..].chars().next() {
            Some('"') => return Ok(length + 1),
            Some('\\') => match escape(&rest[length..]) {
                Some((_, width)) => length += width,
                None => {
                    let known = r#"`\"`, `\\`, `\n`, `\r`, `\t` and `\u{HEX}`"#;
                    return Err((length + 1, format!("unknown escape: a name may hold {known}")));
                }
            },
            None | Some('\n' | '\r') => {
                return Err((length, "this quoted name is never closed".into()));
            }
            Some(other) => length += other.len_utf8(),
        }
    }
}

/// The character that `rest` starts by escaping, and the length of the escape.
fn escape(rest: &str) -> Option<(char, usize)> {
    let character = match *rest.as_bytes().get(1)? {
        b'"' => '"',
        b'\\' => '\\',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        _ => {
            let (digits, _) = rest.strip_prefix("\\u{")?.split_once('}')?;
            let code = u32::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))?;
            return Some((char::from_u32(code)?, digits.len() + 4));
        }
    };
    Some((character, 2))
}

/// The name that a bare or quoted token spells.
pub(super) fn unquote(token: &str) -> Cow<'_, str> {
    let Some(quoted) = token.strip_prefix('"') else { return token.into() };
    let mut rest = &quoted[..quoted.len() - 1];
    let mut name = String::new();
    while let Some(position) = rest.find('\\') {
        let (character, width) = escape(&rest[position..]).expect("the lexer checked each escape");
        name.push_str(&rest[..position]);
        name.push(character);
        rest = &rest[position + width..];
    }
    (name + rest).into()
}
