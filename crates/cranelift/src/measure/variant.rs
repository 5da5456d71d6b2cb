//! Finds where Rust keeps the discriminant and the payload of a variant, without a `repr`.
//!
//! A payload's offset is the difference of two addresses. An enum's discriminant is also its largest
//! niche, so it is the one byte that `None` sets in an `Option` of the enum.

use std::any::type_name;
use std::mem::ManuallyDrop;
use std::ops::Range;

use super::bytes::{Words, extract, insert, words_of};
use crate::Error;

/// The [`Test::limit`] of a discriminant whose values do not start at zero.
const UNKNOWN_LIMIT: u32 = 256;

/// What one byte of a value holds if the value is of some variant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Test {
    pub(crate) offset: usize,
    /// Several if the variant's own payload has the byte, and the other variants use its niche.
    pub(crate) codes: Vec<u32>,
    /// No value of the enum has a code from this one up.
    pub(crate) limit: u32,
}

/// The discriminant of an enum, or the niche of another type, as a test that every value passes.
fn niche_of<T: 'static>() -> Option<Test> {
    if size_of::<Option<Option<T>>>() != size_of::<T>() || size_of::<T>() > size_of::<Words>() {
        return None;
    }
    // Constants are used because their padding is zero.
    let constants: [&Option<Option<T>>; 2] = const { [&Some(None), &None] };
    let [first, second] = constants.map(|constant| {
        let (start, mut bytes) = (std::hint::black_box(&raw const *constant).cast::<u8>(), [0; 3]);
        for offset in 0..size_of::<T>() {
            // SAFETY: the byte is within the constant, whose memory the program's image has filled.
            let byte =
                unsafe { start.add(offset).cast::<std::mem::MaybeUninit<u8>>().read_volatile() };
            insert(&mut bytes, offset, 1, words_of(&byte)[0]);
        }
        bytes
    });
    let mut set =
        (0..size_of::<T>()).filter(|&at| extract(&first, at, 1) | extract(&second, at, 1) != 0);
    let offset = set.next().filter(|_| set.next().is_none())?;
    let [first, second] = [first, second].map(|words| extract(&words, offset, 1) as u32);
    let limit = if second == first + 1 && first > 0 { first } else { UNKNOWN_LIMIT };
    Some(Test { offset, codes: Vec::from_iter(0..limit), limit })
}

fn unreadable<E>() -> Error {
    let name = type_name::<E>();
    Error::new(format!(
        "`{name}` has no discriminant of one byte with two values to spare: give it `#[repr(u8)]`"
    ))
}

/// The test that a sample passes, and no other variant of its enum does.
pub(crate) fn test_of<E: 'static>(sample: &E) -> Result<Test, Error> {
    let niche = niche_of::<E>().ok_or_else(unreadable::<E>)?;
    let code = extract(&words_of(sample), niche.offset, 1) as u32;
    Ok(Test { codes: vec![code], ..niche })
}

/// How to recognize a variant, and where its payload is.
#[derive(Clone, Debug)]
pub(crate) struct Location {
    /// Outermost enum first.
    pub(crate) tests: Vec<Test>,
    /// Of each field of the payload.
    pub(crate) offsets: Vec<usize>,
}

impl Location {
    /// The location of something that lies within this one's payload.
    pub(crate) fn narrowed(mut self, inner: Location) -> Self {
        let start = self.offsets[0];
        for test in inner.tests {
            let offset = start + test.offset;
            match self.tests.iter_mut().find(|outer| outer.offset == offset) {
                Some(shared) => shared.codes = test.codes,
                None => self.tests.push(Test { offset, ..test }),
            }
        }
        Self { offsets: inner.offsets.iter().map(|offset| start + offset).collect(), ..self }
    }
}

/// A variant of the enum `E` whose payload is a `P`, as [`variant!`](crate::variant) describes it.
pub struct Variant<E, P> {
    make: Box<dyn Fn(P) -> E>,
    #[allow(clippy::type_complexity)]
    locate: Box<dyn Fn(&E) -> Result<Location, Error>>,
}

impl<E, P> std::fmt::Debug for Variant<E, P> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Variant<{}, {}>", type_name::<E>(), type_name::<P>())
    }
}

impl<E: 'static, P: 'static> Variant<E, P> {
    /// `fields` gives the [`span`] of each field of what `make` has made.
    ///
    /// # Safety
    /// `make` only moves the payload into one variant of an enum, or into a struct.
    #[doc(hidden)]
    pub unsafe fn new(make: fn(P) -> E, fields: fn(&E) -> Vec<Range<usize>>) -> Self {
        let locate = move |sample: &E| {
            let (start, fields) = (span(sample).start, fields(sample));
            let offsets = fields.iter().map(|field| field.start - start).collect();
            let is_in_payload = |at| fields.iter().any(|field| field.contains(&(start + at)));
            let is_as_large = size_of::<E>() == size_of::<P>();
            let test = match (niche_of::<E>(), niche_of::<P>()) {
                (Some(own), _) if !is_in_payload(own.offset) => Some(test_of(sample)?),
                // A struct has the niche of its fields, and an enum has used some of it up.
                (Some(own), Some(inner))
                    if own.limit == inner.limit && own.limit < UNKNOWN_LIMIT =>
                {
                    None
                }
                (Some(own), Some(inner)) if own.limit < UNKNOWN_LIMIT => {
                    Some(Test { codes: inner.codes, ..own })
                }
                (None, None) if is_as_large && size_of::<Option<E>>() == size_of::<Option<P>>() => {
                    None
                }
                _ => return Err(unreadable::<E>()),
            };
            Ok(Location { tests: Vec::from_iter(test), offsets })
        };
        Self { make: Box::new(make), locate: Box::new(locate) }
    }

    /// A variant of this one's payload.
    #[doc(hidden)]
    pub fn then<Q: 'static>(self, inner: Variant<P, Q>) -> Variant<E, Q> {
        let locate = move |sample: &E| {
            let outer = (self.locate)(sample)?;
            // SAFETY: the sample was made from a payload, which lies at that offset.
            let payload = unsafe { &*(&raw const *sample).byte_add(outer.offsets[0]).cast::<P>() };
            Ok(outer.narrowed((inner.locate)(payload)?))
        };
        let make = move |payload| (self.make)((inner.make)(payload));
        Variant { make: Box::new(make), locate: Box::new(locate) }
    }

    /// Makes a sample from the payload, and measures it. The caller decides whether to drop it.
    pub(crate) fn measure(&self, payload: P) -> (ManuallyDrop<E>, Result<Location, Error>) {
        let sample = ManuallyDrop::new((self.make)(payload));
        let location = (self.locate)(&sample);
        (sample, location)
    }

    /// The same for a real payload, which it drops.
    pub(crate) fn measure_sample(&self, payload: P) -> Result<Location, Error> {
        let (sample, location) = self.measure(payload);
        drop(ManuallyDrop::into_inner(sample));
        location
    }
}

/// The addresses of a value's bytes.
#[doc(hidden)]
pub fn span<T>(value: &T) -> Range<usize> {
    let start = (&raw const *value).addr();
    start..start + size_of::<T>()
}

/// Names a variant for a schema, or for the [`Variants`](crate::catalog::Variants) of a catalog.
///
/// | Write | For |
/// |---|---|
/// | `variant!(Value::Int)` | a variant with one field |
/// | `variant!(Value::Number, Number::Int)` | a variant of an enum within it, or a newtype |
/// | `variant!(Value::Range(start, end))` | a variant with two fields |
/// | `variant!(Value::Range, Range { start, end })` | a struct of two fields within it |
#[macro_export]
macro_rules! variant {
    (@step $payload:pat, [$($field:ident),+], $($made:tt)+) => {{
        // SAFETY: what is both a pattern and an expression only moves its fields.
        #[allow(unreachable_patterns)]
        unsafe {
            $crate::catalog::Variant::new(|$payload| $($made)+, |sample| match sample {
                $($made)+ => ::std::vec![$($crate::catalog::span($field)),+],
                _ => ::std::vec::Vec::new(),
            })
        }
    }};
    ($($name:ident)::+) => {
        $crate::variant!(@step payload, [payload], $($name)::+(payload))
    };
    ($($name:ident)::+($first:ident, $second:ident)) => {
        $crate::variant!(@step ($first, $second), [$first, $second], $($name)::+($first, $second))
    };
    ($($name:ident)::+ { $first:ident, $second:ident }) => {
        $crate::variant!(@step ($first, $second), [$first, $second], $($name)::+ { $first, $second })
    };
    ($($name:ident)::+, $($inner:tt)+) => {
        $crate::variant!($($name)::+).then($crate::variant!($($inner)+))
    };
}
