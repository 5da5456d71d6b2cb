//! Copying blocks with all that they hold, within a function or from another.

use std::mem::take;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{
    Block, Editor, Entity, Frame, FrameData, Function, HeldValues, Inst, NewInst, Op, Operand,
    Position, Recipe, Resume, SideTable, Slot, SlotAccess, SlotOverride, State, StateData, Type,
    Value, Virtual,
};
use crate::tables::wipe;

/// The copy of each original. Clearing costs only the entries, so that a copy costs its own size
/// however large the function is.
#[derive(Debug)]
struct Copies<T: Entity> {
    of: SideTable<T, Option<T>>,
    filled: Vec<T>,
}

impl<T: Entity> Default for Copies<T> {
    fn default() -> Self {
        Self { of: SideTable::new(), filled: Vec::new() }
    }
}

impl<T: Entity> Copies<T> {
    #[inline]
    fn get(&self, old: T) -> Option<T> {
        self.of[old]
    }

    #[inline]
    fn set(&mut self, old: T, copy: T) -> T {
        self.of[old] = Some(copy);
        self.filled.push(old);
        copy
    }

    fn clear(&mut self) {
        self.filled.drain(..).for_each(|old| self.of[old] = None);
    }
}

/// The memory of a [`Copier`], kept for the next.
#[derive(Debug, Default)]
pub(crate) struct CopyTables {
    values: Copies<Value>,
    blocks: Copies<Block>,
    frames: Copies<Frame>,
    recipes: Copies<Recipe>,
    states: Copies<State>,
    names: Copies<Virtual>,
    host_ops: FxHashMap<Op, SlotOverride>,
    held: HeldValues,
    /// The latest copy of each frame within the function. It outlives its copier, so that the exits of
    /// many blocks can go on sharing one frame.
    latest_frames: SideTable<Frame, Option<Frame>>,
    // The lists of the instruction, state or frame that is being copied.
    args: Vec<Value>,
    pending: Vec<(Slot, Operand)>,
    bindings: Vec<(Virtual, Recipe)>,
    operands: Vec<Operand>,
}

impl CopyTables {
    /// Says which values a copy [within](Copier::within) the function may replace. Frames and recipes
    /// that hold none are shared with the copy, unread. Call it again, with the same values, before
    /// copying states that have been made since.
    pub(crate) fn track(&mut self, function: &Function, is_tracked: impl Fn(Value) -> bool) {
        self.held.update(function, is_tracked);
    }

    /// Forgets the function and the tracked values.
    pub(crate) fn untrack(&mut self) {
        self.held.clear();
        self.latest_frames.clear();
    }

    pub(crate) fn held(&self) -> &HeldValues {
        &self.held
    }
}

/// Makes one copy of some blocks, and remembers what stands for what.
///
/// Each frame, recipe and state is copied once, so the copy shares what the original shared.
#[derive(Debug)]
pub(crate) struct Copier<'a> {
    /// `None` for a copy within the edited function.
    source: Option<&'a Function>,
    /// The call that a callee's body takes the place of.
    call: Option<Inst>,
    base: Slot,
    caller: Option<State>,
    frequency_scale: Option<f32>,
    tables: &'a mut CopyTables,
}

/// The name for a copy of something with this name. Numbers that the printer gave are not kept.
pub(crate) fn chosen_name(name: Option<&str>) -> Option<String> {
    let is_numbered = |name: &str| name.strip_prefix('b').unwrap_or(name).parse::<u32>().is_ok();
    name.filter(|name| !is_numbered(name)).map(str::to_owned)
}

impl<'a> Copier<'a> {
    /// Copies within the edited function. Values and blocks that are not copied stand for themselves.
    /// Those that are copied or mapped must be [tracked](CopyTables::track).
    pub(crate) fn within(tables: &'a mut CopyTables) -> Self {
        tables.values.clear();
        tables.blocks.clear();
        tables.frames.clear();
        tables.recipes.clear();
        tables.states.clear();
        tables.names.clear();
        wipe(&mut tables.host_ops);
        let base = Slot::from_index(0);
        Self { source: None, call: None, base, caller: None, frequency_scale: Some(1.0), tables }
    }

    /// Copies from a function that `call` calls with its slot 0 at `base`. Its frames are chained onto
    /// the `caller`'s, and its states also get that state's pending stores and recipes.
    pub(crate) fn of_callee(
        tables: &'a mut CopyTables,
        source: &'a Function,
        call: Inst,
        base: Slot,
        caller: Option<State>,
    ) -> Self {
        Self { source: Some(source), call: Some(call), base, caller, ..Self::within(tables) }
    }

    /// Multiplies the frequencies of the copies, or with `None` leaves them unstated.
    pub(crate) fn with_frequency_scale(self, frequency_scale: Option<f32>) -> Self {
        Self { frequency_scale, ..self }
    }

    /// Lets `new` stand for `old`. Each parameter of a callee's entry must be mapped in this way.
    pub(crate) fn map_value(&mut self, old: Value, new: Value) {
        self.tables.values.set(old, new);
    }

    /// The copy of a block, or the block itself if there is none.
    pub(crate) fn block(&self, old: Block) -> Block {
        self.tables.blocks.get(old).unwrap_or(old)
    }

    /// What stands for a value in the copy.
    pub(crate) fn value(&self, editor: &mut Editor<'_>, old: Value) -> Value {
        let old = if self.source.is_none() { editor.resolve(old) } else { old };
        if let Some(new) = self.tables.values.get(old) {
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
                let edge = self.read(editor).edges(old)[position];
                let target = self.block(self.read(editor).target(edge));
                self.copy_args(editor, |source| source.edge_args(edge));
                editor.add_edge(new, target, &self.tables.args);
            }
        }
    }

    /// Copies one instruction without its edges.
    pub(crate) fn copy_inst(&mut self, editor: &mut Editor<'_>, old: Inst, at: Position) -> Inst {
        let source = self.read(editor);
        let (op, state, origin) = (source.op(old), source.state_of(old), source.origin(old));
        let is_tail_call = source.is_tail_call(old);
        let (results, mut types) = (source.results(old), SmallVec::<[Type; 4]>::new());
        results.clone().for_each(|old| types.push(source.type_of(old)));
        let op = self.op(editor, op);
        let state = state.map(|state| self.state(editor, state));
        self.copy_args(editor, |source| source.args(old));
        let copy = NewInst::new(op, &self.tables.args).with_state(state);
        let copy = copy.made_from(editor, self.call.unwrap_or(old)).with_origin(origin);
        let new = editor.insert_checked(at, copy, &types);
        if is_tail_call {
            editor.set_tail_call(new, true);
        }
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
        self.tables.blocks.set(old, new);
        let source = self.read(editor);
        let is_entry = old == source.entry();
        let frequency = source.frequency(old).zip(self.frequency_scale);
        if let Some(name) = chosen_name(source.block_name(old).filter(|_| !is_entry)) {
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
        self.tables.values.set(old, new);
        if let Some(name) = chosen_name(self.read(editor).value_name(old)) {
            editor.set_value_name(new, &name);
        }
    }

    /// Leaves in `tables.args` what stands for some values of the source.
    fn copy_args(&mut self, editor: &mut Editor<'_>, of: impl FnOnce(&Function) -> &[Value]) {
        let mut args = take(&mut self.tables.args);
        of(self.read(editor)).clone_into(&mut args);
        args.iter_mut().for_each(|arg| *arg = self.value(editor, *arg));
        self.tables.args = args;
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
            Op::ReleaseStack(slot) => Op::ReleaseStack(self.slot(slot)),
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
                let shifted = self.tables.host_ops.entry(op).or_insert_with(|| {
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
        if let Some(new) = self.tables.states.get(old) {
            return new;
        }
        // The caller's entries come first: lists that begin alike share their memory.
        let outer = self.caller.map(|caller| editor.state(caller));
        let (mut pending, mut bindings) =
            (take(&mut self.tables.pending), take(&mut self.tables.bindings));
        outer.map_or(&[][..], |outer| outer.pending()).clone_into(&mut pending);
        outer.map_or(&[][..], |outer| outer.bindings()).clone_into(&mut bindings);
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
        let new = if is_same { old } else { editor.add_checked_state(data) };
        (self.tables.pending, self.tables.bindings) = (pending, bindings);
        self.tables.states.set(old, new)
    }

    /// Copies the frames of a state that are not yet copied, outermost first. Returns the innermost.
    fn frames_of(&mut self, editor: &mut Editor<'_>, state: State) -> Frame {
        let source = self.read(editor);
        let innermost = source.state(state).frame();
        let is_missing = |frame: &Frame| self.tables.frames.get(*frame).is_none();
        let missing: SmallVec<[Frame; 32]> = match self.source {
            Some(_) => source.frames(state).take_while(is_missing).collect(),
            None => self.tables.held.frames(source, state).take_while(is_missing).collect(),
        };
        for old in missing.into_iter().rev() {
            let new = match self.source {
                Some(source) => self.callee_frame(editor, source, old),
                None => self.own_frame(editor, old),
            };
            self.tables.frames.set(old, new);
        }
        self.copied(innermost)
    }

    /// A frame that needs no copy stands for itself.
    fn copied(&self, frame: Frame) -> Frame {
        self.tables.frames.get(frame).unwrap_or(frame)
    }

    /// Leaves in `tables.operands` what stands for the values of a frame.
    fn copy_operands(&mut self, editor: &mut Editor<'_>, old: Frame) {
        let mut values = take(&mut self.tables.operands);
        self.read(editor).frame(old).values().clone_into(&mut values);
        values.iter_mut().for_each(|operand| *operand = self.operand(editor, *operand));
        self.tables.operands = values;
    }

    /// The frame itself or its latest copy, if either has the right contents, or else a new copy.
    fn own_frame(&mut self, editor: &mut Editor<'_>, old: Frame) -> Frame {
        let parent = editor.frame(old).parent().map(|parent| self.copied(parent));
        let fits = |&frame: &Frame| {
            let data = editor.frame(frame);
            data.parent() == parent
                && self.tables.held.in_frame(old).iter().all(|&(position, value)| {
                    let wanted = self.tables.values.get(value).unwrap_or(value);
                    data.values()[position as usize].value() == Some(wanted)
                })
        };
        if let Some(frame) = [old].into_iter().chain(self.tables.latest_frames[old]).find(fits) {
            return frame;
        }
        self.copy_operands(editor, old);
        *self.tables.latest_frames[old].insert(editor.vary_frame(
            old,
            parent,
            &self.tables.operands,
        ))
    }

    fn callee_frame(&mut self, editor: &mut Editor<'_>, source: &Function, old: Frame) -> Frame {
        let data = source.frame(old);
        let outermost = self.caller.map(|caller| editor.state(caller).frame());
        let parent = data.parent().map(|parent| self.copied(parent)).or(outermost);
        self.copy_operands(editor, old);
        let resume = match data.resume() {
            Resume::After { results, handler } => {
                Resume::After { results: results.map(|slot| self.slot(slot)), handler }
            }
            other => other,
        };
        editor.add_frame(
            FrameData::new(data.token())
                .with_resume(resume)
                .with_parent(parent)
                .with_base(self.slot(data.base()))
                .with_values(&self.tables.operands)
                .with_live(&data.live().shifted(self.base)),
        )
    }

    fn recipe(&mut self, editor: &mut Editor<'_>, old: Recipe) -> Recipe {
        if let Some(new) = self.tables.recipes.get(old) {
            return new;
        }
        if self.source.is_none() && self.tables.held.in_recipe(old).is_empty() {
            return old;
        }
        let mut operands: SmallVec<[Operand; 32]> =
            self.read(editor).recipe(old).operands().collect();
        operands.iter_mut().for_each(|operand| *operand = self.operand(editor, *operand));
        let data = self.read(editor).recipe(old);
        let is_same = self.source.is_none() && data.operands().eq(operands.iter().copied());
        let new = match is_same {
            true => old,
            false => editor.add_recipe(data.with_operands(&operands, &mut SmallVec::new())),
        };
        self.tables.recipes.set(old, new)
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
            Some(_) => {
                let names = &mut self.tables.names;
                names.get(old).unwrap_or_else(|| names.set(old, editor.add_virtual()))
            }
            None => old,
        }
    }
}
