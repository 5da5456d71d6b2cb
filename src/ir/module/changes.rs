//! The heap classes that `set_layout` writes.
//!
//! It may reset any field of any layout that the object could have had. A JIT may declare thousands of
//! those, so their fields are gathered under an unnamed class inside each class that has some, and
//! `set_layout` writes those few.

use super::Module;
use super::heap::ClassKind;
use crate::ir::{HeapClass, Layout};

/// If the fields are spread over more classes than this, `set_layout` is taken to write everything.
const MAX_GROUPS: usize = 32;

impl Module {
    /// What a change to this layout writes: the header, and the fields of every layout that the
    /// object may have had before.
    #[inline]
    pub(in crate::ir) fn written_by_change_to(&self, layout: Layout) -> &[HeapClass] {
        match self.layouts[layout.index()].changes {
            Some(list) if self.layout(layout).is_changing() => &self.change_lists[list as usize],
            _ => &[HeapClass::HEADER],
        }
    }

    /// Gives a new changing layout the list of all those that have its tag and its stable ancestor.
    pub(super) fn join_changing_layouts(&mut self, layout: Layout) {
        let next = self.change_lists.len() as u32;
        let list = *match self.stable_layout(layout) {
            Some(stable) => &mut self.layouts[stable.index()].changes,
            None => &mut self.changes_by_tag[self.layout(layout).tag().index()],
        }
        .get_or_insert(next);
        if list == next {
            self.change_lists.push(vec![HeapClass::HEADER]);
        }
        self.layouts[layout.index()].changes = Some(list);
    }

    /// The parent for the leaf of a field that this layout declares in `group`.
    pub(super) fn parent_of_leaf(&mut self, layout: Layout, group: HeapClass) -> HeapClass {
        let list =
            self.layouts[layout.index()].changes.filter(|_| self.layout(layout).is_changing());
        let Some(list) = list.map(|list| list as usize) else { return group };
        let gatherers = &self.change_lists[list][1..];
        if let Some(&known) = gatherers.iter().find(|&&it| self.class_parent(it) == Some(group)) {
            return known;
        }
        if gatherers.len() == MAX_GROUPS || gatherers == [HeapClass::ALL] {
            self.change_lists[list] = vec![HeapClass::HEADER, HeapClass::ALL];
            return group;
        }
        let gatherer = self.push_class(ClassKind::ChangingFields, Some(group));
        self.change_lists[list].push(gatherer);
        gatherer
    }
}
