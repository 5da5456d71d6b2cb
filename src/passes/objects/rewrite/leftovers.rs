//! What the steps leave for when the variables are solved: blocks to split, and code that has
//! turned out needless.

use smallvec::SmallVec;

use crate::ir::{Block, Editor, EntitySet, Inst, Topic, Value};
use crate::passes::values::fold::{Fold, fold};

/// `if condition { arm }`, whose branch stands in the middle of a block until that is split.
pub(super) struct Diamond {
    pub(super) branch: Inst,
    pub(super) arm: Block,
    /// For each result: its placeholder, its value after the arm, and its value otherwise.
    pub(super) results: SmallVec<[[Value; 3]; 2]>,
}

#[derive(Default)]
pub(super) struct Leftovers {
    pub(super) diamonds: Vec<Diamond>,
    /// The stores of materializations, which are needless if they store the default.
    pub(super) fills: Vec<Inst>,
    /// Instructions that were made in case something needs them.
    pub(super) speculative: Vec<Inst>,
    /// Whether a step has made a call, which may stand before a `catch`.
    pub(super) has_new_calls: bool,
    guards: Vec<Inst>,
    used: EntitySet<Value>,
}

impl Leftovers {
    /// Forgets what an interrupted rewrite has left.
    pub(super) fn clear(&mut self) {
        self.diamonds.clear();
        self.fills.clear();
        self.speculative.clear();
    }

    /// Splits the blocks at the diamonds, last first, so that each instruction moves to a new block once.
    pub(super) fn split_diamonds(&mut self, editor: &mut Editor<'_>) {
        if std::mem::take(&mut self.has_new_calls) || !self.diamonds.is_empty() {
            editor.hoist_catches();
        }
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

    /// Removes what the plan has made needless. Instructions from `first_new` on are the rewrite's.
    pub(super) fn tidy(&mut self, editor: &mut Editor<'_>, first_new: usize) {
        for store in self.fills.drain(..) {
            let field = editor.op(store).field().expect("a store has a field");
            let stored = editor.resolve(*editor.args(store).last().expect("a store has a value"));
            if editor.as_const(stored) == Some(editor.module().field(field).default()) {
                editor.remove(store);
            }
        }
        self.guards.extend(editor.insts_about(Topic::PlainGuard));
        for guard in self.guards.drain(..) {
            drop_if_passing(editor, guard, guard.index() >= first_new);
        }
        if self.speculative.is_empty() {
            return;
        }
        editor.apply_replacements();
        self.used.clear();
        for inst in editor.all_insts() {
            editor.for_each_use(inst, |value| _ = self.used.insert(value));
        }
        for inst in self.speculative.drain(..) {
            if editor.results(inst).all(|result| !self.used.contains(result)) {
                editor.remove(inst);
            }
        }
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
