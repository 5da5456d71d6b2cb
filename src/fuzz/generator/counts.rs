//! What a generated module declares about reference counts.

use std::sync::LazyLock;

use crate::interp::Random;
use crate::ir::{
    ArgUse, Convention, FuncDecl, HostOpDecl, Module, Param, Passing, ResultType, Tag,
};

const COUNTED_TAGS: [&str; 4] = ["object table", "object table", "object", "table"];

/// For each choice of counted tags: without a destructor, and with one.
static PRELUDES: LazyLock<[[Module; 2]; 4]> =
    LazyLock::new(|| COUNTED_TAGS.map(|tags| [false, true].map(|watches| prelude(tags, watches))));

/// The usual prelude with other marks, so that all have the same handles. No default can be counted.
fn prelude(counted_tags: &str, has_destructor: bool) -> Module {
    let mut text = concat!(include_str!("prelude.uir"), include_str!("intrinsics.uir")).to_owned();
    if counted_tags.contains("table") {
        text = text.replace("tag table: ref", "tag table: ref counted");
    }
    if counted_tags.contains("object") {
        text = text.replace(" = &origin", "") + "tag object counted\n";
        if has_destructor {
            text = text.replace("File never_virtual", "File destructor");
            text += "host is_shared(ref<File> shallow reads_count) -> bool pure\n";
        }
    }
    crate::text::parse(&text).expect("the prelude is valid with counts")
}

/// A prelude with the intrinsics declared, whether or not they are used.
pub(super) fn some_prelude(random: &mut Random) -> Module {
    PRELUDES[random.below(PRELUDES.len())][usize::from(random.one_in(2))].clone()
}

pub(super) fn some_passing(param: Param, random: &mut Random) -> Param {
    let passings = [Passing::Borrowed, Passing::Borrowed, Passing::Owned, Passing::Reused];
    if param.ty().repr().is_managed() { param.with_passing(random.of(&passings)) } else { param }
}

/// Makes some results borrow: those for which the argument itself, or null, would do.
pub(super) fn some_lenders(mut decl: HostOpDecl, random: &mut Random) -> HostOpDecl {
    let may_lend = |param: &Param| {
        param.ty().repr().is_managed()
            && param.usage().contains(ArgUse::RETURNED)
            && !param.passing().is_owned()
    };
    let Some(lender) = decl.params().iter().position(may_lend) else { return decl };
    for position in 0..decl.results().len() {
        let fits = match decl.results()[position] {
            ResultType::Fixed(ty) => ty.repr().is_managed() && ty.tags().contains(Tag::NULL),
            ResultType::Like(like) => like == lender,
        };
        if fits && !random.one_in(4) {
            decl = decl.with_borrowed_result(position, lender);
        }
    }
    decl
}

pub(super) fn some_convention(decl: FuncDecl, random: &mut Random) -> FuncDecl {
    let managed = || (0..decl.params().len()).filter(|&at| decl.params()[at].repr().is_managed());
    match (random.below(4), random.pick(managed())) {
        (0, Some(owned)) => decl.with_convention(Convention::standard().with_owned_param(owned)),
        (1, Some(_)) if random.one_in(2) => {
            let all_owned = managed().fold(Convention::standard(), Convention::with_owned_param);
            decl.with_convention(all_owned)
        }
        (1 | 2, _) => decl.internal(),
        _ => decl,
    }
}
