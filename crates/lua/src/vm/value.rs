//! Lua values, and the IR's tag for each kind of them.

use unheap::ir::Tag;

use super::mirrors;

/// The IR's tags, in the order in which they are declared, and some sets of them.
pub(crate) mod tag {
    use unheap::ir::{Tag, TagSet};

    pub(crate) const NIL: Tag = Tag::NULL;
    /// Cells are no Lua values, and take the library's tag for other objects.
    pub(crate) const CELL: Tag = Tag::OBJECT;
    pub(crate) const FALSE: Tag = Tag::from_index(2);
    pub(crate) const TRUE: Tag = Tag::from_index(3);
    pub(crate) const INTEGER: Tag = Tag::from_index(4);
    pub(crate) const FLOAT: Tag = Tag::from_index(5);
    pub(crate) const SHORT_STRING: Tag = Tag::from_index(6);
    pub(crate) const LONG_STRING: Tag = Tag::from_index(7);
    pub(crate) const TABLE: Tag = Tag::from_index(8);
    pub(crate) const LUA_FUNCTION: Tag = Tag::from_index(9);
    pub(crate) const C_FUNCTION: Tag = Tag::from_index(10);
    pub(crate) const C_CLOSURE: Tag = Tag::from_index(11);
    pub(crate) const USERDATA: Tag = Tag::from_index(12);
    pub(crate) const LIGHT_USERDATA: Tag = Tag::from_index(13);
    pub(crate) const THREAD: Tag = Tag::from_index(14);

    /// Lua's type byte for each tag, by its index.
    pub(crate) const TYPE_BYTES: [u8; 15] =
        [0x00, 0x49, 0x01, 0x11, 0x03, 0x13, 0x44, 0x54, 0x45, 0x46, 0x16, 0x66, 0x47, 0x02, 0x48];

    /// In the type byte of a value that refers to an object, and not in the object's own header.
    pub(crate) const COLLECTABLE_BIT: u8 = 0x40;

    /// The tag of the object whose header has this type byte.
    pub(crate) fn of_object(type_byte: u8) -> Tag {
        Tag::from_index(super::TAG_INDEXES[usize::from(type_byte | COLLECTABLE_BIT)].into())
    }

    pub(crate) fn falsy() -> TagSet {
        TagSet::of(NIL) | FALSE
    }

    pub(crate) fn numbers() -> TagSet {
        TagSet::of(INTEGER) | FLOAT
    }

    pub(crate) fn strings() -> TagSet {
        TagSet::of(SHORT_STRING) | LONG_STRING
    }

    pub(crate) fn functions() -> TagSet {
        TagSet::of(LUA_FUNCTION) | C_FUNCTION | C_CLOSURE
    }

    pub(crate) fn collectable() -> TagSet {
        strings() | TABLE | LUA_FUNCTION | C_CLOSURE | USERDATA | THREAD
    }

    /// Every tag. That of cells is among them, so that a complement is a set of a category.
    pub(crate) fn all() -> TagSet {
        collectable() | numbers() | falsy() | TRUE | C_FUNCTION | LIGHT_USERDATA | CELL
    }
}

/// The index of the tag for each type byte; the variants of nil get 0.
const TAG_INDEXES: [u8; 128] = {
    let (mut indexes, mut index) = ([0; 128], 0);
    while index < tag::TYPE_BYTES.len() {
        indexes[tag::TYPE_BYTES[index] as usize] = index as u8;
        index += 1;
    }
    indexes
};

/// A Lua value as C passes it in two registers: a payload, and Lua's type byte.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Value {
    bits: u64,
    type_byte: u64,
}

impl Value {
    pub(crate) const NIL: Value = Value::plain(tag::NIL, 0);

    const fn plain(tag: Tag, bits: u64) -> Self {
        Self { bits, type_byte: tag::TYPE_BYTES[tag.index()] as u64 }
    }

    /// # Safety
    /// If the tag is collectable, `bits` is the address of a live object of that kind.
    pub(crate) const unsafe fn new(tag: Tag, bits: u64) -> Self {
        Self::plain(tag, bits)
    }

    pub(crate) fn boolean(truth: bool) -> Self {
        Self::plain(if truth { tag::TRUE } else { tag::FALSE }, 0)
    }

    pub(crate) fn integer(number: i64) -> Self {
        Self::plain(tag::INTEGER, number as u64)
    }

    pub(crate) fn float(number: f64) -> Self {
        Self::plain(tag::FLOAT, number.to_bits())
    }

    /// # Safety
    /// `place` holds a value.
    pub(crate) unsafe fn read(place: *const mirrors::TValue) -> Self {
        // SAFETY: the caller's promise.
        let (bits, byte) = unsafe { ((*place).bits, (*place).tt) };
        Self { bits, type_byte: if byte & 0xF == 0 { 0 } else { byte.into() } }
    }

    /// # Safety
    /// `place` is a stack slot, which needs no barrier.
    pub(crate) unsafe fn write(self, place: *mut mirrors::TValue) {
        // SAFETY: the caller's promise.
        unsafe { ((*place).bits, (*place).tt) = (self.bits, self.type_byte as u8) };
    }

    pub(crate) fn tag(self) -> Tag {
        Tag::from_index(TAG_INDEXES[self.type_byte as usize].into())
    }

    /// The payload; for a tag without one, anything.
    pub(crate) fn bits(self) -> u64 {
        self.bits
    }

    pub(crate) fn is_nil(self) -> bool {
        self.type_byte == 0
    }

    pub(crate) fn as_integer(self) -> Option<i64> {
        (self.tag() == tag::INTEGER).then_some(self.bits as i64)
    }

    /// A string's contents.
    pub(crate) fn as_bytes(&self) -> Option<&[u8]> {
        let string = self.bits as *const mirrors::TString;
        // SAFETY: the tag says that this is a string, whose bytes follow its header.
        unsafe {
            let length = match self.tag() {
                tag::SHORT_STRING => (*string).shrlen.into(),
                tag::LONG_STRING => (*string).lnglen,
                _ => return None,
            };
            Some(std::slice::from_raw_parts((&raw const (*string).contents).cast(), length))
        }
    }

    /// The address of a C function's code.
    pub(crate) fn as_c_function(self) -> Option<usize> {
        match self.tag() {
            tag::C_FUNCTION => Some(self.bits as usize),
            // SAFETY: the tag says that this is a C closure.
            tag::C_CLOSURE => Some(unsafe { (*(self.bits as *const mirrors::CClosure)).f }),
            _ => None,
        }
    }
}
