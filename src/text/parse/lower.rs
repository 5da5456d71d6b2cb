//! Builds a function from its syntax, and verifies it.
//!
//! Blocks are filled in reverse postorder, so in a valid function each reachable use comes after
//! its definition. In an unreachable block a use may come first if the value's type is stated.

use std::ops::Range;

use smallvec::SmallVec;

use super::cursor::Result;
use super::lists::Lists;
use super::syntax::{self, Body, Item, Use};
use crate::ir::{
    Block, Editor, Field, Frame, FrameData, Function, Inst, Module, NewInst, Op, Operand, Position,
    Recipe, RecipeData, ResultTypes, Slot, SlotOverride, State, Type, Value, Virtual,
    check_signature, verify,
};
use crate::text::limits::CopyAllowance;
use crate::text::order::reading_order;
use crate::text::source_map::FunctionSpans;
use crate::text::span::Span;
use crate::text::spelling::canonical;

pub(super) fn function(
    body: Body<'_>,
    module: &Module,
    allowance: &mut CopyAllowance,
) -> Result<(Function, FunctionSpans)> {
    let params: Vec<Type> = body.blocks[0].params.iter().map(|param| param.1).collect();
    let mut function = Function::new(&*body.name, &params, &body.results);
    let mut editor = Editor::batching(&mut function, module);
    let mut lowering = Lowering {
        pending: Lists::new(&mut editor, body.states.len()),
        bindings: Lists::new(&mut editor, body.states.len()),
        editor,
        body: &body,
        spans: FunctionSpans { name: body.span, ..FunctionSpans::default() },
        values: vec![None; body.values.entries.len()],
        frames: vec![None; body.frames.len()],
        recipes: vec![None; body.recipes.len()],
        states: vec![None; body.states.len()],
        first_with_live: vec![None; body.slot_sets.len()],
        overrides: vec![None; body.accesses.len()],
        allowance,
        stand_ins: None,
        owning: Vec::new(),
    };
    lowering.blocks()?;
    lowering.contents()?;
    lowering.check(body.span)?;
    let spans = std::mem::take(&mut lowering.spans);
    drop(lowering);
    verify(module, &function).map_err(|error| {
        let span = error.place().and_then(|place| spans.of(place));
        span.unwrap_or(body.span).fault(with_virtual_named(&body, error.message()))
    })?;
    Ok((function, spans))
}

/// The IR keeps no name for a virtual value, so a message about one starts with its handle.
fn with_virtual_named(body: &Body<'_>, message: &str) -> String {
    let mut names = body.virtuals.entries.iter().enumerate();
    let named = names.find_map(|(index, (name, _))| {
        let rest = message.strip_prefix(&format!("{} ", Virtual::from_index(index)))?;
        Some(format!("`${}` {rest}", name.text))
    });
    named.unwrap_or_else(|| message.to_owned())
}

struct Lowering<'a> {
    editor: Editor<'a>,
    body: &'a Body<'a>,
    spans: FunctionSpans,
    // What each part of the syntax has become, once it has been needed.
    values: Vec<Option<Value>>,
    frames: Vec<Option<Frame>>,
    recipes: Vec<Option<Recipe>>,
    states: Vec<Option<State>>,
    first_with_live: Vec<Option<Frame>>,
    overrides: Vec<Option<SlotOverride>>,
    pending: Lists<Slot, Operand>,
    bindings: Lists<Virtual, Recipe>,
    allowance: &'a mut CopyAllowance,
    /// A block whose parameters stand in for values that are used before their definition.
    stand_ins: Option<Block>,
    /// The instructions whose exits own something, each with its part of the body's list.
    owning: Vec<(Inst, Range<usize>)>,
}

impl Lowering<'_> {
    /// Blames this text for the editor's misuse, if there has been any.
    fn check(&mut self, span: Span) -> Result<()> {
        span.blame(self.editor.take_error())
    }

    /// Makes the blocks, their parameters and, as yet without arguments, their edges.
    fn blocks(&mut self) -> Result<()> {
        let body = self.body;
        self.editor.set_slots(body.slots.clone());
        self.editor.set_counted(body.is_counted);
        self.check(body.span)?;
        for _ in &body.virtuals.entries {
            self.editor.add_virtual();
        }
        for (index, written) in body.blocks.iter().enumerate() {
            let block = if index == 0 { self.editor.entry() } else { self.editor.add_block() };
            for (position, &(name, ty)) in written.params.iter().enumerate() {
                let param = self.editor.params(block).get(position).copied();
                let param = param.unwrap_or_else(|| self.editor.add_param(block, ty));
                self.define(name, param);
            }
            if let Some(label) = written.label {
                self.editor.set_block_name(block, body.labels.name(label));
            }
            self.editor.set_frequency(block, written.frequency);
            self.spans.blocks[block] = Some(written.span);
            self.check(written.span)?;
        }
        for (index, written) in body.blocks.iter().enumerate() {
            for edge in &written.edges {
                let target = body.labels.meaning(edge.label).expect("the labels were checked");
                let added =
                    self.editor.add_edge(Block::from_index(index), Block::from_index(target), &[]);
                self.check(edge.span)?;
                self.spans.edges[added] = Some(edge.span);
            }
        }
        Ok(())
    }

    fn contents(&mut self) -> Result<()> {
        let (order, reachable) = reading_order(&self.editor);
        for (position, block) in order.into_iter().enumerate() {
            if position == reachable {
                self.stand_ins = Some(self.editor.add_block());
            }
            let written = &self.body.blocks[block.index()];
            for inst in &self.body.insts[written.insts.clone()] {
                self.inst(block, inst)?;
            }
            for (position, written) in written.edges.iter().enumerate() {
                let edge = self.editor.edges(block)[position];
                for &arg in &self.body.uses[written.args.clone()] {
                    let arg = self.value(arg)?;
                    self.editor.push_edge_arg(edge, arg);
                }
            }
        }
        let owned = self.body.owned.iter().map(|&used| self.value(used));
        let owned: Vec<Value> = owned.collect::<Result<_>>()?;
        self.editor.set_owned(&owned, &self.owning);
        self.stand_ins.into_iter().for_each(|block| self.editor.remove_block(block));
        Ok(())
    }

    fn define(&mut self, name: u32, value: Value) {
        self.editor.set_value_name(value, self.body.values.name(name));
        if let Some(stand_in) = self.values[name as usize].replace(value) {
            self.editor.replace(stand_in, value);
        }
    }

    fn value(&mut self, used: Use) -> Result<Value> {
        let (name, span) = match used {
            Use::Const(constant) => return Ok(self.editor.constant(constant)),
            Use::Named(name, span) => (name, span),
        };
        if let Some(value) = self.values[name as usize] {
            return Ok(value);
        }
        let cause = match (self.stand_ins, self.body.values.meaning(name).flatten()) {
            (Some(block), Some(ty)) => {
                return Ok(*self.values[name as usize].insert(self.editor.add_param(block, ty)));
            }
            (Some(_), None) => {
                "is used in an unreachable block before its definition, which must state its type"
            }
            (None, _) => "is not defined on every path to this use",
        };
        Err(span.fault(format!("`{}` {cause}", self.body.values.name(name))))
    }

    fn inst(&mut self, block: Block, written: &syntax::Inst) -> Result<()> {
        let args = self.body.uses[written.args.clone()].iter().map(|&arg| self.value(arg));
        let args: SmallVec<[Value; 4]> = args.collect::<Result<_>>()?;
        let op = match (written.op, written.slots) {
            (Op::Host(host_op, _), Some(index)) => {
                let add = || self.editor.add_slot_override(self.body.accesses[index].clone());
                Op::Host(host_op, Some(*self.overrides[index].get_or_insert_with(add)))
            }
            (op, _) => op,
        };
        let state = written.state.map(|state| self.state(state, written.span)).transpose()?;
        let types = self.result_types(op, &args, written)?;
        let new = NewInst::new(op, &args).with_results(&types).with_state(state);
        let inst = self.editor.insert(Position::End(block), new.with_origin(written.origin));
        if written.is_tail_call {
            self.editor.set_tail_call(inst, true);
        }
        self.check(written.span)?;
        if written.is_frame_local {
            self.editor.mark_frame_local(inst);
        }
        self.spans.insts[inst] = Some(written.span);
        self.owning.extend((!written.owned.is_empty()).then(|| (inst, written.owned.clone())));
        for (&name, result) in written.results.iter().zip(self.editor.results(inst)) {
            self.define(name, result);
        }
        Ok(())
    }

    /// The stated types, and the inferred ones for the rest. All the results may be left unnamed.
    fn result_types(&self, op: Op, args: &[Value], written: &syntax::Inst) -> Result<ResultTypes> {
        let module = self.editor.module();
        let mut inferred = ResultTypes::new();
        written.span.blame(check_signature(module, &self.editor, op, args, &mut inferred))?;
        inferred.iter_mut().for_each(|ty| *ty = canonical(module, *ty));
        let (named, yielded) = (written.results.len(), inferred.len());
        if named == 0 {
            return Ok(inferred);
        }
        if named != yielded && !matches!(op, Op::CallClosure(..) | Op::CallIndirect(_)) {
            let plural = if yielded == 1 { "" } else { "s" };
            let cause = format!("this `{}` has {yielded} result{plural}, not {named}", op.name());
            return Err(written.span.fault(cause));
        }
        let types = written.results.iter().enumerate().map(|(position, &name)| {
            let ty = self.body.values.meaning(name).flatten().or(inferred.get(position).copied());
            ty.ok_or_else(|| {
                let cause =
                    format!("`{}` needs the types of its results, as in `%x: i64`", op.name());
                written.span.fault(cause)
            })
        });
        types.collect()
    }
}

/// Frame states.
impl Lowering<'_> {
    fn operand(&mut self, operand: syntax::Operand) -> Result<Operand> {
        Ok(match operand {
            syntax::Operand::Value(used) => Operand::Value(self.value(used)?),
            syntax::Operand::Pinned(used) => Operand::Pinned(self.value(used)?),
            syntax::Operand::Virtual(name) => Operand::Virtual(Virtual::from_index(name as usize)),
        })
    }

    fn operands(&mut self, operands: &[syntax::Operand]) -> Result<SmallVec<[Operand; 8]>> {
        operands.iter().map(|&operand| self.operand(operand)).collect()
    }

    fn frame(&mut self, index: usize) -> Result<Frame> {
        let frames = &self.body.frames;
        let chain = std::iter::successors(Some(index), |&index| frames[index].parent);
        let missing: SmallVec<[_; 2]> = chain.take_while(|&it| self.frames[it].is_none()).collect();
        for index in missing.into_iter().rev() {
            let written = &frames[index];
            let values = self.operands(&written.values)?;
            let data = FrameData::new(written.token)
                .with_resume(written.resume)
                .with_parent(written.parent.and_then(|parent| self.frames[parent]))
                .with_base(written.base)
                .with_values(&values);
            let frame = match self.first_with_live[written.live] {
                Some(first) => self.editor.add_frame_live_as(data, first),
                None => self.editor.add_frame(data.with_live(&self.body.slot_sets[written.live])),
            };
            self.first_with_live[written.live].get_or_insert(frame);
            self.frames[index] = Some(frame);
        }
        Ok(self.frames[index].expect("it ends the chain"))
    }

    fn fields(&mut self, written: &[(Field, syntax::Operand)]) -> Result<Vec<(Field, Operand)>> {
        written.iter().map(|&(field, value)| Ok((field, self.operand(value)?))).collect()
    }

    fn recipe(&mut self, index: usize) -> Result<Recipe> {
        if let Some(recipe) = self.recipes[index] {
            return Ok(recipe);
        }
        let (fields, operands): (Vec<_>, _);
        let data = match &self.body.recipes[index] {
            &syntax::Recipe::Object { layout, fields: ref written, ref elements, frozen } => {
                (fields, operands) = (self.fields(written)?, self.operands(elements)?);
                RecipeData::Object { layout, fields: &fields, elements: &operands, frozen }
            }
            syntax::Recipe::SparseArray { layout, fields: written, elements, rest } => {
                (fields, operands) = (self.fields(written)?, self.operands(elements)?);
                let rest = self.operands(rest.as_slice())?.pop();
                RecipeData::sparse_array(*layout, &fields, operands.as_chunks().0, rest)
            }
            syntax::Recipe::Choice(selector, options) => {
                operands = self.operands(options)?;
                RecipeData::Choice(self.value(*selector)?, &operands)
            }
            &syntax::Recipe::Box(tag, payload) => RecipeData::Box(tag, self.operand(payload)?),
            &syntax::Recipe::Locked(enter, object) => {
                RecipeData::Locked(enter, self.operand(object)?)
            }
            &syntax::Recipe::BoxPair(tag, [first, second]) => {
                RecipeData::BoxPair(tag, &[self.operand(first)?, self.operand(second)?])
            }
            &syntax::Recipe::Same(operand) => RecipeData::Same(self.operand(operand)?),
            &syntax::Recipe::Handed(at, operand) => RecipeData::Handed(at, self.operand(operand)?),
        };
        Ok(*self.recipes[index].insert(self.editor.add_recipe(data)))
    }

    /// Builds a state, after those that it takes entries from. `span` is blamed for too many copies.
    fn state(&mut self, wanted: usize, span: Span) -> Result<State> {
        let mut work = SmallVec::<[usize; 4]>::from_elem(wanted, 1);
        while let Some(&index) = work.last() {
            let waiting = work.len();
            if self.states[index].is_none() {
                work.extend(
                    self.body.states[index].sources().filter(|&it| self.states[it].is_none()),
                );
                if work.len() > waiting {
                    continue;
                }
                self.states[index] = Some(self.build_state(index, span)?);
            }
            work.pop();
        }
        Ok(self.states[wanted].expect("it was built last"))
    }

    fn build_state(&mut self, index: usize, span: Span) -> Result<State> {
        let written = &self.body.states[index];
        let frame = self.frame(written.frame)?;
        let stores = self.items(&written.pending, |slot| slot, Self::operand)?;
        let names =
            self.items(&written.bindings, |name| Virtual::from_index(name as usize), Self::recipe)?;
        let (editor, place, base) = (&mut self.editor, (index, span), written.base);
        let pending = self.pending.build(editor, place, base, &stores, self.allowance)?;
        let bindings = self.bindings.build(editor, place, base, &names, self.allowance)?;
        Ok(editor.add_state_of_prefixes(frame, pending, bindings))
    }

    fn items<K: Copy, V: Copy, NewK, NewV>(
        &mut self,
        written: &[Item<K, V>],
        key: fn(K) -> NewK,
        value: fn(&mut Self, V) -> Result<NewV>,
    ) -> Result<Vec<Item<NewK, NewV>>> {
        let lower = |item: &Item<K, V>| {
            Ok(match item {
                &Item::Entry(name, held) => Item::Entry(key(name), value(self, held)?),
                &Item::Removal(name) => Item::Removal(key(name)),
                Item::Run(run) => Item::Run(run.clone()),
            })
        };
        written.iter().map(lower).collect()
    }
}
