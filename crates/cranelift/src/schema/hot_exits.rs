//! Counts how often each exit is taken, and compiles those that become hot.

use std::cell::{Cell, RefCell};

use unheap::ir::Module;

use super::lowering::Lowering;
use super::run::{Unit, World};
use crate::{Compiler, Options};

/// Recovering this many exits from the tables takes about as long as compiling one.
const DEFAULT_COUNT: u32 = 200;

#[derive(Debug)]
pub(super) struct HotExits {
    /// How often an exit is taken before it is compiled.
    pub(super) count: Cell<u32>,
    /// The module and the options with which the latest function was compiled.
    settings: RefCell<(Module, Options)>,
    /// The host's own compiler is not at hand when an exit becomes hot.
    compiler: RefCell<Option<Compiler>>,
}

impl HotExits {
    pub(super) fn new() -> Self {
        Self {
            count: Cell::new(DEFAULT_COUNT),
            settings: RefCell::default(),
            compiler: RefCell::default(),
        }
    }

    /// Notes the settings of a function that is about to be compiled, for its exits.
    pub(super) fn follow(&self, module: &Module, compiler: &Compiler) {
        self.settings.replace((module.clone(), compiler.options.clone()));
    }

    /// Counts an exit that has been taken, and compiles it if that makes it hot.
    pub(super) fn note(&self, world: &World, unit: &Unit, id: u32) {
        let counts = unit.exit_counts.get_or_init(|| vec![Cell::new(0); unit.code().exit_count()]);
        let taken = &counts[id as usize];
        taken.set(taken.get() + 1);
        if taken.get() != u64::from(self.count.get()) {
            return;
        }
        let ((module, options), compiler) =
            (&*self.settings.borrow(), &mut *self.compiler.borrow_mut());
        *compiler = compiler.take().or_else(|| Compiler::new(options.clone()).ok());
        // An exit that cannot be compiled is still right through the tables.
        let host = &mut Lowering::new(world, unit);
        _ = compiler.as_mut().map(|compiler| compiler.compile_exit(module, unit.code(), id, host));
    }
}
