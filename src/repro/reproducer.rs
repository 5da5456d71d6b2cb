//! Writes a file that repeats a run of the optimizer.

use std::fmt;

use crate::ir::{Function, Module};
use crate::passes::{Optimizer, Options, Pass, Pipeline, builtin_passes};
use crate::text::{self, Spelled};

/// A file that stands alone and repeats a run of these passes on this function: `unheap opt`,
/// `check`, `reduce` and `bisect` take it as it is. Call it just before the passes run.
///
/// It carries the built-in passes by name, and the optimizer's budget and remaining fuel. A file
/// cannot hold a host's own passes or its [`HostFold`](crate::passes::HostFold), and a comment says
/// so where there are any. Nor does it hold summaries that the host keeps, or the settings of
/// single passes: those run with their defaults, but for those of the default pipeline.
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
        let (options, builtin) = (self.options, builtin_passes());
        let mut pipeline = self.pipeline.clone();
        for name in self.pipeline.passes().map(Pass::name) {
            if builtin.passes().all(|pass| pass.name() != name) {
                writeln!(formatter, "; Left out: the host's pass {}.", Spelled("", name))?;
                pipeline = pipeline.without(name);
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
