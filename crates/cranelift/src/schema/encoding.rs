//! Which tag the bytes of a `Value` have, and where its payload lies among them.

use unheap::interp::Datum;
use unheap::ir::{Repr, Tag, TagSet};

use super::bytes::{Words, extract, insert};
use super::variant::Test;
use crate::machine_type;

/// One word of a payload, at its offset in the `Value`. A `ref` is there as a plain address.
#[derive(Clone, Copy, Debug)]
pub(super) struct Part {
    pub(super) offset: usize,
    pub(super) repr: Repr,
}

impl Part {
    pub(super) fn size(self) -> usize {
        machine_type(self.repr).bytes() as usize
    }
}

/// The values of one tag.
#[derive(Clone, Debug, Default)]
pub(super) struct Case {
    /// Outermost enum first. The case for all undescribed variants has none.
    pub(super) tests: Vec<Test>,
    pub(super) parts: Vec<Part>,
    /// Whether nothing is known of its payload, so that every byte must be kept.
    pub(super) is_raw: bool,
    /// How far after the address in its first part there is a count that machine code may change.
    pub(super) count_offset: Option<usize>,
}

impl Case {
    /// The words of a value of this case whose payload is zero.
    pub(super) fn blank(&self) -> Words {
        let mut words = Words::default();
        self.tests
            .iter()
            .for_each(|test| insert(&mut words, test.offset, 1, test.codes.start.into()));
        words
    }

    fn matches(&self, words: &Words) -> bool {
        self.tests.iter().all(|test| test.codes.contains(&(extract(words, test.offset, 1) as u32)))
    }

    fn overlaps(&self, other: &Case) -> bool {
        let meet = |(own, other): (&Test, &Test)| {
            own.codes.start < other.codes.end && other.codes.start < own.codes.end
        };
        self.tests.iter().zip(&other.tests).all(meet)
    }
}

/// Those of some cases that have `code` in their test at `depth`. All agree on the tests before it.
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
pub(super) struct Encoding {
    /// The size of a `Value`, in words.
    pub(super) word_count: usize,
    /// By the index of a tag.
    cases: Vec<Option<Case>>,
    /// The offset of the outermost discriminant, and the tags for each of its values.
    first_offset: usize,
    by_first_code: Vec<Vec<Tag>>,
    /// The tag of the variants that are not described, if there are any.
    pub(super) other: Option<Tag>,
}

impl Encoding {
    pub(super) fn new(word_count: usize) -> Self {
        let by_first_code = vec![Vec::new(); 256];
        Self { word_count, cases: Vec::new(), first_offset: 0, by_first_code, other: None }
    }

    pub(super) fn add(&mut self, tag: Tag, case: Case) {
        match case.tests.first() {
            Some(first) => {
                self.first_offset = first.offset;
                first.codes.clone().for_each(|code| self.by_first_code[code as usize].push(tag));
            }
            None => self.other = Some(tag),
        }
        self.cases.resize(self.cases.len().max(tag.index() + 1), None);
        self.cases[tag.index()] = Some(case);
    }

    pub(super) fn find(&self, tag: Tag) -> Option<&Case> {
        self.cases.get(tag.index())?.as_ref()
    }

    pub(super) fn case(&self, tag: Tag) -> &Case {
        self.find(tag).expect("a value has the tag of some variant")
    }

    /// The cases of those among these tags that stand for one variant.
    pub(super) fn described(&self, tags: TagSet) -> Vec<&Case> {
        tags.iter().filter_map(|tag| self.find(tag)).filter(|case| !case.tests.is_empty()).collect()
    }

    /// Whether some value of this case has a tag already.
    pub(super) fn overlaps(&self, case: &Case) -> bool {
        self.described(TagSet::ALL).iter().any(|known| known.overlaps(case))
    }

    #[inline]
    pub(super) fn tag_of(&self, words: &Words) -> Tag {
        let candidates = &self.by_first_code[extract(words, self.first_offset, 1) as usize];
        let found = candidates.iter().copied().find(|&tag| self.case(tag).matches(words));
        found.or(self.other).expect("the cases cover every variant")
    }

    /// A `Value` as an `any`.
    pub(super) fn decode(&self, words: &Words) -> Datum {
        let tag = self.tag_of(words);
        let case = self.case(tag);
        let mut payload = if case.is_raw { *words } else { Words::default() };
        for (word, part) in payload.iter_mut().zip(&case.parts) {
            *word = extract(words, part.offset, part.size());
        }
        Datum::wide(tag, payload)
    }

    /// The `Value` that an `any` or a `ref` is.
    pub(super) fn encode(&self, value: Datum) -> Words {
        let case = self.case(value.tag());
        let mut words = if case.is_raw { value.words() } else { case.blank() };
        for (part, bits) in case.parts.iter().zip(value.words()) {
            insert(&mut words, part.offset, part.size(), bits);
        }
        words
    }
}
