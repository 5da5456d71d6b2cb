//! Guesses which values are allocations that only a call keeps from being removed. It only steers
//! the policy, so a wrong guess costs code size or an allocation, and never correctness.

use rustc_hash::FxHashSet;

use crate::analysis::{Frequencies, Summaries};
use crate::dataflow::Order;
use crate::ir::{ArgUse, Block, Editor, Field, Inst, Op, SideTable, Value};

#[derive(Default)]
pub(super) struct Allocations {
    /// For each value that may be an allocation, its *root*: the value before any boxing or refinement.
    roots: SideTable<Value, Option<Value>>,
    /// For each root, the frequency of the hottest instruction that leaks it, whatever is inlined.
    leaks: SideTable<Value, Option<f32>>,
    /// The fields that may hold an allocation.
    fields: FxHashSet<Field>,
}

impl Allocations {
    pub(super) fn find(
        &mut self,
        editor: &Editor<'_>,
        order: &Order<Block>,
        frequencies: &Frequencies,
        summaries: &Summaries,
    ) {
        self.roots.reset(editor.value_bound());
        self.leaks.reset(editor.value_bound());
        self.fields.clear();
        // The second sweep sees the allocations that back edges pass. A guess needs no fixpoint.
        for &block in [order.reverse_postorder(); 2].into_iter().flatten() {
            for inst in editor.insts(block) {
                self.follow(editor, inst, summaries);
                self.note_leaks(editor, inst, frequencies.block(block), summaries);
            }
            for &edge in editor.edges(block) {
                for (&param, &arg) in
                    editor.params(editor.target(edge)).iter().zip(editor.edge_args(edge))
                {
                    if self.is_allocation(arg) {
                        self.roots[param] = Some(param);
                    }
                }
            }
        }
    }

    /// Whether a value may be an allocation that leaks less often than this.
    pub(super) fn may_go(&self, value: Value, frequency: f32) -> bool {
        self.roots[value].is_some_and(|root| self.leaks[root] < Some(frequency))
    }

    /// Whether scalar replacement may tell the code that a closure call or an indirect one runs.
    pub(super) fn may_know_code(&self, editor: &Editor<'_>, call: Inst) -> bool {
        match editor.op(call) {
            Op::CallClosure(..) => self.is_allocation(editor.args(call)[0]),
            Op::CallIndirect(_) => editor.defining_inst(editor.args(call)[0]).is_some_and(|load| {
                editor.op(load).field().is_some() && self.is_allocation(editor.args(load)[0])
            }),
            _ => false,
        }
    }

    fn is_allocation(&self, value: Value) -> bool {
        self.roots[value].is_some()
    }

    fn follow(&mut self, editor: &Editor<'_>, inst: Inst, summaries: &Summaries) {
        let (module, args) = (editor.module(), editor.args(inst));
        let is_new = match editor.op(inst) {
            Op::New(layout) => {
                for (field, &arg) in module.given_fields(layout).zip(args) {
                    self.note_store(field, arg);
                }
                !module.layout(layout).is_never_virtual()
            }
            Op::Store(field) | Op::StoreElement(field) | Op::Fill(field) | Op::AddField(field) => {
                return self.note_store(field, args[args.len() - 1]);
            }
            Op::Load(field) | Op::LoadElement(field) => {
                self.is_allocation(args[0]) && self.fields.contains(&field)
            }
            Op::Box(tag) | Op::BoxPair(tag) if module.tag(tag).is_allocated() => true,
            Op::Box(_) | Op::Unbox(_) | Op::Assume(_) | Op::GuardType(_) => {
                let result = editor.result(inst).filter(|&result| editor.repr(result).is_managed());
                return result.into_iter().for_each(|it| self.roots[it] = self.roots[args[0]]);
            }
            Op::Select => args[1..].iter().any(|&arg| self.is_allocation(arg)),
            Op::Call(callee, _) => summaries.of(callee).returns_created(),
            _ => false,
        };
        for result in editor.results(inst).filter(|&it| is_new && editor.repr(it).is_managed()) {
            self.roots[result] = Some(result);
        }
    }

    fn note_store(&mut self, field: Field, value: Value) {
        if self.is_allocation(value) {
            self.fields.insert(field);
        }
    }

    fn note_leaks(
        &mut self,
        editor: &Editor<'_>,
        inst: Inst,
        frequency: f32,
        summaries: &Summaries,
    ) {
        let (module, op) = (editor.module(), editor.op(inst));
        for (position, &arg) in editor.args(inst).iter().enumerate() {
            let Some(root) = self.roots[arg] else { continue };
            let leaks = match op {
                Op::Return | Op::Throw | Op::StoreGlobal(_) => true,
                Op::Host(host_op, _) => {
                    let param = module.host_op(host_op).param(position);
                    param.is_some_and(|param| param.usage() == ArgUse::CAPTURED)
                }
                Op::Call(callee, _) if module.body(callee).is_none() => {
                    summaries.of(callee).param(position).own() == ArgUse::CAPTURED
                }
                _ => false,
            };
            if leaks && self.leaks[root] < Some(frequency) {
                self.leaks[root] = Some(frequency);
            }
        }
    }
}
