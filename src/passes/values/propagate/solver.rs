//! Finds the least estimates that hold on every edge that can be taken.

use super::Estimate;
use crate::ir::{Block, Edge, Editor, Inst, Op, Type, Value};
use crate::passes::Context;
use crate::passes::values::fold::{deciding_type, test_type};
use crate::tables::{ABSENT, Frugal, refill};

#[derive(Clone, Copy, Debug)]
enum User {
    Inst(Inst),
    Arg(Edge, u32),
}

#[derive(Debug, Default)]
pub(super) struct Solver {
    /// By value: its place in `cells`. One without a cell is as the function declares it, or is a
    /// parameter that nothing has reached. Most values never need one.
    cell_of: Vec<u32>,
    /// An estimate, and the head of its list of `users`.
    cells: Vec<(Estimate, u32)>,
    users: Vec<(User, u32)>,
    is_taken: Vec<bool>,
    is_reached: Vec<bool>,
    params: Vec<Value>,
    tests: Vec<Inst>,
    new_blocks: Vec<Block>,
    widened: Vec<u32>,
}

impl Solver {
    /// Says whether the budget lasted. If not, the estimates are not to be trusted.
    pub(super) fn solve(&mut self, editor: &Editor<'_>, context: &mut Context) -> bool {
        refill(&mut self.cell_of, editor.value_bound(), ABSENT);
        refill(&mut self.is_taken, editor.edge_bound(), false);
        refill(&mut self.is_reached, editor.block_bound(), false);
        self.cells.clear();
        self.users.clear();
        self.params.clear();
        self.tests.clear();
        self.widened.clear();
        refill(&mut self.new_blocks, 1, editor.entry());
        loop {
            let steps = if let Some(cell) = self.widened.pop() {
                self.revisit_users(editor, cell)
            } else if let Some(block) = self.new_blocks.pop() {
                editor.insts(block).map(|inst| self.visit(editor, inst, true)).count()
            } else {
                return true;
            };
            if !context.work(steps) {
                return false;
            }
        }
    }

    /// The parameters of the blocks that can be reached.
    pub(super) fn params(&self) -> &[Value] {
        &self.params
    }

    /// The type tests in the blocks that can be reached.
    pub(super) fn tests(&self) -> &[Inst] {
        &self.tests
    }

    /// If the estimates decide a type test: its operand, and a type of it that is enough for that.
    pub(super) fn relied_on(&self, editor: &Editor<'_>, test: Inst) -> Option<(Value, Type)> {
        let module = editor.module();
        let (Op::IsType(tested), &[operand]) = (editor.op(test), editor.args(test)) else {
            return None;
        };
        let known = self.get(editor, operand).ty(module);
        let has = test_type(module, known, tested)?;
        Some((operand, deciding_type(module, known, tested, has)))
    }

    #[inline]
    pub(super) fn estimate(&self, value: Value) -> Option<Estimate> {
        self.cells.get(*self.cell_of.get(value.index())? as usize).map(|cell| cell.0)
    }

    /// A value's estimate, if that says more than its type.
    pub(super) fn finding(&self, editor: &Editor<'_>, value: Value) -> Option<Estimate> {
        self.estimate(value).filter(|&estimate| says_more(editor, value, estimate))
    }

    #[inline]
    fn get(&self, editor: &Editor<'_>, value: Value) -> Estimate {
        self.estimate(value).unwrap_or_else(|| Estimate::declared(editor, value))
    }

    fn revisit_users(&mut self, editor: &Editor<'_>, cell: u32) -> usize {
        let (mut next, mut steps) = (self.cells[cell as usize].1, 1);
        while let Some(&(user, older)) = self.users.get(next as usize) {
            match user {
                User::Inst(inst) => self.visit(editor, inst, false),
                User::Arg(edge, position) => self.pass(editor, edge, position as usize, false),
            }
            (next, steps) = (older, steps + 1);
        }
        steps
    }

    #[inline]
    fn watch(&mut self, value: Value, user: User) {
        if let Some(cell) = self.cells.get_mut(self.cell_of[value.index()] as usize) {
            self.users.add((user, std::mem::replace(&mut cell.1, self.users.len() as u32)));
        }
    }

    #[inline]
    fn visit(&mut self, editor: &Editor<'_>, inst: Inst, is_first: bool) {
        let op = editor.op(inst);
        if Estimate::follows(op) {
            if is_first {
                editor.args(inst).iter().for_each(|&arg| self.watch(arg, User::Inst(inst)));
                if let Op::IsType(_) = op {
                    self.tests.push(inst);
                }
            }
            if let Some(result) = editor.result(inst) {
                let found = Estimate::of_result(editor, inst, |arg| self.get(editor, arg));
                self.widen(
                    editor,
                    result,
                    found.unwrap_or(Estimate::Typed(editor.type_of(result))),
                    is_first,
                );
            }
        }
        let (None, Some(block)) = (editor.next_inst(inst), editor.block_of(inst)) else { return };
        let edges = editor.edges(block);
        let chosen = match op {
            Op::Branch | Op::Switch => {
                self.get(editor, editor.args(inst)[0]).edge_taken(edges.len())
            }
            _ => None,
        };
        for &edge in chosen.map_or(edges, |index| &edges[index..=index]) {
            self.take(editor, edge);
        }
    }

    fn take(&mut self, editor: &Editor<'_>, edge: Edge) {
        if std::mem::replace(&mut self.is_taken[edge.index()], true) {
            return;
        }
        let target = editor.target(edge);
        let is_first = !std::mem::replace(&mut self.is_reached[target.index()], true);
        if is_first {
            self.new_blocks.push(target);
            self.params.extend_from_slice(editor.params(target));
        }
        for (position, &arg) in editor.edge_args(edge).iter().enumerate() {
            self.watch(arg, User::Arg(edge, position as u32));
            self.pass(editor, edge, position, is_first);
        }
    }

    fn pass(&mut self, editor: &Editor<'_>, edge: Edge, position: usize, is_first: bool) {
        let arriving = self.get(editor, editor.edge_args(edge)[position]);
        self.widen(editor, editor.params(editor.target(edge))[position], arriving, is_first);
    }

    #[inline]
    fn widen(&mut self, editor: &Editor<'_>, value: Value, estimate: Estimate, is_first: bool) {
        let (module, cell) = (editor.module(), self.cell_of[value.index()]);
        let within_type = |estimate| match estimate {
            Estimate::Typed(ty) => Estimate::Typed(module.meet(editor.type_of(value), ty)),
            constant => constant,
        };
        if let Some((held, _)) = self.cells.get_mut(cell as usize) {
            let joined = within_type(held.join(module, estimate));
            let is_same = match (*held, joined) {
                (Estimate::Typed(held), Estimate::Typed(joined)) => module.is_subtype(joined, held),
                _ => *held == joined,
            };
            if !is_same {
                *held = joined;
                self.widened.push(cell);
            }
        } else if is_first && says_more(editor, value, estimate) {
            self.cell_of[value.index()] = self.cells.len() as u32;
            self.cells.add((within_type(estimate), ABSENT));
        }
    }
}

#[inline]
fn says_more(editor: &Editor<'_>, value: Value, estimate: Estimate) -> bool {
    let own = editor.type_of(value);
    !matches!(estimate, Estimate::Typed(ty) if ty == own || editor.module().is_subtype(own, ty))
}
