//! A module, or one function with what it needs, to text.
//!
//! Writing the name of a declaration notes that it is needed, and each one needed is then printed
//! in turn. So a dump costs what it holds, however much else its module has.

mod body;
mod declarations;
mod listing;
mod lists;
mod terms;
mod wording;

use std::collections::BTreeMap;
use std::mem::discriminant;

use super::VERSION;
use super::limits::CopyAllowance;
use crate::ir::{Function, Module};
pub(crate) use listing::{ListedBlock, ListedInst, Prefix, listing, listing_with_exits};
pub(crate) use terms::Spelled;
use terms::{Item, Writer};
pub(crate) use wording::Wording;

/// Prints a module: every declaration and every function.
pub fn print(module: &Module) -> String {
    print_within(module, CopyAllowance::default())
}

pub(super) fn print_within(module: &Module, allowance: CopyAllowance) -> String {
    let mut writer = Writer::new(module);
    writer.allowance = allowance;
    module
        .classes()
        .filter(|&class| module.class_name(class).is_some())
        .for_each(|class| writer.need(Item::Class(class)));
    module.layouts().for_each(|layout| writer.need(Item::Layout(layout, None)));
    module.fields().for_each(|field| writer.need_field(field));
    module.globals().for_each(|global| writer.need(Item::Global(global)));
    module.outsides().for_each(|outside| writer.need(Item::Outside(outside)));
    module.assumptions().for_each(|assumption| writer.need(Item::Assumption(assumption)));
    module.host_ops().for_each(|host_op| writer.need(Item::HostOp(host_op)));
    module.funcs().for_each(|func| writer.need(Item::Func(func)));
    file(writer, None)
}

/// Prints a file that stands alone: the declarations that a function needs, the functions that it
/// can reach, and last the function itself, which need not be in the module.
pub fn print_function(module: &Module, function: &Function) -> String {
    file(Writer::new(module), Some(function))
}

/// Prints a function alone, without the version line and the declarations. It may be invalid, as
/// long as its handles are the module's.
pub fn print_body(module: &Module, function: &Function) -> String {
    let mut writer = Writer::new(module);
    body::write(&mut writer, function);
    writer.take()
}

fn file(mut writer: Writer<'_>, root: Option<&Function>) -> String {
    let module = writer.module;
    let mut items = BTreeMap::new();
    if let Some(root) = root {
        body::write(&mut writer, root);
        items.insert(Item::Root, writer.take());
    }
    let root = root.and_then(|root| module.find_func(root.name())).map(Item::Func);
    // Passes take the tags and categories to be complete, so every file has them all.
    writer.need(Item::Collector);
    module.tags().for_each(|tag| writer.need(Item::Tag(tag)));
    module.categories().for_each(|category| writer.need(Item::Category(category)));
    // One watched layout changes what the passes may do in every function.
    if module.has_watched_layouts() {
        let watched = module.layouts().filter(|&layout| module.layout(layout).is_watched());
        watched.for_each(|layout| writer.need(Item::Layout(layout, None)));
    }
    while let Some(item) = writer.next_needed() {
        if Some(item) != root {
            declarations::write(&mut writer, item);
            items.insert(item, writer.take());
        }
    }

    let mut text = format!("unheap {VERSION}\n");
    let mut items = items.into_iter().filter(|item| !item.1.is_empty()).peekable();
    let mut previous = Item::Root;
    while let Some((item, mut written)) = items.next() {
        if let Item::Layout(layout, None) = item {
            let is_field =
                |next: &(Item, String)| matches!(next.0, Item::Layout(owner, _) if owner == layout);
            let fields: Vec<_> = std::iter::from_fn(|| Some(items.next_if(is_field)?.1)).collect();
            written = declarations::with_fields(written, &fields);
        }
        let has_body = matches!(item, Item::Func(_) | Item::Root) && written.ends_with("}\n");
        if has_body || discriminant(&item) != discriminant(&previous) {
            text.push('\n');
        }
        previous = if has_body { Item::Root } else { item };
        text.push_str(&written);
    }
    text
}
