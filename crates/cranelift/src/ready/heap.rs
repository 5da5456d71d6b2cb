//! The ready heap: objects, globals and slots that machine code and Rust share.

mod access;
mod collector;
mod counting;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::rc::Rc;

use unheap::interp::{Datum, Fault, FaultKind};
use unheap::ir::{Const, Field, Global, Layout, Module, Repr, Tag};

use super::object::{
    Cells, FIRST_PLAIN_KIND, Lineage, Object, PLAIN_REPRS, Stored, address_of, any_words, code_of,
    kind_of, lineage_of,
};

/// The slots that all calls in progress share.
const SLOT_COUNT: usize = 1 << 16;
/// The longest array.
const MAX_LENGTH: u64 = 1 << 24;

/// How a [`Heap`] frees its objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Memory {
    /// A collector frees what is unreachable. It moves nothing, and counts are ignored.
    Tracing,
    /// Each collection moves every object that survives it, outside objects too.
    Copying,
    /// The last release frees an object whose tag is counted, and a collector frees the others. Rust
    /// owns the values of an [`Outcome`](super::Outcome), and counts as compiled code does, with
    /// [`retain`](unheap::interp::Host::retain) and [`release`](unheap::interp::Host::release).
    Counting,
}

impl Memory {
    /// `Counting` for a module that counts references, and otherwise `Tracing`.
    pub fn suited_to(module: &Module) -> Self {
        if module.counts_references() { Memory::Counting } else { Memory::Tracing }
    }
}

/// A module, with objects, globals, slots and raw memory for it.
///
/// Rust reads and writes it through [`interp::Host`](unheap::interp::Host) and
/// [`interp::Heap`](unheap::interp::Heap), which check every access; so the interpreter can run on
/// it too. Globals start as zero or null, each outside object as a new one of its type, and slots
/// dead. Raw memory is a space of its own, all zeros at first. A [`Datum`] names an object by a handle,
/// which stays good when the object moves.
#[derive(Debug)]
pub struct Heap {
    pub(super) module: Module,
    /// The lineage of each layout that some object has had.
    lineages: RefCell<HashMap<Layout, Lineage>>,
    pub(super) memory: Memory,
    pub(super) any_words: usize,
    by_handle: HashMap<u64, Rc<Object>>,
    by_address: HashMap<u64, Rc<Object>>,
    /// The handle of the latest object. None is used twice.
    last_handle: u64,
    /// The latest objects that a release has freed.
    quarantine: VecDeque<Rc<Object>>,
    /// This field and the next are boxed, because machine code holds the addresses of their items.
    #[allow(clippy::vec_box)]
    pub(super) outsides: Vec<Box<Cell<Stored>>>,
    #[allow(clippy::vec_box)]
    pub(super) globals: Vec<Box<Cell<Stored>>>,
    pub(super) slots: Cells,
    /// One more than the highest slot that may have been written.
    pub(super) slots_used: usize,
    /// While this is set, each object that Rust allocates or loads becomes immortal: it is never collected.
    pub(super) immortalizes: bool,
    raw: BTreeMap<u64, u8>,
}

pub(super) fn undefined(message: &str) -> Fault {
    Fault::new(FaultKind::Undefined, message)
}

impl Heap {
    /// A heap for the declarations of `module`, of the [kind that suits it](Memory::suited_to).
    pub fn new(module: Module) -> Result<Self, Fault> {
        let memory = Memory::suited_to(&module);
        Self::with_memory(module, memory)
    }

    /// A heap that frees its objects in this way.
    pub fn with_memory(module: Module, memory: Memory) -> Result<Self, Fault> {
        let mut heap = Self {
            any_words: any_words(&module),
            module,
            lineages: RefCell::default(),
            memory,
            by_handle: HashMap::new(),
            by_address: HashMap::new(),
            last_handle: 0,
            quarantine: VecDeque::new(),
            outsides: Vec::new(),
            globals: Vec::new(),
            slots: vec![Cell::default(); SLOT_COUNT].into(),
            slots_used: 0,
            immortalizes: false,
            raw: BTreeMap::new(),
        };
        heap.catch_up().map(|()| heap)
    }

    /// Makes the globals and outside objects that have been declared since the last time.
    pub(super) fn catch_up(&mut self) -> Result<(), Fault> {
        for global in self.module.globals().skip(self.globals.len()) {
            let zero = self.constant(Const::zero(self.module.global(global).ty().repr()));
            self.globals.push(Box::new(Cell::new(self.stored(zero)?)));
        }
        // All are made before any gets its fields, since a field's default may be an outside object.
        let first = self.outsides.len();
        for outside in self.module.outsides().skip(first) {
            let tag = self.module.outside(outside).ty().tags().iter().next();
            let object = self.new_bare(tag.unwrap_or(Tag::OBJECT));
            self.outsides.push(Box::new(Cell::new(self.stored(object)?)));
        }
        for outside in self.module.outsides().skip(first) {
            if let Some(layout) = self.module.outside(outside).ty().layout() {
                self.reshape(self.constant(Const::Outside(outside)), layout, &[])?;
            }
        }
        Ok(())
    }

    /// Its module.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// How many objects it holds, garbage included.
    pub fn object_count(&self) -> usize {
        self.by_handle.len()
    }

    /// The globals, the outside objects and the slots.
    fn root_cells(&self) -> impl Iterator<Item = &Cell<Stored>> {
        let boxed = self.globals.iter().chain(&self.outsides).map(Box::as_ref);
        boxed.chain(&self.slots[..self.slots_used])
    }

    fn object(&self, object: Datum) -> Result<&Rc<Object>, Fault> {
        self.by_handle.get(&object.bits()).ok_or_else(no_object)
    }

    pub(super) fn object_at(&self, address: u64) -> Result<&Rc<Object>, Fault> {
        self.by_address.get(&address).ok_or_else(no_object)
    }

    /// A value as machine code holds it: an object by its address.
    pub(super) fn stored(&self, datum: Datum) -> Result<Stored, Fault> {
        let repr = datum.repr();
        let kind = if repr == Repr::Any { code_of(datum.tag()) } else { kind_of(repr) };
        let mut stored = Stored { bits: datum.bits(), second: datum.words()[1], kind };
        if stored.is_reference(&self.module) && stored.bits != 0 {
            stored.bits = address_of(self.object(datum)?);
        }
        Ok(stored)
    }

    /// A value as Rust holds it: an object by its handle.
    pub(super) fn datum(&self, stored: Stored) -> Result<Datum, Fault> {
        let Stored { kind, mut bits, second } = stored;
        if stored.is_reference(&self.module) && bits != 0 {
            let object = self.object_at(bits)?;
            object.is_immortal.set(object.is_immortal.get() || self.immortalizes);
            bits = object.handle;
            if kind == kind_of(Repr::Ref) {
                return Ok(Datum::object(object.tag, bits));
            }
        }
        let plain = kind.checked_sub(FIRST_PLAIN_KIND);
        match plain.and_then(|plain| PLAIN_REPRS.get(plain as usize)) {
            Some(&repr) => Ok(Datum::from_bits(repr, bits)),
            None if kind == 0 => Err(undefined("the slot is dead")),
            None if kind as usize > self.module.tags().len() => {
                Err(undefined("a value has a tag that is not declared"))
            }
            None => {
                let tag = Tag::from_index(kind as usize - 1);
                let decl = self.module.tag(tag);
                Ok(Datum::wide(
                    tag,
                    [decl.payload().map_or(0, |_| bits), decl.second().map_or(0, |_| second), 0],
                ))
            }
        }
    }

    /// Reads the words of one value: for an `any` the code of its tag, and then the bits.
    pub(super) fn read_words(
        &self,
        repr: Repr,
        words: &mut impl Iterator<Item = u64>,
    ) -> Result<Datum, Fault> {
        let mut next = || words.next().unwrap_or(0);
        let kind = if repr == Repr::Any { next() as u32 } else { kind_of(repr) };
        let bits = next();
        let second = if repr == Repr::Any && self.any_words == 3 { next() } else { 0 };
        self.datum(Stored { kind, bits, second })
    }

    pub(super) fn constant(&self, constant: Const) -> Datum {
        let datum = match constant {
            Const::Outside(outside) => self.datum(self.outsides[outside.index()].get()).ok(),
            _ => Datum::constant(constant),
        };
        datum.unwrap_or(Datum::NULL)
    }

    fn default_of(&self, field: Field) -> Stored {
        let default = self.constant(self.module.field(field).default());
        self.stored(default).expect("a constant is no object, or an outside one that exists")
    }

    /// Gives an object a layout, keeping the fields that it shares with the one that it had. Gives
    /// what the other fields held.
    fn reshape(
        &self,
        object: Datum,
        layout: Layout,
        required: &[Datum],
    ) -> Result<Vec<Stored>, Fault> {
        let (module, object) = (&self.module, self.object(object)?);
        let required = required.iter().map(|&it| self.stored(it)).collect::<Result<Vec<_>, _>>()?;
        let old = object.layout.replace(Some(layout));
        let is_shared = |field| {
            let owner = module.field(field).layout();
            [old, Some(layout)].iter().all(|it| it.is_some_and(|it| module.is_sublayout(it, owner)))
        };
        let mut lineages = self.lineages.borrow_mut();
        object.set_lineage(
            lineages.entry(layout).or_insert_with(|| lineage_of(module, layout)).clone(),
        );
        let mut optional = object.optional.borrow_mut();
        let lost = optional.extract_if(.., |entry| !is_shared(entry.0));
        let mut dropped: Vec<_> = lost.map(|entry| entry.1).collect();

        let (kept, mut required) = (object.fields.take(), required.iter());
        let had = old.into_iter().flat_map(|old| module.fixed_fields(old)).zip(&kept);
        dropped.extend(had.filter(|entry| !is_shared(*entry.0)).map(|entry| entry.1.get()));
        if old.and_then(|old| module.array(old)).is_some_and(|array| !is_shared(array.elements())) {
            dropped.extend(object.elements.take().into_iter().map(Cell::into_inner));
        }
        object.set_fields(module.fixed_fields(layout).iter().zip(0..).map(|(&field, position)| {
            if let Some(kept) = kept.get(position).filter(|_| is_shared(field)) {
                return kept.get();
            }
            let given = module.field(field).is_required().then(|| required.next()).flatten();
            given.copied().unwrap_or_else(|| self.default_of(field))
        }));

        if let Some(array) = module.array(layout).filter(|array| !is_shared(array.elements())) {
            let length = self.with_field(object, array.length(), |cell| cell.get().bits)?;
            object.set_elements((0..checked_length(length)?).map(|_| {
                required.next().copied().unwrap_or_else(|| self.default_of(array.elements()))
            }));
        }
        Ok(dropped)
    }

    fn new_bare(&mut self, tag: Tag) -> Datum {
        self.last_handle += 1;
        let object = Object::new(tag, self.last_handle);
        object.is_immortal.set(self.immortalizes);
        self.by_address.insert(address_of(&object), object.clone());
        self.by_handle.insert(self.last_handle, object);
        Datum::object(tag, self.last_handle)
    }

    /// Keeps the object that a value refers to, if any, from ever being collected.
    pub(super) fn immortalize(&self, value: Datum) {
        let is_object =
            value.repr().is_managed() && self.module.object_tags().contains(value.tag());
        if let Some(object) = self.by_handle.get(&value.bits()).filter(|_| is_object) {
            object.is_immortal.set(true);
        }
    }

    fn writable(&self, object: Datum) -> Result<&Object, Fault> {
        let object = self.object(object)?;
        if object.is_frozen.get() { Err(undefined("the object is frozen")) } else { Ok(object) }
    }

    fn check_field(&self, object: &Object, field: Field) -> Result<(), Fault> {
        let owner = self.module.field(field).layout();
        let has_it = object.layout.get().is_some_and(|it| self.module.is_sublayout(it, owner));
        if has_it { Ok(()) } else { Err(undefined("the object's layout lacks the field")) }
    }

    fn with_field<T>(
        &self,
        object: &Object,
        field: Field,
        access: impl FnOnce(&Cell<Stored>) -> T,
    ) -> Result<T, Fault> {
        self.check_field(object, field)?;
        let position = self.module.field(field).position();
        let (position, fields) =
            (position.ok_or_else(|| undefined("no single field"))?, object.fields.borrow());
        fields
            .get(position)
            .map(access)
            .ok_or_else(|| undefined("the object is older than the field"))
    }

    fn with_element<T>(
        &self,
        object: &Object,
        field: Field,
        index: i64,
        access: impl FnOnce(&Cell<Stored>) -> T,
    ) -> Result<T, Fault> {
        self.check_field(object, field)?;
        let elements = object.elements.borrow();
        elements
            .get(index as usize)
            .map(access)
            .ok_or_else(|| undefined("the index is out of range"))
    }

    fn optional(&self, object: Datum, field: Field) -> Result<Option<Stored>, Fault> {
        let object = self.object(object)?;
        self.check_field(object, field)?;
        Ok(object.optional.borrow().iter().find(|entry| entry.0 == field).map(|entry| entry.1))
    }

    fn global_cell(&mut self, global: Global) -> Result<&Cell<Stored>, Fault> {
        self.catch_up()?;
        self.globals.get(global.index()).map(Box::as_ref).ok_or_else(|| undefined("no such global"))
    }

    fn slot_cell(&self, slot: usize) -> Result<&Cell<Stored>, Fault> {
        let past = || Fault::new(FaultKind::Limit, format!("more than {SLOT_COUNT} slots"));
        self.slots.get(slot).ok_or_else(past)
    }
}

fn checked_length(length: u64) -> Result<usize, Fault> {
    let past = || Fault::new(FaultKind::Limit, format!("an array longer than {MAX_LENGTH}"));
    (length <= MAX_LENGTH).then_some(length as usize).ok_or_else(past)
}

fn no_object() -> Fault {
    undefined("this is null, or no object of this heap")
}
