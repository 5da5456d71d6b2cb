//! A few host operations with a fixed meaning, and a [`HostFold`] that knows it.
//!
//! A file cannot hold a host's code. These stand in for it, so that generated programs exercise the
//! folding of host operations, and a file that says `;; intrinsics: on` repeats such a run.

use crate::interp::{Completion, Datum, Fault, Host, HostCall, Scenario};
use crate::ir::{BinaryOp, Const, Field, HostOp, Layout, Module, Op, Repr, ResultType, Tag, Type};
use crate::passes::{FoldSite, HostFold};

#[derive(Clone, Copy, Debug)]
enum Meaning {
    /// Doubles an integer.
    Twice,
    /// Gives the unsigned quotient and remainder, or throws null if the divisor is zero.
    Divide,
    /// Gives the payload of a value with this tag, and zero for any other.
    Payload(Tag),
    /// Gives its argument.
    Same,
    /// Loads this field.
    Load(Field),
    /// Makes an object of this layout from an integer and null.
    Make(Layout),
}

impl Meaning {
    /// The meaning of an operation with this name, if the module declares what that needs.
    fn named(name: &str, module: &Module) -> Option<Self> {
        let repr_of = |field| module.field(field).ty().repr();
        Some(match name {
            "twice" => Self::Twice,
            "divide" => Self::Divide,
            "same" => Self::Same,
            "int_or_zero" => Self::Payload(
                module.find_tag("int").filter(|&it| module.tag(it).payload() == Some(Repr::I64))?,
            ),
            "cell_value" => {
                let field = module.find_field(module.find_layout("Cell")?, "v");
                Self::Load(field.filter(|&field| repr_of(field) == Repr::I64)?)
            }
            "pair_of" => Self::Make(module.find_layout("Pair").filter(|&pair| {
                let required = module.required_fields(pair).iter().map(|&field| repr_of(field));
                required.eq([Repr::I64, Repr::Ref])
            })?),
            _ => return None,
        })
    }

    fn signature(self) -> (&'static [Repr], &'static [Repr]) {
        match self {
            Self::Twice => (&[Repr::I64], &[Repr::I64]),
            Self::Divide => (&[Repr::I64; 2], &[Repr::I64; 2]),
            Self::Payload(_) => (&[Repr::Any], &[Repr::I64]),
            Self::Same => (&[Repr::Ref], &[Repr::Ref]),
            Self::Load(_) => (&[Repr::Ref], &[Repr::I64]),
            Self::Make(_) => (&[Repr::I64], &[Repr::Ref]),
        }
    }

    fn run(self, call: &mut HostCall<'_>, host: &mut dyn Host) -> Result<Completion, Fault> {
        let first = call.args()[0];
        let result = match self {
            Self::Twice => first.as_int().wrapping_mul(2).into(),
            Self::Divide => {
                let divisor = call.args()[1].bits();
                let Some(quotient) = first.bits().checked_div(divisor) else {
                    return Ok(Completion::Threw(Datum::any(Tag::NULL, 0)));
                };
                call.push_result(quotient as i64);
                ((first.bits() % divisor) as i64).into()
            }
            Self::Payload(tag) if first.tag() == tag => first.unboxed(Repr::I64),
            Self::Payload(_) => 0i64.into(),
            Self::Same => first,
            Self::Load(field) => host.load(first, field)?,
            Self::Make(layout) => host.allocate(layout, &[first, Datum::NULL])?,
        };
        call.push_result(result);
        Ok(Completion::Returned)
    }

    fn fold(self, site: &mut FoldSite<'_, '_>) {
        let first = site.args()[0];
        let result = match self {
            Self::Twice => match site.as_const(0) {
                Some(Const::I64(number)) => site.constant(number.wrapping_mul(2)),
                _ => site.emit(Op::Binary(BinaryOp::Add), &[first, first]),
            },
            Self::Divide => {
                if site.as_const(1).is_some_and(|divisor| divisor != Const::I64(0)) {
                    let args = [first, site.args()[1]];
                    let results = [BinaryOp::UDiv, BinaryOp::URem]
                        .map(|operator| site.emit(Op::Binary(operator), &args));
                    site.replace_with(&results);
                }
                return;
            }
            Self::Payload(tag) => {
                if site.has_type(0, Type::any(tag)) {
                    site.emit(Op::Unbox(tag), &[first])
                } else if site.has_type(0, Type::any(Type::ANY.tags() - tag)) {
                    site.constant(0i64)
                } else {
                    return;
                }
            }
            Self::Same => first,
            Self::Load(field) => site.emit(Op::Load(field), &[first]),
            Self::Make(layout) => {
                let null = site.constant(Const::Null);
                site.emit(Op::New(layout), &[first, null])
            }
        };
        site.replace_with(&[result]);
    }
}

/// The operations of a module that have the name and the signature of an intrinsic.
#[derive(Clone, Debug, Default)]
pub(crate) struct Intrinsics(Vec<(HostOp, Meaning)>);

impl Intrinsics {
    pub(crate) fn of(module: &Module) -> Self {
        let recognized = module.host_ops().filter_map(|op| {
            let decl = module.host_op(op);
            let meaning = Meaning::named(decl.name(), module)?;
            let (params, results) = meaning.signature();
            let result_repr = |result: &ResultType| match *result {
                ResultType::Fixed(ty) => Some(ty.repr()),
                ResultType::Like(position) => params.get(position).copied(),
            };
            let fits = decl.params().iter().map(|it| it.ty().repr()).eq(params.iter().copied())
                && decl.results().iter().map(result_repr).eq(results.iter().copied().map(Some));
            fits.then_some((op, meaning))
        });
        Self(recognized.collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A scenario in which each has its meaning.
    pub(crate) fn scenario(&self) -> Scenario {
        self.0.iter().fold(Scenario::new(), |scenario, &(op, meaning)| {
            scenario.with_hook(op, move |call, host| meaning.run(call, host))
        })
    }
}

impl HostFold for Intrinsics {
    fn fold(&self, site: &mut FoldSite<'_, '_>) {
        if let Some(&(_, meaning)) = self.0.iter().find(|intrinsic| intrinsic.0 == site.op()) {
            meaning.fold(site);
        }
    }
}
