//! The hook with which a host folds its own operations.

use std::fmt;

use smallvec::SmallVec;

use crate::ir::{
    Const, Editor, Error, Function, HostOp, Inst, Module, NewInst, Op, Position, Type, Value,
};

/// Folds host operations, for every pass that folds. Any `Fn(&mut FoldSite)` is one. Give it to
/// [`Options::with_host_fold`](crate::passes::Options::with_host_fold).
///
/// ```
/// use unheap::ir::{Const, HostOp};
/// use unheap::passes::{FoldSite, HostFold};
///
/// struct Powers {
///     power: HostOp,
/// }
///
/// impl HostFold for Powers {
///     fn fold(&self, site: &mut FoldSite<'_, '_>) {
///         if site.op() == self.power && site.as_const(1) == Some(Const::from(1.0)) {
///             let base = site.args()[0];
///             site.replace_with(&[base]);
///         }
///     }
/// }
/// ```
pub trait HostFold: Send + Sync {
    /// Looks at one use of a host operation, and may [replace](FoldSite::replace_with) it.
    fn fold(&self, site: &mut FoldSite<'_, '_>);
}

impl<F: Fn(&mut FoldSite<'_, '_>) + Send + Sync> HostFold for F {
    fn fold(&self, site: &mut FoldSite<'_, '_>) {
        self(site);
    }
}

impl fmt::Debug for dyn HostFold {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("HostFold")
    }
}

/// One use of a host operation, as a [`HostFold`] sees it.
#[derive(Debug)]
pub struct FoldSite<'a, 'f> {
    editor: &'a mut Editor<'f>,
    inst: Inst,
    op: HostOp,
    emitted: SmallVec<[Inst; 8]>,
    relied_on: SmallVec<[(Value, Type); 2]>,
    replacement: Option<SmallVec<[Value; 2]>>,
}

impl FoldSite<'_, '_> {
    /// The operation.
    pub fn op(&self) -> HostOp {
        self.op
    }

    /// Its arguments.
    pub fn args(&self) -> &[Value] {
        self.editor.args(self.inst)
    }

    /// The declarations.
    pub fn module(&self) -> &Module {
        self.editor.module()
    }

    /// The function, to see how an argument was made. Ask [`has_type`](Self::has_type) for types.
    pub fn function(&self) -> &Function {
        self.editor
    }

    /// The constant that the argument at this position is.
    pub fn as_const(&self, position: usize) -> Option<Const> {
        self.editor.as_const(*self.args().get(position)?)
    }

    /// Whether the argument at this position is known to have a type. If so, a replacement is taken
    /// to rely on that, and guard relaxation will keep it true.
    pub fn has_type(&mut self, position: usize, ty: Type) -> bool {
        let has = |&arg: &Value| self.module().is_subtype(self.editor.type_of(arg), ty);
        let arg = self.args().get(position).copied().filter(has);
        self.relied_on.extend(arg.filter(|_| ty.repr().is_managed()).map(|arg| (arg, ty)));
        arg.is_some()
    }

    /// The value of a constant.
    pub fn constant(&mut self, constant: impl Into<Const>) -> Value {
        self.editor.constant(constant)
    }

    /// Emits `op` just before the host operation, and gives its result. An `op` with an effect or
    /// without a result makes the run end with an error.
    pub fn emit(&mut self, op: Op, args: &[Value]) -> Value {
        let new = NewInst::new(op, args).made_from(self.editor, self.inst);
        let inst = self.editor.insert(Position::Before(self.inst), new);
        let has_effect = !self.editor.effects(inst, self.editor.module()).is_removable();
        if let (Some(value), false) = (self.editor.result(inst), has_effect) {
            self.emitted.push(inst);
            return value;
        }
        let fault = if has_effect { "has an effect" } else { "has no result" };
        self.editor.fail(Error::new(format!("a fold cannot emit `{}`, which {fault}", op.name())));
        self.editor.remove(inst);
        self.editor.constant(false)
    }

    /// Removes the operation with all its effects, and gives its results these values.
    pub fn replace_with(&mut self, results: &[Value]) {
        self.replacement = Some(results.into());
    }
}

/// What a hook has made of one site.
pub(in crate::passes) struct Proposal {
    /// The instructions that it has inserted before the operation.
    pub(in crate::passes) emitted: SmallVec<[Inst; 8]>,
    /// The arguments for which [`FoldSite::has_type`] answered yes, with those types.
    pub(in crate::passes) relied_on: SmallVec<[(Value, Type); 2]>,
    pub(in crate::passes) replacement: Option<SmallVec<[Value; 2]>>,
}

impl dyn HostFold {
    /// Shows the hook an instruction that runs `op`.
    pub(in crate::passes) fn propose(
        &self,
        editor: &mut Editor<'_>,
        inst: Inst,
        op: HostOp,
    ) -> Proposal {
        let (emitted, relied_on) = Default::default();
        let mut site = FoldSite { editor, inst, op, emitted, relied_on, replacement: None };
        self.fold(&mut site);
        let FoldSite { emitted, relied_on, replacement, .. } = site;
        Proposal { emitted, relied_on, replacement }
    }
}
