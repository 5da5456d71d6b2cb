//! Types, constants and the names of declarations.

use super::cursor::{Cursor, Result, integer};
use crate::ir::{
    Const, Field, Func, Global, HeapClass, HostOp, Layout, Module, Repr, Storage, Tag, TagSet, Type,
};
use crate::text::lexer::Kind;
use crate::text::spelling::{NAN_BITS, NARROW_STORAGES, canonical};

impl Cursor<'_> {
    pub(super) fn tag(&mut self, module: &Module) -> Result<Tag> {
        let name = self.name("a tag")?;
        name.declared("tag", module.find_tag(&name.text))
    }

    pub(super) fn layout(&mut self, module: &Module) -> Result<Layout> {
        let name = self.name("a layout")?;
        name.declared("layout", module.find_layout(&name.text))
    }

    pub(super) fn global(&mut self, module: &Module) -> Result<Global> {
        let name = self.name("a global")?;
        name.declared("global", module.find_global(&name.text))
    }

    pub(super) fn host_op(&mut self, module: &Module) -> Result<HostOp> {
        let name = self.name("a host operation")?;
        name.declared("host operation", module.find_host_op(&name.text))
    }

    pub(super) fn func(&mut self, module: &Module) -> Result<Func> {
        let name = self.sigil(b'@', "a function, such as `@main`")?;
        name.declared("function", module.find_func(&name.text))
    }

    /// `Layout.field`.
    pub(super) fn field(&mut self, module: &Module) -> Result<Field> {
        if self.peek_second() != "." {
            return Err(self.expected("a field, such as `Point.x`"));
        }
        let layout = self.layout(module)?;
        self.advance();
        self.field_of(module, layout)
    }

    pub(super) fn field_of(&mut self, module: &Module, layout: Layout) -> Result<Field> {
        let name = self.name("a field")?;
        module.find_field(layout, &name.text).ok_or_else(|| {
            let owner = module.layout(layout).name();
            name.span.fault(format!("layout `{owner}` has no field `{}`", name.text))
        })
    }

    /// A named class, or the leaf of `Layout.field` or of `global name`.
    pub(super) fn class(&mut self, module: &Module) -> Result<HeapClass> {
        if self.peek_second() == "." {
            return Ok(module.field(self.field(module)?).class());
        }
        if self.eat("global") {
            return Ok(module.global(self.global(module)?).class());
        }
        let name = self.name("a heap class")?;
        name.declared("heap class", module.find_class(&name.text))
    }

    pub(super) fn repr(&mut self) -> Result<Repr> {
        let repr = Repr::ALL.into_iter().find(|repr| self.eat(repr.name()));
        repr.ok_or_else(|| self.expected("a type (bool, i32, i64, f32, f64, ptr, ref or any)"))
    }

    pub(super) fn storage(&mut self) -> Result<Storage> {
        self.eat_one_of(&NARROW_STORAGES).map_or_else(|| self.repr().map(Storage::Full), Ok)
    }

    /// `i64`, `ref`, `any<int | null>`, `ref<Point>`.
    pub(super) fn ty(&mut self, module: &Module) -> Result<Type> {
        let start = self.span();
        let repr = self.repr()?;
        if !self.eat("<") {
            return Ok(repr.into());
        }
        if !repr.is_managed() {
            return Err(start.fault(format!("only `ref` and `any` can be narrowed, not `{repr}`")));
        }
        let mut ty = Type::of(repr).with_tags(TagSet::EMPTY);
        let mut more = self.peek() != ">";
        while more {
            ty = self.type_member(module, ty)?;
            more = self.eat("|");
        }
        self.expect(">")?;
        let span = self.since(start);
        span.blame(module.check_type(ty))?;
        if let Some(tag) = (ty.tags() - module.possible_tags(ty)).iter().next() {
            let reason = match module.object_tags().contains(tag) {
                true => "all its objects have the tag of its layout",
                false => "a `ref` is an object or null",
            };
            let name = module.tag(tag).name();
            return Err(span.fault(format!("this type cannot have the tag `{name}`: {reason}")));
        }
        Ok(canonical(module, ty))
    }

    /// Adds a tag, or a layout with its tag. The tag wins a name that both have.
    fn type_member(&mut self, module: &Module, ty: Type) -> Result<Type> {
        let is_layout = self.eat("layout");
        let name = self.name("a tag or a layout")?;
        if let Some(tag) = module.find_tag(&name.text).filter(|_| !is_layout) {
            return Ok(ty.with_tags(ty.tags() | tag));
        }
        let kind = if is_layout { "layout" } else { "tag or layout" };
        let layout = name.declared(kind, module.find_layout(&name.text))?;
        if ty.layout().is_some() {
            return Err(name.span.fault("a type names at most one layout"));
        }
        Ok(ty.with_tags(ty.tags() | module.layout(layout).tag()).with_layout(Some(layout)))
    }

    /// Nothing, `-> item` or `-> (item, item)`.
    pub(super) fn results<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        match self.eat("->") {
            true if self.peek() == "(" => self.list(["(", ")"], item),
            true => Ok(vec![item(self)?]),
            false => Ok(Vec::new()),
        }
    }

    /// Whether a value or a constant is next.
    pub(super) fn at_value(&self) -> bool {
        match self.kind() {
            Kind::Sigil(sigil) => sigil != b'^',
            Kind::Number => true,
            _ => matches!(
                self.peek(),
                "true" | "false" | "null" | "nan" | "inf" | "ptr" | "f32" | "f64"
            ),
        }
    }

    /// `what` is what the error says was expected.
    pub(super) fn constant(&mut self, module: &Module, what: &str) -> Result<Const> {
        let start = self.span();
        if let Some(name) = self.eat_sigil(b'#') {
            let constant = Const::Tag(name.declared("tag", module.find_tag(&name.text))?);
            return start.blame(module.check_const(constant)).map(|()| constant);
        }
        if let Some(name) = self.eat_sigil(b'&') {
            return name
                .declared("outside object", module.find_outside(&name.text))
                .map(Const::from);
        }
        let constant = match (self.kind(), self.peek()) {
            (Kind::Sigil(b'@'), _) => return self.func(module).map(Const::from),
            (_, "ptr") => return self.bits().map(Const::Ptr),
            (_, "f32") => return self.bits().map(Const::F32),
            (_, "f64") => return self.bits().map(Const::F64),
            (_, "true") => true.into(),
            (_, "false") => false.into(),
            (_, "null") => Const::Null,
            (_, "nan") => Const::F64(NAN_BITS),
            (_, "inf") => f64::INFINITY.into(),
            (_, "-inf") => f64::NEG_INFINITY.into(),
            (Kind::Number, token) => {
                number(token).map_err(|cause| start.fault(format!("`{token:.60}` {cause}")))?
            }
            _ => return Err(self.expected(what)),
        };
        self.advance();
        Ok(constant)
    }

    /// `f64(0x7ff8000000000001)`.
    fn bits<T: TryFrom<u64>>(&mut self) -> Result<T> {
        self.advance();
        self.expect("(")?;
        let bits = self.unsigned("the bits of a constant")?;
        self.expect(")").map(|()| bits)
    }
}

fn number(token: &str) -> std::result::Result<Const, &'static str> {
    // Integers have no sign of their own, so either reading of the bits is in range.
    let fits = |number: i128, bits: u32| (-(1 << (bits - 1))..1 << bits).contains(&number);
    if let Some(number) = token.strip_suffix("i32").and_then(integer) {
        return fits(number, 32).then_some(Const::I32(number as i32)).ok_or("does not fit an i32");
    }
    if let Some(number) = integer(token.strip_suffix("i64").unwrap_or(token)) {
        return fits(number, 64).then_some(Const::I64(number as i64)).ok_or("does not fit an i64");
    }
    let parsed = match token.strip_suffix("f32") {
        Some(digits) => digits.parse::<f32>().map(|float| (float.is_finite(), float.into())),
        None => {
            let digits = token.strip_suffix("f64").unwrap_or(token);
            digits.parse::<f64>().map(|float| (float.is_finite(), float.into()))
        }
    };
    match parsed {
        Ok((true, constant)) => Ok(constant),
        Ok(_) => Err("is too large for its float"),
        Err(_) => Err("is not a number"),
    }
}
