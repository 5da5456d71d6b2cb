//! Weak fields.

use super::Writer;
use super::declarations::layout;
use crate::ir::{FieldDecl, Layout, Module};

/// Declares a layout with a weak field, unless no object can be held weakly. Gives it and that of the
/// objects.
pub(super) fn declare(module: &mut Module) -> Option<[Layout; 2]> {
    let (holder, held) = (layout("Holder"), layout("File"));
    let field = FieldDecl::new("parent", module.layout_type(held)).weak();
    module.add_field(holder, field).ok().map(|_| [holder, held])
}

impl Writer<'_> {
    pub(super) fn use_weak_field(&mut self) {
        let Some(field) = self.module().find_field(layout("Holder"), "parent") else { return };
        let holder = self.value(self.module().layout_type(layout("Holder")));
        if !self.random.one_in(3) {
            // A new object that no variable holds dies at once, if it is counted.
            let held = self.value(self.module().field(field).ty());
            self.code.store_weak(holder, field, held);
            (0..self.random.below(3)).for_each(|_| self.assign());
        }
        if self.random.one_in(4) {
            return self.declare(holder);
        }
        let held = self.code.load_weak(holder, field);
        let is_alive = self.code.is_type(held, self.module().layout_type(layout("File")));
        self.keep(is_alive);
        self.keep(held);
    }
}
