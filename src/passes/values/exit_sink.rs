//! Moves the arithmetic that only exits need into those exits.
//!
//! ```text
//! area = mul w, h                     branch ok, passed, failed
//! guard ok before 7(area)      =>   failed:
//!                                     area = mul w, h
//!                                     exit before 7(area)
//! ```
//!
//! Arithmetic has no effect, and its operands dominate every exit that held its result. Each
//! instruction is copied a bounded number of times, and the copies of frames draw on the allowance,
//! so the time is linear.

use super::allowance::{Allowance, deferred_count, too_costly};
use super::exit_paths::{can_spell_out_exit, spell_out_exit};
use crate::ir::{
    Copier, CopyTables, Editor, Function, Inst, Op, Position, SideTable, State, Value,
};
use crate::passes::{Context, Outcome, Pass, Remark};

/// A value that more exits than this need is computed where it is.
const MAX_EXITS: u32 = 8;

/// The pass `exit_sink`: leaves arithmetic to the exits that alone need it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExitSink;

impl ExitSink {
    /// The pass.
    pub fn new() -> Self {
        Self
    }
}

impl Pass for ExitSink {
    fn name(&self) -> &'static str {
        "exit_sink"
    }

    fn description(&self) -> &'static str {
        "moves the arithmetic that only exits need into those exits"
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        let editor = &mut *editor.batch();
        if !context.work(editor.inst_count()) {
            return;
        }
        context.with_scratch(|sinker: &mut Sinker, context| {
            sinker.find_candidates(editor, context);
            if sinker.find_exits(editor, context) && sinker.choose(editor, context) {
                sinker.copy_to_exits(editor);
            }
        });
    }
}

/// A result of arithmetic that no other code is known to need.
#[derive(Clone, Copy, Debug)]
struct Candidate {
    /// Its place in `Sinker::order`.
    rank: u32,
    /// How many exits need it, at most.
    exits: u32,
    /// The last exit for which it was listed, so that no exit lists it twice.
    listed_for: Option<Inst>,
}

#[derive(Default)]
struct Sinker {
    candidates: SideTable<Value, Option<Candidate>>,
    /// The arithmetic, each instruction after those that it uses.
    order: Vec<(Inst, Value)>,
    /// The instructions that have a frame state, in order within each block.
    holders: Vec<(Inst, State)>,
    /// Each exit with a candidate that its state holds, exit by exit.
    held: Vec<(Inst, Value)>,
    copies: CopyTables,
    /// The ranks of the instructions that are copied into one exit.
    slice: Vec<u32>,
}

fn is_arithmetic(function: &Function, inst: Inst) -> bool {
    matches!(
        function.op(inst),
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Convert(..) | Op::Select
    ) && function.args(inst).iter().all(|&arg| !function.repr(arg).is_managed())
}

impl Sinker {
    /// Lists the arithmetic whose results only frame states and other such arithmetic use.
    fn find_candidates(&mut self, editor: &Editor<'_>, context: &mut Context) {
        self.candidates.reset(editor.value_bound());
        self.order.clear();
        self.holders.clear();
        for &block in context.order(editor).reverse_postorder() {
            let is_exit = editor.last_inst(block).is_some_and(|last| editor.op(last) == Op::Exit);
            for inst in editor.insts(block) {
                self.holders.extend(editor.state_of(inst).map(|state| (inst, state)));
                match editor.result(inst).filter(|_| !is_exit && is_arithmetic(editor, inst)) {
                    Some(result) => {
                        let rank = self.order.len() as u32;
                        self.candidates[result] =
                            Some(Candidate { rank, exits: 0, listed_for: None });
                        self.order.push((inst, result));
                    }
                    None => self.keep(editor.args(inst)),
                }
            }
            editor.edges(block).iter().for_each(|&edge| self.keep(editor.edge_args(edge)));
        }
        for rank in (0..self.order.len()).rev() {
            let (inst, result) = self.order[rank];
            if self.candidates[result].is_none() {
                self.keep(editor.args(inst));
            }
        }
    }

    fn keep(&mut self, values: &[Value]) {
        values.iter().for_each(|&value| self.candidates[value] = None);
    }

    /// Lists the candidates in each frame state, and keeps those of a state that cannot be given a
    /// block. Says whether the budget lasted.
    fn find_exits(&mut self, editor: &Editor<'_>, context: &mut Context) -> bool {
        self.held.clear();
        self.copies.untrack();
        self.copies.track(editor, |value| self.candidates[value].is_some());
        let (index, mut allowance) = (self.copies.held(), Allowance::for_function(editor));
        for &(inst, state) in &self.holders {
            let (first, data, mut size) = (self.held.len(), editor.state(state), 0);
            for frame in index.frames(editor, state) {
                self.held.extend(index.in_frame(frame).iter().map(|entry| (inst, entry.1)));
                size += 1 + editor.frame(frame).values().len();
            }
            for &(_, recipe) in data.bindings() {
                self.held.extend(index.in_recipe(recipe).iter().map(|entry| (inst, entry.1)));
            }
            let pending = data.pending().iter().filter_map(|store| store.1.value());
            self.held
                .extend(pending.filter(|&it| self.candidates[it].is_some()).map(|it| (inst, it)));
            size += deferred_count(editor, state) + self.held.len() - first;
            if !context.work(size / 8) {
                return false;
            }
            if self.held[first..].iter().all(|it| self.candidates[it.1].is_none()) {
                self.held.truncate(first);
            } else if editor.op(inst) != Op::Exit && !can_spell_out_exit(editor, inst) {
                self.held.drain(first..).for_each(|it| self.candidates[it.1] = None);
            } else if !allowance.take(size) {
                self.held.drain(first..).for_each(|it| self.candidates[it.1] = None);
                context.remark(|| too_costly(Some(inst), "giving this exit its arithmetic"));
            }
        }
        for &(exit, value) in &self.held {
            if let Some(candidate) = &mut self.candidates[value] {
                candidate.exits += u32::from(candidate.listed_for.replace(exit) != Some(exit));
            }
        }
        true
    }

    /// Keeps what would be copied too often, with all that it uses. Says whether anything moves.
    fn choose(&mut self, editor: &Editor<'_>, context: &mut Context) -> bool {
        let mut moves = false;
        for rank in (0..self.order.len()).rev() {
            let (inst, result) = self.order[rank];
            let exits = self.candidates[result].take().map_or(0, |candidate| candidate.exits);
            if exits > MAX_EXITS {
                let message = "only exits need this, but too many of them to give each a copy";
                context.remark(|| Remark::new(Outcome::Missed, "too_many_exits", inst, message));
            }
            if !(1..=MAX_EXITS).contains(&exits) || !context.decide() {
                self.keep(editor.args(inst));
                continue;
            }
            let message = "only exits need this, so they compute it";
            context.remark(|| Remark::new(Outcome::Done, "left_to_exits", inst, message));
            self.candidates[result] =
                Some(Candidate { rank: rank as u32, exits, listed_for: None });
            for &arg in editor.args(inst) {
                self.candidates[arg].iter_mut().for_each(|operand| operand.exits += exits);
            }
            moves = true;
        }
        moves
    }

    fn copy_to_exits(&mut self, editor: &mut Editor<'_>) {
        let Self { candidates, order, held, copies, slice, .. } = self;
        for values in held.chunk_by(|a, b| a.0 == b.0).rev() {
            let holder = values[0].0;
            let mut list = |slice: &mut Vec<u32>, value: Value| {
                if let Some(candidate) = &mut candidates[value]
                    && candidate.listed_for.replace(holder) != Some(holder)
                {
                    slice.push(candidate.rank);
                }
            };
            slice.clear();
            values.iter().for_each(|it| list(slice, it.1));
            let mut next = 0;
            while let Some(&rank) = slice.get(next) {
                next += 1;
                editor.args(order[rank as usize].0).iter().for_each(|&arg| list(slice, arg));
            }
            let Some(state) = editor.state_of(holder).filter(|_| !slice.is_empty()) else {
                continue;
            };
            let exit =
                if editor.op(holder) == Op::Exit { holder } else { spell_out_exit(editor, holder) };
            let mut copier = Copier::within(copies);
            slice.sort_unstable();
            for &rank in &*slice {
                copier.copy_inst(editor, order[rank as usize].0, Position::Before(exit));
            }
            let state = copier.state(editor, state);
            editor.set_state(exit, state);
        }
        for &(inst, _) in order.iter().filter(|it| candidates[it.1].is_some()) {
            editor.remove(inst);
        }
    }
}
