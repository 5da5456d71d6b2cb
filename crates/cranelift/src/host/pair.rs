//! The default representation of `any`: a 32-bit code for the tag, then the payload.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, types};
use unheap::ir::{Module, Tag, TagSet, Type};

use super::Host;
use crate::{Emitter, Held, Word, WordShape, machine_type};

pub(super) fn code_word(host: &(impl Host + ?Sized), tag: Tag) -> Word {
    Word::Known(types::I32, host.tag_code(tag).into())
}

pub(super) fn payload(emit: &Emitter<'_>, value: Held) -> Word {
    let words = value.words();
    emit.expect(words.len() == 2, "an `any` that is not two words needs the host's own methods");
    words[words.len() - 1]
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
    let mut payloads = tags.iter().filter_map(|tag| module.tag(tag).payload()).map(machine_type);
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

/// The payload of a tag that has none may hold anything, so it is not compared.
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
    let payloads = [left, right].map(|held| payload(emit, held));
    let mut same = |words: [Word; 2], ty| {
        let [left, right] = words.map(|word| emit.value_as(word, ty));
        emit.ins().icmp(IntCC::Equal, left, right)
    };
    let same_tag = same([left.word(), right.word()], types::I32);
    if common == bare {
        return same_tag.into();
    }
    let mut same_payload = same(payloads, types::I64);
    if !bare.is_empty() {
        let is_bare = is_among(host, emit, left.word(), bare, common);
        let is_bare = emit.value(is_bare);
        same_payload = emit.ins().bor(same_payload, is_bare);
    }
    emit.ins().band(same_tag, same_payload).into()
}
