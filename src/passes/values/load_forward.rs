//! Replaces a load with the value that memory is known to hold, and drops stores that nothing sees.
//!
//! ```text
//! store p.x, a                       store q.y, b
//! store q.y, b                       store p.x, c
//! store p.x, c                 =>    loop:
//! loop:                                store q.y, c
//!   store q.y, (load p.x)
//! ```
//!
//! Every write starts a new *version* of its heap classes. A read looks back from its own version,
//! past the writes that cannot touch it and the loops that hold only such writes, for a store, an
//! allocation or the same read. Where each way into a block has the value, a block parameter
//! carries it, around a loop too. No read is ever added or moved, so none runs where it did not.
//!
//! A store goes if memory already holds its value, or if its block overwrites it with no guard,
//! call, `keep_alive` or possible read of it in between.
//!
//! It does all that `gvn` does in the same walk, since an address is often a load that was checked
//! and unboxed. Each search is bounded, so the time is linear.

mod lanes;
mod overlap;
mod query;
mod search;
mod versions;

use smallvec::SmallVec;

use self::query::Query;
use self::search::{Found, Search};
use self::versions::Versions;
use super::cleanup::tidy;
use super::numbering::{Heap, Key, Known, Numbering, Reuse, Version, walk};
use crate::analysis::{Cfg, Loops};
use crate::ir::{Block, Const, Edge, Editor, HeapClass, Inst, NewInst, Op, Position, Type, Value};
use crate::passes::counts::replaced_type;
use crate::passes::{Chores, Context, Outcome, Pass, Remark, Role};
use crate::tables::Frugal;

/// How many of a block's stores are watched for being overwritten.
const WATCHED_STORES: usize = 16;

/// The pass `load_forward`: `gvn`, with loads forwarded and dead stores dropped, by heap class.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadForward;

impl LoadForward {
    /// The pass.
    pub fn new() -> Self {
        Self
    }
}

impl Pass for LoadForward {
    fn name(&self) -> &'static str {
        "load_forward"
    }

    fn description(&self) -> &'static str {
        "does what `gvn` does, forwards loads across merges and loops, and drops dead stores"
    }

    fn role(&self) -> Role {
        Role::cleanup(Chores::FOLDING).creating(Chores::DEAD_CODE | Chores::DECIDED_BRANCHES)
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        let editor = &mut *editor.batch();
        let is_untidy = context.with_scratch(|Scratch { versions, carried }, context| {
            let (cfg, loops) = (&*context.cfg(editor), &*context.loops(editor));
            versions.prepare(editor, loops);
            carried.clear();
            let leaves_new_objects = context.is_handled_later(Chores::OBJECTS);
            let unread = SmallVec::new();
            walk(
                editor,
                context,
                &mut Memory { leaves_new_objects, cfg, loops, versions, carried, unread },
            )
        });
        if is_untidy {
            tidy(editor, context);
        }
    }
}

#[derive(Default)]
struct Scratch {
    versions: Versions,
    carried: Vec<Carried>,
}

/// A load that some path reaches untouched from the header of a loop. Whether the back edges
/// have its value is known only once the walk has seen them.
struct Carried {
    load: Inst,
    query: Query,
    version: Version,
}

struct Memory<'a> {
    /// Whether a later pass takes new objects apart. Searches for their fields are then kept short.
    leaves_new_objects: bool,
    cfg: &'a Cfg,
    loops: &'a Loops<Block>,
    versions: &'a mut Versions,
    carried: &'a mut Vec<Carried>,
    /// The stores of this block that nothing has observed, each with the load that would read it back.
    unread: SmallVec<[(Key, HeapClass, Inst); WATCHED_STORES]>,
}

impl Heap for Memory<'_> {
    const ADDS_PARAMS: bool = true;

    fn enter(&mut self, editor: &Editor<'_>, block: Block, ways_in: &[Edge]) {
        self.unread.clear();
        self.versions.enter(editor, self.loops, block, ways_in);
    }

    #[inline]
    fn visit(
        &mut self,
        editor: &mut Editor<'_>,
        context: &mut Context,
        numbering: &mut Numbering,
        inst: Inst,
    ) -> bool {
        let (op, effects) = (editor.op(inst), editor.effects(inst, editor.module()));
        let writes = !effects.writes().is_empty();
        let is_removed = match self.versions.lanes.class_read(editor.module(), op, &effects) {
            Some(class) => self.read(editor, context, numbering, inst, class),
            None => writes && !op.is_call() && self.store(editor, context, numbering, inst),
        };
        if is_removed {
            return true;
        }
        // `keep_alive` reads no class, but what it keeps alive depends on every store before it.
        if op.is_guard() || op.is_call() || matches!(op, Op::Copy(..) | Op::KeepAlive) {
            self.unread.clear();
        }
        if writes {
            self.versions.write(editor, inst);
        } else if let (Op::New(_), Some(object)) = (op, editor.result(inst)) {
            self.versions.allocate(object);
        }
        false
    }

    fn leave(&mut self, block: Block) {
        self.versions.leave(block);
    }

    fn finish(
        &mut self,
        editor: &mut Editor<'_>,
        context: &mut Context,
        numbering: &mut Numbering,
    ) {
        for position in 0..self.carried.len() {
            if !context.work(1) {
                break;
            }
            let Carried { load, query, version } = self.carried[position];
            let mut search = self.search(editor, context, numbering);
            if let Some(param) = search.resume(query, version, load)
                && !numbering.reuse(editor, context, load, Known::Value(param), Reuse::Carried)
            {
                make_refinement(editor, context, load, param);
            }
        }
    }
}

impl Memory<'_> {
    fn search<'s, 'f>(
        &'s self,
        editor: &'s mut Editor<'f>,
        context: &'s mut Context,
        numbering: &'s mut Numbering,
    ) -> Search<'s, 'f> {
        Search::new(editor, context, numbering, self.versions, self.cfg)
    }

    fn read(
        &mut self,
        editor: &mut Editor<'_>,
        context: &mut Context,
        numbering: &mut Numbering,
        inst: Inst,
        class: HeapClass,
    ) -> bool {
        let query = numbering.key(editor, inst).and_then(|key| self.versions.query(key, class));
        let (Some(mut query), Some(block)) = (query, editor.block_of(inst)) else {
            self.observe(editor, class);
            return false;
        };
        let key = query.read;
        let is_load = editor.results(inst).len() == 1 && !key.op.is_call();
        query.param_type = editor
            .result(inst)
            .filter(|_| is_load)
            .map(|result| declared_type(editor, key.op, result));
        let made = key.args[0].and_then(|object| editor.defining_inst(object));
        let is_brief = self.leaves_new_objects
            && made.is_some_and(|made| matches!(editor.op(made), Op::New(_)));
        match self.search(editor, context, numbering).briefly(is_brief).run(query, block) {
            Found::Known(known) => {
                if numbering.reuse(editor, context, inst, known, Reuse::Forwarded) {
                    return true;
                }
                if let (Known::Value(value), true) = (known, is_load)
                    && make_refinement(editor, context, inst, value)
                {
                    return false;
                }
            }
            // Carrying a number around a nest of loops is wasted if its object is about to go. A
            // reference is still carried, since it may name another new object.
            Found::Later(_)
                if is_brief
                    && query.param_type.is_some_and(|ty| !ty.repr().is_managed())
                    && context.is_handled_later(Chores::FOLDING) =>
            {
                context.leave_undone(Chores::FOLDING);
            }
            Found::Later(version) if is_load => {
                self.carried.add(Carried { load: inst, query, version });
            }
            Found::Later(_) | Found::Nothing => {}
        }
        numbering.record(editor, query.key(), inst);
        self.observe(editor, class);
        false
    }

    /// Notes a read of this class that stays, so that the earlier stores to it are not dead.
    fn observe(&mut self, editor: &Editor<'_>, class: HeapClass) {
        self.unread.retain(|store| !editor.module().may_alias(store.1, &[class]));
    }

    /// Drops the store that this one overwrites, or this one if it changes nothing.
    fn store(
        &mut self,
        editor: &mut Editor<'_>,
        context: &mut Context,
        numbering: &mut Numbering,
        inst: Inst,
    ) -> bool {
        let Some((load, value)) = overlap::load_of_store(editor, &numbering.facts, inst) else {
            return false;
        };
        let class = editor.effects(inst, editor.module()).writes()[0];
        let block = editor.block_of(inst).expect("it is being visited");
        let mut holds = |editor: &mut Editor<'_>,
                         context: &mut Context,
                         key: Key,
                         expected: Value| {
            let Some(query) = self.versions.query(key, class) else { return false };
            // A redundant store usually comes soon after the load of its value, so a short search will do.
            let found = self.search(editor, context, numbering).briefly(true).run(query, block);
            let identity = |value| numbering.facts.identity(editor, value);
            matches!(found, Found::Known(Known::Value(held)) if identity(held) == identity(expected))
        };
        let mut adds = false;
        if let Op::AddField(field) = editor.op(inst) {
            let present = editor.constant(Const::Bool(true));
            adds = !(holds(editor, context, Key { op: Op::HasField(field), ..load }, present)
                && context.decide());
            if !adds {
                let object = editor.args(inst)[0];
                editor.rewrite(inst, Op::Store(field), &[object, value]);
            }
        }
        if !adds && holds(editor, context, load, value) && context.decide() {
            drop_store(
                editor,
                context,
                inst,
                "store_redundant",
                "memory already holds this value, so the store is gone",
            );
            return true;
        }
        if let Some(position) = self.unread.iter().position(|store| store.0 == load)
            && context.decide()
        {
            let earlier = self.unread.remove(position).2;
            drop_store(
                editor,
                context,
                earlier,
                "store_dead",
                "the store is overwritten before anything can see it, so it is gone",
            );
        }
        // A store releases what it replaces, so dropping it would delay a destructor.
        let module = editor.module();
        let replaced =
            module.has_watched_layouts().then(|| replaced_type(editor, module, inst)).flatten();
        if !adds && !replaced.is_some_and(|ty| module.may_reach_watched(ty)) {
            if self.unread.len() == WATCHED_STORES {
                self.unread.remove(0);
            }
            self.unread.push((load, class, inst));
        }
        false
    }
}

/// The type of whatever a load's place holds. The load may claim more, but only of the runs that reach it,
/// so a parameter that comes before it must not take its type.
fn declared_type(editor: &Editor<'_>, load: Op, result: Value) -> Type {
    match (load, load.field()) {
        _ if !editor.repr(result).is_managed() => editor.type_of(result),
        (Op::LoadGlobal(global), _) => editor.module().global(global).ty(),
        (_, Some(field)) => editor.module().field(field).ty(),
        _ => editor.repr(result).into(),
    }
}

/// Turns a load whose type says more than that of its known value into an `assume` of that value.
fn make_refinement(
    editor: &mut Editor<'_>,
    context: &mut Context,
    load: Inst,
    value: Value,
) -> bool {
    let ty = editor.type_of(editor.result(load).expect("a load has a result"));
    if !ty.repr().is_managed() || !context.decide() {
        return false;
    }
    editor.insert(Position::Before(load), NewInst::new(Op::Rely(ty), &[value]));
    editor.rewrite(load, Op::Assume(ty), &[value]);
    true
}

fn drop_store(
    editor: &mut Editor<'_>,
    context: &mut Context,
    store: Inst,
    code: &'static str,
    why: &str,
) {
    context.remark(|| Remark::new(Outcome::Done, code, store, why));
    editor.remove(store);
}
