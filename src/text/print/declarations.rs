//! Writes declarations. What is built in, inherited or the default is left out.

use super::body;
use super::terms::{Item, Spelled, Writer, put};
use crate::ir::{
    ArgUse, CollectorSlots, Const, Demand, Field, FieldRole, HeapClass, HostOpDecl, Layout,
    LayoutDecl, Lock, Param, ResultType, SlotAccess, Storage, Tag,
};
use crate::text::spelling::{ARG_USES, COLLECTOR_POLICIES, PASSINGS, word_for};

/// The widest layout that is written on one line.
const LINE_WIDTH: usize = 100;

/// Writes a declaration as a whole line, or nothing if it is built in. A layout's head and a field
/// are written without a line break, for [`with_fields`] to join.
pub(super) fn write(writer: &mut Writer<'_>, item: Item) {
    let module = writer.module;
    match item {
        Item::Collector if module.collector_slots() != CollectorSlots::default() => {
            put!(writer, "collector {}", word_for(&COLLECTOR_POLICIES, module.collector_slots()));
        }
        Item::Tag(tag) if tag > Tag::OBJECT => {
            let decl = module.tag(tag);
            put!(writer, "tag {}", Spelled("", decl.name()));
            match (decl.payload(), decl.second()) {
                (Some(first), Some(second)) => put!(writer, ": ({first}, {second})"),
                (Some(payload), None) => put!(writer, ": {payload}"),
                (None, _) => {}
            }
            writer.put_if(decl.is_opaque(), " opaque");
            writer.put_if(decl.is_allocated(), " allocated");
            writer.put_if(decl.is_counted(), " counted");
        }
        Item::Tag(tag) if module.tag(tag).is_counted() => {
            put!(writer, "tag {} counted", module.tag(tag).name());
        }
        Item::Category(category) => {
            let decl = module.category(category);
            put!(writer, "category {} ", Spelled("", decl.name()));
            let sets = decl.sets().iter().filter(|set| !set.is_empty());
            writer.list(["[", ", ", "]"], sets, |writer, set| {
                writer.list(["", " | ", ""], set.iter(), Writer::tag);
            });
            writer.put_if(decl.has_layouts(), " layouts");
        }
        Item::Class(class) if class > HeapClass::HEADER => {
            put!(writer, "class ");
            writer.class(class);
            group(writer, class);
        }
        Item::Layout(layout, None) => return layout_head(writer, layout),
        Item::Layout(_, Some(declared)) => return field(writer, declared),
        Item::Global(global) => {
            let decl = module.global(global);
            put!(writer, "global {}: ", Spelled("", decl.name()));
            writer.ty(decl.ty());
            group(writer, decl.class());
        }
        Item::Outside(outside) => {
            let decl = module.outside(outside);
            put!(writer, "outside {}: ", Spelled("", decl.name()));
            writer.ty(decl.ty());
        }
        Item::Assumption(assumption) => {
            put!(writer, "assumption {}", Spelled("", module.assumption_name(assumption)));
        }
        Item::HostOp(declared) => host_op(writer, module.host_op(declared)),
        Item::Func(func) => {
            if let Some(function) = module.body(func) {
                body::write(writer, function);
                return;
            }
            let decl = module.func(func);
            put!(writer, "func {}", Spelled("@", decl.name()));
            writer.signature(Some(func), decl.params(), decl.results(), Writer::ty);
            if let Some(host_op) = decl.behaviour() {
                put!(writer, " like ");
                writer.host_op(host_op);
            }
        }
        Item::Collector | Item::Tag(_) | Item::Class(_) | Item::Root => return,
    }
    put!(writer, "\n");
}

/// Completes a layout from its head and its fields.
pub(super) fn with_fields(head: String, fields: &[String]) -> String {
    let line = format!("{head} {{ {} }}\n", fields.join(", "));
    match fields {
        [] => head + "\n",
        _ if line.len() <= LINE_WIDTH => line,
        _ => format!("{head} {{\n  {}\n}}\n", fields.join("\n  ")),
    }
}

fn group(writer: &mut Writer<'_>, class: HeapClass) {
    if let Some(parent) =
        writer.module.declared_group(class).filter(|&parent| parent != HeapClass::ALL)
    {
        put!(writer, " in ");
        writer.class(parent);
    }
}

fn layout_head(writer: &mut Writer<'_>, layout: Layout) {
    let module = writer.module;
    let (decl, root) = (module.layout(layout), LayoutDecl::new(""));
    let inherited = decl.parent().map_or(&root, |parent| module.layout(parent));
    put!(writer, "layout {}", Spelled("", decl.name()));
    if let Some(parent) = decl.parent() {
        put!(writer, ": ");
        writer.layout(parent);
    }
    if decl.tag() != inherited.tag() {
        put!(writer, " tag ");
        writer.tag(decl.tag());
    }
    writer.put_if(decl.is_open() != inherited.is_open(), " open");
    writer.put_if(decl.is_changing() != inherited.is_changing(), " changing");
    writer.put_if(decl.has_identity() != inherited.has_identity(), " no_identity");
    // Each of these implies the next.
    let marks = [
        (decl.has_destructor(), inherited.has_destructor(), " destructor"),
        (decl.is_watched(), inherited.is_watched(), " watched"),
        (decl.is_never_virtual(), inherited.is_never_virtual(), " never_virtual"),
    ];
    if let Some((_, is_inherited, word)) = marks.into_iter().find(|mark| mark.0) {
        writer.put_if(!is_inherited, word);
    }
    // A JIT may have met thousands of keys, so an optional field is printed only where it is used.
    let elements = module.array(layout).map(|array| array.elements());
    let weak = module.weak_fields(layout).iter().copied();
    for field in module.fixed_fields(layout).iter().copied().chain(elements).chain(weak) {
        if module.field(field).layout() == layout {
            writer.need_field(field);
        }
    }
}

fn field(writer: &mut Writer<'_>, field: Field) {
    let module = writer.module;
    let decl = module.field(field);
    let role = decl.role();
    writer.need(Item::Layout(decl.layout(), None));
    if matches!(role, FieldRole::Length | FieldRole::InitializedLength) {
        return;
    }
    put!(writer, "{}: ", Spelled("", decl.name()));
    writer.put_if(role == FieldRole::Elements, "[");
    match decl.storage() {
        _ if role == FieldRole::Code => put!(writer, "code"),
        Storage::Full(_) => writer.ty(decl.ty()),
        narrow => writer.storage(narrow),
    }
    if let Some(array) = module.array(decl.layout()).filter(|_| role == FieldRole::Elements) {
        put!(writer, "]");
        writer.put_if(module.field(array.length()).is_mutable(), " resizable");
    }
    writer.put_if(role == FieldRole::Optional, " optional");
    writer.put_if(role == FieldRole::Weak, " weak");
    writer.put_if(role != FieldRole::Code && !decl.is_mutable(), " immutable");
    if decl.default() != Const::zero(decl.ty().repr()) {
        put!(writer, " = ");
        writer.constant(decl.default());
    }
    group(writer, decl.class());
}

fn host_op(writer: &mut Writer<'_>, decl: &HostOpDecl) {
    put!(writer, "host {}", Spelled("", decl.name()));
    let params = decl.params().iter().map(|param| ("", param));
    let params = params.chain(decl.rest().map(|param| ("...", param)));
    writer.list(["(", ", ", ")"], params, |writer, (prefix, param)| {
        put!(writer, "{prefix}");
        host_param(writer, param);
    });
    let mut positions = 0..;
    writer.results(decl.results(), |writer, result| {
        match result {
            ResultType::Fixed(ty) => writer.ty(ty),
            ResultType::Like(position) => put!(writer, "like {position}"),
        }
        writer.lender(positions.next().and_then(|position| decl.lender(position)));
    });
    let flags = [
        (decl.may_throw(), " throws"),
        (decl.may_collect(), " collects"),
        (decl.may_allocate(), " allocates"),
    ];
    let classes = [(" reads [", decl.reads()), (" writes [", decl.writes())];
    if flags.iter().all(|flag| flag.0)
        && classes.iter().all(|classes| classes.1 == [HeapClass::ALL])
        && *decl.slots() == SlotAccess::all()
    {
        return;
    }
    let start = writer.text.len();
    for (opening, classes) in classes.into_iter().filter(|classes| !classes.1.is_empty()) {
        writer.list([opening, ", ", "]"], classes.iter().copied(), Writer::class);
    }
    if !decl.slots().is_none() {
        writer.slot_access(decl.slots());
    }
    flags.into_iter().for_each(|(wanted, word)| writer.put_if(wanted, word));
    match decl.lock() {
        Some(Lock::Enter) => put!(writer, " enters"),
        Some(Lock::Leave(enter)) => {
            put!(writer, " leaves ");
            writer.host_op(enter);
        }
        None => {}
    }
    let word = if writer.text.len() == start { " pure" } else { " only" };
    writer.text.insert_str(start, word);
}

fn host_param(writer: &mut Writer<'_>, param: &Param) {
    writer.ty(param.ty());
    let mut written = None::<ArgUse>;
    for (word, usage) in ARG_USES.into_iter().filter(|_| param.usage() != ArgUse::CAPTURED) {
        if param.usage().contains(usage) && !written.is_some_and(|all| all.contains(usage)) {
            put!(writer, " {word}");
            written = Some(written.unwrap_or(usage) | usage);
        }
    }
    if param.passing().is_owned() {
        put!(writer, " {}", word_for(&PASSINGS, param.passing()));
    }
    match param.demand() {
        Demand::Everything => {}
        Demand::Declared => put!(writer, " demand declared"),
        Demand::Category(category) => {
            put!(writer, " demand {}", Spelled("", writer.module.category(category).name()));
        }
    }
}
