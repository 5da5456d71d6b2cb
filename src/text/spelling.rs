//! The words and rules that the parser and the printer share.

use crate::ir::{ArgUse, CollectorSlots, Module, Passing, Storage, TagSet, Type};

/// Words that mean something where a declared name could also stand. Such a name is quoted.
pub(super) const RESERVED: [&str; 3] = ["layout", "global", "declared"];

/// The NaN that is written `nan`.
pub(super) const NAN_BITS: u64 = 0x7ff8 << 48;

pub(super) const COLLECTOR_POLICIES: [(&str, CollectorSlots); 3] = [
    ("none", CollectorSlots::None),
    ("references", CollectorSlots::References),
    ("all", CollectorSlots::All),
];

pub(super) const NARROW_STORAGES: [(&str, Storage); 4] =
    [("i8", Storage::I8), ("u8", Storage::U8), ("i16", Storage::I16), ("u16", Storage::U16)];

/// `captured` comes first, as it includes the four after it.
pub(super) const ARG_USES: [(&str, ArgUse); 7] = [
    ("captured", ArgUse::CAPTURED),
    ("read", ArgUse::READ),
    ("written", ArgUse::WRITTEN),
    ("returned", ArgUse::RETURNED),
    ("called", ArgUse::CALLED),
    ("ignored_when_virtual", ArgUse::IGNORED_WHEN_VIRTUAL),
    ("shallow", ArgUse::NONE),
];

pub(super) const PASSINGS: [(&str, Passing); 3] =
    [("owned", Passing::Owned), ("reused", Passing::Reused), ("reads_count", Passing::ReadsCount)];

/// The word for a value of one of the tables above.
pub(super) fn word_for<T: PartialEq>(table: &[(&'static str, T)], value: T) -> &'static str {
    table.iter().find(|entry| entry.1 == value).map_or("", |entry| entry.0)
}

/// What Unicode lets stand in an identifier, which later versions of it only add to.
pub(super) fn is_name_char(character: char) -> bool {
    unicode_ident::is_xid_continue(character)
}

/// The form of this type that the text uses. Types that hold the same values get the same one.
pub(super) fn canonical(module: &Module, ty: Type) -> Type {
    if !ty.repr().is_managed() {
        return ty;
    }
    let layout = ty.layout().filter(|_| module.may_be_object(ty));
    let tags = module.possible_tags(ty);
    let is_whole = layout.is_none() && tags == module.possible_tags(ty.repr().into());
    ty.with_tags(if is_whole { TagSet::ALL } else { tags }).with_layout(layout)
}
