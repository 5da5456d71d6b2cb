//! Rust functions that machine code calls.
//!
//! A panic cannot leave an `extern "C"` function, so a host does not declare one. It gives a plain
//! function, and this module wraps that in one that may unwind and reads off its signature.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cranelift_codegen::ir::{self as clif, AbiParam, types};

/// A plain Rust function, or a closure that captures nothing, with `N` parameters, at most eight.
///
/// Each parameter and the result is a `bool`, an integer of at most 64 bits, a float, or a
/// reference or pointer to a sized type. The result may also be `()`.
#[diagnostic::on_unimplemented(
    note = "a helper is a safe function without `extern`, whose parameters are numbers or pointers"
)]
pub trait Helper<Params, const N: usize> {
    #[doc(hidden)]
    fn wrap(self) -> Wrapper<N>;
}

/// A function with the C calling convention that calls a [`Helper`].
#[derive(Debug)]
pub struct Wrapper<const N: usize> {
    pub(crate) address: u64,
    pub(crate) params: [AbiParam; N],
    pub(crate) result: Option<clif::Type>,
}

/// A type that travels in one register.
pub trait Scalar {
    const TYPE: clif::Type;
    const IS_SIGNED: bool = false;
}

/// A [`Scalar`], or `()`.
pub trait Returned {
    const RESULT: Option<clif::Type>;
}

impl<T: Scalar> Returned for T {
    const RESULT: Option<clif::Type> = Some(T::TYPE);
}

impl Returned for () {
    const RESULT: Option<clif::Type> = None;
}

macro_rules! numbers {
    ($is_signed:literal, $($number:ty = $machine:ident),*) => {$(
        impl Scalar for $number {
            const TYPE: clif::Type = types::$machine;
            const IS_SIGNED: bool = $is_signed;
        }
    )*};
}

numbers!(false, bool = I8, u8 = I8, u16 = I16, u32 = I32, u64 = I64, usize = I64);
numbers!(true, i8 = I8, i16 = I16, i32 = I32, i64 = I64, isize = I64, f32 = F32, f64 = F64);

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<T> Scalar for $pointer {
            const TYPE: clif::Type = types::I64;
        }
    )*};
}

pointers!(*const T, *mut T, &T, &mut T);

/// A parameter of a C function, with the extension that the caller owes it.
pub(crate) fn c_param(ty: clif::Type, is_signed: bool) -> AbiParam {
    match ty {
        types::I8 | types::I16 if is_signed => AbiParam::new(ty).sext(),
        types::I8 | types::I16 => AbiParam::new(ty).uext(),
        types::I32 if cfg!(target_arch = "riscv64") => AbiParam::new(ty).sext(),
        _ => AbiParam::new(ty),
    }
}

/// Runs Rust code that machine code has called. Only on Unix can a panic pass through the caller.
pub(crate) fn called_by_machine_code<R>(code: impl FnOnce() -> R) -> R {
    if cfg!(unix) {
        return code();
    }
    catch_unwind(AssertUnwindSafe(code)).unwrap_or_else(|_| std::process::abort())
}

macro_rules! helpers {
    ($($count:literal: ($($argument:ident $Param:ident),*))*) => {$(
        impl<F, R, $($Param),*> Helper<($($Param,)*), $count> for F
        where
            F: Fn($($Param),*) -> R + Copy + Send + Sync + 'static,
            R: Returned,
            $($Param: Scalar,)*
        {
            fn wrap(self) -> Wrapper<$count> {
                extern "C-unwind" fn wrapper<F, R, $($Param),*>($($argument: $Param),*) -> R
                where
                    F: Fn($($Param),*) -> R,
                {
                    // SAFETY: `F` has no bytes and is `Copy`, so this copies what `wrap` was given.
                    let helper: F = unsafe { std::mem::zeroed() };
                    called_by_machine_code(|| helper($($argument),*))
                }
                const {
                    assert!(size_of::<F>() == 0, "a helper is a function, and captures nothing");
                }
                Wrapper {
                    address: wrapper::<F, R, $($Param),*> as *const () as u64,
                    params: [$(c_param($Param::TYPE, $Param::IS_SIGNED)),*],
                    result: R::RESULT,
                }
            }
        }
    )*};
}

helpers! {
    0: ()
    1: (a1 P1)
    2: (a1 P1, a2 P2)
    3: (a1 P1, a2 P2, a3 P3)
    4: (a1 P1, a2 P2, a3 P3, a4 P4)
    5: (a1 P1, a2 P2, a3 P3, a4 P4, a5 P5)
    6: (a1 P1, a2 P2, a3 P3, a4 P4, a5 P5, a6 P6)
    7: (a1 P1, a2 P2, a3 P3, a4 P4, a5 P5, a6 P6, a7 P7)
    8: (a1 P1, a2 P2, a3 P3, a4 P4, a5 P5, a6 P6, a7 P7, a8 P8)
}
