//! What the library may fold of Lua's host operations.

use unheap::ir::{Const, Type};
use unheap::passes::FoldSite;

use crate::declarations::{Declarations, Operation};
use crate::numbers;
use crate::vm::tag;

/// As in `vm/insert.h`.
const UNGUARDED_ELEMENTS: i64 = 64;

pub(crate) fn fold(site: &mut FoldSite<'_, '_>) {
    let is_small = |size: Const| size.as_int().is_some_and(|size| size <= UNGUARDED_ELEMENTS);
    let truth = match Declarations::operation(site.op()) {
        // A table whose array size is a small constant was made by the unit and has got only constant
        // keys since. It is small enough to grow into the reserve, so no store to it fails.
        Operation::IsStored if site.as_const(0).is_some_and(is_small) => true,
        Operation::IsEntryWatched
            if site.has_type(1, Type::any(tag::all() - tag::SHORT_STRING)) =>
        {
            false
        }
        Operation::Arithmetic => return numbers::fold_arithmetic(site),
        Operation::ToFloat => return numbers::fold_to_float(site),
        _ => return,
    };
    let truth = site.constant(truth);
    site.replace_with(&[truth]);
}
