//! Builds the lists of pending stores and of bindings, which a state may take from earlier ones.
//!
//! A list that only cuts another short, or only appends to it, shares its memory and costs what is
//! written. Any other use of an earlier list is a copy, and counts against the text's limit.

use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

use super::cursor::Result;
use super::syntax::{Item, Run};
use crate::ir::{Editor, EntryList, StateEntry};
use crate::text::limits::CopyAllowance;
use crate::text::span::Span;

/// Lists that are prefixes of one another, stored once as the longest of them.
struct Family<K, V> {
    list: EntryList<(K, V)>,
    /// Its keys, kept while states with `from` keep appending to it.
    keys: Option<FxHashSet<K>>,
}

#[derive(Clone, Copy)]
struct Prefix {
    family: usize,
    length: usize,
}

/// One kind of list, for each state of a function.
pub(super) struct Lists<K, V> {
    families: Vec<Family<K, V>>,
    /// By the index of the state in the syntax, once it is built.
    of_state: Vec<Prefix>,
}

impl<K: Copy + Eq + Hash, V: Copy> Lists<K, V>
where
    (K, V): StateEntry,
{
    pub(super) fn new(editor: &mut Editor<'_>, state_count: usize) -> Self {
        let empty = Family { list: editor.add_entry_list(&[]), keys: None };
        Self { families: vec![empty], of_state: vec![Prefix { family: 0, length: 0 }; state_count] }
    }

    /// Builds a state's list. The states that it takes from must have been built.
    pub(super) fn build(
        &mut self,
        editor: &mut Editor<'_>,
        (state, span): (usize, Span),
        base: Option<usize>,
        items: &[Item<K, V>],
        allowance: &mut CopyAllowance,
    ) -> Result<(EntryList<(K, V)>, usize)> {
        let mut copy = |count| allowance.spend(count).map_err(|cause| span.fault(cause));
        let (shared, entries) = match base.map(|base| self.of_state[base]) {
            Some(base) if self.only_appends(editor, base, items) => {
                (Some(base), self.expand(editor, items, &mut copy)?)
            }
            Some(base) => {
                copy(base.length)?;
                (None, apply(self.entries(editor, base), items))
            }
            None => match self.shared_start(editor, items) {
                Some(start) => (Some(start), self.expand(editor, &items[1..], &mut copy)?),
                None => (None, self.expand(editor, items, &mut copy)?),
            },
        };
        let prefix = match shared {
            Some(Prefix { family, length }) => {
                let Family { list, keys } = &mut self.families[family];
                entries.iter().for_each(|&entry| editor.append_entry(list, entry));
                keys.iter_mut().for_each(|keys| keys.extend(entries.iter().map(|entry| entry.0)));
                Prefix { family, length: length + entries.len() }
            }
            None if entries.is_empty() => Prefix { family: 0, length: 0 },
            None => {
                self.families.push(Family { list: editor.add_entry_list(&entries), keys: None });
                Prefix { family: self.families.len() - 1, length: entries.len() }
            }
        };
        self.of_state[state] = prefix;
        Ok((self.families[prefix.family].list, prefix.length))
    }

    fn entries<'e>(&self, editor: &'e Editor<'_>, prefix: Prefix) -> &'e [(K, V)] {
        &editor.entries(self.families[prefix.family].list)[..prefix.length]
    }

    fn is_longest(&self, editor: &Editor<'_>, prefix: Prefix) -> bool {
        editor.entries(self.families[prefix.family].list).len() == prefix.length
    }

    /// Whether these changes leave all of `base` as it is, and can go after it in place.
    fn only_appends(&mut self, editor: &Editor<'_>, base: Prefix, changes: &[Item<K, V>]) -> bool {
        if changes.is_empty() || !self.is_longest(editor, base) {
            return changes.is_empty();
        }
        let entries = self.entries(editor, base);
        let keys = &mut self.families[base.family].keys;
        let known = keys.take().unwrap_or_else(|| entries.iter().map(|entry| entry.0).collect());
        let is_new =
            |item: &Item<K, V>| matches!(item, Item::Entry(key, _) if !known.contains(key));
        *keys = changes.iter().all(is_new).then_some(known);
        keys.is_some()
    }

    /// The first item, if it is a prefix of an earlier list that the rest can follow in place.
    fn shared_start(&self, editor: &Editor<'_>, items: &[Item<K, V>]) -> Option<Prefix> {
        let Some(Item::Run(run)) = items.first() else { return None };
        let whole = self.of_state[run.state];
        let start = Prefix { length: run.entries.end, ..whole };
        let is_prefix = run.entries.start == 0 && start.length <= whole.length;
        (is_prefix && (items.len() == 1 || self.is_longest(editor, start))).then_some(start)
    }

    fn expand(
        &self,
        editor: &Editor<'_>,
        items: &[Item<K, V>],
        copy: &mut impl FnMut(usize) -> Result<()>,
    ) -> Result<Vec<(K, V)>> {
        let mut entries = Vec::new();
        for item in items {
            match item {
                &Item::Entry(key, value) => entries.push((key, value)),
                Item::Removal(_) => {}
                Item::Run(Run { state, entries: range, span }) => {
                    let source = self.entries(editor, self.of_state[*state]);
                    let run = source.get(range.clone()).ok_or_else(|| {
                        span.fault(format!(
                            "this is not within the list, of length {}",
                            source.len()
                        ))
                    })?;
                    copy(run.len())?;
                    entries.extend_from_slice(run);
                }
            }
        }
        Ok(entries)
    }
}

/// A change replaces the inherited entry with its key, removes it, or else is appended.
fn apply<K: Copy + Eq + Hash, V: Copy>(base: &[(K, V)], changes: &[Item<K, V>]) -> Vec<(K, V)> {
    let changes = changes.iter().filter_map(|change| match *change {
        Item::Entry(key, value) => Some((key, Some(value))),
        Item::Removal(key) => Some((key, None)),
        Item::Run(_) => None,
    });
    let mut entries: Vec<_> = base.iter().map(|&(key, value)| (key, Some(value))).collect();
    let mut positions: FxHashMap<K, Option<usize>> =
        changes.clone().map(|change| (change.0, None)).collect();
    for (position, entry) in entries.iter().enumerate() {
        positions.entry(entry.0).and_modify(|found| *found = Some(position));
    }
    for change in changes {
        match positions.remove(&change.0).flatten() {
            Some(position) => entries[position] = change,
            None => entries.push(change),
        }
    }
    entries.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}
