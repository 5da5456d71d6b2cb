//! Taking a call out of its block, and connecting other code in its place.

use smallvec::SmallVec;

use crate::ir::{Block, Editor, Inst, NewInst, Op, Position, Type, Value};

/// Removes a call, and leaves its block unfinished. Returns the block that continues after the call,
/// with the results as parameters, and any handler, with the exception as a parameter.
pub(super) fn cut_out(editor: &mut Editor<'_>, call: Inst) -> (Block, Option<Block>) {
    let (after, handler) = match (editor.handler(call), editor.next_inst(call)) {
        (Some((normal, handler)), _) => (normal, Some(handler)),
        (None, next) => (editor.split_block(next.expect("a terminator follows")), None),
    };
    for result in editor.results(call) {
        let param = editor.add_param(after, editor.type_of(result));
        editor.replace(result, param);
    }
    if let Some(handler) = handler {
        let exception = editor.add_param(handler, Type::ANY);
        let catches = editor.insts(handler).filter(|&inst| editor.op(inst) == Op::Catch);
        for catch in catches.collect::<SmallVec<[Inst; 1]>>() {
            editor.fold(catch, &[exception]);
        }
    }
    editor.remove(call);
    (after, handler)
}

/// Appends a call to an unfinished block. Returns it with the unfinished block that has its results.
pub(super) fn append_call(
    editor: &mut Editor<'_>,
    block: Block,
    call: NewInst<'_>,
    handler: Option<Block>,
) -> (Inst, Block) {
    let call = editor.insert(Position::End(block), call);
    let Some(handler) = handler else { return (call, block) };
    let normal = editor.add_block();
    editor.add_exception_edge(call, normal, handler);
    (call, normal)
}

/// Ends a block with a branch to two new ones: for true, and for false.
pub(super) fn fork(editor: &mut Editor<'_>, block: Block, condition: Value) -> [Block; 2] {
    editor.insert(Position::End(block), NewInst::new(Op::Branch, &[condition]));
    [(); 2].map(|()| {
        let arm = editor.add_block();
        editor.add_edge(block, arm, &[]);
        arm
    })
}
