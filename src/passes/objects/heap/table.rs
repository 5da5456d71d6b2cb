//! Persistent maps from objects to records. A snapshot is free, and two maps are compared in time
//! proportional to what differs, so a join never visits the objects that its arms left alone.

use super::record::{Object, Record};
use crate::ir::Entity;
use crate::tables::{Frugal, recycle};

const BITS: u32 = 3;
const FANOUT: usize = 1 << BITS;
/// The node with no entries, and the entry for no record.
const EMPTY: u32 = 0;

/// One map: a radix tree in [`Tables`]. The leaf that changed last is held beside the tree, so
/// that work on neighbouring objects neither walks nor copies a path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::passes::objects) struct Snapshot {
    tree: Tree,
    /// The number of the leaf that `leaf` overrides.
    focus: u32,
    leaf: u32,
}

/// The leaves, by their numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Tree {
    root: u32,
    /// The levels above the leaves.
    height: u32,
}

impl Tree {
    #[inline]
    fn covers(self, number: u32) -> bool {
        u64::from(number) >> (BITS * self.height) == 0
    }
}

#[inline]
fn key(object: Object) -> u32 {
    object.index() as u32
}

#[inline]
fn digit(number: u32, level: u32) -> usize {
    (number >> (BITS * level)) as usize % FANOUT
}

/// The nodes that all the maps of one sweep share.
#[derive(Default)]
pub(in crate::passes::objects) struct Tables<'a> {
    nodes: Vec<[u32; FANOUT]>,
    records: Vec<&'a Record<'a>>,
    /// Nodes from here up belong to one table alone, and are changed in place.
    unshared: usize,
}

impl<'a> Tables<'a> {
    /// Takes the memory, for records of another arena.
    pub(super) fn recycle<'b>(&mut self) -> Tables<'b> {
        Tables {
            nodes: std::mem::take(&mut self.nodes),
            records: recycle(&mut self.records),
            unshared: 0,
        }
    }

    /// Must be called before the first use.
    pub(super) fn clear(&mut self) {
        self.nodes.clear();
        self.nodes.add([EMPTY; FANOUT]);
        self.records.clear();
        self.records.add(&Record::LOST);
        self.share();
    }

    /// Must be called whenever a table is copied, before either copy changes.
    #[inline]
    pub(super) fn share(&mut self) {
        self.unshared = self.nodes.len();
    }

    #[inline]
    pub(super) fn get(&self, table: Snapshot, object: Object) -> Option<&'a Record<'a>> {
        let number = key(object) >> BITS;
        let leaf = if number == table.focus { table.leaf } else { self.leaf(table.tree, number) };
        let entry = self.nodes[leaf as usize][digit(key(object), 0)];
        (entry != EMPTY).then(|| self.records[entry as usize])
    }

    pub(super) fn set(
        &mut self,
        table: &mut Snapshot,
        object: Object,
        record: Option<&'a Record<'a>>,
    ) {
        let focus = key(object) >> BITS;
        if focus != table.focus {
            let tree = self.whole(*table);
            *table = Snapshot { tree, focus, leaf: self.leaf(tree, focus) };
        }
        table.leaf = self.own(table.leaf);
        self.nodes[table.leaf as usize][digit(key(object), 0)] =
            record.map_or(EMPTY, |record| self.records.add(record) as u32);
    }

    #[inline]
    fn leaf(&self, tree: Tree, number: u32) -> u32 {
        let root = if tree.covers(number) { tree.root } else { EMPTY };
        (0..tree.height)
            .rev()
            .fold(root, |node, level| self.nodes[node as usize][digit(number, level)])
    }

    /// The snapshot's tree, with the leaf that is held beside it written back.
    fn whole(&mut self, Snapshot { mut tree, focus, leaf }: Snapshot) -> Tree {
        if self.leaf(tree, focus) == leaf {
            return tree;
        }
        while tree.height == 0 || !tree.covers(focus) {
            tree = self.lift(tree);
        }
        tree.root = self.own(tree.root);
        let mut node = tree.root as usize;
        for level in (1..tree.height).rev() {
            let child = self.own(self.nodes[node][digit(focus, level)]);
            self.nodes[node][digit(focus, level)] = child;
            node = child as usize;
        }
        self.nodes[node][digit(focus, 0)] = leaf;
        tree
    }

    fn lift(&mut self, tree: Tree) -> Tree {
        let mut node = [EMPTY; FANOUT];
        node[0] = tree.root;
        Tree { root: self.nodes.add(node) as u32, height: tree.height + 1 }
    }

    #[inline]
    fn own(&mut self, node: u32) -> u32 {
        if node as usize >= self.unshared {
            return node;
        }
        self.nodes.add(self.nodes[node as usize]) as u32
    }

    /// Appends, in order, the objects that `left` has and whose entries in `right` may differ.
    pub(super) fn differences(
        &mut self,
        left: Snapshot,
        right: Snapshot,
        found: &mut impl Extend<Object>,
    ) {
        if (left.tree, left.focus) == (right.tree, right.focus) {
            return self.compare(left.leaf, right.leaf, 0, left.focus, found);
        }
        let (mut left, mut right) = (self.whole(left), self.whole(right));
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
        if left == right || left == EMPTY {
            return;
        }
        let pairs = self.nodes[left as usize].iter().zip(&self.nodes[right as usize]);
        for (digit, (&left, &right)) in
            (0..).zip(pairs).filter(|(_, (left, right))| left != right && **left != EMPTY)
        {
            match level {
                0 => found.extend([Object::from_index((prefix << BITS | digit) as usize)]),
                _ => self.compare(left, right, level - 1, prefix << BITS | digit, found),
            }
        }
    }
}
