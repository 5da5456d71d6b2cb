//! Writes names, types and constants, and notes the declarations that they need.

use std::fmt::{self, Write};

use rustc_hash::FxHashSet;

use crate::ir::{
    Assumption, Category, ClassKind, Const, Field, Func, Global, HeapClass, HostOp, Layout, Module,
    Outside, SlotAccess, SlotSet, Storage, Tag, TagSet, Type,
};
use crate::text::limits::CopyAllowance;
use crate::text::spelling::{
    NAN_BITS, NARROW_STORAGES, RESERVED, canonical, is_name_char, word_for,
};

/// A part of a file. They stand in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Item {
    Collector,
    Tag(Tag),
    Category(Category),
    Class(HeapClass),
    /// A layout's head, or one of its fields.
    Layout(Layout, Option<Field>),
    Global(Global),
    Outside(Outside),
    Assumption(Assumption),
    HostOp(HostOp),
    Func(Func),
    /// The function that a dump is of.
    Root,
}

/// A name that displays bare where it can, and otherwise quoted.
pub(crate) struct Spelled<'a>(pub(crate) &'static str, pub(crate) &'a str);

impl fmt::Display for Spelled<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let &Spelled(sigil, name) = self;
        let is_word = !name.is_empty() && name.chars().all(is_name_char);
        let misleads = || name.as_bytes()[0].is_ascii_digit() || RESERVED.contains(&name);
        formatter.write_str(sigil)?;
        if is_word && !(sigil.is_empty() && misleads()) {
            return formatter.write_str(name);
        }
        formatter.write_char('"')?;
        for character in name.chars() {
            match character {
                '\'' => formatter.write_char(character)?,
                '\0' => formatter.write_str("\\u{0}")?,
                _ => write!(formatter, "{}", character.escape_debug())?,
            }
        }
        formatter.write_char('"')
    }
}

/// Appends formatted text to a [`Writer`].
macro_rules! put {
    ($writer:expr, $($format:tt)+) => { $writer.put(format_args!($($format)+)) };
}
pub(super) use put;

pub(super) struct Writer<'a> {
    pub(super) module: &'a Module,
    pub(super) text: String,
    pub(super) allowance: CopyAllowance,
    needed: FxHashSet<Item>,
    unprinted: Vec<Item>,
}

impl<'a> Writer<'a> {
    pub(super) fn new(module: &'a Module) -> Self {
        let (allowance, needed) = Default::default();
        Self { module, text: String::new(), allowance, needed, unprinted: Vec::new() }
    }

    pub(super) fn take(&mut self) -> String {
        std::mem::take(&mut self.text)
    }

    pub(super) fn need(&mut self, item: Item) {
        if self.needed.insert(item) {
            self.unprinted.push(item);
        }
    }

    pub(super) fn need_field(&mut self, field: Field) {
        self.need(Item::Layout(self.module.field(field).layout(), Some(field)));
    }

    pub(super) fn next_needed(&mut self) -> Option<Item> {
        self.unprinted.pop()
    }

    pub(super) fn put(&mut self, text: fmt::Arguments<'_>) {
        self.text.write_fmt(text).expect("a string takes any text");
    }

    pub(super) fn put_if(&mut self, wanted: bool, text: &str) {
        if wanted {
            self.text.push_str(text);
        }
    }

    pub(super) fn name(&mut self, name: &str) {
        put!(self, "{}", Spelled("", name));
    }

    /// Writes the name of a declaration that the file then needs.
    pub(super) fn mention(&mut self, item: Item, sigil: &'static str, name: &str) {
        self.need(item);
        put!(self, "{}", Spelled(sigil, name));
    }

    /// `punctuation` is what opens, parts and closes the items.
    pub(super) fn list<T>(
        &mut self,
        punctuation: [&str; 3],
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T),
    ) {
        self.text.push_str(punctuation[0]);
        for (position, item) in items.into_iter().enumerate() {
            self.put_if(position > 0, punctuation[1]);
            write(self, item);
        }
        self.text.push_str(punctuation[2]);
    }

    /// Nothing, ` -> item` or ` -> (item, item)`.
    pub(super) fn results<T: Copy>(&mut self, items: &[T], write: impl FnMut(&mut Self, T)) {
        let punctuation = match items.len() {
            0 => return,
            1 => [" -> ", "", ""],
            _ => [" -> (", ", ", ")"],
        };
        self.list(punctuation, items.iter().copied(), write);
    }

    /// Parameters and results, with the convention of the function's declaration if it has one.
    pub(super) fn signature<T: Copy>(
        &mut self,
        func: Option<Func>,
        params: &[T],
        results: &[Type],
        mut write_param: impl FnMut(&mut Self, T),
    ) {
        let decl = func.map(|func| self.module.func(func));
        self.list(["(", ", ", ")"], params.iter().enumerate(), |writer, (position, &param)| {
            write_param(writer, param);
            writer.put_if(decl.is_some_and(|it| it.convention().owns_param(position)), " owned");
        });
        let mut positions = 0..;
        self.results(results, |writer, ty| {
            writer.ty(ty);
            writer.lender(positions.next().and_then(|at| decl?.convention().lender(at)));
        });
        self.put_if(decl.is_some_and(|it| it.is_internal()), " internal");
    }

    pub(super) fn lender(&mut self, param: Option<usize>) {
        if let Some(param) = param {
            put!(self, " borrowed {param}");
        }
    }

    pub(super) fn tag(&mut self, tag: Tag) {
        self.name(self.module.tag(tag).name());
    }

    pub(super) fn layout(&mut self, layout: Layout) {
        self.mention(Item::Layout(layout, None), "", self.module.layout(layout).name());
    }

    pub(super) fn field(&mut self, field: Field) {
        self.layout(self.module.field(field).layout());
        put!(self, ".");
        self.bare_field(field);
    }

    pub(super) fn bare_field(&mut self, field: Field) {
        self.need_field(field);
        self.name(self.module.field(field).name());
    }

    pub(super) fn global(&mut self, global: Global) {
        self.mention(Item::Global(global), "", self.module.global(global).name());
    }

    pub(super) fn host_op(&mut self, host_op: HostOp) {
        self.mention(Item::HostOp(host_op), "", self.module.host_op(host_op).name());
    }

    pub(super) fn func(&mut self, func: Func) {
        self.mention(Item::Func(func), "@", self.module.func(func).name());
    }

    pub(super) fn class(&mut self, class: HeapClass) {
        let module = self.module;
        match *module.class_kind(class) {
            ClassKind::Named(ref name) => self.mention(Item::Class(class), "", name),
            ClassKind::Field(field) => self.field(field),
            ClassKind::Global(global) => self.list(["global ", "", ""], [global], Self::global),
            // The text has no name for it. The class around it claims more, which is safe.
            ClassKind::ChangingFields => {
                self.class(module.declared_group(class).unwrap_or(HeapClass::ALL))
            }
        }
    }

    pub(super) fn storage(&mut self, storage: Storage) {
        match storage {
            Storage::Full(repr) => put!(self, "{repr}"),
            narrow => put!(self, "{}", word_for(&NARROW_STORAGES, narrow)),
        }
    }

    pub(super) fn ty(&mut self, ty: Type) {
        let module = self.module;
        let ty = canonical(module, ty);
        put!(self, "{}", ty.repr());
        if ty.tags() == TagSet::ALL && ty.layout().is_none() {
            return;
        }
        // Null reads best last, as in `ref<Node | null>`.
        let tags = (ty.tags() - Tag::NULL).iter().chain((ty.tags() & Tag::NULL).iter());
        self.list(["<", " | ", ">"], tags, |writer, tag| {
            match ty.layout().filter(|&layout| module.layout(layout).tag() == tag) {
                Some(layout) => {
                    let is_ambiguous = module.find_tag(module.layout(layout).name()).is_some();
                    writer.put_if(is_ambiguous, "layout ");
                    writer.layout(layout);
                }
                None => writer.tag(tag),
            }
        });
    }

    pub(super) fn constant(&mut self, constant: Const) {
        match constant {
            Const::Bool(value) => put!(self, "{value}"),
            Const::I32(value) => put!(self, "{value}i32"),
            Const::I64(value) => put!(self, "{value}"),
            Const::F32(bits) if f32::from_bits(bits).is_finite() => {
                put!(self, "{:?}f32", f32::from_bits(bits));
            }
            Const::F32(bits) => put!(self, "f32({bits:#x})"),
            Const::F64(NAN_BITS) => put!(self, "nan"),
            Const::F64(bits) if f64::from_bits(bits).is_nan() => put!(self, "f64({bits:#x})"),
            Const::F64(bits) => put!(self, "{:?}", f64::from_bits(bits)),
            Const::Ptr(address) => put!(self, "ptr({address:#x})"),
            Const::Func(func) => self.func(func),
            Const::Null => put!(self, "null"),
            Const::Outside(outside) => {
                self.mention(Item::Outside(outside), "&", self.module.outside(outside).name());
            }
            Const::Tag(tag) => put!(self, "{}", Spelled("#", self.module.tag(tag).name())),
        }
    }

    /// A clause such as ` live [s0, s2..=s4]`, unless the set is empty.
    pub(super) fn slot_set(&mut self, clause: &str, set: &SlotSet) {
        if set.is_empty() {
            return;
        }
        put!(self, "{clause} ");
        self.list(["[", ", ", "]"], set.ranges(), |writer, range| match (range.start, range.end) {
            (first, usize::MAX) => put!(writer, "s{first}.."),
            (first, end) if end == first + 1 => put!(writer, "s{first}"),
            (first, end) if end == first + 2 => put!(writer, "s{first}, s{}", end - 1),
            (first, end) => put!(writer, "s{first}..=s{}", end - 1),
        });
    }

    pub(super) fn slot_access(&mut self, access: &SlotAccess) {
        let sets = [
            ("reads", access.reads()),
            ("may_write", access.may_write()),
            ("writes", access.writes()),
        ];
        let sets = sets.into_iter().filter(|set| !set.1.is_empty());
        self.list([" slots(", " ", ")"], sets, |writer, (clause, set)| {
            writer.slot_set(clause, set)
        });
    }
}
