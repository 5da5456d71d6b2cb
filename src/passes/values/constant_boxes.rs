//! Replaces a block parameter by a box, if every edge passes a box of the same constant.
//!
//! A box is an instruction and not a constant, so copying a loop's first trip turns each boxed
//! literal that outlives the trip into such a parameter. Nothing could fold through that.

use crate::ir::{Const, Editor, NewInst, Op, Position, Tag, Value};
use crate::passes::Context;

/// Replaces each such parameter, and says whether there were any.
pub(super) fn rebox_params(editor: &mut Editor<'_>, context: &mut Context) -> bool {
    let is_any = |&param: &Value| editor.repr(param).is_managed();
    if !editor.blocks().skip(1).any(|block| editor.params(block).iter().any(is_any)) {
        return false;
    }
    let (cfg, mut found) = (context.cfg(editor), Vec::new());
    for block in editor.blocks().skip(1) {
        let incoming = cfg.incoming(block);
        for (position, &param) in editor.params(block).iter().enumerate() {
            let arguments = incoming.iter().map(|&edge| editor.edge_args(edge)[position]);
            let mut boxes = arguments.filter(|&it| it != param).map(|it| constant_box(editor, it));
            if let Some(Some(first)) = boxes.next()
                && boxes.all(|other| other == Some(first))
            {
                found.push((param, block, first));
            }
        }
    }
    drop(cfg);
    if found.is_empty() || !context.decide() {
        return false;
    }
    for &(param, block, (tag, payload)) in &found {
        let payload = [editor.constant(payload)];
        let boxed =
            editor.insert_value(Position::Start(block), NewInst::new(Op::Box(tag), &payload));
        editor.replace(param, boxed);
    }
    found.sort_unstable_by_key(|it| it.0);
    editor.remove_params(|param| found.binary_search_by_key(&param, |it| it.0).is_ok());
    editor.apply_replacements();
    true
}

/// The tag and payload of a box of a constant, unless making it again would allocate.
fn constant_box(editor: &Editor<'_>, value: Value) -> Option<(Tag, Const)> {
    let inst = editor.defining_inst(value)?;
    let Op::Box(tag) = editor.op(inst) else { return None };
    let payload = editor.as_const(editor.args(inst)[0])?;
    (!editor.module().tag(tag).is_allocated()).then_some((tag, payload))
}
