//! The language's types are the IR's, so the module is the only symbol table.
//!
//! A struct is a layout. So is a function type: the parent of every lambda that has it.

use unheap::ir::{Field, FieldDecl, FuncDecl, Layout, LayoutDecl, Module, Repr, Type};

use crate::reader::Form;
use crate::{Result, fail};

pub(crate) struct Signature<'s> {
    pub(crate) names: Vec<&'s str>,
    pub(crate) params: Vec<Type>,
    pub(crate) result: Type,
}

impl<'s> Signature<'s> {
    pub(crate) fn parse(module: &mut Module, params: &'s [Form], result: &Form) -> Result<Self> {
        let (names, params) = params.iter().map(|it| named(module, it)).collect::<Result<_>>()?;
        Ok(Self { names, params, result: parse(module, result)? })
    }
}

pub(crate) fn named<'s>(module: &mut Module, form: &'s Form) -> Result<(&'s str, Type)> {
    let Some((name, [ty])) = form.split() else { fail!("`{form}` is not a name and a type") };
    Ok((name, parse(module, ty)?))
}

fn parse(module: &mut Module, form: &Form) -> Result<Type> {
    let layout = match (form, form.split()) {
        (Form::Word(word), _) if word == "int" => return Ok(Type::I64),
        (Form::Word(word), _) if word == "bool" => return Ok(Type::BOOL),
        (Form::Word(name), _) => module.find_layout(name),
        (_, Some(("fn", [params @ .., result]))) => {
            let params: Vec<_> =
                params.iter().map(|it| parse(module, it)).collect::<Result<_>>()?;
            let result = parse(module, result)?;
            Some(function(module, &params, result)?)
        }
        _ => None,
    };
    Ok(module.layout_type(layout.ok_or_else(|| format!("`{form}` is not a type"))?))
}

/// The layout of a function type. A function of the same name, with no body, holds its signature.
pub(crate) fn function(module: &mut Module, params: &[Type], result: Type) -> Result<Layout> {
    let parts: Vec<_> = params.iter().chain([&result]).map(|&ty| name(module, ty)).collect();
    let name = format!("(fn {})", parts.join(" "));
    if let Some(layout) = module.find_layout(&name) {
        return Ok(layout);
    }
    let layout = module.add_layout(LayoutDecl::new(&name))?;
    module.add_field(layout, FieldDecl::code("(code)"))?;
    module.add_func(FuncDecl::new(name, params, &[result]))?;
    Ok(layout)
}

/// The code field and the signature of a function type.
pub(crate) fn callable(module: &Module, ty: Type) -> Option<(Field, FuncDecl)> {
    let code = module.code_field(ty.layout()?)?;
    Some((code, module.func(module.find_func(name(module, ty))?).clone()))
}

/// The IR knows which lambda a new closure is; the language only knows its function type.
pub(crate) fn widened(module: &Module, ty: Type) -> Type {
    let layout = ty.layout().map(|layout| module.layout(layout).parent().unwrap_or(layout));
    layout.map_or(ty, |layout| module.layout_type(layout))
}

pub(crate) fn name(module: &Module, ty: Type) -> &str {
    let plain = if ty.repr() == Repr::Bool { "bool" } else { "int" };
    ty.layout().map_or(plain, |layout| module.layout(layout).name())
}
