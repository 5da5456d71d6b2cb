//! Plain Rust functions as operations and constructors.
//!
//! Each gets a *thunk*, which machine code and the interpreter call alike. The caller lays the arguments
//! out in 64-bit words, each as Rust has it in memory, and finds the result or the exception there.

use std::panic::{AssertUnwindSafe, catch_unwind};

use unheap::ir::{HostOpDecl, Module, Param, ResultType, Type};

use super::Vm;
use super::data::{Data, Kind, Parameter};
use super::description::Thunk;
use super::run::{Abort, Run};
use crate::Status;

/// A function, or a closure that captures nothing, that takes `&mut V` and up to six more arguments.
///
/// An argument is the runtime's `Value`, a number, a `bool`, a [`Pointer`](super::Pointer) or an
/// `Option` of one, or a `&` of one of those. A last `Vec` or slice of them takes any number of
/// arguments. The result is one of them by value, or `()`, or a `Result` of that with a `Value` to
/// throw. `M` is inferred.
#[diagnostic::on_unimplemented(
    note = "an operation takes `&mut` of the `Vm`, and then values, numbers or pointers"
)]
pub trait Operation<V, M> {
    /// What it returns.
    type Output;

    #[doc(hidden)]
    fn signature() -> Signature;
}

#[derive(Debug)]
pub struct Signature {
    pub(super) thunk: Thunk,
    pub(super) params: Vec<Parameter>,
    pub(super) result: Option<Kind>,
    pub(super) throws: bool,
}

pub trait Argument<V, M> {
    /// This type, with the lifetime of the call if it is a reference.
    type Passed<'a>;

    fn param() -> Parameter;

    /// Reads it, and moves `words` past it.
    unsafe fn read<'a>(words: &mut *mut u64) -> Self::Passed<'a>;
}

/// The address of the next argument, a `D`.
fn next<D>(words: &mut *mut u64) -> *mut D {
    std::mem::replace(words, words.wrapping_add(size_of::<D>().div_ceil(8))).cast()
}

impl<V, M, D: Data<V, M>> Argument<V, [M; 0]> for D {
    type Passed<'a> = D;

    fn param() -> Parameter {
        Parameter::owned(D::kind())
    }

    unsafe fn read<'a>(words: &mut *mut u64) -> Self::Passed<'a> {
        // SAFETY: the caller of the thunk has written a `D`, and hands it over.
        unsafe { next::<D>(words).read() }
    }
}

impl<V, M, D: Data<V, M>> Argument<V, [M; 1]> for &D {
    type Passed<'a> = &'a D;

    fn param() -> Parameter {
        Parameter { is_owned: false, ..Parameter::owned(D::kind()) }
    }

    unsafe fn read<'a>(words: &mut *mut u64) -> Self::Passed<'a> {
        // SAFETY: the caller of the thunk has written a `D`, and keeps it alive.
        unsafe { &*next::<D>(words) }
    }
}

impl<V, M, D: Data<V, M>> Argument<V, [M; 2]> for &[D] {
    type Passed<'a> = &'a [D];

    fn param() -> Parameter {
        Parameter { kind: D::kind(), is_owned: false, is_rest: true }
    }

    unsafe fn read<'a>(words: &mut *mut u64) -> Self::Passed<'a> {
        // SAFETY: the caller of the thunk has written the address and the number of its `D`s.
        unsafe { std::slice::from_raw_parts(*next::<*const D>(words), *next::<usize>(words)) }
    }
}

impl<V, M, D: Data<V, M>> Argument<V, [M; 3]> for Vec<D> {
    type Passed<'a> = Vec<D>;

    fn param() -> Parameter {
        Parameter { kind: D::kind(), is_owned: true, is_rest: true }
    }

    unsafe fn read<'a>(words: &mut *mut u64) -> Self::Passed<'a> {
        // SAFETY: as for a slice, and the caller hands each over.
        unsafe {
            <&[D] as Argument<V, [M; 2]>>::read(words).iter().map(|it| std::ptr::read(it)).collect()
        }
    }
}

pub trait Returned<V, M> {
    const THROWS: bool = false;

    fn result() -> Option<Kind>;

    /// Hands it over in the words, which have room for a `Value`.
    unsafe fn write(self, words: *mut u64) -> Status;
}

impl<V> Returned<V, ()> for () {
    fn result() -> Option<Kind> {
        None
    }

    unsafe fn write(self, _: *mut u64) -> Status {
        Status::Returned
    }
}

impl<V, M, D: Data<V, M>> Returned<V, [M; 0]> for D {
    fn result() -> Option<Kind> {
        Some(D::kind())
    }

    unsafe fn write(self, words: *mut u64) -> Status {
        // SAFETY: no `Data` is larger than a `Value`.
        unsafe { words.cast::<D>().write(self) };
        Status::Returned
    }
}

impl<V: Vm, M, R: Returned<V, M>> Returned<V, [M; 1]> for Result<R, V::Value> {
    const THROWS: bool = true;

    fn result() -> Option<Kind> {
        R::result()
    }

    unsafe fn write(self, words: *mut u64) -> Status {
        // SAFETY: there is room for either.
        unsafe {
            match self {
                Ok(result) => result.write(words),
                Err(exception) => {
                    words.cast::<V::Value>().write(exception);
                    Status::Threw
                }
            }
        }
    }
}

/// What every thunk does around its function. A panic is put off until the frames in progress have
/// released what they hold, which they do as they exit.
///
/// # Safety
/// `run` is a run of a `V`, in which no Rust code holds a reference.
unsafe fn guarded<V: Vm>(run: *mut (), call: impl FnOnce(&mut V) -> Status) -> u32 {
    // SAFETY: the caller's promise.
    let run = unsafe { &mut *run.cast::<Run<'_>>() };
    // SAFETY: as above.
    let vm = unsafe { &mut *run.context.vm.cast::<V>() };
    // After a panic in a `drop`, the arguments are only dropped.
    let is_refused = std::mem::take(&mut run.is_interrupted);
    let status =
        catch_unwind(AssertUnwindSafe(|| if is_refused { Status::Exited } else { call(vm) }));
    run.context.find_slots(vm, || run.world.description.null_words());
    status.map_or_else(|panic| run.abort(Abort::Panic(panic)), |status| status as u32)
}

macro_rules! operations {
    ($(($($argument:ident $Argument:ident $Marker:ident),*))*) => {$(
        impl<V, F, R, M, $($Argument, $Marker),*> Operation<V, (R, M, $($Argument, $Marker),*)> for F
        where
            V: Vm,
            // The first bound names the types, and the second keeps a reference from outliving the call.
            F: Fn(&mut V, $($Argument),*) -> R
                + for<'a> Fn(&mut V, $($Argument::Passed<'a>),*) -> R
                + Copy
                + 'static,
            R: Returned<V, M>,
            $($Argument: Argument<V, $Marker>,)*
        {
            type Output = R;

            fn signature() -> Signature {
                #[allow(unused_mut, unused_variables, clippy::too_many_arguments)]
                unsafe extern "C" fn thunk<V, F, R, M, $($Argument, $Marker),*>(
                    run: *mut (),
                    words: *mut u64,
                ) -> u32
                where
                    V: Vm,
                    F: for<'a> Fn(&mut V, $($Argument::Passed<'a>),*) -> R,
                    R: Returned<V, M>,
                    $($Argument: Argument<V, $Marker>,)*
                {
                    let mut unread = words;
                    // SAFETY: the caller has written the arguments. `F` has no bytes and is `Copy`, so
                    // `zeroed` copies the function that the schema was given.
                    unsafe {
                        $(let $argument = $Argument::read(&mut unread);)*
                        guarded(run, move |vm: &mut V| {
                            std::mem::zeroed::<F>()(vm, $($argument),*).write(words)
                        })
                    }
                }
                const {
                    assert!(size_of::<F>() == 0, "an operation is a function, and captures nothing");
                }
                Signature {
                    thunk: thunk::<V, F, R, M, $($Argument, $Marker),*>,
                    params: vec![$($Argument::param()),*],
                    result: R::result(),
                    throws: R::THROWS,
                }
            }
        }
    )*};
}

operations! {
    ()
    (a1 A1 M1)
    (a1 A1 M1, a2 A2 M2)
    (a1 A1 M1, a2 A2 M2, a3 A3 M3)
    (a1 A1 M1, a2 A2 M2, a3 A3 M3, a4 A4 M4)
    (a1 A1 M1, a2 A2 M2, a3 A3 M3, a4 A4 M4, a5 A5 M5)
    (a1 A1 M1, a2 A2 M2, a3 A3 M3, a4 A4 M4, a5 A5 M5, a6 A6 M6)
}

/// Whether a function with these parameters and this result can stand behind a declaration, which may
/// have narrower types.
pub(super) fn agrees(
    module: &Module,
    decl: &HostOpDecl,
    params: &[Param],
    rest: Option<&Param>,
    result: Option<Type>,
) -> bool {
    let fits = |(declared, taken): (&Param, &Param)| {
        module.is_subtype(declared.ty(), taken.ty())
            && declared.passing().is_owned() == taken.passing().is_owned()
    };
    let gives = match (decl.results(), result) {
        ([], None) => true,
        (&[ResultType::Fixed(declared)], Some(given)) => module.is_subtype(declared, given),
        _ => false,
    };
    gives
        && decl.lender(0).is_none()
        && decl.rest().is_some() == rest.is_some()
        && decl.rest().zip(rest).is_none_or(fits)
        && decl.params().len() == params.len()
        && decl.params().iter().zip(params).all(fits)
}
