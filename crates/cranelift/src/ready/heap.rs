//! The ready heap: objects, globals and slots that machine code and Rust share.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use unheap::interp::{self, Datum, Fault, FaultKind};
use unheap::ir::{
    Const, Field, FieldRole, Global, HeapClass, Layout, Module, Outside, Repr, Storage, Tag,
};

use super::object::{
    Cells, FIRST_PLAIN_KIND, Object, PLAIN_REPRS, Ranks, Stored, code_of, kind_of,
};
use crate::storage::in_memory;

/// The slots that all calls in progress share.
const SLOT_COUNT: usize = 1 << 16;
/// The longest array.
const MAX_LENGTH: u64 = 1 << 24;

/// Objects, globals, slots and raw memory for any module.
///
/// Rust reads and writes it through [`interp::Host`], which checks every access; so the interpreter
/// can run on it too. Globals start as zero or null, each outside object as a new one of its type,
/// and slots dead. Raw memory is a space of its own, all zeros at first.
#[derive(Debug)]
pub struct Heap<'m> {
    pub(super) module: &'m Module,
    pub(super) ranks: Ranks,
    /// By address, which is the handle in a [`Datum`].
    objects: HashMap<u64, Rc<Object>>,
    pub(super) outsides: Vec<Datum>,
    pub(super) globals: Cells,
    pub(super) slots: Cells,
    raw: BTreeMap<u64, u8>,
}

pub(super) fn undefined(message: &str) -> Fault {
    Fault::new(FaultKind::Undefined, message)
}

impl<'m> Heap<'m> {
    /// A heap for the declarations of `module`.
    pub fn new(module: &'m Module) -> Result<Self, Fault> {
        let zero = |global| Datum::constant(Const::zero(module.global(global).ty().repr()));
        let mut heap = Self {
            module,
            ranks: Ranks::new(module),
            objects: HashMap::new(),
            outsides: Vec::new(),
            globals: module.globals().filter_map(zero).map(store).map(Cell::new).collect(),
            slots: vec![Cell::default(); SLOT_COUNT].into(),
            raw: BTreeMap::new(),
        };
        // All exist before any has fields, since a default may name one.
        let types = || module.outsides().map(|outside| module.outside(outside).ty());
        for ty in types() {
            let object = heap.new_bare(ty.tags().iter().next().unwrap_or(Tag::OBJECT));
            heap.outsides.push(object);
        }
        for (ty, object) in types().zip(heap.outsides.clone()) {
            if let Some(layout) = ty.layout() {
                heap.reshape(object, layout, &[])?;
            }
        }
        Ok(heap)
    }

    /// A new object that has a tag and no layout.
    pub fn new_bare(&mut self, tag: Tag) -> Datum {
        let object = Object::new(tag);
        let address = Rc::as_ptr(&object) as u64;
        self.objects.insert(address, object);
        Datum::object(tag, address)
    }

    /// Makes an outside object be this one.
    pub fn set_outside(&mut self, outside: Outside, object: Datum) -> Result<(), Fault> {
        self.outsides[outside.index()] = Datum::object(self.object(object)?.tag, object.bits());
        Ok(())
    }

    /// The layout that an object has now.
    pub fn layout_of(&self, object: Datum) -> Result<Option<Layout>, Fault> {
        Ok(self.object(object)?.layout.get())
    }

    /// The optional fields that an object has, in the order of their addition.
    pub fn optional_fields(&self, object: Datum) -> Result<Vec<Field>, Fault> {
        Ok(self.object(object)?.optional.borrow().iter().map(|entry| entry.0).collect())
    }

    /// What was last stored in a slot, in whatever format.
    pub fn slot(&self, slot: usize) -> Option<Datum> {
        self.datum(self.slots.get(slot)?.get()).ok()
    }

    /// The bytes of raw memory that have been written, by address.
    pub fn raw_bytes(&self) -> impl Iterator<Item = (u64, u8)> + '_ {
        self.raw.iter().map(|(&address, &byte)| (address, byte))
    }

    /// How many objects it holds, garbage included.
    pub fn object_count(&self) -> usize {
        self.objects.len()
    }

    /// Frees every object that neither `roots` nor a global, a slot or an outside object reaches.
    pub fn collect(&mut self, roots: &[Datum]) {
        self.collect_from(roots.iter().map(|root| root.bits()).collect());
    }

    /// Any word that is the address of an object keeps it.
    pub(super) fn collect_from(&mut self, mut work: Vec<u64>) {
        work.extend(self.outsides.iter().map(|outside| outside.bits()));
        let cells = self.globals.iter().chain(&self.slots).map(|cell| cell.get().bits);
        work.extend(cells.filter(|&bits| bits != 0));
        while let Some(address) = work.pop() {
            let unmarked = self.objects.get(&address).filter(|it| !it.is_marked.replace(true));
            if let Some(object) = unmarked {
                object.for_each_word(|word| work.push(word));
            }
        }
        self.objects.retain(|_, object| object.is_marked.replace(false));
    }

    fn object(&self, object: Datum) -> Result<&Object, Fault> {
        let found = self.objects.get(&object.bits()).map(|object| &**object);
        found.ok_or_else(|| undefined("this is null, or no object of this heap"))
    }

    pub(super) fn datum(&self, stored: Stored) -> Result<Datum, Fault> {
        match stored.kind.checked_sub(FIRST_PLAIN_KIND) {
            Some(plain) => self.plain(PLAIN_REPRS[plain as usize], stored.bits),
            None if stored.kind == 0 => Err(undefined("the slot is dead")),
            None => {
                let tag = Tag::from_index(stored.kind as usize - 1);
                Ok(Datum::any(tag, self.module.tag(tag).payload().map_or(0, |_| stored.bits)))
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
        self.datum(Stored { kind, bits: next() })
    }

    fn plain(&self, repr: Repr, bits: u64) -> Result<Datum, Fault> {
        let datum = Datum::from_bits(repr, bits);
        if repr != Repr::Ref || bits == 0 {
            return Ok(datum);
        }
        Ok(Datum::object(self.object(datum)?.tag, bits))
    }

    pub(super) fn constant(&self, constant: Const) -> Datum {
        match constant {
            Const::Outside(outside) => self.outsides[outside.index()],
            _ => Datum::constant(constant).unwrap_or(Datum::NULL),
        }
    }

    fn default_of(&self, field: Field) -> Stored {
        store(self.constant(self.module.field(field).default()))
    }

    /// Gives an object a layout, keeping the fields that it shares with the one that it had.
    fn reshape(&self, object: Datum, layout: Layout, required: &[Datum]) -> Result<(), Fault> {
        let (module, object) = (self.module, self.object(object)?);
        let old = object.layout.replace(Some(layout));
        let is_shared = |field| {
            let owner = module.field(field).layout();
            [old, Some(layout)].iter().all(|it| it.is_some_and(|it| module.is_sublayout(it, owner)))
        };
        object.rank.set(self.ranks.family(layout).0);
        object.optional.borrow_mut().retain(|entry| is_shared(entry.0));

        let (kept, mut required) = (object.fields.take(), required.iter());
        object.set_fields(module.fixed_fields(layout).iter().zip(0..).map(|(&field, position)| {
            if is_shared(field) {
                return kept[position].get();
            }
            let given = module.field(field).is_required().then(|| required.next()).flatten();
            given.map_or_else(|| self.default_of(field), |&given| store(given))
        }));

        if let Some(array) = module.array(layout).filter(|array| !is_shared(array.elements())) {
            let length = self.with_field(object, array.length(), |cell| cell.get().bits)?;
            object.set_elements(
                (0..checked_length(length)?).map(|_| self.default_of(array.elements())),
            );
        }
        Ok(())
    }

    /// Changes the length of an array. New elements have the default.
    pub fn resize(&mut self, object: Datum, length: u64) -> Result<(), Fault> {
        let object = self.writable(object)?;
        let array = object.layout.get().and_then(|layout| self.module.array(layout));
        let array = array.ok_or_else(|| undefined("the object is no array"))?;
        let (length, kept) = (checked_length(length)?, object.elements.take());
        let elements =
            kept.iter().map(Cell::get).chain(std::iter::repeat(self.default_of(array.elements())));
        object.set_elements(elements.take(length));
        self.with_field(object, array.length(), |cell| cell.set(store((length as i64).into())))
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
        Ok(access(&object.fields.borrow()[position.ok_or_else(|| undefined("no single field"))?]))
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

    fn slot_cell(&self, slot: usize) -> Result<&Cell<Stored>, Fault> {
        let past = || Fault::new(FaultKind::Limit, format!("more than {SLOT_COUNT} slots"));
        self.slots.get(slot).ok_or_else(past)
    }
}

fn checked_length(length: u64) -> Result<usize, Fault> {
    let past = || Fault::new(FaultKind::Limit, format!("an array longer than {MAX_LENGTH}"));
    (length <= MAX_LENGTH).then_some(length as usize).ok_or_else(past)
}

pub(super) fn store(datum: Datum) -> Stored {
    let kind = if datum.repr() == Repr::Any { code_of(datum.tag()) } else { kind_of(datum.repr()) };
    Stored { bits: datum.bits(), kind }
}

impl interp::Host for Heap<'_> {
    fn outside(&mut self, outside: Outside) -> Result<Datum, Fault> {
        Ok(self.outsides[outside.index()])
    }

    fn has_layout(&mut self, object: Datum, layout: Layout) -> Result<bool, Fault> {
        Ok(self.layout_of(object)?.is_some_and(|it| self.module.is_sublayout(it, layout)))
    }

    fn allocate(&mut self, layout: Layout, required: &[Datum]) -> Result<Datum, Fault> {
        let object = self.new_bare(self.module.layout(layout).tag());
        self.reshape(object, layout, required).map(|()| object)
    }

    fn load(&mut self, object: Datum, field: Field) -> Result<Datum, Fault> {
        self.datum(match self.module.field(field).role() {
            FieldRole::Optional => self.optional(object, field)?.unwrap_or(self.default_of(field)),
            _ => self.with_field(self.object(object)?, field, Cell::get)?,
        })
    }

    fn store(&mut self, object: Datum, field: Field, value: Datum) -> Result<(), Fault> {
        match self.module.field(field).role() {
            FieldRole::Length => self.resize(object, value.bits()),
            FieldRole::Optional if self.has_field(object, field)? => {
                self.add_field(object, field, value)
            }
            FieldRole::Optional => Err(undefined("the field is absent")),
            _ => self.with_field(self.writable(object)?, field, |cell| cell.set(store(value))),
        }
    }

    fn load_element(&mut self, object: Datum, field: Field, index: i64) -> Result<Datum, Fault> {
        self.datum(self.with_element(self.object(object)?, field, index, Cell::get)?)
    }

    fn store_element(
        &mut self,
        object: Datum,
        field: Field,
        index: i64,
        value: Datum,
    ) -> Result<(), Fault> {
        self.with_element(self.writable(object)?, field, index, |cell| cell.set(store(value)))
    }

    fn has_field(&mut self, object: Datum, field: Field) -> Result<bool, Fault> {
        Ok(self.optional(object, field)?.is_some())
    }

    fn add_field(&mut self, object: Datum, field: Field, value: Datum) -> Result<(), Fault> {
        let object = self.writable(object)?;
        self.check_field(object, field)?;
        let mut optional = object.optional.borrow_mut();
        match optional.iter_mut().find(|entry| entry.0 == field) {
            Some(entry) => entry.1 = store(value),
            None => optional.push((field, store(value))),
        }
        Ok(())
    }

    fn remove_field(&mut self, object: Datum, field: Field) -> Result<(), Fault> {
        self.writable(object)?.optional.borrow_mut().retain(|entry| entry.0 != field);
        Ok(())
    }

    fn set_layout(&mut self, object: Datum, layout: Layout) -> Result<(), Fault> {
        self.writable(object)?;
        self.reshape(object, layout, &[])
    }

    fn freeze(&mut self, object: Datum) -> Result<(), Fault> {
        self.object(object).map(|object| object.is_frozen.set(true))
    }

    fn is_frozen(&mut self, object: Datum) -> Result<bool, Fault> {
        Ok(self.object(object)?.is_frozen.get())
    }

    fn load_global(&mut self, global: Global) -> Result<Datum, Fault> {
        self.datum(self.globals[global.index()].get())
    }

    fn store_global(&mut self, global: Global, value: Datum) -> Result<(), Fault> {
        self.globals[global.index()].set(store(value));
        Ok(())
    }

    fn load_raw(&mut self, address: u64, storage: Storage, _: HeapClass) -> Result<u64, Fault> {
        let offsets = (0..in_memory(storage).0.bytes()).rev();
        let bytes = offsets.map(|offset| self.raw.get(&address.wrapping_add(offset.into())));
        Ok(bytes.fold(0, |bits, byte| bits << 8 | u64::from(byte.copied().unwrap_or(0))))
    }

    fn store_raw(
        &mut self,
        address: u64,
        storage: Storage,
        _: HeapClass,
        bits: u64,
    ) -> Result<(), Fault> {
        let addresses = (0..in_memory(storage).0.bytes()).map(|at| address.wrapping_add(at.into()));
        self.raw.extend(addresses.zip(bits.to_le_bytes()));
        Ok(())
    }

    fn get_stack(&mut self, slot: usize, format: Repr) -> Result<Datum, Fault> {
        let value = self.datum(self.slot_cell(slot)?.get())?;
        if value.repr() == format {
            Ok(value)
        } else {
            Err(undefined("the slot has another format"))
        }
    }

    fn put_stack(&mut self, slot: usize, value: Datum) -> Result<(), Fault> {
        self.slot_cell(slot).map(|cell| cell.set(store(value)))
    }
}
