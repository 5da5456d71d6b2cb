//! The description of one kind of object: how to recognize it, and where its fields are.

use unheap::ir::{FieldDecl, LayoutDecl, Repr, Storage, Tag};

use super::{Elements, Place, Variants};
use crate::measure::bytes::{read_words, value_of};

/// Where a field is.
#[derive(Clone, Debug)]
pub(super) enum Location {
    /// A number, or a whole value.
    Field(Place),
    /// Only the payload of a value.
    Payload(Place),
    /// Only the constructor gets it.
    Nowhere,
}

/// A layout of the IR, and the objects that have it. [`Runtime::describe`](super::Runtime::describe) gives one.
#[derive(Clone, Debug)]
pub struct Class {
    pub(super) tag: Tag,
    pub(super) layout: fn(LayoutDecl) -> LayoutDecl,
    /// The bits that its objects have, and no others of their tag, in the order in which to test them.
    pub(super) marks: Vec<(Place, Storage, u64)>,
    pub(super) fields: Vec<(FieldDecl, Location)>,
    pub(super) elements: Option<(FieldDecl, Elements)>,
}

impl Class {
    /// All objects of a tag, with no fields so far.
    pub fn new(tag: Tag) -> Self {
        Self { tag, layout: |decl| decl, marks: Vec::new(), fields: Vec::new(), elements: None }
    }

    /// Changes the declaration of its layout, as [`LayoutDecl::without_identity`] does. With
    /// [`LayoutDecl::open`], it may get [keys](super::Catalog::key).
    pub fn with_layout(self, layout: fn(LayoutDecl) -> LayoutDecl) -> Self {
        Self { layout, ..self }
    }

    /// Narrows the class to the objects that have the same bits at these places as the sample: a vtable, say,
    /// or the address of a closure's code. The bits must never change. Places are tested in this order, so
    /// an earlier one may ensure that a later one exists.
    ///
    /// # Safety
    /// The sample has a number of this size at each.
    pub unsafe fn like<T>(mut self, sample: &T, places: &[Place], storage: Storage) -> Self {
        // SAFETY: the caller's promise.
        let mark = |place: &Place| (place.clone(), storage, unsafe { place.read(sample, storage) });
        self.marks.extend(places.iter().map(mark));
        self
    }

    /// Adds a field that is a number, or an `any` that is there as a whole value.
    ///
    /// A new object gets the default of each mutable number. A field in the value itself is never written.
    pub fn with_field(mut self, decl: FieldDecl, place: Place) -> Self {
        self.fields.push((decl, Location::Field(place)));
        self
    }

    /// Adds several such fields.
    pub fn with_fields(
        self,
        decls: impl IntoIterator<Item = FieldDecl>,
        places: impl IntoIterator<Item = Place>,
    ) -> Self {
        std::iter::zip(decls, places)
            .fold(self, |class, (decl, place)| class.with_field(decl, place))
    }

    /// Adds an immutable `any` whose tags are all of one variant, and of which only the payload is there.
    pub fn with_payload(mut self, decl: FieldDecl, place: Place) -> Self {
        self.fields.push((decl.immutable(), Location::Payload(place)));
        self
    }

    /// Adds an immutable field that only the [constructor](super::Runtime::make) gets. Code must not load it.
    pub fn with_argument(mut self, decl: FieldDecl) -> Self {
        self.fields.push((decl.immutable(), Location::Nowhere));
        self
    }

    /// Gives it an array part of `any` values, which is resizable unless they are immutable.
    pub fn with_elements(self, decl: FieldDecl, elements: Elements) -> Self {
        Self { elements: Some((decl, elements)), ..self }
    }

    /// Whether a value is of this class.
    ///
    /// # Safety
    /// The class is true of the runtime whose variants these are.
    pub unsafe fn contains<T: Clone + 'static>(&self, variants: &Variants<T>, value: &T) -> bool {
        // SAFETY: the value has passed each test before.
        let has_mark = |(place, storage, bits): &(Place, _, _)| unsafe { place.read(value, *storage) } == *bits;
        variants.tag_of(value) == self.tag && self.marks.iter().all(has_mark)
    }

    /// Clones of the values in an object's fields, for a profile that looks into it.
    ///
    /// # Safety
    /// The class is true of the runtime, and [contains](Self::contains) the object.
    pub unsafe fn values<T: Clone + 'static>(&self, variants: &Variants<T>, object: &T) -> Vec<T> {
        let read = |(decl, location): &(FieldDecl, Location)| {
            // SAFETY: the object has these places, and keeps what they hold alive.
            unsafe {
                match location {
                    _ if decl.ty().repr() != Repr::Any => None,
                    Location::Field(place) => Some(T::clone(&*place.address(object).cast())),
                    Location::Payload(place) => {
                        let case = variants.encoding.case(decl.ty().tags().iter().next()?);
                        let (mut words, own) = (case.blank(), case.object_words.clone());
                        let payload = read_words(place.address(object), own.len());
                        words[own.clone()].copy_from_slice(&payload[..own.len()]);
                        Some(T::clone(&value_of(&words)))
                    }
                    Location::Nowhere => None,
                }
            }
        };
        self.fields.iter().filter_map(read).collect()
    }
}
