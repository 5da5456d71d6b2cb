//! What each operation takes and yields. The editor and the verifier both ask here.

use smallvec::SmallVec;

use super::error::ensure;
use super::{
    BinaryOp, Cond, Const, Conversion, Error, Field, FieldRole, Function, HostOp, Layout, Module,
    Op, Repr, ResultType, Storage, Type, UnaryOp, Value,
};

pub(crate) type ResultTypes = SmallVec<[Type; 2]>;

/// Checks an operation's handles and the number and representations of its arguments, and appends
/// the narrowest result types that follow from the arguments' types. The results of `call_closure`
/// and `call_indirect` follow from nothing, and none are appended.
pub(crate) fn check_signature(
    module: &Module,
    function: &Function,
    op: Op,
    args: &[Value],
    results: &mut ResultTypes,
) -> Result<(), Error> {
    function.check_values(args)?;
    let signature = Signature { module, function, op, args };
    match op {
        Op::Call(callee, _) => {
            module.check(callee)?;
            let decl = module.func(callee);
            signature.expect_all(decl.params().iter().map(|ty| ty.repr()))?;
            results.extend_from_slice(decl.results());
        }
        Op::Host(host_op, access) => {
            let bound = function.slot_overrides.len();
            access.map_or(Ok(()), |access| function.check_handle(access, bound))?;
            signature.host(host_op, results)?;
        }
        _ => {
            if let Some(ty) = signature.core()? {
                results.push(ty);
            }
        }
    }
    Ok(())
}

struct Signature<'a> {
    module: &'a Module,
    function: &'a Function,
    op: Op,
    args: &'a [Value],
}

impl Signature<'_> {
    #[inline]
    fn core(&self) -> Result<Option<Type>, Error> {
        let module = self.module;
        let nothing = |reprs: &[Repr]| self.expect(reprs).map(|()| None);
        let yields = |reprs: &[Repr], ty: Type| self.expect(reprs).map(|()| Some(ty));
        match self.op {
            Op::Unary(operator) => {
                let repr = self.first(|repr| match operator {
                    UnaryOp::Neg => repr.is_int() || repr.is_float(),
                    UnaryOp::Not => repr.is_int() || repr == Repr::Bool,
                    UnaryOp::LeadingZeros | UnaryOp::TrailingZeros | UnaryOp::CountOnes => {
                        repr.is_int()
                    }
                    _ => repr.is_float(),
                })?;
                yields(&[repr], repr.into())
            }
            Op::Binary(operator) => {
                let repr = self.first(|repr| match operator {
                    _ if repr.is_int() => true,
                    BinaryOp::Add => repr.is_float() || repr == Repr::Ptr,
                    BinaryOp::Sub | BinaryOp::Mul | BinaryOp::Div => repr.is_float(),
                    BinaryOp::Rem | BinaryOp::Min | BinaryOp::Max => repr.is_float(),
                    BinaryOp::And | BinaryOp::Or | BinaryOp::Xor => repr == Repr::Bool,
                    _ => false,
                })?;
                yields(&[repr, if repr == Repr::Ptr { Repr::I64 } else { repr }], repr.into())
            }
            Op::Compare(cond) => {
                let repr = self.first(|repr| match cond {
                    Cond::Eq | Cond::Ne => true,
                    Cond::Lt | Cond::Le | Cond::Gt | Cond::Ge => repr.is_int() || repr.is_float(),
                    _ => repr.is_int() || repr == Repr::Ptr,
                })?;
                yields(&[repr, repr], Type::BOOL)
            }
            Op::Convert(conversion, to) => {
                yields(&[self.first(|from| converts(conversion, from, to))?], to.into())
            }
            Op::Select => {
                self.expect_count(3)?;
                let repr = self.arg_type(1).repr();
                self.expect(&[Repr::Bool, repr, repr])?;
                Ok(Some(module.join(self.arg_type(1), self.arg_type(2))))
            }
            Op::Box(tag) | Op::BoxPair(tag) => {
                let (first, second) = module.boxed_words(tag, self.op == Op::BoxPair(tag))?;
                self.expect_count(1 + usize::from(second.is_some()))?;
                self.expect_reprs([first].into_iter().chain(second))?;
                Ok(Some(Type::any(tag).with_layout(self.arg_type(0).layout())))
            }
            Op::Unbox(tag) => {
                let payload = Type::of(module.reachable_payload(tag, "unbox")?).with_tags(tag);
                self.expect(&[Repr::Any])?;
                Ok(Some(payload.with_layout(self.arg_type(0).layout())))
            }
            Op::UnboxSecond(tag) => {
                module.check(tag)?;
                let decl = module.tag(tag);
                let no_pair = || Error::new(format!("the payload of `{}` is no pair", decl.name()));
                yields(&[Repr::Any], decl.second().ok_or_else(no_pair)?.into())
            }
            Op::IsType(ty) => yields(&[self.tested(ty)?], Type::BOOL),
            Op::New(layout) => {
                module.check(layout)?;
                let count = module.required_fields(layout).len() + self.given_length(layout)?;
                self.expect_count(count)?;
                let fields = module.given_fields(layout).take(count);
                self.expect_reprs(fields.map(|field| module.field(field).ty().repr()))?;
                Ok(Some(module.layout_type(layout)))
            }
            Op::Load(field) | Op::LoadWeak(field) => yields(&[Repr::Ref], self.field(field)?),
            Op::Store(field) | Op::AddField(field) | Op::StoreWeak(field) => {
                nothing(&[Repr::Ref, self.field(field)?.repr()])
            }
            Op::LoadElement(field) => yields(&[Repr::Ref, Repr::I64], self.field(field)?),
            Op::StoreElement(field) => nothing(&[Repr::Ref, Repr::I64, self.field(field)?.repr()]),
            Op::Fill(field) => {
                nothing(&[Repr::Ref, Repr::I64, Repr::I64, self.field(field)?.repr()])
            }
            Op::Copy(field, source) => {
                self.copyable(field, source)?;
                nothing(&[Repr::Ref, Repr::I64, Repr::Ref, Repr::I64, Repr::I64])
            }
            Op::HasField(field) => self.field(field).and_then(|_| yields(&[Repr::Ref], Type::BOOL)),
            Op::RemoveField(field) => self.field(field).and_then(|_| nothing(&[Repr::Ref])),
            Op::HasLayout(layout) => {
                module.check(layout).and_then(|()| yields(&[Repr::Ref], Type::BOOL))
            }
            Op::SetLayout(layout) => {
                module.check(layout)?;
                let decl = module.layout(layout);
                ensure!(
                    decl.is_changing(),
                    "`set_layout` needs a changing layout, and `{}` is not",
                    decl.name()
                );
                nothing(&[Repr::Ref])
            }
            Op::Freeze => nothing(&[Repr::Ref]),
            Op::IsFrozen => yields(&[Repr::Ref], Type::BOOL),
            Op::KeepAlive | Op::AssertVirtual | Op::Retain | Op::Release => {
                nothing(&[self.first(Repr::is_managed)?])
            }
            Op::LoadGlobal(global) => {
                module.check(global).and_then(|()| yields(&[], module.global(global).ty()))
            }
            Op::StoreGlobal(global) => {
                module.check(global).and_then(|()| nothing(&[module.global(global).ty().repr()]))
            }
            Op::LoadRaw(storage, class) => {
                module.check(class).and_then(|()| yields(&[Repr::Ptr], raw(storage)?.into()))
            }
            Op::StoreRaw(storage, class) => {
                module.check(class).and_then(|()| nothing(&[Repr::Ptr, raw(storage)?]))
            }
            Op::PutStack(_) => self.expect_count(1).map(|()| None),
            Op::GetStack(_, ty) => module.check_type(ty).and_then(|()| yields(&[], ty)),
            Op::Guard(_) | Op::Branch => nothing(&[Repr::Bool]),
            Op::GuardType(ty) | Op::Assume(ty) => {
                self.expect(&[self.tested(ty)?])?;
                Ok(Some(module.meet(self.arg_type(0), ty)))
            }
            Op::GuardValue => {
                let repr = self.first(|_| true)?;
                self.expect(&[repr, repr])?;
                Ok(Some(module.meet(self.arg_type(0), self.arg_type(1))))
            }
            Op::GuardStack(_, ty) => self.tested(ty).and_then(|_| nothing(&[])),
            Op::Rely(ty) => nothing(&[self.tested(ty)?]),
            Op::InvalidationPoint(assumption) => {
                module.check(assumption).and_then(|()| nothing(&[]))
            }
            Op::CheckBounds => nothing(&[self.first(Repr::is_int)?; 2]),
            Op::Checked(operator) => self.checked(operator, &BinaryOp::CHECKED),
            Op::CheckedUnsigned(operator) => self.checked(operator, &BinaryOp::CHECKED_UNSIGNED),
            Op::CallClosure(field, _) => {
                ensure!(
                    self.field(field)? == Type::PTR,
                    "`call_closure` needs a `ptr` field for the code"
                );
                self.first(|repr| repr == Repr::Ref).map(|_| None)
            }
            Op::CallIndirect(_) => self.first(|repr| repr == Repr::Ptr).map(|_| None),
            Op::Profile => {
                let is_entry = |pair: &[Value]| {
                    let constant = |at: usize| self.function.as_const(*pair.get(at)?);
                    matches!((constant(0), constant(1)), (Some(Const::Func(_)), Some(Const::F64(share)))
                        if (0.0..=1.0).contains(&f64::from_bits(share)))
                };
                ensure!(
                    self.args.chunks(2).all(is_entry),
                    "`profile` takes pairs of constants: a function, and an `f64` from 0 to 1"
                );
                Ok(None)
            }
            Op::Catch => yields(&[], Type::ANY),
            Op::Switch => nothing(&[self.first(Repr::is_int)?]),
            Op::Return => self
                .expect_all(self.function.result_types().iter().map(|ty| ty.repr()))
                .map(|()| None),
            Op::Throw => nothing(&[Repr::Any]),
            Op::KillStack(_) | Op::ReleaseStack(_) => nothing(&[]),
            Op::Jump | Op::Exit | Op::Trap | Op::Unreachable => nothing(&[]),
            Op::Call(..) | Op::Host(..) => unreachable!("their signatures are declared"),
        }
    }

    /// How many elements a `new` must be given.
    #[inline]
    fn given_length(&self, layout: Layout) -> Result<usize, Error> {
        let module = self.module;
        if module.immutable_elements(layout).is_none() {
            return Ok(0);
        }
        let mut given = module.required_fields(layout).iter().zip(self.args);
        let length = given.find(|given| module.field(*given.0).role() == FieldRole::Length);
        let length = length.and_then(|given| self.function.as_int(*given.1));
        let length = length.and_then(|length| u32::try_from(length).ok());
        length.map(|length| length as usize).ok_or_else(|| {
            let name = module.layout(layout).name();
            Error::new(format!(
                "`{name}` has immutable elements, so `new` needs their number as a constant length"
            ))
        })
    }

    fn copyable(&self, field: Field, source: Field) -> Result<(), Error> {
        let (module, ty) = (self.module, self.field(field)?);
        module.check(source)?;
        let (to, from) = (module.field(field), module.field(source));
        ensure!(
            from.role() == FieldRole::Elements,
            "`copy` needs an array's elements, and `{}` is not",
            from.name()
        );
        ensure!(
            to.storage() == from.storage() && module.is_subtype(from.ty(), ty),
            "the elements of `{}` do not fit those of `{}`",
            module.layout(from.layout()).name(),
            module.layout(to.layout()).name()
        );
        Ok(())
    }

    fn checked(&self, operator: BinaryOp, allowed: &[BinaryOp]) -> Result<Option<Type>, Error> {
        ensure!(allowed.contains(&operator), "`{}` has no {} form", operator.name(), self.name());
        let repr = self.first(Repr::is_int)?;
        self.expect(&[repr, repr]).map(|()| Some(repr.into()))
    }

    fn host(&self, host_op: HostOp, results: &mut ResultTypes) -> Result<(), Error> {
        self.module.check(host_op)?;
        let decl = self.module.host_op(host_op);
        let fixed = decl.params().len();
        let count = if decl.rest().is_some() { self.args.len().max(fixed) } else { fixed };
        self.expect_count(count)?;
        let params = (0..count).filter_map(|position| decl.param(position));
        self.expect_reprs(params.map(|param| param.ty().repr()))?;
        results.extend(decl.results().iter().map(|result| match *result {
            ResultType::Fixed(ty) => ty,
            ResultType::Like(position) => self.arg_type(position),
        }));
        Ok(())
    }

    fn name(&self) -> &str {
        match self.op {
            Op::Host(host_op, _) => self.module.host_op(host_op).name(),
            Op::Call(callee, _) => self.module.func(callee).name(),
            op => op.name(),
        }
    }

    #[inline]
    fn arg_type(&self, position: usize) -> Type {
        self.function.type_of(self.args[position])
    }

    #[inline]
    fn expect_count(&self, expected: usize) -> Result<(), Error> {
        let found = self.args.len();
        ensure!(
            found == expected,
            "`{}` takes {expected} argument{}, not {found}",
            self.name(),
            if expected == 1 { "" } else { "s" }
        );
        Ok(())
    }

    #[inline]
    fn expect_reprs(&self, reprs: impl Iterator<Item = Repr>) -> Result<(), Error> {
        for (position, expected) in reprs.enumerate() {
            let found = self.arg_type(position).repr();
            ensure!(
                found == expected,
                "argument {} of `{}` must be {expected}, not {found}",
                position + 1,
                self.name()
            );
        }
        Ok(())
    }

    #[inline]
    fn expect_all(&self, reprs: impl ExactSizeIterator<Item = Repr>) -> Result<(), Error> {
        self.expect_count(reprs.len())?;
        self.expect_reprs(reprs)
    }

    #[inline]
    fn expect(&self, reprs: &[Repr]) -> Result<(), Error> {
        self.expect_all(reprs.iter().copied())
    }

    /// The representation of the first argument, for operations that take several.
    #[inline]
    fn first(&self, allowed: impl FnOnce(Repr) -> bool) -> Result<Repr, Error> {
        ensure!(!self.args.is_empty(), "`{}` needs an argument", self.name());
        let repr = self.arg_type(0).repr();
        ensure!(allowed(repr), "this `{}` does not apply to {repr}", self.name());
        Ok(repr)
    }

    fn tested(&self, ty: Type) -> Result<Repr, Error> {
        self.module.check_type(ty)?;
        ensure!(
            ty.repr().is_managed(),
            "`{}` needs a `ref` or `any` type, not {}",
            self.name(),
            ty.repr()
        );
        Ok(ty.repr())
    }

    /// The type of a field that this operation may be applied to.
    #[inline]
    fn field(&self, field: Field) -> Result<Type, Error> {
        self.module.check(field)?;
        let decl = self.module.field(field);
        let (fits, wanted) = match self.op {
            Op::StoreElement(_) | Op::Fill(_) | Op::Copy(..) if !decl.is_mutable() => {
                (false, "a field that may change after `new`")
            }
            Op::LoadElement(_) | Op::StoreElement(_) | Op::Fill(_) | Op::Copy(..) => {
                (decl.role() == FieldRole::Elements, "an array's elements")
            }
            Op::HasField(_) | Op::AddField(_) | Op::RemoveField(_) => {
                (decl.role() == FieldRole::Optional, "an optional field")
            }
            Op::LoadWeak(_) | Op::StoreWeak(_) => (decl.role() == FieldRole::Weak, "a weak field"),
            _ if decl.role() == FieldRole::Weak => (false, "a field that owns what it holds"),
            Op::Store(_) if decl.is_required() => (false, "a field that may change after `new`"),
            _ => (decl.role() != FieldRole::Elements, "a single field"),
        };
        ensure!(fits, "`{}` needs {wanted}, and `{}` is not", self.name(), decl.name());
        Ok(decl.ty())
    }
}

fn converts(conversion: Conversion, from: Repr, to: Repr) -> bool {
    use Repr::{Bool, F32, F64, I32, I64, Ptr};
    let is_number = |repr: Repr| repr.is_int() || repr.is_float();
    match conversion {
        Conversion::Bits => {
            matches!((from, to), (I32, F32) | (F32, I32) | (I64, F64 | Ptr) | (F64 | Ptr, I64))
        }
        Conversion::Unsigned if from == Bool => to.is_int(),
        Conversion::Signed | Conversion::Unsigned => from != to && is_number(from) && is_number(to),
    }
}

fn raw(storage: Storage) -> Result<Repr, Error> {
    let repr = storage.repr();
    ensure!(
        !repr.is_managed() && repr != Repr::Bool,
        "raw memory holds numbers and addresses, not {repr}"
    );
    Ok(repr)
}
