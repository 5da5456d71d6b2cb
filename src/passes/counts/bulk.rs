//! Turns a `copy` or `fill` of references into a loop, so that each element is counted as any store is.

use smallvec::SmallVec;

use crate::ir::{BinaryOp, Block, Cond, Editor, Inst, NewInst, Op, Position, Topic, Type, Value};

/// Expands every such instruction in a plain function of a module that counts references.
pub(super) fn loop_over_references(editor: &mut Editor<'_>) {
    if !editor.has_any(Topic::Bulk) {
        return;
    }
    editor.hoist_catches();
    let insts = editor.blocks().flat_map(|block| editor.insts_rev(block));
    // Last first, so that splitting a block at each of them moves an instruction only once.
    let bulk: Vec<Inst> =
        insts.filter(|&inst| editor.op(inst).writes_references(editor.module())).collect();
    bulk.into_iter().for_each(|inst| make_loop(editor, inst));
}

fn make_loop(editor: &mut Editor<'_>, inst: Inst) {
    let (op, args) = (editor.op(inst), SmallVec::<[Value; 5]>::from_slice(editor.args(inst)));
    let head = editor.block_of(inst).expect("it is placed");
    let done = editor.split_block(inst);
    editor.remove(inst);
    let [test, body] = [(); 2].map(|()| editor.add_block());
    let emit = |editor: &mut Editor<'_>, block: Block, op, args: &[Value]| {
        let new =
            editor.insert(Position::End(block), NewInst::new(op, args).made_from(editor, inst));
        editor.result(new)
    };
    let compute = |editor: &mut Editor<'_>, block, op, args: &[Value]| {
        emit(editor, block, op, args).expect("it has a result")
    };
    let (zero, one) = (editor.constant(0i64), editor.constant(1i64));
    let count = if let Op::Copy(..) = op { args[4] } else { args[2] };
    editor.add_jump(head, test, &[]);
    let finished = editor.add_param(test, Type::I64);
    editor.push_edge_arg(editor.edges(head)[0], zero);
    let goes_on = compute(editor, test, Op::Compare(Cond::Lt), &[finished, count]);
    emit(editor, test, Op::Branch, &[goes_on]);
    editor.add_edge(test, body, &[]);
    editor.add_edge(test, done, &[]);

    let add = Op::Binary(BinaryOp::Add);
    let next = compute(editor, body, add, &[finished, one]);
    let (offset, value) = if let Op::Copy(_, source) = op {
        let goes_down = compute(editor, body, Op::Compare(Cond::Gt), &[args[1], args[3]]);
        let from_end = compute(editor, body, Op::Binary(BinaryOp::Sub), &[count, next]);
        let offset = compute(editor, body, Op::Select, &[goes_down, from_end, finished]);
        let index = compute(editor, body, add, &[args[3], offset]);
        (offset, compute(editor, body, Op::LoadElement(source), &[args[2], index]))
    } else {
        (finished, args[3])
    };
    let index = compute(editor, body, add, &[args[1], offset]);
    let elements = op.field().expect("it names the elements that it writes");
    emit(editor, body, Op::StoreElement(elements), &[args[0], index, value]);
    editor.add_jump(body, test, &[next]);
}
