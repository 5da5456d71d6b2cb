//! Fixes the lifetimes that a destructor could observe, before any pass changes the uses that set them.
//!
//! Every value that may reach a watched object gets a `keep_alive`:
//!
//! - where naive counting would release it, as its last use may be folded away;
//! - after each effect that it outlives, as a guard that always fails may cut off its later uses;
//! - before each store to it, which keeps what the store replaces if the object becomes virtual.
//!
//! No pass drops or moves a `keep_alive`, and that of a virtual object keeps its fields' values.

use std::collections::BTreeSet;

use super::plan::At;
use crate::analysis::{Cfg, FirstUses};
use crate::dataflow::Liveness;
use crate::ir::{
    Block, Editor, EntitySet, Function, Inst, Module, NewInst, Op, Position, Value, ValueDef,
};

/// A function may get this many anchors for each instruction, plus `SPARE_ANCHORS`.
const ANCHORS_PER_INST: usize = 32;
const SPARE_ANCHORS: usize = 4096;

/// Anchors a plain function. If that would take too many instructions, it
/// returns false and anchors nothing; no pass may then change the function.
pub(in crate::passes) fn anchor(editor: &mut Editor<'_>) -> bool {
    let module = editor.module();
    if !module.has_watched_layouts() {
        return true;
    }
    super::bulk::loop_over_references(editor);
    let (function, cfg) = (&**editor, Cfg::new(editor));
    let is_tracked = |value| {
        function.as_const(value).is_none() && module.may_reach_watched(function.type_of(value))
    };
    let liveness = Liveness::of_proxies(function, &cfg, |it| is_tracked(it).then_some(it));
    let most = SPARE_ANCHORS + ANCHORS_PER_INST * function.inst_count();
    let mut finder = Finder { function, module, is_tracked, liveness, anchors: Vec::new(), most };
    if !function.blocks().all(|block| finder.block(block)) {
        return false;
    }
    let anchors = finder.anchors;
    for anchors in anchors.chunk_by(|left, right| left.0 == right.0) {
        let at = match anchors[0].0 {
            At::Before(inst) => Position::Before(inst),
            At::On(edge) => editor.position_on(edge),
        };
        anchors
            .iter()
            .for_each(|anchor| _ = editor.insert(at, NewInst::new(Op::KeepAlive, &[anchor.1])));
    }
    true
}

/// Removes the block parameters that are only passed to other unused parameters. A pass may leave
/// such a cycle, which would keep a watched object alive past its last `keep_alive`.
pub(in crate::passes) fn drop_idle_params(editor: &mut Editor<'_>) {
    let (cfg, mut first_uses, mut work) = (Cfg::new(editor), FirstUses::default(), Vec::new());
    first_uses.clear(editor);
    for inst in editor.all_insts() {
        first_uses.for_each_input(editor, inst, |value| work.push(value));
    }
    let mut used = EntitySet::new();
    while let Some(value) = work.pop() {
        if let (true, ValueDef::Param(block, position)) = (used.insert(value), editor.def(value)) {
            work.extend(cfg.incoming_args(editor, block, position));
        }
    }
    editor.remove_params(|param| !used.contains(param));
}

struct Finder<'a, T> {
    function: &'a Function,
    module: &'a Module,
    is_tracked: T,
    liveness: Liveness,
    anchors: Vec<(At, Value)>,
    most: usize,
}

impl<T: Fn(Value) -> bool> Finder<'_, T> {
    /// Finds the anchors of a block. Gives false once the function has too many.
    fn block(&mut self, block: Block) -> bool {
        let (function, start) = (self.function, self.anchors.len());
        let targets = function.edges(block).iter().map(|&edge| function.target(edge));
        let mut live: BTreeSet<Value> =
            targets.flat_map(|target| self.liveness.live_in(target)).copied().collect();
        for inst in function.insts_rev(block) {
            match function.next_inst(inst) {
                Some(_) if function.op(inst) == Op::KeepAlive || function.is_tail_call(inst) => {}
                Some(next) => self.after(inst, next, &live),
                None => self.edges(block, inst, &live),
            }
            self.before(inst);
            function.results(inst).for_each(|result| _ = live.remove(&result));
            function.for_each_use(inst, |it| live.extend((self.is_tracked)(it).then_some(it)));
            if self.anchors.len() > self.most {
                return false;
            }
        }
        let first = function.first_inst(block).expect("a valid block is not empty");
        let unused = function.params(block).iter().copied().filter(|it| !live.contains(it));
        self.add(first, unused.filter(|&it| (self.is_tracked)(it)).collect());
        self.anchors[start..].reverse();
        true
    }

    /// The tracked values that must live until an instruction ends. That excludes an argument whose
    /// count it reads, since it takes over that reference.
    fn needed(&self, inst: Inst) -> BTreeSet<Value> {
        let (function, mut needed) = (self.function, BTreeSet::new());
        let args = function.args(inst).iter().enumerate();
        needed.extend(
            args.filter(|it| !function.reads_count(inst, it.0, self.module)).map(|it| *it.1),
        );
        if let Some(state) = function.state_of(inst) {
            function.for_each_operand(state, |operand| needed.extend(operand.value()));
        }
        needed.retain(|&value| (self.is_tracked)(value));
        needed
    }

    fn before(&mut self, inst: Inst) {
        let function = self.function;
        let is_anchored = |&(position, &arg): &(usize, &Value)| {
            let is_written = position == 0 && function.op(inst).writes_object();
            (is_written || function.reads_count(inst, position, self.module))
                && (self.is_tracked)(arg)
        };
        let args = function.args(inst).iter().enumerate().filter(is_anchored);
        let mut values: BTreeSet<Value> = args.map(|arg| *arg.1).collect();
        let earlier = function.prev_inst(inst).filter(|&it| function.op(it) == Op::KeepAlive);
        earlier.into_iter().for_each(|earlier| _ = values.remove(&function.args(earlier)[0]));
        self.add(inst, values);
    }

    fn after(&mut self, inst: Inst, next: Inst, live: &BTreeSet<Value>) {
        let mut values = self.needed(inst);
        values.extend(self.function.results(inst).filter(|&it| (self.is_tracked)(it)));
        match self.function.is_effect(inst, self.module) {
            true => values.extend(live),
            false => values.retain(|value| !live.contains(value)),
        }
        self.add(next, values);
    }

    fn edges(&mut self, block: Block, last: Inst, live: &BTreeSet<Value>) {
        let function = self.function;
        let mut held = self.needed(last);
        held.extend(live);
        let passed = function.edges(block).iter().flat_map(|&edge| function.edge_args(edge));
        held.extend(passed.copied().filter(|&it| (self.is_tracked)(it)));
        function.results(last).for_each(|result| _ = held.remove(&result));
        for (position, &edge) in function.edges(block).iter().enumerate() {
            let (target, mut values) = (function.target(edge), held.clone());
            values.extend(
                function.results(last).filter(|&it| position == 0 && (self.is_tracked)(it)),
            );
            if !function.is_effect(last, self.module) {
                values.retain(|&value| !self.liveness.is_live_in(target, value));
                function.edge_args(edge).iter().for_each(|arg| _ = values.remove(arg));
            }
            match function.first_inst(target).filter(|_| function.handler(last).is_some()) {
                Some(first) => self.add(first, values),
                None => self.anchors.extend(values.into_iter().map(|value| (At::On(edge), value))),
            }
        }
    }

    /// Anchors values before an instruction, except those that are anchored there already.
    fn add(&mut self, next: Inst, mut values: BTreeSet<Value>) {
        let function = self.function;
        if !values.is_empty() {
            let following = std::iter::successors(Some(next), |&inst| function.next_inst(inst));
            for anchor in following.take_while(|&inst| function.op(inst) == Op::KeepAlive) {
                values.remove(&function.args(anchor)[0]);
            }
        }
        self.anchors.extend(values.into_iter().map(|value| (At::Before(next), value)));
    }
}
