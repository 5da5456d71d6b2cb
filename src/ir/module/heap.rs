//! The tree of heap classes. Two accesses may alias only if one's class contains the other's.

use super::Module;
use crate::ir::error::ensure;
use crate::ir::{Error, HeapClass};

/// Deeper trees of classes or layouts would make every alias or subtype query slow.
pub(super) const MAX_TREE_DEPTH: u32 = 256;

#[derive(Clone, Debug)]
pub(super) struct ClassData {
    /// `None` for the leaf of a field or a global.
    name: Option<String>,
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
        Ok(self.push_class(Some(name.to_owned()), parent))
    }

    pub(super) fn push_class(
        &mut self,
        name: Option<String>,
        parent: Option<HeapClass>,
    ) -> HeapClass {
        let depth = parent.map_or(0, |parent| self.classes[parent.index()].depth + 1);
        self.classes.push(ClassData { name, parent, depth });
        HeapClass::from_index(self.classes.len() - 1)
    }

    /// Fails unless the class may be given a child.
    pub(super) fn check_group(&self, class: HeapClass) -> Result<(), Error> {
        self.check(class)?;
        let data = &self.classes[class.index()];
        ensure!(data.name.is_some(), "the class of a field or a global cannot contain another");
        ensure!(
            data.depth < MAX_TREE_DEPTH,
            "heap classes nest past the limit of {MAX_TREE_DEPTH}"
        );
        Ok(())
    }

    /// A class's name. The leaf of a field or a global has none.
    pub fn class_name(&self, class: HeapClass) -> Option<&str> {
        self.classes[class.index()].name.as_deref()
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
        let mut ancestors = std::iter::successors(Some(inner), |&class| self.class_parent(class));
        ancestors.find(|&class| class <= outer) == Some(outer)
    }

    /// Whether an access to `class` may alias one to any of `others`.
    pub fn may_alias(&self, class: HeapClass, others: &[HeapClass]) -> bool {
        others.iter().any(|&other| self.class_contains(class.min(other), class.max(other)))
    }
}
