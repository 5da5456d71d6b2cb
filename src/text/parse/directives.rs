//! The `;;` comments with which a file says how to optimize it, how to run it and what to expect.

use super::cursor::{Cursor, Result};
use crate::ir::{Const, Func, Module, Outside, Repr, Slot, Tag};
use crate::text::lexer::{BYTE_ORDER_MARK, tokenize};
use crate::text::{Error, Location, SourceMap};

/// The directives of a file. Each is a line that starts with `;;` and its keyword.
///
/// ```text
/// ;; passes: scalar_replace, dce
/// ;; unchanged: @escapes
/// ;; run: @sum(10, box int 3) -> 48 allocations 0
/// ```
#[derive(Clone, Debug, Default)]
pub struct Directives {
    passes: Option<String>,
    only: Option<Func>,
    unchanged: Vec<Func>,
    error: Option<String>,
    runs: Vec<Run>,
}

/// An argument or a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Literal {
    /// A constant, such as `3` or `&table`.
    Const(Const),
    /// An `any` with this tag and payload, such as `box int 3`.
    Boxed(Tag, Const),
}

/// How a [`Run`] must end.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// `-> 1, _`: it returns these. `None` matches anything.
    Returns(Vec<Option<Literal>>),
    /// `exits 12`: it exits, with this token in the innermost frame.
    Exits(u64),
    /// `throws`.
    Throws,
    /// `traps`.
    Traps,
}

/// A call of a function, and what it must do. Its counts are those of the optimized module.
#[derive(Clone, Debug)]
pub struct Run {
    location: Location,
    func: Func,
    args: Vec<Literal>,
    slots: Vec<(Slot, Literal)>,
    ending: Option<Ending>,
    /// As `COUNTS` names them.
    counts: [Option<u64>; 3],
}

const COUNTS: [&str; 3] = ["allocations", "slot_stores", "guards"];

/// People also start plain comments with `;;`.
fn is_directive(comment: &str) -> bool {
    let keyword = comment.split_once(':').map(|(keyword, _)| keyword.trim());
    matches!(keyword, Some("passes" | "only" | "unchanged" | "error" | "run"))
        || comment.trim() == "unchanged"
}

impl Directives {
    /// Reads the directives of a text that has been parsed.
    pub fn parse(module: &Module, map: &SourceMap) -> std::result::Result<Self, Error> {
        let mut directives = Self::default();
        let mut end = 0;
        for line in map.text().split_inclusive('\n') {
            end += line.len();
            let line = line.trim_start_matches(BYTE_ORDER_MARK).trim_start();
            if let Some(directive) = line.strip_prefix(";;").filter(|rest| is_directive(rest)) {
                let read = directives.line(module, map, end - directive.len()..end);
                read.map_err(|fault| map.error(fault))?;
            }
        }
        Ok(directives)
    }

    fn line(
        &mut self,
        module: &Module,
        map: &SourceMap,
        range: std::ops::Range<usize>,
    ) -> Result<()> {
        let written = map.text()[range.clone()].split_once(':');
        if let Some((_, message)) =
            written.filter(|written| written.0.trim() == "error" && self.error.is_none())
        {
            self.error = Some(message.trim().to_owned());
            return Ok(());
        }
        let tokens = tokenize(&map.text()[..range.end], range.start)?;
        let cursor = &mut Cursor::new(map.text(), &tokens);
        if self.passes.is_none() && cursor.eat("passes") {
            cursor.expect(":")?;
            self.passes = Some(cursor.rest_of_line().to_owned());
        } else if self.only.is_none() && cursor.eat("only") {
            cursor.expect(":")?;
            self.only = Some(cursor.func(module)?);
        } else if cursor.eat("unchanged") {
            let mut more = cursor.eat(":");
            if !more {
                self.unchanged.extend(module.funcs());
            }
            while more {
                self.unchanged.push(cursor.func(module)?);
                more = cursor.eat(",");
            }
        } else if cursor.eat("run") {
            cursor.expect(":")?;
            self.runs.push(Run::read(cursor, module, map)?);
        } else {
            return Err(cursor.span().fault("a file has one `passes`, one `only` and one `error`"));
        }
        cursor.expect_line_end()
    }

    /// `passes: LIST`, which parses as a [`Pipeline`](crate::passes::Pipeline).
    pub fn passes(&self) -> Option<&str> {
        self.passes.as_deref()
    }

    /// `only: @f`: the one function to optimize. Those that it calls stay as they are.
    pub fn only(&self) -> Option<Func> {
        self.only
    }

    /// `unchanged: @f, @g`: the functions that the passes must leave alone. A bare `unchanged` names all.
    pub fn unchanged(&self) -> &[Func] {
        &self.unchanged
    }

    /// `error: TEXT`: the passes must fail, with a message that contains this.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    /// Each `run:`.
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }
}

impl Literal {
    /// Reads one, whose names are those of `module`.
    pub fn parse(module: &Module, text: &str) -> std::result::Result<Self, Error> {
        let read = tokenize(text, 0).and_then(|tokens| {
            let cursor = &mut Cursor::new(text, &tokens);
            let literal = Self::read(cursor, module, None)?;
            cursor.expect_line_end().map(|()| literal)
        });
        read.map_err(|fault| SourceMap::new(text).error(fault))
    }

    /// Its representation.
    pub fn repr(self) -> Repr {
        match self {
            Literal::Const(constant) => constant.repr(),
            Literal::Boxed(..) => Repr::Any,
        }
    }

    /// The outside object that it is, boxed or not.
    pub fn outside(self) -> Option<Outside> {
        match self {
            Literal::Const(Const::Outside(outside))
            | Literal::Boxed(_, Const::Outside(outside)) => Some(outside),
            _ => None,
        }
    }

    fn read(cursor: &mut Cursor<'_>, module: &Module, wanted: Option<Repr>) -> Result<Self> {
        let start = cursor.span();
        let tag = cursor.eat("box").then(|| cursor.tag(module)).transpose()?;
        let constant = cursor.constant(module, "a constant")?;
        if tag.is_some_and(|tag| module.tag(tag).payload() != Some(constant.repr())) {
            let cause = format!("this tag's payload is not {}", constant.repr());
            return Err(cursor.since(start).fault(cause));
        }
        let literal = tag.map_or(Literal::Const(constant), |tag| Literal::Boxed(tag, constant));
        match wanted.filter(|&wanted| wanted != literal.repr()) {
            Some(wanted) => Err(cursor
                .since(start)
                .fault(format!("this must be {wanted}, not {}", literal.repr()))),
            None => Ok(literal),
        }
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
            slots = cursor.list(["[", "]"], |cursor| {
                let slot = cursor.slot()?;
                cursor.expect("=")?;
                let (start, literal) = (cursor.span(), Literal::read(cursor, module, None)?);
                if literal.outside().is_some() {
                    return Err(cursor
                        .since(start)
                        .fault("a slot cannot be given an outside object"));
                }
                Ok((slot, literal))
            })?;
        }
        let ending = if cursor.eat("->") {
            let mut results = Vec::new();
            while results.is_empty() || cursor.eat(",") {
                let wanted = decl.results().get(results.len()).map(|ty| ty.repr());
                results.push(
                    (!cursor.eat("_"))
                        .then(|| Literal::read(cursor, module, wanted))
                        .transpose()?,
                );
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
        let (mut counts, seen) = ([None; 3], &mut Vec::new());
        while let Some(position) = COUNTS.iter().position(|word| cursor.eat_once(word, seen)) {
            counts[position] = Some(cursor.unsigned("a count")?);
        }
        Ok(Self { location: map.location(cursor.since(start)), func, args, slots, ending, counts })
    }

    /// Where it is written.
    pub fn location(&self) -> Location {
        self.location
    }

    /// The function to call, which has a body.
    pub fn func(&self) -> Func {
        self.func
    }

    /// The arguments, which have the representations of the parameters.
    pub fn args(&self) -> &[Literal] {
        &self.args
    }

    /// `slots [s0 = 1]`: what slots hold on entry.
    pub fn slots(&self) -> &[(Slot, Literal)] {
        &self.slots
    }

    /// How it must end, before and after the passes, if that is stated.
    pub fn ending(&self) -> Option<&Ending> {
        self.ending.as_ref()
    }

    /// `allocations N`: how many it must execute.
    pub fn allocations(&self) -> Option<u64> {
        self.counts[0]
    }

    /// `slot_stores N`: how many it must execute.
    pub fn slot_stores(&self) -> Option<u64> {
        self.counts[1]
    }

    /// `guards N`: how many it must execute.
    pub fn guards(&self) -> Option<u64> {
        self.counts[2]
    }
}
