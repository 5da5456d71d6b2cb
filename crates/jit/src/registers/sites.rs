//! The profiles of instructions, as far as the translator reads them.

use std::ops::Deref;
use std::rc::Rc;

use unheap::ir::{Tag, TagSet};

use crate::{Few, Site};

/// A [site](crate::Language::Site) that knows the tags of its instruction's operands.
pub trait SeenTags {
    /// The tags seen for the operand at a position of [`Usage::reads`](super::Usage::reads). The set may be empty.
    fn seen_tags(&self, position: usize) -> TagSet;
}

impl<Callee> SeenTags for Site<Callee> {
    fn seen_tags(&self, position: usize) -> TagSet {
        self.operands.get(position).copied().unwrap_or_default()
    }
}

/// What one operand of an instruction has been.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Operand<Shape> {
    /// Its tags.
    pub tags: TagSet,
    /// What the host has noted of it besides its tag, such as which function it is.
    pub shape: Few<Shape, 1>,
}

/// A site for instructions with any number of operands. It dereferences to those.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operands<Shape>(Vec<Operand<Shape>>);

impl<Shape> Default for Operands<Shape> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<Shape> Deref for Operands<Shape> {
    type Target = [Operand<Shape>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<Shape: PartialEq> Operands<Shape> {
    /// Adds a tag and a shape to each operand, from the first on. `None` is a shape that the host cannot describe.
    pub fn note(&mut self, seen: impl IntoIterator<Item = (Tag, Option<Shape>)>) {
        for (position, (tag, shape)) in seen.into_iter().enumerate() {
            if position == self.0.len() {
                self.0.push(Operand { tags: TagSet::EMPTY, shape: Few::default() });
            }
            let operand = &mut self.0[position];
            operand.tags = operand.tags | tag;
            operand.shape.add(shape);
        }
    }

    /// The shape of an operand that has had just one.
    pub fn shape(&self, position: usize) -> Option<&Shape> {
        self.0.get(position)?.shape.single()
    }
}

/// A shape for a value that is made of parts, as a chain of iterators is: the kinds of it and of them, in
/// preorder. `open` gives the kind and the parts of one value. There is none if that fails, or past `max_kinds`.
pub fn shape_of<V, Kind>(
    value: V,
    max_kinds: usize,
    open: impl Fn(&V) -> Option<(Kind, Vec<V>)>,
) -> Option<Rc<[Kind]>> {
    let (mut kinds, mut next, mut work) = (Vec::new(), Some(value), Vec::new());
    while let Some(value) = next {
        let (kind, parts) = open(&value).filter(|_| kinds.len() < max_kinds)?;
        kinds.push(kind);
        work.extend(parts.into_iter().rev());
        next = work.pop();
    }
    Some(kinds.into())
}

impl<Shape> SeenTags for Operands<Shape> {
    fn seen_tags(&self, position: usize) -> TagSet {
        self.0.get(position).map_or(TagSet::EMPTY, |operand| operand.tags)
    }
}
