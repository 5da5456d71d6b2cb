//! The functions that the JIT follows, and the facts of the heap that their profiles and code name.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use unheap_jit::{Entry, Jit};

use crate::allocator;
use crate::bytecode::Pc;
use crate::facts::Facts;
use crate::language::{Function, Lua};
use crate::source::{FunctionId, Source};
use crate::vm::{Object, Proto, tag};

/// Every function whose first countdown has run out, and that the VM has not freed.
pub(crate) struct Functions {
    jit: Jit<Lua>,
    by_id: FxHashMap<FunctionId, Rc<Function>>,
    last_id: u64,
    pub(crate) facts: Facts,
}

impl Functions {
    pub(crate) fn new(jit: Jit<Lua>) -> Self {
        Self { jit, by_id: FxHashMap::default(), last_id: 0, facts: Facts::default() }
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

    /// A function's code is part of a very deep recursion. The first time, it is discarded for code that
    /// suits one. So is that of the callers that it inlines, which may each start the recursion too.
    pub(crate) fn note_deep(&self, id: FunctionId) {
        let Some(function) = self.get(id).filter(|it| !it.is_deep.get()) else { return };
        let unit = self.jit.unit(function, Entry::Call);
        let inlined = unit.iter().flat_map(|it| &it.code().unit.functions);
        let calls_lua = |function: &&Rc<Function>| {
            (0..function.code().len()).any(|pc| {
                function.count(pc) > 0
                    && function.record(pc).operands[0].contains(tag::LUA_FUNCTION)
            })
        };
        for function in inlined.filter_map(|&id| self.get(id)).filter(calls_lua).chain([function]) {
            if !function.is_deep.replace(true) {
                function.invalidate();
            }
        }
    }

    /// The profile of an instruction has come to name an object, and must hear when that is freed.
    pub(crate) fn note_named(&self, object: Object, site: (FunctionId, Pc)) {
        self.facts.note_named(object, site, |id| self.by_id.contains_key(&id));
    }

    /// The VM is freeing a function. Another may get its address, which compiled code compares with.
    pub(crate) fn note_freed(&mut self, proto: Proto) {
        self.by_id.remove(&FunctionId(proto.hook().function.get()));
    }

    /// The VM is freeing an object that is watched.
    pub(crate) fn note_object_freed(&mut self, address: usize) {
        for (id, pc) in self.facts.note_freed(address) {
            self.get(id).inspect(|it| it.widen(pc, |site| site.forget(address)));
        }
    }
}
