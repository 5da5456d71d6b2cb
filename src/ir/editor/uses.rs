//! Finds the uses of a value, so that a replacement takes effect at once.
//!
//! Every use is an entry in one of a few pools. The index lists the entries that have held each
//! value. It is never pruned: an entry is checked when it is about to be changed.

use std::ops::Range;

use crate::ir::state::OperandPool;
use crate::ir::{Function, SideTable, Store, Value, entity};

/// Follows replacements to their end, shortening the path on the way.
#[inline]
pub(super) fn resolve(replacements: &mut [Option<Value>], mut value: Value) -> Value {
    while let Some(&Some(next)) = replacements.get(value.index()) {
        if let Some(&Some(further)) = replacements.get(next.index()) {
            replacements[value.index()] = Some(further);
        }
        value = next;
    }
    value
}

entity!(struct Link "use");

#[derive(Clone, Copy, Debug)]
enum Entry {
    Argument(u32),
    Operand(OperandPool, u32),
}

#[derive(Debug, Default)]
pub(super) struct UseIndex {
    /// The head of each value's list.
    first: SideTable<Value, Option<Link>>,
    links: Store<Link, (Entry, Option<Link>)>,
    /// How much of each pool has been indexed.
    arguments_seen: usize,
    operands_seen: [usize; OperandPool::ALL.len()],
}

impl UseIndex {
    /// Indexes what has been appended to the pools since the last call, and these arguments, which
    /// have been overwritten.
    pub(super) fn update(&mut self, function: &mut Function, overwritten: Range<usize>) {
        let end = function.use_pool.len();
        for position in overwritten.chain(std::mem::replace(&mut self.arguments_seen, end)..end) {
            self.refresh(function, Entry::Argument(position as u32), None);
        }
        for pool in OperandPool::ALL {
            let end = function.states.pool_len(pool);
            for position in std::mem::replace(&mut self.operands_seen[pool as usize], end)..end {
                self.refresh(function, Entry::Operand(pool, position as u32), None);
            }
        }
    }

    /// Changes every use of a value whose replacement has just been noted.
    pub(super) fn redirect(&mut self, function: &mut Function, old: Value) {
        let mut next = self.first[old].take();
        while let Some(link) = next {
            next = self.links[link].1;
            self.refresh(function, self.links[link].0, Some(link));
        }
    }

    /// Applies the replacements to an entry, and lists it under the value that it then holds.
    fn refresh(&mut self, function: &mut Function, entry: Entry, reused: Option<Link>) {
        let Function { use_pool, states, replacements, .. } = function;
        let mut replaced = |value| resolve(replacements, value);
        let value = match entry {
            Entry::Argument(position) => {
                let argument = &mut use_pool[position as usize];
                *argument = replaced(*argument);
                Some(*argument)
            }
            Entry::Operand(pool, position) => {
                let operand = states.operand_mut(pool, position as usize);
                *operand = operand.map(&mut replaced);
                operand.value()
            }
        };
        if let Some(value) = value {
            let link = reused.unwrap_or_else(|| self.links.add((entry, None)));
            self.links[link].1 = self.first[value].replace(link);
        }
    }
}
