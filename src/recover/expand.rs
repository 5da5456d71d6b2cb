//! One exit's recovery as a function of the IR, which a back end compiles when the exit is hot.
//!
//! ```text
//! guard %ok before 7($p) pending [s0 = $b]        func @f(%x: i64) {
//!   where [$p = new Cell { v = %x },                %p = new Cell
//!          $b = box int %x]                  =>     %b = box int %x
//!                                                   store Cell.v %p, %x
//!                                                   put_stack s0 %b
//!                                                   exit before 7(%p)
//! ```
//!
//! It runs [`Recovery`] against a host that emits an instruction for each step, so the two cannot disagree.
//! Only a choice depends on a value, so each combination of options gets a block of its own.

use rustc_hash::FxHashMap;

use super::tables::{Part, Plan, Source};
use super::{Rebuild, Recovered, Recovery, Tables};
use crate::ir::{
    Block, Cond, Const, Editor, Error, Field, FrameData, Function, Layout, Module, NewInst, Op,
    Operand, Position, Repr, Resume, State, StateData, Tag, Type, Value,
};

/// The most combinations of options that an expanded exit may have.
const MAX_CASES: usize = 16;
/// The most recipes of an expanded exit. The frames of the guards after its allocations take space
/// quadratic in their number.
const MAX_RECIPES: usize = 512;

impl Tables {
    /// A function that does all that recovery does at this state, and makes the pending stores. It takes
    /// the state's [inputs](Self::inputs), which have these types, and ends in an `exit` with only the frames.
    ///
    /// In a module that counts, it takes over what the state owns, and its `exit` owns one reference for
    /// each value of a frame. With a `failure_token`, `new` may give null: a guard follows each, and exits
    /// to an empty frame with that token, owning all that the function holds.
    ///
    /// Gives `None` if the state has more than 512 recipes or 16 combinations of options, if it has a sparse
    /// array, whose code would be as long as the array, or if it takes part in a [handover](Resume::Handover).
    pub fn expand(
        &self,
        module: &Module,
        state: State,
        name: &str,
        types: &[Type],
        failure_token: Option<u64>,
    ) -> Result<Option<Function>, Error> {
        let inputs = self.inputs(state);
        let exit = self.exit(state).filter(|_| types.len() == inputs.len());
        let exit =
            exit.ok_or_else(|| Error::new(format!("{state} is no exit with such inputs")))?;
        types.iter().try_for_each(|&ty| module.check_type(ty))?;
        let mut frames = self.frames_from(exit.frame);
        let mut plans = exit.bindings.of(&self.bindings).iter().map(|it| self.plans[it.1 as usize]);
        if plans.len() > MAX_RECIPES
            || frames.any(|frame| self.frames[frame as usize].resume == Resume::Handover)
            || plans.any(|plan| matches!(plan, Plan::Handed(..)))
        {
            return Ok(None);
        }
        let mut function = Function::new(name, types, &[]);
        let params = function.params(function.entry()).to_vec();
        let param_of = |source| match source {
            Source::Input(value, _) => inputs.binary_search(&value).ok().map(|at| params[at]),
            _ => None,
        };

        let mut selectors = Vec::new();
        for &(_, plan) in exit.bindings.of(&self.bindings) {
            match self.plans[plan as usize] {
                Plan::Choice(selector, options) => selectors
                    .extend(param_of(selector).map(|it| (it, options.of(&self.sources).len()))),
                Plan::Object { parts, .. }
                    if matches!(parts.of(&self.parts), [(Part::Sparse { .. }, _), ..]) =>
                {
                    return Ok(None);
                }
                _ => {}
            }
        }
        selectors.sort_unstable_by_key(|&(selector, count)| (selector, std::cmp::Reverse(count)));
        selectors.dedup_by_key(|entry| entry.0);
        // A branch on a `bool` has two arms, even if the choice has one option.
        let arms = |&(selector, count): &(Value, usize)| match function.repr(selector) {
            Repr::Bool => 2,
            _ => count,
        };
        if selectors.iter().map(arms).fold(1, usize::saturating_mul) > MAX_CASES {
            return Ok(None);
        }

        let mut editor = Editor::new(&mut function, module);
        editor.set_counted(module.counts_references());
        let owned = exit.owned.of(&self.owned).iter().filter_map(|&source| param_of(source));
        let (owned, mut recovery) = (Vec::from_iter(owned), Recovery::new());
        for (block, chosen) in split_cases(&mut editor, &selectors) {
            let mut writer = Writer::new(&mut editor, block, chosen, &owned, failure_token);
            // Choices that share a selector may have different numbers of options.
            match recovery.recover(self, state, |position, _| params[position], &mut writer) {
                Ok(recovered) => writer.publish(recovered),
                Err(error) => return if selectors.is_empty() { Err(error) } else { Ok(None) },
            }
        }
        editor.finish().map(|()| Some(function))
    }
}

/// Branches on each selector, which comes with its number of options. Gives the block of each
/// combination.
fn split_cases(
    editor: &mut Editor<'_>,
    selectors: &[(Value, usize)],
) -> Vec<(Block, FxHashMap<Value, usize>)> {
    let mut cases = vec![(editor.entry(), FxHashMap::default())];
    for &(selector, count) in selectors {
        let (op, options) = match editor.repr(selector) {
            Repr::Bool => (Op::Branch, vec![1, 0]),
            _ => (Op::Switch, (0..count).collect()),
        };
        for (block, chosen) in std::mem::take(&mut cases) {
            editor.insert(Position::End(block), NewInst::new(op, &[selector]));
            for &option in &options {
                let (arm, mut chosen) = (editor.add_block(), chosen.clone());
                editor.add_edge(block, arm, &[]);
                chosen.insert(selector, option);
                cases.push((arm, chosen));
            }
        }
    }
    cases
}

/// Appends the recovery of one combination of options to a block.
struct Writer<'a, 'f> {
    editor: &'a mut Editor<'f>,
    block: Block,
    /// The option that each selector has here.
    chosen: FxHashMap<Value, usize>,
    failure_token: Option<u64>,
    /// The references that the function holds and has not placed yet, in the order that it got them.
    held: Vec<Value>,
    /// How many of the entries of `held` are left, for each value.
    spare: FxHashMap<Value, usize>,
    /// The payload of each box of an object. The two share their references.
    unboxed: FxHashMap<Value, Value>,
}

impl<'a, 'f> Writer<'a, 'f> {
    fn new(
        editor: &'a mut Editor<'f>,
        block: Block,
        chosen: FxHashMap<Value, usize>,
        owned: &[Value],
        failure_token: Option<u64>,
    ) -> Self {
        let (held, spare, unboxed) = Default::default();
        let mut writer = Self { editor, block, chosen, failure_token, held, spare, unboxed };
        owned.iter().for_each(|&value| writer.hold(value));
        writer
    }

    fn emit(&mut self, op: Op, args: &[Value]) {
        self.editor.insert(Position::End(self.block), NewInst::new(op, args));
    }

    fn emit_value(&mut self, op: Op, args: &[Value]) -> Value {
        self.editor.insert_value(Position::End(self.block), NewInst::new(op, args))
    }

    fn may_be_counted(&self, value: Value) -> bool {
        self.editor.module().may_be_counted(self.editor.type_of(value))
    }

    fn hold(&mut self, value: Value) {
        if self.may_be_counted(value) {
            self.held.push(value);
            *self.spare.entry(value).or_default() += 1;
        }
    }

    /// Uses up a reference that the function holds, and says whether there was one.
    fn take_spare(&mut self, value: Value) -> bool {
        let spare = self.spare.get_mut(self.unboxed.get(&value).unwrap_or(&value));
        spare.filter(|spare| **spare > 0).map(|spare| *spare -= 1).is_some()
    }

    /// Provides the reference that a store of the value consumes: one that the function holds, or
    /// else a `retain`.
    fn give(&mut self, value: Value) {
        if self.may_be_counted(value) && !self.take_spare(value) {
            self.emit(Op::Retain, &[value]);
        }
    }

    /// Emits the guard after a `new` that may fail. No object has been filled yet, so releasing
    /// what the function holds frees all that it has made.
    fn exit_if_null(&mut self, object: Value, token: u64) {
        let mut left = self.spare.clone();
        let is_left =
            |value: &Value| left.get_mut(value).filter(|it| **it > 0).map(|it| *it -= 1).is_some();
        let owned = Vec::from_iter(self.held.iter().copied().filter(is_left));
        let frame = self.editor.add_frame(FrameData::new(token));
        let state = self.editor.add_state(StateData::new(frame));
        let (state, null) =
            (self.editor.add_state_owning(state, &owned), self.editor.constant(Const::Null));
        let is_made = [self.emit_value(Op::Compare(Cond::Ne), &[object, null])];
        let guard = NewInst::new(Op::Guard(true), &is_made).with_state(state);
        self.editor.insert(Position::End(self.block), guard);
    }

    /// Emits the pending stores, the locks, the releases and the `exit`. Nothing is released until
    /// every place has its reference, since a value may borrow from a slot.
    fn publish(mut self, recovered: Recovered<'_, Value>) {
        let in_frames = Vec::from_iter(recovered.frames().flat_map(|it| it.values()).copied());
        in_frames.iter().for_each(|&value| self.give(value));
        recovered.pending().iter().for_each(|&(_, value)| self.give(value));
        for &(slot, value) in recovered.pending() {
            if self.editor.is_counted() {
                self.emit(Op::ReleaseStack(slot), &[]);
            }
            self.emit(Op::PutStack(slot), &[value]);
        }
        for &(enter, object) in recovered.locks() {
            self.emit(Op::Host(enter, None), &[object]);
        }
        for value in std::mem::take(&mut self.held) {
            if self.take_spare(value) {
                self.emit(Op::Release, &[value]);
            }
        }

        let innermost = recovered.frames().fold(None, |parent, frame| {
            let values = Vec::from_iter(frame.values().iter().map(|&value| Operand::Value(value)));
            let data = FrameData::new(frame.token()).with_resume(frame.resume());
            let data = data.with_parent(parent).with_base(frame.base()).with_live(frame.live());
            Some(self.editor.add_frame(data.with_values(&values)))
        });
        let state = self.editor.add_state(StateData::new(innermost.expect("a state has a frame")));
        let owned = Vec::from_iter(in_frames.into_iter().filter(|&it| self.may_be_counted(it)));
        let state = self.editor.add_state_owning(state, &owned);
        self.editor
            .insert(Position::End(self.block), NewInst::new(Op::Exit, &[]).with_state(state));
    }
}

impl Rebuild for Writer<'_, '_> {
    type Value = Value;

    fn constant(&mut self, constant: Const) -> Value {
        let value = self.editor.constant(constant);
        // An exit cannot own a constant, so a counted one needs a name.
        let ty = self.editor.type_of(value);
        if self.may_be_counted(value) { self.emit_value(Op::Assume(ty), &[value]) } else { value }
    }

    fn selector(&mut self, value: Value) -> usize {
        match self.editor.as_const(value) {
            Some(Const::Bool(truth)) => truth.into(),
            Some(constant) => constant.as_int().map_or(usize::MAX, |number| number as usize),
            None => self.chosen.get(&value).copied().unwrap_or(usize::MAX),
        }
    }

    fn boxed(&mut self, tag: Tag, payload: Value) -> Value {
        let boxed = self.emit_value(Op::Box(tag), &[payload]);
        if self.editor.repr(payload) == Repr::Ref {
            self.unboxed.insert(boxed, payload);
        }
        boxed
    }

    fn boxed_pair(&mut self, tag: Tag, words: [Value; 2]) -> Option<Value> {
        let boxed = self.emit_value(Op::BoxPair(tag), &words);
        if self.editor.repr(words[0]) == Repr::Ref {
            self.unboxed.insert(boxed, words[0]);
        }
        Some(boxed)
    }

    fn allocate(&mut self, layout: Layout, required: &[Value]) -> Value {
        required.iter().for_each(|&value| self.give(value));
        let object = self.emit_value(Op::New(layout), required);
        if let Some(token) = self.failure_token {
            self.exit_if_null(object, token);
        }
        self.hold(object);
        object
    }

    fn set_field(&mut self, object: Value, field: Field, value: Value) {
        self.give(value);
        self.emit(Op::Store(field), &[object, value]);
    }

    fn add_field(&mut self, object: Value, field: Field, value: Value) {
        self.give(value);
        self.emit(Op::AddField(field), &[object, value]);
    }

    fn set_element(&mut self, object: Value, field: Field, index: usize, value: Value) {
        self.give(value);
        let index = self.editor.constant(index as i64);
        self.emit(Op::StoreElement(field), &[object, index, value]);
    }

    fn freeze(&mut self, object: Value) {
        self.emit(Op::Freeze, &[object]);
    }
}
