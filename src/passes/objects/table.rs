//! Persistent maps from objects to records. A snapshot is free, and two maps are compared in time
//! proportional to what differs, so a join never visits the objects that its arms left alone.

use bumpalo::Bump;
use bumpalo::collections::Vec;

use super::form::{Object, Record};

const BITS: u32 = 3;
const FANOUT: usize = 1 << BITS;
/// The node with no entries, and the entry for no record.
const EMPTY: u32 = 0;

/// One map: a radix tree in [`Tables`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Table {
    root: u32,
    /// The levels above the leaves.
    height: u32,
}

impl Table {
    #[inline]
    fn covers(self, object: Object) -> bool {
        u64::from(object.0) >> (BITS * (self.height + 1)) == 0
    }
}

#[inline]
fn digit(object: Object, level: u32) -> usize {
    (object.0 >> (BITS * level)) as usize % FANOUT
}

pub(super) struct Tables<'a> {
    nodes: Vec<'a, [u32; FANOUT]>,
    records: Vec<'a, &'a Record<'a>>,
    /// Nodes from here up belong to one table alone, and are changed in place.
    unshared: usize,
}

impl<'a> Tables<'a> {
    pub(super) fn new(arena: &'a Bump) -> Self {
        let mut tables =
            Self { nodes: Vec::new_in(arena), records: Vec::new_in(arena), unshared: 0 };
        tables.clear();
        tables
    }

    pub(super) fn clear(&mut self) {
        self.nodes.clear();
        self.nodes.push([EMPTY; FANOUT]);
        self.records.clear();
        self.records.push(&Record::LOST);
        self.share();
    }

    /// Must be called whenever a table is copied, before either copy changes.
    #[inline]
    pub(super) fn share(&mut self) {
        self.unshared = self.nodes.len();
    }

    #[inline]
    pub(super) fn get(&self, table: Table, object: Object) -> Option<&'a Record<'a>> {
        if !table.covers(object) {
            return None;
        }
        let levels = (0..=table.height).rev();
        let entry =
            levels.fold(table.root, |node, level| self.nodes[node as usize][digit(object, level)]);
        (entry != EMPTY).then(|| self.records[entry as usize])
    }

    pub(super) fn set(
        &mut self,
        table: &mut Table,
        object: Object,
        record: Option<&'a Record<'a>>,
    ) {
        while !table.covers(object) {
            *table = self.lift(*table);
        }
        table.root = self.own(table.root);
        let mut node = table.root as usize;
        for level in (1..=table.height).rev() {
            let child = self.own(self.nodes[node][digit(object, level)]);
            self.nodes[node][digit(object, level)] = child;
            node = child as usize;
        }
        self.nodes[node][digit(object, 0)] = record.map_or(EMPTY, |record| {
            self.records.push(record);
            self.records.len() as u32 - 1
        });
    }

    fn lift(&mut self, table: Table) -> Table {
        let mut node = [EMPTY; FANOUT];
        node[0] = table.root;
        self.nodes.push(node);
        Table { root: self.nodes.len() as u32 - 1, height: table.height + 1 }
    }

    #[inline]
    fn own(&mut self, node: u32) -> u32 {
        if node as usize >= self.unshared {
            return node;
        }
        self.nodes.push(self.nodes[node as usize]);
        self.nodes.len() as u32 - 1
    }

    /// Appends, in order, the objects whose entries may differ.
    pub(super) fn differences(
        &mut self,
        mut left: Table,
        mut right: Table,
        found: &mut impl Extend<Object>,
    ) {
        while left.height < right.height {
            left = self.lift(left);
        }
        while right.height < left.height {
            right = self.lift(right);
        }
        self.compare(left.root, right.root, left.height, 0, found);
    }

    /// Recurses once for each level, of which there are at most eleven.
    fn compare(
        &self,
        left: u32,
        right: u32,
        level: u32,
        prefix: u32,
        found: &mut impl Extend<Object>,
    ) {
        if left == right {
            return;
        }
        let pairs = self.nodes[left as usize].iter().zip(&self.nodes[right as usize]);
        for (digit, (&left, &right)) in (0..).zip(pairs).filter(|(_, (left, right))| left != right)
        {
            match level {
                0 => found.extend([Object(prefix << BITS | digit)]),
                _ => self.compare(left, right, level - 1, prefix << BITS | digit, found),
            }
        }
    }
}
