//! The default representation of `any`: a 32-bit code for the tag, then the payload. A third word, if
//! the host has one, is the second of a pair.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, types};
use unheap::ir::{Module, Repr, Tag, TagSet, Type};

use super::Host;
use crate::{Emitter, Held, Word, WordShape, machine_type};

pub(super) fn code_word(host: &(impl Host + ?Sized), tag: Tag) -> Word {
    Word::Known(types::I32, host.tag_code(tag).into())
}

pub(crate) fn boxed(host: &(impl Host + ?Sized), tag: Tag, payload: Word) -> Held {
    let words = [code_word(host, tag), payload, Word::wide(0)];
    Held::collect(Type::any(tag), words.into_iter().take(host.any_words().max(2)))
}

pub(super) fn word(emit: &Emitter<'_>, value: Held, position: usize) -> Word {
    let found = value.words().get(position).copied();
    emit.expect(found.is_some(), "an `any` with too few words needs the host's own methods");
    found.unwrap_or(value.word())
}

/// What a tag has in the word of an `any` at this position, after its code.
fn held_in(module: &Module, tag: Tag, position: usize) -> Option<Repr> {
    if position == 1 { module.tag(tag).payload() } else { module.tag(tag).second() }
}

pub(super) fn shape(
    host: &(impl Host + ?Sized),
    module: &Module,
    ty: Type,
    word: usize,
) -> WordShape {
    let tags = module.possible_tags(ty);
    if word == 0 {
        let fixed = |tag| WordShape::Fixed(types::I32, host.tag_code(tag).into());
        return tags.single().map_or(WordShape::Varying(types::I32), fixed);
    }
    let mut payloads = tags.iter().filter_map(|tag| held_in(module, tag, word)).map(machine_type);
    match payloads.next() {
        None => WordShape::Fixed(types::I64, 0),
        Some(first) if payloads.all(|other| other == first) => WordShape::Varying(first),
        Some(_) => WordShape::Varying(types::I64),
    }
}

/// Whether `code` belongs to one of the `wanted` tags, given that it belongs to a `possible` one.
pub(crate) fn is_among(
    host: &(impl Host + ?Sized),
    emit: &mut Emitter<'_>,
    code: Word,
    wanted: TagSet,
    possible: TagSet,
) -> Word {
    let codes = |tags: TagSet| tags.iter().map(|tag| host.tag_code(tag)).collect::<Vec<_>>();
    emit.is_among(code, &codes(wanted & possible), &codes(possible - wanted))
}

/// A word that the tag does not use may hold anything, so it is not compared.
pub(crate) fn equal(
    host: &mut (impl Host + ?Sized),
    emit: &mut Emitter<'_>,
    left: Held,
    right: Held,
) -> Word {
    let module = emit.module();
    let common = module.possible_tags(left.ty()) & module.possible_tags(right.ty());
    let bare: TagSet = common.iter().filter(|&tag| module.tag(tag).payload().is_none()).collect();
    if common == bare && common.single().is_some() {
        for (fixed, other) in [(left, right), (right, left)] {
            if module.possible_tags(fixed.ty()) == common {
                return host.has_tag(emit, other, common);
            }
        }
    }
    let same = |emit: &mut Emitter<'_>, position, ty| {
        let [left, right] = [left, right].map(|held| {
            let word = word(emit, held, position);
            emit.value_as(word, ty)
        });
        emit.ins().icmp(IntCC::Equal, left, right)
    };
    let mut is_equal = same(emit, 0, types::I32);
    for position in [1, 2] {
        let unused: TagSet =
            common.iter().filter(|&it| held_in(module, it, position).is_none()).collect();
        if unused == common {
            continue;
        }
        let mut same_word = same(emit, position, types::I64);
        if !unused.is_empty() {
            let is_unused = is_among(host, emit, left.word(), unused, common);
            let is_unused = emit.value(is_unused);
            same_word = emit.ins().bor(same_word, is_unused);
        }
        is_equal = emit.ins().band(is_equal, same_word);
    }
    is_equal.into()
}
