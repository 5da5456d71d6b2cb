//! Arithmetic on demands, and the choice among the types that a host can test.
//!
//! Within the pass every type is an `any` of declared tags, so that a demand can cross `box` and
//! `unbox` and equal sets of values compare equal.

use std::cmp::Reverse;

use crate::ir::{Category, Module, Repr, TagSet, Type};

#[derive(Clone, Copy, Debug)]
pub(super) struct Types<'a> {
    pub(super) module: &'a Module,
    /// Every value: the demand of a use that relies on nothing.
    pub(super) top: Type,
    exact_tags: bool,
}

impl<'a> Types<'a> {
    pub(super) fn new(module: &'a Module, exact_tags: bool) -> Self {
        Self { module, top: Type::any(module.possible_tags(Type::ANY)), exact_tags }
    }

    /// The values that have no reference count.
    pub(super) fn uncounted(self) -> Type {
        Type::any(self.top.tags() - self.module.counted_tags())
    }

    /// A managed type in the form that the pass works on.
    #[inline]
    pub(super) fn normal(self, ty: Type) -> Type {
        if ty.repr() == Repr::Any && ty.layout().is_none() {
            return Type::any(ty.tags() & self.top.tags());
        }
        let tags = self.module.possible_tags(ty);
        Type::any(tags)
            .with_layout(ty.layout().filter(|_| !(tags & self.module.object_tags()).is_empty()))
    }

    /// Undoes [`normal`](Self::normal), for a value of this representation.
    pub(super) fn in_repr(self, ty: Type, repr: Repr) -> Type {
        let ty = ty.with_repr(repr);
        if self.module.is_subtype(repr.into(), ty) {
            repr.into()
        } else {
            ty.with_tags(self.module.possible_tags(ty))
        }
    }

    #[inline]
    pub(super) fn fits(self, ty: Type, bound: Type) -> bool {
        ty.tags().is_subset(bound.tags())
            && (bound.layout().is_none() || self.module.is_subtype(ty, bound))
    }

    #[inline]
    pub(super) fn meet(self, left: Type, right: Type) -> Type {
        match (left.layout(), right.layout()) {
            (None, None) => Type::any(left.tags() & right.tags()),
            _ => self.module.meet(left, right),
        }
    }

    /// The join of the lattice of types: widens `ty` to hold `other`, and says whether it had to.
    #[inline]
    pub(super) fn widen(self, ty: &mut Type, other: Type) -> bool {
        let is_wider = !self.fits(other, *ty);
        if is_wider {
            *ty = self.module.join(*ty, other);
        }
        is_wider
    }

    /// What must still be demanded of a value that is `known` to have a type, for it to meet `bound`.
    #[inline]
    pub(super) fn residue(self, bound: Type, known: Type) -> Type {
        if self.fits(known, bound) {
            return self.top;
        }
        let tags = bound.tags() | (self.top.tags() - known.tags());
        if bound.layout().is_none() {
            return Type::any(tags);
        }
        let known_objects =
            known.with_tags(known.tags() & bound.tags() & self.module.object_tags());
        let layout = bound.layout().filter(|_| !self.fits(known_objects, bound));
        self.normal(Type::any(tags).with_layout(layout))
    }

    /// The union of those sets of `category` that `ty` falls in.
    pub(super) fn within(self, category: Category, ty: Type) -> Type {
        let category = self.module.category(category);
        self.normal(
            Type::any(category.widen(ty.tags()))
                .with_layout(ty.layout().filter(|_| category.has_layouts())),
        )
    }

    /// The widest test that accepts all of `tested`, and that proves `bound` of a value whose type is
    /// `known`. `None` if `known` proves it already.
    pub(super) fn widest_test(self, tested: Type, known: Type, bound: Type) -> Option<Type> {
        if self.fits(known, bound) {
            return None;
        }
        if known == self.top && bound == tested {
            return Some(tested);
        }
        let suffices =
            |&test: &Type| self.fits(self.meet(test, known), bound) && self.fits(tested, test);
        let in_category = |tags: TagSet, has_layouts: bool| {
            let by_layout =
                bound.layout().filter(|_| has_layouts).map(|_| self.normal(bound.with_tags(tags)));
            [Some(Type::any(tags)), by_layout].into_iter().flatten().find(suffices)
        };
        let categories = self.module.categories().map(|category| self.module.category(category));
        let found = match categories.len() {
            0 => in_category(tested.tags(), true),
            _ => categories
                .filter_map(|category| {
                    let tags =
                        if self.exact_tags { tested.tags() } else { category.widen(tested.tags()) };
                    in_category(tags, category.has_layouts())
                })
                .min_by_key(|test| (Reverse(test.tags().len()), test.layout().is_some())),
        };
        // A host that counts references can tell cheaply whether a value has a count.
        let is_offered = self.module.counts_references() && !self.exact_tags;
        let uncounted = Some(self.uncounted()).filter(|test| is_offered && suffices(test));
        let wider =
            uncounted.filter(|it| found.is_none_or(|found| it.tags().len() > found.tags().len()));
        Some(wider.or(found).unwrap_or(tested))
    }
}
