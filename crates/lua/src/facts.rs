//! What compiled code may take as constant in the heap, until the VM reports a change.
//!
//! The facts are an object's life, an entry of a table under a short string, a table's metatable, a
//! closure's cells, and a cell's value. `vm/watch.h` lists who reports what.
//!
//! A compiled store tests for a watch only if its key is marked as watched. So each key is marked once, by
//! whichever comes first. A read that takes an entry as constant marks it watched. A store that is compiled
//! without the test marks it assigned, and no entry under that key is constant from then on.

use std::cell::{RefCell, RefMut};

use rustc_hash::{FxHashMap, FxHashSet};
use unheap_jit::{Compilation, Watch};

use crate::bytecode::Pc;
use crate::language::Lua;
use crate::source::FunctionId;
use crate::vm::{Object, Table, Value, raw, tag};

/// After this many changes to its watched parts, nothing in an object is constant any more.
const CHANGE_LIMIT: u8 = 3;
/// The key in [`Watched::parts`] of the cells of a closure, or the value of a cell.
const CONTENTS: usize = 0;

#[derive(Default)]
struct Watched {
    life: Watch,
    /// By the address of the key, or by [`CONTENTS`]. A part that has changed is `None`.
    parts: FxHashMap<usize, Option<Watch>>,
    changes: u8,
    /// The sites whose profiles name the object.
    sites: Vec<(FunctionId, Pc)>,
}

#[derive(Default)]
pub(crate) struct Facts {
    /// By address.
    objects: RefCell<FxHashMap<usize, Watched>>,
    /// The addresses of the keys under which a profiled store has replaced a value. It is a hint.
    overwritten: FxHashSet<usize>,
}

/// Marks a short string as a key whose entries may be watched, unless it is too late for that.
pub(crate) fn claim_key(key: Value) -> bool {
    let key = key.as_object().expect("a key is a string");
    let is_free = !key.has_mark(raw::ASSIGNED);
    if is_free {
        key.add_mark(raw::WATCHED);
    }
    is_free
}

/// Whether a compiled store under this short string must test for a watch. If not, none ever will be set.
pub(crate) fn store_needs_test(name: Value) -> bool {
    let key = name.as_object().expect("a key is a string");
    let needs_test = key.has_mark(raw::WATCHED) || is_metamethod(name);
    key.add_mark(if needs_test { raw::WATCHED } else { raw::ASSIGNED });
    needs_test
}

fn is_metamethod(key: Value) -> bool {
    key.as_bytes().is_some_and(|name| name.starts_with(b"__"))
}

impl Facts {
    fn record(&self, object: Object) -> RefMut<'_, Watched> {
        object.add_mark(raw::WATCHED);
        RefMut::map(self.objects.borrow_mut(), |all| all.entry(object.address()).or_default())
    }

    /// How often the object has changed. `None` if this part has changed, or the object too often.
    fn changes(&self, object: Object, part: usize) -> Option<u8> {
        let objects = self.objects.borrow();
        let Some(watched) = objects.get(&object.address()) else { return Some(0) };
        let has_changed = matches!(watched.parts.get(&part), Some(None));
        (!has_changed && watched.changes < CHANGE_LIMIT).then_some(watched.changes)
    }

    fn depend_on_part(&self, compilation: &Compilation<Lua>, object: Object, part: usize) {
        let mut record = self.record(object);
        let watch = record.parts.entry(part).or_default();
        compilation.depend_on(watch.get_or_insert_default());
    }

    /// Code knows a constant object by its address, so it must be discarded before another object gets that.
    pub(crate) fn depend_on_life(&self, compilation: &Compilation<Lua>, object: Object) {
        compilation.depend_on(&self.record(object).life);
    }

    /// Whether a table's entry, which holds `value`, is likely to last and can be watched.
    pub(crate) fn is_steady(&self, table: Table, key: Value, value: Value) -> bool {
        let Some(changes) = self.changes(table.object(), key.bits() as usize) else { return false };
        let is_structure = tag::functions().contains(value.tag()) || is_metamethod(key);
        let is_likely = match value.tag() {
            _ if is_structure => true,
            tag::NIL => key.as_object().is_some_and(|key| key.has_mark(raw::WATCHED)),
            tag::TABLE => changes == 0 && !self.is_overwritten(key),
            _ => false,
        };
        is_likely && claim_key(key)
    }

    /// The entry is [steady](Self::is_steady).
    pub(crate) fn depend_on_entry(&self, compilation: &Compilation<Lua>, table: Table, key: Value) {
        table.watch_entries();
        self.depend_on_part(compilation, table.object(), key.bits() as usize);
    }

    /// Depends on the cells of a closure or the value of a cell, unless those have changed before.
    pub(crate) fn depend_on_contents(&self, compilation: &Compilation<Lua>, owner: Object) -> bool {
        let is_steady = self.changes(owner, CONTENTS).is_some();
        if is_steady {
            self.depend_on_part(compilation, owner, CONTENTS);
        }
        is_steady
    }

    pub(crate) fn has_watch(&self, table: usize, key: usize) -> bool {
        let objects = self.objects.borrow();
        matches!(objects.get(&table).and_then(|table| table.parts.get(&key)), Some(Some(_)))
    }

    /// Notes that a site's profile has come to name an object.
    pub(crate) fn note_named(
        &self,
        object: Object,
        site: (FunctionId, Pc),
        is_alive: impl Fn(FunctionId) -> bool,
    ) {
        let sites = &mut self.record(object).sites;
        // A class may outlive any number of functions. Pruning only a full list, and then leaving as much
        // room again, keeps this amortized constant.
        if sites.len() == sites.capacity() {
            sites.retain(|&(function, _)| is_alive(function));
            sites.reserve(sites.len());
        }
        sites.push(site);
    }

    pub(crate) fn note_overwritten(&mut self, key: Value) {
        self.overwritten.insert(key.bits() as usize);
    }

    pub(crate) fn is_overwritten(&self, key: Value) -> bool {
        self.overwritten.contains(&(key.bits() as usize))
    }

    /// The object's entry under a key is about to change. Without a key, any part of it may. This allocates nothing.
    pub(crate) fn note_change(&mut self, object: usize, key: Option<usize>) {
        let Some(watched) = self.objects.get_mut().get_mut(&object) else { return };
        match key {
            Some(key) => {
                let watch = watched.parts.get_mut(&key).and_then(Option::take);
                watched.changes = watched.changes.saturating_add(watch.is_some().into());
            }
            None => {
                watched.parts.clear();
                watched.changes = CHANGE_LIMIT;
            }
        }
    }

    /// The VM is freeing an object. Gives the sites that name it.
    pub(crate) fn note_freed(&mut self, object: usize) -> Vec<(FunctionId, Pc)> {
        self.objects.get_mut().remove(&object).map_or_else(Vec::new, |watched| watched.sites)
    }
}
