//! One self-contained HTML page with a column for each pass.
//!
//! This side only records: each function's text after each pass, and the remarks, as JSON. The
//! script beside it compares the columns and draws, and sets the input's names only as text.

use rustc_hash::FxHashMap;

use super::json::{array, object, string};
use crate::ir::{Function, Module, Op};
use crate::passes::{OptimizeError, Optimizer, Options, PassReport, Pipeline, Remark};
use crate::text::{ListedBlock, listing};

/// Runs a pipeline on a copy of a valid function, and returns the [`Page`] of that run. If a pass
/// fails, the page ends with the error.
pub fn html(pipeline: &Pipeline, module: &Module, function: &Function) -> String {
    let mut page = Page::new();
    page.add_input(module, function);
    let mut optimizer = Optimizer::new(Options::new().with_verify(true).with_remarks(true));
    let observe = |pass: &PassReport, function: &Function| page.add_pass(module, pass, function);
    if let Err(error) = optimizer.run_observed(pipeline, module, &mut function.clone(), observe) {
        page.set_error(&error);
    }
    page.to_html()
}

/// Records what passes do to functions, and writes that as one HTML page that needs no other file.
///
/// [`html`] is the short way. A host that wants its own options, or several functions on a page,
/// calls [`add_pass`](Self::add_pass) from [`Optimizer::run_observed`], with remarks on.
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// Each function's name, and its columns as JSON.
    functions: Vec<(String, Vec<String>)>,
    /// The last of those with each name.
    positions: FxHashMap<String, usize>,
    error: Option<String>,
}

impl Page {
    /// A page without functions.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a function as it is before the passes.
    pub fn add_input(&mut self, module: &Module, function: &Function) {
        let column =
            object([("name", Some(string("input"))), ("blocks", Some(blocks(module, function)))]);
        self.start(function, column);
    }

    /// Adds a column to the last input with this function's name, or starts one with it.
    pub fn add_pass(&mut self, module: &Module, pass: &PassReport, function: &Function) {
        let known = self.positions.get(function.name()).copied();
        let column = object([
            ("name", Some(string(pass.name()))),
            ("blocks", (pass.changed() || known.is_none()).then(|| blocks(module, function))),
            ("remarks", Some(array(pass.remarks().iter().map(remark)))),
        ]);
        match known {
            Some(position) => self.functions[position].1.push(column),
            None => self.start(function, column),
        }
    }

    fn start(&mut self, function: &Function, column: String) {
        self.positions.insert(function.name().to_owned(), self.functions.len());
        self.functions.push((function.name().to_owned(), vec![column]));
    }

    /// Shows why the passes stopped.
    pub fn set_error(&mut self, error: &OptimizeError) {
        self.error = Some(error.to_string());
    }

    /// The page.
    pub fn to_html(&self) -> String {
        let functions = self.functions.iter().map(|(name, columns)| {
            object([("name", Some(string(name))), ("columns", Some(array(columns)))])
        });
        let data = object([
            ("functions", Some(array(functions))),
            ("error", self.error.as_deref().map(string)),
        ]);
        format!(
            include_str!("page.html"),
            style = include_str!("page.css"),
            data = data,
            graph = include_str!("graph.js"),
            script = include_str!("page.js"),
        )
    }
}

fn blocks(module: &Module, function: &Function) -> String {
    let allocates = |op| match op {
        Op::Box(tag) | Op::BoxPair(tag) => module.tag(tag).is_allocated(),
        _ => matches!(op, Op::New(_)),
    };
    let block = |listed: ListedBlock| {
        let targets =
            function.edges(listed.block).iter().map(|&edge| function.target(edge).index());
        let insts = listed.insts.iter().map(|listed| {
            object([
                ("id", Some(listed.inst.index().to_string())),
                ("text", Some(string(listed.text.trim_end()))),
                ("allocates", allocates(function.op(listed.inst)).then(|| true.to_string())),
                ("rebuilt", listed.rebuilt.as_deref().map(|rebuilt| string(rebuilt.trim_end()))),
            ])
        });
        object([
            ("id", Some(listed.block.index().to_string())),
            ("label", Some(string(&listed.label))),
            ("head", Some(string(listed.head.trim_end()))),
            ("targets", Some(array(targets))),
            ("insts", Some(array(insts))),
        ])
    };
    array(listing(module, function).into_iter().map(block))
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
