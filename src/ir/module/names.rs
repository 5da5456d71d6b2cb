//! What every kind of declaration has: a unique name, a list, and a check of its handles.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::Module;
use super::shared::SharedVec;
use crate::ir::error::ensure;
use crate::ir::{
    Assumption, Category, Error, Field, Func, Global, HeapClass, HostOp, Layout, Outside, Tag,
};

/// The handle of a declaration.
pub(crate) trait Declared: Copy + std::fmt::Display {
    const KIND: &'static str;
    fn position(self) -> usize;
    fn at(position: usize) -> Self;
    fn count(module: &Module) -> usize;
    /// Its name and, for a field, its layout.
    fn key(self, module: &Module) -> (Option<Layout>, Option<&str>);
}

/// The hash of a declaration's kind and name, and its position among those of its kind.
type Entry = (u32, u32);

/// Finds declarations by name. It is a hash table with linear probing, in memory that clones share.
#[derive(Clone, Debug, Default)]
pub(super) struct Names {
    /// Empty, or a power of two of buckets, of which at most half are in use.
    buckets: SharedVec<Option<Entry>, 1024>,
    count: usize,
}

impl Names {
    /// The buckets in which to look for a hash, in order.
    fn probes(&self, hash: u32) -> impl Iterator<Item = usize> + use<> {
        let length = self.buckets.len();
        (0..length).map(move |step| (hash as usize).wrapping_add(step) & (length - 1))
    }

    fn positions(&self, hash: u32) -> impl Iterator<Item = usize> {
        let entries = self.probes(hash).map_while(|bucket| self.buckets[bucket]);
        entries.filter(move |entry| entry.0 == hash).map(|entry| entry.1 as usize)
    }

    fn insert(&mut self, entry: Entry) {
        self.count += 1;
        if 2 * self.count > self.buckets.len() {
            let old = std::mem::take(&mut self.buckets);
            (0..(2 * old.len()).max(32)).for_each(|_| self.buckets.push(None));
            (0..old.len()).filter_map(|bucket| old[bucket]).for_each(|entry| self.place(entry));
        }
        self.place(entry);
    }

    fn place(&mut self, entry: Entry) {
        let free = self.probes(entry.0).find(|&bucket| self.buckets[bucket].is_none());
        self.buckets[free.expect("half of the buckets are free")] = Some(entry);
    }
}

fn hash_of<T: Declared>(owner: Option<Layout>, name: &str) -> u32 {
    FxBuildHasher.hash_one((T::KIND, owner, name)) as u32
}

impl Module {
    /// Reserves a name for the next declaration of a kind, which the caller must then push.
    pub(super) fn claim<T: Declared>(
        &mut self,
        owner: Option<Layout>,
        name: &str,
    ) -> Result<T, Error> {
        let position = T::count(self);
        ensure!(self.find::<T>(owner, name).is_none(), "{} `{name}` is declared twice", T::KIND);
        self.names.insert((hash_of::<T>(owner, name), position as u32));
        Ok(T::at(position))
    }

    pub(super) fn find<T: Declared>(&self, owner: Option<Layout>, name: &str) -> Option<T> {
        // An entry with this hash may be of another kind.
        let positions = self.names.positions(hash_of::<T>(owner, name));
        let mut handles = positions.filter(|&position| position < T::count(self)).map(T::at);
        handles.find(|handle| handle.key(self) == (owner, Some(name)))
    }

    /// Fails for a handle that this module has not issued.
    #[inline]
    pub(crate) fn check<T: Declared>(&self, handle: T) -> Result<(), Error> {
        ensure!(handle.position() < T::count(self), "{handle} is not declared in this module");
        Ok(())
    }
}

macro_rules! declared {
    ($($handle:ident $kind:literal $table:ident $($find:ident)?, $key:expr;)*) => {$(
        impl Declared for $handle {
            const KIND: &'static str = $kind;

            #[inline]
            fn position(self) -> usize {
                self.index()
            }

            fn at(position: usize) -> Self {
                Self::from_index(position)
            }

            #[inline]
            fn count(module: &Module) -> usize {
                module.$table.len()
            }

            fn key(self, module: &Module) -> (Option<Layout>, Option<&str>) {
                let key: fn(&Module, Self) -> (Option<Layout>, Option<&str>) = $key;
                key(module, self)
            }
        }

        impl Module {
            #[doc = concat!("Every ", $kind, ", in the order of declaration.")]
            pub fn $table(&self) -> impl DoubleEndedIterator<Item = $handle> + ExactSizeIterator + use<> {
                (0..self.$table.len()).map($handle::from_index)
            }

            $(
                #[doc = concat!("The ", $kind, " with this name.")]
                pub fn $find(&self, name: &str) -> Option<$handle> {
                    self.find(None, name)
                }
            )?
        }
    )*};
}

declared! {
    Tag "tag" tags find_tag, |module, it| (None, Some(module.tag(it).name()));
    Category "category" categories find_category, |module, it| (None, Some(module.category(it).name()));
    HeapClass "heap class" classes find_class, |module, it| (None, module.class_name(it));
    Layout "layout" layouts find_layout, |module, it| (None, Some(module.layout(it).name()));
    Field "field" fields, |module, it| (Some(module.field(it).layout()), Some(module.field(it).name()));
    Global "global" globals find_global, |module, it| (None, Some(module.global(it).name()));
    Outside "outside object" outsides find_outside, |module, it| (None, Some(module.outside(it).name()));
    HostOp "host operation" host_ops find_host_op, |module, it| (None, Some(module.host_op(it).name()));
    Assumption "assumption" assumptions find_assumption, |module, it| (None, Some(module.assumption_name(it)));
    Func "function" funcs find_func, |module, it| (None, Some(module.func(it).name()));
}
