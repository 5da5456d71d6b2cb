//! The convention by which linkable functions call each other.
//!
//! ```text
//! (context, frame, words of the arguments..., link) -> (status, words of the results...)
//! ```
//!
//! An exception comes back in the first integer results, of which there are always enough. `link` is
//! the [`Link`](crate::Link) that the call went through, which only an empty link's stub reads.

use cranelift_codegen::ir::{self as clif, AbiParam, types};
use cranelift_codegen::isa::CallConv;
use unheap::ir::{Repr, Type};

use crate::{Host, machine_type};

/// Arguments past the registers go on the native stack, of which a return pops less than 64 KiB. With
/// more words than this, a function has only the convention of an [`Entry`](crate::Entry).
pub(crate) const MAX_PASSED_WORDS: usize = 1024;

/// The machine words that a function takes and gives.
///
/// Only the representations of the types count, since an indirect call knows no more.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    /// Each is a float or an `i64`, as each result is.
    pub(crate) params: Vec<clif::Type>,
    pub(crate) results: Vec<clif::Type>,
    pub(crate) exception_words: usize,
}

impl Signature {
    /// The signature of a function with these types, on a host with this many
    /// [`any_words`](crate::Host::any_words).
    pub fn new(params: &[Type], results: &[Type], any_words: usize) -> Self {
        let words_of = |ty: &Type| match ty.repr() {
            Repr::Any => std::iter::repeat_n(types::I64, any_words),
            repr @ (Repr::F32 | Repr::F64) => std::iter::repeat_n(machine_type(repr), 1),
            _ => std::iter::repeat_n(types::I64, 1),
        };
        let [params, results] =
            [params, results].map(|all| all.iter().flat_map(words_of).collect());
        Self { params, results, exception_words: any_words }
    }

    /// The signature of a function with these types on this host. Unlike [`new`](Self::new), it is
    /// right for a host that [boxes references](Host::boxes_references).
    pub fn on_host(host: &dyn Host, params: &[Type], results: &[Type]) -> Self {
        let is_boxed = |ty: Type| ty.repr() == Repr::Ref && host.boxes_references();
        let as_held = |&ty: &Type| if is_boxed(ty) { Type::ANY } else { ty };
        let [params, results] =
            [params, results].map(|all| Vec::from_iter(all.iter().map(as_held)));
        Self::new(&params, &results, host.any_words())
    }

    /// The room that its transfer words need.
    pub(crate) fn transfer_words(&self) -> usize {
        self.params.len().max(self.results.len()).max(self.exception_words)
    }

    pub(crate) fn uses_registers(&self) -> bool {
        self.transfer_words() <= MAX_PASSED_WORDS
    }

    /// What follows the status: the results, and any more integers that an exception needs.
    pub(crate) fn returned(&self) -> impl Iterator<Item = clif::Type> + '_ {
        let integers = self.results.iter().filter(|ty| ty.is_int()).count();
        let padding = self.exception_words.saturating_sub(integers);
        self.results.iter().copied().chain(std::iter::repeat_n(types::I64, padding))
    }

    /// The positions of an exception's words among those [returned](Self::returned).
    pub(crate) fn exception_positions(&self) -> impl Iterator<Item = usize> + '_ {
        let integers = self.returned().enumerate().filter(|(_, ty)| ty.is_int());
        integers.map(|(position, _)| position).take(self.exception_words)
    }

    pub(crate) fn to_clif(&self) -> clif::Signature {
        let params = [types::I64; 2].iter().chain(&self.params).chain(&[types::I64]);
        clif::Signature {
            params: params.copied().map(AbiParam::new).collect(),
            returns: [types::I32].into_iter().chain(self.returned()).map(AbiParam::new).collect(),
            call_conv: CallConv::Tail,
        }
    }
}
