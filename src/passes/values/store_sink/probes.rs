//! Loads that only check the type of what a location holds, as before a store that must not add a key.
//!
//! ```text
//! old = load p.x                        branch waits, passed, probe
//! guard_type any<table> old      =>   probe:
//!                                       old = load p.x
//!                                       guard_type any<table> old
//! ```
//!
//! If every value that is stored there passes the guard, such a *probe* need not see a delayed store. It is
//! skipped while one waits.

use crate::ir::{Editor, Function, Inst, Module, Op, SideTable, Type, Value};

#[derive(Clone, Copy, Debug)]
pub(super) struct Probe {
    pub(super) load: Inst,
    pub(super) guard: Inst,
    /// What the guard accepts.
    pub(super) ty: Type,
}

impl Probe {
    /// The probe that starts with this load, unless something else [uses](Uses) its values.
    pub(super) fn at(function: &Function, load: Inst) -> Option<Self> {
        let guard = function.next_inst(load)?;
        let Op::GuardType(ty) = function.op(guard) else { return None };
        let is_of_load = function.result(load) == Some(function.args(guard)[0]);
        (is_of_load && function.state_of(guard).is_some()).then_some(Self { load, guard, ty })
    }

    /// The guard, and each `rely` on its result that follows at once.
    fn tail(self, function: &Function) -> impl Iterator<Item = Inst> {
        let checked = function.result(self.guard);
        let relies = move |&inst: &Inst| {
            matches!(function.op(inst), Op::Rely(_)) && Some(function.args(inst)[0]) == checked
        };
        std::iter::successors(Some(self.guard), move |&it| function.next_inst(it).filter(relies))
    }

    pub(super) fn last(self, function: &Function) -> Inst {
        self.tail(function).last().unwrap_or(self.guard)
    }

    /// Whether nothing outside the probe uses its values.
    pub(super) fn is_closed(self, function: &Function, uses: &Uses) -> bool {
        let count = |inst| function.result(inst).map_or(0, |value| uses.0[value] as usize);
        count(self.load) == 1 && count(self.guard) == self.tail(function).count() - 1
    }
}

/// How often each value is used. Frame states that no instruction has any more count too.
#[derive(Default)]
pub(super) struct Uses(SideTable<Value, u32>);

impl Uses {
    pub(super) fn count(&mut self, editor: &Editor<'_>) {
        self.0.reset(editor.value_bound());
        let args = editor.all_insts().flat_map(|inst| editor.args(inst));
        let edges = editor.blocks().flat_map(|block| editor.edges(block));
        let passed = edges.flat_map(|&edge| editor.edge_args(edge));
        for value in args.chain(passed).copied().chain(editor.held_values()) {
            self.0[value] += 1;
        }
    }
}

/// A type of the value that rests on no guard, since `guard_relax` may widen one later.
pub(super) fn inherent_type(function: &Function, module: &Module, value: Value) -> Type {
    let value = function.unrefined(value);
    match function.defining_inst(value).map(|inst| function.op(inst)) {
        Some(Op::Box(tag)) => Type::any(tag),
        Some(Op::New(layout)) => module.layout_type(layout),
        _ if function.as_const(value).is_some() => function.type_of(value),
        _ => function.repr(value).into(),
    }
}
