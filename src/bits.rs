//! Small sets that are held in one integer, a bit for each member.

/// An integer that holds a set.
pub(crate) trait Bits: Copy {
    /// The positions of its one bits, ascending.
    fn ones(self) -> impl Iterator<Item = usize>;
}

macro_rules! bits {
    ($($word:ty),*) => {$(
        impl Bits for $word {
            #[inline]
            fn ones(mut self) -> impl Iterator<Item = usize> {
                std::iter::from_fn(move || {
                    let lowest = (self != 0).then(|| self.trailing_zeros() as usize)?;
                    self &= self - 1;
                    Some(lowest)
                })
            }
        }
    )*};
}

bits!(u64, u128);

/// Implements the listed operators for a newtype of an integer, as in `set_operators!(Cells: | & !)`.
/// A binary one comes with its assigning form.
macro_rules! set_operators {
    ($set:ident: $($operator:tt)+) => {
        $($crate::bits::set_operators!(@one $set $operator);)+
    };
    (@one $set:ident |) => {
        $crate::bits::set_operators!(@binary $set BitOr bitor BitOrAssign bitor_assign);
    };
    (@one $set:ident &) => {
        $crate::bits::set_operators!(@binary $set BitAnd bitand BitAndAssign bitand_assign);
    };
    (@one $set:ident !) => {
        impl std::ops::Not for $set {
            type Output = Self;

            #[inline]
            fn not(self) -> Self {
                Self(!self.0)
            }
        }
    };
    (@binary $set:ident $operator:ident $method:ident $assigning:ident $assign:ident) => {
        impl std::ops::$operator for $set {
            type Output = Self;

            #[inline]
            fn $method(self, other: Self) -> Self {
                Self(std::ops::$operator::$method(self.0, other.0))
            }
        }

        impl std::ops::$assigning for $set {
            #[inline]
            fn $assign(&mut self, other: Self) {
                *self = std::ops::$operator::$method(*self, other);
            }
        }
    };
}
pub(crate) use set_operators;
