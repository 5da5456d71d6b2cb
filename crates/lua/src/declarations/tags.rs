//! The tags of Lua's values, and the categories to which `guard_relax` may widen a guard.

use unheap::ir::{CategoryDecl, Error, Module, Repr, TagDecl, TagSet};

use crate::vm::tag;

pub(super) fn declare(module: &mut Module) -> Result<(), Error> {
    let tags = [
        (tag::FALSE, "false", None),
        (tag::TRUE, "true", None),
        (tag::INTEGER, "integer", Some(Repr::I64)),
        (tag::FLOAT, "float", Some(Repr::F64)),
        (tag::SHORT_STRING, "short_string", Some(Repr::Ref)),
        (tag::LONG_STRING, "long_string", Some(Repr::Ref)),
        (tag::TABLE, "table", Some(Repr::Ref)),
        (tag::LUA_FUNCTION, "lua_function", Some(Repr::Ref)),
        (tag::C_FUNCTION, "c_function", Some(Repr::Ptr)),
        (tag::C_CLOSURE, "c_closure", Some(Repr::Ref)),
        (tag::USERDATA, "userdata", Some(Repr::Ref)),
        (tag::LIGHT_USERDATA, "light_userdata", Some(Repr::Ptr)),
        (tag::THREAD, "thread", Some(Repr::Ref)),
    ];
    for (expected, name, payload) in tags {
        let decl = payload.into_iter().fold(TagDecl::new(name), TagDecl::with_payload);
        assert_eq!(module.add_tag(decl)?, expected, "tags are declared in order");
    }

    let all = tag::all();
    let halves = |half: TagSet| [half, all - half];
    let booleans = TagSet::of(tag::FALSE) | tag::TRUE;
    let categories: [(&str, &[TagSet]); 6] = [
        ("anything", &[all]),
        ("presence", &halves(tag::NIL.into())),
        ("truth", &halves(tag::falsy())),
        ("collectable", &halves(tag::collectable())),
        ("type", &[booleans, tag::numbers(), tag::strings(), tag::functions()]),
        ("exact", &[]),
    ];
    for (name, sets) in categories {
        module.add_category(CategoryDecl::new(name, sets))?;
    }
    Ok(())
}
