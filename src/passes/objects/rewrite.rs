//! Carries out a plan.
//!
//! Each part of each object is a variable, as are a conditional object's selector and a real
//! object's reference. The steps define and read them in one SSA repair, and a read that is not
//! known at once stands as a placeholder until that is solved. Blocks are split only afterwards, so
//! the repair sees one graph throughout.

mod access;
mod build;
mod drafts;
mod leftovers;
mod states;
mod variables;

use smallvec::SmallVec;

use super::form::Object;
use super::plan::{Cut, Plan, Point, Step, Symbol};
use crate::analysis::{RedundantParams, remove_unreachable_blocks};
use crate::ir::{Block, Const, Editor, Inst, Module, NewInst, Op, Origin, Position, Repr, Value};
use crate::passes::Context;
use crate::tables::Frugal;
use drafts::Drafts;
use leftovers::{Diamond, Leftovers};
use variables::{Cell, Variables};

/// The tables that a rewrite keeps for the next.
#[derive(Default)]
struct Memory {
    variables: Variables,
    drafts: Drafts,
    written: states::Written,
    leftovers: Leftovers,
}

pub(super) fn carry_out(editor: &mut Editor<'_>, context: &mut Context, plan: &mut Plan<'_>) {
    if plan.steps.is_empty() {
        return;
    }
    // The plan is paid for, so this is only counted.
    let _ = context.work(plan.steps.len());
    let had_params = editor.blocks().skip(1).any(|block| !editor.params(block).is_empty());
    let exits = cut_dead_code(editor, context, plan);
    let (cfg, dominators) = (context.cfg(editor), context.dominators(editor));
    context.with_scratch(|Memory { variables, drafts, written, leftovers }, _| {
        let (module, entry) = (editor.module(), editor.entry());
        let first_new = editor.inst_bound();
        variables.clear(plan.assumed.objects.len());
        drafts.clear();
        let mut rewriter = Rewriter {
            editor,
            module,
            plan,
            variables,
            drafts,
            leftovers,
            point: Point::Before(Inst::from_index(0)),
            block: entry,
            arm: None,
            origin: None,
        };
        for position in 0..rewriter.plan.steps.len() {
            let (point, step) = rewriter.plan.steps[position];
            rewriter.go_to(point);
            rewriter.step(step);
        }
        // Before the repair, which would reuse one that only real objects reach.
        if had_params {
            editor.remove_params(|param| matches!(plan.symbols[param.index()], Symbol::Object(_)));
        }
        variables.solve(editor, &cfg, &dominators);
        states::write(editor, plan, drafts, &mut variables.repair, &cfg, written);
        leftovers.split_diamonds(editor);
        for (guard, exit) in exits {
            editor.set_state(exit, editor.state_of(guard));
            editor.remove(guard);
        }
        leftovers.tidy(editor, first_new);
    });
    drop((cfg, dominators));
    context.end_phase(editor);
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
) -> SmallVec<[(Inst, Inst); 4]> {
    let mut exits = SmallVec::new();
    for &cut in plan.cuts.iter() {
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

struct Rewriter<'r, 'e, 'a> {
    editor: &'r mut Editor<'e>,
    module: &'e Module,
    plan: &'r mut Plan<'a>,
    variables: &'r mut Variables,
    drafts: &'r mut Drafts,
    leftovers: &'r mut Leftovers,
    point: Point,
    /// The block of the point, as the repair knows it.
    block: Block,
    /// The arm of the diamond that is being filled.
    arm: Option<Block>,
    origin: Option<Origin>,
}

impl<'a> Rewriter<'_, '_, 'a> {
    #[inline]
    fn go_to(&mut self, point: Point) {
        self.point = point;
        (self.block, self.origin) = match point {
            Point::Before(inst) => {
                self.variables.leave_edges();
                let block = self.editor.block_of(inst);
                (block.expect("a removal is an instruction's last step"), self.editor.origin(inst))
            }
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
        self.leftovers.diamonds.add(Diamond { branch, arm, results });
        placeholders
    }

    fn zero(&mut self, repr: Repr) -> Value {
        self.editor.constant(Const::zero(repr))
    }

    /// The representations in which real objects are kept at hand.
    fn views(&self) -> &'static [Repr] {
        if self.plan.boxes { &[Repr::Ref, Repr::Any] } else { &[Repr::Ref] }
    }
}
