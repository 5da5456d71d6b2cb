//! Removes the instructions and block parameters that nothing needs.
//!
//! ```text
//! loop(i, sum):                      loop(i):
//!   next = add sum, i                  j = add i, 1
//!   j = add i, 1                 =>    more = lt j, n
//!   more = lt j, n                     branch more, loop(j), done
//!   branch more, loop(j, next), done
//! ```
//!
//! It marks what the instructions with an effect use, through parameters and frame states, and
//! sweeps the rest, so a cycle that only feeds itself goes too. Guards, `rely` and allocations of a
//! layout that is never virtual have effects. Each instruction, frame and recipe is visited once.
//!
//! Marking is reachability along the definitions that the IR already records, so it needs neither a
//! lattice nor the index of uses that the sparse solver would build.

use crate::analysis::{Cfg, FirstUses};
use crate::ir::{Editor, Function, Inst, Module, Op, SideTable, Value, ValueDef};
use crate::passes::manager::counted;
use crate::passes::{Chores, Context, Outcome, Pass, Remark, Role};
use crate::tables::Frugal;

/// The pass `dce`: removes unused instructions and block parameters.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Dce;

impl Dce {
    /// The pass.
    pub fn new() -> Self {
        Self
    }
}

impl Pass for Dce {
    fn name(&self) -> &'static str {
        "dce"
    }

    fn description(&self) -> &'static str {
        "removes unused instructions and block parameters"
    }

    fn role(&self) -> Role {
        Role::cleanup(Chores::DEAD_CODE).creating(Chores::NONE)
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        let editor = &mut *editor.batch();
        if !context.work(editor.inst_count()) {
            return;
        }
        let cfg = context.cfg(editor);
        context.with_scratch(|marks: &mut Marks, context| {
            marks.mark(editor, editor.module(), &cfg);
            if context.work(marks.removable.len()) {
                marks.sweep(editor, context);
            }
        });
    }
}

#[derive(Default)]
struct Marks {
    values: SideTable<Value, bool>,
    first_uses: FirstUses,
    /// Marked values whose definitions have not been looked at.
    worklist: Vec<Value>,
    /// The instructions that stay only if a result is used.
    removable: Vec<Inst>,
}

#[inline]
fn is_removable(function: &Function, module: &Module, inst: Inst) -> bool {
    match function.op(inst) {
        Op::New(layout) => !module.layout(layout).is_never_virtual(),
        _ => function.effects(inst, module).is_removable(),
    }
}

impl Marks {
    fn mark(&mut self, function: &Function, module: &Module, cfg: &Cfg) {
        self.values.reset(function.value_bound());
        self.first_uses.clear(function);
        self.removable.clear();
        for block in function.blocks() {
            for inst in function.insts(block) {
                if is_removable(function, module, inst) {
                    self.removable.add(inst);
                } else {
                    // Its results count as marked, so that no use of one comes back to it.
                    function.results(inst).for_each(|result| self.values[result] = true);
                    self.mark_uses(function, inst);
                }
            }
        }
        while let Some(value) = self.worklist.pop() {
            match function.def(value) {
                ValueDef::Result(inst, _) => self.mark_uses(function, inst),
                ValueDef::Param(block, position) => {
                    let incoming = cfg.incoming(block).iter();
                    for arg in incoming.map(|&edge| function.edge_args(edge)[position]) {
                        mark_value(&mut self.values, &mut self.worklist, arg);
                    }
                }
                ValueDef::Const(_) => {}
            }
        }
    }

    #[inline(always)]
    fn mark_uses(&mut self, function: &Function, inst: Inst) {
        let Self { values, worklist, first_uses, .. } = self;
        first_uses.for_each_input(function, inst, |value| mark_value(values, worklist, value));
    }

    /// Removes what is not marked. Dead instructions may use each other, so removing them all is
    /// one decision.
    fn sweep(&mut self, editor: &mut Editor<'_>, context: &mut Context) {
        let is_dead = |value: Value| !self.values[value];
        self.removable.retain(|&inst| editor.results(inst).all(is_dead));
        let params = editor.blocks().skip(1).flat_map(|block| editor.params(block));
        let params = params.filter(|&&param| is_dead(param)).count();
        if self.removable.len() + params == 0 || !context.decide() {
            return;
        }
        for &inst in &self.removable {
            editor.remove_handler(inst);
            editor.remove(inst);
        }
        if params > 0 {
            editor.remove_params(is_dead);
        }
        context.remark(|| {
            let message = format!(
                "removed {} and {} that nothing used",
                counted(self.removable.len(), "instruction"),
                counted(params, "parameter")
            );
            Remark::new(Outcome::Done, "unused", None, message)
        });
    }
}

#[inline]
fn mark_value(is_marked: &mut SideTable<Value, bool>, worklist: &mut Vec<Value>, value: Value) {
    if !std::mem::replace(&mut is_marked[value], true) {
        worklist.push(value);
    }
}
