//! A module: the host's declarations, and the functions that calls can see.

mod changes;
mod counts;
mod heap;
mod host_ops;
mod lattice;
mod layout_decls;
mod layouts;
mod locks;
mod names;
mod shared;
mod symbols;
mod tags;

pub use counts::{Convention, Passing};
pub(crate) use heap::ClassKind;
pub use host_ops::{ArgUse, Demand, HostOpDecl, Param, ResultType};
pub use layout_decls::{FieldDecl, FieldRole, LayoutDecl};
pub use layouts::ArrayPart;
pub use locks::Lock;
pub use symbols::{FuncDecl, GlobalDecl, OutsideDecl};
pub use tags::{CategoryDecl, TagDecl};

use std::sync::Arc;

use super::{Function, HeapClass, Repr, TagSet};
use shared::SharedVec;

/// The slots that an operation reads because it may collect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CollectorSlots {
    /// None: the collector finds its roots in the back end's live references and frame states.
    None,
    /// Those that are not dead and hold, or but for a pending store would hold, an object or a box
    /// that is allocated.
    References,
    /// Every slot that is not dead.
    #[default]
    All,
}

/// What a host declares, and the bodies of its functions.
///
/// Declarations are only ever appended, so a JIT may keep one module for life and add to it as it
/// meets new shapes and keys. Each kind has its own names, which may be any text. Tags and categories
/// come first: passes take the tags declared so far to be all that there are.
///
/// A clone shares its memory with the original until either changes it, so a snapshot for a compiler
/// thread takes microseconds however large the module is.
#[derive(Clone, Debug)]
pub struct Module {
    names: names::Names,
    tags: Vec<TagDecl>,
    declared_tags: TagSet,
    object_tags: TagSet,
    /// Null, and the object tags that are not opaque.
    ref_tags: TagSet,
    counted_tags: TagSet,
    has_watched_layouts: bool,
    has_count_readers: bool,
    categories: Vec<CategoryDecl>,
    classes: SharedVec<heap::ClassData>,
    layouts: SharedVec<layouts::LayoutData>,
    has_layout_without_identity: bool,
    fields: SharedVec<FieldDecl>,
    /// For each set of layouts that may change into each other, the classes that a change writes.
    change_lists: SharedVec<Vec<HeapClass>>,
    /// The list of each tag's changing layouts that have no stable ancestor.
    changes_by_tag: [Option<u32>; TagSet::CAPACITY],
    globals: SharedVec<GlobalDecl>,
    outsides: SharedVec<OutsideDecl>,
    host_ops: SharedVec<HostOpDecl>,
    /// One class that each operation on a lock writes.
    lock_classes: Vec<HeapClass>,
    assumptions: SharedVec<String>,
    funcs: SharedVec<FuncDecl>,
    bodies: SharedVec<Option<Arc<Function>>>,
    collector_slots: CollectorSlots,
}

impl Module {
    /// A module with only the tags `null` and `object`, and the classes `all`, `io` and `header`.
    pub fn new() -> Self {
        let mut module = Self {
            names: names::Names::default(),
            tags: Vec::new(),
            declared_tags: TagSet::EMPTY,
            object_tags: TagSet::EMPTY,
            ref_tags: TagSet::EMPTY,
            counted_tags: TagSet::EMPTY,
            has_watched_layouts: false,
            lock_classes: Vec::new(),
            has_count_readers: false,
            categories: Vec::new(),
            classes: SharedVec::default(),
            layouts: SharedVec::default(),
            fields: SharedVec::default(),
            has_layout_without_identity: false,
            change_lists: SharedVec::default(),
            changes_by_tag: [None; TagSet::CAPACITY],
            globals: SharedVec::default(),
            outsides: SharedVec::default(),
            host_ops: SharedVec::default(),
            assumptions: SharedVec::default(),
            funcs: SharedVec::default(),
            bodies: SharedVec::default(),
            collector_slots: CollectorSlots::default(),
        };
        module.declare_builtins().expect("an empty module has room and no names");
        module
    }

    fn declare_builtins(&mut self) -> Result<(), super::Error> {
        self.add_tag(TagDecl::new("null"))?;
        self.add_tag(TagDecl::new("object").with_payload(Repr::Ref))?;
        self.add_named_class("all", None)?;
        self.add_class("io", HeapClass::ALL)?;
        self.add_class("header", HeapClass::ALL)?;
        Ok(())
    }

    /// The slots that a collection point reads.
    pub fn collector_slots(&self) -> CollectorSlots {
        self.collector_slots
    }

    /// Sets the slots that a collection point reads.
    pub fn set_collector_slots(&mut self, policy: CollectorSlots) {
        self.collector_slots = policy;
    }
}

impl Default for Module {
    fn default() -> Self {
        Self::new()
    }
}
