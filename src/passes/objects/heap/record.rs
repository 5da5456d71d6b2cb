//! What the sweep knows of one object at one point.

use super::shape::{Part, ShapeSet};
use crate::ir::{Block, Inst, Layout, Module, Op, Type, entity};
use crate::passes::values::fold::test_type;

entity!(
    /// An abstract object: the latest instance of an allocation, or the one that a join makes of several.
    pub(in crate::passes::objects) struct Object "o"
);

entity!(
    /// One object at one block with several predecessors.
    pub(in crate::passes::objects) struct JoinId "join"
);

/// What an object may be when it is not virtual.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::passes::objects) struct Real {
    /// Its type, as an `any`. It never rests on a guard, since guards may be relaxed later.
    pub(in crate::passes::objects) ty: Type,
    /// Whether it may be an object that the plan does not allocate. Such an object exists as only a
    /// `ref` or only an `any`, so a `box` or an `unbox` of it must really run. An object that the
    /// plan allocates is kept in both representations.
    pub(in crate::passes::objects) foreign: bool,
}

impl Real {
    pub(in crate::passes::objects) const UNKNOWN: Real = Real { ty: Type::ANY, foreign: true };

    pub(in crate::passes::objects) fn own(module: &Module, layout: Layout) -> Self {
        Self { ty: module.layout_type(layout).with_repr(Type::ANY.repr()), foreign: false }
    }

    pub(in crate::passes::objects) fn of_type(module: &Module, ty: Type) -> Self {
        Self {
            ty: Type::any(module.possible_tags(ty)).with_layout(ty.layout()),
            foreign: module.may_be_object(ty),
        }
    }

    pub(in crate::passes::objects) fn join(self, module: &Module, other: Option<Real>) -> Self {
        other.map_or(self, |other| Self {
            ty: module.join(self.ty, other.ty),
            foreign: self.foreign || other.foreign,
        })
    }

    /// The result of a test, if the type decides it.
    pub(in crate::passes::objects) fn answer(self, module: &Module, test: Op) -> Option<bool> {
        let (Op::IsType(ty) | Op::GuardType(ty)) = test else { return None };
        test_type(module, self.ty, ty.with_repr(self.ty.repr()))
    }
}

/// The alternatives that an object may be at run time: virtual in one of some shapes, or real.
/// With more than one it is *conditional*, and a selector says which.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::passes::objects) struct Form {
    pub(in crate::passes::objects) shapes: ShapeSet,
    pub(in crate::passes::objects) real: Option<Real>,
}

impl Form {
    pub(in crate::passes::objects) fn real(real: Real) -> Self {
        Self { shapes: ShapeSet::EMPTY, real: Some(real) }
    }

    #[inline]
    pub(in crate::passes::objects) fn is_conditional(self) -> bool {
        self.shapes.has_several() || (!self.shapes.is_empty() && self.real.is_some())
    }

    /// Whether an access may have to go to memory. An access through null is undefined, so a real
    /// alternative that can only be null does not count.
    #[inline]
    pub(in crate::passes::objects) fn may_be_real_object(self, module: &Module) -> bool {
        self.real.is_some_and(|real| module.may_be_object(real.ty))
    }

    /// The form that allows the alternatives of both, or `None` if it would have too many shapes.
    pub(in crate::passes::objects) fn join(self, module: &Module, other: Form) -> Option<Form> {
        let shapes = other.shapes.iter().try_fold(self.shapes, ShapeSet::with)?;
        Some(Form {
            shapes,
            real: self.real.map(|real| real.join(module, other.real)).or(other.real),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::passes::objects) enum Status {
    /// Virtual in one of the form's shapes, or, if the form allows, leaked.
    Virtual,
    /// It exists, has the form's one shape, and no outside code can reach it.
    Private,
    /// Outside code can reach it. If the form has a shape, what cannot change is still known.
    Leaked,
    /// This block gave the object another name, and guessed that this name is no longer used.
    Moved(Block),
}

/// A part that holds an object which the sweep follows. Any other part is a plain variable.
#[derive(Clone, Copy, Debug)]
pub(in crate::passes::objects) struct Link {
    pub(in crate::passes::objects) part: Part,
    pub(in crate::passes::objects) object: Object,
    /// The owner exists, but this store is put off, since nothing has read the part yet.
    pub(in crate::passes::objects) deferred: bool,
    /// The store that made it, for remarks.
    pub(in crate::passes::objects) by: Option<Inst>,
}

impl PartialEq for Link {
    fn eq(&self, other: &Self) -> bool {
        (self.part, self.object, self.deferred) == (other.part, other.object, other.deferred)
    }
}

/// What is known of one object at one point.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::passes::objects) struct Record<'a> {
    pub(in crate::passes::objects) status: Status,
    pub(in crate::passes::objects) form: Form,
    /// Sorted by part.
    pub(in crate::passes::objects) links: &'a [Link],
    /// The other names that it may have while it is virtual. An entry counts only as long as the other
    /// object is virtual too, and lists this one.
    pub(in crate::passes::objects) aliases: &'a [Object],
    /// The last join that set its form or its aliases.
    pub(in crate::passes::objects) join: Option<JoinId>,
}

impl<'a> Record<'a> {
    /// An object of which nothing is known.
    pub(in crate::passes::objects) const LOST: Record<'static> =
        Record::plain(Status::Leaked, Form { shapes: ShapeSet::EMPTY, real: Some(Real::UNKNOWN) });

    pub(in crate::passes::objects) const fn plain(status: Status, form: Form) -> Self {
        Self { status, form, links: &[], aliases: &[], join: None }
    }

    #[inline]
    pub(in crate::passes::objects) fn is_virtual(&self) -> bool {
        self.status == Status::Virtual
    }

    #[inline]
    pub(in crate::passes::objects) fn is_conditional(&self) -> bool {
        self.is_virtual() && self.form.is_conditional()
    }

    /// What it may be at run time. The known shape of a real object is not a virtual alternative.
    pub(in crate::passes::objects) fn alternatives(&self) -> Form {
        if self.is_virtual() { self.form } else { Form { shapes: ShapeSet::EMPTY, ..self.form } }
    }

    #[inline]
    pub(in crate::passes::objects) fn link(&self, part: Part) -> Option<&'a Link> {
        let links = self.links;
        links.binary_search_by_key(&part, |link| link.part).ok().map(|position| &links[position])
    }
}
