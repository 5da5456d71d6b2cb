//! Reads the `;;` comments with which a file says how to optimize it and how to run it.

use super::cursor::{Cursor, Result};
use crate::ir::{Const, Func, Module, Repr, Slot, Tag, Type};
use crate::text::lexer::tokenize;
use crate::text::{Error, Location, SourceMap};

const KEYWORDS: [&str; 6] = ["passes", "only", "budget", "fuel", "intrinsics", "run"];

/// What a `run` may count.
pub(crate) const COUNTS: [&str; 5] =
    ["allocations", "slot_stores", "guards", "retains", "releases"];

/// A file's directives, as they are written.
#[derive(Clone, Debug, Default)]
pub(crate) struct Directives {
    pub(crate) passes: Option<String>,
    pub(crate) only: Option<Func>,
    pub(crate) budget: Option<u64>,
    pub(crate) fuel: Option<u64>,
    pub(crate) intrinsics: bool,
    pub(crate) runs: Vec<Run>,
}

/// A constant, such as `3` or `&table`, or one in a box, such as `box int 3`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Literal {
    pub(crate) tag: Option<Tag>,
    pub(crate) constant: Const,
}

#[derive(Clone, Debug)]
pub(crate) enum Ending {
    /// `None` matches any result.
    Returns(Vec<Option<Literal>>),
    /// With this token in the innermost frame.
    Exits(u64),
    Throws,
    Traps,
}

#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub(crate) location: Location,
    pub(crate) func: Func,
    pub(crate) args: Vec<Literal>,
    pub(crate) slots: Vec<(Slot, Literal)>,
    pub(crate) ending: Option<Ending>,
    /// As [`COUNTS`] names them.
    pub(crate) counts: [Option<u64>; COUNTS.len()],
}

impl Directives {
    pub(crate) fn parse(module: &Module, map: &SourceMap) -> std::result::Result<Self, Error> {
        let (mut directives, mut seen) = (Self::default(), Vec::new());
        for line in map.lines() {
            let Some(comment) = map.text()[line.clone()].trim_start().strip_prefix(";;") else {
                continue;
            };
            // People also start plain comments with `;;`.
            if comment.split_once(':').is_some_and(|(word, _)| KEYWORDS.contains(&word.trim())) {
                let tokens = tokenize(&map.text()[..line.end], line.end - comment.len());
                let read = tokens.and_then(|tokens| {
                    directives.read(Cursor::new(map.text(), &tokens), module, map, &mut seen)
                });
                read.map_err(|fault| map.error(fault))?;
            }
        }
        Ok(directives)
    }

    fn read(
        &mut self,
        mut cursor: Cursor<'_>,
        module: &Module,
        map: &SourceMap,
        seen: &mut Vec<String>,
    ) -> Result<()> {
        let keyword = cursor.name("a directive")?;
        if keyword.text != "run" {
            if seen.iter().any(|earlier| *earlier == keyword.text) {
                return Err(keyword.span.fault(format!("a file has one `{}`", keyword.text)));
            }
            seen.push(keyword.text.to_string());
        }
        cursor.expect(":")?;
        match &*keyword.text {
            "passes" => self.passes = Some(cursor.rest_of_line().to_owned()),
            "only" => self.only = Some(cursor.func(module)?),
            "budget" => self.budget = Some(cursor.unsigned("a budget")?),
            "fuel" => self.fuel = Some(cursor.unsigned("a number of decisions")?),
            "intrinsics" => self.intrinsics = cursor.expect("on").map(|()| true)?,
            _ => self.runs.push(Run::read(&mut cursor, module, map)?),
        }
        cursor.expect_line_end()
    }
}

impl Literal {
    /// Reads a whole text. A known type spares a number its suffix, and a payload its `box`.
    pub(crate) fn parse(
        module: &Module,
        text: &str,
        ty: Option<Type>,
    ) -> std::result::Result<Self, Error> {
        let read = |text: &str, ty: Option<Type>| {
            let tokens = tokenize(text, 0)?;
            let cursor = &mut Cursor::new(text, &tokens);
            let (start, literal) = (cursor.span(), Self::read(cursor, module, None)?);
            let span = cursor.since(start);
            cursor.expect_line_end()?;
            ty.map_or(Ok(literal), |ty| literal.fit(module, ty).map_err(|cause| span.fault(cause)))
        };
        let number = ty.filter(|ty| ty.repr().is_int() || ty.repr().is_float());
        let suffixed = number.and_then(|ty| read(&format!("{text}{}", ty.repr()), Some(ty)).ok());
        suffixed
            .map_or_else(|| read(text, ty), Ok)
            .map_err(|fault| SourceMap::new(text).error(fault))
    }

    /// Boxes it if the type asks for that, and has only one tag for it.
    fn fit(self, module: &Module, ty: Type) -> std::result::Result<Self, String> {
        if self.repr() == ty.repr() {
            return Ok(self);
        }
        let refusal = format!("it must be {}, not {}", ty.repr(), self.repr());
        if ty.repr() != Repr::Any {
            return Err(refusal);
        }
        let own = module.const_type(self.constant);
        let tags = (module.possible_tags(ty) & own.tags()).iter();
        let mut tags = tags.filter(|&tag| module.boxed_words(tag, false) == Ok((own.repr(), None)));
        match (tags.next(), tags.next()) {
            (Some(tag), None) => Ok(Self { tag: Some(tag), ..self }),
            _ => Err(format!("{refusal}; write `box TAG` before it, or `#TAG`")),
        }
    }

    fn repr(self) -> Repr {
        self.tag.map_or(self.constant.repr(), |_| Repr::Any)
    }

    fn read(cursor: &mut Cursor<'_>, module: &Module, wanted: Option<Repr>) -> Result<Self> {
        let start = cursor.span();
        let tag = cursor.eat("box").then(|| cursor.tag(module)).transpose()?;
        let literal = Self { tag, constant: cursor.constant(module, "a constant")? };
        let payload = literal.constant.repr();
        let cause = match wanted {
            _ if tag.is_some_and(|tag| module.boxed_words(tag, false) != Ok((payload, None))) => {
                format!("this tag's payload is not {payload}")
            }
            Some(wanted) if wanted != literal.repr() => {
                format!("this must be {wanted}, not {}", literal.repr())
            }
            _ => return Ok(literal),
        };
        Err(cursor.since(start).fault(cause))
    }
}

impl Run {
    /// `@f(1, 2) slots [s0 = 3] -> 4 allocations 0`.
    fn read(cursor: &mut Cursor<'_>, module: &Module, map: &SourceMap) -> Result<Self> {
        let start = cursor.span();
        let func = cursor.func(module)?;
        let decl = module.func(func);
        if module.body(func).is_none() {
            return Err(start.fault(format!("`{}` has no body to run", decl.name())));
        }
        let mut params = decl.params().iter().map(|ty| ty.repr());
        let args =
            cursor.list(["(", ")"], |cursor| Literal::read(cursor, module, params.next()))?;
        let miscount = |cursor: &Cursor<'_>, what: &str, wanted: usize, found: usize| {
            let cause =
                format!("the number of {what} of `{}` is {wanted}, not {found}", decl.name());
            if wanted == found { Ok(()) } else { Err(cursor.since(start).fault(cause)) }
        };
        miscount(cursor, "arguments", decl.params().len(), args.len())?;
        let mut slots = Vec::new();
        if cursor.eat("slots") {
            slots = cursor.list(["[", "]"], |cursor| slot_value(cursor, module))?;
        }
        let ending = if cursor.eat("->") {
            let mut results = Vec::new();
            while results.is_empty() || cursor.eat(",") {
                let wanted = decl.results().get(results.len()).map(|ty| ty.repr());
                let result = (!cursor.eat("_")).then(|| Literal::read(cursor, module, wanted));
                results.push(result.transpose()?);
            }
            miscount(cursor, "results", decl.results().len(), results.len())?;
            Some(Ending::Returns(results))
        } else if cursor.eat("returns") {
            Some(Ending::Returns(vec![None; decl.results().len()]))
        } else if cursor.eat("exits") {
            Some(Ending::Exits(cursor.unsigned("a resume token")?))
        } else if cursor.eat("throws") {
            Some(Ending::Throws)
        } else {
            cursor.eat("traps").then_some(Ending::Traps)
        };
        let (mut counts, seen) = ([None; COUNTS.len()], &mut Vec::new());
        while let Some(position) = COUNTS.iter().position(|word| cursor.eat_once(word, seen)) {
            counts[position] = Some(cursor.unsigned("a count")?);
        }
        Ok(Self { location: map.location(cursor.since(start)), func, args, slots, ending, counts })
    }
}

/// `s0 = 3`.
fn slot_value(cursor: &mut Cursor<'_>, module: &Module) -> Result<(Slot, Literal)> {
    let slot = cursor.slot()?;
    cursor.expect("=")?;
    let (start, literal) = (cursor.span(), Literal::read(cursor, module, None)?);
    if matches!(literal.constant, Const::Outside(_)) {
        return Err(cursor.since(start).fault("a slot cannot be given an outside object"));
    }
    Ok((slot, literal))
}
