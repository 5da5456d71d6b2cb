//! Objects and values as they lie in memory, where machine code reads and writes them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use unheap::interp::Datum;
use unheap::ir::{Field, Layout, Module, Repr, Tag};

/// A value in a field, an element, a global or a slot, with its kind, so that Rust can decode it.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(super) struct Stored {
    pub(super) bits: u64,
    /// The second word of a pair. For any other value it holds anything.
    pub(super) second: u64,
    /// For an `any` the [`code_of`] its tag, for another value the [`kind_of`] its representation,
    /// and zero in a slot that was never written.
    pub(super) kind: u32,
}

pub(super) const PLAIN_REPRS: [Repr; 7] =
    [Repr::Bool, Repr::I32, Repr::I64, Repr::F32, Repr::F64, Repr::Ptr, Repr::Ref];
pub(super) const FIRST_PLAIN_KIND: u32 = 0x100;

pub(super) fn code_of(tag: Tag) -> u32 {
    tag.index() as u32 + 1
}

pub(super) fn kind_of(repr: Repr) -> u32 {
    FIRST_PLAIN_KIND + PLAIN_REPRS.iter().take_while(|&&plain| plain != repr).count() as u32
}

/// The words of an `any`: the code of its tag, its bits, and in a module with pairs a third.
pub(super) fn any_words(module: &Module) -> usize {
    2 + usize::from(module.tags().any(|tag| module.tag(tag).second().is_some()))
}

impl Stored {
    pub(super) fn new(kind: u32, bits: u64) -> Self {
        Self { kind, bits, second: 0 }
    }

    /// Whether its bits are null or the address of an object.
    pub(super) fn is_reference(self, module: &Module) -> bool {
        let tag = (self.kind as usize).checked_sub(1).filter(|&tag| tag < module.tags().len());
        self.kind == kind_of(Repr::Ref)
            || tag.is_some_and(|tag| module.object_tags().contains(Tag::from_index(tag)))
    }
}

pub(super) fn address_of(object: &Rc<Object>) -> u64 {
    Rc::as_ptr(object) as u64
}

pub(super) type Cells = Box<[Cell<Stored>]>;

/// The indexes of a layout's ancestors from the root down, and its own. An object has a layout if
/// that stands at the layout's depth here, which stays true when more layouts are declared.
pub(super) type Lineage = Rc<[u32]>;

static NO_LAYOUT: u32 = u32::MAX;

pub(super) fn lineage_of(module: &Module, layout: Layout) -> Lineage {
    let mut indexes: Vec<_> =
        module.ancestors(layout).map(|layout| layout.index() as u32).collect();
    indexes.reverse();
    indexes.into()
}

#[derive(Clone, Debug)]
#[repr(C)]
pub(super) struct Object {
    /// The starts of `fields` and `elements`, for machine code.
    pub(super) fields_address: Cell<*const Cell<Stored>>,
    pub(super) elements_address: Cell<*const Cell<Stored>>,
    /// It stays 1 in an object that is not counted.
    pub(super) count: Cell<u64>,
    pub(super) tag_code: u32,
    /// The start of `lineage`, and its last position.
    pub(super) lineage_address: Cell<*const u32>,
    pub(super) depth: Cell<u32>,
    pub(super) is_frozen: Cell<bool>,
    pub(super) is_immortal: Cell<bool>,
    /// What a [`Datum`] calls it, wherever it moves.
    pub(super) handle: u64,
    pub(super) tag: Tag,
    pub(super) layout: Cell<Option<Layout>>,
    lineage: RefCell<Lineage>,
    /// By [`FieldDecl::position`](unheap::ir::FieldDecl::position).
    pub(super) fields: RefCell<Cells>,
    pub(super) elements: RefCell<Cells>,
    /// In the order of their addition.
    pub(super) optional: RefCell<Vec<(Field, Stored)>>,
    /// What weak fields hold. A handle follows its object when that moves, and is never used again.
    pub(super) weak: RefCell<Vec<(Field, Datum)>>,
}

impl Object {
    /// An object without a layout.
    pub(super) fn new(tag: Tag, handle: u64) -> Rc<Self> {
        Rc::new(Self {
            fields_address: Cell::new(std::ptr::null()),
            elements_address: Cell::new(std::ptr::null()),
            count: Cell::new(1),
            tag_code: code_of(tag),
            lineage_address: Cell::new(&NO_LAYOUT),
            depth: Cell::new(0),
            lineage: RefCell::default(),
            is_frozen: Cell::new(false),
            is_immortal: Cell::new(false),
            handle,
            tag,
            layout: Cell::new(None),
            fields: RefCell::default(),
            elements: RefCell::default(),
            optional: RefCell::default(),
            weak: RefCell::default(),
        })
    }

    pub(super) fn set_lineage(&self, lineage: Lineage) {
        self.lineage_address.set(lineage.as_ptr());
        self.depth.set(lineage.len() as u32 - 1);
        self.lineage.replace(lineage);
    }

    pub(super) fn set_fields(&self, fields: impl Iterator<Item = Stored>) {
        self.fields.replace(fields.map(Cell::new).collect());
        self.fields_address.set(self.fields.borrow().as_ptr());
    }

    pub(super) fn set_elements(&self, elements: impl Iterator<Item = Stored>) {
        self.elements.replace(elements.map(Cell::new).collect());
        self.elements_address.set(self.elements.borrow().as_ptr());
    }

    /// The same object at a new address, as are its fields and elements.
    pub(super) fn copied(&self) -> Rc<Self> {
        let copy = Rc::new(self.clone());
        copy.fields_address.set(copy.fields.borrow().as_ptr());
        copy.elements_address.set(copy.elements.borrow().as_ptr());
        copy
    }

    /// Empties an object that has died.
    pub(super) fn take_values(&self) -> impl Iterator<Item = Stored> + use<> {
        let cells = self.fields.take().into_iter().chain(self.elements.take());
        cells.map(Cell::into_inner).chain(self.optional.take().into_iter().map(|entry| entry.1))
    }

    /// Replaces every value that it holds.
    pub(super) fn update_values(&self, mut update: impl FnMut(Stored) -> Stored) {
        let (fields, elements) = (self.fields.borrow(), self.elements.borrow());
        fields.iter().chain(elements.iter()).for_each(|cell| cell.set(update(cell.get())));
        self.optional.borrow_mut().iter_mut().for_each(|entry| entry.1 = update(entry.1));
    }
}
