//! Reads frames, recipes and states. A `^name` is defined above its uses, so they form no cycle.

use super::body::Reader;
use super::cursor::{Cursor, Name, Result};
use super::syntax::{Frame, Operand, Recipe, Shared, State};
use crate::ir::{Resume, Slot, SlotSet};
use crate::text::lexer::Kind;

fn push<T>(table: &mut Vec<T>, entry: T) -> usize {
    table.push(entry);
    table.len() - 1
}

impl<'a> Reader<'a> {
    /// The rest of `^name = frame ...`, `^name = recipe ...` or `^name = state ...`.
    pub(super) fn shared_definition(
        &mut self,
        cursor: &mut Cursor<'a>,
        name: Name<'a>,
    ) -> Result<()> {
        cursor.expect("=")?;
        let shared = if cursor.eat("frame") {
            Shared::Frame(self.frame(cursor)?)
        } else if cursor.eat("recipe") {
            Shared::Recipe(self.recipe(cursor)?)
        } else if cursor.eat("state") {
            Shared::State(self.state(cursor)?)
        } else {
            return Err(cursor.expected("`frame`, `recipe` or `state`"));
        };
        self.body.shared.define("`^", name, shared).map(drop)
    }

    /// Takes a `^name`, if one is next, which must be of the kind that `pick` accepts.
    fn shared(
        &mut self,
        cursor: &mut Cursor<'a>,
        kind: &str,
        pick: fn(Shared) -> Option<usize>,
    ) -> Result<Option<usize>> {
        let (span, token) = (cursor.span(), cursor.peek());
        let Some(name) = cursor.eat_sigil(b'^') else { return Ok(None) };
        let number = self.body.shared.mention(name);
        let shared = self.body.shared.meaning(number);
        let shared = shared.ok_or_else(|| span.fault(format!("`{token}` is not defined above")))?;
        pick(shared).map(Some).ok_or_else(|| span.fault(format!("`{token}` is not a {kind}")))
    }

    fn named_state(&mut self, cursor: &mut Cursor<'a>) -> Result<Option<usize>> {
        self.shared(cursor, "state", |shared| match shared {
            Shared::State(state) => Some(state),
            _ => None,
        })
    }

    /// An instruction's frame state, if it has one.
    pub(super) fn state_use(&mut self, cursor: &mut Cursor<'a>) -> Result<Option<usize>> {
        let is_next =
            cursor.kind() == Kind::Sigil(b'^') || matches!(cursor.peek(), "before" | "after");
        is_next.then(|| self.state(cursor)).transpose()
    }

    /// `^state`, or `FRAME from ^state pending [..] where [..]`.
    fn state(&mut self, cursor: &mut Cursor<'a>) -> Result<usize> {
        let mut ahead = *cursor;
        if let Ok(Some(state)) = self.named_state(&mut ahead) {
            *cursor = ahead;
            return Ok(state);
        }
        let frame = self.frame(cursor)?;
        let mut state = State { frame, base: None, pending: Vec::new(), bindings: Vec::new() };
        if cursor.eat("from") {
            let base = self.named_state(cursor)?;
            state.base = Some(base.ok_or_else(|| cursor.expected("the `^name` of a state"))?);
        }
        let is_delta = state.base.is_some();
        let stays = |cursor: &mut Cursor<'a>| {
            cursor.expect("=").map(|()| !(is_delta && cursor.eat("none")))
        };
        if cursor.eat("pending") {
            state.pending = cursor.list(["[", "]"], |cursor| {
                Ok((cursor.slot()?, stays(cursor)?.then(|| self.operand(cursor)).transpose()?))
            })?;
        }
        if cursor.eat("where") {
            state.bindings = cursor.list(["[", "]"], |cursor| {
                let name = self
                    .body
                    .virtuals
                    .mention(cursor.sigil(b'$', "a virtual value, such as `$p`")?);
                Ok((name, stays(cursor)?.then(|| self.recipe(cursor)).transpose()?))
            })?;
        }
        Ok(push(&mut self.body.states, state))
    }

    /// `^frame`, or a chain such as `before 3(%a) in after 7(%b) in ^outer`.
    fn frame(&mut self, cursor: &mut Cursor<'a>) -> Result<usize> {
        let mut chain = Vec::new();
        let mut parent = loop {
            let named = self.shared(cursor, "frame", |shared| match shared {
                Shared::Frame(frame) => Some(frame),
                _ => None,
            })?;
            if named.is_some() {
                break named;
            }
            chain.push(self.one_frame(cursor)?);
            if !cursor.eat("in") {
                break None;
            }
        };
        for frame in chain.into_iter().rev() {
            parent = Some(push(&mut self.body.frames, Frame { parent, ..frame }));
        }
        Ok(parent.expect("a chain has a frame or a name"))
    }

    fn one_frame(&mut self, cursor: &mut Cursor<'a>) -> Result<Frame> {
        let is_after = cursor.eat("after");
        if !is_after && !cursor.eat("before") {
            return Err(cursor.expected("a frame: `before`, `after` or a `^name`"));
        }
        let token = cursor.unsigned("a resume token")?;
        let values = self.operands(cursor, ["(", ")"])?;
        let (mut live, mut base) = (SlotSet::new(), Slot::from_index(0));
        let (mut results, mut handler, seen) = (None, None, &mut Vec::new());
        loop {
            if cursor.eat_once("live", seen) {
                live = cursor.slot_set()?;
            } else if cursor.eat_once("base", seen) {
                base = cursor.slot()?;
            } else if is_after && cursor.eat_once("results", seen) {
                results = Some(cursor.slot()?);
            } else if is_after && cursor.eat_once("handler", seen) {
                handler = Some(cursor.unsigned("a resume token")?);
            } else {
                break;
            }
        }
        let resume = if is_after { Resume::After { results, handler } } else { Resume::Before };
        Ok(Frame { token, resume, base, values, live, parent: None })
    }

    fn recipe(&mut self, cursor: &mut Cursor<'a>) -> Result<usize> {
        let named = self.shared(cursor, "recipe", |shared| match shared {
            Shared::Recipe(recipe) => Some(recipe),
            _ => None,
        })?;
        let recipe = if let Some(recipe) = named {
            return Ok(recipe);
        } else if cursor.eat("new") {
            self.object(cursor)?
        } else if cursor.eat("box") {
            Recipe::Box(cursor.tag(self.module)?, self.operand(cursor)?)
        } else if cursor.eat("choice") {
            Recipe::Choice(self.value(cursor)?, self.operands(cursor, ["[", "]"])?)
        } else if cursor.eat("same") {
            Recipe::Same(self.operand(cursor)?)
        } else {
            return Err(cursor.expected("a recipe: `new`, `box`, `choice`, `same` or a `^name`"));
        };
        Ok(push(&mut self.body.recipes, recipe))
    }

    /// `Layout { field = operand } [elements] frozen`.
    fn object(&mut self, cursor: &mut Cursor<'a>) -> Result<Recipe> {
        let layout = cursor.layout(self.module)?;
        let mut fields = Vec::new();
        if cursor.peek() == "{" {
            fields = cursor.list(["{", "}"], |cursor| {
                let field = match cursor.peek_second() {
                    "." => cursor.field(self.module)?,
                    _ => cursor.field_of(self.module, layout)?,
                };
                cursor.expect("=")?;
                Ok((field, self.operand(cursor)?))
            })?;
        }
        let elements = self.operands(cursor, ["[", "]"])?;
        Ok(Recipe::Object { layout, fields, elements, frozen: cursor.eat("frozen") })
    }

    /// A list, which may be left out when it is empty.
    fn operands(&mut self, cursor: &mut Cursor<'a>, brackets: [&str; 2]) -> Result<Vec<Operand>> {
        if cursor.peek() != brackets[0] {
            return Ok(Vec::new());
        }
        cursor.list(brackets, |cursor| self.operand(cursor))
    }

    fn operand(&mut self, cursor: &mut Cursor<'a>) -> Result<Operand> {
        if let Some(name) = cursor.eat_sigil(b'$') {
            Ok(Operand::Virtual(self.body.virtuals.mention(name)))
        } else if cursor.eat("pinned") {
            self.value(cursor).map(Operand::Pinned)
        } else {
            self.value(cursor).map(Operand::Value)
        }
    }
}
