//! Tests of whether a tag's code is in a set.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, types};

use super::Emitter;
use crate::Word;

/// Up to this many codes, one comparison for each is no longer than a lookup in a bit mask.
const MAX_COMPARISONS: usize = 4;

/// The cheapest test that holds for the codes `inside` and for none `outside`: one comparison, a
/// range, a mask, or else a search among the codes of the smaller side.
pub(super) fn separate(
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
    if fewer.len() > MAX_COMPARISONS {
        let found = look_up(emit, code, fewer);
        return emit.compare_with(equal(!holds), found, 0).into();
    }
    let mut result = emit.compare_with(equal(holds), code, fewer[0].into());
    for &other in &fewer[1..] {
        let next = emit.compare_with(equal(holds), code, other.into());
        result = if holds { emit.ins().bor(result, next) } else { emit.ins().band(result, next) };
    }
    result.into()
}

/// A word that is not zero if `code` is among `codes`. Each run of 64 codes is one constant of bits.
fn look_up(emit: &mut Emitter<'_>, code: Word, codes: &[u32]) -> Word {
    let mut sorted = codes.to_vec();
    sorted.sort_unstable();
    let (code, zero) = (emit.value_as(code, types::I64), emit.value(Word::wide(0)));
    let (mut rest, mut found) = (&sorted[..], zero);
    while let Some(&first) = rest.first() {
        let run;
        (run, rest) = rest.split_at(rest.partition_point(|other| other - first < u64::BITS));
        let bits =
            emit.value(Word::wide(run.iter().fold(0, |bits, other| bits | 1 << (other - first))));
        let offset = emit.ins().iadd_imm_s(code, -i64::from(first));
        let is_near = emit.compare_with(IntCC::UnsignedLessThan, offset.into(), u64::BITS.into());
        let shifted = emit.ins().ushr(bits, offset);
        let shifted = emit.ins().select(is_near, shifted, zero);
        found = emit.ins().bor(found, shifted);
    }
    emit.ins().band_imm_u(found, 1).into()
}
