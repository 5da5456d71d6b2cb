//! Writes a function's head, blocks and instructions.

mod states;

use rustc_hash::FxHashMap;

use super::terms::{Item, Spelled, Writer, put};
use crate::ir::{
    Block, Const, Edge, Function, Inst, Op, Place, ResultTypes, SideTable, Value, check_signature,
};
use crate::text::order::reading_order;
use crate::text::spelling::canonical;
use states::SharedNames;

/// How values and blocks without a name are numbered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Names {
    /// As they appear, so that equal functions print alike.
    InOrder,
    /// In the order of their handles, so that each keeps its name from pass to pass. One that was
    /// parsed keeps the number that it has in its file.
    ByHandle,
}

/// What a value or a block is called, without its sigil.
#[derive(Clone)]
enum Label {
    Numbered(usize),
    Named(Box<str>),
}

/// Hands out unique labels of one kind.
#[derive(Default)]
struct Labeller {
    /// What stands before the number of a label that is only a number.
    prefix: &'static str,
    /// The number of the next one that needs one.
    count: usize,
    /// The numbers that some value or block has as its name, each with whether it is still unused.
    reserved: FxHashMap<usize, bool>,
    /// Each name in use, with the last suffix tried on it.
    taken: FxHashMap<Box<str>, usize>,
}

impl Labeller {
    fn new<'a>(prefix: &'static str, names: Names, all: impl Iterator<Item = &'a str>) -> Self {
        let mut labeller = Self { prefix, ..Self::default() };
        if names == Names::ByHandle {
            let numbers = all.filter_map(|name| labeller.digits(name)?.parse().ok());
            labeller.reserved = numbers.map(|number| (number, true)).collect();
        }
        labeller
    }

    /// The digits of a name that is only a number.
    fn digits<'a>(&self, name: &'a str) -> Option<&'a str> {
        let digits = name.strip_prefix(self.prefix).filter(|digits| !digits.is_empty());
        digits.filter(|digits| digits.bytes().all(|digit| digit.is_ascii_digit()))
    }

    fn next_number(&mut self) -> usize {
        while self.reserved.contains_key(&self.count) {
            self.count += 1;
        }
        self.count += 1;
        self.count - 1
    }

    fn label(&mut self, name: Option<&str>) -> Label {
        let Some(name) = name.filter(|name| self.digits(name).is_none()) else {
            let own = name.and_then(|name| self.digits(name)?.parse().ok());
            let own = own.filter(|own| self.reserved.get_mut(own).is_some_and(std::mem::take));
            return Label::Numbered(own.unwrap_or_else(|| self.next_number()));
        };
        let mut unique: Box<str> = name.into();
        while self.taken.contains_key(&unique) {
            let suffix = self.taken.get_mut(name).expect("the first try was the name itself");
            *suffix += 1;
            unique = format!("{name}_{suffix}").into();
        }
        self.taken.insert(unique.clone(), 0);
        Label::Named(unique)
    }
}

pub(super) fn write(writer: &mut Writer<'_>, function: &Function) {
    BodyPrinter::new(function, Names::InOrder).write(writer, |_, _, _| {});
}

pub(super) struct BodyPrinter<'a> {
    function: &'a Function,
    names: Names,
    values: SideTable<Value, Option<Label>>,
    blocks: SideTable<Block, Option<Label>>,
    shared: SharedNames<'a>,
    /// Of the block being written.
    is_reachable: bool,
}

impl<'a> BodyPrinter<'a> {
    pub(super) fn new(function: &'a Function, names: Names) -> Self {
        Self {
            function,
            names,
            values: SideTable::new(),
            blocks: SideTable::new(),
            shared: SharedNames::default(),
            is_reachable: true,
        }
    }

    /// Writes the function, and calls `written` after the lines of each block's head and of each
    /// instruction. The function's head counts as its entry's.
    pub(super) fn write(
        &mut self,
        writer: &mut Writer<'_>,
        mut written: impl FnMut(&mut Self, &mut Writer<'_>, Place),
    ) {
        let function = self.function;
        let (order, reachable) = reading_order(function);
        self.label_all(&order);
        self.shared = SharedNames::new(function, &order);
        self.head(writer);
        for (position, &block) in order.iter().enumerate() {
            self.is_reachable = position < reachable;
            self.block_head(writer, block);
            written(self, writer, Place::Block(block));
            for inst in function.insts(block) {
                self.inst(writer, block, inst);
                written(self, writer, Place::Inst(inst));
            }
        }
        put!(writer, "}}\n");
    }

    /// The number of something without a name, which is the `next` to appear.
    pub(super) fn number(&self, next: usize, index: usize) -> usize {
        if self.names == Names::InOrder { next } else { index }
    }

    fn label_all(&mut self, order: &[Block]) {
        let function = self.function;
        let (mut blocks, mut values) = (order.to_vec(), Vec::new());
        for &block in order {
            values.extend_from_slice(function.params(block));
            values.extend(function.insts(block).flat_map(|inst| function.results(inst)));
        }
        if self.names == Names::ByHandle {
            // What has been removed keeps its name, so that no other takes it.
            blocks = (0..function.block_bound()).map(Block::from_index).collect();
            values = (0..function.value_bound()).map(Value::from_index).collect();
            values.retain(|&value| function.as_const(value).is_none());
        }
        let names = blocks.iter().filter_map(|&block| function.block_name(block));
        let mut labeller = Labeller::new("b", self.names, names);
        for block in blocks {
            self.blocks[block] = Some(labeller.label(function.block_name(block)));
        }
        let names = values.iter().filter_map(|&value| function.value_name(value));
        let mut labeller = Labeller::new("", self.names, names);
        for value in values {
            self.values[value] = Some(labeller.label(function.value_name(value)));
        }
    }

    pub(super) fn value(&self, writer: &mut Writer<'_>, value: Value) {
        match (&self.values[value], self.function.as_const(value)) {
            (Some(Label::Numbered(number)), _) => put!(writer, "%{number}"),
            (Some(Label::Named(name)), _) => put!(writer, "{}", Spelled("%", name)),
            (None, Some(constant)) => writer.constant(constant),
            // Code that cannot run may outlive the definitions that it uses.
            (None, None) if !self.is_reachable => {
                writer.constant(Const::zero(self.function.repr(value)))
            }
            (None, None) => put!(writer, "%\"removed {value}\""),
        }
    }

    fn values(&self, writer: &mut Writer<'_>, punctuation: [&str; 3], values: &[Value]) {
        writer.list(punctuation, values, |writer, &value| self.value(writer, value));
    }

    pub(super) fn block(&self, writer: &mut Writer<'_>, block: Block) {
        match &self.blocks[block] {
            Some(Label::Numbered(number)) => put!(writer, "b{number}"),
            Some(Label::Named(name)) => writer.name(name),
            None => put!(writer, "\"removed {block}\""),
        }
    }

    fn typed(&self, writer: &mut Writer<'_>, value: Value) {
        self.value(writer, value);
        put!(writer, ": ");
        writer.ty(self.function.type_of(value));
    }

    fn params(&self, writer: &mut Writer<'_>, block: Block) {
        writer.list(["(", ", ", ")"], self.function.params(block), |writer, &param| {
            self.typed(writer, param)
        });
    }

    fn head(&self, writer: &mut Writer<'_>) {
        let (function, slots) = (self.function, self.function.slots());
        put!(writer, "func {}", Spelled("@", function.name()));
        let declared = writer.module.find_func(function.name());
        let params = function.params(function.entry());
        writer.signature(declared, params, function.result_types(), |writer, param| {
            self.typed(writer, param)
        });
        writer.put_if(function.is_counted(), " counted");
        if slots.count() > 0 {
            put!(writer, " slots {}", slots.count());
        }
        writer.slot_set(" initialized", slots.initialized());
        writer.slot_set(" live_out", slots.live_out());
        writer.slot_set(" aliased", slots.aliased());
        slots.format().into_iter().for_each(|format| put!(writer, " format {format}"));
        put!(writer, " {{\n");
    }

    fn block_head(&self, writer: &mut Writer<'_>, block: Block) {
        let (is_entry, frequency) =
            (block == self.function.entry(), self.function.frequency(block));
        let is_unnamed = matches!(self.blocks[block], Some(Label::Numbered(_)));
        if is_entry && is_unnamed && frequency.is_none() {
            return;
        }
        self.block(writer, block);
        if !is_entry && !self.function.params(block).is_empty() {
            self.params(writer, block);
        }
        frequency.into_iter().for_each(|frequency| put!(writer, " freq {frequency:?}"));
        put!(writer, ":\n");
    }

    fn edge(&self, writer: &mut Writer<'_>, edge: Edge) {
        self.block(writer, self.function.target(edge));
        if !self.function.edge_args(edge).is_empty() {
            self.values(writer, ["(", ", ", ")"], self.function.edge_args(edge));
        }
    }

    fn inst(&mut self, writer: &mut Writer<'_>, block: Block, inst: Inst) {
        let function = self.function;
        let (op, args, state) = (function.op(inst), function.args(inst), function.state_of(inst));
        state.into_iter().for_each(|state| self.define_shared(writer, state));
        let access = if let Op::Host(_, Some(access)) = op {
            Some(function.slot_override(access))
        } else {
            None
        };
        let access_name = access.and_then(|access| self.define_access(writer, access));
        put!(writer, "  ");
        self.results(writer, inst);
        if function.is_tail_call(inst) {
            put!(writer, "tail ");
        }
        write_op(writer, op);
        if op.is_call() {
            self.values(writer, ["(", ", ", ")"], args);
        } else if !args.is_empty() {
            self.values(writer, [" ", ", ", ""], args);
        }
        writer.put_if(function.is_frame_local(inst), " frame_local");
        let edges = if function.next_inst(inst).is_none() { function.edges(block) } else { &[] };
        if !edges.is_empty() && !op.accepts_handler() {
            let opening = if args.is_empty() { " " } else { ", " };
            writer.list([opening, ", ", ""], edges, |writer, &edge| self.edge(writer, edge));
        }
        if let Some(base) = op.callee_base().filter(|base| base.index() > 0) {
            put!(writer, " base {base}");
        }
        match (access_name, access) {
            (Some(number), _) => put!(writer, " slots ^a{number}"),
            (None, Some(access)) => writer.slot_access(access),
            (None, None) => {}
        }
        state.into_iter().for_each(|state| self.state_use(writer, state));
        if !edges.is_empty() && op.accepts_handler() {
            writer.list([" to ", " unwind ", ""], edges, |writer, &edge| self.edge(writer, edge));
        }
        function
            .origin(inst)
            .into_iter()
            .for_each(|origin| put!(writer, " origin {}", origin.index()));
        put!(writer, "\n");
    }

    /// Writes the results, with each type that the parser would not infer.
    fn results(&self, writer: &mut Writer<'_>, inst: Inst) {
        let (function, module) = (self.function, writer.module);
        let (op, args) = (function.op(inst), function.args(inst));
        if function.result(inst).is_none() {
            return;
        }
        let mut inferred = ResultTypes::new();
        // The parser infers from the printed types, which have no layout if they hold no object. Boxing
        // and unboxing would otherwise carry such a layout over to the result.
        let keeps_idle_layout = matches!(op, Op::Box(_) | Op::BoxPair(_) | Op::Unbox(_))
            && args.first().is_some_and(|&arg| !module.may_be_object(function.type_of(arg)));
        if self.is_reachable
            && check_signature(module, function, op, args, &mut inferred).is_ok()
            && keeps_idle_layout
        {
            inferred[0] = inferred[0].with_layout(None);
        }
        writer.list(
            ["", ", ", " = "],
            function.results(inst).enumerate(),
            |writer, (position, result)| {
                let inferred = inferred.get(position).map(|&ty| canonical(module, ty));
                match inferred == Some(canonical(module, function.type_of(result))) {
                    true => self.value(writer, result),
                    false => self.typed(writer, result),
                }
            },
        );
    }
}

/// Writes an operation's name and its immediates.
fn write_op(writer: &mut Writer<'_>, op: Op) {
    let module = writer.module;
    put!(writer, "{}", op.name());
    op.slot().into_iter().for_each(|slot| put!(writer, " {slot}"));
    put!(writer, " ");
    match op {
        Op::Convert(_, repr) => put!(writer, "{repr}"),
        Op::Checked(operator) | Op::CheckedUnsigned(operator) => {
            put!(writer, "{}", operator.name())
        }
        Op::Box(tag) | Op::Unbox(tag) | Op::BoxPair(tag) | Op::UnboxSecond(tag) => writer.tag(tag),
        Op::IsType(ty) | Op::GuardType(ty) | Op::Assume(ty) | Op::Rely(ty) => writer.ty(ty),
        Op::GetStack(_, ty) | Op::GuardStack(_, ty) => writer.ty(ty),
        Op::New(layout) | Op::HasLayout(layout) | Op::SetLayout(layout) => writer.layout(layout),
        Op::LoadGlobal(global) | Op::StoreGlobal(global) => writer.global(global),
        Op::LoadRaw(storage, class) | Op::StoreRaw(storage, class) => {
            writer.storage(storage);
            put!(writer, " ");
            writer.class(class);
        }
        Op::InvalidationPoint(assumption) => {
            writer.mention(Item::Assumption(assumption), "", module.assumption_name(assumption));
        }
        Op::Call(callee, _) => writer.func(callee),
        Op::Copy(field, source) => {
            writer.field(field);
            put!(writer, " ");
            writer.field(source);
        }
        Op::Host(host_op, _) => writer.host_op(host_op),
        _ => match op.field() {
            Some(field) => writer.field(field),
            None => drop(writer.text.pop()),
        },
    }
}
