//! What a module declares about reference counts. `docs/ir.md` has the whole contract.

use super::{HostOpDecl, Module};
use crate::ir::error::ensure;
use crate::ir::{
    Const, Error, FieldDecl, FieldRole, Function, HeapClass, Inst, Op, Tag, TagSet, Type,
};

/// How a host operation takes an argument that is counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Passing {
    /// The caller keeps it alive until the operation ends.
    #[default]
    Borrowed,
    /// The caller hands over a reference, whether the operation returns or throws.
    Owned,
    /// Owned, and the operation may work in place if that reference is the only one. Working in
    /// place only saves time, so optimized code may find the object unshared where the original
    /// function shares it.
    Reused,
    /// Owned, and the program can tell whether that reference is the only one. The parameter's type
    /// must name a [watched](super::LayoutDecl::watched) layout.
    ReadsCount,
}

impl Passing {
    /// Whether the caller hands over a reference.
    pub fn is_owned(self) -> bool {
        self != Passing::Borrowed
    }

    /// Whether the operation looks at the count.
    pub fn reads_count(self) -> bool {
        matches!(self, Passing::Reused | Passing::ReadsCount)
    }
}

/// Who owns the arguments and results of a function. In the *standard* convention, which is the
/// default, the function borrows every argument and its caller owns every result.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Convention {
    /// Sorted.
    owned_params: Vec<usize>,
    /// Pairs of a result and the parameter that it borrows from, sorted.
    lenders: Vec<(usize, usize)>,
}

static STANDARD: Convention = Convention::standard();

impl Convention {
    /// The standard convention.
    pub const fn standard() -> Self {
        Self { owned_params: Vec::new(), lenders: Vec::new() }
    }

    /// Makes the caller hand over a reference to the argument at this position.
    pub fn with_owned_param(mut self, position: usize) -> Self {
        if let Err(place) = self.owned_params.binary_search(&position) {
            self.owned_params.insert(place, position);
        }
        self
    }

    /// Says that a result comes without a reference: it is the borrowed argument at position `param`,
    /// or something that this argument holds through counted objects when the call returns.
    pub fn with_borrowed_result(mut self, result: usize, param: usize) -> Self {
        match self.lenders.binary_search_by_key(&result, |pair| pair.0) {
            Ok(place) => self.lenders[place].1 = param,
            Err(place) => self.lenders.insert(place, (result, param)),
        }
        self
    }

    /// Whether it is the standard convention.
    pub fn is_standard(&self) -> bool {
        *self == STANDARD
    }

    /// Whether the caller hands over a reference to the argument at this position.
    pub fn owns_param(&self, position: usize) -> bool {
        self.owned_params.binary_search(&position).is_ok()
    }

    /// The parameter that the result at this position borrows from, unless the caller owns it.
    pub fn lender(&self, result: usize) -> Option<usize> {
        let place = self.lenders.binary_search_by_key(&result, |pair| pair.0).ok()?;
        Some(self.lenders[place].1)
    }

    pub(super) fn check(&self, name: &str, params: &[Type], results: &[Type]) -> Result<(), Error> {
        let is_managed =
            |types: &[Type], at: usize| types.get(at).is_some_and(|ty| ty.repr().is_managed());
        for &position in &self.owned_params {
            ensure!(
                is_managed(params, position),
                "parameter {position} of `{name}` is owned, so it must be a `ref` or an `any`"
            );
        }
        for &(result, param) in &self.lenders {
            ensure!(
                is_managed(results, result),
                "result {result} of `{name}` is borrowed, so it must be a `ref` or an `any`"
            );
            ensure!(
                is_managed(params, param) && !self.owns_param(param),
                "result {result} of `{name}` can borrow only from a `ref` or `any` parameter that is borrowed"
            );
        }
        Ok(())
    }
}

/// Reference counts.
impl Module {
    /// Makes the objects of a tag counted. This is how the built-in tag `object` becomes so. It must
    /// come before any layout of the tag.
    pub fn count_tag(&mut self, tag: Tag) -> Result<(), Error> {
        self.check(tag)?;
        if self.counted_tags.contains(tag) {
            return Ok(());
        }
        let name = self.tag(tag).name();
        ensure!(
            self.object_tags.contains(tag),
            "tag `{name}` is counted, so its payload must be `ref`"
        );
        if let Some(other) = self.layouts().find(|&layout| self.layout(layout).tag() == tag) {
            let other = self.layout(other).name();
            return Err(Error::new(format!(
                "tag `{name}` cannot be counted, since its layout `{other}` is not"
            )));
        }
        let has_tag = |default: Const| self.possible_tags(self.const_type(default)).contains(tag);
        ensure!(
            !self.fields().any(|field| has_tag(self.field(field).default())),
            "tag `{name}` cannot be counted, since the default of a field may have it"
        );
        let holds_weakly = |field: &FieldDecl| {
            field.role() == FieldRole::Weak && self.possible_tags(field.ty()).contains(tag)
        };
        ensure!(
            !self.fields().any(|field| holds_weakly(self.field(field))),
            "tag `{name}` cannot be counted, since a weak field may have it"
        );
        self.counted_tags = self.counted_tags | tag;
        self.tags[tag.index()] = self.tag(tag).clone().counted();
        Ok(())
    }

    /// The tags whose objects have a reference count.
    #[inline]
    pub fn counted_tags(&self) -> TagSet {
        self.counted_tags
    }

    /// Whether any tag is counted.
    #[inline]
    pub fn counts_references(&self) -> bool {
        !self.counted_tags.is_empty()
    }

    /// Whether a value of this type can be a counted object.
    #[inline]
    pub fn may_be_counted(&self, ty: Type) -> bool {
        !(self.possible_tags(ty) & self.counted_tags).is_empty()
    }

    /// Whether any layout is [watched](super::LayoutDecl::watched).
    #[inline]
    pub(crate) fn has_watched_layouts(&self) -> bool {
        self.has_watched_layouts
    }

    /// Whether any host operation [looks at a count](Passing::reads_count).
    pub(crate) fn has_count_readers(&self) -> bool {
        self.has_count_readers
    }

    /// The convention of a function: that of the declaration with its name, or else the standard one.
    pub fn convention_of(&self, function: &Function) -> &Convention {
        self.find_func(function.name()).map_or(&STANDARD, |func| self.func(func).convention())
    }

    pub(super) fn note_watched_layout(&mut self) {
        if !std::mem::replace(&mut self.has_watched_layouts, true) {
            for op in self.host_ops() {
                self.host_ops[op.index()] = self.ordered_with_destructors(self.host_op(op).clone());
            }
        }
    }

    /// Makes an operation an effect if it can tell when a watched object dies, so that no pass drops
    /// it or merges two of them.
    pub(super) fn ordered_with_destructors(&self, decl: HostOpDecl) -> HostOpDecl {
        let reads_count = decl.all_params().any(|param| param.passing() == Passing::ReadsCount);
        let observes = reads_count || self.may_alias(HeapClass::IO, decl.reads());
        match self.has_watched_layouts && observes && decl.writes().is_empty() {
            true => decl.with_writes(&[HeapClass::IO]),
            false => decl,
        }
    }
}

impl Op {
    /// Whether it is a `copy` or `fill` of `ref`s or `any`s, which no counted function has.
    pub(crate) fn writes_references(self, module: &Module) -> bool {
        matches!(self, Op::Fill(field) | Op::Copy(field, _) if module.field(field).ty().repr().is_managed())
    }
}

/// Reference counts.
impl Function {
    /// Whether an instruction takes over a reference to its argument at this position.
    pub(crate) fn takes_over(&self, inst: Inst, position: usize, module: &Module) -> bool {
        match self.op(inst) {
            Op::New(_) | Op::StoreGlobal(_) | Op::PutStack(_) | Op::Throw | Op::Release => true,
            Op::Store(_) | Op::AddField(_) => position == 1,
            Op::StoreElement(_) => position == 2,
            Op::Return => module.convention_of(self).lender(position).is_none(),
            Op::Call(callee, _) => module.func(callee).convention().owns_param(position),
            Op::Host(op, _) => {
                module.host_op(op).param(position).is_some_and(|param| param.passing().is_owned())
            }
            _ => false,
        }
    }

    /// Whether an instruction must keep its order with the deaths of watched objects: it can tell
    /// which have died, or has an effect as their destructors do.
    pub(crate) fn is_effect(&self, inst: Inst, module: &Module) -> bool {
        let op = self.op(inst);
        matches!(op, Op::LoadWeak(_) | Op::StoreWeak(_))
            || op.is_call() && !self.effects(inst, module).is_removable()
    }

    /// Whether a host operation looks at the count of its argument at this position.
    pub(crate) fn reads_count(&self, inst: Inst, position: usize, module: &Module) -> bool {
        let Op::Host(op, _) = self.op(inst) else { return false };
        module.host_op(op).param(position).is_some_and(|param| param.passing().reads_count())
    }

    /// The position of the argument that a result of a call or a host operation borrows from.
    pub fn lender(&self, call: Inst, result: usize, module: &Module) -> Option<usize> {
        match self.op(call) {
            Op::Call(callee, _) => module.func(callee).convention().lender(result),
            Op::Host(op, _) => module.host_op(op).lender(result),
            _ => None,
        }
    }
}
