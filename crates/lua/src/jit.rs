//! The JIT's state, and what it makes of each event in the VM. `unheap-jit` decides the rest.

use std::cell::{OnceCell, RefCell};
use std::ffi::c_int;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;

use unheap::passes;
use unheap_jit::{Entry, Error, Handle, Reason, Tier, Unit};

use crate::bytecode::{Op, Pc};
use crate::compile::{self, Compiler, Session};
use crate::exit::TakenExit;
use crate::folds;
use crate::function::Functions;
use crate::language::{Function, Lua};
use crate::library::Library;
use crate::new_lists::NewLists;
use crate::options::Settings;
use crate::profile::Cases;
use crate::recorder::{self, Recorder};
use crate::stats::{self, Stats};
use crate::unit::Lesson;
use crate::versions;
use crate::vm::{Proto, Thread, raw};

/// The arrivals after which a function asks again, when there was no memory for its profile.
const WAIT_FOR_MEMORY: u32 = 4096;

pub(crate) struct Jit {
    pub(crate) library: Library,
    pub(crate) functions: Functions,
    pub(crate) compiler: Compiler,
    kit: unheap_jit::Jit<Lua>,
    new_lists: NewLists,
    stats: Stats,
    /// The latest exit that the kit has heard of, and its position in its unit.
    last_exit: Option<(Handle<Lua>, usize)>,
}

struct Shared(OnceCell<RefCell<Jit>>);

// SAFETY: only the callbacks of one Lua state use the JIT. A C module may run that state on any
// thread, but Lua requires that it be on one at a time.
unsafe impl Sync for Shared {}

static JIT: Shared = Shared(OnceCell::new());

/// Runs an action on the JIT. The VM never calls back while Rust is running, so the borrow cannot fail.
pub(crate) fn with<R>(action: impl FnOnce(&mut Jit) -> R) -> R {
    action(&mut JIT.0.get().expect("the JIT starts before the VM").borrow_mut())
}

/// Like [`with`], but does nothing if the JIT is in use: it may itself be ending the process.
pub(crate) fn if_idle(action: impl FnOnce(&Jit)) {
    if let Some(Ok(jit)) = JIT.0.get().map(RefCell::try_borrow) {
        action(&jit);
    }
}

impl Jit {
    pub(crate) fn start(Settings { jit: mut options, seed, .. }: Settings) -> Result<(), Error> {
        // Only the thread that runs the VM can survive a refused allocation; see `allocator.rs`.
        options.compiler_thread &= raw::uh_has_memory_limit() == 0;
        let passes = passes::Options::new().with_host_fold(folds::fold);
        let kit = unheap_jit::Jit::new(options, passes)?;
        let (options, counts) = (kit.options(), kit.options().stats.is_some());
        // SAFETY: the VM has not started.
        unsafe {
            raw::uh_counting = counts.into();
            // Counting needs the hook at every call.
            raw::uh_warm_after = if counts { 0 } else { kit.arrivals_before_warm() as c_int };
            if options.tier != Tier::Off {
                raw::uh_open_pool();
            }
            raw::uh_hash_seed = seed.unwrap_or_else(|| RandomState::new().hash_one(()) as u32);
        }
        let jit = Jit {
            library: Library::default(),
            functions: Functions::new(kit.clone()),
            compiler: Compiler::new(options),
            new_lists: NewLists::default(),
            stats: Stats::default(),
            last_exit: None,
            kit,
        };
        JIT.0.get_or_init(|| RefCell::new(jit));
        Ok(())
    }

    /// The countdown of a cold function has run out. Gives the next, unless it becomes warm.
    pub(crate) fn note_cold(&mut self, thread: Thread, proto: Proto) -> u32 {
        let counts = self.kit.options().stats.is_some();
        let wait = self.functions.of(proto).count_cold(if counts { 1 } else { u32::MAX });
        let wait =
            wait.unwrap_or_else(|| self.functions.warm(proto).map_or(WAIT_FOR_MEMORY, |_| 0));
        self.kit.look_ahead(|| thread.counted_loops());
        if counts {
            return 0;
        }
        // SAFETY: only the thread that runs the JIT's state uses it.
        unsafe { raw::uh_warm_after = self.kit.arrivals_before_warm() as c_int };
        wait
    }

    /// The interpreter is about to run an instruction that is profiled, counted, or both.
    pub(crate) fn note_instruction(&mut self, thread: Thread, proto: Proto, pc: Pc) {
        let function = Rc::clone(self.functions.of(proto));
        self.stats.interpreted_bytecodes += u64::from(!matches!(function.code()[pc].op, Op::Skip));
        if function.is_recording() {
            let (library, functions) = (&self.library, &mut self.functions);
            Recorder { thread, library, functions, new_lists: &mut self.new_lists }
                .record(&function, pc);
        }
    }

    /// The function whose code the running frame takes at this entry: its own, or a stand-in.
    pub(crate) fn owner_of_code(&mut self, thread: Thread, entry: Entry) -> Rc<Function> {
        let (function, library) = (self.functions.of(thread.frame().proto()), &self.library);
        match entry {
            Entry::Loop(head) if function.versions.are_for(entry) => {
                versions::choose(&self.kit, function, head, |it| {
                    it.path.code(thread, library) == it.code
                })
            }
            _ => Rc::clone(function),
        }
    }

    /// The running frame is at an entry whose countdown has run out.
    pub(crate) fn note_hot(&mut self, thread: Thread, entry: Entry) {
        let function = self.owner_of_code(thread, entry);
        if versions::keep_interpreted(&function, entry) {
            return;
        }
        let (kit, mut session) = self.session(thread, true);
        kit.note_hot(&function, entry, &mut session);
        kit.look_ahead(|| thread.counted_loops());
        drop(session);
        self.compiler.cold_callees.drain(..).for_each(|callee| _ = self.functions.warm(callee));
        while let Some(id) = self.compiler.receivers.pop() {
            if let Some(receiver) =
                self.functions.get(id).filter(|it| compile::lacks_parts(it)).cloned()
            {
                let (kit, mut session) = self.session(thread, false);
                kit.compile(&receiver, Entry::Call, &mut session);
            }
        }
    }

    /// Compiles a function that has not run, as if it had on any values. Gives whether that worked.
    pub(crate) fn compile_unseen(&mut self, thread: Thread, proto: Proto) -> bool {
        let Some(function) = self.functions.warm(proto).cloned() else { return false };
        recorder::guess(&function);
        let (kit, mut session) = self.session(thread, false);
        kit.compile(&function, Entry::Call, &mut session).is_some()
    }

    fn session(
        &mut self,
        thread: Thread,
        is_at_entry: bool,
    ) -> (&unheap_jit::Jit<Lua>, Session<'_>) {
        let Self { library, functions, compiler, kit, .. } = self;
        let options = kit.options();
        (kit, Session { compiler, thread, library, functions, options, is_at_entry, room: None })
    }

    /// Compiled code has left through this exit, and the VM's frames are complete again.
    pub(crate) fn note_exit(
        &mut self,
        thread: Thread,
        unit: &Unit<Lua>,
        taken: TakenExit,
    ) -> Reason {
        self.stats.rebuilt_objects += taken.rebuilt as u64;
        let exit = &unit.code().unit.exits[taken.index];
        stats::uh_count_compiled(-(exit.overcount as i64));
        if exit.frame.is_none() {
            if let Some((handle, index)) = &self.last_exit
                && let Some(innermost) = handle.unit()
            {
                innermost.code().unit.exits[*index].dragged.update(|it| it.saturating_add(1));
            }
            return exit.reason;
        }
        self.last_exit = Some(((*unit.code().unit.handle).clone(), taken.index));
        let reason = self.kit.note_exit(unit, taken.index as u64);
        // Each light caller that left with the exit's previous failure counts as one more, so that a deep
        // recursion is soon compiled again. They are counted late, so that what follows has been profiled.
        if !matches!(reason, Reason::Collector | Reason::Forced) {
            (0..exit.dragged.take()).for_each(|_| _ = self.kit.note_exit(unit, taken.index as u64));
        }
        if let (Reason::EntryType, Some(function)) = (reason, unit.function()) {
            compile::note_entry_tags(thread, &function, unit.entry());
        }
        if let Some(function) = self.functions.get(unit.code().unit.functions[0]) {
            function.versions.note_exit(unit.entry(), reason);
        }
        if let Some(lesson) = &exit.lesson {
            match (lesson, self.functions.get(exit.blame.0)) {
                (Lesson::IsChanged(parameter), _) => parameter.is_changed.set(true),
                (Lesson::PassWhole, Some(caller)) => {
                    caller.widen(exit.blame.1, |site| site.cases |= Cases::WHOLE_ARGUMENTS);
                }
                (Lesson::PassWhole, None) => {}
            }
            unit.function().inspect(|function| function.invalidate());
        }
        reason
    }

    pub(crate) fn write_stats(&self) -> Result<(), Error> {
        self.kit.write_stats(&self.stats.counts())
    }
}
