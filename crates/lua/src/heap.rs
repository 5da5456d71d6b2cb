//! The IR's object operations on the VM's real heap, for exits and for the reference interpreter.

use unheap::interp::Datum;
use unheap::ir::{Const, Field, Layout, Repr, Tag};
use unheap::recover::Rebuild;

use crate::declarations::{Declarations, Object, Part, UNBOUNDED};
use crate::vm::{Thread, Value, raw, tag};

/// Its methods trust their arguments to be what valid IR gives them: live objects of the right kind.
#[derive(Clone, Copy)]
pub(crate) struct Heap<'a> {
    pub(crate) thread: Thread,
    pub(crate) declarations: &'a Declarations,
}

pub(crate) fn datum(value: Value) -> Datum {
    let has_payload = !matches!(value.tag(), tag::NIL | tag::FALSE | tag::TRUE);
    Datum::any(value.tag(), if has_payload { value.bits() } else { 0 })
}

/// The Lua value of an `any`.
pub(crate) fn value(datum: Datum) -> Value {
    // SAFETY: compiled code holds only live objects, each under its own tag.
    unsafe { Value::new(datum.tag(), datum.bits()) }
}

pub(crate) fn pointer<T>(object: Datum) -> *mut T {
    object.bits() as *mut T
}

/// A `ref` to the object at an address, or null.
pub(crate) fn nullable(tag: Tag, address: usize) -> Datum {
    if address == 0 { Datum::NULL } else { Datum::object(tag, address as u64) }
}

/// # Safety
/// `closure` is a Lua closure with such a cell.
unsafe fn cell_of(closure: Datum, index: usize) -> *mut *mut raw::UpVal {
    // SAFETY: the caller's promise.
    unsafe {
        (&raw mut (*pointer::<raw::LClosure>(closure)).upvals).cast::<*mut raw::UpVal>().add(index)
    }
}

impl Heap<'_> {
    pub(crate) fn load(self, object: Datum, field: Field) -> Datum {
        // SAFETY: the field's layout is the object's.
        unsafe {
            match self.declarations.part(field) {
                Part::Key(key) => datum(raw::uh_get_field(pointer(object), key.bits() as *mut _)),
                Part::Metatable => {
                    nullable(tag::TABLE, (*pointer::<raw::Table>(object)).metatable as usize)
                }
                Part::IsEntryWatched(key) => {
                    (raw::uh_is_entry_watched(pointer(object), key) != 0).into()
                }
                Part::IsCellWatched => {
                    let marked = (*pointer::<raw::Header>(object)).marked;
                    (marked & (raw::WATCHED | raw::ASSIGNED) == raw::WATCHED).into()
                }
                Part::ArraySize => UNBOUNDED.into(),
                Part::Filled => (-1_i64).into(),
                Part::Limit | Part::History => 0_i64.into(),
                Part::Proto => {
                    Datum::from_bits(Repr::Ptr, (*pointer::<raw::LClosure>(object)).p as u64)
                }
                Part::Cell(index) => nullable(tag::CELL, *cell_of(object, index) as usize),
                Part::CellValue => datum(Value::read((*pointer::<raw::UpVal>(object)).v)),
                part => unreachable!("nothing loads {part:?}"),
            }
        }
    }

    pub(crate) fn element(self, table: Datum, index: i64) -> Datum {
        // SAFETY: only tables have elements.
        datum(unsafe { raw::uh_get_index(pointer(table), index + 1) })
    }
}

impl Rebuild for Heap<'_> {
    type Value = Datum;

    fn constant(&mut self, constant: Const) -> Datum {
        match constant {
            Const::Outside(outside) => {
                let (tag, address) = self.declarations.outside(outside);
                nullable(tag, address)
            }
            _ => Datum::constant(constant).expect("only outside objects need the host"),
        }
    }

    fn selector(&mut self, value: Datum) -> usize {
        value.as_int() as usize
    }

    fn boxed(&mut self, tag: Tag, payload: Datum) -> Datum {
        payload.boxed(tag)
    }

    fn allocate(&mut self, layout: Layout, required: &[Datum]) -> Datum {
        let state = self.thread.as_ptr();
        // SAFETY: these helpers neither collect nor throw.
        unsafe {
            match Object::of(layout) {
                Object::Table => {
                    let [hash_size, array_size] = [0, 1].map(|field| required[field].bits() as u32);
                    nullable(tag::TABLE, raw::uh_new_table(state, array_size, hash_size) as usize)
                }
                Object::Closure => {
                    let closure = raw::uh_new_closure(state, required[1].bits() as i32);
                    (*closure).p = pointer(required[0]);
                    nullable(tag::LUA_FUNCTION, closure as usize)
                }
                Object::Cell => nullable(tag::CELL, raw::uh_new_cell(state) as usize),
            }
        }
    }

    fn set_field(&mut self, object: Datum, field: Field, stored: Datum) {
        let state = self.thread.as_ptr();
        // SAFETY: the field's layout is the object's. A closure gets its cells before any collector
        // step has seen it, so that store needs no barrier; the helpers have their own.
        unsafe {
            match self.declarations.part(field) {
                Part::Key(key) | Part::Removal(key) => {
                    raw::uh_set_field(state, pointer(object), key.bits() as *mut _, value(stored));
                }
                Part::Metatable => raw::uh_set_metatable(state, pointer(object), pointer(stored)),
                Part::Cell(index) => *cell_of(object, index) = pointer(stored),
                Part::CellValue => raw::uh_set_cell(state, pointer(object), value(stored)),
                Part::CellHome => {
                    raw::uh_set_cell_home(state, pointer(object), stored.bits() as i32)
                }
                Part::Limit => raw::uh_set_limit(pointer(object), stored.as_int()),
                Part::Filled | Part::History | Part::IsCellWatched => {}
                part => unreachable!("nothing stores {part:?}"),
            }
        }
    }

    fn add_field(&mut self, object: Datum, field: Field, added: Datum) {
        let is_key = matches!(self.declarations.part(field), Part::Key(_));
        let needs_placeholder = is_key && value(added).is_nil();
        let added = if needs_placeholder { datum(Value::boolean(false)) } else { added };
        self.set_field(object, field, added);
    }

    fn set_element(&mut self, table: Datum, _: Field, index: usize, stored: Datum) {
        // SAFETY: only tables have elements.
        unsafe {
            raw::uh_set_index(self.thread.as_ptr(), pointer(table), index as i64 + 1, value(stored))
        }
    }

    fn freeze(&mut self, _: Datum) {
        unreachable!("Lua has no frozen objects");
    }
}
