//! Families of programs of any size, and real functions from dumps.

pub(crate) mod crowded;
pub(crate) mod objects;
mod speculative;

use std::path::Path;

use unheap::ir::{Function, Module, Op};
use unheap::passes::{Optimizer, Pipeline, Report};

use self::objects::Step;

#[derive(Clone, Copy)]
pub(crate) enum Family {
    /// One that the peers can express too.
    Objects(&'static str, fn(usize) -> Vec<Step>),
    Other(&'static str, fn(usize) -> Module),
}

pub(crate) const FAMILIES: [Family; 14] = [
    Family::Objects("straight", objects::straight),
    Family::Objects("diamonds", objects::diamonds),
    Family::Objects("long_lived", objects::long_lived),
    Family::Objects("wide", objects::wide),
    Family::Objects("loop_nest", objects::loop_nest),
    Family::Objects("nested", objects::nested),
    Family::Other("cold_escapes", speculative::cold_escapes),
    Family::Other("deep_states", speculative::deep_states),
    Family::Other("many_slots", speculative::many_slots),
    Family::Other("guard_chains", speculative::guard_chains),
    Family::Other("irreducible", speculative::irreducible),
    Family::Other("predicates", speculative::predicates),
    Family::Other("heap_loops", speculative::heap_loops),
    Family::Other("call_graph", speculative::call_graph),
];

impl Family {
    pub(crate) fn name(&self) -> &'static str {
        let (Family::Objects(name, _) | Family::Other(name, _)) = self;
        name
    }

    /// A program of about this many instructions.
    pub(crate) fn build(&self, size: usize) -> Workload {
        match self {
            Family::Objects(_, steps) => {
                let steps = steps(size);
                Workload { insts: objects::count(&steps), ..Workload::new(objects::build(&steps)) }
            }
            Family::Other(_, build) => Workload::new(build(size)),
        }
    }
}

/// A copy with bodies of its own, so that copying them is not counted as the work of a pass.
pub(crate) fn unshared(module: &Module) -> Module {
    let mut copy = module.clone();
    for body in module.funcs().filter_map(|func| module.body(func)) {
        copy.define(body.clone()).unwrap();
    }
    copy
}

pub(crate) struct Workload {
    pub(crate) module: Module,
    /// What times are divided by.
    pub(crate) insts: usize,
}

impl Clone for Workload {
    fn clone(&self) -> Self {
        Self { module: unshared(&self.module), insts: self.insts }
    }
}

impl Workload {
    fn new(module: Module) -> Self {
        let mut workload = Self { module, insts: 0 };
        workload.insts = workload.bodies().map(Function::inst_count).sum();
        workload
    }

    pub(crate) fn bodies(&self) -> impl Iterator<Item = &Function> {
        self.module.funcs().filter_map(|func| self.module.body(func))
    }

    pub(crate) fn allocations(&self) -> usize {
        let of = |body: &Function| {
            body.all_insts().filter(|&inst| matches!(body.op(inst), Op::New(_))).count()
        };
        self.bodies().map(of).sum()
    }

    /// One function is run as a JIT would, and several as a module.
    pub(crate) fn optimize(
        &mut self,
        optimizer: &mut Optimizer,
        pipeline: &Pipeline,
    ) -> Vec<Report> {
        if self.module.funcs().len() > 1 {
            let reports = optimizer.run_module(pipeline, &mut self.module).unwrap();
            return reports.into_iter().map(|(_, report)| report).collect();
        }
        let mut body = self.module.take_body(self.module.funcs().next().unwrap()).unwrap();
        let report = optimizer.run(pipeline, &self.module, &mut body).unwrap();
        self.module.define(body).unwrap();
        vec![report]
    }
}

/// The functions that `unheap-lua --dump` wrote to a folder, as they were before any pass.
pub(crate) fn dumps(folder: &Path) -> Vec<Workload> {
    let entries = folder.read_dir().unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| {
        path.to_str().is_some_and(|path| path.ends_with(".uir") && !path.ends_with(".after.uir"))
    });
    paths.sort();
    assert!(!paths.is_empty(), "{} holds no dump", folder.display());
    let read = |path: &Path| {
        let module = unheap::text::parse(&std::fs::read_to_string(path).unwrap());
        Workload::new(module.unwrap_or_else(|error| panic!("{}:{error}", path.display())))
    };
    paths.iter().map(|path| read(path)).collect()
}
