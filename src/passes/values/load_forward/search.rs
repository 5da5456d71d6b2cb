//! Looks back through the versions of memory for what a read gives.

use smallvec::SmallVec;

use super::overlap::{Overlap, of_fresh, overlap};
use super::query::Query;
use super::versions::{Cause, Versions};
use crate::analysis::Cfg;
use crate::ir::{Block, Const, Edge, Editor, Inst, Value, ValueDef};
use crate::passes::Context;
use crate::passes::values::fold::Term;
use crate::passes::values::numbering::{Known, Numbering, Version};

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
    /// The read has the value that it would have at the header of the loop that began this version.
    Loop(Version),
    Nothing,
}

pub(super) struct Search<'a, 'f> {
    editor: &'a mut Editor<'f>,
    context: &'a mut Context,
    numbering: &'a mut Numbering,
    versions: &'a Versions,
    cfg: &'a Cfg,
    steps: usize,
    most_steps: usize,
}

impl<'a, 'f> Search<'a, 'f> {
    pub(super) fn new(
        editor: &'a mut Editor<'f>,
        context: &'a mut Context,
        numbering: &'a mut Numbering,
        versions: &'a Versions,
        cfg: &'a Cfg,
    ) -> Self {
        Self { editor, context, numbering, versions, cfg, steps: 0, most_steps: STEPS }
    }

    pub(super) fn briefly(self, is_brief: bool) -> Self {
        Self { most_steps: if is_brief { FEW_STEPS } else { STEPS }, ..self }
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
                _ if self.steps > self.most_steps => return Found::Nothing,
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
                        break Found::Loop(version);
                    }
                }
            }
            query.version = self.versions.before(version, query.lane);
        };
        match found {
            _ if spoiled == [false; 2] => found,
            Found::Known(Known::Value(test)) => {
                // What has been learned of the test holds here only, not at the end of another block.
                let is_here = self.numbering.table.is_innermost(block);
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
        match all[0] {
            first if all.iter().any(|&other| other != first) => self
                .add_param(query, merge, &all)
                .map_or(Found::Nothing, |param| Found::Known(Known::Value(param))),
            Found::Loop(_) if query.read.args.iter().flatten().any(is_translated) => Found::Nothing,
            same => same,
        }
    }

    /// A parameter of a loop's header for the result of a load there, if that is known on every edge.
    pub(super) fn around_loop(
        &mut self,
        mut query: Query,
        version: Version,
        load: Inst,
    ) -> Option<Value> {
        let Cause::Loop(header, _) = self.versions.cause(version) else { return None };
        query.version = version;
        if let Some(Known::Value(param)) = self.numbering.table.get(&query.key(), header)
            && self.editor.defining_inst(param).is_none()
        {
            return Some(param);
        }
        let start = self.numbering.entered_at(header);
        let is_fixed_at_header =
            |&arg: &Value| self.numbering.defined_at(self.editor, arg) <= start;
        if self.editor.block_of(load).is_none()
            || !query.read.args.iter().flatten().all(is_fixed_at_header)
        {
            return None;
        }
        let all = self.on_edges(query, header);
        _ = self.context.work(self.steps);
        self.add_param(query, header, &all?)
    }

    fn add_param(&mut self, query: Query, block: Block, all: &[Found]) -> Option<Value> {
        let live = self.cfg.incoming(block).iter().filter(|&&edge| self.numbering.is_live(edge));
        let value_of = |(found, &edge): (&Found, &Edge)| match *found {
            Found::Known(Known::Value(value)) => {
                Some(self.numbering.refined(self.editor, value, self.editor.source(edge)))
            }
            _ => None,
        };
        let values: SmallVec<[Value; WIDEST_MERGE]> =
            all.iter().zip(live).map(value_of).collect::<Option<_>>()?;
        let (module, claimed) =
            (self.editor.module(), query.param_type.filter(|_| self.context.decide())?);
        let arriving = values.iter().map(|&value| self.editor.type_of(value));
        let ty = module.meet(claimed, arriving.reduce(|left, right| module.join(left, right))?);
        let param = self.editor.add_param(block, ty);
        let mut live = values.iter();
        for &edge in self.cfg.incoming(block) {
            // An edge that is not live is gone, or leaves a block that is about to go.
            let value = self.numbering.is_live(edge).then(|| live.next()).flatten();
            self.editor.push_edge_arg(edge, *value.unwrap_or(&param));
        }
        self.numbering.table.insert(query.key(), block, Known::Value(param));
        Some(param)
    }
}

fn as_outcome(term: Term) -> Option<bool> {
    match term {
        Term::Const(Const::Bool(outcome)) => Some(outcome),
        _ => None,
    }
}
