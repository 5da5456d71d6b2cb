//! A position among the tokens, and the steps that need no module.

use std::borrow::Cow;

use crate::ir::{Slot, SlotAccess, SlotSet};
use crate::text::lexer::{Kind, Token, unquote};
use crate::text::span::{Fault, Span};

pub(super) type Result<T> = std::result::Result<T, Fault>;

/// No slot's index reaches this, so that none is mistaken for the open end of a range.
const SLOT_BOUND: usize = 1 << 31;

#[derive(Clone, Debug)]
pub(super) struct Name<'a> {
    pub(super) text: Cow<'a, str>,
    pub(super) span: Span,
}

impl Name<'_> {
    /// What a look-up of this name found, or else an error.
    pub(super) fn declared<T>(&self, kind: &str, found: Option<T>) -> Result<T> {
        found.ok_or_else(|| self.span.fault(format!("{kind} `{}` is not declared", self.text)))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    text: &'a str,
    tokens: &'a [Token],
    position: usize,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(text: &'a str, tokens: &'a [Token]) -> Self {
        Self { text, tokens, position: 0 }
    }

    pub(super) fn kind(&self) -> Kind {
        self.tokens[self.position].kind
    }

    pub(super) fn span(&self) -> Span {
        self.tokens[self.position].span
    }

    /// The text of the next token.
    pub(super) fn peek(&self) -> &'a str {
        &self.text[self.span().range()]
    }

    /// From the start of `first` to the end of the last token taken.
    pub(super) fn since(&self, first: Span) -> Span {
        let end = self.tokens[self.position.saturating_sub(1)].span.end;
        Span { start: first.start, end: end.max(first.start) }
    }

    pub(super) fn advance(&mut self) {
        self.position = (self.position + 1).min(self.tokens.len() - 1);
    }

    /// The text of the token after the next.
    pub(super) fn peek_second(mut self) -> &'a str {
        self.advance();
        self.peek()
    }

    /// Takes what is left of the line.
    pub(super) fn rest_of_line(&mut self) -> &'a str {
        let start = self.span();
        while !self.at_line_end() {
            self.advance();
        }
        &self.text[self.since(start).range()]
    }

    pub(super) fn at_line_end(&self) -> bool {
        matches!(self.kind(), Kind::LineEnd | Kind::TextEnd)
    }

    /// Whether the last token of this line is this one.
    pub(super) fn line_ends_with(mut self, wanted: &str) -> bool {
        let mut last = "";
        while !self.at_line_end() {
            last = self.peek();
            self.advance();
        }
        last == wanted
    }

    /// Takes this word or punctuation, if it is next. A quoted name never matches.
    pub(super) fn eat(&mut self, wanted: &str) -> bool {
        let found = self.peek() == wanted;
        if found {
            self.advance();
        }
        found
    }

    /// Takes the word of a table's entry, if one is next.
    pub(super) fn eat_one_of<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        table.iter().find(|entry| self.eat(entry.0)).map(|entry| entry.1)
    }

    /// Takes the word that starts a clause, unless `seen` says that this is its second time.
    pub(super) fn eat_once(&mut self, wanted: &'a str, seen: &mut Vec<&'a str>) -> bool {
        let found = self.peek() == wanted && !seen.contains(&wanted);
        if found {
            seen.push(wanted);
            self.advance();
        }
        found
    }

    pub(super) fn eat_line_end(&mut self) -> bool {
        let found = self.kind() == Kind::LineEnd;
        if found {
            self.advance();
        }
        found
    }

    pub(super) fn expect(&mut self, wanted: &str) -> Result<()> {
        if self.eat(wanted) { Ok(()) } else { Err(self.expected(&format!("`{wanted}`"))) }
    }

    pub(super) fn expect_line_end(&mut self) -> Result<()> {
        if self.eat_line_end() { Ok(()) } else { Err(self.expected("the end of the line")) }
    }

    #[cold]
    pub(super) fn expected(&self, what: &str) -> Fault {
        let found = match self.kind() {
            Kind::LineEnd => "the end of the line".to_owned(),
            Kind::TextEnd => "the end of the text".to_owned(),
            _ => format!("`{:.60}`", self.peek()),
        };
        self.span().fault(format!("expected {what}, found {found}"))
    }

    fn take_name(&mut self, sigil_length: usize) -> Name<'a> {
        let name = Name { text: unquote(&self.peek()[sigil_length..]), span: self.span() };
        self.advance();
        name
    }

    pub(super) fn at_name(&self) -> bool {
        matches!(self.kind(), Kind::Word | Kind::Quoted)
    }

    /// A bare or quoted name.
    pub(super) fn name(&mut self, what: &str) -> Result<Name<'a>> {
        if self.at_name() { Ok(self.take_name(0)) } else { Err(self.expected(what)) }
    }

    pub(super) fn eat_sigil(&mut self, sigil: u8) -> Option<Name<'a>> {
        (self.kind() == Kind::Sigil(sigil)).then(|| self.take_name(1))
    }

    pub(super) fn sigil(&mut self, sigil: u8, what: &str) -> Result<Name<'a>> {
        self.eat_sigil(sigil).ok_or_else(|| self.expected(what))
    }

    /// Items between brackets, parted by commas or line breaks.
    pub(super) fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect(open)?;
        self.eat_line_end();
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            let parted = self.eat(",") | self.eat_line_end();
            if !parted && self.peek() != close {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    /// A decimal or hexadecimal number that is not negative.
    pub(super) fn unsigned<T: TryFrom<u64>>(&mut self, what: &str) -> Result<T> {
        let Some(number) = integer(self.peek()).filter(|&number| number >= 0) else {
            return Err(self.expected(what));
        };
        let fitted = u64::try_from(number).ok().and_then(|number| T::try_from(number).ok());
        let number = fitted.ok_or_else(|| self.span().fault(format!("too large for {what}")))?;
        self.advance();
        Ok(number)
    }

    pub(super) fn slot(&mut self) -> Result<Slot> {
        let Some(index) = self.peek().strip_prefix('s').and_then(|digits| digits.parse().ok())
        else {
            return Err(self.expected("a slot, such as `s0`"));
        };
        if index >= SLOT_BOUND {
            return Err(self.span().fault("too large for a slot"));
        }
        self.advance();
        Ok(Slot::from_index(index))
    }

    /// `[s0, s2..=s4, s8..]`.
    pub(super) fn slot_set(&mut self) -> Result<SlotSet> {
        let mut ranges = self.list(["[", "]"], |cursor| {
            let span = cursor.span();
            let first = cursor.slot()?.index();
            if cursor.eat("..") {
                return Ok(first..usize::MAX);
            }
            let last = if cursor.eat("..=") { cursor.slot()?.index() } else { first };
            if last < first {
                return Err(cursor.since(span).fault("this range of slots runs backward"));
            }
            Ok(first..last + 1)
        })?;
        // In order, each insertion is at the end.
        ranges.sort_unstable_by_key(|range| range.start);
        let mut set = SlotSet::new();
        ranges.into_iter().for_each(|range| set.insert_range(range));
        Ok(set)
    }

    /// `(reads [..] may_write [..] writes [..])`.
    pub(super) fn slot_access(&mut self) -> Result<SlotAccess> {
        self.expect("(")?;
        let (mut access, seen) = (SlotAccess::none(), &mut Vec::new());
        while !self.eat(")") {
            access = if self.eat_once("reads", seen) {
                access.with_reads(self.slot_set()?)
            } else if self.eat_once("may_write", seen) {
                access.with_may_write(self.slot_set()?)
            } else if self.eat_once("writes", seen) {
                access.with_writes(self.slot_set()?)
            } else {
                return Err(self.expected("`reads`, `may_write` or `writes`, once each"));
            };
        }
        Ok(access)
    }
}

/// The value of an integer without a suffix. One too long for any type saturates.
pub(super) fn integer(token: &str) -> Option<i128> {
    let (sign, token) = token.strip_prefix('-').map_or((1, token), |rest| (-1, rest));
    let (radix, digits) = token.strip_prefix("0x").map_or((10, token), |rest| (16, rest));
    let is_number = !digits.is_empty() && digits.chars().all(|digit| digit.is_digit(radix));
    is_number.then(|| sign * i128::from_str_radix(digits, radix).unwrap_or(i128::MAX))
}
