//! What a function does with one parameter, and with the objects in its fields.

use std::ops::BitOr;

use smallvec::SmallVec;

use crate::bits::set_operators;
use crate::ir::{ArgUse, Field, HeapClass};

/// A set of classes that grows past this becomes the root, so that a summary's size is bounded.
const MAX_CLASSES: usize = 128;

/// A sorted set of heap classes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Classes(SmallVec<[HeapClass; 4]>);

impl Classes {
    pub(super) fn of(classes: &[HeapClass]) -> Self {
        let mut set = Self::default();
        set.extend(classes);
        set
    }

    pub(super) fn extend(&mut self, classes: &[HeapClass]) {
        for class in classes {
            if self.0.first() == Some(&HeapClass::ALL) {
                return;
            }
            match self.0.binary_search(class) {
                Ok(_) => {}
                Err(position) if *class != HeapClass::ALL && self.0.len() < MAX_CLASSES => {
                    self.0.insert(position, *class);
                }
                Err(_) => self.0 = SmallVec::from_slice(&[HeapClass::ALL]),
            }
        }
    }

    pub(super) fn joined(&self, other: &Self) -> Self {
        let mut all = self.clone();
        all.extend(other.as_slice());
        all
    }

    pub(super) fn as_slice(&self) -> &[HeapClass] {
        &self.0
    }
}

/// An [`ArgUse`] of one object alone, which also tells whether a frame state holds it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Uses(u8);

impl Uses {
    pub(super) const NONE: Uses = Uses(0);
    pub(super) const READ: Uses = Uses(1);
    pub(super) const WRITTEN: Uses = Uses(2);
    pub(super) const RETURNED: Uses = Uses(4);
    pub(super) const CALLED: Uses = Uses(8);
    pub(super) const HELD: Uses = Uses(16 | 1);
    pub(super) const CAPTURED: Uses = Uses(63);

    const DECLARABLE: [(Uses, ArgUse); 5] = [
        (Uses::READ, ArgUse::READ),
        (Uses::WRITTEN, ArgUse::WRITTEN),
        (Uses::RETURNED, ArgUse::RETURNED),
        (Uses::CALLED, ArgUse::CALLED),
        (Uses::CAPTURED, ArgUse::CAPTURED),
    ];

    pub(super) fn contains(self, other: Uses) -> bool {
        self.0 & other.0 == other.0
    }

    pub(super) fn without(self, other: Uses) -> Uses {
        Uses(self.0 & !other.0)
    }

    fn declared(usage: ArgUse) -> Uses {
        let present = Self::DECLARABLE.iter().filter(|pair| usage.contains(pair.1));
        present.fold(Uses::NONE, |uses, pair| uses | pair.0)
    }

    fn public(self) -> ArgUse {
        let present = Self::DECLARABLE.iter().filter(|pair| self.contains(pair.0));
        present.fold(ArgUse::NONE, |usage, pair| usage | pair.1)
    }
}

set_operators!(Uses: |);

/// What a function does with the object in a parameter, or in a binding.
///
/// A *binding* is a field that the function loads an object from: for a closure's code, one of the
/// variables that it captured. Bindings are told apart two fields deep, which reaches through an
/// environment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Usage {
    pub(super) own: Uses,
    pub(super) reached: Uses,
    pub(super) reads: Classes,
    pub(super) writes: Classes,
    /// Sorted by field.
    pub(super) bindings: Vec<(Field, Usage)>,
}

impl Usage {
    pub(super) fn declared(usage: ArgUse, reads: &[HeapClass], writes: &[HeapClass]) -> Self {
        let own = Uses::declared(usage);
        let when = |uses, classes| Classes::of(if own.contains(uses) { classes } else { &[] });
        Self {
            own,
            reached: if own == Uses::CAPTURED { own } else { own.without(Uses::CALLED) },
            reads: when(Uses::READ, reads),
            writes: when(Uses::WRITTEN, writes),
            bindings: Vec::new(),
        }
    }

    pub(super) fn unused() -> Self {
        Self::declared(ArgUse::NONE, &[], &[])
    }

    pub(super) fn captured() -> Self {
        Self::declared(ArgUse::CAPTURED, &[HeapClass::ALL], &[HeapClass::ALL])
    }

    /// The least upper bound of two usages.
    pub(super) fn joined(&self, other: &Self) -> Self {
        if self.own | other.own == Uses::CAPTURED {
            return Self::captured();
        }
        let mut bindings = self.bindings.clone();
        for (field, usage) in &other.bindings {
            match bindings.binary_search_by_key(field, |binding| binding.0) {
                Ok(position) => bindings[position].1 = bindings[position].1.joined(usage),
                Err(position) => bindings.insert(position, (*field, usage.clone())),
            }
        }
        Self {
            own: self.own | other.own,
            reached: self.reached | other.reached,
            reads: self.reads.joined(&other.reads),
            writes: self.writes.joined(&other.writes),
            bindings,
        }
    }

    /// This usage, with every object that a frame state holds counted as captured.
    pub(super) fn capturing_held(&self) -> Self {
        if self.own.contains(Uses::HELD) {
            return Self::captured();
        }
        let bindings = self.bindings.iter().map(|(field, usage)| (*field, usage.capturing_held()));
        let reached = if self.reached.contains(Uses::HELD) { Uses::CAPTURED } else { self.reached };
        Self { reached, bindings: bindings.collect(), ..self.clone() }
    }

    /// What happens to the object and all that it reaches, as a host operation would declare it.
    /// [`ArgUse::CALLED`] is said only of the object itself: to call one that it reaches captures.
    pub fn deep(&self) -> ArgUse {
        self.own() | self.beyond()
    }

    /// What happens to all that the object reaches, without the object itself.
    pub(crate) fn beyond(&self) -> ArgUse {
        let inner = self.bindings.iter().map(|binding| binding.1.deep());
        let inner = inner.fold(self.reached(), BitOr::bitor);
        if inner.contains(ArgUse::CALLED) { ArgUse::CAPTURED } else { inner }
    }

    /// Whether a frame state may hold the object.
    pub(crate) fn is_held(&self) -> bool {
        self.own.contains(Uses::HELD)
    }

    /// Whether a frame state may hold something that the object reaches.
    pub(crate) fn holds_more(&self) -> bool {
        self.reached.contains(Uses::HELD)
            || self.bindings.iter().any(|(_, inner)| inner.is_held() || inner.holds_more())
    }

    /// What happens to the object itself.
    pub fn own(&self) -> ArgUse {
        self.own.public()
    }

    /// What may happen to anything that it reaches, besides what [`bindings`](Self::bindings) say.
    pub fn reached(&self) -> ArgUse {
        self.reached.public()
    }

    /// The fields through which the function gets at other objects, and what it does with those.
    pub fn bindings(&self) -> impl ExactSizeIterator<Item = (Field, &Usage)> {
        self.bindings.iter().map(|(field, usage)| (*field, usage))
    }

    /// The classes of the fields that are read, in the object or in what [`reached`](Self::reached)
    /// covers. They mean nothing for what is captured or called.
    pub fn reads(&self) -> &[HeapClass] {
        self.reads.as_slice()
    }

    /// The classes of the fields that are written, likewise.
    pub fn writes(&self) -> &[HeapClass] {
        self.writes.as_slice()
    }
}
