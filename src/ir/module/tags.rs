//! Tags, and the categories into which guard relaxation groups them.

use super::Module;
use crate::ir::error::ensure;
use crate::ir::{Category, Error, Repr, Tag, TagSet};

/// A kind of value that an `any` may hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TagDecl {
    name: String,
    payload: Option<Repr>,
    second: Option<Repr>,
    opaque: bool,
    allocated: bool,
    counted: bool,
}

impl TagDecl {
    /// A tag with a single value, such as `true` or a hole.
    pub fn new(name: impl Into<String>) -> Self {
        let name = name.into();
        Self { name, payload: None, second: None, opaque: false, allocated: false, counted: false }
    }

    /// Gives it a payload. With `ref` its values are objects; with a number, the `any` holds the
    /// number itself, so that boxing allocates nothing.
    pub fn with_payload(self, payload: Repr) -> Self {
        Self { payload: Some(payload), ..self }
    }

    /// Gives it a payload of two words, such as a range or a fat pointer. Only the first may be a `ref`.
    pub fn with_pair(self, first: Repr, second: Repr) -> Self {
        Self { payload: Some(first), second: Some(second), ..self }
    }

    /// Says that its objects exist only as an `any`, because one word cannot stand for them. Only host
    /// operations make one or look inside it. Its payload, or the first of its pair, must be `ref`.
    pub fn opaque(self) -> Self {
        Self { opaque: true, ..self }
    }

    /// Says that boxing its number allocates. Such a box has no identity.
    pub fn allocated(self) -> Self {
        Self { allocated: true, ..self }
    }

    /// Says that its objects have a reference count. Its payload must be `ref`.
    pub fn counted(self) -> Self {
        Self { counted: true, ..self }
    }

    /// Whether its objects have a reference count.
    pub fn is_counted(&self) -> bool {
        self.counted
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What `box` takes and `unbox` yields. Of a pair, this is the first word.
    pub fn payload(&self) -> Option<Repr> {
        self.payload
    }

    /// The second word of its payload, if that is a pair.
    pub fn second(&self) -> Option<Repr> {
        self.second
    }

    /// Whether its objects exist only as an `any`.
    pub fn is_opaque(&self) -> bool {
        self.opaque
    }

    /// Whether two of its values may be compared. Those of an opaque tag may only if they are pairs.
    pub(crate) fn is_comparable(&self) -> bool {
        !self.opaque || self.second.is_some()
    }

    /// Whether boxing allocates.
    pub fn is_allocated(&self) -> bool {
        self.allocated
    }
}

/// A partition of the tags into sets that are cheap to test.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CategoryDecl {
    name: String,
    sets: Vec<TagSet>,
    layouts: bool,
}

impl CategoryDecl {
    /// A category of these disjoint sets. Each tag that none of them has is a set of its own.
    pub fn new(name: impl Into<String>, sets: &[TagSet]) -> Self {
        Self { name: name.into(), sets: sets.to_vec(), layouts: false }
    }

    /// Says that it also tells objects apart by layout.
    pub fn with_layouts(self) -> Self {
        Self { layouts: true, ..self }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its sets as declared.
    pub fn sets(&self) -> &[TagSet] {
        &self.sets
    }

    /// Whether it tells objects apart by layout.
    pub fn has_layouts(&self) -> bool {
        self.layouts
    }

    /// The union of the sets that these tags fall in.
    pub fn widen(&self, tags: TagSet) -> TagSet {
        let touched = self.sets.iter().filter(|&&set| !(set & tags).is_empty());
        touched.fold(tags, |union, &set| union | set)
    }
}

/// Tags and categories.
impl Module {
    /// Declares a tag. A module has at most 64, besides the two built in.
    pub fn add_tag(&mut self, decl: TagDecl) -> Result<Tag, Error> {
        let name = &decl.name;
        ensure!(
            self.tags.len() < TagSet::CAPACITY,
            "tag `{name}` is past the limit of {} tags, with the two built in",
            TagSet::CAPACITY
        );
        ensure!(decl.payload != Some(Repr::Any), "the payload of tag `{name}` cannot be `any`");
        ensure!(
            !decl.second.is_some_and(Repr::is_managed),
            "the second word of tag `{name}` cannot be `ref` or `any`"
        );
        ensure!(
            decl.payload == Some(Repr::Ref) || !decl.opaque,
            "tag `{name}` is opaque, so its payload must be `ref`"
        );
        let is_number = decl.payload.is_some_and(|payload| payload != Repr::Ref);
        ensure!(
            is_number || !decl.allocated,
            "tag `{name}` is allocated, so its payload must be a number"
        );
        ensure!(
            decl.payload == Some(Repr::Ref) || !decl.counted,
            "tag `{name}` is counted, so its payload must be `ref`"
        );
        let tag = self.claim(None, name)?;
        if decl.counted {
            self.counted_tags = self.counted_tags | tag;
        }
        self.declared_tags = self.declared_tags | tag;
        if decl.payload == Some(Repr::Ref) {
            self.object_tags = self.object_tags | tag;
        }
        if tag == Tag::NULL || decl.payload == Some(Repr::Ref) && !decl.opaque {
            self.ref_tags = self.ref_tags | tag;
        }
        self.tags.push(decl);
        Ok(tag)
    }

    /// A tag's declaration.
    #[inline]
    pub fn tag(&self, tag: Tag) -> &TagDecl {
        &self.tags[tag.index()]
    }

    /// The tags whose values are objects.
    #[inline]
    pub fn object_tags(&self) -> TagSet {
        self.object_tags
    }

    /// The first word of a tag's payload, if code may `box` or `unbox` it, as `verb` says.
    pub(crate) fn reachable_payload(&self, tag: Tag, verb: &str) -> Result<Repr, Error> {
        self.check(tag)?;
        let TagDecl { name, payload, opaque, .. } = self.tag(tag);
        ensure!(!opaque, "tag `{name}` is opaque, so there is nothing to {verb}");
        payload.ok_or_else(|| Error::new(format!("tag `{name}` has no payload to {verb}")))
    }

    /// The words that `box` takes for a tag, or that `box_pair` does.
    pub(crate) fn boxed_words(
        &self,
        tag: Tag,
        is_pair: bool,
    ) -> Result<(Repr, Option<Repr>), Error> {
        let first = self.reachable_payload(tag, "box")?;
        let TagDecl { name, second, .. } = self.tag(tag);
        ensure!(is_pair || second.is_none(), "the payload of `{name}` is a pair: use `box_pair`");
        ensure!(!is_pair || second.is_some(), "the payload of `{name}` is no pair: use `box`");
        Ok((first, *second))
    }

    /// Declares a category. Declare them from coarse to fine.
    pub fn add_category(&mut self, decl: CategoryDecl) -> Result<Category, Error> {
        let mut unused = self.declared_tags;
        for &set in &decl.sets {
            ensure!(
                set.is_subset(unused),
                "category `{}` has a tag twice, or one that is not declared",
                decl.name
            );
            unused = unused - set;
        }
        let category = self.claim(None, &decl.name)?;
        self.categories.push(decl);
        Ok(category)
    }

    /// A category's declaration.
    pub fn category(&self, category: Category) -> &CategoryDecl {
        &self.categories[category.index()]
    }
}
