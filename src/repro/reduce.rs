//! Shrinks a file while it stays valid and interesting.
//!
//! Each kind of [`Cut`] is tried on all its sites at once, then on halves, and so on down to single
//! sites; the rounds go on until none helps. Every candidate is printed and parsed again, so what
//! is judged is exactly what is returned.

use crate::analysis::{Cfg, remove_unreachable_blocks};
use crate::dataflow::Order;
use crate::ir::{
    Const, Edge, Editor, FrameData, Func, Function, Inst, Module, NewInst, Op, Position, StateData,
    StateRule, Value,
};
use crate::text::{self, Directives};

/// Returns a smaller text that `is_interesting`, such as one that still fails the checker.
///
/// `is_interesting` should hold for the text as given. It sees only valid files, which keep the
/// directives and lose the other comments. If no smaller one is interesting, the text comes back as
/// it was.
pub fn reduce(text: &str, is_interesting: impl FnMut(&str) -> bool) -> Result<String, text::Error> {
    let (module, map) = text::parse_with_map(text)?;
    Directives::parse(&module, &map)?;
    let directives = text.lines().map(str::trim).filter(|line| line.starts_with(";;"));
    let header: String = directives.flat_map(|line| [line, "\n"]).collect();
    let printed = text::print(&module);
    let mut reducer = Reducer { header, printed, module, best: None, is_interesting };
    loop {
        let before = size(&reducer.printed);
        for cut in CUTS {
            reducer.bisect(
                |reducer| sites(&reducer.module, cut),
                |reducer, sites| apply(&reducer.module, cut, sites),
            );
        }
        reducer.bisect(
            |reducer| (0..reducer.printed.lines().count()).collect(),
            |reducer, dropped| {
                let lines = reducer.printed.split_inclusive('\n').enumerate();
                Some(
                    lines
                        .filter(|line| dropped.binary_search(&line.0).is_err())
                        .map(|line| line.1)
                        .collect(),
                )
            },
        );
        if size(&reducer.printed) == before {
            return Ok(reducer.best.unwrap_or_else(|| text.to_owned()));
        }
    }
}

/// Each accepted candidate is smaller by this measure, so the reduction ends.
fn size(printed: &str) -> (usize, usize) {
    (printed.lines().count(), printed.len())
}

struct Reducer<F> {
    header: String,
    /// The smallest so far, without the header, and its module.
    printed: String,
    module: Module,
    best: Option<String>,
    is_interesting: F,
}

impl<F: FnMut(&str) -> bool> Reducer<F> {
    fn bisect<S>(
        &mut self,
        find: impl Fn(&Self) -> Vec<S>,
        cut: impl Fn(&Self, &[S]) -> Option<String>,
    ) {
        let mut sites = find(self);
        let mut width = sites.len();
        while width > 0 {
            let mut start = 0;
            while start < sites.len() {
                let chosen = &sites[start..sites.len().min(start + width)];
                match cut(self, chosen).and_then(|candidate| self.accept(&candidate)) {
                    Some(()) => sites = find(self),
                    None => start += width,
                }
            }
            width = (width / 2).min(sites.len());
        }
    }

    fn accept(&mut self, candidate: &str) -> Option<()> {
        let printed = text::print(&text::parse(candidate).ok()?);
        if size(&printed) >= size(&self.printed) {
            return None;
        }
        let whole = format!("{}{printed}", self.header);
        let (module, map) = text::parse_with_map(&whole).ok()?;
        Directives::parse(&module, &map).ok()?;
        (self.is_interesting)(&whole)
            .then(|| (self.printed, self.module, self.best) = (printed, module, Some(whole)))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Cut {
    /// Leaves a function only declared.
    Body,
    /// Ends a block with a trap, in place of its edges.
    Ending,
    /// Always takes the edge at this position, counted round.
    OtherEdges(usize),
    /// Removes an instruction, and puts zeros for its results.
    Inst,
    /// Removes an instruction, and puts arguments for its results.
    InstForArg,
    /// Removes a block's parameter, and puts a zero for it.
    Param,
    /// Removes a block's parameter, and puts the first argument that it gets.
    ParamForArg,
    /// Merges a block into its only predecessor.
    Jump,
    /// Removes a frame state, or empties it.
    State,
}

/// The coarse ones come first.
const CUTS: [Cut; 10] = [
    Cut::Body,
    Cut::Ending,
    Cut::OtherEdges(0),
    Cut::OtherEdges(1),
    Cut::State,
    Cut::Inst,
    Cut::InstForArg,
    Cut::Param,
    Cut::ParamForArg,
    Cut::Jump,
];

#[derive(Clone, Copy)]
enum Site {
    Body,
    Inst(Inst),
    Param(Value, Option<Value>),
    Edge(Edge),
}

fn sites(module: &Module, cut: Cut) -> Vec<(Func, Site)> {
    let bodies = module.funcs().filter_map(|func| Some((func, module.body(func)?)));
    bodies
        .flat_map(|(func, function)| {
            sites_in(function, cut).into_iter().map(move |site| (func, site))
        })
        .collect()
}

fn sites_in(function: &Function, cut: Cut) -> Vec<Site> {
    let cfg = Cfg::new(function);
    let branching = || function.blocks().filter(|&block| !function.edges(block).is_empty());
    let inner = || function.blocks().skip(1);
    let insts = |wanted: &dyn Fn(Inst) -> bool| {
        function.all_insts().filter(|&inst| wanted(inst)).map(Site::Inst).collect()
    };
    match cut {
        Cut::Body => vec![Site::Body],
        Cut::Ending => {
            branching().filter_map(|block| function.last_inst(block)).map(Site::Inst).collect()
        }
        Cut::OtherEdges(position) => {
            let choices =
                branching().map(|block| function.edges(block)).filter(|edges| edges.len() > 1);
            choices.map(|edges| Site::Edge(edges[position % edges.len()])).collect()
        }
        Cut::Inst => insts(&|inst| !function.op(inst).is_terminator()),
        Cut::InstForArg => {
            insts(&|inst| function.result(inst).is_some() && !function.args(inst).is_empty())
        }
        Cut::State => insts(&|inst| function.state_of(inst).is_some()),
        Cut::Param | Cut::ParamForArg => {
            let params = inner().flat_map(|block| {
                let args =
                    cfg.incoming(block).first().map_or(&[][..], |&edge| function.edge_args(edge));
                let params = function.params(block).iter().enumerate();
                params
                    .map(move |(position, &param)| Site::Param(param, args.get(position).copied()))
            });
            params.collect()
        }
        Cut::Jump => {
            let only = inner().filter_map(|block| <[Edge; 1]>::try_from(cfg.incoming(block)).ok());
            only.filter(|&[edge]| function.edges(function.source(edge)).len() == 1)
                .map(|[edge]| Site::Edge(edge))
                .collect()
        }
    }
}

/// The text after these cuts, unless the editor refuses one. It may still be invalid.
fn apply(module: &Module, cut: Cut, sites: &[(Func, Site)]) -> Option<String> {
    let mut module = module.clone();
    for sites in sites.chunk_by(|left, right| left.0 == right.0) {
        let mut function = module.take_body(sites[0].0)?;
        if cut == Cut::Body {
            continue;
        }
        let mut editor = Editor::new(&mut function, &module);
        let mut params = Vec::new();
        for &(_, site) in sites {
            match site {
                Site::Body => {}
                Site::Inst(inst) => cut_inst(&mut editor, cut, inst),
                Site::Edge(edge) if cut == Cut::Jump => editor.merge_along(edge),
                Site::Edge(edge) => match editor.last_inst(editor.source(edge)) {
                    Some(last) if editor.handler(last).is_some() => editor.remove_handler(last),
                    _ => editor.take_edge(edge),
                },
                Site::Param(param, arg) => {
                    let value =
                        stand_in(&mut editor, param, arg.filter(|_| cut == Cut::ParamForArg));
                    editor.replace(param, value);
                    params.push(param);
                }
            }
        }
        params.sort_unstable();
        editor.remove_params(|param| params.binary_search(&param).is_ok());
        let order = Order::new(&Cfg::new(&editor));
        remove_unreachable_blocks(&mut editor, &order);
        editor.finish().ok()?;
        module.put_body(sites[0].0, function);
    }
    Some(text::print(&module))
}

/// The first of the candidates that can stand for a value, or else a zero.
fn stand_in(
    editor: &mut Editor<'_>,
    value: Value,
    candidates: impl IntoIterator<Item = Value>,
) -> Value {
    let repr = editor.repr(value);
    let found = candidates.into_iter().find(|&candidate| editor.repr(candidate) == repr);
    found.unwrap_or_else(|| editor.constant(Const::zero(repr)))
}

fn cut_inst(editor: &mut Editor<'_>, cut: Cut, inst: Inst) {
    match (cut, editor.state_of(inst)) {
        (Cut::Ending, _) => {
            editor.insert(Position::Before(inst), NewInst::new(Op::Trap, &[]));
            editor.remove(inst);
        }
        (Cut::State, Some(state)) if editor.op(inst).state_rule() == StateRule::RequiredBefore => {
            let token = editor.frame(editor.state(state).frame()).token();
            let frame = editor.add_frame(FrameData::new(token));
            let state = editor.add_state(StateData::new(frame));
            editor.set_state(inst, state);
        }
        (Cut::State, _) => editor.set_state(inst, None),
        _ => {
            let args = if cut == Cut::InstForArg { editor.args(inst).to_vec() } else { Vec::new() };
            let values: Vec<_> = editor
                .results(inst)
                .map(|result| stand_in(editor, result, args.iter().copied()))
                .collect();
            editor.fold(inst, &values);
        }
    }
}
