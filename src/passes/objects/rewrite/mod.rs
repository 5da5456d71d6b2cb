//! Carries out a plan. Every decision has been made; the rewrite can only turn out too costly.
//!
//! Each part of each object is a variable, as are a conditional object's selector and a real
//! object's reference. The steps define and read them in one SSA repair, and a read that is not
//! known at once stands as a placeholder until that is solved. Blocks are split only afterwards, so
//! the repair sees one graph throughout.
//!
//! The sweep has paid for each step, but not for the values that the repair carries between the steps.
//! A thousand fields that each meet at a join of a thousand edges are two thousand steps, and a million
//! edge arguments. So each variable is priced before any parameter is made. If a component cannot pay,
//! the caller goes back to a copy of the function and plans again without it.

mod access;
mod aliases;
mod build;
mod drafts;
mod elements;
mod leftovers;
mod states;
mod variables;

use smallvec::SmallVec;

use super::heap::{Object, Shapes};
use super::obstacles::note_use;
use super::plan::{Cut, Inventory, Plan, Point, Step};
use super::policy::Policy;
use super::roster::Roster;
use super::sparse::SparseArrays;
use crate::analysis::RedundantParams;
use crate::ir::{Block, Const, Editor, Inst, Module, NewInst, Op, Position, Repr, Value};
use crate::passes::Context;
use crate::passes::manager::{Interrupt, Obstacle};
use crate::tables::Frugal;
use drafts::Drafts;
use leftovers::{Diamond, Leftovers};
use variables::{Cell, Variables};

/// How many steps are carried out between two looks at cancellation.
const STEPS_PER_CHECK: usize = 64;

/// The tables that a rewrite keeps for the next.
#[derive(Default)]
struct Memory {
    variables: Variables,
    drafts: Drafts,
    written: states::Written,
    leftovers: Leftovers,
}

/// Whether the block parameters could cost more than the pool has to spare, if every variable needed
/// one at every join.
pub(super) fn may_be_costly(
    editor: &Editor<'_>,
    context: &mut Context,
    inventory: &Inventory,
) -> bool {
    let cfg = context.cfg(editor);
    let join_edges: usize =
        editor.blocks().map(|block| cfg.incoming(block).len()).filter(|&count| count > 1).sum();
    let cells = inventory.shapes.largest_size(editor.module()) + variables::OTHER_CELLS;
    (inventory.roster.objects.len() * cells).saturating_mul(join_edges)
        > inventory.components.spare()
}

/// Rewrites the function, and uses up the plan's steps. `None` leaves the function invalid: the run was
/// interrupted or, if the rewrite `is_priced`, a component was abandoned.
pub(super) fn carry_out(
    editor: &mut Editor<'_>,
    context: &mut Context,
    interrupt: &Interrupt,
    plan: &mut Plan<'_>,
    Inventory { roster, shapes, components, sparse, .. }: &mut Inventory,
    policy: Policy,
    is_priced: bool,
) -> Option<()> {
    if plan.steps.is_empty() {
        return Some(());
    }
    // The components have paid for this work in advance, so it is only counted here.
    _ = context.work(plan.steps.len());
    let had_params = editor.blocks().skip(1).any(|block| !editor.params(block).is_empty());
    let exits = cut_dead_code(editor, context, plan);
    let (cfg, dominators) = (context.cfg(editor), context.dominators(editor));
    context.with_scratch(|Memory { variables, drafts, written, leftovers }, context| {
        let (module, block, first_new) = (editor.module(), editor.entry(), editor.inst_bound());
        variables.clear(roster.objects.len());
        drafts.clear();
        leftovers.clear();
        let point = plan.steps[0].0;
        let mut rewriter = Rewriter {
            editor,
            module,
            plan,
            roster,
            shapes,
            sparse,
            variables,
            drafts,
            leftovers,
            context,
            policy,
            point,
            block,
            arm: None,
            made_from: None,
        };
        for steps in plan.steps.chunks(STEPS_PER_CHECK) {
            interrupt.check()?;
            for &(point, step) in steps {
                rewriter.go_to(point);
                rewriter.step(step);
            }
        }
        context.release(editor, &mut plan.steps);
        if is_priced {
            variables.pay(context, components, &cfg, &dominators)?;
        }
        // The parameters that held followed objects go first. The SSA repair could otherwise reuse
        // one, although its edges pass only the real objects.
        if had_params {
            editor.remove_params(|param| plan.symbols[param].object().is_some());
        }
        variables.solve(editor, &cfg, &dominators, interrupt)?;
        states::write(editor, plan, drafts, &mut variables.repair, &cfg, written, interrupt)?;
        leftovers.split_diamonds(editor);
        for (guard, exit) in exits {
            editor.set_state(exit, editor.state_of(guard));
            editor.remove(guard);
        }
        interrupt.check()?;
        leftovers.tidy(editor, first_new);
        Some(())
    })?;
    drop((cfg, dominators));
    context.end_phase(editor);
    if had_params && context.work(editor.block_bound()) {
        let cfg = context.cfg(editor);
        context.with_scratch(|redundant: &mut RedundantParams, _| redundant.remove(editor, &cfg));
    }
    Some(())
}

/// Removes the control flow that the sweep has found dead. Returns each guard that always fails,
/// with the exit that now follows it. The guard stays until its frame state has been rewritten.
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
        let end =
            editor.insert(Position::End(block), NewInst::new(ending, &[]).made_from(editor, inst));
        exits.push((inst, end));
    }
    if !plan.cuts.is_empty() {
        context.prune(editor);
    }
    exits
}

struct Rewriter<'r, 'e, 'a> {
    editor: &'r mut Editor<'e>,
    module: &'e Module,
    plan: &'r Plan<'a>,
    roster: &'r Roster,
    shapes: &'r Shapes,
    sparse: &'r SparseArrays,
    variables: &'r mut Variables,
    drafts: &'r mut Drafts,
    leftovers: &'r mut Leftovers,
    context: &'r mut Context,
    policy: Policy,
    point: Point,
    /// The block of the point, as it was before any edge was split.
    block: Block,
    /// The arm of the diamond that is being filled.
    arm: Option<Block>,
    /// What the instructions that are being emitted stand for.
    made_from: Option<Inst>,
}

impl<'a> Rewriter<'_, '_, 'a> {
    #[inline]
    fn go_to(&mut self, point: Point) {
        self.point = point;
        (self.block, self.made_from) = match point {
            Point::Before(inst) => {
                self.variables.leave_edges();
                let block = self.editor.block_of(inst);
                (block.expect("a removal is an instruction's last step"), Some(inst))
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
            Step::Access { object, record, linked, key } => {
                self.access(object, record, linked, key)
            }
            Step::WriteRange(write) => self.write_range(write),
            Step::OnlyIfReal { position, object } => {
                self.repeat_if_real(object, position, None);
                self.editor.remove(self.inst());
            }
            Step::LoadChild { owner, child } => self.load_child(owner, child),
            Step::Compare { sides, are_aliases } => self.compare(sides, are_aliases),
            Step::Relate(relations) => self.relate(relations),
            Step::Mirror { object, part, alias } => self.mirror(object, part, alias),
            Step::MakeConditional(object, record) => self.make_conditional(object, record),
            Step::UseReal { position, object } => self.use_real(position, object),
            Step::Unlink { object, part, child } => {
                let real = self.read(child, Cell::Real(part.decl(self.module).ty().repr()));
                self.assign(object, Cell::Part(part), real);
            }
            Step::Reload(object, part) => self.reload(object, part),
            Step::Materialize(changes) => self.materialize(changes),
            Step::TakeLocks(locks) => {
                for lock in locks {
                    let object = self.get(lock.object, Cell::Real(Repr::Ref));
                    self.made_from = Some(lock.site);
                    self.emit(Op::Host(lock.enter, None), &[object]);
                }
                self.leftovers.has_new_calls = true;
            }
            Step::DescribeLocks(locks) => self.describe_locks(locks),
            Step::Describe(held) => self.describe(held),
            Step::KeepAlive(held) => self.keep_alive(held),
            Step::CallDirectly(callee) => {
                let inst = self.inst();
                let base = self.editor.op(inst).callee_base().expect("it is a call");
                let args = SmallVec::<[Value; 8]>::from_slice(self.editor.args(inst));
                self.editor.rewrite(inst, Op::Call(callee, base), &args);
                self.context.note_obstacle(Obstacle::Callee(inst));
            }
            Step::Move(moves) => self.make_moves(moves),
        }
    }

    fn use_real(&mut self, position: usize, object: Object) {
        match self.point {
            Point::Before(inst) => {
                let real = self
                    .get(object, Cell::Real(self.editor.repr(self.editor.args(inst)[position])));
                self.editor.set_arg(inst, position, real);
                note_use(self.editor, self.context, inst, position);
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
        self.editor.insert(position, NewInst::new(op, args).made_from(self.editor, self.made_from))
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

    /// The representations in which each real object is kept in a variable.
    fn views(&self) -> &'static [Repr] {
        if self.plan.has_boxes { &[Repr::Ref, Repr::Any] } else { &[Repr::Ref] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::passes::objects::heap::{Form, Record, Shape, ShapeSet, Status};
    use crate::passes::objects::plan::{Change, Symbol};
    use crate::passes::objects::roster::Birth;
    use crate::passes::objects::testing::parse;

    /// No sweep would materialize this early. The rewrite must do as it is told.
    #[test]
    fn a_plan_is_carried_out_as_written() {
        let (module, mut function) = parse(
            "%a = new Cell\nstore Cell.v %a, %n\nkeep_alive null\nstore_global kept %a\nreturn",
        );
        let at: Vec<Inst> = function.all_insts().collect();
        let mut inventory = Inventory::default();
        let object = inventory.roster.add(Birth::Site(at[0]));
        let shape = inventory.shapes.intern(Shape::new(module.find_layout("Cell").unwrap()));
        let record =
            &Record::plain(Status::Virtual, Form { shapes: ShapeSet::of(shape), real: None });
        let changes = [Change { object, before: record, after: &Record::LOST, aliases: &[] }];
        let steps = [
            Step::Create(object, shape),
            Step::Access { object, record, linked: false, key: None },
            Step::Materialize(&changes),
            Step::UseReal { position: 0, object },
        ];
        let mut plan = Plan {
            steps: at.iter().map(|&inst| Point::Before(inst)).zip(steps).collect(),
            ..Plan::default()
        };
        plan.symbols[function.result(at[0]).unwrap()] = Symbol::Object(object);

        let policy = Policy::new(crate::passes::objects::Goal::Replace);
        Context::default().revocably(
            &mut Editor::batching(&mut function, &module),
            |editor, context, interrupt| {
                carry_out(editor, context, interrupt, &mut plan, &mut inventory, policy, false)
            },
        );
        let text = crate::text::print_body(&module, &function);
        let expected =
            "  %0 = new Cell\n  store Cell.v %0, %n\n  keep_alive null\n  store_global kept %0\n";
        assert!(text.contains(expected), "{text}");
    }
}
