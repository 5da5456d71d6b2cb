//! Reads frames, recipes, states and what else a `^name` may share.
//! A `^name` is defined above its uses, so they form no cycle.

use super::body::Reader;
use super::cursor::{Cursor, Name, Result};
use super::syntax::{Frame, Item, Operand, Recipe, Run, SharedKind, State};
use crate::ir::{Resume, Slot, SlotSet};
use crate::tables::Frugal;
use crate::text::lexer::Kind;

impl<'a> Reader<'a> {
    /// The rest of a line such as `^name = frame ...`.
    pub(super) fn shared_definition(
        &mut self,
        cursor: &mut Cursor<'a>,
        name: Name<'a>,
    ) -> Result<()> {
        cursor.expect("=")?;
        let shared = if cursor.eat("frame") {
            (SharedKind::Frame, self.frame(cursor)?)
        } else if cursor.eat("recipe") {
            (SharedKind::Recipe, self.recipe(cursor)?)
        } else if cursor.eat("state") {
            (SharedKind::State, self.state(cursor)?)
        } else if cursor.eat("live") {
            (SharedKind::SlotSet, self.slot_set(cursor)?)
        } else if cursor.eat("slots") {
            (SharedKind::Access, self.access(cursor)?)
        } else {
            return Err(cursor.expected("`frame`, `recipe`, `state`, `live` or `slots`"));
        };
        self.body.shared.define("`^", name, shared).map(drop)
    }

    /// Takes a `^name`, if one is next, which must be of this kind.
    fn shared(&mut self, cursor: &mut Cursor<'a>, wanted: SharedKind) -> Result<Option<usize>> {
        let (span, token) = (cursor.span(), cursor.peek());
        let Some(name) = cursor.eat_sigil(b'^') else { return Ok(None) };
        let number = self.body.shared.mention(name);
        let shared = self.body.shared.meaning(number);
        let shared = shared.ok_or_else(|| span.fault(format!("`{token}` is not defined above")))?;
        let kind = match wanted {
            _ if shared.0 == wanted => return Ok(Some(shared.1)),
            SharedKind::Frame => "frame",
            SharedKind::Recipe => "recipe",
            SharedKind::State => "state",
            SharedKind::SlotSet => "set of live slots",
            SharedKind::Access => "list of slots read and written",
        };
        Err(span.fault(format!("`{token}` is not a {kind}")))
    }

    fn slot_set(&mut self, cursor: &mut Cursor<'a>) -> Result<usize> {
        match self.shared(cursor, SharedKind::SlotSet)? {
            Some(named) => Ok(named),
            None => Ok(self.body.slot_sets.add(cursor.slot_set()?)),
        }
    }

    /// What follows the `slots` of an instruction.
    pub(super) fn access(&mut self, cursor: &mut Cursor<'a>) -> Result<usize> {
        match self.shared(cursor, SharedKind::Access)? {
            Some(named) => Ok(named),
            None => Ok(self.body.accesses.add(cursor.slot_access()?)),
        }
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
        if let Ok(Some(state)) = self.shared(&mut ahead, SharedKind::State) {
            *cursor = ahead;
            return Ok(state);
        }
        let frame = self.frame(cursor)?;
        let mut state = State { frame, base: None, pending: Vec::new(), bindings: Vec::new() };
        if cursor.eat("from") {
            let base = self.shared(cursor, SharedKind::State)?;
            state.base = Some(base.ok_or_else(|| cursor.expected("the `^name` of a state"))?);
        }
        let is_delta = state.base.is_some();
        if cursor.eat("pending") {
            state.pending =
                self.items(cursor, is_delta, |_, cursor| cursor.slot(), Self::operand)?;
        }
        if cursor.eat("where") {
            let name = |this: &mut Self, cursor: &mut Cursor<'a>| {
                Ok(this.body.virtuals.mention(cursor.sigil(b'$', "a virtual value, such as `$p`")?))
            };
            state.bindings = self.items(cursor, is_delta, name, Self::recipe)?;
        }
        Ok(self.body.states.add(state))
    }

    /// `[KEY = VALUE, KEY = none, ^state[2..5]]`.
    fn items<K, V>(
        &mut self,
        cursor: &mut Cursor<'a>,
        is_delta: bool,
        key: fn(&mut Self, &mut Cursor<'a>) -> Result<K>,
        value: fn(&mut Self, &mut Cursor<'a>) -> Result<V>,
    ) -> Result<Vec<Item<K, V>>> {
        cursor.list(["[", "]"], |cursor| {
            let start = cursor.span();
            if let Some(state) = self.shared(cursor, SharedKind::State)? {
                if is_delta {
                    return Err(start.fault("a state with `from` lists only its changes"));
                }
                cursor.expect("[")?;
                let first = cursor.unsigned("the position of an entry")?;
                cursor.expect("..")?;
                let entries = first..cursor.unsigned("the position after the last entry")?;
                cursor.expect("]")?;
                return Ok(Item::Run(Run { state, entries, span: cursor.since(start) }));
            }
            let key = key(self, cursor)?;
            cursor.expect("=")?;
            match is_delta && cursor.eat("none") {
                true => Ok(Item::Removal(key)),
                false => Ok(Item::Entry(key, value(self, cursor)?)),
            }
        })
    }

    /// `^frame`, or a chain such as `before 3(%a) in after 7(%b) in ^outer`.
    fn frame(&mut self, cursor: &mut Cursor<'a>) -> Result<usize> {
        let mut chain = Vec::new();
        let mut parent = loop {
            let named = self.shared(cursor, SharedKind::Frame)?;
            if named.is_some() {
                break named;
            }
            chain.push(self.one_frame(cursor)?);
            if !cursor.eat("in") {
                break None;
            }
        };
        for frame in chain.into_iter().rev() {
            parent = Some(self.body.frames.add(Frame { parent, ..frame }));
        }
        Ok(parent.expect("a chain has a frame or a name"))
    }

    fn one_frame(&mut self, cursor: &mut Cursor<'a>) -> Result<Frame> {
        if cursor.eat("handover") {
            let (values, base) = (self.operands(cursor, ["(", ")"])?, Slot::from_index(0));
            let live = self.body.slot_sets.add(SlotSet::new());
            return Ok(Frame {
                token: 0,
                resume: Resume::Handover,
                base,
                values,
                live,
                parent: None,
            });
        }
        let is_after = cursor.eat("after");
        if !is_after && !cursor.eat("before") {
            return Err(cursor.expected("a frame: `before`, `after` or a `^name`"));
        }
        let token = cursor.unsigned("a resume token")?;
        let values = self.operands(cursor, ["(", ")"])?;
        let (mut live, mut base) = (None, Slot::from_index(0));
        let (mut results, mut handler, seen) = (None, None, &mut Vec::new());
        loop {
            if cursor.eat_once("live", seen) {
                live = Some(self.slot_set(cursor)?);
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
        let live = live.unwrap_or_else(|| self.body.slot_sets.add(SlotSet::new()));
        Ok(Frame { token, resume, base, values, live, parent: None })
    }

    fn recipe(&mut self, cursor: &mut Cursor<'a>) -> Result<usize> {
        let named = self.shared(cursor, SharedKind::Recipe)?;
        let recipe = if let Some(recipe) = named {
            return Ok(recipe);
        } else if cursor.eat("new") {
            self.object(cursor)?
        } else if cursor.eat("box") {
            Recipe::Box(cursor.tag(self.module)?, self.operand(cursor)?)
        } else if cursor.eat("box_pair") {
            let tag = cursor.tag(self.module)?;
            cursor.expect("(")?;
            let first = self.operand(cursor)?;
            cursor.expect(",")?;
            let second = self.operand(cursor)?;
            cursor.expect(")")?;
            Recipe::BoxPair(tag, [first, second])
        } else if cursor.eat("choice") {
            Recipe::Choice(self.value(cursor)?, self.operands(cursor, ["[", "]"])?)
        } else if cursor.eat("same") {
            Recipe::Same(self.operand(cursor)?)
        } else if cursor.eat("locked") {
            Recipe::Locked(cursor.host_op(self.module)?, self.operand(cursor)?)
        } else if cursor.eat("handed") {
            let position = cursor.unsigned("a position in the callee's handover")?;
            cursor.expect("else")?;
            Recipe::Handed(position, self.operand(cursor)?)
        } else {
            return Err(cursor.expected(
                "a recipe: `new`, `box`, `box_pair`, `choice`, `same`, `locked`, `handed` or a `^name`",
            ));
        };
        Ok(self.body.recipes.add(recipe))
    }

    /// `Layout { field = operand } [elements] frozen`, or
    /// `Layout { field = operand } sparse [index = element] else rest`.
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
        if cursor.eat("sparse") {
            let pairs = cursor.list(["[", "]"], |cursor| {
                let index = self.operand(cursor)?;
                cursor.expect("=")?;
                Ok([index, self.operand(cursor)?])
            })?;
            let rest = cursor.eat("else").then(|| self.operand(cursor)).transpose()?;
            return Ok(Recipe::SparseArray {
                layout,
                fields,
                elements: pairs.into_flattened(),
                rest,
            });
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
