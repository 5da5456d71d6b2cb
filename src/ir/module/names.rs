//! What every kind of declaration has: a unique name, a list, and a check of its handles.

use rustc_hash::FxHashMap;

use super::Module;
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
}

/// A kind of declaration and, for fields, their layout.
type Scope = (&'static str, Option<Layout>);

#[derive(Clone, Debug, Default)]
pub(super) struct Names(FxHashMap<Scope, FxHashMap<Box<str>, u32>>);

impl Module {
    /// Reserves a name for the next declaration of a kind, which the caller must then push.
    pub(super) fn claim<T: Declared>(
        &mut self,
        owner: Option<Layout>,
        name: &str,
    ) -> Result<T, Error> {
        let position = T::count(self);
        let scope = self.names.0.entry((T::KIND, owner)).or_default();
        ensure!(!scope.contains_key(name), "{} `{name}` is declared twice", T::KIND);
        scope.insert(name.into(), position as u32);
        Ok(T::at(position))
    }

    pub(super) fn find<T: Declared>(&self, owner: Option<Layout>, name: &str) -> Option<T> {
        let position = self.names.0.get(&(T::KIND, owner))?.get(name)?;
        Some(T::at(*position as usize))
    }

    /// Fails for a handle that this module has not issued.
    #[inline]
    pub(crate) fn check<T: Declared>(&self, handle: T) -> Result<(), Error> {
        ensure!(handle.position() < T::count(self), "{handle} is not declared in this module");
        Ok(())
    }
}

macro_rules! declared {
    ($($handle:ident $kind:literal $table:ident $($find:ident)?;)*) => {$(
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
    Tag "tag" tags find_tag;
    Category "category" categories find_category;
    HeapClass "heap class" classes find_class;
    Layout "layout" layouts find_layout;
    Field "field" fields;
    Global "global" globals find_global;
    Outside "outside object" outsides find_outside;
    HostOp "host operation" host_ops find_host_op;
    Assumption "assumption" assumptions find_assumption;
    Func "function" funcs find_func;
}
