//! A function's body as it is written: declarations are resolved, and its own names are numbered.

use std::borrow::Cow;
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::cursor::{Name, Result};
use crate::ir::{
    Const, Field, HostOp, Layout, Op, Origin, Resume, Slot, SlotAccess, SlotInfo, SlotSet, Tag,
    Type,
};
use crate::text::span::Span;

/// One kind of local name. A name gets its number when it is first met, defined or not.
pub(super) struct Scope<'a, T> {
    numbers: FxHashMap<Cow<'a, str>, u32>,
    pub(super) entries: Vec<(Name<'a>, Option<T>)>,
}

impl<T> Default for Scope<'_, T> {
    fn default() -> Self {
        Self { numbers: FxHashMap::default(), entries: Vec::new() }
    }
}

impl<'a, T: Copy> Scope<'a, T> {
    pub(super) fn mention(&mut self, name: Name<'a>) -> u32 {
        *self.numbers.entry(name.text.clone()).or_insert_with(|| {
            self.entries.push((name, None));
            self.entries.len() as u32 - 1
        })
    }

    /// `kind` is what an error calls the name, up to its sigil.
    pub(super) fn define(&mut self, kind: &str, name: Name<'a>, meaning: T) -> Result<u32> {
        let span = name.span;
        let number = self.mention(name);
        let (name, old) = &mut self.entries[number as usize];
        match old.replace(meaning) {
            Some(_) => Err(span.fault(format!("{kind}{}` is defined twice", name.text))),
            None => Ok(number),
        }
    }

    pub(super) fn check_defined(&self, kind: &str) -> Result<()> {
        match self.entries.iter().find(|entry| entry.1.is_none()) {
            Some((name, _)) => Err(name.span.fault(format!("{kind}{}` is not defined", name.text))),
            None => Ok(()),
        }
    }

    pub(super) fn name(&self, number: u32) -> &str {
        &self.entries[number as usize].0.text
    }

    pub(super) fn meaning(&self, number: u32) -> Option<T> {
        self.entries[number as usize].1
    }
}

#[derive(Clone, Copy)]
pub(super) enum Use {
    Named(u32, Span),
    Const(Const),
}

#[derive(Clone, Copy)]
pub(super) enum Operand {
    Value(Use),
    Pinned(Use),
    Virtual(u32),
}

pub(super) struct Frame {
    pub(super) token: u64,
    pub(super) resume: Resume,
    pub(super) base: Slot,
    pub(super) values: Vec<Operand>,
    /// Into the body's `slot_sets`.
    pub(super) live: usize,
    pub(super) parent: Option<usize>,
}

pub(super) enum Recipe {
    Object {
        layout: Layout,
        fields: Vec<(Field, Operand)>,
        elements: Vec<Operand>,
        frozen: bool,
    },
    SparseArray {
        layout: Layout,
        fields: Vec<(Field, Operand)>,
        elements: Vec<Operand>,
        rest: Option<Operand>,
    },
    Box(Tag, Operand),
    BoxPair(Tag, [Operand; 2]),
    Choice(Use, Vec<Operand>),
    Same(Operand),
    Locked(HostOp, Operand),
    Handed(u32, Operand),
}

/// Some entries of the same kind of list in an earlier state.
#[derive(Clone)]
pub(super) struct Run {
    pub(super) state: usize,
    pub(super) entries: Range<usize>,
    pub(super) span: Span,
}

/// A part of a state's list of pending stores or of bindings.
pub(super) enum Item<K, V> {
    Entry(K, V),
    /// Only in a state with a `base`.
    Removal(K),
    /// Only in a state without a `base`.
    Run(Run),
}

impl<K, V> Item<K, V> {
    fn source(&self) -> Option<usize> {
        if let Item::Run(run) = self { Some(run.state) } else { None }
    }
}

/// With a `base`, its lists are changes to that state's.
pub(super) struct State {
    pub(super) frame: usize,
    pub(super) base: Option<usize>,
    pub(super) pending: Vec<Item<Slot, Operand>>,
    pub(super) bindings: Vec<Item<u32, usize>>,
}

impl State {
    /// The states that it takes entries from.
    pub(super) fn sources(&self) -> impl Iterator<Item = usize> {
        let pending = self.pending.iter().filter_map(Item::source);
        pending.chain(self.bindings.iter().filter_map(Item::source)).chain(self.base)
    }
}

/// What a `^name` may stand for. The body has a table of each.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SharedKind {
    Frame,
    Recipe,
    State,
    SlotSet,
    Access,
}

pub(super) struct Inst {
    pub(super) span: Span,
    pub(super) op: Op,
    pub(super) results: SmallVec<[u32; 2]>,
    /// In the body's `uses`.
    pub(super) args: Range<usize>,
    /// Into the body's `accesses`.
    pub(super) slots: Option<usize>,
    pub(super) state: Option<usize>,
    /// What its exit owns, in the body's `owned`.
    pub(super) owned: Range<usize>,
    pub(super) origin: Option<Origin>,
    pub(super) is_tail_call: bool,
    pub(super) is_frame_local: bool,
}

pub(super) struct Edge {
    pub(super) span: Span,
    pub(super) label: u32,
    /// In the body's `uses`.
    pub(super) args: Range<usize>,
}

#[derive(Default)]
pub(super) struct Block {
    pub(super) span: Span,
    pub(super) label: Option<u32>,
    pub(super) params: Vec<(u32, Type)>,
    pub(super) frequency: Option<f32>,
    /// In the body's `insts`.
    pub(super) insts: Range<usize>,
    pub(super) edges: Vec<Edge>,
}

#[derive(Default)]
pub(super) struct Body<'a> {
    pub(super) name: Cow<'a, str>,
    pub(super) span: Span,
    pub(super) results: Vec<Type>,
    pub(super) is_counted: bool,
    pub(super) slots: SlotInfo,
    pub(super) blocks: Vec<Block>,
    pub(super) insts: Vec<Inst>,
    pub(super) uses: Vec<Use>,
    /// The lists of what exits own, and where the last one starts.
    pub(super) owned: Vec<Use>,
    pub(super) last_owned: usize,
    pub(super) frames: Vec<Frame>,
    pub(super) recipes: Vec<Recipe>,
    pub(super) states: Vec<State>,
    pub(super) slot_sets: Vec<SlotSet>,
    pub(super) accesses: Vec<SlotAccess>,
    /// Each with its type, where that is stated.
    pub(super) values: Scope<'a, Option<Type>>,
    /// Each with its index among the blocks.
    pub(super) labels: Scope<'a, usize>,
    pub(super) virtuals: Scope<'a, ()>,
    /// Each with its index in the table of its kind.
    pub(super) shared: Scope<'a, (SharedKind, usize)>,
}
