//! Shrinks a module while it stays interesting.

use crate::analysis::{Cfg, remove_unreachable_blocks};
use crate::dataflow::Order;
use crate::ir::{
    Block, Const, Editor, FrameData, Func, Function, Inst, Module, NewInst, Op, Position, SlotSet,
    StateData, Type, Value, verify,
};
use crate::text;

/// The smallest valid module that simple edits reach from a valid `module` while `is_interesting`
/// holds. It must hold of `module` itself, and is asked only about valid modules.
///
/// The edits do not keep behaviour: they drop bodies, edges, instructions, operands and unused
/// declarations. So a predicate should insist on the very failure that it is after.
pub fn reduce(module: &Module, is_interesting: impl FnMut(&Module) -> bool) -> Module {
    let mut reducer = Reducer { module: module.clone(), is_interesting, progressed: true };
    while std::mem::take(&mut reducer.progressed) {
        for func in reducer.module.funcs() {
            reducer.drop_body(func);
            reducer.cut_control_flow(func);
            reducer.drop_instructions(func);
            reducer.simplify_params(func);
            reducer.simplify_operands(func);
        }
    }
    reducer.drop_declarations();
    reducer.module
}

struct Reducer<P> {
    module: Module,
    is_interesting: P,
    progressed: bool,
}

impl<P: FnMut(&Module) -> bool> Reducer<P> {
    fn list<T>(&self, func: Func, items: impl FnOnce(&Function) -> Vec<T>) -> Vec<T> {
        self.module.body(func).map(items).unwrap_or_default()
    }

    fn drop_body(&mut self, func: Func) {
        let Some(body) = self.module.take_body(func) else { return };
        if (self.is_interesting)(&self.module) {
            self.progressed = true;
        } else {
            self.module.put_body(func, body);
        }
    }

    /// Keeps an edit if it applies and leaves the module valid and interesting.
    fn attempt(&mut self, func: Func, edit: impl FnOnce(&mut Editor<'_>) -> Option<()>) -> bool {
        let Some(mut edited) = self.module.body(func).cloned() else { return false };
        let mut editor = Editor::batching(&mut edited, &self.module);
        if edit(&mut editor).is_none() {
            return false;
        }
        editor.apply_replacements();
        let (mut cfg, mut order) = (Cfg::default(), Order::default());
        cfg.compute(&editor);
        order.compute(&cfg);
        remove_unreachable_blocks(&mut editor, &order);
        if editor.finish().and_then(|()| verify(&self.module, &edited)).is_err() {
            return false;
        }
        let unproven = |body: &Function| unproven_claims(&self.module, body);
        if self.module.body(func).is_some_and(|original| unproven(&edited) > unproven(original)) {
            return false;
        }
        let Some(original) = self.module.take_body(func) else { return false };
        self.module.put_body(func, edited);
        let is_kept = (self.is_interesting)(&self.module);
        if !is_kept {
            self.module.put_body(func, original);
        }
        self.progressed |= is_kept;
        is_kept
    }

    fn cut_control_flow(&mut self, func: Func) {
        for block in self.list(func, |body| body.blocks().collect()) {
            let last =
                |editor: &Editor<'_>| editor.last_inst(block).filter(|_| editor.has_block(block));
            let end_here = |editor: &mut Editor<'_>| {
                editor.remove(last(editor).filter(|_| !editor.edges(block).is_empty())?);
                let zeros: Vec<Const> =
                    editor.result_types().iter().map(|ty| Const::zero(ty.repr())).collect();
                let zeros: Vec<Value> =
                    zeros.into_iter().map(|zero| editor.constant(zero)).collect();
                editor.insert(Position::End(block), NewInst::new(Op::Return, &zeros));
                Some(())
            };
            self.attempt(func, end_here);
            self.attempt(func, |editor| {
                let call = last(editor).filter(|&call| editor.handler(call).is_some())?;
                editor.remove_handler(call);
                Some(())
            });
            // Tries to keep only the handler, and to drop the call and its normal successor.
            self.attempt(func, |editor| {
                let call = last(editor)?;
                let (_, handler) = editor.handler(call)?;
                editor.remove_handler(call);
                editor.retarget(*editor.edges(block).first()?, handler, &[]);
                drop_inst(editor, call, None)
            });
            for edge in self.list(func, |body| body.edges(block).to_vec()) {
                self.attempt(func, |editor| {
                    last(editor).filter(|&it| matches!(editor.op(it), Op::Branch | Op::Switch))?;
                    editor.take_edge(edge);
                    Some(())
                });
            }
            for position in 0..2 {
                self.attempt(func, |editor| {
                    last(editor).and_then(|last| skip_successor(editor, block, last, position))
                });
            }
            while self.attempt(func, |editor| {
                last(editor).and_then(|last| absorb_successor(editor, block, last))
            }) {}
            self.attempt(func, |editor| {
                last(editor).and(editor.frequency(block)).map(|_| editor.set_frequency(block, None))
            });
        }
    }

    /// Tries long runs of instructions first, and then shorter ones.
    fn drop_instructions(&mut self, func: Func) {
        let mut length = self.module.body(func).map_or(0, Function::inst_count) / 2 + 1;
        while length > 0 {
            let insts = self.list(func, |body| {
                let all = body.insts_by_block();
                all.filter(|&inst| !body.op(inst).is_terminator()).collect()
            });
            for run in insts.rchunks(length) {
                let dropped = self.attempt(func, |editor| {
                    run.iter().try_for_each(|&inst| drop_inst(editor, inst, None))
                });
                if let (&[inst], false) = (run, dropped) {
                    for stand_in in self.list(func, |body| stand_ins(body, inst)) {
                        self.attempt(func, |editor| drop_inst(editor, inst, Some(stand_in)));
                    }
                }
            }
            length /= 2;
        }
    }

    /// Replaces a block's parameter with one of its arguments.
    fn simplify_params(&mut self, func: Func) {
        let pairs = self.list(func, |body| {
            let edges = body.blocks().flat_map(|block| body.edges(block));
            let pairs = edges
                .flat_map(|&edge| body.params(body.target(edge)).iter().zip(body.edge_args(edge)));
            pairs.map(|(&param, &arg)| (param, arg)).filter(|(param, arg)| param != arg).collect()
        });
        for (param, arg) in pairs {
            let replace = |editor: &mut Editor<'_>, with: Value| {
                editor.defining_block(param).and(editor.defining_block(with))?;
                editor.replace(param, with);
                editor.remove_params(|it| it == param);
                Some(())
            };
            self.attempt(func, |editor| replace(editor, arg));
            self.attempt(func, |editor| {
                let zero = editor.constant(Const::zero(editor.repr(param)));
                replace(editor, zero)
            });
        }
    }

    fn simplify_operands(&mut self, func: Func) {
        for inst in self.list(func, |body| body.all_insts().collect()) {
            for (position, arg) in
                self.list(func, |body| body.args(inst).iter().copied().enumerate().collect())
            {
                self.attempt(func, |editor| {
                    editor.block_of(inst).filter(|_| editor.as_const(arg).is_none())?;
                    let zero = editor.constant(Const::zero(editor.repr(arg)));
                    editor.set_arg(inst, position, zero);
                    Some(())
                });
            }
            self.attempt(func, |editor| {
                editor.state_of(inst).map(|_| editor.set_state(inst, None))
            });
            for part in 0..self.list(func, |body| vec![state_parts(body, inst)]).pop().unwrap_or(0)
            {
                while self.attempt(func, |editor| shrink_state(editor, inst, part)) {}
            }
        }
    }

    /// A module only grows, so declarations are dropped from its text.
    fn drop_declarations(&mut self) {
        let mut lines: Vec<String> = text::print(&self.module).lines().map(str::to_owned).collect();
        let mut is_accepted = |lines: &[String]| match text::parse(&lines.join("\n")) {
            Ok(smaller) if (self.is_interesting)(&smaller) => {
                self.module = smaller;
                true
            }
            _ => false,
        };
        for _ in 0..2 {
            for start in (0..lines.len()).rev() {
                let line = &lines[start];
                if !line.starts_with(char::is_alphabetic) || line.ends_with(':') {
                    continue;
                }
                let closing = || lines[start..].iter().position(|line| line == "}");
                let length = 1 + if line.ends_with('{') { closing().unwrap_or(0) } else { 0 };
                let shorter = [&lines[..start], &lines[start + length..]].concat();
                if is_accepted(&shorter) {
                    lines = shorter;
                }
            }
        }
    }
}

/// How many values are passed to something that claims a narrower type. The verifier allows that,
/// but an edit that adds one makes a program that is defined only by luck.
fn unproven_claims(module: &Module, function: &Function) -> usize {
    let edges = function.blocks().flat_map(|block| function.edges(block));
    let passed = edges.flat_map(|&edge| {
        function.edge_args(edge).iter().zip(function.params(function.target(edge)))
    });
    let passed = passed.map(|(&arg, &param)| (arg, function.type_of(param)));
    let stored = function.all_insts().filter_map(|inst| match function.op(inst) {
        Op::Store(field) | Op::AddField(field) | Op::StoreElement(field) | Op::Fill(field) => {
            Some((*function.args(inst).last()?, module.field(field).ty()))
        }
        Op::Unbox(tag) | Op::UnboxSecond(tag) => Some((function.args(inst)[0], Type::any(tag))),
        _ => None,
    });
    passed
        .chain(stored)
        .filter(|&(value, claim)| !module.is_subtype(function.type_of(value), claim))
        .count()
}

/// Redirects a jump to a successor of its target, which can break a loop. Only a later block is
/// accepted, so that repeating this ends.
fn skip_successor(
    editor: &mut Editor<'_>,
    block: Block,
    last: Inst,
    position: usize,
) -> Option<()> {
    let target =
        editor.target(*editor.edges(block).first().filter(|_| editor.op(last) == Op::Jump)?);
    let next = editor.target(*editor.edges(target).get(position)?);
    (next > target && editor.params(next).is_empty()).then(|| {
        editor.remove(last);
        editor.add_jump(block, next, &[]);
    })
}

/// Merges the target of a jump into the block, if no other edge enters it.
fn absorb_successor(editor: &mut Editor<'_>, block: Block, last: Inst) -> Option<()> {
    let &edge = editor.edges(block).first().filter(|_| editor.op(last) == Op::Jump)?;
    let target = editor.target(edge);
    let entering =
        editor.blocks().flat_map(|it| editor.edges(it)).filter(|&&it| editor.target(it) == target);
    let is_alone = entering.count() == 1;
    (target != block && is_alone).then(|| editor.merge_along(edge))
}

/// What might do in place of an instruction's result: an argument, a parameter or an earlier result.
fn stand_ins(function: &Function, inst: Inst) -> Vec<Value> {
    let Some(result) = function.result(inst) else { return Vec::new() };
    let earlier = std::iter::successors(function.prev_inst(inst), |&it| function.prev_inst(it));
    let earlier = earlier.filter_map(|it| function.result(it));
    let candidates =
        function.args(inst).iter().chain(function.params(function.entry())).copied().chain(earlier);
    candidates.filter(|&value| function.repr(value) == function.repr(result)).take(5).collect()
}

/// Removes an instruction. Its results become zeros, but for the first if there is a `stand_in`.
fn drop_inst(editor: &mut Editor<'_>, inst: Inst, mut stand_in: Option<Value>) -> Option<()> {
    editor.block_of(inst)?;
    let mut values = Vec::new();
    for result in editor.results(inst) {
        let zero = Const::zero(editor.repr(result));
        values.push(stand_in.take().unwrap_or_else(|| editor.constant(zero)));
    }
    editor.fold(inst, &values);
    Some(())
}

/// `shrink_state` drops one part of a frame state at a time. This many parts come first, and each
/// later one is a value of its frame.
const WHOLE_PARTS: usize = 3;

fn state_parts(function: &Function, inst: Inst) -> usize {
    let frame = function.state_of(inst).map(|state| function.frame(function.state(state).frame()));
    frame.map_or(0, |frame| WHOLE_PARTS + frame.values().len())
}

fn shrink_state(editor: &mut Editor<'_>, inst: Inst, part: usize) -> Option<()> {
    let state = editor.state(editor.block_of(inst).and(editor.state_of(inst))?);
    let frame = editor.frame(state.frame());
    let (mut pending, mut bindings) = (state.pending().to_vec(), state.bindings().to_vec());
    let (mut values, mut live, mut parent) =
        (frame.values().to_vec(), frame.live().clone(), frame.parent());
    match part {
        0 => parent = editor.frame(parent?).parent(),
        1 => live = (!live.is_empty()).then(SlotSet::new)?,
        2 => pending.pop().map(drop).or_else(|| bindings.pop().map(drop))?,
        _ => _ = (part - WHOLE_PARTS < values.len()).then(|| values.remove(part - WHOLE_PARTS))?,
    }
    let smaller = FrameData::new(frame.token()).with_resume(frame.resume()).with_base(frame.base());
    let frame = editor.add_frame(smaller.with_parent(parent).with_values(&values).with_live(&live));
    let state =
        editor.add_state(StateData::new(frame).with_pending(&pending).with_bindings(&bindings));
    editor.set_state(inst, state);
    Some(())
}
