//! Writes one column of the page as JSON.

use rustc_hash::FxHashMap;

use crate::ir::{Function, Inst, Module, Op};
use crate::passes::{PassReport, Remark};
use crate::report::json::{array, object, string};
use crate::text::{ListedBlock, ListedInst, Prefix, listing_with_exits};

/// JSON values that are referred to by number, since most lines are the same in most columns.
#[derive(Clone, Debug, Default)]
pub(super) struct Pool(FxHashMap<String, usize>);

impl Pool {
    fn add(&mut self, json: String) -> usize {
        let next = self.0.len();
        *self.0.entry(json).or_insert(next)
    }

    pub(super) fn to_json(&self) -> String {
        let mut values = vec![""; self.0.len()];
        self.0.iter().for_each(|(json, &number)| values[number] = json);
        array(values)
    }
}

pub(super) fn input(pool: &mut Pool, module: &Module, function: &Function) -> String {
    object([("name", Some(string("input"))), ("blocks", Some(blocks(pool, module, function)))])
}

/// The column for a function after a pass. `old_bound` is the function's `inst_bound` at the
/// previous column, if there is one.
pub(super) fn after(
    pool: &mut Pool,
    module: &Module,
    pass: &PassReport,
    function: &Function,
    old_bound: Option<usize>,
) -> String {
    let is_drawn = pass.changed() || old_bound.is_none();
    object([
        ("name", Some(string(pass.name()))),
        ("description", Some(string(pass.description()))),
        ("blocks", is_drawn.then(|| blocks(pool, module, function))),
        ("lineage", old_bound.map(|bound| lineage(function, bound))),
        ("remarks", Some(array(pass.remarks().iter().map(remark)))),
    ])
}

/// Pairs each instruction that a pass made with the one that it comes from among those that the pass was given.
fn lineage(function: &Function, old_bound: usize) -> String {
    let made = old_bound..function.inst_bound();
    let mut roots: Vec<Option<usize>> = Vec::with_capacity(made.len());
    for inst in made.clone().map(Inst::from_index) {
        let earlier = function.made_from(inst).map(|earlier| earlier.index());
        roots.push(
            earlier.and_then(|it| it.checked_sub(old_bound).map_or(earlier, |new| roots[new])),
        );
    }
    array(made.zip(roots).filter_map(|(inst, root)| Some(array([inst, root?]))))
}

fn blocks(pool: &mut Pool, module: &Module, function: &Function) -> String {
    let (blocks, exits) = listing_with_exits(module, function);
    let entries: Vec<_> = exits.entries.iter().map(|entry| pool.add(string(entry))).collect();
    let lists = exits.lists.iter().map(|list| array(list.iter().map(|&entry| entries[entry])));
    let lists: Vec<_> = lists.map(|list| pool.add(list)).collect();
    let inst = |ListedInst { inst, text }: &ListedInst| {
        let prefix = |Prefix { list, length }| array([lists[list], length]);
        object([
            ("id", Some(inst.index().to_string())),
            ("text", Some(string(text.trim_end()))),
            ("kind", kind(module, function.op(*inst)).map(string)),
            ("renames", renames(function.op(*inst)).then(|| true.to_string())),
            ("exit", exits.prefixes[*inst].map(|prefixes| array(prefixes.map(prefix)))),
        ])
    };
    let block = |ListedBlock { block, label, head, insts }| {
        let targets = function.edges(block).iter().map(|&edge| function.target(edge).index());
        let json = object([
            ("id", Some(block.index().to_string())),
            ("label", Some(string(&label))),
            ("head", Some(string(head.trim_end()))),
            ("targets", Some(array(targets))),
            ("insts", Some(array(insts.iter().map(|listed| pool.add(inst(listed)))))),
        ]);
        pool.add(json)
    };
    array(blocks.into_iter().map(block))
}

/// Whether an operation is one whose fate the page follows, and of which kind.
fn kind(module: &Module, op: Op) -> Option<&'static str> {
    match op {
        Op::New(_) => Some("allocation"),
        Op::Box(tag) | Op::BoxPair(tag) if module.tag(tag).is_allocated() => Some("allocation"),
        Op::PutStack(_) | Op::AddField(_) | Op::Fill(_) | Op::Copy(..) => Some("store"),
        Op::Exit => Some("exit"),
        Op::Profile => None,
        _ if op.is_heap_store() => Some("store"),
        _ if op.is_guard() => Some("guard"),
        _ => op.changes_count().then_some("count"),
    }
}

/// Whether its result is another name for its argument, so that a use of one is a use of the other.
fn renames(op: Op) -> bool {
    matches!(op, Op::Box(_) | Op::BoxPair(_) | Op::Unbox(_) | Op::GuardType(_) | Op::Assume(_))
}

fn remark(remark: &Remark) -> String {
    object([
        ("outcome", Some(string(&remark.outcome().to_string()))),
        ("code", Some(string(remark.code()))),
        ("message", Some(string(remark.message()))),
        ("subject", remark.subject().map(|subject| subject.index().to_string())),
        ("path", Some(array(remark.path().iter().map(|inst| inst.index())))),
    ])
}
