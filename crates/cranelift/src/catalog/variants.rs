//! The tags of an enum: which variant each stands for, and how its values are counted.

use std::marker::PhantomData;
use std::mem::{ManuallyDrop, needs_drop};

use unheap::ir::{Const, Module, Repr, SideTable, Tag, TagDecl, TagSet};

use crate::measure::bytes::{Words, extract, insert, value_of, words_of};
use crate::measure::encoding::{Case, Encoding, Part};
use crate::measure::variant::{Location, Variant, test_of};
use crate::{Error, machine_type};

/// What `clone` and `drop` do to the payload of a variant. The offsets are those of words in the payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Counts {
    /// They change the count of the `Rc` in each of these words, and machine code does that inline.
    /// No two of them point to the same allocation.
    Rcs(&'static [usize]),
    /// The same, where a word may be null, as that of an `Option<Rc<T>>` is.
    OptionalRcs(&'static [usize]),
    /// Anything else, so machine code calls them.
    #[default]
    Calls,
}

impl Counts {
    /// The payload starts with its only `Rc`.
    pub const RC: Self = Self::Rcs(&[0]);
    /// The payload owns nothing.
    pub const NONE: Self = Self::Rcs(&[]);
}

/// Declares the variants of the enum `T` as tags of a module, and measures where Rust keeps each.
///
/// [`variants!`](crate::variants) makes one, with a constant for each tag.
#[derive(Debug)]
pub struct Variants<T> {
    module: Module,
    pub(super) encoding: Encoding,
    pub(super) counts: SideTable<Tag, Counts>,
    /// The words of null. Machine code loads them for a key that is absent.
    pub(super) null: Box<Words>,
    value: PhantomData<fn(T)>,
}

impl<T: Clone + 'static> Variants<T> {
    /// Starts with the variant that stands for the tag `null`.
    ///
    /// # Safety
    /// - A clone of a `T` has the same bytes, padding aside. Its discriminants are below 256.
    /// - `null`, and each variant given to [`unit`](Self::unit), has no payload.
    /// - The payload of each [`scalar`](Self::scalar) has no padding, and zero is a value of it.
    /// - The [`Counts`] of each object are true.
    pub unsafe fn new(null: T) -> Result<Self, Error> {
        let encoding = Encoding::new(&null)?;
        let null = Box::new(encoding.case(Tag::NULL).blank());
        let (module, counts) = (Module::new(), SideTable::new());
        Ok(Self { module, encoding, counts, null, value: PhantomData })
    }

    /// The module with which each [`Catalog`](super::Catalog) starts.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The same, for declarations that need no description, such as heap classes.
    pub fn module_mut(&mut self) -> &mut Module {
        &mut self.module
    }

    /// Declares the tag of a variant that has no payload.
    pub fn unit(&mut self, name: &str, variant: T) -> Result<Tag, Error> {
        self.encoding.declare(&mut self.module, TagDecl::new(name), Case::of_unit(&variant)?)
    }

    /// Declares the tag of a variant that holds a `bool`, a number, or other plain bits that fit `repr`.
    pub fn scalar<P: 'static>(
        &mut self,
        name: &str,
        variant: Variant<T, P>,
        repr: Repr,
    ) -> Result<Tag, Error> {
        let (size, room) = (size_of::<P>(), machine_type(repr).bytes() as usize);
        let fits = size == room || size < room && size.is_power_of_two() && repr == Repr::I32;
        if needs_drop::<P>() || repr.is_managed() || !fits {
            return Err(Error::new(format!("the payload of `{name}` is no {repr}")));
        }
        // SAFETY: the promise of `new`.
        let Location { tests, offsets } = variant.measure(unsafe { std::mem::zeroed() }).1?;
        if offsets[0] % 8 + size > 8 {
            return Err(Error::new(format!("the payload of `{name}` lies in two words")));
        }
        let parts = vec![Part { offset: offsets[0], repr, size }];
        self.encoding.declare(
            &mut self.module,
            TagDecl::new(name).with_payload(repr),
            Case { tests, parts, ..Case::default() },
        )
    }

    /// Declares the tag of a variant with any other payload, whose values are objects. Two are the same
    /// object if their payloads start with the same word.
    ///
    /// If some [forms](Self::forms) of the variant have been declared, this tag is for all the others.
    pub fn object<P: 'static>(
        &mut self,
        name: &str,
        variant: Variant<T, P>,
        sample: P,
        counts: Counts,
    ) -> Result<Tag, Error> {
        let mut location = variant.measure_sample(sample)?;
        let depth = location.tests.len();
        let is_form =
            |case: &&Case| case.tests.len() > depth && case.tests[..depth] == location.tests;
        let mut forms = self.encoding.described(TagSet::ALL);
        forms.retain(is_form);
        if let Some(mut rest) = forms.first().map(|case| case.tests[depth].clone()) {
            let is_free = |code: &u32| forms.iter().all(|it| !it.tests[depth].codes.contains(code));
            rest.codes = (0..rest.limit).filter(is_free).collect();
            if rest.codes.is_empty() {
                return Err(Error::new(format!("no form is left for `{name}`")));
            }
            location.tests.push(rest);
        }
        self.add_object::<P>(name, location, counts)
    }

    /// Declares a tag for only some forms of a variant: those of the samples. The payload is, or wraps,
    /// an enum of its own, which may be private.
    pub fn forms<P: 'static>(
        &mut self,
        name: &str,
        variant: Variant<T, P>,
        samples: impl IntoIterator<Item = P>,
        counts: Counts,
    ) -> Result<Tag, Error> {
        let mut samples = Vec::from_iter(samples);
        let tests = samples.iter().map(test_of).collect::<Result<Vec<_>, _>>()?;
        let sample = samples.pop().ok_or_else(|| Error::new(format!("`{name}` has no sample")))?;
        let mut test = tests[0].clone();
        test.codes = tests.iter().map(|it| it.codes[0]).collect();
        let inner = Location { tests: vec![test], offsets: vec![0] };
        self.add_object::<P>(name, variant.measure_sample(sample)?.narrowed(inner), counts)
    }

    /// Ends the declarations. If the enum may have variants that have been left out, they share one more
    /// tag, `other`.
    pub fn finish(mut self) -> Result<Self, Error> {
        let other = TagDecl::new("other").with_payload(Repr::Ref).counted();
        self.encoding.finish(&mut self.module, other)?;
        Ok(self)
    }

    /// The tag of a value.
    ///
    /// # Panics
    /// If its variant has been left out, and the declarations have not been [ended](Self::finish).
    #[inline]
    pub fn tag_of(&self, value: &T) -> Tag {
        self.encoding.tag_of(&words_of(value))
    }

    /// The value of a tag without a payload, or of a scalar with these bits.
    pub(super) fn boxed(&self, tag: Tag, bits: u64) -> T {
        let case = self.encoding.case(tag);
        assert!(!case.is_raw && case.object_words.is_empty(), "only its runtime makes an object");
        let mut words = case.blank();
        case.parts.iter().for_each(|part| insert(&mut words, part.offset, part.size, bits));
        // SAFETY: such a value is its discriminants and plain bits.
        ManuallyDrop::into_inner(unsafe { value_of(&words) })
    }

    /// The payload of a scalar.
    pub(super) fn payload(&self, value: &T) -> Option<Const> {
        let case = self.encoding.case(self.tag_of(value));
        let part = case.parts.first().filter(|_| case.object_words.is_empty())?;
        let bits = extract(&words_of(value), part.offset, part.size);
        Some(match part.repr {
            Repr::Bool => Const::Bool(bits != 0),
            Repr::I32 => Const::I32(bits as i32),
            Repr::F32 => Const::F32(bits as u32),
            Repr::F64 => Const::F64(bits),
            Repr::Ptr => Const::Ptr(bits),
            _ => Const::I64(bits as i64),
        })
    }

    /// The words of an object, without the padding outside its payload.
    pub(super) fn words(&self, object: &T) -> Words {
        let (case, own) = (self.encoding.case(self.tag_of(object)), words_of(object));
        let (mut words, payload) = (case.blank(), case.object_words.clone());
        words[payload.clone()].copy_from_slice(&own[payload]);
        if case.is_raw { own } else { words }
    }

    fn add_object<P>(&mut self, name: &str, at: Location, counts: Counts) -> Result<Tag, Error> {
        let (Location { tests, offsets }, size) = (at, size_of::<P>());
        if size == 0 || align_of::<P>() != 8 || offsets.len() != 1 {
            return Err(Error::new(format!("the payload of `{name}` must be whole words")));
        }
        if let Counts::Rcs(words) | Counts::OptionalRcs(words) = counts
            && words.iter().any(|&offset| offset >= size || offset % 8 != 0)
        {
            return Err(Error::new(format!("an `Rc` of `{name}` is no word of its payload")));
        }
        let (parts, first) = (vec![Part::new(offsets[0], Repr::Ref)], offsets[0] / 8);
        let case = Case { tests, parts, object_words: first..first + size / 8, ..Case::default() };
        let tag = self.encoding.declare(
            &mut self.module,
            TagDecl::new(name).with_payload(Repr::Ref).counted(),
            case,
        )?;
        self.counts[tag] = counts;
        Ok(tag)
    }
}

/// Defines a constant for each tag of an enum, and a function that gives its [`Variants`].
///
/// Each line is a call of a method of those. The tag `null` is [`Tag::NULL`]. The function is `unsafe` for
/// the reasons of [`Variants::new`].
///
/// ```
/// use std::rc::Rc;
/// use unheap::ir::Repr;
/// use unheap_cranelift::catalog::{Counts, variant, variants};
///
/// #[derive(Clone)]
/// enum Value {
///     Nil,
///     Int(i64),
///     Text(Rc<String>),
/// }
///
/// variants! {
///     pub unsafe fn measure(Value::Nil) -> Variants<Value> {
///         INT = scalar("int", variant!(Value::Int), Repr::I64);
///         TEXT = object("text", variant!(Value::Text), Rc::default(), Counts::RC);
///     }
/// }
///
/// // SAFETY: `Value` derives its `Clone`, and a text is one `Rc`.
/// let variants = unsafe { measure() }?;
/// assert!(matches!(variants.tag_of(&Value::Int(7)), INT));
/// # Ok::<(), unheap_cranelift::Error>(())
/// ```
#[macro_export]
macro_rules! variants {
    (
        $(#[$attribute:meta])*
        $visibility:vis unsafe fn $function:ident($null:expr) -> Variants<$value:ty> {
            $($(#[$about:meta])* $tag:ident = $method:ident($($argument:expr),* $(,)?);)*
        }
    ) => {
        $crate::variants!(@constants $visibility, $crate::catalog::Tag::OBJECT, $($(#[$about])* $tag)*);

        $(#[$attribute])*
        $visibility unsafe fn $function() -> ::std::result::Result<$crate::catalog::Variants<$value>, $crate::Error> {
            let null = $null;
            // SAFETY: the caller's promise.
            let mut variants = unsafe { $crate::catalog::Variants::new(null) }?;
            $(assert_eq!(variants.$method($($argument),*)?, $tag);)*
            variants.finish()
        }
    };
    (@constants $visibility:vis, $last:expr,) => {};
    (@constants $visibility:vis, $last:expr, $(#[$about:meta])* $tag:ident $($rest:tt)*) => {
        $(#[$about])*
        $visibility const $tag: $crate::catalog::Tag = $crate::catalog::Tag::from_index($last.index() + 1);
        $crate::variants!(@constants $visibility, $tag, $($rest)*);
    };
}
