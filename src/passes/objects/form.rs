//! What the sweep knows of one object at one point.

use bumpalo::Bump;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::assumptions::JoinId;
use crate::ir::{Block, Field, FieldDecl, FieldRole, Func, Inst, Layout, Module, Op, Type};

/// The most shapes that one object may choose among at run time.
const MAX_SHAPES: usize = 4;
/// This many shapes are found by comparison, and only the rest by hashing.
const FEW_SHAPES: usize = 8;
/// The most optional fields of a shape, since each addition copies the list.
pub(super) const MAX_PRESENT: usize = 128;

/// The latest object of an allocation, or the one that a join makes of several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Object(pub(super) u32);

impl Object {
    #[inline]
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

/// One value in an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Part {
    Field(Field),
    Element(Field, u32),
}

impl Part {
    #[inline]
    pub(super) fn field(self) -> Field {
        let (Part::Field(field) | Part::Element(field, _)) = self;
        field
    }

    #[inline]
    pub(super) fn decl(self, module: &Module) -> &FieldDecl {
        module.field(self.field())
    }
}

/// All of an object that is fixed at compile time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Shape<'a> {
    pub(super) layout: Layout,
    pub(super) frozen: bool,
    /// The length of an array whose elements are followed one by one.
    pub(super) length: Option<u32>,
    /// A closure's function, where it is a constant.
    pub(super) code: Option<Func>,
    /// The optional fields, in the order of their addition.
    pub(super) present: &'a [Field],
}

impl<'a> Shape<'a> {
    /// Whether the field may be named at all, though it may be absent.
    #[inline]
    pub(super) fn admits(&self, module: &Module, field: Field) -> bool {
        module.is_sublayout(self.layout, module.field(field).layout())
    }

    #[inline]
    pub(super) fn has(&self, module: &Module, part: Part) -> bool {
        match part {
            Part::Field(field) if module.field(field).role() == FieldRole::Optional => {
                self.present.contains(&field)
            }
            Part::Field(field) => self.admits(module, field),
            Part::Element(field, index) => {
                self.admits(module, field) && self.length.is_some_and(|length| index < length)
            }
        }
    }

    /// In the order in which an object is filled, here as at an exit: a host may rearrange an empty
    /// array part when it adds a field.
    pub(super) fn parts(self, module: &'a Module) -> impl Iterator<Item = Part> {
        let parts = |fields: &'a [Field]| fields.iter().map(|&field| Part::Field(field));
        let array = module.array(self.layout).zip(self.length);
        let elements = array.into_iter().flat_map(|(array, length)| {
            (0..length).map(move |index| Part::Element(array.elements(), index))
        });
        parts(module.fixed_fields(self.layout)).chain(elements).chain(parts(self.present))
    }

    /// The result of a test that the shape decides.
    pub(super) fn answer(&self, module: &Module, test: Op) -> bool {
        match test {
            Op::IsType(ty) | Op::GuardType(ty) => {
                module.is_subtype(module.layout_type(self.layout).with_repr(ty.repr()), ty)
            }
            Op::HasLayout(layout) => module.is_sublayout(self.layout, layout),
            Op::HasField(field) => self.present.contains(&field),
            Op::IsFrozen => self.frozen,
            _ => unreachable!("{test:?} is no test"),
        }
    }
}

/// An interned [`Shape`]. It is also the selector's value at run time, where zero means real.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ShapeId(pub(super) u32);

pub(super) struct Shapes<'a> {
    arena: &'a Bump,
    list: bumpalo::collections::Vec<'a, Shape<'a>>,
    ids: FxHashMap<Shape<'a>, ShapeId>,
}

impl<'a> Shapes<'a> {
    pub(super) fn new(arena: &'a Bump) -> Self {
        Self { arena, list: bumpalo::collections::Vec::new_in(arena), ids: FxHashMap::default() }
    }

    #[inline]
    pub(super) fn get(&self, id: ShapeId) -> Shape<'a> {
        self.list[id.0 as usize - 1]
    }

    fn find(&self, shape: &Shape<'_>) -> Option<ShapeId> {
        let position = self.list.iter().take(FEW_SHAPES).position(|other| other == shape);
        position
            .map(|position| ShapeId(position as u32 + 1))
            .or_else(|| self.ids.get(shape).copied())
    }

    pub(super) fn intern(&mut self, shape: Shape<'_>) -> ShapeId {
        self.find(&shape).unwrap_or_else(|| {
            let shape = Shape { present: self.arena.alloc_slice_copy(shape.present), ..shape };
            self.list.push(shape);
            let id = ShapeId(self.list.len() as u32);
            if self.list.len() > FEW_SHAPES {
                self.ids.insert(shape, id);
            }
            id
        })
    }

    /// The shape that an operation leaves.
    pub(super) fn after(&mut self, module: &Module, id: ShapeId, op: Op) -> ShapeId {
        let mut shape = self.get(id);
        let mut present = SmallVec::<[Field; 16]>::from_slice(shape.present);
        match op {
            Op::AddField(field) if !present.contains(&field) && shape.admits(module, field) => {
                present.push(field)
            }
            Op::RemoveField(field) => present.retain(|other| *other != field),
            Op::Freeze => shape.frozen = true,
            Op::SetLayout(layout) => {
                shape.layout = layout;
                present.retain(|field| shape.admits(module, *field));
            }
            _ => return id,
        }
        self.intern(Shape { present: &present, ..shape })
    }

    #[inline]
    pub(super) fn any_has(&self, module: &Module, set: ShapeSet, part: Part) -> bool {
        set.iter().any(|id| self.get(id).has(module, part))
    }

    /// The parts that any of the shapes has, once each.
    pub(super) fn parts(&self, module: &Module, set: ShapeSet) -> SmallVec<[Part; 8]> {
        let mut parts = SmallVec::new();
        for (position, id) in set.iter().enumerate() {
            let is_new = |&part: &Part| {
                !set.iter().take(position).any(|earlier| self.get(earlier).has(module, part))
            };
            parts.extend(self.get(id).parts(module).filter(is_new));
        }
        parts
    }
}

/// A few shapes, sorted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ShapeSet {
    ids: [ShapeId; MAX_SHAPES],
    len: u8,
}

impl ShapeSet {
    #[inline]
    pub(super) fn of(id: ShapeId) -> Self {
        let mut set = Self { len: 1, ..Self::default() };
        set.ids[0] = id;
        set
    }

    #[inline]
    pub(super) fn iter(
        self,
    ) -> impl DoubleEndedIterator<Item = ShapeId> + ExactSizeIterator + Clone {
        (0..self.len as usize).map(move |position| self.ids[position])
    }

    #[inline]
    pub(super) fn is_empty(self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(super) fn single(self) -> Option<ShapeId> {
        (self.len == 1).then_some(self.ids[0])
    }

    /// `None` if it is full.
    fn with(mut self, id: ShapeId) -> Option<Self> {
        let len = self.len as usize;
        if let Err(position) = self.ids[..len].binary_search(&id) {
            *self.ids.get_mut(len)? = id;
            self.ids[position..=len].rotate_right(1);
            self.len += 1;
        }
        Some(self)
    }

    pub(super) fn filter_map(self, change: impl FnMut(ShapeId) -> Option<ShapeId>) -> Self {
        let changed = self.iter().filter_map(change);
        changed.fold(Self::default(), |set, id| set.with(id).expect("it has no more than before"))
    }
}

/// What an object may be when it is not virtual.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Real {
    /// As an `any` type. No guard is behind it.
    pub(super) ty: Type,
    /// It may be an object that came as only a `ref` or only an `any`, so `box` and `unbox` must
    /// run. Objects that the rewrite allocates are at hand in both representations.
    pub(super) foreign: bool,
}

impl Real {
    pub(super) const UNKNOWN: Real = Real { ty: Type::ANY, foreign: true };

    pub(super) fn own(module: &Module, layout: Layout) -> Self {
        Self { ty: module.layout_type(layout).with_repr(Type::ANY.repr()), foreign: false }
    }

    pub(super) fn of_type(module: &Module, ty: Type) -> Self {
        Self {
            ty: Type::any(module.possible_tags(ty)).with_layout(ty.layout()),
            foreign: module.may_be_object(ty),
        }
    }

    pub(super) fn join(self, module: &Module, other: Option<Real>) -> Self {
        other.map_or(self, |other| Self {
            ty: module.join(self.ty, other.ty),
            foreign: self.foreign || other.foreign,
        })
    }

    /// The result of a test, if the type decides it.
    pub(super) fn answer(self, module: &Module, test: Op) -> Option<bool> {
        let (Op::IsType(ty) | Op::GuardType(ty)) = test else { return None };
        let ty = ty.with_repr(self.ty.repr());
        if module.is_subtype(self.ty, ty) {
            return Some(true);
        }
        module.is_uninhabited(module.meet(self.ty, ty)).then_some(false)
    }
}

/// The alternatives that an object may be at run time: virtual in one of some shapes, or real.
/// With more than one it is *conditional*, and a selector says which.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Form {
    pub(super) shapes: ShapeSet,
    pub(super) real: Option<Real>,
}

impl Form {
    pub(super) fn real(real: Real) -> Self {
        Self { shapes: ShapeSet::default(), real: Some(real) }
    }

    #[inline]
    pub(super) fn is_conditional(self) -> bool {
        self.shapes.len + u8::from(self.real.is_some()) > 1
    }

    /// Whether an access may have to go to memory. One through a null is undefined, so need not.
    #[inline]
    pub(super) fn may_be_real_object(self, module: &Module) -> bool {
        self.real.is_some_and(|real| module.may_be_object(real.ty))
    }

    /// `None` if that is too many shapes.
    pub(super) fn join(self, module: &Module, other: Form) -> Option<Form> {
        let shapes = other.shapes.iter().try_fold(self.shapes, ShapeSet::with)?;
        Some(Form {
            shapes,
            real: self.real.map(|real| real.join(module, other.real)).or(other.real),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    /// Virtual in one of the form's shapes, or, if the form allows, leaked.
    Virtual,
    /// It exists, has the form's one shape, and no outside code can reach it.
    Private,
    /// Outside code can reach it. If the form has a shape, what cannot change is still known.
    Leaked,
    /// The join at this block gave it another name, and took this one to be dead.
    Moved(Block),
}

/// A part that holds an object which the sweep follows. Any other part is a plain variable.
#[derive(Clone, Copy, Debug)]
pub(super) struct Link {
    pub(super) part: Part,
    pub(super) object: Object,
    /// The owner exists, but this store is put off, since nothing has read the part yet.
    pub(super) deferred: bool,
    /// The store that made it, for remarks.
    pub(super) by: Option<Inst>,
}

impl PartialEq for Link {
    fn eq(&self, other: &Self) -> bool {
        (self.part, self.object, self.deferred) == (other.part, other.object, other.deferred)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Record<'a> {
    pub(super) status: Status,
    pub(super) form: Form,
    /// Sorted by part.
    pub(super) links: &'a [Link],
    /// The last join that set its form.
    pub(super) join: Option<JoinId>,
}

impl<'a> Record<'a> {
    /// An object of which nothing is known.
    pub(super) const LOST: Record<'static> = Record::plain(
        Status::Leaked,
        Form {
            shapes: ShapeSet { ids: [ShapeId(0); MAX_SHAPES], len: 0 },
            real: Some(Real::UNKNOWN),
        },
    );

    pub(super) const fn plain(status: Status, form: Form) -> Self {
        Self { status, form, links: &[], join: None }
    }

    #[inline]
    pub(super) fn is_virtual(&self) -> bool {
        self.status == Status::Virtual
    }

    #[inline]
    pub(super) fn is_conditional(&self) -> bool {
        self.is_virtual() && self.form.is_conditional()
    }

    /// What it may be at run time; a real object's known shape is no alternative.
    pub(super) fn alternatives(&self) -> Form {
        if self.is_virtual() {
            self.form
        } else {
            Form { shapes: ShapeSet::default(), ..self.form }
        }
    }

    #[inline]
    pub(super) fn link(&self, part: Part) -> Option<&'a Link> {
        let links = self.links;
        links.binary_search_by_key(&part, |link| link.part).ok().map(|position| &links[position])
    }
}
