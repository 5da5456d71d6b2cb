//! Which tag the bytes of a `Value` have, and where its payload lies among them.

use std::any::type_name;
use std::ops::Range;

use unheap::ir::{Module, Repr, Tag, TagDecl, TagSet};

use super::bytes::{Words, extract, insert};
use super::values::shape_in;
use super::variant::{Test, test_of};
use crate::held::MAX_WORDS;
use crate::{Error, WordShape, machine_type};

/// One word of a payload, at its offset in the `Value`. A `ref` is there as a plain address.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    pub(crate) offset: usize,
    pub(crate) repr: Repr,
    /// Its bytes in memory, which may be fewer than the representation has.
    pub(crate) size: usize,
}

impl Part {
    pub(crate) fn new(offset: usize, repr: Repr) -> Self {
        Self { offset, repr, size: machine_type(repr).bytes() as usize }
    }
}

/// The values of one tag.
#[derive(Clone, Debug, Default)]
pub(crate) struct Case {
    /// Outermost enum first. The case for all undescribed variants has none.
    pub(crate) tests: Vec<Test>,
    pub(crate) parts: Vec<Part>,
    /// Whether nothing is known of its payload, so that every byte must be kept.
    pub(crate) is_raw: bool,
    /// The words of an object that is held as its whole value. Its one part is the first of them.
    pub(crate) object_words: Range<usize>,
    /// How far after the address in its first part there is a count that machine code may change.
    pub(crate) count_offset: Option<usize>,
}

impl Case {
    /// The case of a variant that has no payload.
    pub(crate) fn of_unit<T: 'static>(variant: &T) -> Result<Self, Error> {
        Ok(Self { tests: vec![test_of(variant)?], ..Self::default() })
    }

    /// The words of a value of this case whose payload is zero.
    pub(crate) fn blank(&self) -> Words {
        let mut words = Words::default();
        self.tests.iter().for_each(|test| insert(&mut words, test.offset, 1, test.codes[0].into()));
        words
    }

    fn matches(&self, words: &Words) -> bool {
        self.tests.iter().all(|test| test.codes.contains(&(extract(words, test.offset, 1) as u32)))
    }

    fn overlaps(&self, other: &Case) -> bool {
        let meet =
            |(own, other): (&Test, &Test)| own.codes.iter().any(|it| other.codes.contains(it));
        self.tests.iter().zip(&other.tests).all(meet)
    }
}

/// The cases whose test at `depth` accepts `code`. The given cases agree on all earlier tests.
pub(super) fn with_code<'a>(cases: &[&'a Case], depth: usize, code: u32) -> Vec<&'a Case> {
    cases.iter().copied().filter(|case| case.tests[depth].codes.contains(&code)).collect()
}

/// Whether every value that passes the first `depth` tests, which these cases share, is of one of them.
pub(super) fn is_exhaustive(cases: &[&Case], depth: usize) -> bool {
    cases.first().is_some_and(|first| {
        first.tests.get(depth).is_none_or(|test| {
            (0..test.limit).all(|code| is_exhaustive(&with_code(cases, depth, code), depth + 1))
        })
    })
}

#[derive(Debug)]
pub(crate) struct Encoding {
    /// The size of a `Value`, in words.
    pub(crate) word_count: usize,
    /// By the index of a tag.
    cases: Vec<Option<Case>>,
    /// By the index of a tag: what its case needs of each word, cached since the back end asks for
    /// it very often.
    pub(super) shapes: Vec<[Option<WordShape>; MAX_WORDS]>,
    /// The offset of the outermost discriminant, and the tags for each of its values.
    first_offset: usize,
    by_first_code: Vec<Vec<Tag>>,
    /// The tag of the variants that are not described, if there are any.
    pub(super) other: Option<Tag>,
}

impl Encoding {
    /// The encoding of the enum `T`, so far with only the variant that stands for the tag `null`.
    pub(crate) fn new<T: 'static>(null: &T) -> Result<Self, Error> {
        if size_of::<T>() > size_of::<Words>() || align_of::<T>() != 8 {
            let name = type_name::<T>();
            return Err(Error::new(format!("`{name}` must be one, two or three aligned words")));
        }
        let mut encoding = Self {
            word_count: size_of::<T>() / 8,
            cases: Vec::new(),
            shapes: Vec::new(),
            first_offset: 0,
            by_first_code: vec![Vec::new(); 256],
            other: None,
        };
        encoding.add(Tag::NULL, Case::of_unit(null)?);
        Ok(encoding)
    }

    fn add(&mut self, tag: Tag, case: Case) {
        match case.tests.first() {
            Some(first) => {
                self.first_offset = first.offset;
                first.codes.iter().for_each(|&code| self.by_first_code[code as usize].push(tag));
            }
            None => self.other = Some(tag),
        }
        self.cases.resize(self.cases.len().max(tag.index() + 1), None);
        self.shapes.resize(self.cases.len(), [None; MAX_WORDS]);
        self.shapes[tag.index()] = std::array::from_fn(|word| shape_in(&case, word));
        self.cases[tag.index()] = Some(case);
    }

    pub(crate) fn find(&self, tag: Tag) -> Option<&Case> {
        self.cases.get(tag.index())?.as_ref()
    }

    pub(crate) fn case(&self, tag: Tag) -> &Case {
        self.find(tag).expect("a value has the tag of some variant")
    }

    /// The cases of these tags, without that of `other`.
    pub(crate) fn described(&self, tags: TagSet) -> Vec<&Case> {
        tags.iter().filter_map(|tag| self.find(tag)).filter(|case| !case.tests.is_empty()).collect()
    }

    /// Declares a tag for a case. Fails if some value of the case already has a tag.
    pub(crate) fn declare(
        &mut self,
        module: &mut Module,
        decl: TagDecl,
        case: Case,
    ) -> Result<Tag, Error> {
        if self.described(TagSet::ALL).iter().any(|known| known.overlaps(&case)) {
            return Err(Error::new(format!("the variant of `{}` is described twice", decl.name())));
        }
        let tag = module.add_tag(decl).map_err(Error::new)?;
        self.add(tag, case);
        Ok(tag)
    }

    /// Ends the declarations. If the cases leave some variants out, those share the tag `other`.
    pub(crate) fn finish(&mut self, module: &mut Module, other: TagDecl) -> Result<(), Error> {
        if self.other.is_none() && !is_exhaustive(&self.described(TagSet::ALL), 0) {
            let other = module.add_tag(other).map_err(Error::new)?;
            self.add(other, Case { is_raw: true, ..Case::default() });
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn tag_of(&self, words: &Words) -> Tag {
        let candidates = &self.by_first_code[extract(words, self.first_offset, 1) as usize];
        let found = candidates.iter().copied().find(|&tag| self.case(tag).matches(words));
        found.or(self.other).expect("the cases cover every variant")
    }
}
