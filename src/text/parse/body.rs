//! Reads a function's head, blocks and instructions.

use std::ops::Range;

use smallvec::SmallVec;

use super::cursor::{Cursor, Name, Result};
use super::syntax::{Block, Body, Edge, Inst, Use};
use crate::ir::{
    BinaryOp, Cond, Convention, Conversion, Module, Op, Origin, Slot, SlotInfo, Type, UnaryOp,
};
use crate::text::lexer::Kind;

const VALUE: &str = "value `%";
const BLOCK: &str = "block `";
const FIRST_SLOT: Slot = Slot::from_index(0);

/// The operations that are nothing but their name and their arguments.
const PLAIN_OPS: [Op; 22] = [
    Op::Select,
    Op::Freeze,
    Op::IsFrozen,
    Op::KeepAlive,
    Op::Retain,
    Op::Release,
    Op::Guard(true),
    Op::Guard(false),
    Op::GuardValue,
    Op::CheckBounds,
    Op::CallIndirect(FIRST_SLOT),
    Op::Profile,
    Op::Catch,
    Op::Jump,
    Op::Branch,
    Op::Switch,
    Op::Return,
    Op::Throw,
    Op::Exit,
    Op::Trap,
    Op::Unreachable,
    Op::AssertVirtual,
];

pub(super) struct Head<'a> {
    pub(super) name: Name<'a>,
    pub(super) params: Vec<(Option<Name<'a>>, Type)>,
    pub(super) results: Vec<Type>,
    pub(super) convention: Convention,
    pub(super) is_internal: bool,
}

/// `@name(%a: i64) -> i64`. A parameter's name may be left out.
pub(super) fn head<'a>(cursor: &mut Cursor<'a>, module: &Module) -> Result<Head<'a>> {
    let name = cursor.sigil(b'@', "the function's name, such as `@main`")?;
    let params = cursor.list(["(", ")"], |cursor| {
        let name = cursor.eat_sigil(b'%');
        if name.is_some() {
            cursor.expect(":")?;
        }
        Ok(((name, cursor.ty(module)?), cursor.eat("owned")))
    })?;
    let results = cursor.results(|cursor| Ok((cursor.ty(module)?, lender(cursor)?)))?;
    let owned = (0..params.len()).filter(|&position| params[position].1);
    let mut convention = owned.fold(Convention::standard(), Convention::with_owned_param);
    for (position, result) in results.iter().enumerate() {
        if let Some(lender) = result.1 {
            convention = convention.with_borrowed_result(position, lender);
        }
    }
    Ok(Head {
        name,
        params: params.into_iter().map(|param| param.0).collect(),
        results: results.into_iter().map(|result| result.0).collect(),
        convention,
        is_internal: cursor.eat("internal"),
    })
}

/// The `borrowed 0` that may follow the type of a result.
pub(super) fn lender(cursor: &mut Cursor<'_>) -> Result<Option<usize>> {
    cursor.eat("borrowed").then(|| cursor.unsigned("a parameter's position")).transpose()
}

/// Reads a function that has a body, from after `func`.
pub(super) fn read<'a>(mut cursor: Cursor<'a>, module: &'a Module) -> Result<Body<'a>> {
    let Head { name, params, results, .. } = head(&mut cursor, module)?;
    let is_counted = cursor.eat("counted");
    let slots = slot_info(&mut cursor)?;
    let body =
        Body { name: name.text, span: name.span, results, is_counted, slots, ..Body::default() };
    let mut reader = Reader { module, body };
    let mut entry = Block { span: name.span, ..Block::default() };
    for (param, ty) in params {
        let param = param.ok_or_else(|| {
            name.span.fault("a function with a body names its parameters, as in `%x: i64`")
        })?;
        entry.params.push((reader.body.values.define(VALUE, param, Some(ty))?, ty));
    }
    reader.body.blocks.push(entry);
    cursor.expect("{")?;
    cursor.expect_line_end()?;
    while !cursor.eat("}") {
        reader.line(&mut cursor)?;
        cursor.expect_line_end()?;
    }
    cursor.expect_line_end()?;
    reader.body.labels.check_defined(BLOCK)?;
    reader.body.values.check_defined(VALUE)?;
    Ok(reader.body)
}

fn slot_info(cursor: &mut Cursor<'_>) -> Result<SlotInfo> {
    let count = if cursor.eat("slots") { cursor.unsigned("the number of slots")? } else { 0 };
    let (mut slots, seen) = (SlotInfo::new(count), &mut Vec::new());
    loop {
        slots = if cursor.eat_once("initialized", seen) {
            slots.with_initialized(cursor.slot_set()?)
        } else if cursor.eat_once("live_out", seen) {
            slots.with_live_out(cursor.slot_set()?)
        } else if cursor.eat_once("aliased", seen) {
            slots.with_aliased(cursor.slot_set()?)
        } else if cursor.eat_once("format", seen) {
            slots.with_format(cursor.repr()?)
        } else {
            return Ok(slots);
        };
    }
}

pub(super) struct Reader<'a> {
    pub(super) module: &'a Module,
    pub(super) body: Body<'a>,
}

impl<'a> Reader<'a> {
    fn line(&mut self, cursor: &mut Cursor<'a>) -> Result<()> {
        if let Some(name) = cursor.eat_sigil(b'^') {
            self.shared_definition(cursor, name)
        } else if cursor.at_name() && cursor.line_ends_with(":") {
            self.label(cursor)
        } else {
            self.inst(cursor)
        }
    }

    fn block(&mut self) -> &mut Block {
        self.body.blocks.last_mut().expect("the entry is always there")
    }

    /// `loop(%i: i64) freq 10:`. One that precedes every instruction labels the entry.
    fn label(&mut self, cursor: &mut Cursor<'a>) -> Result<()> {
        let name = cursor.name("a label")?;
        let (span, next) = (name.span, self.body.insts.len());
        let is_entry = next == 0 && self.body.labels.entries.is_empty();
        if !is_entry {
            self.body.blocks.push(Block { insts: next..next, ..Block::default() });
        }
        let label = self.body.labels.define(BLOCK, name, self.body.blocks.len() - 1)?;
        (self.block().span, self.block().label) = (span, Some(label));
        if cursor.peek() == "(" {
            if is_entry {
                return Err(
                    span.fault("the first block is the entry, whose parameters are the function's")
                );
            }
            self.block().params = cursor.list(["(", ")"], |cursor| {
                let name = cursor.sigil(b'%', "a parameter, such as `%x: i64`")?;
                cursor.expect(":")?;
                let ty = cursor.ty(self.module)?;
                Ok((self.body.values.define(VALUE, name, Some(ty))?, ty))
            })?;
        }
        if cursor.eat("freq") {
            let frequency = cursor.peek().parse().ok().filter(|_| cursor.kind() == Kind::Number);
            self.block().frequency = Some(frequency.ok_or_else(|| cursor.expected("a frequency"))?);
            cursor.advance();
        }
        cursor.expect(":")
    }

    fn inst(&mut self, cursor: &mut Cursor<'a>) -> Result<()> {
        let start = cursor.span();
        if !self.block().edges.is_empty() {
            return Err(start.fault("expected a label: the instruction above ends its block"));
        }
        let results = self.results(cursor)?;
        let is_tail_call = cursor.eat("tail");
        let mut op = self.op(cursor)?;
        let first = self.body.uses.len();
        self.args(cursor, op)?;
        let args = first..self.body.uses.len();
        let is_frame_local = cursor.eat("frame_local");
        self.edges(cursor, op)?;
        if op.callee_base().is_some() && cursor.eat("base") {
            op = with_callee_base(op, cursor.slot()?);
        }
        let has_slots = matches!(op, Op::Host(..)) && cursor.eat("slots");
        let slots = has_slots.then(|| self.access(cursor)).transpose()?;
        let state = self.state_use(cursor)?;
        let owned = if state.is_some() && cursor.eat("owns") { self.owned(cursor)? } else { 0..0 };
        if cursor.peek() == "to" && !op.accepts_handler() {
            return Err(cursor.span().fault(format!("`{}` takes no exception edge", op.name())));
        }
        if cursor.eat("to") {
            self.edge(cursor)?;
            cursor.expect("unwind")?;
            self.edge(cursor)?;
        }
        let origin =
            cursor.eat("origin").then(|| cursor.unsigned::<u32>("an origin")).transpose()?;
        let origin = origin.map(|index| Origin::from_index(index as usize));
        let span = cursor.since(start);
        self.body.insts.push(Inst {
            span,
            op,
            results,
            args,
            slots,
            state,
            owned,
            origin,
            is_tail_call,
            is_frame_local,
        });
        self.block().insts.end += 1;
        Ok(())
    }

    /// `[%a, %b]`, `[..9]` or `[..9, %c]`. Returns its place among the body's owned values.
    fn owned(&mut self, cursor: &mut Cursor<'a>) -> Result<Range<usize>> {
        let end = self.body.owned.len();
        let mut list = end..end;
        cursor.list(["[", "]"], |cursor| {
            let span = cursor.span();
            if list == (end..end) && cursor.eat("..") {
                let (count, start) =
                    (cursor.unsigned::<usize>("a number of entries")?, self.body.last_owned);
                if count > end - start {
                    return Err(
                        span.fault(format!("the `owns` above has only {} entries", end - start))
                    );
                }
                list = start..start + count;
                return Ok(());
            }
            if list.end != self.body.owned.len() {
                return Err(span.fault("a value may follow only the whole of the `owns` above"));
            }
            let value = self.value(cursor)?;
            self.body.owned.push(value);
            self.body.last_owned = list.start;
            list.end += 1;
            Ok(())
        })?;
        Ok(list)
    }

    /// `%a, %b: ref =`, or nothing.
    fn results(&mut self, cursor: &mut Cursor<'a>) -> Result<SmallVec<[u32; 2]>> {
        let mut results = SmallVec::new();
        if cursor.kind() != Kind::Sigil(b'%') {
            return Ok(results);
        }
        while results.is_empty() || cursor.eat(",") {
            let name = cursor.sigil(b'%', "a result, such as `%x`")?;
            let ty = cursor.eat(":").then(|| cursor.ty(self.module)).transpose()?;
            results.push(self.body.values.define(VALUE, name, ty)?);
        }
        cursor.expect("=").map(|()| results)
    }

    /// An operation's name and its immediates.
    fn op(&mut self, cursor: &mut Cursor<'a>) -> Result<Op> {
        let (module, word, span) = (self.module, cursor.peek(), cursor.span());
        if cursor.kind() != Kind::Word {
            return Err(cursor.expected("an operation"));
        }
        cursor.advance();
        Ok(match word {
            "box" => Op::Box(cursor.tag(module)?),
            "unbox" => Op::Unbox(cursor.tag(module)?),
            "box_pair" => Op::BoxPair(cursor.tag(module)?),
            "unbox_second" => Op::UnboxSecond(cursor.tag(module)?),
            "is_type" => Op::IsType(cursor.ty(module)?),
            "new" => Op::New(cursor.layout(module)?),
            "load" => Op::Load(cursor.field(module)?),
            "store" => Op::Store(cursor.field(module)?),
            "load_element" => Op::LoadElement(cursor.field(module)?),
            "store_element" => Op::StoreElement(cursor.field(module)?),
            "fill" => Op::Fill(cursor.field(module)?),
            "copy" => Op::Copy(cursor.field(module)?, cursor.field(module)?),
            "has_layout" => Op::HasLayout(cursor.layout(module)?),
            "set_layout" => Op::SetLayout(cursor.layout(module)?),
            "load_weak" => Op::LoadWeak(cursor.field(module)?),
            "store_weak" => Op::StoreWeak(cursor.field(module)?),
            "has_field" => Op::HasField(cursor.field(module)?),
            "add_field" => Op::AddField(cursor.field(module)?),
            "remove_field" => Op::RemoveField(cursor.field(module)?),
            "load_global" => Op::LoadGlobal(cursor.global(module)?),
            "store_global" => Op::StoreGlobal(cursor.global(module)?),
            "load_raw" => Op::LoadRaw(cursor.storage()?, cursor.class(module)?),
            "store_raw" => Op::StoreRaw(cursor.storage()?, cursor.class(module)?),
            "put_stack" => Op::PutStack(cursor.slot()?),
            "get_stack" => Op::GetStack(cursor.slot()?, cursor.ty(module)?),
            "kill_stack" => Op::KillStack(cursor.slot()?),
            "release_stack" => Op::ReleaseStack(cursor.slot()?),
            "guard_type" => Op::GuardType(cursor.ty(module)?),
            "guard_stack" => Op::GuardStack(cursor.slot()?, cursor.ty(module)?),
            "assume" => Op::Assume(cursor.ty(module)?),
            "rely" => Op::Rely(cursor.ty(module)?),
            "call" => Op::Call(cursor.func(module)?, FIRST_SLOT),
            "call_closure" => Op::CallClosure(cursor.field(module)?, FIRST_SLOT),
            "invalidation_point" => {
                let name = cursor.name("an assumption")?;
                Op::InvalidationPoint(
                    name.declared("assumption", module.find_assumption(&name.text))?,
                )
            }
            "host" => Op::Host(cursor.host_op(module)?, None),
            "checked" => Op::Checked(operator(cursor)?),
            "uchecked" => Op::CheckedUnsigned(operator(cursor)?),
            _ => match Conversion::ALL.iter().find(|conversion| conversion.name() == word) {
                Some(&conversion) => Op::Convert(conversion, cursor.repr()?),
                None => plain_op(word)
                    .ok_or_else(|| span.fault(format!("unknown operation `{word}`")))?,
            },
        })
    }

    fn args(&mut self, cursor: &mut Cursor<'a>, op: Op) -> Result<()> {
        match op {
            Op::Jump => Ok(()),
            Op::Branch | Op::Switch => self.arg(cursor),
            _ if op.is_call() => cursor.list(["(", ")"], |cursor| self.arg(cursor)).map(drop),
            _ => {
                if cursor.peek() == "," {
                    return Err(cursor.span().fault("no comma stands before the first argument"));
                }
                let mut more = cursor.at_value();
                while more {
                    self.arg(cursor)?;
                    more = cursor.eat(",");
                }
                Ok(())
            }
        }
    }

    fn arg(&mut self, cursor: &mut Cursor<'a>) -> Result<()> {
        let arg = self.value(cursor)?;
        self.body.uses.push(arg);
        Ok(())
    }

    pub(super) fn value(&mut self, cursor: &mut Cursor<'a>) -> Result<Use> {
        let span = cursor.span();
        match cursor.eat_sigil(b'%') {
            Some(name) => Ok(Use::Named(self.body.values.mention(name), span)),
            None => cursor.constant(self.module, "a value or a constant").map(Use::Const),
        }
    }

    fn edges(&mut self, cursor: &mut Cursor<'a>, op: Op) -> Result<()> {
        if op == Op::Jump {
            self.edge(cursor)?;
        }
        while matches!(op, Op::Jump | Op::Branch | Op::Switch) && cursor.eat(",") {
            self.edge(cursor)?;
        }
        Ok(())
    }

    fn edge(&mut self, cursor: &mut Cursor<'a>) -> Result<()> {
        let (start, first) = (cursor.span(), self.body.uses.len());
        let label = self.body.labels.mention(cursor.name("a block")?);
        if cursor.peek() == "(" {
            cursor.list(["(", ")"], |cursor| self.arg(cursor))?;
        }
        let edge = Edge { span: cursor.since(start), label, args: first..self.body.uses.len() };
        self.block().edges.push(edge);
        Ok(())
    }
}

fn plain_op(word: &str) -> Option<Op> {
    let binary = BinaryOp::ALL.iter().copied().map(Op::Binary);
    let compare = Cond::ALL.iter().copied().map(Op::Compare);
    let unary = UnaryOp::ALL.iter().copied().map(Op::Unary);
    binary.chain(PLAIN_OPS).chain(compare).chain(unary).find(|op| op.name() == word)
}

fn with_callee_base(op: Op, base: Slot) -> Op {
    match op {
        Op::Call(callee, _) => Op::Call(callee, base),
        Op::CallClosure(field, _) => Op::CallClosure(field, base),
        Op::CallIndirect(_) => Op::CallIndirect(base),
        _ => op,
    }
}

fn operator(cursor: &mut Cursor<'_>) -> Result<BinaryOp> {
    let operator = BinaryOp::ALL.iter().find(|operator| cursor.eat(operator.name()));
    operator.copied().ok_or_else(|| cursor.expected("an operator, such as `add`"))
}
