//! The functions that the JIT follows, and the metatables that their profiles name.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use unheap::dataflow::Flat;
use unheap_jit::{Jit, Watch};

use crate::allocator;
use crate::bytecode::Pc;
use crate::language::{Function, Lua};
use crate::source::{FunctionId, Source};
use crate::vm::{Proto, Table};

#[derive(Default)]
struct Metatable {
    /// The sites that have named it.
    sites: Vec<(FunctionId, Pc)>,
    life: Watch,
}

/// Every function whose first countdown has run out, and that the VM has not freed.
pub(crate) struct Functions {
    jit: Jit<Lua>,
    by_id: FxHashMap<FunctionId, Rc<Function>>,
    last_id: u64,
    /// By address.
    metatables: FxHashMap<usize, Metatable>,
}

impl Functions {
    pub(crate) fn new(jit: Jit<Lua>) -> Self {
        Self { jit, by_id: FxHashMap::default(), last_id: 0, metatables: FxHashMap::default() }
    }

    pub(crate) fn get(&self, id: FunctionId) -> Option<&Rc<Function>> {
        self.by_id.get(&id)
    }

    pub(crate) fn find(&self, proto: Proto) -> Option<&Rc<Function>> {
        self.get(FunctionId(proto.hook().function.get()))
    }

    /// The function of `proto`, which is made, cold, if there is none.
    pub(crate) fn of(&mut self, proto: Proto) -> &Rc<Function> {
        if proto.hook().function.get() == 0 {
            self.last_id += 1;
            proto.hook().function.set(self.last_id);
        }
        let id = FunctionId(proto.hook().function.get());
        let make = || self.jit.function(Source::new(id, proto), proto.code().len());
        self.by_id.entry(id).or_insert_with(make)
    }

    /// The function of `proto`, which becomes warm if it is not yet and there is memory for that.
    pub(crate) fn warm(&mut self, proto: Proto) -> Option<&Rc<Function>> {
        let function = self.of(proto);
        if !function.is_warm() {
            let _room = allocator::room_to_profile(proto.code().len())?;
            function.warm();
            proto.hook().points.set(function.points()?.as_ptr().cast());
            // The reserve could not serve the growth of a large profile, so it gets its records now.
            if function.code().len() > allocator::FITS_IN_RESERVE {
                (0..function.code().len()).for_each(|pc| function.widen(pc, |_| {}));
            }
        }
        Some(function)
    }

    /// The VM is freeing a function. Another may get its address, which compiled code compares with.
    pub(crate) fn note_freed(&mut self, proto: Proto) {
        self.by_id.remove(&FunctionId(proto.hook().function.get()));
    }

    /// Notes that a site's profile has come to name a metatable.
    pub(crate) fn watch(&mut self, metatable: Table, site: (FunctionId, Pc)) {
        metatable.watch();
        self.metatables.entry(metatable.address()).or_default().sites.push(site);
    }

    /// Ends when the table at this address is freed, if a profile has named it.
    pub(crate) fn life_of_table(&self, address: usize) -> Option<&Watch> {
        self.metatables.get(&address).map(|metatable| &metatable.life)
    }

    /// The VM is freeing a metatable that profiles have named. Compiled code may make a table at its
    /// address, while the library takes a new object to differ from every constant.
    pub(crate) fn note_table_freed(&mut self, address: usize) {
        let Some(metatable) = self.metatables.remove(&address) else { return };
        for &(id, pc) in &metatable.sites {
            self.get(id).inspect(|it| it.widen(pc, |site| site.metatable = Flat::TOP));
        }
    }
}
