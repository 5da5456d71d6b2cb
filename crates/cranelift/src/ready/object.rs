//! Objects and values as they lie in memory, where machine code reads and writes them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use unheap::ir::{Field, Layout, Module, Repr, Tag};

/// A value in a field, an element, a global or a slot. It says what it is, so that Rust can read it.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(super) struct Stored {
    pub(super) bits: u64,
    /// One more than the index of the tag of an `any`, the [`kind_of`] anything else, or zero.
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

pub(super) type Cells = Box<[Cell<Stored>]>;

#[derive(Debug)]
#[repr(C)]
pub(super) struct Object {
    /// The starts of `fields` and `elements`, for machine code.
    pub(super) fields_address: Cell<*const Cell<Stored>>,
    pub(super) elements_address: Cell<*const Cell<Stored>>,
    pub(super) tag_code: u32,
    /// Its layout's place in [`Ranks`].
    pub(super) rank: Cell<u32>,
    pub(super) is_frozen: Cell<bool>,
    pub(super) is_marked: Cell<bool>,
    pub(super) is_pinned: Cell<bool>,
    pub(super) tag: Tag,
    pub(super) layout: Cell<Option<Layout>>,
    /// By [`FieldDecl::position`](unheap::ir::FieldDecl::position).
    pub(super) fields: RefCell<Cells>,
    pub(super) elements: RefCell<Cells>,
    /// In the order of their addition.
    pub(super) optional: RefCell<Vec<(Field, Stored)>>,
}

impl Object {
    /// An object without a layout.
    pub(super) fn new(tag: Tag) -> Rc<Self> {
        Rc::new(Self {
            fields_address: Cell::new(std::ptr::null()),
            elements_address: Cell::new(std::ptr::null()),
            tag_code: code_of(tag),
            rank: Cell::new(u32::MAX),
            is_frozen: Cell::new(false),
            is_marked: Cell::new(false),
            is_pinned: Cell::new(false),
            tag,
            layout: Cell::new(None),
            fields: RefCell::default(),
            elements: RefCell::default(),
            optional: RefCell::default(),
        })
    }

    pub(super) fn set_fields(&self, fields: impl Iterator<Item = Stored>) {
        self.fields.replace(fields.map(Cell::new).collect());
        self.fields_address.set(self.fields.borrow().as_ptr());
    }

    pub(super) fn set_elements(&self, elements: impl Iterator<Item = Stored>) {
        self.elements.replace(elements.map(Cell::new).collect());
        self.elements_address.set(self.elements.borrow().as_ptr());
    }

    /// Visits the bits of every value that it holds.
    pub(super) fn for_each_word(&self, mut visit: impl FnMut(u64)) {
        let (fields, elements) = (self.fields.borrow(), self.elements.borrow());
        fields.iter().chain(elements.iter()).for_each(|cell| visit(cell.get().bits));
        self.optional.borrow().iter().for_each(|entry| visit(entry.1.bits));
    }
}

/// Numbers the layouts so that each is followed by its sublayouts, and a test is one comparison.
#[derive(Debug)]
pub(super) struct Ranks {
    first: Vec<u32>,
    family_size: Vec<u32>,
}

impl Ranks {
    pub(super) fn new(module: &Module) -> Self {
        let parent = |layout| module.layout(layout).parent().map(Layout::index);
        let mut family_size = vec![1; module.layouts().len()];
        // A sublayout is declared after its parent.
        for layout in module.layouts().rev() {
            if let Some(parent) = parent(layout) {
                family_size[parent] += family_size[layout.index()];
            }
        }
        let (mut first, mut next_child, mut next_root) = (Vec::new(), Vec::new(), 0);
        for layout in module.layouts() {
            let next = parent(layout).map_or(&mut next_root, |parent| &mut next_child[parent]);
            let rank = *next;
            *next += family_size[layout.index()];
            first.push(rank);
            next_child.push(rank + 1);
        }
        Self { first, family_size }
    }

    /// The rank of a layout, and how many from there on are it or its sublayouts.
    pub(super) fn family(&self, layout: Layout) -> (u32, u32) {
        (self.first[layout.index()], self.family_size[layout.index()])
    }
}
