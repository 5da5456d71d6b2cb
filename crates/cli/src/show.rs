//! `unheap show`.

use std::path::PathBuf;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use unheap::report::{ANALYSES, NamedAnalysis};

use crate::input::Input;
use crate::{Failure, output};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The analysis to print
    #[arg(value_parser = analysis_by_name())]
    analysis: NamedAnalysis,
    /// A .uir file, or - for standard input
    file: PathBuf,
    /// Print only this function
    #[arg(short, long, value_name = "NAME")]
    function: Option<String>,
    /// Optimize first, with these passes and pipelines
    #[arg(long, value_name = "LIST", default_value = "none")]
    passes: String,
    /// Print graphs for Graphviz in place of text
    #[arg(long)]
    dot: bool,
}

fn analysis_by_name() -> impl TypedValueParser<Value = NamedAnalysis> {
    let names = ANALYSES.iter().map(|it| PossibleValue::new(it.name()).help(it.description()));
    PossibleValuesParser::new(names)
        .map(|name| *ANALYSES.iter().find(|it| it.name() == name).expect("it is a possible value"))
}

pub(crate) fn main(arguments: &Arguments) -> Result<(), Failure> {
    let input = Input::read(&arguments.file)?;
    let only = arguments.function.as_deref().map(|name| input.named(name)).transpose()?;
    let module = input.after_passes(&arguments.passes)?;
    let chosen = input.defined().filter(|&func| only.is_none_or(|only| only == func));
    let printed = chosen.filter_map(|func| module.body(func)).map(|function| {
        let annotated = arguments.analysis.annotate(&module, function);
        if arguments.dot { annotated.to_graphviz() } else { annotated.to_string() }
    });
    output::print(&printed.collect::<Vec<_>>().join("\n"))
}
