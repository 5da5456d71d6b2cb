//! A method for each of the commoner operations. [`Builder::emit`] takes any.

use super::Builder;
use crate::ir::{
    BinaryOp, Block, Cond, Conversion, Field, Func, Global, HostOp, Inst, Layout, NewInst, Op,
    Repr, Results, Slot, State, Tag, Type, UnaryOp, Value,
};

macro_rules! shorthand {
    ($emit:ident -> $yields:ty:
     $($name:ident($($param:ident: $ty:ty),*) = $op:ident $(($($part:expr),*))?, $args:expr $(, $state:ident)?;)*) => {$(
        #[doc = concat!("Appends an [`Op::", stringify!($op), "`].")]
        #[inline]
        pub fn $name(&mut self, $($param: $ty),*) -> $yields {
            self.$emit(NewInst::new(Op::$op $(($($part),*))?, $args) $(.with_state($state))?)
        }
    )*};
}

/// Operations.
impl Builder<'_> {
    shorthand! { emit_value -> Value:
        unary(operator: UnaryOp, operand: Value) = Unary(operator), &[operand];
        binary(operator: BinaryOp, left: Value, right: Value) = Binary(operator), &[left, right];
        compare(cond: Cond, left: Value, right: Value) = Compare(cond), &[left, right];
        convert(conversion: Conversion, value: Value, to: Repr) = Convert(conversion, to), &[value];
        select(condition: Value, if_true: Value, if_false: Value) = Select, &[condition, if_true, if_false];
        boxed(tag: Tag, payload: Value) = Box(tag), &[payload];
        unbox(tag: Tag, value: Value) = Unbox(tag), &[value];
        box_pair(tag: Tag, first: Value, second: Value) = BoxPair(tag), &[first, second];
        unbox_second(tag: Tag, value: Value) = UnboxSecond(tag), &[value];
        is_type(value: Value, ty: Type) = IsType(ty), &[value];
        new_object(layout: Layout, required: &[Value]) = New(layout), required;
        load(object: Value, field: Field) = Load(field), &[object];
        load_element(array: Value, elements: Field, index: Value) = LoadElement(elements), &[array, index];
        has_layout(object: Value, layout: Layout) = HasLayout(layout), &[object];
        has_field(object: Value, field: Field) = HasField(field), &[object];
        load_weak(object: Value, field: Field) = LoadWeak(field), &[object];
        load_global(global: Global) = LoadGlobal(global), &[];
        get_stack(slot: Slot, ty: Type) = GetStack(slot, ty), &[];
        guard_type(value: Value, ty: Type, state: State) = GuardType(ty), &[value], state;
        guard_value(value: Value, expected: Value, state: State) = GuardValue, &[value, expected], state;
        assume(value: Value, ty: Type) = Assume(ty), &[value];
        checked(operator: BinaryOp, left: Value, right: Value, state: Option<State>) = Checked(operator), &[left, right], state;
        checked_unsigned(operator: BinaryOp, left: Value, right: Value, state: Option<State>) = CheckedUnsigned(operator), &[left, right], state;
        catch() = Catch, &[];
    }

    shorthand! { emit -> Inst:
        store(object: Value, field: Field, value: Value) = Store(field), &[object, value];
        store_element(array: Value, elements: Field, index: Value, value: Value) = StoreElement(elements), &[array, index, value];
        fill(array: Value, elements: Field, start: Value, count: Value, value: Value) = Fill(elements), &[array, start, count, value];
        copy(to: (Value, Field, Value), from: (Value, Field, Value), count: Value) = Copy(to.1, from.1), &[to.0, to.2, from.0, from.2, count];
        add_field(object: Value, field: Field, value: Value) = AddField(field), &[object, value];
        remove_field(object: Value, field: Field) = RemoveField(field), &[object];
        store_weak(object: Value, field: Field, value: Value) = StoreWeak(field), &[object, value];
        store_global(global: Global, value: Value) = StoreGlobal(global), &[value];
        put_stack(slot: Slot, value: Value) = PutStack(slot), &[value];
        kill_stack(slot: Slot) = KillStack(slot), &[];
        retain(value: Value) = Retain, &[value];
        release(value: Value) = Release, &[value];
        release_stack(slot: Slot) = ReleaseStack(slot), &[];
        guard(condition: Value, state: State) = Guard(true), &[condition], state;
        guard_not(condition: Value, state: State) = Guard(false), &[condition], state;
        guard_stack(slot: Slot, ty: Type, state: State) = GuardStack(slot, ty), &[], state;
        check_bounds(index: Value, length: Value, state: Option<State>) = CheckBounds, &[index, length], state;
        ret(results: &[Value]) = Return, results;
        throw(exception: Value) = Throw, &[exception];
        exit(state: State) = Exit, &[], state;
    }

    /// Appends an [`Op::Call`] whose callee has its frame above the slots so far.
    pub fn call(&mut self, callee: Func, args: &[Value], state: Option<State>) -> Results {
        self.emit_call(NewInst::new(Op::Call(callee, self.next_base()), args).with_state(state))
    }

    /// Appends an [`Op::CallClosure`] likewise. The closure is the first of the arguments.
    pub fn call_closure(
        &mut self,
        code: Field,
        args: &[Value],
        results: &[Type],
        state: Option<State>,
    ) -> Results {
        let op = Op::CallClosure(code, self.next_base());
        self.emit_call(NewInst::new(op, args).with_results(results).with_state(state))
    }

    /// Appends an [`Op::Profile`] for the indirect call that comes next: the functions that it has run,
    /// each with its share of the calls.
    pub fn profile(&mut self, callees: &[(Func, f64)], state: Option<State>) -> Inst {
        let pairs =
            callees.iter().map(|&(func, share)| [self.constant(func), self.constant(share)]);
        let args: Vec<Value> = pairs.flatten().collect();
        self.emit(NewInst::new(Op::Profile, &args).with_state(state))
    }

    /// Appends an [`Op::Host`] that touches the slots of its declaration.
    pub fn host(&mut self, host_op: HostOp, args: &[Value], state: Option<State>) -> Results {
        self.emit_call(NewInst::new(Op::Host(host_op, None), args).with_state(state))
    }

    /// Ends the block with a [tail call](crate::ir::Function::is_tail_call) and the `return` of its
    /// results. `op` is any call of a function; with slot 0 for its base, the callee reuses the slots too.
    pub fn tail_call(&mut self, op: Op, args: &[Value]) -> Inst {
        let types = self.function.result_types().to_vec();
        let call = NewInst::new(op, args);
        let call =
            self.emit(if matches!(op, Op::Call(..)) { call } else { call.with_results(&types) });
        self.edit(|editor| editor.set_tail_call(call, true));
        self.ret(&Vec::from_iter(self.function.results(call)));
        call
    }

    fn emit_call(&mut self, new: NewInst<'_>) -> Results {
        let inst = self.emit(new);
        self.function.results(inst)
    }

    fn next_base(&self) -> Slot {
        Slot::from_index(self.function.slots().count())
    }

    /// Ends the block with an [`Op::Jump`].
    pub fn jump(&mut self, target: Block, args: &[Value]) -> Inst {
        self.terminate(Op::Jump, &[], &[(target, args)])
    }

    /// Ends the block with an [`Op::Branch`] that passes no arguments;
    /// [`terminate`](Self::terminate) can pass some.
    pub fn branch(&mut self, condition: Value, if_true: Block, if_false: Block) -> Inst {
        self.terminate(Op::Branch, &[condition], &[(if_true, &[]), (if_false, &[])])
    }
}
