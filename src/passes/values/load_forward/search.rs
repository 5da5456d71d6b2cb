//! Looks back through the versions of memory for what a read gives.

use smallvec::SmallVec;

use super::overlap::{Overlap, of_fresh, overlap};
use super::query::Query;
use super::versions::{Cause, Versions};
use crate::analysis::Cfg;
use crate::ir::{Block, Const, Edge, Editor, Inst, Value, ValueDef};
use crate::passes::Context;
use crate::passes::values::fold::Term;
use crate::passes::values::numbering::{Key, Known, Numbering, Version};

/// The versions and writes that one search may look at. It also bounds the recursion.
const STEPS: usize = 48;
/// The limit for a search that has little to gain by looking far.
const FEW_STEPS: usize = 4;
/// The most writes of a loop that a search checks one by one.
const LARGEST_LOOP: usize = 256;
/// The most edges into a block that a search follows.
const WIDEST_MERGE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Found {
    Known(Known),
    /// The read has the value that it would have at the header or the merge that began this version. That
    /// depends on back edges which the walk has not seen yet.
    Later(Version),
    Nothing,
}

/// What a search does at a loop that writes the place.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AtLoops {
    /// The walk has not seen the back edges yet.
    Stop,
    /// It finds whether the header could have a parameter, and changes nothing. This value stands for each one.
    Rehearse(Value),
    /// A rehearsal has succeeded, so it makes the parameters.
    Carry,
}

pub(super) struct Search<'a, 'f> {
    editor: &'a mut Editor<'f>,
    context: &'a mut Context,
    numbering: &'a mut Numbering,
    versions: &'a Versions,
    cfg: &'a Cfg,
    steps: usize,
    max_steps: usize,
    at_loops: AtLoops,
    /// The parameter of each header that the search has reached. A trip that does not write finds it again.
    carried: SmallVec<[(Key, Value); 2]>,
}

impl<'a, 'f> Search<'a, 'f> {
    pub(super) fn new(
        editor: &'a mut Editor<'f>,
        context: &'a mut Context,
        numbering: &'a mut Numbering,
        versions: &'a Versions,
        cfg: &'a Cfg,
    ) -> Self {
        let (at_loops, carried) = (AtLoops::Stop, SmallVec::new());
        Self {
            editor,
            context,
            numbering,
            versions,
            cfg,
            steps: 0,
            max_steps: STEPS,
            at_loops,
            carried,
        }
    }

    pub(super) fn briefly(self, is_brief: bool) -> Self {
        Self { max_steps: if is_brief { FEW_STEPS } else { STEPS }, ..self }
    }

    /// The result of a read at the walk's current point in a block.
    pub(super) fn run(&mut self, query: Query, block: Block) -> Found {
        let found = self.find(query, block);
        if let (Found::Known(known), true) = (found, self.steps > 2) {
            self.numbering.table.insert(query.key(), block, known);
        }
        _ = self.context.work(self.steps);
        found
    }

    fn find(&mut self, mut query: Query, block: Block) -> Found {
        // The outcomes of a test that some write on the way could have changed.
        let mut spoiled = [false; 2];
        let found = loop {
            self.steps += 1;
            let version = query.version;
            if let Some(known) =
                self.numbering.table.get(&query.key(), block).or_else(|| self.fresh(&query))
            {
                break Found::Known(known);
            }
            let mut passes = |overlap| match overlap {
                Overlap::None => true,
                Overlap::Keeps(outcome) => {
                    spoiled[usize::from(!outcome)] = true;
                    true
                }
                Overlap::Gives(_) | Overlap::Unknown => false,
            };
            match self.versions.cause(version) {
                _ if self.steps > self.max_steps => return Found::Nothing,
                Cause::Unknown => return Found::Nothing,
                Cause::Merge(merge) => break self.at_merge(query, merge),
                Cause::Write(write) => match overlap(self.editor, self.numbering, &query, write) {
                    Overlap::Gives(term) => {
                        break Found::Known(Known::Value(term.value(self.editor)));
                    }
                    other => {
                        if !passes(other) {
                            return Found::Nothing;
                        }
                    }
                },
                Cause::Loop(header, run) => {
                    let may_pass = run.len() <= LARGEST_LOOP && self.is_invariant(&query, header);
                    let mut writes = self.versions.writes[run.start as usize..run.end as usize]
                        .iter()
                        .filter(|write| write.1 >> query.lane & 1 == 1);
                    let is_untouched = may_pass
                        && writes.all(|&(write, _)| {
                            self.steps += 1;
                            match overlap(self.editor, self.numbering, &query, write) {
                                Overlap::Gives(term) => as_outcome(term)
                                    .is_some_and(|outcome| passes(Overlap::Keeps(outcome))),
                                other => passes(other),
                            }
                        });
                    if !is_untouched {
                        break self.at_loop(query, header);
                    }
                }
            }
            query.version = self.versions.before(version, query.lane);
        };
        match found {
            _ if spoiled == [false; 2] => found,
            Found::Known(Known::Value(test)) => {
                // What has been learned of the test holds here only, not at the end of another block.
                let is_here =
                    self.at_loops == AtLoops::Stop && self.numbering.table.is_innermost(block);
                let test =
                    if is_here { self.numbering.facts.identity(self.editor, test) } else { test };
                match self.editor.as_const(test) {
                    Some(Const::Bool(outcome)) if !spoiled[usize::from(outcome)] => {
                        Found::Known(Known::Value(test))
                    }
                    _ => Found::Nothing,
                }
            }
            _ => Found::Nothing,
        }
    }

    /// Whether a read's arguments are defined before a loop.
    fn is_invariant(&self, query: &Query, header: Block) -> bool {
        let start = self.numbering.entered_at(header);
        query
            .read
            .args
            .iter()
            .flatten()
            .all(|&arg| self.numbering.defined_at(self.editor, arg) < start)
    }

    /// What the read gives if its object has not been written since it was allocated.
    fn fresh(&mut self, query: &Query) -> Option<Known> {
        let object = query.read.args[0]?;
        let new = self.editor.defining_inst(object)?;
        let term = of_fresh(self.editor, query.read.op, new)?;
        self.versions
            .is_older_than(query.version, object)
            .then(|| Known::Value(term.value(self.editor)))
    }

    /// The same read at the end of an edge's source, with the target's parameters translated.
    fn on_edge(&mut self, mut query: Query, edge: Edge) -> Found {
        let (source, target) = (self.editor.source(edge), self.editor.target(edge));
        for arg in query.read.args.iter_mut().flatten() {
            if let ValueDef::Param(block, position) = self.editor.def(*arg)
                && block == target
            {
                let passed = self.editor.resolve(self.editor.edge_args(edge)[position]);
                *arg = self.numbering.facts.root(passed);
            }
        }
        query.version = self.versions.at_end(source, query.lane);
        self.find(query, source)
    }

    /// The result of a read on each live edge into a block, unless it is unknown on any of them.
    fn on_edges(&mut self, query: Query, block: Block) -> Option<SmallVec<[Found; WIDEST_MERGE]>> {
        let incoming =
            Some(self.cfg.incoming(block)).filter(|edges| edges.len() <= WIDEST_MERGE)?;
        let mut all = SmallVec::new();
        for &edge in incoming {
            if self.numbering.is_live(edge) {
                all.push(Some(self.on_edge(query, edge)).filter(|&found| found != Found::Nothing)?);
            }
        }
        Some(all)
    }

    fn at_merge(&mut self, query: Query, merge: Block) -> Found {
        let Some(all) = self.on_edges(query, merge) else { return Found::Nothing };
        let is_translated = |arg: &Value| matches!(self.editor.def(*arg), ValueDef::Param(block, _) if block == merge);
        let is_same = all.iter().all(|&other| other == all[0]);
        match (all[0], values_of(&all)) {
            (Found::Later(_), _) if query.read.args.iter().flatten().any(is_translated) => {
                Found::Later(query.version)
            }
            (first, _) if is_same => first,
            (_, Some(values)) => self
                .add_param(query, merge)
                .map_or(Found::Nothing, |param| self.pass(query, param, &values)),
            _ if all.iter().any(|found| matches!(found, Found::Later(_))) => {
                Found::Later(query.version)
            }
            _ => Found::Nothing,
        }
    }

    /// The result of a load for which the walk has found [`Found::Later`], once it has seen every edge.
    pub(super) fn resume(
        &mut self,
        mut query: Query,
        version: Version,
        load: Inst,
    ) -> Option<Value> {
        query.version = version;
        let (block, search): (_, fn(&mut Self, Query, Block) -> Found) =
            match self.versions.cause(version) {
                Cause::Loop(header, _) => (header, Self::at_loop),
                Cause::Merge(merge) => (merge, Self::at_merge),
                Cause::Unknown | Cause::Write(_) => return None,
            };
        if let Some(Known::Value(param)) = self.numbering.table.get(&query.key(), block)
            && self.editor.defining_inst(param).is_none()
        {
            return Some(param);
        }
        self.editor.block_of(load)?;
        // Parameters refer to each other, so none is made until it is known that all can be.
        self.at_loops = AtLoops::Rehearse(self.editor.result(load)?);
        let is_possible = search(self, query, block) != Found::Nothing;
        _ = self.context.work(self.steps);
        if !is_possible || !self.context.decide() {
            return None;
        }
        (self.at_loops, self.max_steps) = (AtLoops::Carry, usize::MAX);
        self.carried.clear();
        values_of(&[search(self, query, block)])?.pop()
    }

    fn at_loop(&mut self, query: Query, header: Block) -> Found {
        if self.at_loops == AtLoops::Stop {
            return Found::Later(query.version);
        }
        if let Some(&(_, param)) = self.carried.iter().find(|carried| carried.0 == query.key()) {
            return Found::Known(Known::Value(param));
        }
        let start = self.numbering.entered_at(header);
        let is_fixed = |&arg: &Value| self.numbering.defined_at(self.editor, arg) <= start;
        if !query.read.args.iter().flatten().all(is_fixed) {
            return Found::Nothing;
        }
        let Some(param) = self.add_param(query, header) else { return Found::Nothing };
        self.carried.push((query.key(), param));
        match self.on_edges(query, header).and_then(|all| values_of(&all)) {
            Some(values) => self.pass(query, param, &values),
            None if self.at_loops == AtLoops::Carry => {
                unreachable!("the rehearsal found a value on each edge")
            }
            None => Found::Nothing,
        }
    }

    /// A new parameter, which each edge passes to itself until [`pass`](Self::pass) is called.
    fn add_param(&mut self, query: Query, block: Block) -> Option<Value> {
        let ty = query.param_type?;
        match self.at_loops {
            AtLoops::Rehearse(stand_in) => return Some(stand_in),
            AtLoops::Stop if !self.context.decide() => return None,
            AtLoops::Stop | AtLoops::Carry => {}
        }
        let param = self.editor.add_param(block, ty);
        // An edge that is not live is gone, or leaves a block that is about to go, so it keeps this argument.
        self.cfg.incoming(block).iter().for_each(|&edge| self.editor.push_edge_arg(edge, param));
        Some(param)
    }

    /// Gives a new parameter its value on each live edge, and the type that those have.
    fn pass(&mut self, query: Query, param: Value, values: &[Value]) -> Found {
        let known = Known::Value(param);
        if let AtLoops::Rehearse(_) = self.at_loops {
            return Found::Known(known);
        }
        let ValueDef::Param(block, position) = self.editor.def(param) else {
            unreachable!("`add_param` has made it")
        };
        let module = self.editor.module();
        let live = self.cfg.incoming(block).iter().filter(|&&edge| self.numbering.is_live(edge));
        let mut arriving = None;
        for (&edge, &value) in live.zip(values).filter(|(_, value)| **value != param) {
            let value = self.numbering.refined(self.editor, value, self.editor.source(edge));
            self.editor.set_edge_arg(edge, position, value);
            let ty = self.editor.type_of(value);
            arriving = Some(arriving.map_or(ty, |others| module.join(others, ty)));
        }
        let declared = self.editor.type_of(param);
        self.editor.set_type(param, arriving.map_or(declared, |ty| module.meet(declared, ty)));
        self.numbering.table.insert(query.key(), block, known);
        Found::Known(known)
    }
}

fn values_of(all: &[Found]) -> Option<SmallVec<[Value; WIDEST_MERGE]>> {
    let value_of = |found: &Found| {
        if let Found::Known(Known::Value(value)) = *found { Some(value) } else { None }
    };
    all.iter().map(value_of).collect()
}

fn as_outcome(term: Term) -> Option<bool> {
    match term {
        Term::Const(Const::Bool(outcome)) => Some(outcome),
        _ => None,
    }
}
