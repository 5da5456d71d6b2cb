//! The order on types.

use super::Module;
use crate::ir::error::ensure;
use crate::ir::{Const, Error, Layout, Repr, Tag, TagSet, Type};

/// Types.
impl Module {
    /// The tags that a value of this type can have. A type that is not managed has none.
    #[inline(always)]
    pub fn possible_tags(&self, ty: Type) -> TagSet {
        let universe = match ty.repr() {
            Repr::Any => self.declared_tags,
            Repr::Ref => self.ref_tags,
            _ => return TagSet::EMPTY,
        };
        match ty.layout() {
            Some(layout) => ty.tags() & ((universe - self.object_tags) | self.layout(layout).tag()),
            None => ty.tags() & universe,
        }
    }

    /// Whether a value of this type can be an object.
    #[inline]
    pub fn may_be_object(&self, ty: Type) -> bool {
        !(self.possible_tags(ty) & self.object_tags).is_empty()
    }

    /// Whether no value has this type.
    pub fn is_uninhabited(&self, ty: Type) -> bool {
        ty.repr().is_managed() && self.possible_tags(ty).is_empty()
    }

    /// Whether every value of `narrow` has the type `wide`.
    #[inline]
    pub fn is_subtype(&self, narrow: Type, wide: Type) -> bool {
        narrow == wide || wide == Type::of(narrow.repr()) || self.is_narrower(narrow, wide)
    }

    fn is_narrower(&self, narrow: Type, wide: Type) -> bool {
        let tags = self.possible_tags(narrow);
        narrow.repr() == wide.repr()
            && tags.is_subset(wide.tags())
            && wide.layout().is_none_or(|wanted| {
                (tags & self.object_tags).is_empty()
                    || (tags.is_subset(self.possible_tags(wide))
                        && narrow.layout().is_some_and(|layout| self.is_sublayout(layout, wanted)))
            })
    }

    /// The narrowest type that holds the values of both, which have one representation.
    pub fn join(&self, left: Type, right: Type) -> Type {
        if left == right || left == Type::of(left.repr()) {
            return left;
        }
        if right == Type::of(left.repr()) {
            return right;
        }
        let layout = match (self.may_be_object(left), self.may_be_object(right)) {
            (false, false) => None,
            (true, false) => left.layout(),
            (false, true) => right.layout(),
            (true, true) => left.layout().zip(right.layout()).and_then(|(left, right)| {
                self.ancestors(left).find(|&ancestor| self.is_sublayout(right, ancestor))
            }),
        };
        left.with_tags(self.possible_tags(left) | self.possible_tags(right)).with_layout(layout)
    }

    /// The type of the values that both hold, which have one representation.
    #[inline]
    pub fn meet(&self, left: Type, right: Type) -> Type {
        let adds_nothing = left == right || right == Type::of(left.repr());
        if adds_nothing { left } else { self.intersect(left, right) }
    }

    fn intersect(&self, left: Type, right: Type) -> Type {
        if left.layout().is_none() && right.layout().is_none() {
            return left.with_tags(self.possible_tags(left) & right.tags());
        }
        let mut tags = self.possible_tags(left) & self.possible_tags(right);
        let layout = match (left.layout(), right.layout()) {
            // A sublayout is declared after its ancestors.
            (Some(left), Some(right)) if !self.is_sublayout(left.max(right), left.min(right)) => {
                tags = tags - self.object_tags;
                None
            }
            (left, right) => left.max(right),
        };
        left.with_tags(tags).with_layout(layout.filter(|_| !(tags & self.object_tags).is_empty()))
    }

    /// A constant's type.
    pub fn const_type(&self, constant: Const) -> Type {
        match constant {
            Const::Null => Type::REF.with_tags(Tag::NULL),
            Const::Tag(tag) => Type::any(tag),
            Const::Outside(outside) => self.outside(outside).ty(),
            _ => constant.repr().into(),
        }
    }

    #[inline]
    pub(crate) fn check_type(&self, ty: Type) -> Result<(), Error> {
        ty.layout().map_or(Ok(()), |layout| self.check_named_layout(layout))
    }

    fn check_named_layout(&self, layout: Layout) -> Result<(), Error> {
        self.check(layout)?;
        let decl = self.layout(layout);
        ensure!(
            !decl.is_changing(),
            "no type may name `{}`, a changing layout: test it with `has_layout`",
            decl.name()
        );
        Ok(())
    }

    #[inline]
    pub(crate) fn check_const(&self, constant: Const) -> Result<(), Error> {
        match constant {
            Const::Func(func) => {
                self.check(func)?;
                ensure!(
                    self.func(func).is_addressable(),
                    "the address of `{}` is taken, so it can be neither internal nor have an owned parameter or a borrowed result",
                    self.func(func).name()
                );
                Ok(())
            }
            Const::Outside(outside) => self.check(outside),
            Const::Tag(tag) => {
                self.check(tag)?;
                let decl = self.tag(tag);
                ensure!(
                    decl.payload().is_none(),
                    "tag `{}` has a payload, so it is no constant: use `box`",
                    decl.name()
                );
                Ok(())
            }
            _ => Ok(()),
        }
    }
}
