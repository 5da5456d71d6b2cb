//! The default representation of `any`: a 32-bit code for the tag, then the payload.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, types};
use unheap::ir::{Module, Tag, TagSet, Type};

use crate::{Emitter, Held, Host, Word, WordShape, machine_type};

pub(crate) fn code_word(host: &(impl Host + ?Sized), tag: Tag) -> Word {
    Word::Known(types::I32, host.tag_code(tag).into())
}

pub(crate) fn payload(emit: &Emitter<'_>, value: Held) -> Word {
    let words = value.words();
    emit.expect(words.len() == 2, "an `any` that is not two words needs the host's own methods");
    words[words.len() - 1]
}

pub(crate) fn shape(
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

/// Whether `code`, which is that of a `possible` tag, is that of a `wanted` one.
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

/// The cheapest test that holds for the codes `inside` and for none `outside`.
pub(crate) fn separate(
    emit: &mut Emitter<'_>,
    code: Word,
    inside: &[u32],
    outside: &[u32],
) -> Word {
    let sides = [(inside, outside, true), (outside, inside, false)];
    let equal = |holds| if holds { IntCC::Equal } else { IntCC::NotEqual };
    if let Some((one, _, holds)) = sides.into_iter().find(|side| side.0.len() == 1) {
        return emit.compare_with(equal(holds), code, one[0].into()).into();
    }
    let value = emit.value(code);
    for (these, others, holds) in sides {
        let highest = these.iter().fold(0, |highest, &code| code.max(highest));
        if others.iter().all(|&other| other > highest) {
            let cond =
                if holds { IntCC::UnsignedLessThanOrEqual } else { IntCC::UnsignedGreaterThan };
            return emit.compare_with(cond, code, highest.into()).into();
        }
        let agreed = !these.iter().fold(0, |differing, code| differing | code ^ these[0]);
        if others.iter().all(|other| (other ^ these[0]) & agreed != 0) {
            let masked = emit.ins().band_imm_u(value, i64::from(agreed));
            return emit
                .compare_with(equal(holds), masked.into(), (these[0] & agreed).into())
                .into();
        }
    }
    let (fewer, _, holds) = sides[usize::from(outside.len() < inside.len())];
    let mut result = emit.compare_with(equal(holds), code, fewer[0].into());
    for &other in &fewer[1..] {
        let next = emit.compare_with(equal(holds), code, other.into());
        result = if holds { emit.ins().bor(result, next) } else { emit.ins().band(result, next) };
    }
    result.into()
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
