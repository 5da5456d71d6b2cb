//! Layouts and their fields. An array's length, initialized length and elements are fields too, so
//! that each has a heap class and the first two need no operations of their own.

use super::Module;
use super::heap::{ClassKind, MAX_TREE_DEPTH};
use crate::ir::error::ensure;
use crate::ir::{Const, Error, Field, HeapClass, Layout, Repr, Storage, Tag, Type};

/// The most fields of a layout, with those it inherits and without the optional ones.
const MAX_FIELDS: usize = 4096;

/// The shape of an object, apart from its fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LayoutDecl {
    name: String,
    parent: Option<Layout>,
    tag: Option<Tag>,
    open: bool,
    changing: bool,
    identity: bool,
    never_virtual: bool,
    counted: bool,
    watched: bool,
    destructor: bool,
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

    /// Says that its objects have a reference count. So then have all others of its tag, and it is an
    /// error if one of those layouts was declared without.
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
    name: String,
    role: FieldRole,
    storage: Storage,
    ty: Type,
    default: Const,
    mutable: bool,
    group: HeapClass,
    // Set by the module.
    pub(in crate::ir) class: HeapClass,
    layout: Layout,
    position: u32,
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

    /// Its index in [`Module::fixed_fields`] of every layout that has it. Optional fields, weak
    /// ones and elements have none.
    #[inline]
    pub fn position(&self) -> Option<usize> {
        self.is_fixed().then_some(self.position as usize)
    }

    fn is_fixed(&self) -> bool {
        !matches!(self.role, FieldRole::Optional | FieldRole::Weak | FieldRole::Elements)
    }
}

/// The three fields of a layout's array part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ArrayPart {
    length: Field,
    initialized_length: Field,
    elements: Field,
}

impl ArrayPart {
    /// The field named `length`.
    pub fn length(self) -> Field {
        self.length
    }

    /// The field named `initialized_length`.
    pub fn initialized_length(self) -> Field {
        self.initialized_length
    }

    /// The field of `load_element` and `store_element`.
    pub fn elements(self) -> Field {
        self.elements
    }
}

#[derive(Clone, Debug)]
pub(super) struct LayoutData {
    decl: LayoutDecl,
    /// Its children, as a list through their `elder`s. A vector would be copied after each snapshot.
    youngest_child: Option<Layout>,
    elder: Option<Layout>,
    /// Into the module's `change_lists`: its own list if it is changing, or else that of the changing
    /// layouts whose stable ancestor it is.
    pub(super) changes: Option<u32>,
    own: Vec<Field>,
    own_weak: Vec<Field>,
    // These include what is inherited.
    fixed: Vec<Field>,
    required: Vec<Field>,
    array: Option<ArrayPart>,
    code: Option<Field>,
}

/// Layouts and fields.
impl Module {
    /// Declares a layout, as yet without fields of its own.
    pub fn add_layout(&mut self, mut decl: LayoutDecl) -> Result<Layout, Error> {
        if let Some(parent) = decl.parent {
            self.check(parent)?;
            let depth = self.ancestors(parent).count() as u32;
            ensure!(
                depth < MAX_TREE_DEPTH,
                "layout `{}` nests past the limit of {MAX_TREE_DEPTH}",
                decl.name
            );
            let parent = self.layout(parent);
            ensure!(
                decl.tag.is_none_or(|tag| tag == parent.tag()),
                "layout `{}` must have its parent's tag",
                decl.name
            );
            decl.tag = parent.tag;
            decl.open |= parent.open;
            decl.changing |= parent.changing;
            decl.identity &= parent.identity;
            decl.never_virtual |= parent.never_virtual;
            decl.watched |= parent.watched;
            decl.destructor |= parent.destructor;
        }
        ensure!(
            self.object_tags.contains(decl.tag()),
            "the tag of layout `{}` must have a `ref` payload",
            decl.name
        );
        ensure!(
            !self.tag(decl.tag()).is_opaque(),
            "the tag of layout `{}` cannot be opaque",
            decl.name
        );
        ensure!(
            !decl.watched || decl.identity,
            "layout `{}` is watched, so it needs identity",
            decl.name
        );
        let marks = |decl: &LayoutDecl| (decl.watched, decl.destructor);
        let stable = decl.parent.and_then(|parent| self.stable_layout(parent));
        ensure!(
            !decl.changing
                || marks(&decl) == stable.map_or((false, false), |it| marks(self.layout(it))),
            "layout `{}` is changing, so only a stable ancestor can make it watched or give it a destructor",
            decl.name
        );
        if decl.counted {
            self.count_tag(decl.tag())?;
        }
        decl.counted = self.counted_tags.contains(decl.tag());
        let layout = self.claim(None, &decl.name)?;
        if decl.watched {
            self.note_watched_layout();
        }
        let mut data = LayoutData {
            decl,
            youngest_child: None,
            elder: None,
            changes: None,
            own: Vec::new(),
            own_weak: Vec::new(),
            fixed: Vec::new(),
            required: Vec::new(),
            array: None,
            code: None,
        };
        if let Some(parent) = data.decl.parent {
            let parent = &mut self.layouts[parent.index()];
            data.elder = parent.youngest_child.replace(layout);
            (data.fixed, data.required) = (parent.fixed.clone(), parent.required.clone());
            (data.array, data.code) = (parent.array, parent.code);
        }
        self.has_layout_without_identity |= !data.decl.identity;
        self.layouts.push(data);
        if self.layout(layout).changing {
            self.join_changing_layouts(layout);
        }
        Ok(layout)
    }

    /// Declares a field of a layout and its sublayouts. Only optional fields may be added once
    /// code that uses the layout has been built.
    pub fn add_field(&mut self, layout: Layout, decl: FieldDecl) -> Result<Field, Error> {
        self.check_field(layout, &decl)?;
        Ok(self.push_field(layout, decl))
    }

    /// Gives a layout an array part whose elements are as `elements` describes. If it is
    /// `resizable`, a host operation that writes the length's class may change the length.
    pub fn add_array(
        &mut self,
        layout: Layout,
        elements: FieldDecl,
        resizable: bool,
    ) -> Result<ArrayPart, Error> {
        let counter = |name, role| FieldDecl {
            role,
            ..FieldDecl::new(name, Type::I64).in_class(elements.group)
        };
        let length = FieldDecl { mutable: resizable, ..counter("length", FieldRole::Length) };
        let initialized = counter("initialized_length", FieldRole::InitializedLength);
        ensure!(
            elements.name != length.name && elements.name != initialized.name,
            "elements cannot be named `{}`",
            elements.name
        );
        ensure!(
            elements.mutable || !resizable,
            "elements `{}` are immutable, so they cannot be resizable",
            elements.name
        );
        ensure!(elements.role != FieldRole::Weak, "elements `{}` cannot be weak", elements.name);
        let elements = FieldDecl { role: FieldRole::Elements, ..elements };
        for decl in [&elements, &length, &initialized] {
            self.check_field(layout, decl)?;
        }
        let array = ArrayPart {
            length: self.push_field(layout, length),
            initialized_length: self.push_field(layout, initialized),
            elements: self.push_field(layout, elements),
        };
        for member in self.family(layout) {
            self.layouts[member.index()].array = Some(array);
        }
        Ok(array)
    }

    fn check_field(&self, layout: Layout, decl: &FieldDecl) -> Result<(), Error> {
        self.check(layout)?;
        self.check_type(decl.ty)?;
        self.check_const(decl.default)?;
        self.check_group(decl.group)?;
        let owner = self.layout(layout);
        let name = format_args!("field `{}.{}`", owner.name, decl.name);
        ensure!(self.find::<Field>(Some(layout), &decl.name).is_none(), "{name} is declared twice");
        ensure!(
            decl.default.repr() == decl.ty.repr(),
            "the default of {name} must be {}",
            decl.ty.repr()
        );
        ensure!(
            decl.storage.stored(decl.default) == decl.default,
            "the default of {name} does not fit its storage"
        );
        ensure!(
            !self.may_be_counted(self.const_type(decl.default)),
            "the default of {name} cannot be a counted object"
        );
        ensure!(
            decl.mutable || decl.role != FieldRole::Optional,
            "{name} cannot be immutable, since `new` does not take it"
        );
        ensure!(
            !(decl.is_required() && owner.changing),
            "{name} cannot be required, since its layout is changing"
        );
        if decl.role == FieldRole::Weak {
            ensure!(
                decl.mutable && decl.default == Const::Null,
                "{name} is weak, so it must be a mutable `ref` that starts as null"
            );
            ensure!(
                owner.identity && !owner.changing,
                "{name} is weak, so its layout must have identity and be stable"
            );
            ensure!(
                !self.may_be_counted(decl.ty)
                    || decl.ty.layout().is_some_and(|it| self.layout(it).watched),
                "{name} is weak and may hold a counted object, so its type must name a watched layout"
            );
            return Ok(());
        }
        if decl.role == FieldRole::Optional {
            ensure!(owner.open, "{name} is optional, so its layout must be open");
            return Ok(());
        }
        for member in self.family(layout) {
            let data = &self.layouts[member.index()];
            ensure!(
                data.fixed.len() < MAX_FIELDS,
                "{name} is past the limit of {MAX_FIELDS} fields"
            );
            ensure!(
                decl.role != FieldRole::Code || data.code.is_none(),
                "layout `{}` has code already",
                data.decl.name
            );
            ensure!(
                decl.role != FieldRole::Elements || data.array.is_none(),
                "layout `{}` has an array part already",
                data.decl.name
            );
        }
        Ok(())
    }

    fn push_field(&mut self, layout: Layout, mut decl: FieldDecl) -> Field {
        let field = self.claim(Some(layout), &decl.name).expect("the name was checked");
        decl.layout = layout;
        let parent = self.parent_of_leaf(layout, decl.group);
        decl.class = self.push_class(ClassKind::Field(field), Some(parent));
        if !decl.is_required() {
            decl.ty = self.join(decl.ty, self.const_type(decl.default));
        }
        self.layouts[layout.index()].own.push(field);
        if decl.role == FieldRole::Weak {
            self.layouts[layout.index()].own_weak.push(field);
        }
        self.fields.push(decl);
        if self.field(field).is_fixed() {
            self.insert_fixed(layout, field);
        }
        field
    }

    /// Puts a field after those of its layout, and so before those that sublayouts have added.
    fn insert_fixed(&mut self, layout: Layout, field: Field) {
        let owner = &self.layouts[layout.index()];
        let (position, required_position) = (owner.fixed.len(), owner.required.len());
        let (required, is_code) =
            (self.field(field).is_required(), self.field(field).role == FieldRole::Code);
        for member in self.family(layout) {
            let data = &mut self.layouts[member.index()];
            data.fixed.insert(position, field);
            for (position, moved) in data.fixed.iter().enumerate().skip(position) {
                self.fields[moved.index()].position = position as u32;
            }
            if required {
                data.required.insert(required_position, field);
            }
            if is_code {
                data.code = Some(field);
            }
        }
    }

    /// Whether a value of this type can be, or hold, an object of a watched layout.
    pub(crate) fn may_reach_watched(&self, ty: Type) -> bool {
        let holds_nothing = |layout: Layout| {
            let data = &self.layouts[layout.index()];
            let elements = data.array.map(ArrayPart::elements);
            let mut fields = data.fixed.iter().copied().chain(elements);
            !(data.decl.watched || data.decl.open)
                && data.youngest_child.is_none()
                && fields.all(|field| !self.may_be_object(self.field(field).ty()))
        };
        self.has_watched_layouts
            && self.may_be_object(ty)
            && !ty.layout().is_some_and(holds_nothing)
    }

    /// A layout and all its sublayouts.
    fn family(&self, layout: Layout) -> Vec<Layout> {
        let mut family = vec![layout];
        let mut next = 0;
        while let Some(member) = family.get(next) {
            let youngest = self.layouts[member.index()].youngest_child;
            family
                .extend(std::iter::successors(youngest, |child| self.layouts[child.index()].elder));
            next += 1;
        }
        family
    }

    /// A layout's declaration, with the tag and marks that it inherits.
    #[inline]
    pub fn layout(&self, layout: Layout) -> &LayoutDecl {
        &self.layouts[layout.index()].decl
    }

    /// Whether any layout is declared without identity.
    pub(crate) fn has_layout_without_identity(&self) -> bool {
        self.has_layout_without_identity
    }

    /// A field's declaration.
    #[inline]
    pub fn field(&self, field: Field) -> &FieldDecl {
        &self.fields[field.index()]
    }

    /// The field with this name in a layout, or else in its nearest ancestor that has one.
    pub fn find_field(&self, layout: Layout, name: &str) -> Option<Field> {
        self.ancestors(layout).find_map(|owner| self.find(Some(owner), name))
    }

    /// The fields that a layout itself declares, of every role.
    pub fn own_fields(&self, layout: Layout) -> &[Field] {
        &self.layouts[layout.index()].own
    }

    /// The weak fields that a layout itself declares.
    pub(crate) fn weak_fields(&self, layout: Layout) -> &[Field] {
        &self.layouts[layout.index()].own_weak
    }

    /// The single values that every object of a layout has, inherited ones first.
    #[inline]
    pub fn fixed_fields(&self, layout: Layout) -> &[Field] {
        &self.layouts[layout.index()].fixed
    }

    /// The single fields that `new` takes, in order: the immutable ones and an array's length.
    #[inline]
    pub fn required_fields(&self, layout: Layout) -> &[Field] {
        &self.layouts[layout.index()].required
    }

    /// The field of a layout's elements, if they are immutable. `new` takes them after the
    /// [required fields](Self::required_fields).
    #[inline]
    pub fn immutable_elements(&self, layout: Layout) -> Option<Field> {
        self.array(layout).map(ArrayPart::elements).filter(|&field| !self.field(field).mutable)
    }

    /// The field that each argument of `new` initializes: the required fields, and then any immutable
    /// elements without end. Zip it with the arguments.
    #[inline]
    pub fn given_fields(&self, layout: Layout) -> impl Iterator<Item = Field> + '_ {
        let elements = self.immutable_elements(layout).into_iter().cycle();
        self.required_fields(layout).iter().copied().chain(elements)
    }

    /// A layout's array part, its own or inherited.
    #[inline]
    pub fn array(&self, layout: Layout) -> Option<ArrayPart> {
        self.layouts[layout.index()].array
    }

    /// The field that holds the function of a closure's layout.
    pub fn code_field(&self, layout: Layout) -> Option<Field> {
        self.layouts[layout.index()].code
    }

    /// A layout, its parent, and so on up.
    pub fn ancestors(&self, layout: Layout) -> impl Iterator<Item = Layout> + '_ {
        std::iter::successors(Some(layout), |&layout| self.layout(layout).parent)
    }

    /// Whether `layout` is `ancestor` or extends it.
    #[inline]
    pub fn is_sublayout(&self, layout: Layout, ancestor: Layout) -> bool {
        layout == ancestor
            || self.ancestors(layout).find(|&candidate| candidate <= ancestor) == Some(ancestor)
    }

    /// The nearest of a layout's [`ancestors`](Self::ancestors) that is not changing.
    #[inline]
    pub fn stable_layout(&self, layout: Layout) -> Option<Layout> {
        self.ancestors(layout).find(|&layout| !self.layout(layout).changing)
    }

    /// The type of a `ref` to an object of this layout, which is not null.
    #[inline]
    pub fn layout_type(&self, layout: Layout) -> Type {
        Type::of(Repr::Ref)
            .with_tags(self.layout(layout).tag())
            .with_layout(self.stable_layout(layout))
    }
}
