//! One self-contained HTML page with a column for each pass.
//!
//! This side only records: each function's text after each pass, and the remarks, as JSON in the form
//! that `page/record.d.ts` gives. The scripts beside that compare the columns and draw.

mod columns;

use rustc_hash::FxHashMap;

use self::columns::Pool;
use super::json::{array, object, string};
use crate::ir::{Function, Module, Place};
use crate::passes::{OptimizeError, Optimizer, Options, PassReport, Pipeline};

/// The page's scripts, in order. They share one scope, and only the last does anything as it loads.
const SCRIPTS: [&str; 9] = [
    include_str!("page/dom.js"),
    include_str!("page/history.js"),
    include_str!("page/fates.js"),
    include_str!("page/view.js"),
    include_str!("page/columns.js"),
    include_str!("page/story.js"),
    include_str!("page/lists.js"),
    include_str!("page/graph.js"),
    include_str!("page/main.js"),
];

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
    functions: Vec<Recording>,
    /// The position of the last function with each name.
    positions: FxHashMap<String, usize>,
    pool: Pool,
    /// As JSON.
    failure: Option<String>,
}

#[derive(Clone, Debug)]
struct Recording {
    name: String,
    /// As JSON.
    columns: Vec<String>,
    /// The instructions below this number existed at the last column.
    inst_bound: usize,
}

impl Page {
    /// A page without functions.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a function as it is before the passes.
    pub fn add_input(&mut self, module: &Module, function: &Function) {
        let column = columns::input(&mut self.pool, module, function);
        self.start(function, column);
    }

    /// Adds a column to the last input with this function's name, or starts one with it.
    pub fn add_pass(&mut self, module: &Module, pass: &PassReport, function: &Function) {
        let known = self.positions.get(function.name()).map(|&at| &mut self.functions[at]);
        let old_bound = known.as_ref().map(|recording| recording.inst_bound);
        let column = columns::after(&mut self.pool, module, pass, function, old_bound);
        match known {
            Some(recording) => {
                recording.columns.push(column);
                recording.inst_bound = function.inst_bound();
            }
            None => self.start(function, column),
        }
    }

    fn start(&mut self, function: &Function, column: String) {
        let (name, inst_bound) = (function.name().to_owned(), function.inst_bound());
        self.positions.insert(name.clone(), self.functions.len());
        self.functions.push(Recording { name, columns: vec![column], inst_bound });
    }

    /// Shows why the passes stopped. The page then opens on the function that failed.
    pub fn set_error(&mut self, error: &OptimizeError) {
        let position = error.cause().function().and_then(|name| self.positions.get(name));
        let row = match error.cause().place() {
            Some(Place::Inst(inst)) => Some(format!("i{}", inst.index())),
            Some(Place::Block(block)) => Some(format!("b{}", block.index())),
            _ => None,
        };
        self.failure = Some(object([
            ("message", Some(string(&error.to_string()))),
            ("func", position.map(usize::to_string)),
            ("row", row.as_deref().map(string)),
        ]));
    }

    /// The page.
    pub fn to_html(&self) -> String {
        let functions = self.functions.iter().map(|Recording { name, columns, .. }| {
            object([("name", Some(string(name))), ("columns", Some(array(columns)))])
        });
        let data = object([
            ("functions", Some(array(functions))),
            ("pool", Some(self.pool.to_json())),
            ("failure", self.failure.clone()),
        ]);
        format!(
            include_str!("page/page.html"),
            style = include_str!("page/page.css"),
            data = data,
            script = SCRIPTS.concat(),
        )
    }
}
