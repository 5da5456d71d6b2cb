//! Tells the pass manager what kept allocations, so that it can try again if later passes remove that.

use super::policy::Policy;
use super::reason::EscapeReason;
use super::roster::{Birth, Roster};
use crate::ir::{Editor, Inst, Op};
use crate::passes::Context;
use crate::passes::manager::Obstacle;

/// Notes that an instruction gets a real object as this argument.
#[inline]
pub(super) fn note_use(editor: &Editor<'_>, context: &mut Context, inst: Inst, position: usize) {
    let needs_object = match editor.op(inst) {
        Op::LoadElement(_) | Op::StoreElement(_) | Op::Fill(_) if position == 0 => {
            return note_index(editor, context, inst);
        }
        Op::Copy(..) => return note_index(editor, context, inst),
        Op::New(_) | Op::StoreGlobal(_) | Op::PutStack(_) | Op::Return | Op::Throw => true,
        op => op.is_call() || (position > 0 && op.writes_object()),
    };
    if needs_object {
        context.note_obstacle(Obstacle::Use(inst, position as u32));
    }
}

/// Notes the index of an access to one element, or the count of a range, unless it is constant.
fn note_index(editor: &Editor<'_>, context: &mut Context, access: Inst) {
    let position = match editor.op(access) {
        Op::LoadElement(_) | Op::StoreElement(_) => 1,
        Op::Fill(_) => 2,
        Op::Copy(..) => 4,
        _ => return,
    };
    if editor.as_const(editor.args(access)[usize::from(position)]).is_none() {
        context.note_obstacle(Obstacle::Index(access, position));
    }
}

/// Notes a `new` whose elements, if it has any, were not followed one by one.
#[inline]
pub(super) fn note_length(editor: &Editor<'_>, context: &mut Context, policy: Policy, site: Inst) {
    if matches!(editor.op(site), Op::New(layout) if editor.module().array(layout).is_some()) {
        let limit = u32::try_from(policy.max_array_length).unwrap_or(u32::MAX);
        context.note_obstacle(Obstacle::Length(site, limit));
    }
}

/// Notes what the allocations that stay as written are waiting for. Call it before the rewrite.
pub(super) fn note_kept(
    editor: &Editor<'_>,
    context: &mut Context,
    policy: Policy,
    roster: &Roster,
) {
    for entry in roster.objects.iter() {
        let (Birth::Site(site), Some(kept)) = (entry.birth, entry.kept) else { continue };
        let Some(blame) = kept.blame else { continue };
        if matches!(kept.reason, EscapeReason::Length | EscapeReason::Index | EscapeReason::Range) {
            note_index(editor, context, blame);
            let length = editor.array_length(site, editor.module());
            if length.is_some_and(|length| editor.as_const(length).is_none()) {
                note_length(editor, context, policy, site);
            }
        }
    }
}
