//! Carries out what the host's folding hook proposes.

use super::{Fate, Folder};
use crate::ir::{Editor, Inst, Op};
use crate::passes::manager::Proposal;
use crate::passes::{Context, Outcome, Remark};

/// Shows a host operation to the hook.
pub(super) fn offer(
    editor: &mut Editor<'_>,
    context: &mut Context,
    folder: &mut Folder,
    inst: Inst,
) -> Fate {
    let (Some(hook), Op::Host(op, _)) = (context.host_fold(), editor.op(inst)) else {
        return Fate::Kept;
    };
    let Proposal { emitted, relied_on, replacement } = hook.propose(editor, inst, op);
    // If an operation that always writes a slot were removed, later reads would find the slot dead.
    let writes_slots = || !editor.slot_access(inst, editor.module()).writes().is_empty();
    let Some(results) = replacement.filter(|_| !writes_slots() && context.decide()) else {
        emitted.into_iter().for_each(|inst| editor.remove(inst));
        return Fate::Kept;
    };
    relied_on.into_iter().for_each(|(arg, ty)| folder.rely(editor, arg, ty));
    editor.fold(inst, &results);
    if editor.block_of(inst).is_some() {
        // The editor has refused the results, and the run will end with its error.
        return Fate::Kept;
    }
    let name = editor.module().host_op(op).name();
    context.remark(|| {
        Remark::new(Outcome::Done, "host_folded", inst, format!("the host folded `{name}`"))
    });
    // What was emitted may read memory or allocate, so the sweep must see it.
    emitted.first().map_or(Fate::Removed, |&first| Fate::Expanded(first))
}
