//! Finds what a state's list of pending stores or bindings can take from the lists above it.
//!
//! It looks for two things: the longest earlier list that this one begins with or is the beginning of,
//! which is all that lists share in memory; and runs of the list just above. The result depends only on
//! the lists' contents, so printing what was parsed gives the same text. The time depends on their size
//! in memory, since lists that start at one address are looked at together.

use std::hash::{Hash, Hasher};
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet, FxHasher};

use crate::text::limits::CopyAllowance;

/// Fewer entries than this are written out.
const SHORTEST_RUN: usize = 3;

/// The list above is searched only if it is at most this many times as long as what is left to write.
const SEARCH_FACTOR: usize = 32;

/// A part of a list. Lists are numbered in the order in which they are printed.
#[derive(Clone, Debug)]
pub(super) enum Piece {
    /// These of its own entries.
    Written(Range<usize>),
    /// These entries of an earlier list.
    Taken(usize, Range<usize>),
}

#[derive(Clone, Copy, Default)]
struct List {
    /// Into [`ListPlanner::contents`].
    contents: usize,
    node: usize,
    /// Into [`ListPlanner::parsed_lengths`].
    parsed_family: usize,
}

/// A distinct list, in the tree in which a list's ancestors are its prefixes. The root is empty.
#[derive(Clone, Copy, Default)]
struct Node {
    parent: usize,
    length: usize,
    /// The first printed list that has this one as a prefix.
    printed: Option<usize>,
}

#[derive(Default)]
pub(super) struct ListPlanner {
    /// For each address at which lists start, the longest, with equal numbers for equal entries.
    contents: Vec<Vec<u32>>,
    lists: Vec<List>,
    nodes: Vec<Node>,
    /// How long each group of lists that share memory will be in the parser, at this point of the text.
    parsed_lengths: Vec<usize>,
}

/// The hash of each prefix that is not empty.
fn prefix_hashes(entries: &[u32]) -> impl Iterator<Item = u64> {
    entries.iter().scan(FxHasher::default(), |hasher, &entry| {
        hasher.write_u32(entry);
        Some(hasher.finish())
    })
}

impl ListPlanner {
    /// `key` gives equal keys to entries that are printed alike.
    pub(super) fn new<T, K: Eq + Hash>(lists: &[&[T]], mut key: impl FnMut(&T) -> K) -> Self {
        let (mut contents, mut members) = (Vec::<Vec<u32>>::new(), Vec::<Vec<usize>>::new());
        let (mut by_address, mut numbers) = (FxHashMap::default(), FxHashMap::default());
        for (number, list) in lists.iter().enumerate().filter(|list| !list.1.is_empty()) {
            let group = *by_address.entry(list.as_ptr()).or_insert(contents.len());
            if group == contents.len() {
                contents.push(Vec::new());
                members.push(Vec::new());
            }
            let new = list.iter().skip(contents[group].len()).map(|entry| {
                let next = numbers.len() as u32;
                *numbers.entry(key(entry)).or_insert(next)
            });
            contents[group].extend(new);
            members[group].push(number);
        }
        let mut planner = Self {
            contents,
            lists: vec![List::default(); lists.len()],
            nodes: vec![Node::default()],
            parsed_lengths: Vec::new(),
        };
        planner.build_tree(&members, |number| lists[number].len());
        planner
    }

    /// Builds the prefix tree. Hashes only suggest where to put a node, so a collision costs a
    /// needless node and nothing else.
    fn build_tree(&mut self, members: &[Vec<usize>], length_of: impl Fn(usize) -> usize) {
        let mut whole_lists = FxHashSet::default();
        for (entries, members) in self.contents.iter().zip(members) {
            let hashes: Vec<u64> = prefix_hashes(entries).collect();
            whole_lists.extend(members.iter().map(|&number| hashes[length_of(number) - 1]));
        }
        let mut children = FxHashMap::default();
        for (contents, (entries, members)) in self.contents.iter().zip(members).enumerate() {
            let (mut parent, mut node_of_length) = (0, vec![0]);
            for (length, hash) in (1..).zip(prefix_hashes(entries)) {
                if whole_lists.contains(&hash) {
                    let edge = (parent, &entries[self.nodes[parent].length..length]);
                    parent = *children.entry(edge).or_insert_with(|| {
                        self.nodes.push(Node { parent, length, printed: None });
                        self.nodes.len() - 1
                    });
                }
                node_of_length.push(parent);
            }
            for &number in members {
                let node = node_of_length[length_of(number)];
                self.lists[number] = List { contents, node, parsed_family: 0 };
            }
        }
    }

    fn entries(&self, number: usize) -> &[u32] {
        let List { contents, node, .. } = self.lists[number];
        self.contents.get(contents).map_or(&[], |entries| &entries[..self.nodes[node].length])
    }

    /// The pieces of a list. Call it for each list in turn.
    pub(super) fn plan(&mut self, number: usize, allowance: &mut CopyAllowance) -> Vec<Piece> {
        let length = self.entries(number).len();
        let mut node = self.lists[number].node;
        while node != 0 && self.nodes[node].printed.is_none() {
            self.nodes[node].printed = Some(number);
            node = self.nodes[node].parent;
        }
        let Node { printed, length: known, .. } = self.nodes[node];
        let prefix = printed.filter(|_| known >= SHORTEST_RUN);
        let mut pieces = Vec::from_iter(prefix.map(|earlier| Piece::Taken(earlier, 0..known)));
        self.find_runs(number, if prefix.is_some() { known } else { 0 }, &mut pieces);

        let mut shared = self.shared_start(&pieces);
        let copied = pieces.iter().skip(usize::from(shared.is_some())).map(|piece| match piece {
            Piece::Taken(_, entries) => entries.len(),
            Piece::Written(_) => 0,
        });
        if allowance.spend(copied.sum()).is_err() {
            pieces.truncate(usize::from(shared.is_some()));
            pieces.push(Piece::Written(shared.map_or(0, |shared| shared.1)..length));
        }
        let (family, _) = *shared.get_or_insert_with(|| {
            self.parsed_lengths.push(0);
            (self.parsed_lengths.len() - 1, 0)
        });
        self.parsed_lengths[family] = self.parsed_lengths[family].max(length);
        self.lists[number].parsed_family = family;
        pieces
    }

    /// The family and the length of the first piece, if the parser will not have to copy it.
    fn shared_start(&self, pieces: &[Piece]) -> Option<(usize, usize)> {
        let Some(Piece::Taken(earlier, entries)) = pieces.first() else { return None };
        let family = self.lists[*earlier].parsed_family;
        let goes_in_place = pieces.len() == 1 || self.parsed_lengths[family] == entries.end;
        (entries.start == 0 && goes_in_place).then_some((family, entries.end))
    }

    /// Covers a list from `start` on with runs of the list above it, and with its own entries.
    fn find_runs(&self, number: usize, mut start: usize, pieces: &mut Vec<Piece>) {
        let entries = self.entries(number);
        let above = number.checked_sub(1).map_or(&[][..], |above| self.entries(above));
        let is_worthwhile = above.len() <= SEARCH_FACTOR * (entries.len() - start);
        let positions: FxHashMap<u32, usize> =
            above.iter().copied().zip(0..).take_while(|_| is_worthwhile).collect();
        while start < entries.len() {
            let from = positions.get(&entries[start]).copied().unwrap_or(above.len());
            let pairs = above[from..].iter().zip(&entries[start..]);
            let run = pairs.take_while(|(theirs, own)| theirs == own).count();
            let taken = if run >= SHORTEST_RUN { run } else { 1 };
            match pieces.last_mut() {
                _ if run >= SHORTEST_RUN => pieces.push(Piece::Taken(number - 1, from..from + run)),
                Some(Piece::Written(written)) => written.end += 1,
                _ => pieces.push(Piece::Written(start..start + 1)),
            }
            start += taken;
        }
    }
}
