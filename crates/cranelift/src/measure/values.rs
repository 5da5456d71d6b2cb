//! Machine code for an `any`, which is the words of the runtime's `Value` as they lie in memory.
//! Padding holds anything, so every test looks only at the bytes that its case defines.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use unheap::ir::{Tag, TagSet, Type};

use super::encoding::{Case, Encoding, Part, is_exhaustive, with_code};
use crate::held::MAX_WORDS;
use crate::{Emitter, Error, Held, Word, WordShape, machine_type};

/// The bytes at an offset of a value.
pub(crate) fn bytes_at(emit: &mut Emitter<'_>, value: Held, offset: usize, ty: clif::Type) -> Word {
    let (word, shift) = (value.words()[offset / 8], 8 * (offset % 8));
    let shifted = match word.known() {
        _ if shift == 0 => word,
        Some(bits) => Word::wide(bits >> shift),
        None => {
            let wide = emit.value_as(word, types::I64);
            emit.ins().ushr_imm_u(wide, shift as i64).into()
        }
    };
    emit.cast(shifted, ty)
}

pub(crate) fn part(emit: &mut Emitter<'_>, value: Held, part: Part) -> Word {
    let ty = machine_type(part.repr);
    let narrow =
        clif::Type::int_with_byte_size(part.size as u16).filter(|it| it.bits() < ty.bits());
    bytes_at(emit, value, part.offset, narrow.unwrap_or(ty))
}

/// Writes the words of a value to memory.
pub(crate) fn store(emit: &mut Emitter<'_>, value: Held, (base, offset): (Word, usize)) {
    for (position, &word) in value.words().iter().enumerate() {
        emit.store_wide(word, base, offset + 8 * position);
    }
}

/// The words of a value, padded with zeros, as arguments for a Rust function.
pub(crate) fn as_arguments(value: Held) -> [Word; MAX_WORDS] {
    std::array::from_fn(|at| value.words().get(at).copied().unwrap_or(Word::wide(0)))
}

fn both(emit: &mut Emitter<'_>, left: Word, right: Word) -> Word {
    match (left.known(), right.known()) {
        (Some(0), _) | (_, Some(1)) => left,
        (Some(_), _) | (_, Some(_)) => right,
        _ => {
            let [left, right] = [left, right].map(|word| emit.value(word));
            emit.ins().band(left, right).into()
        }
    }
}

fn either(emit: &mut Emitter<'_>, left: Word, right: Word) -> Word {
    match (left.known(), right.known()) {
        (Some(1), _) | (_, Some(0)) => left,
        (Some(_), _) | (_, Some(_)) => right,
        _ => {
            let [left, right] = [left, right].map(|word| emit.value(word));
            emit.ins().bor(left, right).into()
        }
    }
}

/// What one case needs of a word, unless that is all padding.
pub(super) fn shape_in(case: &Case, word: usize) -> Option<WordShape> {
    if case.is_raw || case.object_words.contains(&word) {
        return Some(WordShape::Varying(types::I64));
    }
    let parts = Vec::from_iter(case.parts.iter().filter(|part| part.offset / 8 == word));
    let tests = case.tests.iter().filter(|test| test.offset / 8 == word);
    let ends = tests.clone().map(|test| test.offset + 1);
    let end = ends.chain(parts.iter().map(|part| part.offset + part.size)).max()? - 8 * word;
    let covering = clif::Type::int_with_byte_size(end.next_power_of_two() as u16)?;
    Some(match parts[..] {
        [] => WordShape::Fixed(covering, case.blank()[word]),
        [only] if only.size == end => WordShape::Varying(machine_type(only.repr)),
        _ => WordShape::Varying(covering),
    })
}

impl Encoding {
    /// What a value with one of these tags needs of a word.
    pub(crate) fn shape(&self, tags: TagSet, word: usize) -> WordShape {
        let ty = |shape| match shape {
            WordShape::Fixed(ty, _) | WordShape::Varying(ty) => ty,
        };
        let merge = |left, right| match (ty(left), ty(right)) {
            _ if left == right => left,
            (left, right) if left.bits() < right.bits() => WordShape::Varying(right.as_int()),
            (left, _) => WordShape::Varying(left.as_int()),
        };
        let shapes = tags.iter().filter_map(|tag| self.shapes.get(tag.index())?[word]);
        shapes.reduce(merge).unwrap_or(WordShape::Fixed(types::I64, 0))
    }

    /// Loads a value that has one of these tags, and reads only the words that vary among them. A word
    /// that will be unboxed as a float is loaded as one. The words before `skipped` are not in memory.
    pub(crate) fn load(
        &self,
        emit: &mut Emitter<'_>,
        tags: TagSet,
        (base, offset): (Word, usize),
        skipped: usize,
    ) -> Held {
        let wanted = emit.payload_type();
        let mut parts = tags.iter().filter_map(|tag| self.find(tag)).flat_map(|case| &case.parts);
        let float = parts.find(|part| wanted.is_float() && machine_type(part.repr) == wanted);
        let words = (0..self.word_count).map(|word| match self.shape(tags, word) {
            WordShape::Fixed(ty, bits) => Word::Known(ty, bits),
            WordShape::Varying(ty) => {
                let ty =
                    if float.is_some_and(|part| part.offset == 8 * word) { wanted } else { ty };
                emit.load(ty, base, offset + 8 * (word - skipped)).into()
            }
        });
        Held::collect(Type::ANY, words)
    }

    /// The value of a tag that has no payload.
    pub(crate) fn blank(&self, tag: Tag) -> Held {
        let words = self.find(tag).map(Case::blank).unwrap_or_default();
        Held::collect(Type::any(tag), words[..self.word_count].iter().map(|&bits| Word::wide(bits)))
    }

    /// The value of a tag with this payload, in which an object is a plain address.
    pub(crate) fn boxed(
        &self,
        emit: &mut Emitter<'_>,
        tag: Tag,
        payload: &[Word],
    ) -> Result<Held, Error> {
        let case = self.find(tag).ok_or_else(|| Error::new("no variant has this tag"))?;
        let mut words = self.blank(tag).words().to_vec();
        for (part, &bits) in case.parts.iter().zip(payload) {
            let (word, shift) = (&mut words[part.offset / 8], 8 * (part.offset % 8));
            *word = match (word.known(), bits.known()) {
                (Some(0), _) if shift == 0 => bits,
                (Some(rest), Some(bits)) => Word::wide(rest | bits << shift),
                _ => {
                    let [rest, bits] = [*word, bits].map(|it| emit.value_as(it, types::I64));
                    let shifted = emit.ins().ishl_imm_u(bits, shift as i64);
                    emit.ins().bor(rest, shifted).into()
                }
            };
        }
        Ok(Held::collect(Type::any(tag), words))
    }

    pub(crate) fn has_tag(&self, emit: &mut Emitter<'_>, value: Held, wanted: TagSet) -> Word {
        let possible = emit.module().possible_tags(value.ty());
        let has_other = |tags: TagSet| self.other.is_some_and(|other| tags.contains(other));
        if has_other(wanted & possible) {
            let is_unwanted = self.has_tag(emit, value, possible - wanted);
            return match is_unwanted.known() {
                Some(bits) => Word::truth(bits == 0),
                None => emit.compare_with(IntCC::Equal, is_unwanted, 0).into(),
            };
        }
        let sides = [wanted & possible, possible - wanted].map(|tags| self.described(tags));
        separate(emit, value, sides, has_other(possible), 0)
    }

    /// Whether two values have the same tag and payload. Raw values cannot be compared, so they
    /// always count as different.
    pub(crate) fn equal(&self, emit: &mut Emitter<'_>, left: Held, right: Held) -> Word {
        let [own, others] = [left, right].map(|value| emit.module().possible_tags(value.ty()));
        let mut is_equal = Word::truth(false);
        // Tags whose payloads lie alike share the comparison of those.
        let mut compared: Vec<((usize, usize), Word)> = Vec::new();
        let cases = (own & others).iter().filter_map(|tag| Some((tag, self.find(tag)?)));
        for (tag, case) in cases.filter(|(_, case)| !case.is_raw) {
            let [first, second] = [left, right].map(|it| self.has_tag(emit, it, tag.into()));
            let mut same = both(emit, first, second);
            for part in &case.parts {
                let place = (part.offset, part.size);
                let known = compared.iter().find(|known| known.0 == place).map(|known| known.1);
                let same_part = known.unwrap_or_else(|| {
                    let [left, right] = [left, right].map(|value| {
                        let bits = self::part(emit, value, *part);
                        emit.value_as(bits, machine_type(part.repr).as_int())
                    });
                    let same = emit.ins().icmp(IntCC::Equal, left, right).into();
                    compared.push((place, same));
                    same
                });
                same = both(emit, same, same_part);
            }
            is_equal = either(emit, is_equal, same);
        }
        is_equal
    }
}

/// Defines the methods of [`Host`](crate::Host) that a field `encoding` answers alone.
macro_rules! encoded_host_methods {
    () => {
        fn any_words(&self) -> usize {
            self.encoding.word_count
        }

        fn any_shape(&self, module: &Module, ty: Type, word: usize) -> WordShape {
            self.encoding.shape(module.possible_tags(ty), word)
        }

        fn bare_tag(&self, tag: Tag) -> Held {
            self.encoding.blank(tag)
        }

        fn has_tag(&mut self, emit: &mut Emitter<'_>, value: Held, tags: TagSet) -> Word {
            self.encoding.has_tag(emit, value, tags)
        }

        fn any_equal(&mut self, emit: &mut Emitter<'_>, left: Held, right: Held) -> Word {
            self.encoding.equal(emit, left, right)
        }
    };
}
pub(crate) use encoded_host_methods;

/// Whether a value is of a `wanted` case, given that it passes the first `depth` tests, and is otherwise
/// of an `unwanted` case or, with `has_other`, of none.
fn separate(
    emit: &mut Emitter<'_>,
    value: Held,
    [wanted, unwanted]: [Vec<&Case>; 2],
    has_other: bool,
    depth: usize,
) -> Word {
    let Some(first) = wanted.first() else { return Word::truth(false) };
    let Some(test) = first.tests.get(depth) else { return Word::truth(true) };
    let byte = bytes_at(emit, value, test.offset, types::I8);
    let byte = emit.cast(byte, types::I32);
    let (mut inside, mut outside, mut nested) = (Vec::new(), Vec::new(), Word::truth(false));
    for code in 0..test.limit {
        let sides = [&wanted, &unwanted].map(|cases| with_code(cases, depth, code));
        let may_fail = !sides[1].is_empty() || has_other && !is_exhaustive(&sides[0], depth + 1);
        if may_fail {
            outside.push(code);
        }
        if !sides[0].is_empty() && may_fail {
            let is_here = match byte.known() {
                Some(known) => Word::truth(known == code.into()),
                None => emit.compare_with(IntCC::Equal, byte, code.into()).into(),
            };
            let within = separate(emit, value, sides, has_other, depth + 1);
            let found = both(emit, is_here, within);
            nested = either(emit, nested, found);
        } else if !sides[0].is_empty() {
            inside.push(code);
        }
    }
    let whole =
        if inside.is_empty() { Word::truth(false) } else { emit.is_among(byte, &inside, &outside) };
    either(emit, whole, nested)
}
