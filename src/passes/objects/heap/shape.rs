//! Shapes: what is known at compile time about the structure of an object.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::ir::{Entity, Field, FieldDecl, FieldRole, Func, Layout, Module, Op, Store, entity};
use crate::passes::objects::sparse::{Index, Indexes};
use crate::tables::wipe;

/// The most shapes that one object may choose among at run time.
const MAX_SHAPES: usize = 4;
/// The first shapes are found by comparison, so that most functions never hash one.
const FEW_SHAPES: usize = 8;
/// The most optional fields of a shape. Each addition copies the list.
pub(in crate::passes::objects) const MAX_PRESENT: usize = 128;

/// One field or element of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::passes::objects) enum Part {
    Field(Field),
    /// With its [encoded](Index::encode) index.
    Element(Field, u32),
}

impl Part {
    #[inline]
    pub(in crate::passes::objects) fn field(self) -> Field {
        let (Part::Field(field) | Part::Element(field, _)) = self;
        field
    }

    #[inline]
    pub(in crate::passes::objects) fn decl(self, module: &Module) -> &FieldDecl {
        module.field(self.field())
    }

    /// The index of an element.
    #[inline]
    pub(in crate::passes::objects) fn index(self) -> Option<Index> {
        if let Part::Element(_, number) = self { Some(Index::decode(number)) } else { None }
    }

    /// Whether it is the length of immutable elements. `new` and recipes must state that as a constant,
    /// and so cannot take it from its variable, which a join may have made a block parameter.
    #[inline]
    pub(in crate::passes::objects) fn counts_given_elements(self, module: &Module) -> bool {
        let decl = self.decl(module);
        decl.role() == FieldRole::Length && module.immutable_elements(decl.layout()).is_some()
    }
}

/// Everything about an object but the values of its parts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::passes::objects) struct Shape {
    pub(in crate::passes::objects) layout: Layout,
    pub(in crate::passes::objects) frozen: bool,
    /// The length of an array whose elements are followed one by one.
    pub(in crate::passes::objects) length: Option<u32>,
    /// For a sparse array, the few elements that are followed. Some may lie past its length.
    pub(in crate::passes::objects) sparse: Indexes,
    /// A closure's function, where it is a constant.
    pub(in crate::passes::objects) code: Option<Func>,
    /// The optional fields, in the order of their addition.
    pub(in crate::passes::objects) present: SmallVec<[Field; 4]>,
}

impl Shape {
    pub(in crate::passes::objects) fn new(layout: Layout) -> Self {
        Self {
            layout,
            frozen: false,
            length: None,
            sparse: Indexes::new(),
            code: None,
            present: SmallVec::new(),
        }
    }

    /// Whether the layout has the field. An optional field may still be absent.
    #[inline]
    pub(in crate::passes::objects) fn admits(&self, module: &Module, field: Field) -> bool {
        module.is_sublayout(self.layout, module.field(field).layout())
    }

    #[inline]
    pub(in crate::passes::objects) fn has(&self, module: &Module, part: Part) -> bool {
        match part {
            Part::Field(field) if module.field(field).role() == FieldRole::Optional => {
                self.present.contains(&field)
            }
            Part::Field(field) => self.admits(module, field),
            Part::Element(field, index) => {
                self.admits(module, field)
                    && self
                        .length
                        .map_or_else(|| self.sparse.contains(&index), |length| index < length)
            }
        }
    }

    /// Whether it is an array of which only some elements, if any, are followed.
    #[inline]
    pub(in crate::passes::objects) fn is_sparse(&self, module: &Module) -> bool {
        self.length.is_none() && module.array(self.layout).is_some()
    }

    /// How many of its elements are at keys.
    #[inline]
    pub(in crate::passes::objects) fn key_count(&self) -> u32 {
        self.sparse.iter().filter(|&&it| matches!(Index::decode(it), Index::Key(_))).count() as u32
    }

    /// Whether it has a variable for [`Index::Rest`].
    #[inline]
    pub(in crate::passes::objects) fn has_rest(&self) -> bool {
        self.sparse.last() == Some(&Index::Rest.encode())
    }

    /// The number of its elements that are followed.
    #[inline]
    pub(in crate::passes::objects) fn element_count(&self) -> u32 {
        self.length.unwrap_or(self.sparse.len() as u32)
    }

    /// The number of its [parts](Self::parts).
    #[inline]
    pub(in crate::passes::objects) fn size(&self, module: &Module) -> usize {
        module.fixed_fields(self.layout).len() + self.element_count() as usize + self.present.len()
    }

    /// Its parts, in the order in which a materialization or an exit fills them. Optional fields come
    /// last, because a host may rearrange an empty array part when it adds a field.
    pub(in crate::passes::objects) fn parts<'s>(
        &'s self,
        module: &'s Module,
    ) -> impl Iterator<Item = Part> {
        let parts = |fields: &'s [Field]| fields.iter().map(|&field| Part::Field(field));
        let count = self.element_count();
        let array = if count == 0 { None } else { module.array(self.layout) };
        let elements = array.into_iter().flat_map(move |array| {
            let index = |at: u32| self.sparse.get(at as usize).copied().unwrap_or(at);
            (0..count).map(move |at| Part::Element(array.elements(), index(at)))
        });
        parts(module.fixed_fields(self.layout)).chain(elements).chain(parts(&self.present))
    }

    /// The result of a test that the shape decides.
    pub(in crate::passes::objects) fn answer(&self, module: &Module, test: Op) -> bool {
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

    /// The shape that an operation leaves, or `None` for an operation that changes no shape.
    fn after(&self, module: &Module, op: Op) -> Option<Self> {
        Some(match op {
            Op::AddField(field) if !self.present.contains(&field) && self.admits(module, field) => {
                Self {
                    present: self.present.iter().copied().chain([field]).collect(),
                    sparse: self.sparse.clone(),
                    ..*self
                }
            }
            Op::RemoveField(field) => self.keeping(self.layout, |other| other != field),
            Op::Freeze => Self { frozen: true, ..self.clone() },
            Op::SetLayout(layout) => self
                .keeping(layout, |field| module.is_sublayout(layout, module.field(field).layout())),
            _ => return None,
        })
    }

    fn keeping(&self, layout: Layout, stays: impl Fn(Field) -> bool) -> Self {
        Self {
            layout,
            present: self.present.iter().copied().filter(|&field| stays(field)).collect(),
            sparse: self.sparse.clone(),
            ..*self
        }
    }
}

entity!(
    /// An interned [`Shape`].
    pub(in crate::passes::objects) struct ShapeId "shape"
);

impl ShapeId {
    /// The value of a conditional object's selector: its shape, or zero if it is real.
    pub(in crate::passes::objects) fn selector(shape: Option<Self>) -> i32 {
        shape.map_or(0, |shape| shape.index() as i32 + 1)
    }
}

/// The shapes of one function.
#[derive(Default)]
pub(in crate::passes::objects) struct Shapes {
    list: Store<ShapeId, Shape>,
    /// Those after the first few.
    ids: FxHashMap<Shape, ShapeId>,
}

impl Shapes {
    pub(in crate::passes::objects) fn clear(&mut self) {
        self.list.clear();
        wipe(&mut self.ids);
    }

    #[inline]
    pub(in crate::passes::objects) fn get(&self, id: ShapeId) -> &Shape {
        &self.list[id]
    }

    #[inline]
    pub(in crate::passes::objects) fn each(
        &self,
        set: ShapeSet,
    ) -> impl Iterator<Item = &Shape> + Clone {
        set.iter().map(|id| self.get(id))
    }

    fn find(&self, shape: &Shape) -> Option<ShapeId> {
        let position = self.list.iter().take(FEW_SHAPES).position(|other| other == shape);
        position.map(ShapeId::from_index).or_else(|| self.ids.get(shape).copied())
    }

    pub(in crate::passes::objects) fn intern(&mut self, shape: Shape) -> ShapeId {
        self.find(&shape).unwrap_or_else(|| {
            if self.list.len() >= FEW_SHAPES {
                self.ids.insert(shape.clone(), self.list.next_key());
            }
            self.list.add(shape)
        })
    }

    /// The shape that an operation leaves.
    pub(in crate::passes::objects) fn apply(
        &mut self,
        module: &Module,
        id: ShapeId,
        op: Op,
    ) -> ShapeId {
        self.get(id).after(module, op).map_or(id, |shape| self.intern(shape))
    }

    /// The result of an earlier [`apply`](Self::apply).
    pub(in crate::passes::objects) fn applied(
        &self,
        module: &Module,
        id: ShapeId,
        op: Op,
    ) -> ShapeId {
        let after = self.get(id).after(module, op);
        after.map_or(id, |shape| self.find(&shape).expect("the sweep has applied the operation"))
    }

    /// A bound on the parts of any object.
    pub(in crate::passes::objects) fn largest_size(&self, module: &Module) -> usize {
        MAX_SHAPES.min(self.list.len())
            * self.list.iter().map(|shape| shape.size(module)).max().unwrap_or(0)
    }

    /// The number of parts, summed over the shapes.
    #[inline]
    pub(in crate::passes::objects) fn size(&self, module: &Module, set: ShapeSet) -> usize {
        self.each(set).map(|shape| shape.size(module)).sum()
    }

    #[inline]
    pub(in crate::passes::objects) fn any_has(
        &self,
        module: &Module,
        set: ShapeSet,
        part: Part,
    ) -> bool {
        set.iter().any(|id| self.get(id).has(module, part))
    }

    /// Whether one conditional object may have all these shapes. Where the selected shape lacks a
    /// part, that part's variable holds the default. So a filled sparse array cannot merge with a
    /// dense one, whose element variables would hold the default and not the fill.
    pub(in crate::passes::objects) fn can_share_variables(
        &self,
        module: &Module,
        set: ShapeSet,
    ) -> bool {
        self.each(set).filter(|shape| shape.has_rest()).all(|filled| {
            let array = module.array(filled.layout);
            self.each(set)
                .all(|other| other.length.is_none() || module.array(other.layout) != array)
        })
    }

    /// The parts that any of the shapes has, once each.
    pub(in crate::passes::objects) fn parts(
        &self,
        module: &Module,
        set: ShapeSet,
    ) -> SmallVec<[Part; 8]> {
        let mut parts = SmallVec::new();
        for (position, id) in set.iter().enumerate() {
            let is_new = |&part: &Part| {
                !set.iter().take(position).any(|earlier| self.get(earlier).has(module, part))
            };
            // `for_each` runs a chain of iterators much faster than `extend` does.
            self.get(id).parts(module).filter(is_new).for_each(|part| parts.push(part));
        }
        parts
    }
}

/// A few shapes, sorted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::passes::objects) struct ShapeSet([Option<ShapeId>; MAX_SHAPES]);

impl ShapeSet {
    pub(in crate::passes::objects) const EMPTY: Self = Self([None; MAX_SHAPES]);

    #[inline]
    pub(in crate::passes::objects) fn of(id: ShapeId) -> Self {
        let mut set = Self::EMPTY;
        set.0[0] = Some(id);
        set
    }

    #[inline]
    pub(in crate::passes::objects) fn iter(self) -> impl Iterator<Item = ShapeId> + Clone {
        self.0.into_iter().map_while(|id| id)
    }

    #[inline]
    pub(in crate::passes::objects) fn is_empty(self) -> bool {
        self.0[0].is_none()
    }

    #[inline]
    pub(in crate::passes::objects) fn has_several(self) -> bool {
        self.0[1].is_some()
    }

    #[inline]
    pub(in crate::passes::objects) fn single(self) -> Option<ShapeId> {
        self.0[0].filter(|_| !self.has_several())
    }

    /// The set with one more shape, or `None` if there is no room for it.
    pub(in crate::passes::objects) fn with(mut self, id: ShapeId) -> Option<Self> {
        let position = self.0.iter().position(|other| other.is_none_or(|other| other >= id))?;
        if self.0[position] != Some(id) {
            self.0[position..].rotate_right(1);
            if self.0[position].replace(id).is_some() {
                return None;
            }
        }
        Some(self)
    }

    pub(in crate::passes::objects) fn filter_map(
        self,
        change: impl FnMut(ShapeId) -> Option<ShapeId>,
    ) -> Self {
        let changed = self.iter().filter_map(change);
        changed.fold(Self::EMPTY, |set, id| set.with(id).expect("it has no more than before"))
    }
}
