//! What a host says of a layout and of a field.

use crate::ir::{Const, HeapClass, Layout, Storage, Tag, Type};

/// The shape of an object, apart from its fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LayoutDecl {
    pub(super) name: String,
    pub(super) parent: Option<Layout>,
    pub(super) tag: Option<Tag>,
    pub(super) open: bool,
    pub(super) changing: bool,
    pub(super) identity: bool,
    pub(super) never_virtual: bool,
    pub(super) counted: bool,
    pub(super) watched: bool,
    pub(super) destructor: bool,
}

impl LayoutDecl {
    /// A closed, stable layout of objects with identity, tagged `object`.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            parent: None,
            tag: None,
            open: false,
            changing: false,
            identity: true,
            never_virtual: false,
            counted: false,
            watched: false,
            destructor: false,
        }
    }

    /// Makes it a sublayout, which inherits the parent's fields, tag and marks.
    pub fn with_parent(self, parent: Layout) -> Self {
        Self { parent: Some(parent), ..self }
    }

    /// Sets the tag of its objects, whose payload must be `ref`.
    pub fn with_tag(self, tag: Tag) -> Self {
        Self { tag: Some(tag), ..self }
    }

    /// Lets it have optional fields, which come and go and keep their order of addition.
    pub fn open(self) -> Self {
        Self { open: true, ..self }
    }

    /// Lets its objects change to and from it with `set_layout`. No type may name it, as the claim
    /// would go stale: test it with `has_layout`. It adds no required fields.
    pub fn changing(self) -> Self {
        Self { changing: true, ..self }
    }

    /// Says that nothing compares its objects or changes one that is shared, so that one object may
    /// become two.
    pub fn without_identity(self) -> Self {
        Self { identity: false, ..self }
    }

    /// Keeps each of its allocations where it is, as a finalizer needs.
    pub fn never_virtual(self) -> Self {
        Self { never_virtual: true, ..self }
    }

    /// Says that its objects have a reference count. All other layouts of its tag must then be
    /// counted too, and it is an error if one was declared uncounted.
    pub fn counted(self) -> Self {
        Self { counted: true, ..self }
    }

    /// Says that the program can tell when one of its objects dies, as through a weak reference, or
    /// whether one [is shared](super::Passing::ReadsCount). It is then counted and never virtual.
    /// Declare it before any function is optimized.
    pub fn watched(self) -> Self {
        Self { watched: true, ..self.counted().never_virtual() }
    }

    /// Says that freeing one of its objects has an effect, which makes it [watched](Self::watched).
    /// The destructor may read the object's fields and do input and output, and nothing else.
    pub fn with_destructor(self) -> Self {
        Self { destructor: true, ..self.watched() }
    }

    /// Whether its objects have a reference count.
    pub fn is_counted(&self) -> bool {
        self.counted
    }

    /// Whether the program can tell when one of its objects dies, or whether one is shared.
    pub fn is_watched(&self) -> bool {
        self.watched
    }

    /// Whether freeing one of its objects has an effect.
    pub fn has_destructor(&self) -> bool {
        self.destructor
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The layout that it extends.
    pub fn parent(&self) -> Option<Layout> {
        self.parent
    }

    /// The tag of its objects.
    pub fn tag(&self) -> Tag {
        self.tag.unwrap_or(Tag::OBJECT)
    }

    /// Whether it may have optional fields.
    pub fn is_open(&self) -> bool {
        self.open
    }

    /// Whether `set_layout` may change objects to and from it.
    pub fn is_changing(&self) -> bool {
        self.changing
    }

    /// Whether its objects have identity.
    pub fn has_identity(&self) -> bool {
        self.identity
    }

    /// Whether its allocations must stay where they are.
    pub fn is_never_virtual(&self) -> bool {
        self.never_virtual
    }
}

/// What part of an object a field is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FieldRole {
    /// One value that is always there.
    Plain,
    /// The immutable `ptr` that makes an object a closure: the function that calling it runs.
    Code,
    /// One value of an open layout, present or absent.
    Optional,
    /// A `ref` that does not keep its object alive. Only `load_weak` and `store_weak` touch it.
    Weak,
    /// The number of elements: given to `new`, not negative, and never stored.
    Length,
    /// A counter, from zero, of the elements that the host has initialized. It restricts no access.
    InitializedLength,
    /// All the elements.
    Elements,
}

/// A field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldDecl {
    pub(super) name: String,
    pub(super) role: FieldRole,
    pub(super) storage: Storage,
    pub(super) ty: Type,
    pub(super) default: Const,
    pub(super) mutable: bool,
    pub(super) group: HeapClass,
    // Set by the module.
    pub(in crate::ir) class: HeapClass,
    pub(super) layout: Layout,
    pub(super) position: u32,
}

impl FieldDecl {
    /// A mutable field that starts as false, zero or null. Storing a value outside its type is
    /// undefined. The module widens the type to hold the default, unless the field is required.
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self {
            name: name.into(),
            role: FieldRole::Plain,
            storage: Storage::Full(ty.repr()),
            ty,
            default: Const::zero(ty.repr()),
            mutable: true,
            group: HeapClass::ALL,
            class: HeapClass::ALL,
            layout: Layout::from_index(0),
            position: 0,
        }
    }

    /// A mutable field with this storage, such as a narrow one.
    pub fn stored_as(name: impl Into<String>, storage: Storage) -> Self {
        Self { storage, ..Self::new(name, storage.repr().into()) }
    }

    /// The field that holds a closure's function. A layout has at most one.
    pub fn code(name: impl Into<String>) -> Self {
        Self { role: FieldRole::Code, ..Self::new(name, Type::PTR).immutable() }
    }

    /// Sets the value that it starts with, or that an absent optional field reads as.
    pub fn with_default(self, default: impl Into<Const>) -> Self {
        Self { default: default.into(), ..self }
    }

    /// Puts its leaf in this class instead of directly under the root.
    pub fn in_class(self, group: HeapClass) -> Self {
        Self { group, ..self }
    }

    /// Makes it required: given to `new`, and never changed. An array's elements may be, as those of
    /// a tuple or a string are.
    pub fn immutable(self) -> Self {
        Self { mutable: false, ..self }
    }

    /// Makes it an optional field of an open layout.
    pub fn optional(self) -> Self {
        Self { role: FieldRole::Optional, ..self }
    }

    /// Makes it weak: a `ref` that starts as null, and is null again once its object has died. If that
    /// may be counted, the type must name a [watched](LayoutDecl::watched) layout.
    pub fn weak(self) -> Self {
        Self { role: FieldRole::Weak, ..self }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What part of an object it is.
    #[inline]
    pub fn role(&self) -> FieldRole {
        self.role
    }

    /// How it is held in memory.
    #[inline]
    pub fn storage(&self) -> Storage {
        self.storage
    }

    /// The type of a load from it.
    #[inline]
    pub fn ty(&self) -> Type {
        self.ty
    }

    /// The value that it starts with.
    pub fn default(&self) -> Const {
        self.default
    }

    /// Whether it may change after `new`.
    #[inline]
    pub fn is_mutable(&self) -> bool {
        self.mutable
    }

    /// Whether `new` takes its value.
    #[inline]
    pub fn is_required(&self) -> bool {
        !self.mutable || self.role == FieldRole::Length
    }

    /// Its own leaf among the heap classes, once it is declared.
    #[inline]
    pub fn class(&self) -> HeapClass {
        self.class
    }

    /// The layout that declares it, once it is declared.
    #[inline]
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// Its index in [`Module::fixed_fields`](super::Module::fixed_fields) of every layout that has it.
    /// Optional fields, weak ones and elements have none.
    #[inline]
    pub fn position(&self) -> Option<usize> {
        self.is_fixed().then_some(self.position as usize)
    }

    pub(super) fn is_fixed(&self) -> bool {
        !matches!(self.role, FieldRole::Optional | FieldRole::Weak | FieldRole::Elements)
    }
}
