//! Lua's part of a compilation: the front end, and then a tier.

use std::cell::LazyCell;

use unheap::ir::{Module, Origin};
use unheap_jit::{
    Compilation, Compile, Entry, Error, Optimized, Options, Pending, Tier, Translation, Watch,
};

use crate::allocator::{self, Room};
use crate::declarations::Declarations;
use crate::front::{self, Outcome};
use crate::function::Functions;
use crate::interp::Interpreted;
use crate::language::{Compiled, Executable, Function, Lua};
use crate::library::Library;
use crate::native::BackEnd;
use crate::source::FunctionId;
use crate::unit::Unit;
use crate::vm::{Proto, Thread, raw};

/// What lasts from one compilation to the next.
pub(crate) struct Compiler {
    common: LazyCell<(Module, Declarations)>,
    /// Holds until new code charges its allocations to the collector; see `vm/pacing.h`.
    unpaced: Option<Watch>,
    back_end: BackEnd,
    /// The functions to which new code passes parts. Their own code may be older than their signatures.
    pub(crate) receivers: Vec<FunctionId>,
    /// The functions whose profiles the last translation has asked for.
    pub(crate) cold_callees: Vec<Proto>,
}

impl Compiler {
    pub(crate) fn new(options: &Options) -> Self {
        Self {
            common: LazyCell::new(|| {
                raw::uh_prepare_heap_for_compiler();
                Declarations::new().expect("Lua's declarations are valid")
            }),
            unpaced: Some(Watch::new()),
            back_end: BackEnd::new(options.stats.is_some()),
            receivers: Vec::new(),
            cold_callees: Vec::new(),
        }
    }

    /// The program has come to depend on when the collector runs, so code that allocates must go.
    pub(crate) fn start_pacing(&mut self) {
        self.unpaced = None;
    }
}

/// The compiler, while `thread` stands at a hot entry.
pub(crate) struct Session<'a> {
    pub(crate) compiler: &'a mut Compiler,
    pub(crate) thread: Thread,
    pub(crate) library: &'a Library,
    pub(crate) functions: &'a Functions,
    pub(crate) options: &'a Options,
    /// False for `--compile-only`, which runs nothing.
    pub(crate) is_at_entry: bool,
    pub(crate) room: Option<Room>,
}

impl Compile<Lua> for Session<'_> {
    fn is_ready(&mut self, function: &Function) -> bool {
        self.room = allocator::room_to_compile(function.code().len());
        self.room.is_some()
    }

    fn translate(
        &mut self,
        compilation: &mut Compilation<Lua>,
    ) -> Result<Translation<Unit>, Error> {
        let (owner, entry) = (compilation.function(), compilation.entry());
        if self.is_at_entry {
            note_entry_tags(self.thread, owner, entry);
        }
        let function = self.functions.get(owner.id()).expect("it is being compiled");
        let context = front::Context {
            thread: self.thread,
            library: self.library,
            functions: self.functions,
            common: &self.compiler.common,
            compilation,
            is_paced: self.compiler.unpaced.is_none(),
            is_native: self.options.tier == Tier::Native,
            counts_bytecodes: self.options.stats.is_some(),
        };
        let translation = match front::translate(context, function, entry)? {
            Outcome::Ready(translation) => *translation,
            Outcome::NeedsProfiles(callees) => {
                self.compiler.cold_callees = callees;
                // The kit soon tries again with an entry whose facts have ended during its translation.
                compilation.depend_on(&Watch::new());
                return Err("its callees have no profiles yet".into());
            }
        };
        if let Entry::Loop(head) = entry {
            compilation.set_enclosing(function.entry_around(head));
        }

        let unit = &translation.draft;
        let function = |id| self.functions.get(id).expect("no collector runs in a translation");
        for exit in &unit.exits {
            compilation.add_exit(exit.reason, function(exit.blame.0), exit.blame.1);
        }
        unit.functions.iter().for_each(|&id| compilation.include(function(id)));
        let unpaced = self.compiler.unpaced.iter().filter(|_| unit.allocates);
        unpaced.for_each(|watch| compilation.depend_on(watch));
        let receivers = unit.receivers.iter().map(|&id| function(id));
        for receiver in receivers.filter(|it| lacks_parts(it)) {
            compilation.add_recompilation(receiver, Entry::Call);
        }
        Ok(translation)
    }

    fn lower(&mut self, ir: &mut Optimized<'_>, unit: Unit) -> Result<Pending<Compiled>, Error> {
        // With a compiler thread, the collector has run since the translation. It frees a function's
        // constants, which the lowering reads, before the function.
        let mut functions = unit.functions.iter().filter_map(|&id| self.functions.get(id));
        if let Some(dead) = functions.find(|function| self.thread.is_dead(function.proto())) {
            dead.invalidate();
            return Err("the collector is freeing one of its functions".into());
        }
        self.compiler.receivers.extend(&unit.receivers);
        if self.options.tier == Tier::Interp {
            let code = Interpreted::new(ir.module(), ir.function(), self.options.verify);
            return Ok(Pending::ready(Compiled::new(unit, Executable::Interpreted(code.into()))));
        }
        let native = self.compiler.back_end.lower(self.thread, ir, &unit)?;
        Ok(native.map(|native| Compiled::new(unit, Executable::Native(native.into()))))
    }

    fn place(&self, unit: &Unit, origin: Origin) -> Option<String> {
        let (id, pc) = unit.origins[origin.index()];
        let proto = self.functions.get(id)?.proto();
        (!self.thread.is_dead(proto)).then(|| proto.place(pc))
    }

    fn report_failure(&mut self, error: &Error) {
        eprintln!("unheap-lua: {error}");
        std::process::exit(crate::INTERNAL_ERROR);
    }

    fn report_lost_dump(&mut self, error: &Error) {
        crate::fail(format_args!("{error}"));
    }
}

/// Whether a function's present code would decline the parts that a new unit passes to it.
pub(crate) fn lacks_parts(function: &Function) -> bool {
    function.proto().hook().sealing.get() == raw::SEALED
}

/// Notes the tags of the live registers of the running frame, which is at this entry.
pub(crate) fn note_entry_tags(thread: Thread, function: &Function, entry: Entry) {
    let live = function.flow().live(function.start(entry));
    function.note_entry_tags(entry, live.iter().map(|it| (it, thread.frame().register(it).tag())));
}
