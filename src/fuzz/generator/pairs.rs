//! Tags whose payload is two words, and opaque ones.

use super::{Feature, Features, Writer};
use crate::ir::{
    FieldDecl, HostOpDecl, Layout, LayoutDecl, Module, Repr, Tag, TagDecl, Type, Value,
};

/// Declares the tags, and gives the layout of the one that holds an object.
pub(super) fn declare(module: &mut Module, features: Features) -> Layout {
    let counts = module.counts_references();
    let counted = |decl: TagDecl| if counts { decl.counted() } else { decl };
    let mut add = |decl| module.add_tag(decl).expect("the tag is new");
    add(TagDecl::new("range").with_pair(Repr::I64, Repr::I64));
    add(TagDecl::new("scaled").with_pair(Repr::F32, Repr::F64).allocated());
    let slice = add(counted(TagDecl::new("slice").with_pair(Repr::Ref, Repr::I32)));
    let opaque = [
        TagDecl::new("text").with_pair(Repr::Ref, Repr::I64),
        TagDecl::new("blob").with_payload(Repr::Ref),
    ];
    for decl in opaque.into_iter().filter(|_| features.has(Feature::HostOps)) {
        let maker = HostOpDecl::pure(decl.name()).with_may_allocate(true);
        let tag = module.add_tag(counted(decl.opaque())).expect("the tag is new");
        module.add_host_op(maker.with_result(Type::any(tag))).expect("the operation is new");
    }
    let layout = module.add_layout(LayoutDecl::new("Slice").with_tag(slice)).expect("it is new");
    module.add_field(layout, FieldDecl::new("item", Type::ANY)).expect("it is new");
    layout
}

impl Writer<'_> {
    /// Boxes a payload, with some second word if the tag has one.
    pub(super) fn boxed(&mut self, tag: Tag, payload: Value) -> Value {
        let Some(repr) = self.module().tag(tag).second() else {
            return self.code.boxed(tag, payload);
        };
        let second = self.value(repr.into());
        self.code.box_pair(tag, payload, second)
    }

    /// A new value of an opaque tag, from the operation with its name.
    pub(super) fn opaque(&mut self, tag: Tag) -> Value {
        let maker = self.module().find_host_op(self.module().tag(tag).name());
        let mut made = self.code.host(maker.expect("an opaque tag has one"), &[], None);
        made.next().expect("it has a result")
    }

    /// Makes a pair, or takes one apart and perhaps puts it together again.
    pub(super) fn use_pair(&mut self) {
        let module = self.code.module();
        let pairs = module.tags().filter(|&tag| module.tag(tag).second().is_some());
        let Some(tag) = self.random.pick(pairs) else { return };
        let pair = self.value(Type::any(tag));
        if self.random.one_in(2) {
            return self.keep(pair);
        }
        let second = self.code.unbox_second(tag, pair);
        self.keep(second);
        if !self.module().tag(tag).is_opaque() {
            let first = self.code.unbox(tag, pair);
            let again = match self.random.below(3) {
                0 => first,
                1 => self.code.box_pair(tag, first, second),
                _ => self.boxed(tag, first),
            };
            self.keep(again);
        }
    }
}
