//! Loads that only check the type of what a location holds, as before a store that must not add a key.
//!
//! ```text
//! old = load p.x                        branch waits, passed, probe
//! guard_type any<table> old      =>   probe:
//!                                       old = load p.x
//!                                       guard_type any<table> old
//! ```
//!
//! If every value that is stored there has the type, such a *probe* need not see a delayed store. While one
//! waits, a guard is skipped and an `is_type` is true.

use crate::ir::{Editor, Function, Inst, Module, Op, SideTable, Type, Value};

#[derive(Clone, Copy, Debug)]
pub(super) struct Probe {
    pub(super) load: Inst,
    /// A `guard_type` or an `is_type`.
    pub(super) test: Inst,
    pub(super) ty: Type,
}

impl Probe {
    /// The probe that starts with this load, if it [is closed](Self::is_closed).
    pub(super) fn at(function: &Function, load: Inst) -> Option<Self> {
        let test = function.next_inst(load)?;
        let ty = match function.op(test) {
            Op::GuardType(ty) if function.state_of(test).is_some() => ty,
            Op::IsType(ty) => ty,
            _ => return None,
        };
        (function.result(load) == Some(function.args(test)[0])).then_some(Self { load, test, ty })
    }

    pub(super) fn is_guard(self, function: &Function) -> bool {
        function.op(self.test).is_guard()
    }

    /// Each `rely` on the guard's result that follows at once.
    pub(super) fn relies(self, function: &Function) -> impl Iterator<Item = Inst> {
        let checked = function.result(self.test);
        let following =
            std::iter::successors(function.next_inst(self.test), |&it| function.next_inst(it));
        following.take_while(move |&inst| {
            matches!(function.op(inst), Op::Rely(_)) && Some(function.args(inst)[0]) == checked
        })
    }

    /// Whether nothing outside the probe uses what it loads.
    pub(super) fn is_closed(self, function: &Function, uses: &Uses) -> bool {
        let count = |inst| function.result(inst).map_or(0, |value| uses.0[value] as usize);
        count(self.load) == 1
            && (!self.is_guard(function) || count(self.test) == self.relies(function).count())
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
