//! Writes a file that repeats a run of the optimizer.

use std::fmt;

use crate::ir::{Function, Module};
use crate::passes::{Optimizer, Options, Pipeline, builtin_passes};
use crate::text::{self, Spelled};

/// A file that stands alone and repeats a run of these passes on this function: `unheap opt`,
/// `check`, `reduce` and `bisect` take it as it is. Call it just before the passes run.
///
/// It carries the built-in passes with their settings, and the optimizer's budget and remaining fuel.
/// A file cannot hold a host's own passes, its policy of inlining or its
/// [`HostFold`](crate::passes::HostFold), and a comment says so where there are any. Nor does it hold
/// summaries that the host keeps.
pub fn reproducer(
    optimizer: &Optimizer,
    pipeline: &Pipeline,
    module: &Module,
    function: &Function,
) -> String {
    let header = Header { options: optimizer.options(), pipeline };
    let (name, dump) = (Spelled("@", function.name()), text::print_function(module, function));
    format!("{header};; only: {name}\n{dump}")
}

/// Displays as the directives that come closest to these options and passes.
pub(crate) struct Header<'a> {
    pub(crate) options: &'a Options,
    pub(crate) pipeline: &'a Pipeline,
}

impl fmt::Display for Header<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = self.options;
        let mut pipeline = Pipeline::empty();
        for pass in self.pipeline.passes() {
            let name = Spelled("", pass.name());
            let is_builtin = builtin_passes().passes().any(|builtin| builtin.name() == pass.name());
            match (pass.to_string().parse(), pass.name().parse()) {
                (Ok(exact), _) if is_builtin => pipeline = pipeline.then_all(&exact),
                (_, Ok(plain)) if is_builtin => {
                    writeln!(formatter, "; Left out: the host's settings of {name}.")?;
                    pipeline = pipeline.then_all(&plain);
                }
                _ => writeln!(formatter, "; Left out: the host's pass {name}.")?,
            }
        }
        if options.host_fold.is_some() {
            writeln!(formatter, "; Left out: the host's folding of its operations.")?;
        }
        writeln!(formatter, ";; passes: {pipeline}")?;
        if options.work_per_inst != Options::new().work_per_inst {
            writeln!(formatter, ";; budget: {}", options.work_per_inst)?;
        }
        options.fuel.iter().try_for_each(|fuel| writeln!(formatter, ";; fuel: {fuel}"))
    }
}
