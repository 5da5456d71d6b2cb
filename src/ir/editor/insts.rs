//! Inserting, moving, changing and removing instructions.

use super::{Editor, check_room};
use crate::ir::error::ensure;
use crate::ir::function::{InstData, StoredDef};
use crate::ir::list::Span;
use crate::ir::{
    Block, Error, Function, Inst, Op, Origin, Place, ResultTypes, SlotAccess, SlotOverride, State,
    Type, Value, check_signature,
};
use crate::tables::Frugal;

/// A place for an instruction. Several inserted `Before` one, or at the `End`, keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// Just before an instruction.
    Before(Inst),
    /// Just after an instruction.
    After(Inst),
    /// First in a block.
    Start(Block),
    /// Last in a block.
    End(Block),
}

/// An instruction to insert.
#[derive(Clone, Copy, Debug)]
pub struct NewInst<'a> {
    op: Op,
    args: &'a [Value],
    results: Option<&'a [Type]>,
    state: Option<State>,
    pub(in crate::ir) origin: Option<Origin>,
    made_from: Option<Inst>,
}

impl<'a> NewInst<'a> {
    /// An operation on these arguments.
    #[inline]
    pub fn new(op: Op, args: &'a [Value]) -> Self {
        Self { op, args, results: None, state: None, origin: None, made_from: None }
    }

    /// Sets its frame state.
    #[inline]
    pub fn with_state(self, state: impl Into<Option<State>>) -> Self {
        Self { state: state.into(), ..self }
    }

    /// Sets the host's label.
    #[inline]
    pub fn with_origin(self, origin: impl Into<Option<Origin>>) -> Self {
        Self { origin: origin.into(), ..self }
    }

    /// Says which instruction it is [made from](Function::made_from), and takes the host's label from that.
    #[inline]
    pub fn made_from(self, function: &Function, earlier: impl Into<Option<Inst>>) -> Self {
        let made_from = earlier.into();
        Self { made_from, origin: made_from.and_then(|inst| function.origin(inst)), ..self }
    }

    /// States the types of its results, which otherwise follow from the operation and the
    /// arguments. Those of `call_closure` and `call_indirect` must be stated.
    #[inline]
    pub fn with_results(self, results: &'a [Type]) -> Self {
        Self { results: Some(results), ..self }
    }
}

/// Instructions.
impl Editor<'_> {
    /// Inserts an instruction. One that ends a block gets its edges from [`add_edge`](Self::add_edge).
    pub fn insert(&mut self, position: Position, new: NewInst<'_>) -> Inst {
        let mut types = ResultTypes::new();
        match self.check_new(new, &mut types) {
            Ok(()) => self.insert_checked(position, new, &types),
            Err(error) => {
                self.fail(error.at(Place::Inst(Inst::from_index(self.inst_bound()))));
                self.insert_checked(position, NewInst::new(Op::Unreachable, &[]), &[])
            }
        }
    }

    /// Inserts an instruction that is known to be well formed and to have results of these types,
    /// such as the copy of another.
    pub(in crate::ir) fn insert_checked(
        &mut self,
        position: Position,
        new: NewInst<'_>,
        types: &[Type],
    ) -> Inst {
        let room = check_room::<Inst>(self.inst_bound())
            .and_then(|()| check_room::<Value>(self.value_bound() + types.len()));
        if !self.allows(room) {
            return Inst::from_index(0);
        }
        let inst = self.brand.issue(self.inst_bound());
        let first = self.value_bound() as u32;
        for &ty in types {
            self.function.push_value(ty, StoredDef::Result(inst));
        }
        self.function.insts.add(InstData {
            op: new.op,
            args: Span::new(&mut self.function.use_pool, new.args),
            results: first..first + types.len() as u32,
            state: new.state,
            origin: new.origin,
            block: None,
            prev: None,
            next: None,
        });
        if let Some(lineage) = &mut self.function.lineage {
            lineage[inst] = new.made_from;
        }
        self.note_uses(0..0);
        self.function.inst_topics.add(0);
        self.note_op(inst, new.op);
        self.link(inst, position);
        inst
    }

    /// Inserts an instruction that has a result, and returns the first.
    #[inline]
    pub fn insert_value(&mut self, position: Position, new: NewInst<'_>) -> Value {
        let inst = self.insert(position, new);
        self.result(inst).unwrap_or_else(|| {
            self.fail(
                Error::new(format!("`{}` has no result", new.op.name())).at(Place::Inst(inst)),
            );
            self.constant(false)
        })
    }

    #[inline]
    fn check_new(&self, new: NewInst<'_>, types: &mut ResultTypes) -> Result<(), Error> {
        check_signature(self.module, self, new.op, new.args, types)?;
        self.check_state(new.state)?;
        if let Some(stated) = new.results {
            stated.iter().try_for_each(|&ty| self.module.check_type(ty))?;
            check_results(new.op, types, stated.iter().copied())?;
            *types = stated.into();
        }
        Ok(())
    }

    /// Updates the function's summary of its operations, such as its topics, for one that is being
    /// added.
    #[inline]
    fn note_op(&mut self, inst: Inst, op: Op) {
        self.function.topics |= op.topics();
        self.function.inst_topics[inst.index()] = op.topics();
        let count = match op {
            Op::Host(host_op, None) => self.module.host_op(host_op).slots().extent(),
            _ => op
                .slot()
                .map(|slot| slot.index() + 1)
                .or(op.callee_base().map(|base| base.index()))
                .unwrap_or(0),
        };
        self.cover_slots(count);
    }

    /// The block and the two neighbours of a position.
    #[inline]
    fn locate(&self, position: Position) -> Result<(Block, Option<Inst>, Option<Inst>), Error> {
        Ok(match position {
            Position::Before(inst) => (self.check_inst(inst)?, self.prev_inst(inst), Some(inst)),
            Position::After(inst) => (self.check_inst(inst)?, Some(inst), self.next_inst(inst)),
            Position::Start(block) => {
                self.check_block(block).map(|()| (block, None, self.first_inst(block)))?
            }
            Position::End(block) => {
                self.check_block(block).map(|()| (block, self.last_inst(block), None))?
            }
        })
    }

    #[inline]
    fn link(&mut self, inst: Inst, position: Position) {
        let (block, prev, next) = match self.locate(position) {
            Ok(place) => place,
            Err(error) => return self.fail(error),
        };
        self.function.insts[inst].block = Some(block);
        self.connect(block, prev, Some(inst));
        self.connect(block, Some(inst), next);
        self.function.inst_count += 1;
        self.function.version += 1;
        self.function.cfg_version += u64::from(next.is_none());
    }

    /// Makes two instructions of a block neighbours; `None` is the block's start or end.
    #[inline]
    pub(super) fn connect(&mut self, block: Block, prev: Option<Inst>, next: Option<Inst>) {
        match prev {
            Some(prev) => self.function.insts[prev].next = next,
            None => self.function.blocks[block].first = next,
        }
        match next {
            Some(next) => self.function.insts[next].prev = prev,
            None => self.function.blocks[block].last = prev,
        }
    }

    /// Removes an instruction and, if it ends its block, the block's edges. Its results must
    /// have been replaced, or be unused.
    #[inline]
    pub fn remove(&mut self, inst: Inst) {
        let block = match self.check_inst(inst) {
            Ok(block) => block,
            Err(error) => return self.fail(error),
        };
        let (prev, next) = (self.prev_inst(inst), self.next_inst(inst));
        if next.is_none() {
            self.function.blocks[block].edges.clear();
            self.function.cfg_version += 1;
        }
        self.connect(block, prev, next);
        self.function.insts[inst].block = None;
        self.function.inst_count -= 1;
        self.function.version += 1;
    }

    /// Removes an instruction, and replaces its results with these values. An exception edge goes
    /// with it, and the block then jumps to the normal successor.
    #[inline]
    pub fn fold(&mut self, inst: Inst, values: &[Value]) {
        if !self.allows(self.check_fold(inst, values)) {
            return;
        }
        self.results(inst).zip(values).for_each(|(result, &value)| self.replace(result, value));
        self.remove_handler(inst);
        self.remove(inst);
    }

    #[inline]
    fn check_fold(&self, inst: Inst, values: &[Value]) -> Result<(), Error> {
        self.check_inst(inst)?;
        let count = self.results(inst).len();
        ensure!(count == values.len(), "{inst} has {count} results, not {}", values.len());
        Ok(())
    }

    /// Moves an instruction that does not end its block.
    pub fn move_to(&mut self, inst: Inst, position: Position) {
        if self.allows(self.check_inst(inst).map(drop)) {
            self.remove(inst);
            self.link(inst, position);
        }
    }

    /// Changes an instruction's operation and arguments. It keeps its results, which must still
    /// have the right number and representations, with their types.
    pub fn rewrite(&mut self, inst: Inst, op: Op, args: &[Value]) {
        let mut types = ResultTypes::new();
        let checked = self.check_inst(inst).and_then(|_| {
            check_signature(self.module, self, op, args, &mut types)?;
            check_results(op, &types, self.results(inst).map(|result| self.type_of(result)))
        });
        if !self.allows(checked.map_err(|error| error.at(Place::Inst(inst)))) {
            return;
        }
        let function = &mut *self.function;
        let data = &mut function.insts[inst];
        function.cfg_version +=
            u64::from(op != data.op && (op.is_terminator() || data.op.is_terminator()));
        data.op = op;
        match data.args.of_mut(&mut function.use_pool) {
            old if old.len() == args.len() => old.copy_from_slice(args),
            _ => data.args = Span::new(&mut function.use_pool, args),
        }
        function.version += 1;
        let written = data.args.range();
        self.note_uses(written);
        self.note_op(inst, op);
    }

    /// Changes one argument to another value of the same representation.
    #[inline]
    pub fn set_arg(&mut self, inst: Inst, position: usize, value: Value) {
        let checked =
            self.check_inst(inst).and_then(|_| self.check_swap(self.args(inst), position, value));
        if self.allows(checked.map_err(|error| error.at(Place::Inst(inst)))) {
            let place = self.function.insts[inst].args.range().start + position;
            self.function.use_pool[place] = value;
            self.note_uses(place..place + 1);
            self.function.version += 1;
        }
    }

    #[inline]
    pub(super) fn check_swap(
        &self,
        args: &[Value],
        position: usize,
        value: Value,
    ) -> Result<(), Error> {
        self.check_values(&[value])?;
        ensure!(position < args.len(), "there is no argument {}", position + 1);
        let (old, new) = (self.repr(args[position]), self.repr(value));
        ensure!(old == new, "argument {} must be {old}, not {new}", position + 1);
        Ok(())
    }

    /// Marks a `new` as [frame-local](crate::ir::Function::is_frame_local).
    pub(crate) fn mark_frame_local(&mut self, inst: Inst) {
        if self.allows(self.check_inst(inst).map(drop)) {
            self.function.frame_locals.insert(inst);
            self.function.version += 1;
        }
    }

    /// Removes every mark of a frame-local `new`.
    pub(crate) fn clear_frame_locals(&mut self) {
        self.function.frame_locals.clear();
        self.function.version += 1;
    }

    /// Changes an instruction's frame state.
    pub fn set_state(&mut self, inst: Inst, state: impl Into<Option<State>>) {
        let state = state.into();
        if self.allows(self.check_inst(inst).and(self.check_state(state))) {
            self.function.insts[inst].state = state;
            self.function.version += 1;
        }
    }

    /// Makes a call a [tail call](crate::ir::Function::is_tail_call), or an ordinary one.
    pub fn set_tail_call(&mut self, call: Inst, is_tail_call: bool) {
        if self.allows(self.check_inst(call).map(drop)) {
            let calls = &mut self.function.tail_calls;
            _ = if is_tail_call { calls.insert(call) } else { calls.remove(call) };
            self.function.version += 1;
        }
    }

    /// Stores the slots that an [`Op::Host`] touches in place of those that it declares.
    pub fn add_slot_override(&mut self, access: SlotAccess) -> SlotOverride {
        self.cover_slots(access.extent());
        let index = self.function.slot_overrides.add(access);
        self.issue(index)
    }
}

/// Checks the results that an instruction claims against those that its operation yields.
fn check_results(
    op: Op,
    yielded: &[Type],
    claimed: impl ExactSizeIterator<Item = Type>,
) -> Result<(), Error> {
    if matches!(op, Op::CallClosure(..) | Op::CallIndirect(_)) {
        return Ok(());
    }
    ensure!(
        yielded.len() == claimed.len(),
        "this `{}` has {} results, not {}",
        op.name(),
        yielded.len(),
        claimed.len()
    );
    for (yielded, claimed) in yielded.iter().zip(claimed) {
        ensure!(
            yielded.repr() == claimed.repr(),
            "this `{}` yields {}, not {}",
            op.name(),
            yielded.repr(),
            claimed.repr()
        );
    }
    Ok(())
}
