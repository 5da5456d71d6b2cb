//! Carries out a plan, and decides nothing.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::plan::{At, Plan, Scope, Scopes, Step, Way};
use crate::analysis::Cfg;
use crate::ir::{Block, Edge, Editor, Inst, NewInst, Op, Position, Type, Value};

/// Makes one `catch` the first instruction of the target of each exception edge, to own the exception.
pub(super) fn catch_once(editor: &mut Editor<'_>) {
    let endings = editor.blocks().filter_map(|block| editor.last_inst(block));
    let landings: Vec<_> = endings.filter_map(|it| Some((it, editor.handler(it)?.1))).collect();
    for (thrower, landing) in landings {
        let catches = editor.insts(landing).filter(|&inst| editor.op(inst) == Op::Catch);
        let catches: SmallVec<[Inst; 2]> = catches.collect();
        let is_right = match catches[..] {
            [] => !editor.op(thrower).is_call(),
            [only] => {
                editor.first_inst(landing) == Some(only)
                    && editor.results(only).all(|it| editor.type_of(it) == Type::ANY)
            }
            _ => false,
        };
        if !is_right {
            let catch = NewInst::new(Op::Catch, &[]).made_from(editor, thrower);
            let exception = editor.insert_value(Position::Start(landing), catch);
            // The old `catch`es become `assume`s, so that their results keep their types.
            let assume = Op::Assume(Type::ANY);
            catches.into_iter().for_each(|old| editor.rewrite(old, assume, &[exception]));
        }
    }
}

pub(super) fn apply(editor: &mut Editor<'_>, cfg: &Cfg, plan: &Plan) {
    editor.set_counted(true);
    editor.set_owned(&plan.owned, &plan.exits);
    insert_steps(editor, cfg, plan);
    leave_scopes(editor, &plan.scopes);
    add_cleanups(editor, plan);
}

fn insert_steps(editor: &mut Editor<'_>, cfg: &Cfg, plan: &Plan) {
    let mut old = None;
    for steps in plan.steps.chunk_by(|left, right| left.0 == right.0) {
        if steps.iter().all(|step| matches!(step.1, Step::Cancelled)) {
            continue;
        }
        let (at, served) = match steps[0].0 {
            At::Before(inst) => (Position::Before(inst), Some(inst)),
            At::On(edge) => {
                let last = editor.last_inst(editor.source(edge));
                (position_on(editor, cfg, edge), last)
            }
        };
        for &(_, step) in steps {
            let (op, args): (_, SmallVec<[Value; 2]>) = match step {
                Step::Retain(value, ..) => (Op::Retain, [value][..].into()),
                Step::Release(value) => (Op::Release, [value][..].into()),
                Step::ReleaseStack(slot) => (Op::ReleaseStack(slot), SmallVec::new()),
                Step::LoadOld(store) => load_of(editor, store),
                Step::ReleaseOld => (Op::Release, old.into_iter().collect()),
                Step::Cancelled => continue,
            };
            let inst = editor.insert(at, NewInst::new(op, &args).made_from(editor, served));
            old = editor.result(inst).or(old);
        }
    }
}

/// Where code for an edge goes. The edge is split only if its target has other predecessors. In the
/// target of an exception edge the code follows the `catch`.
fn position_on(editor: &mut Editor<'_>, cfg: &Cfg, edge: Edge) -> Position {
    let target = editor.target(edge);
    let is_jump = editor.last_inst(editor.source(edge)).is_some_and(|it| editor.op(it) == Op::Jump);
    let first = editor.insts(target).find(|&inst| editor.op(inst) != Op::Catch);
    match first.filter(|_| !is_jump && cfg.incoming(target).len() == 1) {
        Some(first) => Position::Before(first),
        None => editor.position_on(edge),
    }
}

/// The load of what a store replaces.
fn load_of(editor: &Editor<'_>, store: Inst) -> (Op, SmallVec<[Value; 2]>) {
    let (op, count) = match editor.op(store) {
        Op::StoreGlobal(global) => (Op::LoadGlobal(global), 0),
        Op::StoreElement(field) => (Op::LoadElement(field), 2),
        op => (Op::Load(op.field().expect("every other store is to a field")), 1),
    };
    (op, editor.args(store)[..count].into())
}

/// Where a way out of some scopes leads.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Destination {
    Block(Block),
    End(Op),
}

/// Routes each edge, `return` or `throw` that leaves scopes through the releases of their owners.
/// Those with the same destination share the releases. A new block starts only where one of them
/// enters the chain, since each block must pass the arguments on.
fn leave_scopes(editor: &mut Editor<'_>, scopes: &Scopes) {
    let (mut passed, mut heads, mut in_order) =
        (FxHashSet::default(), FxHashMap::default(), Vec::new());
    for leaving in &scopes.leavings {
        let (destination, types): (_, Vec<Type>) = match leaving.way {
            Way::Edge(edge) => {
                let params = editor.params(editor.target(edge)).iter();
                (
                    Destination::Block(editor.target(edge)),
                    params.map(|&it| editor.type_of(it)).collect(),
                )
            }
            Way::End(end) if editor.op(end) == Op::Throw => {
                (Destination::End(Op::Throw), vec![Type::ANY])
            }
            Way::End(_) => (Destination::End(Op::Return), editor.result_types().to_vec()),
        };
        let below = std::iter::successors(Some(leaving.top), |&scope| scopes.owners[scope].1);
        let mut released = below.take_while(|&scope| Some(scope) != leaving.kept);
        let joined = released.find(|&scope| !passed.insert((destination, scope)));
        for scope in [leaving.top].into_iter().chain(joined) {
            heads.entry((destination, scope)).or_insert_with(|| {
                let block = editor.add_block();
                types.iter().for_each(|&ty| _ = editor.add_param(block, ty));
                in_order.push((block, destination, scope, leaving.kept));
                block
            });
        }
        let head = heads[&(destination, leaving.top)];
        match leaving.way {
            Way::Edge(edge) => editor.redirect(edge, head),
            Way::End(end) => {
                let (block, args) =
                    (editor.block_of(end).expect("it is placed"), editor.args(end).to_vec());
                editor.remove(end);
                editor.add_jump(block, head, &args);
            }
        }
    }
    for (block, destination, first, kept) in in_order {
        let head_of = |scope: Option<Scope>| heads.get(&(destination, scope?)).copied();
        let mut next = Some(first);
        while let Some((owner, below)) = next.map(|scope| scopes.owners[scope]) {
            editor.insert(Position::End(block), NewInst::new(Op::Release, &[owner]));
            next = below;
            if next == kept || head_of(next).is_some() {
                break;
            }
        }
        let args = editor.params(block).to_vec();
        match head_of(next).map_or(destination, Destination::Block) {
            Destination::Block(target) => _ = editor.add_jump(block, target, &args),
            Destination::End(op) => {
                _ = editor.insert(Position::End(block), NewInst::new(op, &args))
            }
        }
    }
}

/// Gives each call that would unwind with references an edge to the chain that releases them.
fn add_cleanups(editor: &mut Editor<'_>, plan: &Plan) {
    let mut blocks: Vec<Block> = Vec::with_capacity(plan.cleanups.len());
    for &(owner, next) in &plan.cleanups {
        let block = editor.add_block();
        let exception = editor.add_param(block, Type::ANY);
        editor.insert(Position::End(block), NewInst::new(Op::Release, &[owner]));
        match next {
            Some(next) => _ = editor.add_jump(block, blocks[next], &[exception]),
            None => _ = editor.insert(Position::End(block), NewInst::new(Op::Throw, &[exception])),
        }
        blocks.push(block);
    }
    // Last first, so that splitting a block at each of its calls moves an instruction only once.
    for &(call, cleanup) in plan.unwinds.iter().rev() {
        let normal = editor.split_block(editor.next_inst(call).expect("a terminator follows"));
        editor.add_exception_edge(call, normal, blocks[cleanup]);
    }
}
