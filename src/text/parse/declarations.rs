//! The version line and the declarations.

use super::cursor::{Cursor, Result};
use super::{body, lower};
use crate::ir::{
    ArgUse, CategoryDecl, Demand, FieldDecl, FuncDecl, GlobalDecl, HeapClass, HostOpDecl,
    LayoutDecl, Lock, Module, OutsideDecl, Param, ResultType, Tag, TagDecl, TagSet,
};
use crate::text::lexer::Kind;
use crate::text::limits::CopyAllowance;
use crate::text::spelling::{ARG_USES, COLLECTOR_POLICIES, NARROW_STORAGES, PASSINGS};
use crate::text::{SourceMap, VERSION};

/// Reads a declaration from after its keyword, and says whether it has read all of it.
type Step = fn(&mut Cursor<'_>, &mut Module) -> Result<Read>;

#[derive(PartialEq)]
enum Read {
    All,
    Head,
}

/// The order in which declarations are read. Each step refers only to what earlier steps declare.
const STEPS: [(&str, Step); 12] = [
    ("collector", collector),
    ("tag", tag),
    ("category", category),
    ("class", class),
    ("assumption", assumption),
    ("layout", layout_head),
    ("outside", outside),
    ("func", signature),
    ("global", global),
    ("layout", layout_fields),
    ("host", host_op),
    ("func", behaviour),
];

pub(super) fn module(
    mut cursor: Cursor<'_>,
    map: &mut SourceMap,
    mut allowance: CopyAllowance,
) -> Result<Module> {
    version(&mut cursor)?;
    let items = items(cursor)?;
    let items_of = |wanted| items.iter().filter(move |item| item.0 == wanted).map(|item| item.1);
    if let Some(second) = items_of("collector").nth(1) {
        return Err(second.span().fault("the collector's policy is declared twice"));
    }
    let mut module = Module::new();
    for (keyword, step) in STEPS {
        for mut cursor in items_of(keyword) {
            if step(&mut cursor, &mut module)? == Read::All {
                cursor.expect_line_end()?;
            }
        }
    }
    for cursor in items_of("func").filter(|cursor| cursor.line_ends_with("{")) {
        let (function, spans) =
            lower::function(body::read(cursor, &module)?, &module, &mut allowance)?;
        let (name, span) = (function.name().into(), spans.name);
        map.functions.insert(name, spans);
        span.blame(module.define(function))?;
    }
    Ok(module)
}

fn version(cursor: &mut Cursor<'_>) -> Result<()> {
    if !cursor.eat("unheap") {
        return Err(cursor.expected(&format!("the version line, `unheap {VERSION}`")));
    }
    let span = cursor.span();
    let version: u32 = cursor.unsigned("the format's version")?;
    if !(1..=VERSION).contains(&version) {
        let newest = format!("this release reads up to version {VERSION}");
        return Err(span.fault(format!("unknown format version {version}: {newest}")));
    }
    cursor.expect_line_end()
}

/// The keyword of each declaration, and a cursor just after it.
fn items<'a>(mut cursor: Cursor<'a>) -> Result<Vec<(&'a str, Cursor<'a>)>> {
    let mut items = Vec::new();
    while cursor.kind() != Kind::TextEnd {
        let keyword = cursor.peek();
        if !STEPS.iter().any(|step| step.0 == keyword) {
            return Err(cursor.expected("a declaration, such as `layout`, `host` or `func`"));
        }
        cursor.advance();
        items.push((keyword, cursor));
        let mut open = Vec::new();
        while !(open.is_empty() && cursor.eat_line_end()) {
            match (cursor.peek(), open.last()) {
                ("{", _) => open.push(cursor.span()),
                ("}", _) => drop(open.pop()),
                (_, Some(brace)) if cursor.kind() == Kind::TextEnd => {
                    return Err(brace.fault("this `{` is never closed"));
                }
                _ if cursor.kind() == Kind::TextEnd => break,
                _ => {}
            }
            cursor.advance();
        }
    }
    Ok(items)
}

fn collector(cursor: &mut Cursor<'_>, module: &mut Module) -> Result<Read> {
    let policy = cursor.eat_one_of(&COLLECTOR_POLICIES);
    module.set_collector_slots(
        policy.ok_or_else(|| cursor.expected("`none`, `references` or `all`"))?,
    );
    Ok(Read::All)
}

fn tag(cursor: &mut Cursor<'_>, module: &mut Module) -> Result<Read> {
    let name = cursor.name("the tag's name")?;
    if name.text == module.tag(Tag::OBJECT).name() && cursor.eat("counted") {
        return name.span.blame(module.count_tag(Tag::OBJECT)).map(|()| Read::All);
    }
    let mut decl = TagDecl::new(name.text);
    if cursor.eat(":") {
        decl = if cursor.eat("(") {
            let first = cursor.repr()?;
            cursor.expect(",")?;
            let second = cursor.repr()?;
            cursor.expect(")")?;
            decl.with_pair(first, second)
        } else {
            decl.with_payload(cursor.repr()?)
        };
    }
    if cursor.eat("opaque") {
        decl = decl.opaque();
    }
    if cursor.eat("allocated") {
        decl = decl.allocated();
    }
    if cursor.eat("counted") {
        decl = decl.counted();
    }
    name.span.blame(module.add_tag(decl)).map(|_| Read::All)
}

fn category(cursor: &mut Cursor<'_>, module: &mut Module) -> Result<Read> {
    let name = cursor.name("the category's name")?;
    let sets = cursor.list(["[", "]"], |cursor| {
        let mut set = TagSet::of(cursor.tag(module)?);
        while cursor.eat("|") {
            set = set | cursor.tag(module)?;
        }
        Ok(set)
    })?;
    let mut decl = CategoryDecl::new(name.text, &sets);
    if cursor.eat("layouts") {
        decl = decl.with_layouts();
    }
    name.span.blame(module.add_category(decl)).map(|_| Read::All)
}

/// An optional `in class`.
fn group(cursor: &mut Cursor<'_>, module: &Module) -> Result<HeapClass> {
    if cursor.eat("in") { cursor.class(module) } else { Ok(HeapClass::ALL) }
}

fn class(cursor: &mut Cursor<'_>, module: &mut Module) -> Result<Read> {
    let name = cursor.name("the class's name")?;
    let parent = group(cursor, module)?;
    name.span.blame(module.add_class(&name.text, parent)).map(|_| Read::All)
}

fn assumption(cursor: &mut Cursor<'_>, module: &mut Module) -> Result<Read> {
    let name = cursor.name("the assumption's name")?;
    name.span.blame(module.add_assumption(&name.text)).map(|_| Read::All)
}

fn outside(cursor: &mut Cursor<'_>, module: &mut Module) -> Result<Read> {
    let name = cursor.name("the object's name")?;
    cursor.expect(":")?;
    let decl = OutsideDecl::new(name.text, cursor.ty(module)?);
    name.span.blame(module.add_outside(decl)).map(|_| Read::All)
}

fn global(cursor: &mut Cursor<'_>, module: &mut Module) -> Result<Read> {
    let name = cursor.name("the global's name")?;
    cursor.expect(":")?;
    let decl = GlobalDecl::new(name.text, cursor.ty(module)?).in_class(group(cursor, module)?);
    name.span.blame(module.add_global(decl)).map(|_| Read::All)
}

fn signature(cursor: &mut Cursor<'_>, module: &mut Module) -> Result<Read> {
    let has_body = cursor.line_ends_with("{");
    let head = body::head(cursor, module)?;
    let params: Vec<_> = head.params.iter().map(|param| param.1).collect();
    let decl =
        FuncDecl::new(head.name.text, &params, &head.results).with_convention(head.convention);
    head.name.span.blame(module.add_func(if head.is_internal { decl.internal() } else { decl }))?;
    if cursor.eat("{") && !has_body {
        return Err(cursor.expected("the end of the line"));
    }
    Ok(Read::Head)
}

/// The `like operation` of a function without a body.
fn behaviour(cursor: &mut Cursor<'_>, module: &mut Module) -> Result<Read> {
    if cursor.line_ends_with("{") {
        return Ok(Read::Head);
    }
    let func = { *cursor }.func(module)?;
    body::head(cursor, module)?;
    if cursor.eat("like") {
        let span = cursor.span();
        let host_op = cursor.host_op(module)?;
        span.blame(module.set_behaviour(func, host_op))?;
    }
    Ok(Read::All)
}

fn layout_decl(cursor: &mut Cursor<'_>, module: &Module) -> Result<LayoutDecl> {
    let mut decl = LayoutDecl::new(cursor.name("the layout's name")?.text);
    if cursor.eat(":") {
        let parent = cursor.name("the parent layout")?;
        decl = decl.with_parent(module.find_layout(&parent.text).ok_or_else(|| {
            parent.span.fault(format!("layout `{}` is not declared above", parent.text))
        })?);
    }
    let seen = &mut Vec::new();
    loop {
        decl = if cursor.eat_once("tag", seen) {
            decl.with_tag(cursor.tag(module)?)
        } else if cursor.eat_once("open", seen) {
            decl.open()
        } else if cursor.eat_once("changing", seen) {
            decl.changing()
        } else if cursor.eat_once("no_identity", seen) {
            decl.without_identity()
        } else if cursor.eat_once("never_virtual", seen) {
            decl.never_virtual()
        } else if cursor.eat_once("counted", seen) {
            decl.counted()
        } else if cursor.eat_once("watched", seen) {
            decl.watched()
        } else if cursor.eat_once("destructor", seen) {
            decl.with_destructor()
        } else {
            return Ok(decl);
        };
    }
}

fn layout_head(cursor: &mut Cursor<'_>, module: &mut Module) -> Result<Read> {
    let span = cursor.span();
    let decl = layout_decl(cursor, module)?;
    span.blame(module.add_layout(decl)).map(|_| Read::Head)
}

fn layout_fields(cursor: &mut Cursor<'_>, module: &mut Module) -> Result<Read> {
    let layout = { *cursor }.layout(module)?;
    layout_decl(cursor, module)?;
    if cursor.at_line_end() {
        return Ok(Read::All);
    }
    cursor.list(["{", "}"], |cursor| {
        let name = cursor.name("a field's name")?;
        cursor.expect(":")?;
        let is_array = cursor.eat("[");
        let is_code = !is_array && cursor.eat("code");
        let mut decl = match cursor.eat_one_of(&NARROW_STORAGES) {
            _ if is_code => FieldDecl::code(name.text),
            Some(storage) => FieldDecl::stored_as(name.text, storage),
            None => FieldDecl::new(name.text, cursor.ty(module)?),
        };
        if is_array {
            cursor.expect("]")?;
        }
        let seen = &mut Vec::new();
        loop {
            decl = if cursor.eat_once("=", seen) {
                decl.with_default(cursor.constant(module, "a constant")?)
            } else if cursor.eat_once("in", seen) {
                decl.in_class(cursor.class(module)?)
            } else if cursor.eat_once("immutable", seen) {
                decl.immutable()
            } else if !is_code && !seen.contains(&"optional") && cursor.eat_once("weak", seen) {
                decl.weak()
            } else if !is_array && !seen.contains(&"weak") && cursor.eat_once("optional", seen) {
                decl.optional()
            } else if is_array && cursor.eat_once("resizable", seen) {
                decl
            } else {
                break;
            };
        }
        name.span.blame(match is_array {
            true => module.add_array(layout, decl, seen.contains(&"resizable")).map(drop),
            false => module.add_field(layout, decl).map(drop),
        })
    })?;
    Ok(Read::All)
}

fn host_op(cursor: &mut Cursor<'_>, module: &mut Module) -> Result<Read> {
    let name = cursor.name("the operation's name")?;
    let mut rest = None;
    let params = cursor.list(["(", ")"], |cursor| {
        if rest.is_some() {
            return Err(cursor.span().fault("no parameter may follow one with `...`"));
        }
        if cursor.eat("...") {
            rest = Some(host_param(cursor, module)?);
            return Ok(None);
        }
        host_param(cursor, module).map(Some)
    })?;
    let results = cursor.results(|cursor| {
        let ty = match cursor.eat("like") {
            true => ResultType::Like(cursor.unsigned("a parameter's position")?),
            false => ResultType::Fixed(cursor.ty(module)?),
        };
        Ok((ty, body::lender(cursor)?))
    })?;
    let mut decl = if cursor.eat("pure") {
        HostOpDecl::pure(name.text)
    } else if cursor.eat("only") {
        host_effects(cursor, module, HostOpDecl::pure(name.text))?
    } else if cursor.at_line_end() {
        HostOpDecl::new(name.text)
    } else {
        return Err(cursor.expected("`pure`, `only` or the end of the line"));
    };
    decl = params.into_iter().flatten().fold(decl, HostOpDecl::with_param);
    decl = rest.into_iter().fold(decl, HostOpDecl::with_rest);
    for (position, (ty, lender)) in results.into_iter().enumerate() {
        decl = decl.with_result(ty);
        if let Some(lender) = lender {
            decl = decl.with_borrowed_result(position, lender);
        }
    }
    name.span.blame(module.add_host_op(decl)).map(|_| Read::All)
}

fn host_param(cursor: &mut Cursor<'_>, module: &Module) -> Result<Param> {
    let mut param = Param::new(cursor.ty(module)?);
    let usage = std::iter::from_fn(|| cursor.eat_one_of(&ARG_USES)).reduce(|all, one| all | one);
    param = param.with_usage(usage.unwrap_or(ArgUse::CAPTURED));
    param = param.with_passing(cursor.eat_one_of(&PASSINGS).unwrap_or_default());
    if !cursor.eat("demand") {
        return Ok(param);
    }
    if cursor.eat("declared") {
        return Ok(param.with_demand(Demand::Declared));
    }
    let name = cursor.name("`declared` or a category")?;
    let category = name.declared("category", module.find_category(&name.text))?;
    Ok(param.with_demand(Demand::Category(category)))
}

fn host_effects(
    cursor: &mut Cursor<'_>,
    module: &Module,
    mut decl: HostOpDecl,
) -> Result<HostOpDecl> {
    let classes = |cursor: &mut Cursor<'_>| cursor.list(["[", "]"], |cursor| cursor.class(module));
    let seen = &mut Vec::new();
    while seen.is_empty() || !cursor.at_line_end() {
        decl = if cursor.eat_once("reads", seen) {
            decl.with_reads(&classes(cursor)?)
        } else if cursor.eat_once("writes", seen) {
            decl.with_writes(&classes(cursor)?)
        } else if cursor.eat_once("slots", seen) {
            decl.with_slots(cursor.slot_access()?)
        } else if cursor.eat_once("throws", seen) {
            decl.with_may_throw(true)
        } else if cursor.eat_once("collects", seen) {
            decl.with_may_collect(true)
        } else if cursor.eat_once("allocates", seen) {
            decl.with_may_allocate(true)
        } else if decl.lock().is_none() && cursor.eat_once("enters", seen) {
            decl.with_lock(Lock::Enter)
        } else if decl.lock().is_none() && cursor.eat_once("leaves", seen) {
            decl.with_lock(Lock::Leave(cursor.host_op(module)?))
        } else {
            let effects = "`reads`, `writes`, `slots`, `throws`, `collects`, `allocates`, or `enters` or `leaves`";
            return Err(cursor.expected(&format!("{effects}, once each")));
        };
    }
    Ok(decl)
}
