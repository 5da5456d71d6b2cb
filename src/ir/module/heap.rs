//! The tree of heap classes. Two accesses may alias only if one's class contains the other's.

use super::Module;
use crate::ir::error::ensure;
use crate::ir::{Error, Field, Global, HeapClass};

/// Deeper trees of classes or layouts would make every alias or subtype query slow.
pub(super) const MAX_TREE_DEPTH: u32 = 256;

/// What a heap class stands for.
#[derive(Clone, Debug)]
pub(crate) enum ClassKind {
    Named(Box<str>),
    Field(Field),
    Global(Global),
    /// The fields, within its parent, of some layouts that may change into each other.
    ChangingFields,
}

#[derive(Clone, Debug)]
pub(super) struct ClassData {
    kind: ClassKind,
    parent: Option<HeapClass>,
    depth: u32,
}

/// Heap classes.
impl Module {
    /// Declares a class: a group of fields, globals or other classes, or a region of raw memory.
    pub fn add_class(&mut self, name: &str, parent: HeapClass) -> Result<HeapClass, Error> {
        self.check_group(parent)?;
        self.add_named_class(name, Some(parent))
    }

    pub(super) fn add_named_class(
        &mut self,
        name: &str,
        parent: Option<HeapClass>,
    ) -> Result<HeapClass, Error> {
        self.claim::<HeapClass>(None, name)?;
        Ok(self.push_class(ClassKind::Named(name.into()), parent))
    }

    pub(super) fn push_class(&mut self, kind: ClassKind, parent: Option<HeapClass>) -> HeapClass {
        let depth = parent.map_or(0, |parent| self.classes[parent.index()].depth + 1);
        self.classes.push(ClassData { kind, parent, depth });
        HeapClass::from_index(self.classes.len() - 1)
    }

    /// Fails unless the class may be given a child.
    pub(super) fn check_group(&self, class: HeapClass) -> Result<(), Error> {
        self.check(class)?;
        let data = &self.classes[class.index()];
        ensure!(
            self.class_name(class).is_some(),
            "the class of a field or a global cannot contain another"
        );
        ensure!(
            data.depth < MAX_TREE_DEPTH,
            "heap classes nest past the limit of {MAX_TREE_DEPTH}"
        );
        Ok(())
    }

    /// A class's name. The leaf of a field or a global has none, and neither has the class that the
    /// module puts between the fields of changing layouts and the class that they are declared in.
    pub fn class_name(&self, class: HeapClass) -> Option<&str> {
        if let ClassKind::Named(name) = self.class_kind(class) { Some(name) } else { None }
    }

    pub(crate) fn class_kind(&self, class: HeapClass) -> &ClassKind {
        &self.classes[class.index()].kind
    }

    /// The nearest class around this one that has a name: the one that it was declared in.
    pub(crate) fn declared_group(&self, class: HeapClass) -> Option<HeapClass> {
        let mut outer = self.class_ancestors(class).skip(1);
        outer.find(|&outer| self.class_name(outer).is_some())
    }

    /// A class, and then each class that contains it, innermost first.
    pub(crate) fn class_ancestors(&self, class: HeapClass) -> impl Iterator<Item = HeapClass> {
        std::iter::successors(Some(class), |&class| self.class_parent(class))
    }

    /// The class that directly contains this one; the root has none.
    #[inline]
    pub fn class_parent(&self, class: HeapClass) -> Option<HeapClass> {
        self.classes[class.index()].parent
    }

    /// Whether `outer` is `inner` or one of its ancestors.
    #[inline]
    pub fn class_contains(&self, outer: HeapClass, inner: HeapClass) -> bool {
        // A parent is declared before its children, so the walk can stop at `outer`'s index.
        let mut ancestors = self.class_ancestors(inner);
        ancestors.find(|&class| class <= outer) == Some(outer)
    }

    /// Whether an access to `class` may alias one to any of `others`.
    pub fn may_alias(&self, class: HeapClass, others: &[HeapClass]) -> bool {
        others.iter().any(|&other| self.class_contains(class.min(other), class.max(other)))
    }
}
