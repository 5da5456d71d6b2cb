//! Carries out a plan.
//!
//! Each part of each object is a variable, as are a conditional object's selector and a real
//! object's reference. The steps define and read them in one SSA repair, and a read that is not
//! known at once stands as a placeholder until that is solved. Blocks are split only afterwards, so
//! the repair sees one graph throughout.

mod access;
mod build;
mod recipes;
mod variables;

use smallvec::SmallVec;

use super::form::Object;
use super::plan::{Cut, Plan, Point, Step, Symbol};
use crate::analysis::{RedundantParams, remove_unreachable_blocks};
use crate::ir::{
    Block, Const, Editor, Inst, Module, NewInst, Op, Origin, Position, Repr, Type, Value,
};
use crate::passes::Context;
use crate::passes::fold::{Fold, fold};
use variables::{Cell, Variables};

pub(super) fn carry_out(editor: &mut Editor<'_>, context: &mut Context, plan: &mut Plan<'_>) {
    if plan.steps.is_empty() {
        return;
    }
    // The plan is paid for, so this is only counted.
    let _ = context.work(plan.steps.len());
    let had_params = editor.blocks().skip(1).any(|block| !editor.params(block).is_empty());
    let exits = cut_dead_code(editor, context, plan);
    let (cfg, dominators) = (context.cfg(editor), context.dominators(editor));
    context.with_scratch(|variables: &mut Variables, _| {
        let (module, entry) = (editor.module(), editor.entry());
        let first_new = editor.inst_bound();
        variables.clear();
        let mut rewriter = Rewriter {
            editor,
            module,
            plan,
            variables,
            states: recipes::Drafts::default(),
            point: Point::Before(Inst::from_index(0)),
            block: entry,
            arm: None,
            origin: None,
            diamonds: Vec::new(),
            fills: Vec::new(),
            speculative: Vec::new(),
        };
        for position in 0..rewriter.plan.steps.len() {
            let (point, step) = rewriter.plan.steps[position];
            rewriter.go_to(point);
            rewriter.step(step);
        }
        // Before the repair, which would reuse one that only real objects reach.
        if had_params {
            let symbols = &*rewriter.plan.symbols;
            rewriter
                .editor
                .remove_params(|param| matches!(symbols[param.index()], Symbol::Object(_)));
        }
        rewriter.variables.solve(rewriter.editor, &cfg, &dominators);
        rewriter.write_states(&cfg);
        rewriter.split_diamonds();
        for (guard, exit) in exits {
            rewriter.editor.set_state(exit, rewriter.editor.state_of(guard));
            rewriter.editor.remove(guard);
        }
        rewriter.tidy(first_new);
    });
    if had_params {
        let cfg = context.cfg(editor);
        context.with_scratch(|redundant: &mut RedundantParams, _| redundant.remove(editor, &cfg));
    }
}

/// Returns each guard that always fails with the exit that follows it. The guard stays until its
/// frame state has been rewritten.
fn cut_dead_code(
    editor: &mut Editor<'_>,
    context: &mut Context,
    plan: &Plan<'_>,
) -> Vec<(Inst, Inst)> {
    let mut exits = Vec::new();
    for &cut in &plan.cuts {
        let (inst, ending) = match cut {
            Cut::Take(edge) => {
                editor.take_edge(edge);
                continue;
            }
            Cut::Exit(inst) => (inst, Op::Exit),
            Cut::Unreachable(inst) => (inst, Op::Unreachable),
        };
        let block = editor.block_of(inst).expect("a block is cut once");
        while let Some(last) = editor.last_inst(block).filter(|&last| last != inst) {
            editor.remove(last);
        }
        let end = editor.insert(
            Position::End(block),
            NewInst::new(ending, &[]).with_origin(editor.origin(inst)),
        );
        exits.push((inst, end));
    }
    if !plan.cuts.is_empty() {
        let order = context.order(editor);
        remove_unreachable_blocks(editor, &order);
    }
    exits
}

/// `if condition { arm }`, whose branch stands in the middle of a block until that is split.
struct Diamond {
    branch: Inst,
    arm: Block,
    /// For each result: its placeholder, its value after the arm, and its value otherwise.
    results: SmallVec<[[Value; 3]; 2]>,
}

struct Rewriter<'r, 'e, 'a> {
    editor: &'r mut Editor<'e>,
    module: &'e Module,
    plan: &'r mut Plan<'a>,
    variables: &'r mut Variables,
    states: recipes::Drafts,
    point: Point,
    /// The block of the point, as the repair knows it.
    block: Block,
    /// The arm of the diamond that is being filled.
    arm: Option<Block>,
    origin: Option<Origin>,
    diamonds: Vec<Diamond>,
    /// The stores of materializations, each with the default that would make it needless.
    fills: Vec<(Inst, Const)>,
    /// Instructions that were made in case something needs them.
    speculative: Vec<Inst>,
}

impl<'a> Rewriter<'_, '_, 'a> {
    #[inline]
    fn go_to(&mut self, point: Point) {
        self.point = point;
        (self.block, self.origin) = match point {
            Point::Before(inst) => (
                self.editor.block_of(inst).expect("a removal is an instruction's last step"),
                self.editor.origin(inst),
            ),
            Point::On(_, source) => (source, None),
        };
    }

    /// The instruction that the step is about.
    #[inline]
    fn inst(&self) -> Inst {
        match self.point {
            Point::Before(inst) => inst,
            Point::On(..) => unreachable!("the step is about an instruction"),
        }
    }

    #[inline]
    fn step(&mut self, step: Step<'a>) {
        match step {
            Step::Create(object, shape) => self.create(object, shape),
            Step::Remove => self.editor.remove(self.inst()),
            Step::Answer(value) => {
                let value = self.editor.constant(value);
                self.editor.fold(self.inst(), &[value]);
            }
            Step::Access { object, record, linked } => self.access(object, record, linked),
            Step::OnlyIfReal { position, object } => {
                self.repeat_if_real(object, position, None);
                self.editor.remove(self.inst());
            }
            Step::LoadChild { owner, child } => self.load_child(owner, child),
            Step::Compare(sides) => self.compare(sides),
            Step::UseReal { position, object } => self.use_real(position, object),
            Step::Unlink { object, part, child } => {
                let real = self.read(child, Cell::Real(part.decl(self.module).ty().repr()));
                self.assign(object, Cell::Part(part), real);
            }
            Step::Reload(object, part) => self.reload(object, part),
            Step::Materialize(changes) => self.materialize(changes),
            Step::Describe(held) => self.describe(held),
            Step::KeepAlive(held) => self.keep_alive(held),
            Step::CallDirectly(callee) => {
                let inst = self.inst();
                let base = self.editor.op(inst).callee_base().expect("it is a call");
                let args = SmallVec::<[Value; 8]>::from_slice(self.editor.args(inst));
                self.editor.rewrite(inst, Op::Call(callee, base), &args);
            }
            Step::Transfer(moves) => self.transfer(moves),
        }
    }

    fn use_real(&mut self, position: usize, object: Object) {
        match self.point {
            Point::Before(inst) => {
                let real = self
                    .get(object, Cell::Real(self.editor.repr(self.editor.args(inst)[position])));
                self.editor.set_arg(inst, position, real);
            }
            Point::On(edge, _) => {
                let real = self.get(
                    object,
                    Cell::Real(self.editor.repr(self.editor.edge_args(edge)[position])),
                );
                self.editor.set_edge_arg(edge, position, real);
            }
        }
    }

    fn position(&mut self) -> Position {
        match (self.arm, self.point) {
            (Some(arm), _) => Position::End(arm),
            (None, Point::Before(inst)) => Position::Before(inst),
            (None, Point::On(edge, _)) => self.editor.position_on(edge),
        }
    }

    fn emit(&mut self, op: Op, args: &[Value]) -> Inst {
        let position = self.position();
        self.editor.insert(position, NewInst::new(op, args).with_origin(self.origin))
    }

    fn emit_value(&mut self, op: Op, args: &[Value]) -> Value {
        let inst = self.emit(op, args);
        self.editor.result(inst).expect("it has a result")
    }

    /// Emits what `fill` does under a condition. Each result is the arm's, or else the one given.
    fn when(
        &mut self,
        condition: Value,
        otherwise: &[Value],
        fill: impl FnOnce(&mut Self) -> SmallVec<[Value; 2]>,
    ) -> SmallVec<[Value; 2]> {
        let (branch, arm) = (self.emit(Op::Branch, &[condition]), self.editor.add_block());
        self.arm = Some(arm);
        let taken = fill(self);
        self.arm = None;
        let results = taken.iter().zip(otherwise).map(|(&taken, &otherwise)| {
            [self.editor.placeholder(self.editor.repr(taken).into()), taken, otherwise]
        });
        let results: SmallVec<[_; 2]> = results.collect();
        let placeholders = results.iter().map(|result| result[0]).collect();
        self.diamonds.push(Diamond { branch, arm, results });
        placeholders
    }

    /// Last first, so that each instruction moves to a new block once.
    fn split_diamonds(&mut self) {
        let editor = &mut *self.editor;
        for Diamond { branch, arm, results } in self.diamonds.drain(..).rev() {
            let head = editor.block_of(branch).expect("the branch was inserted");
            let tail = editor
                .split_block(editor.next_inst(branch).expect("it was inserted before another"));
            let column = |column: usize| {
                results.iter().map(|result| result[column]).collect::<SmallVec<[_; 2]>>()
            };
            for result in &results {
                let param = editor.add_param(tail, editor.type_of(result[0]));
                editor.replace(result[0], param);
            }
            editor.add_edge(head, arm, &[]);
            editor.add_edge(head, tail, &column(2));
            editor.add_jump(arm, tail, &column(1));
        }
    }

    /// Removes what the plan has made needless.
    fn tidy(&mut self, first_new: usize) {
        let editor = &mut *self.editor;
        for &(store, default) in &self.fills {
            let stored = editor.resolve(*editor.args(store).last().expect("a store has a value"));
            if editor.as_const(stored) == Some(default) {
                editor.remove(store);
            }
        }
        for inst in (0..editor.inst_bound()).map(Inst::from_index) {
            if editor.block_of(inst).is_some()
                && matches!(editor.op(inst), Op::CheckBounds | Op::Guard(_))
            {
                drop_if_passing(editor, inst, inst.index() >= first_new);
            }
        }
        if !self.speculative.is_empty() {
            editor.apply_replacements();
            let mut is_used = vec![false; editor.value_bound()];
            editor
                .all_insts()
                .for_each(|inst| editor.for_each_use(inst, |value| is_used[value.index()] = true));
            for &inst in &self.speculative {
                if editor.results(inst).all(|result| !is_used[result.index()]) {
                    editor.remove(inst);
                }
            }
        }
    }

    fn zero(&mut self, repr: Repr) -> Value {
        self.editor.constant(Const::zero(repr))
    }

    /// The representations in which real objects are kept at hand.
    fn views(&self) -> &'static [Repr] {
        if self.plan.boxes { &[Repr::Ref, Repr::Any] } else { &[Repr::Ref] }
    }

    fn top(&mut self, repr: Repr) -> Value {
        self.editor.placeholder(Type::of(repr))
    }
}

/// Drops a bounds check or a guard that passes now that a field's value is known.
fn drop_if_passing(editor: &mut Editor<'_>, inst: Inst, is_new: bool) {
    let old = SmallVec::<[Value; 2]>::from_slice(editor.args(inst));
    editor.resolve_args(inst);
    let has_changed = is_new || editor.args(inst) != &old[..];
    let passes = || {
        fold(editor, editor.module(), editor.op(inst), editor.args(inst))
            .is_some_and(|folded| folded.fold == Fold::Nothing)
    };
    if has_changed && editor.handler(inst).is_none() && passes() {
        editor.remove(inst);
    }
}
