//! Folds on `ref` and `any` values: boxes, type tests and identity.

use super::{Fold, Folded, Site, same_or_not, to, truth};
use crate::ir::{Cond, Const, Field, Function, Module, Op, Storage, Tag, Type, Value, ValueDef};

/// Whether every value of the type `known` has the type `tested`, or none does.
#[inline]
pub(crate) fn test_type(module: &Module, known: Type, tested: Type) -> Option<bool> {
    if module.is_subtype(known, tested) {
        return Some(true);
    }
    module.is_uninhabited(module.meet(known, tested)).then_some(false)
}

/// A supertype of `known`, as wide as possible, on which a test for `tested` still gives `has`.
pub(crate) fn deciding_type(module: &Module, known: Type, tested: Type, has: bool) -> Type {
    let widest = if has { tested } else { other_tags(module, tested) };
    if module.is_subtype(known, widest) { widest } else { known }
}

/// The values whose tag no value of `ty` has.
pub(crate) fn other_tags(module: &Module, ty: Type) -> Type {
    let whole = Type::of(ty.repr());
    whole.with_tags(module.possible_tags(whole) - module.possible_tags(ty))
}

/// The type of a `ref` or `any` result, for the operations that derive it from their arguments'.
#[inline]
pub(crate) fn result_type(module: &Module, op: Op, arg: impl Fn(usize) -> Type) -> Option<Type> {
    Some(match op {
        Op::Box(tag) | Op::BoxPair(tag) => Type::any(tag).with_layout(arg(0).layout()),
        Op::Unbox(tag) => Type::REF.with_tags(tag).with_layout(arg(0).layout()),
        Op::GuardType(ty) | Op::Assume(ty) => module.meet(arg(0), ty),
        Op::GuardValue => module.meet(arg(0), arg(1)),
        Op::Select => module.join(arg(1), arg(2)),
        _ => return None,
    })
}

/// Whether relaxing a guard could take a value out of `needed`, a supertype of its type.
pub(crate) fn guard_may_be_behind(
    function: &Function,
    module: &Module,
    value: Value,
    needed: Type,
) -> bool {
    let certain = match function.def(value) {
        ValueDef::Const(_) => return false,
        ValueDef::Param(block, _) if block == function.entry() => return false,
        ValueDef::Param(..) => Type::of(needed.repr()),
        ValueDef::Result(inst, _) => match function.op(inst) {
            Op::New(_) | Op::Call(..) => return false,
            Op::Box(tag) | Op::BoxPair(tag) => Type::any(tag),
            Op::Unbox(tag) => Type::REF.with_tags(tag),
            Op::Load(field) | Op::LoadElement(field) => module.field(field).ty(),
            Op::LoadGlobal(global) => module.global(global).ty(),
            _ => Type::of(needed.repr()),
        },
    };
    !module.is_subtype(certain, needed)
}

impl<'a> Site<'a> {
    pub(super) fn tagged(self, op: Op, operand: Value) -> Option<Folded> {
        let known = self.function.type_of(operand);
        match op {
            Op::Box(tag) => self.boxed_again(tag, operand, None),
            Op::UnboxSecond(tag) => {
                let (_, words) = self.boxed(operand).filter(|boxed| boxed.0 == tag)?;
                to(words[1]).map(Folded::from)
            }
            Op::Unbox(tag) => {
                let payload = self.boxed(operand).filter(|boxed| boxed.0 == tag)?.1[0];
                // A guard on the box may have learned a layout that the payload's type lacks.
                let wanted = Type::of(self.function.repr(payload)).with_layout(known.layout());
                self.module.is_subtype(self.function.type_of(payload), wanted).then_some(())?;
                to(payload).map(Folded::from)
            }
            Op::IsType(tested) => self.is_type(operand, tested),
            Op::HasLayout(layout) => {
                // Null is undefined here, so the answer need only hold for objects.
                let (object, wanted) = (self.module.object_tags(), self.module.layout_type(layout));
                let has = test_type(self.module, known.with_tags(known.tags() & object), wanted)?;
                (!has || !self.module.layout(layout).is_changing()).then_some(())?;
                Some(self.relying(truth(has)?, operand, known))
            }
            // What relied on the refined value now relies on the operand, so no `rely` is needed.
            Op::GuardType(tested) => match test_type(self.module, known, tested)? {
                true => to(operand).map(Folded::from),
                false => Some(self.relying(
                    Fold::Fails,
                    operand,
                    deciding_type(self.module, known, tested, false),
                )),
            },
            Op::Assume(claimed) if self.module.is_subtype(known, claimed) => {
                to(operand).map(Folded::from)
            }
            Op::Rely(needed) => {
                let is_needless = self.module.is_subtype(known, needed)
                    && !guard_may_be_behind(self.function, self.module, operand, needed);
                is_needless.then_some(Fold::Nothing.into())
            }
            _ => None,
        }
    }

    /// A box of what was unboxed from one value is that value.
    pub(super) fn boxed_again(
        self,
        tag: Tag,
        first: Value,
        second: Option<Value>,
    ) -> Option<Folded> {
        let source =
            |word, op| self.made_by(word).filter(|made| made.0 == op).map(|made| made.1[0]);
        let (boxed, needed) = (source(first, Op::Unbox(tag))?, Type::any(tag));
        second.is_none_or(|it| source(it, Op::UnboxSecond(tag)) == Some(boxed)).then_some(())?;
        self.module.is_subtype(self.function.type_of(boxed), needed).then_some(())?;
        Some(self.relying(to(boxed)?, boxed, needed))
    }

    fn relying(self, fold: Fold, value: Value, needed: Type) -> Folded {
        let is_needed = guard_may_be_behind(self.function, self.module, value, needed);
        Folded { fold, relies: is_needed.then_some((value, needed)) }
    }

    fn is_type(self, operand: Value, tested: Type) -> Option<Folded> {
        let known = self.function.type_of(operand);
        if let Some(has) = test_type(self.module, known, tested) {
            let needed = deciding_type(self.module, known, tested, has);
            return Some(self.relying(truth(has)?, operand, needed));
        }
        let (Op::Select, &[condition, if_true, if_false]) = self.made_by(operand)? else {
            return None;
        };
        let [on_true, on_false] = [if_true, if_false].map(|option| {
            let known = self.function.type_of(option);
            let is_certain = !guard_may_be_behind(self.function, self.module, option, known);
            test_type(self.module, known, tested).filter(|_| is_certain)
        });
        (on_true? != on_false?).then_some(())?;
        same_or_not(condition, on_true?).map(Folded::from)
    }

    /// The tag and the words that a value was boxed from.
    fn boxed(self, value: Value) -> Option<(Tag, &'a [Value])> {
        match self.made_by(self.function.unrefined(value))? {
            (Op::Box(tag) | Op::BoxPair(tag), words) => Some((tag, words)),
            _ => None,
        }
    }

    pub(super) fn identity(self, cond: Cond, left: Value, right: Value) -> Option<Folded> {
        let (op, equal) = (Op::Compare(cond), cond == Cond::Eq);
        let (left_root, right_root) =
            (self.function.unrefined(left), self.function.unrefined(right));
        let is_new = |value| matches!(self.made_by(value), Some((Op::New(_), _)));
        let fold = match (self.function.as_const(left), self.function.as_const(right)) {
            _ if left_root == right_root => truth(equal),
            (Some(_), Some(_)) => truth(!equal),
            (Some(_), None) => Some(Fold::Becomes(op, right, Some(left.into()))),
            (None, Some(Const::Null | Const::Tag(_))) => {
                let only = self.function.type_of(right);
                let tested = if equal { only } else { other_tags(self.module, only) };
                Some(Fold::Becomes(Op::IsType(tested), left, None))
            }
            (None, constant) if is_new(left_root) && (constant.is_some() || is_new(right_root)) => {
                truth(!equal)
            }
            _ => match (self.boxed(left), self.boxed(right)) {
                (Some(left), Some(right)) if left.0 != right.0 => truth(!equal),
                // Boxed floats compare by their bits, unlike raw ones.
                (Some((_, &[left])), Some((_, &[right])))
                    if !self.function.repr(left).is_float() =>
                {
                    Some(Fold::Becomes(op, left, Some(right.into())))
                }
                _ => None,
            },
        };
        fold.map(Folded::from)
    }

    /// The value that `new` was given for an immutable field, or for the immutable element at `index`.
    pub(super) fn given_to_new(
        self,
        field: Field,
        object: Value,
        index: Option<Value>,
    ) -> Option<Fold> {
        let decl = self.module.field(field);
        if decl.is_mutable() {
            return None;
        }
        let (Op::New(layout), given) = self.made_by(self.function.unrefined(object))? else {
            return None;
        };
        let required = self.module.required_fields(layout);
        let value = match index {
            None => given[required.iter().position(|&own| own == field)?],
            Some(_) if self.module.immutable_elements(layout) != Some(field) => return None,
            Some(index) => {
                *given[required.len()..].get(usize::try_from(self.function.as_int(index)?).ok()?)?
            }
        };
        if let Some(constant) = self.function.as_const(value) {
            return to(decl.storage().stored(constant));
        }
        let is_whole = decl.storage() == Storage::Full(self.function.repr(value));
        to(Some(value).filter(|_| is_whole)?)
    }
}
