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
        Op::LoadElement(_) | Op::StoreElement(_) if position == 0 => {
            return note_index(editor, context, inst);
        }
        Op::New(_) | Op::StoreGlobal(_) | Op::PutStack(_) | Op::Return | Op::Throw => true,
        op => op.is_call() || (position > 0 && op.writes_object()),
    };
    if needs_object {
        context.note_obstacle(Obstacle::Use(inst, position as u32));
    }
}

fn note_index(editor: &Editor<'_>, context: &mut Context, access: Inst) {
    if editor.as_const(editor.args(access)[1]).is_none() {
        context.note_obstacle(Obstacle::Index(access, 1));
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
        match (kept.reason, kept.blame.map(|blame| (blame, editor.op(blame)))) {
            (EscapeReason::Length, Some(_)) => note_length(editor, context, policy, site),
            (EscapeReason::Index, Some((access, Op::LoadElement(_) | Op::StoreElement(_)))) => {
                note_index(editor, context, access)
            }
            _ => {}
        }
    }
}
