//! Copying blocks with all that they hold, within a function or from another.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{
    Block, Editor, Frame, FrameData, Function, Inst, NewInst, Op, Operand, Position, Recipe,
    Resume, Slot, SlotAccess, SlotOverride, State, StateData, Type, Value, Virtual,
};

/// Makes one copy of some blocks, and remembers what stands for what.
///
/// Each frame, recipe and state is copied once, so the copy shares what the original shared. The
/// tables are hashed because a copy must cost its own size, however large the function is.
#[derive(Debug)]
pub(crate) struct Copier<'a> {
    /// `None` for a copy within the edited function.
    source: Option<&'a Function>,
    base: Slot,
    caller: Option<State>,
    frequency_scale: Option<f32>,
    values: FxHashMap<Value, Value>,
    blocks: FxHashMap<Block, Block>,
    frames: FxHashMap<Frame, Frame>,
    recipes: FxHashMap<Recipe, Recipe>,
    states: FxHashMap<State, State>,
    names: FxHashMap<Virtual, Virtual>,
    host_ops: FxHashMap<Op, SlotOverride>,
}

impl Default for Copier<'_> {
    fn default() -> Self {
        Self::within()
    }
}

impl<'a> Copier<'a> {
    /// Starts another copy within the function, and keeps the memory unless clearing it would cost
    /// a small copy the size of a large one.
    pub(crate) fn restart(&mut self, frequency_scale: f32) {
        if self.values.capacity().max(self.states.capacity()) > 1024 {
            *self = Self::within();
        }
        self.frequency_scale = Some(frequency_scale);
        self.values.clear();
        self.blocks.clear();
        self.frames.clear();
        self.recipes.clear();
        self.states.clear();
    }

    /// Copies within the edited function. Values and blocks that are not copied stand for themselves.
    pub(crate) fn within() -> Self {
        Self {
            source: None,
            base: Slot::from_index(0),
            caller: None,
            frequency_scale: Some(1.0),
            values: FxHashMap::default(),
            blocks: FxHashMap::default(),
            frames: FxHashMap::default(),
            recipes: FxHashMap::default(),
            states: FxHashMap::default(),
            names: FxHashMap::default(),
            host_ops: FxHashMap::default(),
        }
    }

    /// Copies from a function that is called with its slot 0 at `base`. Its frames are chained onto
    /// the `caller`'s, and its states put off what that one does as well.
    pub(crate) fn of_callee(source: &'a Function, base: Slot, caller: Option<State>) -> Self {
        Self { source: Some(source), base, caller, ..Self::within() }
    }

    /// Multiplies the frequencies of the copies, or with `None` leaves them unstated.
    pub(crate) fn with_frequency_scale(self, frequency_scale: Option<f32>) -> Self {
        Self { frequency_scale, ..self }
    }

    /// Lets `new` stand for `old`. The parameters of a callee's entry must be given so.
    pub(crate) fn map_value(&mut self, old: Value, new: Value) {
        self.values.insert(old, new);
    }

    /// The copy of a block, or the block itself if there is none.
    pub(crate) fn block(&self, old: Block) -> Block {
        self.blocks.get(&old).copied().unwrap_or(old)
    }

    /// What stands for a value in the copy.
    pub(crate) fn value(&self, editor: &mut Editor<'_>, old: Value) -> Value {
        let old = if self.source.is_none() { editor.resolve(old) } else { old };
        if let Some(&new) = self.values.get(&old) {
            return new;
        }
        let constant = self.source.and_then(|source| source.as_const(old));
        constant.map_or(old, |constant| editor.constant(constant))
    }

    /// Copies blocks with their parameters, instructions and edges. A definition must come before
    /// its uses, as in reverse postorder. An edge enters the copy of its target if there is one, so
    /// give both successors of an instruction with an exception edge, which allow no second edge.
    /// A callee's `return` is left out, and its block unfinished.
    pub(crate) fn copy_blocks(&mut self, editor: &mut Editor<'_>, blocks: &[Block]) {
        for &old in blocks {
            self.copy_header(editor, old);
        }
        for &old in blocks {
            let new = self.block(old);
            let mut next = self.read(editor).first_inst(old);
            while let Some(inst) = next {
                if self.source.is_none_or(|source| source.op(inst) != Op::Return) {
                    self.copy_inst(editor, inst, Position::End(new));
                }
                next = self.read(editor).next_inst(inst);
            }
            for position in 0..self.read(editor).edges(old).len() {
                let source = self.read(editor);
                let edge = source.edges(old)[position];
                let (target, args) = (source.target(edge), source.edge_args(edge).into());
                let args = self.values(editor, args);
                editor.add_edge(new, self.block(target), &args);
            }
        }
    }

    /// Copies one instruction without its edges.
    pub(crate) fn copy_inst(&mut self, editor: &mut Editor<'_>, old: Inst, at: Position) -> Inst {
        let source = self.read(editor);
        let (op, state, origin) = (source.op(old), source.state_of(old), source.origin(old));
        let (args, results) = (source.args(old).into(), source.results(old));
        let types: SmallVec<[Type; 2]> = results.clone().map(|old| source.type_of(old)).collect();
        let (op, args) = (self.op(editor, op), self.values(editor, args));
        let state = state.map(|state| self.state(editor, state));
        let copy = NewInst::new(op, &args).with_results(&types).with_state(state);
        let new = editor.insert(at, copy.with_origin(origin));
        for (old, new) in results.zip(editor.results(new)) {
            self.define(editor, old, new);
        }
        new
    }

    fn read<'s>(&self, editor: &'s Editor<'_>) -> &'s Function
    where
        'a: 's,
    {
        self.source.unwrap_or(editor)
    }

    fn copy_header(&mut self, editor: &mut Editor<'_>, old: Block) {
        let new = editor.add_block();
        self.blocks.insert(old, new);
        let source = self.read(editor);
        let is_entry = old == source.entry();
        let frequency = source.frequency(old).zip(self.frequency_scale);
        if let Some(name) = source.block_name(old).filter(|_| !is_entry).map(str::to_owned) {
            editor.set_block_name(new, &name);
        }
        editor.set_frequency(new, frequency.map(|(own, scale)| (own * scale).min(f32::MAX)));
        let param_count = if is_entry { 0 } else { self.read(editor).params(old).len() };
        for position in 0..param_count {
            let param = self.read(editor).params(old)[position];
            let copy = editor.add_param(new, self.read(editor).type_of(param));
            self.define(editor, param, copy);
        }
    }

    fn define(&mut self, editor: &mut Editor<'_>, old: Value, new: Value) {
        self.values.insert(old, new);
        // A name that is only a number, as in a dump, says nothing that is worth a heap allocation.
        let name = self.read(editor).value_name(old).filter(|name| name.parse::<u32>().is_err());
        if let Some(name) = name.map(str::to_owned) {
            editor.set_value_name(new, &name);
        }
    }

    fn values(
        &self,
        editor: &mut Editor<'_>,
        mut values: SmallVec<[Value; 8]>,
    ) -> SmallVec<[Value; 8]> {
        values.iter_mut().for_each(|value| *value = self.value(editor, *value));
        values
    }

    fn slot(&self, slot: Slot) -> Slot {
        Slot::from_index(slot.index() + self.base.index())
    }

    fn op(&mut self, editor: &mut Editor<'_>, op: Op) -> Op {
        let Some(source) = self.source else { return op };
        match op {
            Op::PutStack(slot) => Op::PutStack(self.slot(slot)),
            Op::GetStack(slot, ty) => Op::GetStack(self.slot(slot), ty),
            Op::KillStack(slot) => Op::KillStack(self.slot(slot)),
            Op::GuardStack(slot, ty) => Op::GuardStack(self.slot(slot), ty),
            Op::Call(callee, base) => Op::Call(callee, self.slot(base)),
            Op::CallClosure(field, base) => Op::CallClosure(field, self.slot(base)),
            Op::CallIndirect(base) => Op::CallIndirect(self.slot(base)),
            Op::Host(host_op, access) => {
                let declared = editor.module().host_op(host_op).slots();
                if access.is_none() && (declared.is_none() || self.base.index() == 0) {
                    return op;
                }
                let access = access.map_or(declared, |access| source.slot_override(access));
                let shifted = self.host_ops.entry(op).or_insert_with(|| {
                    editor.add_slot_override(
                        SlotAccess::none()
                            .with_reads(access.reads().shifted(self.base))
                            .with_may_write(access.may_write().shifted(self.base))
                            .with_writes(access.writes().shifted(self.base)),
                    )
                });
                Op::Host(host_op, Some(*shifted))
            }
            _ => op,
        }
    }
}

/// Frame states.
impl Copier<'_> {
    /// What stands for a state in the copy.
    pub(crate) fn state(&mut self, editor: &mut Editor<'_>, old: State) -> State {
        if let Some(&new) = self.states.get(&old) {
            return new;
        }
        // The caller's entries come first: lists that begin alike share their memory.
        let outer = self.caller.map(|caller| editor.state(caller));
        let mut pending: SmallVec<[_; 32]> = outer.map_or(&[][..], |outer| outer.pending()).into();
        let mut bindings: SmallVec<[_; 16]> =
            outer.map_or(&[][..], |outer| outer.bindings()).into();
        let (outer_pending, outer_bindings) = (pending.len(), bindings.len());
        let data = self.read(editor).state(old);
        pending.extend_from_slice(data.pending());
        bindings.extend_from_slice(data.bindings());
        for (slot, operand) in &mut pending[outer_pending..] {
            (*slot, *operand) = (self.slot(*slot), self.operand(editor, *operand));
        }
        for (name, recipe) in &mut bindings[outer_bindings..] {
            (*name, *recipe) = (self.name(editor, *name), self.recipe(editor, *recipe));
        }
        let frame = self.frames_of(editor, old);
        let data = StateData::new(frame).with_pending(&pending).with_bindings(&bindings);
        let is_same = self.source.is_none() && editor.state(old) == data;
        let new = if is_same { old } else { editor.add_state(data) };
        self.states.insert(old, new);
        new
    }

    /// Copies the frames of a state that are not yet copied, outermost first. Returns the innermost.
    fn frames_of(&mut self, editor: &mut Editor<'_>, state: State) -> Frame {
        let source = self.read(editor);
        let innermost = source.state(state).frame();
        let missing = source.frames(state).take_while(|frame| !self.frames.contains_key(frame));
        for old in missing.collect::<SmallVec<[Frame; 4]>>().into_iter().rev() {
            let new = self.frame(editor, old);
            self.frames.insert(old, new);
        }
        self.frames[&innermost]
    }

    fn frame(&mut self, editor: &mut Editor<'_>, old: Frame) -> Frame {
        let data = self.read(editor).frame(old);
        let outermost = self.caller.map(|caller| editor.state(caller).frame());
        let parent = data.parent().map(|parent| self.frames[&parent]).or(outermost);
        let mut values: SmallVec<[Operand; 8]> = data.values().into();
        values.iter_mut().for_each(|operand| *operand = self.operand(editor, *operand));
        let Some(source) = self.source else {
            let data = editor.frame(old);
            let is_same = data.parent() == parent && data.values() == &values[..];
            return if is_same { old } else { editor.vary_frame(old, parent, &values) };
        };
        let data = source.frame(old);
        let resume = match data.resume() {
            Resume::After { results, handler } => {
                Resume::After { results: results.map(|slot| self.slot(slot)), handler }
            }
            before => before,
        };
        editor.add_frame(
            FrameData::new(data.token())
                .with_resume(resume)
                .with_parent(parent)
                .with_base(self.slot(data.base()))
                .with_values(&values)
                .with_live(&data.live().shifted(self.base)),
        )
    }

    fn recipe(&mut self, editor: &mut Editor<'_>, old: Recipe) -> Recipe {
        if let Some(&new) = self.recipes.get(&old) {
            return new;
        }
        let mut operands: SmallVec<[Operand; 8]> =
            self.read(editor).recipe(old).operands().collect();
        operands.iter_mut().for_each(|operand| *operand = self.operand(editor, *operand));
        let data = self.read(editor).recipe(old);
        let is_same = self.source.is_none() && data.operands().eq(operands.iter().copied());
        let new = match is_same {
            true => old,
            false => editor.add_recipe(data.with_operands(&operands, &mut SmallVec::new())),
        };
        self.recipes.insert(old, new);
        new
    }

    fn operand(&mut self, editor: &mut Editor<'_>, operand: Operand) -> Operand {
        match operand {
            Operand::Virtual(name) => Operand::Virtual(self.name(editor, name)),
            _ => operand.map(|value| self.value(editor, value)),
        }
    }

    /// A name means something only within a state, so a copy in the same function may keep it.
    fn name(&mut self, editor: &mut Editor<'_>, old: Virtual) -> Virtual {
        match self.source {
            Some(_) => *self.names.entry(old).or_insert_with(|| editor.add_virtual()),
            None => old,
        }
    }
}
