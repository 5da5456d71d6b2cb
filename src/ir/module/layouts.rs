//! Layouts and their fields. An array's length, initialized length and elements are fields too, so
//! that each has a heap class and the first two need no operations of their own.

use super::Module;
use super::heap::{ClassKind, MAX_TREE_DEPTH};
use super::layout_decls::{FieldDecl, FieldRole, LayoutDecl};
use crate::ir::error::ensure;
use crate::ir::{Const, Error, Field, Layout, Repr, Type};

/// The most fields of a layout, with those it inherits and without the optional ones.
const MAX_FIELDS: usize = 4096;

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
    /// The latest of its children, each of which links to the one before through `elder`. A vector
    /// of them would have to be copied after each snapshot.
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
