//! The memory under the model host.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::interp::fault::require;
use crate::interp::{Datum, Fault, FaultKind, Host};
use crate::ir::{Const, Field, FieldRole, Global, Layout, Module, Outside, Repr, SideTable, Tag};

/// The most fields and elements of one run, some 256 MB.
const MAX_CELLS: usize = 1 << 24;

/// Objects, globals and slots that a [`Model`](super::Model) can make, change and look through.
///
/// Of [`Host`] it needs the methods on those three. Objects must not move, and no two may have
/// the same handle, even if one has been freed.
///
/// In a module that counts references it also needs `retain`, `release` and `release_stack`. Its stores
/// change no count, but `set_layout` and `resize` release what they drop.
pub trait Heap: Host {
    /// A new object of a tag for which no layout is declared.
    fn allocate_opaque(&mut self, tag: Tag) -> Result<Datum, Fault>;

    /// The layout that an object now has, unless it is opaque.
    fn layout_of(&self, object: Datum) -> Option<Layout>;

    /// Appends the optional fields that are present, in the order of their addition.
    fn optional_fields(&self, object: Datum, fields: &mut Vec<Field>);

    /// Changes the length of a resizable array. New elements have the default.
    fn resize(&mut self, object: Datum, length: usize) -> Result<(), Fault>;

    /// What a slot holds, unless it is known to be dead. `format` is what the slot had in the run
    /// that is being [followed](super::Model::following), for a heap that keeps no formats.
    fn peek_slot(&mut self, slot: usize, format: Option<Repr>) -> Option<Datum>;

    /// Told which object stands for an outside object, before anything asks for it.
    fn bind_outside(&mut self, outside: Outside, object: Datum);

    /// The count of a counted object, which is zero once it has been freed, if the heap can tell.
    fn count(&self, _object: Datum) -> Option<u64> {
        None
    }

    /// Appends the objects that have been freed since the last call, in order, if the heap can tell.
    fn take_freed(&mut self, _freed: &mut Vec<Datum>) {}
}

#[derive(Clone, Debug, Default)]
struct Object {
    layout: Option<Layout>,
    frozen: bool,
    /// It stays 1 in an object that is not counted.
    count: u64,
    /// Where its fixed fields start in the cells.
    fields: usize,
    /// Its optional fields that are present, by the number of their addition.
    optional: BTreeMap<u64, Field>,
    elements: Vec<Datum>,
}

/// The model's own [`Heap`], which faults on every undefined access.
#[derive(Clone, Debug)]
pub(super) struct CheckedHeap<'m> {
    module: &'m Module,
    objects: Vec<Object>,
    cells: Vec<Datum>,
    /// Objects and their elements, which count toward the limit with the cells.
    other_cells: usize,
    /// By object and optional field: the number of the addition, and the value.
    optional: FxHashMap<(usize, Field), (u64, Datum)>,
    additions: u64,
    /// By object and weak field. No collector runs, so only a release clears one.
    weak: FxHashMap<(usize, Field), Datum>,
    globals: SideTable<Global, Datum>,
    outsides: SideTable<Outside, Datum>,
    /// `None` for a dead one.
    slots: Vec<Option<Datum>>,
    /// The watched objects that have been freed.
    freed: Vec<Datum>,
}

/// What `get_stack` makes of a slot with these contents.
pub(super) fn read_slot(slot: usize, held: Option<Datum>, format: Repr) -> Result<Datum, Fault> {
    let dead = || Fault::new(FaultKind::Undefined, format!("slot {slot} is dead"));
    let value = held.ok_or_else(dead)?;
    let found = value.repr();
    require!(found == format, Undefined, "slot {slot} holds {found}, not {format}");
    Ok(value)
}

impl<'m> CheckedHeap<'m> {
    pub(super) fn new(module: &'m Module) -> Self {
        Self {
            module,
            objects: Vec::with_capacity(32),
            cells: Vec::with_capacity(128),
            other_cells: 0,
            optional: FxHashMap::default(),
            additions: 0,
            weak: FxHashMap::default(),
            globals: SideTable::with_default(Datum::NULL),
            outsides: SideTable::with_default(Datum::NULL),
            slots: Vec::new(),
            freed: Vec::new(),
        }
    }

    fn object(&self, object: Datum) -> Result<&Object, Fault> {
        let found = self.objects.get(object.bits() as usize);
        let found = found
            .ok_or_else(|| Fault::new(FaultKind::Undefined, "this is no object of the heap"))?;
        require!(
            found.count > 0,
            Miscounted,
            "early free: an object is used after it has been freed"
        );
        Ok(found)
    }

    /// Releases the counted objects among some values, and what those that this frees hold.
    fn release_each(&mut self, mut work: Vec<Datum>) -> Result<(), Fault> {
        let module = self.module;
        while let Some(value) = work.pop() {
            if !module.counted_tags().contains(value.tag()) {
                continue;
            }
            let index = value.bits() as usize;
            let object = &mut self.objects[index];
            require!(
                object.count > 0,
                Miscounted,
                "double free: an object that has been freed is released"
            );
            object.count -= 1;
            if let Some(layout) = object.layout.filter(|_| object.count == 0) {
                self.freed
                    .extend(module.layout(layout).is_watched().then(|| value.unboxed(Repr::Ref)));
                work.append(&mut object.elements);
                work.extend(
                    object.optional.values().map(|&field| self.optional[&(index, field)].1),
                );
                work.extend(&self.cells[object.fields..][..module.fixed_fields(layout).len()]);
            }
        }
        Ok(())
    }

    /// The index of an object that has this field.
    fn owner(&self, object: Datum, field: Field) -> Result<usize, Fault> {
        let (module, decl) = (self.module, self.module.field(field));
        let fits =
            self.object(object)?.layout.is_some_and(|it| module.is_sublayout(it, decl.layout()));
        require!(
            fits,
            WrongType,
            "the object is no `{}`, to have `{}`",
            module.layout(decl.layout()).name(),
            decl.name()
        );
        Ok(object.bits() as usize)
    }

    fn mutable_owner(&mut self, object: Datum, field: Field) -> Result<&mut Object, Fault> {
        let index = self.owner(object, field)?;
        require!(!self.objects[index].frozen, Undefined, "a frozen object is changed");
        Ok(&mut self.objects[index])
    }

    fn default_of(&self, field: Field) -> Datum {
        match self.module.field(field).default() {
            Const::Outside(outside) => self.outsides[outside],
            constant => Datum::constant(constant).unwrap_or(Datum::NULL),
        }
    }

    fn reserve(&mut self, cells: usize) -> Result<(), Fault> {
        self.other_cells = self.other_cells.saturating_add(cells);
        let total = self.other_cells.saturating_add(self.cells.len());
        require!(total <= MAX_CELLS, Limit, "the heap holds more than {MAX_CELLS} values");
        Ok(())
    }

    fn push_object(&mut self, tag: Tag, layout: Option<Layout>) -> Result<Datum, Fault> {
        self.reserve(size_of::<Object>() / size_of::<Datum>())?;
        self.objects.push(Object {
            layout,
            count: 1,
            fields: self.cells.len(),
            ..Object::default()
        });
        Ok(Datum::object(tag, self.objects.len() as u64 - 1))
    }
}

fn element(elements: &mut [Datum], index: i64) -> Result<&mut Datum, Fault> {
    let length = elements.len();
    elements.get_mut(index as usize).ok_or_else(|| {
        Fault::new(FaultKind::Undefined, format!("index {index} is outside the length {length}"))
    })
}

impl Host for CheckedHeap<'_> {
    fn outside(&mut self, outside: Outside) -> Result<Datum, Fault> {
        Ok(self.outsides[outside])
    }

    fn has_layout(&mut self, object: Datum, layout: Layout) -> Result<bool, Fault> {
        Ok(self.object(object)?.layout.is_some_and(|it| self.module.is_sublayout(it, layout)))
    }

    fn allocate(&mut self, layout: Layout, required: &[Datum]) -> Result<Datum, Fault> {
        let module = self.module;
        let object = self.push_object(module.layout(layout).tag(), Some(layout))?;
        let mut required = required.iter().copied();
        let mut length = None;
        for &field in module.fixed_fields(layout) {
            let decl = module.field(field);
            let given = if decl.is_required() { required.next() } else { None };
            length = length.or(given.filter(|_| decl.role() == FieldRole::Length));
            self.cells.push(given.unwrap_or_else(|| self.default_of(field)));
        }
        if let Some(length) = length.map(Datum::as_int) {
            require!(length >= 0, Undefined, "an array's length is {length}");
            self.resize(object, length as usize)?;
            let elements = &mut self.objects[object.bits() as usize].elements;
            elements.iter_mut().zip(required).for_each(|(element, given)| *element = given);
        }
        Ok(object)
    }

    fn load(&mut self, object: Datum, field: Field) -> Result<Datum, Fault> {
        let owner = self.owner(object, field)?;
        Ok(match self.module.field(field).position() {
            Some(position) => self.cells[self.objects[owner].fields + position],
            None => {
                self.optional.get(&(owner, field)).map_or_else(|| self.default_of(field), |it| it.1)
            }
        })
    }

    fn store(&mut self, object: Datum, field: Field, value: Datum) -> Result<(), Fault> {
        let decl = self.module.field(field);
        let owner = self.mutable_owner(object, field)?;
        if let Some(position) = decl.position() {
            let cell = owner.fields + position;
            self.cells[cell] = value;
            return Ok(());
        }
        let present = self.has_field(object, field)?;
        require!(present, Undefined, "`{}` is stored while absent", decl.name());
        self.add_field(object, field, value)
    }

    fn load_element(&mut self, object: Datum, field: Field, index: i64) -> Result<Datum, Fault> {
        let owner = self.owner(object, field)?;
        element(&mut self.objects[owner].elements, index).copied()
    }

    fn store_element(
        &mut self,
        object: Datum,
        field: Field,
        index: i64,
        value: Datum,
    ) -> Result<(), Fault> {
        *element(&mut self.mutable_owner(object, field)?.elements, index)? = value;
        Ok(())
    }

    fn has_field(&mut self, object: Datum, field: Field) -> Result<bool, Fault> {
        Ok(self.optional.contains_key(&(self.owner(object, field)?, field)))
    }

    fn add_field(&mut self, object: Datum, field: Field, value: Datum) -> Result<(), Fault> {
        self.mutable_owner(object, field)?;
        let owner = object.bits() as usize;
        let entry = self.optional.entry((owner, field)).or_insert_with(|| {
            self.additions += 1;
            self.objects[owner].optional.insert(self.additions, field);
            (self.additions, value)
        });
        entry.1 = value;
        Ok(())
    }

    fn remove_field(&mut self, object: Datum, field: Field) -> Result<(), Fault> {
        self.mutable_owner(object, field)?;
        let owner = object.bits() as usize;
        if let Some((addition, _)) = self.optional.remove(&(owner, field)) {
            self.objects[owner].optional.remove(&addition);
        }
        Ok(())
    }

    fn load_weak(&mut self, object: Datum, field: Field) -> Result<Datum, Fault> {
        let held = self.weak.get(&(self.owner(object, field)?, field)).copied();
        let Some(held) = held.filter(|&it| it != Datum::NULL && self.count(it) != Some(0)) else {
            return Ok(Datum::NULL);
        };
        held.counted(self.module).map_or(Ok(()), |it| self.retain(it)).map(|()| held)
    }

    fn store_weak(&mut self, object: Datum, field: Field, value: Datum) -> Result<(), Fault> {
        self.mutable_owner(object, field)?;
        self.weak.insert((object.bits() as usize, field), value);
        Ok(())
    }

    fn set_layout(&mut self, object: Datum, layout: Layout) -> Result<(), Fault> {
        let (module, name) = (self.module, self.module.layout(layout).name());
        let &Object { layout: old, frozen, fields, .. } = self.object(object)?;
        require!(!frozen, Undefined, "a frozen object is changed");
        let family = old.and_then(|old| change_family(module, old));
        let related = family.is_some() && family == change_family(module, layout);
        require!(related, WrongType, "the object's layout cannot change to `{name}`");
        let kept =
            |field| old.is_some_and(|old| module.is_sublayout(old, module.field(field).layout()));
        let old_fields = old.map_or(&[][..], |old| module.fixed_fields(old)).iter().enumerate();
        let lost =
            old_fields.filter(|it| !module.is_sublayout(layout, module.field(*it.1).layout()));
        let mut dropped: Vec<Datum> = lost.map(|it| self.cells[fields + it.0]).collect();
        let start = self.cells.len();
        for (position, &field) in module.fixed_fields(layout).iter().enumerate() {
            self.cells.push(if kept(field) {
                self.cells[fields + position]
            } else {
                self.default_of(field)
            });
        }
        let changed = &mut self.objects[object.bits() as usize];
        (changed.layout, changed.fields) = (Some(layout), start);
        let is_lost = |_: &u64, field: &mut Field| {
            !module.is_sublayout(layout, module.field(*field).layout())
        };
        for (_, field) in changed.optional.extract_if(.., is_lost) {
            dropped.extend(self.optional.remove(&(object.bits() as usize, field)).map(|it| it.1));
        }
        self.release_each(dropped)?;
        self.reserve(0)
    }

    fn freeze(&mut self, object: Datum) -> Result<(), Fault> {
        self.object(object)?;
        self.objects[object.bits() as usize].frozen = true;
        Ok(())
    }

    fn is_frozen(&mut self, object: Datum) -> Result<bool, Fault> {
        Ok(self.object(object)?.frozen)
    }

    fn load_global(&mut self, global: Global) -> Result<Datum, Fault> {
        Ok(self.globals[global])
    }

    fn store_global(&mut self, global: Global, value: Datum) -> Result<(), Fault> {
        self.globals[global] = value;
        Ok(())
    }

    fn get_stack(&mut self, slot: usize, format: Repr) -> Result<Datum, Fault> {
        read_slot(slot, self.peek_slot(slot, None), format)
    }

    fn put_stack(&mut self, slot: usize, value: Datum) -> Result<(), Fault> {
        if self.slots.len() <= slot {
            self.slots.resize(slot + 1, None);
        }
        self.slots[slot] = Some(value);
        Ok(())
    }

    fn retain(&mut self, object: Datum) -> Result<(), Fault> {
        self.object(object)?;
        self.objects[object.bits() as usize].count += 1;
        Ok(())
    }

    fn release(&mut self, object: Datum) -> Result<(), Fault> {
        self.release_each(vec![object])
    }

    fn kill_stack(&mut self, slot: usize) {
        if let Some(held) = self.slots.get_mut(slot) {
            *held = None;
        }
    }
}

/// What the layouts have in common between which `set_layout` may change an object.
pub(super) fn change_family(module: &Module, layout: Layout) -> Option<(Tag, Option<Layout>)> {
    let decl = module.layout(layout);
    decl.is_changing().then(|| (decl.tag(), module.stable_layout(layout)))
}

impl Heap for CheckedHeap<'_> {
    fn allocate_opaque(&mut self, tag: Tag) -> Result<Datum, Fault> {
        self.push_object(tag, None)
    }

    fn layout_of(&self, object: Datum) -> Option<Layout> {
        self.objects.get(object.bits() as usize)?.layout
    }

    fn optional_fields(&self, object: Datum, fields: &mut Vec<Field>) {
        let present = self.object(object).into_iter().flat_map(|object| object.optional.values());
        fields.extend(present);
    }

    fn resize(&mut self, object: Datum, length: usize) -> Result<(), Fault> {
        let array = self.layout_of(object).and_then(|layout| self.module.array(layout));
        let array = array.ok_or_else(|| Fault::new(FaultKind::WrongType, "this is no array"))?;
        self.reserve(length)?;
        let default = self.default_of(array.elements());
        let elements = &mut self.mutable_owner(object, array.elements())?.elements;
        let dropped = elements.split_off(length.min(elements.len()));
        elements.resize(length, default);
        self.release_each(dropped)?;
        self.store(object, array.length(), (length as i64).into())
    }

    fn peek_slot(&mut self, slot: usize, _: Option<Repr>) -> Option<Datum> {
        self.slots.get(slot).copied().flatten()
    }

    fn bind_outside(&mut self, outside: Outside, object: Datum) {
        self.outsides[outside] = object;
    }

    fn count(&self, object: Datum) -> Option<u64> {
        Some(self.objects.get(object.bits() as usize)?.count)
    }

    fn take_freed(&mut self, freed: &mut Vec<Datum>) {
        freed.append(&mut self.freed);
    }
}
