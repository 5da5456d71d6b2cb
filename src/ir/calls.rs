//! What a function's own instructions tell of its calls and closures.

use smallvec::SmallVec;

use super::{Const, Field, Func, Function, Inst, Module, Op, Repr, Topic, Type, Value};

/// How many definitions are followed back from one value, so that each query takes constant time.
const MAX_STEPS: usize = 64;

impl Function {
    /// The function that a `new` makes a closure of, if that is a constant.
    pub(crate) fn code_of_new(&self, inst: Inst, module: &Module) -> Option<Func> {
        let Op::New(layout) = self.op(inst) else { return None };
        self.as_func(self.required_value(inst, module.code_field(layout)?, module)?)
    }

    /// The function that a call always calls, if its own operands tell.
    pub(crate) fn known_callee(&self, call: Inst, module: &Module) -> Option<Func> {
        let code = match self.op(call) {
            Op::Call(callee, _) => return Some(callee),
            Op::CallClosure(field, _) => {
                let closure = self.underlying(self.args(call)[0], module);
                self.required_value(self.defining_inst(closure)?, field, module)?
            }
            Op::CallIndirect(_) => self.args(call)[0],
            _ => return None,
        };
        self.as_func(self.underlying(code, module)).filter(|&func| self.fits(call, func, module))
    }

    /// Its tail calls.
    pub(crate) fn tail_calls(&self) -> impl Iterator<Item = Inst> + '_ {
        self.insts_about(Topic::ModuleCall).filter(|&call| self.is_tail_call(call))
    }

    /// The arguments that a call's callee gets.
    pub(crate) fn callee_args(&self, call: Inst) -> &[Value] {
        &self.args(call)[usize::from(matches!(self.op(call), Op::CallIndirect(_)))..]
    }

    /// Whether a call has this function's signature. One that does not is undefined, but may be dead.
    pub(crate) fn fits(&self, call: Inst, callee: Func, module: &Module) -> bool {
        let decl = module.func(callee);
        let args = self.callee_args(call).iter().map(|&arg| self.repr(arg));
        let results = self.results(call).map(|result| self.repr(result));
        args.eq(decl.params().iter().map(|ty| ty.repr()))
            && results.eq(decl.results().iter().map(|ty| ty.repr()))
    }

    /// The argument that an instruction's result is the same object as: that of a refinement, or of a
    /// `box` or an `unbox` of a reference.
    pub(crate) fn renamed_by(&self, inst: Inst, module: &Module) -> Option<Value> {
        match self.op(inst) {
            Op::Box(tag) | Op::BoxPair(tag) | Op::Unbox(tag)
                if module.tag(tag).payload() == Some(Repr::Ref) => {}
            Op::GuardType(_) | Op::GuardValue | Op::Assume(_) => {}
            _ => return None,
        }
        Some(self.args(inst)[0])
    }

    /// The earliest value that is the same object or address: it looks through refinements, boxes
    /// and the immutable fields of objects that are made here.
    pub(crate) fn underlying(&self, mut value: Value, module: &Module) -> Value {
        let mut found = value;
        // The fields still to be loaded from `value`, the next one last.
        let mut path = SmallVec::<[Field; 4]>::new();
        for _ in 0..MAX_STEPS {
            let Some(inst) = self.defining_inst(value) else { break };
            let args = self.args(inst);
            value = match self.op(inst) {
                Op::GuardValue if self.as_const(args[1]).is_some() => args[1],
                _ if let Some(renamed) = self.renamed_by(inst, module) => renamed,
                Op::Load(field) if !module.field(field).is_mutable() => {
                    path.push(field);
                    args[0]
                }
                _ => match path.pop().and_then(|field| self.required_value(inst, field, module)) {
                    Some(stored) => stored,
                    None => break,
                },
            };
            if path.is_empty() {
                found = value;
            }
        }
        found
    }

    /// The length that a `new` gives its array, if it has one.
    pub(crate) fn array_length(&self, inst: Inst, module: &Module) -> Option<Value> {
        let Op::New(layout) = self.op(inst) else { return None };
        let length = module.array(layout)?.length();
        Some(self.args(inst)[module.required_fields(layout).iter().position(|&it| it == length)?])
    }

    /// The length that a `new` gives its array, if that is a constant which never changes. It is zero
    /// for a layout without an array.
    pub(crate) fn fixed_length(&self, new: Inst, module: &Module) -> Option<usize> {
        let Op::New(layout) = self.op(new) else { return None };
        let Some(array) = module.array(layout) else { return Some(0) };
        let length = self.as_const(self.required_value(new, array.length(), module)?)?;
        usize::try_from(length.as_int()?).ok()
    }

    /// The number of fields and elements of a `new`'s object, if a native frame can hold it: it
    /// keeps its size, and nothing has to happen when it dies.
    pub(crate) fn frame_size(&self, new: Inst, module: &Module) -> Option<usize> {
        let Op::New(layout) = self.op(new) else { return None };
        let (decl, fields) = (module.layout(layout), module.fixed_fields(layout));
        let is_counted = |ty: Type| module.may_be_counted(ty);
        let elements = module.array(layout).map(|array| array.elements());
        let mut parts = fields.iter().copied().chain(elements).map(|it| module.field(it).ty());
        let may_resize = decl.is_open() || decl.is_changing();
        let needs_work = decl.is_never_virtual() || is_counted(module.layout_type(layout));
        let is_unfit = may_resize || needs_work || parts.any(is_counted);
        self.fixed_length(new, module).filter(|_| !is_unfit)?.checked_add(fields.len())
    }

    /// What a `new` gives an immutable field.
    pub(crate) fn required_value(
        &self,
        inst: Inst,
        field: Field,
        module: &Module,
    ) -> Option<Value> {
        let Op::New(layout) = self.op(inst) else { return None };
        let position = module.required_fields(layout).iter().position(|&other| other == field)?;
        (!module.field(field).is_mutable()).then(|| self.args(inst)[position])
    }

    fn as_func(&self, value: Value) -> Option<Func> {
        match self.as_const(value)? {
            Const::Func(func) => Some(func),
            _ => None,
        }
    }

    /// Every constant that it has had a use for.
    pub(crate) fn constants(&self) -> &[Const] {
        &self.constants
    }
}
