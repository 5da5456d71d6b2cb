//! Puts a callee's code in the place of a call.

use smallvec::SmallVec;

use super::callee::Callee;
use super::slice::Slice;
use crate::analysis::Summaries;
use crate::ir::{
    Block, Copier, CopyTables, Edge, Editor, Inst, NewInst, Op, Position, Slot, SlotSet, Type,
    Value,
};
use crate::passes::calls::seams::cut_out;
use crate::passes::values::fold::guard_may_be_behind;

type Edges = SmallVec<[Edge; 8]>;

/// Inlines calls one by one, and then joins the blocks that this has cut apart.
#[derive(Default)]
pub(super) struct Splicer {
    /// The jumps that are the only way into their targets, in the reverse of the order to merge in.
    seams: Vec<Edge>,
    tables: CopyTables,
}

impl Splicer {
    /// Inlines a call that the callee [fits](Callee::check_site).
    pub(super) fn splice(
        &mut self,
        editor: &mut Editor<'_>,
        call: Inst,
        callee: &Callee<'_>,
        summaries: &Summaries,
        frequency: Option<f32>,
    ) {
        let body = &*callee.body;
        let base = editor.op(call).callee_base().expect("it is a call");
        let mut copier =
            Copier::of_callee(&mut self.tables, body, call, base, editor.state_of(call))
                .with_frequency_scale(frequency);
        let params = body.params(body.entry());
        for (position, &param) in params.iter().enumerate() {
            let arg = editor.callee_args(call)[position];
            copier.map_value(
                param,
                claim(editor, call, Position::Before(call), arg, body.type_of(param)),
            );
        }

        match &callee.outline.slice {
            Some(slice) => copy_slice(editor, call, callee, slice, &mut copier),
            None => {
                adopt_slots(editor, callee, base);
                copy_body(editor, call, callee, summaries, &mut copier, &mut self.seams);
            }
        }
    }

    pub(super) fn finish(&mut self, editor: &mut Editor<'_>) {
        self.seams.drain(..).rev().for_each(|seam| editor.merge_along(seam));
    }
}

fn copy_body(
    editor: &mut Editor<'_>,
    call: Inst,
    callee: &Callee<'_>,
    summaries: &Summaries,
    copier: &mut Copier<'_>,
    seams: &mut Vec<Edge>,
) {
    let block = editor.block_of(call).expect("the call is placed");
    let base = editor.op(call).callee_base().expect("it is a call");
    let preserved = callee.slots_to_preserve(editor, call, base);
    let is_tail_site = editor.is_tail_call(call);
    let (after, handler) = cut_out(editor, call);
    copier.copy_blocks(editor, &callee.outline.blocks);

    let (mut returns, mut throws) = (Edges::new(), Edges::new());
    for &original in &callee.outline.blocks {
        let copy = copier.block(original);
        if !preserved.is_empty() {
            let kills = |&inst: &Inst| matches!(editor.op(inst), Op::KillStack(slot) if preserved.contains(slot));
            let kills: SmallVec<[Inst; 4]> = editor.insts(copy).filter(kills).collect();
            kills.into_iter().for_each(|kill| editor.remove(kill));
        }
        let last = callee.body.last_inst(original).expect("a valid block is not empty");
        let tail_call = editor.last_inst(copy).filter(|&inst| editor.is_tail_call(inst));
        tail_call.into_iter().for_each(|inner| editor.set_tail_call(inner, is_tail_site));
        match (callee.body.op(last), handler) {
            (Op::Return, _) if let Some(inner) = tail_call.filter(|_| is_tail_site) => {
                let results = SmallVec::<[Value; 2]>::from_iter(editor.results(inner));
                let ret = NewInst::new(Op::Return, &results).made_from(editor, inner);
                editor.insert(Position::End(copy), ret);
            }
            (Op::Return, _) => {
                let results =
                    results_of(editor, call, callee.body.args(last), copier, Position::End(copy));
                returns.push(editor.add_jump(copy, after, &results));
            }
            (Op::Throw, Some(handler)) => {
                let exception = copier.value(editor, callee.body.args(last)[0]);
                editor.remove(editor.last_inst(copy).expect("it was copied"));
                throws.push(editor.add_jump(copy, handler, &[exception]));
            }
            _ => {}
        }
        if let Some(handler) = handler {
            catch_in(editor, copy, handler, summaries, &mut throws);
        }
    }
    let slots = callee.body.slots();
    for (target, edges) in [(handler, throws), (Some(after), returns)] {
        // The callee's slots are dead once it has returned. Killing them lets their stores be dropped.
        if let Some(first) = target.and_then(|target| editor.first_inst(target)) {
            kill_slots(
                editor,
                Position::Before(first),
                slots.count(),
                &slots.live_out().shifted(base),
                base,
            );
        }
        if let [only] = edges[..] {
            seams.push(only);
        }
    }
    // The slots that the callee assumes dead on entry must not keep the caller's objects alive.
    let mut spared = slots.initialized().shifted(base);
    spared.union_with(&preserved);
    kill_slots(editor, Position::End(block), slots.count(), &spared, base);
    seams.push(editor.add_jump(block, copier.block(callee.body.entry()), &[]));
}

fn copy_slice(
    editor: &mut Editor<'_>,
    call: Inst,
    callee: &Callee<'_>,
    slice: &Slice,
    copier: &mut Copier<'_>,
) {
    for &inst in &slice.insts {
        copier.copy_inst(editor, inst, Position::Before(call));
    }
    let results =
        results_of(editor, call, callee.body.args(slice.ret), copier, Position::Before(call));
    editor.fold(call, &results);
}

/// The values that replace a call's results, at a `return` of the callee that returns these values.
fn results_of(
    editor: &mut Editor<'_>,
    call: Inst,
    returned: &[Value],
    copier: &Copier<'_>,
    at: Position,
) -> SmallVec<[Value; 2]> {
    let pairs = editor.results(call).zip(returned);
    let results = pairs.map(|(result, &returned)| {
        let value = copier.value(editor, returned);
        claim(editor, call, at, value, editor.type_of(result))
    });
    results.collect()
}

/// Gives an exception edge to each call of a block that would have unwound out of the callee.
fn catch_in(
    editor: &mut Editor<'_>,
    block: Block,
    handler: Block,
    summaries: &Summaries,
    throws: &mut Edges,
) {
    let unwinds = |&inst: &Inst| match editor.op(inst) {
        _ if editor.handler(inst).is_some() => false,
        Op::Call(callee, _) => summaries.of_call(callee, editor.state_of(inst)).may_throw(),
        op => op.is_call() && editor.effects(inst, editor.module()).may_throw(),
    };
    for call in editor.insts_rev(block).filter(unwinds).collect::<SmallVec<[Inst; 4]>>() {
        let normal = editor.split_block(editor.next_inst(call).expect("a terminator follows"));
        throws.push(editor.add_exception_edge(call, normal, handler));
    }
}

/// Gives an argument or a result the type that the callee declares for it, since the code that uses
/// it may depend on that type.
fn claim(editor: &mut Editor<'_>, call: Inst, at: Position, value: Value, ty: Type) -> Value {
    let (module, value) = (editor.module(), editor.resolve(value));
    if module.is_subtype(ty.repr().into(), ty) {
        return value;
    }
    let is_known = module.is_subtype(editor.type_of(value), ty);
    if !is_known || guard_may_be_behind(editor, module, value, ty) {
        editor.insert(at, NewInst::new(Op::Rely(ty), &[value]).made_from(editor, call));
    }
    if is_known {
        return value;
    }
    editor.insert_value(at, NewInst::new(Op::Assume(ty), &[value]).made_from(editor, call))
}

/// Gives the caller the callee's aliased slots, and drops its slot format if the callee's differs.
fn adopt_slots(editor: &mut Editor<'_>, callee: &Callee<'_>, base: Slot) {
    let (body, own) = (&*callee.body, editor.slots());

    let writes_slots = |inst| {
        let access = body.slot_access(inst, editor.module());
        matches!(body.op(inst), Op::Host(..))
            && !(access.writes().is_empty() && access.may_write().is_empty())
    };
    let agrees = body.slots().format() == own.format() || !body.all_insts().any(writes_slots);
    if agrees && body.slots().aliased().is_empty() {
        return;
    }
    let mut aliased = own.aliased().clone();
    aliased.union_with(&body.slots().aliased().shifted(base));
    let slots = own.clone().with_aliased(aliased).with_format(own.format().filter(|_| agrees));
    editor.set_slots(slots);
}

/// Kills the slots of a callee's frame, except those in `spared`, which are numbered as in the
/// caller.
fn kill_slots(editor: &mut Editor<'_>, at: Position, count: usize, spared: &SlotSet, base: Slot) {
    let frame = SlotSet::range(base.index()..).without(spared).without(editor.slots().aliased());
    for slot in frame.below(base.index() + count) {
        editor.insert(at, NewInst::new(Op::KillStack(slot), &[]));
    }
}
