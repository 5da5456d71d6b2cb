//! Tests of whether a tag's code is in a set.

use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;

use super::Emitter;
use crate::Word;

/// The cheapest test that holds for the codes `inside` and for none `outside`: one comparison, a
/// range, a mask, or else a comparison for each code of the smaller side.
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
    let mut result = emit.compare_with(equal(holds), code, fewer[0].into());
    for &other in &fewer[1..] {
        let next = emit.compare_with(equal(holds), code, other.into());
        result = if holds { emit.ins().bor(result, next) } else { emit.ins().band(result, next) };
    }
    result.into()
}
